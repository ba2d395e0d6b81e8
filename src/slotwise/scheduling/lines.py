"""Items in the order of their ranks, searched for the next whose size is within a bound."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Generic, TypeVar

_Item = TypeVar("_Item")

_LONGEST_CHUNK = 128
"""A search passes over whole chunks and then through one, so 20,000 items take 300 steps."""


@dataclass(slots=True)
class _Chunk(Generic[_Item]):
    ranks: list[int]
    sizes: list[int]
    items: list[_Item]
    least: int
    """The smallest of `sizes`."""


def _first_rank(chunk: _Chunk[_Item]) -> int:
    return chunk.ranks[0]


class Line(Generic[_Item]):
    """A sorted list, kept in chunks. No two of its items have the same rank."""

    def __init__(self) -> None:
        self._chunks: list[_Chunk[_Item]] = []

    def __bool__(self) -> bool:
        return bool(self._chunks)

    def __iter__(self) -> Iterator[_Item]:
        return chain.from_iterable(chunk.items for chunk in self._chunks)

    @property
    def head(self) -> _Item:
        return self._chunks[0].items[0]

    def add(self, rank: int, size: int, item: _Item) -> None:
        if not self._chunks:
            self._chunks.append(_Chunk([rank], [size], [item], size))
            return
        chunk = self._chunks[index := self._index(rank)]
        at, chunk.least = bisect_left(chunk.ranks, rank), min(chunk.least, size)
        chunk.ranks.insert(at, rank)
        chunk.sizes.insert(at, size)
        chunk.items.insert(at, item)
        if len(chunk.ranks) > _LONGEST_CHUNK:
            halves = slice(_LONGEST_CHUNK // 2), slice(_LONGEST_CHUNK // 2, None)
            self._chunks[index : index + 1] = [
                _Chunk(chunk.ranks[half], chunk.sizes[half], chunk.items[half], min(chunk.sizes[half]))
                for half in halves
            ]

    def remove(self, rank: int) -> None:
        chunk = self._chunks[index := self._index(rank)]
        at = bisect_left(chunk.ranks, rank)
        del chunk.ranks[at], chunk.sizes[at], chunk.items[at]
        if chunk.sizes:
            chunk.least = min(chunk.sizes)
        else:
            del self._chunks[index]

    def resize(self, rank: int, size: int) -> None:
        chunk = self._chunks[self._index(rank)]
        chunk.sizes[bisect_left(chunk.ranks, rank)] = size
        chunk.least = min(chunk.sizes)

    def first(self, after: float, most: float) -> _Item | None:
        """Returns the first item with a rank above `after` and a size of `most` or less."""
        for index in range(self._index(after), len(self._chunks)):
            if (chunk := self._chunks[index]).least <= most:
                for at in range(bisect_right(chunk.ranks, after), len(chunk.ranks)):
                    if chunk.sizes[at] <= most:
                        return chunk.items[at]
        return None

    def _index(self, rank: float) -> int:
        return max(0, bisect_right(self._chunks, rank, key=_first_rank) - 1)
