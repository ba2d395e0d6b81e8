"""How far a replayed application's stages have come, and where their shuffle output lies."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from slotwise.model.resources import Resources
from slotwise.replay.logs.programs import Stage
from slotwise.workloads.spark.reading import Executor, SparkWorker


@dataclass(slots=True, eq=False)
class VirtualWorker:
    """It has a host to itself."""

    job: str
    size: Resources
    free: Resources
    drivers: int = 0
    shown: SparkWorker | None = None
    """As last read, unless it has changed since."""


@dataclass(slots=True, eq=False)
class VirtualExecutor:
    id: str
    worker: VirtualWorker
    free: int
    """Its slots that have no task."""
    is_alive: bool = True
    idle_since: float | None = None
    """None while it starts, or runs a task."""
    shuffle_seconds: float = 0
    has_cached_data: bool = False
    unneeded_since: float | None = None
    shown: tuple[object, Executor] | None = None
    """As last read, with what that depended on."""


@dataclass(slots=True, eq=False)
class StageRun:
    stage: Stage
    parents: list["StageRun"]
    queue: list[tuple[int, float]]
    """The groups of tasks that wait, with the next at the end."""
    waiting: int
    running: int = 0
    finished: int = 0
    finished_seconds: float = 0
    progressed: float | None = None
    """When its first task began, or else its latest ended."""
    output: dict[VirtualExecutor, int] = field(default_factory=dict)
    """How many tasks' shuffle output each executor wrote."""
    has_ended: bool = False

    @classmethod
    def of(cls, stage: Stage, earlier: list["StageRun"]) -> "StageRun":
        parents = [earlier[parent] for parent in stage.parents]
        return cls(stage, parents, list(reversed(stage.tasks)), sum(count for count, _ in stage.tasks))

    @property
    def width(self) -> int:
        """Returns how many of its tasks could run now."""
        return min(self.waiting + self.running, self.stage.most_at_once)

    def repeat(self, count: int, seconds: float | None = None) -> float:
        """Has so many tasks run again, by default of the mean length. Returns the seconds that they take."""
        seconds = self.finished_seconds / self.finished if seconds is None else seconds
        self.queue.append((count, seconds))
        self.waiting += count
        self.has_ended = False
        return count * seconds


def runnable(wanted: Iterable[StageRun]) -> list[StageRun]:
    """Returns the stages to run now so that the wanted ones end. Those with nothing left to do end here."""
    found, seen = [], set()
    stack = [(stage, False) for stage in reversed(list(wanted))]
    while stack:
        stage, has_seen_parents = stack.pop()
        if not has_seen_parents:
            if not stage.has_ended and stage not in seen:
                seen.add(stage)
                stack += [(stage, True), *((parent, False) for parent in reversed(stage.parents))]
        elif all(parent.has_ended for parent in stage.parents):
            stage.has_ended = not (stage.waiting or stage.running)
            found += [] if stage.has_ended else [stage]
    return found


def lineage(last: Iterable[StageRun]) -> set[StageRun]:
    """Returns the stages, and all that they read."""
    found, stack = set(), list(last)
    while stack:
        if (stage := stack.pop()) not in found:
            found.add(stage)
            stack += stage.parents
    return found
