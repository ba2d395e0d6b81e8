import codecs
import gzip
from pathlib import Path

import pytest

from slotwise.model.errors import InputError
from slotwise.parsing.text import decode, read_text

TEXT = "café €5\nsecond\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_text_reads_the_same_however_it_was_saved(encoding, line_end):
    assert decode(TEXT.replace("\n", line_end).encode(encoding), "a.txt") == TEXT


def test_joined_files_lose_the_mark_at_their_seam():
    assert decode(TEXT.encode("utf-8-sig") * 2, "a.txt") == TEXT * 2


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(b"true", mtime=0), "archive"),
        (b"\x7fELF\x02\x01\x01" + bytes(9), "binary"),
        ("é".encode() + b"\xff", "byte 3"),
        ("echo café\necho ".encode() + "café\n".encode("cp1252"), "byte 20"),
        ("café\n".encode("utf-8-sig") + b"\xe9x", "byte 10"),
        (codecs.BOM_UTF16_LE + b"a", "not text"),
    ],
)
def test_what_is_not_text_is_refused(data, cause):
    with pytest.raises(InputError, match=f"a.txt: .*{cause}"):
        decode(data, "a.txt")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gone", "no such file"),
        (".", "folder"),
        ("x" * 300, "cannot be read"),
        ("/dev/zero", "limit of 1 KB"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        read_text(tmp_path / Path(name), 1024)


@pytest.mark.parametrize("text", ["printf '\x1b[31mred\x1b[0m'\n", "GIF89a,sample\n", "", "юля\n"])
def test_any_utf8_is_read_as_it_is_and_in_silence(text, recwarn):
    assert decode(text.encode(), "a.txt") == text
    assert not recwarn


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("lines_before", [0, 100_000])
@pytest.mark.parametrize("word", ["café", "Müller", "µg 5°", "„groß“"])
def test_one_accented_word_is_read_wherever_it_stands(word, lines_before, encoding):
    text = "echo plain\n" * lines_before + f"echo {word}\n"
    assert decode(text.encode(encoding), "a.txt") == text


def test_a_sheet_that_is_not_unicode_is_named_with_how_it_was_read(project):
    (project / "sheet.csv").write_bytes("sample\nюля\n".encode("cp1251"))
    said = project.slotwise("plan", project.tasks({"command": "echo {sample}", "each": "sheet.csv"})).stderr
    assert (
        "sheet.csv is not Unicode, and was read as Windows-1252. If that is wrong, save it as UTF-8" in said
    )
