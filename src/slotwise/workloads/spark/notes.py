"""A sentence for each application that waits, wastes workers, or needs a setting changed."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from slotwise.model.plans import Outlook
from slotwise.model.reasons import Reason, Why, in_words
from slotwise.model.status import ApplicationNote, Topic
from slotwise.model.units import HOUR, counted, format_duration, format_number, format_size
from slotwise.workloads.spark.holds import Holds, Placed, Rules, setting_that_frees
from slotwise.workloads.spark.reading import Allocation, Application, Silence, SparkWorker
from slotwise.workloads.spark.waiting import Want

_IDLE_WORTH_TELLING = 10
"""Seconds. An executor idles for less between the stages and jobs of a busy application."""
_CAP = "run it with spark.cores.max or spark.dynamicAllocation.enabled"
_CURES = {
    Silence.NO_UI: "Set its spark.ui.enabled to true",
    Silence.LOGIN: "slotwise sends no login to a driver, so drop its spark.ui.filters",
    Silence.NO_ANSWER: "Open its spark.ui.port to slotwise, or use spark.ui.reverseProxy",
}


def waiting_note(want: Want, outlook: Outlook | None, suspended: Collection[str] = ()) -> ApplicationNote:
    """`suspended` are the pools in which no job starts."""
    demand, is_stuck = want.demand, False
    noun = "driver" if want.app.allocation is Allocation.DRIVER else "executor"
    size = f"a whole worker, {format_size(demand.need.memory or 0)}" if demand.alone else demand.need
    if want.withheld:
        why, is_stuck = str(want.withheld), True
    elif outlook and outlook.unmet:
        why, is_stuck = (
            in_words(outlook.obstacles),
            any(each.why is Why.TOO_LARGE for each in outlook.obstacles),
        )
    elif outlook and outlook.booting and outlook.pool in suspended:
        why, is_stuck = f'pool "{outlook.pool}" starts no worker until its operation is resumed', True
    elif outlook and outlook.failed_start:
        why, is_stuck = f'in pool "{outlook.pool}", {outlook.failed_start}', True
    elif outlook and outlook.booting:
        why = f'workers are starting in pool "{outlook.pool}"'
    else:
        why = "there is room, and Spark is about to grant it"
    text = f"waits for {counted(demand.count, noun)} ({size}): {why}"
    note = _note(want.app, Topic.WAITING, text, demand.count)
    return replace(note, is_stuck=is_stuck and not want.app.live_executors)


def advice(app: Application) -> Iterator[ApplicationNote]:
    if lost := [executor for executor in app.executors if executor.ran_out_of_memory]:
        size = format_size(max(executor.size.memory or 0 for executor in lost))
        text = (
            f"has lost {counted(len(lost), 'executor')} for lack of memory, at {size}. "
            "Raise spark.executor.memory, or split its data into more partitions"
        )
        yield _note(app, Topic.OUT_OF_MEMORY, text, len(lost))
    if app.silence:
        effect = (
            "it gets workers step by step, up to half of the pool, whatever it needs. "
            f"{_CURES[app.silence]}, or {_CAP}"
            if app.allocation is Allocation.GREEDY
            else f"its workers are kept for shuffle output that it may not have. {_CURES[app.silence]}"
        )
        yield _note(app, Topic.UNREADABLE_DRIVER, f"has a driver that cannot be read, so {effect}")
    if app.awaits_slots:
        text = (
            "has a barrier job that lacks slots, and does not say how many, so it gets workers step by step. "
            "With spark.cores.max it would get them at once"
        )
        yield _note(app, Topic.BARRIER, text)
    if app.default_partitions:
        text = (
            f"runs a stage of only {app.default_partitions:,} tasks, so more workers would not help it. "
            "If that is the default of range or parallelize, set spark.default.parallelism"
        )
        yield _note(app, Topic.DEFAULT_PARALLELISM, text)
    if app.ignored_instances:
        text = (
            f"sets spark.executor.instances to {app.ignored_instances:,}, which standalone Spark ignores. "
            f"To say how large it should be, {_CAP}"
        )
        yield _note(app, Topic.IGNORED_INSTANCES, text)


def spares_note(app: Application, pool: str) -> ApplicationNote:
    text = f'takes every free worker, so pool "{pool}" keeps no `spare_workers`. End it, or {_CAP}'
    return _note(app, Topic.TAKES_SPARES, text)


def held_but_idle(worker: SparkWorker, holds: Holds, rules: Rules) -> Reason | None:
    """Returns why a worker that runs no task stays, or None if it is at work."""
    if holds.no_task_since(worker) is None or worker.closed:
        return None
    placed = holds.executors_on(worker)[0]
    reason = Why.HELD_IDLE(application=placed.app.name, setting=setting_that_frees(placed))
    why_not = rules.reclaim_after is not None and holds.why_not_reclaimed(worker, rules)
    return why_not(held=reason) if why_not else reason


def idle_notes(
    prices: Iterable[tuple[SparkWorker, float]], holds: Holds, now: float
) -> Iterator[ApplicationNote]:
    held: defaultdict[str, list[tuple[Placed, float, float]]] = defaultdict(list)
    for worker, price in prices:
        since = holds.no_task_since(worker)
        if since is not None and now - since >= _IDLE_WORTH_TELLING:
            placed = holds.executors_on(worker)[0]
            held[placed.app.id].append((placed, now - since, price))
    for workers in held.values():
        settings = " and ".join(dict.fromkeys(setting_that_frees(placed) for placed, _, _ in workers))
        cost = sum(seconds * price for _, seconds, price in workers) / HOUR
        yield _note(
            workers[0][0].app,
            Topic.HELD_IDLE,
            f"holds {counted(len(workers), 'worker')} idle, for up to "
            f"{format_duration(max(seconds for _, seconds, _ in workers))}, "
            f"at a cost of {format_number(cost)} so far. "
            f"Its {settings} would free them, or the pool's `spark.reclaim_after`",
            len(workers),
        )


def _note(app: Application, topic: Topic, text: str, count: int = 1) -> ApplicationNote:
    return ApplicationNote(app.id, app.name, app.user, text, topic, count)
