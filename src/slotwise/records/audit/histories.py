"""Each entity's events from the store, beside what the store's tables say that it has been through."""

from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec import Struct

from slotwise.model.events import CATALOGUE
from slotwise.store.database import Store

PAGE = 500  # Entities a read: few enough never to hold up a commit.


class Occurrence(Struct, array_like=True, gc=False):
    number: int
    """Gives the order, which times from several clocks do not."""
    time: float
    id: str
    event: str
    detail: str | None = None


class History(NamedTuple):
    """One entity's events. Histories come in the catalogue's order, and a task's holds its attempts'."""

    entity: str
    id: str
    events: Iterable[Occurrence]
    expects: tuple[str, ...] = ()
    """Events that it is known to have had, from other evidence than its events."""
    worker: str | None = None
    tries: int = 0
    attempts: tuple["History", ...] = ()


_decode = msgspec.json.Decoder(list[Occurrence]).decode
_decode_attempts = msgspec.json.Decoder(list[tuple[str, str, int]]).decode
_by_number = attrgetter("number")
_EVENTS = "(SELECT json_group_array(json_array(number, time, id, event, detail)) FROM events WHERE {})"

# A page is one statement, so that it is a short read and whole, even while the store is written to.
_WORKERS = f"""
    SELECT rowid, id, ready IS NOT NULL, stopped IS NOT NULL,
        {_EVENTS.format("entity = 'worker' AND id = workers.id")}
    FROM workers WHERE rowid > ? ORDER BY rowid LIMIT {PAGE}
"""
_TASKS = f"""
    SELECT id, iif(finished IS NULL, NULL, iif(status = 'succeeded' AND reason NOT NULL, 'kept', status)),
        tries,
        {_EVENTS.format("entity = 'task' AND id = tasks.id || ''")},
        {_EVENTS.format("entity = 'attempt' AND id > tasks.id || '.' AND id < tasks.id || '/'")},
        (SELECT json_group_array(json_array(task || '.' || attempt, worker, complete IS NOT NULL))
            FROM attempts WHERE task = id)
    FROM tasks WHERE id > ? AND id <= ? AND (SELECT accepted FROM batches WHERE batches.id = batch)
    ORDER BY id LIMIT {PAGE}
"""
_CONTROLLERS = """
    SELECT id, max(number), CAST(id AS INTEGER) = (SELECT value FROM meta WHERE key = 'controller')
        AND NOT (SELECT value FROM meta WHERE key = 'controller_running')
    FROM events WHERE entity = 'controller' GROUP BY id ORDER BY CAST(id AS INTEGER)
"""
_POOLS = """
    SELECT name, (SELECT max(number) FROM events WHERE entity = 'pool' AND id = name),
        NOT EXISTS (SELECT 1 FROM journal WHERE pool = name AND key = 'change')
    FROM pools
"""
SETTLED = "settled"
"""In a pool's `expects`, this says that no change is under way."""


def stored(store: Store) -> Iterator[History]:
    """Yields every history. Workers come before tasks, so a stopped one has no attempt running later."""
    return chain(_controllers(store), _pools(store), _workers(store), _tasks(store))


def _controllers(store: Store) -> Iterator[History]:
    for id, last, stopped in list(store.rows(_CONTROLLERS)):
        # Retention may have taken it since.
        if events := list(_paged(store, "controller", id, last)):
            yield History("controller", id, events, ("stopped",) if stopped else ())


def _pools(store: Store) -> Iterator[History]:
    for name, last, settled in list(store.rows(_POOLS)):
        yield History("pool", name, _paged(store, "pool", name, last), (SETTLED,) if settled else ())


def _paged(store: Store, entity: str, id: str, last: int) -> Iterator[Occurrence]:
    query = (
        "SELECT number, time, id, event, detail FROM events"
        f" WHERE entity = ? AND id = ? AND number > ? AND number <= ? ORDER BY number LIMIT {PAGE}"
    )
    after = 0
    while page := [Occurrence(*row) for row in store.rows(query, entity, id, after, last)]:
        # Retention takes whole changes. Pages end between changes, so that none is seen by half.
        declared = CATALOGUE[entity].get(page[-1].event)
        if len(page) == PAGE and not (declared and declared.final):
            page.pop()
        yield from page
        after = page[-1].number


def _workers(store: Store) -> Iterator[History]:
    after = 0
    while rows := list(store.rows(_WORKERS, after)):
        for _, id, ready, stopped, events in rows:
            expects = tuple(name for name, had in (("ready", ready), ("stopped", stopped)) if had)
            yield History("worker", id, _ordered(events), expects)
        after = rows[-1][0]


def _tasks(store: Store) -> Iterator[History]:
    after, last = 0, store.row("SELECT max(id) FROM tasks")[0]
    while rows := list(store.rows(_TASKS, after, last)):
        for id, ending, tries, events, attempt_events, attempts in rows:
            expects = (ending,) if ending else ()
            yield History(
                "task", str(id), _ordered(events), expects, None, tries, _attempts(attempts, attempt_events)
            )
        after = rows[-1][0]


def _attempts(rows: str, events: str) -> tuple[History, ...]:
    by_id: dict[str, list[Occurrence]] = {}
    for event in _ordered(events):
        by_id.setdefault(event.id, []).append(event)
    known = [
        History("attempt", id, by_id.pop(id, ()), ("ended",) if ended else (), worker)
        for id, worker, ended in _decode_attempts(rows)
    ]
    return (*known, *[History("attempt", id, own) for id, own in by_id.items()])


def _ordered(events: str) -> list[Occurrence]:
    return sorted(_decode(events), key=_by_number)
