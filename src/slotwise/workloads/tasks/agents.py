"""The controller's side of the agents' protocol: greetings, reports, leases and losses."""

import hashlib
import math
from dataclasses import replace

import structlog

from slotwise.model.calls import RESULT_STREAM
from slotwise.model.jobs import Ending
from slotwise.model.messages import PROTOCOL, Greeting, Hello, Orders, Output, Report, Result, Welcome
from slotwise.model.resources import Resources
from slotwise.model.tasks import MEMORY_KILL_STATUS, Cause, Outcome
from slotwise.model.units import clipped
from slotwise.model.version import VERSION
from slotwise.scheduling.entries import Entry
from slotwise.scheduling.escalation import cause_of
from slotwise.workloads.tasks.dispatcher import Dispatcher
from slotwise.workloads.tasks.lifetimes import expiry
from slotwise.workloads.tasks.sessions import Link, Session

log = structlog.get_logger()

_LONGEST_HEARTBEAT = 5  # Seconds. An idle agent then costs next to nothing.
SILENCE = 3 * _LONGEST_HEARTBEAT
"""Seconds after which an agent is taken to be cut off: it gets no work, and its room does not count."""
_MANY_RECONNECTS, _RECONNECT_SECONDS = 5, 120  # More than a restart or two of the controller explains.
_TRIES_FOR_ROOM = 3  # With the delays after overload, about five seconds.
_MOST_WARNINGS = 20  # A screenful.
_TOLERATED_SKEW = 2.0  # Seconds. Less may be only the greeting's way here.


