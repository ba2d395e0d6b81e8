"""The kernel's out-of-memory kills, as counted in the agent's cgroup."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from slotwise.agent.machine import ROOT, cgroups, read_text
from slotwise.agent.memory import Gauge, resident
from slotwise.agent.trees import Census


class OomKills:
    def __init__(self, root: Path = ROOT) -> None:
        self._folder = next(cgroups("memory", root), None)
        self._counter: int | None = None
        for name in ("memory.events", "memory.oom_control") if self._folder else ():
            with suppress(OSError):
                self._counter = os.open(f"{self._folder}/{name}", os.O_RDONLY)
        self.count = 0
        self.risen()

    def risen(self) -> bool:
        """Whether there was a kill since the last call."""
        before = self.count
        if self._counter is not None:
            with suppress(OSError, IndexError):
                self.count = int(os.pread(self._counter, 512, 0).partition(b"oom_kill ")[2].split()[0])
        return self.count > before

    def victim(self, gauges: Mapping[int, Gauge]) -> int | None:
        """Which of these attempts has just lost a process to the kernel, if that can be told."""
        if not gauges or self._is_shared():
            return None
        if len(gauges) == 1:
            return next(iter(gauges))
        # The kernel takes the largest process.
        (size, pid), key = max((gauge.largest, key) for key, gauge in gauges.items())
        return key if size and not resident(pid) else None

    def _is_shared(self) -> bool:
        """Whether the cgroup holds strangers, one of whom the victim may have been."""
        members = set(map(int, read_text(Path(f"{self._folder}/cgroup.procs")).split()))
        members -= Census().tree([os.getpid()]) | {parent.pid for parent in psutil.Process().parents()}
        return any(map(psutil.pid_exists, members))
