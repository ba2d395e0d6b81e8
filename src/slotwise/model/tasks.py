"""Tasks, from what was asked for to how an attempt ended."""

import glob
import math
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from slotwise.model.files import Aside, Claim, OutputRecord, Stamp
from slotwise.model.paths import is_device, tidy
from slotwise.model.resources import CPU

MEMORY_KILL_STATUS = 137  # 128 + SIGKILL, as after the kernel's own kill.
TIME_KILL_STATUS = 140  # 128 + SIGUSR2, which Nextflow pipelines take for a time limit.
GRACE = 2.0  # Seconds between SIGTERM and SIGKILL, unless a task says otherwise. Enough to tidy up.
KNOWN_MESSAGES = "default"
"""In `scheduler.memory_messages`, it stands for those of the usual runtimes."""
_MOST_STEPS = 200  # A formula may add a byte at a time. Past these, it gives just what is needed.
_POSIX_SHELLS = frozenset({"sh", "bash", "dash", "ash", "ksh", "zsh"})


class Status(StrEnum):
    WAITING = "waiting"
    HELD = "held"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


UNFINISHED = (Status.WAITING, Status.HELD, Status.RUNNING)
UNSUCCESSFUL = (Status.FAILED, Status.CANCELLED, Status.SKIPPED)


def unfinished(counts: Mapping[str, int]) -> int:
    """Returns how many tasks have not ended, given their counts by status."""
    return sum(counts[status] for status in UNFINISHED)


class Cause(StrEnum):
    """Why an attempt did not succeed."""

    MEMORY = "memory"
    TIME = "time"
    LOST = "lost"
    OVERLOAD = "overload"
    CANCELLED = "cancelled"
    EXIT = "exit"


class Growth(Struct, frozen=True, omit_defaults=True):
    """The sizes of one resource, in millicpus, bytes or seconds.

    One rung is a single size and several are a ladder. One rung with `add` or `times` is a formula,
    whose next size is `size * times + add`, up to `max`.
    """

    rungs: tuple[float, ...]
    add: float = 0
    times: float = 1
    max: float | None = None

    @property
    def is_formula(self) -> bool:
        return self.add > 0 or self.times > 1

    @property
    def grows(self) -> bool:
        return self.is_formula or len(self.rungs) > 1

    def above(self, size: float, most: float | None) -> float | None:
        """The next size, clamped to `most`, or None if there is none. A single size doubles."""
        if self.is_formula:
            larger = min(size * self.times + self.add, self.max or math.inf)
        elif self.grows:
            larger = next((rung for rung in self.rungs if rung > size), size)
        else:
            larger = size * 2
        larger = larger if most is None else min(larger, most)
        return larger if larger > size else None

    def holding(self, need: int, size: float, most: float | None) -> int | None:
        """The first size from `size` on that holds `need`, clamped to `most`. None if there is none."""
        top = (self.max or math.inf) if self.is_formula else self.rungs[-1]
        if need > min(top, math.inf if most is None else most):
            return None
        for _ in range(_MOST_STEPS):
            if size >= need:
                break
            size = self.above(size, most) or need
        return max(need, int(size))


class Retries(Struct, frozen=True, omit_defaults=True):
    """How many counted failures a task may have had and still be retried."""

    default: int = 0
    by_status: tuple[tuple[int, int], ...] = ()

    def after(self, exit_status: int | None) -> int:
        return next((count for status, count in self.by_status if status == exit_status), self.default)


