"""Workload logs, whatever wrote them, as jobs to replay."""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

from slotwise.model.errors import InputError
from slotwise.replay.logs import nextflow, sacct, spark, spark_folder, state, swf, wfformat
from slotwise.replay.logs.lines import Line, read_lines
from slotwise.replay.logs.log import Arrive, Log, LoggedJob, assemble
from slotwise.replay.logs.spark_folder import OnProgress
from slotwise.store.database import DATABASE_FILE

__all__ = ["Log", "LoggedJob", "OnProgress", "read_log"]

# Each has `begins(line)`, true of the line that its logs start with, and `read(lines, arrive)`.
_FORMATS = (wfformat, swf, sacct, nextflow)
_LONGEST_PREAMBLE = 1000  # Lines. Archived logs have a few dozen.
_KEPT_OF_A_LINE = 200  # Characters: enough for `UnixStartTime`, while a line may be megabytes.


def read_log(
    path: Path,
    *,
    limit: int | None = None,
    arrive: Arrive = "submit",
    on_progress: OnProgress = lambda done, total: None,
) -> Log:
    """Returns the jobs in the first `limit` rows of a log or a folder. Raises InputError."""
    if limit is not None and limit < 1:
        raise InputError(f"a limit of {limit} rows leaves nothing to replay; give 1 or more")
    try:
        if (path / DATABASE_FILE).is_file():
            return assemble(state.read(path, arrive, limit), limit)
        parts = spark_folder.rolled_parts(path)
        if path.is_dir() and not parts:
            return spark_folder.read_folder(path, limit, on_progress)
        with closing(read_lines(*parts or [path], is_growing=spark_folder.is_growing(path))) as lines:
            return _recognise(lines, arrive, limit)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror}); check its name and permissions"
        ) from None


def _recognise(lines: Iterator[Line], arrive: Arrive, limit: int | None) -> Log:
    preamble: list[Line] = []
    for line in islice(lines, _LONGEST_PREAMBLE):
        if spark.begins(line.text):
            notes: list[str] = []
            return spark_folder.spark_log(spark.read(chain([line], lines), notes), notes, limit)
        for reader in _FORMATS:
            if reader.begins(line.text):
                # Only the Standard Workload Format says anything above its first row.
                rows = reader.read(chain(preamble if reader is swf else (), [line], lines), arrive)
                return assemble(rows, limit)
        preamble.append(Line(line.number, line.text[:_KEPT_OF_A_LINE]))
    if not preamble:
        raise InputError("the file is empty; name a log with jobs in it")
    raise InputError(
        "this is not a log that slotwise knows. It reads the Standard Workload Format (18 numbers a row), "
        "Nextflow traces and `sacct --parsable2` (both with their header), WfFormat, Spark event logs "
        "and its own state folder"
    )
