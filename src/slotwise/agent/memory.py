"""Measuring the memory of a process tree.

Anonymous and shared memory count. Pages that a file backs do not, since a cgroup would reclaim them.
"""

import re
import resource
import sys
import time
from collections.abc import Iterable
from math import inf
from typing import NamedTuple

import psutil

from slotwise.model.units import KB, MB

_RUSAGE_UNIT = 1 if sys.platform == "darwin" else KB
_SIZE = re.compile(rb"\n(\w+):\s+(\d+) kB")
_LOADED = 512 * KB
"""A smaller process was caught while its program was still being loaded, which measures nothing."""
_EXACT_SHARE = 0.05
"""The part of the time that exact readings of one tree may take, unless its limit is in sight."""


class Resident(NamedTuple):
    """The bytes of one process that are in memory."""

    held: int
    file_backed: int


class Gauge:
    """One attempt's memory, with pages that its processes share counted once.

    Resident sizes are cheap, and bound the answer: it lies between the largest and their sum. The exact
    figure has the kernel walk every page, so it is read only when those bounds leave something open.
    """

    def __init__(self, limit: int | None) -> None:
        self.peak = 0
        self.largest = (0, 0)
        """The size and id of the largest process at the last reading."""
        self.limit = inf if limit is None else limit
        self.used = 0
        """The bytes in use at the last reading."""
        self.most_file_backed = 0
        """The most file-backed bytes of any one process, at any reading."""
        self._shared = 0
        self._exact_after = -inf

    def read(self, pids: Iterable[int]) -> int:
        """Returns the bytes that these processes are known to hold."""
        loaded = {pid: size for pid in pids if sum(size := resident(pid)) >= _LOADED}
        sizes = {pid: size.held for pid, size in loaded.items()}
        self.most_file_backed = max([self.most_file_backed, *(size.file_backed for size in loaded.values())])
        self.largest = max(((size, pid) for pid, size in sizes.items()), default=(0, 0))
        used, total = self.largest[0], sum(sizes.values())
        if total > max(used, self.peak) and used <= self.limit:
            began = time.monotonic()
            if began >= self._exact_after or total - self._shared > self.limit:
                exact = _proportional(sizes)
                if exact > self.peak:
                    # A fork or an exit in the middle of a reading has pages counted twice.
                    exact = min(exact, _proportional(sizes))
                self._shared, used = total - exact, max(used, exact)
                self._exact_after = began + (time.monotonic() - began) / _EXACT_SHARE
        self.used, self.peak = used, max(self.peak, used)
        return used

    def read_exactly(self, pids: Iterable[int]) -> int:
        """Returns the exact bytes held. Attempts cannot be compared by a lower bound."""
        used = _proportional(pids)
        self.peak = max(self.peak, used)
        return used


class ExitPeaks:
    """Reads a child's `ru_maxrss`, which starts out at its parent's peak and so means nothing below it."""

    def __init__(self) -> None:
        self._inherited = 0

    def of(self, usage: resource.struct_rusage, file_backed: int) -> int:
        """Returns a child's peak less the `file_backed` bytes that samples saw, or 0 if it is unknown."""
        peak = usage.ru_maxrss * _RUSAGE_UNIT
        if peak > self._inherited:
            # The kernel's counts are kept per CPU, and add up only roughly.
            self._inherited = _own_peak() + 2 * MB
        # A file may also have been mapped between samples. The kernel maps a file's pages 16 or more to a
        # fault and anonymous ones singly, so a peak that took few faults may be a file's.
        faulted = (usage.ru_minflt + usage.ru_majflt) * resource.getpagesize()
        return min(peak - file_backed, faulted) if self._inherited < peak < 2 * faulted else 0


def resident(pid: int) -> Resident:
    sizes = _sizes(f"/proc/{pid}/status")
    if b"RssAnon" in sizes:
        return Resident(sizes[b"RssAnon"] + sizes[b"RssShmem"], sizes[b"RssFile"])
    try:  # Only Linux tells the kinds apart.
        return Resident(psutil.Process(pid).memory_info().rss, 0)
    except psutil.Error:
        return Resident(0, 0)


def _proportional(pids: Iterable[int]) -> int:
    return sum(map(_share, pids))


def _share(pid: int) -> int:
    """Returns what a process holds, with each page divided among those that share it."""
    sizes = _sizes(f"/proc/{pid}/smaps_rollup")
    if b"Pss_Anon" in sizes:
        return sizes[b"Pss_Anon"] + sizes[b"Pss_Shmem"]
    try:  # Before Linux 5.3 there are only two upper bounds: one with files, and one with shared pages whole.
        memory = psutil.Process(pid).memory_full_info()
        return min(getattr(memory, "pss", memory.uss), resident(pid).held)
    except psutil.Error:
        return resident(pid).held


def _sizes(path: str) -> dict[bytes, int]:
    """Returns the sizes that a file of /proc lists, in bytes, or none if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (each sample of each process comes here)
            return {name: int(size) * KB for name, size in _SIZE.findall(file.read())}
    except OSError:
        return {}


def _own_peak() -> int:
    # The agent's own ru_maxrss is inherited too, perhaps from a far larger controller.
    if peak := _sizes("/proc/self/status").get(b"VmHWM"):
        return peak
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RUSAGE_UNIT
