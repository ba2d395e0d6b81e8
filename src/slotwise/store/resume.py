"""The runs of a task file: storing a new one, and reading back the last."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from slotwise.model.tasks import Command, Progress, Stamp, Submission
from slotwise.store.batches import BatchWriter, Inheritance, Origin, as_json, with_descendants
from slotwise.store.database import Store


class LastRun(NamedTuple):
    batch: int
    ended: bool
    """It was not cut off."""


def last_run(store: Store, file: str) -> LastRun | None:
    row = store.row(
        "SELECT id, run_ended FROM batches WHERE run_file = ? AND accepted ORDER BY id DESC", file
    )
    return row and LastRun(row[0], bool(row[1]))


def last_run_file(store: Store) -> str | None:
    row = store.row("SELECT run_file FROM batches WHERE run_file IS NOT NULL AND accepted ORDER BY id DESC")
    return row[0] if row else None


def store_run(
    store: Store, submission: Submission, file: str, last: LastRun | None, inherited: Inheritance, now: float
) -> int:
    """In one commit with cancelling what it does not keep of the last. Returns its batch."""
    writer = BatchWriter(store, submission, now, inherited)
    with store.all_or_nothing():
        writer.write_whole(Origin(run_file=file))
        if last:
            below = set(with_descendants(store, [last.batch]))
            below -= set(with_descendants(store, parents=list(inherited.kept.values())))
            store.write(
                "UPDATE tasks SET cancelled = 'a later run of its file replaced it'"
                " WHERE batch IN (SELECT value FROM json_each(?)) AND finished IS NULL",
                as_json(sorted(below)),
            )
    return writer.batch


def mark_ended(store: Store, batch: int) -> None:
    with store.all_or_nothing():
        store.write("UPDATE batches SET run_ended = 1 WHERE id = ?", batch)


class EarlierTask(NamedTuple):
    id: int
    name: str
    command: Command
    each: dict[str, str]
    progress: Progress | None
    member_of: tuple[int, ...]
    awaits: tuple[int, ...]
    stamps: dict[str, Stamp] | None
    status: str
    is_cancelled: int
    is_outdated: int
    begun: float | None
    """When it succeeded or, if it is on a worker, when it was sent there. Else None."""
    pool: str | None
    host: str | None
    """These two are where that was."""


_EARLIER = """
    SELECT json_array(
        tasks.id, name, json(command), json(coalesce(each_values, '{}')), json(progress),
        json(coalesce(member_of, '[]')), json(coalesce(awaits, '[]')), json(stamps), status,
        cancelled IS NOT NULL, outdated, NULL, coalesce(workers.pool, attempts.pool), host
    ), iif(status = 'succeeded', finished, assigned.time)
    FROM tasks
    LEFT JOIN (SELECT task, worker, time FROM assignments) AS assigned ON assigned.task = tasks.id
    LEFT JOIN attempts ON attempts.task = tasks.id AND status = 'succeeded' AND cause IS NULL
    LEFT JOIN workers ON workers.id = coalesce(assigned.worker, attempts.worker)
    WHERE batch = ? ORDER BY tasks.id
"""


def earlier_tasks(store: Store, batch: int) -> Iterator[EarlierTask]:
    decode = msgspec.json.Decoder(EarlierTask).decode
    # The time goes beside the JSON, which would round it.
    return (decode(row)._replace(begun=begun) for row, begun in store.rows(_EARLIER, batch))
