"""A tick's second step: take a snapshot, and hold the plan that is made from it against the present."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from slotwise.controller.pool import Pool
from slotwise.model.overrides import Action
from slotwise.model.plans import PoolPlan, Stop
from slotwise.model.reasons import Why
from slotwise.model.snapshots import DemandRule, PoolView, Snapshot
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
    # What others cost is enough to know, unless the budget is overspent and some pool must shrink.
    is_overspent = budget is not None and sum(each.cost_per_hour for each in pools) > budget
    views = {peer: peer.view(now) for peer in pools if peer.workload is pool.workload or is_overspent}
    if budget is not None:
        budget -= sum(other.cost_per_hour for other in pools if other not in views)
    own = views[pool]
    if len(views) > 1 and not pool.observing(own):
        # Neither work nor a saving must be left to a pool that will do nothing about it.
        for peer, view in views.items():
            if why := peer.observing(view):
                observes = Why.OBSERVES(because=why)
                views[peer] = replace(view, back_off=observes, pinned=observes)
    peers = tuple(view for peer, view in views.items() if peer.workload is pool.workload)
    others = tuple(
        _as_last_planned(view, peer) for peer, view in views.items() if peer.workload is not pool.workload
    )
    backlog = pool.workload.backlog(peers)
    peers = tuple(_with_spares(view, backlog) for view in peers)
    snapshot = Snapshot(now, peers, backlog.demand, backlog.waiting_apps, budget, others, backlog.next_change)
    return Situation(snapshot, own, backlog, len(pool.roster.by_job))


def _with_spares(view: PoolView, backlog: Backlog) -> PoolView:
    rule, most, forecast = view.rule, backlog.most_spares.get(view.name), backlog.forecasts.get(view.name)
    if most is not None and isinstance(rule, DemandRule):
        rule = replace(rule, spare_workers=min(most, rule.spare_workers))
    return view if rule is view.rule and forecast is None else replace(view, rule=rule, forecast=forecast)


def _as_last_planned(view: PoolView, pool: Pool) -> PoolView:
    """Marks the idle workers that another workload's waiting work needs, which only its own plan knows."""
    if pool.reading is None:
        return replace(view, stale=Why.UNREAD())
    kept, needed = pool.plan.kept if pool.plan else {}, Why.NEEDED()
    workers = (
        replace(each, keep=needed) if kept.get(each.job or "") == needed else each for each in view.workers
    )
    return replace(view, workers=tuple(workers))


def sparing_the_busy(plan: PoolPlan, pool: Pool) -> PoolPlan:
    """Returns the plan, less the workers that have since taken work or must stay. Needs the lock."""
    spared = {}
    workers = {worker.job: worker for worker in pool.workload.workers(pool.name)} if plan.stop else {}
    for job, cause in plan.stop.items():
        if (worker := workers.get(job)) and worker.idle_since is None:
            spared[job] = Why.BUSY()
        elif worker and (protected := pool.overridden(Action.PROTECT, worker.id)):
            spared[job] = protected
        elif worker and worker.hold and cause is not Stop.FORCED:
            spared[job] = worker.hold.reason
    if not spared:
        return plan
    return replace(
        plan,
        target=min(plan.target + len(spared), max(plan.slots, plan.target)),
        stop={job: cause for job, cause in plan.stop.items() if job not in spared},
        kept={**plan.kept, **spared},
        reasons=(*plan.reasons, Why.SPARED(n=len(spared))),
    )
