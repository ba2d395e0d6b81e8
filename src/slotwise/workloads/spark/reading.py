"""What one look at a Spark cluster shows. Instants are epoch seconds, by the controller's clock."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from math import inf
from typing import Protocol

from slotwise.model.resources import Resources
from slotwise.model.snapshots import Demand


@dataclass(frozen=True, slots=True)
class SparkWorker:
    id: str
    job: str | None
    host: str
    size: Resources
    free: Resources
    busy: bool
    """It has an executor or a driver, whether or not that runs a task."""
    closed: bool = False
    """Decommissioned."""
    is_overdue: bool = False
    """It was decommissioned long ago, and an executor has yet to leave."""
    runs_driver: bool = False


@dataclass(frozen=True, slots=True)
class Executor:
    id: str
    worker: str
    size: Resources
    alive: bool
    shuffle_seconds: float = 0
    """The core-seconds that its shuffle output took to compute. Where that is unknown, the most it can be."""
    idle_since: float | None = None
    """None while it runs a task, or may."""
    has_cached_data: bool = False
    ran_out_of_memory: bool = False
    unneeded_since: float | None = None
    """Since when it is known that no running job can read its shuffle output."""


class Silence(Enum):
    """Why a driver cannot be read."""

    NO_UI = auto()
    LOGIN = auto()
    NO_ANSWER = auto()


class Allocation(Enum):
    """How an application comes by its executors."""

    CAPPED = auto()
    DYNAMIC = auto()
    GREEDY = auto()
    """It takes every free worker, and keeps it to its end."""
    DRIVER = auto()
    """Not an application, but a driver in cluster mode. Its one executor is itself."""
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True)
class Application:
    id: str
    name: str
    user: str
    started: float
    allocation: Allocation
    executor_size: Resources
    """One CPU, if an executor takes all the free cores of a worker."""
    executors: tuple[Executor, ...] = ()
    """Ended ones too."""
    wants: tuple[Demand, ...] = ()
    """What Spark would grant it now, beyond what it has."""
    backlog: tuple[Demand, ...] | None = None
    """What its running and waiting tasks could use, beyond what it has. None if its driver does not tell."""
    backlog_seconds: float = inf
    """How long the executors that it has would take over those tasks."""
    least_backlog_seconds: float = 0
    """The same, but where no task has finished, by how long the running ones have taken so far."""
    stage_seconds: float = 0
    """How long its executors have been at its active stages."""
    awaits_slots: bool = False
    """A barrier job waits for more slots, and does not say how many."""
    runs_job: bool = False
    needs_shuffle: bool = False
    """A running job may read shuffle output. Without its driver's word, these two err towards true."""
    shuffle_last_needed: float | None = None

    is_known: bool = True
    """The master's page of it has been read, so `executors` is whole."""
    driver_answers: bool = True
    silence: Silence | None = None
    silent_seconds: float = 0
    has_shuffle_service: bool = True
    """An executor's shuffle output outlives it. True where that is unknown."""
    migrates: bool = False
    """A decommissioned executor hands its blocks to another, and then leaves."""
    default_partitions: int = 0
    """The tasks of its active stages, if those seem to be sized by the cores that it happened to have."""
    ignored_instances: int = 0
    """Its `spark.executor.instances`, if it has no other cap."""

    @property
    def live_executors(self) -> list[Executor]:
        return [executor for executor in self.executors if executor.alive]

    @property
    def held_millicpus(self) -> int:
        return sum(executor.size.millicpus for executor in self.live_executors)


@dataclass(frozen=True, slots=True)
class ClusterReading:
    workers: tuple[SparkWorker, ...] = ()
    applications: tuple[Application, ...] = ()
    """In the order in which Spark serves them: drivers, and then the oldest."""
    waiting_apps: int = 0
    """Applications that have never had an executor, whether or not they want one."""
    longest_wait: float = 0
    """Of those, in seconds."""


class Cluster(Protocol):
    """A real cluster, or a replay's. Each method blocks, and fails only with an `UnreachableError`."""

    def read(self, largest_worker: Resources) -> ClusterReading: ...

    def read_before_stop(
        self, jobs: Collection[str], largest_worker: Resources, *, with_applications: bool
    ) -> ClusterReading:
        """As fresh as can be in all that bears on these jobs. It leaves out no worker of theirs."""

    def confirm_master(self) -> None:
        """Raise unless the last reading came from a master that is still named as this cluster's."""

    def await_closed(self, jobs: Sequence[str]) -> None:
        """Wait a little for signalled workers to show as decommissioned. One that does not is no error."""

    def master_url(self) -> str:
        """What a worker connects to."""

    def close(self) -> None: ...


def millicpus(demand: Sequence[Demand], largest_worker: Resources) -> int:
    return sum(each.count * (largest_worker if each.alone else each.need).millicpus for each in demand)
