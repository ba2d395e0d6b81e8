"""A tick's second step: take a snapshot, and hold the plan that is made from it against the present."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from slotwise.controller.pool import Pool
from slotwise.model.plans import PoolPlan
from slotwise.model.reasons import Why
from slotwise.model.snapshots import PoolView, Snapshot
from slotwise.workloads.protocol import Backlog


@dataclass(frozen=True, slots=True)
class Situation:
    snapshot: Snapshot
    """Of all pools of one workload, from their last readings."""
    view: PoolView
    """Of the pool whose tick it is."""
    backlog: Backlog
    jobs_with_workers: int
    """In that pool's roster, when the snapshot was taken."""


def situation_of(pool: Pool, pools: Collection[Pool], budget: float | None, now: float) -> Situation:
    """Needs the lock."""
    views = {peer: peer.view(now) for peer in pools if peer.workload is pool.workload}
    own = views[pool]
    if len(views) > 1 and not pool.observing(own):
        # Work must not be left to a pool that will do nothing about it.
        for peer, view in views.items():
            if why := peer.observing(view):
                views[peer] = replace(view, back_off=Why.OBSERVES(because=why))
    backlog = pool.workload.backlog(tuple(views.values()))
    if budget is not None:
        budget -= sum(other.cost_per_hour for other in pools if other not in views)
    snapshot = Snapshot(
        now, tuple(views.values()), backlog.demand, backlog.waiting_apps, budget, backlog.next_change
    )
    return Situation(snapshot, own, backlog, len(pool.roster.by_job))


def sparing_the_busy(plan: PoolPlan, pool: Pool) -> PoolPlan:
    """The plan, less the workers that have taken work since its snapshot. Needs the lock."""
    if not plan.stop:
        return plan
    busy = {worker.job for worker in pool.workload.workers(pool.name) if worker.idle_since is None}
    spared = [job for job in plan.stop if job in busy]
    if not spared:
        return plan
    return replace(
        plan,
        target=min(plan.target + len(spared), max(plan.slots, plan.target)),
        stop={job: cause for job, cause in plan.stop.items() if job not in busy},
        kept={**plan.kept, **dict.fromkeys(spared, Why.BUSY())},
        reasons=(*plan.reasons, Why.SPARED(n=len(spared))),
    )
