"""`simulate`."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slotwise.cli.options import Json, settings_in_force
from slotwise.cli.terminal import say, show, show_json, table
from slotwise.model.errors import InputError
from slotwise.model.units import HOUR, format_duration

if TYPE_CHECKING:
    from slotwise.replay.simulator import Figures

commands = typer.Typer()


class Arrival(StrEnum):
    SUBMIT = "submit"
    START = "start"


LogFile = Annotated[Path, typer.Argument(metavar="LOG", help="A workload log. Its format is recognised.")]
Limit = Annotated[int | None, typer.Option("--limit", metavar="N", help="Take only the log's first N rows.")]
Arrive = Annotated[
    Arrival, typer.Option("--arrive", case_sensitive=False, help="Which logged time a task arrives at.")
]


@commands.command()
def simulate(
    log: LogFile,
    configs: Annotated[
        list[Path] | None,
        typer.Option(
            "-c",
            "--config",
            metavar="FILE",
            help="A configuration; repeat to compare. [default: slotwise.toml]",
        ),
    ] = None,
    limit: Limit = None,
    arrive: Arrive = Arrival.SUBMIT,
    state: Annotated[
        Path | None,
        typer.Option(
            "--state", metavar="DIR", help="Keep the records, and what was learned, in this folder."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Replay a log under a configuration, and show the cost and the waiting."""
    from slotwise.cli.logging import silence_logging
    from slotwise.replay import simulator
    from slotwise.replay.logs import read_log

    silence_logging()
    files: list[Path | None] = [*configs] if configs else [None]
    if state and len(files) > 1:
        raise InputError("--state keeps the replay of one configuration. Give one -c, or leave --state out.")
    settings = [settings_in_force(file) for file in files]
    jobs = read_log(log, limit=limit, arrive="start" if arrive is Arrival.START else "submit")
    names = [str(file or "") for file in files]
    results = [simulator.simulate(jobs, each, state) for each in settings]
    if not as_json:
        show(_table(names, results))
    elif len(results) == 1:
        show_json(asdict(results[0]))
    else:
        show_json([{"config": name} | asdict(figures) for name, figures in zip(names, results, strict=True)])
    for name, figures in zip(names, results, strict=True):
        for reason, count in figures.left_out_reasons.items():
            say(f"{f'{name}: ' if len(names) > 1 else ''}{count:,} left out: {reason}")


def _table(names: list[str], results: list["Figures"]) -> str:
    columns = [_column(figures) for figures in results]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    return table(["", *names], rows).lstrip("\n")


def _column(figures: "Figures") -> dict[str, str]:
    quality = figures.memory_quality
    return {
        "tasks": f"{figures.tasks:,}",
        "left out": f"{figures.left_out:,}",
        "cost": f"{figures.cost:,.2f}",
        "worker time": _hours(figures.worker_seconds),
        "floor": _hours(figures.floor),
        "waste": _hours(figures.waste),
        "waiting": _hours(figures.total_wait),
        "loss": _hours(figures.loss),
        "mean wait": format_duration(figures.mean_wait),
        "p95 wait": format_duration(figures.p95_wait),
        "makespan": format_duration(figures.makespan),
        "memory quality": "-" if quality is None else f"{quality:.2f}",
        "failed attempts": f"{figures.failed_attempts:,}",
    }


def _hours(seconds: float) -> str:
    return f"{seconds / HOUR:,.{1 if abs(seconds) >= 10 * HOUR else 3}f} h"