class Request(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """All that the scheduler knows of a task. Tasks that ask alike share one."""

    kind: str
    cpus: Growth = Growth((CPU,))
    memory: Growth | None = None
    learn_memory: bool = False
    """The task says `memory = "auto"`."""
    time: Growth | None = None
    gpus: int = 0
    gpu_type: str | None = None
    retries: Retries | None = None
    retry_delay: float = 0
    pools: tuple[str, ...] = ()
    """Empty: any pool."""
    supervisor: bool = False
    allow_failed: bool = False
    restartable: bool = False
    """It saves its progress, so it may be stopped for time and run again."""
    grace: float = GRACE


class Script(Struct, frozen=True, array_like=True):
    run: str
    """Empty where the command is a list."""
    setup: str


class Call(Struct, frozen=True):
    """A Python function in place of a program. The command's `run` then only names it."""

    function: int
    arguments: int
    """These two are positions in its submission's `pickles`. The first of those describes the caller."""
    python: str
    package: str
    """The caller's interpreter and its slotwise. A worker that lacks either uses its own."""
    modules: tuple[str, ...] = ()
    """Installed ones that it will import."""
    path: tuple[str, ...] = ()
    """Where the caller finds its own modules, ahead of the installed ones."""
    needs_workdir: bool = False
    """Otherwise a worker that lacks the folder runs it in a temporary one."""
    number: int = 0
    """Its place among its Executor's calls."""


class Command(Struct, frozen=True, omit_defaults=True, gc=False):
    """All that a worker needs to run a task, with the values of `each` filled in."""

    run: str | tuple[str, ...]
    """A string goes through the shell; a list runs directly."""
    workdir: str
    env: dict[str, str] = {}
    shell: tuple[str, ...] = ()
    """The program and options before `-c`. Empty: `bash -e -o pipefail`, or `sh -e` if there is no bash."""
    setup: str = ""
    stdout: str | None = None
    stderr: str | None = None
    outputs: tuple[str, ...] = ()
    """Absolute. A folder ends with `/`."""
    limits_threads: bool = False
    """Its `cpus` is written, so numerical libraries are told to use no more."""
    script: Script | None = None
    """What runs in place of `run` and `setup`, where those have a value in them that a shell could act on."""
    call: Call | None = None

    @property
    def has_posix_shell(self) -> bool:
        return not self.shell or any(word.rpartition("/")[2] in _POSIX_SHELLS for word in self.shell)

    @property
    def streams(self) -> tuple[str, ...]:
        """The paths of `stdout` and of `stderr`, of those that it has."""
        return tuple(
            [tidy(posixpath.join(self.workdir, name)) for name in (self.stdout, self.stderr) if name]
        )

    @property
    def written(self) -> tuple[str, ...]:
        return (*map(tidy, self.outputs), *self.streams)

    @property
    def results(self) -> tuple[str, ...]:
        """The files that it must have left, for a resumed run to keep it."""
        has_file = self.stdout and not is_device(self.streams[0])
        return (*self.outputs, self.streams[0]) if has_file else self.outputs

    def short(self, pattern: str) -> str:
        """Returns the pattern from `workdir` on, so that it stays the same when the project is moved."""
        return pattern.removeprefix(f"{glob.escape(self.workdir)}/")

    def for_agent(self) -> "Command":
        if self.script is None:
            return self
        return replace(self, run=self.script.run or self.run, setup=self.script.setup, script=None)


class TaskSpec(Struct, frozen=True, gc=False):
    """One task of a submission.

    Dependencies go through gates, numbered within the submission. A gate opens when all its members
    have ended, so N tasks after M others cost N + M links, not N x M.
    """

    request: Request
    command: Command
    priority: int = 1
    each: Mapping[str, str] = {}
    inputs: tuple[str, ...] = ()
    """Absolute paths or patterns."""
    member_of: tuple[int, ...] = ()
    awaits: tuple[int, ...] = ()
    input_size: int | None = None
    """Where it is known without measuring `inputs`, as in a replay."""
    claims: tuple[Claim, ...] = ()
    basis: int = 0
    """It stands for the set of tasks that `after` and `after_each` name."""

    @property
    def label(self) -> str:
        """`align:S042`, by the first of its values."""
        return ":".join([self.request.kind, *list(self.each.values())[:1]])


@dataclass(frozen=True, slots=True)
class Submission:
    """Tasks that are accepted together or not at all. It has no cycle, and every awaited gate has members."""

    tasks: Sequence[TaskSpec]
    source: str = ""
    """The file they came from, for messages."""
    fail_fast: bool = False
    workdir: str = "/"
    """Where it was submitted."""
    pickles: Sequence[bytes] = ()
    """For its calls. Here they are only bytes."""
    objects: Sequence[str] = ()
    """The digests of the large objects that those refer to."""
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The caller's."""


class Progress(NamedTuple):
    """What a task's failed attempts have left behind. It belongs to the task and survives restarts."""

    millicpus: int = 0
    memory: int = 0
    time: float = 0
    """These three are the sizes reached: no later attempt gets less. 0 if it has not grown."""
    failures: int = 0
    """Those that count against `retries`."""
    losses: int = 0
    crashes: int = 0
    """The losses for which the task may be to blame."""
    overloads: int = 0
    guesses: int = 0
    """Failures under a learned memory size, which cost the user no retry."""
    outlasted: float = 0
    """The longest that it had run when a worker's end cut it off."""
    restarts: int = 0
    saved: str = ""
    """For a restartable task: marks the inputs and outputs with which it began to save its progress."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """How an attempt ended. What was not measured is None."""

    cause: Cause | None
    exit_status: int | None = None
    run_time: float | None = None
    peak_memory: int | None = None
    cpu_time: float | None = None
    evidence: str = ""
    crashed: bool = False
    """The worker died for no known reason, so the task may have killed it."""
    stamps: Mapping[str, Stamp] | None = None
    outputs: Mapping[str, OutputRecord] | None = None
    aside: tuple[Aside, ...] = ()
    gave_way: bool = False
    """It had grown, and was stopped so that another could. It had not outgrown what it was given."""
    outlasted: float = 0
    """How long it had run, if it was lost to the end of its worker's lifetime."""
    raised: str = ""
    """The type of the exception that a call raised."""
    is_self_limited: bool = False
    """It ran out of memory by its own account, and perhaps under a cap of its own."""


class Blame(NamedTuple):
    """The task that others are skipped for, and how it ended."""

    task: int
    kind: str
    status: Status

    def __str__(self) -> str:
        return self.in_words(f'task {self.task} ("{self.kind}")')

    def in_words(self, subject: str) -> str:
        ending = "failed" if self.status == Status.FAILED else f"was {self.status}"
        return f"it comes after {subject}, which {ending}"
