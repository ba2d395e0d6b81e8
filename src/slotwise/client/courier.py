"""Carries an Executor's calls to the service and their results back, in bulk, on two threads."""

import sys
import threading
import time
import warnings
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from slotwise.client.connection import Connection, new_key
from slotwise.client.pickles import Pickled, outcome, own_environment
from slotwise.client.values import as_utf8
from slotwise.model.errors import DeniedError, InputError, UnreachableError
from slotwise.model.tasks import Call
from slotwise.model.units import MB

_Answer = TypeVar("_Answer")

_GATHER_SECONDS = 0.005  # For a loop of `submit`s to make one request.
_MOST_CALLS, _MOST_BYTES = 2000, 32 * MB  # In one request. A larger call goes alone.
_MOST_UNSENT_BYTES = 256 * MB  # Past this, `submit` waits for the service.
_MOST_IDS, _MOST_NAMES = 50_000, 200  # Within what one request may hold.
_PAUSE_PER_FUTURE, _LONGEST_PAUSE = 0.002, 0.5
"""Seconds between two looks for results: a few futures hear at once,
and thousands cost four requests a second."""
_WAIT_SECONDS = 5  # Of one request, and so of a shutdown that nothing else ends.
_CHECK_SECONDS = 60  # Between looks at whether retention has deleted a batch before its end was heard of.
_FRESH_SECONDS = 0.1  # Of the list of running tasks, so that asking every future costs one request.


class CallFuture(Future[Any]):
    task_id: int | None = None
    """Once the service has it."""

    def __init__(self, courier: "Courier") -> None:
        super().__init__()
        self._courier = courier

    def cancel(self) -> bool:
        """As in the standard library: true only if the call has not started, and now never will."""
        if not self.done():
            self._courier.cancel([self])
        return self.cancelled()

    def running(self) -> bool:
        return not self.done() and self.task_id in self._courier.running()

    def _mark_cancelled(self) -> None:
        if super().cancel():
            self.set_running_or_notify_cancel()


@dataclass(frozen=True, slots=True)
class Letter:
    """A call that has yet to be sent."""

    name: str
    function: Pickled
    arguments: Pickled
    keys: Mapping[str, object]
    workdir: str
    path: list[str]

    @property
    def size(self) -> int:
        return len(self.function.data) + len(self.arguments.data)


