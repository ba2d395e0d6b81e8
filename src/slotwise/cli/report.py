"""The command that writes the report."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from slotwise.cli.options import AnyConfig, State, Url
from slotwise.cli.terminal import say
from slotwise.model.errors import InputError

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
    target = file or output or Path("report.html")
    if str(target) == "-":
        sys.stdout.buffer.write(_page(state, url))
        return
    try:
        _refuse_to_replace_other_work(target)
        target.write_bytes(_page(state, url))
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}. Name another file with -o.") from error
    say(f"Wrote {target}")


def _refuse_to_replace_other_work(target: Path) -> None:
    """`slotwise report tasks.toml` is an easy slip after `slotwise run tasks.toml`."""
    if target.is_file() and target.suffix.lower() not in (".html", ".htm"):
        with target.open("rb") as existing:
            if existing.read(9).lower() not in (b"", b"<!doctype"):
                raise InputError(
                    f"{target} exists and is not a page, so it is left as it is. "
                    "Name the file to write, such as report.html."
                )


def _page(state: Path | None, url: str | None) -> bytes:
    from slotwise.cli.source import Source

    source = Source(state, url)
    if source.service:
        return b"".join(source.service.stream("/v1/report"))
    from slotwise.records.page import report_page
    from slotwise.records.progress import stored_status

    return report_page(source.store, stored_status(source.store), time.time()).encode()
