"""The default policy beside SPYT's rule in replay, on made-up days, and how long a week's logs take.

`python -m benchmarks.spark_replay [tuned | prices | week]...`. See docs/results.md.
"""

import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

from benchmarks.measure import report, scratch
from benchmarks.spark_days import CHARACTERS, CORES, Character, day, programs, settings_of
from slotwise.cli.logging import silence_logging
from slotwise.model.resources import CPU
from slotwise.replay.figures import Figures
from slotwise.replay.logs.decompression import zstd
from slotwise.replay.logs.programs import Program
from slotwise.replay.simulator import simulate
from slotwise.replay.tuning.goal import Goal
from slotwise.replay.tuning.search import tune
from slotwise.replay.tuning.space import with_changes
from slotwise.workloads.spark.reading import Allocation
from tests.project import SLOTWISE

WORKERS, HOURS = 100, 4
SEED = 100
"""The policy's constants were chosen on seeds below this."""
WEEK = Character(notebooks=2, ad_hoc=4, scheduled=3, tracking=0.3)
# A real task's end has about 2 KB of metrics, and its start has the same description.
_METRICS = {f"Metric {number}": number * 1234567 for number in range(80)}


def _burden(figures: Figures) -> float:
    return figures.worker_seconds + figures.priced_seconds


def tuned() -> None:
    """`tune` has one day to choose the rule's settings on, and both policies then run another."""
    ratios = []
    for name, character in CHARACTERS.items():
        stock = settings_of(character, WORKERS, policy="spyt")
        best = tune(day(character, SEED, WORKERS, HOURS), stock, Goal(), 10, lambda *_: None).best
        log = day(character, SEED + 1, WORKERS, HOURS)
        ours, theirs = (
            simulate(log, each) for each in (settings_of(character, WORKERS), with_changes(stock, best))
        )
        ratios.append(_burden(ours) / _burden(theirs))
        report(
            name,
            f"{ratios[-1]:.2f} of the tuned rule's burden: "
            f"{ours.worker_seconds / theirs.worker_seconds:.2f} of its worker time, "
            f"{ours.job_seconds / theirs.job_seconds:.2f} of its job time; {best}",
        )
    report("their geometric mean", f"{statistics.geometric_mean(ratios):.2f}", "at most 0.85")


def _mixed_day(scaling: dict[str, object]) -> Figures:
    silence_logging()
    character = CHARACTERS["mixed"]
    return simulate(day(character, SEED + 2, WORKERS, HOURS), settings_of(character, WORKERS, **scaling))


def prices() -> None:
    """For each setting of the stock rule, the prices at which the default is both cheaper and faster."""
    ladder = 0.03, 0.1, 0.3, 1, 3, 10, 30, 100
    rules = [
        {"min_free_workers": free, "max_free_workers": free * slack, "slots_increment_step": step}
        | {"slots_decrement_step": step}
        for (free, slack), step in product(((1, 1), (4, 2), (16, 2)), (1, 4, 16))
    ]
    with ProcessPoolExecutor(2) as processes:
        ours = dict(zip(ladder, processes.map(_mixed_day, [{"wait_price": p} for p in ladder]), strict=True))
        stock = list(processes.map(_mixed_day, [{"policy": "spyt", **rule} for rule in rules]))
    for price, figures in ours.items():
        report(f"wait_price {price}", _in_hours(figures))
    for rule, theirs in zip(rules, stock, strict=True):
        better = [
            price
            for price, each in ours.items()
            if each.worker_seconds < theirs.worker_seconds and each.job_seconds < theirs.job_seconds
        ]
        report(f"spyt {tuple(rule.values())}", f"{_in_hours(theirs)}; beaten at {better or 'none'}")


def _in_hours(figures: Figures) -> str:
    return f"{figures.worker_seconds / 3600:.1f} worker-hours, {figures.job_seconds / 3600:.2f} job-hours"


