"""A replayed application's driver. It submits jobs, places tasks and asks for executors as Spark does."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import ceil, inf
from typing import Protocol

from slotwise.replay.logs.programs import Job, Program
from slotwise.replay.spark.stages import StageRun, VirtualExecutor, runnable
from slotwise.replay.timeline import Phase, Timeline
from slotwise.workloads.spark.reading import Allocation

_MOST_WORK_REPEATED = 10  # Times its own. Spark, too, gives up on a job that keeps losing its executors.


class Master(Protocol):
    def changed(self, *, is_urgent: bool) -> None:
        """Has the master grant what it can. What is urgent would make a live controller tick at once."""

    def release(self, driver: "VirtualDriver", executor: VirtualExecutor) -> None: ...

    def ended(self, driver: "VirtualDriver") -> None: ...


@dataclass(slots=True, eq=False)
class _Wave:
    """Tasks of one stage that began together, and so end together."""

    stage: StageRun
    seconds: float
    placed: list[tuple[VirtualExecutor, int]]


class VirtualDriver:
    """Instants are the timeline's."""

    def __init__(self, program: Program, master: Master, timeline: Timeline) -> None:
        self.program, self._master, self._timeline = program, master, timeline
        self.started = timeline.now
        self.executors: dict[VirtualExecutor, None] = {}
        self.has_had_executors = self.has_ended = self.has_failed = False
        self.stages: list[StageRun] = []
        for stage in program.stages:
            self.stages.append(StageRun.of(stage, self.stages))
        self.active: list[StageRun] = []
        self.running_jobs: dict[Job, None] = {}
        self.last_job_end: float | None = None
        self.job_seconds = self.task_seconds = self.executor_seconds = 0.0
        self.waits: list[float] = []
        """For each job: how long it had tasks waiting for executors that the master could not grant."""
        self.waves: dict[_Wave, None] = {}
        self._free: deque[VirtualExecutor] = deque()
        self._target, self._step = program.dynamic.initial_executors, 1
        self._is_ramping, self._idle_check = False, inf
        self._counted, self._waited, self._was_short = timeline.now, 0.0, False
        self._repeats_left = _MOST_WORK_REPEATED * sum(stage.seconds for stage in program.stages)
        # A job follows all that had ended before it was submitted, after the driver's own time.
        self._by_end = sorted(program.jobs, key=_end_of)
        self._ends = list(map(_end_of, self._by_end))
        self._ended: set[Job] = set()
        self._followed = self._submitted = 0
        if program.allocation is not Allocation.DRIVER:
            self._go_on()

    @property
    def lacking(self) -> float:
        """Returns how many more executors the master would grant it."""
        program = self.program
        if program.allocation is Allocation.DRIVER:
            return 1 - len(self.executors)
        wanted = self._target if program.allocation is Allocation.DYNAMIC else inf
        return max(0, min(wanted, self._most) - len(self.executors))

    @property
    def needed(self) -> int:
        """Returns the executors that its running and waiting tasks could use, within its own bounds."""
        program = self.program
        needed = sum(stage.width for stage in self.active) / program.slots
        if program.allocation is Allocation.DYNAMIC:
            dynamic = program.dynamic
            needed = min(max(needed * dynamic.ratio, dynamic.min_executors), dynamic.max_executors)
        return ceil(min(needed, self._most))

    @property
    def is_stuck(self) -> bool:
        """Says whether nothing more can happen to it without a further worker."""
        return not self.executors and (
            bool(self.running_jobs) or self.program.allocation is Allocation.DRIVER
        )

    def add(self, executor: VirtualExecutor) -> None:
        self._count()
        self.executors[executor], self.has_had_executors = None, True
        if self.program.allocation is Allocation.DRIVER:
            self._after(self.program.until - self.program.since, self._end)
        else:
            self._after(self.program.executor_start, partial(self._register, executor))
            self._was_short = self._is_short

    def lose(self, executor: VirtualExecutor) -> None:
        """Its worker has gone, so its running tasks and its shuffle output are to be computed again."""
        if executor.is_alive:
            self._remove(executor)
            for wave in self.waves:
                if count := sum(count for where, count in wave.placed if where is executor):
                    wave.stage.running -= count
                    self._repeats_left -= wave.stage.repeat(count, wave.seconds)
        self._lose_output(executor)
        if self._repeats_left < 0:
            self.has_failed = True
            self._end()
        elif self.running_jobs:
            self._advance()

    @property
    def _most(self) -> float:
        cap = self.program.max_millicpus
        return cap if cap == inf else max(1, cap // self.program.executor.millicpus)

    @property
    def _is_short(self) -> bool:
        return bool(self.lacking) and any(stage.waiting for stage in self.active)

    def _after(self, seconds: float, action: Callable[[], None]) -> None:
        def unless_ended() -> None:
            if not self.has_ended:
                self._count()
                action()
                self._was_short = self._is_short

        self._timeline.at(self._timeline.now + seconds, Phase.END, unless_ended)

    def _count(self) -> None:
        seconds, self._counted = self._timeline.now - self._counted, self._timeline.now
        self.executor_seconds += seconds * len(self.executors)
        self.job_seconds += seconds * bool(self.running_jobs)
        self._waited += seconds * self._was_short

    def _go_on(self) -> None:
        """Sets off the jobs that waited only for those that have ended, or else the application's end."""
        jobs, ends, before = self.program.jobs, self._ends, self._followed
        while self._followed < len(jobs) and self._by_end[self._followed] in self._ended:
            self._followed += 1
        if self._submitted and self._followed == before:
            return
        recorded = ends[self._followed - 1] if self._followed else self.program.since
        while self._submitted < len(jobs):
            job = jobs[self._submitted]
            if bisect_right(ends, job.submitted) > self._followed:
                return
            self._submitted += 1
            self._after(max(0, job.submitted - recorded), partial(self._submit, job))
        if self._followed == len(jobs):
            self._after(max(0, self.program.until - recorded), self._end)

    def _submit(self, job: Job) -> None:
        self.running_jobs[job] = None
        self._advance()

    def _advance(self) -> None:
        self.active = runnable(self.stages[job.stage] for job in self.running_jobs)
        for job in [job for job in self.running_jobs if self.stages[job.stage].has_ended]:
            del self.running_jobs[job]
            self._ended.add(job)
            self.waits.append(self._waited)
            self.last_job_end, self._waited = self._timeline.now, 0
            self._go_on()
        self._launch()
        self._master.changed(is_urgent=self.needed > len(self.executors))

    def _register(self, executor: VirtualExecutor) -> None:
        if executor.is_alive:
            executor.idle_since = self._timeline.now
            self._free.append(executor)
            self._launch()

    def _launch(self) -> None:
        """Spark deals a stage's tasks out over all executors that have room."""
        free, now = self._free, self._timeline.now
        for stage in self.active:
            while free and (ready := stage.width - stage.running) > 0:
                (count, seconds), share, placed = stage.queue.pop(), -(-ready // len(free)), []
                left = batch = min(count, ready)
                while left and free:
                    executor = free.popleft()
                    taken = min(left, share, executor.free)
                    executor.free, executor.idle_since, left = executor.free - taken, None, left - taken
                    placed.append((executor, taken))
                    if executor.free:
                        free.append(executor)
                if count > (started := batch - left):
                    stage.queue.append((count - started, seconds))
                stage.waiting, stage.running = stage.waiting - started, stage.running + started
                stage.progressed = now if stage.progressed is None else stage.progressed
                self.waves[wave := _Wave(stage, seconds, placed)] = None
                self._after(seconds, partial(self._finish, wave))
        if self.program.allocation is Allocation.DYNAMIC:
            self._allocate()

    def _finish(self, wave: _Wave) -> None:
        del self.waves[wave]
        stage, slots, now, finished = wave.stage, self.program.slots, self._timeline.now, 0
        writes, caches, output = stage.stage.writes_shuffle, stage.stage.caches, stage.output
        for executor, count in wave.placed:
            if executor.is_alive:
                if not executor.free:
                    self._free.append(executor)
                executor.free += count
                executor.unneeded_since, finished = None, finished + count
                executor.has_cached_data |= caches
                if executor.free == slots:
                    executor.idle_since = now
                if writes:
                    output[executor] = output.get(executor, 0) + count
                    executor.shuffle_seconds += count * wave.seconds
        stage.running, stage.finished, stage.progressed = (
            stage.running - finished,
            stage.finished + finished,
            now,
        )
        stage.finished_seconds += finished * wave.seconds
        self.task_seconds += finished * wave.seconds
        if stage.waiting or stage.running:
            self._launch()
        else:
            self._advance()

    def _allocate(self) -> None:
        """Spark lowers its target at once, and raises it by 1, 2, 4 and so on while tasks wait."""
        needed, timeout = self.needed, self.program.dynamic.backlog_timeout
        if needed < self._target and (self.running_jobs or self.last_job_end is not None):
            self._target, self._step = needed, 1
        elif needed > self._target and not self._is_ramping and any(stage.waiting for stage in self.active):
            self._is_ramping = True
            self._after(timeout, self._ramp)
        if self._free and self._idle_check > self._timeline.now + self.program.dynamic.idle_timeout:
            self._check_idle_at(self._timeline.now + self.program.dynamic.idle_timeout)

    def _ramp(self) -> None:
        self._is_ramping = False
        if any(stage.waiting for stage in self.active):
            self._target = min(self.needed, max(self._target, len(self.executors)) + self._step)
            self._step *= 2
            self._master.changed(is_urgent=False)
        self._allocate()

    def _check_idle_at(self, when: float) -> None:
        self._idle_check = when
        self._after(when - self._timeline.now, partial(self._release_idle, when))

    def _release_idle(self, due: float) -> None:
        if due != self._idle_check:
            return
        self._idle_check, soonest = inf, inf
        # Before its first job, too, Spark lets its initial executors go.
        least = self.program.dynamic.min_executors
        self._target = min(self._target, self.needed)
        for executor in [executor for executor in self._free if executor.idle_since is not None]:
            deadline = (executor.idle_since or 0) + self._idle_timeout(executor)
            if deadline > due + 1e-6:
                soonest = min(soonest, deadline)
            elif len(self.executors) > max(least, self._target):
                self._remove(executor)
                self._master.release(self, executor)
                if not self.program.has_shuffle_service:
                    self._lose_output(executor)
        if self.running_jobs:
            self._advance()
        if soonest < self._idle_check:
            self._check_idle_at(soonest)

    def _idle_timeout(self, executor: VirtualExecutor) -> float:
        dynamic, tracks = self.program.dynamic, not self.program.has_shuffle_service
        return max(
            dynamic.idle_timeout,
            dynamic.cached_idle_timeout if executor.has_cached_data else 0,
            dynamic.shuffle_timeout if tracks and executor.shuffle_seconds else 0,
        )

    def _remove(self, executor: VirtualExecutor) -> None:
        self._count()
        executor.is_alive = False
        del self.executors[executor]
        if executor in self._free:
            self._free.remove(executor)

    def _lose_output(self, executor: VirtualExecutor) -> None:
        for stage in self.stages if executor.shuffle_seconds else ():
            if count := stage.output.pop(executor, 0):
                self._repeats_left -= stage.repeat(count)

    def _end(self) -> None:
        self.has_ended = True
        self._master.ended(self)


def _end_of(job: Job) -> float:
    """A log's clock ticks in milliseconds, and no job may seem to follow one that was submitted after it."""
    return max(job.ended, job.submitted + 1e-4)
