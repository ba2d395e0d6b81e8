"""Tasks with their attempts: a page of them for the dashboard, and the failures for the report."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import msgspec

from slotwise.model.resources import CPU
from slotwise.model.tasks import Status
from slotwise.model.units import counted, format_duration, format_size
from slotwise.records.page.view import EARLIER
from slotwise.records.why import Live, described
from slotwise.store.batches import tally
from slotwise.store.database import Store
from slotwise.store.selection import REPLACED, Selection

PAGE = 20  # About a screen.
_MOST_KINDS = 8  # Their links fit a few lines of a phone.
MOST_FAILURES = 500  # The report stays small.

CAUSE_TEXT = {
    "memory": "ran out of memory",
    "time": "ran out of time",
    "exit": "failed",
    "overload": "met an overload",
    "lost": "lost its worker",
}
"""The words for how an attempt ended, by its cause."""

_ACCEPTED = "batch NOT IN (SELECT id FROM batches WHERE NOT accepted)"


def _listed(status: str) -> str:
    """Returns the SQL for the tasks that are listed under a status."""
    of_run = {Status.FAILED.value: f"AND batch NOT IN ({REPLACED})", EARLIER: f"AND batch IN ({REPLACED})"}
    stored = Status.FAILED if status == EARLIER else Status(status)
    return (
        f"FROM tasks INDEXED BY tasks_by_status WHERE status != 'succeeded' AND status = '{stored}'"
        f" AND {_ACCEPTED} {of_run.get(status, '')}"
    )


class Attempt(NamedTuple):
    attempt: int
    worker: str
    start: float
    complete: float | None
    run_time: float | None
    millicpus: int
    grown_from: int | None
    memory: int | None
    time: float | None
    peak_memory: int | None
    cause: str | None
    exit: int | None

    @property
    def state_text(self) -> str:
        if self.complete is None:
            return "running"
        return CAUSE_TEXT.get(self.cause, self.cause) if self.cause else "succeeded"


@dataclass(frozen=True, slots=True)
class Task:
    """A task as a page shows it, with only what the read-only token may see."""

    id: int
    batch: int
    kind: str
    label: str
    status: str
    reason: str
    """Why it stands where it does."""
    is_replaced: bool
    attempts: Sequence[Attempt]


def sizes_tried(attempts: Sequence[Attempt]) -> list[str]:
    """Returns the sizes tried of each resource, such as `1 GB → 4 GB`."""
    steps = (
        _steps((each.millicpus / CPU for each in attempts), lambda cpus: counted(cpus, "CPU")),
        _steps((size for each in attempts for size in (each.grown_from, each.memory)), format_size),
        _steps((each.time for each in attempts), format_duration),
    )
    return [text for text in steps if text]


def _steps(sizes: Iterable[float | None], spell: Callable[[float], str]) -> str:
    return " → ".join(text for text, _ in groupby(spell(size) for size in sizes if size))


def read_task(store: Store, id: int) -> Task | None:
    row = store.row(
        f"SELECT batch, name, each_values, status, reason FROM tasks WHERE id = ? AND {_ACCEPTED}",
        id,
    )
    if row is None:
        return None
    batch, kind, each, status, reason = row
    columns = ", ".join(Attempt._fields)
    attempts = store.rows(f"SELECT {columns} FROM attempts WHERE task = ? ORDER BY attempt", id)
    return Task(
        id=id,
        batch=batch,
        kind=kind,
        label=":".join([kind, *list(msgspec.json.decode(each or "{}").values())[:1]]),
        status=status,
        reason=reason or "",
        is_replaced=bool(store.row(f"SELECT ? IN ({REPLACED})", batch)[0]),
        attempts=[Attempt(*attempt) for attempt in attempts],
    )


def _read_tasks(store: Store, ids: Iterable[int]) -> list[Task]:
    """Returns the tasks, without those that retention has deleted meanwhile."""
    return [task for id in ids if (task := read_task(store, id))]


def explained(store: Store, tasks: Sequence[Task], live: Live, *, evidence: bool) -> list[Task]:
    """Returns the tasks with the reasons that `slotwise why` gives."""
    ids = Selection([str(task.id) for task in tasks])
    found = described(store, ids, len(tasks), live, evidence=evidence) if tasks else []
    reasons = {each["task_id"]: each["reason"] for each in found}
    return [replace(task, reason=reasons.get(task.id, task.reason)) for task in tasks]


def counts_to_list(store: Store, counts: Mapping[str, int]) -> dict[str, int]:
    """Returns the counts by status, with the failures of replaced runs apart."""
    earlier = tally(store, [batch for (batch,) in store.rows(REPLACED)])[Status.FAILED]
    return {**counts, Status.FAILED: max(0, counts[Status.FAILED] - earlier), EARLIER: earlier}


@dataclass(frozen=True, slots=True)
class Listing:
    status: str
    tasks: list[Task]
    has_more: bool
    kinds: list[str]
    """The kinds to filter by: the first that have tasks of this status, and those on the page."""


def read_listing(store: Store, status: str, kind: str = "", after: int = 0) -> Listing:
    """Returns a page of tasks by kind and id. That is the index's order, so all pages cost the same."""
    if status == Status.SUCCEEDED:
        return _latest_successes(store, after)
    (first_kind,) = store.row("SELECT name FROM tasks WHERE id = ?", after) or ("",)
    # Two queries, because SQLite does not seek by the id in `(name, id) > (?, ?)`.
    rest_of_kind = f"SELECT id {_listed(status)} AND name = ? AND id > ? ORDER BY id LIMIT {PAGE + 1}"
    ids = [id for (id,) in store.rows(rest_of_kind, kind or first_kind, after)]
    if not kind:
        later_kinds = f"SELECT id {_listed(status)} AND name > ? ORDER BY name, id LIMIT {PAGE + 1}"
        ids += [id for (id,) in store.rows(later_kinds, first_kind)]
    tasks = _read_tasks(store, ids[:PAGE])
    kinds = {*_first_kinds(store, status), *(task.kind for task in tasks), kind} - {""}
    return Listing(status, tasks, len(ids) > PAGE, sorted(kinds))


