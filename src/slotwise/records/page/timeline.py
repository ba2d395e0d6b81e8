"""Workers and attempts over time: each by itself while they are few, and else summed by pool and by kind."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from slotwise.model.units import format_duration, format_size
from slotwise.records.page.axes import Axis
from slotwise.records.page.html import shortened
from slotwise.records.page.series import ColumnMeans, outline, runs
from slotwise.records.page.tasks import CAUSE_TEXT
from slotwise.store.database import Store

MOST_WORKERS, MOST_ATTEMPTS, MOST_KINDS = 60, 1500, 15  # About two screens.
COLUMNS = 300  # Bands are low, so finer detail would not show.

_THINNEST_BAR = 0.1  # Percent: about a pixel.


class Bar(NamedTuple):
    x: float
    width: float
    style: str
    note: str
    row: int = 0


@dataclass(frozen=True, slots=True)
class Lane:
    """One worker. Attempts that ran at once are in different rows."""

    worker: str
    life: list[Bar]
    attempts: list[Bar]

    @property
    def rows(self) -> int:
        return 1 + max((bar.row for bar in self.attempts), default=0)


class Band(NamedTuple):
    """How many of a pool's workers, or of a kind's attempts, there were at once."""

    name: str
    most: float
    path: str
    failures: str = ""
    """A path that marks when attempts failed."""


@dataclass(frozen=True, slots=True)
class Timeline:
    lanes: Sequence[Lane] = ()
    pools: Sequence[Band] = ()
    kinds: Sequence[Band] = ()
    columns: int = COLUMNS


def read_timeline(store: Store, period: Axis, kinds: Sequence[str]) -> Timeline:
    """Returns lanes, or bands if there is too much to draw. Kinds past the first share a band."""
    workers, attempts = store.row("SELECT (SELECT count(*) FROM workers), (SELECT count(*) FROM attempts)")
    if workers <= MOST_WORKERS and attempts <= MOST_ATTEMPTS:
        return Timeline(lanes=_lanes(store, period))
    return Timeline(pools=_pool_bands(store, period), kinds=_kind_bands(store, period, kinds[:MOST_KINDS]))


def _lanes(store: Store, period: Axis) -> list[Lane]:
    def bar(start: float, end: float, style: str, note: str, row: int = 0) -> Bar:
        x = period.at(start)
        return Bar(x, max(_THINNEST_BAR, round(period.at(end) - x, 2)), style, note, row)

    lanes = {}
    for worker, requested, ready, stopped, reason in store.rows(
        "SELECT id, requested, ready, coalesce(stopped, ?), reason FROM workers ORDER BY pool, rowid",
        period.high,
    ):
        booted = stopped if ready is None else ready
        life = [bar(requested, booted, "booting", f"booting for {format_duration(booted - requested)}")]
        if ready is not None:
            note = f"up for {format_duration(stopped - ready)}" + (f"; stopped: {reason}" if reason else "")
            life.append(bar(ready, stopped, "up-time", note))
        lanes[worker] = Lane(worker, life, [])

    row_ends: defaultdict[str, list[float]] = defaultdict(list)
    for worker, task, name, attempt, start, complete, cause, peak in store.rows(
        "SELECT worker, task, name, attempt, start, complete, cause, peak_memory"
        " FROM attempts JOIN tasks ON tasks.id = task ORDER BY start"
    ):
        end, style = (period.high, "running") if complete is None else (complete, cause or "succeeded")
        ends = row_ends[worker]
        row = next((row for row, busy_until in enumerate(ends) if busy_until <= start), len(ends))
        ends[row : row + 1] = [end]
        note = (
            f"task {task} ({shortened(name)}), attempt {attempt}: {CAUSE_TEXT.get(style, style)}, "
            f"{format_duration(end - start)}{f', peak {format_size(peak)}' if peak else ''}"
        )
        lanes.setdefault(worker, Lane(worker, [], [])).attempts.append(bar(start, end, style, note, row))
    return list(lanes.values())


def _pool_bands(store: Store, period: Axis) -> list[Band]:
    pools: defaultdict[str, ColumnMeans] = defaultdict(lambda: ColumnMeans(period, COLUMNS))
    for pool, start, end in store.rows(
        "SELECT pool, ready, coalesce(stopped, ?) FROM workers WHERE ready IS NOT NULL", period.high
    ):
        pools[pool].add(start, end)
    return [_band(pool, pools[pool]) for pool in sorted(pools)]


def _kind_bands(store: Store, period: Axis, kinds: Sequence[str]) -> list[Band]:
    # The empty name, which no kind has, stands for the rest.
    running = {kind: ColumnMeans(period, COLUMNS) for kind in (*kinds, "")}
    failed = {kind: [0] * COLUMNS for kind in running}
    seen = set()
    for name, start, end, has_failed in store.rows(
        "SELECT name, start, coalesce(complete, ?), cause != 'cancelled'"
        " FROM attempts CROSS JOIN tasks ON tasks.id = task",
        period.high,
    ):
        kind = name if name in running else ""
        seen.add(kind)
        running[kind].add(start, end)
        if has_failed:
            failed[kind][min(COLUMNS - 1, int(period.at(end) * COLUMNS / 100))] = 1
    return [_band(kind, running[kind], failed[kind]) for kind in running if kind in seen]


def _band(name: str, series: ColumnMeans, failed: Sequence[int] = ()) -> Band:
    means = series.means()
    marks = "".join(f"M{x} 104h{width}v12h-{width}" for x, width, marked in runs(failed) if marked)
    return Band(name, max(means), outline(means, max(means) or 1), marks)
