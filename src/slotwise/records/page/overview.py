"""The dashboard and the report: one page, of the latest records or of all."""

import threading
import time
from dataclasses import dataclass, replace

from slotwise.model.status import ServiceStatus
from slotwise.records.page.advice import advise_on_kind, advise_on_pools, advise_on_starts
from slotwise.records.page.axes import Axis, time_axis
from slotwise.records.page.history import COLUMNS, Decision, PoolHistory, read_decisions, read_histories
from slotwise.records.page.html import project_of, render
from slotwise.records.page.pools import arrange
from slotwise.records.page.saving import Saving
from slotwise.records.page.shares import read_shares
from slotwise.records.page.tasks import counts_to_list, explained, read_failures, read_listing
from slotwise.records.page.timeline import read_timeline
from slotwise.records.page.usage import Kind, read_bills, read_kinds
from slotwise.records.page.view import LISTED, WINDOWS, View
from slotwise.records.why import Live, no_service
from slotwise.store.controllers import LEFT_OUT, REPLAYS, last_alive
from slotwise.store.database import Store

_LIVE_SAMPLES, _LIVE_ATTEMPTS, _LIVE_DECISIONS = 30_000, 10_000, 100  # They bound the cost of a refresh.
_REPORT_DECISIONS = 1000  # The page stays small.
_REST_PER_READ = 20
"""Records are used for this many times as long as they took to read."""


@dataclass(frozen=True, slots=True)
class _Records:
    period: Axis
    histories: dict[str, PoolHistory]
    decisions: list[Decision]
    most_decisions: int
    kinds: list[Kind]
    first_task: int = 0
    """The first task that `kinds` covers, or 0 if it covers all."""


class Dashboard:
    """Reads a bounded number of rows, and shares them among all who look, so that polling stays cheap."""

    def __init__(self) -> None:
        self._reading = threading.Lock()
        self._kept: dict[str, tuple[float, _Records]] = {}

    def page(
        self,
        store: Store,
        status: ServiceStatus,
        now: float,
        view: View,
        live: Live = no_service,
        *,
        has_full_token: bool = False,
    ) -> str:
        """`live` is as for `explain`."""
        window = view.last
        with self._reading:
            began = time.monotonic()
            if window not in self._kept or self._kept[window][0] <= began:
                records = _latest_records(store, now - WINDOWS[window], now)
                self._kept[window] = began + _REST_PER_READ * (time.monotonic() - began), records
            records = self._kept[window][1]
        counts = counts_to_list(store, status.tasks)
        listed = view.status or next((each for each in LISTED if counts[each]), "")
        if listing := read_listing(store, listed, view.kind, view.after) if listed else None:
            listing = replace(listing, tasks=explained(store, listing.tasks, live, evidence=has_full_token))
        return _page(
            status,
            records,
            now,
            live=True,
            title="slotwise",
            project=project_of(store),
            view=view,
            windows=WINDOWS,
            counts=counts,
            listed=LISTED,
            listing=listing,
        )


def report_page(store: Store, status: ServiceStatus, now: float, saving: Saving | None = None) -> str:
    """Returns the report. If the service is not running, it ends with the last record, not at `now`."""
    first, last = store.row(
        "SELECT min(time), max(time) FROM (SELECT min(time) AS time FROM samples"
        " UNION ALL SELECT max(time) FROM samples UNION ALL SELECT min(requested) FROM workers"
        " UNION ALL SELECT * FROM (SELECT time FROM events ORDER BY number DESC LIMIT 1))"
    )
    if last is not None and not status.running:
        now = max([last, last_alive(store), *(pool.last_good_tick or 0 for pool in status.pools)])
    period = time_axis(now if first is None else min(first, now), now)
    histories, kinds, bills = read_histories(store, period), read_kinds(store), read_bills(store, now)
    decisions = read_decisions(store, _REPORT_DECISIONS + 1)
    is_simulation = bool(store.get(REPLAYS))
    return _page(
        status,
        _Records(period, histories, decisions, _REPORT_DECISIONS, kinds),
        now,
        live=False,
        title="slotwise report of a simulation" if is_simulation else "slotwise report",
        project=project_of(store),
        is_simulation=is_simulation,
        left_out=store.get(LEFT_OUT, 0),
        counts=counts_to_list(store, status.tasks),
        failures=read_failures(store),
        bills=bills,
        saving=saving,
        shares=read_shares(store, bills),
        timeline=read_timeline(store, period, [kind.name for kind in kinds]),
        advice=[
            *advise_on_starts(status.pools, bills, decisions),
            *advise_on_pools(status.pools, bills, histories),
            *(advice for kind in kinds for advice in advise_on_kind(kind)),
        ],
    )


def _latest_records(store: Store, since: float, now: float) -> _Records:
    (last,) = store.row("SELECT coalesce(max(rowid), 0) FROM samples")
    latest = "FROM samples WHERE rowid > ?"
    (first,) = store.row(f"SELECT time {latest} ORDER BY rowid LIMIT 1", last - _LIVE_SAMPLES) or (now,)
    (after,) = store.row(
        f"SELECT rowid - 1 {latest} AND time >= ? ORDER BY rowid LIMIT 1", last - _LIVE_SAMPLES, since
    ) or (last,)
    period = time_axis(min(max(since, first), now), now)
    (first_task,) = store.row(
        "SELECT task + 1 FROM attempts ORDER BY task DESC LIMIT 1 OFFSET ?", _LIVE_ATTEMPTS
    ) or (0,)
    return _Records(
        period,
        read_histories(store, period, after),
        read_decisions(store, _LIVE_DECISIONS + 1),
        _LIVE_DECISIONS,
        read_kinds(store, first_task),
        first_task,
    )


def _page(status: ServiceStatus, records: _Records, now: float, *, live: bool, **values: object) -> str:
    return render(
        "overview.html",
        live=live,
        status=status,
        records=records,
        now=now,
        cards=arrange(status, records.histories, live=live),
        columns=COLUMNS,
        **values,
    )
