"""Carries out the scheduler's instructions: records them, commits, and only then tells the agents."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import structlog

from slotwise.config.settings import Settings
from slotwise.model.clock import Clock
from slotwise.model.errors import InputError, SlotwiseError
from slotwise.model.messages import LARGEST_ASSIGNMENT, Assignment
from slotwise.model.plans import Outlook
from slotwise.model.reasons import Reason
from slotwise.model.resources import Resources
from slotwise.model.tasks import Cause, Outcome, Status
from slotwise.model.units import format_size
from slotwise.model.workers import Member
from slotwise.scheduling.entries import Assign, Entry, Finish, Instruction, Kill, Recall, Retry, Unblock
from slotwise.scheduling.escalation import LONGEST_OVERLOAD_DELAY
from slotwise.scheduling.queues import Queue, SimilarQueues
from slotwise.scheduling.run_times import RunTimes
from slotwise.scheduling.scheduler import Scheduler
from slotwise.scheduling.sizing import Sizer
from slotwise.store.batches import delete_unaccepted_batches
from slotwise.store.database import Store, StoreError
from slotwise.store.ledger import Ledger, Restored
from slotwise.store.objects import Objects
from slotwise.store.reserve import DiskReserve
from slotwise.store.roster import Roster
from slotwise.workloads.tasks.file_records import FileRecords, Sent
from slotwise.workloads.tasks.sessions import Session

log = structlog.get_logger()

_SAVE_LEARNED_SECONDS = 5  # What a crash can lose of what was learned.
_WAIT_FOR_INPUTS_SECONDS = 0.1
"""Placement waits this long, so that a task with `inputs` keeps its place but delays no other much."""


class Finished(NamedTuple):
    id: int
    status: Status
    reason: str
    attempts: int


@dataclass(frozen=True, slots=True)
class Dial:
    """How agents reach the controller."""

    local_url: str = ""
    url: str = ""
    token: str = ""
    authority: str = ""


@dataclass(frozen=True, slots=True)
class Hooks:
    """What the tasks need of the process around them. Each function is called with the store's lock held."""

    dial: Dial = Dial()
    on_inputs: Callable[[], None] = lambda: None
    """There is work for `Tasks.measure_inputs`."""
    on_finish: Callable[[Finished], None] | None = None
    task_token: Callable[[int, int], str | None] = lambda task, attempt: None


