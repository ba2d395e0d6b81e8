"""How long an idle worker is worth keeping, learned from how soon demand has come back.

A lull begins when a pool needs a worker less and ends when it needs that one again. It is seen whether or
not the worker was kept, so every timeout can be scored on every lull.

One idle worker is needed again far sooner than thirty are. So the workers that fall idle together are scored
in bands: the first, the next two, the next four, and so on. A lull counts once in each band that it fills,
and the end of one wide job cannot outweigh all that came before it.
"""

from itertools import accumulate

from msgspec import Struct
from msgspec.structs import replace

_TIMEOUTS = (0, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1, 1.5, 2, 3)
"""The candidates. Like all lengths and costs here, in break-evens."""
_COLD_START = 0.75
"""Below 1, as some requests are withdrawn early, and a late start holds a worker for later work."""
_FADING = 0.95  # About the last 20 lulls: enough to outvote chance, and soon forgotten when work changes.
_WEIGHT_OF_UNLIKE = 0.1
"""Short lulls come in runs, so those after a short and after a long one are scored apart, but for this."""
_MOST_OPEN = 64  # Keeps the stored state small.

_Costs = tuple[float, ...]
"""What each of the timeouts would have cost."""


def band_of(nth: int) -> int:
    """The nth idle worker's band, which holds 2 ** band workers. The one to be used next is the first."""
    return nth.bit_length() - 1


class _Lull(Struct, frozen=True, array_like=True):
    since: float
    band: int
    workers: int
    follows_short: bool


class _Scores(Struct, frozen=True, array_like=True):
    """Of one band."""

    after_short: _Costs = (0,) * len(_TIMEOUTS)
    after_long: _Costs = (0,) * len(_TIMEOUTS)

    def best_timeout(self, follows_short: bool) -> float:
        costs = self.after_short if follows_short else self.after_long
        return _TIMEOUTS[costs.index(min(costs))]

    def after(self, length: float, share: float, follows_short: bool) -> "_Scores":
        """A lull has ended for this share of the band."""
        costs = [length if length <= timeout else timeout + _COLD_START for timeout in _TIMEOUTS]

        def added(before: _Costs, is_alike: bool) -> _Costs:
            weight = share if is_alike else share * _WEIGHT_OF_UNLIKE
            kept = _FADING**weight
            return tuple([old * kept + new * weight for old, new in zip(before, costs, strict=True)])

        return _Scores(added(self.after_short, follows_short), added(self.after_long, not follows_short))


class Lulls(Struct, frozen=True):
    open: tuple[_Lull, ...] = ()
    """The last is the next to end."""
    last_was_short: bool = False
    """The worker that was last needed again had been spare for less than a break-even."""
    bands: tuple[_Scores, ...] = ()

    def timeouts(self, break_even: float) -> tuple[float, ...]:
        """For each band that has been scored. None is needed before a lower one, so none stays longer."""
        best = (break_even * scores.best_timeout(self.last_was_short) for scores in self.bands)
        return tuple(accumulate(best, min))

    def after(self, rise: int, fall: int, now: float, break_even: float) -> "Lulls":
        """The pool has needed `rise` workers more, and then `fall` fewer."""
        lulls, still_open, was_short = self, list(self.open), self.last_was_short
        while still_open and (
            now - still_open[0].since > _TIMEOUTS[-1] * break_even or len(still_open) >= _MOST_OPEN
        ):
            lull = still_open.pop(0)
            lulls = lulls._scored(lull, float("inf"), lull.workers)
        while rise and still_open:
            lull = still_open.pop()
            length, workers = max(0, now - lull.since) / break_even, min(rise, lull.workers)
            lulls, was_short = lulls._scored(lull, length, workers), length < 1
            rise -= workers
            if workers < lull.workers:
                still_open.append(replace(lull, workers=lull.workers - workers))
        if rise:
            was_short = False
        for band in range(band_of(fall), -1, -1):
            in_lower_bands = 2**band - 1
            still_open.append(_Lull(now, band, min(2**band, fall - in_lower_bands), was_short))
        return replace(lulls, open=tuple(still_open), last_was_short=was_short)

    def _scored(self, lull: _Lull, length: float, workers: int) -> "Lulls":
        bands = [*self.bands, *[_Scores()] * (lull.band + 1 - len(self.bands))]
        bands[lull.band] = bands[lull.band].after(length, workers / 2**lull.band, lull.follows_short)
        return replace(self, bands=tuple(bands))
