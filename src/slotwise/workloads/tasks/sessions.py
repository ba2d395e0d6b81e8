"""What the controller holds of one agent."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from slotwise.model.messages import USUAL_MESSAGE, Assignment, Orders
from slotwise.model.workers import Member
from slotwise.scheduling.entries import Entry


class Link(Protocol):
    """A connection to an agent. Neither method blocks or fails."""

    def send(self, orders: Orders) -> None: ...

    def close(self) -> None: ...


@dataclass(slots=True, eq=False)
class Session:
    """The controller's state for one agent, which outlives the agent's connections."""

    member: Member
    heard_at: float
    """This is the monotonic time of the agent's last message."""
    link: Link | None = None
    job_seen: bool = False
    """The provider has listed its job."""
    may_be_cut_off: bool = False
    """The provider has lost touch with its machine, so only the lease can tell that its tasks have ended."""
    skew: float = 0
    """Seconds by which the agent's clock is behind."""
    heard: int = 0
    stored: int = 0
    """These two are the numbers of the last report that was received, and of the last that was committed."""
    holds: dict[int, Entry] = field(default_factory=dict)
    """These are the tasks that the agent holds, by assignment key."""
    assigned_at: float = 0
    unsent: list[tuple[Assignment, int]] = field(default_factory=list)
    """These assignments await a commit, each with its size in bytes."""
    greetings: list[float] = field(default_factory=list)
    """These are the monotonic times of the agent's last few greetings."""
    lost_results: set[int] = field(default_factory=set)
    """The keys of calls whose return values a full disk has cut."""
    recall: set[int] = field(default_factory=set)
    cancel: set[int] = field(default_factory=set)
    unstored: set[tuple[int, int, int, int]] = field(default_factory=set)
    """Pieces of output that await a commit. Each report repeats them until then."""

    def orders(self, issued: int, *, committed: bool) -> Iterator[Orders]:
        """Yields the orders that are due. Unless `committed`, they renew the lease and assign nothing."""
        part: list[Assignment] = []
        size = 0
        if committed:
            unsent, self.unsent, self.stored = self.unsent, [], self.heard
            self.unstored.clear()
            for assignment, weight in unsent:
                if part and size + weight > USUAL_MESSAGE:
                    # The agent would refuse whatever came later with a key up to `issued`.
                    yield Orders(self.heard, self.stored, part[-1].key, tuple(part))
                    part, size = [], 0
                part.append(assignment)
                size += weight
        yield Orders(self.heard, self.stored, issued, tuple(part), tuple(self.recall), tuple(self.cancel))
