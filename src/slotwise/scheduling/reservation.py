"""One live worker kept for the first blocked task, so that smaller ones cannot starve it."""

import math
from dataclasses import dataclass, field

from slotwise.model.resources import Resources
from slotwise.scheduling.entries import Entry
from slotwise.scheduling.fleet import Worker


@dataclass(slots=True)
class Reservation:
    entry: Entry
    worker: Worker
    room: Resources
    beside: set[Entry] = field(default_factory=set)
    """The tasks that were let in because they leave `room` free."""

    def admits(self, need: Resources, now: float) -> bool:
        return self._ends_first(need, now) or self._spare().holds(need)

    def admit(self, entry: Entry, need: Resources, now: float) -> None:
        if not self._ends_first(need, now):
            self.beside = {other for other in self.beside if other in self.worker.tasks} | {entry}

    def _ends_first(self, need: Resources, now: float) -> bool:
        return need.time is not None and now + need.time <= free_at(self.worker, self.room, now) < math.inf

    def _spare(self) -> Resources:
        spare = self.worker.size.minus(self.room)
        for other, room in self.worker.tasks.items():
            if other in self.beside or other.request.supervisor:
                spare = spare.minus(room)
        return spare


def free_at(worker: Worker, need: Resources, now: float) -> float:
    """Returns when time limits will have made room for `need`, or infinity if they never will."""
    ends = [
        ((now if entry.started is None else entry.started) + entry.given.time, room)
        for entry, room in worker.tasks.items()
        if entry.given and entry.given.time is not None
    ]
    free, when = worker.free, now
    for end, room in sorted(ends, key=lambda pair: pair[0]):
        if free.holds(need):
            break
        free, when = free.plus(room), end
    return when if free.holds(need) else math.inf
