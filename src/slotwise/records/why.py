"""Why each task stands where it does."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import msgspec

from slotwise.model.files import Aside
from slotwise.model.reasons import Reasons, Why, codes, in_words
from slotwise.model.tasks import UNFINISHED, UNSUCCESSFUL, Blame, Status
from slotwise.model.units import counted
from slotwise.store.database import Store
from slotwise.store.selection import Selection

Live = Callable[[Iterable[int]], Mapping[int, tuple[Reasons, int]]]
"""For each task that waits for room: why, and how many like it are ahead."""

_MOST_GROUPS, _MOST_NAMED = 20, 5  # A screenful, with a line of names each.
_MOST_ASKED = 10_000  # Of ready tasks, since the controller answers for them under its lock.
_WORST_FIRST = (*UNSUCCESSFUL, *UNFINISHED, Status.SUCCEEDED)
_STARTING = (Why.STARTING(),), 0
_IN_GENERAL = {Why.RETRY_IN: Why.DELAYED(), Why.ASSIGNED_TO: Why.ASSIGNED()}
"""What a group says in place of a reason that is about one task."""


def no_service(tasks: Iterable[int]) -> dict[int, tuple[Reasons, int]]:
    return dict.fromkeys(tasks, ((Why.NO_SERVICE(),), 0))


def explain(
    store: Store, selection: Selection, limit: int, live: Live = no_service, *, evidence: bool = True
) -> list[dict[str, Any]]:
    """A sentence for each of the first tasks selected. `evidence` may quote what a task printed."""
    selection.check(store)
    return described(store, selection, limit, live, evidence=evidence)


def described(
    store: Store, selection: Selection, limit: int, live: Live = no_service, *, evidence: bool = True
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
    waits = live([id for id, _, _, _, status, *_ in rows if status == Status.WAITING])
    for id, batch, name, each, status, blocked, reason, cancelled, last in rows:
        attempt, worker, proof, aside = msgspec.json.decode(last or "[0, null, null, null]")
        reasons: Reasons = ()
        if status == Status.SUCCEEDED:
            why = f"succeeded on attempt {attempt}, on {worker}" if attempt else f"kept, since {reason}"
        elif status == Status.RUNNING:
            why = f"attempt {attempt} is {'being cancelled' if cancelled else 'running'} on {worker}"
        elif status == Status.HELD:
            why = in_words(reasons := (Why.HELD(),))
        elif status == Status.WAITING:
            reasons, ahead = waits.get(id, _STARTING)
            if blocked:
                example = _example_awaited(store, id) if len(found) < _MOST_GROUPS else ""
                reasons, ahead = (Why.DEPENDENCY(which=example),), 0
            why = in_words(reasons) + (f" ({counted(ahead, 'task')} like it ahead)" if ahead else "")
            why += f". Attempt {attempt} {reason}" if attempt and reason else ""
        elif status == Status.FAILED:
            why = reason or ""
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
                "reason_codes": codes(reasons) or (status,),
            }
        )
    return found


@dataclass(slots=True)
class _Group:
    count: int = 0
    first: list[int] = field(default_factory=list)


def grouped(store: Store, selection: Selection, live: Live = no_service) -> list[dict[str, Any]]:
    """All the tasks selected, in groups with one reason: failures first, and then the largest."""
    selection.check(store)
    condition, parameters = selection.condition()
    groups, ready = dict[tuple[str, str], _Group](), list[int]()

    def add(id: int, status: str, reason: str) -> None:
        group = groups.get((status, reason)) or groups.setdefault((status, reason), _Group())
        group.count += 1
        if group.count <= _MOST_NAMED:
            group.first.append(id)

    query = (
        "SELECT id, status, blocked, reason,"
        " (SELECT json_array(id, name, status) FROM tasks AS other WHERE other.id = tasks.blamed)"
        f" FROM tasks WHERE {condition} ORDER BY id"
    )
    for id, status, blocked, reason, blamed in store.rows(query, *parameters):
        if status == Status.WAITING and not blocked and len(ready) < _MOST_ASKED:
            ready.append(id)
        elif status in UNSUCCESSFUL and not blamed:
            add(id, status, reason or "")
        else:
            add(id, status, _shared_reason(status, blocked, blamed))
    waits = live(ready)
    for id in ready:
        reasons = waits.get(id, _STARTING)[0]
        add(id, Status.WAITING.value, in_words(_IN_GENERAL.get(each.why, each) for each in reasons))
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


@lru_cache(1024)
def _shared_reason(status: str, blocked: bool, blamed: str | None) -> str:
    if blamed:
        blame = msgspec.json.decode(blamed, type=Blame)
        return blame.in_words(f'a task of "{blame.kind}"')
    if status == Status.WAITING:
        return str(Why.DEPENDENCY(which="") if blocked else Why.NOT_ASKED(n=_MOST_ASKED))
    return str(Why.HELD()) if status == Status.HELD else ""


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
