"""The runs of a task file: reading back the last, and replacing it."""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import msgspec

from slotwise.model.tasks import Command, Progress
from slotwise.store.batches import OPEN_BATCHES, as_json, with_descendants
from slotwise.store.database import Store
from slotwise.store.successes import Success


class LastRun(NamedTuple):
    batch: int
    ended: bool
    """The run was not cut off."""


def last_run(store: Store, file: str) -> LastRun | None:
    row = store.row(
        "SELECT id, run_ended FROM batches WHERE run_file = ? AND accepted ORDER BY id DESC", file
    )
    return row and LastRun(row[0], bool(row[1]))


def last_run_file(store: Store) -> str | None:
    row = store.row("SELECT run_file FROM batches WHERE run_file IS NOT NULL AND accepted ORDER BY id DESC")
    return row[0] if row else None


def replace_last_run(store: Store, last: LastRun, kept: Collection[int]) -> None:
    """Cancels what a new run, which has been written, does not keep. The caller commits."""
    below = set(with_descendants(store, [last.batch])) - set(with_descendants(store, parents=list(kept)))
    store.write(
        "UPDATE tasks SET cancelled = 'a later run of its file replaced it'"
        " WHERE batch IN (SELECT value FROM json_each(?)) AND finished IS NULL",
        as_json(sorted(below)),
    )


def left_waiting(store: Store, file: str) -> list[int]:
    """Returns the tasks that other files' runs had not started when they were cut off."""
    rows = store.rows(
        "SELECT id FROM tasks WHERE finished IS NULL AND id NOT IN (SELECT task FROM assignments)"
        f" AND batch IN (SELECT id FROM batches WHERE run_file != ? AND id IN ({OPEN_BATCHES}))",
        file,
    )
    return [id for (id,) in rows]


def mark_ended(store: Store, batch: int) -> None:
    with store.all_or_nothing():
        store.write("UPDATE batches SET run_ended = 1 WHERE id = ?", batch)


class EarlierTask(NamedTuple):
    id: int
    name: str
    command: Command
    each: dict[str, str]
    progress: Progress | None
    basis: int
    status: str
    is_cancelled: int
    sent: float | None
    pool: str | None
    host: str | None
    """`sent`, `pool` and `host` say when and where it was sent, if it is on a worker."""

    def under_way(self) -> Success | None:
        """Returns what is known so far of the success that its running attempt may become."""
        if self.sent is None or self.is_cancelled:
            return None
        when, where = (self.sent, math.inf), (self.pool, self.host)
        return Success(self.id, b"", self.command.workdir, self.basis, *when, *where, {}, (), None, None)


_EARLIER = """
    SELECT json_array(
        tasks.id, name, json(command), json(coalesce(each_values, '{}')), json(progress), basis, status,
        cancelled IS NOT NULL, NULL, pool, host
    ), assigned.time
    FROM tasks
    LEFT JOIN (SELECT task, worker, time FROM assignments) AS assigned ON assigned.task = tasks.id
    LEFT JOIN workers ON workers.id = assigned.worker
    WHERE batch = ? ORDER BY tasks.id
"""


def earlier_tasks(store: Store, batch: int) -> Iterator[EarlierTask]:
    decode = msgspec.json.Decoder(EarlierTask).decode
    # The time goes beside the JSON, which would round it.
    return (decode(row)._replace(sent=sent) for row, sent in store.rows(_EARLIER, batch))
