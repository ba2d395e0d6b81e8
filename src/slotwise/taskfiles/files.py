"""Reading a task file into the document that is submitted.

`slotwise submit` imports this, so it does without pydantic. The keys of the tasks are checked
where the document arrives, in `submissions`.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

from slotwise.model.errors import InputError
from slotwise.model.units import format_size
from slotwise.parsing.keys import BadKey, check_keys, shown
from slotwise.parsing.limits import NESTING, TASK_FILE_BYTES, TASKS, TOML_BYTES
from slotwise.parsing.text import read_stream, read_text
from slotwise.parsing.toml import TOO_DEEP, json_ready, key_lines, parse_toml, place_of
from slotwise.taskfiles.sheets import read_sheets_in

_FORMATS = "TOML, JSON Lines, or plain text with one command a line"
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_OTHER_SUFFIXES = (".csv", ".tsv", ".xlsx", ".yaml", ".yml", ".nf")

# Lines that no shell user would write. One of them is enough, so that a broken file is never run as commands.
_TOML_LINE = r"""(?imx) ^[ \t]*+ (?:
    \[\[?+ ["']?[a-z_] [\w."'-]*+ [ \t]*+ (?: \] | $ )
  | \[\[?+ [ \t]*+ ["']? (?: tasks? | defaults? | labels? ) \b [\w."'-]*+ [ \t]*+ \]*+ [ \t]*+ (?: \# | $ )
  | (?: command | tasks? | name | cpus | memory | each | after | (?: defaults | labels ) [\w.]*+ ) [ \t]++ =
  | (?: command | tasks? ) = (?: \[ | "[^"\n]*+" [ \t]*+ $ )
)"""
_JSON_LINE = r"""(?mx) ^[ \t]*+ (?: \[ [ \t]*+ )? (?:
    \{ \s*+ (?: "\w++" | '\w++' | \u201c\w++\u201d | \w++ ) [ \t]*+ : | \{ ["}]
)"""
_BETWEEN_OBJECTS = re.compile(r"(?:[\s,]++|(?:#|//|```)[^\n]*+)*+")


def read_task_file(name: str, workdir: str) -> dict[str, Any]:
    """Returns the document for the file `name`, or for standard input if it is `-`. Raises InputError."""
    folder, suffix = Path(workdir).absolute(), Path(name).suffix.lower()
    source = "standard input" if name == "-" else name.encode(errors="replace").decode()
    if suffix in _OTHER_SUFFIXES:
        raise InputError(f"{source}: a task file is {_FORMATS}; a sample sheet goes in a task's `each`")
    if name == "-":
        text = read_stream(sys.stdin.buffer, source, TASK_FILE_BYTES)
    else:
        text = read_text(Path(name), TOML_BYTES if suffix == ".toml" else TASK_FILE_BYTES)

    document = {"source": source, "workdir": str(folder), "defaults": {}, "labels": {}}
    if suffix == ".toml" or (suffix not in _JSON_SUFFIXES and re.search(_TOML_LINE, text)):
        document |= _from_toml(text, source)
    elif suffix in _JSON_SUFFIXES or re.search(_JSON_LINE, text):
        document |= _from_json_lines(text, source)
    else:
        document |= _from_plain_text(text, source)
    if not document["tasks"]:
        raise InputError(f"{source}: it has no tasks; add a [[task]], a JSON object or a command")
    read_sheets_in(document, text, [folder] if name == "-" else [Path(name).parent, folder])
    return document


def _from_toml(text: str, source: str) -> dict[str, Any]:
    if len(text) > TOML_BYTES:
        raise InputError(f"{source}: TOML is limited to {format_size(TOML_BYTES)}; use `each` or JSON Lines")
    tables = parse_toml(text, source)
    if "task" not in tables and tables.keys() & {"pools", "controller"}:
        raise InputError(f"{source}: this is a configuration, not a task file; name it with -c")
    try:
        check_keys(tables, ("defaults", "labels", "task"))
        tasks = tables.pop("task", [])
        if not isinstance(tasks, list):
            raise BadKey("each task starts with [[task]]; write the header with double brackets", "task")
    except BadKey as problem:
        raise InputError(problem.at(place_of(problem.path, text, source))) from None
    lines = [line for path, line in key_lines(text) if len(path) == 2 and path[0] == "task"]
    return {**tables, "tasks": tasks} | ({"lines": lines} if len(lines) == len(tasks) else {})


def _from_json_lines(text: str, source: str) -> dict[str, Any]:
    """Reads JSON objects one after another. Each may span lines, and all may stand in one list."""
    decode = json.JSONDecoder(
        object_pairs_hook=_table, parse_float=_finite, parse_constant=_finite
    ).raw_decode
    tasks: list[Any] = []
    lines: list[int] = []
    line, counted, start, stop = 1, 0, _next_object(text, 0), len(text)
    if text.startswith("[", start) and text.rstrip().endswith("]"):
        start, stop = _next_object(text, start + 1), text.rindex("]")
    try:
        while start < stop:
            line, counted = line + text.count("\n", counted, start), start
            task, end = decode(text, start)
            if not isinstance(task, dict):
                raise ValueError('this is not an object; write each task like {"command": "echo hi"}')
            if text.count("[", start, end) + text.count("{", start, end) > NESTING:
                json_ready(task)  # Raises if it is nested too deep.
            tasks.append(task)
            lines.append(line)
            _check_count(len(tasks), source)
            start = _next_object(text, end)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").lower()
        raise InputError(
            f"{source}, line {line}: this is not valid JSON ({cause} at {error.lineno}:{error.colno}); "
            'write each task like {"command": "echo hi"}'
        ) from None
    except RecursionError:
        raise InputError(f"{source}, line {line}: {TOO_DEEP}") from None
    except ValueError as error:
        raise InputError(f"{source}, line {line}: {error}") from None
    return {"tasks": tasks, "lines": lines}


def _next_object(text: str, position: int) -> int:
    gap = _BETWEEN_OBJECTS.match(text, position)
    return gap.end() if gap else position


def _table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Interned, or a million lines would each keep their own copy of every key.
    table = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f'"{shown(key)}" is set twice; keep one')
        table[sys.intern(key)] = value
    return table


def _finite(text: str) -> float:
    number: float = json_ready(float(text))
    return number


def _from_plain_text(text: str, source: str) -> dict[str, Any]:
    tasks: list[str] = []
    lines: list[int] = []
    line, counted = 1, 0
    # As in a shell, a backslash at the end of a line continues the command on the next.
    for match in re.finditer(r"(?m)^[^\S\n]*+([^#\s](?:[^\\\n]++|\\[\s\S]?)*+)", text):
        line, counted = line + text.count("\n", counted, match.start()), match.start()
        command = match[1].rstrip()
        tasks.append(match[1] if command.endswith("\\") else command)
        lines.append(line)
        _check_count(len(tasks), source)
    return {"tasks": tasks, "lines": lines}


def _check_count(tasks: int, source: str) -> None:
    if tasks > TASKS:
        raise InputError(
            f"{source}: it has more than {TASKS:,} tasks, the limit; split it into smaller files"
        )
