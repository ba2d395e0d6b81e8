"""An unfinished task as the scheduler holds it, and what the scheduler asks to be done about one."""

from dataclasses import dataclass

from msgspec import Struct

from slotwise.model.resources import Resources
from slotwise.model.tasks import Progress, Request, Status

_ID_BITS = 44  # 500 years at a thousand tasks a second.
FRESH = Progress()


class Entry(Struct, eq=False, gc=False):
    """An unfinished task. There may be millions, so it is in no cycle, and its command stays in the store."""

    id: int
    request: Request
    priority: int = 1
    batch: int = 0
    parent: int | None = None
    """The supervisor that submitted it."""
    member_of: tuple[int, ...] = ()
    """The gates that wait for this task to end."""
    progress: Progress = FRESH
    attempts: int = 0
    input_size: int | None = None
    awaits: tuple[int, ...] = ()
    """The gates that this task waits for. It is emptied once all of them have opened."""
    blockers: int = 0
    """How many things it still waits for: those gates, and whatever its caller adds."""
    not_before: float = 0
    worker: str | None = None
    given: Resources | None = None
    started: float | None = None
    cancelled: str = ""
    """Why the task is being cancelled, if it is. It ends when its process tree has."""
    evicted: bool = False
    tries: int = 0
    """How often a worker was sought for it."""

    @property
    def rank(self) -> int:
        """Priority, then arrival, lowest first. One integer, so that a queue is a heap of plain numbers."""
        return (-self.priority << _ID_BITS) + self.id


def id_of(rank: int) -> int:
    return rank & ((1 << _ID_BITS) - 1)


@dataclass(frozen=True, slots=True)
class Assign:
    entry: Entry
    worker: str
    given: Resources


@dataclass(frozen=True, slots=True)
class Recall:
    """Take the assignment back if it has not started."""

    entry: Entry


@dataclass(frozen=True, slots=True)
class Kill:
    entry: Entry


@dataclass(frozen=True, slots=True)
class Unblock:
    """All the tasks that this one waited for have ended."""

    entry: Entry


@dataclass(frozen=True, slots=True)
class Retry:
    entry: Entry
    reason: str


@dataclass(frozen=True, slots=True)
class Finish:
    entry: Entry
    status: Status
    reason: str = ""
    blamed: int | None = None
    """For a skipped task, the one that it was skipped for."""


Instruction = Assign | Recall | Kill | Unblock | Retry | Finish
