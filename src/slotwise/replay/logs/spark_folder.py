"""Event logs in a history server's folder: compressed, rolled, unfinished, among other files."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

from slotwise.model.errors import InputError
from slotwise.model.units import counted
from slotwise.replay.logs import spark
from slotwise.replay.logs.lines import read_lines
from slotwise.replay.logs.log import Log
from slotwise.replay.logs.programs import Program
from slotwise.replay.logs.spark_use import SparkUse
from slotwise.workloads.spark.reading import Allocation

OnProgress = Callable[[int, int], None]
"""Told how many are done, and of how many."""

_PART = re.compile(r"events_([0-9]+)_.+")
_NAMED_AS_A_LOG = re.compile(r"(eventlog_v2_|app(lication)?[-_]|spark-|local-)")
_AFTERMATH = 20  # Seconds that are paid for after the last application, so that a slow release counts.
_MOST_NAMED = 5  # Stray files in a note.


def rolled_parts(folder: Path) -> list[Path]:
    """Returns the files of a rolled log in order, or none for any other path."""
    found = sorted(
        (int(match[1]), part) for part in folder.glob("events_*") if (match := _PART.match(part.name))
    )
    if any(part.suffix == ".compact" for _, part in found):
        raise InputError(
            "the history server has compacted this log, which drops the jobs that had ended. "
            "Unset spark.history.fs.eventLog.rolling.maxFilesToRetain, and replay a later log"
        )
    for expected, (number, _) in enumerate(found, 1):
        if number != expected:
            fault = f"{expected} is missing" if number > expected else f"{number} is there twice"
            raise InputError(f"part {fault}; the folder must have one events_* file of each number")
    return [part for _, part in found]


def is_growing(path: Path) -> bool:
    """Says whether the log is still open, because its application runs or has died."""
    return path.suffix == ".inprogress" or any(path.glob("appstatus_*.inprogress"))


def read_folder(folder: Path, limit: int | None, on_progress: OnProgress) -> Log:
    notes: list[str] = []
    return spark_log(_rows(folder, notes, on_progress), notes, limit)


def spark_log(rows: Iterable[Program | str], notes: list[str], limit: int | None) -> Log:
    """Returns the log of the first `limit` applications. A row that is text says why one is left out."""
    programs: dict[tuple[str, float, Allocation], Program] = {}
    left_out, count = Counter[str](), 0
    for row in rows:
        if isinstance(row, str):
            left_out[row] += 1
        else:
            # A folder may hold a log twice, as when it was unpacked beside itself.
            key = row.id, row.since, row.allocation
            programs[key] = max(programs.get(key, row), row, key=lambda program: program.until)
        count += isinstance(row, str) or row.allocation is not Allocation.DRIVER
        if count == limit:
            break
    if not programs:
        reasons = "".join(f"; {reason}" for reason, _ in left_out.most_common(_MOST_NAMED))
        raise InputError(
            f"it has no Spark application to replay{reasons}. "
            "Name a log, a folder of Spark's event logs, or a state folder"
        )
    ordered = tuple(sorted(programs.values(), key=lambda program: program.since))
    use = SparkUse(((ordered[0].since, ordered[-1].since),), ordered, aftermath=_AFTERMATH)
    return Log("Spark event logs", (), dict(left_out), use.start, use, tuple(notes))


def _rows(folder: Path, notes: list[str], on_progress: OnProgress) -> Iterator[Program | str]:
    paths, strays = sorted(path for path in folder.iterdir() if not path.name.startswith(".")), []
    for done, path in enumerate(paths):
        on_progress(done, len(paths))
        try:
            rows = _read(path, notes)
        except (InputError, OSError) as error:
            problem = f"cannot be read ({error.strerror})" if isinstance(error, OSError) else error
            rows = [f"{path.name}: {problem}"]
        if not rows and _NAMED_AS_A_LOG.match(path.name) and not is_growing(path):
            rows = [f"{path.name}: it does not begin with an event"]
        yield from rows
        strays += [] if rows else [path.name]
    if strays:
        names = ", ".join(strays[:_MOST_NAMED]) + (" and more" if strays[_MOST_NAMED:] else "")
        notes.append(f"Passed over {counted(len(strays), 'file')} with no event in it: {names}.")


def _read(path: Path, notes: list[str]) -> list[Program | str]:
    """Returns nothing for what is no event log."""
    if not (parts := [path] if path.is_file() else rolled_parts(path)):
        return []
    with closing(read_lines(*parts, is_growing=is_growing(path))) as lines:
        first = next(lines, None)
        return list(spark.read(chain([first], lines), notes)) if first and spark.begins(first.text) else []
