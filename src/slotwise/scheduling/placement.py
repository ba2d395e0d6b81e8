"""One pass over the ready tasks, in order, that starts those that can start."""

import heapq
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from slotwise.model.resources import Resources
from slotwise.model.snapshots import Demand, latest_start
from slotwise.scheduling.entries import Assign, Entry, Instruction, Recall
from slotwise.scheduling.escalation import Escalation
from slotwise.scheduling.fleet import Fleet, Worker
from slotwise.scheduling.lines import Line
from slotwise.scheduling.packing import Packer
from slotwise.scheduling.queues import UNTRIED, Group, Queue, Queues
from slotwise.scheduling.reservation import Reservation, free_at
from slotwise.scheduling.run_times import RunTimes
from slotwise.scheduling.supervisors import PLAIN_CHILD, Supervisors
from slotwise.scheduling.throttle import Throttle

# Tasks shorter than this wait at the agent, enough of them to cover a round trip and a commit.
_SHORT_SECONDS = 0.1
_QUEUED_SECONDS = 0.2  # Their agent asks for more at half of that, so a commit serves a hundred results.
_MOST_QUEUED_PER_LANE = 128  # Bounds what a recall must take back.
_MOST_CONSIDERED_FOR_RESERVATION = 16  # So that it costs the same in any fleet.
_FEW_WORKERS = 16  # Up to this, looking at each beats the index.
_MOST_MISSES = 64
"""How many queues of a line a pass tries that fit in the freed room but may not have it."""


@dataclass(slots=True)
class _Search:
    """The state of one pass's search along one line, for queues that need `most_memory` or less."""

    line: Line[Queue]
    most_memory: float
    misses: int = 0

    def go_on(self, turns: list[tuple[int, Queue, "_Search"]], after: float) -> None:
        if queue := self.line.first(after, self.most_memory):
            heapq.heappush(turns, (queue.rank, queue, self))

    def missed(self, most_memory: float) -> None:
        """A blocked queue found no room again. If less is free than was thought, that explains it."""
        if most_memory >= self.most_memory:
            self.misses += 1
        self.most_memory = most_memory if self.misses < _MOST_MISSES else UNTRIED


