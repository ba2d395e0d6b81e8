"""Numbers, sizes, durations and instants, as logs and spreadsheets spell them. All raise ValueError."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from slotwise.model.units import parse_duration, parse_size

LARGEST_NUMBER = 1e18  # Within SQLite's integers.
_LONGEST_NUMBER = 40  # Characters. The patterns below are slow on a very long cell.

_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.' \u00a0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,](\d+))?", re.ASCII)
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
_THOUSANDS_OR_DECIMALS = re.compile(r"(?<!\d)[1-9]\d{0,2},\d{3}(?!\d)")
_ROUNDED = re.compile(r"\d[.,]\d{1,9}e\+?\d+", re.ASCII | re.IGNORECASE)
_SLASHED = re.compile(r"\d\d?[/-]\d\d?[/-]\d{2,4}\b")
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")
_TIMES = ("%H:%M:%S.%f", "%H:%M:%S", "%I:%M:%S %p")
_EPOCH_SECONDS = (1e8, 1e10)  # 1973 to 2286, which tells seconds from milliseconds.


def quoted(text: str) -> str:
    """Returns a cell in quotes, short and printable enough for a message."""
    return '"' + "".join(c if c.isprintable() else "?" for c in text[:40]) + ('…"' if text[40:] else '"')


def number(text: str) -> float:
    value = _number(text)
    if value is None or not 0 <= value <= LARGEST_NUMBER:
        raise ValueError(f"{quoted(text)} is not a number from 0 to {LARGEST_NUMBER:g}; correct it")
    return value


def whole(text: str) -> float:
    """Parses a count of bytes or milliseconds, in which 1.234 can only be a thousand and more."""
    return number(text.replace(".", "") if re.fullmatch(r"[1-9]\d{0,2}\.(?!000)\d{3}", text) else text)


def size(text: str, unit: int = 1) -> int:
    """Parses a size into bytes. A bare number counts `unit`s."""
    if text[-1].isdigit():
        return round(whole(text) * unit)
    return parse_size(_with_decimal_point(text))


def duration(text: str, unit: float = 1) -> float:
    """Parses a duration into seconds. A bare number counts `unit`s."""
    if ":" in text:
        return parse_duration(f"0:{text}" if text.count(":") == 1 else text)
    if text[-1].isdigit():
        return parse_duration(whole(text) * unit)
    return parse_duration(_with_decimal_point(text))


def instant(text: str) -> float:
    """Parses a date and time, or epoch seconds or milliseconds, into seconds. No zone means UTC."""
    if _ROUNDED.fullmatch(text):
        raise ValueError(f"{quoted(text)} was rounded by a spreadsheet; use the log as it was written")
    if (value := _number(text)) is not None:
        for seconds in (value, value / 1000):
            if _EPOCH_SECONDS[0] < seconds < _EPOCH_SECONDS[1]:
                return seconds
    elif moment := _moment(text):
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    problem = "may have the day or the month first" if _SLASHED.match(text) else "is not a date and time"
    raise ValueError(f'{quoted(text)} {problem}; write it like "2025-03-31 14:05:00"')


def _with_decimal_point(text: str) -> str:
    if _THOUSANDS_OR_DECIMALS.search(text):
        raise ValueError(f"the comma in {quoted(text)} may mark thousands or decimals; write it without one")
    return _DECIMAL_COMMA.sub(".", text)


def _number(text: str) -> float | None:
    if len(text) > _LONGEST_NUMBER:
        return None
    if _PLAIN.fullmatch(text):
        return float(text)
    if grouped := _GROUPED.fullmatch(text):
        digits = text[: grouped.start(2) - 1] if grouped[2] else text
        return float(f"{digits.replace(grouped[1], '')}.{grouped[2] or 0}")
    text = text.replace(",", ".")
    return float(text) if _PLAIN.fullmatch(text) else None


def _moment(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text.upper())
    for date in _DATES:
        for time in _TIMES:
            with suppress(ValueError):
                return datetime.strptime(re.sub(r"(?<=\d)T(?=\d)", " ", text[:64]), f"{date} {time}")
    return None
