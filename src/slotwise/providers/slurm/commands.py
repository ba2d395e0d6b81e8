"""Running Slurm's commands, and what their failures mean."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence

from slotwise.providers.protocol import (
    OverloadedError,
    OverQuotaError,
    ProviderError,
    RefusedError,
    UnavailableError,
)

_MISLEADING = ("SQUEUE_", "SCANCEL_", "SBATCH_ARRAY_INX", "SBATCH_CLUSTERS", "SBATCH_ERROR", "SBATCH_WAIT")
"""Variables with a user's defaults that would hide jobs from a listing, or change what a command does."""
_OF_A_JOB = re.compile(
    r"SLURMD?_|SRUN_|PMIX?_(?!MCA_)|SBATCH_(CPU|MEM)_BIND|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
    r"|ZE_AFFINITY_MASK"
)
"""Variables that describe the job that slotwise itself runs in. sbatch would pass them on to new jobs."""
_OF_THE_USER = re.compile(r"SLURM_(CONF(_SERVER)?|JWT|CLUSTERS|ACCOUNT|HINT|MPI_TYPE|UMASK|DEBUG_FLAGS)")
"""The variables among those that are a user's or a site's settings."""
_FULL = re.compile(r"(Max|Grp)SubmitJob|temporarily unable to accept job|job queue full", re.IGNORECASE)
_BUSY = re.compile(r"rate limit|temporarily (unavailable|disabled)|nodes are busy|try again", re.IGNORECASE)
_SILENT = re.compile(r"unable to contact|timed out|zero bytes|connect|communication|standby", re.IGNORECASE)


def run(command: Sequence[str], timeout: float, script: str = "", more: Mapping[str, str] = {}) -> str:
    """Returns the command's output, given `script` as its input and `more` in its environment."""
    program = command[0]
    environment = {name: value for name, value in os.environ.items() if _is_passed_on(name)}
    try:
        done = subprocess.run(
            command, input=script.encode(), env={**environment, **more}, capture_output=True, timeout=timeout
        )
    except subprocess.TimeoutExpired as error:
        # With the whole cluster's queue full, sbatch says so and then keeps trying for minutes.
        if _FULL.search(said := _one_line(error.stderr)):
            raise OverQuotaError(f"Slurm's queue is full: {said}") from error
        raise UnavailableError(f"{program} gave no answer in {timeout:g}s. {said}".strip()) from error
    except FileNotFoundError as error:
        raise RefusedError(f"{program} is not on PATH. Run slotwise on a Slurm submit host.") from error
    except (OSError, ValueError) as error:
        raise RefusedError(f"Cannot run {program}: {error}") from error
    if done.returncode:
        raise _failure(program, done.returncode, _one_line(done.stderr))
    return done.stdout.decode(errors="replace")


def _is_passed_on(variable: str) -> bool:
    if "SLURM_JOB_ID" in os.environ and _OF_A_JOB.match(variable):
        return bool(_OF_THE_USER.fullmatch(variable))
    return not variable.startswith(_MISLEADING)


def _failure(program: str, status: int, said: str) -> ProviderError:
    if _FULL.search(said):
        return OverQuotaError(f"Slurm takes no more jobs for now: {said}")
    if _BUSY.search(said):
        return OverloadedError(f"Slurm is busy: {said}")
    if program == "sbatch" and status > 0 and said and not _SILENT.search(said):
        return RefusedError(f"Slurm refused the job: {said}. Check the pool's size and `provider` settings.")
    return UnavailableError(f"{program} failed with status {status}: {said}")


def _one_line(output: bytes | None) -> str:
    return "; ".join((output or b"").decode(errors="replace").strip().splitlines())[-1000:]
