"""The trace as JSON Lines, as a table, and as Nextflow writes one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import chain, islice
from typing import Literal, TypeVar

import msgspec

from slotwise.model.errors import InputError
from slotwise.model.tasks import Cause
from slotwise.records.trace import cells, reader, task_table
from slotwise.records.trace.cells import Spelling, name, number, text
from slotwise.records.trace.reader import Attempt, TaskRecord, WorkerRecord
from slotwise.store.allocation import Allocate
from slotwise.store.database import Store
from slotwise.store.selection import Selection

Format = Literal["tsv", "json", "nextflow"]
_Value = TypeVar("_Value")

WORKER_COLUMNS = (
    "worker", "pool", "requested", "ready", "closed", "stopped", "job", "host", "price", "cost", "reason",
)  # fmt: skip
NEXTFLOW_COLUMNS = (
    "task_id", "hash", "native_id", "name", "status", "exit", "submit", "duration", "realtime", "%cpu",
    "peak_rss", "peak_vmem", "rchar", "wchar",
    # Those above are Nextflow's default columns, in its order.
    "process", "tag", "attempt", "cpus", "memory", "time", "start", "complete", "queue", "hostname",
)  # fmt: skip


def of_tasks(
    store: Store, selection: Selection, allocate: Allocate, format: Format, *, raw: bool
) -> Iterator[bytes]:
    """Yields the tasks' trace in chunks of whole lines. A bad selection is refused before the first."""
    selection.check(store)
    if format == "tsv":
        spell = cells.RAW if raw else cells.READABLE
        return _table(task_table.COLUMNS, task_table.rows(store, selection, allocate, spell))
    records = reader.tasks(store, selection, allocate)
    if format == "json":
        return json_lines(records)
    spell = cells.NEXTFLOW_RAW if raw else cells.NEXTFLOW_READABLE
    return _table(NEXTFLOW_COLUMNS, (row for task in records for row in _nextflow_rows(task, spell)))


def of_workers(store: Store, format: Format, *, raw: bool) -> Iterator[bytes]:
    if format == "nextflow":
        raise InputError("Nextflow's trace has no rows for workers. Use the format tsv or json.")
    if format == "json":
        return json_lines(reader.workers(store))
    spell = cells.RAW if raw else cells.READABLE
    return _table(WORKER_COLUMNS, (_worker_row(worker, spell) for worker in reader.workers(store)))


def json_lines(records: Iterator[object]) -> Iterator[bytes]:
    encode = msgspec.json.Encoder().encode_lines
    while some := list(islice(records, reader.PAGE)):
        yield encode(some)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[bytes]:
    lines = map("\t".join, chain([header], rows))
    while some := list(islice(lines, reader.PAGE)):
        yield ("\n".join(some) + "\n").encode()


def _known(spell: Callable[[_Value], str], value: _Value | None) -> str:
    return "" if value is None else spell(value)


def _nextflow_rows(task: TaskRecord, spell: Spelling) -> Iterator[Sequence[str]]:
    tag, submit = ", ".join(task.each.values()), task.submit
    for attempt in task.attempts:
        id, complete, run_time = f"{task.task_id}.{attempt.attempt}", attempt.complete, attempt.run_time
        digest = blake2b(f"{id} {task.submit}".encode(), digest_size=4).hexdigest()
        load = 100 * attempt.cpu_time / run_time if attempt.cpu_time is not None and run_time else None
        row = {
            "task_id": str(task.task_id),
            "hash": f"{digest[:2]}/{digest[2:]}",
            "native_id": id,
            "name": text(f"{task.name} ({tag or task.task_id})"),
            "status": _nextflow_status(attempt),
            "exit": _known(str, attempt.exit),
            "submit": spell.instant(submit),
            "duration": "" if complete is None else spell.duration(max(0, complete - submit)),
            "realtime": _known(spell.duration, run_time),
            "%cpu": _known(spell.percent, load),
            "peak_rss": _known(spell.size, attempt.peak_rss),
            "process": name(task.name),
            "tag": text(tag),
            "attempt": str(attempt.attempt),
            "cpus": number(attempt.cpus),
            "memory": _known(spell.size, attempt.memory),
            "time": _known(spell.duration, attempt.time),
            "start": spell.instant(attempt.start),
            "complete": _known(spell.instant, complete),
            "queue": name(attempt.pool),
            "hostname": name(attempt.worker),
        }
        yield [row.get(column) or "-" for column in NEXTFLOW_COLUMNS]
        # To Nextflow a retry is a new task, submitted when the last one failed.
        submit = complete or submit


def _nextflow_status(attempt: Attempt) -> str:
    if attempt.complete is None:
        return "RUNNING"
    return {None: "COMPLETED", Cause.CANCELLED.value: "ABORTED"}.get(attempt.cause, "FAILED")


def _worker_row(worker: WorkerRecord, spell: Spelling) -> Sequence[str]:
    """Returns a worker's cells, in the order of `WORKER_COLUMNS`."""
    instants = worker.requested, worker.ready, worker.closed, worker.stopped
    return (
        text(worker.worker),
        text(worker.pool),
        *(_known(spell.instant, instant) for instant in instants),
        _known(text, worker.job),
        _known(text, worker.host),
        number(worker.price),
        _known(number, worker.cost),
        _known(text, worker.reason),
    )
