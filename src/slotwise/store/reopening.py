"""What `retry` reads of a batch, and how it makes ended tasks wait again."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from slotwise.model.events import Event
from slotwise.model.tasks import Blame, Progress, Status
from slotwise.model.units import DAY
from slotwise.store.batches import as_json, decode_gates
from slotwise.store.database import INSERT_EVENT, Store

_IDS = "IN (SELECT value FROM json_each(?))"
_ANSWERS_KEPT = DAY  # Far longer than any client repeats a request.


class StoredTask(NamedTuple):
    id: int
    request: int
    status: Status
    blamed: int | None
    priority: int
    member_of: tuple[int, ...]
    awaits: tuple[int, ...]
    progress: Progress


def chosen_and_linked(store: Store, batch: int, chosen: Sequence[int]) -> Iterator[StoredTask]:
    """Yields the chosen tasks, and all of the batch that come before or after any other."""
    for id, request, status, blamed, priority, member_of, awaits, progress in store.rows(
        "SELECT id, request, status, blamed, priority, member_of, awaits, progress FROM tasks"
        f" WHERE batch = ? AND (member_of IS NOT NULL OR awaits IS NOT NULL OR id {_IDS}) ORDER BY id",
        batch,
        as_json(chosen),
    ):
        yield StoredTask(
            id=id,
            request=request,
            status=Status(status),
            blamed=blamed,
            priority=priority,
            member_of=decode_gates(member_of),
            awaits=decode_gates(awaits),
            progress=msgspec.json.decode(progress, type=Progress) if progress else Progress(),
        )


def reopen(store: Store, tasks: Sequence[StoredTask], now: float) -> None:
    """Makes the tasks wait again, each with the `request` and `progress` given. The caller commits."""
    store.write_many(
        "UPDATE attempts SET request = (SELECT request FROM tasks WHERE id = ?1)"
        " WHERE task = ?1 AND request IS NULL",
        [(task.id,) for task in tasks],
    )
    store.write_many(
        "UPDATE tasks SET status = iif(priority >= 1, 'waiting', 'held'), blocked = awaits IS NOT NULL,"
        " reason = iif(status = 'failed', reason, NULL), input_size = iif(inputs IS NULL, input_size, NULL),"
        " finished = NULL, blamed = NULL, ending = NULL, cancelled = NULL, not_before = NULL,"
        " revision = revision + 1, request = ?, progress = ? WHERE id = ?",
        [(task.request, as_json(task.progress) if any(task.progress) else None, task.id) for task in tasks],
    )
    # Only an ended task's record is pushed, and its next will hold all that this one did.
    store.write(f"DELETE FROM outbox WHERE task {_IDS}", as_json([task.id for task in tasks]))
    entity, name = Event.TASK_REOPENED.value[:2]
    store.write_many(INSERT_EVENT, [(now, entity, task.id, name, None) for task in tasks])


def change_blame(store: Store, blames: Mapping[int, Blame]) -> None:
    rows: list[Sequence[object]] = [(str(blame), blame.task, id) for id, blame in blames.items()]
    store.write_many("UPDATE tasks SET reason = ?, blamed = ? WHERE id = ?", rows)


def earlier_answer(store: Store, key: str) -> str | None:
    found = store.row("SELECT answer FROM retry_answers WHERE key = ?", key)
    return str(found[0]) if found else None


def save_answer(store: Store, key: str, answer: object, now: float) -> None:
    with store.all_or_nothing(patient=True):
        store.write("DELETE FROM retry_answers WHERE time < ?", now - _ANSWERS_KEPT)
        store.insert("retry_answers", key=key, time=now, answer=as_json(answer))
