"""Stretches of time, and how much of a span falls within them."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

Period = tuple[float, float]


class Periods:
    """What several of them cover counts once."""

    def __init__(self, periods: Iterable[Period]) -> None:
        self._starts: list[float] = []
        self._ends: list[float] = []
        for start, end in sorted(periods):
            if self._ends and start <= self._ends[-1]:
                self._ends[-1] = max(self._ends[-1], end)
            else:
                self._starts.append(start)
                self._ends.append(end)
        self._earlier = [0.0, *accumulate(b - a for a, b in zip(self._starts, self._ends, strict=True))]

    @property
    def start(self) -> float:
        return self._starts[0]

    @property
    def end(self) -> float:
        return self._ends[-1]

    def within(self, since: float, until: float) -> float:
        return max(0, self._before(until) - self._before(since))

    def _before(self, time: float) -> float:
        last = bisect_right(self._starts, time) - 1
        return 0 if last < 0 else self._earlier[last] + min(time, self._ends[last]) - self._starts[last]
