"""The process that is `slotwise run`: its signals, its terminal, and its last words."""

import errno
import os
import shlex
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec

from slotwise.cli.options import state_option
from slotwise.cli.progress import FAILURES_SHOWN, ProgressLine, conclude
from slotwise.cli.terminal import say, task_label, write_output
from slotwise.client.logs import read_output
from slotwise.config.settings import Settings
from slotwise.model.errors import UnreachableError
from slotwise.model.tasks import Status
from slotwise.records.output import page
from slotwise.records.progress import kinds, summary
from slotwise.records.why import described
from slotwise.service.run import pools_left_standing, release_all_workers
from slotwise.service.service import Service
from slotwise.store.database import Store
from slotwise.store.selection import MOST_NAMES, Selection
from slotwise.workloads.tasks import FileRun, Finished, Seen

LOG_FILE = "run.log"
_REFRESH_SECONDS = 0.2  # Also how soon Ctrl-C is heeded.
_SHARE_FOR_COUNTING = 0.02  # Of the time. With very many kinds, their counts are renewed less often.


@dataclass(frozen=True, slots=True)
class RunOptions:
    file: str
    config: Path | None
    state: Path
    restart: Literal["resume", "fresh"] | None
    jobs: int | None
    detach: bool
    take_over: bool
    print_output: bool
    as_json: bool


class Foreground:
    def __init__(self, settings: Settings, options: RunOptions, leaving: ExitStack) -> None:
        """Opens the run's service, which `leaving` closes."""
        self._options, self._leaving = options, leaving
        self.service = leaving.enter_context(
            Service(
                options.state, settings, must_act=True, take_over=options.take_over, on_finish=self._finished
            )
        )
        self.interrupted = False
        self._signals: deque[int] = deque()
        self._all_ended = threading.Event()
        self._to_print: deque[int] = deque()
        self._to_name: deque[int] = deque()
        self._kinds: object = ()
        self._kinds_due = 0.0
        self._print_error: OSError | None = None
        self._progress = ProgressLine(live=False)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, _: self._signals.append(number))

    def follow(self, run: FileRun) -> int | None:
        """To its end. An exit status means that the controller was told to stop before that."""
        # Imported late, so that the first worker boots meanwhile. Its call waits at the open socket.
        from slotwise.api.server import serving

        self._leaving.enter_context(serving(self.service))
        service = self.service
        # Tasks' output would tear a live line that shares its terminal.
        self._progress = ProgressLine(live=not self._options.print_output)
        with closing(self._progress), closing(Store.read_only(service.folder.path)) as reader:
            while not run.advance():
                self._print_ended()
                self._name_failures(reader)
                self._progress.update(self._standing(run, reader), self._main_reason())
                self._all_ended.wait(_REFRESH_SECONDS)
                self._all_ended.clear()
                number = self._signals.popleft() if self._signals else None
                if service.failure:
                    raise service.failure
                if number == signal.SIGHUP:
                    self.detach()
                elif number == signal.SIGINT and not self.interrupted:
                    say("Interrupted: ending the tasks. Press Ctrl-C again not to wait for that.")
                    self.interrupted = True
                    service.controller.tasks.intake.cancel(run.unfinished_ids(), "the run was interrupted")
                elif number:
                    say(
                        "The controller has stopped. Running tasks go on for one lease; "
                        "take them up with --resume."
                    )
                    return 128 + number
            self._print_ended()
            self._name_failures(reader)
        return None

    def what_was_seen(self, probe: FileRun) -> Seen:
        counts = probe.counts()
        if counts["succeeded"] == sum(counts.values()) and not self.interrupted:
            return probe.seen()
        self._release()
        if self.interrupted:
            raise SystemExit(128 + signal.SIGINT)
        failures = summary(self.service.store, Selection(batch=probe.batch), 1)["failures"]
        reason = failures[0]["reason"] if failures else "cancelled"
        raise UnreachableError(f"no worker could look at the files, so nothing was run: {reason}")

    def conclude(self, run: FileRun, seconds: float) -> int:
        service = self.service
        if not self.interrupted:
            run.mark_ended()
        self._release()
        for pool in pools_left_standing(service):
            say(f'warning: pool "{pool}" still has workers from before, and is not in this configuration.')
        found = summary(service.store, Selection(batch=run.batch), FAILURES_SHOWN)
        status = conclude({"batch": run.batch} | found, seconds, as_json=self._options.as_json)
        if status:
            words = [word for word in sys.argv[1:] if word not in ("--fresh", "--resume")]
            say(f"To run only what has not succeeded: slotwise {shlex.join(words)} --resume")
        if self._print_error:
            raise self._print_error
        return 128 + signal.SIGINT if self.interrupted else status

    def detach(self) -> None:
        """Go on with no terminal, writing to the state folder's log."""
        log = os.open(self.service.folder.path / LOG_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._progress.close()
        for stream in (1, 2):
            # Output that the user sent to a file stays there.
            if self._options.detach or not Path(f"/dev/fd/{stream}").is_file():
                os.dup2(log, stream)
        os.close(log)

    def _finished(self, task: Finished) -> None:
        if self._options.print_output and task.attempts:
            self._to_print.append(task.id)
        if task.status is Status.FAILED:
            self._to_name.append(task.id)
        if not self.service.controller.tasks.queries.unfinished:
            self._all_ended.set()

    def _name_failures(self, reader: Store) -> None:
        while self._to_name and not self.service.store.problem:
            ids = [str(self._to_name.popleft()) for _ in range(min(len(self._to_name), MOST_NAMES))]
            self.service.controller.tasks.flush()
            for task in described(reader, Selection(ids, statuses=[Status.FAILED]), len(ids)):
                say(f"{time.strftime('%H:%M:%S')}  {task_label(task)} failed: {task['reason']}")

    def _standing(self, run: FileRun, reader: Store) -> dict[str, Any]:
        if (began := time.monotonic()) >= self._kinds_due:
            self._kinds = kinds(reader, Selection(batch=run.batch).with_descendants(reader))
            self._kinds_due = began + (time.monotonic() - began) / _SHARE_FOR_COUNTING
        left = self.service.controller.tasks.queries.time_left()
        return dict(msgspec.to_builtins({"tasks": run.counts(), "kinds": self._kinds, "time_left": left}))

    def _print_ended(self) -> None:
        store = self.service.store
        while self._to_print and not store.problem:
            for stream, data in read_output(
                partial(page, store, self._to_print.popleft()), None, follow=False
            ):
                try:
                    write_output(stream, data)
                except OSError as error:
                    # A closed pipe or terminal wants no more. Anything else has lost what was wanted.
                    if error.errno not in (errno.EPIPE, errno.EIO):
                        self._print_error = error

    def _main_reason(self) -> str:
        """Why nothing runs, if nothing does."""
        tasks = self.service.controller.tasks
        groups = [] if tasks.queries.running else tasks.queries.waiting()
        return groups[0].reason if groups else ""

    def _release(self) -> None:
        if left := release_all_workers(self.service, lambda: bool(set(self._signals) - {signal.SIGHUP})):
            say(f"warning: could not release all workers of {', '.join(left)}; `slotwise serve` will.")


def fork(state: Path) -> Callable[[], object]:
    """Go on as a child in a session of its own. The parent exits once the child calls what this returns."""
    ready, ring = os.pipe()
    if child := os.fork():
        os.close(ring)
        if os.read(ready, 1):
            say(f"Running in the background, with its log in {state / LOG_FILE}.")
            say(f"Follow it with `slotwise wait{state_option(state)}`.")
            os._exit(0)
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return lambda: os.write(ring, b"+")
