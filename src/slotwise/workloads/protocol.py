"""The contract between the controller and a workload: its tasks, or a Spark cluster.

A workload owns its pools' workers. It shows them and what waits as values, and checks each command against
the present. Methods that say "Blocks" are called without the store's lock, and the others with it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from slotwise.config.pools import PoolSettings
from slotwise.model.jobs import Launch, Reading
from slotwise.model.plans import Plan, PoolPlan
from slotwise.model.snapshots import Demand, Forecast, PoolView, WorkerView
from slotwise.model.status import ApplicationNote
from slotwise.providers.protocol import StillIdle


@dataclass(frozen=True, slots=True)
class Backlog:
    """What waits for a workload's pools."""

    demand: tuple[Demand, ...] = ()
    waiting_apps: int = 0
    longest_wait: float = 0
    waiting_executors: int = 0
    unserved: Mapping[str, int] = field(default_factory=dict)
    """Executors that wait, and that no worker is started for. By the pool that shows them."""
    most_spares: Mapping[str, int] = field(default_factory=dict)
    """By pool: a bound on `spare_workers`, while something would only take them and keep them."""
    forecasts: Mapping[str, Forecast] = field(default_factory=dict)
    """By pool."""
    notes: tuple[ApplicationNote, ...] = ()
    """What the user should know of applications, whatever is planned."""
    next_change: float = math.inf


class Resizer(Protocol):
    """The part of a `Provider` that carries out a plan."""

    def signal(self, job: str) -> bool: ...

    def resize(self, slots: int, stop: Sequence[str], still_idle: StillIdle) -> list[str]: ...


class Workload(ABC):
    is_external: bool
    """It runs outside this process, so it must be read, and it goes on without slotwise."""

    @abstractmethod
    def launch(self, name: str, pool: PoolSettings) -> Launch:
        """Returns what a job of the pool runs. Blocks."""

    @abstractmethod
    def secrets(self, pool: PoolSettings) -> Mapping[str, str]:
        """Returns the `secrets` of the pool's launches."""

    def read(self) -> None:
        """Bring an external workload's workers and demand up to date. Blocks, and raises UnreachableError."""

    @abstractmethod
    def jobs_to_look_up(self, pool: str) -> Collection[str]:
        """Returns the jobs to ask the pool's provider about, with its next reading."""

    @abstractmethod
    def settle(self, pool: str, reading: Reading, began: float) -> None:
        """Square the workers with a reading of their provider that began at monotonic time `began`."""

    @abstractmethod
    def workers(self, pool: str) -> list[WorkerView]: ...

    @abstractmethod
    def backlog(self, pools: Sequence[PoolView]) -> Backlog: ...

    def notes(self, pool: str, backlog: Backlog, plan: Plan) -> tuple[ApplicationNote, ...]:
        """Returns what the pool's status says of applications."""
        return ()

    def expect(self, plan: Plan) -> None:
        """Prepare for the workers that the plan brings."""

    def close_workers(self, pool: str, jobs: Sequence[str]) -> None:
        """Give these jobs' workers no new work, as far as that takes no outside call."""

    @abstractmethod
    def resize(self, plan: PoolPlan, provider: Resizer) -> list[str]:
        """Carry out the plan, sparing workers that have taken work. Returns the stopped jobs. Blocks."""

    @abstractmethod
    def stopped(self, plan: PoolPlan, jobs: Collection[str]) -> None:
        """Forget the workers of the jobs that `resize` has stopped."""

    def overloaded(self) -> None:
        """Ease off, because a provider has more calls than it can take. Takes the lock itself."""

    @abstractmethod
    def close(self) -> None:
        """Save what was learned, and let go of connections. Takes the lock itself."""
