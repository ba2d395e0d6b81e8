"""What `controller.max_cost_per_hour` lets a pool start, and which pools shrink once it has been lowered."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial

from slotwise.model.snapshots import DemandRule, PoolView

_ROUNDING = 1e-9  # Prices are floats: 0.3 / 0.1 is just under 3.


def affordable(budget: float, pool: PoolView) -> int:
    """How many more workers the unspent `budget` pays for."""
    if not pool.price or budget == math.inf:
        return pool.max_workers
    return max(0, math.floor(budget / pool.price + _ROUNDING))


def slots_within_budget(budget: float, pools: Sequence[PoolView], needed: Collection[str]) -> dict[str, int]:
    """Returns the slots left to each pool that must shrink because the unspent `budget` is below zero.

    Jobs that are stopping or draining anyway count first. Then go unstarted requests and idle workers that
    are not `needed` for waiting work, in every pool, then those with a hold, and last the workers in use.
    """
    if budget >= 0:
        return {}
    able = [p for p in pools if p.price and isinstance(p.rule, DemandRule) and not (p.stale or p.pinned)]
    # Each workload works this out at its own tick, so all use one order. Spark's busy workers cannot drain.
    able.sort(key=lambda pool: (pool.is_external, pool.name))
    excess = -budget - sum(pool.price * pool.stopping for pool in able)
    slots: dict[str, int] = {}
    rounds: list[Callable[[PoolView], int]] = [
        _closed,
        partial(_unused, needed, held=False),
        partial(_unused, needed, held=True),
    ]
    # Closing a busy worker cannot be undone, and a pool that cannot be read may have idle ones to give.
    if not any(pool.stale and pool.price and pool.slots for pool in pools):
        rounds.append(lambda pool: pool.slots)
    for offer in rounds:
        for pool in able:
            left = slots.get(pool.name, pool.slots)
            if (given_up := min(left, offer(pool), math.ceil(excess / pool.price - _ROUNDING))) > 0:
                slots[pool.name] = left - given_up
                excess -= given_up * pool.price
    return slots


def _closed(pool: PoolView) -> int:
    return sum(worker.closed for worker in pool.workers if worker.job)


def _unused(needed: Collection[str], pool: PoolView, *, held: bool) -> int:
    idle = (w for w in pool.workers if w.job and w.idle_since is not None and bool(w.hold) == held)
    return (0 if held else pool.unstarted) + sum(not (w.closed or w.keep or w.id in needed) for w in idle)
