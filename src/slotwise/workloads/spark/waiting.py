"""Which of the applications' wants are worth workers, given the pools and each other."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, inf

from slotwise.model.reasons import Reason, Why
from slotwise.model.resources import Resources
from slotwise.model.snapshots import Demand, Forecast, PoolView
from slotwise.workloads.spark.forecast import forecast, job_price, learns, worth_having
from slotwise.workloads.spark.habits import Habits
from slotwise.workloads.spark.reading import Allocation, Application, ClusterReading, millicpus
from slotwise.workloads.spark.uncapped import Uncapped, at_most, workers_of

_LOOK_AGAIN = 0.5  # Boots. A forecast changes little in less.


@dataclass(frozen=True, slots=True)
class Want:
    app: Application
    demand: Demand
    withheld: Reason | None = None
    """Why no worker is started for it."""


class Waiting:
    def __init__(self, habits: Habits) -> None:
        self._habits = habits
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
        *,
        reclaims: bool,
    ) -> list[Want]:
        """`limits` are the pools' `max_workers_per_application`, where set."""
        wants: list[Want] = []
        ahead: list[Application] = []
        free = sum(worker.free.millicpus for worker in reading.workers if not worker.closed)
        for app in reading.applications:
            uncapped = self._uncapped.get(app.id)
            demands = (
                uncapped.demand(app, pools) if uncapped else self._worth_workers(app, pools, free, reclaims)
            )
            own = [Want(app, demand) for demand in demands if demand.count]
            wants += [
                part for want in own for part in _within(limits, self._behind(ahead, want, pools), pools)
            ]
            if app.allocation is Allocation.GREEDY and self._takes_all.get(app.id, True):
                ahead.append(app)
        return wants

    def forecasts(
        self, reading: ClusterReading, pools: Sequence[PoolView], wants: Sequence[Want], now: float
    ) -> tuple[dict[str, Forecast], float]:
        """Returns each learning pool's forecast, and when time alone may change them.

        The pool with the cheapest CPUs starts workers ahead. Room that is free anywhere else counts for it.
        """
        learning = [pool for pool in pools if learns(pool) and pool.max_workers]
        forecasts = {pool.name: Forecast() for pool in learning}
        if (price := job_price(pools)) is None or not learning:
            return forecasts, inf
        best = min(
            learning,
            key=lambda pool: (bool(pool.back_off or pool.sold_out), pool.price / pool.size.millicpus),
        )
        if self.taker_of_spares(reading, best):
            return forecasts, inf
        given, worker, boot = Counter[str](), best.size.millicpus, max(1, best.boot_time)
        for want in wants:
            given[want.app.id] += millicpus([want.demand], best.size)
        apps = [
            (app, app.held_millicpus + given[app.id])
            for app in reading.applications
            if best.size.holds(app.executor_size)
        ]
        start, keep, reason = forecast(self._habits.prospects(apps, boot, now), best, price)
        next_change = self._habits.next_change(boot, now)
        if keep:
            next_change = min(next_change, now + _LOOK_AGAIN * boot)
        room = max(0, sum(each.free.millicpus for each in reading.workers if each.busy) - given.total())
        for pool in sorted(learning, key=lambda pool: pool is best):
            kept = max(0, ceil((keep * worker - room) / pool.size.millicpus))
            forecasts[pool.name] = Forecast(max(0, start - room // worker) * (pool is best), kept, reason)
            room += pool.size.millicpus * min(kept, sum(each.idle_since is not None for each in pool.workers))
        return forecasts, next_change

    def _worth_workers(
        self, app: Application, pools: Sequence[PoolView], free: int, reclaims: bool
    ) -> tuple[Demand, ...]:
        if app.backlog is None:
            return app.wants
        pool = max(pools, key=lambda pool: pool.size.millicpus)
        backlog, wanted = millicpus(app.backlog, pool.size), millicpus(app.wants, pool.size)
        if reclaims and app.executors and backlog < wanted:
            # What was reclaimed is not bought back until tasks wait.
            return app.backlog
        if app.allocation is Allocation.CAPPED or not (backlog and app.runs_job):
            return app.wants
        # Spark's own target doubles its way up to the backlog, and each step would cost a worker its delay.
        rhythm, price, held = self._habits.rhythms.get(app.id), job_price(pools), app.held_millicpus
        if price is None or not (rhythm and rhythm.bursts):
            return app.wants if app.backlog_seconds <= min(each.boot_time for each in pools) else app.backlog
        more = worth_having(app, self._habits.bursts_of(app), held + free, pool, price) - held
        return tuple(at_most(demand, more, pool.size.millicpus) for demand in app.backlog)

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


def _taker(ahead: Sequence[Application], size: Resources, need: Resources) -> Application | None:
    """The one that would leave too little of a fresh worker for `need`."""
    for app in ahead:
        live = app.live_executors
        executor = max(live, key=lambda executor: executor.size.millicpus).size if live else app.executor_size
        size = size.minus(executor, size.how_many(executor))
        if not size.holds(need):
            return app
    return None
