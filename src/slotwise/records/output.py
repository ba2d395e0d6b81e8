"""What tasks printed, as far as it was kept."""

import re
from base64 import b64encode
from typing import Any

from slotwise.client.logs import cut_mark
from slotwise.model.errors import InputError
from slotwise.model.units import KB, MB, clipped, counted
from slotwise.store.database import Store

_PAGE_BYTES = 4 * MB  # Bounds what one request holds in memory.
_TAIL_PIECES = 200  # Each has half a second of output, so these nearly always hold its lines.
_TAIL_BYTES = 32 * KB  # Enough for a Java exception with its causes.
_TAIL_LINES, _LONGEST_LINE = 10, 400  # What a terminal shows of each failure.
_TERMINAL_CODE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))")


def page(store: Store, task: int, attempt: int | None, after: int) -> dict[str, Any]:
    """Returns the pieces of an attempt's output (by default the last's) that came after piece `after`."""
    # Read before the pieces: an attempt's end is committed no earlier than its output.
    found = store.row(
        "SELECT finished IS NOT NULL, (SELECT count(*) FROM attempts WHERE task = id) FROM tasks WHERE "
        "id = ?",
        task,
    )
    if found is None:
        raise InputError(f"there is no task {task}. `slotwise trace` lists the tasks.")
    finished, attempts = found
    if attempt is not None and attempt > attempts and finished:
        raise InputError(f"task {task} had {counted(attempts, 'attempt')}, so there is no attempt {attempt}.")
    attempt = attempt or max(1, attempts)
    pieces, size = [], 0
    numbers = "SELECT number FROM output WHERE task = ? AND attempt = ? AND number > ? ORDER BY number"
    for (number,) in list(store.rows(numbers, task, attempt, after)):
        if size >= _PAGE_BYTES:
            break
        if piece := store.row("SELECT stream, position, data FROM output WHERE number = ?", number):
            pieces.append({"stream": piece[0], "position": piece[1], "base64": b64encode(piece[2]).decode()})
            size += len(piece[2])
        after = number
    return {
        "attempt": attempt,
        "attempts": attempts,
        "finished": bool(finished),
        "pieces": pieces,
        "after": after,
        "more": size >= _PAGE_BYTES,
    }


def tail(store: Store, task: int) -> str:
    """Returns the last lines of the last attempt: of standard output, and then of standard error."""
    (attempt,) = store.row("SELECT max(attempt) FROM attempts WHERE task = ?", task)
    ends = (last_lines(store, task, attempt, stream)[-_TAIL_LINES:] for stream in (1, 2))
    return "\n".join(clipped(line, _LONGEST_LINE) for lines in ends for line in lines)


def last_lines(store: Store, task: int, attempt: int, stream: int) -> list[str]:
    """Returns the end of a stream as a terminal would have left it: a progress bar once, and no colours."""
    text = _stream_tail(store, task, attempt, stream)[-_TAIL_BYTES:].decode(errors="replace")
    lines = _TERMINAL_CODE.sub("", text).removesuffix("\n").split("\n") if text else []
    return [line.rstrip("\r").rpartition("\r")[2] for line in lines]


def _stream_tail(store: Store, task: int, attempt: int, stream: int) -> bytes:
    pieces = list(
        store.rows(
            "SELECT position, length(data), substr(data, -?3) FROM output WHERE task = ?1 AND stream = ?2"
            " AND attempt = ?5 ORDER BY position DESC LIMIT ?4",
            task,
            stream,
            _TAIL_BYTES,
            _TAIL_PIECES,
            attempt,
        )
    )
    text, end = b"", pieces[-1][0] if len(pieces) == _TAIL_PIECES else 0
    for position, length, data in reversed(pieces):
        # An empty piece says how far a stream came, so only the last has anything to add.
        if length or position == pieces[0][0]:
            if position > end:
                text += cut_mark(position - end)
            # A piece that was sent again may overlap the one before.
            if (new := position + length - max(position, end)) > 0:
                text += data[-new:]
            end = max(end, position + length)
    return text
