"""One running attempt: what is known of its processes, and the result that follows from it."""

import os
import signal
from dataclasses import dataclass, field
from math import inf

from slotwise.agent.memory import Gauge
from slotwise.agent.stderr_tail import StderrTail
from slotwise.agent.trees import signal_all
from slotwise.model.calls import exception_named_in
from slotwise.model.messages import Result
from slotwise.model.resources import Resources
from slotwise.model.tasks import MEMORY_KILL_STATUS, TIME_KILL_STATUS, Cause

_KILL_STATUS = {Cause.MEMORY: MEMORY_KILL_STATUS, Cause.TIME: TIME_KILL_STATUS}


@dataclass(slots=True, eq=False)
class Attempt:
    key: int
    serial: int
    """The number in its processes' marks."""
    given: Resources
    pid: int
    pipes: dict[int, int]
    """The pipes that are still open, each with its stream's number."""
    gpus: list[str]
    gauge: Gauge
    began: float
    look_at: float
    oom_kills_before: int
    grace: float
    stderr_tail: StderrTail
    folder: str | None
    """The attempt's temporary folder, or None if its `env` names one."""

    watched: bool = False
    """The attempt's pipes are registered with the selector."""
    members: set[int] = field(default_factory=set)
    term_at: float = inf
    kill_at: float = inf

    exit_status: int | None = None
    """The exit status of the command itself. What it started may still run."""
    run_time: float = 0
    cpu_time: float = 0
    cause: Cause | None = None
    evidence: str = ""
    result_tail: bytes = b""
    """The end of what a call gave back."""
    lost_a_process: bool = False
    """The kernel's out-of-memory killer took one of the attempt's processes."""

    @property
    def deadline(self) -> float:
        """Returns when the attempt runs out of time, or infinity if it is already ending."""
        return inf if self.given.time is None or self.kill_at < inf else self.began + self.given.time

    def exited(self, wait_status: int, now: float) -> None:
        code = os.waitstatus_to_exitcode(wait_status)
        self.exit_status = code if code >= 0 else 128 - code
        self.run_time = now - self.began

    def condemn(self, cause: Cause, evidence: str, now: float, grace: float) -> None:
        if self.exit_status is None and self.cause is None:
            self.cause, self.evidence = cause, evidence
        self.end(now, grace)

    def end(self, term_at: float, grace: float) -> None:
        """Schedules SIGTERM for `term_at`, and SIGKILL after `grace`. A second call only hastens that."""
        if self.kill_at == inf:
            self.term_at = term_at
        self.kill_at = min(self.kill_at, term_at + grace)
        self.look_at = min(self.look_at, term_at)

    def send_due_signals(self, now: float) -> None:
        if now >= self.kill_at:
            # The group takes with it what was forked since the members were listed.
            signal_all(
                [-self.pid, *self.members] if self.exit_status is None else self.members, signal.SIGKILL
            )
        elif now >= self.term_at:
            self.term_at = inf
            # The shell comes first: a strict one that saw its child die would exit without running its trap.
            signal_all(sorted(self.members, key=lambda pid: pid != self.pid), signal.SIGTERM)
            signal_all(self.members, signal.SIGCONT)

    def result(self, oom_kills: int) -> Result:
        cause, evidence = self.cause, self.evidence
        killed = self.exit_status == MEMORY_KILL_STATUS and oom_kills > self.oom_kills_before
        if cause is None and (killed or self.lost_a_process):
            cause = Cause.MEMORY
            evidence = (
                "the kernel killed one of its processes for lack of memory (the cgroup's oom_kill count rose "
                f"from {self.oom_kills_before} to {oom_kills}); the command exited with {self.exit_status}"
            )
        status = _KILL_STATUS.get(cause, self.exit_status) if cause else self.exit_status
        return Result(
            self.key,
            status,
            self.run_time,
            self.gauge.peak or None,
            self.cpu_time,
            cause,
            evidence,
            memory_line=self.stderr_tail.memory_line() if status and cause is None else "",
            raised=exception_named_in(self.result_tail) if self.exit_status == 1 else "",
        )
