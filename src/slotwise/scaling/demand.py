"""The default policy: ask for what the waiting work needs in one step, and release what idles."""

import math

from slotwise.model.plans import PoolPlan
from slotwise.model.snapshots import DemandRule, PoolView, WorkerView
from slotwise.model.units import counted, format_duration
from slotwise.scaling.history import expect
from slotwise.scaling.packing import BUDGET_SPENT, ROOM_SOON, Load, Packing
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
        self._reasons: list[str] = []
        self._surplus, self._floor = self._above_floor()
        self._replacing = bool(load.booting)
        """A worker is on its way, so one that is about to expire is kept until then."""
        self._floor_is_over_budget = False

        notices = (
            worker.expires - _expiry_notice(pool) for worker in pool.workers if worker.expires is not None
        )
        holds = (worker.hold.until for worker in pool.workers if worker.hold and worker.hold.until)
        ahead = (when for when in (*notices, *holds) if when > now)
        self.next_change = min(ahead, default=math.inf)
        self._step(-len(self._release.stopped), "releasing {}", "drained worker")

    def grow(self) -> None:
        load, packing = self._load, self._packing
        self._step(load.new, "starting {} for waiting work", "worker")
        if load.deferred:
            self._reasons.append(f"starting none for {counted(load.deferred, 'waiting task')}: {ROOM_SOON}")
            self.next_change = self._now
        lacking = -self._surplus - (load.booting - load.booting_used)
        allowed, obstacle = load.can_start(packing.budget)
        self._floor_is_over_budget = lacking > allowed and obstacle == BUDGET_SPENT
        if extra := min(max(0, lacking), allowed):
            packing.budget -= extra * self._pool.price
            self._replacing = True
            self._step(extra, f"starting {{}} for {self._floor}", "worker")

    def withdraw(self) -> None:
        load, pool = self._load, self._pool
        unwanted = load.booting - load.booting_used - max(0, -self._surplus)
        excess = max(unwanted, self._target - self._most, load.booting - 1 if pool.probing else 0)
        self._step(-self._release.withdraw(excess), "withdrawing {}", "unstarted request")

    def release_idle(self) -> None:
        load, pool, release, now = self._load, self._pool, self._release, self._now
        excess = self._target - self._most
        setting = "`idle_timeout` is auto, now" if self._rule.idle_timeout is None else "`idle_timeout` is"
        unneeded = [worker.id for worker in reversed(release.idle) if worker.id not in load.needed]
        timeouts = {worker: self._expected.idle_timeout(nth) for nth, worker in enumerate(unneeded, 1)}
        in_the_way, why = (excess, self._bound) if excess > 0 else _in_the_way(load, self._packing)
        early: list[WorkerView] = []
        expiring: list[WorkerView] = []
        overdue: list[WorkerView] = []
        for worker in release.idle:
            idle = now - (now if worker.idle_since is None else worker.idle_since)
            surplus, is_expiring = self._surplus - len(overdue), _is_expiring(worker, pool, now)
            if worker.id in load.needed:
                release.keep([worker], "needed for waiting work")
            # One that is in the way of a fresh worker here is replaced, so the floor does not hold it.
            elif in_the_way > 0 and (
                surplus > 0 or excess > 0 or (load.workers_held_back and worker.expires)
            ):
                in_the_way, self._surplus = in_the_way - 1, self._surplus - 1
                early.append(worker)
            elif is_expiring and self._replacing and (worker.expires or 0) > now:
                release.keep([worker], "about to expire, and kept until its replacement is up")
            elif is_expiring:
                expiring.append(worker)
            elif surplus <= 0:
                release.keep([worker], f"idle, kept for {self._floor}")
            elif idle < (timeout := timeouts[worker.id]):
                release.keep(
                    [worker], f"idle for {format_duration(idle)}; {setting} {format_duration(timeout)}"
                )
                self.next_change = min(self.next_change, now + timeout - idle)
            else:
                overdue.append(worker)
        shortest = min((timeouts[worker.id] for worker in overdue), default=0)
        self._step(
            -release.stop(overdue), f"releasing {{}} idle for {format_duration(shortest)} or more", "worker"
        )
        self._step(-release.stop(early), f"releasing {{}} early, because {why}", "idle worker")
        self._step(-release.stop(expiring), "releasing {} about to expire", "idle worker")
        overruled = release.stop_held(self._target - self._most)
        self._step(-overruled, f"releasing {{}} despite shuffle output, because {self._bound}", "idle worker")

    def drain(self) -> None:
        if drained := self._release.drain_above(self._most, self._target):
            self._reasons.append(f"draining {counted(drained, 'busy worker')}, because {self._bound}")

    def plan(self) -> PoolPlan:
        load, pool = self._load, self._pool
        can_start, obstacle = load.can_start(self._packing.budget)
        in_trouble = self._most and not can_start and (pool.resting or pool.probing)
        if load.held_back or (load.crowded_out and not can_start) or in_trouble or self._floor_is_over_budget:
            self._reasons.append(f"no more can start: {obstacle}")
        return self._release.plan(
            max(0, self._target),
            "; ".join(self._reasons) or _no_change_reason(pool, load),
            has_room_coming=bool(can_start or load.new or load.booting),
            unmet=load.held_back,
            policy_state=self._expected.state_after(len(self._release.stopped)),
        )

    def _step(self, slots: int, reason: str, noun: str) -> None:
        """Move the target by `slots`. In `reason`, "{}" stands for so many of `noun`."""
        if slots:
            self._target += slots
            self._reasons.append(reason.replace("{}", counted(abs(slots), noun), 1))

    def _above_floor(self) -> tuple[int, str]:
        """How many workers could go before a floor binds, and which. Only those that will last count."""
        load, pool = self._load, self._pool
        lasting = [w for w in pool.workers if not w.closed and not _is_expiring(w, pool, self._now)]
        own = pool.unlisted + sum(worker.job is not None for worker in lasting) + load.booting_used + load.new
        spare = sum(worker.idle_since is not None and worker.id not in load.needed for worker in lasting)
        return min(
            (own - pool.min_workers, pool.setting("min_workers")),
            (spare - self._rule.spare_workers, pool.setting("spare_workers")),
            key=lambda floor: floor[0],
        )


