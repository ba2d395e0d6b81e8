"""Finding the processes that tasks start with srun, which are children of Slurm's daemon and not of the task.

They inherit nothing from the task but its variables, so they are found by one of those. That takes a search
of all processes, which is made only for an attempt in which an srun has been seen.
"""

import os
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf

import psutil
from msgspec.structs import replace

from slotwise.agent.attempt import Attempt
from slotwise.agent.marks import Marks
from slotwise.agent.trees import ProcessTable
from slotwise.model.messages import Result

_MARK = "SLURM_SLOTWISE_MARK"  # srun passes on the variables named SLURM_*, even with --export=NONE.
_SEARCH_SHARE = 0.05
"""The part of one CPU that searches may take while a step is expected."""
_SEARCH_PAUSE = 1.0  # Seconds between other searches, which find what has left its step's tree.

_Rank = tuple[str, str]
"""A step's id, and the number of one of its parallel processes."""


@dataclass(slots=True)
class _Steps:
    """What is known of one attempt's steps."""

    sruns: set[int] = field(default_factory=set)
    """One for each step, ended ones too."""
    helpers: set[int] = field(default_factory=set)
    """The helper processes. Each srun forks one, which has the same name."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The number of ranks in each step that was found."""
    processes: dict[psutil.Process, _Rank] = field(default_factory=dict)
    cpu_times: dict[_Rank, float] = field(default_factory=dict)
    """The CPU time of each rank that was found."""

    @property
    def are_all_found(self) -> bool:
        return len(self.sizes) >= len(self.sruns) and len(self.cpu_times) >= sum(self.sizes.values())

    def sample(self) -> None:
        """Forgets the processes that have ended, and notes the CPU time of the others."""
        living, totals = {}, defaultdict[_Rank, float](float)
        for process, rank in self.processes.items():
            with suppress(psutil.Error):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    living[process] = rank
        for rank in set(living.values()):
            for pid in ProcessTable().tree(process.pid for process in living if living[process] == rank):
                with suppress(psutil.Error):
                    # User and system time, its own and that of the children that it has waited for.
                    totals[rank] += sum(psutil.Process(pid).cpu_times()[:4])
        self.processes = living
        self.cpu_times |= {rank: max(total, self.cpu_times[rank]) for rank, total in totals.items()}


class SlurmSteps:
    def __init__(self, marks: Marks) -> None:
        self._marks = marks
        self._job = ""
        self._steps: dict[Attempt, _Steps] = {}
        self._searched, self._search_cost = -inf, 0.0

    def mark(self, serial: int, variables: dict[bytes, bytes]) -> None:
        if job := variables.get(b"SLURM_JOB_ID"):
            self._job = os.fsdecode(job)
            variables[_MARK.encode()] = self._mark_of(serial).encode()

    def notice(self, attempt: Attempt) -> None:
        """Looks for srun among the attempt's processes, and samples the steps that it has."""
        if self._job and (sruns := set(filter(_is_srun, attempt.members))):
            steps = self._steps.setdefault(attempt, _Steps())
            for pid in sruns - steps.helpers:
                steps.helpers |= ProcessTable().tree([pid]) - {pid}
            steps.sruns = (steps.sruns | sruns) - steps.helpers
        if attempt in self._steps:
            self._steps[attempt].sample()

    def has_any(self, attempt: Attempt) -> bool:
        return attempt in self._steps

    def processes(self) -> dict[Attempt, list[int]]:
        if self._steps and self._is_search_due():
            self._search()
        return {
            attempt: [process.pid for process in steps.processes if process.is_running()]
            for attempt, steps in self._steps.items()
        }

    def finish(self, attempt: Attempt, result: Result) -> Result:
        """Adds the steps' CPU time to the result. If a step was missed, the peak is too low to report."""
        if (steps := self._steps.pop(attempt, None)) is None:
            return result
        return replace(
            result,
            cpu_time=attempt.cpu_time + sum(steps.cpu_times.values()),
            peak_memory=result.peak_memory if steps.are_all_found else None,
        )

    def _mark_of(self, serial: int) -> str:
        return f"{self._marks.owner}.{serial}"

    def _is_search_due(self) -> bool:
        # An attempt must not be reported as ended while something of it runs.
        if any(attempt.exit_status is not None for attempt in self._steps):
            return True
        is_expected = any(
            not steps.are_all_found and steps.sruns & attempt.members
            for attempt, steps in self._steps.items()
        )
        pause = self._search_cost / _SEARCH_SHARE
        return time.monotonic() >= self._searched + (pause if is_expected else max(pause, _SEARCH_PAUSE))

    def _search(self) -> None:
        began = time.thread_time()
        by_mark = {self._mark_of(attempt.serial): attempt for attempt in self._steps}
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError, KeyError, ValueError):
                variables = (process := psutil.Process(pid)).environ()
                attempt, step = by_mark[variables[_MARK]], variables["SLURM_STEP_ID"]
                # A job that the task has submitted inherits the mark too, and may outlive the task.
                if variables["SLURM_JOB_ID"] == self._job:
                    steps, rank = self._steps[attempt], (step, variables["SLURM_PROCID"])
                    steps.sizes[step] = int(variables["SLURM_STEP_NUM_TASKS"])
                    steps.processes[process] = rank
                    steps.cpu_times.setdefault(rank, 0)
                    if self._marks.are_limits:
                        # The keeper then ends it if the agent cannot.
                        self._marks.put_on_process(pid, attempt.serial)
        self._searched, self._search_cost = time.monotonic(), time.thread_time() - began


def _is_srun(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/comm", "rb", buffering=0) as file:  # noqa: PTH123 (each sample comes here)
            return file.read() == b"srun\n"
    except OSError:
        return False
