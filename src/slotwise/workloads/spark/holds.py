"""What a worker holds that is worth keeping it for, and when Spark holds it for nothing. No I/O."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Literal, NamedTuple

from slotwise.model.reasons import Why
from slotwise.model.resources import CPU
from slotwise.model.snapshots import Hold
from slotwise.workloads.spark.reading import Allocation, Application, ClusterReading, Executor, SparkWorker

SHORTEST_HOLD = 5
"""Seconds after a job. The jobs of one query follow each other within moments, with none running between."""


@dataclass(frozen=True, slots=True)
class Rules:
    """A pool's settings, as they bear on its workers."""

    keep_shuffle: bool | Literal["auto"] | float
    reclaim_after: float | None = None
    takes_signal: bool = True
    max_workers: float = inf


class Placed(NamedTuple):
    app: Application
    executor: Executor


class Holds:
    """Removing any worker makes Spark forget the shuffle output of its whole host, so that goes by host."""

    def __init__(self, reading: ClusterReading) -> None:
        self._closed = sum(worker.closed for worker in reading.workers)
        self._unknown = next((app for app in reading.applications if not app.is_known), None)
        hosts = {worker.id: worker.host for worker in reading.workers}
        self._on_host: defaultdict[str, list[Placed]] = defaultdict(list)
        self._on_worker: defaultdict[str, list[Placed]] = defaultdict(list)
        """Live executors only."""
        for app in reading.applications:
            for executor in app.executors if app.allocation is not Allocation.DRIVER else ():
                placed = Placed(app, executor)
                if executor.worker in hosts:
                    self._on_host[hosts[executor.worker]].append(placed)
                if executor.alive:
                    self._on_worker[executor.worker].append(placed)
        self._idle_millicpus: defaultdict[str, int] = defaultdict(int)
        self._no_task_since = {
            w.id: self._last_task_on(w) for w in reading.workers if w.id in self._on_worker
        }
        for worker in reading.workers:
            if not worker.busy or self.no_task_since(worker) is not None:
                self._idle_millicpus[worker.host] += worker.size.millicpus

    def executors_on(self, worker: SparkWorker) -> list[Placed]:
        return self._on_worker.get(worker.id, [])

    def no_task_since(self, worker: SparkWorker) -> float | None:
        """For a worker that Spark holds and does not use: since when. None if it may be in use."""
        return self._no_task_since.get(worker.id)

    def _last_task_on(self, worker: SparkWorker) -> float | None:
        placed = self.executors_on(worker)
        # A closed worker gets no more tasks, however many wait.
        for app, executor in placed:
            if executor.idle_since is None or (_lacks_slots(app) and not worker.closed):
                return None
        # The master may know of an executor that is newer than its application's page.
        used = worker.size.millicpus - worker.free.millicpus
        is_whole = worker.closed or sum(executor.size.millicpus for _, executor in placed) >= used
        if worker.runs_driver or not placed or not is_whole:
            return None
        return max(executor.idle_since or 0 for _, executor in placed)

    def reclaimable_since(self, worker: SparkWorker, rules: Rules, now: float) -> float | None:
        """For a busy worker that may go all the same: since when it has run no task."""
        since, placed = self.no_task_since(worker), self.executors_on(worker)
        if since is None:
            return None
        if worker.closed:
            # Executors that migrate their blocks leave by themselves. Others sit there for good.
            return None if any(app.migrates for app, _ in placed) else since
        if rules.reclaim_after is None or now - since < rules.reclaim_after:
            return None
        return None if self.why_not_reclaimed(worker, rules) else since

    def why_not_reclaimed(self, worker: SparkWorker, rules: Rules) -> Why | None:
        for app, executor in self.executors_on(worker):
            if executor.has_cached_data and not rules.takes_signal:
                return Why.CACHED_DATA
            if app.migrates and rules.takes_signal and _has_blocks(app) and executor is _heir(app):
                return Why.RECEIVES_BLOCKS
        return None

    def task_hold(self, worker: SparkWorker) -> Hold | None:
        """A decommissioned worker counts as idle after its deadline, but stays while tasks run on it."""
        if not worker.is_overdue:
            return None
        app = _first_app(
            self.executors_on(worker),
            lambda each: each.app.driver_answers and each.executor.idle_since is None,
        )
        return Hold(Why.TASKS_RUN_ON(application=app.name)) if app else None

    def shuffle_hold(self, worker: SparkWorker, idle_since: float, rules: Rules, now: float) -> Hold | None:
        keep, placed = rules.keep_shuffle, self._on_host.get(worker.host, [])
        # Closed workers that fill the pool leave no room for one that could read their output.
        if keep is False or (worker.closed and self._closed >= rules.max_workers):
            return None
        if self._unknown:
            return Hold(Why.SHUFFLE_UNKNOWN(application=self._unknown.name))
        if keep is True:
            return Hold(Why.SHUFFLE_FILES(application=placed[0].app.name)) if placed else None
        if app := _first_app(placed, _may_be_read):
            why = Why.SHUFFLE_IN_USE if app.driver_answers else Why.SHUFFLE_DRIVER_UNREAD
            return Hold(why(application=app.name))
        if (app := _first_app(placed, _has_output)) is None:
            return None
        holders = [each for each in placed if _has_output(each)]
        if keep == "auto":
            core_seconds = sum(executor.shuffle_seconds for _, executor in holders)
            seconds = core_seconds * CPU / max(worker.size.millicpus, self._idle_millicpus[worker.host], 1)
            why = Why.SHUFFLE_WORTH_KEEPING
        else:
            seconds, why = keep, Why.KEEP_SHUFFLE
        shuffle_last_needed = max(
            min(app.shuffle_last_needed or 0, each.unneeded_since or inf) for app, each in holders
        )
        until = max(idle_since + seconds, shuffle_last_needed + max(seconds, SHORTEST_HOLD))
        if now >= until:
            return None
        return Hold(why(application=app.name, seconds=seconds), until)


def setting_that_frees(placed: Placed) -> str:
    """What would make Spark give an idle executor back."""
    app, executor = placed
    if app.allocation is not Allocation.DYNAMIC:
        return "spark.dynamicAllocation.enabled"
    if executor.has_cached_data:
        return "spark.dynamicAllocation.cachedExecutorIdleTimeout"
    if executor.shuffle_seconds and not app.has_shuffle_service:
        return "spark.dynamicAllocation.shuffleTracking.timeout"
    return "spark.dynamicAllocation.executorIdleTimeout or minExecutors"


def _lacks_slots(app: Application) -> bool:
    return bool(app.backlog or app.awaits_slots)


def _first_app(placed: list[Placed], test: Callable[[Placed], bool]) -> Application | None:
    return next((each.app for each in placed if test(each)), None)


def _has_output(placed: Placed) -> bool:
    app, executor = placed
    return executor.shuffle_seconds > 0 and (executor.alive or app.has_shuffle_service)


def _may_be_read(placed: Placed) -> bool:
    """A task that runs now may leave output before the stop."""
    app, executor = placed
    if executor.unneeded_since is not None:
        return False
    return app.needs_shuffle and (_has_output(placed) or (executor.alive and executor.idle_since is None))


def _has_blocks(app: Application) -> bool:
    return any(executor.has_cached_data or executor.shuffle_seconds for executor in app.live_executors)


def _heir(app: Application) -> Executor:
    """Blocks can migrate only to an executor that stays."""
    return min(app.live_executors, key=lambda executor: (len(executor.id), executor.id))
