"""The trace as JSON Lines, as a table, and as Nextflow writes one."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from hashlib import blake2b
from itertools import chain, islice
from typing import Literal, TypeVar

import msgspec

from slotwise.model.errors import InputError
from slotwise.model.tasks import Cause
from slotwise.model.units import MB
from slotwise.records.trace import cells, reader
from slotwise.records.trace.cells import Spelling, number, text
from slotwise.records.trace.reader import Allocation, Attempt, TaskRecord, WorkerRecord
from slotwise.store.allocation import Allocate
from slotwise.store.database import Store
from slotwise.store.selection import Selection

Format = Literal["tsv", "json", "nextflow"]
_Value = TypeVar("_Value")
_Cells = Iterable[str | None]
_name = lru_cache(4096)(text)
"""Kinds, workers and pools repeat."""

TASK_COLUMNS = (
    "task_id", "batch", "name", "each", "status", "attempts", "exit", "cause", "worker", "pool",
    "submit", "start", "complete", "cpus", "memory", "time", "peak_rss", "cpu_time", "run_time",
    "reason", "command", "replaced",
)  # fmt: skip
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
    """Chunks of whole lines. A bad selection is refused before the first."""
    selection.check(store)
    records = reader.tasks(store, selection, allocate)
    if format == "json":
        return json_lines(records)
    if format == "tsv":
        spell = cells.RAW if raw else cells.READABLE
        return _table(TASK_COLUMNS, (_task_row(task, spell) for task in records), "")
    spell = cells.NEXTFLOW_RAW if raw else cells.NEXTFLOW_READABLE
    return _table(NEXTFLOW_COLUMNS, (row for task in records for row in _nextflow_rows(task, spell)), "-")


def of_workers(store: Store, format: Format, *, raw: bool) -> Iterator[bytes]:
    if format == "nextflow":
        raise InputError("Nextflow's trace has no rows for workers. Use the format tsv or json.")
    if format == "json":
        return json_lines(reader.workers(store))
    spell = cells.RAW if raw else cells.READABLE
    return _table(WORKER_COLUMNS, (_worker_row(worker, spell) for worker in reader.workers(store)), "")


def json_lines(records: Iterator[object]) -> Iterator[bytes]:
    encode = msgspec.json.Encoder().encode_lines
    while some := list(islice(records, reader.PAGE)):
        yield encode(some)


def _table(header: _Cells, rows: Iterable[_Cells], unknown: str) -> Iterator[bytes]:
    lines = ("\t".join([cell or unknown for cell in row]) + "\n" for row in chain([header], rows))
    while chunk := "".join(islice(lines, reader.PAGE)):
        yield chunk.encode()


def _known(spell: Callable[[_Value], str], value: _Value | None) -> str | None:
    return None if value is None else spell(value)


def _task_row(task: TaskRecord, spell: Spelling) -> _Cells:
    """In the order of `TASK_COLUMNS`."""
    last = _attempt_cells(task.attempts[-1], spell) if task.attempts else _first_sizes(task.allocation, spell)
    return (
        str(task.task_id),
        str(task.batch),
        _name(task.name),
        text(" ".join([f"{key}={value}" for key, value in task.each.items()])),
        task.status,
        str(len(task.attempts)),
        last.exit,
        last.cause,
        last.worker,
        last.pool,
        spell.instant(task.submit),
        last.start,
        None if task.complete is None else spell.instant(task.complete),
        last.cpus,
        last.memory,
        last.time,
        last.peak_rss,
        last.cpu_time,
        last.run_time,
        task.reason and text(task.reason),
        text(task.command),
        "yes" if task.replaced else None,
    )


class _AttemptCells(msgspec.Struct):
    exit: str | None = None
    cause: str | None = None
    worker: str | None = None
    pool: str | None = None
    start: str | None = None
    cpus: str | None = None
    memory: str | None = None
    time: str | None = None
    peak_rss: str | None = None
    cpu_time: str | None = None
    run_time: str | None = None


def _attempt_cells(attempt: Attempt, spell: Spelling) -> _AttemptCells:
    # Spelt out, since a call of `_known` for each would be a tenth of a trace's time.
    return _AttemptCells(
        exit=None if attempt.exit is None else str(attempt.exit),
        cause=attempt.cause,
        worker=_name(attempt.worker),
        pool=_name(attempt.pool),
        start=spell.instant(attempt.start),
        cpus=number(attempt.cpus),
        memory=None if attempt.memory is None else spell.size(attempt.memory),
        time=None if attempt.time is None else spell.duration(attempt.time),
        peak_rss=None if attempt.peak_rss is None else spell.size(attempt.peak_rss),
        cpu_time=None if attempt.cpu_time is None else spell.duration(attempt.cpu_time),
        run_time=None if attempt.run_time is None else spell.duration(attempt.run_time),
    )


def _first_sizes(first: Allocation | None, spell: Spelling) -> _AttemptCells:
    if first is None:
        return _AttemptCells()
    return _AttemptCells(
        cpus=number(round(first.cpu_shares / reader.SHARES_PER_CPU, 3)),
        memory=_known(spell.size, first.memory_mib and first.memory_mib * MB),
        time=_known(spell.duration, first.time),
    )


def _nextflow_rows(task: TaskRecord, spell: Spelling) -> Iterator[_Cells]:
    tag, submit = ", ".join(task.each.values()), task.submit
    for attempt in task.attempts:
        id, complete, run_time = f"{task.task_id}.{attempt.attempt}", attempt.complete, attempt.run_time
        digest = blake2b(f"{id} {task.submit}".encode(), digest_size=4).hexdigest()
        load = 100 * attempt.cpu_time / run_time if attempt.cpu_time is not None and run_time else None
        row = msgspec.structs.asdict(_attempt_cells(attempt, spell))
        row |= {
            "task_id": str(task.task_id),
            "hash": f"{digest[:2]}/{digest[2:]}",
            "native_id": id,
            "name": text(f"{task.name} ({tag or task.task_id})"),
            "status": _nextflow_status(attempt),
            "submit": spell.instant(submit),
            "duration": None if complete is None else spell.duration(max(0, complete - submit)),
            "realtime": row["run_time"],
            "%cpu": _known(spell.percent, load),
            "process": text(task.name),
            "tag": text(tag),
            "attempt": str(attempt.attempt),
            "complete": _known(spell.instant, complete),
            "queue": row["pool"],
            "hostname": row["worker"],
        }
        yield map(row.get, NEXTFLOW_COLUMNS)
        # To Nextflow a retry is a new task, submitted when the last one failed.
        submit = complete or submit


def _nextflow_status(attempt: Attempt) -> str:
    if attempt.complete is None:
        return "RUNNING"
    return {None: "COMPLETED", Cause.CANCELLED.value: "ABORTED"}.get(attempt.cause, "FAILED")


def _worker_row(worker: WorkerRecord, spell: Spelling) -> _Cells:
    """In the order of `WORKER_COLUMNS`."""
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
