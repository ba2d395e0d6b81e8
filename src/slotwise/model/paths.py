"""Where paths and patterns lead, and which of many paths a pattern can reach."""

import os
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from itertools import islice, product
from typing import Generic, TypeVar

T = TypeVar("T")

_ESCAPED = re.compile(r"\[([*?[])\]")  # As `glob.escape` writes these three.
_WILDCARD = re.compile(r"[*?]|\[.+\]")
_DEVICE = re.compile(r"/dev/(pts/|fd/)?\w+|/proc/\w+/fd/\d+")
_MOST_ALTERNATIVES = 1000  # Each pair of braces multiplies them.
_MOST_LINKS = 40  # Linux follows no longer a chain.
_LAST = "\U0010ffff"  # It sorts after every other character.


def alternatives(pattern: str) -> list[str]:
    """Returns the pattern, and those that a shell would make of `reads_{1,2}.fq`."""
    parts = re.split(r"\{([^{},]*,[^{}]*)\}", pattern) if "{" in pattern else ()
    if len(parts) < 2:
        return [pattern]
    choices = [part.split(",") if index % 2 else [part] for index, part in enumerate(parts)]
    return [pattern, *map("".join, islice(product(*choices), _MOST_ALTERNATIVES))]


def split_pattern(pattern: str) -> tuple[str, list[str]]:
    """Returns the path that a pattern begins with, and its parts from the first that has a wildcard."""
    if not _WILDCARD.search(pattern):
        return pattern.rstrip("/"), []
    parts = pattern.rstrip("/").split("/")
    wild = (index for index, part in enumerate(parts) if _WILDCARD.search(_ESCAPED.sub("x", part)))
    first = next(wild, len(parts))
    return literal("/".join(parts[:first])), parts[first:]


def literal(pattern: str) -> str:
    """Returns the pattern as a file's own name, which may have brackets in it."""
    return _ESCAPED.sub(r"\1", pattern)


def tidy(path: str) -> str:
    """Returns one spelling of the path. A `..` stays, since what is before it may be a link."""
    return path.rstrip("/") if "/../" in path else os.path.normpath(path)


def and_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def is_device(path: str) -> bool:
    """Says by its name alone whether it is `/dev/null` or the like, which holds no result."""
    return bool(_DEVICE.fullmatch(path))


def is_special(path: str) -> bool:
    """Says whether it is a device or a named pipe, or leads to one. It has no owner, and is never moved."""
    return is_device(path) or (os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)))


class Places:
    """Resolves links. It remembers folders, so it serves one moment only."""

    def __init__(self) -> None:
        self.real = cache(os.path.realpath)

    def of(self, path: str) -> str:
        """Returns the path with its parents resolved. A final link is not followed."""
        parent, name = os.path.split(path.rstrip("/") or "/")
        return os.path.normpath(os.path.join(self.real(parent), name))

    def on_the_way(self, path: str) -> set[str]:
        """Returns the path as written, and each place that is passed in following it."""
        found = {os.path.normpath(path or "/"), place := self.of(path)}
        while len(found) < _MOST_LINKS and os.path.islink(place):
            if (place := self.of(os.path.join(os.path.dirname(place), os.readlink(place)))) in found:
                break
            found.add(place)
        return found

    def hazard(self, output: str, workdirs: list[str], state: str) -> str:
        """Says what else would be moved with the output, if anything."""
        for place in os.path.normpath(output), self.of(output):
            for what, folder in (*(("working", each) for each in workdirs), ("state", state)):
                if any(is_within(other, place) for other in (folder, self.real(folder))):
                    return f"is or contains the {what} folder"
            if is_within(place, self.real(state)):
                return "is in the state folder"
        return ""


class PathTree(Generic[T]):
    """Paths that need not exist yet, each with what belongs to it. Add them all before the first search."""

    def __init__(self) -> None:
        self.steps = 0
        """How many names the searches have looked at, so that a caller can bound them."""
        self._items: dict[str, list[T]] = {}
        self._folders: set[str] = set()
        self._names: defaultdict[str, set[str]] = defaultdict(set)
        self._sorted: dict[str, tuple[list[str], list[str]]] = {}

    def add(self, path: str, item: T, *, is_folder: bool) -> None:
        self._items.setdefault(path, []).append(item)
        if is_folder:
            self._folders.add(path)
        for each in and_parents(path):
            parent, _, name = each.rpartition("/")
            if name in self._names[parent]:
                break
            self._names[parent].add(name)

    def above(self, path: str) -> Iterator[T]:
        """Yields what belongs to the path, or to a folder that holds it."""
        return (item for each in and_parents(path) for item in self._items.get(each, ()))

    def reached_by(self, start: str, parts: list[str]) -> Iterator[tuple[T, bool]]:
        """Yields what a split pattern reaches, and whether that is certain.

        It is not certain for a folder that a wildcard enters, since what will be in it is unknown.
        """
        start = start.rstrip("/")
        yield from ((item, True) for item in self.above(start if parts else start.rpartition("/")[0]))
        paths = [start]
        for index, part in enumerate(parts):
            for folder in self._folders.intersection(paths) if index else ():
                yield from ((item, False) for item in self._items[folder])
            paths = [found for path in paths for found in self._matching(path, part)]
        for path in paths:
            yield from ((item, True) for each in self._below(path) for item in self._items.get(each, ()))

    def _below(self, path: str) -> Iterator[str]:
        unvisited = [path]
        while unvisited:
            self.steps += 1
            yield (path := unvisited.pop())
            unvisited += (f"{path}/{name}" for name in self._names.get(path, ()))

    def _matching(self, folder: str, part: str) -> list[str]:
        if part == "**":
            return list(self._below(folder))
        if folder not in self._names:
            return []
        if folder not in self._sorted:
            names = self._names[folder]
            self._sorted[folder] = sorted(names), sorted(name[::-1] for name in names)
        # The text before the first wildcard, or that after the last, narrows the names to a few.
        (forwards, backwards), texts = self._sorted[folder], re.split(r"[*?[\]]", part)
        first, last = _starting(forwards, texts[0]), _starting(backwards, texts[-1][::-1])
        if len(first) <= len(last):
            found = [forwards[index] for index in first]
        else:
            found = [backwards[index][::-1] for index in last]
        self.steps += 1 + len(found)
        visible = (name for name in found if part.startswith(".") or not name.startswith("."))
        return [f"{folder}/{name}" for name in visible if name == part or fnmatchcase(name, part)]


def _starting(names: list[str], text: str) -> range:
    return range(bisect_left(names, text), bisect_left(names, text + _LAST))
