"""The default policy: ask for what the waiting work needs in one step, and release what idles."""

import math

from slotwise.model.plans import PoolPlan, Stop
from slotwise.model.reasons import Reason, Why
from slotwise.model.snapshots import DemandRule, Forecast, PoolView, WorkerView
from slotwise.scaling.history import expect
from slotwise.scaling.packing import Load, Packing
from slotwise.scaling.release import Release, at_its_maximum, most_workers


def plan_demand(load: Load, rule: DemandRule, packing: Packing, now: float) -> tuple[PoolPlan, float]:
    """The plan, and the earliest time at which it could be another."""
    move = _Move(load, rule, packing, now)
    move.grow()
    move.withdraw()
    move.release_idle()
    move.drain()
    return move.plan(), move.next_change


class _Move:
    """One pool's slots on their way to the target, with a reason for each step."""

    def __init__(self, load: Load, rule: DemandRule, packing: Packing, now: float) -> None:
        self._load, self._rule, self._packing, self._now = load, rule, packing, now
        self._pool = pool = load.pool
        self._most, self._bound = _bound(pool, packing)
        self._expected = expect(load, rule, now)
        self._release = Release(pool)
        self._target = pool.slots
        self._reasons: list[Reason] = []
        self._forecast = pool.forecast or Forecast()
        self._spare, self._surplus, self._floor = self._above_floor()
        self._replacing = bool(load.booting)
        """A worker is on its way, so one that is about to expire is kept until then."""
        self._floor_is_over_budget = False

        notices = (
            worker.expires - _expiry_notice(pool) for worker in pool.workers if worker.expires is not None
        )
        holds = (worker.hold.until for worker in pool.workers if worker.hold and worker.hold.until)
        ahead = (when for when in (*notices, *holds) if when > now)
        self.next_change = min(ahead, default=math.inf)
        self._step(-len(self._release.stopped), Why.RELEASE_DRAINED)

    def grow(self) -> None:
        load, packing = self._load, self._packing
        self._step(load.new, Why.START_FOR_WORK)
        if load.deferred:
            self._reasons.append(Why.START_NONE(n=load.deferred, because=Why.ROOM_SOON()))
            self.next_change = self._now
        lacking = -self._surplus - (load.booting - load.booting_used)
        allowed, obstacle = load.can_start(packing.budget)
        self._floor_is_over_budget = lacking > allowed and obstacle.why is Why.BUDGET
        if extra := min(max(0, lacking), allowed):
            packing.budget -= extra * self._pool.price
            self._replacing = True
            self._step(extra, Why.START_FOR_FLOOR, floor=self._floor)
        lacking = self._forecast.start - self._spare - (load.booting - load.booting_used) - extra
        is_crowded = any(other.crowded_out for other in packing.loads.values())
        if not is_crowded and (ahead := min(lacking, allowed - extra)) > 0:
            packing.budget -= ahead * self._pool.price
            self._step(ahead, Why.START_FOR_FLOOR, floor=self._forecast.reason)

    def withdraw(self) -> None:
        load, pool = self._load, self._pool
        unwanted = (
            load.booting - load.booting_used - max(0, -self._surplus, self._forecast.keep - self._spare)
        )
        excess = max(unwanted, self._target - self._most, load.booting - 1 if pool.probing else 0)
        self._step(-self._release.withdraw(excess), Why.WITHDRAW)

    def release_idle(self) -> None:
        load, pool, release, now = self._load, self._pool, self._release, self._now
        excess = self._target - self._most
        within_timeout = Why.IDLE_AUTO if self._rule.idle_timeout is None else Why.IDLE
        unneeded = [worker.id for worker in reversed(release.idle) if worker.id not in load.needed]
        timeouts = {worker: self._expected.idle_timeout(nth) for nth, worker in enumerate(unneeded, 1)}
        in_the_way, why = (excess, self._bound) if excess > 0 else _in_the_way(load, self._packing)
        expected = Why.FLOOR(floor=self._forecast.reason)
        early: list[WorkerView] = []
        expiring: list[WorkerView] = []
        overdue: list[WorkerView] = []
        for worker in release.idle:
            idle = now - (now if worker.idle_since is None else worker.idle_since)
            surplus, is_expiring = self._surplus - len(overdue), _is_expiring(worker, pool, now)
            if worker.id in load.needed:
                release.keep([worker], Why.NEEDED())
            # One that is in the way of a fresh worker here is replaced, so the floor does not hold it.
            elif in_the_way > 0 and (
                surplus > 0 or excess > 0 or (load.workers_held_back and worker.expires)
            ):
                in_the_way, self._surplus = in_the_way - 1, self._surplus - 1
                early.append(worker)
            elif is_expiring and self._replacing and (worker.expires or 0) > now:
                release.keep([worker], Why.AWAITS_REPLACEMENT())
            elif is_expiring:
                expiring.append(worker)
            elif surplus <= 0:
                release.keep([worker], Why.FLOOR(floor=self._floor))
            elif 0 < self._spare - len(overdue) - len(early) <= self._forecast.keep:
                release.keep([worker], expected)
            elif idle < (timeout := timeouts[worker.id]):
                release.keep([worker], within_timeout(seconds=idle, timeout=timeout))
                self.next_change = min(self.next_change, now + timeout - idle)
            else:
                overdue.append(worker)
        shortest = min((timeouts[worker.id] for worker in overdue), default=0)
        self._step(-release.stop(overdue, Stop.IDLE), Why.RELEASE_IDLE, seconds=shortest)
        self._step(-release.stop(early, Stop.BOUND), Why.RELEASE_EARLY, because=why)
        self._step(-release.stop(expiring, Stop.EXPIRY), Why.RELEASE_EXPIRING)
        self.next_change = min(self.next_change, release.next_change)
        overruled = release.stop_held(self._target - self._most)
        self._step(-overruled, Why.RELEASE_HELD, because=self._bound)

    def drain(self) -> None:
        if drained := self._release.drain_above(self._most, self._target, self._bound):
            self._reasons.append(Why.DRAIN(n=drained, because=self._bound))

    def plan(self) -> PoolPlan:
        load, pool = self._load, self._pool
        can_start, obstacle = load.can_start(self._packing.budget)
        in_trouble = self._most and not can_start and (pool.back_off or pool.probing)
        if load.held_back or (load.crowded_out and not can_start) or in_trouble or self._floor_is_over_budget:
            self._reasons.append(Why.CANNOT_START(because=obstacle))
        return self._release.plan(
            max(0, self._target),
            tuple(self._reasons or ([] if self._release.named_to_drain else [_no_change_reason(pool, load)])),
            has_room_coming=bool(can_start or load.new or load.booting),
            unmet=load.held_back,
            policy_state=self._expected.state_after(len(self._release.stopped)),
        )

    def _step(self, slots: int, why: Why, **values: object) -> None:
        """Move the target by `slots`, and give the reason."""
        if slots:
            self._target += slots
            self._reasons.append(why(n=abs(slots), **values))

    def _above_floor(self) -> tuple[int, int, str]:
        """Returns the lasting spare workers, how many could go before a floor binds, and which."""
        load, pool = self._load, self._pool
        lasting = [w for w in pool.workers if not w.closed and not _is_expiring(w, pool, self._now)]
        own = pool.unlisted + sum(worker.job is not None for worker in lasting) + load.booting_used + load.new
        spare = sum(worker.idle_since is not None and worker.id not in load.needed for worker in lasting)
        return spare, *min(
            (own - pool.min_workers, pool.setting("min_workers")),
            (spare - self._rule.spare_workers, pool.setting("spare_workers")),
            key=lambda floor: floor[0],
        )


