"""Which workers are busy, and which must stay though idle."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from urllib.parse import quote

from msgspec import Struct

from slotwise.model.clock import Clock
from slotwise.model.resources import CPU, Resources
from slotwise.model.units import MB, MINUTE
from slotwise.workloads.spark.master import Addresses, MasterState, WorkerRow
from slotwise.workloads.spark.pages import WORKER, PageError, Pages, Ration

DRAIN_DEADLINE = 10 * MINUTE
"""An executor on a decommissioned worker gets no new task, but leaves only if its application opted in."""


@dataclass(frozen=True, slots=True)
class SparkWorker:
    id: str
    job: str | None
    size: Resources
    free: Resources
    busy: bool
    closed: bool = False
    """Decommissioned."""
    keep: str = ""
    """Why it must stay even if idle."""


class _Executor(Struct):
    appid: str


class _WorkerPage(Struct):
    id: str
    executors: list[_Executor]
    finishedexecutors: list[_Executor]


@dataclass(slots=True)
class _Known:
    asked: float = -inf
    applications: frozenset[str] = frozenset()
    """Those that it has run an executor of."""
    doubt: str = "is not yet checked"
    """Why `applications` may lack some."""
    closed_at: float | None = None
    drained: bool = False


class Workers:
    """Adds to the master's rows what only the workers' own pages tell."""

    def __init__(self, pages: Pages, clock: Clock) -> None:
        self._pages = pages
        self._clock = clock
        self._known: dict[str, _Known] = {}

    def doubt_all(self) -> None:
        """An executor can come and go between two ticks, so a stop relies on no earlier page."""
        for known in self._known.values():
            known.doubt = "is not yet checked"

    def survey(
        self, ui: str, state: MasterState, rows: Collection[WorkerRow], keep_shuffle: bool, ration: Ration
    ) -> bool:
        """Read the pages that bear on whether `rows` may go, and say whether there were any."""
        self._track(state)
        wanted = {row.id: row for row in rows if self._draining(row)}
        if keep_shuffle and state.activeapps:
            hosts = {row.host for row in rows if not self._busy(row)} - self._shuffle_holders(state).keys()
            wanted |= {row.id: row for row in _executor_workers(state) if row.host in hosts}
        by_turn = sorted(wanted.values(), key=lambda row: (self._known[row.id].asked, row.host))
        for row in ration.of(by_turn, self._clock):
            self._read_page(ui, row)
        return bool(wanted)

    def judge(self, state: MasterState, rows: Iterable[WorkerRow], keep_shuffle: bool) -> list[SparkWorker]:
        self._track(state)
        drivers = {driver.worker for driver in state.activedrivers}
        hosts = self._kept_hosts(state) if keep_shuffle and state.activeapps else {}
        workers = []
        for row in rows:
            busy = row.id in drivers or self._busy(row)
            keep = "runs a driver" if row.id in drivers else "" if busy else hosts.get(row.host, "")
            size = _resources(row.cores, row.memory, row.resources)
            free = size.minus(_resources(row.coresused, row.memoryused, row.resourcesused))
            if row.state != "ALIVE":
                free = Resources(0, 0)
            workers.append(SparkWorker(row.id, row.job, size, free, busy, _closed(row), keep))
        return workers

    def _track(self, state: MasterState) -> None:
        self._known = {row.id: self._known.get(row.id) or _Known() for row in state.present}
        for row in state.present:
            known = self._known[row.id]
            if not _closed(row):
                known.closed_at, known.drained = None, False
            elif known.closed_at is None:
                known.closed_at = self._clock.monotonic()

    def _busy(self, row: WorkerRow) -> bool:
        return self._draining(row) if _closed(row) else row.state != "ALIVE" or row.coresused > 0

    def _draining(self, row: WorkerRow) -> bool:
        """The master stops counting a worker's cores when it is decommissioned."""
        known = self._known[row.id]
        if known.closed_at is None or known.drained or not row.coresused:
            return False
        return self._clock.monotonic() - known.closed_at < DRAIN_DEADLINE

    def _shuffle_holders(self, state: MasterState) -> dict[str, str]:
        """For each host known to have run an executor of an active application, one such application."""
        titles = {app.id: app.title for app in state.activeapps}
        return {
            row.host: titles[min(active)]
            for row in state.present
            if (active := self._known[row.id].applications & titles.keys())
        }

    def _kept_hosts(self, state: MasterState) -> dict[str, str]:
        """Removing any worker makes Spark forget the shuffle output of its whole host."""
        driver_cores: defaultdict[str | None, int] = defaultdict(int)
        for driver in state.activedrivers:
            driver_cores[driver.worker] += driver.cores
        reasons = {}
        for row in _executor_workers(state):
            known = self._known[row.id]
            if row.state == "ALIVE" and row.coresused > driver_cores[row.id]:
                # It runs an executor, perhaps a newer one than its page last showed.
                known.doubt = "is not yet checked"
            if known.doubt:
                reasons[row.host] = f"may hold shuffle files: a worker on {row.host} {known.doubt}"
        holders = self._shuffle_holders(state)
        return reasons | {host: f"holds shuffle files of application {app}" for host, app in holders.items()}

    def _read_page(self, ui: str, row: WorkerRow) -> None:
        known = self._known[row.id]
        known.asked = self._clock.monotonic()
        known.doubt = f"cannot be read at {row.webuiaddress}"
        # The second serves where workers are reached only through the master, as a reverse proxy.
        for address in (row.webuiaddress, f"{ui}/proxy/{quote(row.id, safe='')}"):
            with suppress(PageError):
                page = self._pages.json(f"{address}/json/", _WorkerPage, WORKER)
                if page.id == row.id:
                    known.applications |= {each.appid for each in page.executors + page.finishedexecutors}
                    known.drained = _closed(row) and not page.executors
                    known.doubt = ""
                    return


def _executor_workers(state: MasterState) -> list[WorkerRow]:
    return [row for row in state.present if not row.for_drivers]


def _closed(row: WorkerRow) -> bool:
    return row.state == "DECOMMISSIONED"


def _resources(cores: int, memory_mib: int, custom: dict[str, Addresses]) -> Resources:
    return Resources(cores * CPU, memory_mib * MB, len(custom.get("gpu", Addresses()).addresses))
