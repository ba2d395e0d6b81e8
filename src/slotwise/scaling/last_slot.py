"""The one slot that some pools must keep. It binds after every policy, bound and budget has had its say."""

from dataclasses import replace

from slotwise.model.plans import PoolPlan
from slotwise.model.reasons import Why
from slotwise.model.snapshots import WorkerView
from slotwise.scaling.packing import Load


def keep_last_slot(load: Load, plan: PoolPlan) -> PoolPlan:
    pool = load.pool
    if plan.target or not pool.keeps_one_slot:
        return plan
    spared = _worker_to_spare(load, plan)
    stop = {job: cause for job, cause in plan.stop.items() if not spared or job != spared.job}
    plan = replace(plan, target=1, stop=stop)
    if spared and spared.job:
        # A pool that should be empty keeps its worker, but gives it no work.
        closes = not (pool.max_workers or pool.is_external or spared.closed)
        kept = {**plan.kept, spared.job: Why.LAST_SLOT()}
        plan = replace(plan, kept=kept, drain=plan.drain + (spared.job,) * closes)
    if not pool.slots:
        move = Why.START_LAST_SLOT()
    elif pool.slots > 1:
        move = Why.RELEASE_TO_LAST_SLOT(n=len(stop)) if stop else Why.WITHDRAW_TO_LAST_SLOT()
    else:
        move = Why.REPLACE_IN_LAST_SLOT(n=len(stop)) if stop else Why.NO_CHANGE_IN_LAST_SLOT()
    trouble = (pool.back_off or pool.probing) if pool.max_workers else None
    return replace(plan, reasons=(move, trouble) if trouble else (move,))


def _worker_to_spare(load: Load, plan: PoolPlan) -> WorkerView | None:
    """None if a fresh worker would serve better: the stopped job is then replaced in its slot."""
    pool, wants_fresh = load.pool, load.booting_used or load.new or load.workers_held_back
    leaving = [worker for worker in pool.workers if worker.job in plan.stop]
    if pool.max_workers:
        leaving = [worker for worker in leaving if not worker.closed and not wants_fresh]
    return max(leaving, key=lambda worker: (not worker.closed, worker.idle_since or 0), default=None)
