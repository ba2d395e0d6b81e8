"""A replay's provider and workers. They speak the real protocols, and run nothing."""

import math
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from slotwise.agent.room import Room, Running
from slotwise.config.pools import PoolSettings
from slotwise.controller.controller import Controller
from slotwise.model.jobs import Ending, Job, JobState, Reading
from slotwise.model.messages import (
    PROTOCOL,
    QUEUE_PATIENCE,
    Assignment,
    Grown,
    Hello,
    Orders,
    Report,
    Result,
    Start,
)
from slotwise.model.tasks import MEMORY_KILL_STATUS, Cause
from slotwise.model.version import VERSION
from slotwise.providers.protocol import PoolContext, StillIdle
from slotwise.replay.figures import Meter
from slotwise.replay.spark.master import VirtualMaster
from slotwise.replay.tasks import ReplayedTask
from slotwise.replay.timeline import Phase, Timeline


class VirtualCluster:
    """What the virtual pools and workers share."""

    def __init__(
        self,
        timeline: Timeline,
        pools: Mapping[str, PoolSettings],
        masters: Mapping[str, VirtualMaster],
        tasks: Mapping[int, ReplayedTask],
        meter: Meter,
        run: int,
    ) -> None:
        """`pools` are as their workers turn out, which the controller has yet to learn."""
        self._pools, self.masters = pools, masters
        self.timeline, self.tasks, self.meter = timeline, tasks, meter
        self.controller: Controller
        self.on_change: Callable[[], None] = lambda: None
        self.reporting: dict[VirtualWorker, None] = {}
        """Workers with something to act on or to tell."""
        self._run, self._jobs = run, 0

    def provider(self, settings: PoolSettings, context: PoolContext) -> "VirtualProvider":
        return VirtualProvider(self, context.pool, self._pools[context.pool])

    def new_job_id(self) -> str:
        self._jobs += 1
        return f"replay-{self._run}.{self._jobs}"

    def exchange(self) -> None:
        """Pass reports and orders until neither side has more to say."""
        while self.reporting:
            workers, self.reporting = self.reporting, {}
            for worker in workers:
                worker.report()
            self.controller.tasks.flush()
            self.on_change()


class VirtualProvider:
    """Never fails and always has room. A job's worker is up after `boot_time`.

    Until then a task pool's job is pending. A Spark pool's runs, and so cannot be withdrawn, because most
    of its boot is the fetching and starting of Spark.
    """

    def __init__(self, cluster: VirtualCluster, pool: str, settings: PoolSettings) -> None:
        self._cluster, self._pool, self._settings = cluster, pool, settings
        self._jobs: dict[str, Job] = {}
        self._workers: dict[str, VirtualWorker | None] = {}
        """None for a Spark worker, which its master keeps."""

    def observe(self, ask: Collection[str] = ()) -> Reading:
        running = len(self._jobs if self._is_spark else self._workers)
        return Reading(len(self._jobs), running, jobs=tuple(self._jobs.values()), lists_all_jobs=True)

    def resize(self, slots: int, stop: Sequence[str], still_idle: StillIdle) -> list[str]:
        stopped = list(still_idle(stop))
        for job in stopped:
            self._remove(job)
        if not self._is_spark and (excess := len(self._jobs) - slots - (len(stop) - len(stopped))) > 0:
            for job in [job for job in self._jobs if job not in self._workers][-excess:]:
                self._remove(job)
        for _ in range(slots - len(self._jobs)):
            self._request()
        return stopped

    def signal(self, job: str) -> bool:
        return False

    def recover(self) -> None:
        """No change is ever cut short."""

    def check(self) -> list[str]:
        return []

    def close(self) -> None:
        """There is no connection."""

    @property
    def _is_spark(self) -> bool:
        return self._pool in self._cluster.masters

    def _request(self) -> None:
        job, timeline = self._cluster.new_job_id(), self._cluster.timeline
        self._jobs[job] = Job(job, JobState.RUNNING if self._is_spark else JobState.PENDING)
        self._cluster.meter.requested(job, self._settings.price, timeline.now)
        timeline.at(timeline.now + self._settings.first_boot_time, Phase.BOOT, partial(self._boot, job))

    def _boot(self, job: str) -> None:
        if job in self._jobs:
            self._jobs[job] = Job(job, JobState.RUNNING)
            if master := self._cluster.masters.get(self._pool):
                self._workers[job] = None
                master.add_worker(job, self._settings.size._replace(time=None))
            else:
                self._workers[job] = VirtualWorker(self._cluster, self._pool, self._settings, job)
            if lifetime := self._settings.lifetime:
                timeline = self._cluster.timeline
                timeline.at(timeline.now + lifetime, Phase.BOOT, partial(self._expire, job))

    def _expire(self, job: str) -> None:
        worker = self._workers.get(job)
        self._remove(job)
        if worker:
            worker.expire()

    def _remove(self, job: str) -> None:
        if self._jobs.pop(job, None):
            if job in self._workers and self._workers.pop(job) is None:
                self._cluster.masters[self._pool].remove_worker(job)
            self._cluster.meter.removed(job, self._cluster.timeline.now)