def _bound(pool: PoolView, packing: Packing) -> tuple[int, str]:
    """The most workers that the pool may have now, and why no more."""
    most = most_workers(pool)
    if (within_budget := packing.slots_within_budget.get(pool.name, most)) < most:
        return within_budget, "the cost is above `controller.max_cost_per_hour`"
    if "max_workers" in pool.scheduled and not pool.drained:
        return most, at_its_maximum(pool)
    return most, f"the pool may have only {most} now" if most else "the pool is being emptied"


def _expiry_notice(pool: PoolView) -> float:
    """How long before a worker expires its replacement is asked for. A boot may take longer than usual."""
    return min(2 * pool.boot_time, (pool.size.time or 0) / 2)


def _is_expiring(worker: WorkerView, pool: PoolView, now: float) -> bool:
    return worker.expires is not None and worker.expires - now <= _expiry_notice(pool)


def _in_the_way(load: Load, packing: Packing) -> tuple[int, str]:
    """How many idle workers should not wait for their timeout, and why."""
    pool = load.pool
    if load.workers_held_back and pool.size.time is not None:
        return load.workers_held_back, "waiting work needs a worker with more time left"
    for other in packing.loads.values():
        if other.crowded_out and (other is not load or pool.size.time is not None):
            # Only a provider's quota and machines, or the budget, are shared between pools.
            if not (other.pool.over_quota or other.pool.sold_out or pool.price):
                continue
            return len(pool.workers), f'pool "{other.pool.name}" needs the room'
    return 0, ""


def _no_change_reason(pool: PoolView, load: Load) -> str:
    if not pool.slots and not pool.workers:
        return "nothing waits for it"
    busy = sum(worker.idle_since is None for worker in pool.workers)
    counts = {"busy": busy, "idle": len(pool.workers) - busy, "booting": load.booting}
    return "no change: " + ", ".join(f"{count} {state}" for state, count in counts.items() if count)
