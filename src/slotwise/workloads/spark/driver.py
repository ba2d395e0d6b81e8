"""What an application's driver tells of its settings, its tasks and its executors."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise
from math import inf
from typing import Annotated

from msgspec import Meta, Struct

from slotwise.model.clock import Clock
from slotwise.workloads.spark.pages import DRIVER, DRIVER_HISTORY, LoginError, PageError, Pages
from slotwise.workloads.spark.reading import Silence
from slotwise.workloads.spark.shuffles import Job, Shuffles, running_queries

GRACE = 30
"""Seconds for which the last answer stands in, so that one lost reply withdraws no request."""
LONGEST_RETRY = 60  # Seconds. A driver that can be reached again is read within a minute.
DEFAULT_PROFILE = 0  # Spark's id for it.

_OUT_OF_MEMORY = re.compile(r"code (52|137)\b|OutOfMemory")
"""An executor exits with 52 when its heap is full, and the kernel's kill gives 137."""
_EXECUTORS_FRESH_FOR = 2
"""Seconds, unless a job has begun or ended. They change slowly, and are most of what a driver has to tell."""
_SHUFFLES_FRESH_FOR = 10
"""Seconds. Finding out whose output is needed takes the driver's whole lists of jobs and stages."""
_JOBS_TO_PASS_OVER = 10
"""Output that this many jobs in a row have not needed is taken to be of no more use, as a stream's is."""
_THREADS_FRESH_FOR = 5
"""Seconds. A thread dump pauses the driver for some milliseconds."""

_Count = Annotated[int, Meta(ge=-(2**31), le=2**31)]
_Amount = Annotated[float, Meta(ge=0, le=1e18)]


class Stage(Struct, rename="camel", frozen=True):
    num_tasks: _Count
    num_completed_indices: _Count
    executor_run_time: _Amount = 0
    """Milliseconds, summed over its tasks."""
    resource_profile_id: int = DEFAULT_PROFILE
    stage_id: int = 0
    num_active_tasks: _Count = 0

    @property
    def tasks_left(self) -> int:
        return max(0, self.num_tasks - self.num_completed_indices)

    @property
    def task_seconds(self) -> float:
        """The mean of its finished tasks. With none, what its running ones have taken so far."""
        return self.executor_run_time / 1000 / max(1, self.num_completed_indices or self.num_active_tasks)


class _Request(Struct):
    amount: Annotated[float, Meta(ge=0, le=1e12)]


class _Profile(Struct, rename="camel"):
    id: int
    executor_resources: dict[str, _Request] = {}
    task_resources: dict[str, _Request] = {}


class _Environment(Struct, rename="camel"):
    spark_properties: list[tuple[str, str]]
    resource_profiles: list[_Profile] = []


class _Frames(Struct):
    elems: list[str]


class _Thread(Struct, rename="camel"):
    stack_trace: _Frames

    @property
    def awaits_job(self) -> bool:
        pairs = pairwise(self.stack_trace.elems)
        return any("awaitReady" in callee and "DAGScheduler.runJob" in caller for callee, caller in pairs)


class _Executor(Struct, rename="camel"):
    id: str
    is_active: bool
    active_tasks: _Count
    total_tasks: _Count
    total_duration: _Amount
    """Milliseconds, summed over its ended tasks."""
    total_shuffle_write: _Amount
    rdd_blocks: _Count
    remove_reason: str = ""


@dataclass(frozen=True, slots=True)
class Profile:
    """The shape of some of an application's executors. What is None is as in the default profile."""

    executor_cores: int | None = None
    """None in the default profile: an executor takes all the free cores of a worker."""
    memory_mib: int | None = None
    gpus: int | None = None
    task_cores: Fraction = Fraction(1)
    """Whole in Spark 3.5, and any decimal in 4.3."""


@dataclass(frozen=True, slots=True)
class DriverSettings:
    profiles: dict[int, Profile]
    min_executors: int = 0
    max_executors: int | None = None
    allocation_ratio: Fraction = Fraction(1)
    has_shuffle_service: bool = False
    migrates: bool = False
    sets_parallelism: bool = False
    executor_instances: int = 0


