"""Whether a task's files are as it left them: seen from here or, where they cannot be, from a worker."""

import glob
import os
import socket
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

from slotwise.agent.files import stamp
from slotwise.config.settings import Settings
from slotwise.model.tasks import Command, Growth, Request, Stamp, Status, Submission, TaskSpec
from slotwise.store.resume import EarlierTask

Seen = Mapping[tuple[str, str], Stamp]
"""By pool and pattern: what a worker found."""

_PATTERNS_A_TASK = 1000  # Its order and its result stay far below the largest message.
_SKEW = 2
"""Seconds by which another host's clock may be ahead without the controller's correcting for it."""


class ChangedFiles:
    def __init__(self, settings: Settings, workdir: str, seen: Seen | None = None) -> None:
        self._pools, self._workdir, self._seen = settings.task_pools, workdir, seen
        self._here, self._host = cache(stamp), socket.gethostname()
        self.unseen: defaultdict[str, dict[str, None]] = defaultdict(dict)
        """By pool: the patterns that only its workers can vouch for."""
        self.unseen_looks = 0
        """How often it has met one of those."""

    def change(self, task: TaskSpec, earlier: EarlierTask) -> str:
        """The first. Empty if there is none, or if only a worker could tell."""
        pool, stamps, changes = self._pool_elsewhere(earlier), earlier.stamps or {}, []
        # With no stamp, it ran under an earlier release, is still running, or had other `inputs`.
        since = (earlier.begun or 0) + (_SKEW if pool else 0)
        for pattern in task.inputs:
            then = stamps.get(pattern)
            if (now := self._look(pattern, then, pool)) and (
                now.digest != then.digest if then else now.modified > since
            ):
                changes.append(f"input {self._short(pattern)} {'changed' if now.digest else 'is missing'}")
        for path in task.command.results if earlier.status == Status.SUCCEEDED else ():
            now = self._look(glob.escape(path), stamps.get(glob.escape(path)), pool) if pool else None
            if not (now.digest if now else pool or os.path.exists(path)):
                changes.append(f"output {self._short(path)} is missing")
        return changes[0] if changes else ""

    def existing(self, paths: Iterable[str]) -> list[str]:
        return [self._short(path) for path in paths if os.path.isfile(path) or os.path.isdir(path)]

    def probe(self) -> Submission:
        """Tasks that do nothing but have their workers stamp what is unseen."""
        tasks = []
        for pool, patterns in self.unseen.items():
            request = Request("look-at-files", Growth((1,)), pools=(pool,))
            listed = list(patterns)
            for start in range(0, len(listed), _PATTERNS_A_TASK):
                inputs = tuple(listed[start : start + _PATTERNS_A_TASK])
                tasks.append(TaskSpec(request, Command(":", "/"), each={"pool": pool}, inputs=inputs))
        return Submission(tasks)

    def _pool_elsewhere(self, earlier: EarlierTask) -> str:
        """Its pool, if that may have other files than this machine, and can still be asked."""
        if (pool := self._pools.get(earlier.pool or "")) is None or not pool.peak_workers:
            return ""
        is_here = pool.traits.is_on_this_machine and not pool.program and earlier.host in (None, self._host)
        return "" if is_here else earlier.pool or ""

    def _look(self, pattern: str, then: Stamp | None, pool: str) -> Stamp | None:
        here = self._here(pattern)
        if not pool or (here.digest and (then is None or here.digest == then.digest)):
            return here
        if self._seen is not None:
            return self._seen.get((pool, pattern), here)
        self.unseen[pool][pattern] = None
        self.unseen_looks += 1
        # Where its folder is seen from here, the worker will most likely find the same.
        return here if here.digest or os.path.isdir(os.path.dirname(pattern.rstrip("/"))) else None

    def _short(self, path: str) -> str:
        return path.removeprefix(self._workdir.rstrip("/") + "/")