def _latest_successes(store: Store, after: int) -> Listing:
    """Successes are in no index by kind, so they are listed by their end, the latest first."""
    (before,) = store.row("SELECT ending FROM tasks WHERE id = ?", after) or (None,)
    rows = store.rows(
        "SELECT id FROM tasks INDEXED BY tasks_by_ending WHERE ending < ? AND status = 'succeeded'"
        f" AND {_ACCEPTED} ORDER BY ending DESC LIMIT {PAGE + 1}",
        before or 2**62,
    )
    ids = [id for (id,) in rows]
    return Listing(Status.SUCCEEDED, _read_tasks(store, ids[:PAGE]), len(ids) > PAGE, [])


def _first_kinds(store: Store, status: str) -> list[str]:
    kinds: list[str] = []
    following = f"SELECT name {_listed(status)} AND name > ? ORDER BY name LIMIT 1"
    while len(kinds) < _MOST_KINDS and (row := store.row(following, kinds[-1] if kinds else "")):
        kinds.append(row[0])
    return kinds


class FailureGroup(NamedTuple):
    """Failed tasks of one kind whose last attempts ended alike."""

    kind: str
    cause: str | None
    """The cause of their last attempts' failure, or None if they never ran."""
    exit: int | None
    tasks: int


class Failures(NamedTuple):
    groups: list[FailureGroup]
    """The largest first."""
    tasks: list[Task]


_FAILED = f"""
    SELECT id, name, cause, exit FROM (SELECT id, name {_listed(Status.FAILED)})
    LEFT JOIN attempts ON task = id AND attempt = (SELECT max(attempt) FROM attempts WHERE task = id)
"""


def read_failures(store: Store) -> Failures:
    """Returns failures by group, and a sample from each group in turn, so that a flood hides no other."""
    groups = store.rows(
        f"SELECT name, cause, exit, count(*) AS tasks FROM ({_FAILED}) GROUP BY name, cause, exit"
        " ORDER BY tasks DESC, min(id)",
    )
    named = store.rows(
        f"SELECT id, row_number() OVER (PARTITION BY name, cause, exit ORDER BY id) AS turn FROM ({_FAILED})"
        f" ORDER BY turn, id LIMIT {MOST_FAILURES}",
    )
    return Failures([FailureGroup(*row) for row in groups], _read_tasks(store, sorted(id for id, _ in named)))