def _bound(pool: PoolView, packing: Packing) -> tuple[int, Reason]:
    """The most workers that the pool may have now, and why no more."""
    most = most_workers(pool)
    if (within_budget := packing.slots_within_budget.get(pool.name, most)) < most:
        return within_budget, Why.OVER_BUDGET()
    if (pool.overridden or "max_workers" in pool.scheduled) and not pool.drained:
        return most, at_its_maximum(pool)
    return most, Why.OVER_MAXIMUM(n=most) if most else Why.EMPTYING()


def _expiry_notice(pool: PoolView) -> float:
    """How long before a worker expires its replacement is asked for. A boot may take longer than usual."""
    return min(2 * pool.boot_time, (pool.size.time or 0) / 2)


def _is_expiring(worker: WorkerView, pool: PoolView, now: float) -> bool:
    return worker.expires is not None and worker.expires - now <= _expiry_notice(pool)


def _in_the_way(load: Load, packing: Packing) -> tuple[int, Reason | None]:
    """How many idle workers should not wait for their timeout, and why."""
    pool = load.pool
    if load.workers_held_back and pool.size.time is not None:
        return load.workers_held_back, Why.FRESH_WORKER_NEEDED()
    for other in packing.loads.values():
        if other.crowded_out and (other is not load or pool.size.time is not None):
            # Only a provider's quota and machines, or the budget, are shared between pools.
            if not (other.pool.over_quota or other.pool.sold_out or pool.price):
                continue
            return len(pool.workers), Why.ROOM_NEEDED(pool=other.pool.name)
    return 0, None


def _no_change_reason(pool: PoolView, load: Load) -> Reason:
    if not pool.slots and not pool.workers:
        return Why.NOTHING_WAITS()
    busy = sum(worker.idle_since is None for worker in pool.workers)
    counts = {"busy": busy, "idle": len(pool.workers) - busy, "booting": load.booting}
    return Why.NO_CHANGE(counts=", ".join(f"{count} {state}" for state, count in counts.items() if count))
