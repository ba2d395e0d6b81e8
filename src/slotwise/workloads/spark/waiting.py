"""Which of the applications' wants are worth workers, given the pools and each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from slotwise.model.reasons import Reason, Why
from slotwise.model.resources import Resources
from slotwise.model.snapshots import Demand, PoolView
from slotwise.workloads.spark.head_start import HeadStart
from slotwise.workloads.spark.reading import Allocation, Application, ClusterReading, millicpus
from slotwise.workloads.spark.uncapped import Uncapped, workers_of


@dataclass(frozen=True, slots=True)
class Want:
    app: Application
    demand: Demand
    is_early: bool = False
    """The application has not asked yet."""
    withheld: Reason | None = None
    """Why no worker is started for it."""


class Waiting:
    def __init__(self, head_start: HeadStart) -> None:
        self._head_start = head_start
        self._last = ClusterReading()
        self._uncapped: dict[str, Uncapped] = {}
        self._takes_all: dict[str, bool] = {}
        """By greedy application, once it has shown. The master's `spark.deploy.defaultCores` may cap it."""

    def follow(self, reading: ClusterReading, monotonic: float) -> None:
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
        before_uncapped, self._uncapped = self._uncapped, {}
        for app in reading.applications:
            if app.allocation is Allocation.GREEDY:
                seen = before_uncapped.get(app.id) or Uncapped(monotonic, app.held_millicpus, monotonic)
                seen.follow(app, monotonic)
                self._uncapped[app.id] = seen

    def taker_of_spares(self, reading: ClusterReading, pool: PoolView) -> tuple[Application, int] | None:
        """Returns an application that would take the pool's spare workers, and how many to start even so."""
        for app in reading.applications:
            if app.id in self._uncapped and pool.size.holds(app.executor_size):
                leaves_one = any(
                    not (w.busy or w.closed) and w.size.holds(app.executor_size) for w in reading.workers
                )
                if self._takes_all.get(app.id, not leaves_one):
                    # Until it has shown that it takes all, one spare will tell.
                    return app, int(app.id not in self._takes_all)
        return None

    def wants(
        self,
        reading: ClusterReading,
        pools: Sequence[PoolView],
        limits: Mapping[str, int],
        now: float,
        *,
        reclaims: bool,
    ) -> list[Want]:
        """`limits` are the pools' `max_workers_per_application`, where set."""
        wants: list[Want] = []
        ahead: list[Application] = []
        for app in reading.applications:
            uncapped = self._uncapped.get(app.id)
            demands = uncapped.demand(app, pools) if uncapped else _worth_workers(app, pools, reclaims)
            own = [Want(app, demand) for demand in demands if demand.count]
            if not (own or app.executors or app.runs_job or app.allocation is Allocation.DRIVER):
                fitting = (pool for pool in pools if pool.size.holds(app.executor_size))
                early = next(
                    filter(None, (self._head_start.demand(app, pool, now) for pool in fitting)), None
                )
                own = [Want(app, early, is_early=True)] if early else []
            wants += [
                part for want in own for part in _within(limits, self._behind(ahead, want, pools), pools)
            ]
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
            return replace(want, withheld=Why.TAKEN_BY_UNCAPPED(application=taker.name, id=taker.id))
        # One worker will show whether it takes all.
        return replace(want, demand=replace(want.demand, count=1))


def _within(limits: Mapping[str, int], want: Want, pools: Sequence[PoolView]) -> list[Want]:
    """Splits off what would take the application past `max_workers_per_application`."""
    demand, held = want.demand, workers_of(want.app)
    fitting = [
        pool for pool in pools if pool.size.holds(demand.need) and pool.name in (demand.pools or [pool.name])
    ]
    if want.withheld or not any(pool.name in limits for pool in fitting):
        return [want]
    room = {
        pool.name: (limits[pool.name] - held) * (1 if demand.alone else pool.size.how_many(demand.need))
        if pool.name in limits
        else demand.count
        for pool in fitting
    }
    count = max(0, min(demand.count, max(room.values())))
    served = replace(demand, count=count, pools=tuple(name for name in room if room[name] >= count))
    limit = Why.APPLICATION_LIMIT(n=max(limits.get(name, 0) for name in room))
    parts = (
        replace(want, demand=served),
        replace(want, demand=replace(demand, count=demand.count - count), withheld=limit),
    )
    return [part for part in parts if part.demand.count]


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
