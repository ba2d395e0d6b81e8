"""The fault tests at full size. `python -m benchmarks.faults [SEEDS [KILLS]]` sets the counts."""

import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, redirect_stdout
from io import StringIO

from benchmarks.measure import report, scratch
from tests.faults.kills import run_with_kills
from tests.faults.simulation import simulate
from tests.faults.world import Violation
from tests.project import Project

TASKS_PER_KILL = 100


def outcome(seed: int) -> tuple[int, str]:
    """How many faults were injected, and what went wrong."""
    try:
        return simulate(seed).total(), ""
    except (Violation, Exception) as error:
        return 0, f"seed {seed}: {error!r}"


def simulated(seeds: int) -> None:
    began, counts = time.perf_counter(), Counter[str]()
    with ProcessPoolExecutor() as processes:
        for faults, failure in processes.map(outcome, range(seeds), chunksize=20):
            counts.update(faults=faults, failures=bool(failure))
            if failure:
                print(f"  {failure}", flush=True)
    what = f"{seeds:,} seeds with {counts['faults']:,} faults, in {time.perf_counter() - began:.0f} s"
    report(what, f"{counts['failures']} broke a promise", "0")
    if counts["failures"]:
        sys.exit("See a seed's story with `python -m tests.faults.simulation SEED`.")


def killed(kills: int) -> None:
    began, tasks = time.perf_counter(), kills * TASKS_PER_KILL
    # Closing a project prints its processes' logs.
    with scratch() as folder, redirect_stdout(StringIO()), closing(Project(folder)) as project:
        counts = run_with_kills(project, tasks, kills)
    what = f"{tasks:,} tasks under {kills} kill -9s, in {time.perf_counter() - began:.0f} s"
    report(what, "each succeeded once, with no overlap and no process left")
    for name, count in sorted(counts.items()):
        report(f"  {name}", f"{count:,}")


def main(seeds: int = 10_000, kills: int = 100) -> None:
    if seeds:
        simulated(seeds)
    if kills:
        killed(kills)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
