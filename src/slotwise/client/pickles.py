"""Pickling a call, and making a value or an exception of what came back."""

import io
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import takewhile
from types import FunctionType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import cloudpickle

from slotwise.model.calls import PYTHON, Caller, unpack_result
from slotwise.model.errors import TaskError
from slotwise.model.resources import CPU, Resources

_LONGEST_NAME = 200  # A kind's.
_GLOBAL_GENERATORS = (("random", "_inst"), ("numpy.random.mtrand", "_rand"))
"""`from random import random` names a method of one. A copy would give every call the same numbers."""
_OF_THIS_PLACE = re.compile(
    r"(SLOTWISE|SLURM|YT|KUBERNETES|NVIDIA)_.*|CUDA_VISIBLE_DEVICES|HOSTNAME|(OLD)?PWD|SHLVL|_"
)
_SENT_CLASSES: WeakValueDictionary[int, type] = WeakValueDictionary()


class Pickled(NamedTuple):
    data: bytes
    modules: frozenset[str]
    """The installed ones that unpickling it will import."""


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that a call raised."""


class _OutOfMemoryError(TaskError, MemoryError):
    """Both what the function raised, and a failure for good."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def reducer_override(self, value: object) -> object:
        self.modules.add(_module_of(value))
        if isinstance(value, type):
            _SENT_CLASSES[id(value)] = value
        for module, name in _GLOBAL_GENERATORS:
            if value is getattr(sys.modules.get(module), name, self):
                self.modules.add(module)
                return getattr, (sys.modules[module], name)
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if (module.partition(".")[0], name) != ("cloudpickle", "_class_setstate"):
            return found
        # cloudpickle would overwrite the caller's own class with the copy that came back.
        return lambda cls, state: cls if id(cls) in _SENT_CLASSES else found(cls, state)


def pickled(*values: object) -> Pickled:
    """One pickle after another."""
    file, modules = io.BytesIO(), set[str]()
    for value in values:
        (pickler := _Pickler(file)).dump(value)
        modules.update(*map(_installed_behind, pickler.modules))
    return Pickled(file.getvalue(), frozenset(modules))


def pickled_function(function: Callable[..., object], *, is_supervisor: bool) -> Pickled:
    return pickled(tuple(Caller(PYTHON, own_path()[1], is_supervisor)), function)


def own_path() -> tuple[list[str], list[str]]:
    """The user's entries of `sys.path`: those ahead of the installed packages, and those behind."""
    entries = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100 (each `submit` comes here)
    ahead = list(takewhile(lambda entry: not _is_installed(entry), entries))
    return ahead, [entry for entry in entries[len(ahead) :] if not _is_installed(entry)]


def own_environment() -> dict[str, str]:
    """Without what describes where this process runs, or is not text."""
    return {
        name: value
        for name, value in os.environ.items()
        if not _OF_THIS_PLACE.fullmatch(name)
        and (name + value).encode(errors="replace").decode() == name + value
    }


def name_of(function: object) -> str:
    while isinstance(function, partial):
        function = function.func
    name = str(getattr(function, "__name__", "") or type(function).__name__).strip("<>")
    return "".join(filter(str.isprintable, name))[:_LONGEST_NAME] or "call"


def _module_of(value: object) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    return str((value if isinstance(value, type | FunctionType) else type(value)).__module__)


def _is_installed(path: str) -> bool:
    return path.startswith(f"{sys.base_prefix}/lib") or not {"site-packages", "dist-packages"}.isdisjoint(
        path.split("/")
    )


@cache
def _installed_behind(name: str) -> frozenset[str]:
    """The module if it is installed. If it is the user's own, the installed ones that it has imported."""
    found, visited, unvisited = set(), {"__main__"}, [name]
    while unvisited:
        module = sys.modules.get(name := unvisited.pop())
        if name in visited or not (file := vars(module).get("__file__") if module else None):
            continue
        visited.add(name)
        if not _is_installed(str(file)):
            unvisited += map(_module_of, list(vars(module).values()))
        elif name.partition(".")[0] not in {*sys.stdlib_module_names, "cloudpickle"}:
            found.add(name)
    return frozenset(found)


def outcome(
    task: int, result: bytes, record: Mapping[str, Any] | None
) -> tuple[object, BaseException | None]:
    """The value, or else the exception. `record` is the trace of a task that failed."""
    trailer, data = unpack_result(result) or (None, b"")
    if trailer is None or trailer.kind == "problem" or (record and trailer.kind == "value"):
        lost = (
            "it ended with no result. Its process may have exited by itself, or a disk on its way been full"
        )
        return None, _failure(TaskError, task, record, trailer.text if trailer else "" if record else lost)
    try:
        found = _Unpickler(io.BytesIO(data)).load()
    except BaseException as error:
        error.add_note(f"This was raised here, in unpickling what task {task} gave back. {trailer.text}")
        return None, error
    if trailer.kind == "value":
        return found, None
    found.__cause__ = RemoteTraceback(f"in task {task}\n{trailer.text}")
    # A future takes an exception that is false for none at all.
    if isinstance(found, MemoryError) or not found:
        kind = _OutOfMemoryError if isinstance(found, MemoryError) else TaskError
        found, cause = _failure(kind, task, record, "" if found else f"it raised {found!r}"), found
        found.__cause__ = cause
    return None, found


def _failure(kind: type[TaskError], task: int, record: Mapping[str, Any] | None, problem: str) -> TaskError:
    attempts = record["attempts"] if record else []
    name, reason = (f" ({record['name']})", record["reason"]) if record else ("", "")
    error = kind(
        "\n".join([f"task {task}{name} failed: {problem or reason}", *_attempt_lines(task, attempts)])
    )
    error.task_id, error.cause = task, attempts[-1]["cause"] if attempts else None
    return error


def _attempt_lines(task: int, attempts: list[Mapping[str, Any]]) -> Iterator[str]:
    for each in attempts:
        given = Resources(round(each["cpus"] * CPU), each["memory"], time=each["time"])
        yield f"  attempt {each['attempt']} with {given}: {each['evidence'] or each['cause']}"
    yield f"`slotwise logs {task}` has what it printed."
