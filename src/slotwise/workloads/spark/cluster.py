"""A real Spark cluster, read through its web pages."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import httpx

from slotwise.model.clock import Clock
from slotwise.model.errors import UnreachableError
from slotwise.model.resources import Resources
from slotwise.workloads.spark.applications import BEFORE_A_STOP, Applications
from slotwise.workloads.spark.master import Master, MasterState, WorkerRow
from slotwise.workloads.spark.pages import Pages, Ration
from slotwise.workloads.spark.reading import ClusterReading
from slotwise.workloads.spark.workers import Workers

WORKER_PAGES = Ration(pages=20, seconds=3)
CLOSE_DEADLINE = 5
"""Seconds. A worker shows as decommissioned a fifth of one after its signal."""
CONFIRMED_FOR = 30
"""Seconds. It bounds how long another cluster's master may be shown as this one's; it is never acted on."""


class SparkCluster:
    """Calls must not overlap. `master_uis` is called at first use, when none answers, and to confirm one."""

    def __init__(
        self,
        master_uis: Callable[[], Sequence[str]],
        clock: Clock,
        transport: httpx.BaseTransport | None = None,
        authorization_file: Path | None = None,
    ) -> None:
        self._clock = clock
        self._pages = Pages(transport, authorization_file)
        self._master = Master(master_uis, self._pages)
        self._applications = Applications(self._pages, clock)
        self._workers = Workers(self._pages, clock)
        self._confirmed = clock.monotonic()
        self._read_from: str | None = None
        """The web UI that the last whole reading came from."""

    def read(self, largest_worker: Resources) -> ClusterReading:
        if self._clock.monotonic() - self._confirmed >= CONFIRMED_FOR:
            self._rediscover()
        state = self._master.read()
        ui = self._read_from = self._master.ui
        rows = _one_row_a_job(state)
        self._workers.read_draining(ui, state, rows, WORKER_PAGES)
        self._applications.read(ui, state)
        waits = [app.duration / 1000 for app in state.activeapps if app.state == "WAITING"]
        return ClusterReading(
            workers=self._workers.as_last_read(state, rows),
            applications=self._applications.as_last_read(state, largest_worker),
            waiting_apps=len(waits),
            longest_wait=max(waits, default=0.0),
        )

    def read_before_stop(
        self, jobs: Collection[str], largest_worker: Resources, *, with_applications: bool
    ) -> ClusterReading:
        state = self._master.read()
        rows = _rows_of(jobs, state)
        self._workers.read_draining(self._master.ui, state, rows, BEFORE_A_STOP)
        if with_applications and state.activeapps:
            hosts = {row.host for row in rows}
            neighbours = {row.id for row in state.present if row.host in hosts}
            self._applications.read_those_on(neighbours, self._master.ui, state)
        if state.activeapps:
            # Those pages took time, so the master has the last word.
            state = self._master.read()
        return ClusterReading(
            self._workers.as_last_read(state, state.present),
            self._applications.as_last_read(state, largest_worker) if with_applications else (),
        )

    def confirm_master(self) -> None:
        if self._read_from not in self._rediscover():
            raise UnreachableError(
                f"{self._read_from} is no longer this cluster's Spark master, so nothing was changed for it."
            )

    def await_closed(self, jobs: Sequence[str]) -> None:
        deadline = self._clock.monotonic() + CLOSE_DEADLINE
        while jobs and self._clock.monotonic() < deadline:
            if all(row.state == "DECOMMISSIONED" for row in _rows_of(jobs, self._master.read())):
                return
            self._clock.sleep(0.1)

    def master_url(self) -> str:
        """The leader, then each standby that has answered."""
        return self._master.url()

    def close(self) -> None:
        self._pages.close()

    def _rediscover(self) -> list[str]:
        named = self._master.rediscover()
        self._confirmed = self._clock.monotonic()
        return named


def _rows_of(jobs: Collection[str], state: MasterState) -> list[WorkerRow]:
    wanted = set(jobs)
    return [row for row in state.present if row.job in wanted]


def _one_row_a_job(state: MasterState) -> list[WorkerRow]:
    """A worker that restarted within its job has an older row too. The live, then the busy, one counts."""
    rows = sorted(state.present, key=lambda row: (row.state == "ALIVE", row.coresused > 0, row.id))
    chosen = {row.job or row.id: row for row in rows if not row.for_drivers}
    return sorted(chosen.values(), key=lambda row: row.id)
