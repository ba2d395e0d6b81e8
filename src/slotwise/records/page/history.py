"""How each pool has stood over time, and what was decided about it."""

import math
from array import array
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from slotwise.records.page.axes import Axis, number_axis
from slotwise.records.page.series import outline, step_means
from slotwise.store.controllers import endings
from slotwise.store.database import Row, Store

COLUMNS = 600  # About one for every two pixels.

_FIGURES = ("slots", "workers", "busy", "demand")
_NOTHING = (0, 0, 0, 0)


@dataclass(frozen=True, slots=True)
class PoolHistory:
    paths: dict[str, str]
    """For slots, workers, busy and demand."""
    workers_axis: Axis
    demand_axis: Axis
    most_workers: int
    idle_seconds: float
    busy_seconds: float


class Decision(NamedTuple):
    number: int
    time: float
    pool: str
    slots: int
    target: int
    reason: str
    outcome: str | None
    detail: str | None
    tries: int


def read_decisions(store: Store, most: int) -> list[Decision]:
    """The latest, newest first."""
    rows = store.rows(
        f"SELECT rowid, {', '.join(Decision._fields[1:])} FROM decisions ORDER BY rowid DESC LIMIT ?",
        most,
    )
    return [Decision(*row) for row in rows]


def read_histories(store: Store, period: Axis, after: int = 0) -> dict[str, PoolHistory]:
    """By pool, from the samples that follow row `after` and the one that held until then."""
    outages = _Outages(store)
    tracks: defaultdict[str, _Track] = defaultdict(lambda: _Track(outages))
    samples = f"SELECT pool, time, {', '.join(_FIGURES)} FROM samples"
    held = "SELECT (SELECT max(rowid) FROM samples WHERE pool = name AND rowid <= ?) FROM pools"
    for pool, time, *figures in chain(
        store.rows(f"{samples} WHERE rowid IN ({held} WHERE status IS NOT NULL)", after),
        store.rows(f"{samples} WHERE rowid > ? ORDER BY rowid", after),
    ):
        tracks[pool].change(time, figures)
    return {pool: track.history(period) for pool, track in tracks.items()}


class _Outages:
    """The times when no controller ran, of which nothing is known."""

    def __init__(self, store: Store) -> None:
        self._endings = [*endings(store), (math.inf, math.inf)]

    def after(self, time: float) -> tuple[float, float]:
        """When the first outage from `time` on was recorded, and when it began."""
        return self._endings[bisect_left(self._endings, (time,))]


class _Track:
    """One pool's samples in order. Each holds until the next, or until its controller ended."""

    def __init__(self, outages: _Outages) -> None:
        self._outages = outages
        self._noticed, self._began = outages.after(0)
        # Flat, as there may be millions: each sample's time, and then its figures.
        self._samples = array("d", (0, *_NOTHING))
        self._time = 0.0

    def change(self, time: float, figures: Row) -> None:
        if time > self._noticed:
            self._append(self._began, _NOTHING)
            self._noticed, self._began = self._outages.after(time)
        self._append(time, figures)

    def _append(self, time: float, figures: Row) -> None:
        # The clock may have been set back.
        if time > self._time:
            self._time = time
        self._samples.fromlist([self._time, *figures])

    def history(self, period: Axis) -> PoolHistory:
        self.change(period.high, _NOTHING)
        width = 1 + len(_FIGURES)
        times, *figures = (self._samples[offset::width] for offset in range(width))
        slots, workers, busy, demand = (step_means(period, COLUMNS, times, values) for values in figures)
        up = number_axis(0, max(1, *slots, *workers), 4, whole=True)
        demand_axis = number_axis(0, max(1, *demand), 1, whole=True)
        paths = {
            "workers": outline(workers, up.high),
            "busy": outline(busy, up.high),
            # A line, which must not seem to fall where the chart ends.
            "slots": outline(slots, up.high).removesuffix("V100" if slots[-1] else ""),
            "demand": outline(demand, demand_axis.high),
        }
        seconds = (period.high - period.low) / COLUMNS
        idle = max(0, sum(workers) - sum(busy)) * seconds
        return PoolHistory(paths, up, demand_axis, int(max(figures[1])), idle, sum(busy) * seconds)
