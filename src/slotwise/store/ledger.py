"""Records each step in a task's life with its event, and reads back what is unfinished."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from slotwise.model.calls import RESULT_STREAM
from slotwise.model.events import Event
from slotwise.model.files import Aside
from slotwise.model.resources import Resources
from slotwise.model.tasks import Command, Outcome, Progress, Request, Status
from slotwise.scheduling.entries import FRESH, Entry
from slotwise.store.batches import OPEN_BATCHES, as_json, decode_gates, stored_requests
from slotwise.store.calls import write_result
from slotwise.store.database import Store
from slotwise.store.outbox import add_to_outbox

_ENDINGS = {
    Status.SUCCEEDED: Event.TASK_SUCCEEDED,
    Status.FAILED: Event.TASK_FAILED,
    Status.CANCELLED: Event.TASK_CANCELLED,
    Status.SKIPPED: Event.TASK_SKIPPED,
}
_decode_command = msgspec.json.Decoder(Command).decode


_UNFINISHED = "FROM tasks WHERE {} AND finished IS NULL"
_ENTRIES = f"SELECT id, request, priority {_UNFINISHED} ORDER BY id"
# Read apart, since there may be millions of tasks that have none of these, and each column takes its time.
_PARTICULARS = f"""
    SELECT id, member_of, progress, (SELECT count(*) FROM attempts WHERE task = id), input_size,
        not_before, cancelled, tries, iif(blocked, awaits, NULL), inputs IS NOT NULL AND input_size IS NULL
    {_UNFINISHED} AND (
        coalesce(member_of, progress, input_size, not_before, cancelled, awaits, inputs) IS NOT NULL
        OR tries OR id IN (SELECT task FROM attempts)
    ) ORDER BY id
"""


@dataclass(frozen=True, slots=True)
class Restored:
    entries: list[Entry] = field(default_factory=list)
    """The entries are in the order of their ids within each batch."""
    awaits: dict[Entry, tuple[int, ...]] = field(default_factory=dict)
    unmeasured: list[int] = field(default_factory=list)
    """These tasks have inputs whose size is not known yet."""


@dataclass(frozen=True, slots=True)
class OpenAssignment:
    key: int
    task: int
    worker: str
    given: Resources
    time: float
    started: float | None


class Order(NamedTuple):
    """What is read of a task when it is assigned."""

    command: Command
    inputs: tuple[str, ...]
    run_file: str | None
    basis: int
    follows_others: bool
    """This says whether the task comes after others of its own batch."""
    environment: str | None
    """This is the digest of the caller's environment."""


