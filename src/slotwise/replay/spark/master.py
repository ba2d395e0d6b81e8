"""A replay's Spark master. It grants executors to the replayed applications as virtual workers have room."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from slotwise.config.pools import PoolSettings
from slotwise.model.resources import CPU, Resources
from slotwise.replay.logs.programs import Program
from slotwise.replay.periods import Period
from slotwise.replay.spark.driver import VirtualDriver
from slotwise.replay.spark.reading import read_application
from slotwise.replay.spark.stages import VirtualExecutor, VirtualWorker
from slotwise.replay.timeline import Phase, Timeline
from slotwise.workloads.spark.reading import Allocation, ClusterReading, SparkWorker


class Outcome(NamedTuple):
    """How an application fared that ran to its end."""

    program: Program
    job_seconds: float
    waits: list[float]
    task_core_seconds: float
    held_core_seconds: float


class VirtualMaster:
    """The `Cluster` of a Spark workload. `on_change` is told whether a new reading is urgent."""

    def __init__(self, timeline: Timeline, on_change: Callable[[bool], None], *, spreads_out: bool) -> None:
        self.pools: dict[str, PoolSettings] = {}
        self.outcomes: list[Outcome] = []
        self.left_out = Counter[str]()
        self.lives: list[Period] = []
        """Of the applications that have ended."""
        self.expected = 0
        self.drivers: dict[VirtualDriver, list[VirtualExecutor]] = {}
        """Those that run, oldest first. Each has its live executors, and the ended ones that still matter."""
        self._timeline, self._on_change, self._spreads_out = timeline, on_change, spreads_out
        self._workers: dict[str, VirtualWorker] = {}
        self._executors = 0
        self._has_changed = self._is_urgent = False

    @property
    def moves_unseen(self) -> bool:
        """Says whether time alone may change a plan, at an instant that no plan names."""
        pools = self.pools.values()
        if self.drivers and any(pool.lifetime or (pool.spark and pool.spark.reclaim_after) for pool in pools):
            return True
        return any(driver.active and driver.needed > len(driver.executors) for driver in self.drivers)

    def expect(self, program: Program, when: float) -> None:
        sizes = [pool.size for pool in self.pools.values() if pool.peak_workers]
        if program.takes_whole_workers and sizes:
            program = _widened(program, min(size.millicpus for size in sizes))
        if any(size.holds(program.executor) for size in sizes):
            self.expected += 1
            self._timeline.at(when, Phase.ARRIVE, partial(self._arrive, program))
        else:
            self.left_out[f"its executors ({program.executor}) fit no pool"] += 1

    def add_worker(self, job: str, size: Resources) -> None:
        self._workers[job] = VirtualWorker(job, size, size)
        self.changed(is_urgent=False)

    def remove_worker(self, job: str) -> None:
        worker = self._workers.pop(job)
        for driver, executors in list(self.drivers.items()):
            if lost := [executor for executor in executors if executor.worker is worker]:
                executors[:] = [executor for executor in executors if executor.worker is not worker]
                for executor in lost:
                    if not driver.has_ended:
                        driver.lose(executor)
        self.changed(is_urgent=False)

    def changed(self, *, is_urgent: bool) -> None:
        self._has_changed = True
        self._is_urgent |= is_urgent

    def release(self, driver: VirtualDriver, executor: VirtualExecutor) -> None:
        worker = executor.worker
        worker.free, worker.shown = worker.free.plus(driver.program.executor), None
        worker.drivers -= driver.program.allocation is Allocation.DRIVER
        self.changed(is_urgent=worker.free == worker.size)

    def ended(self, driver: VirtualDriver) -> None:
        del self.drivers[driver]
        for executor in driver.executors:
            self.release(driver, executor)
        self.changed(is_urgent=False)
        self.lives.append((driver.started, self._timeline.now))
        program = driver.program
        if driver.has_failed:
            self.left_out["keeps losing its work with its workers"] += 1
        elif program.allocation is not Allocation.DRIVER:
            cores = program.executor.millicpus / CPU
            used, held = driver.task_seconds * cores / program.slots, driver.executor_seconds * cores
            self.outcomes.append(Outcome(program, driver.job_seconds, driver.waits, used, held))

    def schedule(self) -> None:
        """As Spark does: drivers first, and then the oldest application."""
        if not self._has_changed:
            return
        for driver in sorted(self.drivers, key=lambda each: each.program.allocation is not Allocation.DRIVER):
            if driver.lacking:
                self._grant(driver)
        is_urgent, self._has_changed, self._is_urgent = self._is_urgent, False, False
        self._on_change(is_urgent)

    def read(self, largest_worker: Resources) -> ClusterReading:
        applications = sorted(
            (
                read_application(driver, executors, self._timeline)
                for driver, executors in self.drivers.items()
            ),
            key=lambda app: app.allocation is not Allocation.DRIVER,
        )
        for executors in self.drivers.values():
            # An executor that has been seen to end matters only while its shuffle output is there.
            executors[:] = [each for each in executors if each.is_alive or each.shuffle_seconds]
        waits = [
            self._timeline.now - driver.started
            for driver in self.drivers
            if not (driver.has_had_executors or driver.program.allocation is Allocation.DRIVER)
        ]
        workers = tuple([worker.shown or _shown(worker) for worker in self._workers.values()])
        return ClusterReading(workers, tuple(applications), len(waits), max(waits, default=0))

    def read_before_stop(
        self, jobs: Collection[str], largest_worker: Resources, *, with_applications: bool
    ) -> ClusterReading:
        """No time has passed since the tick's own reading, so only the workers are shown."""
        return ClusterReading(tuple(_shown(self._workers[job]) for job in jobs if self._is_idle(job)))

    def confirm_master(self) -> None:
        """There is no other."""

    def await_closed(self, jobs: Sequence[str]) -> None:
        """A virtual worker takes no signal."""

    def master_url(self) -> str:
        return "spark://replay"

    def close(self) -> None:
        """There is no connection."""

    def _is_idle(self, job: str) -> bool:
        return job in self._workers and self._workers[job].free == self._workers[job].size

    def _arrive(self, program: Program) -> None:
        self.expected -= 1
        self.drivers[VirtualDriver(program, self, self._timeline)] = []
        self.changed(is_urgent=True)

    def _grant(self, driver: VirtualDriver) -> None:
        """The emptiest workers come first. Each gets one executor in turn, or all that it holds."""
        size = driver.program.executor
        roomy = [worker for worker in self._workers.values() if worker.free.holds(size)]
        roomy.sort(key=lambda worker: -worker.free.millicpus)
        while roomy and driver.lacking:
            worker = roomy.pop(0)
            self._executors += 1
            executor = VirtualExecutor(str(self._executors), worker, driver.program.slots)
            worker.free, worker.shown = worker.free.minus(size), None
            worker.drivers += driver.program.allocation is Allocation.DRIVER
            self.drivers[driver].append(executor)
            driver.add(executor)
            if worker.free.holds(size):
                roomy.insert(len(roomy) if self._spreads_out else 0, worker)


def _widened(program: Program, worker_millicpus: int) -> Program:
    millicpus = max(CPU, int(min(worker_millicpus, program.max_millicpus)) // CPU * CPU)
    slots = max(1, program.slots * millicpus // program.executor.millicpus)
    return replace(program, executor=program.executor._replace(millicpus=millicpus), slots=slots)


def _shown(worker: VirtualWorker) -> SparkWorker:
    job, is_busy = worker.job, worker.free != worker.size
    worker.shown = SparkWorker(
        job, job, job, worker.size, worker.free, is_busy, runs_driver=worker.drivers > 0
    )
    return worker.shown
