"""Keeping an agent in touch with its controller: dialling, greeting, and dialling again."""

import random
import selectors
import ssl
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf
from queue import SimpleQueue

import msgspec
from msgspec import msgpack
from msgspec.structs import replace

from slotwise.agent.state import Agent
from slotwise.agent.wire import DIAL_TIMEOUT, Address, Wire
from slotwise.model.errors import SlotwiseError, UnreachableError
from slotwise.model.messages import PROTOCOL, Greeting, Orders, Welcome
from slotwise.model.units import format_duration

FIRST_CONTACT = 60.0
"""Seconds for which an agent that was never welcomed keeps dialling."""
SHORTEST_PAUSE, LONGEST_PAUSE = 0.05, 3.0  # A restarted controller is found within seconds.

_ORDERS = msgpack.Decoder(Orders)


class Link:
    """Keeps the agent connected. Call `advance` after each event and by `next_wake`; it may raise."""

    def __init__(
        self, address: Address, agent: Agent, selector: selectors.BaseSelector, wake: Callable[[], object]
    ) -> None:
        self.trouble = "no answer"
        """Why the last connection failed."""
        self._address, self._agent, self._selector, self._wake = address, agent, selector, wake
        self._wire: Wire | None = None
        self._dialled: SimpleQueue[Wire | Exception] = SimpleQueue()
        self._dial_at = -inf
        self._pause = SHORTEST_PAUSE
        self._give_up_at = time.monotonic() + FIRST_CONTACT
        self._terms: Welcome | None = None
        self._greeted = self._awaits_room = False
        self._answer_due = inf

    @property
    def is_ready(self) -> bool:
        """Says whether a report could go out now."""
        return self._wire is not None and self._greeted and not self._wire.backlog

    def next_wake(self) -> float:
        return min(self._dial_at, self._answer_due, self._give_up_at)

    def advance(self) -> None:
        now = time.monotonic()
        if now >= self._give_up_at:
            raise UnreachableError(
                f"Could not reach the controller at {self._address.url} in {format_duration(FIRST_CONTACT)}: "
                f"{self.trouble}. Check that it runs, and that this host can connect to that address."
            )
        try:
            if self._wire is None:
                self._connect(now)
            elif now >= self._answer_due:
                raise TimeoutError("it stopped answering")
            elif self.is_ready and (report := self._agent.report()):
                self._send(self._wire, report)
        except OSError as error:
            self._drop(error)

    def close(self) -> None:
        if self._wire is not None:
            self._selector.unregister(self._wire.socket)
            self._wire.close()
        self._wire, self._greeted, self._awaits_room, self._answer_due = None, False, False, inf

    def _connect(self, now: float) -> None:
        if now >= self._dial_at:
            self._dial_at = inf
            # Looking up a name can block for long, and limits must be enforced meanwhile.
            try:
                threading.Thread(target=self._dial, daemon=True).start()
            except RuntimeError as error:  # No more threads are allowed for now.
                raise ConnectionError(str(error)) from error
        elif not self._dialled.empty():
            outcome = self._dialled.get()
            if isinstance(outcome, ssl.SSLCertVerificationError) and self._terms is None:
                raise UnreachableError(
                    f"The certificate of the controller at {self._address.url} is not trusted: "
                    f"{outcome.verify_message}. Set SLOTWISE_AUTHORITY, and dial a name that it covers."
                )
            if isinstance(outcome, Exception):
                raise outcome
            self._wire = outcome
            self._selector.register(outcome.socket, selectors.EVENT_READ, self._exchange)
            self._send(outcome, replace(self._agent.hello(), trouble=self.trouble if self._terms else ""))

    def _dial(self) -> None:
        try:
            self._dialled.put(Wire.dial(self._address))
        except (OSError, SlotwiseError) as error:
            self._dialled.put(error)
        except Exception as error:
            self._dialled.put(ConnectionError(str(error)))
        self._wake()

    def _send(self, wire: Wire, message: msgspec.Struct) -> None:
        wire.send(msgpack.encode(message))
        self._answer_due = min(self._answer_due, time.monotonic() + self._patience())
        self._await_room(wire)

    def _await_room(self, wire: Wire) -> None:
        if self._awaits_room != bool(wire.backlog):
            self._awaits_room = not self._awaits_room
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._awaits_room else 0)
            self._selector.modify(wire.socket, events, self._exchange)

    def _exchange(self) -> None:
        if (wire := self._wire) is None:
            return
        try:
            for message in wire.receive():
                self._answer_due = inf
                if self._greeted:
                    self._agent.obey(_ORDERS.decode(message))
                    self._pause = SHORTEST_PAUSE
                else:
                    self._greet(message)
            if wire.backlog:
                # A slow link is not a dead one, so long as a large report is still moving.
                due = time.monotonic() + self._patience()
                self._answer_due = due if wire.flush() else min(self._answer_due, due)
            self._await_room(wire)
        except (OSError, msgspec.DecodeError) as error:
            self._drop(error)

    def _greet(self, message: bytes) -> None:
        greeting, url = msgpack.decode(message, type=Greeting), self._address.url
        if greeting.refusal:
            raise UnreachableError(f"The controller at {url} refused this worker: {greeting.refusal}")
        if greeting.protocol != PROTOCOL:
            raise UnreachableError(
                f"The controller at {url} is slotwise {greeting.version} (protocol {greeting.protocol}), "
                f"but this worker is {self._agent.hello().version} (protocol {PROTOCOL}). "
                "Install the same version on both."
            )
        self._terms = msgpack.decode(message, type=Welcome)
        self._greeted, self._give_up_at = True, inf
        self._agent.welcomed(self._terms)
        say(f"Connected to {url} as worker {self._terms.worker}.")

    def _patience(self) -> float:
        """Returns the seconds of silence that mean a dead link: few enough to redial within the lease."""
        if self._terms is None:
            return DIAL_TIMEOUT
        return min(max(3 * self._terms.heartbeat, DIAL_TIMEOUT), self._terms.lease / 3)

    def _drop(self, error: Exception) -> None:
        self.trouble = getattr(error, "strerror", None) or str(error)
        if self._greeted and self._agent.departure is None:
            say(f"Lost the controller: {self.trouble}. Dialling again.")
        self.close()
        self._agent.disconnected()
        self._dial_at = time.monotonic() + self._pause * random.uniform(0.5, 1)
        self._pause = min(self._pause * 1.5, LONGEST_PAUSE, self._terms.lease / 10 if self._terms else inf)


def say(message: str) -> None:
    # A closed terminal or a full disk is no reason to drop the tasks.
    with suppress(OSError):
        print(message, file=sys.stderr, flush=True)
