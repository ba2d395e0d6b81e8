"""Sends an Executor's calls and collects their results, in bulk. Three threads send, collect and cancel."""

import os
import threading
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any
from weakref import WeakSet

import msgspec
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_fixed

from slotwise.client import requests
from slotwise.client.connection import Connection, new_key
from slotwise.client.futures import CallFuture
from slotwise.client.requests import MOST_BYTES, UnsentCall
from slotwise.client.results import outcome
from slotwise.model.errors import FullDiskError, InputError, OutageError, UnreachableError
from slotwise.model.units import MB

_GATHER_SECONDS = 0.005  # For a loop of `submit`s to make one request.
_MOST_CALLS = 2000  # In one request.
_MOST_UNSENT_BYTES = 256 * MB  # Past this, `submit` waits for the service.
_MOST_IDS, _MOST_NAMES = 50_000, 200  # Within what one request may hold.
_PAUSE_PER_FUTURE, _LONGEST_PAUSE = 0.002, 0.5
"""Seconds between two looks for results: a few futures hear at once, and thousands ask twice a second."""
_WAIT_SECONDS = 5  # Of one request, and so of a shutdown that nothing else ends.
_CHECK_SECONDS = 60  # Between looks at whether retention has deleted a batch before its end was heard of.
_FRESH_SECONDS = 0.1  # Of the list of running tasks, so that asking every future costs one request.
_FULL_DISK_SECONDS = 5
"""With none of its own calls left to end and free room, an Executor waits this long for others' calls."""

_transports: WeakSet["CallTransport"] = WeakSet()


