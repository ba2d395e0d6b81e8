"""Commands that print and check the records. They work whether or not the service runs."""

import sys
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from slotwise.cli.options import AnyConfig, Batch, Json, Names, State, Url
from slotwise.cli.terminal import STATUS_ORDER, show, show_json
from slotwise.model.errors import InputError

if TYPE_CHECKING:
    from slotwise.cli.source import Source
    from slotwise.records.trace.formats import Format

commands = typer.Typer()


@commands.command()
def trace(
    names: Names = None,
    batch: Batch = None,
    format: Annotated[
        Literal["tsv", "json", "nextflow", "table"],
        typer.Option("--format", case_sensitive=False, help="On a terminal, tsv is shown as a table."),
    ] = "tsv",
    status: Annotated[
        list[str] | None,
        typer.Option(
            "--status", metavar="STATUS", help="Only such tasks, as in --status failed. Repeatable."
        ),
    ] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Plain numbers for times and sizes.")] = False,
    workers: Annotated[bool, typer.Option("--workers", help="List the workers instead.")] = False,
    state: State = None,
    url: Url = None,
    as_json: Json = False,
    config: AnyConfig = None,
) -> None:
    """Print what each task asked for, was given and used."""
    from slotwise.cli.source import Source

    if as_json and format in ("nextflow", "table"):
        raise InputError(f"--json and --format {format} name two formats. Give one of them.")
    if workers and (names or status or batch is not None):
        raise InputError("--workers lists every worker, so it takes no task, --batch or --status.")
    format = "json" if as_json else format
    as_table = format == "table" or (format == "tsv" and sys.stdout.isatty() and not raw)
    ask = partial(_workers if workers else _tasks, format="tsv" if format == "table" else format, raw=raw)
    chunks = Source(state, url, names, batch, _statuses(status or [])).ask(ask)
    if as_table:
        from shutil import get_terminal_size

        from slotwise.cli.trace_table import aligned

        for line in aligned(chunks, get_terminal_size().columns):
            show(line)
    else:
        sys.stdout.buffer.writelines(chunks)
    sys.stdout.flush()


def _statuses(given: list[str]) -> list[str]:
    words = [word.strip().lower() for each in given for word in each.split(",")]
    if unknown := [word for word in words if word not in STATUS_ORDER]:
        raise InputError(f'--status "{unknown[0]}": a task is one of {", ".join(STATUS_ORDER)}.')
    return words


def _tasks(source: "Source", format: "Format", raw: bool) -> Iterator[bytes]:
    if source.service:
        return _begun(source.service.stream("/v1/trace", format=format, raw=raw, **source.query))
    from slotwise.records.trace.formats import of_tasks
    from slotwise.store.allocation import stored_allocation

    return of_tasks(source.store, source.selection, stored_allocation(source.store), format, raw=raw)


def _workers(source: "Source", format: "Format", raw: bool) -> Iterator[bytes]:
    if source.service:
        return _begun(source.service.stream("/v1/trace/workers", format=format, raw=raw))
    from slotwise.records.trace.formats import of_workers

    return of_workers(source.store, format, raw=raw)


@commands.command()
def audit(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="Exported events. [default: the state folder's]")
    ] = None,
    export: Annotated[
        Path | None, typer.Option("--export", metavar="FILE", help="Also write the events, as JSON Lines.")
    ] = None,
    state: State = None,
    url: Url = None,
    as_json: Json = False,
    config: AnyConfig = None,
) -> None:
    """Count the events, and check that the record is whole."""
    from slotwise.cli.audit_text import audit_text
    from slotwise.cli.source import Source

    if file and export:
        raise InputError("--export writes a state folder's events, so it takes no FILE to check.")
    if file:
        from slotwise.records.audit.exports import audit_file

        found = audit_file(file)
    else:
        from slotwise.cli.files import Destination

        source = Source(state, url)
        if export:
            Destination(export, "an export of events", b'{"time"').write(source.ask(_events))
        found = source.ask(_audit)
    if export != Path("-"):
        show_json(found) if as_json else show(audit_text(found))
    if not found["ok"]:
        raise typer.Exit(1)


def _audit(source: "Source") -> Any:
    if source.service:
        return source.service.get("/v1/audit")
    from slotwise.records.audit.findings import audit_store

    return audit_store(source.store, live=False)


def _events(source: "Source") -> Iterator[bytes]:
    from slotwise.records.audit.exports import exported

    return _begun(source.service.stream("/v1/events") if source.service else exported(source.store))


def _begun(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Fetches the first chunk now, so that a refusal comes before anything is printed or overwritten."""
    return chain([next(chunks, b"")], chunks)
