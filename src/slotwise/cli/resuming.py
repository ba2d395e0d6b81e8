"""Tells what a run keeps of the last one, and what a resumed one would."""

from collections.abc import Sequence
from typing import Any

from slotwise.cli.terminal import name_and_values, say
from slotwise.model.tasks import TaskSpec
from slotwise.model.units import counted
from slotwise.workloads.tasks import STILL_RUNS, Resumption

_MOST_LISTED = 100  # `plan --json` has them all.


def tell_of_start(tasks: int, batch: int, resumption: Resumption | None, restart: str | None) -> None:
    line = f"{counted(tasks, 'task')} in batch {batch}"
    if resumption and resumption.has_failures and resumption.succeeded and restart is None:
        say(f"Starting afresh. With --resume, this run would keep {counted(resumption.succeeded, 'task')}.")
    if restart == "resume":
        running = sum(reason == STILL_RUNS for reason in resumption.reasons.values()) if resumption else 0
        has_past = resumption and (resumption.last or resumption.succeeded)
        line += (
            f", {resumption.succeeded:,} kept from the last run"
            if resumption and has_past
            else ", with no earlier run"
        )
        line += f", {running:,} taken over while running" if running else ""
    say(line)
    if resumption and restart == "resume" and (missing := resumption.missing_inputs()):
        say(_missing_line(missing))
    if resumption and (left := resumption.results_left()):
        say(_left_line(left))


def resume_plan(resumption: Resumption, tasks: Sequence[TaskSpec]) -> dict[str, Any]:
    return {
        "kept": resumption.succeeded,
        "tasks": [
            {
                "name": tasks[at].request.kind,
                "each": tasks[at].each,
                "label": tasks[at].label,
                "reason": reason,
            }
            for at, reason in sorted(resumption.reasons.items())
        ],
        "unchecked": len(resumption.doubted),
        "inputs_missing": resumption.missing_inputs(),
        "outputs_left": resumption.results_left(),
    }


def resume_lines(plan: dict[str, Any]) -> list[str]:
    tasks = plan["tasks"]
    kept = counted(plan["kept"], "task")
    lines = [f"A resumed run would keep {kept} and run {len(tasks):,}{':' if tasks else '.'}"]
    lines += [f"  {name_and_values(task)}: {task['reason']}" for task in tasks[:_MOST_LISTED]]
    if len(tasks) > _MOST_LISTED:
        lines.append(f"  and {len(tasks) - _MOST_LISTED:,} more; see --json")
    if plan["unchecked"]:
        lines.append(
            f"That is as seen from here. The run will first have a worker look at the files of "
            f"{counted(plan['unchecked'], 'task')}."
        )
    lines += [_missing_line(plan["inputs_missing"])] if plan["inputs_missing"] else []
    return lines + ([_left_line(plan["outputs_left"])] if plan["outputs_left"] else [])


def foreign_lines(paths: Sequence[str]) -> list[str]:
    what = "slotwise did not make these, or they have changed since. They would be moved aside, and kept"
    return [f"{what}: {_listed(paths)}", ""] if paths else []


def _missing_line(paths: Sequence[str]) -> str:
    return f"These inputs are missing, and the results that were made from them are kept: {_listed(paths)}"


def _left_line(paths: Sequence[str]) -> str:
    return f"No task in the file writes these any more, and they are kept: {_listed(paths)}"


def _listed(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _MOST_LISTED:,} more" if len(paths) > _MOST_LISTED else ""
    return ", ".join(paths[:_MOST_LISTED]) + more
