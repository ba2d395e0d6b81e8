"""Dependencies. A gate opens when all its members have ended."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from slotwise.scheduling.entries import Entry


@dataclass(slots=True)
class _Gate:
    members: int = 0
    """Those that have not ended."""
    waiters: list[Entry] = field(default_factory=list)
    spoiled: bool = False


class Gates:
    """Only gates with unfinished members exist, so unfinished tasks alone rebuild them after a restart."""

    def __init__(self) -> None:
        self._gates: dict[tuple[int, int], _Gate] = {}

    def join(self, entry: Entry) -> None:
        for number in entry.member_of:
            self._gates.setdefault((entry.batch, number), _Gate()).members += 1

    def wait(self, entry: Entry, awaits: Iterable[int]) -> None:
        """Call this once every task of the batch has joined."""
        for number in awaits:
            if gate := self._gates.get((entry.batch, number)):
                gate.waiters.append(entry)
                entry.blockers += 1

    def leave(self, entry: Entry, succeeded: bool) -> Iterator[tuple[Entry, bool]]:
        """The tasks whose wait `entry`'s end settles, each with whether it may run."""
        for number in entry.member_of:
            gate = self._gates[entry.batch, number]
            gate.members -= 1
            if not succeeded and not gate.spoiled:
                gate.spoiled = True
                doomed = [waiter for waiter in gate.waiters if not waiter.request.allow_failed]
                gate.waiters = [waiter for waiter in gate.waiters if waiter.request.allow_failed]
                yield from ((waiter, False) for waiter in doomed)
            if not gate.members:
                del self._gates[entry.batch, number]
                for waiter in gate.waiters:
                    waiter.blockers -= 1
                    if not waiter.blockers:
                        yield waiter, True
