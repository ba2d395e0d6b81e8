"""Stopping one task before the kernel kills the whole container.

With `memory.oom.group`, which Kubernetes sets under cgroup v2, a memory kill takes every process of the
cgroup: the agent, and with it the tasks that did no wrong and the record of which one did.
"""

from collections.abc import Collection
from math import inf
from pathlib import Path
from typing import NamedTuple

import psutil

from slotwise.agent.attempt import Attempt
from slotwise.agent.cgroups import ROOT, cgroups, positive, read_counts, read_text
from slotwise.model.tasks import Cause
from slotwise.model.units import GB, MB, format_size

_FASTEST_GROWTH_PER_SECOND = 4 * GB
"""About what a few threads can touch. Looks are timed so that such growth does not pass the headroom."""
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 1.0  # Seconds between looks: shorter as the room runs out.
_DYING_SECONDS = 1.0
"""The wait for a killed task's memory to come back. One that takes longer may be stuck."""
_RECLAIMABLE = ("active_file", "inactive_file", "slab_reclaimable")
"""What the kernel frees before it kills. Unlike `file`, these leave out tmpfs and shared memory."""


class Usage(NamedTuple):
    limit: int
    held: int
    swap_left: int

    @property
    def headroom(self) -> int:
        """Returns the margin: a twentieth of the limit, enough for the shortest pause's growth, capped."""
        return min(max(self.limit // 20, 32 * MB), 512 * MB)

    @property
    def spare(self) -> int:
        return self.limit + self.swap_left - self.held - self.headroom


class Headroom:
    def __init__(self, root: Path = ROOT) -> None:
        self._folders = [
            folder for folder in cgroups("memory", root) if positive(read_text(folder / "memory.oom.group"))
        ]
        self.look_at = -inf if self._folders else inf

    def shortage(self, now: float) -> Usage | None:
        """Returns the usage of a cgroup that is into its headroom. Call it by `look_at` while tasks run."""
        usages = filter(None, map(_usage, self._folders))
        tightest = min(usages, key=lambda usage: usage.spare, default=None)
        pause = tightest.spare / _FASTEST_GROWTH_PER_SECOND if tightest else inf
        self.look_at = now + min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        return tightest if tightest and tightest.spare < 0 else None

    def relieve(self, usage: Usage, attempts: Collection[Attempt], now: float) -> None:
        """Kills the attempt that is most to blame. Their `members` must be up to date."""
        if any(0 <= now - attempt.kill_at < _DYING_SECONDS for attempt in attempts):
            return
        sizes = {each: each.gauge.read_exactly(each.members) for each in attempts if now < each.kill_at}
        if not sizes or 2 * sum(sizes.values()) < usage.held:
            # It is in files on a tmpfs, or in strangers. Killing task after task would not bring it back.
            self.look_at = now + _LONGEST_PAUSE
            return
        over = [each for each, size in sizes.items() if size > (each.given.memory or usage.headroom)]
        victim = max(over or sizes, key=sizes.__getitem__)
        evidence = (
            f"used {format_size(sizes[victim])} when its worker's container was about to run out of memory "
            f"({format_size(usage.held)} of {format_size(usage.limit)})"
        )
        # One that kept to its limit was only crowded by its neighbours, and may fit next time.
        victim.condemn(Cause.MEMORY if over or len(sizes) == 1 else Cause.LOST, evidence, now, grace=0)
        victim.send_due_signals(now)


def _usage(folder: Path) -> Usage | None:
    # The limit is read each time, because a running pod can be resized.
    if not (limit := positive(read_text(folder / "memory.max"))):
        return None
    counts = read_counts(folder / "memory.stat")
    held = positive(read_text(folder / "memory.current")) - sum(counts.get(name, 0) for name in _RECLAIMABLE)
    return Usage(limit, held, _swap_left(folder))


def _swap_left(folder: Path) -> int:
    allowed = read_text(folder / "memory.swap.max").strip()
    if allowed == "0":
        return 0
    free = psutil.swap_memory().free
    if not allowed.isdecimal():
        return free
    return max(0, min(free, int(allowed) - positive(read_text(folder / "memory.swap.current"))))
