"""Jobs that the user's scripts start and stop side by side. Only `list` says whether one exists."""

import hashlib
import json
import math
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import structlog

from slotwise.model.jobs import Ending, Job, JobState, Launch
from slotwise.model.units import MB, clipped
from slotwise.providers.command.scripts import Call, safe_to_show, worker_script
from slotwise.providers.command.settings import CommandSettings
from slotwise.providers.protocol import OverQuotaError, PoolContext, RefusedError, StillIdle, UnavailableError
from slotwise.providers.single_jobs import JOB_ID, SOLD_OUT_SECONDS, Listing, SingleJobs, pool_label

log = structlog.get_logger()

MOST_AT_ONCE = 64
"""This many runs of one script go side by side. Each may be a cloud's client, of 100 MB or so."""
LAG_SECONDS = 60
"""A cloud may take this long to list a new machine. A shorter `timeout` shortens it."""
NOTE = "jobs"
"""The journal's note of the jobs that are asked for and not yet listed, and of those to be stopped."""
_LINE = re.compile(r"(\w[\w.-]*)(?:\s+(pending|running|stopping))?", re.ASCII)


@dataclass(slots=True)
class _Record:
    """What is known of one job. Its times are monotonic."""

    state: JobState | None = None
    """This is what `list` last said, or None if it has never shown the job."""
    since: float = 0
    """This is when `list` first said so."""
    call: Call | None = None
    """This is the `start` or `stop` that is under way. A job has one at a time."""
    expected_until: float = -math.inf
    """Until then, a job that `list` has never shown may still turn up."""
    stop_at: float = math.inf
    """This is when `stop` is next due. It is finite for a job that is to go."""
    failure: str = ""
    had_no_room: bool = False

    @property
    def is_leaving(self) -> bool:
        return self.stop_at < math.inf


