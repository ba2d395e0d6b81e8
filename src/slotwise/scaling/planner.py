"""Plans the pools of one workload together."""

import math
from dataclasses import replace

from slotwise.model.plans import Plan, PoolPlan
from slotwise.model.reasons import Reason, Why
from slotwise.model.snapshots import PoolView, Snapshot, SpytRule
from slotwise.scaling.budget import affordable
from slotwise.scaling.demand import plan_demand
from slotwise.scaling.last_slot import keep_last_slot
from slotwise.scaling.packing import Packing
from slotwise.scaling.spyt import plan_spyt


def plan(snapshot: Snapshot) -> Plan:
    packing = Packing(snapshot)
    plans, next_change = [], min(snapshot.next_change, packing.next_change)
    for pool in snapshot.pools:
        load = packing.loads[pool.name]
        if pool.stale:
            pool_plan, change = _leave_alone(pool, pool.stale), math.inf
        elif isinstance(pool.rule, SpytRule):
            pool_plan, settled = plan_spyt(
                pool, pool.rule, snapshot.waiting_apps, affordable(packing.budget, pool)
            )
            packing.budget -= max(0, pool_plan.target - pool.slots) * pool.price
            change = math.inf if settled else snapshot.now
        else:
            pool_plan, change = plan_demand(load, pool.rule, packing, snapshot.now)
        pool_plan = pool_plan if pool.stale else keep_last_slot(load, pool_plan)
        plans.append(replace(pool_plan, demand=load.demand))
        next_change = min(next_change, change)
    return Plan(tuple(plans), packing.outlooks, None if next_change == math.inf else next_change)


def _leave_alone(pool: PoolView, stale: Reason) -> PoolPlan:
    """Unknown is not zero."""
    kept = {worker.job or worker.id: Why.UNREAD() for worker in pool.workers}
    return PoolPlan(pool.name, pool.slots, pool.slots, (stale,), kept=kept, policy_state=pool.policy_state)