class VirtualWorker:
    """An agent, and the controller's `Link` to it."""

    def __init__(self, cluster: VirtualCluster, pool: str, settings: PoolSettings, job: str) -> None:
        self._cluster, self._timeline = cluster, cluster.timeline
        self._tasks = cluster.controller.tasks
        self._room = Room(settings.size._replace(time=None))
        self._queued: deque[tuple[Assignment, float]] = deque()
        """Each with the time at which it is dropped."""
        self._grown: list[Grown] = []
        self._results: list[Result] = []
        self._seen = self._reports = 0
        self._gone = False
        hello = Hello(
            PROTOCOL,
            VERSION,
            identity=job,
            pool=pool,
            job=job,
            host="replay",
            size=self._room.free,
            clock=self._timeline.time(),
        )
        session, greeting = self._tasks.agents.greet(hello, self)
        assert session, greeting
        self._session = session
        self._report_soon()

    def send(self, orders: Orders) -> None:
        self._seen = max(self._seen, orders.issued)
        if orders.assign or orders.recall or orders.cancel:
            self._queued.extend((each, self._timeline.now + QUEUE_PATIENCE) for each in orders.assign)
            if dropped := {*orders.recall, *orders.cancel}:
                self._queued = deque(each for each in self._queued if each[0].key not in dropped)
            self._report_soon()

    def close(self) -> None:
        self._gone = True

    def report(self) -> None:
        if self._gone:
            return
        starts, grown, results = self._start_what_fits(), tuple(self._grown), tuple(self._results)
        self._grown, self._results = [], []
        holding = (*self._room.running, *(assignment.key for assignment, _ in self._queued))
        self._reports += 1
        report = Report(self._reports, self._seen, holding, starts, results=results, grown=grown)
        self._tasks.agents.receive(self._session, report)

    def expire(self) -> None:
        self.report()
        for key in list(self._room.running):
            self._meter(self._room.release(key), Cause.LOST)
        self._tasks.agents.lose(self._session, "its job reached the end of its `lifetime`", Ending.EXPIRED)
        self._report_soon()

    def _report_soon(self) -> None:
        self._cluster.reporting[self] = None

    def _start_what_fits(self) -> tuple[Start, ...]:
        timeline, queued, starts = self._timeline, self._queued, []
        while queued and self._room.fits(queued[0][0].given):
            assignment, _ = queued.popleft()
            task = self._cluster.tasks[assignment.task]
            task.waited += timeline.now - task.waiting_since
            self._room.take(assignment, timeline.now)
            starts.append(Start(assignment.key, timeline.time()))
            run_time = task.job.logged.run_time
            if assignment.growth and (task.peak or 0) > (assignment.given.memory or math.inf):
                timeline.at(
                    timeline.now + run_time / 2, Phase.END, partial(self._ask_for_peak, assignment.key)
                )
            timeline.at(timeline.now + run_time, Phase.END, partial(self._end, assignment.key))
        while queued and round(queued[0][1], 6) <= timeline.now:
            queued.popleft()
        if queued:
            timeline.at(queued[0][1], Phase.END, self._report_soon)
        return tuple(starts)

    def _ask_for_peak(self, key: int) -> None:
        if running := self._room.running.get(key):
            peak = self._cluster.tasks[running.assignment.task].peak or 0
            if memory := self._room.grow(key, {key: peak}, self._timeline.now).memory:
                self._grown.append(Grown(key, memory))
                self._report_soon()

    def _end(self, key: int) -> None:
        if key not in self._room.running:
            return
        ended = self._room.release(key)
        task, given = self._cluster.tasks[ended.assignment.task], ended.given
        peak, run_time = None if self._room.free.memory is None else task.peak, task.job.logged.run_time
        if (peak or 0) <= (given.memory or math.inf):
            result = Result(key, 0, run_time, peak)
        else:
            # As in life, a killed attempt shows only that it reached its limit.
            result = Result(key, MEMORY_KILL_STATUS, run_time, given.memory, cause=Cause.MEMORY)
        self._results.append(result)
        self._meter(ended, result.cause)
        self._report_soon()

    def _meter(self, ended: Running, cause: Cause | None) -> None:
        task, now = self._cluster.tasks[ended.assignment.task], self._timeline.now
        task.waiting_since, seconds = now, now - ended.began
        grown_for = max(0, seconds - task.job.logged.run_time / 2)
        held = ended.reserved * (seconds - grown_for) + (ended.given.memory or 0) * grown_for
        peak = None if self._room.free.memory is None else task.peak
        self._cluster.meter.attempted((peak or 0) * seconds, held, succeeded=cause is None)
        task.was_cut_off = cause is Cause.LOST
