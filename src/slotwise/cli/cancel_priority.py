"""`cancel` and `priority`."""

from pathlib import Path
from typing import Annotated

import typer

from slotwise.cli.options import AnyConfig, Batch, Json, Names, State, Url
from slotwise.cli.terminal import say, show_json
from slotwise.model.errors import InputError

commands = typer.Typer()


@commands.command()
def cancel(
    names: Names = None,
    batch: Batch = None,
    state: State = None,
    url: Url = None,
    as_json: Json = False,
    config: AnyConfig = None,
) -> None:
    """Cancel tasks, and all that they submitted."""
    _steer("/v1/cancel", {"tasks": names or [], "batch": batch}, "cancelled", state, url, as_json)


@commands.command(context_settings={"ignore_unknown_options": True})
def priority(
    arguments: Annotated[
        list[str], typer.Argument(metavar="[ID]... PRIORITY", help="Higher goes first; below 1 is held.")
    ],
    batch: Batch = None,
    state: State = None,
    url: Url = None,
    as_json: Json = False,
    config: AnyConfig = None,
) -> None:
    """Change the priority of tasks that have not started."""
    *names, value = arguments
    if not value.removeprefix("-").isdecimal() or len(value) > 12:
        raise InputError(
            f'the priority comes last and is a whole number, not "{value}": slotwise priority align 5'
        )
    body = {"tasks": names, "batch": batch, "priority": int(value)}
    _steer("/v1/priority", body, f"set to priority {value}", state, url, as_json)


def _steer(route: str, body: object, done: str, state: Path | None, url: str | None, as_json: bool) -> None:
    from slotwise.client.connection import Connection
    from slotwise.model.units import counted

    answer = Connection.find(state, url).post(route, body)
    show_json(answer) if as_json else say(f"{counted(answer['tasks'], 'task')} {done}")
