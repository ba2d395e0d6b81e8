"""A Spark application as a replay runs it, whether an event log or a state folder recorded it."""

from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

from slotwise.model.resources import Resources
from slotwise.workloads.spark.reading import Allocation


class Stage(NamedTuple):
    tasks: tuple[tuple[int, float], ...]
    """Groups of like tasks in the order of their starts, each a count and the seconds that one takes."""
    parents: tuple[int, ...] = ()
    """The indexes of the stages whose shuffle output it reads."""
    writes_shuffle: bool = False
    caches: bool = False
    most_at_once: int = 2**31
    """A record that has no tasks knows only how wide the work was."""

    @property
    def seconds(self) -> float:
        return sum(count * seconds for count, seconds in self.tasks)


class Job(NamedTuple):
    """Its instants are as recorded. A replay keeps only the driver's own time between them."""

    submitted: float
    ended: float
    stage: int
    """The index of its last stage."""
    query: str | None = None


class Dynamic(NamedTuple):
    """The settings of dynamic allocation, with Spark's defaults."""

    min_executors: int = 0
    initial_executors: int = 0
    max_executors: float = inf
    ratio: float = 1
    backlog_timeout: float = 1
    idle_timeout: float = 60
    cached_idle_timeout: float = inf
    shuffle_timeout: float = inf
    """Without the shuffle service: how long an executor stays for its shuffle output."""


@dataclass(frozen=True, slots=True)
class Program:
    """Instants are epoch seconds. A driver in cluster mode is a program of its own, with no jobs."""

    id: str
    name: str
    user: str
    since: float
    until: float
    allocation: Allocation
    executor: Resources
    slots: int = 1
    """The tasks that one executor runs at once."""
    takes_whole_workers: bool = False
    """It sets no `spark.executor.cores`, so its executors are as wide as the workers are."""
    max_millicpus: float = inf
    dynamic: Dynamic = Dynamic()  # noqa: RUF009
    has_shuffle_service: bool = False
    executor_start: float = 0
    """The seconds from an executor's grant until it works at full speed."""
    stages: tuple[Stage, ...] = ()
    jobs: tuple[Job, ...] = ()
    """In the order in which they were submitted."""
    cluster: str = ""
    """The name of its cluster's first pool, if a state folder recorded it."""

    @property
    def job_seconds(self) -> float:
        """Returns for how long it had a job running, as recorded."""
        seconds, until = 0.0, -inf
        for job in self.jobs:
            seconds += max(0, job.ended - max(until, job.submitted))
            until = max(until, job.ended)
        return seconds

    def between(self, low: float, high: float) -> "Program":
        jobs = tuple(job for job in self.jobs if low <= job.submitted < high)
        return replace(self, since=max(self.since, low), until=min(self.until, high), jobs=jobs)
