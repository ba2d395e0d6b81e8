"""One task, opened from the dashboard."""

import shlex
from typing import NamedTuple

import msgspec

from slotwise.records.output import last_lines
from slotwise.records.page.html import project_of, render
from slotwise.records.page.tasks import read_task
from slotwise.records.page.view import View
from slotwise.records.why import Live, explain
from slotwise.store.database import Store
from slotwise.store.ledger import Ledger
from slotwise.store.selection import Selection


class _Private(NamedTuple):
    """What needs the full token."""

    each: dict[str, str]
    command: str
    setup: str
    workdir: str
    evidence: dict[int, str]
    """The evidence for each attempt's cause, by its number."""
    attempt: int
    streams: list[tuple[str, str | None, str]]
    """Of that attempt: each stream's name, the file that it went to, and the end of what was kept."""


def task_page(store: Store, view: View, now: float, live: Live, *, has_full_token: bool) -> str | None:
    """Returns a task's page, or None if there is no such task. `live` is as for `explain`."""
    if (task := read_task(store, view.task)) is None:
        return None
    (why,) = explain(store, Selection([str(task.id)]), 1, live, evidence=has_full_token)
    last = len(task.attempts)
    return render(
        "task.html",
        live=True,
        title="slotwise",
        project=project_of(store),
        now=now,
        view=view,
        task=task,
        why=why["reason"],
        private=_private(store, task.id, min(view.attempt or last, last)) if has_full_token else None,
    )


def _private(store: Store, task: int, attempt: int) -> _Private:
    (each,) = store.row("SELECT coalesce(each_values, '{}') FROM tasks WHERE id = ?", task)
    command = Ledger(store).command(task)
    run, files = command.run, {"Standard output": command.stdout, "Standard error": command.stderr}
    evidence = "SELECT attempt, evidence FROM attempts WHERE task = ? AND evidence IS NOT NULL"
    return _Private(
        each=msgspec.json.decode(each),
        command=run if isinstance(run, str) else shlex.join(run),
        setup=command.setup,
        workdir=command.workdir,
        evidence=dict(store.rows(evidence, task)),
        attempt=attempt,
        streams=[
            (name, file, "\n".join(last_lines(store, task, attempt, stream)))
            for stream, (name, file) in enumerate(files.items(), 1)
        ],
    )
