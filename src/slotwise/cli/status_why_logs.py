"""Commands that ask how things stand. They work whether or not the service runs."""

from functools import partial
from itertools import chain
from typing import Annotated, Any

import typer

from slotwise.cli.options import AnyConfig, Batch, Json, Names, State, Url
from slotwise.cli.tasks_text import group_lines, tasks_text, why_line
from slotwise.cli.terminal import say, show, show_json, task_label, write_output
from slotwise.model.errors import InputError

commands = typer.Typer()

_MOST_EXPLAINED, _MOST_LOGS = 20, 10_000  # A screenful; logs are piped.


@commands.command()
def status(state: State = None, url: Url = None, as_json: Json = False, config: AnyConfig = None) -> None:
    """Show the pools, the tasks, and why tasks wait."""
    from slotwise.cli.pools_text import pools_text
    from slotwise.cli.source import Source

    found = Source(state, url).ask(Source.status)
    is_only_spark = {pool["workload"] for pool in found["pools"]} == {"spark"} and not any(
        found["tasks"].values()
    )
    text = pools_text(found) + ("" if is_only_spark else f"\n\n{tasks_text(found)}")
    show_json(found) if as_json else show(text)


@commands.command()
def why(
    names: Names = None,
    batch: Batch = None,
    state: State = None,
    url: Url = None,
    as_json: Json = False,
    config: AnyConfig = None,
) -> None:
    """Say why a task waits, or how it ended. Several are summed up by reason, failures first."""
    from slotwise.cli.source import Source

    _need_tasks(names, batch, "why")
    by_id = bool(names) and all(name.isdecimal() for name in names or ())
    limit = len(names or ()) if by_id else _MOST_EXPLAINED
    found = Source(state, url, names, batch).ask(lambda source: source.why(limit, groups=not by_id))
    if as_json:
        show_json(found)
    elif "groups" in found:
        for line in chain.from_iterable(map(group_lines, found["groups"])):
            show(line)
    else:
        for task in found["tasks"]:
            show(why_line(task))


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

    tasks = source.ask(lambda source: source.why(_MOST_LOGS))["tasks"]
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
