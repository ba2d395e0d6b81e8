"""The part of migration 8 that SQL cannot do: it puts the files of earlier tasks on record."""

import glob
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from slotwise.model.files import OutputRecord, Stamp
from slotwise.model.paths import Places, is_within
from slotwise.model.recipes import Linked, bases, recipe
from slotwise.model.scripts import scripts_of
from slotwise.model.stamps import digest, fingerprint, stamp
from slotwise.model.tasks import Command
from slotwise.store.database import Store
from slotwise.store.selection import REPLACED
from slotwise.store.successes import (
    Output,
    Success,
    unsettle,
    write_earlier_task,
    write_output,
    write_success,
)
from slotwise.taskfiles.claims import claims_of

_TASKS = f"""
    SELECT json_array(
        tasks.id, json(command), json(coalesce(member_of, '[]')), json(coalesce(awaits, '[]')),
        json(coalesce(inputs, '[]')), json(coalesce(stamps, '{{}}')), status = 'succeeded' AND NOT outdated,
        iif(batch IN ({REPLACED}), NULL, run_file), parent, attempts.pool, host
    ), finished
    FROM tasks JOIN batches ON batches.id = batch
    LEFT JOIN attempts ON task = tasks.id
        AND attempt = (SELECT max(attempt) FROM attempts WHERE task = tasks.id)
    LEFT JOIN workers ON workers.id = worker
    WHERE batch = ?
"""


class _Task(Struct, array_like=True):
    id: int
    command: Command
    member_of: tuple[int, ...]
    awaits: tuple[int, ...]
    inputs: tuple[str, ...]
    stamps: dict[str, tuple[str, float]]
    """By pattern: the digest of `_old_digest`, and the latest modification."""
    has_succeeded: int
    run_file: str | None
    parent: int | None
    pool: str | None
    """The pool and the host are those of the task's last attempt, if it had one."""
    host: str | None


def record_earlier_files(store: Store, old_folder: str, folder: str) -> None:
    """Records earlier tasks' files, once for a store, whose project may have just moved. Blocks."""
    if not store.get("files_unrecorded"):
        return
    places, look, old_digest = Places(), cache(stamp), cache(_old_digest)
    escaped = glob.escape(folder), glob.escape(old_folder)
    as_it_was = partial(_moved, folder, old_folder)

    def stamp_then(task: _Task, pattern: str, finished: float) -> Stamp | None:
        """Returns a stamp that is like the present one only if nothing has changed since the task ran."""
        now, (then, modified) = look(pattern), task.stamps.get(_moved(*escaped, pattern), (None, 0))
        if not now.digest:
            # They may be where only workers see them, or in a project that has moved since.
            return None if then or not os.path.isdir(task.command.workdir) else now
        is_same = then in (None, old_digest(pattern, as_it_was)) and now.modified <= max(finished, modified)
        return now if is_same else replace(now, digest="changed")

    with store.all_or_nothing():
        for (batch,) in list(store.rows("SELECT id FROM batches WHERE accepted ORDER BY id")):
            rows = [(msgspec.json.decode(row, type=_Task), end) for row, end in store.rows(_TASKS, batch)]
            linked = [Linked(task.command, task.member_of, task.awaits) for task, _ in rows]
            for (task, finished), basis in zip(rows, bases(linked) if rows else (), strict=True):
                command, claims = task.command, claims_of(task.command, places)
                write_earlier_task(store, task.id, claims, basis)
                for claim in claims if task.pool else ():
                    unsettle(store, claim.place)
                if not (task.has_succeeded and (claims or task.run_file or task.parent)):
                    continue
                results = [glob.escape(path) for path in command.results]
                patterns = (*task.inputs, *scripts_of(command), *results)
                stamps = {command.short(each): stamp_then(task, each, finished) for each in patterns}
                success = Success(
                    task=task.id,
                    recipe=recipe(command),
                    workdir=command.workdir,
                    basis=basis,
                    began=finished,
                    ended=finished,
                    pool=task.pool,
                    host=task.host,
                    stamps={key: each for key, each in stamps.items() if each},
                    results=tuple(map(command.short, results)),
                    run_file=task.run_file,
                    parent=task.parent,
                )
                write_success(store, success)
                for claim in claims:
                    pattern = glob.escape(claim.path) + ("/" if f"{claim.path}/" in command.outputs else "")
                    is_own = stamp_then(task, pattern, finished) == look(pattern)
                    record = OutputRecord(fingerprint(claim.path) if is_own else "", is_settled=True)
                    write_output(store, claim, Output(task.id, record))
        store.forget("files_unrecorded")


def _moved(old: str, new: str, path: str) -> str:
    return new + path.removeprefix(old) if is_within(path, old) else path


def _old_digest(pattern: str, as_it_was: Callable[[str], str]) -> str:
    """Returns the digest that formats 4 to 7 stored."""
    lines = []
    for path in {*glob.iglob(pattern, recursive=True), *filter(os.path.lexists, [pattern])}:
        files = [path]
        if os.path.isdir(path):
            lines.append(path)
            files = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
        for file in files:
            with suppress(OSError):
                lines.append(f"{file} {(found := os.stat(file)).st_size} {found.st_mtime_ns}")
    return digest(map(as_it_was, lines))