@dataclass(slots=True)
class ExecutorActivity:
    """One executor, followed from reply to reply."""

    last: _Executor | None = None
    idle_since: float | None = None
    shuffle_task_seconds: float = 0
    unneeded: tuple[float, int] | None = None
    """Since which instant, and which job, no running job has been able to read its shuffle output."""
    is_passed_over: bool = False

    @property
    def has_left(self) -> bool:
        return bool(self.last and not self.last.is_active)

    @property
    def has_cached_data(self) -> bool:
        return bool(self.last and self.last.rdd_blocks)

    @property
    def ran_out_of_memory(self) -> bool:
        return bool(self.last and _OUT_OF_MEMORY.search(self.last.remove_reason))

    def follow(self, reply: _Executor, now: float) -> None:
        last, self.last = self.last, reply
        if reply.active_tasks > 0:
            self.idle_since = None
        elif self.idle_since is None or last is None or reply.total_tasks != last.total_tasks:
            self.idle_since = now
        if reply.active_tasks > 0 or (last and reply.total_tasks != last.total_tasks):
            self.note_needed()
        # Both totals rise as a task ends, so the time that came with new output is what it took.
        if reply.total_shuffle_write > (last.total_shuffle_write if last else 0):
            milliseconds = reply.total_duration - (last.total_duration if last else 0)
            self.shuffle_task_seconds += max(1, milliseconds) / 1000

    def note_needed(self) -> None:
        self.unneeded, self.is_passed_over = None, False

    def note_unneeded(self, now: float, job: int) -> None:
        self.unneeded = self.unneeded or (now, job)
        self.is_passed_over = job - self.unneeded[1] >= _JOBS_TO_PASS_OVER


@dataclass(slots=True)
class Driver:
    pages: Pages
    clock: Clock
    due: float = -inf
    """Monotonic: when it was last asked, or later if it is being left alone."""
    answers: bool = False
    """Whether the last try worked. Of the rest, only `stages` stands in for an answer that is missing."""
    settings: DriverSettings | None = None
    stages: list[Stage] | None = None
    """The active ones."""
    runs_job: bool = False
    needs_shuffle: bool = False
    executors: dict[str, ExecutorActivity] = field(default_factory=dict)
    silence: Silence | None = None
    silent_since: float | None = None
    """Monotonic, as are the instants below."""
    last_progress: dict[int, tuple[int, float]] = field(default_factory=dict)
    """By active stage with running tasks: how many have finished, and since when."""
    awaits_slots: bool = False
    """It has submitted a job that Spark does not list, as it does with a barrier job that lacks slots."""
    _tasks_at_last_wait: int | None = None
    _executors_read: float = -inf
    _threads_read: float = -inf
    _shuffles_read: float = -inf
    _shuffles: Shuffles = field(init=False)

    def __post_init__(self) -> None:
        self._shuffles = Shuffles(self.pages)

    def forget_answer(self) -> None:
        """It counts as silent until it is asked again, and is then read in full."""
        self.answers, self._shuffles_read = False, -inf

    def ask(
        self, api: str | None, on_workers: Collection[str], *, has_had_executors: bool, is_uncapped: bool
    ) -> None:
        """`on_workers` are the executors, ended ones too, whose workers are still there."""
        now = self.due = self.clock.monotonic()
        try:
            if api is None:
                raise PageError("its driver", "it has no web UI")
            self._read(api, on_workers, has_had_executors)
        except PageError as error:
            self.answers = False
            self.silence = (
                Silence.LOGIN
                if isinstance(error, LoginError)
                else Silence.NO_ANSWER
                if api
                else Silence.NO_UI
            )
            self.silent_since = now if self.silent_since is None else self.silent_since
            # A driver behind a firewall would otherwise cost every tick a timeout.
            silent_for = now - self.silent_since
            self.due = now + min(silent_for / 2, LONGEST_RETRY)
            if silent_for > GRACE:
                self.stages, self.awaits_slots = None, False
            return
        self.answers, self.silence, self.silent_since = True, None, None
        if self.runs_job or self.stages:
            self.awaits_slots, self._tasks_at_last_wait = False, None
        elif is_uncapped and now - self._threads_read >= _THREADS_FRESH_FOR:
            self._look_at_threads(api)

    def _read(self, api: str, on_workers: Collection[str], has_had_executors: bool) -> None:
        stages = self.pages.json(f"{api}/stages?status=active", list[Stage], DRIVER)
        profiles = {stage.resource_profile_id for stage in stages}
        if self.settings is None or profiles - self.settings.profiles.keys():
            self.settings = _settings(self.pages.json(f"{api}/environment", _Environment, DRIVER))
        is_fresh = self.answers and self.due - self._executors_read < _EXECUTORS_FRESH_FOR
        job_began_or_ended = bool(stages) != bool(self.stages)
        self.stages = stages
        self.last_progress = {
            stage.stage_id: self._progress(stage) for stage in stages if stage.num_active_tasks
        }
        if is_fresh and not job_began_or_ended:
            return
        self.runs_job = bool(stages)
        if not has_had_executors:
            return
        self._executors_read = self.due
        # In this order, a job that ends between the two has its output in the second.
        jobs = self.pages.json(f"{api}/jobs?status=running", list[Job], DRIVER)
        for reply in self.pages.json(f"{api}/allexecutors", list[_Executor], DRIVER):
            self.executors.setdefault(reply.id, ExecutorActivity()).follow(reply, self.clock.time())
        self.runs_job |= bool(jobs)
        self._follow_shuffles(api, jobs, on_workers)

    def _progress(self, stage: Stage) -> tuple[int, float]:
        last = self.last_progress.get(stage.stage_id)
        return (
            last
            if last and last[0] == stage.num_completed_indices
            else (stage.num_completed_indices, self.due)
        )

    def _follow_shuffles(self, api: str, jobs: list[Job], on_workers: Collection[str]) -> None:
        """A job of one stage reads no shuffle output, unless it is part of a query."""
        holders = {
            id: each for id, each in self.executors.items() if each.shuffle_task_seconds and id in on_workers
        }
        resting = {id: each for id, each in holders.items() if each.idle_since is not None}
        is_due = bool(resting) and self.due - self._shuffles_read >= _SHUFFLES_FRESH_FOR
        self.needs_shuffle = any(len(job.stage_ids) > 1 for job in jobs)
        if not (jobs and holders) or (self.needs_shuffle and not is_due):
            return
        writers: set[str] | None = None
        try:
            queries = running_queries(self.pages, api)
            self.needs_shuffle |= bool(queries)
            if not is_due:
                return
            self._shuffles_read = self.due
            writers = self._shuffles.writers_for(api, queries) if self.needs_shuffle else set()
        except PageError:
            self.needs_shuffle = True
        for id, executor in resting.items():
            if writers is None or id in writers:
                executor.note_needed()
            else:
                executor.note_unneeded(self.clock.time(), max(job.job_id for job in jobs))

    def _look_at_threads(self, api: str) -> None:
        """It takes two looks with no task between them, since a quick job can fall between two readings."""
        self._threads_read = self.due
        with suppress(PageError):
            threads = self.pages.json(f"{api}/executors/driver/threads", list[_Thread], DRIVER_HISTORY)
            tasks = sum(each.last.total_tasks for each in self.executors.values() if each.last)
            waits = any(thread.awaits_job for thread in threads)
            self.awaits_slots = waits and tasks == self._tasks_at_last_wait
            self._tasks_at_last_wait = tasks if waits else None


