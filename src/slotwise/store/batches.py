"""Writes and finds batches."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from functools import cache, partial
from itertools import chain

import msgspec

from slotwise.model.errors import InputError
from slotwise.model.events import Event
from slotwise.model.tasks import Progress, Request, Status, Submission, TaskSpec
from slotwise.store.calls import PIECE, delete_pickles, input_parts, write_inputs
from slotwise.store.database import Row, Store

PART = 2000
"""Tasks handled at a time, so that the service goes on while a large batch comes or goes."""
OPEN_BATCHES = "SELECT batch FROM tallies WHERE count AND status IN ('waiting', 'held', 'running')"
_NAME, _STATUS, _ID = 2, 3, 13  # In a task's row.
_GATES = msgspec.json.Decoder(tuple[int, ...])
_encode = msgspec.json.Encoder().encode

# These two halve the time that a task's row takes: sqlite3 is slow to start a statement, and to bind None.
_ROWS_A_STATEMENT = 50
_NONE, _OR_NULL = -1, "nullif(?, -1)"
_MOVE_TASK = f"""
    UPDATE tasks SET batch = ?, request = ?, name = ?, status = iif(status IN ('waiting', 'held'), ?, status),
        priority = ?, blocked = ?, basis = ?, command = ?,
        each_values = {_OR_NULL}, inputs = {_OR_NULL}, member_of = {_OR_NULL}, awaits = {_OR_NULL}
    WHERE id = ?
"""


@dataclass(frozen=True, slots=True)
class Origin:
    """Who submitted a batch, by which a repeated submission is recognised."""

    key: str | None = None
    digest: str | None = None
    parent: int | None = None
    parent_attempt: int | None = None
    run_file: str | None = None
    transient: bool = False
    client: str | None = None
    seed: str | None = None
    environment: str | None = None
    """The digest of the caller's environment."""


@dataclass(frozen=True, slots=True)
class Inheritance:
    """What a resumed run takes over from the last one, by position in the new submission."""

    kept: Mapping[int, int] = field(default_factory=dict)
    """The ids of tasks that move to the new batch as they stand."""
    reached: Mapping[int, Progress] = field(default_factory=dict)
    done: Mapping[int, int] = field(default_factory=dict)
    """The ids of the successes that are up to date."""


def as_json(value: object) -> str | None:
    return _json(value) if value else None


def _json(value: object) -> str:
    return _encode(value).decode()


def decode_gates(stored: str | None) -> tuple[int, ...]:
    return _GATES.decode(stored) if stored else ()


def stored_requests(store: Store, batch: int) -> dict[int, Request]:
    rows = store.rows("SELECT id, body FROM requests WHERE batch = ?", batch)
    return {id: msgspec.json.decode(body, type=Request) for id, body in rows}


def store_requests(store: Store, batch: int, requests: Iterable[Request]) -> dict[Request, int]:
    """Returns their ids. The caller commits before any other is stored."""
    ids = {request: id for id, request in enumerate(dict.fromkeys(requests), _next_id(store, "requests"))}
    rows: list[Row] = [(id, batch, as_json(request)) for request, id in ids.items()]
    store.write_essential("INSERT INTO requests VALUES (?, ?, ?)", rows)
    return ids


