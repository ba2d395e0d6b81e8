"""What every reader gives, and the log that is made of it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, NamedTuple

from slotwise.model.errors import InputError

Arrive = Literal["submit", "start"]

NO_RUN_TIME = "no positive run time"
NO_CPUS = "no positive CPU count"
NO_ARRIVAL = "no time of arrival"
BROKEN = "cut short, or with too many cells"

SHORTEST_WORKFLOW_TASK = 1.0
"""Workflow engines round run times to seconds, so their 0 means short, not absent."""


@dataclass(frozen=True, slots=True)
class LoggedJob:
    """Seconds and bytes. What the log does not say is None."""

    kind: str
    arrival: float
    run_time: float
    cpus: float
    """The whole width, which may be more than any worker has."""
    memory: int | None = None
    """Requested, for the whole job."""
    time: float | None = None
    """Requested."""
    peak: int | None = None
    input_size: int | None = None
    parents: tuple[int, ...] = ()
    """Indexes of earlier jobs in the log."""


@dataclass(frozen=True, slots=True)
class Log:
    format: str
    jobs: tuple[LoggedJob, ...]
    """By arrival, the first at 0."""
    left_out: Mapping[str, int]
    """How many rows were left out, for each reason."""
    start: float | None = None
    """The epoch second of time 0."""


class Rows(NamedTuple):
    """A log as it is being read."""

    format: str
    rows: Iterator[LoggedJob | str]
    """For each row, its job or why it has none. Here `parents` counts rows, and names earlier ones."""
    epoch: float | None
    """What turns an arrival into an epoch second."""


def assemble(reading: Rows, limit: int | None) -> Log:
    jobs: dict[int, LoggedJob] = {}
    left_out: Counter[str] = Counter()
    for number, row in enumerate(islice(reading.rows, limit)):
        if isinstance(row, str):
            left_out[row] += 1
        elif row.run_time <= 0 or row.cpus <= 0:
            left_out[NO_RUN_TIME if row.run_time <= 0 else NO_CPUS] += 1
        else:
            jobs[number] = row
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
    return Log(reading.format, tuple(ordered), dict(left_out), start)
