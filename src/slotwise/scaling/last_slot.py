"""The one slot that some pools must keep. It binds after every policy, bound and budget has had its say."""

from dataclasses import replace

from slotwise.model.plans import PoolPlan
from slotwise.model.snapshots import WorkerView
from slotwise.model.units import counted
from slotwise.scaling.packing import Load


def keep_last_slot(load: Load, plan: PoolPlan) -> PoolPlan:
    pool = load.pool
    if plan.target or not pool.keeps_one_slot:
        return plan
    spared = _worker_to_spare(load, plan)
    stop = tuple(job for job in plan.stop if not spared or job != spared.job)
    plan = replace(plan, target=1, stop=stop)
    if spared and spared.job:
        # A pool that should be empty keeps its worker, but gives it no work.
        closes = not pool.max_workers and pool.can_drain and not spared.closed
        kept = {**plan.kept, spared.job: "it holds the slot that must stay"}
        plan = replace(plan, kept=kept, drain=plan.drain + (spared.job,) * closes)
    if not pool.slots:
        move = "starting the one worker that must stay"
    elif stop:
        move = (
            f"{'releasing' if pool.slots > 1 else 'replacing'} {counted(len(stop), 'worker')}; one slot stays"
        )
    else:
        move = "withdrawing all slots but one" if pool.slots > 1 else "no change: one slot must stay"
    trouble = pool.max_workers and (pool.resting or pool.probing)
    return replace(plan, reason=f"{move}; {trouble}" if trouble else move)


def _worker_to_spare(load: Load, plan: PoolPlan) -> WorkerView | None:
    """None if a fresh worker would serve better: the stopped job is then replaced in its slot."""
    pool, wants_fresh = load.pool, load.booting_used or load.new or load.workers_held_back
    leaving = [worker for worker in pool.workers if worker.job in plan.stop]
    if pool.max_workers:
        leaving = [worker for worker in leaving if not worker.closed and not wants_fresh]
    return max(leaving, key=lambda worker: (not worker.closed, worker.idle_since or 0), default=None)