class Placement:
    def __init__(self, escalation: Escalation, run_times: RunTimes, out: list[Instruction]) -> None:
        self._escalation = escalation
        self._run_times = run_times
        self._out = out
        self.queues = Queues(escalation)
        self.fleet = Fleet()
        self.packer = Packer(run_times)
        self.supervisors = Supervisors()
        self.throttle = Throttle(period=0)
        self.reservation: Reservation | None = None
        self.growing: frozenset[str] = frozenset()
        """Pools in which a worker is booting or can be started."""
        self._queued_priority = 0

    @property
    def limit(self) -> int | None:
        configured, throttled = self._escalation.settings.max_running, self.throttle.limit
        return min(configured, throttled) if configured and throttled else configured or throttled

    def allowance(self, queue: Queue, tasks: int = 1, ending: int = 0) -> int:
        """Returns how many of `tasks` the limit on running tasks and the supervisors' cap let start."""
        limit, running = self.limit, self.fleet.running
        count = tasks if limit is None else max(0, limit - running + ending)
        if not queue.shape.request.supervisor:
            # One ordinary task may always run beside the supervisors.
            return min(tasks, count or int(running == len(self.supervisors.placed)))
        if self.supervisors.awaited not in (None, queue.head):
            return 0
        count = min(count, self._under_cap(queue))
        return min(tasks, count or int(self.supervisors.extends_chain(queue.head)))

    def run(self, now: float) -> None:
        """Tries, in order, the queues that are new and those that fit in room that has come free."""
        queues, freed = self.queues, self.fleet.freed
        if not (freed or queues.untried):
            return
        turns: list[tuple[int, Queue, _Search]] = []
        for line in queues.lines:
            most_memory = self._most_freed(line.head) if len(freed) <= _FEW_WORKERS else math.inf
            _Search(line, most_memory).go_on(turns, after=-math.inf)
        claimant, is_cut_short = None, False
        while turns:
            rank, queue, search = heapq.heappop(turns)
            if not self.allowance(queue):
                if not queue.shape.request.supervisor:
                    # Nor may any other of its line, so the freed room is kept for a later pass.
                    is_cut_short = True
                    continue
                queues.mark(queue, is_blocked=False)
            else:
                claimant, was_blocked = claimant or self._claimant(rank), queue.is_blocked
                queues.refresh(queue)
                if not self._try(queue, claimant, now):
                    queues.mark(queue, is_blocked=True)
                    if was_blocked:
                        search.missed(self._most_freed(queue))
            search.go_on(turns, rank)
        if not is_cut_short:
            freed.clear()

    def _most_freed(self, like: Queue) -> float:
        """Returns the most memory that such a task could have on a worker whose room has grown."""
        rest = like.need._replace(memory=None, time=None)
        rooms = (worker.free for worker in self.fleet.freed if worker.pool in like.pools and not worker.lanes)
        return max(
            (math.inf if free.memory is None else free.memory for free in rooms if free.holds(rest)),
            default=UNTRIED,
        )

    def _claimant(self, rank: int) -> Queue | None:
        """Returns the first queue ahead of that rank, and so without room, that may reserve a worker."""
        heads = (line.head for line in self.queues.lines)
        ahead = (
            queue
            for queue in heads
            if queue.rank < rank and self._may_reserve(queue) and self.allowance(queue)
        )
        return min(ahead, key=lambda queue: queue.rank, default=None)

    def demand(self, ending: int = 0, starts_in: float = 0) -> list[tuple[Group, Demand]]:
        """Returns what waits for room, most urgent first.

        Work above a limit or a cap asks for no worker. `ending` tasks are counted as if they had ended.
        """
        found: list[tuple[Group, Demand]] = []
        limit, sorts_found = self.limit, set[bool]()  # Supervisors, other tasks, or both.
        left = None if limit is None else limit - self.fleet.running + ending
        for group in self.queues.groups():
            queue = group.sample
            is_supervisor = queue.shape.request.supervisor
            count, pools = self.allowance(queue, group.tasks, ending), queue.pools
            if left is not None:
                # What is allowed past the limit is one supervisor and one other task, not one a queue.
                count = min(count, max(left, 0 if is_supervisor in sorts_found else 1))
                left -= count
            if is_supervisor and count:
                pools, most = self._supervisor_room(queue)
                count = min(count, most)
            if count and pools:
                demand = Demand(
                    group.need,
                    count,
                    group.kind,
                    tuple(sorted(pools)),
                    queue.shape.alone,
                    self._run_times.longest(group.kind),
                    starts_in=starts_in,
                )
                found.append((group, demand))
                sorts_found.add(is_supervisor)
        return found

    def queue_ahead(self, worker: Worker, now: float, may: Callable[[Entry], bool]) -> None:
        """Give a worker that is full of short tasks more of the same, to start as those end."""
        queues, limit = self.queues, self.limit
        # With one priority among the ready tasks, none can be overtaken by a lower one while it is queued.
        if not (worker.open and worker.tasks and len(queues.priorities) == 1) or self.throttle.limit:
            return
        queue = queues.first
        assert queue is not None
        request, need = queue.shape.request, queue.need
        typical = self._run_times.typical(request.kind)
        if (
            typical is None
            or typical > _SHORT_SECONDS
            or request.supervisor
            or queue.shape.alone
            or worker.pool not in queue.pools
            or worker.free.holds(need)
            or (limit is not None and self.fleet.running > limit)
            or (self.reservation and self.reservation.worker is worker)
            or now > self.latest_start(worker, queue)
            or any(room != need or other.request != request for other, room in worker.tasks.items())
        ):
            return
        depth = worker.running * (1 + min(_MOST_QUEUED_PER_LANE, int(_QUEUED_SECONDS / max(typical, 1e-6))))
        self._queued_priority = queue.head.priority
        while len(worker.tasks) < depth and queues.first is queue and may(queue.head):
            queue.head.tries += 1
            self._assign(queue, worker, now)

    def recall(self, workers: Iterable[Worker]) -> None:
        for worker in workers:
            self._out.extend(Recall(entry) for entry in worker.tasks if entry.started is None)

    def enqueue(self, entries: list[Entry]) -> None:
        self.queues.add(entries)
        if not (entries and self.fleet.queueing):
            return
        if (priority := max(entry.priority for entry in entries)) > self._queued_priority:
            self._queued_priority = priority
            self.recall(self.fleet.queueing)

    def dequeue(self, entry: Entry) -> None:
        self.queues.remove(entry)
        if self.supervisors.awaited is entry:
            self.supervisors.awaited = None
        if self.reservation and self.reservation.entry is entry:
            self.drop_reservation()

    def drop_reservation(self) -> None:
        if self.reservation and self.reservation.worker.open:
            self.fleet.freed[self.reservation.worker] = None
        self.reservation = None

    def occupy(
        self, entry: Entry, worker: Worker, given: Resources, room: Resources, *, over_cap: bool = False
    ) -> None:
        if entry.progress.crashes and self._escalation.runs_alone(entry.progress):
            room = worker.size
        entry.worker, entry.given = worker.id, given
        self.fleet.occupy(worker, entry, room)
        if entry.request.supervisor:
            self.supervisors.add(entry, worker, room, over_cap=over_cap)

    def grow(self, entry: Entry, memory: int) -> None:
        """Records that an agent gave a task more memory, and recalls what no longer fits beside it."""
        assert entry.worker is not None and entry.given is not None
        worker, entry.given = self.fleet.workers[entry.worker], entry.given._replace(memory=memory)
        if memory > (worker.tasks[entry].memory or 0):
            self.fleet.grow(worker, entry, memory)
            if entry.request.supervisor:
                self.supervisors.resize(entry, worker.tasks[entry])
            if (worker.free.memory or 0) < 0:
                self.recall([worker])

    def vacate(self, entry: Entry, now: float) -> None:
        assert entry.worker is not None
        worker = self.fleet.workers[entry.worker]
        # A lost or cancelled attempt says nothing of how long its kind runs.
        if (
            entry.given
            and entry.started is not None
            and worker.open
            and not (entry.cancelled or entry.evicted)
        ):
            self._run_times.held(entry.request.kind, entry.given, now - entry.started)
        self.fleet.vacate(worker, entry, now)
        entry.worker = entry.given = entry.started = None
        if entry.request.supervisor:
            self.supervisors.remove(entry)
            self.queues.try_all_again()

    def _try(self, queue: Queue, claimant: Queue | None, now: float) -> bool:
        need, entry, freed = queue.need, queue.head, self.fleet.freed
        candidates: Iterable[Worker]
        if queue.is_blocked and len(freed) <= _FEW_WORKERS:
            candidates = [
                worker for worker in freed if worker.pool in queue.pools and worker.free.holds(need)
            ]
            if not candidates:
                return False
        else:
            candidates = self.fleet.fullest_first(need, queue.pools)
        reservation = self._reserve(claimant, now) if claimant else None
        if reservation:
            # Only a limit says when it ends, and `need.time` may be less.
            need = need._replace(time=queue.given.time)
            kept, admitted = reservation.worker, reservation.admits(need, now) and not queue.shape.alone
            candidates = (worker for worker in candidates if admitted or worker is not kept)
        candidates = (worker for worker in candidates if self._suits(worker, queue, now))
        if queue.shape.request.supervisor:
            candidates = self._supervisor_hosts(queue, candidates)
        worker = self.packer.best_worker(queue, candidates, now)
        entry.tries += 1
        if worker is None:
            return False
        if reservation and worker is reservation.worker:
            reservation.admit(entry, need, now)
        self._assign(queue, worker, now)
        if worker.free.millicpus <= 0:
            freed.pop(worker, None)
        return True

    def _assign(self, queue: Queue, worker: Worker, now: float) -> None:
        entry, given = queue.head, queue.given
        if entry.request.restartable and worker.expires is not None:
            given = given._replace(
                time=min(given.time or math.inf, worker.expires - now - entry.request.grace)
            )
        over_cap = entry.request.supervisor and not self._under_cap(queue)
        self.dequeue(entry)
        self.occupy(entry, worker, given, queue.need, over_cap=over_cap)
        self._out.append(Assign(entry, worker.id, given))

    def _suits(self, worker: Worker, queue: Queue, now: float) -> bool:
        if worker.lanes or (queue.shape.alone and worker.tasks):
            return False
        return worker.free.holds(queue.need) and now <= self.latest_start(worker, queue)

    def latest_start(self, worker: Worker, queue: Queue) -> float:
        """Returns the last time at which the worker has enough of its life left for one of these tasks."""
        longest_run = self._run_times.longest(queue.shape.request.kind)
        return latest_start(queue.need, longest_run, worker.size, worker.expires)

    def _may_reserve(self, queue: Queue) -> bool:
        """A task for which a worker is booting or can be started waits for that one instead."""
        return (
            bool(queue.pools)
            and self.growing.isdisjoint(queue.pools)
            and not (queue.shape.request.supervisor and self.supervisors.placed)
        )

    def _reserve(self, queue: Queue, now: float) -> Reservation | None:
        """Reserves a worker for a queue's head, which a later task is about to pass, until it starts."""
        held = self.reservation
        if held and held.entry is queue.head and self._could_hold(held.worker, queue, now):
            held.room = _room_on(held.worker, queue)
            return held
        self.drop_reservation()
        workers = (w for w in self.fleet.emptiest_first(queue.pools) if self._could_hold(w, queue, now))
        worker = min(
            islice(workers, _MOST_CONSIDERED_FOR_RESERVATION),
            key=lambda worker: free_at(worker, queue.need, now),
            default=None,
        )
        if worker:
            self.reservation = Reservation(queue.head, worker, _room_on(worker, queue))
        return self.reservation

    def _could_hold(self, worker: Worker, queue: Queue, now: float) -> bool:
        return (
            worker.open
            and self.supervisors.room_beside(worker).holds(_room_on(worker, queue))
            and now <= self.latest_start(worker, queue)
        )

    def _under_cap(self, queue: Queue) -> int:
        fraction = self._escalation.settings.supervisor_fraction
        return self.supervisors.under_cap(queue.need, fraction, self.limit, self._escalation.pools)

    def _supervisor_room(self, queue: Queue) -> tuple[frozenset[str], int]:
        """Returns the pools whose workers may start to host these supervisors, and how many would fit."""
        pools = self._escalation.pools
        hosts = {name: n for name, n in self.supervisors.new_hosts(queue.pools, pools).items() if n > 0}
        if hosts:
            return frozenset(hosts), sum(
                n * pools[name].size.how_many(queue.need) for name, n in hosts.items()
            )
        must_run = not self.supervisors.placed or self.supervisors.extends_chain(queue.head)
        return (queue.pools, 1) if must_run else (frozenset(), 0)

    def _supervisor_hosts(self, queue: Queue, candidates: Iterable[Worker]) -> list[Worker]:
        """Returns the workers that host supervisors already if any will do, else those that may start to."""
        supervisors, pools = self.supervisors, self._escalation.pools
        children = {PLAIN_CHILD} | {
            other.need
            for other in self.queues.groups()
            if other.sample.shape.is_child
            and other.sample.pools
            and not other.sample.shape.request.supervisor
        }
        allowed, _ = self._supervisor_room(queue)
        must_run = supervisors.all_wait_for(queue.head)
        fit = [w for w in candidates if supervisors.hosts(w) or w.pool in allowed]
        safe = [w for w in fit if supervisors.leaves_room(w, queue.need, children, pools)]
        return [w for w in safe if supervisors.hosts(w)] or safe or (fit if must_run else [])


def _room_on(worker: Worker, queue: Queue) -> Resources:
    return worker.size if queue.shape.alone else queue.need
