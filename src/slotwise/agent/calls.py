"""Starting calls: which Python runs one, and the fork servers that spare it its imports."""

import json
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from slotwise.agent.environment import TEMPORARY
from slotwise.agent.launch import DEFAULT_SIGNALS
from slotwise.agent.marks import Marks
from slotwise.model.calls import ARGV_VARIABLE, CACHE_VARIABLE
from slotwise.model.messages import Assignment
from slotwise.model.tasks import Call, Command

_CALL, _SERVER = "slotwise.agent.call", "slotwise.agent.fork_server"
_RUN_MODULE = "-P", "-u", "-m"  # Unbuffered, and with the working folder off the import path.
_MOST_SERVERS = 8  # One for each GPU of a large worker, since its variable is read at import.
_MOST_REMEMBERED = 1000  # Bounds a set.
_PATIENCE = 2  # Seconds for a fork. The agent does nothing else meanwhile.
_OF_AN_ATTEMPT = (
    b"PWD",
    b"SLOTWISE_TASK_ID",
    b"SLOTWISE_ATTEMPT",
    b"SLOTWISE_MEMORY_MB",
    b"SLOTWISE_TIME",
    b"SLOTWISE_TOKEN",
    b"SLURM_SLOTWISE_MARK",
    b"SLURM_MEM_PER_NODE",
)
_NO_ATTEMPT = 0
"""A server's serial number. The keeper ends it with the tasks, and it counts as none of them."""


def runnable(assignment: Assignment, cache: str) -> Assignment:
    """Returns a call's assignment for this worker. `cache` is a folder for the objects it fetches."""
    command, call, variables = assignment.command, assignment.command.call, assignment.environment
    assert call
    is_like_caller = Path(call.python).exists() and Path(call.package).exists()
    has_workdir = call.needs_workdir or Path(command.workdir).is_dir()
    command = replace(
        command,
        run=(call.python if is_like_caller else sys.executable, *_RUN_MODULE, _CALL, *call.path),
        env=command.env | {CACHE_VARIABLE: cache},
        workdir=command.workdir if has_workdir else tempfile.gettempdir(),
    )
    taken = variables.keys() if is_like_caller else variables.keys() & {ARGV_VARIABLE}
    return replace(assignment, command=command, environment={name: variables[name] for name in taken})


@dataclass(slots=True)
class _Server:
    pid: int
    link: socket.socket
    is_ready: bool = False


class ForkServers:
    """Starts calls faster by forking. A call that finds no server ready starts as any program does."""

    def __init__(self, marks: Marks, *, adopts: bool) -> None:
        self._marks, self._can_fork = marks, adopts and marks.are_limits
        self._servers: dict[Hashable, _Server] = {}
        """The servers by key, with the most recently used last."""
        self._seen: set[Hashable] = set()
        self._unfit: set[Hashable] = set()
        """The keys whose server failed or hung, and is not started again."""

    def ready_for(self, command: Command, variables: dict[bytes, bytes]) -> Hashable | None:
        """Returns the key for `fork`, if a server is ready. A second call like the first starts one."""
        if not (command.call and self._can_fork) or command.setup or ARGV_VARIABLE.encode() not in variables:
            return None
        shared = {name: value for name, value in variables.items() if name not in _OF_AN_ATTEMPT}
        key = command.run, command.call.modules, frozenset(shared.items())
        if server := self._servers.pop(key, None):
            self._servers[key] = server
            with suppress(OSError):
                server.is_ready = server.is_ready or bool(server.link.recv(16, socket.MSG_DONTWAIT))
            return key if server.is_ready else None
        if key in self._seen and key not in self._unfit:
            with suppress(OSError):
                self._start(key, command.run[0], command.call, shared)
        if len(self._seen) >= _MOST_REMEMBERED:
            self._seen, self._unfit = set(), set()
        self._seen.add(key)
        return None

    def fork(
        self, key: Hashable, serial: int, variables: dict[bytes, bytes], streams: Sequence[int]
    ) -> int | None:
        """Returns the call's pid, now a child of this process, or None if the server has failed."""
        link, (theirs, ours) = self._servers[key].link, os.pipe()
        try:
            link.settimeout(_PATIENCE)
            socket.send_fds(link, [b"+"], [theirs, *streams])
            pid = int(link.recv(16))
            link.recv(16)  # Comes once the process between the server and the call is gone.
            os.setpgid(pid, pid)
            self._marks.put_on_process(pid, serial)
            own = {
                os.fsdecode(name): os.fsdecode(variables[name])
                for name in (*_OF_AN_ATTEMPT, *TEMPORARY)
                if name in variables
            }
            os.write(ours, json.dumps(own).encode())
            return pid
        except (OSError, ValueError) as error:
            if isinstance(error, TimeoutError):
                self._unfit.add(key)
            self._stop(key)
            return None
        finally:
            os.close(theirs)
            os.close(ours)

    def reaped(self, pid: int, status: int) -> None:
        for key in [key for key, server in self._servers.items() if server.pid == pid]:
            (server := self._servers.pop(key)).link.close()
            # One that had been ready was ended from outside, as by the keeper, and is worth another.
            if status and not server.is_ready:
                self._unfit.add(key)

    @property
    def pids(self) -> list[int]:
        return [server.pid for server in self._servers.values()]

    def close(self) -> None:
        for key in list(self._servers):
            self._stop(key)

    def _start(self, key: Hashable, python: str, call: Call, variables: dict[bytes, bytes]) -> None:
        words = [python, *_RUN_MODULE, _SERVER, ",".join(call.modules), *call.path]
        if len(self._servers) == _MOST_SERVERS:
            self._stop(next(iter(self._servers)))
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        silence = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
        self._marks.put_on(_NO_ATTEMPT, variables)
        try:
            with theirs:
                actions = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0), *silence]
                pid = os.posix_spawn(
                    python, words, variables, file_actions=actions, setpgroup=0, setsigdef=DEFAULT_SIGNALS
                )
        finally:
            self._marks.take_off()
        self._servers[key] = _Server(pid, ours)

    def _stop(self, key: Hashable) -> None:
        server = self._servers.pop(key)
        server.link.close()
        os.kill(server.pid, signal.SIGKILL)
