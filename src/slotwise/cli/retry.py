"""The `retry` command."""

import shlex
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from slotwise.cli.options import AnyConfig, Batch, Json, Names, State, Url, state_option
from slotwise.cli.submit_wait import wait_and_exit
from slotwise.cli.terminal import say, show_json, tally_text, tell
from slotwise.model.errors import UnreachableError

if TYPE_CHECKING:
    from slotwise.cli.source import Source

commands = typer.Typer()

_REFRESH_SECONDS = 1  # Of the clock on the line of progress.


@commands.command()
def retry(
    names: Names = None,
    batch: Batch = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until they have ended.")] = False,
    memory: Annotated[
        str | None, typer.Option("--memory", metavar="SIZE", help="In place of their own; or auto.")
    ] = None,
    time: Annotated[str | None, typer.Option("--time", metavar="DURATION", help="Likewise.")] = None,
    state: State = None,
    url: Url = None,
    as_json: Json = False,
    config: AnyConfig = None,
) -> None:
    """Run failed and cancelled tasks again, and then what was skipped for them."""
    from slotwise.cli.source import Source
    from slotwise.model.units import counted

    source = Source(state, url)
    if source.service is None:
        raise _no_service(source)
    answer = source.service.post(
        "/v1/retry", {"tasks": names or [], "batch": batch, "memory": memory, "time": time}
    )
    tell(answer["warnings"])
    count = answer["tasks"]
    say(f"{counted(count, 'task')} to run again" if count else "None of these has failed or been cancelled.")
    if wait and count:
        raise typer.Exit(_wait_for_retried(source, state, url, answer, as_json))
    if wait:
        # They may be waiting from an earlier call.
        wait_and_exit(state, url, names, batch, as_json, {})
    if as_json:
        show_json(answer)


def _wait_for_retried(
    source: "Source", state: Path | None, url: str | None, answer: Any, as_json: bool
) -> int:
    """Waits for just the tasks that were retried, and returns the exit status.

    They may be too many to name in a query, as `wait` would, so they are picked out of all endings.
    """
    from slotwise.cli.progress import FAILURES_SHOWN, ProgressLine, conclude
    from slotwise.cli.source import Source
    from slotwise.model.tasks import Status

    retried = set(answer["ids"])
    left, cursor, failed = set(retried), answer["cursor"], list[str]()
    counts = Counter(dict.fromkeys([status.value for status in Status], 0))
    with closing(ProgressLine()) as progress:
        while left:
            progress.show(
                counts.total(), answer["tasks"], tally_text(counts) if counts.total() else "none yet"
            )
            found = source.ask(partial(Source.ended, after=cursor, timeout=_REFRESH_SECONDS))
            if not (source.service or found["tasks"]):
                raise _no_service(source)
            cursor = found["cursor"]
            for task in (task for task in found["tasks"] if task["task_id"] in left):
                left.remove(task["task_id"])
                counts[task["status"]] += 1
                if task["status"] == Status.FAILED:
                    failed.append(str(task["task_id"]))
    shown = Source(state, url, failed[:FAILURES_SHOWN])
    failures = shown.ask(lambda source: source.progress(FAILURES_SHOWN))["failures"] if failed else []
    moved = source.ask(lambda source: source.progress(1))["moved_aside"]
    moved = [each for each in moved if each["task_id"] in retried]
    return conclude(
        {"ids": answer["ids"], "tasks": counts, "failures": failures, "moved_aside": moved},
        progress.elapsed,
        as_json=as_json,
    )


def _no_service(source: "Source") -> UnreachableError:
    from slotwise.store.resume import last_run_file

    file = shlex.quote(last_run_file(source.store) or "TASKS")
    return UnreachableError(
        f"no service is running for {source.folder}.\n"
        "To run what has not succeeded of a task file, add --resume to the command that ran it, as in: "
        f"slotwise run {file} --resume{state_option(source.folder)}\n"
        "For tasks that were submitted, start `slotwise serve` first."
    )
