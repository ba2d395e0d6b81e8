"""Sizes and durations, as people write and read them."""

import math
import re

KB, MB, GB, TB = 1024, 1024**2, 1024**3, 1024**4
MINUTE, HOUR, DAY = 60, 3600, 86400

_SIZE_UNITS = ((TB, "TB"), (GB, "GB"), (MB, "MB"), (KB, "KB"))
_LARGEST_SIZE = 1024**6  # Within SQLite's integers.
_LONGEST_DURATION = 100 * 365 * DAY  # More is a wrong unit.
_LONGEST_TEXT = 64  # No real size or duration is longer.

_NUMBER = r"(\d+\.\d+|\d+|\.\d+)"
# The dot before a unit is Nextflow's spelling: 3.GB, 6.h.
_SIZE = re.compile(rf"{_NUMBER}\.?\s*(?:([kmgtp])(?:i?b|i)?|b|bytes?)", re.ASCII)
_DURATION_PART = re.compile(rf"{_NUMBER}\.?\s*([a-z]+)\s*", re.ASCII)
_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)", re.ASCII)
_SECONDS_IN = {
    name: seconds
    for seconds, names in [
        (0.001, "ms milli millis"),
        (1, "s sec secs second seconds"),
        (MINUTE, "m min mins minute minutes"),
        (HOUR, "h hr hrs hour hours"),
        (DAY, "d day days"),
        (7 * DAY, "w week weeks"),
    ]
    for name in names.split()
}


def parse_size(value: object) -> int:
    """Bytes in `512MB`, `4 g`, `3.GB` or `1.5GiB`, all powers of 1024. Raises ValueError."""
    text = _plain(value)
    if re.fullmatch(_NUMBER, text):
        raise ValueError(f'{text} has no unit, so it is ambiguous; write "{text}MB" or "{text}GB"')
    match = _SIZE.fullmatch(text)
    if not match:
        raise ValueError(f'"{text}" is not a size; write it like "512MB" or "1.5GB"')
    number, prefix = match.groups()
    whole, _, decimals = number.partition(".")
    unit, scale = 1024 ** ("kmgtp".index(prefix) + 1 if prefix else 0), 10 ** len(decimals)
    size: int = (int(whole + decimals) * unit + scale // 2) // scale
    if size > _LARGEST_SIZE:
        raise ValueError(f'"{text}" is more than 1024 PB; check the unit')
    return size


def parse_duration(value: object) -> float:
    """Seconds in `90s`, `1h30m`, `6.h`, `01:30:00` or a bare number. Raises ValueError."""
    text = _plain(f"{value:.9f}" if isinstance(value, float) else value)
    if re.fullmatch(_NUMBER, text, re.ASCII):
        seconds = float(text)
    elif clock := _CLOCK.fullmatch(text):
        days, hours, minutes, rest = (float(part or 0) for part in clock.groups())
        seconds = days * DAY + hours * HOUR + minutes * MINUTE + rest
    else:
        parts = _DURATION_PART.findall(text)
        if not parts or _DURATION_PART.sub("", text) or any(unit not in _SECONDS_IN for _, unit in parts):
            raise ValueError(f'"{text}" is not a duration; write it like "90s", "1h30m" or "01:30:00"')
        seconds = sum(float(number) * _SECONDS_IN[unit] for number, unit in parts)
    if seconds > _LONGEST_DURATION:
        raise ValueError(f'"{text}" is more than 100 years; check the unit')
    return round(seconds, 9)


def _plain(value: object) -> str:
    text = " ".join(str(value).lower().split())
    if not text.isprintable():
        text = ascii(text)[1:-1]
    return clipped(text, _LONGEST_TEXT + 1)


def clipped(text: str, longest: int = 80) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def exact_size(size: int) -> str:
    """The shortest usual spelling that `parse_size` reads back unchanged."""
    for unit, name in _SIZE_UNITS:
        text = f"{size / unit:.3f}".rstrip("0").rstrip(".") + name
        if size >= unit and parse_size(text) == size:
            return text
    return f"{size}B"


def exact_duration(seconds: float) -> str:
    """`1d6h`, `0.25s`: a spelling that `parse_duration` reads back unchanged."""
    if not seconds or seconds % 1:
        return f"{seconds:.9f}".rstrip("0").rstrip(".") + "s"
    text, rest = "", int(seconds)
    for unit, name in ((DAY, "d"), (HOUR, "h"), (MINUTE, "m"), (1, "s")):
        count, rest = divmod(rest, unit)
        text += f"{count}{name}" if count else ""
    return text


def format_number(value: float) -> str:
    """At least three digits that matter, and never an exponent: `0.00004`, `3.14`, `12,345`."""
    value = round(value, 9) or 0
    if not value or not math.isfinite(value):
        return str(value)
    decimals = max(0, 2 - math.floor(math.log10(abs(value))))
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def format_size(size: float) -> str:
    for unit, name in _SIZE_UNITS:
        if size >= unit:
            return f"{round(size / unit, 1):g} {name}"
    return f"{size:.0f} B"


def format_duration(seconds: float) -> str:
    """The two largest units: `0.4s`, `45s`, `1h30m`."""
    if seconds < 10:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    whole = round(seconds)
    for large, name, small, small_name in (
        (DAY, "d", HOUR, "h"),
        (HOUR, "h", MINUTE, "m"),
        (MINUTE, "m", 1, "s"),
    ):
        if whole >= large:
            rest = whole % large // small
            return f"{whole // large}{name}" + (f"{rest}{small_name}" if rest else "")
    return f"{whole}s"


def counted(number: float, noun: str) -> str:
    """`1 worker`, `3 workers`."""
    return f"{round(number, 3):,.12g} {noun}{'' if number == 1 else 's'}"
