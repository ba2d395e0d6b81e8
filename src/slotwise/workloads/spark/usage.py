"""Turns readings into the record of what each application used, for the report and for replays."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import repeat

from slotwise.model.applications import ApplicationRecord, ExecutorRecord, FirstJob, JobStretch
from slotwise.model.resources import Resources
from slotwise.model.workers import Member
from slotwise.store.applications import ApplicationLedger
from slotwise.workloads.spark.head_start import HeadStart
from slotwise.workloads.spark.holds import SHORTEST_HOLD
from slotwise.workloads.spark.reading import Allocation, Application, millicpus

_SAVE_SECONDS = 30
"""What a crash can lose of the time of executors that run on."""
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


class Usage:
    """`follow` only remembers, and `save` writes."""

    def __init__(self, ledger: ApplicationLedger, head_start: HeadStart) -> None:
        self._ledger, self._head_start = ledger, head_start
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
        record, stretch = followed.record, followed.stretch
        if not app.runs_job:
            return
        if stretch and now - stretch.until <= SHORTEST_HOLD and stretch.needs_shuffle >= app.needs_shuffle:
            stretch.until = now
        else:
            if stretch:
                self._unwritten.append((record, stretch))
            followed.stretch = JobStretch(now, now, app.needs_shuffle)
        if followed.seen_from_start and record.first_job_millicpus is None and app.backlog is not None:
            record.first_job = now
            record.first_job_millicpus = app.held_millicpus + millicpus(app.backlog, largest_worker)
            self._head_start.history.append(
                FirstJob(app.name, now - record.since, record.first_job_millicpus)
            )

    def _end(self, followed: _Followed, now: float) -> None:
        record = followed.record
        record.until = now
        for executor, _ in followed.executors.values():
            executor.until = now
        if followed.seen_from_start and followed.stretch is None:
            record.first_job_millicpus = 0
            self._head_start.history.append(FirstJob(record.name, float("inf"), 0))
        self._unwritten += zip(repeat(record), _parts(followed))


def _parts(followed: _Followed) -> Iterable[ExecutorRecord | JobStretch | None]:
    return [followed.stretch, *(record for record, _ in followed.executors.values())]


def _share(executor: Resources, worker: Resources) -> float:
    """By the scarcer of its CPUs and its memory: the part of the worker that no other can have."""
    return 1 / max(1, worker.how_many(executor)) if executor.millicpus else 0
