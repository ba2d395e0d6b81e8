"""All that the rest of slotwise can ask of the task side."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from slotwise.config.settings import Settings
from slotwise.model.clock import Clock
from slotwise.model.jobs import Ending
from slotwise.model.messages import Greeting, Hello, Report
from slotwise.model.progress import TimeLeft
from slotwise.model.resources import Resources
from slotwise.model.status import ServiceStatus, Waiting
from slotwise.model.tasks import Progress, Request, Submission
from slotwise.scheduling.capacity import Pools
from slotwise.scheduling.time_left import time_left
from slotwise.store.batches import tally
from slotwise.store.database import Store
from slotwise.store.roster import Roster
from slotwise.workloads.tasks.agents import Agents
from slotwise.workloads.tasks.dispatcher import Dispatcher
from slotwise.workloads.tasks.file_run import FileRun
from slotwise.workloads.tasks.inputs import measure_inputs
from slotwise.workloads.tasks.intake import Intake, check_fit
from slotwise.workloads.tasks.reasons import waiting, why_waiting
from slotwise.workloads.tasks.resume import Resumption
from slotwise.workloads.tasks.retry import Retrier
from slotwise.workloads.tasks.sessions import Link, Session
from slotwise.workloads.tasks.workload import TaskWorkload


class Tasks:
    """Any thread may call any method, and needs no lock."""

    def __init__(self, store: Store, roster: Roster, clock: Clock, folder: Path) -> None:
        self._store, self._lock = store, store.lock
        self._dispatcher = dispatcher = Dispatcher(store, roster, clock, folder)
        # Held while tasks that have files are taken in or retried, so that each finds those before it.
        claiming = threading.Lock()
        self._scheduler, self._agents = dispatcher.scheduler, Agents(dispatcher)
        intake = Intake(dispatcher, claiming)
        self.hooks = dispatcher.hooks
        self.workload = TaskWorkload(dispatcher, self._agents)
        """For the controller's tick."""
        self.submit, self.cancel, self.prioritise = intake.submit, intake.cancel, intake.prioritise
        self.objects, self.add_object = dispatcher.objects, intake.add_object
        self.withdraw, self.retry = intake.withdraw, Retrier(dispatcher, claiming).retry

    # The controller's life.

    def configure(self, settings: Settings, real_sizes: Mapping[str, Resources]) -> None:
        with self._lock:
            self.workload.configure(settings, real_sizes)

    def restore(self) -> None:
        """Take up the tasks and workers that the store holds."""
        with self._lock:
            self._dispatcher.restore()
            self._dispatcher.flush()

    def flush(self) -> None:
        """Place what can be placed, commit all that has happened, and then send the orders."""
        with self._lock:
            self._dispatcher.flush()

    def upkeep(self) -> None:
        """Give up silent agents, and start the retries that are due."""
        with self._lock:
            self._agents.expire_leases()
            self._dispatcher.flush()

    def measure_inputs(self) -> None:
        """Of the tasks that wait only for that. Blocks on the file system."""
        measure_inputs(self._dispatcher)

    def overloaded(self) -> None:
        """A provider has more calls than it can take, so fewer tasks run for a while."""
        with self._lock:
            self._scheduler.overloaded(self._dispatcher.clock.time())

    def pause(self, is_paused: bool) -> None:
        """While it is paused, no task starts and none asks for a worker."""
        with self._lock:
            self._dispatcher.paused = is_paused

    def close(self) -> None:
        with self._lock:
            self._dispatcher.save_learned()
            self.objects.hurry()
            self.objects.sweep()

    def stand_down(self, why: str) -> None:
        """Leave the tasks and the agents to another controller."""
        with self._lock:
            self._agents.stand_down(why)

    @property
    def stood_down(self) -> str:
        return self._dispatcher.stood_down

    def begin_run(
        self,
        submission: Submission,
        file: str,
        resumed: Resumption | None,
        settings: Settings,
        *,
        is_probe: bool = False,
    ) -> FileRun:
        """Before `restore`."""
        return FileRun(self._dispatcher, self._agents, submission, file, resumed, settings, is_probe)

    # Agents. What they bring takes effect at the next `flush`.

    def greet(self, hello: Hello, link: Link) -> tuple[Session | None, Greeting | None]:
        """With no greeting, the agent is cut off, and so dials again until it finds its controller."""
        with self._lock:
            return (None, None) if self.stood_down else self._agents.greet(hello, link)

    def receive(self, session: Session, report: Report) -> None:
        with self._lock:
            self._agents.receive(session, report)

    def disconnected(self, session: Session, link: Link) -> None:
        with self._lock:
            self._agents.disconnected(session, link)

    def lose(self, session: Session, why: str, ending: Ending) -> None:
        with self._lock:
            self._agents.lose(session, why, ending)

    def pools_of_agents(self) -> dict[str, str]:
        """Each task worker's pool."""
        with self._lock:
            return {id: session.member.pool for id, session in self._dispatcher.sessions.items()}

    def close_worker(self, worker: str) -> None:
        with self._lock:
            self.workload.close_worker(worker)

    def dismiss_agents(self) -> None:
        with self._lock:
            for session in list(self._dispatcher.sessions.values()):
                self._agents.dismiss(session, "released")

    # Questions.

    @property
    def unfinished(self) -> int:
        return len(self._scheduler.tasks)

    @property
    def running(self) -> int:
        return self._scheduler.fleet.running

    def running_ids(self) -> list[int]:
        with self._lock:
            workers = self._scheduler.fleet.workers.values()
            return [entry.id for worker in workers for entry in worker.tasks if entry.started is not None]

    @property
    def pools(self) -> Pools:
        """What each task pool could hold."""
        return self._scheduler.escalation.pools

    def add_to(self, status: ServiceStatus) -> ServiceStatus:
        with self._lock:
            placement, escalations = self._scheduler.placement, self._dispatcher.escalations
            return replace(
                status,
                tasks=tally(self._store),
                waiting=tuple(self.waiting()),
                limit=placement.limit,
                warnings=(*status.warnings, *self._agents.warnings(), *self._dispatcher.disk.warnings()),
                problem=self._store.problem or self._dispatcher.unreadable,
                last_overload=placement.throttle.last_overload,
                escalations={resource: escalations[resource] for resource in ("memory", "time", "cpus")},
            )

    def waiting(self) -> list[Waiting]:
        with self._lock:
            return waiting(self.workload)

    def why(self, tasks: Iterable[int]) -> dict[int, tuple[str, int]]:
        """For each that waits for room: why, and how many like it are ahead."""
        with self._lock:
            entries = map(self._scheduler.tasks.get, tasks)
            return why_waiting(self.workload, (each for each in entries if each and each.started is None))

    def time_left(self) -> TimeLeft | None:
        with self._lock:
            return time_left(self._scheduler, self._dispatcher.clock.time())

    @property
    def last_ending(self) -> int:
        """It rises when a task's end has been committed."""
        return self._dispatcher.last_ending

    def allocation(self, request: Request, progress: Progress, input_size: int | None) -> Resources:
        """What such a task would be given now."""
        with self._lock:
            return self._scheduler.escalation.allocation(request, progress, input_size)

    def check_fit(self, submission: Submission) -> None:
        """Raise InputError if no pool can ever hold one of its tasks."""
        with self._lock:
            check_fit(submission, self._scheduler.escalation)

    def is_current(self, task: int, attempt: int) -> bool:
        """Whether that attempt has a worker, and no later one has begun."""
        entry = self._scheduler.tasks.get(task)
        return bool(entry and entry.worker and entry.attempts <= attempt)

    # For `plan` and replays, which have no real agents.

    def assume_live(self, overload_limit: int | None) -> None:
        """Take the agents to be connected, as they are to the running service, and its limit to hold."""
        with self._lock:
            self._scheduler.placement.throttle.limit = overload_limit
            for id, session in self._dispatcher.sessions.items():
                self._scheduler.set_open(id, session.member.closed is None)

    def give_up_waiting(self) -> None:
        """Cancel all that waits for a worker, with what stood in its way as the reason."""
        with self._lock:
            for queue in list(self._scheduler.queues):
                outlook = self.workload.outlooks.get(queue) or self.workload.outlooks.get(queue.band)
                obstacle = f" ({outlook.obstacle})" if outlook and outlook.obstacle else ""
                self._dispatcher.cancel(list(queue.entries.values()), f"no worker ever came for it{obstacle}")
            self._dispatcher.flush()
