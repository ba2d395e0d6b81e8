"""Events as JSON Lines: writing them, and auditing such a file. Both sort on disk, so memory stays flat."""

import io
import json
import re
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

import msgspec

from slotwise.model.errors import InputError, UnreachableError
from slotwise.model.events import CATALOGUE
from slotwise.model.units import MB, format_size
from slotwise.records.audit.findings import Audit
from slotwise.records.audit.histories import PAGE, History, Occurrence, stored
from slotwise.store.database import Row, Store

LONGEST_LINE = MB  # An event has some hundred bytes.

_MOST_LINES_BEFORE_AN_EVENT = 100  # More is no title, but another kind of file.
_ATTEMPT_ID = re.compile(r"(\d+)\.\d+")
_TORN_FIELD = re.compile(r'"(entity|id)"\s*:\s*"([^"]*)"')
_ORDER = {entity: position for position, entity in enumerate(CATALOGUE)}
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class _Line(msgspec.Struct, omit_defaults=True, gc=False):
    time: float
    entity: str
    id: str | int
    event: str
    number: _Count | None = None
    detail: str | None = None
    expects: tuple[str, ...] = ()
    worker: str | None = None
    tries: _Count = 0

    def __post_init__(self) -> None:
        if self.event not in CATALOGUE.get(self.entity, ()):
            self.entity, self.event = _as_meant(self.entity), _as_meant(self.event)


def _as_meant(word: str) -> str:
    return unicodedata.normalize("NFKC", word).strip(". ").lower()


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(_Line, strict=False).decode


def exported(store: Store) -> Iterator[bytes]:
    """Yields chunks of whole lines, in the order in which the events were recorded."""
    rows = (
        (event.number, _line(history, event))
        for family in stored(store)
        for history in (family, *family.attempts)
        for event in history.events
    )
    lines = map(itemgetter(1), _sorted_on_disk(rows, keys=1))
    while some := list(islice(lines, 4 * PAGE)):
        yield b"\n".join(some) + b"\n"


def _line(history: History, event: Occurrence) -> bytes:
    line = _Line(event.time, history.entity, history.id, event.event, event.number, event.detail)
    line.expects, line.worker, line.tries = history.expects, history.worker, history.tries
    return _encode(line)


def audit_file(path: Path) -> dict[str, Any]:
    audit = Audit()
    reader = _Reader(path, audit)
    # The rows are those of `_Reader.rows`. A group is a family: one entity, or a task with its attempts.
    for (order, _, _), rows in groupby(_sorted_on_disk(reader.rows(), keys=7), itemgetter(0, 1, 2)):
        audit.check(_histories(order, rows, reader.has_tasks))
    if reader.torn:
        place, text = reader.torn
        audit.note_torn_line(place, dict(_TORN_FIELD.findall(text)))
    return audit.result()


def _history(rows: Iterator[Row]) -> History:
    lines = ((row[5], _decode(row[7])) for row in rows)
    number, first = next(lines)
    id = str(first.id)
    events = (
        Occurrence(n, line.time, id, line.event, line.detail) for n, line in chain([(number, first)], lines)
    )
    return History(first.entity, id, events, first.expects, first.worker, first.tries)


def _histories(order: int, rows: Iterator[Row], has_tasks: bool) -> list[History]:
    """Returns one entity's history with any attempts in it, or the attempts of a file without tasks."""
    if order == _ORDER["pool"]:
        # The one history that can be too long to hold.
        return [_history(rows)]
    each = (_history(own) for _, own in groupby(rows, itemgetter(4)))
    first, *rest = histories = [history._replace(events=list(history.events)) for history in each]
    if first.entity == "task":
        return [first._replace(attempts=tuple(rest))]
    if has_tasks and order == _ORDER["task"]:
        return [History("task", first.id.partition(".")[0], (), attempts=tuple(histories))]
    return histories


