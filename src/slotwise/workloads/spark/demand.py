"""What one application wants beyond what it has, from Spark's own figures. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from math import ceil, inf

from slotwise.model.resources import CPU, Resources
from slotwise.model.snapshots import Demand
from slotwise.model.units import MB
from slotwise.workloads.spark.application_page import ApplicationPage
from slotwise.workloads.spark.driver import DEFAULT_PROFILE, DriverSettings, Profile, Stage
from slotwise.workloads.spark.master import ApplicationRow
from slotwise.workloads.spark.reading import Allocation

GRANTED = ("LAUNCHING", "RUNNING")
"""The states of an executor whose cores count as its application's."""
_NO_LIMIT = 2**31  # Spark counts cores and executors in 32 bits.


@dataclass(frozen=True, slots=True)
class ApplicationDemand:
    """`page`, `settings` and `stages` are None where they could not be read."""

    app: ApplicationRow
    page: ApplicationPage | None
    settings: DriverSettings | None
    stages: list[Stage] | None
    worker_cores: int

    @property
    def allocation(self) -> Allocation:
        if self.page is None:
            return Allocation.UNKNOWN
        if self.page.limits.max_executors is not None:
            return Allocation.DYNAMIC
        return Allocation.GREEDY if self.page.limits.max_cores is None else Allocation.CAPPED

    @property
    def executor_size(self) -> Resources:
        return self._need(self._default.executor_cores or 1, self._default)

    def wants(self) -> tuple[Demand, ...]:
        backlog = self.backlog()
        match self.allocation:
            case Allocation.CAPPED:
                return self._demand_for(self._cores_left, self._default.executor_cores, self._default)
            case Allocation.DYNAMIC:
                return backlog if backlog is not None and self._target_misleads else self._up_to_target()
            case Allocation.GREEDY if backlog is not None:
                # It keeps whatever it is given, so it gets only what its tasks can use.
                return backlog
        return self._first_worker()

    def backlog(self) -> tuple[Demand, ...] | None:
        if self.page is None or self.settings is None or self.stages is None:
            return None
        demand: tuple[Demand, ...] = ()
        for number, executors in self._executors_for_tasks(self.settings, self.stages).items():
            profile = self.settings.profiles[number]
            executor_cores = profile.executor_cores or self._default.executor_cores
            each = executor_cores or self.worker_cores
            others = (row for row in self.page.executors if row.state in GRANTED and row.profile != number)
            granted = self.app.cores - sum(row.cores for row in others)
            lacking = ceil(executors - Fraction(granted, each)) * each
            demand += self._demand_for(min(lacking, self._cores_left), executor_cores, profile)
        return demand

    def backlog_seconds(self) -> float:
        """Infinite until each active stage has a finished task to go by."""
        if not (self.stages and self.app.cores) or any(s.num_completed_indices <= 0 for s in self.stages):
            return inf
        return self.least_backlog_seconds({})

    def least_backlog_seconds(self, stalled: Mapping[int, float]) -> float:
        """`stalled` has, by stage, the seconds for which its tasks have run with none finishing."""
        return self._on_its_cores(
            stage.tasks_left * max(stage.task_seconds, stalled.get(stage.stage_id, 0))
            for stage in self.stages or ()
        )

    def stage_seconds(self) -> float:
        return self._on_its_cores(stage.executor_run_time / 1000 for stage in self.stages or ())

    def _on_its_cores(self, task_seconds: Iterable[float]) -> float:
        return sum(task_seconds) * float(self._default.task_cores) / self.app.cores if self.app.cores else 0

    @property
    def _default(self) -> Profile:
        return self.settings.profiles[DEFAULT_PROFILE] if self.settings else Profile()

    @property
    def _cores_left(self) -> int:
        cap = self.page.limits.max_cores if self.page else None
        return _NO_LIMIT if cap is None else cap - self.app.cores

    @property
    def _target_misleads(self) -> bool:
        """It is a sum over all resource profiles. And an executor of no set size counts in it as one core."""
        profiles = {stage.resource_profile_id for stage in self.stages or ()}
        return bool(profiles) and (profiles != {DEFAULT_PROFILE} or not self._default.executor_cores)

    def _executors_for_tasks(self, settings: DriverSettings, stages: list[Stage]) -> dict[int, Fraction]:
        """By resource profile."""
        needed: defaultdict[int, Fraction] = defaultdict(Fraction)
        is_dynamic = self.allocation is Allocation.DYNAMIC
        for stage in stages:
            profile = settings.profiles.get(stage.resource_profile_id, self._default)
            cores = profile.executor_cores or self._default.executor_cores or self.worker_cores
            is_own = is_dynamic and stage.resource_profile_id in settings.profiles
            number = stage.resource_profile_id if is_own else DEFAULT_PROFILE
            needed[number] += Fraction(stage.tasks_left, max(1, cores // profile.task_cores))
        if not is_dynamic:
            return needed
        least, most = Fraction(settings.min_executors), Fraction(settings.max_executors or _NO_LIMIT)
        return {number: min(max(n * settings.allocation_ratio, least), most) for number, n in needed.items()}

    def _up_to_target(self) -> tuple[Demand, ...]:
        assert self.page
        limits, target = self.page.limits, self.page.limits.max_executors or 0
        if self.settings is not None:
            executor_cores = self._default.executor_cores
        elif limits.executors:
            executor_cores = limits.cores // limits.executors
        else:
            # Its first executor will show the size of the rest.
            return self._first_worker() if target else ()
        cores = (target - limits.executors) * (executor_cores or self.worker_cores)
        return self._demand_for(min(cores, self._cores_left), executor_cores, self._default)

    def _first_worker(self) -> tuple[Demand, ...]:
        return () if self.app.cores else self._demand_for(self.worker_cores, None, self._default)

    def _demand_for(self, cores: int, executor_cores: int | None, profile: Profile) -> tuple[Demand, ...]:
        name = self.app.title
        if executor_cores:
            # Spark grants whole executors only, so a smaller remainder is no demand.
            demand = [Demand(self._need(executor_cores, profile), cores // executor_cores, name)]
        else:
            # One executor a worker, with its memory once and as many cores as are left.
            whole, rest = divmod(max(0, cores), self.worker_cores)
            demand = [
                Demand(self._need(1, profile), whole, name, alone=True),
                Demand(self._need(rest, profile), 1 if rest else 0, name),
            ]
        return tuple(each for each in demand if each.count > 0)

    def _need(self, cores: int, profile: Profile) -> Resources:
        gpus = sum(ceil(each.amount) for each in self.app.resourcesperexecutor if each.name == "gpu")
        memory_mib = profile.memory_mib or self.app.memoryperexecutor
        return Resources(cores * CPU, memory_mib * MB, gpus if profile.gpus is None else profile.gpus)
