"""Shows how a run is going: live bars on a terminal, a plain line now and then in a log."""

import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from slotwise.cli.tasks_text import time_left_text
from slotwise.cli.terminal import plain, say, show_json, tally_text, task_label
from slotwise.model.tasks import unfinished
from slotwise.model.units import format_duration

if TYPE_CHECKING:
    from rich.table import Table

FAILURES_SHOWN = 20  # Each takes a dozen lines.
_MOVES_SHOWN = 20  # A screenful.
_LOG_SECONDS = 10  # A log of hours stays readable.
_WIDEST_NAME, _BAR_WIDTH = 20, 12  # They leave half of 80 columns for the text.


class _Row(NamedTuple):
    name: str
    done: int
    total: int
    text: str


class ProgressLine:
    def __init__(self, *, live: bool = True) -> None:
        self._began = self._logged = time.monotonic()
        self._last = ""
        self._live = None
        if live and sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live

            console = Console(stderr=True, highlight=False, markup=False, emoji=False)
            self._live = Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False)
            self._live.start()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def update(self, found: Mapping[str, Any], note: str = "") -> None:
        """`found` is as `/v1/progress` answers."""
        counts, kinds = found["tasks"], found.get("kinds", ())
        text = "; ".join(filter(None, [tally_text(counts), time_left_text(found.get("time_left")), note]))
        rows = [_Row(kind["name"], *_fraction(kind["tasks"]), tally_text(kind["tasks"])) for kind in kinds]
        self._show(_Row("", *_fraction(counts), text), rows if len(rows) > 1 else [], "done", always=False)

    def show(self, done: int, total: int, text: str, verb: str = "done", *, always: bool = False) -> None:
        self._show(_Row("", done, total, text), [], verb, always=always)

    def _show(self, whole: _Row, kinds: Sequence[_Row], verb: str, *, always: bool) -> None:
        if self._live:
            with suppress(OSError):
                self._live.update(
                    _bars([*kinds, whole._replace(name=format_duration(int(self.elapsed)))]), refresh=True
                )
            return
        each = ", ".join(f"{row.name} {row.done:,}/{row.total:,}" for row in kinds)
        line = f"{whole.done:,}/{whole.total:,} {verb}{each and f' ({each})'}: {whole.text}"
        if always or (
            line != self._last and time.monotonic() - self._logged >= (_LOG_SECONDS if self._last else 1)
        ):
            self._last, self._logged = line, time.monotonic()
            say(f"{time.strftime('%H:%M:%S')}  {line}")

    def close(self) -> None:
        if self._live:
            with suppress(OSError):
                self._live.stop()
            self._live = None


def _fraction(counts: Mapping[str, int]) -> tuple[int, int]:
    return sum(counts.values()) - unfinished(counts), sum(counts.values())


def _bars(rows: Sequence[_Row]) -> "Table":
    from rich.progress_bar import ProgressBar
    from rich.table import Column, Table

    grid = Table.grid(
        Column(max_width=_WIDEST_NAME, no_wrap=True),
        Column(no_wrap=True),
        Column(justify="right", no_wrap=True),
        Column(),
        padding=(0, 1),
    )
    for row in rows:
        bar = ProgressBar(total=row.total, completed=row.done, width=_BAR_WIDTH)
        grid.add_row(plain(row.name), bar, f"{row.done:,}/{row.total:,}", plain(row.text))
    return grid


def conclude(summary: Mapping[str, Any], seconds: float, *, as_json: bool) -> int:
    """Prints each failure with the end of its output, then the totals. Returns the exit status."""
    counts = summary["tasks"]
    for task in summary["failures"]:
        say(f"\n{task_label(task)} failed: {task['reason']}")
        for line in task["tail"].splitlines():
            say(f"  | {line}")
    if (more := counts["failed"] - len(summary["failures"])) > 0:
        say(f"\n{more:,} more failed; see `slotwise trace --status failed` and `slotwise logs ID`.")
    moved = summary["moved_aside"]
    for each in moved[:_MOVES_SHOWN]:
        say(f"Moved {each['path']} aside, and kept it as {each['moved_to']}")
    if len(moved) > _MOVES_SHOWN:
        say(f"{len(moved) - _MOVES_SHOWN:,} more were moved aside; `--json` lists them all.")
    say(("\n" if counts["failed"] else "") + f"{tally_text(counts)} in {format_duration(seconds)}")
    if as_json:
        show_json(summary)
    return int(counts["succeeded"] < sum(counts.values()))