class _Reader:
    """Reads a file's events, and tells the audit of the lines that hold none."""

    def __init__(self, path: Path, audit: Audit) -> None:
        self._path, self._audit = path, audit
        self.has_tasks = False
        self.torn: tuple[int, str] | None = None
        """A line that is cut short, as long as no other has followed it."""

    def rows(self) -> Iterator[Row]:
        """Yields rows whose first columns order an entity's events, and put attempts after their task."""
        number = 0
        for place, text, line in self._events():
            id, order = str(line.id), _ORDER[line.entity]
            family, number = id, number if line.number is None else line.number
            if line.entity == "attempt" and (match := _ATTEMPT_ID.fullmatch(id)):
                family, order = match[1], _ORDER["task"]
            self.has_tasks |= line.entity == "task"
            yield order, len(family), family, len(id), id, number, place, text

    def _events(self) -> Iterator[tuple[int, str, _Line]]:
        found, first_problem = False, "it is empty"
        for count, (place, text) in enumerate(self._lines()):
            if self.torn:
                self._audit.note_damage(self.torn[0], "is cut short, or is not JSON")
                self.torn = None
            line = _parsed(text)
            if isinstance(line, _Line):
                found = True
                yield place, text, line
                continue
            first_problem = first_problem if count else f"line {place} {line}"
            if not found and count >= _MOST_LINES_BEFORE_AN_EVENT:
                break
            if line == _NOT_JSON and text.startswith(("{", "\0")) and not text.endswith("}"):
                self.torn = place, text
            elif found or "}" in text:  # Anything else is a title.
                self._audit.note_damage(place, line)
        if not found:
            raise InputError(
                f"{self._path} holds no events: {first_problem}. It needs one JSON object a line, "
                "as `slotwise audit --export FILE` writes; name a state folder with --state."
            )

    def _lines(self) -> Iterator[tuple[int, str]]:
        """Yields the numbered lines, but for blanks, comments, an array's brackets and Markdown fences."""
        try:
            with self._path.open("rb") as file:
                text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "replace")
                for place, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
                    if len(line) == LONGEST_LINE:
                        raise InputError(
                            f"{self._path}, line {place}: it is longer than the limit of "
                            f"{format_size(LONGEST_LINE)}. The file needs one event a line."
                        )
                    line = line.lstrip("\ufeff").strip().removesuffix(",")
                    if line not in ("", "[", "]") and not line.startswith(("#", "```")):
                        yield place, line
        except OSError as error:
            raise InputError(
                f"{self._path}: cannot be read ({error.strerror}). "
                "Name a file from `slotwise audit --export`, or a state folder with --state."
            ) from None


_NOT_JSON = "is not JSON"


def _parsed(text: str) -> _Line | str:
    """Returns the line's event, or what is wrong with the line."""
    try:
        line = _decode(text)
    except msgspec.ValidationError as error:
        with suppress(msgspec.DecodeError, RecursionError):
            msgspec.json.decode(text)
            return f"is not an event ({error})"
        return _NOT_JSON
    except (msgspec.DecodeError, RecursionError):
        return _NOT_JSON
    return line if line.entity in CATALOGUE else f"names the entity `{line.entity[:40]}`, which is unknown"


def _sorted_on_disk(rows: Iterable[Row], keys: int) -> Iterator[Row]:
    """Yields the rows sorted by their first `keys` columns. One more column follows those."""
    columns = [f"c{column}" for column in range(keys + 1)]
    try:
        # With no name, SQLite spills to a private temporary file.
        with closing(sqlite3.connect("", check_same_thread=False)) as db:
            db.execute(f"CREATE TABLE lines ({', '.join(columns)})")
            db.executemany(f"INSERT INTO lines VALUES ({', '.join('?' * len(columns))})", rows)
            yield from db.execute(f"SELECT * FROM lines ORDER BY {', '.join(columns[:-1])}")
    except sqlite3.OperationalError as error:
        raise UnreachableError(
            f"cannot sort the events: {error}. Set TMPDIR to a folder with room."
        ) from error
