"""Listings, now and then, of what the counts cannot tell: why jobs fail, and which have no worker."""

from slotwise.model.clock import Clock
from slotwise.model.jobs import Job, JobState
from slotwise.providers.protocol import ProviderError
from slotwise.providers.ytsaurus.jobs import Jobs
from slotwise.providers.ytsaurus.operations import Operation

# A listing is dear for the server.
_SECONDS_WHILE_FAILING, _SECONDS_WHILE_RUNNING = 30, 300


class JobPoller:
    """Running jobs are listed only in an `owned` operation. In another, one with no worker that slotwise
    can see may still be at work, and must not be stopped for it."""

    def __init__(self, jobs: Jobs, clock: Clock, *, owned: bool) -> None:
        self.failed: int | None = None
        """The operation's failures, as far as they have been listed."""
        self._jobs, self._clock, self._owned = jobs, clock, owned
        self._polled_at = self._failure_seen = float("-inf")

    @property
    def jobs_are_failing(self) -> bool:
        return self._clock.monotonic() - self._failure_seen < _SECONDS_WHILE_RUNNING

    def poll(self, operation: Operation) -> list[Job]:
        now = self._clock.monotonic()
        if self.failed is None or operation.failed < self.failed or operation.state != "running":
            self.failed = operation.failed
        failures, lists_running = operation.failed - self.failed, self._owned and operation.running
        if failures:
            self._failure_seen = now
        wait = _SECONDS_WHILE_FAILING if failures else _SECONDS_WHILE_RUNNING
        if not (failures or lists_running) or now - self._polled_at < wait:
            return []
        self.failed, self._polled_at = operation.failed, now
        try:
            # In this order, jobs that fail at once still show as running, and so can be stopped.
            failed = self._jobs.latest_failures(operation, failures) if failures else ()
            alive = sorted(self._jobs.alive(operation)) if self._owned else ()
        except ProviderError:
            return []  # They only explain the counts, which stand without them.
        return [*(Job(job, JobState.RUNNING) for job in alive), *failed]
