"""Text files, as editors and spreadsheets really save them."""

import sys
import warnings
from pathlib import Path
from typing import BinaryIO

import chardet

from slotwise.model.errors import InputError
from slotwise.model.units import format_size

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
"""Windows-1251 is left out, because chardet would then take German text for it."""


def read_text(path: Path, limit: int) -> str:
    """Returns the text of a file of at most `limit` bytes. Raises InputError."""
    return decode(read_bytes(path, limit), str(path))


def read_bytes(path: Path, limit: int) -> bytes:
    """Returns the bytes of a file of at most `limit` bytes. Raises InputError."""
    try:
        with path.open("rb") as file:
            return _limited(file, str(path), limit)
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file; check the name") from None
    except IsADirectoryError:
        raise InputError(f"{path}: this is a folder; name a file in it") from None
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror}); check its path and permissions"
        ) from None
    except ValueError:
        raise InputError(f"{str(path)!r} is not a possible file name; check the name") from None


def read_stream(stream: BinaryIO, name: str, limit: int) -> str:
    """Returns the text of a pipe or an open file, of which no more than `limit` bytes are read."""
    return decode(_limited(stream, name, limit), name)


def _limited(stream: BinaryIO, name: str, limit: int) -> bytes:
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise InputError(
            f"{name}: it is larger than the limit of {format_size(limit)}; split it into smaller files"
        )
    return data


def decode(data: bytes, name: str, file: str = "") -> str:
    """Returns text whose lines end in `\\n`. `file` is the whole, if `name` is a part. Raises InputError."""
    encoding, advice = encoding_of(data), "unpack it if it is an archive, or else save it as UTF-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError(f"{name}: byte {error.start + 1} is not text; {advice}") from None
    if "\0" in text:
        raise InputError(f"{name}: this is binary data, not text (it has NUL bytes); {advice}")
    if encoding == "cp1252":
        # A file that is good UTF-8 up to a bad byte is damaged, and would be garbled.
        if not (good := data.decode(errors="replace").partition("\ufffd")[0]).isascii():
            raise InputError(f"{name}: byte {len(good.encode()) + 1} is not text; save the file as UTF-8")
        how = "is not Unicode, and was read as Windows-1252. If that is wrong, save it as UTF-8."
        warnings.warn(f"{file or name} {how}", UnicodeWarning, stacklevel=1)
    # Files joined with `cat` keep a byte order mark at each seam.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")


def encoding_of(data: bytes) -> str:
    """Returns the name of the codec that `data` was saved with."""
    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=sys.maxsize, compat_names=False)
    # chardet names none for binary data, and counts ASCII with a terminal's colour codes as that.
    return found["encoding"] or "utf-8"
