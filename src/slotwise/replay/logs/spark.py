"""Spark's event log. An executor arrives when it was wanted and runs as long as it was held."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct, field

from slotwise.model.errors import InputError
from slotwise.model.units import MB
from slotwise.replay.logs import cells
from slotwise.replay.logs.documents import Amount, parse
from slotwise.replay.logs.lines import Line
from slotwise.replay.logs.log import BROKEN, Arrive, LoggedJob, Rows

_EVENT = re.compile(r'"Event"\s*:\s*"(?:SparkListener)?([\w.$]*)"')
_PART = re.compile(r"events_([0-9]+)_.+")
_USED = frozenset(
    {"LogStart", "EnvironmentUpdate", "ApplicationStart", "ApplicationEnd", "ExecutorAdded"}
    | {"ExecutorRemoved", "StageSubmitted", "StageCompleted", "TaskEnd"}
)


def _title(name: str) -> str:
    """Returns Spark's name for a field: `Stage ID`, `Number of Tasks`."""
    return name.replace("_", " ").title().replace(" Id", " ID").replace(" Of ", " of ")


class _ExecutorInfo(Struct, rename=_title):
    total_cores: Amount = 0
    request_time: Amount | None = None


class _StageInfo(Struct, rename=_title):
    stage_id: int = 0
    number_of_tasks: Amount = 0
    submission_time: Amount | None = None
    completion_time: Amount | None = None


class _TaskInfo(Struct, rename=_title):
    finish_time: Amount | None = None
    failed: bool = False
    killed: bool = False


class _Event(Struct, rename=_title):
    timestamp: Amount | None = None
    app_name: str | None = None
    spark_properties: dict[str, str] = {}
    executor_id: str = ""
    stage_id: int = 0
    executor_info: _ExecutorInfo = field(default_factory=_ExecutorInfo)
    stage_info: _StageInfo = field(default_factory=_StageInfo)
    task_info: _TaskInfo = field(default_factory=_TaskInfo)

    @property
    def time(self) -> float:
        stage = self.stage_info
        times = (self.timestamp, self.task_info.finish_time, stage.completion_time, stage.submission_time)
        return next(filter(None, times), 0) / 1000


@dataclass(slots=True)
class _Executor:
    cpus: float
    wanted: float
    added: float
    removed: float | None = None