class Ledger:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.pushes = False
        """Finished tasks also go to the outbox."""
        self.last_ending = last_ending(store)

    def unfinished(self) -> Restored:
        restored = Restored()
        for (batch,) in list(
            self._store.rows(f"SELECT id FROM batches WHERE accepted AND id IN ({OPEN_BATCHES})")
        ):
            self._restore(restored, batch, stored_requests(self._store, batch), "batch = ?", batch)
        return restored

    def unfinished_among(self, ids: list[int], batch: int, requests: Mapping[int, Request]) -> Restored:
        restored = Restored()
        self._restore(restored, batch, requests, "id IN (SELECT value FROM json_each(?))", as_json(ids))
        return restored

    def _restore(
        self, into: Restored, batch: int, requests: Mapping[int, Request], condition: str, parameter: object
    ) -> None:
        (parent,) = self._store.row("SELECT parent FROM batches WHERE id = ?", batch)
        entries = {
            id: Entry(id, requests[request], priority, batch, parent)
            for id, request, priority in self._store.rows(_ENTRIES.format(condition), parameter)
        }
        into.entries.extend(entries.values())
        for row in self._store.rows(_PARTICULARS.format(condition), parameter):
            id, member_of, progress, attempts, size, due, cancelled, tries, awaits, is_unmeasured = row
            entry = entries[id]
            entry.member_of, entry.attempts, entry.tries = decode_gates(member_of), attempts, tries
            entry.progress = msgspec.json.decode(progress, type=Progress) if progress else FRESH
            entry.input_size, entry.not_before, entry.cancelled = size, due or 0, cancelled or ""
            if awaits:
                into.awaits[entry] = decode_gates(awaits)
            if is_unmeasured:
                into.unmeasured.append(id)

    def fail_fast_batches(self) -> set[int]:
        return {
            id
            for (id,) in self._store.rows(
                f"SELECT id FROM batches WHERE fail_fast AND id IN ({OPEN_BATCHES})"
            )
        }

    def assignments(self) -> list[OpenAssignment]:
        rows = self._store.rows(
            "SELECT key, task, worker, given, time,"
            " (SELECT start FROM attempts WHERE attempts.task = assignments.task AND complete IS NULL)"
            " FROM assignments ORDER BY key"
        )
        return [
            OpenAssignment(key, task, worker, msgspec.json.decode(given, type=Resources), time, started)
            for key, task, worker, given, time, started in rows
        ]

    def command(self, task: int) -> Command:
        return _decode_command(self._store.row("SELECT command FROM tasks WHERE id = ?", task)[0])

    def order(self, task: int) -> Order:
        command, inputs, run_file, basis, awaits, environment = self._store.row(
            "SELECT command, inputs, run_file, basis, awaits, environment"
            " FROM tasks JOIN batches ON batches.id = batch WHERE tasks.id = ?",
            task,
        )
        patterns = tuple(msgspec.json.decode(inputs)) if inputs else ()
        return Order(
            _decode_command(command),
            patterns,
            run_file,
            basis,
            max(decode_gates(awaits), default=-1) >= 0,
            environment,
        )

    def inputs(self, task: int) -> list[str]:
        """Returns the task's input patterns, or none if the task has been deleted."""
        found = self._store.row("SELECT inputs FROM tasks WHERE id = ?", task)
        return msgspec.json.decode(found[0], type=list[str]) if found else []

    def learned(self, topic: str) -> dict[str, bytes]:
        return dict(
            self._store.rows("SELECT kind, summary FROM learned WHERE topic = ? ORDER BY updated", topic)
        )

    def learn(self, topic: str, summaries: Mapping[str, bytes], now: float) -> None:
        if summaries:
            self._store.write_many(
                "INSERT OR REPLACE INTO learned VALUES (?, ?, ?, ?)",
                [(topic, kind, summary, now) for kind, summary in summaries.items()],
            )

    def unblocked(self, entry: Entry) -> None:
        self._update(entry, blocked=0, input_size=entry.input_size)

    def prioritised(self, entry: Entry, now: float) -> None:
        status = _waiting_status(entry) if entry.started is None else Status.RUNNING.value
        self._update(entry, priority=entry.priority, status=status)
        if entry.started is None:
            self._store.emit(Event.TASK_PRIORITISED, entry.id, now, str(entry.priority))

    def cancelling(self, entry: Entry) -> None:
        self._update(entry, cancelled=entry.cancelled)

    def assigned(self, key: int, task: int, worker: str, given: Resources, now: float) -> None:
        self._store.insert("assignments", key=key, task=task, worker=worker, given=as_json(given), time=now)

    def unassigned(self, key: int) -> None:
        self._store.write("DELETE FROM assignments WHERE key = ?", key)

    def started(self, entry: Entry, pool: str, when: float) -> None:
        assert entry.given is not None
        store, id, number, given = self._store, entry.id, entry.attempts, entry.given._asdict()
        store.insert("attempts", task=id, attempt=number, worker=entry.worker, pool=pool, start=when, **given)
        self._update(entry, status=Status.RUNNING.value)
        store.emit(Event.TASK_STARTED, id, when)
        store.emit(Event.ATTEMPT_STARTED, f"{id}.{number}", when)

    def grew(self, key: int, entry: Entry) -> None:
        assert entry.given is not None
        self._store.write(
            "UPDATE attempts SET grown_from = coalesce(grown_from, memory), memory = ?"
            " WHERE task = ? AND attempt = ?",
            entry.given.memory,
            entry.id,
            entry.attempts,
        )
        self._store.write("UPDATE assignments SET given = ? WHERE key = ?", as_json(entry.given), key)
        self.progressed(entry)

    def progressed(self, entry: Entry) -> None:
        self._update(entry, progress=as_json(entry.progress))

    def output(self, entry: Entry, stream: int, position: int, data: bytes, limit: int) -> None:
        """Stores a piece of output. An empty one says that the stream was dropped up to `position`."""
        if stream == RESULT_STREAM:
            if data:
                write_result(self._store, entry.id, entry.attempts, position, data)
            return
        store, where, end = self._store, (entry.id, entry.attempts, stream), position + len(data)
        if not data:
            store.write("INSERT OR IGNORE INTO output VALUES (NULL, ?, ?, ?, ?, x'')", *where, position)
            # Only the furthest matters, and room is short.
            earlier = "task = ? AND attempt = ? AND stream = ? AND position < ? AND length(data) = 0"
            store.write(f"DELETE FROM output WHERE {earlier}", *where, position)
            return
        store.write("INSERT OR REPLACE INTO output VALUES (NULL, ?, ?, ?, ?, ?)", *where, position, data)
        if end > limit:
            # What was sent so that it could be followed goes once it is neither head nor tail.
            cut = end - (limit - limit // 2)
            middle = "task = ?1 AND attempt = ?2 AND stream = ?3 AND position >= ?4 AND position < ?5"
            store.write(
                "INSERT OR REPLACE INTO output"
                " SELECT number, task, attempt, stream, ?5, substr(data, ?5 - position + 1)"
                f" FROM output WHERE {middle} AND position + length(data) > ?5",
                *where,
                limit // 2,
                cut,
            )
            store.write(f"DELETE FROM output WHERE {middle}", *where, limit // 2, cut)

    def ended(self, entry: Entry, outcome: Outcome, when: float, aside: tuple[Aside, ...] = ()) -> None:
        cause = outcome.cause and outcome.cause.value
        self._store.update(
            "attempts",
            {"task": entry.id, "attempt": entry.attempts},
            complete=when,
            exit=outcome.exit_status,
            cause=cause,
            run_time=outcome.run_time,
            peak_memory=outcome.peak_memory,
            cpu_time=outcome.cpu_time,
            evidence=outcome.evidence or None,
            aside=as_json(aside),
        )
        self._store.emit(Event.ATTEMPT_ENDED, f"{entry.id}.{entry.attempts}", when, cause)

    def retried(self, entry: Entry, reason: str, now: float) -> None:
        self._update(entry, status=_waiting_status(entry), tries=entry.tries, reason=reason)
        self._update(entry, progress=as_json(entry.progress), not_before=entry.not_before)
        self._store.emit(Event.TASK_RETRIED, entry.id, now, reason)

    def finished(
        self, entry: Entry, status: Status, reason: str, now: float, blamed: int | None = None
    ) -> None:
        self.last_ending += 1
        self._update(
            entry,
            status=status.value,
            finished=now,
            ending=self.last_ending,
            tries=entry.tries,
            reason=reason or None,
            blamed=blamed,
        )
        self._store.emit(_ENDINGS[status], entry.id, now, reason or None)
        if self.pushes:
            add_to_outbox(self._store, entry.id)

    def kept(self, task: int, now: float) -> None:
        """Ends a task that has just been stored, because an earlier success stands for it."""
        self.last_ending += 1
        ending = {"status": Status.SUCCEEDED.value, "finished": now, "ending": self.last_ending}
        self._store.update("tasks", {"id": task}, **ending, reason="an earlier run's result is up to date")
        self._store.emit(Event.TASK_KEPT, task, now)

    def _update(self, entry: Entry, **columns: object) -> None:
        self._store.update("tasks", {"id": entry.id}, **columns)


def last_ending(store: Store) -> int:
    """Returns the number of the latest ending. `meta` has it even once retention has taken that task."""
    (latest,) = store.row("SELECT max(ending) FROM tasks WHERE ending IS NOT NULL")
    return int(max(latest or 0, store.get("last_ending", 0)))


def _waiting_status(entry: Entry) -> str:
    return (Status.WAITING if entry.priority >= 1 else Status.HELD).value
