"""The agent's side of the protocol: orders in, reports out. It does no I/O, and time is an argument."""

import io
from collections import OrderedDict, deque
from collections.abc import Mapping
from enum import Enum, auto
from math import inf
from typing import Protocol

from msgspec.structs import replace

from slotwise.agent.outbox import Outbox
from slotwise.agent.output import Storage
from slotwise.agent.room import Room
from slotwise.model.clock import Clock
from slotwise.model.messages import (
    QUEUE_PATIENCE,
    Assignment,
    Grown,
    Hello,
    Orders,
    Report,
    Result,
    Saving,
    Start,
    Welcome,
)
from slotwise.model.tasks import GRACE, Cause

REPORT_DELAY = 0.1
"""Seconds that news may wait for more news while the queue is well stocked."""
LEAVE_TIMEOUT = 3
"""Seconds past its tasks' grace that an agent told to stop may take to have their ends acknowledged."""
SIGTERM_HOLD = 0.5
"""Seconds for which a death by SIGTERM is held back, in case the agent's own SIGTERM follows."""

_TERMINATED = 128 + 15  # The status after SIGTERM.
_STOPPED = "the worker was told to stop"
LAPSED = "the worker's lease ran out"


class Runner(Protocol):
    """Runs attempts. Its driver answers each `start` with one `Agent.ended`, never from inside a call."""

    @property
    def is_short(self) -> bool:
        """Says whether it lacks the means to start another attempt, however much room there is."""

    def start(self, assignment: Assignment) -> None: ...

    def stop(self, key: int, cause: Cause, evidence: str, grace: float) -> None:
        """Ends the attempt within `grace` seconds. Unless it had ended, its cause is the first one given."""

    def allow(self, key: int, memory: int) -> None:
        """Raises the size past which `Agent.outgrew` is to be called for the attempt."""

    def guard(self, until: float) -> None:
        """Lets no attempt outlive this monotonic time, even if the agent is frozen."""

    def inherit(self, environment: dict[bytes, bytes]) -> None:
        """Starts later attempts from this environment."""


class Departure(Enum):
    DISMISSED = auto()
    STOPPED = auto()
    ABANDONED = auto()
    """The controller was silent for two leases."""


