"""A task's keys, from the Python values that are natural for them to those of a task file."""

import math
import os
from collections.abc import Iterator, Mapping, MappingView, Sequence
from datetime import timedelta
from numbers import Integral, Real

from slotwise.model.errors import InputError

_LONGEST_RANGE = 2_000_000
"""As many tasks as a submission may have. A range costs nothing until it is listed."""


def task_keys(keys: Mapping[str, object]) -> dict[str, object]:
    """Returns the keys as a task file has them, without those that are None. Raises InputError."""
    table = {}
    for key, value in keys.items():
        try:
            if value is not None:
                # A path is one program, whatever spaces it has.
                table[key] = _plain(
                    [value] if key in ("shell", "command") and isinstance(value, os.PathLike) else value
                )
        except ValueError as error:
            raise InputError(f"`{key}`: {error}") from None
        except RecursionError:
            raise InputError(f"`{key}` is nested too deeply, or contains itself") from None
    return table


def as_utf8(text: str) -> str:
    """Returns the text with accented letters restored, which an ASCII locale leaves as surrogates."""
    if text.isascii():
        return text
    return text.encode(errors="surrogateescape").decode(errors="surrogateescape")


def _plain(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a number that a task can take")
    if isinstance(value, str):
        return as_utf8(value)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, os.PathLike):
        return as_utf8(os.fsdecode(value))
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Real):  # NumPy's, for one.
        return int(value) if isinstance(value, Integral) else _plain(float(value))
    if isinstance(value, Mapping):
        if strange := [key for key in value if not isinstance(key, str | int)]:
            raise ValueError(f"a key must be text, not {strange[0]!r}")
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, range) and value[_LONGEST_RANGE:]:
        raise ValueError(f"{value} has more than {_LONGEST_RANGE:,} values, the limit; split it")
    if isinstance(value, Sequence | MappingView) and not isinstance(value, bytes | bytearray):
        return [_plain(item) for item in value]  # type: ignore[union-attr]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    advice = "write text, a number, a path, or a list or dict of those"
    if isinstance(value, set | frozenset | Iterator):
        advice = "make it a list, which has an order and can be read twice"
    raise ValueError(f"a task cannot take this {type(value).__name__}; {advice}")
