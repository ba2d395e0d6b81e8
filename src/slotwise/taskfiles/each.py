"""The values of a task's `each`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from slotwise.parsing.keys import BadKey
from slotwise.parsing.limits import COMMAND_BYTES, EACH_KEYS, NAME_LENGTH
from slotwise.taskfiles.texts import as_text, check_text, text_size

_FORMS = 'write a table of lists, like { sample = ["a", "b"] }, or a list of rows'


@dataclass(frozen=True)
class Rows:
    """A column of values for each key. The rows run across the columns, or are their product."""

    keys: tuple[str, ...]
    columns: Sequence[Sequence[str]]
    is_product: bool = False

    @cached_property
    def count(self) -> int:
        return math.prod(map(len, self.columns)) if self.is_product else len(self.columns[0])

    @cached_property
    def sizes(self) -> list[int]:
        """Returns, for each key, the bytes of its values over all rows, without making the rows."""
        return [text_size("".join(column)) * (self.count // len(column)) for column in self.columns]

    @cached_property
    def longest(self) -> list[int]:
        return [max(map(len, column)) for column in self.columns]

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        return product(*self.columns) if self.is_product else zip(*self.columns, strict=True)


def read_each(value: object) -> Rows:
    """Returns the rows that a value of `each` stands for. Raises ValueError."""
    if isinstance(value, str):
        raise ValueError(f"the service reads no sample sheets; submit a task file, or {_FORMS}")
    if not value or not isinstance(value, dict | list | tuple):
        raise ValueError(f"this gives no tasks; {_FORMS}")
    if isinstance(value, dict):
        keys = list(value)
        columns = [item if isinstance(item, list | tuple) else [item] for item in value.values()]
    elif isinstance(value[0], dict):
        keys, columns = list(value[0]), _columns_of_tables(value)
    elif isinstance(value[0], list | tuple):
        keys, columns = list(value[0]), _columns_under_header(value)
    else:
        raise ValueError(f"these values have no name; {_FORMS}")
    _check_names(keys)
    return Rows(tuple(keys), list(map(_texts, keys, columns)), is_product=isinstance(value, dict))


def _columns_of_tables(rows: Sequence[Any]) -> list[Any]:
    keys = rows[0].keys()
    for index, row in enumerate(rows):
        if not isinstance(row, dict) or row.keys() != keys:
            raise BadKey("this row's keys differ from the first row's; give every row the same", index)
    return [[row[key] for row in rows] for key in keys]


def _columns_under_header(rows: Sequence[Any]) -> list[Any]:
    width = len(rows[0])
    for index, row in enumerate(rows):
        if not isinstance(row, list | tuple) or len(row) != width:
            raise BadKey(f"this row does not match the header; give it {width} values", index)
    body = rows[1:]
    return [[row[position] for row in body] for position in range(width)]


def _check_names(keys: list[Any]) -> None:
    if len(keys) > EACH_KEYS:
        raise ValueError(f"this has more than {EACH_KEYS:,} keys, the limit; remove those that are not used")
    for key in keys:
        if not isinstance(key, str) or not 0 < len(key) <= NAME_LENGTH or "{" in key or "}" in key:
            raise ValueError(
                f"a key must be text of 1 to {NAME_LENGTH} characters, with no braces; rename it"
            )
        check_text(key)
    if not keys or len(set(keys)) < len(keys):
        raise ValueError("the keys are missing or repeated; name each column once")


def _texts(key: str, column: Sequence[Any]) -> list[str]:
    try:
        if not column:
            raise ValueError("this has no values, so it gives no tasks; add some")
        if set(map(type, column)) == {str} and max(map(len, column)) <= COMMAND_BYTES // 4:
            # A sheet's column is usually sound, which one look at the whole of it can show.
            whole = "".join(column)
            if whole.isascii() and "\0" not in whole:
                return list(column)
        return list(map(as_text, column))
    except ValueError as error:
        raise BadKey(str(error), key) from None
