"""Reads and replays a log with progress shown, and says what stands out among Spark's applications."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from slotwise.cli.comparison import hours, tell_how_it_was_read
from slotwise.cli.progress import ProgressLine
from slotwise.cli.terminal import table
from slotwise.config.settings import Settings
from slotwise.model.units import format_duration, format_number
from slotwise.replay.figures import Figures
from slotwise.replay.logs import Log, read_log
from slotwise.replay.logs.log import Arrive
from slotwise.replay.simulator import simulate
from slotwise.replay.spark.advice import ideas

_SLOWEST_SHOWN = 5
_LEAST_SAVING = 0.01  # Of the worker time. Less is within what a replay can tell.


def read(path: Path, limit: int | None, arrive: Arrive) -> Log:
    with closing(ProgressLine()) as line:
        log = read_log(
            path,
            limit=limit,
            arrive=arrive,
            on_progress=lambda done, total: line.show(done, total, path.name, "read"),
        )
    tell_how_it_was_read(log)
    return log


def replay(log: Log, settings: Settings, name: str, state: Path | None = None) -> Figures:
    with closing(ProgressLine()) as line:
        return simulate(log, settings, state, lambda done, total: line.show(done, total, name, "replayed"))


def spark_details(log: Log, settings: Settings, name: str, figures: Figures) -> Iterator[str]:
    """Yields the applications that were slowed most, and then each change to Spark that would pay."""
    apps = sorted(figures.by_application, key=lambda app: app.recorded_job_seconds - app.job_seconds)
    rows = [
        [app.name, app.id, format_duration(app.recorded_job_seconds), format_duration(app.job_seconds)]
        for app in apps[:_SLOWEST_SHOWN]
        if app.job_seconds >= app.recorded_job_seconds + 1
    ]
    if rows:
        yield f"Slowed most under {name}:\n" + table(["application", "id", "recorded", "replayed"], rows)
    for advice, changed in ideas(log, settings, figures):
        after = replay(changed, settings, "pricing a change to Spark")
        saved, slower = figures.worker_seconds - after.worker_seconds, after.job_seconds - figures.job_seconds
        if saved > _LEAST_SAVING * figures.worker_seconds and after.left_out <= figures.left_out:
            yield (
                f"{advice} would save {name} {hours(saved)} of worker time "
                f"({saved / figures.worker_seconds:.0%}), "
                f"or {format_number(figures.cost - after.cost)} in cost, "
                f"with {hours(abs(slower))} {'more' if slower > 0 else 'less'} job time."
            )
