"""A figure over time, averaged into a fixed number of columns, however many records there are."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from operator import mul, sub

from slotwise.records.page.axes import Axis


class Overlaps:
    """How many stretches of time cover each column. They may come in any order."""

    def __init__(self, period: Axis, columns: int) -> None:
        self._start, self._columns = period.low, columns
        self._per_second = columns / (period.high - period.low)
        # Differences between neighbours, so that a long stretch costs no more to add than a short one.
        self._steps = [0.0] * (columns + 2)

    def add(self, start: float, end: float) -> None:
        self._step(start, 1)
        self._step(end, -1)

    def _step(self, time: float, value: int) -> None:
        place = (time - self._start) * self._per_second
        if place <= 0:
            self._steps[0] += value
        elif place < self._columns:
            column = int(place)
            late = (place - column) * value
            self._steps[column] += value - late
            self._steps[column + 1] += late

    def means(self) -> list[float]:
        return [max(0, round(mean, 6)) for mean in accumulate(self._steps[: self._columns])]


def step_means(period: Axis, columns: int, times: Sequence[float], values: Sequence[float]) -> list[float]:
    """Of a figure that takes each value at its time. The times ascend, from before the period."""
    areas: Sequence[float] = array("d", accumulate(map(mul, values, map(sub, times[1:], times)), initial=0))

    def area_until(time: float) -> float:
        index = max(0, bisect_right(times, time) - 1)
        return areas[index] + values[index] * (time - times[index])

    edges = [period.low + (period.high - period.low) * column / columns for column in range(columns + 1)]
    return [round((area_until(end) - area_until(start)) / (end - start), 3) for start, end in pairwise(edges)]


def runs(values: Sequence[float]) -> Iterator[tuple[int, int, float]]:
    """The first column, the width and the value of each stretch of equal values."""
    column = 0
    for value, equal in groupby(values):
        width = len(list(equal))
        yield column, width, value
        column += width


def outline(values: Sequence[float], top: float) -> str:
    """An SVG path around each stretch above zero, in a box of one unit a column and 100 units of height."""
    path, last = [], 100.0
    for column, width, y in runs([round(100 - 100 * value / top, 1) for value in values] + [100]):
        if y < 100:
            if last == 100:
                path.append(f"M{column} 100")
            path.append(f"V{y:g}h{width}")
        elif last < 100:
            path.append("V100")
        last = y
    return "".join(path)
