"""The Standard Workload Format of the Parallel Workloads Archive."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from slotwise.model.errors import InputError
from slotwise.model.units import KB
from slotwise.replay.logs.cells import quoted
from slotwise.replay.logs.lines import Line
from slotwise.replay.logs.log import BROKEN, NO_ARRIVAL, Arrive, LoggedJob, Rows

_NUMBER = re.compile(r"-?\d{1,12}(?:\.\d{0,20})?", re.ASCII)
_START = re.compile(r"\s*;\s*UnixStartTime\s*:\s*(\d{1,11})\b", re.ASCII | re.IGNORECASE)
_PARTIAL_STATUSES = (2, 3, 4)  # The format's codes for a part of a checkpointed job.
_LONGEST_ROW = 1000  # 18 numbers take far less.


class _Fields(NamedTuple):
    """One row of the format. -1 is unknown, and memory is in KB for each processor."""

    job: float
    submit: float
    wait: float
    run_time: float
    processors: float
    cpu_time: float
    used_memory: float
    requested_processors: float
    requested_time: float
    requested_memory: float
    status: float
    user: float
    group: float
    executable: float
    queue: float
    partition: float
    preceding_job: float
    think_time: float


def begins(line: str) -> bool:
    cells = _cells(line)
    return len(cells) == len(_Fields._fields) and all(map(_NUMBER.fullmatch, cells))


def read(lines: Iterator[Line], arrive: Arrive) -> Rows:
    epoch = None
    while not begins((line := next(lines)).text):
        if start := _START.match(line.text):
            epoch = float(start[1])
    return Rows("Standard Workload Format", _rows(chain([line], lines), arrive), epoch)


def _cells(line: str) -> list[str]:
    text = line[:_LONGEST_ROW].replace('"', "").strip()
    if text.startswith((";", "#")):
        return []
    # A spreadsheet puts commas or semicolons between the fields; otherwise a semicolon starts a comment.
    for separator in ";,":
        if text.count(separator) >= len(_Fields._fields) - 1:
            return text.replace(separator, " ").replace(",", ".").split()
    return text.partition(";")[0].replace(",", ".").split()


def _rows(lines: Iterator[Line], arrive: Arrive) -> Iterator[LoggedJob | str]:
    row_of_job: dict[float, int] = {}
    rows = ((number, cells) for number, text in lines if (cells := _cells(text)))
    for row, (number, cells) in enumerate(rows):
        if len(cells) != len(_Fields._fields):
            yield BROKEN
            continue
        for name, cell in zip(_Fields._fields, cells, strict=True):
            if not _NUMBER.fullmatch(cell):
                raise InputError(
                    f"line {number}, {name.replace('_', ' ')}: {quoted(cell)} is not a number of up to "
                    "12 digits; write -1 if it is unknown"
                )
        fields = _Fields(*map(float, cells))
        yield _job(fields, arrive, row_of_job.get(fields.preceding_job))
        if fields.job > 0:
            row_of_job.setdefault(fields.job, row)


def _job(fields: _Fields, arrive: Arrive, parent: int | None) -> LoggedJob | str:
    if fields.status in _PARTIAL_STATUSES:
        return "a part of a job that has its own row"
    if fields.submit < 0:
        return NO_ARRIVAL
    cpus = fields.processors if fields.processors > 0 else fields.requested_processors
    if fields.executable >= 0:
        kind = f"executable {fields.executable:.0f}"
    else:
        kind = f"user {fields.user:.0f}" if fields.user >= 0 else "job"
    return LoggedJob(
        kind=kind,
        arrival=fields.submit + (max(0, fields.wait) if arrive == "start" else 0),
        run_time=fields.run_time,
        cpus=cpus,
        memory=round(fields.requested_memory * KB * cpus) if fields.requested_memory > 0 else None,
        time=fields.requested_time if fields.requested_time > 0 else None,
        peak=round(fields.used_memory * KB * cpus) if fields.used_memory > 0 else None,
        parents=() if parent is None else (parent,),
    )