class _Application:
    """Follows one application's events, to tell when it ran short of executors."""

    def __init__(self) -> None:
        self._name = "spark"
        self._memory: int | None = None
        self._dynamic = False
        self._task_cpus = 1.0
        self._now = self._short_since = 0.0
        self._tasks_left: dict[int, float] = {}
        self._held: dict[str, _Executor] = {}
        self._unmet_cpus = 0.0
        self._executors: deque[_Executor] = deque()

    def follow(self, name: str, event: _Event) -> None:
        self._now = max(self._now, event.time)
        was_short = self._unmet_cpus > 0
        match name:
            case "EnvironmentUpdate":
                self._configure(event.spark_properties)
            case "ApplicationStart":
                self._name, self._short_since = event.app_name or self._name, event.time
            case "ExecutorAdded":
                self._add(event)
            case "ExecutorRemoved" if executor := self._held.pop(event.executor_id, None):
                executor.removed = event.time or self._now
                self._unmet_cpus += executor.cpus
                if self._unmet_cpus > 0 or not self._dynamic:
                    self._short_since = executor.removed
            case "StageSubmitted":
                self._set_tasks_left(event.stage_info.stage_id, event.stage_info.number_of_tasks)
            case "StageCompleted":
                self._set_tasks_left(event.stage_info.stage_id, 0)
            case "TaskEnd" if not (event.task_info.failed or event.task_info.killed):
                self._set_tasks_left(event.stage_id, self._tasks_left.get(event.stage_id, 0) - 1)
        if self._dynamic and self._unmet_cpus > 0 and not was_short:
            self._short_since = self._now

    def jobs(self, arrive: Arrive, ended: bool) -> Iterator[LoggedJob]:
        """Yields the executors whose end is known, in the order that they were added."""
        while self._executors and (ended or self._executors[0].removed is not None):
            executor = self._executors.popleft()
            yield LoggedJob(
                kind=self._name,
                arrival=executor.wanted if arrive == "submit" else executor.added,
                run_time=round((executor.removed or self._now) - executor.added, 3),
                cpus=executor.cpus,
                memory=self._memory,
            )

    def _configure(self, properties: dict[str, str]) -> None:
        heap = cells.size(properties.get("spark.executor.memory", "").strip() or "1g", unit=MB)
        overhead = cells.size(properties.get("spark.executor.memoryOverhead", "").strip() or "0", unit=MB)
        has_off_heap = properties.get("spark.memory.offHeap.enabled", "").strip().lower() == "true"
        off_heap = properties.get("spark.memory.offHeap.size", "").strip() if has_off_heap else ""
        self._memory = heap + overhead + cells.size(off_heap or "0", unit=1) or None
        self._dynamic = properties.get("spark.dynamicAllocation.enabled", "").strip().lower() == "true"
        self._task_cpus = cells.number(properties.get("spark.task.cpus", "").strip() or "1")

    def _add(self, event: _Event) -> None:
        info, added = event.executor_info, event.time or self._now
        wanted = max(0, info.request_time or 0) / 1000 or self._short_since or added
        executor = _Executor(info.total_cores, min(wanted, added), added)
        if self._held.setdefault(event.executor_id, executor) is executor:
            self._executors.append(executor)
            self._unmet_cpus -= executor.cpus

    def _set_tasks_left(self, stage: int, tasks: float) -> None:
        self._unmet_cpus += (max(0, tasks) - self._tasks_left.pop(stage, 0)) * self._task_cpus
        if tasks > 0:
            self._tasks_left[stage] = tasks


def rolled_parts(folder: Path) -> list[Path]:
    """Returns the files of a rolled log in order, or none for any other path."""
    found = sorted(
        (int(match[1]), part) for part in folder.glob("events_*") if (match := _PART.match(part.name))
    )
    if any(part.suffix == ".compact" for _, part in found):
        raise InputError(
            "the history server has compacted this log, which drops the executors that had ended. "
            "Unset spark.history.fs.eventLog.rolling.maxFilesToRetain, and replay a later log"
        )
    for expected, (number, _) in enumerate(found, 1):
        if number != expected:
            fault = f"{expected} is missing" if number > expected else f"{number} is there twice"
            raise InputError(f"part {fault}; the folder must have one events_* file of each number")
    if not found and (log := min(folder.glob("eventlog_v2_*"), default=None)):
        raise InputError(f"this is a folder of Spark's logs; name one application's, such as {log}")
    return [part for _, part in found]


def is_growing(path: Path) -> bool:
    """Says whether the log is still open, because its application runs or has died."""
    return path.suffix == ".inprogress" or any(path.glob("appstatus_*.inprogress"))


def begins(line: str) -> bool:
    return line.lstrip().startswith("{") and bool(_EVENT.search(line))


def read(lines: Iterator[Line], arrive: Arrive) -> Rows:
    return Rows("Spark event log", _jobs(lines, arrive), epoch=0)


def _jobs(lines: Iterator[Line], arrive: Arrive) -> Iterator[LoggedJob | str]:
    application = _Application()
    for number, text in lines:
        # Most of a log's bytes are query plans, which are not worth parsing.
        found = _EVENT.search(text)
        if not found or found[1] not in _USED:
            continue
        try:
            event = parse(text, _Event, f"line {number}")
        except InputError:
            if next(lines, None):
                raise
            # The log of a running application ends in the middle of a line.
            yield BROKEN
            break
        if found[1] == "LogStart":
            yield from application.jobs(arrive, ended=True)
            application = _Application()
        try:
            application.follow(found[1], event)
        except ValueError as error:
            raise InputError(f"line {number}, Spark Properties: {error}") from None
        yield from application.jobs(arrive, ended=False)
    yield from application.jobs(arrive, ended=True)