class Agents:
    """Handles agents' messages, which take effect at the next flush. Private methods need the lock."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._lock = dispatcher, dispatcher.store.lock
        self._scheduler, self._roster, self._clock = dispatcher.scheduler, dispatcher.roster, dispatcher.clock
        self.barred: dict[str, set[str]] = {}
        """By pool: jobs that are being stopped, or whose worker was given up. None may bring a worker."""
        self.environments: dict[str, dict[bytes, bytes]] = {}
        """These are the new environments of the workers that a resumed run has taken over, by worker."""
        self._reconnect_warnings: dict[str, tuple[float, str]] = {}
        """These are when each worker last reconnected and the warning about it, by worker."""

    def greet(self, hello: Hello, link: Link) -> tuple[Session | None, Greeting | None]:
        """Returns the agent's session and the reply. With no reply, the agent is cut off and dials again."""
        with self._lock:
            return (None, None) if self._dispatcher.stood_down else self._greet(hello, link)

    def receive(self, session: Session, report: Report) -> None:
        with self._lock:
            self._receive(session, report)

    def _greet(self, hello: Hello, link: Link) -> tuple[Session | None, Greeting]:
        dispatcher, now = self._dispatcher, self._clock.time()
        settings = dispatcher.settings
        identity = hashlib.sha256(hello.identity.encode()).hexdigest()
        roster = self._roster.pools.get(hello.pool)
        if roster and (member := roster.members.get(identity)):
            session = dispatcher.sessions[member.id]
        elif problem := self._refusal(hello, identity):
            return None, Greeting(PROTOCOL, VERSION, problem)
        else:
            session = self._join(hello, identity, now)
        if session.link:
            session.link.close()
        self._note_greeting(session, hello)
        session.link, session.heard_at = link, self._clock.monotonic()
        session.skew = now - hello.clock if abs(now - hello.clock) > _TOLERATED_SKEW else 0
        # An agent that missed this greeting may still hold a longer lease from an earlier one.
        lease = settings.controller.lease
        self._roster.note_lease(session.member, max(lease, session.member.lease))
        self._scheduler.set_open(session.member.id, session.member.closed is None)
        welcome = Welcome(
            PROTOCOL,
            VERSION,
            worker=session.member.id,
            lease=lease,
            heartbeat=_heartbeat(lease),
            output_limit=settings.records.output_per_task,
            size=session.member.size,
            environment=self.environments.get(session.member.id),
        )
        return session, welcome

    def disconnected(self, session: Session, link: Link) -> None:
        with self._lock:
            if session.link is link:
                session.link = None
                if session.member.id in self._dispatcher.sessions:
                    self._scheduler.set_open(session.member.id, False)

    def _receive(self, session: Session, report: Report) -> None:
        dispatcher, holds = self._dispatcher, session.holds
        if session.member.id not in dispatcher.sessions:
            return
        dispatcher.awaiting_orders[session] = None
        if report.number <= session.heard:
            return
        session.heard, session.heard_at = report.number, self._clock.monotonic()
        for start in report.starts:
            if (entry := holds.get(start.key)) and entry.started is None:
                dispatcher.start(session, entry, start.time + session.skew)
        for grown in report.grown:
            entry = holds.get(grown.key)
            if (
                entry
                and entry.started is not None
                and entry.given
                and grown.memory > (entry.given.memory or 0)
            ):
                dispatcher.grow(entry, grown.memory)
        for saving in report.saving:
            if entry := holds.get(saving.key):
                dispatcher.saving(entry, saving.mark)
        for piece in report.output:
            if (entry := holds.get(piece.key)) and entry.started is not None:
                self._store_output(session, entry, piece)
        for result in report.results:
            if (entry := holds.get(result.key)) and entry.started is not None:
                outcome, when = self._outcome(result), entry.started + result.run_time
                if result.key in session.lost_results:
                    session.lost_results.remove(result.key)
                    outcome = _without_result(outcome, entry)
                dispatcher.end(session, result.key, self._cut_off(session, entry, outcome, when), when)
        holding, now = set(report.holding), self._clock.time()
        for key in [key for key in holds if key <= report.seen and key not in holding]:
            lost = Outcome(Cause.LOST, evidence="its agent no longer knows of it")
            dispatcher.end(session, key, None if holds[key].started is None else lost, now)
        dispatcher.carry_out()
        if report.leaving:
            self.lose(session, "its agent was told to stop", Ending.PREEMPTED)

    def pools(self) -> dict[str, str]:
        """Returns each worker's pool."""
        with self._lock:
            return {id: session.member.pool for id, session in self._dispatcher.sessions.items()}

    def close(self, worker: str) -> None:
        """Give the worker no new task, for good."""
        with self._lock:
            self._roster.close(self._dispatcher.sessions[worker].member, self._clock.time())
            self._scheduler.set_open(worker, False)

    def dismiss_all(self) -> None:
        with self._lock:
            for session in list(self._dispatcher.sessions.values()):
                self.dismiss(session, "released")

    def assume_connected(self, overload_limit: int | None) -> None:
        """For `plan`: take the agents to be connected, as they are to the service, and its limit to hold."""
        with self._lock:
            self._scheduler.placement.throttle.limit = overload_limit
            for id, session in self._dispatcher.sessions.items():
                self._scheduler.set_open(id, session.member.closed is None)

    def expire_leases(self) -> None:
        if self._dispatcher.stood_down:
            # The agents are silent only here.
            return
        self._dispatcher.watch_clock()
        now = self._clock.monotonic()
        for session in list(self._dispatcher.sessions.values()):
            lease = session.member.lease
            # The margin is the time that the agent, or its keeper, may take to end the tasks.
            if now - session.heard_at > lease + min(3 + lease / 10, 30):
                self.lose(session, "its lease ran out", None)
            elif session.link and now - session.heard_at > SILENCE:
                session.link.close()
                self.disconnected(session, session.link)

    def lose(self, session: Session, why: str, ending: Ending | None) -> None:
        """Ends a lost worker's attempts and forgets it. `ending` is the provider's reason, if it gave one."""
        dispatcher, member, now = self._dispatcher, session.member, self._clock.time()
        worker = self._scheduler.fleet.workers[member.id]
        self._scheduler.set_open(member.id, False)
        expired = member.expires is not None and now >= member.expires
        crashed = not expired and ending not in (Ending.PREEMPTED, Ending.EXPIRED)
        if ending is Ending.MEMORY and len(session.holds) == 1:
            outcome = Outcome(Cause.MEMORY, MEMORY_KILL_STATUS, evidence=why)
        else:
            outcome = Outcome(Cause.LOST, evidence=f"{member.id} was lost: {why}", crashed=crashed)
        unsent = {assignment.key for assignment, _ in session.unsent}
        running = worker.running
        # Only what was heard counts: a worker may have died long before its end was noticed.
        heard = now - (self._clock.monotonic() - session.heard_at) if session.heard else -math.inf
        for position, (key, entry) in enumerate(list(session.holds.items())):
            # Before its start is reported, a task can kill its worker, and must not do so for ever;
            # and a supervisor can submit tasks, which only a later attempt gets back.
            may_have_acted = (crashed and position < running) or entry.request.supervisor
            if entry.started is None and may_have_acted and key not in unsent:
                dispatcher.start(session, entry, session.assigned_at)
            own = None if entry.started is None else self._cut_off(session, entry, outcome, heard)
            dispatcher.end(session, key, own, now)
        dispatcher.carry_out()
        if member.job:
            self.barred.setdefault(member.pool, set()).add(member.job)
        if member.closed is None or running:
            log.warning("worker lost", worker=member.id, reason=why)
            self.dismiss(session, why)
        else:
            self.dismiss(session, "released")

    def dismiss(self, session: Session, why: str) -> None:
        """Forget a worker that holds no task."""
        self._scheduler.remove_worker(session.member.id)
        self._roster.stop(session.member, why, self._clock.time())
        del self._dispatcher.sessions[session.member.id]
        self._reconnect_warnings.pop(session.member.id, None)
        session.unsent.clear()
        if session.link:
            session.link.send(Orders(session.heard, session.heard, 0, leave=True))
            session.link.close()
            session.link = None

    def warnings(self) -> list[str]:
        since = self._clock.monotonic() - _RECONNECT_SECONDS
        return [warning for when, warning in self._reconnect_warnings.values() if when > since][
            :_MOST_WARNINGS
        ]

    def _store_output(self, session: Session, entry: Entry, piece: Output) -> None:
        dispatcher, size = self._dispatcher, len(piece.data)
        if (place := (piece.key, piece.stream, piece.offset, size)) in session.unstored:
            return
        if size and not dispatcher.disk.admits_output(size):
            self._store_output(session, entry, Output(piece.key, piece.stream, piece.offset + size, b""))
            return
        if piece.stream == RESULT_STREAM and not size:
            session.lost_results.add(piece.key)
            # The call is tried again, and may then find the room that ended calls' arguments still take.
            dispatcher.objects.hurry()
        session.unstored.add(place)
        limit = dispatcher.settings.records.output_per_task
        dispatcher.ledger.output(entry, piece.stream, piece.offset, piece.data, limit)

    def _note_greeting(self, session: Session, hello: Hello) -> None:
        now, id = self._clock.monotonic(), session.member.id
        session.greetings = [*session.greetings[1 - _MANY_RECONNECTS :], now]
        if len(session.greetings) == _MANY_RECONNECTS and session.greetings[0] > now - _RECONNECT_SECONDS:
            problem = clipped(hello.trouble, 200) or "see its log"
            if self._reconnect_warnings.get(id, (-math.inf,))[0] < now - _RECONNECT_SECONDS:
                log.warning("a worker keeps reconnecting", worker=id, problem=problem)
            self._reconnect_warnings[id] = now, f"Worker {id} keeps reconnecting: {problem}"

    def _refusal(self, hello: Hello, identity: str) -> str:
        pools = self._dispatcher.settings.task_pools
        if hello.pool not in pools:
            return f'the controller has no task pool "{hello.pool}". It has: {", ".join(pools) or "none"}'
        if self._roster.has_known(identity) or hello.job in self.barred.get(hello.pool, ()):
            return "the controller has released this worker, or given it up as lost"
        if hello.job in self._roster.pools[hello.pool].by_job:
            return f"job {hello.job} has a worker already. Run one agent in a job"
        return "a worker needs some CPU" if hello.size.millicpus <= 0 else ""

    def _join(self, hello: Hello, identity: str, now: float) -> Session:
        lifetime = self._dispatcher.settings.pools[hello.pool].lifetime
        size, expires = Resources(*hello.size[:4]), None
        if lifetime is not None:
            started = self._roster.pools[hello.pool].job_starts.get(hello.job or "", now)
            expires, usable = expiry(lifetime, started, now)
            size = size._replace(time=usable)
        member = self._roster.join(hello.pool, identity, hello.job, hello.host, size, now, expires)
        log.info("worker ready", worker=member.id, size=str(size))
        return self._dispatcher.admit(member)

    def _cut_off(self, session: Session, entry: Entry, outcome: Outcome, alive_at: float) -> Outcome:
        """Adds how long the attempt had run, if it was lost to the end of its worker's lifetime."""
        member = session.member
        if outcome.cause is not Cause.LOST or member.expires is None or entry.started is None:
            return outcome
        has_lasted = alive_at >= member.expires - _heartbeat(member.lease)
        return replace(outcome, outlasted=max(0, alive_at - entry.started)) if has_lasted else outcome

    def _outcome(self, result: Result) -> Outcome:
        cause, evidence = result.cause, result.evidence
        if cause is None and (cause := cause_of(result.exit_status, self._dispatcher.settings.scheduler)):
            evidence = evidence or f"exit status {result.exit_status}"
        if is_self_limited := cause is Cause.EXIT and bool(result.memory_line):
            cause, evidence = Cause.MEMORY, f"it wrote: {result.memory_line}"
        return Outcome(
            cause,
            result.exit_status,
            result.run_time,
            result.peak_memory,
            result.cpu_time,
            evidence,
            stamps=result.stamps,
            outputs=result.outputs,
            aside=result.aside,
            raised=result.raised,
            gave_way=result.gave_way,
            is_self_limited=is_self_limited,
        )


def _without_result(outcome: Outcome, entry: Entry) -> Outcome:
    """Returns the outcome of a call whose result a full disk has cut. It is tried again a few times."""
    cause = Cause.OVERLOAD if entry.progress.overloads < _TRIES_FOR_ROOM else Cause.EXIT
    return (
        outcome if outcome.cause else replace(outcome, cause=cause, evidence="a full disk had no room for it")
    )


def _heartbeat(lease: float) -> float:
    return min(lease / 5, _LONGEST_HEARTBEAT)
