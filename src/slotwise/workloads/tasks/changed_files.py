"""Checks whether a task's files are as it left them, from here or else from a worker."""

import glob
import os
import socket
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

from slotwise.config.settings import Settings
from slotwise.model.files import Stamp
from slotwise.model.paths import literal
from slotwise.model.stamps import stamp
from slotwise.model.tasks import Command, Growth, Request, Submission, TaskSpec
from slotwise.store.successes import Success

Seen = Mapping[tuple[str, str], Stamp]
"""By pool and pattern: what a worker found."""

_PATTERNS_A_TASK = 1000  # Its order and its result stay far below the largest message.
_SKEW = 2
"""Seconds by which another host's clock may be ahead without the controller's correcting for it."""


class ChangedFiles:
    """Describes how a task's files have changed. No change, or one that only a worker could see, is ""."""

    def __init__(self, settings: Settings, workdir: str, seen: Seen | None = None) -> None:
        self._pools, self._workdir, self._seen = settings.task_pools, workdir, seen
        self._here, self._host = cache(stamp), socket.gethostname()
        self.unseen: defaultdict[str, dict[str, None]] = defaultdict(dict)
        """By pool: the patterns that only its workers can vouch for."""
        self.unseen_looks = 0
        """This counts the looks at patterns in `unseen`."""

    def look(self, pattern: str, success: Success) -> tuple[Stamp | None, Stamp | None]:
        """Returns how it looks now, if that can be told, and how it looked then, if that was noted."""
        pool, here = self._pool_elsewhere(success), self._here(pattern)
        then = success.stamps.get(pattern.removeprefix(f"{glob.escape(success.workdir)}/"))
        if not pool or (here.is_like(then) if then else here.digest):
            return here, then
        if self._seen is not None:
            return self._seen.get((pool, pattern), here), then
        self.unseen[pool][pattern] = None
        self.unseen_looks += 1
        # Where its folder is seen from here, the worker will most likely find the same.
        return here if here.digest or os.path.isdir(os.path.dirname(pattern.rstrip("/"))) else None, then

    def of_inputs(self, patterns: Iterable[str], success: Success, gone: list[str]) -> str:
        """Describes the first changed input. One that has gone is no change, and is added to `gone`."""
        since = success.began + (_SKEW if self._pool_elsewhere(success) else 0)
        changes = []
        for pattern in patterns:
            now, then = self.look(pattern, success)
            if (
                now
                and not now.files
                and (then.files or (then.digest and not now.digest) if then else not now.digest)
            ):
                gone.append(literal(pattern).rstrip("/"))
            elif now and now.differs(then, since):
                changes.append(self.short(literal(pattern)))
        return f"input {changes[0]} changed" if changes else ""

    def of_results(self, patterns: Iterable[str], success: Success, *, allows_edits: bool) -> str:
        changes = []
        for pattern in patterns:
            if allows_edits and not self._pool_elsewhere(success) and os.path.exists(literal(pattern)):
                continue
            now, then = self.look(pattern, success)
            if now and not now.digest:
                changes.append(f"output {self.short(literal(pattern))} is missing")
            elif now and not allows_edits and now.differs(then, success.ended):
                changes.append(f"output {self.short(literal(pattern))} is not as the task left it")
        return changes[0] if changes else ""

    def existing(self, paths: Iterable[str]) -> list[str]:
        return [self.short(path) for path in paths if os.path.isfile(path) or os.path.isdir(path)]

    def short(self, path: str) -> str:
        return path.removeprefix(self._workdir.rstrip("/") + "/")

    def probe(self) -> Submission:
        """Returns tasks that only have their workers stamp the `unseen` patterns."""
        tasks = []
        for pool, patterns in self.unseen.items():
            request = Request("look-at-files", Growth((1,)), pools=(pool,), allow_failed=True)
            listed = list(patterns)
            for start in range(0, len(listed), _PATTERNS_A_TASK):
                inputs = tuple(listed[start : start + _PATTERNS_A_TASK])
                tasks.append(TaskSpec(request, Command(":", "/"), each={"pool": pool}, inputs=inputs))
        return Submission(tasks)

    def _pool_elsewhere(self, success: Success) -> str:
        """Returns the success's pool, if that may see other files than this host and can still be asked."""
        if (pool := self._pools.get(success.pool or "")) is None or not pool.peak_workers:
            return ""
        is_here = pool.traits.is_on_this_machine and not pool.program and success.host in (None, self._host)
        return "" if is_here else success.pool or ""
