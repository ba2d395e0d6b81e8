"""Sample sheets: a table with a header, in a workbook or in delimited text."""

import csv
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from slotwise.model.errors import InputError
from slotwise.parsing.keys import shown
from slotwise.parsing.limits import EACH_VALUES, SHEET_LINE_LENGTH, TASK_FILE_BYTES, TASKS
from slotwise.parsing.text import decode, read_bytes
from slotwise.taskfiles.workbooks import WORKBOOK_STARTS, Row, Unreadable, read_workbook

Sheet = list[list[str]]
"""The header, then a row a task."""

_SEPARATORS = ",\t;|"
_LIKELY_PLACEHOLDER = r"(?<!\$)(?!(?<=\{)\{[^{}]*\}\})\{(\w(?:[\w .-]{0,98}\w)?)\}"
"""Single braces around what reads like a column's name, whether or not there is such a column."""
_HEADER_WITHIN = 1000  # Rows. Any title or settings end before this.
_MOST_REPORTED = 20  # Stretches of skipped lines, each with its text. The rest share a line.


class _Skipped(NamedTuple):
    first: int
    last: int
    why: str
    text: str


def read_sheets_in(document: dict[str, Any], text: str, folders: list[Path]) -> None:
    """Replace each sheet's name in the document, which was read from `text`, with the sheet."""
    sheets: dict[str, Sheet] = {}
    placeholders: list[str] | None = None
    rows = 0
    for table, line in _tables_with_sheets(document):
        if placeholders is None:
            placeholders = list(dict.fromkeys(match[1] for match in re.finditer(_LIKELY_PLACEHOLDER, text)))
        name = table["each"]
        try:
            if name not in sheets:
                sheets[name] = read_sheet(_find(name, folders), placeholders)
            if (rows := rows + len(sheets[name]) - 1) > TASKS:
                raise InputError(f"the sheets give more than {TASKS:,} tasks, the limit; split the work")
        except InputError as error:
            place = f"{document['source']}, line {line}" if line else document["source"]
            raise InputError(f"{place}: each: {error}") from None
        table["each"] = sheets[name]


def read_sheet(path: Path, placeholders: list[str]) -> Sheet:
    """Reads a sheet. `placeholders` tell the header from a title, and say how its names are spelled."""
    data = read_bytes(path, TASK_FILE_BYTES)
    if data.startswith(WORKBOOK_STARTS) or path.suffix.lower() == ".xlsx":
        return _from_workbook(data, path, placeholders)
    text = decode(data, str(path))
    del data  # It may be hundreds of megabytes.
    if long := re.search(rf"(?m)^.{{{SHEET_LINE_LENGTH + 1}}}", text):
        line = text.count("\n", 0, long.start()) + 1
        raise InputError(f"{path}, line {line}: this is over {SHEET_LINE_LENGTH:,} characters; shorten it")
    try:
        separator, header_line = _layout(text[:SHEET_LINE_LENGTH], path, set(map(_folded, placeholders)))
        return _sheet(_rows(text, separator), header_line, placeholders, str(path))
    except csv.Error as error:
        raise InputError(f"{path}, {error}") from None


def _from_workbook(data: bytes, path: Path, placeholders: list[str]) -> Sheet:
    worksheets, wanted = read_workbook(data, str(path)), set(map(_folded, placeholders))
    headers = _headers(worksheets, wanted, path)
    most = max(_named(cells, wanted) for _, cells in headers.values())
    title, *rivals = [title for title, (_, cells) in headers.items() if _named(cells, wanted) == most]
    if rivals:
        raise InputError(
            f'{path}: the worksheets "{shown(title)}" and "{shown(rivals[0])}" name as many of the keys; '
            "hide or remove those that are not the sample sheet"
        )
    place, (header_line, header) = f'{path}, worksheet "{shown(title)}"', headers[title]
    _check_header(headers[title], worksheets[title][:_HEADER_WITHIN], wanted, place)
    # A workbook does not store the empty cells at the end of a row.
    rows = ((line, cells + [""] * (len(header) - len(cells))) for line, cells in worksheets[title])
    sheet = _sheet(rows, header_line, placeholders, place)
    for row in sheet:
        for name, cell in zip(sheet[0], row, strict=True):
            if isinstance(cell, Unreadable) and (not cell.has_value or _folded(name) in wanted):
                raise InputError(f"{place}: {cell.problem}")
    return [list(map(str, row)) for row in sheet]


