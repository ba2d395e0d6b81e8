"""slotwise's own state folder: its finished tasks, and what its Spark pools were asked for."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from slotwise.model.errors import InputError
from slotwise.model.resources import CPU
from slotwise.model.tasks import UNFINISHED, Request, Status
from slotwise.replay.logs.demand import spark_jobs
from slotwise.replay.logs.log import NO_RUN_TIME, Arrive, LoggedJob, Rows
from slotwise.replay.logs.spark_use import read_spark_use
from slotwise.replay.periods import Period
from slotwise.store.database import Store

EDGES_A_TASK = 16
"""A gate between M tasks and N others becomes at most this many times M + N edges, not M x N."""
_ALL_ROWS = 2**62  # Within SQLite's integers.

# In the order in which they began, which puts each after those that it waited for.
_TASKS = """
SELECT status, body, tasks.submitted, first.start, finished,
    coalesce(last.run_time, last.complete - last.start), iif(last.cause IS NULL, last.peak_memory, NULL),
    last.memory, input_size, tasks.batch, member_of, awaits
FROM tasks
JOIN batches ON batches.id = tasks.batch AND accepted
JOIN requests ON requests.id = tasks.request
LEFT JOIN attempts first ON first.task = tasks.id AND first.attempt = 1
LEFT JOIN attempts last ON last.task = tasks.id
    AND last.attempt = (SELECT max(attempt) FROM attempts WHERE task = tasks.id)
ORDER BY tasks.submitted, first.start NULLS LAST, tasks.id
LIMIT ?
"""

_Gate = tuple[int, int]
"""A batch, and a number within it."""


class _Task(NamedTuple):
    status: str
    request: str
    submitted: float
    start: float
    finished: float
    run_time: float | None
    peak: int | None
    granted: int | None
    input_size: int | None
    batch: int
    member_of: str | None
    awaits: str | None

    def gates(self, numbers: str | None) -> list[_Gate]:
        return [(self.batch, number) for number in msgspec.json.decode(numbers)] if numbers else []


def read(folder: Path, arrive: Arrive, limit: int | None) -> Rows:
    with closing(Store.read_only(folder)) as store:
        # One moment's records, however the service goes on meanwhile.
        store.row("BEGIN")
        tasks = [_Task(*row) for row in store.rows(_TASKS, min(limit or _ALL_ROWS, _ALL_ROWS))]
        spark = read_spark_use(store, tuple(_waits(tasks)))
        demand = [] if spark else spark_jobs(store)
    if not (tasks or demand or spark):
        raise InputError(
            "this state folder has recorded no task and no demand on a Spark pool; "
            "let slotwise run or watch some work first"
        )
    return Rows("a state folder", _jobs(tasks, demand, arrive), epoch=0, spark=spark)


def _waits(tasks: list[_Task]) -> Iterator[Period]:
    """Yields each replayed task's wait, from when it could start until it did."""
    opened: defaultdict[_Gate, float] = defaultdict(float)
    for task in tasks:
        if task.status in (Status.SUCCEEDED, Status.FAILED) and task.run_time:
            ready = max([task.submitted, *(opened[gate] for gate in task.gates(task.awaits))])
            yield min(ready, task.start), task.start
            for gate in task.gates(task.member_of):
                opened[gate] = max(opened[gate], task.finished)


def _jobs(tasks: list[_Task], demand: list[LoggedJob], arrive: Arrive) -> Iterator[LoggedJob | str]:
    gates = _Gates(tasks)
    decode_request = cache(msgspec.json.Decoder(Request).decode)
    sources: list[Sequence[_Task | LoggedJob]] = [tasks, demand]
    rows = heapq.merge(*sources, key=lambda row: row.submitted if isinstance(row, _Task) else row.arrival)
    for number, row in enumerate(rows):
        if isinstance(row, LoggedJob):
            yield row
        elif row.status in UNFINISHED:
            yield "not finished yet"
        elif row.status in (Status.CANCELLED, Status.SKIPPED):
            yield row.status
        elif row.run_time is None:
            yield NO_RUN_TIME
        else:
            request = decode_request(row.request)
            yield LoggedJob(
                kind=request.kind,
                arrival=row.submitted if arrive == "submit" else row.start,
                run_time=row.run_time,
                cpus=request.cpus.rungs[0] / CPU,
                memory=int(request.memory.rungs[0]) if request.memory else None,
                time=request.time.rungs[0] if request.time else None,
                gpus=request.gpus,
                peak=row.peak or None,
                granted=row.granted,
                input_size=row.input_size,
                parents=gates.parents(row),
            )
            gates.join(row, number)


class _Gates:
    """Turns gates into parents. Of a gate too wide for that, it keeps the members that ended last."""

    def __init__(self, tasks: list[_Task]) -> None:
        self._waiters = Counter(gate for task in tasks for gate in task.gates(task.awaits))
        self._members: defaultdict[_Gate, list[tuple[float, int]]] = defaultdict(list)
        self._kept: dict[_Gate, list[int]] = {}

    def join(self, task: _Task, row: int) -> None:
        for gate in task.gates(task.member_of):
            self._members[gate].append((task.finished, row))

    def parents(self, task: _Task) -> tuple[int, ...]:
        return tuple({row for gate in task.gates(task.awaits) for row in self._last_members(gate)})

    def _last_members(self, gate: _Gate) -> list[int]:
        if gate not in self._kept:
            members = self._members.pop(gate, [])
            most = max(EDGES_A_TASK, EDGES_A_TASK * len(members) // self._waiters[gate])
            self._kept[gate] = [row for _, row in heapq.nlargest(most, members)]
        return self._kept[gate]
