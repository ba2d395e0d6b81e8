"""How far tasks have come."""

from dataclasses import replace
from typing import Any

import msgspec

from slotwise.model.files import Aside
from slotwise.model.progress import MOST_KINDS, KindCounts
from slotwise.model.reasons import Why, codes
from slotwise.model.status import ServiceStatus, Wait, Waiting
from slotwise.model.tasks import Status, unfinished
from slotwise.records.output import tail
from slotwise.records.why import described
from slotwise.store.batches import by_status, tally, with_descendants
from slotwise.store.controllers import REPLAYS
from slotwise.store.database import Store
from slotwise.store.ledger import Ledger, last_ending
from slotwise.store.pools import pool_statuses
from slotwise.store.selection import Selection

MOST_ENDINGS = 10_000  # In one answer: about a megabyte.


def summary(store: Store, selection: Selection, most_failures: int) -> dict[str, Any]:
    """Returns the tasks counted by status, and the first that failed, each with the end of its output.

    A batch includes what its supervisors submitted.
    """
    selection = widened(store, selection)
    if selection.names or selection.statuses:
        condition, parameters = selection.condition()
        found = dict(
            store.rows(f"SELECT status, count(*) FROM tasks WHERE {condition} GROUP BY status", *parameters)
        )
        counts = by_status(found)
    else:
        counts = tally(store, selection.within)
    limit = min(most_failures, counts[Status.FAILED])
    failed = described(store, replace(selection, statuses=[Status.FAILED]), limit) if limit else []
    return {
        "tasks": counts,
        "failures": [task | {"tail": _output_tail(store, task["task_id"])} for task in failed],
        "moved_aside": _moved_aside(store, selection) if most_failures or not unfinished(counts) else [],
    }


def kinds(store: Store, selection: Selection) -> tuple[KindCounts, ...]:
    """Returns each kind's counts, as submitted. Of too many, it keeps first those that fail or run."""
    condition, parameters = selection.condition()
    counted = "count(*) AS total, min(id) AS first FROM tasks"
    if not selection.names:
        counted = "sum(count) AS total, min(rowid) AS first FROM kind_tallies"
    rows = store.rows(
        "SELECT min(first), name, json_group_object(status, total)"
        f" FROM (SELECT name, status, {counted} WHERE {condition} GROUP BY name, status)"
        " GROUP BY name HAVING sum(total) ORDER BY sum(total * (status IN ('failed', 'running'))) = 0,"
        " sum(total * (status != 'succeeded')) = 0, min(first) LIMIT ?",
        *parameters,
        MOST_KINDS,
    )
    return tuple(KindCounts(name, by_status(msgspec.json.decode(counts))) for _, name, counts in sorted(rows))


def endings(store: Store, selection: Selection, after: int, supervisor: int | None = None) -> dict[str, Any]:
    """Returns the selected tasks that ended since the cursor `after`, in order, and the next cursor.

    A `supervisor` is told only of what it submitted.
    """
    cursor = last_ending(store)
    # The batches are listed after the cursor is read, or it could pass the endings of one that is new.
    if supervisor is not None:
        selection = replace(selection, within=with_descendants(store, parents=[supervisor]))
    condition, parameters = selection.with_descendants(store).condition()
    rows = list(
        store.rows(
            "SELECT ending, id, batch, name, status, reason FROM tasks INDEXED BY tasks_by_ending"
            f" WHERE ending > ? AND ending <= ? AND {condition} ORDER BY ending LIMIT {MOST_ENDINGS}",
            after,
            cursor,
            *parameters,
        )
    )
    keys, more = ("task_id", "batch", "name", "status", "reason"), len(rows) == MOST_ENDINGS
    return {
        "tasks": [dict(zip(keys, row[1:], strict=True)) for row in rows],
        "cursor": rows[-1][0] if more else cursor,
        "more": more,
    }


def stored_status(store: Store) -> ServiceStatus:
    """Returns the service's status as the last controller left it."""
    tasks = tally(store)
    count, reason = tasks[Status.WAITING], Why.NO_SERVICE()
    waiting = (Waiting("", count, Wait.ROOM, str(reason), codes([reason])),) if count else ()
    dry_run = bool(store.get("dry_run"))
    warnings = ("This folder holds a simulation: nothing in it really ran.",) if store.get(REPLAYS) else ()
    return ServiceStatus(
        False,
        dry_run,
        pool_statuses(store),
        tasks,
        waiting,
        warnings=warnings,
        kinds=kinds(store, Selection()),
    )


def meant_batch(store: Store, selection: Selection) -> int | None:
    """Returns the batch meant, or None for all. Unnamed, it is the last batch, if that is a run's."""
    if selection.batch is not None or selection.names or selection.within is not None:
        return selection.batch
    last = store.row("SELECT id, run_file FROM batches WHERE accepted AND parent IS NULL ORDER BY id DESC")
    return last[0] if last and last[1] else None


def widened(store: Store, selection: Selection) -> Selection:
    """Checks a selection, and widens its batch to all that the supervisors in it submitted."""
    selection.check(store)
    return replace(selection, batch=meant_batch(store, selection)).with_descendants(store)


def _moved_aside(store: Store, selection: Selection) -> list[dict[str, Any]]:
    """Returns what the last attempts left aside. Failed tasks are left out, since their reasons tell it."""
    condition, parameters = selection.condition()
    rows = store.rows(
        "SELECT task, aside FROM attempts AS own INDEXED BY attempts_with_aside WHERE aside IS NOT NULL"
        " AND attempt = (SELECT max(attempt) FROM attempts WHERE task = own.task)"
        f" AND EXISTS (SELECT 1 FROM tasks WHERE id = task AND status != 'failed' AND {condition}"
        " AND finished >= (SELECT submitted FROM batches WHERE id = batch)) ORDER BY task",
        *parameters,
    )
    found = ((task, each) for task, aside in rows for each in msgspec.json.decode(aside, type=list[Aside]))
    return [{"task_id": task, "path": each.path, "moved_to": each.moved_to} for task, each in found]


def _output_tail(store: Store, task: int) -> str:
    command = Ledger(store).command(task)
    files = dict.fromkeys(filter(None, (command.stdout, command.stderr)))
    return tail(store, task) or (f"[its output is in {' and '.join(files)}]" if files else "")