class BatchWriter:
    """Writes one batch: `begin`, then each of `steps`. The caller commits."""

    def __init__(self, store: Store, submission: Submission, now: float, inherited: Inheritance) -> None:
        self._store, self._submission, self._now, self._inherited = store, submission, now, inherited
        self._requests: dict[Request, int] = {}
        self.batch = 0
        self.first_id = 0
        self.done: list[int] = []
        """The new tasks that need not run, since an earlier success is up to date."""

    @property
    def ids(self) -> range:
        return range(self.first_id, self.first_id + len(self._submission.tasks) - len(self._inherited.kept))

    def begin(self, origin: Origin) -> None:
        store, submission = self._store, self._submission
        self.batch, self.first_id = _next_id(store, "batches"), store.get("last_task", 0) + 1
        store.put("last_task", self.ids.stop - 1)
        store.write_essential(
            "INSERT INTO batches (id, source, submitted, fail_fast,"
            " key, digest, parent, parent_attempt, run_file, transient, client, seed, environment)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [(self.batch, submission.source, self._now, submission.fail_fast, *astuple(origin))],
        )
        needed = {*submission.objects, *filter(None, [origin.environment])}
        store.write_many("INSERT INTO batch_objects VALUES (?, ?)", [(self.batch, each) for each in needed])
        self._requests = store_requests(store, self.batch, (task.request for task in submission.tasks))

    @property
    def is_small(self) -> bool:
        return len(self._submission.tasks) <= PART and sum(map(len, self._submission.pickles)) <= PIECE

    def steps(self) -> Iterator[Callable[[], None]]:
        """Yields steps that each write a part. The last accepts the batch. Making them needs no lock."""
        for rows in input_parts(self.batch, self._submission.pickles):
            yield partial(write_inputs, self._store, rows)
        for part in self._parts():
            yield partial(self._write, *part)
        yield partial(self._store.write, "UPDATE batches SET accepted = 1 WHERE id = ?", self.batch)

    def _parts(self) -> Iterator[tuple[list[Row], list[Row], list[Row]]]:
        """Yields the rows of new tasks, of kept tasks, and of their claims."""
        tasks, kept, id = self._submission.tasks, self._inherited.kept, self.first_id
        all_reached = self._inherited.reached
        for start in range(0, len(tasks), PART):
            new: list[Row] = []
            moved: list[Row] = []
            claims: list[Row] = []
            for position, task in enumerate(tasks[start : start + PART], start):
                if task.claims:
                    claims += ((kept.get(position, id), *claim) for claim in task.claims)
                if position in kept:
                    moved.append((*self._row(task), kept[position]))
                else:
                    size = _NONE if task.input_size is None else task.input_size
                    reached = _json(all_reached[position]) if position in all_reached else _NONE
                    new.append((*self._row(task), size, id, reached, self._now))
                    if position in self._inherited.done:
                        self.done.append(id)
                    id += 1
            yield new, moved, claims

    def _write(self, new: list[Row], moved: list[Row], claims: list[Row]) -> None:
        for start in range(0, len(new), _ROWS_A_STATEMENT):
            rows = new[start : start + _ROWS_A_STATEMENT]
            self._store.write_essential(_insert_tasks(len(rows)), [list(chain.from_iterable(rows))])
        count_new(self._store, self.batch, Counter((row[_NAME], row[_STATUS]) for row in new))
        self._store.write_many(_MOVE_TASK, moved)
        self._store.write_many("DELETE FROM claims WHERE task = ?", [row[-1:] for row in moved])
        self._store.write_many("INSERT INTO claims VALUES (?, ?, ?)", claims)
        if new:
            self._store.write(
                "INSERT INTO events (time, entity, id, event) SELECT submitted, ?, id, ? FROM tasks"
                " WHERE id BETWEEN ? AND ?",
                *Event.TASK_SUBMITTED.value[:2],
                new[0][_ID],
                new[-1][_ID],
            )

    def write_whole(self, origin: Origin) -> None:
        self.begin(origin)
        for step in self.steps():
            step()

    def _row(self, task: TaskSpec) -> Row:
        return (
            self.batch,
            self._requests[task.request],
            task.request.kind,
            "waiting" if task.priority >= 1 else "held",
            task.priority,
            1 if task.awaits else 0,
            task.basis,
            _json(task.command),
            _json(task.each) if task.each else _NONE,
            _json(task.inputs) if task.inputs else _NONE,
            _json(task.member_of) if task.member_of else _NONE,
            _json(task.awaits) if task.awaits else _NONE,
        )


@cache
def _insert_tasks(count: int) -> str:
    row = f"(?, ?, ?, ?, ?, ?, ?, ?, {', '.join([_OR_NULL] * 5)}, ?, {_OR_NULL}, ?)"
    return (
        "INSERT INTO tasks (batch, request, name, status, priority, blocked, basis, command, each_values,"
        f" inputs, member_of, awaits, input_size, id, progress, submitted) VALUES {', '.join([row] * count)}"
    )


def count_new(store: Store, batch: int, counts: Mapping[tuple[str, str], int]) -> None:
    """Adds tasks just inserted to the tallies, by kind and status. Triggers see to later changes."""
    added = "DO UPDATE SET count = count + excluded.count"
    totals: Counter[str] = Counter()
    for (_, status), count in counts.items():
        totals[status] += count
    store.write_essential(
        f"INSERT INTO tallies VALUES (?, ?, ?) ON CONFLICT (batch, status) {added}",
        [(scope, status, count) for status, count in totals.items() for scope in (batch, 0)],
    )
    store.write_many(
        f"INSERT INTO kind_tallies VALUES (?, ?, ?, ?) ON CONFLICT (batch, name, status) {added}",
        [(batch, name, status, count) for (name, status), count in counts.items()],
    )


def _next_id(store: Store, table: str) -> int:
    """Returns the table's next id. Ids are never used again, even after their rows have been deleted."""
    last = store.row("SELECT seq FROM sqlite_sequence WHERE name = ?", table)
    return 1 if last is None else int(last[0]) + 1


