"""Demand that comes at the same minutes of every hour, as from cron, and is worth starting workers for."""

import math
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from slotwise.model.units import HOUR

_SLICE = 15
_SLICES = HOUR // _SLICE
_FADING = 0.9
"""For each hour."""
_SHARE_OF_AN_HOUR = (1 - _FADING) / _FADING
_FORGOTTEN = 0.1

_Bursts = dict[int, tuple[float, float]]
"""By slice of the hour: how many bursts began in it, and the workers that they took. Both fade."""


class _Window(Struct, frozen=True, array_like=True):
    start: float
    """The second of the hour at which to ask for the workers."""
    length: float
    workers: int


class Rhythm(Struct, frozen=True):
    hour: int = 0
    bursts: _Bursts = {}
    last_burst: float = 0
    windows: tuple[_Window, ...] = ()
    """Chosen anew each hour."""

    def at(self, now: float, boot_time: float, cold_start: float) -> "Rhythm":
        hour = int(now // HOUR)
        if hour <= self.hour:
            return self
        bursts = self.bursts
        for _ in range(hour - self.hour):
            if not bursts:
                break
            bursts = {
                index: (round(count * _FADING, 3), round(workers * _FADING, 3))
                for index, (count, workers) in bursts.items()
                if count > _FORGOTTEN
            }
        return Rhythm(hour, bursts, self.last_burst, tuple(_windows(bursts, boot_time, cold_start)))

    def after_rise(self, workers: int, now: float, boot_time: float) -> "Rhythm":
        """Rises within one boot are one burst."""
        is_new = not 0 <= now - self.last_burst < boot_time
        began = now if is_new else self.last_burst
        index = int(began % HOUR // _SLICE)
        count, taken = self.bursts.get(index, (0, 0))
        return replace(
            self, bursts=self.bursts | {index: (count + is_new, taken + workers)}, last_burst=began
        )

    def expected(self, now: float) -> int:
        """The workers that a burst which is due about now, and has not come yet, would take."""
        quiet = now - self.last_burst
        due = (w.workers for w in self.windows if (now - w.start) % HOUR < min(w.length, quiet))
        return max(due, default=0)

    def next_change(self, now: float) -> float:
        if not self.windows and self.last_burst < self.hour * HOUR:
            return math.inf
        edges = (edge for window in self.windows for edge in (window.start, window.start + window.length))
        return min([(self.hour + 1) * HOUR, *(now + ((edge - now) % HOUR or HOUR) for edge in edges)])


def _windows(bursts: _Bursts, boot_time: float, cold_start: float) -> Iterator[_Window]:
    """The stretches that pay best, none overlapping another."""
    taken: set[int] = set()
    # Bursts that come at any time are no rhythm, however many they are.
    usual = sum(count for count, _ in bursts.values()) / _SLICES
    chances = [_SHARE_OF_AN_HOUR * (bursts.get(index, (0, 0))[0] - usual) for index in range(_SLICES)]
    offers = (_best_stretch(chances, start, boot_time, cold_start) for start in bursts)
    for _, start, end in sorted((offer for offer in offers if offer[0] > 0), reverse=True):
        slices = [index % _SLICES for index in range(start, end + 1)]
        if taken.isdisjoint(slices):
            taken.update(slices)
            count, workers = map(sum, zip(*(bursts.get(index, (0, 0)) for index in slices), strict=True))
            length = len(slices) * _SLICE + boot_time
            yield _Window((start * _SLICE - boot_time) % HOUR, length, max(1, int(workers / count + 0.05)))


def _best_stretch(
    chances: list[float], start: int, boot_time: float, cold_start: float
) -> tuple[float, int, int]:
    """The most to be gained by a worker that is up at slice `start` and waits for a burst, and until when."""
    # A stretch is picked for its luck too, so it must pay even without one of its bursts.
    gain, not_yet = -boot_time - cold_start * _SHARE_OF_AN_HOUR, 1.0
    best = gain, start, start
    for index in range(start, start + _SLICES):
        if not_yet <= 0 or gain + not_yet * cold_start <= max(0, best[0]):
            break
        chance = min(not_yet, chances[index % _SLICES])
        gain += chance * cold_start - (not_yet - chance / 2) * _SLICE
        not_yet -= chance
        if gain > best[0]:
            best = gain, start, index
    return best
