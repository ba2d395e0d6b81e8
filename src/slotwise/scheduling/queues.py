"""The tasks that are ready to run.

A *queue* holds the tasks of one `Shape`, so if its head cannot start, nothing behind it can. There may be as
many queues as tasks, so nothing here walks them all for one event. Instead, queues that differ only in kind,
memory and time stand in one *line*, which placement searches for the first that fits in some free memory.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from operator import attrgetter
from typing import NamedTuple

from slotwise.model.resources import Resources
from slotwise.model.tasks import Progress, Request
from slotwise.scheduling.capacity import open_to, rounded_up
from slotwise.scheduling.entries import FRESH, Entry, id_of
from slotwise.scheduling.escalation import Escalation
from slotwise.scheduling.gates import add
from slotwise.scheduling.lines import Line

MOST_APART = 256
"""How many queues are planned for one by one, and sized again at once. Real pipelines have fewer."""
UNTRIED = -1
"""The size in its line of a queue that is not blocked, so that any search finds it."""

_by_rank, _priority = attrgetter("rank"), attrgetter("priority")
_ShapeFields = tuple[Request, Progress, bool, int | None, bool, int | None]
"""A plain tuple that equals a `Shape`, and is quicker to make."""


class Shape(NamedTuple):
    """All that decides where a task can run."""

    request: Request
    reached: Progress
    """The sizes to which retries have raised the request."""
    alone: bool
    input_size: int | None
    is_child: bool
    parent: int | None
    """Set only for a supervisor, whose parent decides whether it may exceed the cap."""


@dataclass(slots=True, eq=False)
class SimilarQueues:
    """The queues of a line that need about the same memory and time, and their sums."""

    key: tuple[Hashable, int | None, int | None]
    queues: dict["Queue", None] = field(default_factory=dict)
    tasks: int = 0
    memory: int = 0
    time: float = 0

    def count(self, need: Resources, tasks: int) -> None:
        self.tasks += tasks
        self.memory += tasks * (need.memory or 0)
        self.time += tasks * (need.time or 0)


@dataclass(slots=True, eq=False)
class Queue:
    shape: Shape
    given: Resources
    need: Resources
    """The room that each task takes: what it is given, and any to spare."""
    pools: frozenset[str]
    """The pools whose workers can hold `need`."""
    rank: int
    """The rank of its head."""
    sized_at: int
    """`Sizer.lessons` at the time when its memory was chosen."""
    entries: dict[int, Entry] = field(default_factory=dict)
    heap: list[int] = field(default_factory=list)
    """The tasks' ranks. Those of tasks that have left are dropped when they reach the top."""
    is_blocked: bool = False
    """It found no room, so only room that has come free since is worth a look."""
    line: Line["Queue"] = field(init=False)
    similar: SimilarQueues = field(init=False)

    @property
    def head(self) -> Entry:
        return self.entries[id_of(self.rank)]


class Group(NamedTuple):
    """Ready tasks that are planned for and explained together: one queue, or many similar ones."""

    key: Queue | SimilarQueues
    sample: Queue
    tasks: int
    need: Resources
    """What each task needs. For similar queues, it is their mean."""
    kind: str
    """The tasks' kind. For similar queues, it is empty."""

    @property
    def is_queue(self) -> bool:
        return self.key is self.sample


