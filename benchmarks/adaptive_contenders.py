"""slotwise and dask-jobqueue, each scaling the same workers on the Slurm that SLURM_CONF names."""

import logging
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import dask
import tomlkit
from dask_jobqueue import SLURMCluster
from distributed import Client, fire_and_forget

from benchmarks.measure import service
from slotwise import Task
from tests.support import free_port

BOOT_SECONDS = 15
"""A job sleeps this long before it starts its worker, whose own start comes on top."""
MAX_WORKERS, WORKER_CPUS = 4, 2
"""The test cluster's 8 CPUs. More workers, starting at once on two real cores, would slow each other."""
WORKER_MEMORY, TASK_MEMORY = "2GB", "256MB"
"""Ample, so that only CPUs decide what fits."""

Submit = Callable[[Sequence[str]], None]
Contender = Callable[[Path], AbstractContextManager[Submit]]


@contextmanager
def with_slotwise(folder: Path) -> Iterator[Submit]:
    """Told how long a boot takes, and nothing of the tasks' run times. Its scaling is the default."""
    address = f"127.0.0.1:{free_port()}"
    pool = {
        "cpus": WORKER_CPUS,
        "memory": WORKER_MEMORY,
        "max_workers": MAX_WORKERS,
        "boot_time": BOOT_SECONDS,
        "provider": {"kind": "slurm", "setup": [f"sleep {BOOT_SECONDS}"]},
    }
    settings = {"controller": {"listen": address, "url": f"http://{address}"}, "pools": {"main": pool}}
    (folder / "slotwise.toml").write_text(tomlkit.dumps(settings))
    with service(folder) as (_, client):

        def submit(commands: Sequence[str]) -> None:
            client.submit(Task(each, name="sleeper", memory=TASK_MEMORY, workdir=folder) for each in commands)

        yield submit


@contextmanager
def with_dask(folder: Path, *, idle_seconds: int, task_seconds: float) -> Iterator[Submit]:
    tuning = {
        # It would take a new kind of task for half a second's work, and start one worker for a whole burst.
        "distributed.scheduler.unknown-task-duration": f"{task_seconds}s",
        # No task queues on a full worker while another boots, and one that does is soon moved.
        "distributed.scheduler.worker-saturation": 1.0,
        "distributed.scheduler.work-stealing-interval": "100ms",
    }
    with (
        dask.config.set(tuning),
        SLURMCluster(
            cores=WORKER_CPUS,
            processes=1,
            memory=WORKER_MEMORY,
            # A nanny is a second Python to start.
            nanny=False,
            job_script_prologue=[f"sleep {BOOT_SECONDS}"],
            worker_extra_args=["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"],
            scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
            log_directory=str(folder),
            local_directory=str(folder),
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster) as client,
    ):
        # Its default `target_duration` is shorter than any task, so it asks for a thread for each.
        cluster.adapt(minimum_jobs=0, maximum_jobs=MAX_WORKERS, interval="1s", wait_count=idle_seconds)

        def submit(commands: Sequence[str]) -> None:
            # A result that is held would keep its worker.
            fire_and_forget(client.map(subprocess.check_call, commands, shell=True, pure=False))

        yield submit
