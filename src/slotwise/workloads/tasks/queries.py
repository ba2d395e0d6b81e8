"""Answers questions about the unfinished tasks. It changes nothing, and takes the store's lock itself."""

from collections.abc import Iterable
from dataclasses import replace

from slotwise.model.progress import TimeLeft
from slotwise.model.reasons import Reasons
from slotwise.model.resources import Resources
from slotwise.model.status import ServiceStatus, Waiting
from slotwise.model.tasks import Progress, Request, Submission
from slotwise.scheduling.capacity import Pools
from slotwise.scheduling.time_left import time_left
from slotwise.store.batches import tally
from slotwise.workloads.tasks.agents import Agents
from slotwise.workloads.tasks.dispatcher import Dispatcher
from slotwise.workloads.tasks.intake import check_fit
from slotwise.workloads.tasks.waits import waiting, why_waiting


class Queries:
    """The properties and `is_current` take no lock, so the event loop may use them."""

    def __init__(self, dispatcher: Dispatcher, agents: Agents) -> None:
        self._dispatcher, self._agents = dispatcher, agents
        self._scheduler, self._lock = dispatcher.scheduler, dispatcher.store.lock

    @property
    def unfinished(self) -> int:
        return len(self._scheduler.tasks)

    @property
    def running(self) -> int:
        return self._scheduler.fleet.running

    @property
    def pools(self) -> Pools:
        """Returns what each task pool could hold."""
        return self._scheduler.escalation.pools

    @property
    def last_ending(self) -> int:
        """Returns a number that rises when a task's end has been committed."""
        return self._dispatcher.last_ending

    def is_current(self, task: int, attempt: int) -> bool:
        """Returns whether that attempt has a worker, and no later one has begun."""
        entry = self._scheduler.tasks.get(task)
        return bool(entry and entry.worker and entry.attempts <= attempt)

    def running_ids(self) -> list[int]:
        with self._lock:
            workers = self._scheduler.fleet.workers.values()
            return [entry.id for worker in workers for entry in worker.tasks if entry.started is not None]

    def add_to(self, status: ServiceStatus) -> ServiceStatus:
        with self._lock:
            dispatcher, placement = self._dispatcher, self._scheduler.placement
            return replace(
                status,
                tasks=tally(dispatcher.store),
                waiting=tuple(self.waiting()),
                limit=placement.limit,
                warnings=(*status.warnings, *self._agents.warnings(), *dispatcher.disk.warnings()),
                problem=dispatcher.store.problem or dispatcher.unreadable,
                last_overload=placement.throttle.last_overload,
                escalations={each: dispatcher.escalations[each] for each in ("memory", "time", "cpus")},
            )

    def waiting(self) -> list[Waiting]:
        with self._lock:
            return waiting(self._dispatcher)

    def why(self, tasks: Iterable[int]) -> dict[int, tuple[Reasons, int]]:
        """Returns, for each task that has not started, why not and how many like it are ahead."""
        return why_waiting(self._dispatcher, tasks)

    def time_left(self) -> TimeLeft | None:
        with self._lock:
            return time_left(self._scheduler, self._dispatcher.clock.time())

    def allocation(self, request: Request, progress: Progress, input_size: int | None) -> Resources:
        """Returns what such a task would be given now."""
        with self._lock:
            return self._scheduler.escalation.allocation(request, progress, input_size)

    def check_fit(self, submission: Submission) -> None:
        """Raise InputError if no pool can ever hold one of its tasks."""
        with self._lock:
            check_fit(submission, self._scheduler.escalation)
