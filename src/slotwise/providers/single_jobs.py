"""Slots on top of an engine that only starts and stops single jobs: processes, batch jobs, pods, machines."""

import hashlib
import os
import re
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from slotwise.model.clock import Clock
from slotwise.model.jobs import Ending, Job, JobState, Launch, Reading
from slotwise.providers.protocol import (
    OverloadedError,
    OverQuotaError,
    PoolContext,
    RefusedError,
    StillIdle,
    UnavailableError,
)

JOB_ID = "SLOTWISE_JOB_ID"
INTENT = "launch"
"""The journal's note of the launch in hand: its tag."""
FRESH_SECONDS = 3
"""For this long, a tick's reading also serves its resize."""
GROW_SECONDS = 5
"""One resize starts jobs for this long. The next tick asks for the rest."""
SOLD_OUT_SECONDS = 60
"""A job that has waited this long for room or quota marks its pool as sold out."""
REMEMBER_SECONDS = 300
"""How long an ended job is still reported once its engine has dropped it."""


@dataclass(frozen=True, slots=True)
class Listing:
    jobs: tuple[Job, ...]
    """All of the pool's jobs and no others, oldest first. A stopping one may already have its ending."""
    tags: Collection[str] = ()
    """The tags that those jobs were started with."""
    sold_out: str = ""
    warnings: tuple[str, ...] = ()
    must_be_watched: bool = False
    """These three are as in `Reading`."""

    def ids(self, *states: JobState) -> list[str]:
        return [job.id for job in self.jobs if job.state in states]


class Engine(Protocol):
    @property
    def lag_seconds(self) -> float:
        """Returns how long a launch that gave no answer may take to show in a listing."""

    def listing(self) -> Listing:
        """Reads the pool's jobs, changing nothing."""

    def start(self, launch: Launch, tag: str) -> None:
        """Asks for one job. Only an `UnavailableError` leaves it open whether there now is one."""

    def withdraw(self, jobs: Sequence[str]) -> None:
        """Takes back pending jobs, but none that has started since it was listed."""

    def stop(self, jobs: Sequence[str]) -> None: ...

    def signal(self, job: str) -> bool: ...

    def tidy(self) -> bool:
        """Clears away what has ended or can never start, and says whether there was any."""

    def check(self) -> list[str]: ...


@runtime_checkable
class Connected(Protocol):
    def close(self) -> None: ...


