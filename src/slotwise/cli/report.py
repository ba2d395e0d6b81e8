"""The command that writes the report."""

import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slotwise.cli.options import State, Url
from slotwise.cli.terminal import say
from slotwise.model.errors import InputError
from slotwise.model.ownership import Owner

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
    configs: Annotated[
        list[Path] | None,
        typer.Option(
            "-c",
            "--config",
            exists=True,
            metavar="FILE",
            help="After a dry run of Spark pools, a configuration to replay; repeat to compare. "
            "[default: slotwise.toml]",
        ),
    ] = None,
) -> None:
    """Write one HTML page: a timeline, cost, memory and advice."""
    if file and output and file != output:
        raise InputError(f"both {file} and --output {output} say where to write. Give one of them.")
    from slotwise.cli.files import page_file
    from slotwise.cli.source import Source
    from slotwise.client.connection import names_a_url

    destination = page_file(file or output or Path("report.html"))
    destination.check()
    by_url = names_a_url(state, url)
    destination.write([Source(state, url).ask(partial(_page, configs=configs or [], by_url=by_url))])


def _page(source: "Source", configs: list[Path], *, by_url: bool) -> bytes:
    import msgspec

    from slotwise.model.status import ServiceStatus

    status = msgspec.convert(source.status(), ServiceStatus)
    spark_pools = [pool for pool in status.pools if pool.workload == "spark"]
    saving = None
    if spark_pools and all(pool.observing for pool in spark_pools):
        owner = Owner.read(source.folder)
        if by_url or (owner and owner.is_elsewhere(source.folder)):
            say("The saving is left out, since it is replayed from the state folder. Run this on its host.")
        else:
            from slotwise.cli.saving import replayed_saving

            saving = replayed_saving(source.folder, configs)
    if source.service and saving is None:
        return b"".join(source.service.stream("/v1/report"))
    from slotwise.records.page import report_page

    return report_page(source.store, status, time.time(), saving).encode(errors="replace")
