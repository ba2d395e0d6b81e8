"""The contract between the controller and a provider. One test suite holds every provider to it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from slotwise.model.clock import Clock
from slotwise.model.errors import UnreachableError
from slotwise.model.jobs import Launch, Reading
from slotwise.model.resources import Resources


class ProviderError(UnreachableError):
    """A call failed, after any retries of its own. It may still have taken effect."""


class OverloadedError(ProviderError):
    """The provider sent a 503 or a rate limit. The controller runs fewer tasks for a while."""


class OverQuotaError(ProviderError):
    """There is no room for more jobs now. The pool backs off, and the next one that fits is used."""


class UnavailableError(ProviderError):
    """The provider gave no answer, or part of one. The pool is stale until a reading succeeds."""


class RefusedError(ProviderError):
    """Asking again will not help: a permission, a bad request, or something unsafe to manage."""


class Journal(Protocol):
    """A pool's notes to its next controller. Each write is on disk when it returns."""

    def get(self, key: str) -> str | None: ...

    def put(self, key: str, value: str) -> None: ...

    def delete(self, key: str) -> None: ...


@dataclass(frozen=True, slots=True)
class PoolContext:
    """What a provider is built with, besides its own settings. Building one does no I/O."""

    pool: str
    owner: str
    """Twelve hex digits that stand for the state folder. With `pool`, they tag our jobs."""
    max_workers: int
    folder: Path
    """The folder for this pool's files, such as workers' logs. Whoever first writes there makes it."""
    launch: Callable[[], Launch]
    """Called when a job is about to start. It may raise `UnreachableError`."""
    journal: Journal
    clock: Clock
    discovery_path: str | None = None
    scaled_to: Callable[[], int] = lambda: 0
    """The most workers that an operator has asked for now, which may be above `max_workers`."""

    @property
    def most_workers(self) -> int:
        return max(self.max_workers, self.scaled_to())


StillIdle = Callable[[Sequence[str]], Collection[str]]
"""Returns those of the given jobs whose workers are idle at this moment. If it raises, stop none."""


class Provider(Protocol):
    """Every method blocks, has a deadline, and fails only with an `UnreachableError`.

    One pool's calls never overlap.
    """

    def observe(self, ask: Collection[str] = ()) -> Reading:
        """Reads the pool, changing nothing. A failed or partial reading raises; it is never empty.

        A provider that does not list its jobs looks up those in `ask`, and may add others.
        """

    def resize(self, slots: int, stop: Sequence[str], still_idle: StillIdle) -> list[str]:
        """Stops the jobs in `stop` that are still idle, moves to `slots`, and returns those stopped.

        No other running job is stopped, so the pool may stay above `slots`. Unstarted jobs are withdrawn
        to get there. A job in `stop` that has ended counts as stopped; one that is not ours is left alone.
        """

    def signal(self, job: str) -> bool:
        """Sends SIGUSR1 to the job's command, which decommissions a Spark worker. False if it cannot."""

    def recover(self) -> None:
        """Finishes or undoes what the journal shows was cut short. With nothing there, it makes no call."""

    def check(self) -> list[str]:
        """Tries each connection and permission, changing nothing, and returns what was found to work."""

    def close(self) -> None:
        """Closes its connections. Jobs keep running."""


@runtime_checkable
class Claimable(Protocol):
    """A provider whose jobs do not carry their controller's tag, so that two could fight over them."""

    def claim(self, period: float) -> None:
        """Tells other controllers that this one acts on the last reading, and will again within `period`.

        It never raises: a claim that cannot be made is among the next reading's warnings.
        """


class Discovery(Protocol):
    """What a Spark cluster publishes at its provider. Each call reads afresh."""

    def master_uis(self) -> list[str]: ...

    def worker_size(self) -> Resources | None: ...

    def close(self) -> None: ...
