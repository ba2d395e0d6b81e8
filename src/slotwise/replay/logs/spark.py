"""Spark's event log, as the programs that its applications ran."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from statistics import median

from slotwise.model.errors import InputError
from slotwise.model.resources import CPU, Resources
from slotwise.replay.logs.documents import parse
from slotwise.replay.logs.lines import Line
from slotwise.replay.logs.programs import Job, Program
from slotwise.replay.logs.spark_conf import Conf
from slotwise.replay.logs.spark_events import Event, TaskEnd
from slotwise.replay.logs.spark_stages import Stages
from slotwise.workloads.spark.reading import Allocation

_EVENT = re.compile(r'"Event"\s*:\s*"(?:SparkListener)?([\w.$]*)"')
_USED = frozenset(
    {
        "EnvironmentUpdate",
        "ApplicationStart",
        "ApplicationEnd",
        "ExecutorAdded",
        "JobStart",
        "JobEnd",
        "TaskEnd",
    }
)
_LONGEST_LOG_START = 100  # Characters of that event, which holds only Spark's version.
_USUAL_LAUNCH, _LONGEST_LAUNCH = 3, 15
"""Seconds for an executor's JVM to start. One that took longer than the longest waited for a worker too."""


class _Application:
    def __init__(self) -> None:
        self.start: Event | None = None
        self.has_ended = False
        self.conf = Conf({})
        self._stages = Stages()
        self._last = 0.0
        self._executors: list[int] = []
        self._launches: list[float] = []
        self._jobs: dict[int, Job] = {}
        """Here a job's `stage` is still Spark's id, and `ended` is 0 until it has."""

    def note_task(self, task: TaskEnd) -> None:
        self._last = max(self._last, task.task_info.finish_time)
        self._stages.note_task(task)

    def note(self, name: str, event: Event) -> None:
        self._last = max(self._last, event.timestamp, event.submission_time, event.completion_time)
        match name:
            case "EnvironmentUpdate":
                self.conf = Conf(event.spark_properties)
            case "ApplicationStart":
                self.start = event
            case "ApplicationEnd":
                self.has_ended = True
            case "ExecutorAdded":
                self._executors.append(int(event.executor_info.total_cores))
                self._launches.append((event.timestamp - (event.executor_info.request_time or 0)) / 1000)
            case "JobStart" if event.stage_infos:
                for info in event.stage_infos:
                    self._stages.list_stage(info)
                last = max(info.stage_id for info in event.stage_infos)
                query = (event.properties or {}).get("spark.sql.execution.id")
                self._jobs[event.job_id] = Job(event.submission_time / 1000, 0, last, query)
            case "JobEnd" if (job := self._jobs.get(event.job_id)) and not job.ended:
                self._jobs[event.job_id] = job._replace(
                    ended=max(job.submitted, event.completion_time / 1000)
                )

    def programs(self) -> Iterator[Program]:
        assert self.start
        start, until, (stages, indexes) = self.start, self._last / 1000, self._stages.summed_up()
        jobs = (
            job._replace(stage=indexes[job.stage], ended=job.ended or until) for job in self._jobs.values()
        )
        launch = min((each for each in self._launches if 0 < each < _LONGEST_LAUNCH), default=_USUAL_LAUNCH)
        name, since = start.app_name or "spark", start.timestamp / 1000
        driver = Program(
            start.app_id or name, name, start.user, since, until, Allocation.DRIVER, Resources(CPU)
        )
        if size := self.conf.driver():
            yield replace(driver, executor=size)
        yield replace(
            self.conf.sized(driver, self._executors),
            executor_start=launch + median(self._stages.warm_ups or [0]),
            stages=stages,
            jobs=tuple(sorted(dict.fromkeys(jobs), key=lambda job: job.submitted)),
        )


def begins(line: str) -> bool:
    return line.lstrip().startswith("{") and bool(_EVENT.search(line))


def read(lines: Iterator[Line], notes: list[str]) -> Iterator[Program | str]:
    """Yields each application's programs, or why it has none. Adds to `notes` what a user should know."""
    for application in _applications(lines):
        if application.start is None or not application.start.timestamp:
            yield "the log ends before its application starts"
        elif application.conf.is_local:
            yield "ran in local mode, on no cluster"
        else:
            try:
                *_, program = programs = list(application.programs())
            except ValueError as error:
                raise InputError(f"Spark Properties: {error}") from None
            if not application.has_ended:
                notes.append(f"The log of {program.id} has no end, so it is replayed up to its last event.")
            yield from programs


def _applications(lines: Iterable[Line]) -> Iterator[_Application]:
    """Logs may have been joined with `cat`, and then a cut one runs into the first line of the next."""
    application: _Application | None = None
    damage: InputError | None = None
    for number, text in lines:
        if "SparkListenerLogStart" in text[-_LONGEST_LOG_START:]:
            yield from filter(None, [application])
            application, damage = _Application(), None
            continue
        # Only the last line may be broken, as that of a running application is.
        if damage:
            raise damage
        # Most of a log's bytes are query plans, which are not worth parsing.
        if not (found := _EVENT.search(text)) or (name := found[1]) not in _USED:
            continue
        application = application or _Application()
        try:
            if name == "TaskEnd":
                application.note_task(parse(text, TaskEnd, f"line {number}"))
            else:
                application.note(name, parse(text, Event, f"line {number}"))
        except InputError as error:
            damage = error
    yield from filter(None, [application])
