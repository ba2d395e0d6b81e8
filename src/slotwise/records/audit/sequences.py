"""Checks one entity's events against the catalogue."""

from collections.abc import Iterator
from typing import NamedTuple

from slotwise.model.events import CATALOGUE, FIRST, Presence
from slotwise.records.audit.histories import History, Occurrence


class Fault(NamedTuple):
    problem: str
    event: str
    missing: bool = True
    """`event` is absent. Otherwise it is there and should not be."""


class Sequence:
    """One pass over a history, in constant memory."""

    __slots__ = ("counts", "entity", "faults", "last")

    def __init__(self, history: History) -> None:
        self.entity, self.last = history.entity, FIRST
        self.counts: dict[str, int] = {}
        self.faults: list[Fault] = []
        declared, counts = CATALOGUE[self.entity], self.counts
        before: Occurrence | None = None
        for occurrence in history.events:
            name = occurrence.event
            counts[name] = counts.get(name, 0) + 1
            if name not in declared:
                self.faults.append(Fault(f"has `{name}`, which is not in the catalogue", name, False))
                continue
            if occurrence == before:
                self.faults.append(Fault(f"has `{name}` twice", name, False))
            elif self.last not in declared[name].after:
                self.faults.append(self._misplaced(name))
            self.last, before = name, occurrence

    @property
    def is_open(self) -> bool:
        return self.last == FIRST or not CATALOGUE[self.entity][self.last].final

    def lacks(self, event: str) -> bool:
        """Says whether the event is absent, with no fault that says so yet."""
        return event not in self.counts and not any(fault.event == event for fault in self.faults)

    def unended(self, evidence: str, likely: str | None = None) -> Fault:
        """Returns the fault of a sequence that is open although its entity is over."""
        if self.last == FIRST:
            return Fault("has no events", next(self._followers()))
        endings = [name for name in self._followers() if CATALOGUE[self.entity][name].final]
        names = [likely] if likely else endings
        return Fault(f"has `{self.last}` and no {_either(names)}, although {evidence}", names[0])

    def _followers(self) -> Iterator[str]:
        return (name for name, declared in CATALOGUE[self.entity].items() if self.last in declared.after)

    def _misplaced(self, name: str) -> Fault:
        declared = CATALOGUE[self.entity]
        between = [other for other in self._followers() if other in declared[name].after]
        between = [other for other in between if declared[other].presence != Presence.OPTIONAL] or between
        if between:
            return Fault(f"has no {_either(between)} before `{name}`", between[0])
        if self.last == FIRST:
            first = next(self._followers())
            return Fault(f"begins with `{name}`, not `{first}`", first)
        problem = f"has `{name}` twice" if name == self.last else f"has `{name}` after `{self.last}`"
        return Fault(problem, name, False)


def _either(names: list[str]) -> str:
    return " or ".join(f"`{name}`" for name in names)
