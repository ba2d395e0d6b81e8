"""Logs that are a header and rows, with any separator and any columns."""

import csv
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import TypeVar

from slotwise.model.errors import InputError
from slotwise.replay.logs.lines import Line

_T = TypeVar("_T")

_LONGEST_HEADER = 16_384  # Ten times that of sacct with every field.
_MOST_SEPARATORS = 32  # Each is tried on the whole header.
_WORD = re.compile(r"[%\w]+")
_SEPARATOR = re.compile(r"""[^\w%"']""")
_TOTALS = ("total", "totals", "sum")
_ABSENT = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "unknown"})


def names_columns(text: str, known: Collection[str]) -> bool:
    """Says whether a line is a header, and not a title that happens to use a column's name."""
    text = text[:_LONGEST_HEADER]
    if len({_plain(word) for word in _WORD.findall(text)}.intersection(known)) < 2:
        return False
    separator = _separator(text, known)
    names = [name for name in _split(text, separator) if name.strip()]
    count = _known(text, separator, known)
    phrases = sum(len(name.split()) > 3 for name in names)
    return count >= 2 and count > (len(names) / 2 if separator == " " else phrases)


class Table:
    """Reads rows under a header. Columns go by their name in lower case, without spaces or underscores."""

    def __init__(self, lines: Iterator[Line], known: Collection[str]) -> None:
        self._lines = lines
        header = next(lines).text[:_LONGEST_HEADER]
        self.separator = _separator(header, known)
        self._names = [cell.strip() for cell in _split(header, self.separator)]
        self._columns = {_plain(name): index for index, name in reversed(list(enumerate(self._names)))}

    def has(self, *columns: str) -> bool:
        return all(column in self._columns for column in columns)

    def __iter__(self) -> Iterator["Row"]:
        for number, text in self._lines:
            cells = _split(text, self.separator)
            if not any(map(str.strip, cells)) or text.startswith("#"):
                continue
            row, first = Row(number, cells, self._names, self._columns), cells[0].strip(" \ufeff")
            # Logs that were joined repeat their header, and a row of sums would pass for one enormous job.
            is_header = first == self._names[0] and cells[1:2] == self._names[1:2]
            is_total = first.lower() in _TOTALS and not (row.text("status") or row.text("state"))
            if not (is_header or is_total):
                yield row


class Row:
    def __init__(self, number: int, cells: list[str], names: list[str], columns: dict[str, int]) -> None:
        self._number, self._cells, self._names, self._columns = number, cells, names, columns

    @property
    def is_broken(self) -> bool:
        """Says whether a cell held the separator and shifted the rest, or the line is part of a row.

        Editors trim empty cells from the end, so a row may lack a few.
        """
        width = len(self._names)
        return len(self._cells) <= width * 0.75 or any(map(str.strip, self._cells[width:]))

    def text(self, column: str) -> str:
        """Returns a cell's text, which is empty if the column or the value is absent."""
        index = self._columns.get(column, len(self._cells))
        text = self._cells[index].strip() if index < len(self._cells) else ""
        return "" if text.lower() in _ABSENT else text

    def value(self, column: str, parse: Callable[[str], _T]) -> _T | None:
        text = self.text(column)
        try:
            return parse(text) if text else None
        except ValueError as error:
            raise InputError(f"line {self._number}, {self._names[self._columns[column]]}: {error}") from None


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def _separator(header: str, known: Collection[str]) -> str:
    candidates = sorted(set(_SEPARATOR.findall(header)) - {" "})[:_MOST_SEPARATORS]
    return max([*candidates, " "], key=lambda separator: _known(header, separator, known))


def _known(header: str, separator: str, known: Collection[str]) -> int:
    return sum(_plain(cell) in known for cell in _split(header, separator))


def _split(text: str, separator: str) -> list[str]:
    # Line by line, because these programs quote nothing: a stray quote must not swallow the rows below.
    if '"' in text:
        with suppress(csv.Error):
            return next(
                csv.reader([text], delimiter=separator, skipinitialspace=separator != " ", strict=True)
            )
    return text.split(separator)
