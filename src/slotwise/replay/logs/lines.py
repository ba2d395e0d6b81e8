"""A log's lines, a little at a time, compressed or not."""

import codecs
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from slotwise.model.errors import InputError
from slotwise.model.units import GB, MB, format_size
from slotwise.parsing.text import decode, encoding_of
from slotwise.replay.logs.decompression import unpacked

LARGEST_LOG = 16 * GB  # Minutes of reading.
LONGEST_LINE = 64 * MB  # Spark puts a whole query plan on one.
MOST_LINES = 10_000_000  # Their jobs are held in memory.
HIGHEST_COMPRESSION = 200
"""Real logs shrink up to 50 times under gzip; a bomb shrinks 1,000 times."""

_UNCHECKED_SIZE = 4 * MB  # A small file may pack as tightly as it likes.
_SHORTER = "replay a part of it, or use --limit"


class Line(NamedTuple):
    number: int
    text: str


def read_lines(*parts: Path, is_growing: bool = False) -> Generator[Line, None, None]:
    """Yields all lines but blanks and Markdown fences. Raises OSError, and InputError without the path."""
    number = 0
    with closing(_blocks(parts, is_growing)) as blocks:
        for run in _whole_lines(blocks):
            for text in _decoded(run, number + 1, parts[0]).removesuffix("\n").split("\n"):
                number += 1
                if text and not text.isspace() and not text.startswith("```"):
                    yield Line(number, text)
            if number > MOST_LINES:
                raise InputError(f"it has more than the limit of {MOST_LINES:,} lines; {_SHORTER}")


def _blocks(parts: Sequence[Path], is_growing: bool) -> Generator[bytes, None, None]:
    """Yields the parts' bytes. The limits on size hold for all parts together."""
    size = packed = 0
    for part in parts:
        with part.open("rb") as file:
            for block in unpacked(file, is_growing=is_growing and part == parts[-1]):
                size += len(block)
                if size > LARGEST_LOG:
                    raise InputError(f"it is larger than the limit of {format_size(LARGEST_LOG)}; {_SHORTER}")
                if file.seekable() and size > _UNCHECKED_SIZE + HIGHEST_COMPRESSION * (packed + file.tell()):
                    raise InputError(
                        f"it unpacks to more than the limit of {HIGHEST_COMPRESSION} times its size; "
                        "if it really is a log, unpack it first"
                    )
                yield block
        packed += part.stat().st_size


def _whole_lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Yields runs of whole lines. UTF-16 cannot be cut at a newline byte, so it becomes UTF-8."""
    first = next(blocks, b"")
    blocks = chain([first], blocks)
    if (encoding := encoding_of(first)).startswith(("utf-16", "utf-32")):
        blocks = (text.encode() for text in codecs.iterdecode(blocks, encoding, "replace"))
    rest = bytearray()
    for block in blocks:
        # A carriage return at the block's very end may be half of a line ending.
        if end := block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1:
            yield bytes(rest) + block[:end]
            rest.clear()
        rest += block[end:]
        if len(rest) > LONGEST_LINE:
            limit = format_size(LONGEST_LINE)
            raise InputError(f"it has a line longer than the limit of {limit}; check that it is a log")
    yield bytes(rest)


def _decoded(run: bytes, number: int, file: Path) -> str:
    if run.isascii() and b"\r" not in run and b"\0" not in run:
        return run.decode()  # Spark's logs run to gigabytes, nearly all of them like this.
    # Many people's job names meet in one log, each in its owner's encoding.
    pieces = run.splitlines(keepends=True) if encoding_of(run) == "cp1252" else [run]
    return "".join(decode(piece, f"from line {at}", str(file)) for at, piece in enumerate(pieces, number))
