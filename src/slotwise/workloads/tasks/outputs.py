"""Keeps one owner for each path across batches: the task that was submitted last."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.model.errors import InputError
from slotwise.model.paths import PathTree, Places
from slotwise.model.scripts import scripts_of
from slotwise.model.stamps import fingerprint
from slotwise.model.tasks import Submission, TaskSpec
from slotwise.parsing.limits import LINKS
from slotwise.scheduling.gates import gate_of_task
from slotwise.store.batches import OPEN_BATCHES, Inheritance, with_descendants
from slotwise.store.claims import Claimant, claimants, claims_of, supervisors_above
from slotwise.store.database import Store
from slotwise.store.successes import Output, outputs_at
from slotwise.taskfiles.claims import starts_of


class Takeover(NamedTuple):
    submission: Submission
    """The submission's tasks now also await the earlier tasks that write their files."""
    displaced: dict[int, str]
    """The unfinished tasks that write one of its paths, each with why it is to be cancelled."""


def check_outputs(submission: Submission, state: str) -> None:
    """Refuse an output that would take more with it. Blocks on the file system. Raises InputError."""
    places = Places()
    for task in submission.tasks:
        for claim in task.claims:
            if hazard := places.hazard(claim.path, [task.command.workdir, submission.workdir], state):
                source = f"{submission.source}, " if submission.source else ""
                raise InputError(
                    f'{source}task "{task.label}": its output {claim.path} {hazard}.\n'
                    "An output is moved aside before each attempt, so give the task a path of its own."
                )


def take_over(store: Store, submission: Submission, parent: int | None, inherited: Inheritance) -> Takeover:
    """Finds how a submission meets the unfinished tasks. Those that it inherits are its own."""
    if not store.row(f"SELECT 1 FROM claims WHERE EXISTS ({OPEN_BATCHES})"):
        return Takeover(submission, {})
    places, above = Places(), supervisors_above(store, parent)
    reads = [(*task.inputs, *scripts_of(task.command)) for task in submission.tasks]
    starts = {pattern: list(starts_of(pattern, places)) for patterns in reads for pattern in patterns}
    asked = {claim.place for task in submission.tasks for claim in task.claims}
    asked |= {start.rstrip("/") for each in starts.values() for start, _ in each}
    spared = set(inherited.kept.values())
    below = set(with_descendants(store, parents=list(spared))) if spared else ()
    tree = _tree_of(
        each
        for each in claimants(store, asked)
        if each.is_unfinished and not (each.task in above or each.task in spared or each.batch in below)
    )
    # A child that waited for a task outside its supervisor's own might wait for that supervisor.
    family = None if parent is None else set(with_descendants(store, parents=[parent]))

    @cache
    def writers(pattern: str) -> set[int]:
        found = (each for start, parts in starts[pattern] for each, _ in tree.reached_by(start, parts))
        return {each.task for each in found if family is None or each.batch in family}

    tasks, displaced, links = [], {}, 0
    for position, (task, patterns) in enumerate(zip(submission.tasks, reads, strict=True)):
        awaited = set[int]().union(*map(writers, patterns))
        for claim in task.claims:
            for other, _ in tree.reached_by(claim.place, []):
                displaced[other.task] = f'a later task, "{task.label}", writes {claim.path}'
                awaited.add(other.task)
        if (links := links + len(awaited)) > LINKS:
            raise InputError(
                "too many of these tasks read files of tasks that have not ended. Wait for those."
            )
        gates = tuple(map(gate_of_task, sorted(awaited)))
        may_have_begun = position in inherited.kept or position in inherited.done
        tasks.append(replace(task, awaits=task.awaits + gates) if gates and not may_have_begun else task)
    return Takeover(dataclasses.replace(submission, tasks=tasks), displaced)


def superseded(store: Store, batch: int, ids: Iterable[int]) -> dict[int, str]:
    """Returns those of a batch's tasks that no longer own a path of theirs, each with why."""
    if not store.row("SELECT 1 FROM claims"):
        return {}
    claims = {id: claims_of(store, id) for id in ids}
    (parent,) = store.row("SELECT parent FROM batches WHERE id = ?", batch) or (None,)
    above, own = supervisors_above(store, parent), set(with_descendants(store, [batch]))
    listed = [claim for each in claims.values() for claim in each]
    tree = _tree_of(
        each
        for each in claimants(store, {claim.place for claim in listed})
        if each.batch > batch and each.batch not in own and each.task not in above
    )
    # The later task's claim goes with its batch, and the record of what it made does not.
    outputs, found = defaultdict(Output, outputs_at(store, [claim.path for claim in listed])), {}
    for id, claim in ((id, claim) for id, each in claims.items() for claim in each):
        later = [other.task for other, _ in tree.reached_by(claim.place, [])]
        if later or (outputs[claim.path].made_by or 0) > id:
            owner = max(later, default=outputs[claim.path].made_by)
            found[id] = f"{claim.path} now belongs to a later task, {owner}"
    return found


def foreign_outputs(store: Store, tasks: Iterable[TaskSpec]) -> Iterator[str]:
    """Yields the paths at which something stands that slotwise did not make, or that has changed."""
    paths = [claim.path for task in tasks for claim in task.claims if os.path.lexists(claim.path)]
    outputs = defaultdict(Output, outputs_at(store, paths))
    return (
        path
        for path in paths
        if fingerprint(path) not in (outputs[path].record.made, outputs[path].record.failed)
    )


def _tree_of(claims: Iterable[Claimant]) -> PathTree[Claimant]:
    tree = PathTree[Claimant]()
    for each in claims:
        tree.add(each.place, each, is_folder=not os.path.isfile(each.place))
    return tree
