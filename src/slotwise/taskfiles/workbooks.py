"""The rows of an .xlsx workbook, as text."""

import warnings
from collections.abc import Iterator
from io import BytesIO
from typing import Any
from zipfile import ZipFile

from slotwise.model.errors import InputError
from slotwise.model.units import MB, format_size
from slotwise.parsing.keys import shown
from slotwise.parsing.limits import EACH_VALUES, SHEET_LINE_LENGTH, TASK_FILE_BYTES, TASKS, WORKBOOK_PACKING
from slotwise.taskfiles.cell_formats import formatted, general

Row = tuple[int, list[str]]
"""The line that it starts on, and its cells."""

_ZIP, _COMPOUND = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
WORKBOOK_STARTS = (_ZIP, _COMPOUND)


class Unreadable(str):
    """A cell that no task should be given. Its text will do for a column that no task uses."""

    problem: str
    has_value: bool


def read_workbook(data: bytes, name: str) -> dict[str, list[Row]]:
    """Returns the rows that are not empty, by the title of each visible worksheet. Raises InputError."""
    if data.startswith(_COMPOUND):
        raise InputError(
            f"{name}: this is encrypted, or an old .xls; save it as .xlsx with no password, or as CSV"
        )
    try:
        # openpyxl warns of what it would lose in saving the workbook.
        with warnings.catch_warnings(action="ignore"):
            return _Workbook(data, name).worksheets()
    except InputError:
        raise
    except Exception as error:  # Damage comes out of openpyxl as almost any exception.
        raise InputError(
            f"{name}: this is damaged, or not an .xlsx workbook ({shown(str(error))}); "
            "save it as .xlsx or CSV"
        ) from None


class _Workbook:
    def __init__(self, data: bytes, name: str) -> None:
        self._data, self._name = data, name
        self._cells = self._characters = 0
        archive = ZipFile(BytesIO(data))
        limit = min(TASK_FILE_BYTES, max(MB, WORKBOOK_PACKING * len(data)))
        if sum(part.file_size for part in archive.infolist()) > limit:
            raise self._past(f"{format_size(limit)} when unpacked")
        # This reads in pieces, so it is safe from a part that understates its size.
        if damaged := archive.testzip():
            raise ValueError(damaged)
        # XlsxWriter saves 0 for each formula, and asks the spreadsheet to work them out.
        self._has_made_up_zeros = any(
            b'fullCalcOnLoad="1"' in archive.read(part)
            for part in archive.namelist()
            if part == "xl/workbook.xml"
        )

    def worksheets(self) -> dict[str, list[Row]]:
        visible = [each for each in self._load(data_only=False).worksheets if each.sheet_state == "visible"]
        return {each.title: rows for each in visible if (rows := _unindented(list(self._rows(each))))}

    def _load(self, data_only: bool) -> Any:
        from openpyxl import load_workbook  # It takes 0.1 s, which most submissions need not pay.

        return load_workbook(BytesIO(self._data), read_only=True, data_only=data_only, keep_links=False)

    def _rows(self, worksheet: Any) -> Iterator[Row]:
        if (worksheet.max_row or 0) * (worksheet.max_column or 0) > EACH_VALUES:
            raise self._past(f"{EACH_VALUES:,} cells")
        saved_rows = self._saved_rows(worksheet.title)
        for line, cells in _numbered(worksheet):
            self._cells += len(cells)
            if self._cells > EACH_VALUES or line > TASKS:
                raise self._past(f"{EACH_VALUES:,} cells or {TASKS:,} rows")
            if any(cell.data_type == "f" for cell in cells):
                saved = next(row for at, row in saved_rows if at == line)
                texts = [
                    self._result(cell) if written.data_type == "f" else _text(cell)
                    for written, cell in zip(cells, saved, strict=True)
                ]
            else:
                texts = list(map(_text, cells))
            # One stored text may stand in any number of cells.
            self._characters += (length := sum(map(len, texts)))
            if self._characters > TASK_FILE_BYTES or length > SHEET_LINE_LENGTH:
                raise self._past(
                    f"{format_size(TASK_FILE_BYTES)} of text, or {SHEET_LINE_LENGTH:,} characters a row"
                )
            while texts and not texts[-1]:
                texts.pop()
            if texts:
                yield line, texts

    def _saved_rows(self, title: str) -> Iterator[tuple[int, Any]]:
        """openpyxl gives either formulas or their results, so the first formula starts a second reading."""
        yield from _numbered(self._load(data_only=True)[title])

    def _result(self, cell: Any) -> str:
        if cell.data_type == "n" and (cell.value is None or (cell.value == 0 and self._has_made_up_zeros)):
            problem = "is a formula with no saved value; recalculate it in a spreadsheet, and save"
            return _unreadable("=", cell, problem, has_value=False)
        return _text(cell)

    def _past(self, limit: str) -> InputError:
        return InputError(
            f"{self._name}: it has more than {limit}, the limit; "
            "copy the table to a new workbook, or save it as CSV"
        )


def _numbered(worksheet: Any) -> Iterator[tuple[int, Any]]:
    # Some programs understate the size, which would cut the table short.
    worksheet.reset_dimensions()
    return enumerate(worksheet.iter_rows(), 1)


def _unindented(rows: list[Row]) -> list[Row]:
    """Drops the empty columns on the left, since a row's first cell tells a comment or a section."""
    margin = min((next(at for at, cell in enumerate(cells) if cell) for _, cells in rows), default=0)
    return [(line, cells[margin:]) for line, cells in rows] if margin else rows


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return _unreadable(value, cell, f"has the error {shown(value)}; correct it")
    if isinstance(value, str):
        # That is how a workbook writes a carriage return.
        return value.replace("_x000D_", "").strip()
    if isinstance(value, bool):
        return str(value).upper()
    try:
        return formatted(value, cell.number_format).strip()
    except ValueError:
        problem = f"cannot be read in its format, {shown(cell.number_format)}; give it a plainer one"
        return _unreadable(general(value) if isinstance(value, int | float) else str(value), cell, problem)


def _unreadable(text: str, cell: Any, problem: str, has_value: bool = True) -> Unreadable:
    unreadable = Unreadable(text)
    unreadable.problem, unreadable.has_value = f"cell {cell.coordinate} {problem}", has_value
    return unreadable
