"""Turns readings into the record of what each application used, for the report and for replays."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from math import inf

from slotwise.model.applications import ApplicationRecord, Burst, ExecutorRecord, FirstJob, JobStretch
from slotwise.model.resources import CPU, Resources
from slotwise.model.workers import Member
from slotwise.store.applications import ApplicationLedger
from slotwise.workloads.spark.habits import Habits, Rhythm
from slotwise.workloads.spark.holds import SHORTEST_HOLD
from slotwise.workloads.spark.reading import Allocation, Application, millicpus

_SAVE_SECONDS = 30
"""What a crash can lose of the time of executors that run on."""
_SHORTEST_STRETCH = 10
"""Seconds. After that a stretch ends when its jobs grow or shrink twofold, to record their shape."""
_MOST_WANTED = 10_000
"""Of one application. No pool grants more, and a target may be any number."""


@dataclass(slots=True)
class _Followed:
    record: ApplicationRecord
    seen_from_start: bool
    wanted: deque[float] = field(default_factory=deque)
    """Since when each executor that it lacks has been wanted, oldest first."""
    executors: dict[str, tuple[ExecutorRecord, str]] = field(default_factory=dict)
    """The live ones, each with its worker."""
    stretch: JobStretch | None = None
    rhythm: Rhythm = field(default_factory=Rhythm)
    last_job: tuple[float, int, int] | None = None
    """If a job ran at the last reading: when that was, and the millicpus that it used and could have used."""


class Usage:
    """`follow` only remembers, and `save` writes."""

    def __init__(self, ledger: ApplicationLedger, habits: Habits) -> None:
        self._ledger, self._habits = ledger, habits
        self._followed: dict[str, _Followed] = {}
        self._unwritten: list[tuple[ApplicationRecord, ExecutorRecord | JobStretch | None]] = []
        self._watching_since: float | None = None
        self._saved = 0.0
        self._has_news = False

    def follow(
        self,
        applications: Sequence[Application],
        member_of: Callable[[str], Member | None],
        largest_worker: Resources,
        now: float,
    ) -> None:
        self._watching_since = self._watching_since or now
        before, self._followed = self._followed, {}
        for app in applications:
            followed = self._followed[app.id] = before.get(app.id) or self._begin(app, now)
            followed.record.until = now
            followed.record.allocation = app.allocation.name.lower()
            followed.record.has_shuffle_service = app.has_shuffle_service
            followed.record.migrates = app.migrates
            if app.is_known:
                self._follow_executors(followed, app, member_of, now)
            self._follow_jobs(followed, app, largest_worker, now)
        for id in before.keys() - self._followed.keys():
            self._end(before[id], now)
        self._habits.rhythms = {id: followed.rhythm for id, followed in self._followed.items()}

    def save(self, now: float, *, everything: bool = False) -> None:
        """Needs the store's lock."""
        if everything or self._has_news or abs(now - self._saved) >= _SAVE_SECONDS:
            self._saved, self._has_news = now, False
            for followed in self._followed.values():
                self._unwritten += zip(repeat(followed.record), _parts(followed))
        for record, part in self._unwritten:
            self._ledger.write(record, part)
        self._unwritten.clear()

    def _begin(self, app: Application, now: float) -> _Followed:
        assert self._watching_since is not None
        is_new = app.started >= self._watching_since and app.allocation is not Allocation.DRIVER
        record = ApplicationRecord(
            app.id, app.name, app.user, since=app.started if is_new else now, until=now
        )
        self._has_news = True
        return _Followed(record, seen_from_start=is_new)

    def _follow_executors(
        self, followed: _Followed, app: Application, member_of: Callable[[str], Member | None], now: float
    ) -> None:
        for executor in app.executors:
            if executor.alive and executor.id not in followed.executors:
                wanted = followed.wanted.popleft() if followed.wanted else now
                new = ExecutorRecord(
                    executor.id, executor.size.millicpus, executor.size.memory, wanted, now, now
                )
                followed.executors[executor.id] = new, executor.worker
            if executor.id not in followed.executors:
                continue
            record, worker = followed.executors[executor.id]
            record.until, record.shuffle_seconds = now, executor.shuffle_seconds
            record.has_cached_data |= executor.has_cached_data
            if record.pool is None and (member := member_of(worker)):
                record.pool, record.price = member.pool, member.price
                record.share = _share(executor.size, member.size)
            if not executor.alive:
                record.lost_its_worker = record.pool is not None and member_of(worker) is None
                self._unwritten.append((followed.record, followed.executors.pop(executor.id)[0]))
        lacking = min(
            _MOST_WANTED, max(sum(d.count for d in each) for each in (app.wants, app.backlog or ()))
        )
        followed.wanted.extend([now] * (lacking - len(followed.wanted)))
        while len(followed.wanted) > lacking:
            followed.wanted.pop()

    def _follow_jobs(
        self, followed: _Followed, app: Application, largest_worker: Resources, now: float
    ) -> None:
        record, rhythm, was_running = followed.record, followed.rhythm, followed.last_job is not None
        if not was_running and rhythm.bursts and rhythm.is_resting(now):
            self._note_first_jobs(followed)
        self._credit(followed, now)
        if not app.runs_job:
            return
        used = sum(each.size.millicpus for each in app.executors if each.alive and each.idle_since is None)
        usable = used + millicpus(app.wants if app.backlog is None else app.backlog, largest_worker)
        followed.last_job = now, used, usable
        rhythm.follow(usable, 0, now, was_running=was_running)
        if followed.seen_from_start and record.first_job is None:
            record.first_job = now
        if (stretch := followed.stretch) and _goes_on(stretch, app, usable, now):
            stretch.least_seconds, stretch.until = stretch.least_seconds + now - stretch.until, now
        else:
            self._unwritten += [(record, stretch)] if stretch else []
            followed.stretch = JobStretch(now, now, app.needs_shuffle)

    def _credit(self, followed: _Followed, now: float) -> None:
        """What the last reading showed of a job is taken to have held until now."""
        if followed.last_job and (stretch := followed.stretch):
            (since, used, usable), followed.last_job = followed.last_job, None
            seconds = max(0, now - since)
            stretch.until = now
            stretch.core_seconds += seconds * used / CPU
            stretch.least_seconds += seconds * used / usable if usable else seconds
            followed.rhythm.follow(usable, seconds * used / CPU, now, was_running=True)

    def _note_first_jobs(self, followed: _Followed) -> None:
        record = followed.record
        if followed.seen_from_start and record.first_job_millicpus is None:
            burst = next(iter(followed.rhythm.bursts), Burst(0, 0))
            record.first_job_millicpus, record.first_job_core_seconds = burst
            delay = inf if record.first_job is None else record.first_job - record.since
            self._habits.remember(FirstJob(record.name, record.since, delay, burst))

    def _end(self, followed: _Followed, now: float) -> None:
        record = followed.record
        record.until = now
        for executor, _ in followed.executors.values():
            executor.until = now
        self._credit(followed, now)
        self._note_first_jobs(followed)
        self._unwritten += zip(repeat(record), _parts(followed))


def _goes_on(stretch: JobStretch, app: Application, usable: int, now: float) -> bool:
    if now - stretch.until > SHORTEST_HOLD or app.needs_shuffle > stretch.needs_shuffle:
        return False
    if stretch.until - stretch.since < _SHORTEST_STRETCH or not stretch.core_seconds:
        return True
    return 1 / 2 <= usable / CPU * stretch.least_seconds / stretch.core_seconds <= 2


def _parts(followed: _Followed) -> Iterable[ExecutorRecord | JobStretch | None]:
    return [followed.stretch, *(record for record, _ in followed.executors.values())]


def _share(executor: Resources, worker: Resources) -> float:
    """By the scarcer of its CPUs and its memory: the part of the worker that no other can have."""
    return 1 / max(1, worker.how_many(executor)) if executor.millicpus else 0
