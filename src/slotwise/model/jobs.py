"""A provider's side of a pool: what it launches and what it reports."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from slotwise.model.resources import Resources


@dataclass(frozen=True, slots=True)
class Launch:
    """What a job runs. The provider adds `SLOTWISE_JOB_ID` to its environment."""

    command: tuple[str, ...]
    size: Resources
    """What to ask the provider for. Its `time` is the pool's lifetime."""
    environment: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    """More of the environment, which must reach no command line, log or listing."""


def masked(text: str, secrets: Collection[str]) -> str:
    """Returns the text without a launch's secrets, even if they have been quoted or split into lines."""
    pieces = {piece for secret in secrets for piece in re.split(r"""['"\\\n]""", secret) if piece}
    for piece in sorted(pieces, key=len, reverse=True):
        text = text.replace(piece, "***")
    return text


class JobState(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    STOPPING = "stopping"
    """On its way out. It holds no slot, but its processes may be alive."""
    ENDED = "ended"
    """Nothing of it runs any more."""
    FOREIGN = "foreign"
    """Asked about, and not this pool's."""


class Ending(StrEnum):
    """Why a job ended, or why a pending one never will start."""

    EXITED = "exited"
    MEMORY = "memory"
    PREEMPTED = "preempted"
    """Also evicted, or cancelled from outside."""
    UNREACHABLE = "unreachable"
    """The provider has lost touch with its machine, where it may still be running."""
    EXPIRED = "expired"
    CANNOT_START = "cannot start"


@dataclass(frozen=True, slots=True)
class Job:
    id: str
    state: JobState
    ending: Ending | None = None
    detail: str = ""
    """The provider's own words, or the last lines that a failed worker printed."""


@dataclass(frozen=True, slots=True)
class Reading:
    """One whole reading of a pool's provider."""

    slots: int
    running: int
    job_count: int | None = None
    """The most jobs the provider will run, where it has such a bound."""
    jobs: tuple[Job, ...] = ()
    lists_all_jobs: bool = False
    """If so, a job that is not in `jobs` is gone. If not, `jobs` has only those asked about."""
    failed_jobs: int = 0
    """A running total, from a provider that restarts jobs itself."""
    suspended: bool = False
    """By someone else. The pool must not shrink."""
    rival: str = ""
    """Another autoscaler is at work: which, and the remedy. The pool only observes."""
    keeps_one_slot: str = ""
    """Why the pool must never be at zero slots, and the remedy."""
    lift_limit: str = ""
    """If slotwise's limit would outlast it and hold jobs back: the command that lifts it."""
    warnings: tuple[str, ...] = ()
    """What a user should know, although the pool is scaled as usual."""
    sold_out: str = ""
    """Why pending jobs cannot start for now, if the provider says that it has no room or quota."""
    must_be_watched: bool = False
    """A job exists, or may yet, that is sure to end only if a controller sees to it."""
    if_workload_unreachable: str = ""
    """A likely cause and its remedy, to be shown only while the pool's workload cannot be read."""

    @property
    def planned(self) -> int:
        return max(0, self.slots - self.running)
