"""A figure over time, averaged into a fixed number of columns, however many records there are."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

from slotwise.records.page.axes import Axis


class ColumnMeans:
    """Averages a count over each column, from its rises and falls. Those may come in any order."""

    def __init__(self, period: Axis, columns: int) -> None:
        self._start, self._columns = period.low, columns
        self._per_second = columns / (period.high - period.low)
        # Differences between neighbours, so that a long stretch costs no more to add than a short one.
        self._steps = [0.0] * (columns + 2)

    def add(self, start: float, end: float) -> None:
        self.step(start, 1)
        self.step(end, -1)

    def step(self, time: float, value: float) -> None:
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


def runs(values: Sequence[float]) -> Iterator[tuple[int, int, float]]:
    """Yields the first column, the width and the value of each stretch of equal values."""
    column = 0
    for value, equal in groupby(values):
        width = len(list(equal))
        yield column, width, value
        column += width


def outline(values: Sequence[float], top: float) -> str:
    """Returns an SVG path around each stretch above zero, in a box 100 high and one unit a column."""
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
