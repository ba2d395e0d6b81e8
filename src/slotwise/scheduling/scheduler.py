"""The life of every unfinished task. Stimuli come in as calls, and instructions go out in a list."""

import heapq
from collections import Counter, deque
from collections.abc import Iterable, Sequence

from slotwise.config.settings import SchedulerSettings
from slotwise.model.resources import Resources
from slotwise.model.tasks import Blame, Cause, Outcome, Request, Status
from slotwise.model.workers import Member
from slotwise.scheduling.capacity import Pools, misfit
from slotwise.scheduling.entries import Entry, Finish, Instruction, Kill, Retry, Unblock
from slotwise.scheduling.escalation import Escalation, declared_memory
from slotwise.scheduling.fleet import Worker
from slotwise.scheduling.gates import Gates, add
from slotwise.scheduling.placement import Placement
from slotwise.scheduling.run_times import RunTimes
from slotwise.scheduling.sizing import Sizer


class Scheduler:
    def __init__(self, sizer: Sizer | None = None, run_times: RunTimes | None = None) -> None:
        self.tasks: dict[int, Entry] = {}
        self.gates = Gates(self.tasks)
        self.run_times = run_times or RunTimes()
        self.escalation = Escalation(SchedulerSettings(), {}, sizer or Sizer())
        self._out: list[Instruction] = []
        self.placement = Placement(self.escalation, self.run_times, self._out)
        self.fleet, self.queues = self.placement.fleet, self.placement.queues
        self.held = 0
        self.due: Counter[Request] = Counter()
        """The unfinished tasks that are not held."""
        self.fail_fast: set[int] = set()
        """Batches whose tasks are never queued at an agent, so that none starts after one has failed."""
        self.delayed: list[tuple[float, int]] = []
        self._just_succeeded: dict[Worker, None] = {}
        """Workers on which a task has succeeded since the last placement."""
        self._children: Counter[int] = Counter()
        """Unfinished tasks, by their supervisor."""
        self._learned: dict[str, None] = {}
        """The kinds whose memory the sizer has learned about since the last placement."""
        self._cold_changes = 0
        self._last_suspect = 0
        """Tasks up to this id start one by one: one of them may have killed the worker it was queued on."""

    def configure(self, settings: SchedulerSettings, pools: Pools, period: float) -> None:
        self.placement.throttle.period = period
        if (settings, pools) != (self.escalation.settings, self.escalation.pools):
            self.escalation.settings, self.escalation.pools = settings, pools
            self.queues.reconfigured()
            self.placement.recall(self.fleet.queueing)

    def expect_workers(self, pools: frozenset[str]) -> None:
        """Notes the pools that have a worker booting, or can start one."""
        if pools != self.placement.growing:
            self.placement.growing = pools
            self.placement.drop_reservation()

    def add_worker(self, member: Member) -> None:
        """Adds a worker, which takes no work until it is opened."""
        self.fleet.workers[member.id] = Worker(member, member.size)

    def set_open(self, worker: str, is_open: bool) -> None:
        self.fleet.set_open(self.fleet.workers[worker], is_open)
        if not is_open:
            self.placement.recall([self.fleet.workers[worker]])

    def remove_worker(self, worker: str) -> None:
        """Removes a worker whose tasks have all ended or been returned."""
        self.fleet.set_open(self.fleet.workers[worker], False)
        del self.fleet.workers[worker]

    def add(self, entries: Sequence[Entry]) -> None:
        """Adds tasks, which go nowhere until they are released or adopted."""
        for entry in entries:
            self.tasks[entry.id] = entry
            if entry.parent is not None:
                self._children[entry.parent] += 1
            if entry.member_of:
                self.gates.join(entry)
        due = [entry.request for entry in entries if entry.priority >= 1]
        self.due.update(due)
        self.held += len(entries) - len(due)

    def has(self, entry: Entry) -> bool:
        """Returns whether the entry is unfinished. After a `retry`, another entry has its id."""
        return self.tasks.get(entry.id) is entry

    def release(self, entries: Iterable[Entry], now: float) -> None:
        """Let tasks wait for room, once their dependencies allow."""
        ready = []
        for entry in entries:
            if entry.blockers or entry.priority < 1 or entry.worker or not self.has(entry):
                continue
            if entry.not_before > now:
                heapq.heappush(self.delayed, (entry.not_before, entry.id))
            else:
                ready.append(entry)
        self.placement.enqueue(self.queues.absent(ready))

    def adopt(self, entry: Entry, worker: str, given: Resources) -> None:
        """Take over an assignment that an earlier controller made."""
        # A restartable task is given all of its worker's remaining time, but needs only some of it.
        room = given._replace(time=self.escalation.time_needed(entry.request, entry.progress, given))
        self.placement.occupy(entry, self.fleet.workers[worker], given, room)

    def started(self, entry: Entry, when: float) -> None:
        entry.started = when
        entry.attempts += 1

    def grew(self, entry: Entry, memory: int) -> None:
        self.placement.grow(entry, memory)
        entry.progress = entry.progress._replace(memory=memory)

    def returned(self, entry: Entry, now: float) -> None:
        """Takes back an assignment that never started, at no cost to its task."""
        self.placement.vacate(entry, now)
        entry.evicted = False
        if entry.cancelled:
            self._finish(entry, Status.CANCELLED, entry.cancelled)
        else:
            self.release([entry], now)

    def ended(self, entry: Entry, outcome: Outcome, now: float) -> None:
        assert entry.given is not None and entry.worker is not None
        given, worker = entry.given, self.fleet.workers[entry.worker]
        if outcome.cause is Cause.OVERLOAD:
            self.overloaded(now)
        if outcome.crashed:
            self._last_suspect = max(self._last_suspect, *(other.id for other in worker.tasks))
        self.placement.vacate(entry, now)
        self._learn(entry, given, outcome)
        evicted, entry.evicted = entry.evicted, False
        if outcome.cause is None:
            self._just_succeeded[worker] = None
            self._finish(entry, Status.SUCCEEDED)
        elif entry.cancelled:
            self._finish(entry, Status.CANCELLED, entry.cancelled)
        elif evicted or outcome.cause is Cause.CANCELLED:
            self._retry(entry, "gave its room to another supervisor's task", now)
        else:
            verdict = self.escalation.judge(entry, given, outcome)
            entry.progress, entry.not_before = verdict.progress, now + verdict.delay if verdict.delay else 0
            if verdict.retry:
                self._retry(entry, verdict.reason, now)
            else:
                self._finish(entry, Status.FAILED, verdict.reason)

    def cancel(self, entry: Entry, reason: str) -> None:
        entry.cancelled = reason
        if entry.worker:
            self._out.append(Kill(entry))
        elif self.has(entry):
            self._finish(entry, Status.CANCELLED, reason)

    def prioritise(self, entry: Entry, priority: int, now: float) -> None:
        self.placement.dequeue(entry)
        self._count(entry, -1)
        self.gates.count(entry, -1)
        entry.priority = priority
        self._count(entry, 1)
        self.gates.count(entry, 1)
        if entry.worker:
            self.placement.recall([self.fleet.workers[entry.worker]])
        self.release([entry], now)

    def overloaded(self, now: float) -> None:
        self.placement.throttle.overloaded(now, self.fleet.running)
        self.placement.recall(self.fleet.queueing)

    def tick(self, now: float) -> None:
        self.placement.throttle.tick(now, self.fleet.running + len(self.queues))

    def fail(self, entry: Entry, reason: str) -> None:
        """Fails a task that is on no worker, and that none can take."""
        self._finish(entry, Status.FAILED, reason)

    def fail_misfits(self) -> None:
        """Fail the ready tasks that no pool can hold, for a run that nobody will reconfigure."""
        for queue in [queue for queue in self.queues if not queue.pools]:
            reason = misfit(queue.shape.request, queue.need, self.escalation.pools)
            for entry in list(queue.entries.values()):
                self.fail(entry, reason.replace("\n", " "))

    def instructions(self) -> list[Instruction]:
        """Returns what the calls so far have led to. The caller must `release` each `Unblock`ed task."""
        taken = self._out.copy()
        self._out.clear()
        return taken

    def place(self, now: float) -> None:
        while self.delayed and self.delayed[0][0] <= now:
            if entry := self.tasks.get(heapq.heappop(self.delayed)[1]):
                self.release([entry], now)
        if self._learned:
            changes, self._cold_changes = self._cold_changes, self.escalation.sizer.cold_changes
            self.queues.learned(self._learned, of_new_kinds=changes != self._cold_changes)
            self._learned.clear()
        self.placement.run(now)
        if 0 < len(self.placement.supervisors.placed) == self.fleet.running:
            self._break_deadlock()
        for worker in self._just_succeeded:
            self.placement.queue_ahead(worker, now, self._may_queue_ahead)
        self._just_succeeded.clear()

    def _count(self, entry: Entry, change: int) -> None:
        if entry.priority < 1:
            self.held += change
        else:
            add(self.due, entry.request, change)

    def _may_queue_ahead(self, entry: Entry) -> bool:
        return entry.id > self._last_suspect and entry.batch not in self.fail_fast

    def _break_deadlock(self) -> None:
        """Evicts a supervisor if only supervisors run, and all wait for tasks that can get no room."""
        placement, supervisors = self.placement, self.placement.supervisors
        placed = [self.tasks[id] for id in supervisors.placed]
        if any(entry.evicted or entry.cancelled or not self._children[entry.id] for entry in placed):
            return
        samples = (group.sample for group in self.queues.groups())
        children = [queue for queue in samples if queue.shape.is_child and queue.pools]
        room_is_coming = not all(worker.open for worker in self.fleet.workers.values()) or any(
            group.sample.shape.is_child and placement.growing.intersection(demand.pools)
            for group, demand in placement.demand()
        )
        if not children or room_is_coming:
            return
        deepest = max(
            (queue.head for queue in children), key=lambda entry: len(supervisors.above(entry.parent))
        )
        child = supervisors.awaited or deepest
        own = supervisors.above(child.parent)
        victim = next((entry for entry in reversed(placed) if entry.id not in own), None)
        supervisors.awaited = child if victim else None
        if victim:
            victim.evicted = True
            self._out.append(Kill(victim))

    def _learn(self, entry: Entry, given: Resources, outcome: Outcome) -> None:
        request, ran_out = entry.request, outcome.cause is Cause.MEMORY and given.memory is not None
        if outcome.outlasted and not request.restartable:
            self.run_times.outlasted(request.kind, outcome.outlasted)
        if outcome.run_time is None:
            return
        if outcome.cause is None:
            self.run_times.learn(request.kind, outcome.run_time)
        if ran_out or (outcome.cause is None and (outcome.peak_memory or self.escalation.learns(request))):
            self.escalation.sizer.learn(
                request.kind,
                declared_memory(request),
                entry.input_size,
                given.memory or 0,
                outcome.peak_memory,
                outcome.run_time,
                ran_out,
            )
            self._learned[request.kind] = None

    def _retry(self, entry: Entry, reason: str, now: float) -> None:
        self._out.append(Retry(entry, reason))
        self.release([entry], now)

    def _finish(self, first: Entry, status: Status, reason: str = "") -> None:
        # A loop, not recursion: a chain of skipped tasks can be as long as a task file.
        ending: deque[tuple[Entry, Status, str, Blame | None]] = deque([(first, status, reason, None)])
        while ending:
            entry, status, reason, blame = ending.popleft()
            if self.tasks.pop(entry.id, None) is None:
                continue
            self.placement.dequeue(entry)
            self._count(entry, -1)
            if entry.parent is not None:
                add(self._children, entry.parent, -1)
            self._out.append(Finish(entry, status, reason, blame.task if blame else None))
            for waiter, may_run in self.gates.leave(entry, status is Status.SUCCEEDED):
                if waiter.cancelled:
                    ending.append((waiter, Status.CANCELLED, waiter.cancelled, None))
                elif may_run:
                    self._out.append(Unblock(waiter))
                else:
                    cause = blame or Blame(entry.id, entry.request.kind, status)
                    ending.append((waiter, Status.SKIPPED, str(cause), cause))