def _sheet(rows: Iterator[Row], header_line: int, placeholders: list[str], place: str) -> Sheet:
    skipped: list[_Skipped] = []
    rows = _table(rows, header_line, skipped)
    header = _header(next(rows)[1], placeholders, f"{place}, line {header_line}")
    sheet = [[name for name in header if name]]
    most_rows = min(TASKS, EACH_VALUES // len(header))
    for line, cells in islice(rows, most_rows + 1):
        if len(cells) != len(header) or len(header) != len(sheet[0]):
            cells = _under(header, cells, f"{place}, line {line}")
        sheet.append(cells)
    if len(sheet) == 1:
        raise InputError(f"{place}: it has a header but no rows; add a row for each task")
    _check_ends(sheet, place)
    if len(sheet) - 1 > most_rows:
        raise InputError(f"{place}: it has more than {most_rows:,} rows, the limit at its width; split it")
    _report(skipped, place)
    return sheet


def _table(rows: Iterator[Row], header_line: int, skipped: list[_Skipped]) -> Iterator[Row]:
    """Yields the header and the rows under it. All others are noted in `skipped`."""
    header: list[str] = []
    why, follows_skipped = "above the header", False
    for line, cells in rows:
        if line == header_line:
            header, why = [_folded(cell) for cell in cells], ""
        elif header and _is_section(cells):
            why = "in another section"
        reason = why
        if not why and line > header_line:
            is_header = _folded(cells[0]) == header[0] and list(map(_folded, cells)) == header
            is_comment = cells[0].startswith("#") and not isinstance(cells[0], Unreadable)
            reason = "a comment" if is_comment else "the header again" if is_header else ""
        if not reason:
            yield line, cells
        elif follows_skipped and skipped[-1].why == reason:
            skipped[-1] = skipped[-1]._replace(last=line)
        else:
            skipped.append(_Skipped(line, line, reason, " ".join(filter(None, cells))))
        follows_skipped = bool(reason)


def _is_section(cells: list[str]) -> bool:
    return cells[0].startswith("[") and cells[0].endswith("]") and not any(cells[1:])


def _report(skipped: list[_Skipped], place: str) -> None:
    for each in skipped[:_MOST_REPORTED]:
        where = f"line {each.first}" if each.first == each.last else f"lines {each.first} to {each.last}"
        warnings.warn(f'{place}, {where}: skipped, as {each.why}: "{shown(each.text)}"', stacklevel=1)
    if rest := skipped[_MOST_REPORTED:]:
        lines = (str(first) if first == last else f"{first}-{last}" for first, last, _, _ in rest)
        warnings.warn(f"{place}: also skipped, lines {', '.join(lines)}", stacklevel=1)


def _tables_with_sheets(document: dict[str, Any]) -> Iterator[tuple[dict[str, Any], int | None]]:
    labels, lines = document["labels"], document.get("lines")
    for table in (document["defaults"], *(labels.values() if isinstance(labels, dict) else ())):
        if isinstance(table, dict) and isinstance(table.get("each"), str):
            yield table, None
    for index, table in enumerate(document["tasks"]):
        if isinstance(table, dict) and isinstance(table.get("each"), str):
            yield table, lines[index] if lines else None


def _find(name: str, folders: list[Path]) -> Path:
    for folder in folders:
        path = folder / os.path.expanduser(name)  # noqa: PTH111 (Path.expanduser raises for an unknown user)
        if os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long)
            return path
    places = " or ".join(dict.fromkeys(str(folder.absolute()) for folder in folders))
    raise InputError(f'there is no sheet "{shown(name)}" in {places}; check the name')


def _check_ends(sheet: Sheet, place: str) -> None:
    """Refuses a row of units under the header or of sums at the foot, which must not be run."""
    first, last = sheet[1], sheet[-1]
    if not first[0] and all(re.fullmatch(r"-?|\(.*\)|\[.*\]", cell) for cell in first):
        raise InputError(f"{place}: the row under the header looks like units, not a sample; remove it")
    if re.fullmatch(r"(?i)(grand )?(totals?|sum):?", last[0]) and "" in last:
        raise InputError(f'{place}: the last row, "{last[0]}", looks like sums, not a sample; remove it')


