"""The future of an Executor's call."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Protocol

_CANCEL_SECONDS = 0.4  # Many times what a service needs to answer, and too short to seem a hang.


class Owner(Protocol):
    def cancel(self, futures: list["CallFuture"], patience: float) -> None: ...

    def running(self) -> set[int]: ...


class CallFuture(Future[Any]):
    task_id: int | None = None
    """The id is set once the service has accepted the call."""

    def __init__(self, owner: Owner) -> None:
        super().__init__()
        self._owner = owner

    def cancel(self) -> bool:
        """As in the standard library: true only if the call has not started, and now never will.

        Only the service knows that of a call that it has, and another thread asks it. An event loop does not
        wait for the answer, so there the future may become cancelled after this has returned false.
        """
        if not self.done():
            self._owner.cancel([self], cancel_patience())
        return self.cancelled()

    def running(self) -> bool:
        return not self.done() and self.task_id in self._owner.running()

    def mark_cancelled(self) -> None:
        if not self.done() and super().cancel():
            with suppress(RuntimeError):  # Another thread has just done the same.
                self.set_running_or_notify_cancel()

    def fail_in_child(self) -> None:
        """Fails the future in a forked child, where no thread would end it and its lock may be held."""
        self._condition, self._done_callbacks = threading.Condition(), list[Any]()
        if not self.done():
            self.set_exception(RuntimeError("this call belongs to the process that this one was forked from"))


def cancel_patience() -> float:
    return 0 if asyncio._get_running_loop() else _CANCEL_SECONDS
