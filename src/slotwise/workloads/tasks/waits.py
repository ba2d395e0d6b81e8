"""Finds why tasks wait."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice

from slotwise.model.plans import Outlook
from slotwise.model.reasons import Reason, Reasons, Why, codes, in_words
from slotwise.model.status import Wait, Waiting
from slotwise.model.units import counted
from slotwise.scheduling.capacity import misfit
from slotwise.scheduling.entries import Entry
from slotwise.scheduling.gates import Gates
from slotwise.scheduling.placement import Placement
from slotwise.scheduling.queues import MOST_APART, Group, Queue, SimilarQueues
from slotwise.workloads.tasks.dispatcher import Dispatcher

_MOST_KINDS_NAMED = 3  # It stays a sentence.
_WAITS = {
    Why.HELD: Wait.HELD,
    Why.DEPENDENCY: Wait.DEPENDENCY,
    Why.BOOTING: Wait.BOOTING,
    Why.NO_POOL: Wait.NO_POOL,
    **dict.fromkeys((Why.DELAYED, Why.MEASURING), Wait.DELAY),
    **dict.fromkeys((Why.ASSIGNED, Why.NO_ROOM, Why.RESERVED), Wait.ROOM),
    **dict.fromkeys((Why.LAST_ROOM, Why.SUPERVISOR_SHARE), Wait.SUPERVISOR_CAP),
    **dict.fromkeys((Why.NOT_HERE, Why.STORE_STUCK, Why.PAUSED, Why.OVERLOAD, Why.MAX_RUNNING), Wait.LIMIT),
}


def waiting(dispatcher: Dispatcher) -> list[Waiting]:
    """Returns every waiting task, in groups with one reason. Its cost does not grow with their number."""
    scheduler, tasks = dispatcher.scheduler, dispatcher.scheduler.tasks
    counts = [
        (group.kind, count, reasons)
        for group in scheduler.queues.groups()
        for count, reasons in _stretches(dispatcher, group)
    ]
    assigned = [entry for worker in scheduler.fleet.workers.values() for entry in worker.tasks]
    held = scheduler.held - sum(entry.priority < 1 for entry in assigned)
    delayed = len(
        {
            id
            for due, id in scheduler.delayed
            if id in tasks and tasks[id].not_before == due and tasks[id].priority >= 1
        }
    )
    measuring = sum(entry.priority >= 1 for entry in dispatcher.measuring)
    blocked = len(tasks) - len(scheduler.queues) - len(assigned) - held - delayed - measuring
    named = list(islice(_dependencies(scheduler.gates), MOST_APART))
    counts += [
        ("", sum(entry.started is None for entry in assigned), (Why.ASSIGNED(),)),
        ("", delayed, (Why.DELAYED(),)),
        ("", measuring, (Why.MEASURING(),)),
        *named,
        ("", blocked - sum(count for _, count, _ in named), (Why.DEPENDENCY(which=""),)),
        ("", held, (Why.HELD(),)),
    ]
    return [
        Waiting(kind, count, _WAITS[reasons[0].why], in_words(reasons), codes(reasons))
        for kind, count, reasons in counts
        if count > 0
    ]


def why_waiting(dispatcher: Dispatcher, tasks: Iterable[int]) -> dict[int, tuple[Reasons, int]]:
    """Returns, by id, the reasons and how many like it are ahead. It takes the store's lock itself."""
    scheduler, queues = dispatcher.scheduler, dispatcher.scheduler.queues
    found, queued = dict[int, tuple[Reasons, int]](), defaultdict[Queue | SimilarQueues, list[Entry]](list)
    copies = []
    with dispatcher.store.lock:
        groups = {group.key: group for group in queues.groups()}
        for entry in filter(None, map(scheduler.tasks.get, tasks)):
            if (queue := queues.of(entry)) and not entry.cancelled:
                queued[queue if queue in groups else queue.similar].append(entry)
            elif entry.started is None:
                found[entry.id] = (_why_in_no_queue(dispatcher, entry),), 0
        for key, own in queued.items():
            members = [key] if isinstance(key, Queue) else [each for each in key.queues if each not in groups]
            entries = [list(queue.entries.values()) for queue in members]
            copies.append((own, entries, list(_stretches(dispatcher, groups[key]))))
    # A queue may hold a million tasks, so it is sorted with no lock held.
    for own, entries, stretches in copies:
        ranks = sorted(entry.rank for queue_entries in entries for entry in queue_entries)
        ends = list(accumulate(max(0, count) for count, _ in stretches[:-1]))
        for entry in own:
            ahead = bisect_left(ranks, entry.rank)
            found[entry.id] = stretches[bisect_right(ends, ahead)][1], ahead
    return found


