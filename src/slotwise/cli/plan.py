"""`plan`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slotwise.cli.options import (
    Config,
    Cpus,
    Json,
    Memory,
    State,
    Time,
    run_file,
    settings_in_force,
    state_folder,
    with_flags,
)
from slotwise.cli.pools_text import application_lines, pool_warnings, service_warnings
from slotwise.cli.tasks_text import waiting_lines
from slotwise.cli.terminal import show, show_json
from slotwise.model.errors import InputError, UnreachableError
from slotwise.model.units import counted

if TYPE_CHECKING:
    from slotwise.model.plans import PoolPlan
    from slotwise.model.status import PoolStatus

commands = typer.Typer()

_MOST_NAMED = 5  # Workers for each reason, so that a large pool's plan fits a screen.
_JSON_KEYS = (
    *("name", "slots", "target", "reason", "reason_codes", "kept", "kept_codes"),
    *("observing", "stale", "change", "warnings", "applications", "overrides"),
)


@commands.command()
def plan(
    tasks: Annotated[
        str | None, typer.Argument(metavar="[TASKS]", help="Also plan for this task file.")
    ] = None,
    config: Config = None,
    state: State = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="List what a resumed run would run, and why.")
    ] = False,
    cpus: Cpus = None,
    memory: Memory = None,
    time: Time = None,
    as_json: Json = False,
) -> None:
    """Show what one tick would do now, and change nothing."""
    import msgspec

    from slotwise.cli.logging import silence_logging
    from slotwise.cli.resuming import foreign_lines, resume_lines, resume_plan
    from slotwise.service.preview import preview
    from slotwise.taskfiles.files import read_task_file
    from slotwise.taskfiles.submissions import build_submission

    if resume and not tasks:
        raise InputError("--resume needs the task file: slotwise plan TASKS --resume")
    silence_logging()
    settings = settings_in_force(config)
    document = read_task_file(tasks, str(Path.cwd())) if tasks else None
    submission = (
        build_submission(with_flags(document, False, cpus=cpus, memory=memory, time=time))
        if document
        else None
    )
    found = preview(
        state_folder(state), settings, submission, run_file(tasks) if tasks else "", resume=resume
    )
    resumed = (
        {"resume": resume_plan(found.resumption, submission.tasks)} if submission and found.resumption else {}
    )
    waiting = msgspec.to_builtins(found.waiting)
    service = {"rejected_configuration": found.rejected_configuration}
    foreign = [path.removeprefix(f"{Path.cwd()}/") for path in found.foreign]
    if as_json:
        pools = [
            {key: getattr(status, key) for key in _JSON_KEYS}
            | {"stop": list(own.stop), "stop_codes": own.stop, "drain": own.drain}
            for status, own in found.pools
        ]
        show_json(
            {"pools": msgspec.to_builtins(pools), "waiting": waiting, "moved_aside": foreign}
            | service
            | resumed
        )
    else:
        lines = service_warnings(service) + ([*resume_lines(resumed["resume"]), ""] if resumed else [])
        lines += foreign_lines(foreign)
        lines += [line for status, own in found.pools if not status.stale for line in _lines(status, own)]
        for line in lines + (["", "Tasks, if that were done:", *waiting_lines(waiting)] if waiting else []):
            show(line)
    if stale := [f'pool "{status.name}": {status.stale}' for status, _ in found.pools if status.stale]:
        raise UnreachableError("\n".join(stale))


def _lines(status: "PoolStatus", own: "PoolPlan") -> list[str]:
    import msgspec

    move = (f"{own.slots} -> " if own.target != own.slots else "") + counted(own.target, "slot")
    lines = [f"{own.name}: {move}; {status.reason}"]
    if status.observing not in ("", *(each.text for each in status.overrides)):
        lines.append(f"  it only observes: {status.observing}")
    plain = msgspec.to_builtins(status)
    lines += [f"  {line}" for line in pool_warnings(plain)]
    proviso = "if that were done: " if own.changes else ""
    lines += [f"  {proviso}{line}" for line in application_lines(plain)]
    lines += [f"  would stop {_worker(status, job)}" for job in own.stop]
    named: Counter[str] = Counter()
    for job, reason in status.kept.items():
        named[reason] += 1
        lines += [f"  would keep {_worker(status, job)}: {reason}"] if named[reason] <= _MOST_NAMED else []
    unnamed = {reason: count - _MOST_NAMED for reason, count in named.items() if count > _MOST_NAMED}
    return lines + [f"  would keep {count:,} more: {reason}" for reason, count in unnamed.items()]


def _worker(status: "PoolStatus", job: str) -> str:
    """A job that brought up no worker has no other name, and a worker that has no job is given by its id."""
    worker = status.workers_by_job.get(job, job)
    return job if worker == job else f"{worker} (job {job})"
