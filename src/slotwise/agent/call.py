"""The process of one call: `python -m slotwise.agent.call PATH...`. It imports little, to start fast."""

import atexit
import os
import pickle
import sys
import threading
import traceback
import warnings
from contextlib import suppress
from types import ModuleType
from typing import Any, NoReturn

import cloudpickle

from slotwise.agent.call_input import Input, RefusedError
from slotwise.agent.call_modules import CallersModules
from slotwise.model import generators
from slotwise.model.calls import (
    ARGV_VARIABLE,
    LARGEST_PICKLE,
    PYTHON,
    RESULT_DESCRIPTOR,
    Caller,
    Raised,
    Trailer,
)
from slotwise.model.errors import InputError
from slotwise.model.units import format_size

_OUT_OF_MEMORY, _NOT_RUNNABLE = 137, 126  # As the agent reports these itself.
_MOST_WARNINGS, _LONGEST_WARNING = 50, 2000  # These also fit the trailer.
_LONGEST_TRACEBACK = 64 * 1024  # Characters. It fits the trailer's room, however it is escaped.


class _Result:
    """Sends a call's result as it is pickled, so that it takes no more of the call's memory."""

    def __init__(self) -> None:
        os.set_inheritable(RESULT_DESCRIPTOR, False)
        self._pipe = os.fdopen(RESULT_DESCRIPTOR, "wb")
        self._start = self._written = 0
        self._warnings: list[Raised] = []
        self._show, warnings.showwarning = warnings.showwarning, self._warn  # type: ignore[assignment]

    def dump(self, value: object) -> None:
        self._start = self._written
        cloudpickle.dump(value, self)

    def write(self, data: bytes) -> None:
        size = memoryview(data).nbytes
        if self._written + size - self._start > LARGEST_PICKLE:
            raise InputError(
                f"the result is larger than the limit of {format_size(LARGEST_PICKLE)}. "
                "Write it to a file, and return the path."
            )
        self._pipe.write(data)
        self._written += size

    def finish(self, kind: Any, text: str = "", exception: str = "") -> None:
        self._pipe.write(
            Trailer(kind, self._start, text[-_LONGEST_TRACEBACK:], self._warnings).packed(exception)
        )
        self._pipe.close()

    def _warn(self, message: Any, category: type[Warning], filename: str, lineno: int, *rest: Any) -> None:
        if len(self._warnings) < _MOST_WARNINGS:
            categories = [(each.__module__, each.__name__) for each in category.__mro__]
            self._warnings.append(Raised(str(message)[:_LONGEST_WARNING], categories, filename, lineno))
        self._show(message, category, filename, lineno, *rest)


def main() -> NoReturn:
    status = _run_call()
    # An ordinary exit, but for taking the interpreter apart, which would be half of what a call costs.
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for stream in sys.stdout, sys.stderr:
        with suppress(Exception):
            stream.flush()
    os._exit(status)


def _run_call() -> int:
    """Returns the exit status."""
    result, pid = _Result(), os.getpid()
    try:
        source = Input()
        caller, *packed = (pickle.load(source.pickles) for _ in range(3))
        _imitate(caller, source)
        (initializer, initargs, function), arguments = map(source.load, packed)
        generators.seed_global_generators(source.ticket.seed)
        # The caller's own filters decide what is shown. Python's would hide these before they got there.
        warnings.filterwarnings("default", category=DeprecationWarning)
        if initializer:
            initializer(*initargs)
        if isinstance(arguments, list):  # A chunk of a `map`.
            value = [function(*each) for each in arguments]
        else:
            value = function(*arguments[0], **arguments[1])
        if os.getpid() == pid:
            result.dump(value)
            result.finish("value")
        return 0
    except RefusedError as problem:
        print(f"slotwise: {problem}", file=sys.stderr)
        result.finish("problem", str(problem))
        return _NOT_RUNNABLE
    except BaseException as error:
        if os.getpid() != pid:  # The function forked, and this is its child.
            raise
        return _report_exception(error, result)


def _report_exception(error: BaseException, result: _Result) -> int:
    text = "".join(
        traceback.format_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
    )
    try:
        result.dump(_picklable(error))
        result.finish("exception", text, type(error).__name__)
    except Exception:
        result.finish(
            "problem", f"it raised an exception that cannot be pickled:\n{text}", type(error).__name__
        )
    os.write(2, text.encode(errors="replace"))
    return _OUT_OF_MEMORY if isinstance(error, MemoryError) else 1


def _picklable(error: BaseException) -> object:
    """Returns the error, or a stand-in if its class's `__init__` cannot be called with its `args`."""
    with suppress(Exception):
        if str(pickle.loads(cloudpickle.dumps(error))) == str(error):
            return error
    return _WithoutInit(error)


class _WithoutInit:
    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[object, ...]:
        error = self._error
        # An exception's `__setstate__` sets each of these as an attribute.
        built_in = ("args", "errno", "strerror", "filename") if isinstance(error, OSError) else ("args",)
        state = {name: value for name in built_in if (value := getattr(error, name)) is not None}
        return type(error).__new__, (type(error), *error.args), vars(error) | state


def _imitate(caller: Caller, source: Input) -> None:
    if caller.python != PYTHON:
        raise RefusedError(
            f"this worker runs {PYTHON} ({sys.executable}), and the caller {caller.python}. "
            "A function cannot travel between them, so install the same Python on both."
        )
    ticket, folders = source.ticket, sys.argv[1:]
    sys.path[:0], sys.argv[:], generators.call_number = folders, caller.argv, ticket.number
    sys.path += caller.later_path
    # This module must stay alive, and its names out of the way of the script's.
    sys.modules["__slotwise_main__"], sys.modules["__main__"] = (
        sys.modules["__main__"],
        ModuleType("__main__"),
    )
    sys.meta_path.insert(
        0, CallersModules(source.load(caller.modules), source.load, folders, ticket.submitted)
    )
    own = () if ticket.is_supervisor else ("SLOTWISE_URL", "SLOTWISE_TOKEN", "SLOTWISE_AUTHORITY")
    for name in (*own, ARGV_VARIABLE):
        os.environ.pop(name, None)


if __name__ == "__main__":
    main()