class Courier:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._environment = connection, own_environment()
        self._cursor = connection.get("/v1/ended", after="now")["cursor"]
        self._changed = threading.Condition()
        """Guards all down to `_uncollected`."""
        self._unsent: OrderedDict[CallFuture, Letter] = OrderedDict()
        self._unsent_bytes = 0
        self._sending: list[CallFuture] = []
        self._sent: dict[int, tuple[CallFuture, int]] = {}
        """By task, each with its batch."""
        self._closed = self._abandoned = False
        self._uncollected: Counter[int] = Counter()
        """How many of `_sent` each batch has."""
        self._running: tuple[float, set[int]] = -_FRESH_SECONDS, set()
        self._threads = [
            threading.Thread(target=self._guarded, args=[job], daemon=True)
            for job in (self._send, self._collect)
        ]
        for thread in self._threads:
            thread.start()

    def check(self, keys: Mapping[str, object]) -> int:
        """Raises InputError if calls with these keys would be refused. Returns the most CPUs there are."""
        nothing = Pickled(b"", frozenset())
        body = _request([Letter("call", nothing, nothing, keys, as_utf8(str(Path.cwd())), [])], {})
        return int(self._connection.post("/v1/calls/check", body)["cpus"])

    def post(self, letter: Letter) -> CallFuture:
        future = CallFuture(self)
        with self._changed:
            self._changed.wait_for(lambda: self._unsent_bytes < _MOST_UNSENT_BYTES or self._closed)
            self.refuse_if_closed()
            self._unsent[future] = letter
            self._unsent_bytes += letter.size
            self._changed.notify_all()
        return future

    def refuse_if_closed(self) -> None:
        if self._closed:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def cancel(self, futures: Iterable[CallFuture], *, even_if_started: bool = False) -> None:
        with self._changed:
            futures = [future for future in futures if not future.done()]
            cancelled = [future for future in futures if self._take_unsent(future)]
            sending = self._sending
            if not set(sending).isdisjoint(futures):
                self._changed.wait_for(lambda: self._sending is not sending, _WAIT_SECONDS)
            sent = {future.task_id: future for future in futures if future.task_id in self._sent}
        ids = list(sent)
        # What the service cannot be asked about may be running.
        with suppress(UnreachableError):
            for start in range(0, len(ids), _MOST_IDS):
                asked = {"tasks": ids[start : start + _MOST_IDS], "even_if_started": even_if_started}
                for id in self._connection.post("/v1/calls/cancel", asked):
                    self._settle(id, CallFuture._mark_cancelled)
                    # The other thread may have heard of it first, and be about to do the same.
                    Future.cancel(sent[id])
        for future in cancelled:
            future._mark_cancelled()

    def running(self) -> set[int]:
        if time.monotonic() - self._running[0] > _FRESH_SECONDS:
            with suppress(UnreachableError):
                self._running = time.monotonic(), set(self._connection.get("/v1/calls/running"))
        return self._running[1]

    def close(self, *, wait: bool, cancel_futures: bool) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if cancel_futures:
            self.cancel(self._unsettled())
        if wait and not self._abandoned:
            for thread in self._threads:
                thread.join()

    def abandon(self) -> None:
        """End even the calls that run, and wait for nothing but the service's own end."""
        self.close(wait=False, cancel_futures=False)
        self.cancel(self._unsettled(), even_if_started=True)
        self._give_up(CallFuture._mark_cancelled)

    def _unsettled(self) -> list[CallFuture]:
        with self._changed:
            return [*self._unsent, *self._sending, *(future for future, _ in self._sent.values())]

    def _give_up(self, settle: Callable[[CallFuture], object]) -> None:
        with self._changed:
            futures = self._unsettled()
            self._closed = self._abandoned = True
            self._unsent, self._sending, self._sent = OrderedDict(), [], {}
            self._changed.notify_all()
        for future in futures:
            settle(future)
        self._connection.close()

    def _guarded(self, job: Callable[[], None]) -> None:
        """No future is left waiting for a thread that has died."""
        try:
            job()
        except BaseException as error:
            self._give_up(partial(CallFuture.set_exception, exception=error))

    def _patiently(self, ask: Callable[[], _Answer]) -> _Answer:
        """Waits out a restart of the service, however long."""
        is_told = False
        while True:
            try:
                return ask()
            except UnreachableError as error:
                if isinstance(error, DeniedError) or self._abandoned:
                    raise
                if not is_told:
                    warnings.warn(f"waiting for slotwise: {error}", stacklevel=1)
                is_told = True
                time.sleep(_LONGEST_PAUSE)

    def _take_unsent(self, future: CallFuture) -> Letter | None:
        if letter := self._unsent.pop(future, None):
            self._unsent_bytes -= letter.size
            self._changed.notify_all()
        return letter

    def _send(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unsent or self._closed)
                if not self._unsent:
                    return
            time.sleep(_GATHER_SECONDS)
            with self._changed:
                letters = self._next_batch()
                self._sending = list(letters)
            if letters:
                self._send_batch(list(letters.values()))

    def _next_batch(self) -> dict[CallFuture, Letter]:
        """The first calls, as far as they have the same keys."""
        letters: dict[CallFuture, Letter] = {}
        size, last = 0, None
        for future, letter in self._unsent.items():
            size += len(letter.arguments.data) if last and last.function == letter.function else letter.size
            is_alike = last is None or (letter.keys, letter.workdir) == (last.keys, last.workdir)
            if not is_alike or len(letters) == _MOST_CALLS or (last and size > _MOST_BYTES):
                break
            letters[future] = last = letter
        for future in letters:
            self._take_unsent(future)
        return letters

    def _send_batch(self, letters: list[Letter]) -> None:
        accepted, refusal = {}, None
        try:
            accepted = self._patiently(
                partial(self._connection.submit, _request(letters, self._environment), new_key(), "/v1/calls")
            )
        except InputError as error:
            refusal = error
        with self._changed:
            futures, self._sending = self._sending, []
            if accepted:
                for id, future in enumerate(futures, accepted["first_task"]):
                    future.task_id, self._sent[id] = id, (future, accepted["batch"])
                    self._uncollected[accepted["batch"]] += 1
            self._changed.notify_all()
        if refusal:
            for future in futures:
                future.set_exception(refusal)
        if accepted.get("ended"):
            # A retried supervisor gets its earlier batches back, whose endings are behind the cursor.
            found = self._patiently(partial(self._connection.get, "/v1/ended", batch=accepted["batch"]))
            self._deliver({task["task_id"]: task["status"] for task in found["tasks"]}, [])

    def _collect(self) -> None:
        check_at, collected = time.monotonic() + _CHECK_SECONDS, list[int]()
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._sent or (self._closed and not (self._unsent or self._sending))
                )
                if not self._sent:
                    break
            began = time.monotonic()
            found = self._patiently(
                partial(self._connection.get, "/v1/ended", after=self._cursor, timeout=_WAIT_SECONDS)
            )
            with self._changed:
                # A task can end before the answer to its submission has come.
                if sending := self._sending:
                    self._changed.wait_for(lambda: self._sending is not sending)
                ended = {
                    task["task_id"]: task["status"]
                    for task in found["tasks"]
                    if task["task_id"] in self._sent
                }
            collected = self._deliver(ended, collected)
            self._cursor = found["cursor"]
            if found["more"]:
                continue
            if began > check_at:
                check_at = began + _CHECK_SECONDS
                self._notice_deletion()
            pause = min(_LONGEST_PAUSE, _PAUSE_PER_FUTURE * len(self._sent))
            time.sleep(max(0, began + pause - time.monotonic()))
        with suppress(UnreachableError):
            if collected and not self._abandoned:
                self._results([], collected)
        self._connection.close()

    def _deliver(self, ended: dict[int, str], collected: list[int]) -> list[int]:
        """Settle the futures of tasks that have ended.

        `collected` are batches whose results have all been had. The service is told of them with the next
        request for results, and those that it has not been told of are returned.
        """
        for id in [id for id, status in ended.items() if status not in ("succeeded", "failed")]:
            del ended[id]
            self._settle(id, CallFuture._mark_cancelled)
        records = self._records([id for id, status in ended.items() if status == "failed"])
        while ended:
            results, collected = self._patiently(partial(self._results, list(ended), collected)), []
            for id, result in results.items():
                del ended[id]
                value, error = outcome(id, result, records.get(id))
                settle = (
                    partial(CallFuture.set_exception, exception=error)
                    if error
                    else partial(CallFuture.set_result, result=value)
                )
                collected += self._settle(id, settle)
        return collected

    def _results(self, ids: list[int], collected: list[int]) -> dict[int, bytes]:
        answer = self._connection.post_for_bytes(
            "/v1/calls/results", {"tasks": ids, "finished_with": collected}
        )
        return msgspec.msgpack.decode(b"".join(answer), type=dict[int, bytes])

    def _records(self, ids: list[int]) -> dict[int, Any]:
        def trace(some: list[int]) -> list[Any]:
            return msgspec.json.Decoder().decode_lines(
                b"".join(self._connection.stream("/v1/trace", task=some))
            )

        records = []
        for start in range(0, len(ids), _MOST_NAMES):
            with suppress(InputError):  # Retention has been quicker.
                records += self._patiently(partial(trace, ids[start : start + _MOST_NAMES]))
        return {record["task_id"]: record for record in records}

    def _settle(self, id: int, settle: Callable[[CallFuture], object]) -> list[int]:
        """Returns its batch, if that has no other future left."""
        with self._changed:
            if id not in self._sent:
                return []
            future, batch = self._sent.pop(id)
            self._uncollected[batch] -= 1
            is_last = not self._uncollected[batch]
            if is_last:
                del self._uncollected[batch]
            self._changed.notify_all()
        settle(future)
        return [batch] if is_last else []

    def _notice_deletion(self) -> None:
        with self._changed:
            oldest = next(iter(self._uncollected), None)
        try:
            if oldest is not None:
                self._patiently(partial(self._connection.get, "/v1/progress", batch=oldest))
        except InputError:
            error = UnreachableError(
                "the service has deleted this call's result unclaimed. See `records.keep`."
            )
            for id in [id for id, (_, batch) in list(self._sent.items()) if batch == oldest]:
                self._settle(id, partial(CallFuture.set_exception, exception=error))


def _request(letters: list[Letter], environment: dict[str, str]) -> bytes:
    """They have the same keys. A function is sent once, however many call it."""
    pickles: list[bytes] = []
    functions: dict[bytes, int] = {}
    calls, first = [], letters[0]
    for letter in letters:
        if letter.function.data not in functions:
            functions[letter.function.data] = len(pickles)
            pickles.append(letter.function.data)
        call = Call(
            function=functions[letter.function.data],
            arguments=len(pickles),
            python=as_utf8(sys.executable),
            package=as_utf8(__file__),
            modules=tuple(sorted(letter.function.modules | letter.arguments.modules)),
            path=tuple(map(as_utf8, letter.path)),
            environment=environment,
            needs_workdir="workdir" in first.keys,
        )
        pickles.append(letter.arguments.data)
        calls.append((letter.name, call))
    return msgspec.msgpack.encode(
        {"workdir": first.workdir, "keys": first.keys, "calls": calls, "pickles": pickles}
    )
