"""What an operator has told a pool to do, over its settings and its schedules."""

from dataclasses import dataclass
from enum import StrEnum

from slotwise.model.reasons import Reason, Why


class Action(StrEnum):
    SCALE = "scale"
    PAUSE = "pause"
    DRAIN = "drain"
    PROTECT = "protect"


@dataclass(frozen=True, slots=True)
class Override:
    action: Action
    worker: str = ""
    """The worker's id, or empty if it is about the whole pool."""
    until: float | None = None
    """When it ends by itself, in epoch seconds."""
    min_workers: int | None = None
    max_workers: int | None = None

    def reason(self, *, is_dry_run: bool = False) -> Reason:
        state = "would be" if is_dry_run else "is"
        match self.action:
            case Action.SCALE:
                return Why.SCALED(state=state, size=self._size, until=self.until)
            case Action.PAUSE:
                return Why.POOL_PAUSED(state=state, until=self.until)
            case Action.DRAIN if self.worker:
                return Why.WORKER_DRAINED(state=state, worker=self.worker)
            case Action.DRAIN:
                return Why.DRAINED(state=state)
            case Action.PROTECT:
                return Why.PROTECTED(state=state, worker=self.worker, until=self.until)

    @property
    def _size(self) -> str:
        if self.min_workers == self.max_workers:
            return f"{self.max_workers:,}"
        bounds = {"at least": self.min_workers, "at most": self.max_workers}
        return " and ".join(f"{words} {count:,}" for words, count in bounds.items() if count is not None)
