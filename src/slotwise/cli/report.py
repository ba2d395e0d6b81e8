"""The command that writes the report."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slotwise.cli.options import AnyConfig, State, Url
from slotwise.model.errors import InputError

if TYPE_CHECKING:
    from slotwise.cli.source import Source

commands = typer.Typer()


@commands.command()
def report(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="Where to write; - is standard output. [default: report.html]"),
    ] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE", help="The same.")] = None,
    state: State = None,
    url: Url = None,
    config: AnyConfig = None,
) -> None:
    """Write one HTML page: a timeline, cost, memory and advice."""
    if file and output and file != output:
        raise InputError(f"both {file} and --output {output} say where to write. Give one of them.")
    from slotwise.cli.files import page_file
    from slotwise.cli.source import Source

    destination = page_file(file or output or Path("report.html"))
    destination.check()
    destination.write([Source(state, url).ask(_page)])


def _page(source: "Source") -> bytes:
    if source.service:
        return b"".join(source.service.stream("/v1/report"))
    from slotwise.records.page import report_page
    from slotwise.records.progress import stored_status

    return report_page(source.store, stored_status(source.store), time.time()).encode()