class CallTransport:
    def __init__(self, connection: Connection, most_sent: int | None) -> None:
        self.connection, self.pid = connection, os.getpid()
        self._most_sent, self._cursor = most_sent, connection.get("/v1/ended", after="now")["cursor"]
        self._changed = threading.Condition()
        """This guards the attributes from here down to `_abandoned`."""
        self._unsent: OrderedDict[CallFuture, UnsentCall] = OrderedDict()
        self._unsent_bytes = 0
        self._sending: list[CallFuture] = []
        self._sent: dict[int, tuple[CallFuture, int]] = {}
        """The future and the batch of each call that the service has, by its task's id."""
        self._to_cancel: dict[CallFuture, None] = {}
        self._asked_to_cancel = 0.0
        """When the oldest request in `_to_cancel` was made."""
        self._closed = self._abandoned = False
        self._running: tuple[float, set[int]] = -_FRESH_SECONDS, set()
        self._through_outages = Retrying(
            retry=retry_if_exception_type(OutageError),
            stop=lambda _: self._abandoned,
            wait=wait_fixed(_LONGEST_PAUSE),
            before_sleep=self._warn_of_outage,
            reraise=True,
        )
        """Calls a function, and waits out a restart of the service, however long that takes."""
        self._threads = [
            threading.Thread(target=self._guarded, args=[job], daemon=True)
            for job in (self._send, self._collect, self._withdraw)
        ]
        for thread in self._threads:
            thread.start()
        _transports.add(self)

    def post(self, call: UnsentCall) -> CallFuture:
        future = CallFuture(self)
        with self._changed:
            # A future's callback may submit too, and must not wait for the results that it holds up.
            may_wait = threading.current_thread() not in self._threads
            self._changed.wait_for(
                lambda: self._unsent_bytes < _MOST_UNSENT_BYTES or self._closed or not may_wait
            )
            self.refuse_if_closed()
            self._unsent[future] = call
            self._unsent_bytes += call.size
            self._changed.notify_all()
        return future

    def refuse_if_closed(self) -> None:
        if self._closed:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def cancel(self, futures: list[CallFuture], patience: float) -> None:
        """Waits for the service's answer until the oldest question is `patience` seconds old."""
        with self._changed:
            unsent = dict.fromkeys(future for future in futures if self._take_unsent(future))
            asked = dict.fromkeys(future for future in futures if not (future in unsent or future.done()))
            if not self._to_cancel:
                self._asked_to_cancel = time.monotonic()
            self._to_cancel |= asked
            self._changed.notify_all()
            left = self._asked_to_cancel + patience - time.monotonic()
            self._changed.wait_for(lambda: self._to_cancel.keys().isdisjoint(asked), left)
        for future in unsent:
            future.mark_cancelled()

    def running(self) -> set[int]:
        if time.monotonic() - self._running[0] > _FRESH_SECONDS:
            with suppress(UnreachableError):
                self._running = time.monotonic(), set(self.connection.get("/v1/calls/running"))
        return self._running[1]

    def close(self, *, wait: bool, cancel_futures: bool) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if cancel_futures:
            self.cancel(self._unsettled(), _WAIT_SECONDS)
        if wait and not self._abandoned:
            for thread in self._threads:
                thread.join()

    def abandon(self) -> None:
        """End even the calls that run, and wait for nothing but the service's own end."""
        self.close(wait=False, cancel_futures=True)
        with suppress(UnreachableError, InputError):
            self._ask_to_cancel(list(self._sent), even_if_started=True)
        self._give_up(CallFuture.mark_cancelled)

    def leave_to_parent(self) -> None:
        """Fails the futures in a forked child, which has none of the threads that would settle them."""
        self._changed = threading.Condition()
        for future in self._unsettled():
            future.fail_in_child()
        self.connection.leave_to_parent()

    def _unsettled(self) -> list[CallFuture]:
        with self._changed:
            return [*self._unsent, *self._sending, *(future for future, _ in self._sent.values())]

    def _is_over(self) -> bool:
        return self._closed and not (self._unsent or self._sending or self._sent)

    def _give_up(self, settle: Callable[[CallFuture], object]) -> None:
        with self._changed:
            futures = self._unsettled()
            self._closed = self._abandoned = True
            self._unsent, self._sending, self._sent, self._to_cancel = OrderedDict(), [], {}, {}
            self._changed.notify_all()
        for future in (future for future in futures if not future.done()):
            settle(future)
        self.connection.close()

    def _guarded(self, job: Callable[[], None]) -> None:
        """Runs a thread's job. If that fails, every future gets the error, so that none waits for ever."""
        try:
            try:
                job()
            except (KeyError, TypeError, msgspec.DecodeError) as error:
                raise UnreachableError(
                    f"{self.connection.url} does not answer as this version of slotwise does ({error!r})"
                ) from error
        except BaseException as error:
            self._give_up(partial(CallFuture.set_exception, exception=error))

    def _warn_of_outage(self, state: RetryCallState) -> None:
        if state.attempt_number == 1 and state.outcome:
            warnings.warn(f"waiting for slotwise: {state.outcome.exception()}", stacklevel=1)

    # Sending.

    def _take_unsent(self, future: CallFuture) -> UnsentCall | None:
        if call := self._unsent.pop(future, None):
            self._unsent_bytes -= call.size
            self._changed.notify_all()
        return call

    def _room(self) -> int:
        return min(_MOST_CALLS, _MOST_CALLS if self._most_sent is None else self._most_sent - len(self._sent))

    def _send(self) -> None:
        most_bytes, full_since = MOST_BYTES, None
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._room() > 0 if self._unsent else self._closed)
                if not self._unsent:
                    return
            time.sleep(_GATHER_SECONDS)
            with self._changed:
                calls = self._next_batch(most_bytes)
                self._sending = list(calls)
            try:
                if calls:
                    self._send_batch(list(calls.values()))
                full_since = None
            except InputError as error:
                self._refuse(error)
            except FullDiskError as error:
                # Room comes as calls end, and a smaller request needs less of it.
                full_since = time.monotonic() if self._sent or full_since is None else full_since
                most_bytes //= 2
                if len(calls) == 1 and time.monotonic() > full_since + _FULL_DISK_SECONDS:
                    self._refuse(error)
                else:
                    self._put_back(calls)
                    time.sleep(_LONGEST_PAUSE if len(calls) == 1 else 0)

    def _next_batch(self, most_bytes: int) -> dict[CallFuture, UnsentCall]:
        """Takes the first unsent calls, as far as they have the same context and fit in one request."""
        calls: dict[CallFuture, UnsentCall] = {}
        size, last, room = 0, None, self._room()
        for future, call in self._unsent.items():
            size += call.arguments.new_bytes if last and last.function is call.function else call.size
            if last and (call.context != last.context or len(calls) == room or size > most_bytes):
                break
            calls[future] = last = call
        for future in calls:
            self._take_unsent(future)
        return calls

    def _send_batch(self, calls: list[UnsentCall]) -> None:
        accepted = self._through_outages(requests.submit, self.connection, calls, new_key())
        batch, first_task = accepted["batch"], accepted["first_task"]
        with self._changed:
            futures, self._sending = self._sending, []
            for id, future in enumerate(futures, first_task):
                future.task_id, self._sent[id] = id, (future, batch)
            self._changed.notify_all()
        if accepted["ended"]:
            # A retried supervisor gets its earlier batches back, whose endings are behind the cursor.
            found = self._through_outages(self.connection.get, "/v1/ended", batch=batch)
            self._deliver({task["task_id"]: task["status"] for task in found["tasks"]})

    def _refuse(self, error: Exception) -> None:
        with self._changed:
            futures, self._sending = self._sending, []
            self._changed.notify_all()
        for future in futures:
            future.set_exception(error)

    def _put_back(self, calls: dict[CallFuture, UnsentCall]) -> None:
        with self._changed:
            self._unsent = OrderedDict(
                chain(((each, calls[each]) for each in self._sending), self._unsent.items())
            )
            self._unsent_bytes += sum(calls[each].size for each in self._sending)
            self._sending = []
            self._changed.notify_all()

    # Cancelling.

    def _withdraw(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._to_cancel.keys() - set(self._sending) or self._is_over())
                if not (futures := self._to_cancel.keys() - set(self._sending)):
                    return
                unsent = [future for future in futures if self._take_unsent(future)]
                ids = [future.task_id for future in futures if future.task_id in self._sent]
            for future in unsent:
                future.mark_cancelled()
            # What the service cannot be asked about may be running.
            with suppress(UnreachableError):
                self._ask_to_cancel(sorted(filter(None, ids)), even_if_started=False)
            with self._changed:
                self._to_cancel = {future: None for future in self._to_cancel if future not in futures}
                self._changed.notify_all()

    def _ask_to_cancel(self, ids: list[int], *, even_if_started: bool) -> None:
        for start in range(0, len(ids), _MOST_IDS):
            asked = {"tasks": ids[start : start + _MOST_IDS], "even_if_started": even_if_started}
            futures = {id: found[0] for id in ids[start : start + _MOST_IDS] if (found := self._sent.get(id))}
            for id in self.connection.post("/v1/calls/cancel", asked):
                # The collector settles it, when it hears of its end. This is what `cancel` has to return.
                if id in futures:
                    futures[id].mark_cancelled()

    # Collecting.

    def _collect(self) -> None:
        check_at, endings = time.monotonic() + _CHECK_SECONDS, dict[int, str]()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._sent or self._is_over())
                if not self._sent:
                    break
                is_due = not endings.keys().isdisjoint(self._sent)
            began, timeout = time.monotonic(), 0 if is_due or (endings and self._sending) else _WAIT_SECONDS
            found = self._through_outages(
                self.connection.get, "/v1/ended", after=self._cursor, timeout=timeout
            )
            endings |= {task["task_id"]: task["status"] for task in found["tasks"]}
            with self._changed:
                ended = {id: endings.pop(id) for id in list(endings) if id in self._sent}
                # A task can end before the answer to its submission has come. The rest are other clients'.
                endings = endings if self._sending else {}
            self._deliver(ended)
            self._cursor = found["cursor"]
            if found["more"]:
                continue
            if began > check_at:
                check_at = began + _CHECK_SECONDS
                self._notice_deletion()
            pause = min(_LONGEST_PAUSE, _PAUSE_PER_FUTURE * len(self._sent))
            time.sleep(max(0, began + pause - time.monotonic()))
        self.connection.close()

    def _deliver(self, ended: dict[int, str]) -> None:
        """Settle the futures of tasks that have ended, and let the service delete what it kept for them."""
        done = [id for id, status in ended.items() if status in ("succeeded", "failed")]
        records = self._records([id for id, status in ended.items() if status == "failed"])
        for id in ended.keys() - set(done):
            self._settle(id, CallFuture.mark_cancelled)
        had = list(ended.keys() - set(done))
        while done or had:
            results = self._through_outages(self._results, done, had)
            done, had = [id for id in done if id not in results], list(results)
            for id, result in results.items():
                value, error = outcome(id, result, records.get(id))
                if error is None:
                    self._settle(id, partial(CallFuture.set_result, result=value))
                else:
                    self._settle(id, partial(CallFuture.set_exception, exception=error))

    def _results(self, wanted: list[int], had: list[int]) -> dict[int, bytes]:
        answer = self.connection.post_for_bytes("/v1/calls/results", {"tasks": wanted, "had": had})
        return msgspec.msgpack.decode(answer, type=dict[int, bytes])

    def _records(self, ids: list[int]) -> dict[int, Any]:
        def trace(some: list[int]) -> list[Any]:
            return msgspec.json.Decoder().decode_lines(
                b"".join(self.connection.stream("/v1/trace", task=some))
            )

        records = []
        for start in range(0, len(ids), _MOST_NAMES):
            with suppress(InputError):  # Retention has been quicker.
                records += self._through_outages(trace, ids[start : start + _MOST_NAMES])
        return {record["task_id"]: record for record in records}

    def _settle(self, id: int, settle: Callable[[CallFuture], object]) -> None:
        with self._changed:
            if id not in self._sent:
                return
            future, _ = self._sent.pop(id)
            self._changed.notify_all()
        if not future.done():
            settle(future)

    def _notice_deletion(self) -> None:
        with self._changed:
            oldest = next((batch for _, batch in self._sent.values()), None)
        try:
            if oldest is not None:
                self._through_outages(self.connection.get, "/v1/progress", batch=oldest)
        except InputError:
            error = UnreachableError(
                "the service has deleted this call's result unclaimed. See `records.keep`."
            )
            for id in [id for id, (_, batch) in list(self._sent.items()) if batch == oldest]:
                self._settle(id, partial(CallFuture.set_exception, exception=error))


def _leave_all_to_parent() -> None:
    for transport in list(_transports):
        transport.leave_to_parent()
    _transports.clear()


os.register_at_fork(after_in_child=_leave_all_to_parent)
