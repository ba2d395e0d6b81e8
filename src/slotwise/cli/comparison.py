"""Replays' figures side by side, in a table and in a plot."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from slotwise.cli.files import page_file
from slotwise.cli.terminal import say, table
from slotwise.model.errors import InputError
from slotwise.model.units import HOUR, format_duration, format_number
from slotwise.replay.figures import Figures
from slotwise.replay.logs import Log
from slotwise.replay.logs.spark_use import Recorded

_OF_SPARK = "applications", "job time"
_OF_TASKS = "tasks", "floor", "waste", "makespan", "memory quality", "failed attempts"

Results = Sequence[tuple[str, Figures]]


def figures_table(results: Results, recorded: Recorded | None = None) -> str:
    has_spark = any(figures.applications for _, figures in results) or recorded is not None
    has_tasks = any(figures.attempts for _, figures in results) or not has_spark
    hidden = (() if has_spark else _OF_SPARK) + (() if has_tasks else _OF_TASKS)
    columns = [{k: v for k, v in _column(figures).items() if k not in hidden} for _, figures in results]
    if len({figures.wait_price for _, figures in results}) > 1:
        # Such losses do not compare, and must not look as if they did.
        for column, (_, figures) in zip(columns, results, strict=True):
            column["loss"] += f" at wait_price {figures.wait_price:g}"
    names, labels = [name for name, _ in results], list(columns[0])
    if recorded:
        names, columns = ["recorded", *names], [_use(recorded), *columns]
    return table(["", *names], [[label, *(column.get(label, "-") for column in columns)] for label in labels])


def tell_how_it_was_read(log: Log) -> None:
    for note in log.notes:
        say(note)
    if any(job.is_spark_demand for job in log.jobs):
        say(
            "This folder has no record of Spark's executors, so its demand is replayed as plain tasks, "
            "and shuffle is ignored."
        )


def tell_left_out(results: Sequence[tuple[str, Mapping[str, int]]]) -> None:
    """Prints how many tasks were left out, and why. What all replays have in common is told once."""
    for reason in dict.fromkeys(reason for _, reasons in results for reason in reasons):
        counts = [(name, reasons.get(reason, 0)) for name, reasons in results]
        if len({count for _, count in counts}) == 1:
            say(f"{counts[0][1]:,} left out: {reason}")
            continue
        for name, count in counts:
            if count:
                say(f"{name}: {count:,} left out: {reason}")


def check_plot_file(target: Path) -> None:
    """Refuses a file that the plot cannot go to. Call it before the replays, which may take a while."""
    if target.suffix.lower() in (".png", ".svg", ".pdf", ".jpg", ".jpeg"):
        raise InputError(f"--plot writes an HTML page, not an image. Name it like {target.stem}.html.")
    page_file(target).check()


def write_plot(target: Path, log: Path, results: Results) -> None:
    from slotwise.records.page import scatter_page

    folder = os.path.commonpath([Path(name).absolute().parent for name, _ in results])
    fewest, is_spark = min(f.left_out for _, f in results), any(f.applications for _, f in results)
    points, notices = [], []
    for path, figures in results:
        name = str(Path(path).absolute().relative_to(folder))
        if figures.left_out:
            notices.append(f"{name} left out {figures.left_out:,}: {'; '.join(figures.left_out_reasons)}.")
        if figures.left_out > fewest:
            notices[-1] += " It did less work than the others, so it is not drawn."
        else:
            points.append((name, figures.job_seconds / HOUR if is_spark else figures.mean_wait, figures.cost))
    across = "job time, hours" if is_spark else "mean wait, seconds"
    page = scatter_page(f"Cost against waiting: {log.name}", points, across, "cost", notices)
    page_file(target).write([page.encode(errors="replace")])


def hours(seconds: float) -> str:
    return f"{seconds / HOUR:,.{1 if abs(seconds) >= 10 * HOUR else 3}f} h"


def _use(recorded: Recorded) -> dict[str, str]:
    use = {"job time": hours(recorded.job_seconds)}
    if recorded.cost is not None and recorded.worker_seconds is not None:
        use |= {"cost": format_number(recorded.cost), "worker time": hours(recorded.worker_seconds)}
    return use


def _column(figures: Figures) -> dict[str, str]:
    quality = figures.memory_quality
    return {
        "tasks": f"{figures.tasks:,}",
        "applications": f"{figures.applications:,}",
        "left out": f"{figures.left_out:,}",
        "cost": format_number(figures.cost),
        "worker time": hours(figures.worker_seconds),
        "job time": hours(figures.job_seconds),
        "floor": hours(figures.floor),
        "waste": hours(figures.waste),
        "waiting": hours(figures.total_wait),
        "loss": hours(figures.loss),
        "mean wait": format_duration(figures.mean_wait),
        "p95 wait": format_duration(figures.p95_wait),
        "makespan": format_duration(figures.makespan),
        "memory quality": "-" if quality is None else f"{quality:.2f}",
        "failed attempts": f"{figures.failed_attempts:,}",
    }
