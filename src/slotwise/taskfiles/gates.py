"""Turns `after`, `after_each` and the tasks' files into gates, in linear time and space.

A gate is a numbered set of tasks, its members. A task that awaits a gate starts when they all have ended.
"""

from collections import defaultdict
from collections.abc import Collection
from graphlib import CycleError, TopologicalSorter
from itertools import count
from operator import itemgetter

from slotwise.model.recipes import Linked, bases
from slotwise.parsing.keys import BadKey, shown, suggestion
from slotwise.parsing.limits import LINKS
from slotwise.taskfiles.claims import Writers
from slotwise.taskfiles.drafts import BadDraft, Draft

_Keys = tuple[str, ...]
_SHOWN_STEPS = 8  # Of a cycle, so that the message stays short.


def link(drafts: list[Draft]) -> None:
    """Set `claims`, `member_of`, `awaits` and `basis` on the drafts. Raises BadDraft."""
    writers, named = Writers(drafts), [draft for draft in drafts if draft.after or draft.after_each]
    if not (named or writers.any):
        return
    gates = _Gates(drafts)
    try:
        for draft in named:
            draft.awaits = gates.after(draft.after)
            for name in draft.after_each:
                draft.awaits += gates.after_each(name, draft)
        # The links that files give are left out of the basis, since the stamps of those files stand for them.
        linked = [Linked(each.command, each.member_of, each.awaits) for each in drafts if named]
        for draft, basis in zip(drafts, bases(linked) if named else (), strict=False):
            draft.basis = basis
        for position, draft in enumerate(drafts if writers.any else ()):
            for pattern, others in writers.read_by(position):
                draft.awaits += gates.after_writers(pattern, others, position)
    except BadKey as problem:
        raise BadDraft(draft, problem) from None
    _refuse_cycles(drafts)


class _Gates:
    """Makes each gate when a task first awaits it, so that none is empty or unused."""

    def __init__(self, drafts: list[Draft]) -> None:
        self._numbers = count()
        self._kinds: dict[str, list[Draft]] = defaultdict(list)
        for draft in drafts:
            self._kinds[draft.request.kind].append(draft)
        self._whole: dict[str, int] = {}
        self._after: dict[_Keys, tuple[int, ...]] = {}
        self._partners: dict[tuple[str, _Keys], list[tuple[_Keys, dict[object, list[Draft] | int]]]] = {}
        self._drafts, self._of_patterns = drafts, dict[str, tuple[int, ...]]()
        self._steps = 0

    def after(self, names: _Keys) -> tuple[int, ...]:
        if names not in self._after:
            for name in names:
                if name not in self._whole:
                    self._whole[name] = self._open(self._named(name, "after"))
            self._after[names] = tuple(self._whole[name] for name in names)
        return self._after[names]

    def after_each(self, name: str, draft: Draft) -> tuple[int, ...]:
        keys = tuple(draft.each)
        if (name, keys) not in self._partners:
            self._partners[name, keys] = self._index(name, keys)
        found = []
        for shared, by_values in self._partners[name, keys]:
            self._spend(1)
            values = itemgetter(*shared)(draft.each)
            if (gate := by_values.get(values)) is not None:
                if isinstance(gate, list):
                    gate = by_values[values] = self._open(gate)
                found.append(gate)
        if not found:
            shared = self._partners[name, keys][0][0]
            wanted = ", ".join(f'{shown(key)} = "{shown(draft.each[key])}"' for key in shared)
            raise BadKey(f'no "{name}" has {wanted}; give both tasks the same values in `each`', "after_each")
        return tuple(found)

    def after_writers(self, pattern: str, writers: Collection[int], reader: int) -> tuple[int, ...]:
        """Returns the gate of a pattern's writers. A reader that is among them gets one without itself."""
        if reader not in writers and pattern in self._of_patterns:
            return self._of_patterns[pattern]
        self._spend(len(writers), "inputs")
        members = [self._drafts[position] for position in writers if position != reader]
        gates = (self._open(members),) if members else ()
        return gates if reader in writers else self._of_patterns.setdefault(pattern, gates)

    def _index(self, name: str, keys: _Keys) -> list[tuple[_Keys, dict[object, list[Draft] | int]]]:
        """Returns the tasks of that name, by the keys that they share with `keys` and then by the values."""
        partners = self._named(name, "after_each")
        self._spend(len(partners))
        groups: dict[_Keys, dict[object, list[Draft]]] = defaultdict(dict)
        for partner in partners:
            shared = tuple([key for key in keys if key in partner.each])
            if not shared:
                raise BadKey(
                    f'this task and "{name}" have no key of `each` in common; give them one, or use `after`',
                    "after_each",
                )
            groups[shared].setdefault(itemgetter(*shared)(partner.each), []).append(partner)
        return [(shared, {**by_values}) for shared, by_values in groups.items()]

    def _named(self, name: str, key: str) -> list[Draft]:
        if name not in self._kinds:
            raise BadKey(f'no task is named "{shown(name)}"; {suggestion(name, self._kinds)}', key)
        return self._kinds[name]

    def _open(self, members: list[Draft]) -> int:
        gate = next(self._numbers)
        own = (gate,)
        for member in members:
            member.member_of += own
        return gate

    def _spend(self, steps: int, key: str = "after_each") -> None:
        """Bounds the matching, which tasks with ever different keys could make quadratic."""
        self._steps += steps
        if self._steps > 2 * LINKS:
            raise BadKey("matching these tasks takes too many links; give them the same keys", key)


def _refuse_cycles(drafts: list[Draft]) -> None:
    # Only a task that both waits and is waited for can be in a cycle.
    between = [draft for draft in drafts if draft.awaits and draft.member_of]
    # A node is a gate's number or, below zero, the complement of a task's position.
    graph = TopologicalSorter[int]()
    for position, draft in enumerate(between):
        graph.add(~position, *draft.awaits)
        for gate in draft.member_of:
            graph.add(gate, ~position)
    try:
        graph.prepare()
    except CycleError as error:
        raise _cycle_problem([between[~node] for node in reversed(error.args[1][1:]) if node < 0]) from None


def _cycle_problem(cycle: list[Draft]) -> BadDraft:
    """Each task of `cycle` waits for the next. The message begins with the one that was written first."""
    start = min(range(len(cycle)), key=lambda position: cycle[position].entry)
    cycle = cycle[start:] + cycle[:start]
    names = [f'"{draft.request.kind}"' for draft in cycle]
    if len(names) > _SHOWN_STEPS:
        names[_SHOWN_STEPS:] = ["…"]
    path = " after ".join([*names, names[0]])
    first, second = cycle[0], cycle[1 % len(cycle)].request.kind
    key = "after" if second in first.after else "after_each" if second in first.after_each else "inputs"
    fix = "remove one of the links. A task also comes after each that writes one of its `inputs`"
    return BadDraft(first, BadKey(f"these tasks wait in a cycle ({path}); {fix}", key))
