"""The default policy beside dask-jobqueue's adaptive scaling, on the tests' real Slurm.

`python -m benchmarks.adaptive [WORKLOAD]...` runs the named workloads, or both. No figure comes from a
contender: worker time is Slurm's, and each task notes its own start.
"""

import os
import random
import shlex
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from benchmarks.adaptive_contenders import BOOT_SECONDS, WORKER_CPUS, Contender, with_dask, with_slotwise
from benchmarks.measure import report, scratch
from slotwise.model.resources import CPU
from slotwise.replay.figures import floor_of
from tests.slurm_cluster import slurm, slurm_cluster
from tests.support import wait_until

WAIT_PRICE = 1
"""slotwise's default."""
TASK_SECONDS = (6, 12)
"""The least and the most. Below a boot, so that six runs fit in twelve minutes."""
DASK_IDLE_SECONDS = (3, BOOT_SECONDS)
"""Dask's default, and as long as a new worker would take. The better of the two counts."""
DEADLINE_SECONDS = 90
"""For the last tasks to end, and again for the workers to go. Slurm forgets a job 300 s after its end."""

ARRIVALS = {
    # Each fills the cluster. The first lull is shorter than a boot, and the second is over two.
    "bursts": {0: 8, 36: 8, 80: 8},
    # Three rounds of the whole cluster, and then about one task at a time.
    "trickle": {0: 24, 48: 1, 55: 1, 66: 1, 72: 1, 84: 1},
}
"""For each workload, how many tasks come at which second."""


@dataclass(frozen=True)
class Sleeper:
    number: int
    arrival: float
    seconds: float

    def command(self, folder: Path) -> str:
        """It notes its start only once it is done, so a run that was cut short counts as waiting."""
        note = shlex.quote(str(folder / f"{self.number}.start"))
        return f"start=$(date +%s.%N); sleep {self.seconds}; echo $start > {note}"

    def start(self, folder: Path) -> float | None:
        note = folder / f"{self.number}.start"
        return float(text) if note.exists() and (text := note.read_text()) else None


@dataclass(frozen=True)
class Outcome:
    jobs: int
    paid: float
    floor: float
    waited: float

    @property
    def loss(self) -> float:
        return self.paid - self.floor + WAIT_PRICE * self.waited

    def __str__(self) -> str:
        return (
            f"loss {self.loss:.0f} s: {self.paid:.0f} s paid for {self.jobs} jobs, "
            f"a floor of {self.floor:.0f} s, {self.waited:.0f} s waited"
        )


def sleepers(workload: str) -> list[Sleeper]:
    draw = random.Random(workload)
    arrivals = [second for second, count in ARRIVALS[workload].items() for _ in range(count)]
    return [Sleeper(n, second, round(draw.uniform(*TASK_SECONDS), 1)) for n, second in enumerate(arrivals)]


def paid_seconds() -> list[float]:
    """For each job, from its request to its end, in Slurm's whole seconds."""
    rows = slurm("squeue", "--noheader", "--states=all", "--format=%V %e").splitlines()
    spans = (map(datetime.fromisoformat, row.split()) for row in rows)
    return [(end - request).total_seconds() for request, end in spans]


def run(contender: Contender, tasks: Sequence[Sleeper]) -> Outcome:
    """On a Slurm of its own, from no workers until the contender has given the last one back."""
    submitted: dict[float, float] = {}
    with slurm_cluster(), scratch() as folder, contender(folder) as submit:
        began = time.monotonic()
        for arrival in sorted({task.arrival for task in tasks}):
            time.sleep(max(0, began + arrival - time.monotonic()))
            submitted[arrival] = time.time()
            submit([task.command(folder) for task in tasks if task.arrival == arrival])
        wait_until(lambda: all(task.start(folder) for task in tasks), "the tasks", DEADLINE_SECONDS)
        wait_until(lambda: not slurm("squeue", "--noheader"), "the workers to go", DEADLINE_SECONDS)
        paid = paid_seconds()
        waited = sum((task.start(folder) or 0) - submitted[task.arrival] for task in tasks)
    floor = floor_of([(task.arrival, task.arrival + task.seconds, CPU) for task in tasks], WORKER_CPUS * CPU)
    return Outcome(len(paid), sum(paid), floor, waited)


def compare(workload: str) -> None:
    tasks, dask_losses = sleepers(workload), []
    own = run(with_slotwise, tasks)
    report(f"{workload}: slotwise", f"{own}; load {os.getloadavg()[0]:.1f}")
    for idle_seconds in DASK_IDLE_SECONDS:
        dask = run(partial(with_dask, idle_seconds=idle_seconds, task_seconds=sum(TASK_SECONDS) / 2), tasks)
        report(f"{workload}: Dask, wait_count={idle_seconds}", f"{dask}; load {os.getloadavg()[0]:.1f}")
        dask_losses.append(dask.loss)
    report(f"{workload}: slotwise's loss against Dask's best", f"{own.loss / min(dask_losses):.2f}", "0.85")


def main(*workloads: str) -> None:
    if unknown := set(workloads) - ARRIVALS.keys():
        sys.exit(f"There is no workload {min(unknown)}. The workloads are: {', '.join(ARRIVALS)}.")
    for workload in workloads or ARRIVALS:
        compare(workload)


if __name__ == "__main__":
    main(*sys.argv[1:])
