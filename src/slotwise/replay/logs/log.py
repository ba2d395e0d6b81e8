"""What every reader gives, and the log that is made of it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, NamedTuple

from slotwise.model.errors import InputError
from slotwise.model.units import counted
from slotwise.replay.logs.spark_use import SparkUse

Arrive = Literal["submit", "start"]

NO_RUN_TIME = "no positive run time"
NO_CPUS = "no positive CPU count"
NO_ARRIVAL = "no time of arrival"
BROKEN = "cut short, or with too many cells"

SHORTEST_WORKFLOW_TASK = 1.0
"""Workflow engines round run times to seconds, so their 0 means short, not absent."""


@dataclass(frozen=True, slots=True)
class LoggedJob:
    """One job of a log, in seconds and bytes. What the log does not say is None."""

    kind: str
    arrival: float
    run_time: float
    cpus: float
    """The whole width, which may be more than any worker has."""
    memory: int | None = None
    """The memory requested, for the whole job."""
    time: float | None = None
    """The time requested."""
    peak: int | None = None
    input_size: int | None = None
    parents: tuple[int, ...] = ()
    """Indexes of earlier jobs in the log."""
    granted: int | None = None
    """The memory that it ended with, where a retry or growth made that more than its request."""
    gpus: int = 0
    """For the whole job."""
    unreplayed: tuple[str, ...] = ()
    """The other resources that it had, such as licences."""
    is_spark_demand: bool = False
    """The job stands for CPUs that a Spark pool was asked for."""

    @property
    def need(self) -> int | None:
        """Returns the peak, capped at what the job had: logs count shared pages twice, and file cache."""
        return self.peak and min(self.peak, self.granted or self.memory or self.peak)


@dataclass(frozen=True, slots=True)
class Log:
    format: str
    jobs: tuple[LoggedJob, ...]
    """The jobs in order of arrival, the first at 0."""
    left_out: Mapping[str, int]
    """How many rows were left out, for each reason."""
    start: float | None = None
    """The epoch second of time 0."""
    spark: SparkUse | None = None
    notes: tuple[str, ...] = ()
    """What a user should know of how it was read."""

    def with_spark(self, spark: SparkUse) -> "Log":
        """Returns the log with this part of its Spark record, and only the tasks of that time."""
        assert self.start is not None
        shift, jobs, left_out = self.start - spark.start, list[LoggedJob](), Counter(self.left_out)
        places: dict[int, int] = {}
        for number, job in enumerate(self.jobs):
            arrival = round(job.arrival + shift, 3)
            if arrival > spark.end - spark.start:
                continue
            if arrival + job.run_time < 0:
                left_out["from before the record of Spark's applications"] += 1
                continue
            places[number] = len(jobs)
            parents = tuple(places[parent] for parent in job.parents if parent in places)
            jobs.append(replace(job, arrival=max(0, arrival), parents=parents))
        return Log(self.format, tuple(jobs), dict(left_out), spark.start, spark, self.notes)


class Rows(NamedTuple):
    """A log as it is being read."""

    format: str
    rows: Iterator[LoggedJob | str]
    """Each row's job, or why it has none. Here `parents` counts rows, and names earlier ones."""
    epoch: float | None
    """What turns an arrival into an epoch second."""
    spark: SparkUse | None = None


def assemble(reading: Rows, limit: int | None) -> Log:
    jobs: dict[int, LoggedJob] = {}
    left_out: Counter[str] = Counter()
    spark = reading.spark
    for number, row in enumerate(islice(reading.rows, limit)):
        if isinstance(row, str):
            left_out[row] += 1
        elif row.run_time <= 0 or row.cpus <= 0:
            left_out[NO_RUN_TIME if row.run_time <= 0 else NO_CPUS] += 1
        else:
            jobs[number] = row
    if spark and limit:
        # Its rows are its applications.
        spark = spark.between(
            spark.start, min([math.inf, *(app.since for app in spark.applications[limit:])])
        )
    if spark and not jobs:
        return Log(reading.format, (), dict(left_out), spark.start, spark)
    if not jobs:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in left_out.most_common(5))
        raise InputError(
            f"read as {reading.format}, it has no job to replay"
            + (f" (rows left out, {reasons})" if reasons else "")
            + "; use a log of jobs that ran to their end"
        )
    first = min(job.arrival for job in jobs.values())
    places: dict[int, int] = {}
    ordered: list[LoggedJob] = []
    for number in sorted(jobs, key=lambda number: jobs[number].arrival):
        job = jobs.pop(number)
        parents = tuple(sorted(places[parent] for parent in job.parents if parent in places))
        places[number] = len(ordered)
        ordered.append(replace(job, arrival=round(job.arrival - first, 3), parents=parents))
    start = None if reading.epoch is None else reading.epoch + first
    unreplayed = Counter(name for job in ordered for name in job.unreplayed)
    notes = (
        f"{name} is not replayed, and {counted(n, 'job')} had some." for name, n in unreplayed.most_common(9)
    )
    return Log(reading.format, tuple(ordered), dict(left_out), start, spark, tuple(notes))