class EndedJobs:
    """The first known cause of each job's end. Once we cancel a job, its engine tells only of that."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._known: dict[str, Job] = {}
        self._seen: dict[str, float] = {}

    def note_stopped(self, jobs: Sequence[str]) -> None:
        for job in jobs:
            self._known[job] = Job(job, JobState.ENDED, Ending.EXITED)
            self._seen[job] = self._clock.monotonic()

    def added_to(self, listed: Sequence[Job]) -> tuple[Job, ...]:
        now = self._clock.monotonic()
        for job in listed:
            self._seen[job.id] = now
            if job.state in (JobState.PENDING, JobState.RUNNING):
                self._known.pop(job.id, None)
            elif job.ending:
                self._known.setdefault(job.id, replace(job, state=JobState.ENDED))
        self._seen = {job: self._seen[job] for job in self._known if now - self._seen[job] < REMEMBER_SECONDS}
        self._known = {job: self._known[job] for job in self._seen}
        unfinished = {job.id: job for job in listed if job.state is not JobState.ENDED}
        return tuple((self._known | unfinished).values())


class SingleJobs:
    """A provider whose slots are its pending and running jobs."""

    def __init__(self, engine: Engine, context: PoolContext) -> None:
        self._engine = engine
        self._context = context
        self._ended = EndedJobs(context.clock)
        self._last: tuple[float, Listing] | None = None
        self._last_launch = context.clock.monotonic()
        """No launch was sent later than this, not even by an earlier controller."""
        self._listing_asked = self._last_launch

    def observe(self, ask: Collection[str] = ()) -> Reading:
        listing = self._read()
        return Reading(
            slots=len(listing.ids(JobState.PENDING, JobState.RUNNING)),
            running=len(listing.ids(JobState.RUNNING)),
            jobs=listing.jobs,
            lists_all_jobs=True,
            sold_out=listing.sold_out,
            warnings=listing.warnings,
            must_be_watched=listing.must_be_watched,
        )

    def resize(self, slots: int, stop: Sequence[str], still_idle: StillIdle) -> list[str]:
        listing = self._recent()
        self._last = None
        stopped = self._stop(listing, stop, still_idle)
        holding = set(listing.ids(JobState.PENDING, JobState.RUNNING)).difference(stopped)
        surplus = len(holding) - slots
        if surplus < 0:
            self._grow(listing, -surplus)
            return stopped
        # The newest requests are the furthest from starting.
        newest_first = [job for job in reversed(listing.ids(JobState.PENDING)) if job in holding]
        if unwanted := newest_first[:surplus]:
            self._ended.note_stopped(unwanted)
            self._engine.withdraw(unwanted)
        return stopped

    def signal(self, job: str) -> bool:
        return job in self._recent().ids(JobState.RUNNING) and self._engine.signal(job)

    def recover(self) -> None:
        if self._engine.tidy():
            self._last = None

    def check(self) -> list[str]:
        return self._engine.check()

    def close(self) -> None:
        if isinstance(self._engine, Connected):
            self._engine.close()

    def _read(self) -> Listing:
        self._last, self._listing_asked = None, self._context.clock.monotonic()
        listing = self._engine.listing()
        listing = replace(listing, jobs=self._ended.added_to(listing.jobs))
        self._last = (self._context.clock.monotonic(), listing)
        return listing

    def _recent(self) -> Listing:
        if self._last and self._context.clock.monotonic() - self._last[0] < FRESH_SECONDS:
            return self._last[1]
        return self._read()

    def _stop(self, listing: Listing, stop: Sequence[str], still_idle: StillIdle) -> list[str]:
        live = set(listing.ids(JobState.PENDING, JobState.RUNNING))
        stopped = set(listing.ids(JobState.STOPPING, JobState.ENDED))
        if chosen := [job for job in stop if job in live]:
            still = set(still_idle(chosen))
            if idle := [job for job in chosen if job in still]:
                self._ended.note_stopped(idle)
                self._engine.stop(idle)
                stopped.update(idle)
        return [job for job in stop if job in stopped]

    def _grow(self, listing: Listing, count: int) -> None:
        self._settle_last_launch(listing)
        clock = self._context.clock
        deadline = clock.monotonic() + GROW_SECONDS
        for _ in range(count):
            self._start(self._context.launch())
            if clock.monotonic() > deadline:
                break

    def _start(self, launch: Launch) -> None:
        tag, journal = secrets.token_hex(5), self._context.journal
        if not self._engine.lag_seconds:
            self._engine.start(launch, tag)
            return
        journal.put(INTENT, tag)
        try:
            self._engine.start(launch, tag)
        except (OverloadedError, OverQuotaError, RefusedError):
            journal.delete(INTENT)
            raise
        finally:
            self._last_launch = self._context.clock.monotonic()
        journal.delete(INTENT)

    def _settle_last_launch(self, listing: Listing) -> None:
        """Raises while a launch that a crash or a deadline cut short may yet turn up."""
        if (tag := self._context.journal.get(INTENT)) is None:
            return
        age = self._listing_asked - self._last_launch
        if tag not in listing.tags and age < self._engine.lag_seconds:
            raise UnavailableError(
                f"The last request for a job got no answer and may still take effect. "
                f"If no job shows up in {self._engine.lag_seconds - age:.0f}s, it is sent again."
            )
        self._context.journal.delete(INTENT)


def pool_label(pool: str) -> str:
    """Returns a pool's name as part of a job's name or label. Different pools get different labels."""
    plain = re.sub(r"[^a-z0-9]+", "-", pool.lower())[:30].strip("-")
    return pool if plain == pool else f"{plain}-{hashlib.sha256(pool.encode()).hexdigest()[:8]}".lstrip("-")


def last_lines(text: str) -> str:
    """Returns as much of a worker's output as fits in a message."""
    return "\n".join(text[-2000:].strip().splitlines()[-10:])


def log_tail(path: Path) -> str:
    try:
        with path.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 4096))
            return last_lines(log.read(4096).decode(errors="replace"))
    except OSError:
        return ""


def described(cause: str, output: str) -> str:
    return f"{cause}\n{output}".strip()
