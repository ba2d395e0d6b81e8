"""pydantic's errors, as one sentence about one key."""

from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from slotwise.parsing.keys import BadKey, KeyPath

_SENTENCES = {
    "missing": "this key is required; add it",
    "extra_forbidden": "unknown key; remove it",
    "greater_than": "this is too small; make it more than {gt:,.12g}",
    "greater_than_equal": "this is too small; make it at least {ge:,.12g}",
    "less_than_equal": "this is too large; make it at most {le:,.12g}",
    "literal_error": "this is not one of the choices; write {expected}",
    "string_too_long": "this is too long; keep it within {max_length:,} characters",
    "string_unicode": "this has a broken character (a lone surrogate); remove it",
    **dict.fromkeys(("string_too_short", "too_short"), "this is empty; fill it in, or leave the key out"),
    **dict.fromkeys(("string_type", "path_type"), "this must be text; write it in quotes"),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "this must be a whole number, like 4"),
    **dict.fromkeys(("float_type", "float_parsing", "finite_number"), "this must be a number, like 2 or 0.5"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "this must be true or false"),
    **dict.fromkeys(("list_type", "tuple_type"), "this must be a list; write it in [brackets]"),
    **dict.fromkeys(
        ("dict_type", "model_type", "model_attributes_type"), "this must be a table, like {{ key = value }}"
    ),
}


def first_problem(error: ValidationError, data: object) -> BadKey:
    """Returns the first thing that is wrong with `data`, which failed validation."""
    problems = [(_path(details, data), details) for details in error.errors(include_url=False)[:20]]
    start = problems[0][0]
    # Each member of a union complains. The one that got furthest is the one the user meant.
    rivals = [(path, details) for path, details in problems if path[: len(start)] == start]
    path, details = max(rivals, key=lambda rival: (len(rival[0]), rival[1]["type"] == "value_error"))
    context = details.get("ctx", {})
    if isinstance(cause := context.get("error"), BadKey):
        return cause.under(*path)
    if details["type"] in _SENTENCES:
        return BadKey(_SENTENCES[details["type"]].format(**context), *path)
    return BadKey(str(cause or details["msg"][:1].lower() + details["msg"][1:]), *path)


def _path(details: ErrorDetails, data: Any) -> KeyPath:
    """Returns the error's place without the names of union members, which are not in the data."""
    path: KeyPath = ()
    for part in details["loc"]:
        is_key = isinstance(data, dict) and part in data
        is_index = isinstance(data, list) and part in range(len(data))
        if is_key or is_index:
            path, data = (*path, part), data[part]
    return (*path, details["loc"][-1]) if details["type"] == "missing" else path
