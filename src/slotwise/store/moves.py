"""Follows a project whose folder was moved or copied, by rewriting the paths that the store has in it."""

import glob
import os

import msgspec

from slotwise.model.paths import is_within
from slotwise.store.database import Store

_MOST_TRIED = 100  # Files that are looked for in the new place. One is enough.
_RUN_FILES = "SELECT run_file FROM batches UNION SELECT DISTINCT run_file FROM successes"
_PATHS = {
    "batches": ("run_file",),
    "successes": ("run_file", "workdir"),
    "claims": ("path", "place"),
    "outputs": ("path", "place"),
}


def follow_state_folder(store: Store, state: str) -> tuple[str, str]:
    """Rewrites the paths if the project has moved along with its state folder.

    Returns where the project was, and where it is.
    """
    old, new = store.get("project"), os.path.realpath(os.path.dirname(os.path.abspath(state)))
    if old == new:
        return old, new
    with store.all_or_nothing():
        files = [file for (file,) in store.rows(_RUN_FILES) if old and file and is_within(file, old)]
        if has_moved := old and _has_any([*files, *_outputs_in(store, old)], old, new):
            _rewrite(store, old, new)
        store.put("project", new)
    return old if has_moved else new, new


def follow_run_file(store: Store, file: str, workdir: str) -> None:
    """Rewrites the paths of a project that moved without its state folder, known by its files."""
    known = [each for (each,) in store.rows(_RUN_FILES) if each]
    name = file.removeprefix(workdir)
    for earlier in known if file not in known and name != file else ():
        old = earlier.removesuffix(name)
        if old != earlier and not os.path.exists(earlier) and _has_any(_outputs_in(store, old), old, workdir):
            with store.all_or_nothing():
                _rewrite(store, old, workdir)
            return


def _outputs_in(store: Store, folder: str) -> list[str]:
    query = "SELECT path FROM outputs WHERE path > ?1 || '/' AND path < ?1 || '0' AND made_by LIMIT ?2"
    return [path for (path,) in store.rows(query, folder, _MOST_TRIED)]


def _has_any(paths: list[str], old: str, new: str) -> bool:
    return any(os.path.exists(new + path.removeprefix(old)) for path in paths)


def _rewrite(store: Store, old: str, new: str) -> None:
    def moved(column: str) -> str:
        is_in_old = f"substr({column} || '/', 1, length(?1) + 1) = ?1 || '/'"
        return f"iif({is_in_old}, ?2 || substr({column}, length(?1) + 1), {column})"

    def in_json(folder: str) -> str:
        return msgspec.json.encode(f"{folder}/").decode()[:-1]

    for table, columns in _PATHS.items():
        changes = ", ".join(f"{column} = {moved(column)}" for column in columns)
        store.write(f"UPDATE OR REPLACE {table} SET {changes}", old, new)
    workdir = moved("json_extract(command, '$.workdir')")
    store.write(
        "UPDATE tasks SET inputs = replace(inputs, ?5, ?6),"
        f" command = json_replace(command, '$.workdir', {workdir},"
        " '$.outputs', json(replace(json_extract(command, '$.outputs'), ?3, ?4)))",
        old,
        new,
        *map(in_json, (old, new, glob.escape(old), glob.escape(new))),
    )
