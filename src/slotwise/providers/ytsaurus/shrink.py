"""Stopping chosen jobs, and lowering the slots without costing any other job its own.

A limit below the jobs that run makes the scheduler preempt the newest, busy or not, and an aborted job
restarts at once while the limit allows. Hence the order: suspend, abort, wait, lower, resume.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from slotwise.model.clock import Clock
from slotwise.model.errors import UnreachableError
from slotwise.model.jobs import JobState
from slotwise.providers.protocol import StillIdle
from slotwise.providers.ytsaurus.jobs import Jobs
from slotwise.providers.ytsaurus.operations import Operation, Operations
from slotwise.providers.ytsaurus.suspension import Suspension

_IDLENESS_KEEPS_SECONDS = 0.5  # The race that invariant 2 allows.
_SETTLE_SECONDS = 1.0  # A job that has just been started is listed by then.
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.1, 2.0  # Prompt, and easy on the proxy.


@dataclass(frozen=True, slots=True)
class Shrinker:
    operations: Operations
    jobs: Jobs
    suspension: Suspension
    clock: Clock
    stop_timeout: float

    def shrink(
        self, operation: Operation, slots: int, stop: Sequence[str], still_idle: StillIdle
    ) -> list[str]:
        before = self.operations.slots(operation)
        with self.suspension.of(operation):
            alive = self.jobs.alive(operation)
            if len(alive) < min(before, operation.job_count):
                # A free slot may have been given a job that is too new to be listed.
                self.clock.sleep(_SETTLE_SECONDS)
            stopped = self._stop(operation, alive, stop, still_idle)
            left = self._wait_until_gone(operation, stopped)
            target = max(slots, len(left))
            # If a person resumed it meanwhile, more jobs may be starting than were counted.
            if target < before and self.operations.get(operation.id).suspended:
                self.operations.set_slots(operation, target)
        return stopped

    def replace(self, operation: Operation, stop: Sequence[str], still_idle: StillIdle) -> list[str]:
        """Stops jobs and keeps their slots, so nothing is suspended and new jobs take their place."""
        return self._stop(operation, self.jobs.alive(operation), stop, still_idle)

    def _stop(
        self, operation: Operation, alive: set[str], stop: Sequence[str], still_idle: StillIdle
    ) -> list[str]:
        stop = list(dict.fromkeys(stop))
        stopped = {job for job in stop if job not in alive and self._has_ended(operation, job)}
        # abort_job names no operation, and would as readily abort a stranger's job.
        stopped |= self._abort_idle([job for job in stop if job in alive], still_idle)
        return [job for job in stop if job in stopped]

    def _has_ended(self, operation: Operation, job: str) -> bool:
        found = self.jobs.look_up(operation, job)
        return found is not None and found.state is JobState.ENDED

    def _abort_idle(self, jobs: list[str], still_idle: StillIdle) -> set[str]:
        aborted: set[str] = set()
        idle: Collection[str] = ()
        fresh_until, deadline = float("-inf"), self.clock.monotonic() + self.stop_timeout
        try:
            for index, job in enumerate(jobs):
                if self.clock.monotonic() > deadline:
                    break
                if self.clock.monotonic() > fresh_until:
                    idle = set(still_idle(jobs[index:]))
                    fresh_until = self.clock.monotonic() + _IDLENESS_KEEPS_SECONDS
                if job in idle:
                    self.jobs.abort(job)
                    aborted.add(job)
        except UnreachableError:
            # Those already aborted would restart unless the shrink goes on. The rest wait for the next tick.
            if not aborted:
                raise
        return aborted

    def _wait_until_gone(self, operation: Operation, jobs: list[str]) -> set[str]:
        """Waits for `jobs` to go, and returns the jobs alive. At the deadline, some may be among them."""
        deadline = self.clock.monotonic() + self.stop_timeout
        pause = _FIRST_POLL_SECONDS
        while True:
            left = self.jobs.alive(operation)
            if left.isdisjoint(jobs) or self.clock.monotonic() + pause > deadline:
                return left
            self.clock.sleep(pause)
            pause = min(2 * pause, _LONGEST_POLL_SECONDS)
