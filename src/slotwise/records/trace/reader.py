"""The record of each task and worker: what was asked for, what was given and what was used."""

import shlex
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

import msgspec
from msgspec import Struct

from slotwise.model.resources import CPU, Resources, cpus_of
from slotwise.model.tasks import Command, Progress, Request, Status
from slotwise.model.units import MB
from slotwise.scheduling.capacity import rounded_up
from slotwise.scheduling.entries import FRESH
from slotwise.scheduling.escalation import declared_memory
from slotwise.store.allocation import Allocate
from slotwise.store.database import Row, Store
from slotwise.store.selection import REPLACED, Selection

PAGE = 500
"""Tasks read at a time. Each page is one short read, so a slow reader holds up no writer."""
PAGE_OF_TASKS = f"SELECT id FROM tasks WHERE id > ? AND id <= ? AND {{}} ORDER BY id LIMIT {PAGE}"
FirstSizes = Callable[[str, str | None, int | None], Resources]
"""What a ready task would be given, from its stored request, progress and input size."""

_SHARES_PER_CPU = 1024  # As in cgroups and Nextflow.
_decode_command = msgspec.json.Decoder(Command).decode
_decode_values = msgspec.json.Decoder(dict[str, str]).decode


class Allocation(Struct, frozen=True, rename="camel"):
    cpu_shares: int
    memory_mib: int | None = msgspec.field(name="memoryMiB")
    accelerator_count: int | None
    accelerator_type: str | None
    time: float | None


class Requested(Struct, frozen=True):
    """The first size that the task declares of each resource."""

    cpus: float
    memory: int | None
    time: float | None


class Attempt(Struct):
    attempt: int
    worker: str
    pool: str
    start: float
    complete: float | None
    exit: int | None
    cause: str | None
    cpus: float
    memory: int | None
    time: float | None
    peak_rss: int | None
    cpu_time: float | None
    run_time: float | None
    requested: Requested
    evidence: str | None
    grown_from: int | None = None
    """The memory that it started with, if it grew to `memory` in place."""


class TaskRecord(Struct):
    task_id: int
    batch: int
    name: str
    each: dict[str, str]
    command: str
    status: str
    submit: float
    allocation: Allocation | None = msgspec.field(name="resourceAllocation")
    attempts: list[Attempt]
    complete: float | None
    reason: str | None
    priority: int
    parent: int | None
    input_size: int | None
    replaced: bool = False
    """A later run of its file has taken its place."""
    revision: int = 1
    """The revision rises with each `retry`."""


class WorkerRecord(Struct):
    worker: str
    pool: str
    requested: float
    ready: float | None
    stopped: float | None
    closed: float | None
    reason: str | None
    job: str | None
    host: str | None
    price: float
    cost: float | None
    """The cost is known once the worker has stopped."""


def tasks(store: Store, selection: Selection, allocate: Allocate) -> Iterator[TaskRecord]:
    sizes_for = first_sizes(allocate)
    for page in pages(store, selection, _TASKS):
        for _, rows in groupby(page, itemgetter(0)):
            yield _task(list(rows), sizes_for)


def pages(store: Store, selection: Selection, query: str) -> Iterator[list[Row]]:
    """Yields the pages of a query with `PAGE_OF_TASKS` in it, whose rows start with a task's id.

    Tasks that are submitted meanwhile are left out, so that it always ends.
    """
    condition, parameters = selection.condition()
    after, last = 0, store.row("SELECT max(id) FROM tasks")[0]
    while page := list(store.rows(query.format(condition), after, last, *parameters)):
        yield page
        after = page[-1][0]


def first_sizes(allocate: Allocate) -> FirstSizes:
    # A million tasks have few shapes, and a live `allocate` takes the controller's lock.
    allocate = lru_cache(4096)(allocate)

    def sizes_for(request: str, progress: str | None, input_size: int | None) -> Resources:
        reached = msgspec.json.decode(progress, type=Progress) if progress else FRESH
        return allocate(_request(request)[0], reached, rounded_up(input_size))

    return sizes_for


