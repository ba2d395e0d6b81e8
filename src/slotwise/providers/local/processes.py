"""Starting, finding and ending the processes of local jobs."""

import os
import shutil
import subprocess
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from slotwise.providers.single_jobs import JOB_ID

GRACE_SECONDS = 5
"""Between SIGTERM and SIGKILL."""


@contextmanager
def held_process(
    command: Sequence[str], environment: Mapping[str, str], log: Path
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a detached process that runs `command` only once the block has ended well.

    It waits for a line on a pipe, so if we die before its pid is on record, it exits having done nothing.
    """
    shell = shutil.which("bash") or "/bin/sh"  # dash would drop exported functions, such as `module`
    with log.open("ab") as output:
        process = subprocess.Popen(
            [shell, "-c", 'read -r _ && exec "$@" </dev/null', "slotwise", *command],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
            bufsize=0,
        )
    assert process.stdin
    with process.stdin as gate:
        yield process
        with suppress(BrokenPipeError):
            gate.write(b"\n")


def find_worker(job: str, pid: int, created: float) -> psutil.Process | None:
    """Returns the job's first process, unless it has exited or its pid has gone to another."""
    try:
        process = psutil.Process(pid)
        # Setting the clock shifts every start time on Linux; the environment then tells.
        same = abs(process.create_time() - created) < 0.005 or _job_of(process) == job
    except psutil.Error:
        return None
    return process if same and _alive(process) else None


def processes_of(jobs: Collection[str]) -> dict[psutil.Process, str]:
    """Searches all processes for those that inherited one of these job ids."""
    if not jobs:
        return {}
    found = {}
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if (job := _job_of(process)) in jobs and pid != os.getpid():
                found[process] = job
    return found


def end_all(jobs: Collection[str], workers: Collection[psutil.Process]) -> None:
    """Sends SIGTERM, then SIGKILL, to the jobs' workers and all that they started."""
    doomed = {*workers, *processes_of(jobs)}
    for worker in workers:
        with suppress(psutil.Error):
            doomed.update(worker.children(recursive=True))  # some may have cleared their environment
    for process in doomed:
        with suppress(psutil.Error):
            process.terminate()
    _wait_for(doomed, GRACE_SECONDS)
    # A process may fork as it is killed, so look again until none is left.
    for _ in range(10):
        if not (doomed := {*filter(_alive, doomed), *processes_of(jobs)}):
            return
        for process in doomed:
            with suppress(psutil.Error):
                process.kill()
        _wait_for(doomed, 0.2)


def _wait_for(processes: Collection[psutil.Process], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while (processes := list(filter(_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.005)


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _job_of(process: psutil.Process) -> str:
    try:
        return process.environ().get(JOB_ID, "")
    except (psutil.Error, OSError):
        return ""
