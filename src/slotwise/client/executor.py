"""`concurrent.futures` on slotwise."""

import atexit
import copy
import itertools
import json
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar

from slotwise.client import requests
from slotwise.client.caller import CallerState
from slotwise.client.connection import Connection
from slotwise.client.futures import CallFuture, cancel_patience
from slotwise.client.on_demand import StrPath, connect_or_start
from slotwise.client.packing import Pickled, Streams, check_size, pickled
from slotwise.client.requests import Context, UnsentCall
from slotwise.client.transport import CallTransport
from slotwise.client.values import as_utf8, task_keys
from slotwise.model.calls import ARGV_VARIABLE
from slotwise.model.environments import portable

if TYPE_CHECKING:
    from slotwise.client.map_progress import MapProgress

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")
_LONGEST_NAME = 200  # A kind's.
_LONGEST_ARGV = 100_000  # Characters. Linux passes on no variable past 128 KB.


class _Shared:
    """What an Executor shares with the views that `options` gives."""

    def __init__(self, connect: Callable[[], Connection], most_sent: int | None) -> None:
        self._connect, self._most_sent = connect, most_sent
        self._transport = CallTransport(connect(), most_sent)
        self.streams, self.numbers, self.checked = Streams(), itertools.count(), set[str]()
        self.last: UnsentCall | None = None
        """The last call is kept so that the next need not copy an object that they share."""
        self._caller, self._lock = CallerState(self.streams), threading.Lock()
        self._variables: tuple[object, dict[str, str]] = None, {}

    @property
    def transport(self) -> CallTransport:
        """Returns this process's transport, and makes a new one in a forked child."""
        if self._transport.pid != os.getpid():
            self._transport, self._lock = CallTransport(self._connect(), self._most_sent), threading.Lock()
        return self._transport

    def context(self, keys: dict[str, object]) -> Context:
        with self._lock:
            if (now := (dict(os.environ), [*sys.argv])) != self._variables[0]:
                argv = json.dumps(sys.argv)
                self._variables = (
                    now,
                    portable(now[0]) | ({ARGV_VARIABLE: argv} if len(argv) < _LONGEST_ARGV else {}),
                )
            return Context(keys, as_utf8(str(Path.cwd())), self._variables[1], self._caller.snapshot())

    def close(self, *, wait: bool, cancel_futures: bool) -> None:
        if self._transport.pid == os.getpid():
            self.last = None
            self._transport.close(wait=wait, cancel_futures=cancel_futures)

    def finish(self) -> None:
        """Waits for the calls as the program exits, unless Ctrl-C is what ends it."""
        with suppress(KeyboardInterrupt):
            if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
                self.close(wait=True, cancel_futures=False)
        if self._transport.pid == os.getpid():
            self._transport.abandon()


