"""Axes with round marks. Places on them are percentages, so that a chart fits any window."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count, takewhile

from slotwise.model.units import DAY, HOUR, MINUTE, format_number

_MOST_TIME_MARKS = 8  # Their labels fit a narrow window.
_SECOND_STEPS = (1, 2, 5, 10, 15, 30)
_TIME_STEPS = (
    *_SECOND_STEPS,
    *(step * MINUTE for step in _SECOND_STEPS),
    *(step * HOUR for step in (1, 2, 3, 6, 12)),
    *(step * DAY for step in (1, 2, 7, 14)),
)
_MONTH = 30.44 * DAY


@dataclass(frozen=True, slots=True)
class Axis:
    low: float
    high: float
    marks: tuple[tuple[float, str], ...]

    def at(self, value: float) -> float:
        return round(100 * min(1, max(0, (value - self.low) / (self.high - self.low))), 2)


def number_axis(low: float, high: float, steps: int, *, whole: bool = False) -> Axis:
    """Returns an axis from a mark at or below `low` to one at or above `high`, in about `steps` steps."""
    high = high if high > low else low + (abs(low) or 1)
    rough = max((high - low) / steps, 1 if whole else 0)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    values = [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Axis(values[0], values[-1], tuple((value, _short(value)) for value in values))


def _short(value: float) -> str:
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= 10 * unit:
            return f"{value / unit:g}{suffix}"
    return f"{value:,g}" if abs(value) >= 1 else format_number(value)


def time_axis(start: float, end: float) -> Axis:
    """Returns an axis with marks at round local times."""
    end = max(end, start + 1)
    last = datetime.fromtimestamp(end)
    moments = _round_moments(datetime.fromtimestamp(start), (end - start) / _MOST_TIME_MARKS)
    marks = (
        (moment.timestamp(), label) for moment, label in takewhile(lambda mark: mark[0] <= last, moments)
    )
    return Axis(start, end, tuple(mark for mark in marks if mark[0] >= start))


def _round_moments(first: datetime, rough: float) -> Iterator[tuple[datetime, str]]:
    """Yields round times without end, from `first` or a little before, `rough` seconds or more apart."""
    if rough > _TIME_STEPS[-1]:
        months = math.ceil(rough / _MONTH)
        months = next((step for step in (1, 2, 3, 6) if step >= months), 12 * math.ceil(months / 12))
        for month in count(12 * first.year, months):
            moment = datetime(month // 12, month % 12 + 1, 1)
            yield moment, f"{moment:%b %Y}"
    step = next(step for step in _TIME_STEPS if step >= rough)
    midnight = datetime(first.year, first.month, first.day)
    for seconds in count((first - midnight).seconds // step * step, step):
        moment = midnight + timedelta(seconds=seconds)
        if step < MINUTE:
            yield moment, f"{moment:%H:%M:%S}"
        else:
            yield moment, f"{moment:%H:%M}" if seconds % DAY else f"{moment.day} {moment:%b}"
