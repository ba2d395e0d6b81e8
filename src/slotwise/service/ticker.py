"""Runs periodic jobs on APScheduler, side by side so that a slow one delays no other, or early if asked."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from math import inf
from typing import Any

import structlog
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.jobstores.memory import MemoryJobStore
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.interval import IntervalTrigger

from slotwise.model.errors import SlotwiseError

log = structlog.get_logger()


class _SteadyJobStore(MemoryJobStore):  # type: ignore[misc]
    """APScheduler counts in wall time, so it would stand still after the clock has been set back."""

    def get_due_jobs(self, now: datetime) -> Any:
        for job in self.get_all_jobs():
            # A job can be more than its period away only if the clock has jumped.
            if abs(job.next_run_time - now) > job.trigger.interval:
                job.next_run_time = now
                self.update_job(job)
        return super().get_due_jobs(now)


@dataclass(slots=True)
class _Job:
    """At most one run is under way and one is queued, so no wake is lost and none piles up."""

    name: str
    work: Callable[[], object]
    period: float = 0
    gap: float = 0
    began: float = -inf
    problem: str = ""
    running: threading.Lock = field(default_factory=threading.Lock)
    queued: threading.Lock = field(default_factory=threading.Lock)


class Ticker:
    def __init__(self) -> None:
        self._jobs: dict[str, _Job] = {}
        self._stopping = threading.Event()
        # Threads are made only as they are needed, and `_Job` bounds that to two for each job.
        self._threads = ThreadPoolExecutor(sys.maxsize)
        self._scheduler = BackgroundScheduler(
            jobstores={"default": _SteadyJobStore()},
            executors={"default": self._threads},
            job_defaults={"max_instances": sys.maxsize, "misfire_grace_time": None},
            timezone=UTC,
        )

    def start(self) -> None:
        self._scheduler.start()

    def every(
        self, name: str, period: float, work: Callable[[], object], gap: float = 0, delay: float = 0
    ) -> None:
        """Run it after `delay`, and so again if it is named with another period. Runs are `gap` apart."""
        job = self._jobs.setdefault(name, _Job(name, work))
        job.gap = min(gap, period)
        if job.period != period:
            job.period, trigger = period, IntervalTrigger(seconds=period, timezone=UTC)
            first = datetime.now(UTC) + timedelta(seconds=delay % period)
            self._scheduler.add_job(
                self._run, trigger, [job], id=name, replace_existing=True, next_run_time=first
            )

    def remove(self, name: str) -> None:
        if self._jobs.pop(name, None):
            with suppress(JobLookupError):
                self._scheduler.remove_job(name)

    def wake(self, name: str) -> None:
        if (job := self._jobs.get(name)) and not job.queued.locked():
            with suppress(JobLookupError):
                self._scheduler.modify_job(name, next_run_time=datetime.now(UTC))

    def stop(self) -> None:
        """Wait for the jobs in hand, and start no more."""
        self._stopping.set()
        if self._scheduler.running:
            # The scheduler would wait while holding a lock that a job needs to wake another.
            self._scheduler.shutdown(wait=False)
            self._threads.shutdown()

    def _run(self, job: _Job) -> None:
        if not job.queued.acquire(blocking=False):
            return
        with job.running:
            self._stopping.wait(max(0, job.began + job.gap - time.monotonic()))
            job.queued.release()
            if self._stopping.is_set() or self._jobs.get(job.name) is not job:
                return
            job.began = time.monotonic()
            try:
                job.work()
                job.problem = ""
            except Exception as error:
                if repr(error) != job.problem:
                    expected = isinstance(error, SlotwiseError | OSError)
                    log.error("a tick failed", job=job.name, problem=str(error), exc_info=not expected)
                job.problem = repr(error)
