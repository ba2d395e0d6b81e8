"""Turning a command into a process."""

import errno
import os
import re
import shutil
import signal
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from slotwise.agent.environment import search_path
from slotwise.agent.shell import Shell
from slotwise.model.calls import RESULT_DESCRIPTOR, RESULT_STREAM
from slotwise.model.tasks import Command

NOT_FOUND, NOT_RUNNABLE = 127, 126  # A shell's exit statuses.

_PLAIN = re.compile(r" *([\w./+-]+)(?: [\w./+,:=@% -]*)?", re.ASCII)
_SHELL_WORDS = frozenset(
    re.findall(
        r"\S+",
        """. alias bg bind break builtin caller case cd chdir command compgen complete compopt continue
        coproc declare dirs disown do done echo elif else enable esac eval exec exit export false fc fg fi
        for function getopts hash help history if in jobs kill let local logout mapfile popd printf pushd
        pwd read readarray readonly return select set shift shopt source suspend test then time times trap
        true type typeset ulimit umask unalias unset until wait while""",
    )
)
_SCRIPT_DESCRIPTOR = 9  # The highest that every shell can name.
# Python ignores the first two, and nohup or `&` the others; a task would inherit that.
DEFAULT_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP, signal.SIGQUIT)

_Redirects = list[tuple[int, int, int]]
Fork = Callable[[Sequence[int]], int | None]
"""A faster way to start a process with these streams, which may give none."""


class LaunchError(Exception):
    """The command could not start. `status` is what a shell would have exited with."""

    def __init__(self, reason: str, status: int) -> None:
        super().__init__(reason)
        self.status = status


class Launcher:
    def __init__(self) -> None:
        self._shell = Shell()
        self._no_input = os.open(os.devnull, os.O_RDONLY)
        self._home = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))

    def launch(
        self,
        command: Command,
        variables: dict[bytes, bytes],
        *,
        append: bool = False,
        fork: Fork | None = None,
    ) -> tuple[int, dict[int, int]]:
        """Returns the pid of the new process, which leads its own group, and its pipes by descriptor."""
        pipes: dict[int, int] = {}
        ends: list[int] = []
        action = f'enter the folder "{command.workdir}"'
        try:
            # posix_spawn is several times cheaper than fork, but cannot change folder by itself.
            os.chdir(command.workdir)
            for stream, name in (1, command.stdout), (2, command.stderr):
                action = "make a pipe" if name is None else f'write to "{name}"'
                ends.append(_new_pipe(pipes, stream) if name is None else _create(name, append=append))
            same = not pipes and os.path.sameopenfile(*ends)
            action = "start the command"
            if command.call:
                ends.append(_new_pipe(pipes, RESULT_STREAM))
            streams = [ends[0], ends[0] if same else ends[1], *ends[2:]]
            sources = zip((0, 1, 2, RESULT_DESCRIPTOR), [self._no_input, *streams], strict=False)
            redirects = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in sources]
            return (fork and fork(streams)) or self._start(command, variables, redirects), pipes
        except (OSError, ValueError) as error:
            for pipe in pipes:
                os.close(pipe)
            raise _explained(error, action) from error
        finally:
            for end in ends:
                os.close(end)
            os.fchdir(self._home)

    def _start(self, command: Command, variables: dict[bytes, bytes], redirects: _Redirects) -> int:
        if not command.setup:
            if not isinstance(command.run, str):
                return _spawn(command.run, variables, redirects)
            if not command.shell and _is_plain(command.run, variables):
                try:
                    return _spawn(command.run.split(), variables, redirects)
                except OSError as error:
                    # A shell runs a script with no #! line, and may find room where the kernel did not.
                    if error.errno not in (errno.ENOEXEC, errno.E2BIG):
                        raise
        shell, script = self._shell.words(command), self._shell.script(command)
        try:
            return _spawn([*shell, "-c", script], variables, redirects)
        except OSError as error:
            if error.errno != errno.E2BIG:
                raise
        with tempfile.TemporaryFile() as file:
            file.write(os.fsencode(script))
            file.seek(0)
            handed = (os.POSIX_SPAWN_DUP2, file.fileno(), _SCRIPT_DESCRIPTOR)
            return _spawn([*shell, f"/dev/fd/{_SCRIPT_DESCRIPTOR}"], variables, [*redirects, handed])


def _is_plain(line: str, variables: dict[bytes, bytes]) -> bool:
    """Says whether a shell would do no more than split the line at its spaces and run the program."""
    match = _PLAIN.fullmatch(line)
    if not match or match[1] in _SHELL_WORDS or b"BASH_ENV" in variables or b"PATH" not in variables:
        return False
    exported = b"BASH_FUNC_" + match[1].encode()
    return exported + b"%%" not in variables and exported + b"()" not in variables


def _spawn(words: Sequence[str], variables: dict[bytes, bytes], redirects: _Redirects) -> int:
    if not words:
        raise ValueError("it is empty")
    # Not posix_spawnp, which would search the agent's PATH and not the task's.
    program = words[0] if "/" in words[0] else shutil.which(words[0], path=search_path(variables))
    if program is None:
        raise FileNotFoundError(errno.ENOENT, "command not found", words[0])
    return os.posix_spawn(
        program, list(words), variables, file_actions=redirects, setpgroup=0, setsigdef=DEFAULT_SIGNALS
    )


def _new_pipe(pipes: dict[int, int], stream: int) -> int:
    ours, theirs = os.pipe()
    pipes[ours] = stream
    os.set_blocking(ours, False)
    return theirs


def _create(name: str, *, append: bool) -> int:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    # Without O_NONBLOCK, a FIFO that nobody reads would hang the agent.
    file = os.open(
        name, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | (os.O_APPEND if append else os.O_TRUNC), 0o666
    )
    os.set_blocking(file, True)
    return file


def _explained(error: OSError | ValueError, action: str) -> LaunchError:
    if isinstance(error, ValueError):
        return LaunchError(f"cannot {action}: {error}", NOT_RUNNABLE)
    culprit = f"{error.filename}: " if error.filename and f'"{error.filename}"' not in action else ""
    status = NOT_FOUND if error.errno == errno.ENOENT else NOT_RUNNABLE
    return LaunchError(f"cannot {action}: {culprit}{error.strerror}", status)
