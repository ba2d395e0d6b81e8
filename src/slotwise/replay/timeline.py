"""Virtual time: a clock that jumps from one thing that happens to the next."""

import heapq
import itertools
from collections.abc import Callable
from enum import IntEnum


class Phase(IntEnum):
    """The order within one instant. Room comes free before work arrives, and a tick sees both."""

    END = 0
    BOOT = 1
    ARRIVE = 2
    TICK = 3


class Timeline:
    """A `Clock`. Its instants are monotonic seconds, from 0."""

    def __init__(self, epoch: float) -> None:
        self.epoch = epoch
        self.now = 0.0
        self._due: list[tuple[float, Phase, int, Callable[[], None]]] = []
        self._numbers = itertools.count()

    def time(self) -> float:
        return self.epoch + self.now

    def monotonic(self) -> float:
        return self.now

    def sleep(self, seconds: float, /) -> None:
        """The controller's own work takes no virtual time."""

    def at(self, when: float, phase: Phase, action: Callable[[], None]) -> None:
        heapq.heappush(self._due, (max(self.now, round(when, 6)), phase, next(self._numbers), action))

    def step(self) -> bool:
        """Do all that is due in the next phase. False if nothing ever will be."""
        if not (due := self._due):
            return False
        self.now, phase = due[0][:2]
        while due and due[0][0] == self.now and due[0][1] is phase:
            heapq.heappop(due)[3]()
        return True
