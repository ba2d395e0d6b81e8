"""The live workers, what each holds, and an index of their free room."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass, field

from slotwise.model.resources import Resources
from slotwise.model.workers import Member
from slotwise.scheduling.entries import Entry

_Room = tuple[int, int, int, str]


@dataclass(slots=True, eq=False)
class Worker:
    """What placement adds to a worker's state: its tasks and its room."""

    member: Member
    free: Resources
    """The room left. It is below zero while tasks are queued at the agent."""
    open: bool = False
    """It takes new work: it is connected, and not closed."""
    tasks: dict[Entry, Resources] = field(default_factory=dict)
    """The room that each assigned task takes, oldest first."""
    lanes: int = 0
    """While tasks are queued at the agent, how many of them run at once. They are then all of one size."""

    @property
    def id(self) -> str:
        return self.member.id

    @property
    def pool(self) -> str:
        return self.member.pool

    @property
    def size(self) -> Resources:
        return self.member.size

    @property
    def expires(self) -> float | None:
        return self.member.expires

    @property
    def running(self) -> int:
        return self.lanes or len(self.tasks)


class Fleet:
    def __init__(self) -> None:
        self.workers: dict[str, Worker] = {}
        self.running = 0
        self.freed: dict[Worker, None] = {}
        """Open workers whose room has grown since placement last looked."""
        self.queueing: dict[Worker, None] = {}
        """Workers with tasks queued at the agent."""
        # Open workers with equal room are interchangeable, so a search walks the distinct rooms in order.
        self._rooms: list[_Room] = []
        self._alike: dict[_Room, dict[Worker, None]] = {}

    def set_open(self, worker: Worker, is_open: bool) -> None:
        if is_open and not worker.open:
            self._index(worker)
            self.freed[worker] = None
        elif worker.open and not is_open:
            self._unindex(worker)
            self.freed.pop(worker, None)
        worker.open = is_open

    def occupy(self, worker: Worker, entry: Entry, room: Resources) -> None:
        self.running -= worker.running
        if not worker.lanes and worker.tasks and not worker.free.holds(room):
            worker.lanes = len(worker.tasks)
            self.queueing[worker] = None
        worker.tasks[entry] = room
        worker.member.idle_since = None
        self.running += worker.running
        self._set_free(worker, worker.free.minus(room))

    def grow(self, worker: Worker, entry: Entry, memory: int) -> None:
        before = worker.tasks[entry]
        room = worker.tasks[entry] = before._replace(memory=memory)
        self._set_free(worker, worker.free.plus(before).minus(room))

    def vacate(self, worker: Worker, entry: Entry, now: float) -> None:
        self.running -= worker.running
        room = worker.tasks.pop(entry)
        if len(worker.tasks) == worker.lanes:
            worker.lanes = 0
            self.queueing.pop(worker, None)
        if not worker.tasks:
            worker.member.idle_since = now
        self.running += worker.running
        self._set_free(worker, worker.free.plus(room))
        if worker.open and not worker.lanes:
            self.freed[worker] = None

    def fullest_first(self, need: Resources, pools: frozenset[str]) -> Iterator[Worker]:
        """Yields the open workers with the CPUs, memory and number of GPUs for `need`.

        Of equals the last used is first, so that the rest idle out. Equals may still differ in their time
        and their GPUs' type, which the caller must check.
        """
        amounts = need if need.time is None and need.gpu_type is None else Resources(*need[:3])
        for index in range(bisect_left(self._rooms, (need.millicpus,)), len(self._rooms)):
            room = self._rooms[index]
            if room[3] in pools and next(iter(alike := self._alike[room])).free.holds(amounts):
                yield from reversed(alike)

    def emptiest_first(self, pools: frozenset[str]) -> Iterator[Worker]:
        for room in reversed(self._rooms):
            if room[3] in pools:
                yield from self._alike[room]

    def _set_free(self, worker: Worker, free: Resources) -> None:
        if worker.open and (free.millicpus > 0 or worker.free.millicpus > 0):
            self._unindex(worker)
            worker.free = free
            self._index(worker)
        worker.free = free

    def _index(self, worker: Worker) -> None:
        room = _room(worker)
        if room not in self._alike:
            self._alike[room] = {}
            insort(self._rooms, room)
        self._alike[room][worker] = None

    def _unindex(self, worker: Worker) -> None:
        room = _room(worker)
        del self._alike[room][worker]
        if not self._alike[room]:
            del self._alike[room], self._rooms[bisect_left(self._rooms, room)]


def _room(worker: Worker) -> _Room:
    free = worker.free
    # Every task needs some CPU, so workers with none are all equally full.
    if free.millicpus <= 0:
        return 0, 0, 0, worker.pool
    return free.millicpus, free.memory or 0, free.gpus, worker.pool
