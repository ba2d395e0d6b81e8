"""Cutting one stream of an attempt to its head and tail."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO

Storage = Callable[[], IO[bytes]]
"""Makes an empty file to hold one stream."""
_LARGEST_PIECE = 64 * 1024  # The store rewrites a stream's oldest piece as its tail moves on.


class Capture:
    """What is taken as it is written has gaps only where the tail has outrun the taker.

    The file holds the head and then the tail as a ring, so it never grows past `limit`. If the file
    fails, as on a full disk, the rest of the stream is cut: that is no reason to fail the task. An empty
    piece then says how far the stream has come.
    """

    def __init__(self, limit: int, storage: Storage) -> None:
        self._head = limit // 2
        self._tail = limit - self._head
        self._file: IO[bytes] | None = storage()
        self._written = self._taken = 0
        self._ended = self._has_failed = False

    @property
    def unsent(self) -> int:
        """Returns how many bytes can be taken now, or be declared cut."""
        if self._has_failed:
            return self._written - self._taken
        return sum(stop - start for start, stop in self._spans())

    @property
    def is_past_head(self) -> bool:
        """Says whether unsent output may yet be cut, and so serves only those who follow it."""
        return self._taken >= self._head and not self._ended

    def is_pressing(self, plenty: int) -> bool:
        return self._ended or (self.unsent >= plenty and not self.is_past_head)

    def write(self, data: bytes) -> None:
        start, self._written = self._written, self._written + len(data)
        if self._file is None:
            return
        try:
            for first, last in self._kept(start):
                for offset, position, size in self._places(first, last):
                    self._file.seek(position)
                    self._file.write(data[offset - start : offset - start + size])
        except OSError:
            self._fail()

    def end(self) -> None:
        self._ended = True
        if not self.unsent:
            self._close()

    def take(self, most: int) -> list[tuple[int, bytes]]:
        """Returns up to `most` bytes not taken before, in pieces with their offsets in the stream."""
        pieces = []
        try:
            while self._file is not None and most and (spans := self._spans()):
                offset, position, size = next(self._places(*spans[0]))
                size = min(size, most, _LARGEST_PIECE)
                self._file.seek(position)
                pieces.append((offset, self._file.read(size)))
                self._taken, most = offset + size, most - size
        except OSError:
            self._fail()
        if self._has_failed and self.unsent:
            pieces.append((self._written, b""))
            self._taken = self._written
        if self._ended and not self.unsent:
            self._close()
        return pieces

    def _spans(self) -> list[tuple[int, int]]:
        if self._file is None:
            return []
        return self._kept(self._taken)

    def _kept(self, start: int) -> list[tuple[int, int]]:
        """Returns the parts of the stream from `start` on that lie in its head and in its tail."""
        head = start, min(self._written, self._head)
        tail = max(start, self._head, self._written - self._tail), self._written
        return [(first, last) for first, last in (head, tail) if first < last]

    def _places(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """Yields a kept span as runs of (offset in the stream, position in the file, size)."""
        while start < stop:
            position = start if start < self._head else self._head + (start - self._head) % self._tail
            size = min(stop - start, self._head + self._tail - position)
            yield start, position, size
            start += size

    def _fail(self) -> None:
        self._has_failed = True
        self._close()

    def _close(self) -> None:
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
        self._file = None
