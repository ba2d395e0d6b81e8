"""`scale`, `pause`, `protect` and `drain`."""

from pathlib import Path
from typing import Annotated

import typer

from slotwise.cli.options import AnyConfig, Json, State, Url
from slotwise.cli.terminal import say, show_json

commands = typer.Typer()

For = Annotated[
    str | None, typer.Option("--for", metavar="DURATION", help="It ends by itself after this long.")
]
Undo = Annotated[bool, typer.Option("--undo", help="End it now.")]


@commands.command()
def scale(
    pool: Annotated[str, typer.Argument(metavar="POOL")],
    workers: Annotated[int | None, typer.Argument(metavar="[N]", min=0, help="Sets both bounds.")] = None,
    least: Annotated[
        int | None, typer.Option("--min", metavar="N", min=0, help="The fewest workers.")
    ] = None,
    most: Annotated[int | None, typer.Option("--max", metavar="N", min=0, help="The most workers.")] = None,
    duration: For = None,
    undo: Undo = False,
    state: State = None,
    url: Url = None,
    as_json: Json = False,
    config: AnyConfig = None,
) -> None:
    """Force a pool's size or bounds for a time."""
    body = {"pool": pool, "workers": workers, "min": least, "max": most, "for": duration, "undo": undo}
    _step_in("scale", body, state, url, as_json)


@commands.command()
def pause(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[POOL]...", help="With none, every pool.")
    ] = None,
    duration: For = None,
    undo: Undo = False,
    state: State = None,
    url: Url = None,
    as_json: Json = False,
    config: AnyConfig = None,
) -> None:
    """Stop all changes to pools. Their workers and tasks go on."""
    _step_in("pause", {"names": names or [], "for": duration, "undo": undo}, state, url, as_json)


@commands.command()
def protect(
    names: Annotated[list[str], typer.Argument(metavar="WORKER...", help="By name, job id or Spark's id.")],
    duration: For = None,
    undo: Undo = False,
    state: State = None,
    url: Url = None,
    as_json: Json = False,
    config: AnyConfig = None,
) -> None:
    """Keep workers from being released."""
    _step_in("protect", {"names": names, "for": duration, "undo": undo}, state, url, as_json)


@commands.command()
def drain(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[POOL | WORKER]...", help="With none, every pool.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Let drained pools have workers again.")] = False,
    state: State = None,
    url: Url = None,
    as_json: Json = False,
    config: AnyConfig = None,
) -> None:
    """Close workers to new work, and release them as their tasks end."""
    _step_in("drain", {"names": names or [], "undo": undo}, state, url, as_json)


def _step_in(action: str, body: object, state: Path | None, url: str | None, as_json: bool) -> None:
    from slotwise.client.connection import Connection

    answer = Connection.find(state, url).post(f"/v1/{action}", body)
    if as_json:
        show_json(answer)
        return
    reasons = answer["reasons"] or [f"`{action}` is no longer in force"] * len(answer["names"])
    for name, reason in zip(answer["names"], reasons, strict=True):
        say(f"{name}: {reason}")
