"""Running attempts as real processes, and holding each one's whole tree to its limits."""

import os
import random
import selectors
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from math import inf
from typing import NamedTuple

from slotwise.agent.attempt import Attempt
from slotwise.agent.calls import ForkServers, runnable
from slotwise.agent.environment import Environments, with_temporary_folder
from slotwise.agent.headroom import Headroom
from slotwise.agent.keeper import Keeper, sweep
from slotwise.agent.launch import NOT_RUNNABLE, Launcher, LaunchError
from slotwise.agent.marks import OWNER_BITS, Marks
from slotwise.agent.memory import ExitPeaks, Gauge
from slotwise.agent.oom import OomKills
from slotwise.agent.scratch import Scratch
from slotwise.agent.shortage import Descriptors, is_shortage
from slotwise.agent.slurm_steps import SlurmSteps
from slotwise.agent.stderr_tail import StderrTail
from slotwise.agent.trees import ProcessTable, Subreaper, signal_all
from slotwise.model.calls import RESULT_STREAM
from slotwise.model.messages import Assignment, Result
from slotwise.model.tasks import MEMORY_KILL_STATUS, Cause
from slotwise.model.units import KB, format_duration

FIRST_LOOK = 0.01
"""A younger attempt is neither sampled nor listened to: most of the cost of a short one is saved so."""
CLOSE_LOOK = 0.05
"""Seconds between looks at an attempt that has a memory limit or is being ended."""
LOOSE_LOOK = 1.0  # Seconds. Enough for a peak that no limit depends on.
SAMPLING_SHARE = 0.05
"""Looks are spaced out, as far as `LOOSE_LOOK`, so as to take no more than this part of one CPU."""
LINGER = 0.25
"""Seconds for what a command left behind, such as the `gzip` of `> >(gzip)`, to finish by itself."""

_PIPE_SIZE = 64 * KB  # Linux's default.
_LARGEST_PIPE = 16 * _PIPE_SIZE  # What Linux lets a process raise it to.

SHORTAGE_PATIENCE = 30
"""Seconds for which a start is tried again with nothing else running. The attempt then counts as lost."""
_RETRY_PAUSE = 0.1  # Seconds.


class _NoFolderError(LaunchError):
    """Whatever keeps the worker from making a temporary folder, the task is not to blame."""


class _Postponed(NamedTuple):
    """The worker lacked something to start it."""

    assignment: Assignment
    since: float


