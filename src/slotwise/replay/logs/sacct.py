"""Slurm's accounting, from `sacct --parsable2`."""

import re
import sys
from collections.abc import Iterator
from dataclasses import replace

from slotwise.model.errors import InputError
from slotwise.model.units import MB, MINUTE
from slotwise.replay.logs import cells
from slotwise.replay.logs.lines import Line
from slotwise.replay.logs.log import BROKEN, NO_ARRIVAL, NO_RUN_TIME, Arrive, LoggedJob, Rows
from slotwise.replay.logs.table import Row, Table, names_columns

_WIDTHS = ("alloccpus", "ncpus", "reqcpus")
_TRES = ("alloctres", "reqtres")
# Not Submit or Start, which a Nextflow trace has too.
_COLUMNS = frozenset(
    {"jobid", "jobidraw", "jobname", "user", "account", "partition", "state", "exitcode", "end", "elapsed"}
    | {"elapsedraw", "timelimit", "reqmem", "maxrss", "nnodes", *_WIDTHS, *_TRES}
)
_COMMAND = (
    "sacct --parsable2 --format="
    "JobID,JobName,User,State,Submit,Start,Elapsed,Timelimit,NNodes,NTasks,AllocCPUS,ReqMem,MaxRSS"
)
_UNFINISHED = ("PENDING", "RUNNING", "SUSPENDED")
_STEP_NAMES = ("batch", "extern")
_NO_LIMIT = ("unlimited", "partition_limit", "invalid")
_GPU_GRES = re.compile(r"gpu(?::[^:,]+)?:([0-9]{1,6})\b")
_OTHER_TRES = re.compile(r"(?:^|,)((?:license|bb|gres(?!/gpu))/[^=,]{1,60})=", re.IGNORECASE)
_PER_CPU_FLAG = 2**31 * MB
"""Some versions of Slurm leave this bit in a size for each CPU, and call it a size for each node."""


def begins(line: str) -> bool:
    return names_columns(line, _COLUMNS)


def read(lines: Iterator[Line], arrive: Arrive) -> Rows:
    table = Table(lines, _COLUMNS)
    if table.separator == " ":
        raise InputError(f"this is sacct's aligned output, which cuts values short; run {_COMMAND}")
    found = {
        arrive.title(): table.has(arrive),
        "Elapsed": table.has("elapsed") or table.has("elapsedraw") or table.has("start", "end"),
        "AllocCPUS": any(map(table.has, _WIDTHS + _TRES)),
    }
    if lacking := [column for column, present in found.items() if not present]:
        raise InputError(f"this sacct output has no {' or '.join(lacking)} column; run {_COMMAND}")
    return Rows("sacct", _with_steps(table, arrive), epoch=0)


def _with_steps(table: Table, arrive: Arrive) -> Iterator[LoggedJob | str]:
    """Yields one row for each job, with its memory use from the rows of its steps, which follow it."""
    job: LoggedJob | str | None = None
    job_id = ""
    for row in table:
        row_id, dot, step = (row.text("jobid") or row.text("jobidraw")).partition(".")
        # A job may have such a name too, but a step has no user.
        if not row_id and row.text("jobname") in _STEP_NAMES and not row.text("user"):
            raise InputError(
                f"this sacct output has job steps, but no JobID column to tell them by; run {_COMMAND}"
            )
        # A spreadsheet may write job 7 as 7.0, which is a step only if job 7 came before it.
        if not dot or (step == "0" and row_id != job_id):
            if job:
                yield job
            job, job_id = _job(row, arrive), row_id
        elif row_id != job_id:
            yield "a step that does not follow its job"
        elif isinstance(job, LoggedJob) and not row.is_broken and (peak := _peak(row)):
            job = replace(job, peak=max(peak, job.peak or 0))
    if job:
        yield job


def _job(row: Row, arrive: Arrive) -> LoggedJob | str:
    if row.is_broken:
        return BROKEN
    if row.text("state").upper() in _UNFINISHED:
        return "not finished"
    arrival, run_time = row.value(arrive, cells.instant), _run_time(row)
    if not run_time:
        return NO_RUN_TIME
    if arrival is None:
        return NO_ARRIVAL
    widths = (row.value(column, cells.number) for column in _WIDTHS)
    cpus = next(filter(None, widths), None) or _tres(row, "cpu")
    nodes = row.value("nnodes", _count) or row.value("allocnodes", _count) or _tres(row, "node") or 1
    memory = row.value("reqmem", lambda text: _memory(text, cpus, nodes)) or _tres(row, "mem")
    return LoggedJob(
        kind=sys.intern(row.text("user") or row.text("jobname") or "job"),
        arrival=arrival,
        run_time=run_time,
        cpus=cpus,
        memory=round(memory) or None,
        time=row.value("timelimit", _time_limit) or row.value("timelimitraw", _time_limit) or None,
        peak=_peak(row),
        gpus=_gpus(row, nodes),
        unreplayed=_other_resources(row),
    )


def _run_time(row: Row) -> float | None:
    for column in ("elapsedraw", "elapsed"):
        if row.text(column):
            return row.value(column, cells.duration)
    start, end = row.value("start", cells.instant), row.value("end", cells.instant)
    return start and end and end - start


def _time_limit(text: str) -> float | None:
    return None if text.lower() in _NO_LIMIT else cells.duration(text, unit=MINUTE)


def _count(text: str) -> float:
    """Parses a count. Slurm writes 2,048 nodes as 2K."""
    return cells.size(text)


def _memory(text: str, cpus: float, nodes: float) -> float:
    """Returns the whole job's memory. A size ends in `c` if it is per CPU, and in `n` if per node."""
    size = cells.size(text.rstrip("cnCN?") or "0", unit=MB)
    if size >= _PER_CPU_FLAG:
        return (size - _PER_CPU_FLAG) * cpus
    return size * {"c": cpus, "n": nodes}.get(text[-1].lower(), 1)


def _tres(row: Row, name: str) -> int:
    """Returns one amount in a list like `cpu=64,mem=62.50G,node=8`, or 0."""

    def amount(text: str) -> int:
        found = re.search(rf"(?:^|,){name}=([^,]+)", text, re.IGNORECASE)
        return cells.size(found[1], unit=MB if name == "mem" else 1) if found else 0

    return next(filter(None, (row.value(column, amount) for column in _TRES)), 0)


def _gpus(row: Row, nodes: float) -> int:
    """TRES count a job's GPUs in all and by type. Older versions of Slurm have GRES, for each node."""
    if total := _tres(row, "gres/gpu") or _tres(row, "gres/gpu:[^=,]+"):
        return total
    found = _GPU_GRES.search(row.text("allocgres") or row.text("reqgres"))
    return round(int(found[1]) * nodes) if found else 0


def _other_resources(row: Row) -> tuple[str, ...]:
    names = _OTHER_TRES.findall(row.text("alloctres") or row.text("reqtres"))
    return tuple(map(sys.intern, names))


def _peak(row: Row) -> int | None:
    """Returns a step's peak memory. MaxRSS is that of its largest task."""
    return round((row.value("maxrss", cells.size) or 0) * (row.value("ntasks", _count) or 1)) or None
