"""Which workers have an executor or a driver."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from urllib.parse import quote

from msgspec import Raw, Struct

from slotwise.model.clock import Clock
from slotwise.model.resources import CPU, Resources
from slotwise.model.units import MB, MINUTE
from slotwise.workloads.spark.master import Addresses, MasterState, WorkerRow
from slotwise.workloads.spark.pages import WORKER, PageError, Pages, Ration
from slotwise.workloads.spark.reading import SparkWorker

DRAIN_DEADLINE = 10 * MINUTE
"""An executor on a decommissioned worker gets no new task, but leaves only if its application opted in."""


class _WorkerPage(Struct):
    id: str
    executors: list[Raw]


@dataclass(slots=True)
class _Drain:
    began: float
    asked: float = -inf
    is_over: bool = False


class Workers:
    """The master stops counting a decommissioned worker's cores, so only its own page shows it drained."""

    def __init__(self, pages: Pages, clock: Clock) -> None:
        self._pages = pages
        self._clock = clock
        self._drains: dict[str, _Drain] = {}

    def read_draining(self, ui: str, state: MasterState, rows: Iterable[WorkerRow], ration: Ration) -> None:
        self._follow(state)
        draining = sorted(filter(self._is_draining, rows), key=lambda row: self._drains[row.id].asked)
        for row in ration.of(draining, self._clock):
            self._read_page(ui, row)

    def as_last_read(self, state: MasterState, rows: Iterable[WorkerRow]) -> tuple[SparkWorker, ...]:
        self._follow(state)
        with_driver = {driver.worker for driver in state.activedrivers}
        return tuple(self._worker(row, row.id in with_driver) for row in rows)

    def _worker(self, row: WorkerRow, runs_driver: bool) -> SparkWorker:
        closed, size = row.id in self._drains, _resources(row.cores, row.memory, row.resources)
        used = _resources(row.coresused, row.memoryused, row.resourcesused)
        has_executor = self._is_draining(row) if closed else row.state != "ALIVE" or row.coresused > 0
        return SparkWorker(
            id=row.id,
            job=row.job,
            host=row.host,
            size=size,
            free=size.minus(used) if row.state == "ALIVE" else Resources(0, 0),
            busy=has_executor or runs_driver or row.for_drivers,
            closed=closed,
            is_overdue=closed and not (has_executor or self._drains[row.id].is_over) and row.coresused > 0,
            runs_driver=runs_driver,
        )

    def _follow(self, state: MasterState) -> None:
        closed = (row.id for row in state.present if row.state == "DECOMMISSIONED")
        self._drains = {id: self._drains.get(id) or _Drain(self._clock.monotonic()) for id in closed}

    def _is_draining(self, row: WorkerRow) -> bool:
        drain = self._drains.get(row.id)
        if drain is None or drain.is_over or not row.coresused:
            return False
        return self._clock.monotonic() - drain.began < DRAIN_DEADLINE

    def _read_page(self, ui: str, row: WorkerRow) -> None:
        drain = self._drains[row.id]
        drain.asked = self._clock.monotonic()
        # The second serves where workers are reached only through the master, as a reverse proxy.
        for address in (row.webuiaddress, f"{ui}/proxy/{quote(row.id, safe='')}"):
            with suppress(PageError):
                page = self._pages.json(f"{address}/json/", _WorkerPage, WORKER)
                if page.id == row.id:
                    drain.is_over = not page.executors
                    return


def _resources(cores: int, memory_mib: int, custom: dict[str, Addresses]) -> Resources:
    return Resources(cores * CPU, memory_mib * MB, len(custom.get("gpu", Addresses()).addresses))
