"""A sentence for each application that waits, holds workers for nothing, or loses executors."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from slotwise.model.plans import Outlook
from slotwise.model.reasons import Reason, Why, in_words
from slotwise.model.status import ApplicationNote
from slotwise.model.units import HOUR, counted, format_duration, format_number, format_size
from slotwise.workloads.spark.holds import Holds, Placed, Rules, setting_that_frees
from slotwise.workloads.spark.reading import Allocation, Application, SparkWorker
from slotwise.workloads.spark.waiting import Want

_IDLE_WORTH_TELLING = 10
"""Seconds. An executor idles for less between the stages and jobs of a busy application."""


def waiting_note(want: Want, outlook: Outlook | None) -> ApplicationNote:
    demand = want.demand
    noun = "driver" if want.app.allocation is Allocation.DRIVER else "executor"
    size = f"a whole worker, {format_size(demand.need.memory or 0)}" if demand.alone else demand.need
    if want.is_early:
        what = f"gets {counted(demand.count, 'worker')} ahead of its first job, as that has paid before"
        return _note(want.app, what)
    if want.taken_by:
        why = (
            f'no worker is started, because application "{want.taken_by.name}" ({want.taken_by.id}) '
            "has no cap and would take it. "
            "End that one, or run it with spark.cores.max or spark.dynamicAllocation.enabled"
        )
    elif outlook and outlook.unmet:
        why = in_words(outlook.obstacles)
    elif outlook and outlook.booting:
        why = f'workers are starting in pool "{outlook.pool}"'
    else:
        why = "there is room, and Spark is about to grant it"
    return _note(want.app, f"waits for {counted(demand.count, noun)} ({size}): {why}")


def memory_notes(applications: Sequence[Application]) -> Iterator[ApplicationNote]:
    for app in applications:
        if lost := [executor for executor in app.executors if executor.ran_out_of_memory]:
            size = format_size(max(executor.size.memory or 0 for executor in lost))
            remedy = "Raise spark.executor.memory, or split its data into more partitions"
            yield _note(
                app, f"has lost {counted(len(lost), 'executor')} for lack of memory, at {size}. {remedy}"
            )


def held_but_idle(worker: SparkWorker, holds: Holds, rules: Rules, now: float) -> Reason | None:
    """Returns why a worker that runs no task stays, or None if it is at work."""
    since = holds.no_task_since(worker)
    if since is None or now - since < _IDLE_WORTH_TELLING or worker.closed:
        return None
    placed = holds.executors_on(worker)[0]
    reason = Why.HELD_IDLE(application=placed.app.name, setting=setting_that_frees(placed))
    why_not = rules.reclaim_after is not None and holds.why_not_reclaimed(worker, rules)
    return why_not(held=reason) if why_not else reason


def idle_notes(prices: Mapping[SparkWorker, float], holds: Holds, now: float) -> Iterator[ApplicationNote]:
    held: defaultdict[str, list[tuple[Placed, float, float]]] = defaultdict(list)
    for worker, price in prices.items():
        since = holds.no_task_since(worker)
        if since is not None and now - since >= _IDLE_WORTH_TELLING:
            placed = holds.executors_on(worker)[0]
            held[placed.app.id].append((placed, now - since, price))
    for workers in held.values():
        settings = " and ".join(dict.fromkeys(setting_that_frees(placed) for placed, _, _ in workers))
        cost = sum(seconds * price for _, seconds, price in workers) / HOUR
        yield _note(
            workers[0][0].app,
            f"holds {counted(len(workers), 'worker')} idle, for up to "
            f"{format_duration(max(seconds for _, seconds, _ in workers))}, "
            f"at a cost of {format_number(cost)} so far. "
            f"Its {settings} would free them, or the pool's `spark.reclaim_after`",
        )


def _note(app: Application, text: str) -> ApplicationNote:
    return ApplicationNote(app.id, app.name, app.user, text)
