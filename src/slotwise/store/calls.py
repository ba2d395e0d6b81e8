"""The inputs and results of an Executor's calls, as opaque bytes."""

from collections.abc import Iterator, Sequence

from slotwise.model.tasks import Call
from slotwise.model.units import MB
from slotwise.store.database import Row, Store

PIECE = 4 * MB  # Written or read at a time, so that the lock is soon free again.


def input_parts(batch: int, pickles: Sequence[bytes]) -> Iterator[list[Row]]:
    """Yields rows for `write_inputs`, about a `PIECE` at a time."""
    rows: list[Row] = []
    size = 0
    for number, data in enumerate(pickles):
        for position in range(0, len(data), PIECE):
            rows.append((batch, number, position, piece := memoryview(data)[position : position + PIECE]))
            if (size := size + len(piece)) >= PIECE:
                yield rows
                rows, size = [], 0
    if rows:
        yield rows


def write_inputs(store: Store, rows: list[Row]) -> None:
    store.write_many("INSERT INTO call_inputs VALUES (?, ?, ?, ?)", rows)


def read_input(store: Store, task: int, call: Call) -> bytes:
    """Returns the pickles of a call's caller, function and arguments, or nothing once they are deleted."""
    query = (
        "SELECT data FROM call_inputs WHERE batch = (SELECT batch FROM tasks WHERE id = ?) AND number = ?"
        " ORDER BY position"
    )
    return b"".join(
        data for number in (0, call.function, call.arguments) for (data,) in store.rows(query, task, number)
    )


def write_result(store: Store, task: int, attempt: int, position: int, data: bytes) -> None:
    if attempt > 1 and not position:
        store.write("DELETE FROM call_results WHERE task = ? AND attempt < ?", task, attempt)
    store.write("INSERT OR REPLACE INTO call_results VALUES (?, ?, ?, ?)", task, attempt, position, data)


def read_result(store: Store, task: int) -> bytes:
    """Returns what a call's last attempt left, or nothing if a piece was dropped for a full disk."""
    result = bytearray()
    for position, data in store.rows(
        "SELECT position, data FROM call_results WHERE task = ?1"
        " AND attempt = (SELECT max(attempt) FROM attempts WHERE task = ?1) ORDER BY position",
        task,
    ):
        if position != len(result):
            return b""
        result += data
    return bytes(result)


def delete_results(store: Store, tasks: Sequence[int]) -> None:
    with store.all_or_nothing():
        store.write_many("DELETE FROM call_results WHERE task = ?", [(task,) for task in tasks])


def delete_inputs(store: Store, batch: int) -> None:
    with store.all_or_nothing():
        store.write("DELETE FROM call_inputs WHERE batch = ?", batch)


def delete_pickles(store: Store, batch: int) -> Iterator[None]:
    """Deletes a batch's inputs and results, committing a part at each step."""
    for table, rows in (
        ("call_inputs", "call_inputs WHERE batch = ?"),
        ("call_results", "tasks JOIN call_results ON task = id WHERE batch = ?"),
    ):
        # Most stores have no calls, and are spared a look at each of the batch's tasks.
        if not store.row(f"SELECT 1 FROM {table}"):
            continue
        pieces = list(store.rows(f"SELECT {table}.rowid, length(data) FROM {rows}", batch))
        while pieces:
            with store.all_or_nothing():
                size = 0
                while pieces and size < 8 * PIECE:
                    rowid, length = pieces.pop()
                    store.write(f"DELETE FROM {table} WHERE rowid = ?", rowid)
                    size += length
            yield
