"""How many workers to start for an application with no `spark.cores.max` and no dynamic allocation.

Spark gives such an application every free worker, and it keeps them until it ends. So it is fed only for work
that is seen to last. Where its work cannot be seen, it is fed in bounded steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

from slotwise.model.snapshots import Demand, PoolView
from slotwise.workloads.spark.reading import Application

_SHORTEST_BACKLOG = 10
"""Seconds. A job's first tasks are slow, so an earlier estimate would take a short job for a long one."""
_LULL = 30
"""Seconds with no backlog, after which the earlier backlog says nothing about the next."""
_BARRIER_CHECK = 20
"""Seconds after which new executors have been counted. Spark checks a barrier job's slots every 15."""
_BARRIER_PATIENCE = 540
"""Seconds. Spark fails the job after 40 such checks, and a minute is kept in hand."""
_LEAST_BARRIER_GROWTH = 1.5
"""Steps of 1, 2, 3, 5 and 8 workers. Doubling would leave it with more workers that it has no use for."""
_SHORTEST_BLIND_STEP = 30
"""Seconds. A driver that is only slow to come up has answered by then."""


@dataclass(slots=True)
class Uncapped:
    """What has been seen of one such application. Instants are monotonic."""

    seen: float
    held: int
    held_since: float
    behind_seconds: float = 0
    """For how long tasks have waited, summed, since its executors last changed."""
    last_behind: float = 0
    blocked_since: float | None = None
    too_few: tuple[int, float] | None = None
    """The most workers that its barrier job has found too few, and when that was."""

    def follow(self, app: Application, now: float) -> None:
        if app.held_millicpus != self.held:
            self.held, self.held_since, self.behind_seconds = app.held_millicpus, now, 0
        elif app.backlog:
            is_recent = now - self.last_behind < _LULL
            self.behind_seconds = self.behind_seconds + now - self.seen if is_recent else 0
            self.last_behind = now
        self.seen = now
        if not app.awaits_slots:
            self.blocked_since = self.too_few = None
            return
        self.blocked_since = now if self.blocked_since is None else self.blocked_since
        is_counted = not self.held or now - self.held_since >= _BARRIER_CHECK
        if is_counted and (self.too_few is None or self.too_few[0] != workers_of(app)):
            self.too_few = workers_of(app), now

    def demand(self, app: Application, pools: Sequence[PoolView]) -> tuple[Demand, ...]:
        fitting = [pool for pool in pools if pool.size.holds(app.executor_size)]
        if not fitting:
            return app.wants
        boot, most = min(pool.boot_time for pool in fitting), sum(pool.max_workers for pool in fitting)
        worker = max(pool.size.millicpus for pool in fitting)
        if app.awaits_slots:
            return _whole_workers(app, self._for_barrier(boot, most))
        if app.silence and app.backlog is None:
            return _whole_workers(app, self._unseen(app, boot, most))
        return tuple(at_most(demand, self._worth_feeding(app, boot, worker), worker) for demand in app.wants)

    def _worth_feeding(self, app: Application, boot: float, worker: int) -> float:
        """Returns the millicpus to add, such that the work left when they come still lasts a boot."""
        if not self.held:
            return worker
        # Work that has kept it behind for so long is likely to go on for as long again.
        lasted = max(self.behind_seconds, app.stage_seconds if self.held_since == self.seen else 0)
        if lasted < _SHORTEST_BACKLOG:
            return 0
        return self.held * (max(app.least_backlog_seconds, lasted) / max(boot, 1) - 2)

    def _for_barrier(self, boot: float, most: int) -> int:
        """Returns the workers to have. The steps are small, but reach the most within Spark's patience."""
        if self.too_few is None or self.blocked_since is None:
            return 0
        tried, when = self.too_few
        steps = max(1, (_BARRIER_PATIENCE - (when - self.blocked_since)) // (boot + _BARRIER_CHECK))
        growth = max(_LEAST_BARRIER_GROWTH, (most / max(1, tried)) ** (1 / steps))
        return max(tried + 1, int(tried * growth + 0.5))

    def _unseen(self, app: Application, boot: float, most: int) -> int:
        """Returns the workers to have: twice as many after each boot, up to half of the pools."""
        doublings = int(app.silent_seconds // max(boot, _SHORTEST_BLIND_STEP))
        return min(1 << min(doublings, most.bit_length()), max(2, ceil(most / 2)))


def workers_of(app: Application) -> int:
    return len({executor.worker for executor in app.live_executors})


def _whole_workers(app: Application, workers: int) -> tuple[Demand, ...]:
    return (Demand(app.executor_size, max(0, workers - workers_of(app)), app.name, alone=True),)


def at_most(demand: Demand, millicpus: float, worker: int) -> Demand:
    each = worker if demand.alone else demand.need.millicpus
    return replace(demand, count=max(0, min(demand.count, ceil(millicpus / each))))
