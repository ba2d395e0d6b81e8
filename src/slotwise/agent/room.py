"""What a worker has given to its running attempts, and who gets its memory when that is short."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from math import inf
from typing import NamedTuple

from slotwise.model.messages import Assignment
from slotwise.model.resources import Resources
from slotwise.model.units import format_size


@dataclass(slots=True)
class Running:
    assignment: Assignment
    given: Resources
    """The attempt's present size, which follows its growth. The assignment's is its reservation."""
    began: float
    is_killed: bool = False
    """The attempt was killed for memory, so its share is about to come back."""

    @property
    def reserved(self) -> int:
        return self.assignment.given.memory or 0

    def work(self, now: float) -> float:
        return (now - self.began) * self.given.millicpus


class Grant(NamedTuple):
    memory: int | None
    """The attempt's new size, or None if it is to be stopped."""
    victims: Mapping[int, str]
    """The attempts to stop at once, each with the evidence."""


class Room:
    def __init__(self, size: Resources) -> None:
        self.running: dict[int, Running] = {}
        self.free = size
        """The room that is left. Memory is below zero only while attempts killed for it are dying."""

    def resize(self, size: Resources) -> None:
        self.free = reduce(Resources.minus, (each.given for each in self.running.values()), size)

    def fits(self, need: Resources) -> bool:
        # Matching a GPU type or a lifetime is the controller's business: it may know more than the worker.
        return self.free.holds(Resources(need.millicpus, need.memory, need.gpus))

    def take(self, assignment: Assignment, now: float) -> None:
        self.running[assignment.key] = Running(assignment, assignment.given, now)
        self.free = self.free.minus(assignment.given)

    def release(self, key: int) -> Running:
        ended = self.running.pop(key)
        self.free = self.free.plus(ended.given)
        return ended

    def grow(self, key: int, used: Mapping[int, int], now: float) -> Grant:
        """Decides whether an attempt may grow. Only those in `used` can be stopped to make room."""
        asker, need = self.running[key], used[key]
        size, growth = asker.given.memory or 0, asker.assignment.growth
        over = f"used {format_size(need)}, over its limit of {format_size(size)}"
        if growth is None or growth.holding(need, size, None) is None:
            return Grant(None, {key: over})
        dying = sum(each.given.memory or 0 for each in self.running.values() if each.is_killed)
        most = size + dying + (inf if self.free.memory is None else self.free.memory)
        victims, lost = {}, 0.0
        for other in self._over_their_reservations(used, now, but=key) if most < need else ():
            lost += other.work(now)
            if most >= need or lost >= asker.work(now):
                break
            most += other.given.memory or 0
            victims[other.assignment.key] = (
                f"used {format_size(used[other.assignment.key])}, over its reservation of "
                f"{format_size(other.reserved)}, when task {asker.assignment.task} needed the room"
            )
        if (memory := growth.holding(need, size, most)) is None:
            return Grant(None, {key: f"{over}, and its worker had no room for it to grow"})
        self.free = self.free.minus(Resources(0, memory - size))
        asker.given = asker.given._replace(memory=memory)
        return Grant(memory, victims)

    def _over_their_reservations(self, used: Mapping[int, int], now: float, but: int) -> list[Running]:
        """Returns the attempts that use more than they reserved, with the least work to lose first."""
        others = (self.running[key] for key in used if key != but)
        grown = (each for each in others if each.given != each.assignment.given and not each.is_killed)
        over = (each for each in grown if used[each.assignment.key] > each.reserved)
        return sorted(over, key=lambda each: each.work(now))
