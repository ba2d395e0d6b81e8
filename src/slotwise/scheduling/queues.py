"""Ready tasks, in a queue for each shape. If a queue's head cannot start, nothing behind it can."""

import heapq
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from slotwise.model.resources import Resources
from slotwise.model.tasks import Progress, Request
from slotwise.scheduling.capacity import open_to, rounded_up
from slotwise.scheduling.entries import FRESH, Entry, id_of
from slotwise.scheduling.escalation import Escalation

_by_head = attrgetter("rank")


class Shape(NamedTuple):
    """All that decides where a task can run."""

    request: Request
    reached: Progress
    alone: bool
    input_size: int | None
    is_child: bool
    parent: int | None
    """Only a supervisor's, since it decides who may exceed the cap."""


@dataclass(slots=True, eq=False)
class Queue:
    shape: Shape
    given: Resources
    need: Resources
    """The room that each takes: what it is given, and any to spare."""
    pools: frozenset[str]
    """Those whose workers can hold `need`."""
    entries: dict[int, Entry] = field(default_factory=dict)
    heap: list[int] = field(default_factory=list)
    """Ranks. Those of tasks that have left are dropped when they reach the top."""
    rank: int = 0

    @property
    def head(self) -> Entry:
        return self.entries[id_of(self.rank)]


class Queues:
    def __init__(self, escalation: Escalation) -> None:
        self._escalation = escalation
        self._by_shape: dict[Shape, Queue] = {}
        self._queue_of: dict[int, Queue] = {}
        self.order: list[Queue] = []
        """By their heads' ranks."""
        self.blocked: set[Queue] = set()
        """Found no room, so only room that has come free since is worth a look."""
        self.priorities: Counter[int] = Counter()

    def __len__(self) -> int:
        return len(self._queue_of)

    def __iter__(self) -> Iterator[Queue]:
        return iter(self.order)

    def of(self, entry: Entry) -> Queue | None:
        return self._queue_of.get(entry.id)

    def add(self, entry: Entry) -> None:
        shape, rank = self._shape(entry), entry.rank
        queue = self._by_shape.get(shape)
        if queue is None:
            queue = self._by_shape[shape] = Queue(shape, *self._size(shape), rank=rank)
            insort(self.order, queue, key=_by_head)
        elif rank < queue.rank:
            self._move(queue, rank)
            # The new head may outrank a reservation that held the old one back.
            self.blocked.discard(queue)
        queue.entries[entry.id] = entry
        heapq.heappush(queue.heap, rank)
        self._queue_of[entry.id] = queue
        self.priorities[entry.priority] += 1

    def remove(self, entry: Entry) -> None:
        queue = self._queue_of.pop(entry.id, None)
        if queue is None:
            return
        entries, heap = queue.entries, queue.heap
        del entries[entry.id]
        self.priorities[entry.priority] -= 1
        if not self.priorities[entry.priority]:
            del self.priorities[entry.priority]
        if not entries:
            del self.order[bisect_left(self.order, queue.rank, key=_by_head)], self._by_shape[queue.shape]
            self.blocked.discard(queue)
        elif entry.rank == queue.rank:
            while (first := entries.get(id_of(heap[0]))) is None or first.rank != heap[0]:
                heapq.heappop(heap)
            self._move(queue, heap[0])

    def resize(self, *, learned_only: bool = False) -> None:
        """Size the queues again, after the pools or what is known of memory have changed."""
        for queue in self.order:
            if not learned_only or self._escalation.learns(queue.shape.request):
                sized = self._size(queue.shape)
                if sized != (queue.given, queue.need, queue.pools):
                    queue.given, queue.need, queue.pools = sized
                    self.blocked.discard(queue)

    def _move(self, queue: Queue, rank: int) -> None:
        if len(self.order) > 1:
            del self.order[bisect_left(self.order, queue.rank, key=_by_head)]
            queue.rank = rank
            insort(self.order, queue, key=_by_head)
        queue.rank = rank

    def _shape(self, entry: Entry) -> Shape:
        request, progress = entry.request, entry.progress
        fresh = progress is FRESH
        return Shape(
            request,
            FRESH
            if fresh
            else Progress(progress.millicpus, progress.memory, progress.time, outlasted=progress.outlasted),
            not fresh and self._escalation.runs_alone(progress),
            rounded_up(entry.input_size),
            entry.parent is not None,
            entry.parent if request.supervisor else None,
        )

    def _size(self, shape: Shape) -> tuple[Resources, Resources, frozenset[str]]:
        given = self._escalation.allocation(shape.request, shape.reached, shape.input_size)
        need = self._escalation.room(shape.request, shape.reached, given)
        if shape.is_child:
            # It was accepted because what it is given fits beside its supervisor.
            need = need._replace(memory=given.memory)
        sizes = open_to(shape.request, self._escalation.pools)
        return given, need, frozenset(name for name, size in sizes.items() if size.holds(need))
