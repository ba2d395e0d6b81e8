"""What a pool's recent history says about starting more workers in it."""

import math
from dataclasses import dataclass, field

from slotwise.model.jobs import Ending, Job, JobState, Reading
from slotwise.model.reasons import Reason, Why
from slotwise.model.units import format_duration
from slotwise.store.roster import Roster

_LONGEST_REST = 300  # Seconds. A mended provider is used again within five minutes.
_MOST_DOUBLINGS = 16  # Any period has reached the longest rest by then, and the power cannot overflow.
_SOLD_OUT_MEMORY_SECONDS = 60
"""Withdrawing a pool's requests takes away the sign of its long queue, and not the queue."""
_WEIGHT_OF_LATEST_BOOT = 0.3  # A wrong `boot_time` is mostly gone after five boots.
_CLOCK_JUMP_SECONDS = 5  # More than a clock is slewed by between two ticks.


@dataclass(slots=True)
class Health:
    name: str
    boot_time: float
    back_off: Reason | None = None
    """This, `over_quota`, `sold_out` and `probing` are as in `PoolView`."""
    over_quota: bool = False
    rest_until: float = 0
    """Monotonic."""
    sold_out: Reason | None = None
    probing: Reason | None = None
    start_failure: str = ""
    """The last, until a worker comes up. It outlasts the drain that ends a `run`, for the report."""
    stragglers: list[str] = field(default_factory=list)
    """Running jobs that have no worker and are not going to have one."""
    _clock_offset: float = math.inf
    """The wall clock less the monotonic one, as last seen. Before the first tick, it may have jumped."""
    _clock_jumped: float = -math.inf
    _setbacks: int = 0
    _sold_out_until: float = 0
    _accounted: set[str] = field(default_factory=set)
    """Jobs whose end says nothing new."""
    _failed_jobs: int | None = None
    """The provider's running total, as last read."""
    _short_since: float | None = None
    """Since when more jobs have run than workers are up. Monotonic, as are the next two."""
    _probing_since: float = 0
    _first_listed: dict[str, float] = field(default_factory=dict)

    def rest(self, why: Reason, now: float, period: float, *, over_quota: bool = False) -> None:
        """Ask for nothing for a while, twice as long with each setback in a row."""
        seconds = min(_LONGEST_REST, period * 2 ** min(self._setbacks + over_quota, _MOST_DOUBLINGS))
        self._setbacks += 1
        self.back_off, self.over_quota, self.rest_until = why, over_quota, now + seconds

    def forgive(self) -> None:
        """Let the pool grow freely again."""
        self.probing, self.back_off, self.over_quota, self._setbacks = None, None, False, 0

    def review(
        self, reading: Reading, roster: Roster, timeout: float, period: float, now: float, monotonic: float
    ) -> None:
        """Learn from a reading, and from the workers that have come up since the last."""
        pool = roster.pools[self.name]
        came_up = [member for member in pool.joined if member.job]
        if abs(now - monotonic - self._clock_offset) > _CLOCK_JUMP_SECONDS:
            self._clock_jumped = now
        self._clock_offset = now - monotonic
        for member in came_up:
            # A worker tells nothing of its boot if it was up when first seen, or the clock jumped meanwhile.
            if member.ready is not None and member.ready > member.requested >= self._clock_jumped:
                self.boot_time += _WEIGHT_OF_LATEST_BOOT * (member.ready - member.requested - self.boot_time)
        if came_up:
            self.probing, self._setbacks, self._short_since = None, 0, None
            self.start_failure = ""
        if monotonic >= self.rest_until or (came_up and not self.over_quota):
            self.back_off, self.over_quota = None, False

        if reading.lists_all_jobs:
            failure = self._failure_among_jobs(reading, roster, timeout, now, monotonic)
        else:
            failure = self._failure_in_counts(reading, roster, timeout, monotonic)
        if failure and not (came_up and not reading.lists_all_jobs):
            self._probing_since = self._probing_since if self.probing else monotonic
            self.probing = Why.PROBING(problem=failure)
            self.start_failure = failure
            self.rest(self.probing, monotonic, period)
        if reading.sold_out:
            self.sold_out = Why.SOLD_OUT(problem=reading.sold_out)
            self._sold_out_until = monotonic + _SOLD_OUT_MEMORY_SECONDS
        elif came_up or monotonic >= self._sold_out_until:
            self.sold_out = None

    def _failure_among_jobs(
        self, reading: Reading, roster: Roster, timeout: float, now: float, monotonic: float
    ) -> str:
        pool, failure = roster.pools[self.name], ""
        workerless = [job for job in reading.jobs if job.id not in pool.by_job]
        pool.job_starts = {
            j.id: min(pool.job_starts.get(j.id, now), now) for j in workerless if j.state is JobState.RUNNING
        }
        self._first_listed = {job: self._first_listed.get(job, monotonic) for job in pool.job_starts}
        self.stragglers = [job for job, since in self._first_listed.items() if monotonic - since >= timeout]
        self._accounted.intersection_update(job.id for job in reading.jobs)
        for job in workerless:
            if job.id in self._accounted or not (job.state is JobState.ENDED or job.id in self.stragglers):
                continue
            self._accounted.add(job.id)
            if _was_taken_away(job) or roster.has_hosted(self.name, job.id):
                continue
            if job.state is JobState.ENDED:
                failure = _failure_of(job)
            else:
                failure = (
                    f"job {job.id} brought up no worker within `connect_timeout` ({format_duration(timeout)})"
                    + (f": {job.detail}" if job.detail else "")
                )
        return failure

    def _failure_in_counts(self, reading: Reading, roster: Roster, timeout: float, monotonic: float) -> str:
        """For a provider that restarts failed jobs itself, and lists some only now and then."""
        failed_before, self._failed_jobs = self._failed_jobs, reading.failed_jobs
        workers = len(roster.pools[self.name].members)
        workerless = [job for job in reading.jobs if not roster.has_hosted(self.name, job.id)]
        running = [job.id for job in workerless if job.state is JobState.RUNNING]
        if running:
            self._first_listed = {job: self._first_listed.get(job, monotonic) for job in running}
        self.stragglers = [job for job in running if monotonic - self._first_listed[job] >= timeout]
        if failed_before is not None and reading.failed_jobs > failed_before and workers < reading.slots:
            failed = [job for job in workerless if job.state is JobState.ENDED]
            if failed or not any(job.state is JobState.ENDED for job in reading.jobs):
                # Until the others have had time to boot, one bad host may be all that is wrong.
                if self.probing and monotonic - self._probing_since >= 2 * self.boot_time:
                    self.stragglers = running
                return _failure_of(failed[0]) if failed else "its jobs fail as they start"
        if reading.running <= workers:
            self._short_since = None
        elif self._short_since is None:
            self._short_since = monotonic
        elif monotonic - self._short_since >= timeout:
            self._short_since = monotonic
            return f"a running job brought up no worker within `connect_timeout` ({format_duration(timeout)})"
        return ""


def _failure_of(job: Job) -> str:
    return f"job {job.id}: {' '.join(job.detail.split()) or job.ending or 'ended'}"


def _was_taken_away(job: Job) -> bool:
    # A job that slotwise stopped or withdrew has exited with nothing to tell.
    return job.ending in (Ending.PREEMPTED, Ending.UNREACHABLE, Ending.EXPIRED) or (
        job.ending is Ending.EXITED and not job.detail
    )
