"""The keeper: a process that kills an agent's tasks when the agent is dead, or frozen past its lease.

After a dead agent it also removes the tasks' temporary folders.
The agent writes each new end of its lease to the keeper's standard input, which closes when it dies.
Tasks are found by their marks, so the keeper needs no word of them and none starts too late to be known.
"""

import os
import select
import signal
import struct
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from math import inf
from pathlib import Path

from slotwise.agent.marks import Marks
from slotwise.agent.scratch import remove_all
from slotwise.agent.trees import marked, signal_all

_DEADLINE = struct.Struct("d")
_PAUSE = 0.02  # Seconds for killed processes to go before the next look.
_SWEEP_PATIENCE = 5.0  # Seconds. What outlasts SIGKILL this long is stuck in the kernel.
_RESTART_PAUSE = 1.0  # Seconds, so that a keeper that cannot start does not spin.


class Keeper:
    """The agent's hold on its keeper."""

    def __init__(self, marks: Marks, scratch: Path, environment: Mapping[bytes, bytes]) -> None:
        self.pid: int | None = None
        self.restart_at = -inf
        self._command = [
            sys.executable,
            "-P",
            "-m",
            __name__,
            str(marks.owner),
            str(os.getpid()),
            str(scratch),
        ]
        self._environment = environment
        self._pipe = -1
        self._deadline = inf
        self.ensure()

    def ensure(self) -> None:
        """Starts a keeper if there is none, but not in a tight loop."""
        if self.pid is not None or time.monotonic() < self.restart_at:
            return
        self.restart_at = time.monotonic() + _RESTART_PAUSE
        with suppress(OSError):
            self._spawn()
            self.guard(self._deadline)

    def guard(self, until: float) -> None:
        self._deadline = until
        if self.pid is not None:
            try:
                os.write(self._pipe, _DEADLINE.pack(until))
            except OSError:
                # Dead, or so long frozen that it would wake to an old deadline. Reaping it starts another.
                os.kill(self.pid, signal.SIGKILL)

    def died(self) -> None:
        os.close(self._pipe)
        self.pid = None

    def dismiss(self) -> None:
        if self.pid is not None:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
            self.died()

    def _spawn(self) -> None:
        theirs, ours = os.pipe()
        try:
            # Its own group and blocked signals let it outlive whatever is aimed at the agent or the job.
            self.pid = os.posix_spawn(
                sys.executable,
                self._command,
                self._environment,
                file_actions=[(os.POSIX_SPAWN_DUP2, theirs, 0)],
                setpgroup=0,
                setsigmask=(signal.SIGTERM, signal.SIGINT, signal.SIGHUP),
            )
        except OSError:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        os.set_blocking(ours, False)
        self._pipe = ours


def sweep(marks: Marks, agent: int, unless_readable: int | None = None) -> None:
    """Kills an agent's tasks until two looks in a row find none: one look can miss a process that forks."""
    give_up, clean = time.monotonic() + _SWEEP_PATIENCE, 0
    while clean < 2 and time.monotonic() < give_up:
        found = marked(marks, but=agent)
        # A renewal is written before anything starts under it, so with none waiting all of these are overdue.
        if unless_readable is not None and select.select([unless_readable], [], [], 0)[0]:
            return
        if signal_all(found, signal.SIGKILL):
            clean = 0
            time.sleep(_PAUSE)
        else:
            clean += 1


def _keep(marks: Marks, agent: int) -> None:
    deadline = inf
    while True:
        wait = None if deadline == inf else max(0, deadline - time.monotonic())
        if not select.select([0], [], [], wait)[0]:
            sweep(marks, agent, unless_readable=0)
            deadline = inf
        elif news := os.read(0, 8192 * _DEADLINE.size):
            (deadline,) = _DEADLINE.unpack(news[-_DEADLINE.size :])
            # A busy agent renews hundreds of times a second, and only the last one matters.
            time.sleep(_PAUSE)
        else:
            sweep(marks, agent)
            return


if __name__ == "__main__":
    _keep(Marks(int(sys.argv[1])), int(sys.argv[2]))
    remove_all(Path(sys.argv[3]))