def week() -> None:
    apps = sorted(programs(WEEK, SEED, WORKERS, 7 * 24), key=lambda app: app.since)[:1500]
    # Tasks are cut up until there are five million, which leaves the work as it was.
    pieces = -(-5_000_000 // sum(count for app in apps for stage in app.stages for count, _ in stage.tasks))
    with scratch() as folder:
        (logs := folder / "history").mkdir()
        tasks = 0
        for app in apps:
            text = "".join(_events(app, pieces))
            tasks += text.count("TaskEnd")
            (logs / f"{app.id}.zstd").write_bytes(zstd.compress(text.encode(), level=1))
        (folder / "slotwise.toml").write_text(
            f"[pools.a]\ncpus = {CORES}\nmax_workers = {WORKERS}\nboot_time = 45\n"
        )
        _time_replay(folder, tasks)


def _time_replay(folder: Path, tasks: int) -> None:
    began, replaying = time.monotonic(), 0.0
    with (folder / "figures").open("w+") as output:
        command = [SLOTWISE, "simulate", "history", "--json"]
        with subprocess.Popen(
            command, cwd=folder, stdout=output, stderr=subprocess.PIPE, text=True
        ) as process:
            for line in process.stderr or ():
                # The first line of progress comes a second after its phase has begun.
                replaying = replaying or (time.monotonic() - 1) * (" replayed" in line)
        output.seek(0)
        figures = json.load(output)
    report(
        f"{figures['applications']:,} applications, {tasks:,} tasks, {figures['makespan'] / 86400:.1f} days",
        f"read in {replaying - began:.0f} s, replayed in {time.monotonic() - replaying:.0f} s, "
        f"{resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:.0f} MB",
        "120 s a configuration, and 1 GB",
    )


def _events(app: Program, pieces: int) -> Iterator[str]:
    def event(name: str, fields: dict[str, object]) -> str:
        return json.dumps({"Event": f"SparkListener{name}", **fields}, separators=(",", ":")) + "\n"

    conf = {
        "master": "spark://head:7077",
        "executor.cores": CORES,
        "dynamicAllocation.enabled": app.allocation is Allocation.DYNAMIC,
        "shuffle.service.enabled": app.has_shuffle_service,
        "cores.max": int(min(app.max_millicpus / CPU, app.dynamic.max_executors * CORES, 10**6)),
    }
    yield event("EnvironmentUpdate", {"Spark Properties": {f"spark.{k}": str(v) for k, v in conf.items()}})
    yield event("ApplicationStart", {"App Name": app.name, "App ID": app.id, "Timestamp": app.since * 1000})
    first = 0
    for number, job in enumerate(app.jobs):
        stages, began = list(enumerate(app.stages))[first : job.stage + 1], round(job.submitted * 1000)
        infos = [
            {
                "Stage ID": id,
                "Number of Tasks": pieces * sum(n for n, _ in stage.tasks),
                "Parent IDs": stage.parents,
            }
            for id, stage in stages
        ]
        yield event("JobStart", {"Job ID": number, "Submission Time": began, "Stage Infos": infos})
        for id, stage in stages:
            kind = "ShuffleMapTask" if stage.writes_shuffle else "ResultTask"
            for count, seconds in stage.tasks:
                times = {"Launch Time": "BEGAN", "Finish Time": "ENDED"}
                task = {"Stage ID": id, "Task Type": kind, "Task Info": times}
                lines = event("TaskStart", task) + event("TaskEnd", task | {"Task Metrics": _METRICS})
                for start in range(began, began + count * pieces):
                    # Real tasks differ, which is what a summary has to cope with.
                    end = start + round(1000 * seconds / pieces * (0.5 + start * 7 % 11 / 10))
                    yield lines.replace('"BEGAN"', str(start)).replace('"ENDED"', str(end))
        yield event("JobEnd", {"Job ID": number, "Completion Time": job.ended * 1000})
        first = job.stage + 1
    yield event("ApplicationEnd", {"Timestamp": app.until * 1000})


def main(parts: Sequence[str] = ("tuned", "prices", "week")) -> None:
    silence_logging()
    for part in parts:
        {"tuned": tuned, "prices": prices, "week": week}[part]()


if __name__ == "__main__":
    main(*filter(None, [sys.argv[1:]]))
