"""Replays a log through the real controller, on a virtual clock and a virtual cluster."""

import itertools
import math
from dataclasses import replace
from functools import partial
from pathlib import Path

from slotwise.config.pools import DemandSettings
from slotwise.config.settings import Settings
from slotwise.controller.assembly import pool_cluster
from slotwise.controller.controller import Controller
from slotwise.model.events import Event
from slotwise.model.tasks import Command, Status, Submission, TaskSpec
from slotwise.model.units import DAY
from slotwise.providers.local.settings import LocalSettings
from slotwise.replay.cluster import VirtualCluster
from slotwise.replay.figures import Figures, Meter, tasks_served
from slotwise.replay.logs import Log, OnProgress
from slotwise.replay.periods import Periods
from slotwise.replay.spark.clusters import LEAD, SparkClusters, as_measured, for_spark
from slotwise.replay.state import replay_store
from slotwise.replay.tasks import ReplayedJob, ReplayedJobs, ReplayedTask
from slotwise.replay.ticks import Ticks
from slotwise.replay.timeline import Phase, Timeline
from slotwise.store.batches import Origin
from slotwise.store.controllers import LEFT_OUT, REPLAYS
from slotwise.store.database import Store
from slotwise.workloads.tasks import Finished, Hooks

__all__ = ["Figures", "simulate"]

_WEEK = 7 * DAY
_UNDATED_START = 1_704_067_200
"""Monday 1 January 2024, 00:00 UTC."""
_MOST_FRUITLESS_STEPS = 20_000
"""After so many in a row with nothing running or still to arrive, what waits is given up.

Schedules and lifetimes make new steps for ever, even on a cluster that will never start what waits.
"""
_STEPS_A_REPORT = 5000  # Some tenths of a second.
_COMMAND = Command("(replayed)", "")


def simulate(
    log: Log,
    settings: Settings,
    state: Path | None = None,
    on_progress: OnProgress = lambda done, total: None,
) -> Figures:
    """With `state`, go on from what earlier replays left in that folder, and leave this one's there too."""
    with replay_store(state) as store:
        return Replay(log, for_spark(log, settings), store).run(on_progress)


