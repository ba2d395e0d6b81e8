"""Text files, as editors and spreadsheets really save them."""

import warnings
from pathlib import Path
from typing import BinaryIO

from slotwise.model.errors import InputError
from slotwise.model.units import format_size

_ENCODINGS = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
"""Windows-1251 is left out, because chardet would then take German text for it."""
_PACKED = (b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")
"""How these begin: gzip, zip and .xlsx, .xls, zstd, xz."""


def read_text(path: Path, limit: int) -> str:
    """The text of a file of at most `limit` bytes. Raises InputError."""
    return decode(read_bytes(path, limit), str(path))


def read_bytes(path: Path, limit: int) -> bytes:
    """Raises InputError."""
    try:
        with path.open("rb") as file:
            if path.stat().st_size > limit:
                raise _too_large(str(path), limit)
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
    """The text of a pipe or an open file, of which no more than `limit` bytes are read."""
    return decode(_limited(stream, name, limit), name)


def _limited(stream: BinaryIO, name: str, limit: int) -> bytes:
    data = bytearray()
    while chunk := stream.read(1 << 20):
        data += chunk
        if len(data) > limit:
            raise _too_large(name, limit)
    return bytes(data)


def decode(data: bytes, name: str, file: str = "") -> str:
    """Text whose lines end in `\\n`. `file` is the whole, if `name` is a part. Raises InputError."""
    if data.startswith(_PACKED):
        raise InputError(f"{name}: this is an archive or a workbook, not text; unpack it or save it as text")
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError(f"{name}: byte {error.start + 1} is not text; save the file as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{name}: this is binary data, not text (it has NUL bytes); save it as UTF-8 text")
    if encoding == "cp1252":
        how = "is not Unicode, and was read as Windows-1252. If that is wrong, save it as UTF-8."
        warnings.warn(f"{file or name} {how}", UnicodeWarning, stacklevel=1)
    # Files joined with `cat` keep a byte order mark at each seam.
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")


def encoding_of(data: bytes) -> str:
    """A codec that keeps a byte order mark."""
    # chardet would add 0.15 s to `submit`, and takes ASCII with a terminal's colour codes for binary data.
    if b"\0" not in data and _is_utf8(data):
        return "utf-8"
    import chardet

    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data), compat_names=False)
    encoding = found["encoding"] or "cp1252"
    if encoding in ("utf-16", "utf-32"):
        return f"{encoding}-le" if data[0] == 0xFF else f"{encoding}-be"
    return encoding


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        # A file that has been good UTF-8 up to here is damaged, and reading it otherwise would garble it.
        return not data[: error.start].isascii()
    return True


def _too_large(name: str, limit: int) -> InputError:
    return InputError(
        f"{name}: it is larger than the limit of {format_size(limit)}; split it into smaller files"
    )
