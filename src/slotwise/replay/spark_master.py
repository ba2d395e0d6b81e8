"""A replay's Spark master. It grants the recorded executors as virtual workers have room for them."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from slotwise.config.pools import PoolSettings
from slotwise.model.applications import ExecutorRecord, JobStretch
from slotwise.model.resources import CPU, Resources
from slotwise.model.snapshots import Demand
from slotwise.replay.periods import Period
from slotwise.replay.timeline import Phase, Timeline
from slotwise.store.applications import RecordedApplication
from slotwise.workloads.spark.reading import Allocation, Application, ClusterReading, Executor, SparkWorker

# The rest are replayed as capped: a greedy one uses no more than it had.
_ALLOCATIONS = {"dynamic": Allocation.DYNAMIC, "driver": Allocation.DRIVER}
_JUST_AFTER = 0.001  # Seconds, so that rounding cannot put a reading before the deadline that it is for.


@dataclass(slots=True, eq=False)
class VirtualExecutor:
    app: "_App"
    record: ExecutorRecord
    position: float
    """The recorded instant from which it goes on when it is next placed."""
    waiting_since: float = 0
    waited: float = 0
    finished: bool = False

    @property
    def size(self) -> Resources:
        return Resources(self.record.millicpus, self.record.memory)


@dataclass(slots=True, eq=False)
class _Grant:
    """An executor's stay on one worker."""

    id: str
    executor: VirtualExecutor
    worker: "_Worker"
    offset: float
    """What turns a recorded instant into the replay's. Each executor is as late as it was placed."""
    job: JobStretch | None = None
    idle_since: float | None = None
    alive: bool = True


@dataclass(slots=True, eq=False)
class _App:
    recorded: RecordedApplication
    unfinished: int = 0
    is_due_to_end: bool = False
    waiting: list[VirtualExecutor] = field(default_factory=list)
    grants: list[_Grant] = field(default_factory=list)
    was_granted: bool = False
    shuffle_last_needed: float | None = None

    def next_job(self, position: float) -> JobStretch | None:
        """The one that runs at this recorded instant, or else the first after it."""
        stretches = self.recorded.stretches
        index = bisect_right(stretches, position, key=lambda stretch: stretch.until)
        return stretches[index] if index < len(stretches) else None


@dataclass(slots=True, eq=False)
class _Worker:
    """It has a host to itself."""

    job: str
    size: Resources
    free: Resources
    grants: list[_Grant] = field(default_factory=list)


