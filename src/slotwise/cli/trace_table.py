"""The trace, laid out for a terminal."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from rich.cells import cell_len, set_cell_size

from slotwise.client.connection import lines_of

_TASK_COLUMNS = {
    "task_id": 0, "name": 0, "each": 1, "status": 0, "replaced": 1, "attempts": 2, "exit": 2, "cause": 2,
    "cpus": 6, "memory": 4, "peak_rss": 5, "run_time": 4, "worker": 6, "reason": 3, "command": 7,
}  # fmt: skip
_WORKER_COLUMNS = {"worker": 0, "pool": 3, "requested": 0, "ready": 4, "stopped": 1, "cost": 1, "reason": 2}
"""Both list columns from left to right. Those with lower numbers get room first."""
_SENTENCES = ("reason", "command")
_SAMPLE_ROWS = 5000
_WIDEST_CELL = 24  # The first four columns then fit 80.
_NARROWEST_SENTENCE = 16  # Less of one says nothing.
_GAP = "  "


def aligned(tsv: Iterable[bytes], width: int) -> Iterator[str]:
    """Yields lines of the best columns that fit. The first rows set the widths, so the rest stream."""
    rows = (line.decode().split("\t") for line in lines_of(tsv))
    header = next(rows)
    turns = _TASK_COLUMNS if "task_id" in header else _WORKER_COLUMNS
    sample = list(islice(rows, _SAMPLE_ROWS))
    places = {name: header.index(name) for name in turns if name in header}
    if 0 < len(sample) < _SAMPLE_ROWS:
        places = {name: at for name, at in places.items() if any(row[at] for row in sample)}
    wanted = {name: max(cell_len(row[at]) for row in [header, *sample]) for name, at in places.items()}
    widths = _share_out(width, {name: wanted[name] for name in sorted(wanted, key=turns.__getitem__)})
    for row in chain([header], sample, rows):
        cells = (
            _fitted(row[at], widths[name], name in _SENTENCES)
            for name, at in places.items()
            if name in widths
        )
        yield set_cell_size(_GAP.join(cells), width).rstrip()


def _share_out(width: int, wanted: dict[str, int]) -> dict[str, int]:
    """Returns column widths. Each in turn gets the least it needs, and the rest goes to those cut."""
    widths, room = {}, width + len(_GAP)
    for name, size in wanted.items():
        size = min(size, _NARROWEST_SENTENCE if name in _SENTENCES else _WIDEST_CELL)
        if size + len(_GAP) <= room:
            widths[name], room = size, room - size - len(_GAP)
    for name in widths:
        extra = min(room, wanted[name] - widths[name])
        widths[name], room = widths[name] + extra, room - extra
    return widths


def _fitted(cell: str, width: int, is_sentence: bool) -> str:
    """Pads or cuts a cell. A name is cut in its middle, since its end often tells it from the next."""
    if cell_len(cell) <= width:
        return set_cell_size(cell, width)
    kept_end = 0 if is_sentence else (width - 1) // 2
    return set_cell_size(cell, width - 1 - kept_end) + "…" + set_cell_size(cell[::-1], kept_end)[::-1]
