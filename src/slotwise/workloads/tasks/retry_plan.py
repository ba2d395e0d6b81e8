"""Which tasks of one batch a `retry` runs again, and in what order. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from slotwise.model.tasks import UNFINISHED, UNSUCCESSFUL, Blame, Request, Status
from slotwise.store.reopening import StoredTask


@dataclass(slots=True)
class RetryPlan:
    reopened: list[StoredTask] = field(default_factory=list)
    """Each of these tasks is listed after all that it comes after."""
    refused: dict[int, str] = field(default_factory=dict)
    """Chosen tasks that cannot run, with why."""
    new_blames: dict[int, Blame] = field(default_factory=dict)
    """These are for tasks that were skipped for a reopened task, and stay skipped for another."""
    outdated: list[int] = field(default_factory=list)
    """These tasks did not wait for a reopened task to succeed, under `allow_failed`."""


def plan_retry(
    tasks: Sequence[StoredTask],
    chosen: set[int],
    requests: Mapping[int, Request],
    superseded: Mapping[int, str],
) -> RetryPlan:
    """Plans a retry. `superseded` has the tasks whose outputs belong to later tasks, each with why."""
    plan, reopened_gates = RetryPlan(), set[int]()
    blames: dict[int, Blame] = {}  # By gate.
    for task in _in_order([task for task in tasks if task.status in UNSUCCESSFUL]):
        request, is_skipped = requests[task.request], task.status is Status.SKIPPED
        obstacles = () if request.allow_failed else (blames[gate] for gate in task.awaits if gate in blames)
        obstacle, blame = next(iter(obstacles), None), Blame(task.id, request.kind, task.status)
        is_wanted = task.id in chosen or (is_skipped and reopened_gates.intersection(task.awaits))
        if is_wanted and not (obstacle or task.id in superseded):
            plan.reopened.append(task)
            reopened_gates.update(task.member_of)
            continue
        if is_wanted and task.id in superseded:
            plan.refused[task.id] = superseded[task.id]
        elif task.id in chosen:
            plan.refused[task.id] = f"{obstacle}. Retry that one too"
        for gate in task.member_of:
            blames.setdefault(gate, obstacle if is_skipped and obstacle else blame)
        if is_skipped and obstacle:
            plan.new_blames[task.id] = obstacle
    reopened = {task.id for task in plan.reopened}
    stale = {task.id for task in tasks if task.blamed in reopened}
    plan.new_blames = {id: blame for id, blame in plan.new_blames.items() if id in stale}
    passed = reopened_gates - {gate for task in tasks if task.status in UNFINISHED for gate in task.member_of}
    plan.outdated = [
        task.id
        for task in tasks
        if task.status not in UNSUCCESSFUL and requests[task.request].allow_failed
        if passed.intersection(task.awaits)
    ]
    return plan


def _in_order(tasks: Sequence[StoredTask]) -> Iterator[StoredTask]:
    """Yields each task after those of the tasks that it awaits."""
    # A node is a gate's number, or a task's position in a tuple.
    graph = TopologicalSorter[int | tuple[int]]()
    for position, task in enumerate(tasks):
        graph.add((position,), *task.awaits)
        for gate in task.member_of:
            graph.add(gate, (position,))
    return (tasks[node[0]] for node in graph.static_order() if isinstance(node, tuple))
