"""Which texts can be stored and handed to a program."""

import math

from slotwise.model.units import format_size
from slotwise.parsing.keys import shown
from slotwise.parsing.limits import COMMAND_BYTES

TOO_LONG = f"this is longer than the limit of {format_size(COMMAND_BYTES)}; put it in a file"


def as_text(value: object) -> str:
    """Returns a value as a program will see it. Raises ValueError."""
    if isinstance(value, str):
        return check_text(value)
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return str(value).lower()
    raise ValueError("a value here must be text or a number; write it in quotes")


def check_text(text: str) -> str:
    """Returns `text`, if it can be stored and handed to a program. Raises ValueError."""
    if "\0" in text:
        raise ValueError(f'"{shown(text)}" has a NUL character, which no program can be given; remove it')
    if (len(text) if text.isascii() else text_size(text)) > COMMAND_BYTES:
        raise ValueError(TOO_LONG)
    return text


def text_size(text: str) -> int:
    """Returns the text's size in UTF-8. Raises ValueError."""
    try:
        return len(text) if text.isascii() else len(text.encode())
    except UnicodeEncodeError:
        raise ValueError(f'"{shown(text)}" has a broken character (a lone surrogate); remove it') from None
