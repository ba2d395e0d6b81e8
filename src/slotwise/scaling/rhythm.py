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
_FORGOTTEN = 0.02


class _Window(Struct, frozen=True, array_like=True):
    start: float
    """The second of the hour at which to ask for the workers."""
    length: float
    workers: int


class Rhythm(Struct, frozen=True):
    hour: int = 0
    bursts: dict[int, tuple[float, float]] = {}
    """By slice of the hour: how many bursts began in it, and the workers that they took. Both fade."""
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
        """The workers that a burst which is due about now would take."""
        return max((w.workers for w in self.windows if (now - w.start) % HOUR < w.length), default=0)

    def next_change(self, now: float) -> float:
        if not self.windows and self.last_burst < self.hour * HOUR:
            return math.inf
        edges = (edge for window in self.windows for edge in (window.start, window.start + window.length))
        return min([(self.hour + 1) * HOUR, *(now + ((edge - now) % HOUR or HOUR) for edge in edges)])


def _windows(
    bursts: dict[int, tuple[float, float]], boot_time: float, cold_start: float
) -> Iterator[_Window]:
    """The stretches in which a ready worker would have saved more than it cost, its boot included."""
    saving = cold_start * (1 - _FADING) / _FADING
    if not bursts:
        return
    # Starting from the longest silence cuts no stretch in two.
    used = sorted(bursts)
    first = max(zip([used[-1] - _SLICES, *used], used, strict=False), key=lambda pair: pair[1] - pair[0])[1]
    used = [index + _SLICES * (index < first) for index in used]
    used.sort()
    position = 0
    while position < len(used):
        start, best, end, gain = used[position], 0.0, position, 0.0
        for later in range(position, len(used)):
            gain -= _SLICE * (used[later] - used[later - 1] if later > position else 1)
            if later > position and gain < max(0, best - boot_time):
                break
            gain += saving * bursts[used[later] % _SLICES][0]
            if gain > best:
                best, end = gain, later
        # A stretch is picked for its luck too, so it must pay even without one of its bursts.
        if best - saving > boot_time:
            inside = [bursts[index % _SLICES] for index in used[position : end + 1]]
            workers = sum(taken for _, taken in inside) / sum(count for count, _ in inside)
            length = (used[end] + 1 - start) * _SLICE + boot_time
            yield _Window((start * _SLICE - boot_time) % HOUR, length, max(1, int(workers + 0.05)))
        position = end + 1
