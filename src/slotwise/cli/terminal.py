"""Printing. Messages go to standard error, results to standard output, and users' text stays text."""

import json
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

STATUS_ORDER = ("succeeded", "failed", "skipped", "cancelled", "running", "waiting", "held")
_MOST_VALUES = 3  # Enough to tell a task from its neighbours.
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def plain(text: str) -> str:
    """Returns the text with its control characters escaped, so that no terminal acts on them."""
    return text.translate(_CONTROLS)


def say(text: str) -> None:
    # A terminal that has closed must not take a run down with it.
    with suppress(OSError):
        print(plain(text), file=sys.stderr, flush=True)


def tell(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}")


def show(text: str) -> None:
    print(plain(text).encode(errors="replace").decode())


def write_output(stream: int, data: bytes) -> None:
    """Writes a task's own bytes to the stream that it wrote them to."""
    target = (sys.stdout if stream == 1 else sys.stderr).buffer
    target.write(data)
    target.flush()


def show_json(value: object) -> None:
    print(json.dumps(value))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Returns aligned columns. On a terminal, the widest cells are wrapped until it fits."""
    from rich.console import Console
    from rich.table import Column, Table

    grid = Table(*(Column(title, overflow="fold") for title in header), box=None, pad_edge=False)
    for row in rows:
        grid.add_row(*(plain(" ".join(str(cell).split())) for cell in row))
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    lines = Console(width=width, markup=False, emoji=False, legacy_windows=False).render_lines(
        grid, pad=False
    )
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)


def task_label(task: Mapping[str, Any]) -> str:
    """`task 7 (align:S042)`, or with several values `task 7 (align:S042, lane=2)`."""
    return f"task {task['task_id']} ({name_and_values(task)})"


def name_and_values(task: Mapping[str, Any]) -> str:
    label: str = task["name"]
    if task["each"]:
        (_, first), *rest = task["each"].items()
        label += f":{first}" + "".join(f", {key}={value}" for key, value in rest[:_MOST_VALUES])
    return label


def tally_text(counts: Mapping[str, int]) -> str:
    return (
        ", ".join(f"{counts[status]:,} {status}" for status in STATUS_ORDER if counts[status]) or "no tasks"
    )
