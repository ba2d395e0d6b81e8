"""Sees to an attempt's files before and after its processes, on threads, so that limits hold meanwhile."""

import threading
import time
from collections.abc import Callable
from functools import partial
from math import inf
from queue import SimpleQueue

from msgspec.structs import replace

from slotwise.agent.files import AttemptFiles
from slotwise.agent.runner import ProcessRunner
from slotwise.agent.state import LAPSED, SIGTERM_HOLD
from slotwise.model.messages import Assignment, Result, Saving
from slotwise.model.tasks import Cause


class FileRunner:
    """A `Runner`. Call `collect` when `wake` has been called, and whenever `processes` needs it."""

    def __init__(
        self,
        processes: ProcessRunner,
        wake: Callable[[], object],
        saving: Callable[[Saving], None],
        wrote: Callable[[int, int, bytes], None],
    ) -> None:
        self._processes, self._wake, self._saving, self._wrote = processes, wake, saving, wrote
        self.inherit, self.allow = processes.inherit, processes.allow
        self._attempts: dict[int, AttemptFiles] = {}
        self._stopped: dict[int, Result] = {}
        """The results of those that were stopped, in case their commands have not started."""
        self._done: SimpleQueue[tuple[int, Result | None]] = SimpleQueue()
        """The steps that threads have finished, by key. With no result, the attempt is ready to start."""
        self._lease_end = -inf

    @property
    def is_short(self) -> bool:
        return self._processes.is_short

    def start(self, assignment: Assignment) -> None:
        if assignment.files is None:
            self._processes.start(assignment)
        else:
            files = self._attempts[assignment.key] = AttemptFiles(
                assignment, assignment.files, self._is_leased
            )
            self._on_a_thread(assignment.key, files.prepare)

    def stop(self, key: int, cause: Cause, evidence: str, grace: float) -> None:
        if key in self._attempts:
            self._stopped.setdefault(key, Result(key, None, 0, cause=cause, evidence=evidence))
        self._processes.stop(key, cause, evidence, grace)

    def guard(self, until: float) -> None:
        self._lease_end = until
        self._processes.guard(until)

    def collect(self) -> list[Result]:
        results, ended = [], []
        while not self._done.empty():
            key, result = self._done.get()
            files = self._attempts[key]
            if not self._is_leased():
                self.stop(key, Cause.LOST, LAPSED, grace=0)
            if result:
                if files.errors:
                    self._wrote(key, 2, files.errors)
                del self._attempts[key]
                self._stopped.pop(key, None)
                results.append(result)
            elif key in self._stopped:
                ended.append(self._stopped[key])
            else:
                if files.mark:
                    self._saving(Saving(key, files.mark))
                self._processes.start(files.assignment)
        for result in (*ended, *self._processes.collect()):
            if result.key in self._attempts:
                self._on_a_thread(result.key, partial(self._finish, self._attempts[result.key], result))
            else:
                results.append(result)
        return results

    def _finish(self, files: AttemptFiles, result: Result) -> Result:
        if files.assignment.is_restartable and result.exit_status == 0 and result.cause is None:
            # It may only have saved its progress, on a signal to the whole job that has yet to show here.
            time.sleep(SIGTERM_HOLD)
            if stopped := self._stopped.get(result.key):
                result = replace(result, cause=stopped.cause, evidence=stopped.evidence)
            elif not self._is_leased():
                result = replace(result, cause=Cause.LOST, evidence=LAPSED)
        return files.finish(result)

    def _on_a_thread(self, key: int, step: Callable[[], Result | None]) -> None:
        def run() -> None:
            try:
                result = step()
            except Exception as error:
                result = Result(
                    key, None, 0, cause=Cause.EXIT, evidence=f"cannot see to its files: {error!a}"
                )
            self._done.put((key, result))
            self._wake()

        try:
            # A daemon, so that a file system that hangs cannot keep the agent from leaving.
            threading.Thread(target=run, daemon=True).start()
        except RuntimeError:  # No more threads are allowed for now.
            run()

    def _is_leased(self) -> bool:
        return time.monotonic() < self._lease_end