def workers(store: Store) -> Iterator[WorkerRecord]:
    after = 0
    while rows := list(store.rows(_WORKERS, after)):
        yield from (WorkerRecord(*row[1:]) for row in rows)
        after = rows[-1][0]


_TASKS = f"""
    SELECT t.id, t.batch, name, each_values, command, status, t.submitted, finished, reason, priority, parent,
        input_size, blocked, progress, body,
        attempt, worker, pool, start, complete, exit, cause, peak_memory, cpu_time, run_time, evidence,
        millicpus, memory, gpus, gpu_type, time, grown_from,
        (SELECT body FROM requests WHERE id = attempts.request), revision, t.batch IN ({REPLACED})
    FROM tasks AS t
    JOIN requests ON requests.id = t.request JOIN batches ON batches.id = t.batch
    LEFT JOIN attempts ON task = t.id
    WHERE t.id IN ({PAGE_OF_TASKS})
    ORDER BY t.id, attempt
"""
_ATTEMPT, _GIVEN, _GROWN_FROM, _EARLIER_REQUEST = slice(15, 26), slice(26, 31), 31, 32
_WORKERS = f"""
    SELECT rowid, id, pool, requested, ready, stopped, closed, reason, job, host, price,
        surcharge + price * max(0, stopped - requested) / 3600
    FROM workers WHERE rowid > ? ORDER BY rowid LIMIT {PAGE}
"""


def _task(rows: list[Row], sizes_for: FirstSizes) -> TaskRecord:
    """Builds a task's record from a row for each attempt, or from one with no attempt in it."""
    last = rows[-1]
    id, batch, name, each, command, status, submit, complete, reason, priority, parent = last[:11]
    input_size, blocked, progress, body, tried = last[11:16]
    attempts = [_attempt(row, _request(row[_EARLIER_REQUEST] or body)[1]) for row in rows] if tried else []
    allocation = None
    if attempts:
        allocation = _allocation(*last[_GIVEN])
    elif status == Status.WAITING and not blocked:
        allocation = _allocation(*sizes_for(body, progress, input_size))
    run = _decode_command(command).run
    values, line = _decode_values(each) if each else {}, run if isinstance(run, str) else shlex.join(run)
    return TaskRecord(
        task_id=id,
        batch=batch,
        name=name,
        each=values,
        command=line,
        status=status,
        submit=submit,
        allocation=allocation,
        attempts=attempts,
        complete=complete,
        reason=reason,
        priority=priority,
        parent=parent,
        input_size=input_size,
        replaced=bool(last[-1]),
        revision=last[-2],
    )


def _attempt(row: Row, requested: Requested) -> Attempt:
    attempt, worker, pool, start, complete, exit, cause, peak, cpu_time, run_time, evidence = row[_ATTEMPT]
    millicpus, memory, _, _, time = row[_GIVEN]
    return Attempt(
        attempt=attempt,
        worker=worker,
        pool=pool,
        start=start,
        complete=complete,
        exit=exit,
        cause=cause,
        cpus=cpus_of(millicpus),
        memory=memory,
        time=time and _whole(time),
        peak_rss=peak,
        cpu_time=cpu_time,
        run_time=run_time,
        requested=requested,
        evidence=evidence,
        grown_from=row[_GROWN_FROM],
    )


@lru_cache(1024)
def _request(body: str) -> tuple[Request, Requested]:
    request = msgspec.json.decode(body, type=Request)
    time = request.time.rungs[0] if request.time else None
    return request, Requested(cpus_of(int(request.cpus.rungs[0])), declared_memory(request), _whole(time))


@lru_cache(1024)
def _allocation(
    millicpus: int, memory: int | None, gpus: int, gpu_type: str | None, time: float | None
) -> Allocation:
    return Allocation(
        round(millicpus * _SHARES_PER_CPU / CPU),
        None if memory is None else -(-memory // MB),
        gpus or None,
        gpu_type if gpus else None,
        _whole(time),
    )


def _whole(seconds: float | None) -> float | None:
    """Returns 21600 for 21600.0, for readers that take an integer."""
    return seconds if seconds is None or seconds % 1 else int(seconds)
