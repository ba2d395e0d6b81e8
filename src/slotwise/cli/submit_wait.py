"""`submit` and `wait`."""

import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from slotwise.cli.options import (
    AnyConfig,
    Batch,
    Cpus,
    FailFast,
    Json,
    Memory,
    Names,
    Retries,
    State,
    Time,
    Url,
    with_flags,
)
from slotwise.cli.terminal import say, show_json, tell
from slotwise.model.errors import InputError, UnreachableError

commands = typer.Typer()


@commands.command()
def submit(
    what: Annotated[
        list[str], typer.Argument(metavar="TASKS | -- COMMAND...", help="A task file, or one command.")
    ],
    state: State = None,
    url: Url = None,
    wait_for_end: Annotated[bool, typer.Option("--wait", help="Wait until the tasks have ended.")] = False,
    cpus: Cpus = None,
    memory: Memory = None,
    time: Time = None,
    retries: Retries = None,
    fail_fast: FailFast = False,
    as_json: Json = False,
    config: AnyConfig = None,
) -> None:
    """Give the service a task file or one command. Prints the batch's id."""
    from slotwise.client.connection import Connection
    from slotwise.model.units import counted

    if "--" in sys.argv:
        # One word may be a whole shell line. Several are a program and its arguments.
        document = {"workdir": str(Path.cwd()), "tasks": [{"command": what if len(what) > 1 else what[0]}]}
    elif len(what) > 1:
        raise InputError("give one task file, or put -- before a command: slotwise submit -- echo hi")
    else:
        from slotwise.taskfiles.files import read_task_file

        document = read_task_file(what[0], str(Path.cwd()))
    document = with_flags(document, fail_fast, cpus=cpus, memory=memory, time=time, retries=retries)
    accepted = Connection.find(state, url).submit(document)
    tell(accepted.pop("warnings"))
    say(
        f"{counted(accepted['tasks'], 'task')} in batch {accepted['batch']}, from id {accepted['first_task']}"
    )
    if wait_for_end:
        wait_and_exit(state, url, None, accepted["batch"], as_json, accepted)
    print(accepted["batch"]) if not as_json else show_json(accepted)


@commands.command()
def wait(
    names: Names = None,
    batch: Batch = None,
    state: State = None,
    url: Url = None,
    as_json: Json = False,
    config: AnyConfig = None,
) -> None:
    """Wait until tasks have ended. Exit 1 unless all succeeded."""
    wait_and_exit(state, url, names, batch, as_json, {})


def wait_and_exit(
    state: Path | None,
    url: str | None,
    names: list[str] | None,
    batch: int | None,
    as_json: bool,
    known: dict[str, int],
) -> None:
    from slotwise.cli.progress import FAILURES_SHOWN, ProgressLine, conclude
    from slotwise.cli.source import Source
    from slotwise.client.waiting import until_ended
    from slotwise.model.tasks import unfinished

    source = Source(state, url, names, batch)
    with closing(ProgressLine()) as progress:
        for found in until_ended(
            lambda **query: source.ask(partial(Source.progress, kinds=True, **query)),
            lambda **query: source.ask(partial(Source.ended, **query)),
        ):
            if (left := unfinished(found["tasks"])) and not source.service:
                raise UnreachableError(
                    f"tasks have not ended ({left:,}), and no service is running for {source.folder}. "
                    "Start it with `slotwise serve`, or `slotwise run TASKS --resume`."
                )
            if left:
                progress.update(found)
    counts = found["tasks"]
    failures = (
        source.ask(lambda source: source.progress(FAILURES_SHOWN))["failures"] if counts["failed"] else []
    )
    summary = {**known, "tasks": counts, "failures": failures, "moved_aside": found["moved_aside"]}
    raise typer.Exit(conclude(summary, progress.elapsed, as_json=as_json))
