"""The record of what Spark applications used. Instants are epoch seconds. Each grows while it is watched."""

from typing import NamedTuple

from msgspec import Struct


class ApplicationRecord(Struct):
    """An application, or a driver in cluster mode, as one controller watched it."""

    id: str
    name: str
    user: str
    since: float
    until: float
    allocation: str = "unknown"
    """`capped`, `dynamic`, `greedy`, `driver` or `unknown`."""
    has_shuffle_service: bool = True
    migrates: bool = False
    first_job: float | None = None
    first_job_millicpus: int | None = None
    """What its first jobs could use; 0 if it ran none. None unless it was watched from its start."""
    first_job_core_seconds: float | None = None


class ExecutorRecord(Struct):
    id: str
    millicpus: int
    memory: int | None
    wanted: float
    since: float
    until: float
    pool: str | None = None
    """None on a worker of no pool."""
    price: float = 0
    share: float = 0
    """Of its worker."""
    shuffle_seconds: float = 0
    """The core-seconds that its shuffle output took to compute."""
    has_cached_data: bool = False
    lost_its_worker: bool = False


class JobStretch(Struct):
    """A time throughout which an application had a job running."""

    since: float
    until: float
    needs_shuffle: bool
    core_seconds: float = 0
    """The time for which its executors ran tasks, times their cores."""
    least_seconds: float = 0
    """How long it would have taken with all the executors that it could use."""


class Burst(NamedTuple):
    """Jobs that follow each other closely."""

    millicpus: int
    """The most that they could use at once."""
    core_seconds: float


class FirstJob(NamedTuple):
    name: str
    """The application's."""
    started: float
    delay: float
    """From its start. Infinite if it ran none."""
    burst: Burst