def _settings(environment: _Environment) -> DriverSettings:
    properties = dict(environment.spark_properties)

    def number(key: str) -> Fraction:
        """Zero if it is not a plain number of a likely size."""
        text = properties.get(f"spark.{key}", "").strip()
        return Fraction(text if re.fullmatch(r"\+?([0-9]{1,6}|[0-9]{0,6}\.[0-9]{1,20})", text) else 0)

    def is_on(key: str) -> bool:
        return properties.get(f"spark.{key}", "").strip().lower() == "true"

    default = Profile(int(number("executor.cores")) or None, task_cores=number("task.cpus") or Fraction(1))
    profiles = {profile.id: _profile(profile, default) for profile in environment.resource_profiles}
    return DriverSettings(
        profiles=profiles | {DEFAULT_PROFILE: default},
        min_executors=int(number("dynamicAllocation.minExecutors")),
        max_executors=int(number("dynamicAllocation.maxExecutors")) or None,
        allocation_ratio=number("dynamicAllocation.executorAllocationRatio") or Fraction(1),
        has_shuffle_service=is_on("shuffle.service.enabled"),
        migrates=is_on("decommission.enabled") and is_on("storage.decommission.enabled"),
        sets_parallelism=bool(number("default.parallelism")),
        executor_instances=int(number("executor.instances")),
    )


def _profile(profile: _Profile, default: Profile) -> Profile:
    amounts = {name: int(request.amount) for name, request in profile.executor_resources.items()}
    cpus = profile.task_resources.get("cpus")
    task_cores = Fraction(str(cpus.amount)) if cpus and cpus.amount else default.task_cores
    return Profile(amounts.get("cores") or None, amounts.get("memory"), amounts.get("gpu"), task_cores)
