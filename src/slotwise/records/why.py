"""Why each task stands where it does."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import msgspec

from slotwise.model.files import Aside
from slotwise.model.status import DEPENDENCY, HELD
from slotwise.model.tasks import UNFINISHED, UNSUCCESSFUL, Status
from slotwise.model.units import counted
from slotwise.store.database import Store
from slotwise.store.selection import Selection

NOT_RUNNING = "waits for the service, which is not running; start it with `slotwise serve` or `run --resume`"
Live = Callable[[Iterable[int]], Mapping[int, tuple[str, int]]]
"""For each task that waits for room: why, and how many like it are ahead."""

_MOST_GROUPS, _MOST_NAMED = 20, 5  # A screenful, with a line of names each.
_MOST_ASKED = 10_000  # Of ready tasks, since the controller answers for them under its lock.
_ABOUT_TO_START = "is about to start"
_NOT_ASKED = f"wait too; only the first {_MOST_ASKED:,} are told apart, and `slotwise status` sums up all"
_WORST_FIRST = (*UNSUCCESSFUL, *UNFINISHED, Status.SUCCEEDED)
_PARTICULARS = (
    (re.compile(r'\btask \d+ \(("[^"]*")\)'), r"a task of \1"),
    (re.compile(r"^will be retried in .*"), "waits out the delay before a retry"),
    (re.compile(r"^assigned to .*, and"), "assigned, and"),
)
"""What sets apart reasons that are otherwise alike, and what a group says in its place."""


def _no_service(tasks: Iterable[int]) -> dict[int, tuple[str, int]]:
    return dict.fromkeys(tasks, (NOT_RUNNING, 0))


def explain(
    store: Store, selection: Selection, limit: int, live: Live = _no_service, *, evidence: bool = True
) -> list[dict[str, Any]]:
    """A sentence for each of the first tasks selected. `evidence` may quote what a task printed."""
    selection.check(store)
    return described(store, selection, limit, live, evidence=evidence)


def described(
    store: Store, selection: Selection, limit: int, live: Live = _no_service, *, evidence: bool = True
) -> list[dict[str, Any]]:
    """As `explain`, where a name may match nothing."""
    condition, parameters = selection.condition()
    query = store.rows(
        "SELECT id, batch, name, each_values, status, blocked, reason, cancelled,"
        " (SELECT json_array(attempt, worker, evidence, aside) FROM attempts WHERE task = id"
        " ORDER BY attempt DESC)"
        f" FROM tasks WHERE {condition} ORDER BY id LIMIT ?",
        *parameters,
        limit,
    )
    rows, found = list(query), list[dict[str, Any]]()
    reasons = live([id for id, _, _, _, status, *_ in rows if status == Status.WAITING])
    for id, batch, name, each, status, blocked, reason, cancelled, last in rows:
        attempt, worker, proof, aside = msgspec.json.decode(last or "[0, null, null, null]")
        if status == Status.SUCCEEDED:
            why = f"succeeded on attempt {attempt}, on {worker}" if attempt else f"kept, since {reason}"
        elif status == Status.RUNNING:
            why = f"attempt {attempt} is {'being cancelled' if cancelled else 'running'} on {worker}"
        elif status == Status.HELD:
            why = HELD
        elif status == Status.WAITING:
            why, ahead = reasons.get(id, ("", 0))
            why = (why or _ABOUT_TO_START) + (f" ({counted(ahead, 'task')} like it ahead)" if ahead else "")
            if blocked:
                why = DEPENDENCY + (_example_awaited(store, id) if len(found) < _MOST_GROUPS else "")
            why += f". Attempt {attempt} {reason}" if attempt and reason else ""
        elif status == Status.FAILED:
            why = reason
            if evidence and proof and not proof.startswith("exit status"):
                why += f" ({proof})"
        else:
            why = f"{status}, because {reason}"
        if aside and evidence and status not in UNFINISHED:
            why += "".join(f"; {each}" for each in msgspec.json.decode(aside, type=list[Aside]))
        found.append(
            {
                "task_id": id,
                "batch": batch,
                "name": name,
                "each": msgspec.json.decode(each or "{}"),
                "status": status,
                "attempts": attempt,
                "reason": why,
            }
        )
    return found


@dataclass(slots=True)
class _Group:
    count: int = 0
    first: list[int] = field(default_factory=list)


def grouped(store: Store, selection: Selection, live: Live = _no_service) -> list[dict[str, Any]]:
    """All the tasks selected, in groups with one reason: failures first, and then the largest."""
    selection.check(store)
    condition, parameters = selection.condition()
    groups, ready = dict[tuple[str, str], _Group](), list[int]()

    def add(id: int, status: str, reason: str) -> None:
        group = groups.get((status, reason)) or groups.setdefault((status, reason), _Group())
        group.count += 1
        if group.count <= _MOST_NAMED:
            group.first.append(id)

    query = f"SELECT id, status, blocked, reason FROM tasks WHERE {condition} ORDER BY id"
    for id, status, blocked, reason in store.rows(query, *parameters):
        if status == Status.WAITING and not blocked and len(ready) < _MOST_ASKED:
            ready.append(id)
        else:
            add(id, status, _shared_reason(status, blocked, reason))
    reasons = live(ready)
    for id in ready:
        add(id, Status.WAITING.value, _general(reasons.get(id, ("",))[0] or _ABOUT_TO_START))
    ordered = sorted(groups, key=lambda key: (_WORST_FIRST.index(Status(key[0])), -groups[key].count))
    # Every status keeps a group, so that the counts add up.
    for status, reason in ordered[_MOST_GROUPS:]:
        extra = groups.pop((status, reason))
        rest = groups.setdefault((status, "for other reasons" if reason else ""), _Group())
        rest.count, rest.first = rest.count + extra.count, (rest.first + extra.first)[:_MOST_NAMED]
    ordered = ordered[:_MOST_GROUPS] + [key for key in groups if key not in ordered[:_MOST_GROUPS]]
    return [
        {
            "status": status,
            "reason": reason,
            "count": (group := groups[status, reason]).count,
            "tasks": described(store, Selection([str(id) for id in group.first]), _MOST_NAMED, live),
        }
        for status, reason in ordered
    ]


def _shared_reason(status: str, blocked: bool, reason: str | None) -> str:
    if status in (Status.SUCCEEDED, Status.RUNNING):
        return ""
    if status == Status.HELD:
        return HELD
    if status == Status.WAITING:
        return DEPENDENCY if blocked else _NOT_ASKED
    return _general(reason or "")


@lru_cache(1024)
def _general(reason: str) -> str:
    for pattern, general in _PARTICULARS:
        reason = pattern.sub(general, reason)
    return reason


def _example_awaited(store: Store, task: int) -> str:
    """It may read the whole batch, so only the first screenful of tasks get one."""
    first = store.row(
        """
        SELECT other.id, other.name, other.status
        FROM tasks AS own JOIN tasks AS other ON other.batch = own.batch
        WHERE own.id = ? AND other.finished IS NULL AND other.member_of IS NOT NULL AND EXISTS (
            SELECT 1 FROM json_each(other.member_of) WHERE value IN (SELECT value FROM json_each(own.awaits))
        )
        """,
        task,
    )
    return f', such as task {first[0]} ("{first[1]}"), which is {first[2]}' if first else ""
