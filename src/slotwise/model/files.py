"""What is known of a task's files: how its inputs looked, and who made its outputs."""

from typing import NamedTuple

from msgspec import Struct

ASIDE_PREFIX = ".slotwise"
"""The name of all that is moved aside begins so. It is hidden, so that no `*` of a user's finds it."""
_LONGEST_NAME = 200  # Bytes. With the prefix and the tag, it stays within a file system's 255.


class Stamp(Struct, frozen=True, array_like=True):
    """How all that can be read through a path or a pattern looks. It does not depend on where that is."""

    digest: str = ""
    """Of the names, sizes and modification times. Empty if there is nothing."""
    links: str = ""
    """Of what the links on the way say. Empty if there are none."""
    files: int = 0
    modified: float = 0
    changed: float = 0
    """These two are the latest of the files' modification times, and of any change that the system noted."""

    def is_like(self, other: "Stamp") -> bool:
        """Returns whether the files look the same.

        A folder moved with a link left in its place still does.
        """
        return self.digest == other.digest and (self.links == other.links or not (self.links and other.links))

    def differs(self, then: "Stamp | None", since: float) -> bool:
        """Returns whether the files have changed. With no earlier stamp, the time `since` decides."""
        return self.changed > since if then is None else not self.is_like(then)


class Claim(NamedTuple):
    """A path that a task writes: an output, or its `stdout` or `stderr` file."""

    path: str
    place: str
    """The path with its parents resolved, by which two tasks' claims are compared."""


class OutputRecord(Struct, frozen=True, omit_defaults=True):
    """What a worker must know of an output's path, and what it reports of it after an attempt."""

    made: str = ""
    """A digest of how the last success left it."""
    failed: str = ""
    """A digest of the text that the last failure left. Only what has one of these two is ever deleted."""
    is_settled: bool = False
    """What stands there is the last success's, with at most the user's own edits."""
    aside: tuple[str, ...] = ()
    """The tags of the attempts that have, or may have, moved something aside."""


class Aside(NamedTuple):
    """Something that an attempt has left under another name."""

    path: str
    moved_to: str
    is_own: bool = False
    """A failed attempt wrote it. Otherwise it was there before."""

    def __str__(self) -> str:
        if self.is_own:
            return f"what it wrote to {self.path} is in {self.moved_to}"
        return f"what stood at {self.path} was moved to {self.moved_to}"


def aside_path(path: str, tag: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{folder}/{ASIDE_PREFIX}-{tag}-{name.encode()[:_LONGEST_NAME].decode(errors='ignore')}"
