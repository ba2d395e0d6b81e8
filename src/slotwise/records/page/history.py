"""How each pool has stood over time, and what was decided about it."""

import math
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from slotwise.records.page.axes import Axis, number_axis
from slotwise.records.page.series import ColumnMeans, outline
from slotwise.store.controllers import endings
from slotwise.store.database import Row, Store

COLUMNS = 600  # About one for every two pixels.

_FIGURES = ("slots", "workers", "busy", "demand")
_NOTHING = (0, 0, 0, 0)


@dataclass(frozen=True, slots=True)
class PoolHistory:
    paths: dict[str, str]
    """The SVG paths of slots, workers, busy, demand, and the time that was unwatched."""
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
    """Returns the latest decisions, newest first."""
    rows = store.rows(
        f"SELECT rowid, {', '.join(Decision._fields[1:])} FROM decisions ORDER BY rowid DESC LIMIT ?",
        most,
    )
    return [Decision(*row) for row in rows]


def read_histories(store: Store, period: Axis, after: int = 0) -> dict[str, PoolHistory]:
    """Returns each pool's history, from the samples after row `after` and the one that held till then."""
    outages = [*endings(store), (math.inf, math.inf)]
    tracks: defaultdict[str, _Track] = defaultdict(lambda: _Track(period, outages))
    samples = f"SELECT pool, time, {', '.join(_FIGURES)} FROM samples"
    held = "SELECT (SELECT max(rowid) FROM samples WHERE pool = name AND rowid <= ?) FROM pools"
    for pool, time, *figures in chain(
        store.rows(f"{samples} WHERE rowid IN ({held} WHERE status IS NOT NULL)", after),
        store.rows(f"{samples} WHERE rowid > ? ORDER BY rowid", after),
    ):
        tracks[pool].change(time, figures)
    for (pool,) in store.rows("SELECT name FROM pools WHERE status IS NULL"):
        if pool in tracks:
            tracks[pool].end()
    return {pool: track.history() for pool, track in tracks.items()}


class _Track:
    """Follows one pool's samples in order. Each holds until the next, or until its controller ended."""

    def __init__(self, period: Axis, outages: list[tuple[float, float]]) -> None:
        """`outages` has, for each controller, when its end was recorded and when it was last alive."""
        self._period, self._outages = period, outages
        self._noticed, self._began = outages[0]
        self._series = [ColumnMeans(period, COLUMNS) for _ in _FIGURES]
        self._unwatched = ColumnMeans(period, COLUMNS)
        self._figures: Row = _NOTHING
        self._time, self._most_workers = 0.0, 0

    def change(self, time: float, figures: Row) -> None:
        if time > self._noticed:
            if self._time:
                self._unwatched.add(max(self._time, self._began), time)
            self._step(self._began, _NOTHING)
            self._noticed, self._began = self._outages[bisect_left(self._outages, (time,))]
        self._step(time, figures)

    def end(self) -> None:
        """Nothing is known of a pool once it has left the configuration."""
        self._step(self._time, _NOTHING)
        self._noticed = math.inf

    def _step(self, time: float, figures: Row) -> None:
        # The clock may have been set back.
        self._time = max(self._time, time)
        for series, old, new in zip(self._series, self._figures, figures, strict=True):
            if new != old:
                series.step(self._time, new - old)
        self._figures, self._most_workers = figures, max(self._most_workers, figures[1])

    def history(self) -> PoolHistory:
        period = self._period
        self.change(period.high, _NOTHING)
        slots, workers, busy, demand = (series.means() for series in self._series)
        up = number_axis(0, max(1, *slots, *workers), 4, whole=True)
        demand_axis = number_axis(0, max(1, *demand), 1, whole=True)
        paths = {
            "workers": outline(workers, up.high),
            "busy": outline(busy, up.high),
            # A line, which must not seem to fall where the chart ends.
            "slots": outline(slots, up.high).removesuffix("V100" if slots[-1] else ""),
            "demand": outline(demand, demand_axis.high),
            "unwatched": outline([round(share) for share in self._unwatched.means()], 1),
        }
        seconds = (period.high - period.low) / COLUMNS
        idle = max(0, sum(workers) - sum(busy)) * seconds
        return PoolHistory(paths, up, demand_axis, self._most_workers, idle, sum(busy) * seconds)
