"""Changes to Spark's own settings that may save workers. Each is priced by replaying the log with it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from slotwise.config.settings import Settings
from slotwise.replay.figures import Figures
from slotwise.replay.logs import Log
from slotwise.replay.logs.programs import Dynamic, Program
from slotwise.workloads.spark.reading import Allocation

_MOST_NAMES = 3  # Each is an owner to talk to.
_LEAST_IDLE_SHARE = 0.01  # Of the worker time. Less is not worth a replay.


def ideas(log: Log, settings: Settings, figures: Figures) -> Iterator[tuple[str, Log]]:
    """Yields each change in words, with the log as it would have been."""
    if not (use := log.spark):
        return
    widest = max(pool.size.millicpus for pool in settings.pools.values())
    if any(2 * app.executor.millicpus <= widest and not app.takes_whole_workers for app in use.applications):
        yield (
            "spark.deploy.spreadOut=false on the master",
            replace(log, spark=replace(use, spreads_out=False)),
        )
    fixed = {app.id for app in use.applications if _has_fixed_size(app)}
    idle = Counter[str]()
    for app in figures.by_application:
        idle[app.name] += round(app.idle_seconds) if app.id in fixed else 0
    least = _LEAST_IDLE_SHARE * figures.worker_seconds
    if names := [name for name, seconds in idle.most_common(_MOST_NAMES) if seconds > least]:
        apps = tuple(_dynamic(app) if app.name in names else app for app in use.applications)
        advice = f"Dynamic allocation with the shuffle service, for {', '.join(names)},"
        yield advice, replace(log, spark=replace(use, applications=apps))


def _has_fixed_size(app: Program) -> bool:
    return app.allocation in (Allocation.CAPPED, Allocation.GREEDY)


def _dynamic(app: Program) -> Program:
    if not _has_fixed_size(app):
        return app
    return replace(app, allocation=Allocation.DYNAMIC, dynamic=Dynamic(), has_shuffle_service=True)
