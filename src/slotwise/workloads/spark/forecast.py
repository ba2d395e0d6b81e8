"""How many workers are worth having for Spark, given what they cost and the job time that they save. No I/O.

A second of a job's time is worth `wait_price` seconds of the whole cluster, that is of all `max_workers`. An
idle worker costs a second a second, and saves time only if work comes. So the pool has as many as give the
most expected saving over their cost, summed over all the work that may come.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import inf, sqrt
from statistics import fmean

from slotwise.model.applications import Burst
from slotwise.model.resources import CPU
from slotwise.model.snapshots import DemandRule, Forecast, PoolView
from slotwise.workloads.spark.habits import Prospect
from slotwise.workloads.spark.reading import Application

_STEP = 1.25  # From one count of workers that is tried to the next. The saving is flat near its best.
_UNSEEN_TASK_SECONDS = 10  # Until a task has ended. A low guess is mended by a second round of starts.


def job_price(pools: Sequence[PoolView]) -> float | None:
    """Returns the worker-seconds that a second of job time is worth, or None if no pool learns."""
    prices = [pool.rule.wait_price for pool in pools if learns(pool) and isinstance(pool.rule, DemandRule)]
    return max(prices) * sum(pool.max_workers for pool in pools) if prices else None


def learns(pool: PoolView) -> bool:
    return isinstance(pool.rule, DemandRule) and pool.rule.idle_timeout is None


def worth_having(app: Application, bursts: Sequence[Burst], room: int, pool: PoolView, price: float) -> int:
    """Returns the millicpus worth having for the running jobs of an application that has `room` at hand.

    The last of `bursts` is the one under way, and the others came before it. Jobs that have done much work
    are likely to do as much again.
    """
    worker, boot, (*earlier, present) = pool.size.millicpus, max(1, pool.boot_time), bursts
    seconds = app.least_backlog_seconds if app.backlog_seconds == inf else app.backlog_seconds
    work = max(seconds * app.held_millicpus, present.core_seconds * CPU)
    if app.backlog_seconds == inf:
        paces = [each.core_seconds * CPU / each.millicpus for each in earlier if each.millicpus]
        work = max(work, present.millicpus * (fmean(paces) if paces else _UNSEEN_TASK_SECONDS))
    return max(room, worker * max(1, round(_best_width((work - room * boot) / worker, price, boot))))


def forecast(prospects: Sequence[Prospect], pool: PoolView, price: float) -> Forecast:
    """Returns how many of the pool's workers are worth starting, and keeping, for work that may come."""
    boot, worker, counts = max(1, round(pool.boot_time)), pool.size.millicpus, _counts(pool.max_workers)
    to_keep = to_start = [-float(count) for count in counts]
    reason, most = None, 0.0
    for each in prospects:
        width = min(each.burst.millicpus / worker, pool.max_workers)
        work, rate, due = each.burst.core_seconds * CPU / worker, each.rate, each.due
        saved = _savings(counts, width, work, each.has / worker, price, boot)
        to_keep = [total + rate * seconds for total, seconds in zip(to_keep, saved, strict=True)]
        if due:
            to_start = [total + due * seconds for total, seconds in zip(to_start, saved, strict=True)]
        if rate * saved[-1] > most:
            reason, most = each.reason, rate * saved[-1]
    start, keep = (counts[values.index(max(values))] for values in (to_start, to_keep))
    return Forecast(start, max(start, keep), reason)


def _best_width(work: float, price: float, boot: float) -> float:
    """On w new workers the work takes work / w, and each costs a boot. Returns the w that costs least."""
    return sqrt(price * max(0, work) / boot)


@lru_cache(maxsize=64)
def _counts(most: int) -> tuple[int, ...]:
    counts = [0]
    while counts[-1] < most:
        counts.append(min(most, max(counts[-1] + 1, round(counts[-1] * _STEP))))
    return tuple(counts)


@lru_cache(maxsize=1024)
def _savings(
    counts: tuple[int, ...], width: float, work: float, has: float, price: float, boot: float
) -> list[float]:
    """Returns the worker-seconds that each count of ready workers is worth to a burst, if it comes."""

    def cost(ready: float) -> float:
        if (left := work - ready * boot) <= 0:
            return price * work / ready if work else 0
        workers = max(ready, min(width, max(1, _best_width(left, price, boot))))
        return price * (boot + left / workers) + boot * (workers - ready)

    without = cost(min(has, width))
    return [without - cost(min(has + count, width)) for count in counts]
