"""Refusing a placeholder that no key fills, which would run with its braces or give many tasks one path."""

import re
from collections.abc import Iterator

from slotwise.parsing.keys import BadKey, KeyPath, shown, suggestion
from slotwise.taskfiles.drafts import Draft
from slotwise.taskfiles.templates import template

_is_awk = re.compile(r"(printf?|next|nextfile|exit|getline|delete|break|continue|return)( |$)").match


def check_filled(draft: Draft, folder: str) -> None:
    """Raises BadKey for a placeholder that no key fills. The submission's own `folder` is no template."""
    keys = draft.rows.keys if draft.rows else ()
    for key, text in _paths(draft, folder):
        if "{" in text and (unfilled := template(text, keys, False).unfilled):
            raise BadKey(_message(unfilled[0][1], keys), key)
    if not draft.rows:
        return
    for place, text, is_shell in _code(draft):
        for start, name in template(text, keys, is_shell).unfilled if "{" in text else ():
            # curl and rpm write their variables as %{name}.
            if not (_is_awk(name) or text.endswith("%", 0, start)):
                raise BadKey(_message(name, keys), *place)


def _paths(draft: Draft, folder: str) -> Iterator[tuple[str, str]]:
    command = draft.command
    if command.workdir != folder:
        yield "workdir", command.workdir
    if command.stdout:
        yield "stdout", command.stdout
    if command.stderr:
        yield "stderr", command.stderr
    for path in draft.inputs:
        yield "inputs", path
    for path in command.outputs:
        yield "outputs", path


def _code(draft: Draft) -> Iterator[tuple[KeyPath, str, bool]]:
    """Yields each text's place, the text, and whether a shell reads it."""
    command = draft.command
    if isinstance(command.run, str):
        yield ("command",), command.run, True
    else:
        yield from ((("command", index), word, False) for index, word in enumerate(command.run))
    yield ("setup",), command.setup, True
    yield from ((("env", name), value, False) for name, value in command.env.items())


def _message(name: str, keys: tuple[str, ...]) -> str:
    written = "{" + shown(name) + "}"
    cause = f"is no key of `each`; {suggestion(name, keys)}" if keys else "has no `each` to fill it; add one"
    return f"{written} {cause}{'' if cause.endswith('?') else '.'} For literal braces, write {{{written}}}"
