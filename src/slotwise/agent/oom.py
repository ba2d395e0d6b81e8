"""The kernel's out-of-memory kills, as counted in the agent's cgroup."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from slotwise.agent.cgroups import ROOT, cgroups, read_text
from slotwise.agent.memory import Gauge, resident
from slotwise.agent.trees import ProcessTable

_V1_COUNTS, _V2_COUNTS = "memory.oom_control", "memory.events"


class OomKills:
    def __init__(self, root: Path = ROOT) -> None:
        # Under v2 the innermost cgroups may lack the memory controller. The next one up counts for them.
        files = (folder / name for folder in cgroups("memory", root) for name in (_V2_COUNTS, _V1_COUNTS))
        self._file = next((file for file in files if os.access(file, os.R_OK)), None)
        self._counter = os.open(self._file, os.O_RDONLY) if self._file else None
        self.count = 0
        self.risen()

    def risen(self) -> bool:
        """Says whether there was a kill since the last call."""
        before = self.count
        if self._counter is not None:
            with suppress(OSError, IndexError):
                self.count = int(os.pread(self._counter, 512, 0).partition(b"oom_kill ")[2].split()[0])
        return self.count > before

    def victim(self, gauges: Mapping[int, Gauge]) -> int | None:
        """Returns the key of the attempt that has just lost a process to the kernel, if it can be told."""
        if not gauges or self._is_shared():
            return None
        if len(gauges) == 1:
            return next(iter(gauges))
        # The kernel takes the largest process.
        (size, pid), key = max((gauge.largest, key) for key, gauge in gauges.items())
        return key if size and not resident(pid).held else None

    def _is_shared(self) -> bool:
        """Says whether the cgroup holds strangers, one of whom the victim may have been."""
        assert self._file
        # v2 counts the kills in cgroups below too, and lists their processes apart.
        top = self._file.parent
        folders = [folder for folder, _, _ in os.walk(top)] if self._file.name == _V2_COUNTS else [str(top)]
        members = {int(pid) for folder in folders for pid in read_text(Path(folder, "cgroup.procs")).split()}
        members -= ProcessTable().tree([os.getpid()]) | {parent.pid for parent in psutil.Process().parents()}
        # A process of another PID namespace is listed as 0.
        return 0 in members or any(map(psutil.pid_exists, members))
