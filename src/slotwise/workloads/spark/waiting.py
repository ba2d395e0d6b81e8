"""Which of the applications' wants are worth workers, given the pools and each other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from slotwise.model.resources import Resources
from slotwise.model.snapshots import Demand, PoolView
from slotwise.workloads.spark.head_start import HeadStart
from slotwise.workloads.spark.reading import Allocation, Application, ClusterReading, millicpus


@dataclass(frozen=True, slots=True)
class Want:
    app: Application
    demand: Demand
    is_early: bool = False
    """The application has not asked yet."""
    taken_by: Application | None = None
    """No worker is started for it, since this one would get the worker."""


class Waiting:
    def __init__(self, head_start: HeadStart) -> None:
        self._head_start = head_start
        self._last = ClusterReading()
        self._takes_all: dict[str, bool] = {}
        """By greedy application, once it has shown. The master's `spark.deploy.defaultCores` may cap it."""

    def follow(self, reading: ClusterReading) -> None:
        """A greedy application takes all if it grows unasked, and does not if it leaves a new worker free."""
        before = {app.id: app for app in self._last.applications}
        old_workers = {worker.id for worker in self._last.workers}
        arrived = [worker for worker in reading.workers if worker.id not in old_workers and not worker.closed]
        shown = {}
        for app in reading.applications:
            last = before.get(app.id)
            if last is None or not (app.allocation is last.allocation is Allocation.GREEDY):
                continue
            hosting = {executor.worker for executor in app.live_executors}
            if not last.wants and len(app.live_executors) > len(last.live_executors):
                shown[app.id] = True
            elif any(worker.id not in hosting and worker.size.holds(app.executor_size) for worker in arrived):
                shown[app.id] = False
            elif app.id in self._takes_all:
                shown[app.id] = self._takes_all[app.id]
        self._last, self._takes_all = reading, shown

    def wants(
        self, reading: ClusterReading, pools: Sequence[PoolView], now: float, *, reclaims: bool
    ) -> list[Want]:
        wants: list[Want] = []
        ahead: list[Application] = []
        for app in reading.applications:
            own = [Want(app, demand) for demand in _worth_workers(app, pools, reclaims)]
            if not (own or app.executors or app.runs_job or app.allocation is Allocation.DRIVER):
                fitting = (pool for pool in pools if pool.size.holds(app.executor_size))
                early = next(
                    filter(None, (self._head_start.demand(app, pool, now) for pool in fitting)), None
                )
                own = [Want(app, early, is_early=True)] if early else []
            wants += [self._behind(ahead, want, pools) for want in own]
            if app.allocation is Allocation.GREEDY and self._takes_all.get(app.id, True):
                ahead.append(app)
        return wants

    def _behind(self, ahead: Sequence[Application], want: Want, pools: Sequence[PoolView]) -> Want:
        """Spark offers each new worker to its applications in the order in which they came."""
        fitting = [pool for pool in pools if pool.size.holds(want.demand.need)]
        takers = {pool.name: _taker(ahead, pool.size, want.demand.need) for pool in fitting}
        taker = next(filter(None, takers.values()), None)
        if taker is None:
            return want
        if untaken := tuple(name for name, taker in takers.items() if taker is None):
            return replace(want, demand=replace(want.demand, pools=untaken))
        if taker.id in self._takes_all or taker.wants:
            return replace(want, taken_by=taker)
        # One worker will show whether it takes all.
        return replace(want, demand=replace(want.demand, count=1))


def _worth_workers(app: Application, pools: Sequence[PoolView], reclaims: bool) -> tuple[Demand, ...]:
    if app.backlog is None:
        return app.wants
    largest = max((pool.size for pool in pools), key=lambda size: size.millicpus)
    if reclaims and app.executors and millicpus(app.backlog, largest) < millicpus(app.wants, largest):
        # What was reclaimed is not bought back until tasks wait.
        return app.backlog
    if app.allocation is Allocation.CAPPED:
        return app.wants
    if app.backlog_seconds <= min(pool.boot_time for pool in pools):
        return app.wants
    # Spark's own target doubles its way up to this, and each step would cost a later worker its delay.
    return max(app.wants, app.backlog, key=lambda demand: millicpus(demand, largest))


def _taker(ahead: Sequence[Application], size: Resources, need: Resources) -> Application | None:
    """The one that would leave too little of a fresh worker for `need`."""
    for app in ahead:
        live = app.live_executors
        executor = max(live, key=lambda executor: executor.size.millicpus).size if live else app.executor_size
        size = size.minus(executor, size.how_many(executor))
        if not size.holds(need):
            return app
    return None
