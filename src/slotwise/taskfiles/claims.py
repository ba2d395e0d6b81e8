"""Gives each path that a submission writes one owner, and finds who reads what another writes."""

import os
from collections.abc import Iterator

from slotwise.model.files import Claim
from slotwise.model.paths import PathTree, Places, alternatives, and_parents, is_special, split_pattern
from slotwise.model.scripts import scripts_of
from slotwise.model.stamps import reached_by
from slotwise.model.tasks import Command
from slotwise.parsing.keys import BadKey
from slotwise.parsing.limits import LINKS
from slotwise.taskfiles.drafts import BadDraft, Draft


def claims_of(command: Command, places: Places) -> tuple[Claim, ...]:
    """Returns a claim for each path that the command writes, unless it is inside another of them."""
    written = {path: None for path in command.written if not is_special(path)}
    outermost = (path for path in written if written.keys().isdisjoint(and_parents(os.path.dirname(path))))
    return tuple([Claim(path, places.of(path)) for path in outermost])


def starts_of(pattern: str, places: Places) -> Iterator[tuple[str, list[str]]]:
    """Yields the pattern split, once for each place that its beginning or a link in it leads through."""
    for start, parts in map(split_pattern, alternatives(pattern)):
        yield from ((place, parts) for place in places.on_the_way(start))
    for link in (entry.path for entry in reached_by(pattern) if entry.is_link):
        yield from ((place, []) for place in places.on_the_way(link))


class Writers:
    """Finds who writes each path. Construction sets the drafts' `claims`, blocks, and raises BadDraft."""

    def __init__(self, drafts: list[Draft]) -> None:
        self._places, self._tree = Places(), PathTree[tuple[int, str]]()
        self._drafts, self._found = drafts, dict[str, dict[int, str]]()
        writers = [
            (position, draft)
            for position, draft in enumerate(drafts)
            if draft.command.outputs or draft.command.stdout or draft.command.stderr
        ]
        for position, draft in writers:
            draft.claims = claims_of(draft.command, self._places)
            for claim in draft.claims:
                for place in set(claim):
                    self._tree.add(place, (position, claim.path), is_folder=claim.path not in _files(draft))
        self.any = any(draft.claims for _, draft in writers)
        for position, draft in writers:
            self._refuse_shared(position, draft)

    def read_by(self, position: int) -> Iterator[tuple[str, dict[int, str]]]:
        """Yields each pattern that the task reads and others write, with their positions. Raises BadKey."""
        draft = self._drafts[position]
        for pattern in (*draft.inputs, *scripts_of(draft.command)):
            if (own := self._writers(pattern).get(position)) and pattern in draft.inputs:
                raise BadKey(
                    f"the task writes {own}, which is or overlaps its input {draft.command.short(pattern)}; "
                    "write to another path, or name the inputs more narrowly",
                    "inputs",
                )
            found = self._found[pattern]
            if position in found:
                # Wildcards that enter its own folder also enter those of the other rows of its `each`.
                found = {
                    at: path for at, path in found.items() if path or self._drafts[at].entry != draft.entry
                }
                found[position] = ""
            yield pattern, found

    def _writers(self, pattern: str) -> dict[int, str]:
        """Returns the pattern's writers by position, each with the path if that is certain to be reached."""
        if pattern not in self._found:
            found = self._found[pattern] = {}
            for start, parts in starts_of(pattern, self._places):
                for (position, path), is_certain in self._tree.reached_by(start, parts):
                    found[position] = path if is_certain else found.get(position, "")
            if self._tree.steps > 2 * LINKS:
                raise BadKey(
                    "matching these against the outputs takes too long; use fewer wildcards", "inputs"
                )
        return self._found[pattern]

    def _refuse_shared(self, position: int, draft: Draft) -> None:
        for claim in draft.claims:
            for other, path in (each for place in set(claim) for each in self._tree.above(place)):
                if other != position:
                    how = "too" if self._places.of(path) == claim.place else f"as part of {path}"
                    problem = (
                        f"{_label(draft)} writes {claim.path}, and {_label(self._drafts[other])} "
                        f"writes it {how}; give each task paths of its own"
                    )
                    raise BadDraft(draft, BadKey(problem))


def _files(draft: Draft) -> set[str]:
    return {*draft.command.outputs, *draft.command.streams}


def _label(draft: Draft) -> str:
    values = ", ".join(f"{key}={value}" for key, value in list(draft.each.items())[:4])
    return f'task "{draft.request.kind}"' + (f" ({values})" if values else "")