class Replay:
    def __init__(self, log: Log, settings: Settings, store: Store) -> None:
        log = _for_the_pools(log, settings)
        use, self._total = log.spark, len(log.spark.applications) if log.spark else 0
        self._settings = _virtual(settings, with_spark=bool(use))
        self._store, self._source = store, log.format
        self._number = store.get(REPLAYS, 0) + 1
        self._timeline = Timeline(_epoch(log, store))
        self._meter = Meter()
        self._tasks: dict[int, ReplayedTask] = {}
        """Those that have arrived and not ended, by id."""
        self._arriving: list[ReplayedJob] = []
        self._jobs_due = 0
        self._last_end = 0.0
        self._spark = SparkClusters(use, self._settings, self._timeline) if use else None
        masters = self._spark.masters if self._spark else {}
        pools = {name: as_measured(use, name, pool) if use else pool for name, pool in settings.pools.items()}
        self._cluster = VirtualCluster(self._timeline, pools, masters, self._tasks, self._meter, self._number)
        clusters = self._spark.master if self._spark else pool_cluster
        controller = Controller(
            store,
            self._timeline,
            Path(),
            wake=lambda pool: self._ticks.wake(pool),
            hooks=Hooks(on_finish=self._finished),
            providers=self._cluster.provider,
            clusters=clusters,
        )
        self._controller = self._cluster.controller = controller
        self._ticks: Ticks = Ticks(controller, self._timeline, masters)
        self._cluster.on_change = self._ticks.tick_when_due
        store.emit(Event.CONTROLLER_STARTED, self._number, self._timeline.time(), "a replay")
        controller.start(self._settings)
        if self._spark:
            self._spark.on_change = self._ticks.spark_changed
            self._spark.start(controller)
        self._jobs = ReplayedJobs(log, controller.tasks.queries.pools, controller.tasks.queries.allocation)

    def run(self, on_progress: OnProgress) -> Figures:
        for job in self._jobs.all:
            if not job.blockers and not job.left_out:
                self._expect(job)
        self._ticks.tick_when_due()
        tasks, spark, fruitless = self._controller.tasks, self._spark, 0
        total, steps = self._total + self._jobs.unfinished, itertools.count()
        while self._is_unfinished and fruitless < _MOST_FRUITLESS_STEPS and self._timeline.step():
            if not next(steps) % _STEPS_A_REPORT:
                on_progress(
                    total - self._total - self._jobs.unfinished + (spark.ended if spark else 0), total
                )
            if self._arriving:
                self._submit()
            self._cluster.exchange()
            if spark:
                spark.schedule()
            goes_on = tasks.queries.running or self._jobs_due or (spark and spark.in_progress)
            fruitless = 0 if goes_on else fruitless + 1
        paid_for = spark.paid_periods(self._last_end) if spark else [(0.0, self._last_end)]
        applications = [spark.served()] if spark else []
        tasks.intake.give_up_waiting()
        self._shut_down()
        served = [tasks_served(self._jobs), *applications]
        figures = self._meter.figures(served, _wait_price(self._settings), Periods(paid_for))
        self._store.put(LEFT_OUT, self._store.get(LEFT_OUT, 0) + figures.left_out)
        self._store.commit()
        return figures

    @property
    def _is_unfinished(self) -> bool:
        return bool(self._jobs.unfinished or (self._spark and self._spark.unfinished))

    def _expect(self, job: ReplayedJob) -> None:
        self._jobs_due += 1
        self._timeline.at(job.logged.arrival, Phase.ARRIVE, partial(self._arrive, job))

    def _arrive(self, job: ReplayedJob) -> None:
        self._jobs_due -= 1
        self._arriving.append(job)

    def _submit(self) -> None:
        """The jobs of one instant are one batch."""
        tasks = [task for job in self._arriving for task in job.tasks]
        self._arriving.clear()
        specs = []
        for id, task in enumerate(tasks, self._store.get("last_task", 0) + 1):
            self._tasks[id], task.waiting_since = task, self._timeline.now
            specs.append(TaskSpec(task.request, _COMMAND, input_size=task.job.logged.input_size))
        self._controller.tasks.intake.submit(Submission(specs, self._source), Origin())
        self._ticks.tick_when_due()

    def _finished(self, finished: Finished) -> None:
        task, self._last_end = self._tasks.pop(finished.id), self._timeline.now
        if finished.status is Status.SUCCEEDED:
            for job in self._jobs.succeeded(task, self._timeline.now):
                self._expect(job)
        elif finished.status is Status.CANCELLED:
            self._jobs.leave_out(task, finished.reason)
        elif task.was_cut_off:
            self._jobs.leave_out(task, "outlasts its workers' `lifetime`")
        else:
            self._jobs.leave_out(task, "uses more memory than any worker with its CPUs has")

    def _shut_down(self) -> None:
        """As `run` ends: the workers are released at once."""
        controller, store = self._controller, self._store
        for name, pool in controller.pools.items():
            pool.is_closing = True
            # The first tick stops them. The second leaves the status of an empty pool as the last.
            controller.tick(name)
            controller.tick(name)
        controller.close()
        store.emit(Event.CONTROLLER_STOPPED, self._number, self._timeline.time())
        store.put("controller", self._number)
        store.put(REPLAYS, self._number)
        store.commit()


def _for_the_pools(log: Log, settings: Settings) -> Log:
    """Returns the part of a log with Spark's applications that some pool is there to run."""
    if not (use := log.spark):
        return log
    if not any(pool.spark for pool in settings.pools.values()):
        return replace(
            log, spark=None, left_out={**log.left_out, "no pool runs Spark": len(use.applications)}
        )
    log = log.with_spark(use)
    if log.jobs and not any(pool.peak_workers for pool in settings.task_pools.values()):
        log = replace(log, jobs=(), left_out={**log.left_out, "no pool runs tasks": len(log.jobs)})
    jobs = tuple(replace(job, arrival=job.arrival + LEAD) for job in log.jobs)
    return replace(log, jobs=jobs, start=use.start - LEAD)


def _virtual(settings: Settings, *, with_spark: bool) -> Settings:
    """Every pool acts, and nothing leaves the process. Without Spark, every pool runs the log's tasks."""
    plain = {"spark": None, "provider": LocalSettings()}
    pools = {
        name: pool.model_copy(
            update={"mode": "active", "boot_time": pool.first_boot_time, "connect_timeout": math.inf}
            | ({} if with_spark and pool.spark else plain)
        )
        for name, pool in settings.pools.items()
    }
    records = settings.records.model_copy(update={"push": None})
    return settings.model_copy(update={"pools": pools, "records": records})


def _epoch(log: Log, store: Store) -> float:
    """A later replay in one folder follows the last by whole weeks, so that schedules fall as before."""
    start = _UNDATED_START if log.start is None else log.start
    (last,) = store.row("SELECT max(time) FROM events")
    return start if last is None or last < start else start + (math.floor((last - start) / _WEEK) + 1) * _WEEK


def _wait_price(settings: Settings) -> float:
    rules = [pool.scaling for pool in settings.pools.values()]
    prices = [rule.wait_price for rule in rules if isinstance(rule, DemandSettings)]
    return max(prices, default=DemandSettings().wait_price)
