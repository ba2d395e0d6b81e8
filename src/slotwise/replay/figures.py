"""What a replay cost, and how long its tasks waited."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from slotwise.model.units import HOUR
from slotwise.replay.periods import Periods
from slotwise.replay.tasks import ReplayedJobs


@dataclass(frozen=True, slots=True)
class ApplicationFigures:
    id: str
    name: str
    job_seconds: float
    recorded_job_seconds: float
    idle_seconds: float
    """The worker time that its executors held with no task to run."""


@dataclass(frozen=True, slots=True)
class Figures:
    """Times are in seconds."""

    tasks: int
    """Those that ran to their end. A Spark job counts as one."""
    left_out: int
    worker_seconds: float
    cost: float
    floor: float
    waste: float
    loss: float
    mean_wait: float
    p95_wait: float
    makespan: float
    memory_quality: float | None
    failed_attempts: int
    attempts: int
    total_wait: float
    wait_price: float
    left_out_reasons: Mapping[str, int]
    priced_seconds: float
    """What `wait_price` is paid for: tasks' waits, and Spark's job time times its `max_workers`."""
    applications: int
    job_seconds: float
    """For how long each Spark application had a job running, summed."""
    by_application: tuple[ApplicationFigures, ...]


class Served(NamedTuple):
    """How one workload fared."""

    waits: list[float]
    """Of each task or Spark job that ran to its end."""
    left_out: Counter[str]
    floor: float
    priced_seconds: float
    applications: Sequence[ApplicationFigures] = ()


class Meter:
    """Kept by the virtual cluster, so that the figures do not rest on the controller's own records."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[float, float]] = {}
        """By job: its price, and when it was requested."""
        self._closed: list[tuple[float, float, float]] = []
        """The same, and when it was removed."""
        self._attempts = self._failed = 0
        self._memory_used = self._memory_given = 0.0

    def requested(self, job: str, price: float, now: float) -> None:
        self._open[job] = price, now

    def removed(self, job: str, now: float) -> None:
        self._closed.append((*self._open.pop(job), now))

    def attempted(self, used: float, given: float, *, succeeded: bool) -> None:
        """Memory is in byte-seconds, and 0 where it is not known."""
        self._attempts += 1
        self._failed += not succeeded
        if used and given:
            self._memory_used += used * succeeded
            self._memory_given += given

    def figures(self, served: list[Served], wait_price: float, paid_for: Periods) -> Figures:
        spans = [*self._closed, *((price, start, paid_for.end) for price, start in self._open.values())]
        paid = [(price, paid_for.within(start, stop)) for price, start, stop in spans]
        worker_seconds, floor = math.fsum(seconds for _, seconds in paid), sum(each.floor for each in served)
        waits = sorted(wait for each in served for wait in each.waits)
        left_out = sum((each.left_out for each in served), Counter[str]())
        waited, priced = math.fsum(waits), sum(each.priced_seconds for each in served)
        applications = tuple(app for each in served for app in each.applications)
        return Figures(
            tasks=len(waits),
            left_out=left_out.total(),
            worker_seconds=round(worker_seconds, 3),
            cost=round(math.fsum(price * seconds for price, seconds in paid) / HOUR, 6),
            floor=round(floor, 3),
            waste=round(worker_seconds - floor, 3),
            loss=round(worker_seconds - floor + wait_price * priced, 3),
            mean_wait=round(waited / len(waits), 3) if waits else 0,
            p95_wait=round(waits[math.ceil(0.95 * len(waits)) - 1], 3) if waits else 0,
            makespan=round(paid_for.end - paid_for.start, 3),
            memory_quality=self._memory_used / self._memory_given if self._memory_given else None,
            failed_attempts=self._failed,
            attempts=self._attempts,
            total_wait=round(waited, 3),
            wait_price=wait_price,
            left_out_reasons=dict(left_out.most_common()),
            priced_seconds=round(priced, 3),
            applications=len(applications),
            job_seconds=round(math.fsum(app.job_seconds for app in applications), 3),
            by_application=applications,
        )


def tasks_served(jobs: ReplayedJobs) -> Served:
    waits = [task.waited for job in jobs.all for task in job.tasks if task.ended is not None]
    return Served(waits, jobs.left_out, floor_of(_earliest_runs(jobs), jobs.widest), math.fsum(waits))


def floor_of(runs: Iterable[tuple[float, float, int]], worker_millicpus: int) -> float:
    """The worker-seconds needed if workers came and went at once, and tasks could move between them.

    Each run is a start, an end and its millicpus.
    """
    changes: Counter[float] = Counter()
    for start, end, millicpus in runs:
        changes[start] += millicpus
        changes[end] -= millicpus
    floor, wanted = 0.0, 0
    for start, end in pairwise(sorted(changes)):
        wanted += changes[start]
        floor += -(-wanted // worker_millicpus) * (end - start)
    return floor


def _earliest_runs(jobs: ReplayedJobs) -> Iterator[tuple[float, float, int]]:
    ends: list[float] = []
    for job in jobs.all:
        start = max([job.logged.arrival, *(ends[parent] for parent in job.logged.parents)])
        ends.append(start + job.logged.run_time)
        yield start, ends[-1], sum(task.millicpus for task in job.tasks if task.ended is not None)
