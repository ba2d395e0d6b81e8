"""Dependencies between tasks.

A *gate* stands between some tasks, its members, and those that wait for them. It opens when all its members
have ended. So N tasks that come after M others cost N + M links.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from slotwise.scheduling.entries import Entry

_Key = TypeVar("_Key", bound=Hashable)


@dataclass(slots=True)
class _Gate:
    kind: str
    """The kind of its members."""
    members: int = 0
    """How many members have not ended."""
    waiters: dict[Entry, None] = field(default_factory=dict)
    spoiled: bool = False
    """A member has not succeeded, and the waiters who mind that have been told."""
    is_lenient: bool = False
    """Its one member is being cancelled, and the waiters only wait for that to be done."""


def gate_of_task(id: int) -> int:
    """Returns the number by which a task of another batch is awaited."""
    return -id


def _key(entry: Entry, number: int) -> tuple[int, int]:
    return entry.batch if number >= 0 else 0, number


class Gates:
    """Only gates with unfinished members exist, so unfinished tasks alone rebuild them after a restart."""

    def __init__(self, tasks: Mapping[int, Entry]) -> None:
        self._tasks = tasks
        self._gates: dict[tuple[int, int], _Gate] = {}
        self.blocked: Counter[str] = Counter()
        """By kind, the tasks that await a gate and are not held."""
        self.links: Counter[tuple[str, str]] = Counter()
        """By the kind that waits and the kind that it waits for."""
        self.newly_spoiled: set[tuple[int, int]] | None = None
        """While a caller has put a set here, it gets the batch and number of each gate that is spoiled."""

    def join(self, entry: Entry) -> None:
        for number in entry.member_of:
            if (entry.batch, number) not in self._gates:
                self._gates[entry.batch, number] = _Gate(entry.request.kind)
            self._gates[entry.batch, number].members += 1

    def wait(self, entry: Entry, awaits: tuple[int, ...]) -> None:
        """Makes a task wait for gates. Every member of those must have joined."""
        for number in awaits:
            if number < 0 and (other := self._tasks.get(-number)) and number not in other.member_of:
                other.member_of += (number,)
                self._gates[0, number] = _Gate(other.request.kind, 1, is_lenient=bool(other.cancelled))
            if (gate := self._gates.get(_key(entry, number))) and entry not in gate.waiters:
                gate.waiters[entry], gate.spoiled = None, False
                entry.awaits, entry.blockers = awaits, entry.blockers + 1
                self.links[entry.request.kind, gate.kind] += 1
        self.count(entry, 1)

    def count(self, entry: Entry, change: int) -> None:
        """Counts a task into `blocked` or out of it, as is needed around a change of its priority."""
        if entry.awaits and entry.priority >= 1:
            add(self.blocked, entry.request.kind, change)

    def leave(self, entry: Entry, succeeded: bool) -> Iterator[tuple[Entry, bool]]:
        """Yields the tasks whose wait `entry`'s end settles, each with whether it may run."""
        self._stop_waiting(entry)
        for number in entry.member_of:
            gate = self._gates[_key(entry, number)]
            gate.members -= 1
            if not succeeded and self.newly_spoiled is not None:
                self.newly_spoiled.add((entry.batch, number))
            if not (succeeded or gate.spoiled or gate.is_lenient):
                gate.spoiled = True
                for waiter in [waiter for waiter in gate.waiters if not waiter.request.allow_failed]:
                    self._stop_waiting(waiter)
                    yield waiter, False
            if not gate.members:
                del self._gates[_key(entry, number)]
                for waiter in gate.waiters:
                    add(self.links, (waiter.request.kind, gate.kind), -1)
                    waiter.blockers -= 1
                    if not waiter.blockers:
                        self._stop_waiting(waiter)
                        yield waiter, True

    def _stop_waiting(self, entry: Entry) -> None:
        self.count(entry, -1)
        for number in entry.awaits:
            if (gate := self._gates.get(_key(entry, number))) and entry in gate.waiters:
                del gate.waiters[entry]
                add(self.links, (entry.request.kind, gate.kind), -1)
        entry.awaits = ()


def add(counts: Counter[_Key], key: _Key, change: int) -> None:
    """Changes a count and drops it at zero, so that the counter stays as small as what it counts."""
    counts[key] += change
    if not counts[key]:
        del counts[key]
