"""A scatter plot of labelled points, as a page of its own."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from slotwise.records.page.axes import Axis, number_axis
from slotwise.records.page.html import render, shortened

# In percent of the plot at its narrowest.
_LETTER_WIDTH, _LINE_HEIGHT, _GAP = 1.15, 3.6, 1.5
_LONGEST_LABEL = 40  # Half the plot's width.
_MOST_LABELS = 100  # More find no room.


@dataclass(frozen=True, slots=True)
class _Label:
    text: str
    x: float
    y: float
    leftwards: bool

    @property
    def extent(self) -> tuple[float, float]:
        width = _LETTER_WIDTH * len(self.text) + _GAP
        return (self.x - width, self.x) if self.leftwards else (self.x, self.x + width)

    def covers(self, other: "_Label") -> bool:
        (left, right), (other_left, other_right) = self.extent, other.extent
        return abs(self.y - other.y) < _LINE_HEIGHT and left < other_right and other_left < right


def scatter_page(
    title: str,
    points: Sequence[tuple[str, float, float]],
    x_label: str,
    y_label: str,
    notices: Sequence[str] = (),
) -> str:
    """Points are (label, x, y). Where labels crowd, the earlier are drawn; a table below has them all."""
    drawn = [point for point in points if math.isfinite(point[1]) and math.isfinite(point[2])]
    across, up = _around([x for _, x, _ in drawn]), _around([y for _, _, y in drawn])
    dots = [(text, across.at(x), round(100 - up.at(y), 2)) for text, x, y in drawn]
    labels: list[_Label] = []
    for dot in [dot for dot in dots if dot[0]][:_MOST_LABELS]:
        free = (place for place in _places(*dot) if not any(map(place.covers, labels)))
        if label := next(free, None):
            labels.append(label)
    return render(
        "scatter.html",
        title=title,
        points=points,
        notices=notices,
        dots=dots,
        labels=labels,
        across=across,
        up=up,
        x_label=x_label,
        y_label=y_label,
    )


def _around(values: Sequence[float]) -> Axis:
    low, high = min(values, default=0), max(values, default=0)
    margin = 0.05 * (high - low or abs(high))
    return number_axis(max(0, low - margin) if low >= 0 else low - margin, high + margin, 7)


def _places(text: str, x: float, y: float) -> Iterator[_Label]:
    text = shortened(text, _LONGEST_LABEL)
    for shift in (0, -_LINE_HEIGHT, _LINE_HEIGHT):
        for leftwards in (False, True):
            label = _Label(text, x, round(y + shift, 2), leftwards)
            if label.extent[0] >= 0 and label.extent[1] <= 100 and label.y <= 100:
                yield label
