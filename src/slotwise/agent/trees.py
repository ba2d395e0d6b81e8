"""Finding and signalling whole process trees."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from slotwise.agent.marks import Marks

LISTS_CHILDREN = Path(f"/proc/self/task/{os.getpid()}/children").exists()
_PR_SET_CHILD_SUBREAPER = 36  # From linux/prctl.h.


class ProcessTable:
    """Finds processes' descendants. Where the kernel lists children, it reads only the trees asked for."""

    def __init__(self) -> None:
        self._by_parent: dict[int, list[int]] | None = None

    def tree(self, roots: Iterable[int]) -> set[int]:
        found, unvisited = set(), list(roots)
        while unvisited:
            if (pid := unvisited.pop()) not in found:
                found.add(pid)
                unvisited += _listed_children(pid) if LISTS_CHILDREN else self._scanned_children(pid)
        return found

    def _scanned_children(self, pid: int) -> list[int]:
        if self._by_parent is None:
            self._by_parent = defaultdict(list)
            for process in psutil.process_iter(["ppid"]):
                self._by_parent[process.info["ppid"]].append(process.pid)
        return self._by_parent[pid]


class Subreaper:
    """Makes this process the parent of every descendant whose own parent has gone.

    What is left of a task is then found in this process's list of children, with one read and no scan.
    """

    def __init__(self) -> None:
        self.adopts = LISTS_CHILDREN and _become_subreaper()
        self._listing = os.open(f"/proc/self/task/{os.getpid()}/children", os.O_RDONLY) if self.adopts else -1

    def candidates(self) -> set[int]:
        """Returns processes that include the roots of all that descends from this one."""
        return set(_read_pids(self._listing) if self.adopts else psutil.pids())


def marked(marks: Marks, but: int) -> set[int]:
    """Returns every live process of an agent's tasks, without that agent's help. `but` is the agent."""
    roots = [pid for pid in psutil.pids() if pid != but and marks.serial_of(pid) is not None]
    return {pid for pid in ProcessTable().tree(roots) if _is_alive(pid)}


def signal_all(pids: Iterable[int], number: int) -> bool:
    """Signals the processes, and says whether any was reached. Another user's (sudo) cannot be."""
    reached = False
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
            reached = True
    return reached


def _is_alive(pid: int) -> bool:
    try:
        process = psutil.Process(pid)
        # A process whose first thread has exited looks like a zombie while the others run on.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False


def _become_subreaper() -> bool:
    try:
        import ctypes  # Some builds of Python lack it.
    except ImportError:
        return False
    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0)


def _listed_children(pid: int) -> list[int]:
    children = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208 (a Path for each thread doubles the cost)
            with suppress(OSError):
                listing = os.open(f"/proc/{pid}/task/{thread}/children", os.O_RDONLY)
                try:
                    children += _read_pids(listing)
                finally:
                    os.close(listing)
    return children


def _read_pids(listing: int) -> list[int]:
    text = b""
    while more := os.pread(listing, 4096, len(text)):
        text += more
    return [int(word) for word in text.split()]
