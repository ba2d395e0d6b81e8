"""Stopping chosen jobs, and lowering the slots without costing any other job its own.

A limit below the jobs that run makes the scheduler preempt the newest, busy or not, and an aborted job
restarts at once while the limit allows. Hence the order: suspend, abort, wait, lower, resume.

Older servers go on starting jobs for a while after a suspension, and do not say when they have stopped.
So a shrink waits before it aborts, and waits longer from then on whenever a job starts all the same.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from slotwise.model.clock import Clock
from slotwise.model.errors import UnreachableError
from slotwise.model.jobs import JobState
from slotwise.model.units import HOUR, format_duration
from slotwise.providers.protocol import RefusedError, StillIdle
from slotwise.providers.ytsaurus.jobs import Jobs
from slotwise.providers.ytsaurus.operations import Operation, Operations
from slotwise.providers.ytsaurus.suspension import Suspension

_IDLENESS_KEEPS_SECONDS = 0.5  # The race that invariant 2 allows.
_SETTLE_SECONDS = 1.0  # A job that has just been started is listed by then.
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.1, 2.0  # Prompt, and easy on the proxy.
_FIRST_WAIT_SECONDS = 0.5  # By default, a scheduler notices a suspension within 0.2 s.
_WAIT_GROWTH = 4  # Each wait that proves too short has cost workers, so there are few steps.
_LONGEST_WAIT_SECONDS = 128  # The claim on the operation must not lapse meanwhile.


@dataclass(slots=True)
class Shrinker:
    operations: Operations
    jobs: Jobs
    suspension: Suspension
    clock: Clock
    stop_timeout: float
    _wait_seconds: float = _FIRST_WAIT_SECONDS
    _no_aborts_until: float = float("-inf")
    _lasting: frozenset[str] = frozenset()
    """Jobs that `empty` has waited for in vain."""

    def shrink(
        self, operation: Operation, slots: int, stop: Sequence[str], still_idle: StillIdle
    ) -> list[str]:
        with self._suspended(operation) as alive:
            stopped = self._stop(operation, alive, stop, still_idle)
            left = self._wait_until_gone(operation, stopped)
            target = max(slots, len(left))
            # If a person resumed it meanwhile, more jobs may be starting than were counted.
            if self._stayed_suspended(operation, alive, left) and target < self.operations.slots(operation):
                self.operations.set_slots(operation, target, left.values())
        return stopped

    def empty(
        self,
        operation: Operation,
        stop: Sequence[str],
        still_idle: StillIdle,
        then: Callable[[Operation], None],
    ) -> bool:
        """Calls `then` once no job is left, and returns whether it did. Only jobs in `stop` are aborted."""
        if self._lasting.intersection(self.jobs.alive(operation)).difference(stop):
            return False
        with self._suspended(operation) as alive:
            left = self._wait_until_gone(operation, set(alive).difference(stop))
            self._lasting = frozenset(left).difference(stop)
            if not self._lasting:
                left = self._wait_until_gone(operation, self._stop(operation, left, stop, still_idle))
            if not self._stayed_suspended(operation, alive, left) or left:
                return False
            then(operation)
        return True

    def replace(self, operation: Operation, stop: Sequence[str], still_idle: StillIdle) -> list[str]:
        """Stops jobs and keeps their slots, so nothing is suspended and new jobs take their place."""
        return self._stop(operation, self.jobs.alive(operation), stop, still_idle)

    @contextmanager
    def _suspended(self, operation: Operation) -> Iterator[Collection[str]]:
        """Suspends the operation, and yields its jobs once no more should start."""
        if self.clock.monotonic() < self._no_aborts_until:
            raise RefusedError(
                f"YTsaurus still started jobs of {operation.id} {format_duration(self._wait_seconds)} after "
                "it was suspended, so slotwise shrinks it only once an hour. Tell its administrator."
            )
        with self.suspension.of(operation):
            self.clock.sleep(self._wait_seconds)
            alive = self.jobs.alive(operation)
            if len(alive) < min(self.operations.slots(operation), operation.job_count):
                # A free slot may have been given a job that is too new to be listed.
                self.clock.sleep(_SETTLE_SECONDS)
                alive = self.jobs.alive(operation)
            yield alive

    def _stayed_suspended(
        self, operation: Operation, before: Collection[str], after: Collection[str]
    ) -> bool:
        """Returns whether it is still suspended. If jobs have started even so, later shrinks wait longer."""
        if not self.operations.get(operation.id).suspended:
            return False
        if set(after).difference(before):
            if self._wait_seconds < _LONGEST_WAIT_SECONDS:
                self._wait_seconds *= _WAIT_GROWTH
            else:
                self._no_aborts_until = self.clock.monotonic() + HOUR
        return True

    def _stop(
        self, operation: Operation, alive: Collection[str], stop: Sequence[str], still_idle: StillIdle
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

    def _wait_until_gone(self, operation: Operation, jobs: Collection[str]) -> dict[str, str | None]:
        """Waits for `jobs` to go, and returns the jobs alive. At the deadline, some may be among them."""
        deadline = self.clock.monotonic() + self.stop_timeout
        pause = _FIRST_POLL_SECONDS
        while True:
            left = self.jobs.alive(operation)
            if left.keys().isdisjoint(jobs) or self.clock.monotonic() + pause > deadline:
                return left
            self.clock.sleep(pause)
            pause = min(2 * pause, _LONGEST_POLL_SECONDS)
