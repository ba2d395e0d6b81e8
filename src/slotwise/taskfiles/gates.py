"""Turns `after`, `after_each` and the tasks' files into gates, in linear time and space."""

from collections import defaultdict
from collections.abc import Collection, Iterator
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
    _refuse_cycles(drafts, [draft for draft in drafts if draft.awaits], gates.members)


class _Gates:
    """A gate is made when a task first awaits it, so none is empty or unused."""

    def __init__(self, drafts: list[Draft]) -> None:
        self.members: list[list[Draft]] = []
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
        """A reader that may be among the writers gets a gate without itself."""
        if reader not in writers and pattern in self._of_patterns:
            return self._of_patterns[pattern]
        self._spend(len(writers), "inputs")
        members = [self._drafts[position] for position in writers if position != reader]
        gates = (self._open(members),) if members else ()
        return gates if reader in writers else self._of_patterns.setdefault(pattern, gates)

    def _index(self, name: str, keys: _Keys) -> list[tuple[_Keys, dict[object, list[Draft] | int]]]:
        """The tasks of that name, by the keys that they share with `keys` and then by those keys' values."""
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
        gate = len(self.members)
        self.members.append(members)
        own = (gate,)
        for member in members:
            member.member_of += own
        return gate

    def _spend(self, steps: int, key: str = "after_each") -> None:
        """Tasks with ever different keys could make the matching quadratic."""
        self._steps += steps
        if self._steps > 2 * LINKS:
            raise BadKey("matching these tasks takes too many links; give them the same keys", key)


def _refuse_cycles(drafts: list[Draft], waiting: list[Draft], members: list[list[Draft]]) -> None:
    """Pretend to run the tasks. Any that never start are in a cycle, or behind one."""
    unfinished = [len(group) for group in members]
    waiters: list[list[int]] = [[] for _ in members]
    closed = [len(draft.awaits) for draft in waiting]
    for position, draft in enumerate(waiting):
        for gate in draft.awaits:
            waiters[gate].append(position)
    ready = [draft for draft in drafts if not draft.awaits]
    while ready:
        for gate in ready.pop().member_of:
            unfinished[gate] -= 1
            for position in () if unfinished[gate] else waiters[gate]:
                closed[position] -= 1
                if not closed[position]:
                    ready.append(waiting[position])
    if any(closed):
        cycle = _cycle(waiting[next(p for p, count in enumerate(closed) if count)], members, unfinished)
        names = [f'"{draft.request.kind}"' for draft in cycle]
        if len(names) > _SHOWN_STEPS:
            names[_SHOWN_STEPS:] = ["…"]
        path = " after ".join([*names, names[0]])
        first, second = cycle[0], cycle[1 % len(cycle)].request.kind
        key = "after" if second in first.after else "after_each" if second in first.after_each else "inputs"
        fix = "remove one of the links. A task also comes after each that writes one of its `inputs`"
        raise BadDraft(first, BadKey(f"these tasks wait in a cycle ({path}); {fix}", key))


def _cycle(draft: Draft, members: list[list[Draft]], unfinished: list[int]) -> list[Draft]:
    """Follow closed gates from a task that never starts until one comes round again."""

    def closed_gates(draft: Draft) -> Iterator[int]:
        return (gate for gate in draft.awaits if unfinished[gate])

    path: dict[int, Draft] = {}
    while (gate := next(closed_gates(draft))) not in path:
        draft = path[gate] = next(
            member for member in members[gate] if any(True for _ in closed_gates(member))
        )
    cycle = list(path.values())[list(path).index(gate) :]
    first = min(range(len(cycle)), key=lambda position: cycle[position].entry)
    return cycle[first:] + cycle[:first]
