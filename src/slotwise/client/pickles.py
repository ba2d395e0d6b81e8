"""Pickling a call, and making a value or an exception of what came back."""

import io
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from slotwise.model.calls import PYTHON, Caller, unpack_result
from slotwise.model.errors import TaskError
from slotwise.model.resources import CPU, Resources

_LONGEST_NAME = 200  # A kind's.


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
        return super().reducer_override(value)


def pickled(*values: object) -> Pickled:
    """One pickle after another."""
    file, modules = io.BytesIO(), set[str]()
    for value in values:
        (pickler := _Pickler(file)).dump(value)
        modules.update(*map(_installed_behind, pickler.modules))
    return Pickled(file.getvalue(), frozenset(modules))


def pickled_function(function: Callable[..., object], *, is_supervisor: bool) -> Pickled:
    own = [str(Path(entry).absolute()) for entry in sys.path if not _is_installed(str(entry))]
    return pickled(tuple(Caller(PYTHON, own, is_supervisor)), function)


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
        found = pickle.loads(data)
    except Exception as error:
        error.add_note(f"This was raised here, in unpickling what task {task} gave back. {trailer.text}")
        return None, error
    if trailer.kind == "value":
        return found, None
    found.__cause__ = RemoteTraceback(f"in task {task}\n{trailer.text}")
    if record and isinstance(found, MemoryError):
        found, cause = _failure(_OutOfMemoryError, task, record, ""), found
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
