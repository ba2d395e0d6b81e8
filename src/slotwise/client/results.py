"""Makes a value or an exception of what a call gave back, and repeats its warnings."""

import io
import pickle
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from slotwise.client.packing import SENT_CLASSES
from slotwise.model.calls import Raised, unpack_result
from slotwise.model.errors import TaskError
from slotwise.model.resources import CPU, Resources

_warned: defaultdict[str, dict[Any, Any]] = defaultdict(dict)
"""By file, Python's own record of what it has shown, so that a thousand calls give a warning once."""


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that a call raised."""


class _OutOfMemoryError(TaskError, MemoryError):
    """Both what the function raised, and a failure for good."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if (module.partition(".")[0], name) != ("cloudpickle", "_class_setstate"):
            return found
        # cloudpickle would overwrite the caller's own class with the copy that came back.
        return lambda cls, state: cls if id(cls) in SENT_CLASSES else found(cls, state)


def outcome(
    task: int, result: bytes, record: Mapping[str, Any] | None
) -> tuple[object, BaseException | None]:
    """Returns the call's value, or else its exception. `record` is the trace of a task that failed."""
    trailer, data = unpack_result(result) or (None, b"")
    if trailer is None or trailer.kind == "problem" or (record and trailer.kind == "value"):
        lost = "it ended with no result. Its process may have exited by itself"
        return None, _failure(TaskError, task, record, trailer.text if trailer else "" if record else lost)
    try:
        found = _Unpickler(io.BytesIO(data)).load()
    except BaseException as error:
        error.add_note(f"This was raised here, in unpickling what task {task} gave back. {trailer.text}")
        return None, error
    try:
        for raised in trailer.warnings:
            _warn(Raised(*raised))
    except Warning as error:  # The caller's filters make it an error, as they would have in the call.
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


def _warn(raised: Raised) -> None:
    """Repeats a call's warning, in the nearest category that this process has imported."""
    known = (getattr(sys.modules.get(module), name, None) for module, name in raised.categories)
    category = next((each for each in known if isinstance(each, type) and issubclass(each, Warning)), Warning)
    message = category.__new__(category, raised.message)  # Its `__init__` may take other arguments.
    warnings.warn_explicit(message, category, raised.file, raised.line, registry=_warned[raised.file])


def _failure(kind: type[TaskError], task: int, record: Mapping[str, Any] | None, problem: str) -> TaskError:
    attempts = record["attempts"] if record else []
    label = ":".join([record["name"], *record["each"].values()]) if record else ""
    name, reason = (f" ({label})", record["reason"]) if record else ("", "")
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