def _rows(text: str, separator: str, strict: bool = True) -> Iterator[Row]:
    """Yields the rows that are not empty, each with the line that it starts on."""
    # Blanks after a closing quote are an error to a strict reader, and only a strict one sees an open quote.
    if '" ' in text:
        text = re.sub(rf'(?m)(?:^|(?<={re.escape(separator)})) *+("(?:[^"]++|"")*+") *', r"\1", text)
    lines = (match[0] for match in re.finditer(r".*\n|.+", text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            if any(cells := list(map(str.strip, row))):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line}: this row cannot be read ({error}); check its quotes") from None


def _layout(sample: str, path: Path, wanted: set[str]) -> tuple[str, int]:
    """Returns the separator and the header's line. docs/task-files.md has the rules."""
    if declared := re.match(r'(?i)"?sep=([^\n"])"?\n', sample):
        separators, sample = declared[1], sample[declared.end() - 1 :]
    else:
        separators = "\t,;|" if path.suffix.lower() == ".tsv" else _SEPARATORS
    readings = {each: list(islice(_rows(sample, each, strict=False), _HEADER_WITHIN)) for each in separators}
    headers = _headers(readings, wanted, path)
    separator = max(headers, key=lambda each: (*_rank(headers[each], wanted), len(headers[each][1])))
    _check_header(headers[separator], readings[separator], wanted, str(path))
    return separator, headers[separator][0]


def _headers(readings: dict[str, list[Row]], wanted: set[str], path: Path) -> dict[str, Row]:
    """Returns the likeliest header of each worksheet, or of the text as each separator splits it."""
    if not any(readings.values()):
        raise InputError(f"{path}: it is empty; add a header, and a row for each task")
    rank = partial(_rank, wanted=wanted)
    return {each: max(rows[:_HEADER_WITHIN], key=rank) for each, rows in readings.items() if rows}


def _named(cells: list[str], wanted: set[str]) -> int:
    return len(wanted.intersection(map(_folded, cells)))


def _rank(row: Row, wanted: set[str]) -> tuple[int, bool, int]:
    line, cells = row
    named = _named(cells, wanted)
    is_title = sum(map(bool, cells)) == 1 or (cells[0].startswith("#") and not named)
    return named, not is_title, -line


def _check_header(row: Row, rows: list[Row], wanted: set[str], place: str) -> None:
    line, header = row
    sections = [at for at, cells in rows if _is_section(cells)]
    if sections and not _named(header, wanted):
        raise InputError(
            f"{place}, line {sections[0]}: no section has a column that a task uses; check the names"
        )
    start = max((at for at in sections if at < line), default=0)
    for at, cells in rows:
        if (
            start < at < line
            and _named(cells, wanted)
            and len(cells) == len(header)
            and sum(map(bool, cells)) > 1
        ):
            raise InputError(
                f"{place}, line {at}: both this and line {line} look like the header; remove one"
            )


def _header(cells: list[str], placeholders: list[str], place: str) -> list[str]:
    exact, spellings = set(placeholders), {_folded(name): name for name in reversed(placeholders)}
    present = set(cells)
    header = []
    for cell in cells:
        spelling = spellings.get(_folded(cell), cell)
        header.append(cell if cell in exact or spelling in present else spelling)
    for name, count in Counter(header).items():
        if name and count > 1:
            raise InputError(f'{place}: two columns are named "{shown(name)}"; rename one')
    return header


def _under(header: list[str], cells: list[str], place: str) -> list[str]:
    """Returns the cells under named columns. Spreadsheets add empty ones, and data frames an index."""
    named = max(index for index, name in enumerate(header) if name) + 1
    if len(cells) < named or any(cells[named:]):
        raise InputError(
            f"{place}: the header has {named} columns and this row {len(cells)}; give every row a cell for "
            "each column, and in text put quotes around a value that holds the separator"
        )
    return [cell for name, cell in zip(header, cells, strict=False) if name]


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.lstrip("# ").casefold())