class CommandEngine:
    lag_seconds = 0  # Each start holds its slot while it is looked for, so others need not wait for it.

    def __init__(self, settings: CommandSettings, context: PoolContext) -> None:
        self._settings, self._context, self._clock = settings, context, context.clock
        # All prefixes are equally long, so none begins with another.
        self._prefix = f"slotwise-{context.owner}-{hashlib.sha256(context.pool.encode()).hexdigest()[:8]}-"
        self._secrets: set[str] = set()
        self._signals: list[Call] = []
        self._no_room = ""
        self._no_room_until = -math.inf

    def listing(self) -> Listing:
        # Scripts' ends are noted first, since a listing that began before one says nothing of its effect.
        asked, records = self._clock.monotonic(), self._records
        for job, record in records.items():
            if record.call and record.call.process.poll() is not None:
                self._note_end(job, record, record.call)
        listed = self._list()
        for job, state in listed.items():
            record = records.setdefault(job, _Record())
            if record.state is not state:
                record.state, record.since = state, asked
            if state is JobState.STOPPING and not record.is_leaving:
                record.stop_at = asked + self._settings.timeout
        jobs = tuple(_job(job, record, job in listed, asked) for job, record in records.items())
        for ended in (each.id for each in jobs if each.state is JobState.ENDED):
            del records[ended]
        long_ago = asked - SOLD_OUT_SECONDS
        held = [job for job, r in records.items() if r.state is JobState.PENDING and r.since < long_ago]
        failures = [f"Job {job}: {record.failure}" for job, record in records.items() if record.failure]
        return Listing(
            jobs,
            sold_out=f"`list` has shown job {held[0]} as pending for over a minute" if held else "",
            warnings=tuple(failures[-3:]),  # Fifty machines mostly fail in one way.
            must_be_watched=bool(records),
        )

    def start(self, launch: Launch, tag: str) -> None:
        if self._clock.monotonic() < self._no_room_until:
            self._no_room_until = -math.inf
            raise OverQuotaError(f"There is no room now: {self._no_room}")
        if self._under_way("start") >= MOST_AT_ONCE:
            return  # A later tick asks again, if the job is still wanted.
        # The name fits in a host name's 63 characters.
        job, size = f"{self._prefix}{pool_label(self._context.pool)[:20]}-{tag}", launch.size
        variables = {
            JOB_ID: job,
            "SLOTWISE_CPUS": str(math.ceil(size.cpus)),
            "SLOTWISE_MEMORY_MB": str(math.ceil(size.memory / MB)) if size.memory else "",
            "SLOTWISE_GPUS": str(size.gpus),
        }
        self._secrets.update(launch.secrets.values())
        record = self._records[job] = _Record()
        self._save()
        record.call = self._call("start", variables, worker_script(job, launch))

    def withdraw(self, jobs: Sequence[str]) -> None:
        # Only `list` can say that a job has no worker yet. One that it has not shown may have a busy one.
        if waiting := [job for job in jobs if self._records[job].state is JobState.PENDING]:
            listed = self._list()
            self.stop([job for job in waiting if listed.get(job) is JobState.PENDING])

    def stop(self, jobs: Sequence[str]) -> None:
        for job in jobs:
            self._records[job].stop_at = -math.inf
        self.tidy()

    def signal(self, job: str) -> bool:
        if len(self._signals) >= MOST_AT_ONCE:
            self.await_signals()
        if self._settings.signal:
            self._signals.append(self._call("signal", {JOB_ID: job}))
        return self._settings.takes_signal

    def await_signals(self) -> None:
        while self._signals:
            if failure := self._signals.pop().failure(self._secrets):
                log.warning("a script failed", pool=self._context.pool, problem=failure)

    def tidy(self) -> bool:
        self._save()
        now = self._clock.monotonic()
        due = [job for job, record in self._records.items() if record.stop_at <= now and not record.call]
        # Those that have waited longest go first, so that stops which keep failing hold up no others.
        due.sort(key=lambda job: self._records[job].stop_at)
        for job in due[: MOST_AT_ONCE - self._under_way("stop")]:
            self._records[job].call = self._call("stop", {JOB_ID: job})
        return bool(due)

    def check(self) -> list[str]:
        others = ["start", "stop", *(["signal"] if self._settings.signal else [])]
        for script in others:
            program = self._settings.words(script)[0]
            if not shutil.which(self._settings.folder / program if os.sep in program else program):
                raise RefusedError(f"`{script}` cannot be run: {program} is missing, or needs `chmod +x`.")
        self._list()
        return [
            "`list` runs, and its output can be read",
            f"the scripts to {', '.join(others)} are executable",
        ]

    @cached_property
    def _records(self) -> dict[str, _Record]:
        """The jobs, oldest first. An earlier controller's `start` may run for a whole `timeout` yet."""
        until = self._clock.monotonic() + self._settings.timeout + self._lag
        return {
            job: _Record(
                state=JobState.RUNNING if was_listed else None,
                expected_until=until,
                stop_at=-math.inf if is_leaving else math.inf,
            )
            for job, (was_listed, is_leaving) in json.loads(self._context.journal.get(NOTE) or "{}").items()
        }

    def _save(self) -> None:
        note = {
            j: (bool(r.state), r.is_leaving) for j, r in self._records.items() if r.is_leaving or not r.state
        }
        journal, text = self._context.journal, json.dumps(note) if note else None
        if text == journal.get(NOTE):
            return
        if text:
            journal.put(NOTE, text)
        else:
            journal.delete(NOTE)

    @property
    def _lag(self) -> float:
        return min(LAG_SECONDS, self._settings.timeout)

    def _note_end(self, job: str, record: _Record, call: Call) -> None:
        now, failure = self._clock.monotonic(), call.failure(self._secrets)
        if call.script == "stop":
            # A job that is on its way out is given time. Any other is stopped again if it is still listed.
            record.stop_at = now + (self._settings.timeout if record.state is JobState.STOPPING else 0)
        elif call.process.returncode == os.EX_TEMPFAIL:
            self._no_room, self._no_room_until = failure, now + LAG_SECONDS
            record.had_no_room, failure = True, ""
        else:
            record.expected_until = now + self._lag
        if failure and failure != record.failure:
            log.warning("a script failed", pool=self._context.pool, job=job, problem=failure)
        record.call, record.failure = None, failure

    def _list(self) -> dict[str, JobState]:
        call, listed = self._call("list", {}), {}
        if failure := call.failure(self._secrets):
            raise UnavailableError(failure)
        for line in filter(None, map(str.strip, call.output().splitlines())):
            if not (match := _LINE.fullmatch(line)):
                raise UnavailableError(
                    f"`list` printed {clipped(safe_to_show(line, self._secrets), 200)!r}. "
                    "Each line must be a name, and optionally `pending`, `running` or `stopping`."
                )
            if match[1].startswith(self._prefix):
                listed[match[1]] = JobState(match[2] or "running")
        return listed

    def _under_way(self, script: str) -> int:
        return sum(record.call.script == script for record in self._records.values() if record.call)

    def _call(self, script: str, variables: dict[str, str], given: str = "") -> Call:
        return Call(self._settings, script, {"SLOTWISE_JOB_PREFIX": self._prefix, **variables}, given)


def _job(job: str, record: _Record, is_listed: bool, asked: float) -> Job:
    """Returns how a job stands after a listing that began at `asked`."""
    if is_listed or record.call or (record.state is None and asked < record.expected_until):
        state = JobState.STOPPING if record.is_leaving else record.state or JobState.PENDING
        return Job(job, state, detail=record.failure)
    if record.is_leaving or record.had_no_room:
        return Job(job, JobState.ENDED, Ending.EXITED)
    if record.state:
        return Job(job, JobState.ENDED, Ending.EXITED, record.failure or "`list` no longer shows it.")
    return Job(job, JobState.ENDED, Ending.CANNOT_START, record.failure or "`list` never showed it.")


class CommandProvider(SingleJobs):
    _engine: CommandEngine

    def resize(self, slots: int, stop: Sequence[str], still_idle: StillIdle) -> list[str]:
        # Signals go side by side, and must have arrived before the last check that their workers are idle.
        self._engine.await_signals()
        return super().resize(slots, stop, still_idle)


def command_provider(settings: CommandSettings, context: PoolContext) -> SingleJobs:
    return CommandProvider(CommandEngine(settings, context), context)