class Dispatcher:
    """Links the scheduler to the store and the agents. Every method needs the store's lock."""

    def __init__(
        self,
        store: Store,
        roster: Roster,
        clock: Clock,
        folder: Path,
        hooks: Hooks,
        on_demand: Callable[[Iterable[str]], None],
        stood_down: Reason | None,
    ) -> None:
        self.hooks, self._on_demand, self.stood_down = hooks, on_demand, stood_down
        self.store, self.roster, self.clock, self.folder = store, roster, clock, str(folder.absolute())
        self.ledger, self.disk, self.objects = Ledger(store), DiskReserve(store), Objects(store)
        self._files, self._sent = FileRecords(store, self.folder), dict[int, Sent]()
        self.settings = Settings.model_construct()
        self.scheduler = Scheduler(
            Sizer(self.ledger.learned("memory")), RunTimes(self.ledger.learned("run time"))
        )
        self.sessions: dict[str, Session] = {}
        """By worker id."""
        self.awaiting_orders: dict[Session, None] = {}
        """Sessions that have orders coming."""
        self.paused = False
        """While this is set, no task starts."""
        self.only_batch: int | None = None
        """While this is set, no stored task of another batch starts."""
        self.outlooks: dict[Queue | SimilarQueues, Outlook] = {}
        """What the last plan expects to become of the waiting tasks."""
        self.unreadable = ""
        """Why the last task to be assigned could not be read. It waits, and is tried again."""
        self.escalations: Counter[str] = Counter()
        self.unmeasured: set[int] = set()
        """Tasks whose inputs are measured once they are ready."""
        self.measuring: dict[Entry, None] = {}
        """These tasks are ready, and wait only for their inputs to be measured."""
        self._place_from = -math.inf
        self._key_of: dict[Entry, int] = {}
        self._last_key = self._issued = int(store.get("last_key", 0))
        self.last_ending = self.ledger.last_ending
        """This is the number of the latest ending of a task that has been committed."""
        self._new_demand = False
        self._saved = clock.monotonic()
        self._epoch = clock.time() - clock.monotonic()

    def restore(self) -> None:
        """Take up what the store holds. Each agent gets a full lease in which to come back."""
        scheduler, now = self.scheduler, self.clock.time()
        delete_unaccepted_batches(self.store)
        for pool in self.roster.pools.values():
            for member in pool.members.values():
                if member.lease:
                    member.idle_since = member.idle_since or now
                    self.admit(member)
        scheduler.fail_fast = self.ledger.fail_fast_batches()
        entries = self.take_up(self.ledger.unfinished())
        for held in self.ledger.assignments():
            entry, session = scheduler.tasks[held.task], self.sessions[held.worker]
            scheduler.adopt(entry, held.worker, held.given)
            entry.started, session.assigned_at = held.started, held.time
            session.holds[held.key], self._key_of[entry] = entry, held.key
            self._sent[held.key] = self._files.read(entry, self.ledger.order(entry.id), held.key, held.time)
        for entry in entries:
            if self.only_batch and entry.batch != self.only_batch:
                entry.blockers += 1
        self.release([entry for entry in entries if not entry.cancelled])
        for entry in entries:
            if entry.cancelled:
                scheduler.cancel(entry, entry.cancelled)
        self.carry_out()
        self._rewind()

    def refuse_if_stood_down(self) -> None:
        if self.stood_down:
            raise InputError(f"this service takes no tasks, because {self.stood_down}.")

    def take_up(self, tasks: Restored) -> list[Entry]:
        """Link stored tasks to what they await. They are the caller's to `release`."""
        self.scheduler.add(tasks.entries)
        self.unmeasured.update(tasks.unmeasured)
        for entry, awaits in tasks.awaits.items():
            self.scheduler.gates.wait(entry, awaits)
            if not entry.blockers:
                self.ledger.unblocked(entry)
        return tasks.entries

    def watch_clock(self) -> None:
        epoch, self._epoch = self._epoch, self.clock.time() - self.clock.monotonic()
        if self._epoch < epoch - 1:
            self._rewind()

    def admit(self, member: Member) -> Session:
        self.scheduler.add_worker(member)
        session = self.sessions[member.id] = Session(member, self.clock.monotonic())
        return session

    def release(self, entries: list[Entry]) -> None:
        """Queues the tasks that await no other, once their inputs have been measured."""
        for entry in entries if self.unmeasured else ():
            if entry.id in self.unmeasured and not entry.blockers:
                self.unmeasured.remove(entry.id)
                if not self.measuring:
                    self._place_from = self.clock.monotonic() + _WAIT_FOR_INPUTS_SECONDS
                    self.hooks.on_inputs()
                self.measuring[entry], entry.blockers = None, 1
        self.scheduler.release(entries, self.clock.time())
        self._new_demand = True

    def measured(self, sizes: Mapping[Entry, int | None]) -> None:
        for entry in [entry for entry in sizes if entry in self.measuring]:
            del self.measuring[entry]
            entry.input_size, entry.blockers = sizes[entry], 0
            self.ledger.unblocked(entry)
            self.release([entry])
        self._place_from = -math.inf

    def start(self, session: Session, entry: Entry, when: float) -> None:
        self.scheduler.started(entry, when)
        self.ledger.started(entry, session.member.pool, when)

    def grow(self, entry: Entry, memory: int) -> None:
        self.scheduler.grew(entry, memory)
        self.ledger.grew(self._key_of[entry], entry)

    def saving(self, entry: Entry, mark: str) -> None:
        entry.progress = entry.progress._replace(saved=mark)
        self.ledger.progressed(entry)

    def end(self, session: Session, key: int, outcome: Outcome | None, when: float) -> None:
        """Ends an assignment. With no outcome it had not started, and costs the task no attempt."""
        entry, sent = session.holds.pop(key), self._sent.pop(key)
        del self._key_of[entry]
        session.recall.discard(key)
        session.cancel.discard(key)
        self.ledger.unassigned(key)
        if outcome is None:
            self.scheduler.returned(entry, when)
            self._new_demand = True
            return
        before = entry.progress
        aside = self._files.ended(entry, sent, outcome, session.member, self.clock.time())
        self.ledger.ended(entry, outcome, when, aside)
        # `when` follows the agent's clock, which must not put off a retry or a release.
        self.scheduler.ended(entry, outcome, min(when, self.clock.time()))
        if entry.progress is not before and entry.progress[:3] != before[:3]:
            self.escalations["time" if outcome.cause is Cause.TIME else "memory"] += 1
            if entry.progress.millicpus != before.millicpus:
                self.escalations["cpus"] += 1

    def cancel(self, entries: list[Entry], reason: str) -> None:
        # All are marked first, so that a dependent among them ends as cancelled, not skipped.
        for entry in entries:
            entry.cancelled = entry.cancelled or reason
        for entry in entries:
            if entry.worker:
                self.ledger.cancelling(entry)
            self.scheduler.cancel(entry, entry.cancelled)

    def carry_out(self) -> None:
        """Record what the scheduler has decided. Nothing leaves the process before `flush`."""
        now = self.clock.time()
        while instructions := self.scheduler.instructions():
            for instruction in instructions:
                self._carry_out(instruction, now)

    def flush(self) -> None:
        """Place what can be placed, commit it all as one group, and send the orders."""
        self.carry_out()
        waits_for_inputs = self.measuring and self.clock.monotonic() < self._place_from
        if not (self.paused or self.stood_down or self.store.problem or waits_for_inputs):
            self.scheduler.place(self.clock.time())
            self.carry_out()
        if self._last_key != self._issued:
            self.store.put("last_key", self._last_key)
        if self.ledger.last_ending != self.last_ending:
            self.store.put("last_ending", self.ledger.last_ending)
        if self.clock.monotonic() - self._saved >= _SAVE_LEARNED_SECONDS:
            self.save_learned()
        was_stuck = self.store.problem
        try:
            self.store.commit()
            self.disk.committed()
            self._files.committed()
            self._issued, self.last_ending = self._last_key, self.ledger.last_ending
        except StoreError as error:
            if not was_stuck:
                log.error("the store cannot be written", problem=str(error))
        self._send(committed=not self.store.problem)
        if self._new_demand and not self.paused:
            self._new_demand = False
            if self.scheduler.queues:
                self._on_demand(self.scheduler.escalation.pools)

    def save_learned(self) -> None:
        self._saved = self.clock.monotonic()
        self.ledger.learn("memory", self.scheduler.escalation.sizer.changed(), self.clock.time())
        self.ledger.learn("run time", self.scheduler.run_times.changed(), self.clock.time())

    def _rewind(self) -> None:
        """Let nothing wait for a clock that was set back to catch up."""
        scheduler, now = self.scheduler, self.clock.time()
        for member in (session.member for session in self.sessions.values()):
            member.idle_since = member.idle_since and min(member.idle_since, now)
        scheduler.delayed.clear()
        for entry in [entry for entry in scheduler.tasks.values() if entry.not_before]:
            if entry.worker or scheduler.queues.of(entry):
                entry.not_before = 0
            else:
                latest = now + max(entry.request.retry_delay, LONGEST_OVERLOAD_DELAY)
                entry.not_before = min(entry.not_before, latest)
                scheduler.release([entry], now)

    def _send(self, *, committed: bool) -> None:
        for session in self.awaiting_orders:
            for orders in session.orders(self._issued, committed=committed):
                if session.link:
                    session.link.send(orders)
        self.awaiting_orders = {session: None for session in self.awaiting_orders if session.unsent}

    def _carry_out(self, instruction: Instruction, now: float) -> None:
        entry = instruction.entry
        match instruction:
            case Assign(_, worker, given):
                self._assign(entry, self.sessions[worker], given, now)
            case Finish(_, status, reason, blamed):
                self.ledger.finished(entry, status, reason, now, blamed)
                self.unmeasured.discard(entry.id)
                self.measuring.pop(entry, None)
                if on_finish := self.hooks.on_finish:
                    on_finish(Finished(entry.id, status, reason, entry.attempts))
                if status is Status.FAILED and entry.batch in self.scheduler.fail_fast:
                    self.scheduler.fail_fast.remove(entry.batch)
                    rest = [other for other in self.scheduler.tasks.values() if other.batch == entry.batch]
                    self.cancel(
                        rest, f"task {entry.id} failed, and its batch was to stop at the first failure"
                    )
            case Unblock():
                self.ledger.unblocked(entry)
                self.release([entry])
            case Retry(_, reason):
                self.ledger.retried(entry, reason, now)
                log.info("retrying", task=entry.id, name=entry.request.kind, reason=reason)
                self._new_demand = True
            case Recall() | Kill() if entry.worker:
                session = self.sessions[entry.worker]
                (session.cancel if isinstance(instruction, Kill) else session.recall).add(self._key_of[entry])
                self.awaiting_orders[session] = None

    def _assign(self, entry: Entry, session: Session, given: Resources, now: float) -> None:
        key = self._last_key + 1
        try:
            sent = self._files.read(entry, self.ledger.order(entry.id), key, now)
            command, files, self.unreadable = sent.order.command, self._files.for_agent(entry, sent), ""
        except SlotwiseError as error:
            if not self.unreadable:
                log.error("a task cannot be read", task=entry.id, problem=str(error))
            self.unreadable = str(error)
            self.scheduler.returned(entry, now)
            return
        environment = self.objects.environment(sent.order.environment) if sent.order.environment else {}
        if environment is None:
            self.scheduler.returned(entry, now)
            self.scheduler.fail(entry, "its caller's environment is no longer kept; submit it again")
            return
        attempt = entry.attempts + 1
        token = self.hooks.task_token(entry.id, attempt) if entry.request.supervisor or command.call else None
        assignment = Assignment(
            key=key,
            task=entry.id,
            attempt=attempt,
            given=given,
            command=command.for_agent(),
            token=token,
            files=files,
            growth=self.scheduler.escalation.growth(entry.request),
            grace=entry.request.grace,
            memory_messages=self.settings.scheduler.memory_messages,
            environment=environment,
        )
        if (weight := assignment.weight) > LARGEST_ASSIGNMENT:
            self.scheduler.returned(entry, now)
            self.scheduler.fail(
                entry,
                f"its command, environment and paths come to {format_size(weight)}, past the limit of "
                f"{format_size(LARGEST_ASSIGNMENT)}; put them in a file, or use patterns",
            )
            return
        self._last_key, self._sent[key] = key, sent
        self._files.assigned(sent)
        session.holds[key], session.assigned_at, self._key_of[entry] = entry, now, key
        self.ledger.assigned(key, entry.id, session.member.id, given, now)
        session.unsent.append((assignment, weight))
        self.awaiting_orders[session] = None
