"""How much of this machine this process may use."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from slotwise.agent.cgroups import ROOT, cgroups, positive, read_counts, read_text
from slotwise.model.resources import CPU, Resources
from slotwise.model.units import MB


def usable_size(environ: Mapping[str, str] = os.environ, root: Path = ROOT) -> Resources:
    """Returns the CPUs and memory left by affinity, cgroup limits, Slurm's allocation and the hardware."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    allotted = positive(environ.get("SLURM_CPUS_ON_NODE")) or positive(environ.get("SLURM_CPUS_PER_TASK"))
    per_node = positive(environ.get("SLURM_MEM_PER_NODE")) * MB
    per_cpu = positive(environ.get("SLURM_MEM_PER_CPU")) * MB * (allotted or cores)
    return Resources(
        min(filter(None, [cores * CPU, allotted * CPU, *_cpu_quotas(root)])),
        min(filter(None, [physical, per_node or per_cpu, *_memory_limits(root)])),
    )


def gpu_devices(count: int | None, environ: Mapping[str, str] = os.environ) -> list[str]:
    """Returns each GPU's name for `CUDA_VISIBLE_DEVICES`. With no `count`, all visible GPUs count."""
    visible = environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        found = len(list(Path("/dev").glob("nvidia[0-9]*"))) if count is None else count
        return [str(index) for index in range(found)]
    names = [name for name in visible.replace(" ", "").split(",") if name not in ("", "-1", "NoDevFiles")]
    if count is None:
        return names
    # A worker declared to have more than it was given shares those, and never reaches for others.
    return [names[index % len(names)] if names else "" for index in range(count)]


def _cpu_quotas(root: Path) -> Iterator[int]:
    for folder in cgroups("cpu", root):
        words = read_text(folder / "cpu.max").split() or [
            read_text(folder / "cpu.cfs_quota_us"),
            read_text(folder / "cpu.cfs_period_us"),
        ]
        if period := positive(words[-1]):
            yield positive(words[0]) * CPU // period


def _memory_limits(root: Path) -> Iterator[int]:
    for folder in cgroups("memory", root):
        # Above `memory.high` nothing is killed, but everything crawls.
        for name in "memory.max", "memory.high", "memory.limit_in_bytes":
            yield positive(read_text(folder / name))
        # v1 also tells of limits on cgroups above, which a container cannot see.
        yield read_counts(folder / "memory.stat").get("hierarchical_memory_limit", 0)
