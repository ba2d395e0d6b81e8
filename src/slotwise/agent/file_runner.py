"""Sees to an attempt's files before and after its processes, on threads, so that limits hold meanwhile."""

import glob
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import inf
from queue import SimpleQueue

from msgspec.structs import replace

from slotwise.agent.files import (
    OutputError,
    check_outputs_exist,
    make_parents,
    mark_of,
    remove_outputs,
    stamp,
)
from slotwise.agent.launch import NOT_RUNNABLE
from slotwise.agent.runner import ProcessRunner
from slotwise.agent.shortage import is_shortage
from slotwise.agent.state import LAPSED
from slotwise.model.messages import Assignment, Files, Result, Saving
from slotwise.model.tasks import Cause, Stamp


@dataclass(slots=True)
class _Attempt:
    assignment: Assignment
    files: Files
    stamps: dict[str, Stamp] = field(default_factory=dict)
    mark: str = ""
    """Of a restartable task that begins afresh."""
    stopped: Result | None = None
    """Its result, should it be stopped before its command has started."""


class FileRunner:
    """A `Runner`. Call `collect` when `wake` has been called, and whenever `processes` needs it."""

    def __init__(
        self, processes: ProcessRunner, wake: Callable[[], object], saving: Callable[[Saving], None]
    ) -> None:
        self._processes, self._wake, self._saving = processes, wake, saving
        self.inherit, self.allow = processes.inherit, processes.allow
        self._attempts: dict[int, _Attempt] = {}
        self._done: SimpleQueue[tuple[_Attempt, Result | None]] = SimpleQueue()
        """With no result, it is ready to start."""
        self._lease_end = -inf

    @property
    def is_short(self) -> bool:
        return self._processes.is_short

    def start(self, assignment: Assignment) -> None:
        if assignment.files is None:
            self._processes.start(assignment)
        else:
            attempt = self._attempts[assignment.key] = _Attempt(assignment, assignment.files)
            self._aside(attempt, self._prepare)

    def stop(self, key: int, cause: Cause, evidence: str, grace: float) -> None:
        if attempt := self._attempts.get(key):
            attempt.stopped = attempt.stopped or Result(key, None, 0, cause=cause, evidence=evidence)
        self._processes.stop(key, cause, evidence, grace)

    def guard(self, until: float) -> None:
        self._lease_end = until
        self._processes.guard(until)

    def collect(self) -> list[Result]:
        results = []
        while not self._done.empty():
            attempt, result = self._done.get()
            if not self._is_leased():
                self.stop(attempt.assignment.key, Cause.LOST, LAPSED, grace=0)
            if result := result or attempt.stopped:
                del self._attempts[result.key]
                results.append(result)
            else:
                if attempt.mark:
                    self._saving(Saving(attempt.assignment.key, attempt.mark))
                self._processes.start(attempt.assignment)
        for result in self._processes.collect():
            if result.key in self._attempts:
                self._aside(self._attempts[result.key], partial(self._finish, result))
            else:
                results.append(result)
        return results

    def _aside(self, attempt: _Attempt, step: Callable[[_Attempt], Result | None]) -> None:
        def run() -> None:
            try:
                result = step(attempt)
            except Exception as error:
                evidence = (
                    str(error) if isinstance(error, OutputError) else f"cannot see to its files: {error!r}"
                )
                cause = Cause.LOST if is_shortage(error) else None
                result = Result(
                    attempt.assignment.key, NOT_RUNNABLE, 0, cause=cause, evidence=_text(evidence)
                )
            self._done.put((attempt, result))
            self._wake()

        try:
            # A daemon, so that a file system that hangs cannot keep the agent from leaving.
            threading.Thread(target=run, daemon=True).start()
        except RuntimeError:  # No more threads are allowed for now.
            run()

    def _prepare(self, attempt: _Attempt) -> None:
        assignment, files = attempt.assignment, attempt.files
        attempt.stamps = {pattern: stamp(pattern) for pattern in files.inputs}
        if assignment.is_restartable and (mark := mark_of(assignment.command, attempt.stamps)) != files.saved:
            attempt.mark, attempt.assignment = mark, replace(assignment, files=replace(files, saved=""))
        if not attempt.assignment.continues:
            self._remove_outputs(attempt)
        make_parents(assignment.command)

    def _finish(self, result: Result, attempt: _Attempt) -> Result:
        command = attempt.assignment.command
        if result.exit_status == 0 and result.cause is None:
            try:
                check_outputs_exist(command)
                left = {pattern: stamp(pattern) for pattern in map(glob.escape, command.results)}
                return replace(result, stamps=left | attempt.stamps)
            except OutputError as error:
                result = replace(result, cause=Cause.EXIT, evidence=_text(str(error)))
        if not attempt.assignment.is_restartable:
            # The attempt's own failure is the one to tell. The next attempt would meet this one again.
            with suppress(OutputError):
                self._remove_outputs(attempt)
        return result

    def _remove_outputs(self, attempt: _Attempt) -> None:
        remove_outputs(attempt.assignment.command, attempt.files.inputs, attempt.files.state, self._is_leased)

    def _is_leased(self) -> bool:
        return time.monotonic() < self._lease_end


def _text(evidence: str) -> str:
    """A file's name need not be UTF-8."""
    return evidence.encode(errors="replace").decode()
