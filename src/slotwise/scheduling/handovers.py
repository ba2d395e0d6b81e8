"""Tasks that are the last that their workers have time for, so that replacements can be asked for ahead."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from slotwise.model.snapshots import Demand
from slotwise.scheduling.capacity import open_to
from slotwise.scheduling.entries import Entry
from slotwise.scheduling.fleet import Worker
from slotwise.scheduling.scheduler import Scheduler


@dataclass(slots=True)
class Handovers:
    """The work that will need a new worker by the time that one which is asked for now would be up."""

    places: int = 0
    """How many places under the limit on running tasks come free on workers too old for the next task."""
    starts_in: float = 0
    """Seconds until the last of those places comes free."""
    restarts: list[Demand] = field(default_factory=list)
    """Restartable tasks that their workers' ends are about to stop."""
    next_due: float = math.inf


def handovers(scheduler: Scheduler, now: float, leads: Mapping[str, float]) -> Handovers:
    """Finds due handovers. `leads` are the seconds, by pool, from wanting a worker to having it."""
    found, limit = Handovers(), scheduler.placement.limit
    is_limited = limit is not None and scheduler.fleet.running + len(scheduler.queues) > limit
    following = next((queue for queue in scheduler.queues if queue.pools), None) if is_limited else None
    for worker in scheduler.fleet.workers.values():
        if worker.expires is None or worker.size.time is None or worker.pool not in leads:
            continue
        for entry in worker.tasks:
            if entry.started is None or not (following or entry.request.restartable):
                continue
            end = max(now, min(worker.expires, entry.started + _expected(scheduler, entry)))
            restart = _restart(scheduler, worker, entry, end - now)
            if following and not restart:
                last_start = scheduler.placement.latest_start(worker, following)
                is_last = end > last_start
                if not is_last:  # It will be, if it overruns.
                    found.next_due = min(found.next_due, last_start)
            else:
                is_last = bool(restart)
            if is_last and now < end - leads[worker.pool]:
                found.next_due = min(found.next_due, end - leads[worker.pool])
            elif restart:
                found.restarts.append(restart)
            elif is_last:
                found.places, found.starts_in = found.places + 1, max(found.starts_in, end - now)
    return found


def _expected(scheduler: Scheduler, entry: Entry) -> float:
    """Returns the longest that a task should run. A restartable one's earlier attempts say nothing."""
    longest = None if entry.request.restartable else scheduler.run_times.longest(entry.request.kind)
    return min(longest or math.inf, (entry.given and entry.given.time) or math.inf)


def _restart(scheduler: Scheduler, worker: Worker, entry: Entry, starts_in: float) -> Demand | None:
    request, escalation = entry.request, scheduler.escalation
    if not (request.restartable and entry.given and escalation.is_cut_short(entry, entry.given)):
        return None
    pools = tuple(sorted(open_to(request, escalation.pools)))
    return Demand(worker.tasks[entry], 1, request.kind, pools, starts_in=starts_in)
