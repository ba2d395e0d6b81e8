"""A task on its way from a document to a submission, and the filling in of its placeholders."""

import glob
import os
from collections.abc import Iterator, Mapping
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from slotwise.model.files import Claim
from slotwise.model.tasks import Command, Request
from slotwise.parsing.keys import BadKey, shown
from slotwise.taskfiles.each import Rows
from slotwise.taskfiles.templates import PathTemplate, ScriptTemplate, Template, template
from slotwise.taskfiles.texts import text_size

_NO_VALUES: Mapping[str, str] = {}


class Draft(Struct, gc=False):
    entry: int
    """Its position among the document's tasks."""
    request: Request
    command: Command
    priority: int
    inputs: tuple[str, ...]
    after: tuple[str, ...]
    after_each: tuple[str, ...]
    rows: Rows | None
    """Its `each`, until it is expanded into a draft a row."""
    named: bool
    """Its kind is a `name` that was written, not its program's."""
    other_bytes: int
    each: Mapping[str, str] = _NO_VALUES
    member_of: tuple[int, ...] = ()
    awaits: tuple[int, ...] = ()
    claims: tuple[Claim, ...] = ()
    basis: int = 0


class BadDraft(Exception):
    def __init__(self, draft: Draft, problem: BadKey) -> None:
        self.entry, self.problem = draft.entry, problem


def other_bytes(command: Command, inputs: tuple[str, ...]) -> int:
    """Returns the size of a task's texts other than its command. Even an empty text takes room."""
    texts = [command.setup, *command.shell, *command.env, *_plain_texts(command, inputs)]
    return (
        text_size("".join(texts))
        + 8 * len(texts)
        + len(command.workdir) * (len(inputs) + len(command.outputs))
    )


def expanded_bytes(draft: Draft) -> int:
    """Returns the size of all the text in the draft's tasks, quoting aside, without making them."""
    run, rows = draft.command.run, draft.rows
    size = draft.other_bytes + text_size(run if isinstance(run, str) else " ".join(run))
    if rows is None:
        return size
    scripts, words = ([run], ()) if isinstance(run, str) else ([], run)
    templates = [template(text, rows.keys, True) for text in (*scripts, draft.command.setup)]
    templates += [
        template(text, rows.keys, False) for text in (*words, *_plain_texts(draft.command, draft.inputs))
    ]
    size += text_size("".join(rows.keys))
    return size * rows.count + sum(rows.sizes) + sum(each.added_bytes(rows) for each in templates)


def _plain_texts(command: Command, inputs: tuple[str, ...]) -> list[str]:
    return [
        command.workdir,
        command.stdout or "",
        command.stderr or "",
        *command.env.values(),
        *inputs,
        *command.outputs,
    ]


def expand(draft: Draft, rows: Rows, folder: str) -> Iterator[Draft]:
    """Yields a draft for each row. They share whatever has no placeholder. Raises BadKey."""
    command, keys = draft.command, rows.keys

    def varying(is_shell: bool, **texts: object) -> dict[str, Template]:
        found = {name: text for name, text in texts.items() if isinstance(text, str) and "{" in text}
        return {name: template(text, keys, is_shell) for name, text in found.items()}

    fields = varying(True, run=command.run, setup=command.setup)
    # The submission's own folder is no template, whatever braces its name has.
    workdir = "" if command.workdir == folder else command.workdir
    fields |= varying(False, workdir=workdir, stdout=command.stdout, stderr=command.stderr)
    env = {name: template(text, keys, False) for name, text in command.env.items() if "{" in text}
    words = [] if isinstance(command.run, str) else [template(word, keys, False) for word in command.run]
    inputs = [template(path, keys, False) for path in draft.inputs]
    outputs = [PathTemplate(path, keys) for path in command.outputs]
    # Its outputs are removed from wherever it leads.
    guarded = PathTemplate(workdir, keys) if outputs and workdir else None
    script = ScriptTemplate(command, rows)
    for number, row in enumerate(rows, 1):
        try:
            changes: dict[str, object] = {name: text.fill(row) for name, text in fields.items()}
            if script.is_needed:
                changes["script"] = script.fill(row)
            if guarded:
                changes["workdir"] = guarded.fill(row)
            if outputs:
                changes["outputs"] = tuple([path.fill(row) for path in outputs])
            if env:
                changes["env"] = command.env | {name: text.fill(row) for name, text in env.items()}
            if words:
                changes["run"] = tuple([word.fill(row) for word in words])
            # An empty cell names no input, rather than the whole folder.
            paths = tuple(filter(None, [path.fill(row) for path in inputs])) if inputs else ()
        except ValueError as error:
            raise BadKey(f"with the values of row {number:,} filled in, {error}", "each") from None
        values = dict(zip(keys, row, strict=True))
        yield replace(draft, command=replace(command, **changes), inputs=paths, each=values, rows=None)


def unescape_paths(draft: Draft, folder: str) -> None:
    """Turns `{{name}}` into `{name}` in the paths of a draft that has no `each`."""

    def unescaped(path: str) -> str:
        return template(path, (), False).fill(())

    command = draft.command
    draft.inputs = tuple(map(unescaped, draft.inputs))
    draft.command = replace(
        command,
        workdir=folder if command.workdir == folder else unescaped(command.workdir),
        stdout=command.stdout and unescaped(command.stdout),
        stderr=command.stderr and unescaped(command.stderr),
        outputs=tuple(map(unescaped, command.outputs)),
    )


def has_braces_in_paths(draft: Draft) -> bool:
    command = draft.command
    return "{" in "".join(
        (command.workdir, command.stdout or "", command.stderr or "", *draft.inputs, *command.outputs)
    )


def anchor(draft: Draft, folder: str) -> None:
    """Make the draft's folder, inputs and outputs absolute. Raises BadKey."""
    if draft.command.workdir != folder:
        draft.command = replace(draft.command, workdir=_folder(folder, draft.command.workdir))
    if outputs := draft.command.outputs:
        if vague := [path for path in outputs if path.rstrip("/").rpartition("/")[2] in ("", ".", "..")]:
            raise BadKey(
                f'"{shown(vague[0])}" is or contains the working folder; name what is in it', "outputs"
            )
        outputs = tuple([_joined(draft.command.workdir, path) for path in outputs])
        draft.command = replace(draft.command, outputs=outputs)
    if draft.inputs:
        within = _pattern_for(draft.command.workdir)
        draft.inputs = tuple([_joined(within, path) for path in draft.inputs])


def _joined(folder: str, path: str) -> str:
    # Plain strings, because pathlib takes microseconds a path and there may be millions.
    path = os.path.expanduser(path) if path.startswith("~") else path  # noqa: PTH111
    return path if path.startswith("/") else f"{folder.rstrip('/')}/{path.removeprefix('./')}"


@lru_cache(maxsize=256)
def _folder(folder: str, path: str) -> str:
    return folder if path in ("", ".") else _joined(folder, path).rstrip("/") or "/"


_pattern_for = lru_cache(maxsize=256)(glob.escape)
