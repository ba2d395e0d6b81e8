"""`concurrent.futures` on slotwise."""

import atexit
import copy
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, ParamSpec, Self, TypeVar

from slotwise.client.courier import CallFuture, Courier, Letter
from slotwise.client.on_demand import StrPath, connect_or_start
from slotwise.client.pickles import Pickled, name_of, own_path, pickled, pickled_function
from slotwise.client.values import as_utf8, task_keys
from slotwise.model.calls import LARGEST_PICKLE
from slotwise.model.errors import InputError
from slotwise.model.units import format_size

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")


class Executor(futures.Executor):
    """Runs each call as a task, in a process of its own. `keys` are those of a `Task`, such as `memory`.

    It uses the service at `url`, or else that of the `state` folder. If none runs there it starts one from
    `config`, which ends when its last client has gone.
    """

    def __init__(
        self,
        *,
        config: StrPath | None = None,
        state: StrPath | None = None,
        url: str | None = None,
        **keys: Any,
    ) -> None:
        if "max_workers" in keys:
            raise InputError(
                "`max_workers` belongs to a pool. Set it, or `scheduler.max_running`, in `config`."
            )
        self._keys = task_keys(keys)
        self._checked: set[str] = set()
        self._courier = Courier(connect_or_start(config, state, url))
        self._at_exit = partial(_finish, self._courier, os.getpid())
        atexit.register(self._at_exit)
        try:
            # Dask looks for this name, to know how many calls to keep going.
            self._max_workers = max(1, self._courier.check(self._keys))
        except BaseException:
            self.shutdown()
            raise

    def options(self, **keys: Any) -> Self:
        """The same executor, with these keys laid over its own. None takes a key away."""
        self._courier.refuse_if_closed()
        other = copy.copy(self)
        other._keys = task_keys(self._keys | keys)
        if (spelling := repr(other._keys)) not in self._checked:
            self._courier.check(other._keys)
            self._checked.add(spelling)
        return other

    def submit(
        self, fn: Callable[_Arguments, _Value], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> futures.Future[_Value]:
        return self._post(name_of(fn), partial(self._pickled, fn), (args, kwargs))

    def map(
        self,
        fn: Callable[..., _Value],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[_Value]:
        """Each chunk is one task."""
        if chunksize < 1 or (buffersize is not None and buffersize < 1):
            raise ValueError("chunksize and buffersize must be >= 1.")
        deadline = None if timeout is None else time.monotonic() + timeout
        rows, function = zip(*iterables, strict=False), cache(partial(self._pickled, fn))
        chunks = iter(lambda: list(islice(rows, chunksize)), [])
        posted = (self._post(name_of(fn), function, chunk) for chunk in chunks)
        return self._in_order(deque(islice(posted, buffersize)), posted, deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        try:
            self._courier.close(wait=wait, cancel_futures=cancel_futures)
        except KeyboardInterrupt:
            self._courier.abandon()
            raise
        if wait:
            atexit.unregister(self._at_exit)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and issubclass(kind, KeyboardInterrupt):
            self._courier.abandon()
        self.shutdown()

    def _pickled(self, function: Callable[..., object]) -> Pickled:
        return pickled_function(function, is_supervisor=bool(self._keys.get("supervisor")))

    def _post(self, name: str, function: Callable[[], Pickled], arguments: object) -> CallFuture:
        """As in the standard library, what cannot be pickled fails its own future."""
        self._courier.refuse_if_closed()
        try:
            letter = Letter(
                name, function(), pickled(arguments), self._keys, as_utf8(str(Path.cwd())), own_path()[0]
            )
            if letter.size > LARGEST_PICKLE:
                raise InputError(
                    f"{name} and its arguments come to {format_size(letter.size)}, past the limit of "
                    f"{format_size(LARGEST_PICKLE)}. Write the data to a file, and pass the path."
                )
        except Exception as error:
            (refused := CallFuture(self._courier)).set_exception(error)
            return refused
        return self._courier.post(letter)

    def _in_order(
        self, ahead: deque[CallFuture], rest: Iterator[CallFuture], deadline: float | None
    ) -> Iterator[Any]:
        try:
            while ahead:
                values = ahead[0].result(None if deadline is None else deadline - time.monotonic())
                ahead.popleft()
                ahead.extend(islice(rest, 1))
                yield from values
        finally:
            self._courier.cancel(ahead)


def _finish(courier: Courier, pid: int) -> None:
    """A program waits for its calls before it ends, unless Ctrl-C is what ends it."""
    if os.getpid() != pid:
        return
    with suppress(KeyboardInterrupt):
        if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            courier.close(wait=True, cancel_futures=False)
    courier.abandon()
