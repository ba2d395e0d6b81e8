"""Replays a dry run's Spark pools for the report."""

from dataclasses import replace
from pathlib import Path

from slotwise.cli.logging import silence_logging
from slotwise.cli.options import DEFAULT_CONFIGURATION, settings_in_force
from slotwise.cli.terminal import say
from slotwise.config.settings import Settings
from slotwise.model.errors import InputError
from slotwise.records.page import Saving, Use
from slotwise.replay.logs import read_log
from slotwise.replay.simulator import simulate
from slotwise.replay.spark.clusters import assumptions


def replayed_saving(folder: Path, configs: list[Path]) -> Saving | None:
    """Returns the saving. If there is nothing to compare, it tells the user and returns None."""
    silence_logging()
    try:
        return _saving(folder, configs)
    except InputError as error:
        say(f"The saving is left out: {error}")
        return None


def _saving(folder: Path, configs: list[Path]) -> Saving:
    if not configs and not DEFAULT_CONFIGURATION.exists():
        raise InputError("there is no slotwise.toml here to replay. Name a configuration with -c.")
    settings = {str(file): _spark_pools(file) for file in configs or [DEFAULT_CONFIGURATION]}
    log = read_log(folder)
    if log.spark is None:
        raise InputError("no Spark executor has been recorded. Let the dry run watch some work first.")
    use = log.spark.without_task_pools()
    log, recorded, replays = (
        replace(log, jobs=(), left_out={}, spark=use),
        use.recorded(next(iter(settings.values()))),
        [],
    )
    for name, each in settings.items():
        figures = simulate(log, each)
        replays.append(
            Use(name, figures.worker_seconds, figures.cost, figures.job_seconds, figures.left_out_reasons)
        )
    return Saving(
        Use("recorded", recorded.worker_seconds or 0, recorded.cost or 0, recorded.job_seconds, {}),
        replays,
        assumptions(use, list(settings.values())),
    )


def _spark_pools(file: Path) -> Settings:
    settings = settings_in_force(file)
    pools = {name: pool for name, pool in settings.pools.items() if pool.spark}
    if not pools:
        raise InputError(f"{file} has no Spark pool. Name a configuration that has one with -c.")
    return settings.model_copy(update={"pools": pools})
