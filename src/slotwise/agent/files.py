"""A task's files: stamping them, and removing its outputs. Each call blocks on the file system."""

import glob
import hashlib
import os
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache

from slotwise.model.tasks import Command, Stamp


class OutputError(Exception):
    """An output is missing, or must not or cannot be removed."""


def stamp(pattern: str) -> Stamp:
    """A folder stands for all that is in it."""
    lines, modified = [], 0.0
    for path in _matches(pattern):
        files = [path]
        if os.path.isdir(path):
            lines.append(path)
            files = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
        for file in files:
            with suppress(OSError):
                found = os.stat(file)
                lines.append(f"{file} {found.st_size} {found.st_mtime_ns}")
                modified = max(modified, found.st_mtime)
    return Stamp(_digest(lines), modified) if lines else Stamp()


def mark_of(command: Command, inputs: Mapping[str, Stamp]) -> str:
    """Progress that was saved under one mark is worth nothing under another."""
    return _digest([*command.outputs, *(f"{pattern} {each.digest}" for pattern, each in inputs.items())])


def _digest(lines: list[str]) -> str:
    return hashlib.blake2b(os.fsencode("\0".join(sorted(lines))), digest_size=12).hexdigest()


def _matches(pattern: str) -> set[str]:
    """A file's own name may have brackets in it."""
    return {*glob.iglob(pattern, recursive=True), *filter(os.path.lexists, [pattern])}


class Places:
    """Where paths lead. It remembers folders, so it serves one moment only."""

    def __init__(self) -> None:
        self._real = cache(os.path.realpath)

    def of(self, path: str) -> set[str]:
        """As written, and with its parents resolved. A final link is not followed."""
        parent, name = os.path.split(path.rstrip("/") or "/")
        return {os.path.normpath(path), os.path.normpath(os.path.join(self._real(parent), name))}

    def hazard(self, output: str, inputs: Collection[str], folders: Sequence[str], state: str) -> str:
        """What would be lost if the output were removed. `folders` are working folders."""
        kept = [(f"its input {path}", path) for path in inputs]
        kept += [*(("the working folder", folder) for folder in folders), ("the state folder", state)]
        for place in self.of(output):
            for what, path in kept:
                for other in self.of(path) | ({self._real(path)} if os.path.islink(path) else set()):
                    if other == place or _is_match(place, other):
                        return f"is {what}"
                    if other.startswith(place.rstrip("/") + "/"):
                        return f"contains {what}"
            if place.startswith(self._real(state) + "/"):
                return "is in the state folder"
        return ""


def _is_match(path: str, pattern: str) -> bool:
    return path.count("/") == pattern.count("/") and fnmatchcase(path, pattern)


def remove_outputs(
    command: Command, inputs: Sequence[str], state: str, is_leased: Callable[[], bool]
) -> None:
    """All are checked before any goes. Raises OutputError."""
    places = Places()
    read = {*inputs, *(path for pattern in inputs for path in _matches(pattern))} if command.outputs else ()
    for output in command.outputs:
        if hazard := places.hazard(output, read, [command.workdir], state):
            raise OutputError(f"its output {output} {hazard}, once links are followed; nothing was removed")
        if _is_folder(output) and not output.endswith("/"):
            raise OutputError(f"its output {output} is a folder, and was left; declare one with a closing /")
    for output in command.outputs:
        # Once the lease is over, a later attempt may be writing them from another worker.
        if not is_leased():
            return
        try:
            with suppress(FileNotFoundError, NotADirectoryError):
                (shutil.rmtree if _is_folder(output) else os.unlink)(output.rstrip("/"))
        except OSError as error:
            raise OutputError(f"cannot remove its output {output}: {error.strerror}") from error


def _is_folder(output: str) -> bool:
    path = output.rstrip("/")
    return os.path.isdir(path) and not os.path.islink(path)


def make_parents(command: Command) -> None:
    # A missing working folder is an error of its own, and must not be made by the way.
    for output in command.outputs if os.path.isdir(command.workdir) else ():
        try:
            os.makedirs(os.path.dirname(output.rstrip("/")), exist_ok=True)
        except OSError as error:
            raise OutputError(f"cannot make the folder of its output {output}: {error.strerror}") from error


def check_outputs_exist(command: Command) -> None:
    for output in command.outputs:
        # With its closing slash, a path exists only as a folder.
        if not os.path.exists(output):
            raise OutputError(f"it left no output {output}")
        if _is_folder(output) and not output.endswith("/"):
            raise OutputError(f"its output {output} is a folder; declare one with a closing /")
