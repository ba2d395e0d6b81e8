"""Commands that ask how things stand. They work whether or not the service runs."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

import typer

from slotwise.cli.options import AnyConfig, Batch, Json, Names, State, Url
from slotwise.cli.tasks_text import waiting_lines
from slotwise.cli.terminal import say, show, show_json, tally_text, task_label, write_output
from slotwise.model.errors import InputError

commands = typer.Typer()

_MOST_EXPLAINED, _MOST_LOGS = 20, 10_000  # A screenful; logs are piped.


@commands.command()
def status(state: State = None, url: Url = None, as_json: Json = False, config: AnyConfig = None) -> None:
    """Show the pools, the tasks, and why tasks wait."""
    from slotwise.cli.source import Source

    found = Source(state, url).ask(Source.status)
    show_json(found) if as_json else show(_status_text(found))


def _status_text(found: Mapping[str, Any]) -> str:
    from slotwise.cli.pools_text import pools_text

    lines = [
        pools_text(found),
        "",
        f"Tasks: {tally_text(found['tasks'])}"
        + (f" (at most {found['limit']} at a time)" if found["limit"] else ""),
    ]
    return "\n".join(lines + waiting_lines(found["waiting"]))


@commands.command()
def why(
    names: Names = None,
    batch: Batch = None,
    state: State = None,
    url: Url = None,
    as_json: Json = False,
    config: AnyConfig = None,
) -> None:
    """Say why a task waits, or how it ended."""
    from slotwise.cli.source import Source

    _need_tasks(names, batch, "why")
    tasks = Source(state, url, names, batch).ask(lambda source: source.why(_MOST_EXPLAINED + 1))
    if as_json:
        show_json({"tasks": tasks[:_MOST_EXPLAINED]})
    else:
        for task in tasks[:_MOST_EXPLAINED]:
            show(f"{task_label(task)}: {'failed: ' * (task['status'] == 'failed')}{task['reason']}")
    if len(tasks) > _MOST_EXPLAINED:
        say(f"These are the first {_MOST_EXPLAINED}. `slotwise status` sums up all that wait.")


@commands.command()
def logs(
    names: Names = None,
    batch: Batch = None,
    follow: Annotated[bool, typer.Option("-f", "--follow", help="Go on until the task has ended.")] = False,
    attempt: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=10**9, help="[default: the last]")
    ] = None,
    state: State = None,
    url: Url = None,
    config: AnyConfig = None,
) -> None:
    """Print a task's output. Its two streams stay apart."""
    from slotwise.cli.source import Source
    from slotwise.client.logs import read_output

    _need_tasks(names, batch, "logs")
    source = Source(state, url, names, batch)

    def page(task: int, attempt: int | None, after: int) -> Any:
        found = source.ask(lambda source: source.output(task, attempt, after))
        return found | {"finished": found["finished"] or source.service is None}

    tasks = source.ask(lambda source: source.why(_MOST_LOGS))
    for task in tasks:
        if len(tasks) > 1:
            say(f"==> {task_label(task)} <==")
        if not task["attempts"] and not follow:
            say(f"{task_label(task)} has not run: {task['reason']}")
        for stream, data in read_output(partial(page, task["task_id"]), attempt, follow=follow):
            write_output(stream, data)
    if len(tasks) == _MOST_LOGS:
        say(f"These are the first {_MOST_LOGS:,} tasks.")


def _need_tasks(names: list[str] | None, batch: int | None, command: str) -> None:
    if not names and batch is None:
        raise InputError(f"name a task: slotwise {command} 7, or a kind, kind:value or --batch N")
