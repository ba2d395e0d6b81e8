"""Changes scaling settings in a configuration file, and leaves every other byte as it is."""

import difflib
import os
import re
import shutil
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from slotwise.config.environment import Environment
from slotwise.config.settings import Settings
from slotwise.model.errors import InputError
from slotwise.parsing.text import decode, encoding_of
from slotwise.replay.tuning.space import Changes

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class ConfigurationFile:
    """One that has loaded, as it stood when the search began."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"{path} is not a plain file, so it cannot be tuned. Save it to one first.")
        self._path, self._data = path, path.read_bytes()
        self._text = decode(self._data, str(path))
        tables = tomllib.loads(self._text)
        if not tables.get("pools"):
            raise InputError(f"{path} names no pool, so there is nothing to tune. Add a [pools.NAME] table.")
        for key, variable in Environment(Settings, tables).variables.items():
            if key[0] == "pools" and key[2:3] in ((), ("scaling",)):
                raise InputError(f"{variable} would override what is tuned in {path}. Unset it first.")

    def diff(self, changes: Changes) -> str:
        old, new = (_LINE.findall(text) for text in (self._text, self._edited(changes)))
        lines = difflib.unified_diff(old, new, str(self._path), str(self._path))
        return "".join(
            line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
        )

    def write(self, changes: Changes) -> None:
        data = self._encoded(self._edited(changes))
        try:
            if self._path.read_bytes() != self._data:
                raise InputError(
                    f"{self._path} changed during the search, so it is left as it is. Tune again."
                )
            _replace(self._path.resolve(), data)
        except OSError as error:
            raise InputError(
                f"cannot write {self._path}: {error.strerror}. Apply the diff by hand."
            ) from error

    def _edited(self, changes: Changes) -> str:
        expected = tomllib.loads(self._text)
        _put(expected, changes, dict)
        with suppress(TOMLKitError, tomllib.TOMLDecodeError):
            document = tomlkit.parse(self._text)
            _put(document, changes, tomlkit.inline_table)
            # In rare layouts tomlkit puts a key under the wrong table, so the result is read back.
            for text in (_tidied(self._text, document.as_string()), document.as_string()):
                if tomllib.loads(text) == expected:
                    return text
        tables = tomlkit.dumps({"pools": {pool: {"scaling": values} for pool, values in changes.items()}})
        raise InputError(f"{self._path} is laid out in a way that cannot be edited. Set by hand:\n{tables}")

    def _encoded(self, text: str) -> bytes:
        """Returns the text in the file's encoding, with its byte order mark and its line ends."""
        raw = self._data.decode(encoding := encoding_of(self._data))
        saved, new = _LINE.findall(raw), _LINE.findall(text)
        ending = found[0] if (found := re.search(r"\r\n|\r|\n", raw)) else "\n"
        matcher = difflib.SequenceMatcher(None, _LINE.findall(self._text), new, autojunk=False)
        parts = [
            "".join(saved[start:stop]) if tag == "equal" else "".join(new[first:last]).replace("\n", ending)
            for tag, start, stop, first, last in matcher.get_opcodes()
        ]
        return "".join(parts).encode(encoding)


def _put(tables: Any, changes: Changes, new_table: Any) -> None:
    for name, values in changes.items():
        pool = tables["pools"][name]
        scaling = pool.get("scaling")
        if scaling is None or isinstance(scaling, str):
            table = new_table()
            table.update({"policy": str(scaling)} if scaling else {}, **values)
            pool["scaling"] = table
        else:
            for key, value in values.items():
                tables["pools"][name]["scaling"][key] = value


def _tidied(old: str, new: str) -> str:
    """Moves new keys above the comments that end a table, since those belong to the next one."""
    lines = _LINE.findall(new)
    matcher = difflib.SequenceMatcher(None, _LINE.findall(old), list(lines), autojunk=False)
    for tag, _, _, first, last in matcher.get_opcodes():
        if tag == "insert" and lines[last - 1].endswith("\n"):
            top = first
            while top and lines[top - 1].strip()[:1] in ("", "#"):
                top -= 1
            lines[top:last] = lines[first:last] + lines[top:first]
    return "".join(lines)


def _replace(path: Path, data: bytes) -> None:
    """Replaces a file atomically, so that a service that watches it never sees half of it."""
    # A rename would get past a file's being read-only.
    os.close(os.open(path, os.O_WRONLY))
    handle, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    draft, owner = Path(name), path.stat()
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(handle)
        for ids in ((-1, owner.st_gid), (owner.st_uid, -1)):
            with suppress(PermissionError):
                os.chown(draft, *ids)
        shutil.copystat(path, draft)
        os.utime(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
