"""Suspending an operation so that the suspension is always undone, and nobody else's ever is.

The server keeps no owner for a suspension. Ours is known by its reason, which the server shows as an
alert, or, on servers that drop the reason, by the journal alone.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager

from slotwise.providers.protocol import PoolContext, ProviderError, RefusedError, UnavailableError
from slotwise.providers.ytsaurus.operations import Operation, Operations
from slotwise.providers.ytsaurus.proxy import Proxy

_SUSPENDED = "ytsaurus.suspended"
"""The operation's id, from before it is suspended until it is seen resumed."""
_UNANSWERED = "ytsaurus.unanswered"
"""There from before a request to suspend is sent until it is answered, or can no longer arrive."""
_SHOWS_REASONS = "ytsaurus.shows_reasons"

_LONGEST_FLIGHT_SECONDS = 60  # An unanswered request is taken to be dead by then.
_RESUME_TRIES, _RESUME_PAUSE_SECONDS = 4, 0.5  # After that, the next tick goes on trying.


class Suspension:
    def __init__(self, proxy: Proxy, operations: Operations, context: PoolContext) -> None:
        self._proxy, self._operations = proxy, operations
        self._journal, self._clock = context.journal, context.clock
        self._reason = f"slotwise {context.owner} is shrinking its pool {context.pool}, and will resume"
        self._watch_until: float | None = None

    def is_ours(self, operation: Operation) -> bool:
        if not operation.suspended:
            return False
        if operation.suspension_alert is not None:
            return json.dumps(self._reason).strip('"') in json.dumps(operation.suspension_alert)
        return self._journal.get(_SUSPENDED) == operation.id and not self._shows_reasons()

    @contextmanager
    def of(self, operation: Operation) -> Iterator[None]:
        self._journal.put(_SUSPENDED, operation.id)
        try:
            self._suspend(operation)
            yield
        finally:
            self.undo(operation.id)

    def recover(self) -> None:
        if operation_id := self._journal.get(_SUSPENDED):
            self.undo(operation_id)

    def undo(self, operation_id: str) -> None:
        """Resumes the operation if we suspended it. If this raises, `recover` tries again."""
        may_arrive = self._may_arrive()
        operation = self._operations.find(operation_id)
        if operation and not operation.ended and self.is_ours(operation):
            self._resume(operation)
        if not may_arrive:
            self._journal.delete(_UNANSWERED)
            self._journal.delete(_SUSPENDED)

    def _may_arrive(self) -> bool:
        if self._journal.get(_UNANSWERED) is None:
            return False
        if self._watch_until is None:
            # An earlier controller sent it, and no clock can be trusted to say when.
            self._watch_until = self._clock.monotonic() + _LONGEST_FLIGHT_SECONDS
        return self._clock.monotonic() < self._watch_until

    def _suspend(self, operation: Operation) -> None:
        if not self._may_arrive():
            self._watch_until = -math.inf
            self._journal.put(_UNANSWERED, "")
        try:
            self._proxy.change_once(
                "suspend_operation", operation_id=operation.id, abort_running_jobs=False, reason=self._reason
            )
        except UnavailableError:
            self._watch_until = self._clock.monotonic() + _LONGEST_FLIGHT_SECONDS
            raise
        if not self._may_arrive():
            self._journal.delete(_UNANSWERED)
        after = self._operations.get(operation.id)
        if after.suspended:
            self._journal.put(_SHOWS_REASONS, "no" if after.suspension_alert is None else "yes")
        if not self.is_ours(after):
            raise RefusedError(
                f"Someone else suspended or resumed operation {operation.id} as slotwise began to shrink it, "
                "so it was left as it is."
            )

    def _resume(self, operation: Operation) -> None:
        """Resumes it, looking before each retry: a request may have worked, and a person suspended since."""
        for tries_left in reversed(range(_RESUME_TRIES)):
            try:
                self._proxy.change_once("resume_operation", operation_id=operation.id)
                return
            except ProviderError:
                self._clock.sleep(_RESUME_PAUSE_SECONDS)
                after = self._operations.find(operation.id)
                if not (after and not after.ended and self.is_ours(after)):
                    return
                if not tries_left:
                    raise

    def _shows_reasons(self) -> bool:
        known = self._journal.get(_SHOWS_REASONS)
        return self._operations.recent_server if known is None else known == "yes"
