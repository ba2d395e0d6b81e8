"""Estimates how long the unfinished tasks will take, from their kinds' run times."""

import math
from collections import Counter, defaultdict
from graphlib import CycleError, TopologicalSorter

from slotwise.model.progress import TimeLeft
from slotwise.model.tasks import Progress, Request
from slotwise.scheduling.capacity import open_to
from slotwise.scheduling.scheduler import Scheduler

MOST_REQUESTS = 1000  # Past this there is no estimate, so that asking for one stays cheap.


def time_left(scheduler: Scheduler, now: float) -> TimeLeft | None:
    """Returns the longer of all the work spread over the workers, and the longest chain of kinds."""
    if not 0 < len(scheduler.due) <= MOST_REQUESTS:
        return None
    ages = defaultdict[Request, list[float]](list)
    for worker in scheduler.fleet.workers.values():
        for entry in worker.tasks:
            if entry.started is not None and entry.priority >= 1:
                ages[entry.request].append(now - entry.started)
    workers = Counter(worker.pool for worker in scheduler.fleet.workers.values())
    ready = {queue.shape.request for queue in scheduler.queues}
    spread, alone, is_partial = 0.0, defaultdict[str, float](float), False
    for request, count in scheduler.due.items():
        typical = scheduler.run_times.typical(request.kind)
        lanes = _lanes(scheduler, request, workers if request in ready else Counter())
        if typical is None or not lanes:
            is_partial = True
            continue
        # One that has outrun its kind is taken to overrun by as much again.
        rests = [abs(typical - age) for age in ages[request]]
        waiting = count - len(rests)
        work = (waiting * typical + sum(rests)) / lanes
        spread += work
        longest = max(work, math.ceil(waiting / lanes) * typical, *rests)
        alone[request.kind] = max(alone[request.kind], longest)
    return TimeLeft(max(spread, _longest_chain(scheduler, alone)), is_partial) if alone else None


def _lanes(scheduler: Scheduler, request: Request, workers: Counter[str]) -> int:
    """Returns how many such tasks run at once on `workers` or, if none will do, on the pools when full."""
    pools, need = scheduler.escalation.pools, scheduler.escalation.allocation(request, Progress(), None)
    each = {name: size.how_many(need._replace(time=None)) for name, size in open_to(request, pools).items()}
    live = sum(each.get(pool, 0) * count for pool, count in workers.items())
    lanes = live or sum(count * pools[name].max_workers for name, count in each.items())
    return min(lanes, scheduler.placement.limit or lanes)


def _longest_chain(scheduler: Scheduler, alone: dict[str, float]) -> float:
    before = defaultdict[str, set[str]](set)
    for kind, awaited in scheduler.gates.links:
        before[kind].update({awaited} - {kind})
    ends = dict(alone)
    try:
        for kind in TopologicalSorter(before).static_order():
            ends[kind] = alone.get(kind, 0) + max((ends[other] for other in before.get(kind, ())), default=0)
    except CycleError:  # Two batches have the same kinds in opposite orders.
        return sum(alone.values())
    return max(ends.values())
