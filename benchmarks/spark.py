"""The default policy beside SPYT's rule, on real Spark. See docs/results.md.

`python -m benchmarks.spark [SCRIPT]...` runs the named scripts, or all. `SCRIPT POLICY FOLDER` is one run.
"""

import json
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import tomlkit

from benchmarks.measure import report, scratch
from benchmarks.spark_hosts import HUB, OWN_NETWORK, home_with_hosts, make_hub
from benchmarks.spark_scripts import CORES, SCRIPTS
from slotwise.cli.logging import silence_logging
from slotwise.config.settings import Settings
from slotwise.replay.logs import read_log
from slotwise.replay.simulator import simulate
from tests.project import Project
from tests.spark_cluster import RealSpark
from tests.support import wait_until

QUIET_END = 20
"""Seconds that are still paid for after the last application, so that a slow release counts."""
WORKERS_AT_REST = {"demand": 0, "spyt": 1}


class Result(NamedTuple):
    worker_seconds: float
    jobs: list[float]
    failed: int
    maps_repeated: int
    boot_time: float
    """The median."""


class WorkerClock(threading.Thread):
    """Each worker's life, from the process table. A local job is one process from its request on."""

    def __init__(self, service: int) -> None:
        super().__init__(daemon=True)
        self._service = psutil.Process(service)
        self._lives: dict[psutil.Process, tuple[float, float]] = {}

    def run(self) -> None:
        while self._service.is_running():
            with suppress(psutil.Error):
                for child in self._service.children():
                    if child.status() != psutil.STATUS_ZOMBIE:
                        now = time.monotonic()
                        self._lives[child] = self._lives.get(child, (now,))[0], now
            time.sleep(0.5)

    def seconds(self, since: float) -> float:
        return sum(max(0, end - max(start, since)) for start, end in list(self._lives.values()))


def pool_of(script: str, policy: str) -> dict[str, Any]:
    _, max_workers, delay = SCRIPTS[script]
    size = {"cpus": CORES, "memory": "1GB", "max_workers": max_workers}
    return size | {"scaling": {"policy": policy}} | ({"boot_time": delay + 3} if delay else {})


def run_one(script: str, policy: str, folder: Path) -> Result:
    make_hub()
    (logs := folder / "events").mkdir()
    with RealSpark(folder, HUB) as spark, closing(Project(folder)) as project:
        pool = pool_of(script, policy)
        pool["spark"] = {
            "master_ui": spark.ui,
            "home": str(home_with_hosts(spark.home, folder, SCRIPTS[script].delay)),
            "env": {key: value for key, value in spark.environment.items() if key != "SPARK_HOME"},
            "conf": {"spark.shuffle.service.enabled": True},
        }
        project.configure(tomlkit.dumps({"pools": {"spark": pool}}))
        service = project.serve()
        (clock := WorkerClock(service.pid)).start()
        _await_rest(project, spark, WORKERS_AT_REST[policy])

        began, drivers = time.monotonic(), []
        for number, each in enumerate(SCRIPTS[script].applications):
            time.sleep(max(0, began + each.start - time.monotonic()))
            (own := folder / f"application-{number}").mkdir()
            program = Path(__file__).with_name("spark_application.py")
            conf = {**each.conf, "spark.eventLog.enabled": "true", "spark.eventLog.dir": logs}
            drivers.append(spark.run(each.name, own, [program, own, json.dumps(each.steps)], conf))
        failed = sum(driver.wait(900) != 0 for driver in drivers)
        time.sleep(QUIET_END)
        paid = clock.seconds(began)
        service.terminate()
        service.wait()
        use = read_log(project.state).spark
    jobs = [float(line) for file in sorted(folder.glob("*/jobs")) for line in file.read_text().split()]
    maps = [(file, line) for file in folder.glob("*/maps") for line in file.read_text().splitlines()]
    return Result(paid, jobs, failed, len(maps) - len(set(maps)), use.boot_times["spark"] if use else 0)


def _await_rest(project: Project, spark: RealSpark, workers: int) -> None:
    def is_at_rest() -> bool:
        time.sleep(1)
        return bool(project.pool("spark")["slots"] == len(spark.workers()) == workers)

    wait_until(is_at_rest, timeout=400)


def measure(script: str, policy: str, folder: Path) -> Result:
    folder.mkdir()
    command = [*OWN_NETWORK, sys.executable, "-m", "benchmarks.spark", script, policy, str(folder)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return Result(*json.loads(output.splitlines()[-1]))


def compare(script: str, results: dict[str, Result], folder: Path) -> float:
    """Reports each run, and how the other run's event logs predict it. Returns the ratio of the burdens."""
    silence_logging()
    burdens = {}
    for policy, other in zip(results, reversed(results), strict=True):
        result, pool = results[policy], pool_of(script, policy) | {"boot_time": results[other].boot_time}
        predicted = simulate(
            read_log(folder / other / "events"), Settings.model_validate({"pools": {"a": pool}})
        )
        burdens[policy] = result.worker_seconds + sum(result.jobs) * SCRIPTS[script].max_workers
        report(
            f"{script}, {policy}",
            f"burden {burdens[policy]:,.0f}: {result.worker_seconds:,.0f} worker-seconds, "
            f"jobs {' + '.join(f'{seconds:.0f}' for seconds in result.jobs)} s, {result.failed} failed, "
            f"{result.maps_repeated} map tasks repeated, boots of {result.boot_time:.0f} s; predicted "
            f"{predicted.worker_seconds / result.worker_seconds:.2f} of its worker time and "
            f"{predicted.job_seconds / sum(result.jobs):.2f} of its job time",
        )
    ratio = burdens["demand"] / burdens["spyt"]
    report(f"{script}, the default's burden over spyt's", f"{ratio:.2f}", "at most 1.05")
    return ratio


def main(scripts: Sequence[str] = tuple(SCRIPTS)) -> None:
    slow = []
    for script in scripts:
        with scratch() as folder:
            results = {policy: measure(script, policy, folder / policy) for policy in WORKERS_AT_REST}
            slow += [compare(script, results, folder)] * bool(SCRIPTS[script].delay)
    if slow:
        report("the geometric mean with slow boots", f"{statistics.geometric_mean(slow):.2f}", "at most 0.90")


if __name__ == "__main__":
    match sys.argv[1:]:
        case [script, policy, folder] if policy in WORKERS_AT_REST:
            print(json.dumps(run_one(script, policy, Path(folder))))
        case names:
            main(names or tuple(SCRIPTS))
