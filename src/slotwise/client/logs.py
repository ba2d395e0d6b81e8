"""Turns pages of stored output back into two streams."""

import time
from base64 import b64decode
from collections.abc import Callable, Iterator
from typing import Any

from slotwise.model.units import format_size

_FOLLOW_SECONDS = 0.2  # It reads as live.

Page = Callable[[int | None, int], dict[str, Any]]
"""A function that returns a page, given an attempt (None for the last) and the last piece seen."""


def read_output(page: Page, attempt: int | None, *, follow: bool) -> Iterator[tuple[int, bytes]]:
    """Yields each piece with its stream, 1 or 2. Following goes through retries until the task has ended."""
    after, chosen = 0, attempt
    ends = {1: 0, 2: 0}  # Of what has been given out.
    dropped_to = {1: 0, 2: 0}
    while True:
        found = page(attempt, after)
        attempt, after = found["attempt"], found["after"]
        for piece in found["pieces"]:
            stream, position, data = piece["stream"], piece["position"], b64decode(piece["base64"])
            if not data:
                # Its mark waits, since what was dropped may yet be sent again and stored.
                dropped_to[stream] = max(dropped_to[stream], position)
                continue
            if position > ends[stream]:
                yield stream, cut_mark(position - ends[stream])
            # A piece that was sent again may overlap the one before.
            yield stream, data[max(0, ends[stream] - position) :]
            ends[stream] = max(ends[stream], position + len(data))
        if found["more"]:
            continue
        is_retried = found["attempts"] > found["attempt"]
        if follow and not found["finished"] and not is_retried:
            time.sleep(_FOLLOW_SECONDS)
            continue
        for stream, end in dropped_to.items():
            if end > ends[stream]:
                yield stream, cut_mark(end - ends[stream])
        if not (follow and chosen is None and is_retried):
            return
        attempt, after, ends, dropped_to = found["attempt"] + 1, 0, {1: 0, 2: 0}, {1: 0, 2: 0}
        yield 2, f"[slotwise: attempt {attempt}]\n".encode()


def cut_mark(size: int) -> bytes:
    """Returns the line that stands for this many bytes of a stream that were not kept."""
    return f"\n[slotwise: {format_size(size)} cut]\n".encode()
