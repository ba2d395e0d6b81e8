"""Why a task waits, in a sentence that names the setting that would change it."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice

from slotwise.model.plans import Outlook
from slotwise.model.status import DEPENDENCY, HELD, Wait, Waiting
from slotwise.model.units import counted, format_duration
from slotwise.scheduling.capacity import misfit
from slotwise.scheduling.entries import Entry
from slotwise.scheduling.gates import Gates
from slotwise.scheduling.placement import Placement
from slotwise.scheduling.queues import MOST_APART, Band, Cohort, Queue
from slotwise.workloads.tasks.workload import TaskWorkload

_MEASURING = "waits until the sizes of its `inputs` have been read"
_MOST_KINDS_NAMED = 3  # It stays a sentence.


def waiting(workload: TaskWorkload) -> list[Waiting]:
    """Every waiting task, in groups with one reason. Its cost does not grow with their number."""
    scheduler = workload.dispatcher.scheduler
    groups = [
        Waiting(cohort.kind, count, wait, reason)
        for cohort in scheduler.queues.cohorts()
        for count, wait, reason in _stretches(workload, cohort)
        if count > 0
    ]
    assigned = [entry for worker in scheduler.fleet.workers.values() for entry in worker.tasks]
    held = scheduler.held - sum(entry.priority < 1 for entry in assigned)
    tasks = scheduler.tasks
    delayed = len(
        {
            id
            for due, id in scheduler.delayed
            if id in tasks and tasks[id].not_before == due and tasks[id].priority >= 1
        }
    )
    measuring = sum(entry.priority >= 1 for entry in workload.dispatcher.measuring)
    blocked = len(tasks) - len(scheduler.queues) - len(assigned) - held - delayed - measuring
    unstarted = sum(entry.started is None for entry in assigned)
    named = list(islice(_dependencies(scheduler.gates), MOST_APART))
    rest = [
        Waiting("", unstarted, Wait.ROOM, "assigned, and about to start"),
        Waiting("", delayed, Wait.DELAY, "waits out the delay before a retry"),
        Waiting("", measuring, Wait.DELAY, _MEASURING),
        *named,
        Waiting("", blocked - sum(group.count for group in named), Wait.DEPENDENCY, DEPENDENCY),
        Waiting("", held, Wait.HELD, HELD),
    ]
    return groups + [group for group in rest if group.count > 0]


def why_waiting(workload: TaskWorkload, entries: Iterable[Entry]) -> dict[int, tuple[str, int]]:
    """By id, the reason and how many like it are ahead. The store has that of one that awaits others."""
    queues = workload.dispatcher.scheduler.queues
    cohorts = {cohort.key: cohort for cohort in queues.cohorts()}
    found, queued = {}, defaultdict[Queue | Band, list[Entry]](list)
    for entry in entries:
        if (queue := queues.of(entry)) and not entry.cancelled:
            queued[queue if queue in cohorts else queue.band].append(entry)
        else:
            found[entry.id] = _why_in_no_queue(workload, entry), 0
    for key, own in queued.items():
        members = [key] if isinstance(key, Queue) else [queue for queue in key.queues if queue not in cohorts]
        ranks = sorted(entry.rank for queue in members for entry in queue.entries.values())
        stretches = [(max(0, count), reason) for count, _, reason in _stretches(workload, cohorts[key])]
        ends = list(accumulate(count for count, _ in stretches))
        for entry in own:
            ahead = bisect_left(ranks, entry.rank)
            found[entry.id] = stretches[bisect_right(ends, ahead)][1], ahead
    return found


def _why_in_no_queue(workload: TaskWorkload, entry: Entry) -> str:
    if entry.cancelled:
        return "is being cancelled"
    if entry.worker:
        return f"assigned to {entry.worker}, and about to start"
    if entry.priority < 1:
        return HELD
    if entry in workload.dispatcher.measuring:
        return _MEASURING
    delay = entry.not_before - workload.dispatcher.clock.time()
    return "" if entry.blockers else f"will be retried in {format_duration(max(0, delay))}"


def _dependencies(gates: Gates) -> Iterator[Waiting]:
    awaited = defaultdict[str, list[str]](list)
    for kind, other in gates.links:
        awaited[kind].append(f'"{other}"')
    for kind, count in gates.blocked.items():
        names, more = ", ".join(awaited[kind][:_MOST_KINDS_NAMED]), len(awaited[kind]) - _MOST_KINDS_NAMED
        if more > 0:
            names += f" and {counted(more, 'more kind')}"
        yield Waiting(kind, count, Wait.DEPENDENCY, f"{DEPENDENCY}: {names}" if names else DEPENDENCY)


def _stretches(workload: TaskWorkload, cohort: Cohort) -> Iterator[tuple[int, Wait, str]]:
    """The cohort from its head, as runs of tasks that wait for one reason."""
    dispatcher = workload.dispatcher
    scheduler, queue, left = dispatcher.scheduler, cohort.sample, cohort.tasks
    placement = scheduler.placement
    if not queue.pools:
        reason = misfit(queue.shape.request, queue.need, scheduler.escalation.pools)
        yield left, Wait.NO_POOL, reason.replace("\n", " ")
        return
    if dispatcher.stood_down:
        yield left, Wait.LIMIT, f"no task starts here, because {dispatcher.stood_down}"
        return
    if dispatcher.paused or dispatcher.store.problem:
        reason = dispatcher.store.problem or "no task starts until earlier ones have been stopped"
        yield left, Wait.LIMIT, reason
        return
    allowed = placement.allowance(queue, left)
    outlook = workload.outlooks.get(cohort.key, Outlook())
    booting = min(allowed, outlook.booting)
    yield booting, Wait.BOOTING, f'waits for a booting worker of pool "{outlook.pool}"'
    supervisor = queue.shape.request.supervisor
    if supervisor and not outlook.obstacle and placement.supervisors.placed:
        reason = "would take the last room that a supervisor's task could have; raise `max_workers`"
        yield allowed - booting, Wait.SUPERVISOR_CAP, reason
    else:
        size = f"{cohort.need}" if cohort.is_queue else f"about {cohort.need}"
        room = f"waits for room ({size}{', on a worker of its own' if queue.shape.alone else ''})"
        if placement.reservation and placement.reservation.entry is queue.head:
            room += f", and {placement.reservation.worker.id} is reserved for the first"
        yield allowed - booting, Wait.ROOM, room + (f"; {outlook.obstacle}" if outlook.obstacle else "")
    yield left - allowed, *_why_no_more(placement, supervisor, allowed)


def _why_no_more(placement: Placement, supervisor: bool, allowed: int) -> tuple[Wait, str]:
    """Why only so many of a cohort may start, whatever room there is."""
    limit = placement.limit
    is_under_limit = limit is None or placement.fleet.running + allowed < limit
    if supervisor and (is_under_limit or placement.supervisors.placed):
        return Wait.SUPERVISOR_CAP, "supervisors hold their share; see `scheduler.supervisor_fraction`"
    if limit == placement.throttle.limit:
        reason = f"overload has cut the limit on running tasks to {limit}; it rises after a quiet minute"
        return Wait.LIMIT, reason
    return Wait.LIMIT, f"at most {limit} may run at a time (-j, or `scheduler.max_running`)"
