"""The starts, growths, output and results that the controller has not yet stored."""

from collections import deque
from collections.abc import Iterator
from itertools import chain
from math import inf
from typing import NamedTuple

from msgspec import msgpack

from slotwise.agent.output import Capture, Storage
from slotwise.model.calls import LARGEST_RESULT, RESULT_STREAM
from slotwise.model.messages import USUAL_MESSAGE, Grown, Output, Report, Result, Saving, Start
from slotwise.model.units import KB, MB

OUTPUT_PER_REPORT = 4 * MB  # Well within `LARGEST_MESSAGE`.
OUTPUT_PERIOD = 0.5
"""Seconds between sendings of running tasks' output, unless `URGENT_OUTPUT` of one stream waits."""
URGENT_OUTPUT = 256 * KB  # Enough output to be worth a report of its own.
FOLLOWED_RATE, LONGEST_SILENCE = 128 * KB, 4
"""Past its head, a stream rests after each sending, for its size at this many bytes a second or at most for
this many seconds. That spares the store, which keeps only the tail."""

_Note = Start | Grown | Saving


class _Load(NamedTuple):
    """What went out for the first time in one report."""

    number: int
    notes: list[_Note]
    output: list[Output]
    results: list[Result]


class Outbox:
    def __init__(self, storage: Storage) -> None:
        self.limit = 0
        """Bytes kept of each stream."""
        self._storage = storage
        self._notes: list[_Note] = []
        self._results: list[Result] = []
        self._captures: dict[tuple[int, int], Capture] = {}
        self._unsent: dict[tuple[int, int], Capture] = {}
        self._resting_until: dict[tuple[int, int], float] = {}
        self._sent: deque[_Load] = deque()
        self._output_after = -inf
        self._pressing = self._has_results_left = False

    def add_note(self, note: _Note) -> None:
        self._notes.append(note)

    def add_output(self, key: int, stream: int, data: bytes) -> None:
        capture = self._captures.get((key, stream))
        if capture is None:
            # A result is all head.
            limit = 2 * LARGEST_RESULT if stream == RESULT_STREAM else self.limit
            capture = self._captures[key, stream] = Capture(limit, self._storage)
        capture.write(data)
        if capture.unsent:
            self._unsent[key, stream] = capture
            self._pressing |= capture.is_pressing(URGENT_OUTPUT)

    def add_result(self, result: Result) -> None:
        self._results.append(result)
        for name in (result.key, 1), (result.key, 2), (result.key, RESULT_STREAM):
            self._resting_until.pop(name, None)
            if capture := self._captures.pop(name, None):
                capture.end()
                if capture.unsent:
                    self._unsent[name] = capture

    @property
    def awaits_storing(self) -> bool:
        return bool(self._sent)

    @property
    def has_unsent_output(self) -> bool:
        return bool(self._unsent)

    @property
    def is_empty(self) -> bool:
        return not (self._sent or self._notes or self._results or self._unsent)

    def output_due(self) -> float:
        if self._has_results_left:
            return -inf
        if not self._unsent:
            return inf
        rested = min(self._resting_until.get(name, -inf) for name in self._unsent)
        return -inf if self._pressing else max(self._output_after, rested)

    def ended(self) -> Iterator[int]:
        return (result.key for result in chain(*(load.results for load in self._sent), self._results))

    def load(self, number: int, now: float) -> Report:
        """Returns what report `number` carries: all that was sent before, and what is new."""
        output = self._take_output(now) if self._unsent else []
        behind = {key for key, _ in self._unsent}
        results = self._take_results([result for result in self._results if result.key not in behind])
        if self._notes or output or results:
            self._sent.append(_Load(number, self._notes, output, results))
            self._notes = []
            taken = {result.key for result in results}
            self._results = [result for result in self._results if result.key not in taken]
        notes = [note for load in self._sent for note in load.notes]
        return Report(
            number,
            seen=0,
            starts=tuple(note for note in notes if isinstance(note, Start)),
            grown=tuple(note for note in notes if isinstance(note, Grown)),
            saving=tuple(note for note in notes if isinstance(note, Saving)),
            output=tuple(chain(*(load.output for load in self._sent))),
            results=tuple(chain(*(load.results for load in self._sent))),
        )

    def forget(self, stored: int) -> None:
        while self._sent and self._sent[0].number <= stored:
            self._sent.popleft()

    def _take_results(self, ready: list[Result]) -> list[Result]:
        """Returns as many results as a report has room for, beside those that it repeats."""
        size = sum(_weight(result) for load in self._sent for result in load.results)
        taken = []
        for result in ready:
            if size < USUAL_MESSAGE:
                taken.append(result)
                size += _weight(result)
        self._has_results_left = len(taken) < len(ready)
        return taken

    def _take_output(self, now: float) -> list[Output]:
        room = OUTPUT_PER_REPORT - sum(len(piece.data) for load in self._sent for piece in load.output)
        periodic = now >= self._output_after
        if periodic:
            self._output_after = now + OUTPUT_PERIOD
        pieces = []
        for name, capture in list(self._unsent.items()):
            is_due = periodic and now >= self._resting_until.get(name, -inf)
            if room > 0 and (is_due or capture.is_pressing(URGENT_OUTPUT)):
                taken = [Output(*name, offset, data) for offset, data in capture.take(room)]
                size = sum(len(piece.data) for piece in taken)
                pieces += taken
                room -= size
                if capture.is_past_head:
                    self._resting_until[name] = now + min(size / FOLLOWED_RATE, LONGEST_SILENCE)
                # What is left goes to the back, so that one flood holds up no other task's result.
                del self._unsent[name]
                if capture.unsent:
                    self._unsent[name] = capture
        self._pressing = any(capture.is_pressing(URGENT_OUTPUT) for capture in self._unsent.values())
        return pieces


def _weight(result: Result) -> int:
    return len(msgpack.encode(result))
