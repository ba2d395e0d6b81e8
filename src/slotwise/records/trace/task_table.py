"""The trace as a table: a row for each task, with its last attempt.

It has a query of its own, since making whole records first would double a large trace's time.
"""

import shlex
from collections.abc import Iterator, Sequence

import msgspec

from slotwise.model.resources import cpus_of
from slotwise.model.tasks import Command
from slotwise.records.trace.cells import Spelling, name, number, text
from slotwise.records.trace.reader import PAGE_OF_TASKS, first_sizes, pages
from slotwise.store.allocation import Allocate
from slotwise.store.database import Store
from slotwise.store.selection import REPLACED, Selection

COLUMNS = (
    "task_id", "batch", "name", "each", "status", "attempts", "exit", "cause", "worker", "pool",
    "submit", "start", "complete", "cpus", "memory", "time", "peak_rss", "cpu_time", "run_time",
    "reason", "command", "replaced",
)  # fmt: skip
_QUERY = f"""
    SELECT t.id, batch, name, each_values, status, attempt, exit, cause, worker, pool,
        submitted, start, finished, millicpus, memory, time, peak_memory, cpu_time, run_time,
        reason, command, batch IN ({REPLACED}),
        iif(attempt IS NULL AND status = 'waiting' AND NOT blocked,
            json_array((SELECT body FROM requests WHERE id = t.request), progress, input_size), NULL)
    FROM tasks AS t
    LEFT JOIN attempts ON task = t.id AND attempt = (SELECT max(attempt) FROM attempts WHERE task = t.id)
    WHERE t.id IN ({PAGE_OF_TASKS}) ORDER BY t.id
"""
_decode_command = msgspec.json.Decoder(Command).decode
_decode_values = msgspec.json.Decoder(dict[str, str]).decode
_decode_ready = msgspec.json.Decoder(tuple[str, str | None, int | None]).decode


def rows(store: Store, selection: Selection, allocate: Allocate, spell: Spelling) -> Iterator[Sequence[str]]:
    """Yields each task's cells in the order of `COLUMNS`. What is not known is empty."""
    instant, duration, size, _ = spell
    sizes_for = first_sizes(allocate)
    for page in pages(store, selection, _QUERY):
        for (
            id, batch, kind, each, status, attempts, exit, cause, worker, pool,
            submit, start, complete, millicpus, memory, time, peak, cpu_time, run_time,
            reason, command, replaced, ready,
        ) in page:  # fmt: skip
            if ready:
                millicpus, memory, _, _, time = sizes_for(*_decode_ready(ready))
            run = _decode_command(command).run
            yield (
                str(id),
                str(batch),
                name(kind),
                text(" ".join(map("=".join, _decode_values(each).items()))) if each else "",
                status,
                str(attempts or 0),
                "" if exit is None else str(exit),
                cause or "",
                name(worker) if attempts else "",
                name(pool) if attempts else "",
                instant(submit),
                instant(start) if attempts else "",
                "" if complete is None else instant(complete),
                "" if millicpus is None else number(cpus_of(millicpus)),
                "" if memory is None else size(memory),
                "" if time is None else duration(time),
                "" if peak is None else size(peak),
                "" if cpu_time is None else duration(cpu_time),
                "" if run_time is None else duration(run_time),
                text(reason) if reason else "",
                text(run if isinstance(run, str) else shlex.join(run)),
                "yes" if replaced else "",
            )
