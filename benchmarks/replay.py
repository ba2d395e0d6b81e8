"""Prints the tables of docs/results.md: python -m benchmarks.replay TRACES [--tables ...]"""

import argparse
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

from slotwise.cli.logging import silence_logging
from slotwise.config.load import load_settings
from slotwise.config.pools import PoolSettings
from slotwise.config.settings import Settings
from slotwise.model.errors import InputError
from slotwise.model.units import HOUR
from slotwise.replay.logs import Log, read_log
from slotwise.replay.simulator import Figures, simulate

STANDARD = Path(__file__).parent.parent / "config" / "standard-case.toml"
BLIND_ROWS = 2000
BEFORE_BLIND_ROWS = 17_000
"""Choose no constant on the rows after these, or they stop being a test."""
TIMEOUTS = (0, 60, 300)
VARIANTS: dict[str, dict[str, Any]] = {
    "`boot_time` 5m": {"boot_time": 300},
    "`cpus` 64": {"cpus": 64},
    "`wait_price` 0.2": {"wait_price": 0.2},
    "`wait_price` 5": {"wait_price": 5},
}
WORKERS = ({"cpus": 32, "memory": "128GB"}, {"cpus": 64, "memory": "64GB"})

Case = tuple[str, Log, dict[str, Any]]


def standard(scaling: dict[str, Any], **pool: Any) -> Settings:
    settings = load_settings(STANDARD)
    [(name, given)] = settings.pools.items()
    if "wait_price" in pool:
        scaling = scaling | {"wait_price": pool.pop("wait_price")}
    changed = PoolSettings.model_validate(given.model_dump(exclude_unset=True) | pool | {"scaling": scaling})
    return settings.model_copy(update={"pools": {name: changed}})


def losses(cases: Sequence[Case], workers: Executor, *, with_spyt: bool = False) -> None:
    policies: dict[str, dict[str, Any]] = {"`spyt`": {"policy": "spyt"}} if with_spyt else {}
    policies |= {f"Timeout {seconds} s": {"idle_timeout": seconds} for seconds in TIMEOUTS} | {"Auto": {}}
    runs = [
        [workers.submit(simulate, log, standard(scaling, **pool)) for scaling in policies.values()]
        for _, log, pool in cases
    ]
    header(["Log", "Tasks", "Floor", *policies, "Auto / best timeout"])
    ratios = []
    for (name, _, _), futures in zip(cases, runs, strict=True):
        *others, auto = results = [future.result() for future in futures]
        ratios.append(auto.loss / min(figures.loss for figures in others[-len(TIMEOUTS) :]))
        hours = (f"{seconds / HOUR:,.1f}" for seconds in (auto.floor, *(figures.loss for figures in results)))
        row([name, f"{auto.tasks:,}", *hours, f"{ratios[-1]:.2f}"])
    row(["Geometric mean", *[""] * (len(policies) + 2), f"{geometric_mean(ratios):.2f}"])


def sized(path: Path, worker: dict[str, Any]) -> tuple[Figures, Figures]:
    """With the workflow's own requests, and learning from nothing."""
    log = read_log(path, arrive="start")
    pools = {"main": worker | {"max_workers": 200, "boot_time": 60, "period": 10}}
    declared, auto = (
        simulate(log, Settings.model_validate({"scheduler": {"memory": memory}, "pools": pools}))
        for memory in ("declared", "auto")
    )
    return declared, auto


def memory(paths: Sequence[Path], workers: Executor) -> None:
    runs = [[workers.submit(sized, path, worker) for worker in WORKERS] for path in paths]
    shapes = (f"{worker['cpus']} CPUs, {worker['memory']}" for worker in WORKERS)
    header(["Trace", "Tasks", *(title for shape in shapes for title in (shape, "Failed"))])
    table = []
    for path, futures in zip(paths, runs, strict=True):
        pairs = [future.result() for future in futures]
        table.append(
            [
                (auto.worker_seconds / own.worker_seconds, auto.failed_attempts / auto.attempts)
                for own, auto in pairs
            ]
        )
        row([name_of(path), f"{pairs[0][0].tasks:,}", *ratios_and_failures(table[-1])])
    columns = (zip(*column, strict=True) for column in zip(*table, strict=True))
    row(
        [
            "Mean",
            "",
            *ratios_and_failures((geometric_mean(ratios), fmean(failed)) for ratios, failed in columns),
        ]
    )


def ratios_and_failures(pairs: Iterable[tuple[float, float]]) -> list[str]:
    return [cell for ratio, failed in pairs for cell in (f"{ratio:.2f}", f"{failed:.1%}")]


def blind_rows(path: Path) -> Log:
    log = read_log(path, limit=BEFORE_BLIND_ROWS + BLIND_ROWS)
    jobs = log.jobs[len(read_log(path, limit=BEFORE_BLIND_ROWS).jobs) :]
    moved = (replace(job, arrival=job.arrival - jobs[0].arrival, parents=()) for job in jobs)
    return Log(log.format, tuple(moved), {}, log.start and log.start + jobs[0].arrival)


def name_of(path: Path) -> str:
    return path.name.partition(".")[0]


def header(cells: Sequence[str]) -> None:
    print()
    row(cells)
    row(["---", *["--:"] * (len(cells) - 1)])


def row(cells: Sequence[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path, help="a folder with gzipped logs in swf/ and nextflow/")
    tables = ("loss", "variants", "memory")
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--processes", type=int, help="replays at a time; by default, one for each CPU")
    arguments = parser.parse_args()
    swf, nextflow = (sorted(arguments.traces.glob(f"{f}/*.gz")) for f in ("swf", "nextflow"))
    if not (swf and nextflow):
        parser.error(f"{arguments.traces} has no swf/*.gz, or no nextflow/*.gz")
    logs = {name_of(path): blind_rows(path) for path in swf}
    with ProcessPoolExecutor(arguments.processes, initializer=silence_logging) as workers:
        if "loss" in arguments.tables:
            losses([(name, log, {}) for name, log in logs.items()], workers, with_spyt=True)
        if "variants" in arguments.tables:
            cases = [(f"{n}, {how}", log, pool) for how, pool in VARIANTS.items() for n, log in logs.items()]
            losses(cases, workers)
        if "memory" in arguments.tables:
            memory(nextflow, workers)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(str(error)) from None
