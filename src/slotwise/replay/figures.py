"""What a replay cost, and how long its tasks waited."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

from slotwise.model.units import HOUR
from slotwise.replay.tasks import Jobs


@dataclass(frozen=True, slots=True)
class Figures:
    """Times are in seconds."""

    tasks: int
    """Those that ran to their end."""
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


class Meter:
    """Kept by the virtual cluster, so that the figures do not rest on the controller's own records."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[float, float]] = {}
        self._closed: list[tuple[float, float, float]] = []
        self._attempts = self._failed = 0
        self._memory_used = self._memory_given = 0.0

    def requested(self, job: str, price: float, now: float) -> None:
        self._open[job] = price, now

    def removed(self, job: str, now: float) -> None:
        self._closed.append((*self._open.pop(job), now))

    def attempted(self, peak: int | None, memory: int | None, run_time: float, *, succeeded: bool) -> None:
        self._attempts += 1
        self._failed += not succeeded
        if peak and memory:
            self._memory_used += peak * run_time * succeeded
            self._memory_given += memory * run_time

    def figures(self, jobs: Jobs, wait_price: float, end: float) -> Figures:
        """`end` is when the last task ended."""
        spans = [*self._closed, *((price, start, end) for price, start in self._open.values())]
        paid = [(price, max(0, min(stop, end) - start)) for price, start, stop in spans]
        worker_seconds, floor = math.fsum(seconds for _, seconds in paid), _floor(jobs)
        waits = sorted(task.waited for job in jobs.all for task in job.tasks if task.ended is not None)
        waited = math.fsum(waits)
        return Figures(
            tasks=len(waits),
            left_out=jobs.left_out.total(),
            worker_seconds=round(worker_seconds, 3),
            cost=round(math.fsum(price * seconds for price, seconds in paid) / HOUR, 6),
            floor=round(floor, 3),
            waste=round(worker_seconds - floor, 3),
            loss=round(worker_seconds - floor + wait_price * waited, 3),
            mean_wait=round(waited / len(waits), 3) if waits else 0,
            p95_wait=round(waits[math.ceil(0.95 * len(waits)) - 1], 3) if waits else 0,
            makespan=round(end, 3),
            memory_quality=self._memory_used / self._memory_given if self._memory_given else None,
            failed_attempts=self._failed,
            attempts=self._attempts,
            total_wait=round(waited, 3),
            wait_price=wait_price,
            left_out_reasons=dict(jobs.left_out.most_common()),
        )


def _floor(jobs: Jobs) -> float:
    """The worker-seconds needed if workers came and went at once, and tasks could move between them."""
    ends: list[float] = []
    changes: Counter[float] = Counter()
    for job in jobs.all:
        start = max([job.logged.arrival, *(ends[parent] for parent in job.logged.parents)])
        ends.append(start + job.logged.run_time)
        width = sum(task.millicpus for task in job.tasks if task.ended is not None)
        changes[start] += width
        changes[ends[-1]] -= width
    floor, wanted = 0.0, 0
    for start, end in pairwise(sorted(changes)):
        wanted += changes[start]
        floor += -(-wanted // jobs.widest) * (end - start)
    return floor
