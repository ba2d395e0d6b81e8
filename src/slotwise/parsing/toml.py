"""Parsing TOML, and finding the line of a key in it."""

import datetime
import math
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from slotwise.model.errors import InputError
from slotwise.parsing.keys import BadKey, KeyPath
from slotwise.parsing.limits import NESTING

TOO_DEEP = f"lists and tables are nested more than {NESTING} deep; flatten them"

_PART = r"""(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')"""
_KEY = rf"{_PART}(?:[ \t]*+\.[ \t]*+{_PART})*+"
_STATEMENT = (
    rf"^[ \t]*+(?:(?P<open>\[\[?)[ \t]*+(?P<table>{_KEY})[ \t]*+\]|(?P<key>{_KEY})[ \t]*+=)"
    r'''|"""(?:[^\\]|\\.)*?"""|\'\'\'.*?\'\'\'|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'|#[^\n]*+'''
)
# The parser takes quadratic time over the parts of a dotted key.
_ENDLESS_KEY = rf"(?:^|[{{,])[ \t\[]*+(?:{_PART}[ \t]*+\.[ \t]*+){{200}}"
_FIXES = (
    ("[\u201c\u201d\u2018\u2019]", "replace the curly quotes with straight ones"),
    ("^```", "remove the Markdown fence"),
    ("\xa0", "replace the no-break space with a plain one"),
    (r'"[^"]*\\[^"\\nt]', "put text that has backslashes in 'single quotes'"),
    (r"=\s*(True|False|TRUE|FALSE)\b", "write true and false in lower case"),
    (r"=\s*\d+,\d+\s*$", "write a number with a decimal point and no commas"),
    (r"=\s*(?!true\b|false\b)[\d. ]*[A-Za-z/~*$]", 'put text, sizes and durations in quotes, like "4GB"'),
    (r"^\s*[\w-]+\s*:", "write key = value"),
)


def parse_toml(text: str, name: str) -> dict[str, Any]:
    """Returns the tables in `text`, holding only what JSON can. Raises InputError."""
    if re.search(_ENDLESS_KEY, text, re.MULTILINE):
        raise InputError(f"{name}: {TOO_DEEP}")
    try:
        tables: dict[str, Any] = json_ready(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise InputError(_syntax_message(str(error), text, name)) from None
    except RecursionError:
        raise InputError(f"{name}: {TOO_DEEP}") from None
    except BadKey as error:
        raise InputError(error.at(place_of(error.path, text, name))) from None
    except ValueError:
        raise InputError(f"{name}: a number has thousands of digits; put it in quotes") from None
    return tables


def json_ready(value: Any, path: KeyPath = ()) -> Any:
    """Returns `value` with its dates as text.

    Raises BadKey for deep nesting and for numbers that JSON lacks.
    """
    if isinstance(value, dict | list) and len(path) >= NESTING:
        raise BadKey(TOO_DEEP, *path[:3])
    if isinstance(value, dict):
        return {key: json_ready(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [json_ready(item, (*path, index)) for index, item in enumerate(value)]
    if isinstance(value, float) and not math.isfinite(value):
        raise BadKey(f"{value} is not a usable number; write a finite one, or leave the key out", *path)
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else value


def place_of(path: KeyPath, text: str, name: str) -> str:
    """Returns where the key is set, like `name, line 7`, or else the nearest table around it."""
    best, best_line = 0, 0
    for found, line in key_lines(text):
        shared = min(len(found), len(path))
        if shared > best and found[:shared] == path[:shared]:
            best, best_line = shared, line
    return f"{name}, line {best_line}" if best else name


def key_lines(text: str) -> Iterator[tuple[KeyPath, int]]:
    """Yields each header and each key that starts a line, in valid TOML."""
    table: KeyPath = ()
    lengths: Counter[KeyPath] = Counter()
    line, position = 1, 0
    for match in re.finditer(_STATEMENT, text, re.MULTILINE | re.DOTALL):
        if not (key := match["table"] or match["key"]):
            continue
        line += text.count("\n", position, match.start())
        position = match.start()
        parts = [part.strip("\"'") for part in re.findall(_PART, key)]
        if match["key"]:
            yield (*table, *parts), line
            continue
        table = ()
        for depth, part in enumerate(parts, 1):
            table += (part,)
            if depth == len(parts) and match["open"] == "[[":
                lengths[table] += 1
            if table in lengths:
                table += (lengths[table] - 1,)
        yield table, line


def _syntax_message(error: str, text: str, name: str) -> str:
    # The line itself is never quoted, because it may hold a secret.
    cause, _, where = error.rpartition(" (at ")
    numbers = re.findall(r"\d+", where)
    line = int(numbers[0]) if numbers else text.rstrip().count("\n") + 1
    source = text.split("\n", line)[line - 1][:500]
    if cause.startswith("Cannot"):
        fix = "set each key and table only once"
    else:
        fixes = (fix for pattern, fix in _FIXES if re.search(pattern, source))
        fix = next(fixes, "check the quotes, commas and brackets there")
    return f"{name}, line {line}: this is not valid TOML ({cause[:1].lower()}{cause[1:200]}); {fix}"