class Queues:
    def __init__(self, escalation: Escalation) -> None:
        self._escalation = escalation
        self._by_shape: dict[_ShapeFields, Queue] = {}
        self._queue_of: dict[int, Queue] = {}
        self._lines: dict[Hashable, Line[Queue]] = {}
        self._similar: dict[Hashable, SimilarQueues] = {}
        self._by_kind: dict[str, dict[Queue, None]] = {}
        self.lines = self._lines.values()
        self.untried = 0
        """How many queues are not blocked."""
        self.priorities: Counter[int] = Counter()

    def __len__(self) -> int:
        return len(self._queue_of)

    def __iter__(self) -> Iterator[Queue]:
        """Yields the queues in the order of their heads."""
        return iter(heapq.merge(*self.lines, key=_by_rank))

    @property
    def first(self) -> Queue | None:
        return min((line.head for line in self.lines), key=_by_rank, default=None)

    def of(self, entry: Entry) -> Queue | None:
        return self._queue_of.get(entry.id)

    def absent(self, entries: Iterable[Entry]) -> list[Entry]:
        return [entry for entry in entries if entry.id not in self._queue_of]

    def add(self, entries: Iterable[Entry]) -> None:
        """Adds tasks that are in no queue. Neighbours mostly have one shape, so they go in together."""
        for key, neighbours in groupby(entries, self._shape):
            alike = {entry.id: entry for entry in neighbours}
            ranks = [entry.rank for entry in alike.values()]
            queue = self._queue_for(key, min(ranks))
            queue.entries |= alike
            queue.similar.count(queue.need, len(alike))
            for rank in ranks:
                heapq.heappush(queue.heap, rank)
            self._queue_of |= dict.fromkeys(alike, queue)
            self.priorities.update(map(_priority, alike.values()))

    def _queue_for(self, key: _ShapeFields, rank: int) -> Queue:
        """Returns the queue of that shape, made ready for a task of that rank."""
        queue = self._by_shape.get(key)
        if queue is None:
            shape = Shape(*key)
            queue = self._by_shape[shape] = Queue(
                shape, *self._size(shape), rank, self._escalation.sizer.lessons
            )
            self._file(queue)
            self._by_kind.setdefault(shape.request.kind, {})[queue] = None
        elif rank < queue.rank:
            self._move(queue, rank)
            # The new head may outrank a reservation that held the old one back.
            self.mark(queue, is_blocked=False)
        return queue

    def remove(self, entry: Entry) -> None:
        queue = self._queue_of.pop(entry.id, None)
        if queue is None:
            return
        entries, heap = queue.entries, queue.heap
        del entries[entry.id]
        queue.similar.count(queue.need, -1)
        add(self.priorities, entry.priority, -1)
        if not entries:
            self._unfile(queue)
            del self._by_shape[queue.shape]
            del self._by_kind[entry.request.kind][queue]
            if not self._by_kind[entry.request.kind]:
                del self._by_kind[entry.request.kind]
        elif entry.rank == queue.rank:
            while (first := entries.get(id_of(heap[0]))) is None or first.rank != heap[0]:
                heapq.heappop(heap)
            self._move(queue, heap[0])

    def mark(self, queue: Queue, *, is_blocked: bool) -> None:
        if queue.is_blocked != is_blocked:
            queue.is_blocked = is_blocked
            self.untried += -1 if is_blocked else 1
            queue.line.resize(queue.rank, _size_in_line(queue))

    def try_all_again(self) -> None:
        for queue in self._by_shape.values():
            self.mark(queue, is_blocked=False)

    def reconfigured(self) -> None:
        """Sizes every queue again, since the pools or the settings have changed."""
        for queue in self._by_shape.values():
            self._resize(queue)
        self.try_all_again()

    def learned(self, kinds: Collection[str], *, of_new_kinds: bool) -> None:
        """Sizes again the first queues that new lessons bear on. The rest are sized when they are tried."""
        own = chain.from_iterable(islice(self._by_kind.get(kind, ()), MOST_APART) for kind in kinds)
        for queue in [*own, *(self._front() if of_new_kinds else ())]:
            self.refresh(queue)

    def refresh(self, queue: Queue) -> None:
        """Brings the queue's size up to date with what has been learned."""
        if queue.sized_at != self._escalation.sizer.lessons and self._escalation.learns(queue.shape.request):
            self._resize(queue)

    def groups(self) -> list[Group]:
        """Returns all ready tasks in few groups: the first queues in order, then the rest by similarity."""
        front = self._front()
        groups = [Group(each, each, len(each.entries), each.need, each.shape.request.kind) for each in front]
        if len(front) == len(self._by_shape):
            return groups
        taken = defaultdict[SimilarQueues, SimilarQueues](lambda: SimilarQueues((None, None, None)))
        for queue in front:
            taken[queue.similar].count(queue.need, len(queue.entries))
        for similar in self._similar.values():
            in_front = taken[similar]
            if tasks := similar.tasks - in_front.tasks:
                sample = next(reversed(similar.queues))
                need = sample.need._replace(
                    memory=sample.need.memory and (similar.memory - in_front.memory) // tasks,
                    # Rounded down, since a sum of floats drifts.
                    time=sample.need.time and max(1, math.floor((similar.time - in_front.time) / tasks)),
                )
                groups.append(Group(similar, sample, tasks, need, ""))
        return groups

    def _front(self) -> list[Queue]:
        """Returns the first queues, with some of every line, so that a long line hides no other."""
        if len(self._by_shape) <= MOST_APART:
            return list(self)
        each = max(1, MOST_APART // len(self.lines))
        return sorted(chain.from_iterable(islice(line, each) for line in self.lines), key=_by_rank)

    def _resize(self, queue: Queue) -> None:
        sized, queue.sized_at = self._size(queue.shape), self._escalation.sizer.lessons
        if sized != (queue.given, queue.need, queue.pools):
            self._unfile(queue)
            (queue.given, queue.need, queue.pools), queue.is_blocked = sized, False
            self._file(queue)

    def _file(self, queue: Queue) -> None:
        shape, need = queue.shape, queue.need
        request = shape.request
        line_key = (
            (need.millicpus, need.gpus, need.gpu_type, queue.pools),
            (request.supervisor, shape.alone, shape.is_child, shape.parent),
        )
        key = line_key, rounded_up(need.memory), rounded_up(math.ceil(need.time or 0))
        queue.line = self._lines.get(line_key) or self._lines.setdefault(line_key, Line())
        queue.similar = self._similar.get(key) or self._similar.setdefault(key, SimilarQueues(key))
        queue.line.add(queue.rank, _size_in_line(queue), queue)
        queue.similar.queues[queue] = None
        queue.similar.count(need, len(queue.entries))
        self.untried += not queue.is_blocked

    def _unfile(self, queue: Queue) -> None:
        queue.line.remove(queue.rank)
        del queue.similar.queues[queue]
        queue.similar.count(queue.need, -len(queue.entries))
        self.untried -= not queue.is_blocked
        if not queue.similar.queues:
            del self._similar[queue.similar.key]
        if not queue.line:
            del self._lines[queue.similar.key[0]]

    def _move(self, queue: Queue, rank: int) -> None:
        queue.line.add(rank, _size_in_line(queue), queue)
        queue.line.remove(queue.rank)
        queue.rank = rank

    def _shape(self, entry: Entry) -> _ShapeFields:
        request, progress = entry.request, entry.progress
        fresh = progress is FRESH
        return (
            request,
            FRESH
            if fresh
            else Progress(progress.millicpus, progress.memory, progress.time, outlasted=progress.outlasted),
            not fresh and self._escalation.runs_alone(progress),
            entry.input_size and rounded_up(entry.input_size),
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


def _size_in_line(queue: Queue) -> int:
    return (queue.need.memory or 0) if queue.is_blocked else UNTRIED
