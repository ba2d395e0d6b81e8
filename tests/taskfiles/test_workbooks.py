from datetime import date, datetime, time, timedelta
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from openpyxl import Workbook

from slotwise.model.errors import InputError
from slotwise.taskfiles.sheets import read_sheet

TABLE = [["sample", "reads"], ["S1", "a.fq"], ["S2", "b.fq"]]
WORKSHEET = "xl/worksheets/sheet1.xml"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "s.xlsx"


def save(file, *tables, hidden=(), formats=None):
    book = Workbook()
    for index, table in enumerate(tables):
        worksheet = book.create_sheet() if index else book.active
        worksheet.sheet_state = "hidden" if index in hidden else "visible"
        for row in table:
            worksheet.append(row)
    for cell, cell_format in (formats or {}).items():
        book.active[cell].number_format = cell_format
    book.save(file)
    return file


def edit(file, old, new, part=WORKSHEET):
    """Writes what other programs do, and openpyxl cannot."""
    with ZipFile(file) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    parts[part] = parts[part].replace("<v />", "<v></v>").replace("<v/>", "<v></v>")
    assert old in parts[part]
    with ZipFile(file, "w", ZIP_DEFLATED) as archive:
        for name, text in parts.items():
            archive.writestr(name, text.replace(old, new) if name == part else text)
    return file


def read(file):
    return read_sheet(file, ["sample", "reads"])


@pytest.mark.parametrize(
    ("value", "cell_format", "text"),
    [
        (21.0, "General", "21"),
        (0.1 + 0.2, "General", "0.3"),
        (-0.00001, "General", "-0.00001"),
        (123456789012345, "General", "123456789012345"),
        (21, "@", "21"),
        (" 007 ", "General", "007"),
        (True, "General", "TRUE"),
        (7, "000", "007"),
        (1234, "000", "1234"),
        (7, '"S"000', "S007"),
        (1234, "000\\-00", "012-34"),
        (0.1, "0.00", "0.10"),
        (2.675, "0.00", "2.68"),
        (-0.2, "0", "0"),
        (0.5, "#.0#", ".5"),
        (0.285, "0%", "29%"),
        (-1234567.5, "#,##0.00", "-1,234,567.50"),
        (-5, "#,##0_);[Red](#,##0)", "(5)"),
        (0, '0;-0;"none"', "none"),
        (1234567, '0.0,,"M"', "1.2M"),
        (3, "0.00\\ [$€-407]", "3.00 €"),
        (0.00009999, "0.00E+00", "1.00E-04"),
        (date(2023, 3, 5), "DD.MM.YYYY", "05.03.2023"),
        (date(2023, 3, 5), "[$-409]ddd, d-mmm-yy;@", "Sun, 5-Mar-23"),
        (date(2023, 3, 5), "mm-dd-yy", "2023-03-05"),
        (datetime(2023, 3, 5, 9, 7, 59, 600_000), "m/d/yyyy h:mm:ss", "3/5/2023 9:08:00"),
        (time(0, 5), "h:mm AM/PM", "12:05 AM"),
        (time(0, 1, 46, 270_000), "mm:ss.0", "01:46.3"),
        (timedelta(hours=36, minutes=2), "[h]:mm:ss", "36:02:00"),
    ],
)
def test_a_cell_is_read_as_it_is_shown(file, value, cell_format, text):
    save(file, [TABLE[0], ["S1", value]], formats={"B2": cell_format})
    assert read(file)[1] == ["S1", text]


@pytest.mark.parametrize(
    ("value", "cell_format"),
    [(1.5, "# ?/?"), (1.5, "[>1]0;0.0"), (date(2023, 3, 5), "[$-407]mmmm"), ("#N/A", "General")],
)
def test_a_cell_that_cannot_be_shown_is_refused_only_in_a_column_that_is_used(file, value, cell_format):
    save(file, [["reads", "sample"], [value, "S1"]], formats={"A2": cell_format})
    with pytest.raises(InputError, match="cell A2"):
        read(file)
    assert read_sheet(file, ["sample"])[1][1] == "S1"


@pytest.mark.parametrize("margin", [[], [None]])
def test_the_rules_of_text_sheets_hold(file, recwarn, margin):
    rows = [
        ["Run 12"],
        [],
        ["[Data]"],
        ["Sample", "READS"],
        ["S1"],
        ["# S2"],
        [],
        ["S3", "c"],
        ["[End]"],
        [1],
    ]
    assert read(save(file, [margin + row for row in rows])) == [TABLE[0], ["S1", ""], ["S3", "c"]]
    skipped = [str(warning.message).split(", ")[2].partition(":")[0] for warning in recwarn]
    assert skipped == ["lines 1 to 3", "line 6", "lines 9 to 10"]


def test_a_formula_gives_its_saved_value(file):
    save(file, [*TABLE, ["S3", "=3+4"], [], ['=""']], formats={"B4": "00"})
    edit(file, "3+4</f><v></v>", "3+4</f><v>7</v>")
    edit(file, '<c r="A6">', '<c r="A6" t="str">')
    assert read(file) == [*TABLE, ["S3", "07"]]


@pytest.mark.parametrize("saved", ["<v></v>", "<v>0</v>"])
def test_a_formula_that_was_never_worked_out_is_refused(file, saved):
    edit(save(file, [*TABLE, ["S3", "=3+4"]]), "<v></v>", saved)
    with pytest.raises(InputError, match="cell B4 is a formula"):
        read(file)


def test_a_formula_may_come_to_zero(file):
    edit(save(file, [*TABLE, ["S3", "=3-3"]]), "<v></v>", "<v>0</v>")
    assert read(edit(file, 'fullCalcOnLoad="1"', "", "xl/workbook.xml"))[3] == ["S3", "0"]


def test_the_visible_worksheet_that_names_the_keys_is_read(file):
    old = [TABLE[0], ["S0", "old.fq"]]
    assert read(save(file, [["sample", "site"], ["S1", "x"]], old, [], TABLE, hidden=[1])) == TABLE
    with pytest.raises(InputError, match='"Sheet" and "Sheet1"'):
        read(save(file, old, TABLE))


def test_an_understated_size_loses_no_rows(file):
    assert read(edit(save(file, TABLE), "A1:B3", "A1:A1")) == TABLE


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("A1:B3", "A1:XFD1048576", "cells"),
        ('<row r="3"', '<row r="3000000000"', "rows"),
        ("</sheetData>", "<row/>" * 1_000_000 + "</sheetData>", "unpacked"),
        ("</sheetData>", "", "damaged"),
    ],
    ids=["claimed size", "far row", "zip bomb", "broken XML"],
)
def test_a_workbook_past_a_limit_or_damaged_is_refused(file, old, new, cause):
    with pytest.raises(InputError, match=rf"s\.xlsx: .*{cause}"):
        read(edit(save(file, TABLE), old, new))


def test_another_kind_of_file_is_refused(file):
    file.write_bytes(save(file, TABLE).read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        read(file)
    with ZipFile(other := file.with_suffix(".ods"), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
    with pytest.raises(InputError, match=r"not an \.xlsx"):
        read(other)
    file.write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504))
    with pytest.raises(InputError, match=r"encrypted, or an old \.xls"):
        read(file)
