"""How much of this machine this process may use."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from slotwise.model.resources import CPU, Resources
from slotwise.model.units import MB

ROOT = Path("/")


def usable_size(environ: Mapping[str, str] = os.environ, root: Path = ROOT) -> Resources:
    """The CPUs and memory left by affinity, cgroup limits, Slurm's allocation and the hardware."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    allotted = _positive(environ.get("SLURM_CPUS_ON_NODE")) or _positive(environ.get("SLURM_CPUS_PER_TASK"))
    per_node = _positive(environ.get("SLURM_MEM_PER_NODE")) * MB
    per_cpu = _positive(environ.get("SLURM_MEM_PER_CPU")) * MB * (allotted or cores)
    return Resources(
        min(filter(None, [cores * CPU, allotted * CPU, *_cpu_quotas(root)])),
        min(filter(None, [physical, per_node or per_cpu, *_memory_limits(root)])),
    )


def gpu_devices(count: int | None, environ: Mapping[str, str] = os.environ) -> list[str]:
    """A name for `CUDA_VISIBLE_DEVICES` for each of the worker's GPUs. With no `count`, all it can see."""
    visible = environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        found = len(list(Path("/dev").glob("nvidia[0-9]*"))) if count is None else count
        return [str(index) for index in range(found)]
    names = [name for name in visible.replace(" ", "").split(",") if name not in ("", "-1", "NoDevFiles")]
    if count is None:
        return names
    # A worker declared to have more than it was given shares those, and never reaches for others.
    return [names[index % len(names)] if names else "" for index in range(count)]


def cgroups(controller: str, root: Path = ROOT) -> Iterator[Path]:
    """The folders of this process's cgroup and those above it, innermost first, under v1 or v2."""
    rows = [line.split(":", 2) for line in read_text(root / "proc/self/cgroup").splitlines()]
    own = [row for row in rows if controller in row[1].split(",")] or [row for row in rows if not row[1]]
    for _, controllers, name in own:
        # A container sees its own cgroup at the mount point, whatever its name says.
        mount = root / "sys/fs/cgroup" / (controller if controllers else "")
        path = Path(name.lstrip("/"))
        yield from (mount / part for part in (path, *path.parents) if (mount / part).is_dir())


def read_text(path: Path) -> str:
    """Empty if the kernel has no such file or will not show it."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _cpu_quotas(root: Path) -> Iterator[int]:
    for folder in cgroups("cpu", root):
        words = read_text(folder / "cpu.max").split() or [
            read_text(folder / "cpu.cfs_quota_us"),
            read_text(folder / "cpu.cfs_period_us"),
        ]
        if period := _positive(words[-1]):
            yield _positive(words[0]) * CPU // period


def _memory_limits(root: Path) -> Iterator[int]:
    for folder in cgroups("memory", root):
        yield _positive(read_text(folder / "memory.max") or read_text(folder / "memory.limit_in_bytes"))


def _positive(text: str | None) -> int:
    """0 for whatever means "no limit": nothing, `max` or `-1`."""
    return int(text) if text and text.strip().isdecimal() else 0
