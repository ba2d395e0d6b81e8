"""The options that size a job, and which of the user's own can go with them."""

import math
import os
from collections.abc import Iterable, Sequence

from slotwise.model.resources import Resources
from slotwise.model.units import MB

_TRACKED = "slotwise sets it or needs its default, to keep track of its jobs"
_OWN = {
    ("--cpus-per-task", "-c", "--cpus-per-gpu"): "set the pool's `cpus`",
    ("--mem",): "set the pool's `memory`",
    ("--time", "-t"): "set the pool's `lifetime`",
    ("--output", "-o", "--error", "-e"): "set `log_folder`",
    ("--job-name", "-J", "--comment", "--array", "-a", "--clusters", "-M", "--nodes", "-N"): _TRACKED,
    ("--ntasks", "-n", "--ntasks-per-gpu", "--export", "--requeue", "--test-only"): _TRACKED,
    ("--wait", "-W", "--wrap"): _TRACKED,
}
_MEMORY = "--mem-per-cpu", "--mem-per-gpu"
_GPUS = "--gpus", "-G", "--gpus-per-node", "--gpus-per-socket", "--gpus-per-task"
_GPU_VARIABLES = "SBATCH_GPUS", "SBATCH_GPUS_PER_NODE", "SBATCH_GPUS_PER_TASK"
"""sbatch lets --mem override the variables for memory, but does not let --gres override these."""


def check_option(option: str) -> None:
    """Raises ValueError if no pool can have this option."""
    if not option.startswith("-") or any(map(str.isspace, _name(option))):
        raise ValueError(f'write each option as one word, "--name=value", not "{option}"')
    for names, remedy in _OWN.items():
        if _is_among(option, names):
            raise ValueError(f"take out {_name(option)}: {remedy}")


def conflict(options: Sequence[str], size: Resources) -> str | None:
    """Says which option or SBATCH_* variable cannot go with a pool of this size, and what to do."""
    for option in options:
        if size.memory is not None and _is_among(option, _MEMORY):
            return f"take {_name(option)} out of `options`: the pool's `memory` sets the job's memory"
        if size.gpus and _is_among(option, _GPUS):
            return f"take {_name(option)} out of `options`: the pool's `gpus` sets the job's GPUs"
    if "SBATCH_CPUS_PER_GPU" in os.environ:
        return "unset the variable SBATCH_CPUS_PER_GPU: the pool's `cpus` sets the job's CPUs"
    if not size.gpus:
        return None
    if name := next(filter(os.environ.__contains__, _GPU_VARIABLES), None):
        return f"unset the variable {name}: the pool's `gpus` sets the job's GPUs"
    for entry in _users_gres(options):
        if entry.partition(":")[0] in ("gpu", "none") and entry != _gpu_gres(size):
            return f"take \"{entry}\" out of --gres or SBATCH_GRES: the pool's `gpus` sets the job's GPUs"
    return None


def size_options(options: Sequence[str], size: Resources) -> list[str]:
    """Returns the options that go after the user's own."""
    sized = ["--nodes=1", "--ntasks=1", f"--cpus-per-task={math.ceil(size.cpus)}"]
    if size.memory is not None:
        sized.append(f"--mem={math.ceil(size.memory / MB)}M")
    # Only the last --gres counts, so this one repeats the user's.
    if gres := dict.fromkeys(_users_gres(options) + ([_gpu_gres(size)] if size.gpus else [])):
        sized.append(f"--gres={','.join(gres)}")
    if size.time is not None:
        sized.append(f"--time={math.ceil(size.time / 60)}")
    return sized


def _gpu_gres(size: Resources) -> str:
    return f"gpu:{size.gpu_type}:{size.gpus}" if size.gpu_type else f"gpu:{size.gpus}"


def _users_gres(options: Sequence[str]) -> list[str]:
    lists = [option.partition("=")[2] for option in options if _name(option) == "--gres"]
    return [entry for entry in (",".join(lists) or os.environ.get("SBATCH_GRES", "")).split(",") if entry]


def _name(option: str) -> str:
    return option.partition("=")[0] if option.startswith("--") else option[:2]


def _is_among(option: str, names: Iterable[str]) -> bool:
    """Says whether the option has one of these names. sbatch also takes the beginning of a long one."""
    return any(name.startswith(_name(option)) for name in names)