class Executor(futures.Executor):
    """Runs each call as a task, in a process of its own. `keys` are those of a `Task`, such as `memory`.

    It uses the service at `url`, or else that of the `state` folder. If none runs there it starts one from
    `config`, which ends when its last client has gone. The other arguments are `ProcessPoolExecutor`'s,
    of which `mp_context` and `max_tasks_per_child` make no difference here.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        *,
        max_tasks_per_child: int | None = None,
        config: StrPath | None = None,
        state: StrPath | None = None,
        url: str | None = None,
        **keys: Any,
    ) -> None:
        if max_workers is not None and max_workers < 1:
            raise ValueError("max_workers must be greater than 0")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self._keys, self._initializer = task_keys(keys), (initializer, tuple(initargs))
        self._shared = _Shared(partial(connect_or_start, config, state, url), max_workers)
        atexit.register(self._shared.finish)
        try:
            # Dask and the joblib backend look for this name, to know how many calls to keep going.
            cpus = self._check()
            self._max_workers = max_workers or max(1, cpus)
        except BaseException:
            self.shutdown()
            raise

    def options(self, **keys: Any) -> Self:
        """Returns the same executor, with these keys laid over its own. None takes a key away."""
        self._shared.transport.refuse_if_closed()
        other = copy.copy(self)
        other._keys = task_keys(self._keys | keys)
        if (spelling := repr(other._keys)) not in self._shared.checked:
            other._check()
            self._shared.checked.add(spelling)
        return other

    def submit(
        self, fn: Callable[_Arguments, _Value], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> futures.Future[_Value]:
        return self._post(_name_of(fn), "", partial(self._pickled, fn), (args, kwargs))

    def map(
        self,
        fn: Callable[..., _Value],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[_Value]:
        """Returns the results of `fn` in order, as the standard library does. Each chunk is one task."""
        if chunksize < 1 or (buffersize is not None and buffersize < 1):
            raise ValueError("chunksize and buffersize must be >= 1.")
        deadline = None if timeout is None else time.monotonic() + timeout
        rows, function, name = zip(*iterables, strict=False), cache(partial(self._pickled, fn)), _name_of(fn)
        progress = _progress(name)

        def post(first: int, chunk: list[Any]) -> CallFuture:
            items = f"{first}-{first + len(chunk) - 1}" if chunk[1:] else str(first)
            future = self._post(name, items, function, chunk)
            if progress:
                progress.count(future, len(chunk))
            return future

        chunks = iter(lambda: list(itertools.islice(rows, chunksize)), [])
        posted = map(post, itertools.count(0, chunksize), chunks)
        return self._in_order(deque(itertools.islice(posted, buffersize)), posted, deadline, progress)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        try:
            self._shared.close(wait=wait, cancel_futures=cancel_futures)
        except KeyboardInterrupt:
            self._shared.transport.abandon()
            raise
        if wait:
            atexit.unregister(self._shared.finish)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and issubclass(kind, KeyboardInterrupt):
            self._shared.transport.abandon()
        self.shutdown()

    def _check(self) -> int:
        return requests.check(self._shared.transport.connection, self._keys, as_utf8(str(Path.cwd())))

    def _pickled(self, function: Callable[..., object]) -> Pickled:
        return pickled((*self._initializer, function), self._shared.streams)

    def _post(self, name: str, items: str, function: Callable[[], Pickled], arguments: object) -> CallFuture:
        """Submits one call. As in the standard library, what cannot be pickled fails its own future."""
        shared, transport = self._shared, self._shared.transport
        transport.refuse_if_closed()
        try:
            parts = function(), pickled(arguments, shared.streams)
            check_size(sum(part.size for part in parts))
            shared.last = call = UnsentCall(
                name, items, next(shared.numbers), *parts, shared.context(self._keys)
            )
        except Exception as error:
            (refused := CallFuture(transport)).set_exception(error)
            return refused
        return transport.post(call)

    def _in_order(
        self,
        ahead: deque[CallFuture],
        rest: Iterator[CallFuture],
        deadline: float | None,
        progress: "MapProgress | None",
    ) -> Iterator[Any]:
        transport = self._shared.transport
        try:
            with progress or nullcontext():
                while ahead:
                    values = ahead[0].result(None if deadline is None else deadline - time.monotonic())
                    ahead.popleft()
                    ahead.extend(itertools.islice(rest, 1))
                    yield from values
        finally:
            transport.cancel(list(ahead), cancel_patience())


def _progress(name: str) -> "MapProgress | None":
    if not (sys.stderr and sys.stderr.isatty()):
        return None
    # Imported late, since most programs have no terminal and start sooner without it.
    from slotwise.client.map_progress import MapProgress

    return MapProgress(name)


def _name_of(function: object) -> str:
    while isinstance(function, partial):
        function = function.func
    name = str(getattr(function, "__name__", "") or type(function).__name__).strip("<>")
    return "".join(filter(str.isprintable, name))[:_LONGEST_NAME] or "call"
