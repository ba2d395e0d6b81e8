"""Starting workers for a new application before its first job, where that has paid for those before it."""

from collections import deque
from collections.abc import Iterable
from math import ceil
from statistics import median_low

from slotwise.model.applications import FirstJob
from slotwise.model.resources import CPU
from slotwise.model.snapshots import Demand, DemandRule, PoolView
from slotwise.workloads.spark.reading import Application

REMEMBERED = 200
"""Applications. Enough to find those of one name on a shared cluster."""
_COMPARED = 10
"""The latest that count, so that a change of habit is followed soon."""


class HeadStart:
    def __init__(self, history: Iterable[FirstJob]) -> None:
        self.history = deque(history, REMEMBERED)

    def demand(self, app: Application, pool: PoolView, now: float) -> Demand | None:
        """For an application that has neither run a job nor asked for anything."""
        if not isinstance(pool.rule, DemandRule) or pool.rule.idle_timeout is not None:
            return None
        price, boot = pool.rule.wait_price, pool.boot_time
        # By then the workers have idled for as long as the wait that they could save is worth.
        patience = boot * (1 + price)
        if now - app.started >= patience:
            return None
        alike = ([past for past in self.history if past.name == app.name] or list(self.history))[-_COMPARED:]
        in_time = [past for past in alike if past.delay < patience]
        saved = sum(price * min(past.delay, boot) - max(0, past.delay - boot) for past in in_time)
        if saved <= patience * (len(alike) - len(in_time)):
            return None
        workers = ceil(median_low(past.millicpus for past in in_time) / pool.size.millicpus)
        if not workers:
            return None
        return Demand(app.executor_size._replace(millicpus=CPU), workers, app.name, alone=True)
