"""What an application's driver tells of its settings, its tasks and its executors."""

import re
from dataclasses import dataclass, field
from fractions import Fraction
from math import inf
from typing import Annotated

from msgspec import Meta, Struct

from slotwise.model.clock import Clock
from slotwise.workloads.spark.pages import DRIVER, PageError, Pages

GRACE = 30
"""Seconds for which the last answer stands in, so that one lost reply withdraws no request."""
LONGEST_RETRY = 60  # Seconds. A driver that can be reached again is read within a minute.
DEFAULT_PROFILE = 0  # Spark's id for it.

_OUT_OF_MEMORY = re.compile(r"code (52|137)\b|OutOfMemory")
"""An executor exits with 52 when its heap is full, and the kernel's kill gives 137."""
_EXECUTORS_FRESH_FOR = 2
"""Seconds, unless a job has begun or ended. They change slowly, and are most of what a driver has to tell."""
_RETAINED_QUERIES = 1000
"""As many as Spark keeps by default. It lists the oldest first."""

_Count = Annotated[int, Meta(ge=-(2**31), le=2**31)]
_Amount = Annotated[float, Meta(ge=0, le=1e18)]


class Stage(Struct, rename="camel", frozen=True):
    num_tasks: _Count
    num_completed_indices: _Count
    executor_run_time: _Amount = 0
    """Milliseconds, summed over its tasks."""
    resource_profile_id: int = DEFAULT_PROFILE

    @property
    def tasks_left(self) -> int:
        return max(0, self.num_tasks - self.num_completed_indices)


class _Request(Struct):
    amount: Annotated[float, Meta(ge=0, le=1e12)]


class _Profile(Struct, rename="camel"):
    id: int
    executor_resources: dict[str, _Request] = {}
    task_resources: dict[str, _Request] = {}


class _Environment(Struct, rename="camel"):
    spark_properties: list[tuple[str, str]]
    resource_profiles: list[_Profile] = []


class _Job(Struct, rename="camel"):
    stage_ids: list[int]


class _Query(Struct):
    status: str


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


@dataclass(slots=True)
class ExecutorActivity:
    """One executor, followed from reply to reply."""

    last: _Executor | None = None
    idle_since: float | None = None
    shuffle_task_seconds: float = 0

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
        # Both totals rise as a task ends, so the time that came with new output is what it took.
        if reply.total_shuffle_write > (last.total_shuffle_write if last else 0):
            milliseconds = reply.total_duration - (last.total_duration if last else 0)
            self.shuffle_task_seconds += max(1, milliseconds) / 1000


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
    _failing_since: float | None = None
    _executors_read: float = -inf

    def forget_answer(self) -> None:
        """It counts as silent until it is asked again, and is then read in full."""
        self.answers = False

    def ask(self, api: str | None, *, has_had_executors: bool) -> None:
        now = self.due = self.clock.monotonic()
        if api is None:
            self.answers = False
            return
        try:
            self._read(api, has_had_executors)
            self.answers, self._failing_since = True, None
        except PageError:
            self.answers = False
            self._failing_since = now if self._failing_since is None else self._failing_since
            # A driver behind a firewall would otherwise cost every tick a timeout.
            failing = now - self._failing_since
            self.due = now + min(failing / 2, LONGEST_RETRY)
            if failing > GRACE:
                self.stages = None

    def _read(self, api: str, has_had_executors: bool) -> None:
        stages = self.pages.json(f"{api}/stages?status=active", list[Stage], DRIVER)
        profiles = {stage.resource_profile_id for stage in stages}
        if self.settings is None or profiles - self.settings.profiles.keys():
            self.settings = _settings(self.pages.json(f"{api}/environment", _Environment, DRIVER))
        is_fresh = self.answers and self.due - self._executors_read < _EXECUTORS_FRESH_FOR
        job_began_or_ended = bool(stages) != bool(self.stages)
        self.stages = stages
        if is_fresh and not job_began_or_ended:
            return
        self.runs_job = bool(stages)
        if not has_had_executors:
            return
        self._executors_read = self.due
        # In this order, a job that ends between the two has its output in the second.
        jobs = self.pages.json(f"{api}/jobs?status=running", list[_Job], DRIVER)
        for reply in self.pages.json(f"{api}/allexecutors", list[_Executor], DRIVER):
            self.executors.setdefault(reply.id, ExecutorActivity()).follow(reply, self.clock.time())
        self.runs_job |= bool(jobs)
        self.needs_shuffle = bool(jobs) and self._may_read_shuffle(api, jobs)

    def _may_read_shuffle(self, api: str, jobs: list[_Job]) -> bool:
        """A job's stages include all whose output it reads. But a query is many jobs, one after another."""
        if any(len(job.stage_ids) > 1 for job in jobs):
            return True
        if not any(executor.shuffle_task_seconds for executor in self.executors.values()):
            return False
        address = f"{api}/sql?details=false&planDescription=false&length={_RETAINED_QUERIES}"
        try:
            queries = self.pages.json(address, list[_Query], DRIVER)
        except PageError:
            return True
        return len(queries) == _RETAINED_QUERIES or any(query.status == "RUNNING" for query in queries)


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
    )


def _profile(profile: _Profile, default: Profile) -> Profile:
    amounts = {name: int(request.amount) for name, request in profile.executor_resources.items()}
    cpus = profile.task_resources.get("cpus")
    task_cores = Fraction(str(cpus.amount)) if cpus and cpus.amount else default.task_cores
    return Profile(amounts.get("cores") or None, amounts.get("memory"), amounts.get("gpu"), task_cores)
