"""The default policy: ask for what the waiting work needs in one step, and release what idles."""

import math

from slotwise.model.plans import PoolPlan
from slotwise.model.snapshots import DemandRule, PoolView, WorkerView
from slotwise.model.units import counted, format_duration
from slotwise.scaling.history import expect
from slotwise.scaling.packing import ROOM_SOON, Load, Packing
from slotwise.scaling.release import Release, most_workers


def plan_demand(load: Load, rule: DemandRule, packing: Packing, now: float) -> tuple[PoolPlan, float]:
    """The plan, and the earliest time at which it could be another."""
    pool = load.pool
    most, bound = _bound(pool, packing)
    release, reasons, expected = Release(pool), [], expect(load, rule, now)
    if release.stopped:
        reasons.append(f"releasing {counted(len(release.stopped), 'drained worker')}")
    release.keep((worker for worker in release.idle if worker.id in load.needed), "needed for waiting work")
    unused = [worker for worker in release.idle if worker.id not in load.needed]

    # Beyond the waiting work, `min_workers` and `spare_workers` are met by workers that will last.
    lasting = [worker for worker in pool.workers if not worker.closed and not _is_expiring(worker, pool, now)]
    spare = sum(worker.idle_since is not None and worker.id not in load.needed for worker in lasting)
    coming, unused_booting = load.booting_used + load.new, load.booting - load.booting_used
    above_min = pool.unlisted + sum(worker.job is not None for worker in lasting) + coming - pool.min_workers
    surplus = min(above_min, spare - max(rule.spare_workers, expected.spare_workers))
    floor = "`min_workers`" if surplus == above_min else "`spare_workers`"
    if surplus < above_min and expected.spare_workers > rule.spare_workers:
        floor = "work that comes at this time of every hour"

    target = pool.slots - len(release.stopped) + load.new
    if load.new:
        reasons.append(f"starting {counted(load.new, 'worker')} for waiting work")
    if load.deferred:
        reasons.append(f"starting none for {counted(load.deferred, 'waiting task')}: {ROOM_SOON}")
    if extra := min(max(0, -surplus - unused_booting), load.can_start(packing.budget)[0]):
        packing.budget -= extra * pool.price
        target += extra
        reasons.append(f"starting {counted(extra, 'worker')} for {floor}")
    # Requests that the provider has no room for keep their place in its queue while nothing else will do.
    unwanted = 0 if load.crowded_out and pool.over_quota else unused_booting - max(0, -surplus)
    if withdrawn := release.withdraw(max(unwanted, target - most, load.booting - 1 if pool.probing else 0)):
        target -= withdrawn
        reasons.append(f"withdrawing {counted(withdrawn, 'unstarted request')}")

    timeout, next_change = expected.idle_timeout, now if load.deferred else expected.next_change
    timeout_is = f"`idle_timeout` is {'auto, now ' * (rule.idle_timeout is None)}{format_duration(timeout)}"
    urgent, why = (target - most, bound) if target > most else _in_the_way(load, packing)
    overdue = 0
    for worker in unused:
        idle = now - (now if worker.idle_since is None else worker.idle_since)
        # One that is in the way of a fresh worker here is replaced, so the floor does not hold it.
        if urgent > 0 and (surplus > 0 or target > most or (load.short and worker.expires)):
            urgent -= 1
        elif _is_expiring(worker, pool, now) and (extra or load.booting) and (worker.expires or 0) > now:
            release.keep([worker], "about to expire, and kept until its replacement is up")
            continue
        elif _is_expiring(worker, pool, now):
            why = why or "it is about to expire"
            surplus += 1
        elif surplus <= 0:
            release.keep([worker], f"idle, kept for {floor}")
            continue
        elif idle < timeout:
            release.keep([worker], f"idle for {format_duration(idle)}; {timeout_is}")
            next_change = min(next_change, now + timeout - idle)
            continue
        else:
            overdue += 1
        surplus -= 1
        target -= release.stop([worker])
    if overdue:
        reasons.append(f"releasing {counted(overdue, 'worker')} idle for {format_duration(timeout)} or more")
    if early := sum(worker.job in release.stopped for worker in unused) - overdue:
        reasons.append(f"releasing {counted(early, 'idle worker')} early, because {why}")

    if drained := release.drain_above(most, target):
        reasons.append(f"draining {counted(drained, 'busy worker')}, because {bound}")
    can_start, obstacle = load.can_start(packing.budget)
    if load.held_back or load.crowded_out or (most and not can_start and (pool.resting or pool.probing)):
        reasons.append(f"no more can start: {obstacle}")
    plan = release.plan(
        max(0, target),
        "; ".join(reasons) or _steady(pool, load),
        has_room_coming=bool(can_start or load.new or (load.booting and not pool.over_quota)),
        demand=coming + load.short,
        unmet=load.held_back,
        memory=expected.memory_after(len(release.stopped)),
    )
    expiries = (worker.expires - _notice(pool) for worker in pool.workers if worker.expires is not None)
    return plan, min([next_change, *(when for when in expiries if when > now)])


def _bound(pool: PoolView, packing: Packing) -> tuple[int, str]:
    """The most workers that the pool may have now, and why no more."""
    most = most_workers(pool)
    if packing.budget < -1e-9 and pool.price:
        # The budget has been lowered. What this pool gives up, the next need not.
        paid = pool.slots + pool.stopping
        given_up = min(paid, math.ceil(-packing.budget / pool.price - 1e-9))
        packing.budget = min(0, packing.budget + given_up * pool.price)
        if paid - given_up < most:
            return paid - given_up, "the cost is above `controller.max_cost_per_hour`"
    return most, f"the pool may have only {most} now" if most else "the pool is being emptied"


def _notice(pool: PoolView) -> float:
    """How long before a worker expires its replacement is asked for. A boot may take longer than usual."""
    return min(2 * pool.boot_time, (pool.size.time or 0) / 2)


def _is_expiring(worker: WorkerView, pool: PoolView, now: float) -> bool:
    return worker.expires is not None and worker.expires - now <= _notice(pool)


def _in_the_way(load: Load, packing: Packing) -> tuple[int, str]:
    """How many idle workers should not wait for their timeout, and why."""
    pool = load.pool
    if load.short and pool.size.time is not None:
        return load.short, "waiting work needs a worker with more time left"
    for other in packing.loads.values():
        if other.crowded_out and (other is not load or pool.size.time is not None):
            # Only a provider's quota, or the budget, is shared between pools.
            if not other.pool.over_quota and not pool.price:
                continue
            return len(pool.workers), f'pool "{other.pool.name}" needs the room'
    return 0, ""


def _steady(pool: PoolView, load: Load) -> str:
    if not pool.slots and not pool.workers:
        return "nothing waits for it"
    busy = sum(worker.idle_since is None for worker in pool.workers)
    counts = {"busy": busy, "idle": len(pool.workers) - busy, "booting": load.booting}
    return "no change: " + ", ".join(f"{count} {state}" for state, count in counts.items() if count)
