"""`simulate` and `tune`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from slotwise.cli.options import Config, Json, configuration_file, settings_in_force
from slotwise.cli.terminal import say, show, show_json
from slotwise.model.errors import InputError
from slotwise.model.units import parse_duration

commands = typer.Typer()


LogFile = Annotated[
    Path,
    typer.Argument(metavar="LOG", help="A workload log, a folder of Spark event logs, or a state folder."),
]
Limit = Annotated[int | None, typer.Option("--limit", metavar="N", help="Take only the log's first N rows.")]
Arrive = Annotated[
    Literal["submit", "start"],
    typer.Option("--arrive", case_sensitive=False, help="Which logged time a task arrives at."),
]


@commands.command()
def simulate(
    log: LogFile,
    configs: Annotated[
        list[Path] | None,
        typer.Option(
            "-c",
            "--config",
            exists=True,
            metavar="FILE",
            help="A configuration; repeat to compare. [default: slotwise.toml]",
        ),
    ] = None,
    limit: Limit = None,
    arrive: Arrive = "submit",
    state: Annotated[
        Path | None,
        typer.Option(
            "--state", metavar="DIR", help="Keep the records, and what was learned, in this folder."
        ),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option("--plot", metavar="FILE", help="Write a page that plots cost against waiting."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Replay a log under a configuration, and show the cost and the waiting."""
    from slotwise.cli import comparison
    from slotwise.cli.logging import silence_logging
    from slotwise.cli.replaying import read, replay, spark_details
    from slotwise.replay.spark.clusters import assumptions, for_spark

    silence_logging()
    files = [*configs] if configs else [configuration_file(None)]
    if state and len(files) > 1:
        raise InputError("--state keeps the replay of one configuration. Give one -c, or leave --state out.")
    if plot:
        comparison.check_plot_file(plot)
    settings = [settings_in_force(file) for file in files]
    jobs = read(log, limit, arrive)
    settings = [for_spark(jobs, each) for each in settings]
    # With no file, SLOTWISE_POOLS__ variables may still name other pools.
    is_this_machine = files == [None] and list(settings[0].pools) == ["local"]
    if is_this_machine:
        size = settings[0].pools["local"].size
        say(f"With no configuration, this replays on one worker like this machine ({size}). See -c.")
    names = ["this machine"] if is_this_machine else [str(file or "environment") for file in files]
    results = [(name, replay(jobs, each, name, state)) for name, each in zip(names, settings, strict=True)]
    recorded = jobs.spark.recorded(settings[0]) if jobs.spark else None
    beside = {"recorded": asdict(recorded)} if recorded else {}
    if not as_json:
        show(comparison.figures_table(results, recorded))
    elif len(results) == 1:
        show_json(asdict(results[0][1]) | beside)
    else:
        show_json([{"config": name} | asdict(figures) | beside for name, figures in results])
    comparison.tell_left_out([(name, figures.left_out_reasons) for name, figures in results])
    if plot:
        comparison.write_plot(plot, log, results)
    if jobs.spark and any(figures.applications for _, figures in results):
        for text in () if as_json else spark_details(jobs, settings[-1], *results[-1]):
            show(f"\n{text}")
        say("\n- ".join(["\nThe replay assumes:", *assumptions(jobs.spark, settings)]))


@commands.command()
def tune(
    log: LogFile,
    config: Config = None,
    max_wait: Annotated[
        str | None,
        typer.Option(
            "--max-wait",
            metavar="DURATION",
            help="Seek the least cost at which 95% of tasks wait at most this long, not the least loss.",
        ),
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(
            "--trials", metavar="N", min=1, help="Candidates to replay. [default: 10; with --max-wait, 20]"
        ),
    ] = None,
    limit: Limit = None,
    arrive: Arrive = "submit",
    write: Annotated[bool, typer.Option("--write", help="Apply the diff to the configuration.")] = False,
    as_json: Json = False,
) -> None:
    """Search for scaling settings that would have served a log better."""
    from slotwise.cli import tuning
    from slotwise.cli.comparison import tell_left_out
    from slotwise.cli.logging import silence_logging
    from slotwise.cli.replaying import read
    from slotwise.replay.tuning import search
    from slotwise.replay.tuning.goal import Goal
    from slotwise.replay.tuning.rewrite import ConfigurationFile

    silence_logging()
    try:
        goal = Goal(None if max_wait is None else parse_duration(max_wait))
    except ValueError as error:
        raise InputError(f"--max-wait: {error}") from None
    if (path := configuration_file(config)) is None:
        raise InputError("there is no slotwise.toml here to tune. Name a configuration with -c.")
    settings, file = settings_in_force(path), ConfigurationFile(path)
    jobs = read(log, limit, arrive)
    tell_left_out([("", jobs.left_out)])
    # A bound has more settings to search, and rules many candidates out.
    trials = trials or (10 if max_wait is None else 20)
    with tuning.progress(goal, trials) as on_trials:
        found = search.tune(jobs, settings, goal, trials, on_trials)
    diff = file.diff(found.best) if found.improved else ""
    tuning.conclude(found, diff, as_json=as_json)
    if diff and write:
        file.write(found.best)
    if diff:
        say(f"Wrote {path}" if write else "Add --write to apply this.")
