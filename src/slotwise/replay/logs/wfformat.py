"""WfFormat, the JSON of WfCommons, from version 1.5."""

import re
from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from io import StringIO

from msgspec import Struct

from slotwise.model.errors import InputError
from slotwise.model.units import MB, format_size
from slotwise.replay.logs import cells
from slotwise.replay.logs.documents import Amount, parse
from slotwise.replay.logs.lines import Line
from slotwise.replay.logs.log import NO_RUN_TIME, SHORTEST_WORKFLOW_TASK, Arrive, LoggedJob, Rows

LARGEST_DOCUMENT = 256 * MB  # It is parsed whole.

_OPENING = re.compile(r'\s*\{\s*("|$)')
_SERIAL_NUMBER = re.compile(r"_(ID\d+|\d{6,})$")


class _Task(Struct, rename="camel"):
    id: str
    name: str | None = None
    parents: list[str] = []
    children: list[str] = []
    input_files: list[str] = []


class _File(Struct, rename="camel"):
    id: str
    size_in_bytes: Amount | None = None


class _Command(Struct):
    program: str | None = None


class _Run(Struct, rename="camel"):
    id: str
    runtime_in_seconds: Amount | None = None
    core_count: Amount | None = None
    memory_in_bytes: Amount | None = None
    command: _Command | None = None


class _Specification(Struct):
    tasks: list[_Task]
    files: list[_File] = []


class _Execution(Struct, rename="camel"):
    tasks: list[_Run]
    executed_at: str | None = None


class _Workflow(Struct):
    specification: _Specification | None = None
    execution: _Execution | None = None


class _Document(Struct):
    workflow: _Workflow | None = None


def begins(line: str) -> bool:
    return bool(_OPENING.match(line))


def read(lines: Iterator[Line], arrive: Arrive) -> Rows:
    """Reads a workflow. All tasks arrive at once and wait for parents, so `arrive` changes nothing."""
    workflow = parse(_whole(lines), _Document, "read as WfFormat (a Spark log has an event a line)").workflow
    if workflow is None:
        raise InputError("this JSON has no `workflow`; name a WfFormat file or a Spark event log")
    if workflow.specification is None:
        raise InputError("this WfFormat file has no `workflow.specification`; convert it to version 1.5")
    if workflow.execution is None:
        raise InputError("this WfFormat file has no `workflow.execution`; use one that records a run")
    epoch = None
    with suppress(ValueError):
        epoch = cells.instant(workflow.execution.executed_at or "")
    return Rows("WfFormat", _jobs(workflow.specification, workflow.execution), epoch)


def _whole(lines: Iterator[Line]) -> str:
    text = StringIO()
    for line in lines:
        text.write(line.text.strip() + "\n")
        if text.tell() > LARGEST_DOCUMENT:
            limit = format_size(LARGEST_DOCUMENT)
            raise InputError(f"it is larger than the limit of {limit} for WfFormat; use a smaller workflow")
    return text.getvalue()


def _jobs(specification: _Specification, execution: _Execution) -> Iterator[LoggedJob | str]:
    tasks: dict[str, _Task] = {}
    for task in specification.tasks:
        if tasks.setdefault(task.id, task) is not task:
            raise InputError(f"two tasks have the id {cells.quoted(task.id)}; give each its own")
    runs = {run.id: run for run in execution.tasks}
    sizes = {file.id: max(0, round(file.size_in_bytes or 0)) for file in specification.files}
    parents = _parents(tasks)
    rows = {name: row for row, name in enumerate(_parents_first(parents))}
    for name in rows:
        task, run = tasks[name], runs.get(name)
        if run is None or run.runtime_in_seconds is None:
            yield NO_RUN_TIME
            continue
        inputs = [sizes[file] for file in set(task.input_files) if file in sizes]
        yield LoggedJob(
            kind=_kind(task, run),
            arrival=0,
            run_time=max(SHORTEST_WORKFLOW_TASK, run.runtime_in_seconds),
            cpus=run.core_count or 1,
            peak=max(0, round(run.memory_in_bytes or 0)) or None,
            input_size=sum(inputs) if inputs else None,
            parents=tuple({rows[parent] for parent in parents[name]}),
        )


def _parents(tasks: dict[str, _Task]) -> dict[str, list[str]]:
    """Returns each task's parents. An edge counts whichever of its ends names it."""
    parents = {name: list(task.parents) for name, task in tasks.items()}
    for name, task in tasks.items():
        for other in (*task.parents, *task.children):
            if other not in tasks:
                raise InputError(
                    f"task {cells.quoted(name)} has an edge to {cells.quoted(other)}, which is not a task; "
                    "add the task or remove the edge"
                )
        for child in task.children:
            parents[child].append(name)
    return parents


def _parents_first(parents: dict[str, list[str]]) -> list[str]:
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        task = cells.quoted(error.args[1][0])
        raise InputError(f"task {task} is its own ancestor; remove an edge of the cycle") from None


def _kind(task: _Task, run: _Run) -> str:
    """Returns a task's kind: under Pegasus, which numbers names, its program; otherwise its name."""
    name, numbered = _SERIAL_NUMBER.subn("", (task.name or task.id).strip())
    program = run.command and run.command.program
    return program if numbered and program and len(program.split()) == 1 else name or task.id
