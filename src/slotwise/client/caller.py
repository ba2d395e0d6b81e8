"""Takes down this program as a forked process would have it: its arguments, and its own modules as loaded."""

import argparse
import dataclasses
import enum
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from itertools import takewhile
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import psutil

from slotwise.client.packing import Object, Streams, is_installed, pickled
from slotwise.model import generators
from slotwise.model.calls import LARGEST_PICKLE, PYTHON, Caller, Module, Packed

_DATA = (
    *(type(None), int, float, complex, str, bytes, tuple, list, dict, set, frozenset),
    *(PurePath, enum.Enum, argparse.Namespace, SimpleNamespace),
)
_START_SLACK = 2  # Seconds. The system knows a process's start only roughly.


class Snapshot(NamedTuple):
    data: bytes
    """A pickled `Caller`."""
    objects: frozenset[Object]
    path: list[str]
    seed: str


class CallerState:
    """Snapshots the program at its first call, when a process pool would fork, and after each import."""

    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._snapshot: Snapshot | None = None
        self._own: dict[str, ModuleType] = {}
        self._loaded = 0
        self._taken_from: object = None

    def snapshot(self) -> Snapshot:
        if len(sys.modules) != self._loaded:
            self._loaded, self._own = len(sys.modules), dict(_own_modules())
        # Reloading a module gives it a new spec.
        source = [id(module.__spec__) for module in self._own.values()], [*sys.path], [*sys.argv]
        if self._snapshot is None or source != self._taken_from:
            self._snapshot, self._taken_from = self._take(), source
        return self._snapshot

    def _take(self) -> Snapshot:
        objects, room = set[Object](), LARGEST_PICKLE
        modules = {}
        for name, module in self._own.items():
            state = dict[str, tuple[Packed, bool]]()
            for key, value in list(vars(module).items()):
                # What cannot be sent, such as a lock, is left as importing the module makes it.
                with suppress(Exception):
                    if not (key.startswith("__") or callable(value) or isinstance(value, ModuleType)):
                        found = pickled(value, self._streams, is_global=True)
                        if found.size <= room:
                            state[key] = found.packed, found.has_generator or _is_data(value)
                            objects, room = objects | found.objects, room - found.size
            modules[name] = Module(str(module.__file__), *_source(module), state)
        packed, (ahead, behind) = pickled(modules, self._streams), _own_path()
        data = pickle.dumps(Caller(PYTHON, behind, sys.argv, packed.packed))
        seed = f"{self._streams.uses_of(generators)}:{generators.state_of_global_generators()}"
        return Snapshot(data, frozenset(objects | packed.objects), ahead, seed)


def _own_modules() -> Iterator[tuple[str, ModuleType]]:
    for name, module in list(sys.modules.items()):
        # cffi keeps objects here that only claim to be modules, and `isinstance` would believe them.
        if not issubclass(type(module), ModuleType):
            continue
        # Asking a lazy module for an attribute would import it.
        spec = object.__getattribute__(module, "__dict__").get("__spec__")
        is_source = spec and type(spec.loader) is SourceFileLoader and spec.name == name
        if spec and is_source and name.partition(".")[0] != "slotwise" and not is_installed(spec.origin):
            yield name, module


def _own_path() -> tuple[list[str], list[str]]:
    """Returns the user's entries of `sys.path` that are ahead of the installed packages, and those behind."""
    entries = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100 (links are to stay as they are)
    ahead = list(takewhile(lambda entry: not is_installed(entry), entries))
    return ahead, [entry for entry in entries[len(ahead) :] if not is_installed(entry)]


def _is_data(value: object) -> bool:
    """Returns whether a copy can stand for the value, as it cannot for a sentinel or a logger."""
    return isinstance(value, _DATA) or dataclasses.is_dataclass(value) or hasattr(type(value), "__array__")


def _source(module: ModuleType) -> tuple[tuple[int, int] | None, bytes]:
    """Returns the file's stamp and text, or no stamp if the file is not what was loaded."""
    file = Path(str(module.__file__))
    with suppress(OSError, SyntaxError, ValueError):
        status, source = file.stat(), file.read_bytes()
        is_older = status.st_ctime < psutil.Process().create_time() - _START_SLACK
        if is_older or set(_loaded_code(module)) <= set(
            _nested(compile(source, file, "exec", dont_inherit=True))
        ):
            return (status.st_size, status.st_mtime_ns), source
    return None, b""


def _loaded_code(module: ModuleType) -> Iterator[CodeType]:
    values: list[Any] = list(vars(module).values())
    classes = [each for each in values if isinstance(each, type) and each.__module__ == module.__name__]
    for value in (*values, *(member for each in classes for member in vars(each).values())):
        for each in (
            value,
            getattr(value, "__wrapped__", None) if callable(value) else getattr(value, "fget", None),
        ):
            if isinstance(each, FunctionType) and each.__code__.co_filename == module.__file__:
                yield each.__code__


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
