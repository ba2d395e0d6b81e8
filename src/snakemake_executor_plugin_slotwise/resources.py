"""What a job's resources ask for, read as Snakemake's Slurm plugin reads them."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from slotwise import InputError

_IN_A_POOL = "Set {} in a pool's `provider`, and choose the pool with the resource slotwise_pool."
_REPLACEMENTS = {
    "slurm_partition": _IN_A_POOL.format("`partition`"),
    "slurm_account": _IN_A_POOL.format("`account`"),
    **dict.fromkeys(("qos", "slurm_qos"), _IN_A_POOL.format("`qos`")),
    **dict.fromkeys(("constraint", "gpu_manufacturer"), _IN_A_POOL.format("--constraint under `options`")),
    **dict.fromkeys(("cluster", "clusters", "slurm_cluster"), "Run slotwise on that cluster."),
}
_GPU_GRES = re.compile(r"gpu(?::|$)(.*)")
_GPU_OPTION = re.compile(
    r"(?:--gres[= ](?:\S*,)?gpu\b:?|(?:--gpus(?:-per-node)?|(?<![\w-])-G)[= ])([\w.:-]*)"
)
_GPUS = re.compile(r"(?:([\w.-]+):)?(\d+)|([\w.-]*)")
"""A model and a count, of which either may be missing."""


class Needs(NamedTuple):
    cpus: int
    memory_mb: int
    """In millions of bytes, as Snakemake counts. 0 where there is no limit."""
    seconds: int
    gpus: int
    gpu_model: str | None
    pools: list[str]


def needs_of(job: Any, worker_cpus: Mapping[str, int]) -> Needs:
    """`worker_cpus` is by pool. Raises InputError for a job that one worker cannot run."""
    # A group's `nodes` is a sum over its jobs.
    for each in job.jobs if job.is_group() else [job]:
        if each.resources.get("mpi") or _count(each, "nodes") > 1:
            raise InputError("a task runs on one node, so a rule cannot have `mpi`, or `nodes` above 1")
    pools = str(job.resources.get("slotwise_pool") or "").replace(",", " ").split()
    gpus, model = _gpus(job)
    # As on one machine, `threads` is the most that a rule can use.
    threads = min(job.threads, max((worker_cpus.get(pool, 1) for pool in pools or worker_cpus), default=1))
    if gpus:
        tasks = gpus * (_count(job, "tasks_per_gpu") or _count(job, "tasks")) or 1
    else:
        tasks = _count(job, "tasks") or 1
    tasks = max(tasks, _count(job, "tasks_per_node"))
    cpus = (
        tasks * _count(job, "cpus_per_task") or gpus * _count(job, "cpus_per_gpu") or tasks * max(1, threads)
    )
    # The figure for each CPU comes first, because `mem_mb` may be only a default for all rules.
    memory = cpus * _count(job, "mem_mb_per_cpu") or _count(job, "mem_mb")
    return Needs(cpus, memory, 60 * _count(job, "runtime"), gpus, model, pools)


def ignored(job: Any) -> set[str]:
    """Returns a sentence for each resource of the Slurm plugin that has no effect, with what to use."""
    found = {name: advice for name, advice in _REPLACEMENTS.items() if job.resources.get(name)}
    if job.resources.get("slurm_extra"):
        found["slurm_extra, but for its GPUs,"] = _IN_A_POOL.format("`options`")
    for entry in _gres(job):
        if not _GPU_GRES.match(entry):
            found[f"gres={entry.partition(':')[0]}"] = _IN_A_POOL.format("--gres under `options`")
    return {f"The resource {name} is ignored by slotwise. {advice}" for name, advice in found.items()}


def _gpus(job: Any) -> tuple[int, str | None]:
    resources, model = job.resources, job.resources.get("gpu_model")
    requests = [
        *(str(value) for name in ("gpu", "gpus", "nvidia_gpu") if (value := resources.get(name))),
        *(found[1] for entry in _gres(job) if (found := _GPU_GRES.match(entry))),
        *_GPU_OPTION.findall(str(resources.get("slurm_extra", ""))),
    ]
    if not requests:
        return int(bool(model) and resources.get("gpu") != 0), model
    if not (found := _GPUS.fullmatch(requests[0])):
        raise InputError(f'"{requests[0]}" is not a number of GPUs; write it like 2 or "a100:2"')
    return int(found[2] or 1), found[1] or found[3] or model


def _gres(job: Any) -> list[str]:
    return re.findall(r"[^\s,'\"]+", str(job.resources.get("gres") or ""))


def _count(job: Any, resource: str) -> int:
    """0 also for a negative number, with which a rule tells the Slurm plugin to leave an option out."""
    value = str(job.resources.get(resource))
    return int(value) if value.isdecimal() else 0
