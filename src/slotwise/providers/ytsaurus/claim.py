"""A controller's claim on an operation, which keeps a second one from fighting it for the slots.

It is an annotation of the operation, so it takes no right beyond `manage` and comes with every reading.
Of two that claim at once the later write wins, and the other sees that at its next tick.
"""

import math
import socket
from contextlib import suppress

import msgspec

from slotwise.model.units import MINUTE, format_duration
from slotwise.providers.protocol import PoolContext, ProviderError
from slotwise.providers.ytsaurus.operations import Operation
from slotwise.providers.ytsaurus.proxy import Proxy

_ANNOTATION = "slotwise_claim"
_RENEWED_EVERY = MINUTE
"""Renewals are this far apart, because each is a write to Cypress."""
_RENEWALS_TO_LAPSE = 3
"""With three, a claim outlives one failed renewal, and clocks that differ by a minute."""


class _Claim(msgspec.Struct):
    owner: str
    host: str
    pool: str
    until: float


class Claim:
    def __init__(self, proxy: Proxy, context: PoolContext) -> None:
        self._proxy, self._context = proxy, context
        self.problem = ""
        """Why the last renewal failed."""
        self._operation: str | None = None
        self._due = -math.inf

    def holder(self, operation: Operation) -> str:
        """Describes the other controller that scales the operation, or returns nothing."""
        claim = _claim_on(operation)
        if claim is None or claim.owner == self._context.owner or claim.until <= self._context.clock.time():
            return ""
        return f'a slotwise on {claim.host} scales operation {operation.id} as its pool "{claim.pool}"'

    def rival(self, operation: Operation) -> str:
        if not (holder := self.holder(operation)):
            return ""
        lapse = format_duration(_RENEWALS_TO_LAPSE * _RENEWED_EVERY)
        return (
            f"{holder}, from another state folder. Stop one of the two; "
            f"the claim of one that was killed lapses within {lapse}, or {_RENEWALS_TO_LAPSE} of its periods"
        )

    def renew(self, operation: Operation, period: float) -> None:
        clock = self._context.clock
        if operation.id == self._operation and clock.monotonic() < self._due:
            return
        self._operation, self._due = operation.id, clock.monotonic() + _RENEWED_EVERY
        try:
            self._write(operation.id, clock.time() + _RENEWALS_TO_LAPSE * max(period, _RENEWED_EVERY))
            self.problem = ""
        except ProviderError as error:
            self.problem = (
                f"it cannot claim its operation, so a second slotwise would not see this one: {error}"
            )

    def give_up(self, operation: Operation) -> None:
        """Ends the claim, so that the next controller need not wait for it to lapse."""
        if operation.id == self._operation and not self.holder(operation):
            self._operation = None
            with suppress(ProviderError):
                self._write(operation.id, until=0)

    def _write(self, operation: str, until: float) -> None:
        claim = _Claim(self._context.owner, socket.gethostname(), self._context.pool, until)
        annotations = {_ANNOTATION: msgspec.to_builtins(claim)}
        self._proxy.change_once(
            "update_operation_parameters", operation_id=operation, parameters={"annotations": annotations}
        )


def _claim_on(operation: Operation) -> _Claim | None:
    with suppress(msgspec.ValidationError):
        return msgspec.convert(operation.annotations.get(_ANNOTATION), _Claim)
    return None
