"""Options that several commands share, and what they stand for."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from slotwise.model.ownership import DEFAULT_STATE

if TYPE_CHECKING:
    from slotwise.config.settings import Settings

DEFAULT_CONFIGURATION = Path("slotwise.toml")

Config = Annotated[
    Path | None,
    typer.Option(
        "-c", "--config", exists=True, metavar="FILE", help="The configuration. [default: slotwise.toml]"
    ),
]
AnyConfig = Annotated[Path | None, typer.Option("-c", "--config", exists=True, hidden=True)]
"""Commands that need no configuration take `-c` too, so that one set of flags serves them all."""
State = Annotated[
    Path | None, typer.Option("--state", metavar="DIR", help="The state folder. [default: .slotwise]")
]
AnyState = Annotated[Path | None, typer.Option("--state", hidden=True)]
Url = Annotated[
    str | None, typer.Option("--url", metavar="URL", help="The service; its token is in SLOTWISE_TOKEN.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Names = Annotated[
    list[str] | None,
    typer.Argument(metavar="[ID]...", help="Tasks: an id, a kind (align), or kind:value (align:S042)."),
]
Batch = Annotated[int | None, typer.Option("--batch", metavar="N", min=0, help="The tasks of this batch.")]

Cpus = Annotated[str | None, typer.Option("--cpus", metavar="N", help="CPUs for each task that names none.")]
Memory = Annotated[str | None, typer.Option("--memory", metavar="SIZE", help="Likewise its memory, or auto.")]
Time = Annotated[str | None, typer.Option("--time", metavar="DURATION", help="Likewise its time limit.")]
Retries = Annotated[int | None, typer.Option("--retries", metavar="N", min=0, help="Likewise its retries.")]
FailFast = Annotated[bool, typer.Option("--fail-fast", help="Cancel the rest when a task fails.")]


def configuration_file(given: Path | None) -> Path | None:
    return given or (DEFAULT_CONFIGURATION if DEFAULT_CONFIGURATION.exists() else None)


def run_file(tasks: str) -> str:
    """Returns the name under which the runs of a task file are stored."""
    return tasks if tasks == "-" or tasks.startswith("/dev/") else str(Path(tasks).resolve())


def state_folder(given: Path | None) -> Path:
    return given or Path(DEFAULT_STATE)


def state_option(folder: Path) -> str:
    """Returns the `--state` flag that a suggested command needs for this folder, if any."""
    return "" if folder == Path(DEFAULT_STATE) else f" --state {shlex.quote(str(folder))}"


def settings_in_force(given: Path | None) -> "Settings":
    from slotwise.config.load import load_settings
    from slotwise.service.machine import with_default_pool

    file = configuration_file(given)
    return with_default_pool(load_settings(file), file)


def with_flags(document: dict[str, Any], fail_fast: bool, **flags: object) -> dict[str, Any]:
    given = {name: value for name, value in flags.items() if value is not None}
    return document | {"flags": given, "fail_fast": fail_fast}