class Agent:
    """The protocol's state. After each event and by `next_wake`, call `advance` and send its `report`."""

    def __init__(self, clock: Clock, runner: Runner, hello: Hello, storage: Storage = io.BytesIO) -> None:
        self.departure: Departure | None = None
        """Why the agent leaves. Once it is set, the process should exit."""
        self._clock, self._runner, self._hello = clock, runner, hello
        self._outbox = Outbox(storage)
        self._terms: Welcome | None = None
        self._connected = self._may_have_missed = False

        self._room = Room(hello.size)
        self._queue: OrderedDict[int, tuple[float, Assignment]] = OrderedDict()
        self._stocked = 0
        self._running = self._room.running
        self._gave_way: set[int] = set()
        self._doomed: dict[int, str] = {}
        """Attempts that are being stopped as lost, each with the evidence."""
        self._held_back: deque[tuple[float, Result]] = deque()
        """Results that wait out `SIGTERM_HOLD`, each with until when."""

        self._seen = self._number = 0
        self._unheard: deque[tuple[int, float]] = deque()
        self._news_due = self._heartbeat_due = inf

        self._leased = False
        self._lease_end = -inf
        self._leave_at = inf
        self._stopping = self._said_leaving = False

    def hello(self) -> Hello:
        return replace(self._hello, clock=self._clock.time())

    def welcomed(self, welcome: Welcome) -> None:
        now = self._clock.monotonic()
        if self._terms is None and not self._stopping:
            self._leave_at = now + 2 * welcome.lease
        self._terms, self._connected, self._may_have_missed = welcome, True, True
        if welcome.size:
            self._room.resize(welcome.size)
        if welcome.environment is not None:
            self._runner.inherit(welcome.environment)
        self._outbox.limit = welcome.output_limit
        self._heartbeat_due = now

    def disconnected(self) -> None:
        self._connected = False

    def obey(self, orders: Orders) -> None:
        now = self._clock.monotonic()
        self._check_lease(now)
        self._renew_lease(orders.heard, now)
        self._outbox.forget(orders.stored)
        self._take(orders, now)
        for key in (*orders.recall, *orders.cancel):
            if self._queue.pop(key, None):
                self._tell(now)
        for key in orders.cancel:
            if key in self._running:
                self._runner.stop(key, Cause.CANCELLED, "", self._running[key].assignment.grace)
        if orders.leave:
            self.departure = Departure.DISMISSED

    def wrote(self, key: int, stream: int, data: bytes) -> None:
        self._outbox.add_output(key, stream, data)

    def saving(self, saving: Saving) -> None:
        self._outbox.add_note(saving)
        self._tell(self._clock.monotonic())

    def outgrew(self, used: Mapping[int, int]) -> None:
        """Grows or stops the attempts that use more memory than they have, and reports it afterwards."""
        now = self._clock.monotonic()
        for key in sorted(used, key=lambda key: -self._running[key].work(now)):
            asker = self._running[key]
            if used[key] <= (asker.given.memory or inf) or asker.is_killed:
                continue
            grant = self._room.grow(key, used, now)
            for victim, evidence in grant.victims.items():
                self._runner.stop(victim, Cause.MEMORY, evidence, grace=0)
                self._running[victim].is_killed = True
                if used[victim] <= (self._running[victim].given.memory or inf):
                    self._gave_way.add(victim)
            if grant.memory:
                self._runner.allow(key, grant.memory)
                self._outbox.add_note(Grown(key, grant.memory))
                self._tell(now)

    def ended(self, result: Result) -> None:
        """Takes the result of an attempt whose processes are gone, and whose output `wrote` has had."""
        now = self._clock.monotonic()
        self._check_lease(now)
        # One that saves its progress on SIGTERM may then exit with any status. `FileRunner` sees to 0.
        may_have_saved = self._room.release(result.key).assignment.is_restartable
        if result.key in self._gave_way:
            self._gave_way.remove(result.key)
            result = replace(result, gave_way=result.cause is Cause.MEMORY)
        doom = self._doomed.pop(result.key, None)
        if result.cause is None and result.exit_status != 0:
            if doom:
                # The keeper, or whoever signalled the whole job, got there first.
                result = replace(result, cause=Cause.LOST, evidence=doom)
            elif result.exit_status == _TERMINATED or may_have_saved:
                self._held_back.append((now + SIGTERM_HOLD, result))
                return
        self._outbox.add_result(result)
        self._tell(now + REPORT_DELAY)

    def stop(self) -> None:
        """Gives up all work, tells the controller so, and leaves."""
        if self._stopping:
            return
        self._stopping = True
        grace = max((each.assignment.grace for each in self._running.values()), default=GRACE)
        self._leave_at = self._clock.monotonic() + grace + LEAVE_TIMEOUT
        self._lose_tasks(_STOPPED, at_once=False)
        while self._held_back:
            _, result = self._held_back.popleft()
            self._outbox.add_result(replace(result, cause=Cause.LOST, evidence=_STOPPED))

    def advance(self) -> None:
        """Does what time and free room call for."""
        now = self._clock.monotonic()
        self._check_lease(now)
        while self._held_back and self._held_back[0][0] <= now:
            self._outbox.add_result(self._held_back.popleft()[1])
            self._tell(now)
        if self.departure is not None:
            return
        self._start_queued(now)
        if now >= self._leave_at or self._has_said_all():
            self.departure = Departure.STOPPED if self._stopping else Departure.ABANDONED

    def report(self) -> Report | None:
        """Returns the report to send now, if one is due."""
        now = self._clock.monotonic()
        if self._terms is None or now < self._report_due():
            return None
        self._number += 1
        self._unheard.append((self._number, now))
        self._news_due, self._heartbeat_due = inf, now + self._terms.heartbeat
        news = self._outbox.load(self._number, now)
        self._said_leaving = self._is_wound_up()
        held_back = (result.key for _, result in self._held_back)
        holding = (*self._outbox.ended(), *held_back, *self._running, *self._queue)
        return replace(news, seen=self._seen, holding=holding, leaving=self._said_leaving)

    def next_wake(self, *, reporting: bool = True) -> float:
        """Returns the monotonic time at which there is something to do even if nothing happens."""
        return min(
            self._report_due() if reporting else inf,
            self._lease_end if self._leased else inf,
            next(iter(self._queue.values()))[0] if self._queue else inf,
            self._held_back[0][0] if self._held_back else inf,
            self._leave_at,
        )

    def _tell(self, by: float) -> None:
        self._news_due = min(self._news_due, by)

    def _report_due(self) -> float:
        if not self._connected:
            return inf
        if self._is_wound_up() and not self._said_leaving:
            return -inf
        if self._unheard or self._outbox.awaits_storing:
            return self._heartbeat_due
        # Asking for more at half stock lets the answer arrive before the queue runs dry.
        if self._news_due < inf and len(self._queue) <= max(len(self._running), self._stocked // 2):
            return -inf
        return min(self._news_due, self._outbox.output_due(), self._heartbeat_due)

    def _take(self, orders: Orders, now: float) -> None:
        fresh = sorted((each for each in orders.assign if each.key > self._seen), key=lambda each: each.key)
        seen = max(self._seen, orders.issued, fresh[-1].key if fresh else 0)
        # Orders that find the lease over and do not renew it are old: their tasks may be elsewhere by now.
        lapsed = not self._leased and self._lease_end > -inf
        taken = [] if lapsed or self._stopping else fresh
        for assignment in taken:
            self._queue[assignment.key] = (now + QUEUE_PATIENCE, assignment)
        if taken:
            self._stocked = len(self._queue)
        # Within one connection nothing is lost, and the keys skipped are other workers'. Reporting those
        # would keep every agent of a busy cluster talking without pause.
        if len(taken) < len(fresh) or (self._may_have_missed and seen - self._seen > len(taken)):
            self._tell(now + REPORT_DELAY)
        self._seen, self._may_have_missed = seen, False

    def _start_queued(self, now: float) -> None:
        while self._queue:
            patience_end, assignment = next(iter(self._queue.values()))
            if now < patience_end:
                if not (self._leased and self._room.fits(assignment.given)) or self._runner.is_short:
                    return
                self._room.take(assignment, now)
                self._outbox.add_note(Start(assignment.key, self._clock.time()))
                self._runner.start(assignment)
            del self._queue[assignment.key]
            self._tell(now + REPORT_DELAY)
            # Starting takes time, and the process may have been frozen in it.
            now = self._clock.monotonic()
            self._check_lease(now)

    def _renew_lease(self, heard: int, now: float) -> None:
        sent = None
        while self._unheard and self._unheard[0][0] <= heard:
            sent = self._unheard.popleft()[1]
        if sent is None or self._terms is None:
            return
        lease = self._terms.lease
        # Ending a little early leaves time for the killing before the controller's count ends.
        self._lease_end = sent + lease - min(lease / 10, 1)
        if not self._stopping:
            self._leave_at = sent + 2 * lease
        self._leased = self._leased or now < self._lease_end
        self._runner.guard(self._lease_end)
        self._check_lease(now)

    def _check_lease(self, now: float) -> None:
        if self._leased and now >= self._lease_end:
            self._leased = False
            self._lose_tasks(LAPSED, at_once=True)
            self._tell(now)

    def _lose_tasks(self, evidence: str, *, at_once: bool) -> None:
        self._queue.clear()
        for key, running in self._running.items():
            grace = 0 if at_once else running.assignment.grace
            self._runner.stop(key, Cause.LOST, self._doomed.setdefault(key, evidence), grace)

    def _is_wound_up(self) -> bool:
        return self._stopping and not self._running and not self._outbox.has_unsent_output

    def _has_said_all(self) -> bool:
        if not self._is_wound_up() or not self._outbox.is_empty:
            return False
        return not self._connected or (self._said_leaving and not self._unheard)
