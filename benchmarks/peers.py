"""Runs the lines of tasks.txt two at a time with HyperQueue or with Dask."""

import subprocess
import sys
from pathlib import Path


def with_hyperqueue(commands: list[list[str]]) -> None:
    from hyperqueue import Job
    from hyperqueue.cluster import LocalCluster, WorkerConfig

    with LocalCluster(worker_config=WorkerConfig(cores=2)) as cluster:
        # One job of many tasks, and no output files: its advice for many small tasks.
        job, client = Job(), cluster.client()
        for command in commands:
            job.program(command, stdout=None, stderr=None)
        client.wait_for_jobs([client.submit(job)])


def with_dask(commands: list[list[str]]) -> None:
    from distributed import Client

    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as client:
        client.gather(client.map(subprocess.check_call, commands, pure=False))


if __name__ == "__main__":
    run = {"hyperqueue": with_hyperqueue, "dask": with_dask}[sys.argv[1]]
    run([line.split() for line in Path("tasks.txt").read_text().splitlines()])
