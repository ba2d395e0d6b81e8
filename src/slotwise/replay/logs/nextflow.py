"""Nextflow's trace file, raw or readable."""

import sys
import unicodedata
from collections.abc import Iterator

from slotwise.model.errors import InputError
from slotwise.replay.logs import cells
from slotwise.replay.logs.lines import Line
from slotwise.replay.logs.log import (
    BROKEN,
    NO_ARRIVAL,
    NO_RUN_TIME,
    SHORTEST_WORKFLOW_TASK,
    Arrive,
    LoggedJob,
    Rows,
)
from slotwise.replay.logs.table import Row, Table, names_columns

_COLUMNS = frozenset(
    {"taskid", "hash", "nativeid", "process", "tag", "name", "status", "exit", "attempt", "cpus", "memory"}
    | {"time", "submit", "start", "complete", "duration", "realtime", "%cpu", "peakrss", "peakvmem"}
)
_OTHER_STATUSES = {
    "FAILED": "failed",
    "ABORTED": "aborted",
    "CACHED": "cached from an earlier run",
}


def begins(line: str) -> bool:
    return names_columns(line, _COLUMNS)


def read(lines: Iterator[Line], arrive: Arrive) -> Rows:
    table = Table(lines, _COLUMNS)
    if lacking := _lacking(table, arrive):
        hint = ", or use --arrive start" if lacking == ["submit"] and table.has("start") else ""
        raise InputError(
            f"this Nextflow trace has no {' or '.join(f'`{column}`' for column in lacking)} column; "
            f"add {'it' if len(lacking) == 1 else 'them'} to trace.fields in nextflow.config{hint}"
        )
    return Rows("Nextflow trace", (_job(row, arrive) for row in table), epoch=0)


def _lacking(table: Table, arrive: Arrive) -> list[str]:
    ends = table.has("complete") or table.has("submit", "duration")
    found = {
        "process": table.has("process") or table.has("name"),
        "realtime": table.has("realtime") or (table.has("start") and ends),
        arrive: table.has(arrive) or (table.has("complete", "duration") if arrive == "submit" else ends),
    }
    return [column for column, present in found.items() if not present]


def _job(row: Row, arrive: Arrive) -> LoggedJob | str:
    if row.is_broken:
        return BROKEN
    status = unicodedata.normalize("NFKC", row.text("status")).upper().rstrip(".")
    status = status or ("FAILED" if row.value("exit", cells.number) else "COMPLETED")
    if status != "COMPLETED":
        return _OTHER_STATUSES.get(status, "a status other than COMPLETED")
    arrival, run_time = _times(row, arrive)
    if run_time is None:
        return NO_RUN_TIME
    if arrival is None:
        return NO_ARRIVAL
    return LoggedJob(
        kind=sys.intern(row.text("process") or row.text("name").partition(" (")[0] or "task"),
        arrival=arrival,
        run_time=max(SHORTEST_WORKFLOW_TASK, run_time),
        cpus=row.value("cpus", cells.number) or 1,
        memory=row.value("memory", cells.size) or None,
        time=row.value("time", _duration) or None,
        # 0 means that the task ended before it could be measured.
        peak=row.value("peakrss", cells.size) or None,
        input_size=row.value("inputsize", cells.size),
        gpus=round(row.value("accelerator", cells.number) or 0),
        unreplayed=("disk",) if row.value("disk", cells.size) else (),
    )


def _times(row: Row, arrive: Arrive) -> tuple[float | None, float | None]:
    """Returns the arrival and the run time, deriving what is absent. `duration` includes queueing."""
    arrival, run_time = row.value(arrive, _instant), row.value("realtime", _duration)
    if arrival is not None and run_time is not None:
        return arrival, run_time
    submit, start, complete = (row.value(column, _instant) for column in ("submit", "start", "complete"))
    duration = row.value("duration", _duration)
    if duration is not None:
        complete = complete or (submit and submit + duration)
        submit = submit or (complete and complete - duration)
    if complete and start and run_time is None:
        run_time = complete - start
    if complete and run_time is not None:
        start = start or complete - run_time
    return submit if arrive == "submit" else start, run_time


def _instant(text: str) -> float | None:
    return None if text == "0" else cells.instant(text)


def _duration(text: str) -> float:
    return cells.duration(text, unit=0.001)