class VirtualMaster:
    """The `Cluster` of a Spark workload. `origin` is the recorded instant at which the replay begins."""

    def __init__(self, timeline: Timeline, origin: float, on_change: Callable[[], None]) -> None:
        self.pools: dict[str, PoolSettings] = {}
        self.executors: list[VirtualExecutor] = []
        self.lives: list[Period] = []
        """Of the applications that have ended."""
        self.unfinished = 0
        self.in_progress = 0
        """Executors that run or are yet to be wanted: all that go on without a further worker."""
        self._timeline, self._origin, self._on_change = timeline, origin, on_change
        self._apps: list[_App] = []
        self._workers: dict[str, _Worker] = {}
        self._grants = 0
        self._has_changed = False

    @property
    def has_waiting(self) -> bool:
        return any(app.waiting for app in self._apps)

    def expect(self, recorded: RecordedApplication) -> None:
        app = _App(recorded)
        self._at(recorded.record.since - self._origin, Phase.ARRIVE, partial(self._apps.append, app))
        for record in recorded.executors:
            executor = VirtualExecutor(app, record, record.since)
            self.executors.append(executor)
            if self.fits(executor):
                app.unfinished += 1
                self.unfinished += 1
                self._want(executor, record.wanted - self._origin)
        self._at(recorded.record.until - self._origin, Phase.ARRIVE, partial(self._reach_end, app))

    def fits(self, executor: VirtualExecutor) -> bool:
        return any(pool.size.holds(executor.size) for pool in self.pools.values())

    def add_worker(self, job: str, size: Resources) -> None:
        self._workers[job] = _Worker(job, size, size)
        self._has_changed = True

    def remove_worker(self, job: str) -> None:
        """An executor that it had is wanted again when its application next runs a job."""
        for grant in list(self._workers.pop(job).grants):
            executor, position = grant.executor, self._timeline.now - grant.offset
            next_job = executor.app.next_job(position)
            self._revoke(grant)
            if self._is_driver(executor.app):
                executor.position = position
            elif next_job and next_job.since < executor.record.until:
                executor.position = max(position, next_job.since)
            else:
                self._finish(executor)
                continue
            self._want(executor, executor.position + grant.offset)
        self._has_changed = True

    def schedule(self) -> None:
        """As Spark does: drivers first, then the oldest application, each on the emptiest worker."""
        if not self._has_changed:
            return
        self._has_changed = False
        self._apps.sort(key=lambda app: not self._is_driver(app))
        no_room: set[Resources] = set()
        for app in self._apps:
            waiting, app.waiting = app.waiting, []
            for executor in waiting:
                size = executor.size
                roomy = [] if size in no_room else [w for w in self._workers.values() if w.free.holds(size)]
                if roomy:
                    self._grant(executor, max(roomy, key=lambda worker: worker.free.millicpus))
                else:
                    no_room.add(size)
                    app.waiting.append(executor)
        self._on_change()

    def read(self, largest_worker: Resources) -> ClusterReading:
        reading = self._reading()
        for app in self._apps:
            # An executor that has been seen to end matters only while its shuffle output is there.
            app.grants = [grant for grant in app.grants if grant.worker.job in self._workers]
        return reading

    def read_before_stop(
        self, jobs: Collection[str], largest_worker: Resources, *, with_applications: bool
    ) -> ClusterReading:
        return self._reading()

    def confirm_master(self) -> None:
        """There is no other."""

    def await_closed(self, jobs: Sequence[str]) -> None:
        """A virtual worker takes no signal."""

    def master_url(self) -> str:
        return "spark://replay"

    def close(self) -> None:
        """There is no connection."""

    def _at(self, when: float, phase: Phase, action: Callable[[], None]) -> None:
        """Afterwards the master schedules again, and the controller is told of a new reading."""

        def change() -> None:
            action()
            self._has_changed = True

        self._timeline.at(when, phase, change)

    def _want(self, executor: VirtualExecutor, when: float) -> None:
        def wait() -> None:
            self.in_progress -= 1
            executor.waiting_since = self._timeline.now
            executor.app.waiting.append(executor)

        self.in_progress += 1
        self._at(when, Phase.ARRIVE, wait)

    def _grant(self, executor: VirtualExecutor, worker: _Worker) -> None:
        self._grants += 1
        self.in_progress += 1
        grant = _Grant(str(self._grants), executor, worker, self._timeline.now - executor.position)
        executor.waited += self._timeline.now - executor.waiting_since
        executor.app.grants.append(grant)
        executor.app.was_granted = True
        worker.grants.append(grant)
        worker.free = worker.free.minus(executor.size)
        self._go_on(grant, executor.position)

    def _go_on(self, grant: _Grant, position: float) -> None:
        """Take up what the record has at this instant, until that changes."""
        if not grant.alive:
            return
        executor, app = grant.executor, grant.executor.app
        if position >= executor.record.until:
            self._revoke(grant)
            self._finish(executor)
            return
        if grant.job and grant.job.needs_shuffle:
            app.shuffle_last_needed = self._timeline.time()
        job = app.next_job(position)
        if job and job.since <= position:
            grant.job, grant.idle_since, until = job, None, job.until
        else:
            grant.job, grant.idle_since, until = None, self._timeline.time(), job.since if job else math.inf
            for pool in self.pools.values():
                if pool.spark and pool.spark.reclaim_after:
                    # No plan foresees this, since the worker counts as busy until then.
                    reclaimable = self._timeline.now + pool.spark.reclaim_after + _JUST_AFTER
                    self._at(reclaimable, Phase.END, lambda: None)
        until = min(until, executor.record.until)
        self._at(until + grant.offset, Phase.END, partial(self._go_on, grant, until))

    def _revoke(self, grant: _Grant) -> None:
        if grant.job and grant.job.needs_shuffle:
            grant.executor.app.shuffle_last_needed = self._timeline.time()
        grant.alive, grant.job = False, None
        grant.worker.grants.remove(grant)
        grant.worker.free = grant.worker.free.plus(grant.executor.size)
        self.in_progress -= 1

    def _finish(self, executor: VirtualExecutor) -> None:
        executor.finished = True
        executor.app.unfinished -= 1
        self.unfinished -= 1
        self._end_if_done(executor.app)

    def _reach_end(self, app: _App) -> None:
        app.is_due_to_end = True
        self._end_if_done(app)

    def _end_if_done(self, app: _App) -> None:
        if app.is_due_to_end and not app.unfinished:
            self._apps.remove(app)
            self.lives.append((app.recorded.record.since - self._origin, self._timeline.now))

    def _is_driver(self, app: _App) -> bool:
        return app.recorded.record.allocation == "driver"

    def _reading(self) -> ClusterReading:
        # An application with no cap takes every worker, although the record says which of them it uses.
        takes_all = any(app.recorded.record.allocation == "greedy" for app in self._apps)
        workers = tuple(
            SparkWorker(
                id=worker.job,
                job=worker.job,
                host=worker.job,
                size=worker.size,
                free=worker.free,
                busy=bool(worker.grants) or takes_all,
                runs_driver=any(self._is_driver(grant.executor.app) for grant in worker.grants),
            )
            for worker in self._workers.values()
        )
        waits = [
            self._timeline.now + self._origin - app.recorded.record.since
            for app in self._apps
            if not (app.was_granted or self._is_driver(app))
        ]
        return ClusterReading(
            workers, tuple(map(self._application, self._apps)), len(waits), max(waits, default=0)
        )

    def _application(self, app: _App) -> Application:
        record, executors = app.recorded.record, app.recorded.executors
        jobs = [grant.job for grant in app.grants if grant.job]
        for executor in app.waiting:
            if (job := app.next_job(executor.position)) and job.since <= executor.position:
                jobs.append(job)
        needs_shuffle = any(job.needs_shuffle for job in jobs)
        sizes = Counter(executor.size for executor in app.waiting)
        wants = tuple(Demand(size, count, record.name) for size, count in sizes.items())
        # The head start learns from the first backlog that it sees, so none shows sooner than it did.
        shows_backlog = self._timeline.now >= round((record.first_job or 0) - self._origin, 6)
        return Application(
            id=f"{record.id} {record.since:.3f}",
            name=record.name,
            user=record.user,
            started=self._timeline.epoch + record.since - self._origin,
            allocation=_ALLOCATIONS.get(record.allocation, Allocation.CAPPED),
            executor_size=Resources(executors[0].millicpus, executors[0].memory)
            if executors
            else Resources(CPU),
            executors=tuple(map(_executor, app.grants)),
            wants=wants,
            backlog=wants if shows_backlog else None,
            runs_job=bool(jobs),
            needs_shuffle=needs_shuffle,
            shuffle_last_needed=self._timeline.time() if needs_shuffle else app.shuffle_last_needed,
            has_shuffle_service=record.has_shuffle_service,
            migrates=record.migrates,
        )


def _executor(grant: _Grant) -> Executor:
    record = grant.executor.record
    return Executor(
        id=grant.id,
        worker=grant.worker.job,
        size=grant.executor.size,
        alive=grant.alive,
        shuffle_seconds=record.shuffle_seconds,
        idle_since=grant.idle_since,
        has_cached_data=record.has_cached_data,
    )