def repeated_batch(store: Store, origin: Origin) -> int | None:
    """Returns the batch that this submission has already become, if any."""
    if found := store.row("SELECT id, digest, accepted FROM batches WHERE key = ?", origin.key):
        batch, digest, accepted = found
        if not accepted:
            list(delete_batch(store, batch))
        elif digest != origin.digest:
            raise InputError(f"batch {batch} has this idempotency key and other tasks. Use a new key.")
        else:
            return int(batch)
    # A retried supervisor gets its earlier attempts' batches back, each of them once.
    earlier = "SELECT id FROM batches WHERE parent = ? AND digest = ? AND parent_attempt < ? AND accepted"
    found = store.row(f"{earlier} ORDER BY id", origin.parent, origin.digest, origin.parent_attempt)
    if found is None:
        return None
    with store.all_or_nothing(patient=True):
        update = "UPDATE batches SET parent_attempt = ?, key = ? WHERE id = ?"
        store.write(update, origin.parent_attempt, origin.key, found[0])
    return int(found[0])


def mark_cancelled(store: Store, reasons: Mapping[int, str]) -> None:
    """Marks tasks as cancelled, so that a controller that starts before they have ended ends them too."""
    store.write_many(
        "UPDATE tasks SET cancelled = coalesce(cancelled, ?2) WHERE id = ?1 AND finished IS NULL",
        list(reasons.items()),
    )


def first_task(store: Store, batch: int) -> int:
    return int(store.row("SELECT min(id) FROM tasks WHERE batch = ?", batch)[0])


def delete_unaccepted_batches(store: Store) -> None:
    for (batch,) in list(store.rows("SELECT id FROM batches WHERE NOT accepted")):
        list(delete_batch(store, batch))


def delete_batch(store: Store, batch: int) -> Iterator[None]:
    """Deletes a batch and all that is recorded of its tasks, committing a part at each step."""
    yield from delete_pickles(store, batch)
    some = f"SELECT id FROM tasks WHERE batch = ?1 ORDER BY id LIMIT {PART}"
    while True:
        with store.all_or_nothing():
            if store.row(some, batch) is None:
                for table in ("requests", "tallies", "kind_tallies", "batch_objects"):
                    store.write(f"DELETE FROM {table} WHERE batch = ?", batch)
                store.write("DELETE FROM batches WHERE id = ?", batch)
                return
            store.write(
                f"UPDATE successes SET parent = NULL WHERE parent IN ({some})"
                " AND parent NOT IN (SELECT task FROM successes)",
                batch,
            )
            for table, condition in (
                ("claims", f"task IN ({some})"),
                ("events", f"entity = 'task' AND id IN (SELECT CAST(id AS TEXT) FROM ({some}))"),
                (
                    "events",
                    "entity = 'attempt' AND id IN (SELECT task || '.' || attempt FROM attempts WHERE "
                    f"task IN ({some}))",
                ),
                ("attempts", f"task IN ({some})"),
                ("output", f"task IN ({some})"),
                ("tasks", f"id IN ({some})"),
            ):
                store.write(f"DELETE FROM {table} WHERE {condition}", batch)
        yield


def open_transient_batches(store: Store) -> list[int]:
    return [id for (id,) in store.rows(f"SELECT id FROM batches WHERE transient AND id IN ({OPEN_BATCHES})")]


def tally(store: Store, batches: Sequence[int] | None = None) -> dict[str, int]:
    """Returns how many tasks have each status, in the given batches or in all."""
    if batches is None:
        rows = store.rows(
            "SELECT status, sum(iif(batch, -count, count)) FROM tallies"
            " WHERE batch IN (SELECT 0 UNION ALL SELECT id FROM batches WHERE NOT accepted) GROUP BY status"
        )
    else:
        rows = store.rows(
            "SELECT status, sum(count) FROM tallies JOIN batches ON id = batch"
            " WHERE accepted AND id IN (SELECT value FROM json_each(?)) GROUP BY status",
            as_json(batches) or "[]",
        )
    return by_status(dict(rows))


def by_status(counts: Mapping[str, int]) -> dict[str, int]:
    """Returns the counts with a 0 for each status that is missing."""
    return {status.value: counts.get(status, 0) for status in Status}


def with_descendants(store: Store, batches: Sequence[int] = (), parents: Sequence[int] = ()) -> list[int]:
    """Returns these batches, those of these supervisors, and all that supervisors in them submitted."""
    found, supervisors = set(batches), set(parents)
    children: dict[int, list[int]] = {}
    for child, parent, home in store.rows(
        "SELECT batches.id, parent, tasks.batch FROM batches JOIN tasks ON tasks.id = parent"
        " WHERE parent IS NOT NULL AND accepted"
    ):
        children.setdefault(home, []).append(child)
        if parent in supervisors:
            found.add(child)
    unvisited = list(found)
    while unvisited:
        below = children.pop(unvisited.pop(), [])
        found.update(below)
        unvisited += below
    return sorted(found)