def _why_in_no_queue(dispatcher: Dispatcher, entry: Entry) -> Reason:
    if entry.cancelled:
        return Why.CANCELLING()
    if entry.worker:
        return Why.ASSIGNED_TO(worker=entry.worker)
    if entry.priority < 1:
        return Why.HELD()
    if entry in dispatcher.measuring:
        return Why.MEASURING()
    if entry.blockers:
        return Why.STARTING()
    return Why.RETRY_IN(seconds=max(0, entry.not_before - dispatcher.clock.time()))


def _dependencies(gates: Gates) -> Iterator[tuple[str, int, Reasons]]:
    awaited = defaultdict[str, list[str]](list)
    for kind, other in gates.links:
        awaited[kind].append(f'"{other}"')
    for kind, count in gates.blocked.items():
        names, more = ", ".join(awaited[kind][:_MOST_KINDS_NAMED]), len(awaited[kind]) - _MOST_KINDS_NAMED
        if more > 0:
            names += f" and {counted(more, 'more kind')}"
        yield kind, count, (Why.DEPENDENCY(which=names and f": {names}"),)


def _stretches(dispatcher: Dispatcher, group: Group) -> Iterator[tuple[int, Reasons]]:
    """Yields the group from its head, as runs of tasks that wait for the same reasons."""
    queue, placement = group.sample, dispatcher.scheduler.placement
    if reason := _why_none_starts(dispatcher, queue):
        yield group.tasks, (reason,)
        return
    allowed = placement.allowance(queue, group.tasks)
    outlook = dispatcher.outlooks.get(group.key, Outlook())
    booting = min(allowed, outlook.booting)
    yield booting, (Why.BOOTING(pool=outlook.pool), *filter(None, [outlook.failed_start]))
    supervisor = queue.shape.request.supervisor
    need = f"{'' if group.is_queue else 'about '}{group.need}"
    need += ", on a worker of its own" if queue.shape.alone else ""
    if supervisor and not outlook.obstacles and placement.supervisors.placed:
        reason = Why.LAST_ROOM()
    elif placement.reservation and placement.reservation.entry is queue.head:
        reason = Why.RESERVED(need=need, worker=placement.reservation.worker.id)
    else:
        reason = Why.NO_ROOM(need=need)
    yield allowed - booting, (reason, *outlook.obstacles)
    yield group.tasks - allowed, (_why_no_more(placement, supervisor, allowed),)


def _why_none_starts(dispatcher: Dispatcher, queue: Queue) -> Reason | None:
    if not queue.pools:
        problem = misfit(queue.shape.request, queue.need, dispatcher.scheduler.escalation.pools)
        return Why.NO_POOL(misfit=problem.replace("\n", " "))
    if dispatcher.stood_down:
        return Why.NOT_HERE(because=dispatcher.stood_down)
    if dispatcher.store.problem:
        return Why.STORE_STUCK(problem=dispatcher.store.problem)
    return Why.PAUSED() if dispatcher.paused else None


def _why_no_more(placement: Placement, supervisor: bool, allowed: int) -> Reason:
    """Returns why only so many of a group may start, whatever room there is."""
    limit = placement.limit
    is_under_limit = limit is None or placement.fleet.running + allowed < limit
    if supervisor and (is_under_limit or placement.supervisors.placed):
        return Why.SUPERVISOR_SHARE()
    return Why.OVERLOAD(n=limit) if limit == placement.throttle.limit else Why.MAX_RUNNING(n=limit)
