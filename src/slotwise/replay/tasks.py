"""A log's jobs as tasks for the pools at hand, and when each arrives."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from slotwise.model.errors import InputError
from slotwise.model.resources import CPU
from slotwise.model.tasks import Growth, Request
from slotwise.replay.logs import Log, LoggedJob
from slotwise.scheduling.capacity import Pools, open_to
from slotwise.scheduling.entries import FRESH
from slotwise.store.allocation import Allocate

MOST_TASKS = 5_000_000  # They are held in memory.
_AFTER_LEFT_OUT = "comes after a task that was left out"


@dataclass(slots=True, eq=False)
class ReplayedTask:
    """The controller is told `request` and the input's size. Only the virtual workers know the rest."""

    job: "ReplayedJob"
    request: Request
    millicpus: int
    peak: int | None
    waiting_since: float = 0
    waited: float = 0
    ended: float | None = None
    """When it succeeded."""
    was_cut_off: bool = False
    """Its last attempt, by its worker's end."""


@dataclass(slots=True, eq=False)
class ReplayedJob:
    logged: LoggedJob
    blockers: int
    """Parents that have not succeeded."""
    tasks: list[ReplayedTask] = field(default_factory=list)
    children: list["ReplayedJob"] = field(default_factory=list)
    unfinished: int = 0
    left_out: bool = False


class ReplayedJobs:
    def __init__(self, log: Log, pools: Pools, allocate: Allocate) -> None:
        self.left_out = Counter(log.left_out)
        self.all = [ReplayedJob(logged, len(logged.parents)) for logged in log.jobs]
        self._pools, self._allocate = pools, allocate
        sizes = open_to(Request(""), pools).values()
        if log.jobs and not sizes:
            raise InputError("no pool has `max_workers` above 0, so nothing would run. Raise it.")
        self.widest = max((size.millicpus for size in sizes), default=CPU)
        self._most_gpus = max((size.gpus for size in sizes), default=0)
        self._counts_memory = any(size.memory is not None for size in sizes)
        if sum(job.cpus for job in log.jobs) * CPU / self.widest > MOST_TASKS:
            raise InputError(
                f"on workers of this size the log makes more than {MOST_TASKS:,} tasks. "
                "Raise the pool's `cpus`, or replay a part with --limit."
            )
        for job in self.all:
            job.tasks = list(self._split(job))
            job.unfinished = len(job.tasks)
            for parent in job.logged.parents:
                self.all[parent].children.append(job)
        self.unfinished = sum(job.unfinished for job in self.all)
        for job in self.all:
            if not job.left_out and (reason := self._misfit(job.tasks[0].request)):
                job.left_out = True
                for task in job.tasks:
                    self.leave_out(task, reason)

    def succeeded(self, task: ReplayedTask, now: float) -> list[ReplayedJob]:
        """The jobs that waited only for this task."""
        task.ended = now
        self.unfinished -= 1
        task.job.unfinished -= 1
        if task.job.unfinished:
            return []
        for child in task.job.children:
            child.blockers -= 1
        return [child for child in task.job.children if not child.blockers and not child.left_out]

    def leave_out(self, task: ReplayedTask, reason: str) -> None:
        """With all that comes after it."""
        self.left_out[reason] += 1
        self.unfinished -= 1
        doomed = list(task.job.children)
        while doomed:
            if not (job := doomed.pop()).left_out:
                job.left_out = True
                self.left_out[_AFTER_LEFT_OUT] += len(job.tasks)
                self.unfinished -= len(job.tasks)
                doomed += job.children

    def _split(self, job: ReplayedJob) -> Iterator[ReplayedTask]:
        """Whole workers, and one task for the rest. Memory and GPUs are shared out with the CPUs."""
        logged = job.logged
        width = max(1, round(logged.cpus * CPU))
        whole, rest = divmod(width, self.widest)
        parts = [(self.widest, whole), (rest, int(rest > 0))]
        if logged.gpus > self._most_gpus > 0:
            pieces = max(whole + (rest > 0), -(-logged.gpus // self._most_gpus))
            parts = [(-(-width // pieces), pieces)]
        for millicpus, count in parts:
            memory, peak = (
                max(1, amount * millicpus // width) if amount and self._counts_memory else None
                for amount in (logged.memory, logged.need)
            )
            request = Request(
                logged.kind,
                Growth((millicpus,)),
                # The job did end, so one that runs out of memory here is retried with twice as much.
                Growth((memory,), times=2) if memory else None,
                time=Growth((logged.time,)) if logged.time else None,
                gpus=min(-(-logged.gpus * millicpus // width), self._most_gpus or logged.gpus),
            )
            yield from (ReplayedTask(job, request, millicpus, peak) for _ in range(count))

    def _misfit(self, request: Request) -> str:
        need = self._allocate(request, FRESH, None)
        sizes = open_to(request, self._pools).values()
        if any(size.holds(need) for size in sizes):
            return ""
        if any(size.holds(need._replace(time=None)) for size in sizes):
            return "asks for more time than a worker's `lifetime` allows"
        if any(size.holds(need._replace(time=None, gpus=0)) for size in sizes):
            return "asks for GPUs, and no pool that fits it has them"
        return "asks for more memory than any worker with its CPUs has"