class ProcessRunner:
    """Runs attempts. Call `collect` after SIGCHLD and by `next_wake`. The selector's data are callbacks."""

    def __init__(
        self,
        selector: selectors.BaseSelector,
        environments: Environments,
        gpus: list[str],
        wrote: Callable[[int, int, bytes], None],
    ) -> None:
        self._selector, self._environments, self._wrote = selector, environments, wrote
        self._free_gpus, self._has_gpus = list(gpus), bool(gpus)
        self._marks = Marks(random.SystemRandom().randrange(1, 1 << OWNER_BITS))
        self._launcher, self._subreaper = Launcher(), Subreaper()
        self._oom_kills, self._exit_peaks = OomKills(), ExitPeaks()
        self._headroom = Headroom()
        self._steps = SlurmSteps(self._marks)
        self._fork_servers = ForkServers(self._marks, adopts=self._subreaper.adopts)
        self._scratch = Scratch(self._marks.owner)
        self._keeper = Keeper(self._marks, self._scratch.stem, environments.base)
        self._serial = 0
        self._attempts: dict[int, Attempt] = {}
        self._leaders: dict[int, Attempt] = {}
        self._exited: list[Attempt] = []
        self._unstarted: list[Result] = []
        self._look_at = inf
        self._descriptors = Descriptors()
        self._postponed: dict[int, _Postponed] = {}
        self._retry_at = self._lease_end = -inf
        self._is_outgrown = False

    @property
    def is_short(self) -> bool:
        return bool(self._postponed) or len(self._attempts) >= self._descriptors.most_attempts

    def start(self, assignment: Assignment) -> None:
        try:
            self._start(assignment)
        except LaunchError as error:
            key, reason = assignment.key, str(error).encode(errors="replace")[:1000].decode(errors="ignore")
            now, was_postponed = time.monotonic(), self._postponed.pop(assignment.key, None)
            since = was_postponed.since if was_postponed and not self._attempts else now
            if not (isinstance(error, _NoFolderError) or is_shortage(error)):
                self._wrote(key, 2, f"slotwise: {reason}\n".encode())
                self._unstarted.append(Result(key, error.status, 0, evidence=reason))
            elif now - since > SHORTAGE_PATIENCE:
                self._unstarted.append(
                    Result(key, None, 0, cause=Cause.LOST, evidence=f"its worker {reason}")
                )
            else:
                self._postponed[key], self._retry_at = _Postponed(assignment, since), now + _RETRY_PAUSE
        else:
            self._postponed.pop(assignment.key, None)

    def _start(self, assignment: Assignment) -> None:
        key, given = assignment.key, assignment.given
        gpus = self._free_gpus[: given.gpus]
        self._serial += 1
        if not self._attempts:
            # A kill while nothing ran is no task's.
            self._oom_kills.risen()
        began, stderr_tail = time.monotonic(), StderrTail(assignment)
        folder = None if "TMPDIR" in assignment.command.env else self._new_folder()
        try:
            pid, pipes = self._launch(assignment, gpus, folder)
        except LaunchError:
            if folder:
                self._scratch.discard(folder)
            raise
        pipes = {self._descriptors.set_aside(pipe): stream for pipe, stream in pipes.items()}
        del self._free_gpus[: given.gpus]
        gauge, look_at = Gauge(given.memory), began + FIRST_LOOK
        self._attempts[key] = self._leaders[pid] = Attempt(
            key=key,
            serial=self._serial,
            given=given,
            pid=pid,
            pipes=pipes,
            gpus=gpus,
            gauge=gauge,
            began=began,
            look_at=look_at,
            oom_kills_before=self._oom_kills.count,
            grace=assignment.grace,
            stderr_tail=stderr_tail,
            folder=folder,
        )
        self._look_at = min(self._look_at, look_at)

    def stop(self, key: int, cause: Cause, evidence: str, grace: float) -> None:
        self._reap()
        if self._postponed.pop(key, None):
            self._unstarted.append(Result(key, None, 0, cause=cause, evidence=evidence))
        if attempt := self._attempts.get(key):
            attempt.condemn(cause, evidence, time.monotonic(), grace)
            self._look_at = -inf

    def allow(self, key: int, memory: int) -> None:
        attempt = self._attempts[key]
        attempt.given, attempt.gauge.limit = attempt.given._replace(memory=memory), memory

    def outgrown(self) -> dict[int, int]:
        """Returns what each attempt uses, if the last `collect` found one over its memory. Else nothing."""
        if not self._is_outgrown:
            return {}
        self._is_outgrown, now = False, time.monotonic()
        return {key: attempt.gauge.used for key, attempt in self._attempts.items() if now < attempt.kill_at}

    def guard(self, until: float) -> None:
        self._lease_end = until
        self._keeper.guard(until)

    def inherit(self, environment: dict[bytes, bytes]) -> None:
        self._environments.inherit(
            {os.fsdecode(name): os.fsdecode(text) for name, text in environment.items()}
        )

    def next_wake(self) -> float:
        if self._unstarted:
            return -inf
        wake = min(self._look_at, self._headroom.look_at if self._attempts else inf)
        wake = min(wake, self._retry_at) if self._postponed else wake
        return wake if self._keeper.pid else min(wake, self._keeper.restart_at)

    def collect(self) -> list[Result]:
        """Enforces limits, and returns the results of attempts of which nothing is left."""
        self._reap()
        self._scratch.drop_spares()
        self._keeper.ensure()
        if self._postponed and self._retry_at <= time.monotonic() < self._lease_end:
            for postponed in list(self._postponed.values()):
                self.start(postponed.assignment)
        results, self._unstarted = self._unstarted, []
        now = time.monotonic()
        if self._attempts and now >= self._headroom.look_at:
            self._keep_headroom(now)
        if not self._exited and now < self._look_at:
            return results
        if self._oom_kills.risen():
            self._blame_oom_kill()
        orphans = self._orphans()
        for attempt in list(self._exited):
            if signal_all(orphans.get(attempt, ()), 0):
                attempt.end(now + LINGER, attempt.grace)
                self._look_at = min(self._look_at, attempt.look_at)
            else:
                results.append(self._finish(attempt))
        if now >= self._look_at:
            self._look(orphans, now)
        return results

    def close(self) -> None:
        self._fork_servers.close()
        if self._attempts:
            sweep(self._marks, os.getpid())
            self._reap()
        self._scratch.close()
        self._keeper.dismiss()

    def _new_folder(self) -> str:
        try:
            return self._scratch.make()
        except OSError as error:
            reason = f"cannot make a folder in {self._scratch.stem.parent}: {error.strerror}"
            raise _NoFolderError(reason, NOT_RUNNABLE) from error

    def _launch(
        self, assignment: Assignment, gpus: list[str], folder: str | None
    ) -> tuple[int, dict[int, int]]:
        if assignment.command.call:
            assignment = runnable(assignment, str(self._scratch.cache))
        try:
            variables = self._environments.of(assignment, gpus if self._has_gpus else None)
        except UnicodeError as error:
            raise LaunchError(f"cannot set the environment: {error}", NOT_RUNNABLE) from error
        with self._descriptors.as_for_tasks():
            server = self._fork_servers.ready_for(assignment.command, variables)
            # Only now, since a server outlives this attempt's folder.
            env = assignment.command.env
            variables = with_temporary_folder(variables, folder or env["TMPDIR"], env)
            self._steps.mark(self._serial, variables)
            fork = partial(self._fork_servers.fork, server, self._serial, variables) if server else None
            self._marks.put_on(self._serial, variables)
            try:
                return self._launcher.launch(
                    assignment.command, variables, append=assignment.continues, fork=fork
                )
            finally:
                self._marks.take_off()

    def _reap(self) -> None:
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            if attempt := self._leaders.pop(pid, None):
                attempt.exited(status, time.monotonic())
                self._exited.append(attempt)
            elif pid == self._keeper.pid:
                self._keeper.died()
            else:
                self._fork_servers.reaped(pid, status)
            if attempt := attempt or self._holder_of(pid):
                attempt.cpu_time += usage.ru_utime + usage.ru_stime
                gauge = attempt.gauge
                gauge.peak = max(gauge.peak, self._exit_peaks.of(usage, gauge.most_file_backed))

    def _holder_of(self, pid: int) -> Attempt | None:
        return next((attempt for attempt in self._attempts.values() if pid in attempt.members), None)

    def _orphans(self) -> dict[Attempt, list[int]]:
        """Returns the roots of each attempt's processes that no longer hang from its command."""
        orphans = defaultdict(list, self._steps.processes())
        if strays := self._subreaper.candidates().difference(
            self._leaders, (self._keeper.pid, *self._fork_servers.pids)
        ):
            by_serial: dict[int | None, Attempt] = {each.serial: each for each in self._attempts.values()}
            for pid in strays:
                attempt = by_serial.get(self._marks.serial_of(pid))
                if attempt is None and self._subreaper.adopts:
                    # The tasks of an agent that is itself a task carry that agent's marks.
                    attempt = self._holder_of(pid)
                if attempt:
                    orphans[attempt].append(pid)
        return orphans

    def _look(self, orphans: dict[Attempt, list[int]], now: float) -> None:
        # Those nearly due are taken along, so that many attempts share one wake-up.
        due = [
            attempt
            for attempt in self._attempts.values()
            if attempt.look_at <= now + (CLOSE_LOOK / 2 if attempt.watched else 0)
        ]
        spent = time.thread_time()
        _list_members(due, orphans)
        for attempt in due:
            self._watch(attempt)
            self._steps.notice(attempt)
            self._enforce(attempt, now)
        cost = (time.thread_time() - spent) / max(len(due), 1) * len(self._attempts)
        for attempt in due:
            attempt.look_at = _next_look(attempt, now, cost, has_steps=self._steps.has_any(attempt))
        self._look_at = min((attempt.look_at for attempt in self._attempts.values()), default=inf)

    def _enforce(self, attempt: Attempt, now: float) -> None:
        given = attempt.given
        used = attempt.gauge.read(attempt.members) if now < attempt.kill_at else 0
        self._is_outgrown |= used > attempt.gauge.limit
        if given.time is not None and now >= attempt.deadline:
            attempt.condemn(
                Cause.TIME, f"ran past its limit of {format_duration(given.time)}", now, attempt.grace
            )
        attempt.send_due_signals(now)

    def _keep_headroom(self, now: float) -> None:
        if shortage := self._headroom.shortage(now):
            _list_members(self._attempts.values(), self._orphans())
            self._headroom.relieve(shortage, self._attempts.values(), now)
            self._look_at = min(attempt.look_at for attempt in self._attempts.values())

    def _blame_oom_kill(self) -> None:
        if any(attempt.exit_status == MEMORY_KILL_STATUS for attempt in self._exited):
            return
        key = self._oom_kills.victim({key: attempt.gauge for key, attempt in self._attempts.items()})
        if key is not None:
            self._attempts[key].lost_a_process = True

    def _watch(self, attempt: Attempt) -> None:
        if not attempt.watched:
            attempt.watched = True
            for pipe in attempt.pipes:
                self._selector.register(pipe, selectors.EVENT_READ, partial(self._read, attempt, pipe))

    def _read(self, attempt: Attempt, pipe: int) -> bool:
        """Reads once from a pipe, and says whether there may be more."""
        try:
            data = os.read(pipe, _PIPE_SIZE)
        except BlockingIOError:
            return False
        if data:
            self._wrote(attempt.key, attempt.pipes[pipe], data)
            if attempt.pipes[pipe] == 2:
                attempt.stderr_tail.add(data)
            elif attempt.pipes[pipe] == RESULT_STREAM:
                attempt.result_tail = (attempt.result_tail + data[-KB:])[-KB:]
        else:
            self._close_pipe(attempt, pipe)
        return bool(data)

    def _close_pipe(self, attempt: Attempt, pipe: int) -> None:
        if attempt.watched:
            self._selector.unregister(pipe)
        del attempt.pipes[pipe]
        os.close(pipe)

    def _finish(self, attempt: Attempt) -> Result:
        for pipe in list(attempt.pipes):
            # Bounded, because the pipe may have been passed to a process outside the tree.
            for _ in range(_LARGEST_PIPE // _PIPE_SIZE):
                if not self._read(attempt, pipe):
                    break
            if pipe in attempt.pipes:
                self._close_pipe(attempt, pipe)
        self._exited.remove(attempt)
        del self._attempts[attempt.key]
        self._free_gpus += attempt.gpus
        if attempt.folder:
            self._scratch.recycle(attempt.folder)
        return self._steps.finish(attempt, attempt.result(self._oom_kills.count))


def _list_members(attempts: Iterable[Attempt], orphans: dict[Attempt, list[int]]) -> None:
    table = ProcessTable()
    for attempt in attempts:
        leader = [attempt.pid] if attempt.exit_status is None else []
        attempt.members = table.tree([*leader, *orphans.get(attempt, ())])


def _next_look(attempt: Attempt, now: float, cost: float, *, has_steps: bool) -> float:
    """`cost` is the CPU time that a look at every attempt takes."""
    if attempt.kill_at < inf:
        return now + CLOSE_LOOK
    # Only samples measure a Slurm step: no figure comes from its exit.
    is_close = has_steps or attempt.given.memory is not None
    pause = CLOSE_LOOK if is_close else max(CLOSE_LOOK, (now - attempt.began) / 4)
    return min(now + min(max(pause, cost / SAMPLING_SHARE), LOOSE_LOOK), attempt.deadline)
