"""Texts with placeholders, taken apart once and filled many times."""

import re
import shlex
from collections import Counter
from functools import lru_cache

from slotwise.model.tasks import Command, Script
from slotwise.parsing.keys import BadKey, shown
from slotwise.parsing.limits import COMMAND_BYTES
from slotwise.taskfiles.each import Rows
from slotwise.taskfiles.quoting import VARIABLE, plain_slots, shell_slots
from slotwise.taskfiles.texts import TOO_LONG, check_text

_is_inert = re.compile(r"[\w@%+=:,./-]+", re.ASCII).fullmatch
"""It is the same text wherever it stands in a script."""
_is_words = re.compile(r"[\w@%+=:,./ -]*").fullmatch
# Where bash takes a variable's text for a number or a name, it runs a command in a subscript there.
_has_command_in_subscript = re.compile(r"[^[]*+\[.*(\$[({]|`|[<>]\()", re.S).match
_evaluates = re.compile(
    r"\[\[|\(\(|[\w$]\[|=\(|\$\{(!|\w+:)|\s-v\b|\b(let|declare|typeset|local|readonly|read|unset|wait)\b"
).search


class Template:
    def __init__(self, text: str, keys: tuple[str, ...], is_shell: bool) -> None:
        positions = {key: position for position, key in enumerate(keys)}
        self.slots = []
        self.unfilled: list[tuple[int, str]] = []
        """The names in braces that are no keys, each after its position."""
        readable, with_variables, done = [], [], 0
        for slot in (shell_slots if is_shell else plain_slots)(text, positions):
            if slot.key is not None and slot.key not in positions:
                self.unfilled.append((slot.start, slot.key))
                continue
            literal, done = text[done : slot.start], slot.end
            if slot.key is None:
                fixed = slot.with_variable if slot.is_escape else text[slot.start : slot.end]
                readable.append((literal + fixed).replace("%", "%%"))
                with_variables.append(literal + slot.with_variable)
            else:
                self.slots.append((positions[slot.key], slot))
                readable.append(literal.replace("%", "%%") + "%s")
                with_variables.append(
                    literal + slot.with_variable.replace(VARIABLE, _variable(positions[slot.key]))
                )
        self._pattern = "".join(readable) + text[done:].replace("%", "%%")
        self.with_variables = "".join(with_variables) + text[done:]
        self._text = "" if self.slots else self._pattern % ()

    def fill(self, row: tuple[str, ...]) -> str:
        if not self.slots:
            return self._text
        return check_text(self._pattern % tuple([slot.quote(row[position]) for position, slot in self.slots]))

    def added_bytes(self, rows: Rows) -> int:
        """Raises BadKey if one key alone makes the text too long, before that takes any memory."""
        uses = Counter(position for position, _ in self.slots)
        for position, count in uses.items():
            if count * rows.longest[position] > COMMAND_BYTES:
                raise BadKey(f"with its values filled in, {TOO_LONG}", "each", rows.keys[position])
        return sum(count * rows.sizes[position] for position, count in uses.items())


template = lru_cache(maxsize=256)(Template)


class PathTemplate:
    """A path from which something is removed, so that no value may lead it astray."""

    def __init__(self, text: str, keys: tuple[str, ...]) -> None:
        # A key may itself have a slash in it.
        self._parts = [template(part, keys, False) for part in re.split(r"/(?![^{}]*\})", text)]
        self._is_from_home = text.startswith("~")

    def fill(self, row: tuple[str, ...]) -> str:
        parts = [part.fill(row) for part in self._parts]
        path = check_text("/".join(parts))
        for position, (part, text) in enumerate(zip(self._parts, parts, strict=True)):
            if part.slots and {"", ".", ".."} & {*(text if position else text.removeprefix("/")).split("/")}:
                raise ValueError(
                    f'"{shown(path)}" has an empty, `.` or `..` part, and outputs are removed from there; '
                    "correct the value"
                )
        return f"./{path}" if path.startswith("~") and not self._is_from_home else path


class ScriptTemplate:
    """A command and its setup, which run in one shell."""

    def __init__(self, command: Command, rows: Rows) -> None:
        run, keys = command.run if isinstance(command.run, str) else "", rows.keys
        self._setup, self._run = template(command.setup, keys, True), template(run, keys, True)
        self._slots = [*self._setup.slots, *self._run.slots]
        columns = [rows.columns[at] for at in {at for at, _ in self._slots}]
        in_document = any(slot.document_end for _, slot in self._slots)
        self.is_needed = in_document or not all(all(map(_is_inert, column)) for column in columns)
        """Unless this is true, `fill` gives None for every row."""
        self._has_variables = command.has_posix_shell
        self._evaluates = _evaluates(f"{command.setup}\n{run}")

    def fill(self, row: tuple[str, ...]) -> Script | None:
        """Returns a safe script, or None if the command is safe as it reads.

        Raises ValueError if neither is.
        """
        if all(_is_inert(row[at]) and row[at] not in slot.document_end for at, slot in self._slots):
            return None
        values = {_variable(position): row[position] for position, _ in self._slots}
        for value in values.values():
            if not (self._has_variables or _is_words(value)):
                raise ValueError(f'"{shown(value)}" can be quoted only for a POSIX `shell`; pass it in `env`')
            if self._evaluates and _has_command_in_subscript(value):
                raise ValueError(f'the shell may run what "{shown(value)}" has in brackets; pass it in `env`')
        if not self._has_variables:
            return None
        first = f"export {' '.join(f'{name}={shlex.quote(value)}' for name, value in values.items())}; "
        setup, run = self._setup.with_variables, self._run.with_variables
        return Script(run, first + setup) if setup else Script(first + run, "")


def _variable(position: int) -> str:
    return f"SLOTWISE_VALUE_{position + 1}"
