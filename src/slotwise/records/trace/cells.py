"""Values as the cells of a tab-separated table, for people or for programs."""

import time
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from slotwise.model.units import DAY, HOUR, MINUTE, format_duration, format_size

_REMEMBERED = 4096  # Spellings. Neighbouring rows have much the same times and sizes.
_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))} | {
    ord(character): ascii(character)[1:-1] for character in "\t\n\r\\\u2028\u2029"
}
# A spreadsheet strips a leading quotation mark, and would then find the formula behind it.
_SPREADSHEET_MARKS = ("=", "+", "-", "@", '"')


def text(value: str) -> str:
    """Returns one cell, on one line, that neither a terminal nor a spreadsheet acts on."""
    if not value.isprintable() or "\\" in value:
        value = value.translate(_ESCAPES)
    return "'" + value if value.lstrip().startswith(_SPREADSHEET_MARKS) else value


name = lru_cache(_REMEMBERED)(text)
"""This is `text` with a cache, for kinds, workers and pools, which repeat."""


class Spelling(NamedTuple):
    instant: Callable[[float], str]
    duration: Callable[[float], str]
    size: Callable[[float], str]
    percent: Callable[[float], str]


@lru_cache(_REMEMBERED)
def number(value: float) -> str:
    return f"{value:.6f}".rstrip("0").rstrip(".")


def _local_time(instant: float) -> str:
    return _local_second(int(instant))


@lru_cache(_REMEMBERED)
def _local_second(second: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second))


def _short_duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g}ms" if seconds < 0.9995 else format_duration(seconds)


def _utc_time(instant: float) -> str:
    seconds, milliseconds = divmod(round(instant * 1000), 1000)
    return f"{time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime(seconds))}.{milliseconds:03}"


def _nextflow_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    if seconds < MINUTE:
        return f"{round(seconds, 1):g}s"
    parts, rest = [], round(seconds)
    for unit, name in ((DAY, "d"), (HOUR, "h"), (MINUTE, "m"), (1, "s")):
        count, rest = divmod(rest, unit)
        parts += [f"{count}{name}"] if count else []
    return " ".join(parts)


def _milliseconds(seconds: float) -> str:
    return str(round(seconds * 1000))


READABLE = Spelling(_local_time, _short_duration, lru_cache(_REMEMBERED)(format_size), "{:.1f}%".format)
RAW = Spelling(number, number, str, "{:.1f}".format)
NEXTFLOW_READABLE = READABLE._replace(instant=_utc_time, duration=_nextflow_duration)
NEXTFLOW_RAW = RAW._replace(instant=_milliseconds, duration=_milliseconds)
