"""Notes how files look, without reading them. Each call blocks on the file system."""

import errno
import glob
import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from slotwise.model.files import ASIDE_PREFIX, Stamp
from slotwise.model.paths import alternatives, and_parents, literal, split_pattern

T = TypeVar("T")

_NO_INPUT = (ASIDE_PREFIX, "__pycache__")
"""Names that begin so appear in a folder of inputs merely because tasks have run."""
_OUT_OF_REACH = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENAMETOOLONG)


class Entry(NamedTuple):
    path: str
    status: os.stat_result
    """Of what it leads to, where links are followed and it leads anywhere."""
    is_link: bool

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)


def stamp(pattern: str) -> Stamp:
    """A folder stands for all that is in it, and a link for all that it leads to."""
    start = split_pattern(pattern.partition("{")[0] + "*" if "{" in pattern else pattern)[0]
    entries = [entry for entry in reached_by(pattern) if not stat.S_ISLNK(entry.status.st_mode)]
    if not entries:
        return Stamp()
    files = [entry.status for entry in entries if not entry.is_folder]
    folders = {parent for entry in entries for parent in and_parents(os.path.dirname(entry.path))}
    links = [*(entry.path for entry in entries if entry.is_link), *filter(os.path.islink, folders)]
    hops = [hop for link in links for hop in _hops(link)]
    return Stamp(
        digest(_line(entry, start) for entry in entries),
        digest(text for text, _ in hops) if hops else "",
        len(files),
        max((file.st_mtime for file in files), default=0),
        max([*(entry.status.st_ctime for entry in entries), *(changed for _, changed in hops)]),
    )


def reached_by(pattern: str) -> Iterator[Entry]:
    """Yields all that a task could read through the pattern, and the links in it that lead nowhere."""
    found = {path for each in alternatives(pattern) for path in _matches(each)}
    return walk(sorted({*found, literal(pattern).rstrip("/") or "/"}), follow=True)


def _matches(pattern: str) -> list[str]:
    """The standard library's `**` would follow a circle of links almost for ever."""
    start, parts = split_pattern(pattern)
    paths = [start or "/"]
    for part in parts:
        if part == "**":
            below = ((top, entry) for top in paths for entry in walk([top], follow=True))
            paths = [each.path for top, each in below if each.is_folder and "/." not in each.path[len(top) :]]
        else:
            paths = [os.path.join(top, name) for top in paths for name in glob.iglob(part, root_dir=top)]
    return paths


def fingerprint(path: str) -> str:
    """Returns a digest of all that deleting the path would delete. It is empty if nothing is there."""
    lines = [_line(entry, path) for entry in walk([path], follow=False)]
    return digest(lines) if lines else ""


def walk(paths: list[str], *, follow: bool) -> Iterator[Entry]:
    unvisited, entered = paths[::-1], set[tuple[int, int]]()
    yielded = set[str]()
    while unvisited:
        if (path := unvisited.pop()) in yielded or not (status := _if_in_reach(os.lstat, path)):
            continue
        is_link = stat.S_ISLNK(status.st_mode)
        if is_link and follow:
            status = _if_in_reach(os.stat, path) or status
        yielded.add(path)
        yield Entry(path, status, is_link)
        # Links can lead in a circle, so each folder is entered once.
        if stat.S_ISDIR(status.st_mode) and (status.st_dev, status.st_ino) not in entered:
            entered.add((status.st_dev, status.st_ino))
            names = sorted(_if_in_reach(lambda folder: os.listdir(folder), path) or (), reverse=True)
            unvisited += (f"{path}/{name}" for name in names if not (follow and name.startswith(_NO_INPUT)))


def digest(lines: Iterable[str]) -> str:
    return hashlib.blake2b(os.fsencode("\0".join(sorted(lines))), digest_size=12).hexdigest()


def _line(entry: Entry, start: str) -> str:
    name, status = entry.path.removeprefix(start), entry.status
    if stat.S_ISDIR(status.st_mode):
        return f"{name}/"
    # The time of a device changes whenever anyone writes to it.
    is_data = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
    return f"{name} {status.st_size} {status.st_mtime_ns}" if is_data else name


def _hops(path: str) -> Iterator[tuple[str, float]]:
    """Yields what each link of a chain says, and when it was made. The chain is known to end."""
    while os.path.islink(path):
        yield (text := os.readlink(path)), os.lstat(path).st_ctime
        path = os.path.join(os.path.dirname(path), text).rstrip("/")


def _if_in_reach(look: Callable[[str], T], path: str) -> T | None:
    """Any other error, such as a lack of descriptors, must not pass for a missing file."""
    try:
        return look(path)
    except OSError as error:
        if error.errno not in _OUT_OF_REACH:
            raise
        return None
