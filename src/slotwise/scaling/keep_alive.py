"""How long an idle worker is worth keeping, learned from how soon demand has come back.

A lull begins when a pool needs a worker less and ends when it needs that one again. It is seen whether or
not the worker was kept, so every timeout can be scored on every lull.

One idle worker is needed again far sooner than thirty are. So the workers that fall idle together are scored
in bands: the first, the next two, the next four, and so on. A lull counts once in each band that it fills,
and the end of one wide job cannot outweigh all that came before it.
"""

import math
from itertools import accumulate

from msgspec import Struct
from msgspec.structs import replace

_TIMEOUTS = (0, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1, 1.5, 2, 3)
"""The candidate timeouts. All lengths and costs here are in break-evens, the cost of starting a worker."""
_COLD_START = 0.75
"""What a timeout that was too short costs on top. It is below 1, because some requests are withdrawn."""
_FADING = 0.95  # About the last 20 lulls: enough to outvote chance, and soon forgotten when work changes.
_MOST_OPEN = 64  # Keeps the stored state small.

_Costs = tuple[float, ...]
"""What each of the timeouts would have cost one band."""


def band_of(nth: int) -> int:
    """Returns the nth idle worker's band, which holds 2 ** band workers. The next to be used is the first."""
    return nth.bit_length() - 1


class _Lull(Struct, frozen=True, array_like=True):
    since: float
    band: int
    workers: int


class Lulls(Struct, frozen=True):
    open: tuple[_Lull, ...] = ()
    """The lulls that have not ended. The last is the next to end."""
    bands: tuple[_Costs, ...] = ()

    def timeouts(self, break_even: float) -> tuple[float, ...]:
        """Returns each scored band's cheapest timeout, in seconds.

        A band is never needed before a lower one, so it never stays longer.
        """
        best = (break_even * _TIMEOUTS[costs.index(min(costs))] for costs in self.bands)
        return tuple(accumulate(best, min))

    def after(self, rise: int, fall: int, now: float, break_even: float) -> "Lulls":
        """Returns the lulls after the pool has needed `rise` workers more, and then `fall` fewer."""
        bands, still_open = list(self.bands), list(self.open)
        while still_open and (
            now - still_open[0].since > _TIMEOUTS[-1] * break_even or len(still_open) >= _MOST_OPEN
        ):
            lull = still_open.pop(0)
            _score(bands, lull.band, lull.workers, math.inf)
        while rise and still_open:
            lull = still_open.pop()
            workers = min(rise, lull.workers)
            _score(bands, lull.band, workers, max(0, now - lull.since) / break_even)
            rise -= workers
            if workers < lull.workers:
                still_open.append(replace(lull, workers=lull.workers - workers))
        for band in range(band_of(fall), -1, -1):
            in_lower_bands = 2**band - 1
            still_open.append(_Lull(now, band, min(2**band, fall - in_lower_bands)))
        return Lulls(tuple(still_open), tuple(bands))


def _score(bands: list[_Costs], band: int, workers: int, length: float) -> None:
    """Adds to a band's costs a lull that has ended for so many of its workers."""
    bands += [(0,) * len(_TIMEOUTS)] * (band + 1 - len(bands))
    share = workers / 2**band
    bands[band] = tuple(
        cost * _FADING**share + share * (length if length <= timeout else timeout + _COLD_START)
        for cost, timeout in zip(bands[band], _TIMEOUTS, strict=True)
    )
