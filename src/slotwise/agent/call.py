"""The process of one call: `python -m slotwise.agent.call PATH...`. It imports little, to start fast."""

import atexit
import errno
import http.client
import os
import pickle
import shutil
import ssl
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from typing import IO, Any, NoReturn
from urllib.parse import urlsplit

import cloudpickle

from slotwise.model.calls import INPUT_ROUTE, LARGEST_PICKLE, PYTHON, RESULT_DESCRIPTOR, Caller, Trailer
from slotwise.model.errors import InputError
from slotwise.model.units import MB, format_size

_OUT_OF_MEMORY, _NOT_RUNNABLE = 137, 126  # As the agent reports these itself.
_PATIENCE, _PAUSE = 60, 0.5  # Seconds for an answer, and between tries.
_LONGEST_TRACEBACK = 64 * 1024  # Characters. It fits the trailer's megabyte, however it is escaped.


class _Result:
    """Written as it is pickled, so that it takes no more of the call's memory."""

    def __init__(self) -> None:
        os.set_inheritable(RESULT_DESCRIPTOR, False)
        self._pipe = os.fdopen(RESULT_DESCRIPTOR, "wb")
        self._start = self._written = 0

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

    def finish(self, kind: Any, text: str = "") -> None:
        self._pipe.write(Trailer(kind, self._start, text[-_LONGEST_TRACEBACK:]).packed())
        self._pipe.close()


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
    with tempfile.SpooledTemporaryFile(MB) as file:
        if problem := _fetch_input(file) or _imitate_caller(Caller(*pickle.load(file))):
            print(f"slotwise: {problem}", file=sys.stderr)
            result.finish("problem", problem)
            return _NOT_RUNNABLE
        try:
            function, arguments = pickle.load(file), pickle.load(file)
            file.close()
            if isinstance(arguments, list):  # A chunk of a `map`.
                value = [function(*each) for each in arguments]
            else:
                value = function(*arguments[0], **arguments[1])
            if os.getpid() == pid:
                result.dump(value)
                result.finish("value")
            return 0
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
        result.finish("exception", text)
    except Exception:
        result.finish("problem", f"it raised an exception that cannot be pickled:\n{text}")
    os.write(2, text.encode(errors="replace"))
    return _OUT_OF_MEMORY if isinstance(error, MemoryError) else 1


def _picklable(error: BaseException) -> object:
    """Unpickling calls the class with `args`, which an `__init__` of its own may not take."""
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


def _imitate_caller(caller: Caller) -> str:
    """Returns why it cannot."""
    if caller.python != PYTHON:
        return (
            f"this worker runs {PYTHON} ({sys.executable}), and the caller {caller.python}. "
            "A function cannot travel between them, so install the same Python on both."
        )
    sys.path += caller.later_path
    for name in () if caller.is_supervisor else ("SLOTWISE_URL", "SLOTWISE_TOKEN", "SLOTWISE_AUTHORITY"):
        os.environ.pop(name, None)
    return ""


def _fetch_input(file: IO[bytes]) -> str:
    """Returns why it cannot. It waits out an outage: if that outlasts the lease, the agent ends it."""
    address, authority = urlsplit(os.environ["SLOTWISE_URL"]), os.environ.get("SLOTWISE_AUTHORITY")
    headers = {"Authorization": f"Bearer {os.environ['SLOTWISE_TOKEN']}"}
    while True:
        connection = http.client.HTTPConnection(address.netloc, timeout=_PATIENCE)
        if address.scheme == "https":
            trust = ssl.create_default_context(cadata=authority)
            connection = http.client.HTTPSConnection(address.netloc, timeout=_PATIENCE, context=trust)
        try:
            connection.request("GET", address.path.rstrip("/") + INPUT_ROUTE, headers=headers)
            answer = connection.getresponse()
            if answer.status == http.client.OK:
                shutil.copyfileobj(answer, file)
                file.flush()
                if not answer.length:
                    return ""
            elif answer.status < http.client.INTERNAL_SERVER_ERROR:
                return f"the service refused the call its arguments: {answer.read().decode(errors='replace')}"
        except (OSError, http.client.HTTPException) as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                print(f"slotwise: no room for the arguments in {tempfile.gettempdir()}", file=sys.stderr)
                os._exit(os.EX_TEMPFAIL)  # As overload, which costs the call no retry.
        finally:
            connection.close()
            file.seek(0)
        time.sleep(_PAUSE)


if __name__ == "__main__":
    sys.path[:0], sys.argv[1:] = sys.argv[1:], []
    main()
