"""Slurm jobs: found by their name, which holds the pool and its owner, and tagged in their comment."""

import math
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from slotwise.model.jobs import Job, JobState, Launch
from slotwise.model.units import DAY
from slotwise.providers.protocol import PoolContext, ProviderError, RefusedError
from slotwise.providers.single_jobs import (
    JOB_ID,
    SOLD_OUT_SECONDS,
    Listing,
    SingleJobs,
    described,
    log_tail,
    pool_label,
)
from slotwise.providers.slurm.commands import run
from slotwise.providers.slurm.options import size_options
from slotwise.providers.slurm.queue import FORMAT, POWERING_UP, Row, parse_rows, time_limit
from slotwise.providers.slurm.settings import SlurmSettings

SWEEP_SECONDS = 600
"""Between searches for old logs, which may be on a slow file system."""


class SlurmEngine:
    lag_seconds = 60

    def __init__(self, settings: SlurmSettings, context: PoolContext) -> None:
        self._settings = settings
        self._clock = context.clock
        self._launch = context.launch
        self._name = f"slotwise-{pool_label(context.pool)}-{context.owner}"
        self._logs = (settings.log_folder or context.folder).absolute()
        self._rows: list[Row] | None = None
        self._ended: dict[Row, Job] = {}
        """The jobs that have ended, kept so that each log is read once."""
        self._next_sweep = -math.inf

    def listing(self) -> Listing:
        self._rows = rows = self._squeue()
        jobs = {row: self._ended.get(row) or self._job(row) for row in rows}
        self._ended = {row: job for row, job in jobs.items() if job.state is JobState.ENDED}
        long_ago = self._clock.time() - SOLD_OUT_SECONDS
        held = next((row for row in rows if row.waits_for_room and row.submitted < long_ago), None)
        sold_out = f"Slurm keeps job {held.id} waiting ({held.reason})" if held else ""
        return Listing(tuple(jobs.values()), {row.tag for row in rows}, sold_out)

    def start(self, launch: Launch, tag: str) -> None:
        try:
            self._logs.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise RefusedError(f"Cannot create the folder for workers' logs: {error}") from error
        self._sbatch(launch, f"--comment={tag}")

    def withdraw(self, jobs: Sequence[str]) -> None:
        self._scancel("--state=PENDING", *jobs)
        # No filter of scancel tells a job whose node is booting from one that runs, so look again first.
        if booting := [row.id for row in self._squeue() if row.id in jobs and row.state == POWERING_UP]:
            self._scancel(*booting)

    def stop(self, jobs: Sequence[str]) -> None:
        self._scancel(*jobs)

    def signal(self, job: str) -> bool:
        try:
            self._scancel("--batch", "--signal=USR1", job)
        except ProviderError:
            return False
        return True

    def tidy(self) -> bool:
        rows, self._rows = self._rows, None
        if rows is None:
            return False
        self._delete_old_logs(rows)
        if hopeless := [row.id for row in rows if row.can_never_start]:
            self.withdraw(hopeless)
        return bool(hopeless)

    def check(self) -> list[str]:
        self.listing()
        launch = self._launch()
        self._sbatch(launch, "--test-only")
        self._check_lifetime(launch.size.time)
        return ["squeue lists the pool's jobs", f"sbatch would accept a job of {launch.size}"]

    def _check_lifetime(self, lifetime: float | None) -> None:
        """sbatch takes a job that is too long for its partition, which only a QOS can then let start."""
        partition = self._settings.partition
        if not (lifetime and partition) or self._settings.qos:
            return
        sinfo = ["sinfo", "--noheader", f"--partition={partition}", "--format=%l"]
        limits = run(sinfo, self._settings.timeout).split()
        if limits and all(lifetime > time_limit(limit) for limit in limits):
            raise RefusedError(f'Partition "{partition}" ends jobs after {limits[0]}. Lower `lifetime`.')

    def _job(self, row: Row) -> Job:
        job = row.job
        if job.state is not JobState.ENDED or row.state not in ("COMPLETED", "FAILED", "OUT_OF_MEMORY"):
            return job
        output = log_tail(self._log(row.id))
        if not output and row.state == "FAILED":
            output = f"No output is in {self._logs}. If the nodes cannot write there, set `log_folder`."
        return replace(job, detail=described(job.detail, output))

    def _squeue(self) -> list[Row]:
        squeue = ["squeue", "--noheader", "--all", "--me", "--states=all", f"--name={self._name}"]
        return parse_rows(
            run([*squeue, f"--format={FORMAT}"], self._settings.timeout, more={"SLURM_TIME_FORMAT": "%s"})
        )

    def _sbatch(self, launch: Launch, option: str) -> None:
        settings = self._settings
        place = {"partition": settings.partition, "account": settings.account, "qos": settings.qos}
        command = [
            "sbatch",
            *settings.options,
            *(f"--{name}={value}" for name, value in place.items() if value),
            *size_options(settings.options, launch.size),
            f"--job-name={self._name}",
            f"--output={str(self._logs).replace('%', '%%')}/{self._name}-%j.log",
            "--no-requeue",
            "--export=ALL",
            option,
        ]
        # Secrets travel in sbatch's own environment, which no listing shows.
        run(
            command,
            settings.timeout,
            _script(launch, settings.setup),
            {**launch.environment, **launch.secrets},
        )

    def _scancel(self, *arguments: str) -> None:
        run(["scancel", *arguments], self._settings.timeout)

    def _log(self, job: str) -> Path:
        return self._logs / f"{self._name}-{job}.log"

    def _delete_old_logs(self, rows: Sequence[Row]) -> None:
        if self._clock.monotonic() < self._next_sweep:
            return
        self._next_sweep = self._clock.monotonic() + SWEEP_SECONDS
        listed = {self._log(row.id) for row in rows}
        with suppress(OSError):
            for log in self._logs.glob(f"{self._name}-*.log"):
                if log not in listed and self._clock.time() - log.stat().st_mtime > DAY:
                    log.unlink()


def _script(launch: Launch, setup: Sequence[str]) -> str:
    lines = [
        "#!/bin/bash",
        f'export {JOB_ID}="$SLURM_JOB_ID"',
        # Not `set -e`, which the scripts behind `module` and `conda` are not written for.
        *(f"eval {shlex.quote(command)} || exit" for command in setup),
        # The worker takes the script's place, so that signals reach it.
        f"exec {shlex.join(launch.command)}",
    ]
    return "\n".join(lines) + "\n"


def slurm_provider(settings: SlurmSettings, context: PoolContext) -> SingleJobs:
    return SingleJobs(SlurmEngine(settings, context), context)
