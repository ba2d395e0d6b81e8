"""Shows in a terminal how far a long `map` has come."""

import sys
import threading
from concurrent.futures import Future
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_QUIET_SECONDS = 2  # A shorter map needs no bar.


class MapProgress:
    def __init__(self, name: str) -> None:
        self._bar = Progress(
            *(
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                MofNCompleteColumn(),
                TimeElapsedColumn(),
            ),
            console=Console(stderr=True),
            transient=True,
            # What is printed meanwhile goes above the bar, unless it is on its way to a file.
            redirect_stdout=sys.stdout.isatty(),
        )
        self._task, self._total = self._bar.add_task(name, total=0), 0
        self._timer = threading.Timer(_QUIET_SECONDS, self._bar.start)
        self._timer.daemon = True

    def count(self, future: Future[Any], items: int) -> None:
        self._total += items
        self._bar.update(self._task, total=self._total)
        future.add_done_callback(lambda _: self._bar.advance(self._task, items))

    def __enter__(self) -> None:
        self._timer.start()

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        self._timer.join()
        if self._bar.live.is_started:
            self._bar.stop()
