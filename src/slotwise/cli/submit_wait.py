"""`submit` and `wait`."""

import sys
import time as clock
from collections.abc import Sequence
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
    warnings = accepted.pop("warnings", ())
    tell(accepted.pop("notes", ()), warnings)
    say(
        f"{counted(accepted['tasks'], 'task')} in batch {accepted['batch']}, from id {accepted['first_task']}"
    )
    if wait_for_end:
        _wait(state, url, None, accepted["batch"], as_json, accepted, warnings)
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
    _wait(state, url, names, batch, as_json, {})


def _wait(
    state: Path | None,
    url: str | None,
    names: list[str] | None,
    batch: int | None,
    as_json: bool,
    known: dict[str, int],
    warnings: Sequence[str] = (),
) -> None:
    from slotwise.cli.progress import FAILURES_SHOWN, Progress, conclude, unfinished
    from slotwise.cli.source import Source
    from slotwise.client.connection import poll_interval

    source, progress = Source(state, url, names, batch), Progress()
    try:
        while unfinished(counts := (found := source.ask(partial(Source.progress, kinds=True)))["tasks"]):
            if not source.service:
                raise UnreachableError(
                    f"tasks have not ended ({unfinished(counts):,}), "
                    f"and no service is running for {source.folder}. "
                    "Start it with `slotwise serve`, or `slotwise run TASKS --resume`."
                )
            progress.update(found)
            clock.sleep(poll_interval(progress.elapsed))
    finally:
        progress.close()
    found = source.ask(lambda source: source.progress(FAILURES_SHOWN))
    tell(warnings)
    raise typer.Exit(conclude(known | found, progress.elapsed, as_json=as_json))
