"""A tick's last step: tell what was decided and done, in the pool's status, the store and the log."""

from dataclasses import replace
from functools import cache

import structlog

from slotwise.controller.overriding import overrides_in_words
from slotwise.controller.planning import Situation
from slotwise.controller.pool import Pool
from slotwise.model.jobs import Reading
from slotwise.model.plans import Plan, PoolPlan
from slotwise.model.reasons import codes, in_words
from slotwise.model.resources import CPU
from slotwise.model.status import Change, ChangeOutcome, PoolStatus
from slotwise.model.units import counted

log = structlog.get_logger()


def report_plan(
    pool: Pool, plan: PoolPlan, whole: Plan, situation: Situation, seconds: float, *, acts: bool
) -> None:
    """Needs the lock."""
    before, last, observed, now = pool.status, pool.plan, pool.observes, situation.snapshot.now
    pool.plan, pool.policy_state, pool.observes = plan, plan.policy_state, pool.observing(situation.view)
    is_proposal = bool(pool.observes or (plan.changes and not acts))
    pool.keep_failure_if_it_holds(plan)
    status = describe(pool, plan, whole, situation, seconds, is_proposal=is_proposal)
    if is_proposal:
        pool.change = Change(status.reason, ChangeOutcome.PLANNED) if plan.changes else None
        status = replace(status, change=pool.change)
    pool.status = status
    pool.record.ticked(_with_brief_work(status, pool, before.last_good_tick), pool.policy_state, now)
    if pool.observes and pool.observes != observed:
        log.info("only observing", pool=pool.name, reason=status.observing)
    if last is None:
        for override in status.overrides:
            log.info("override", pool=pool.name, reason=override.text)
    for warning in set(status.warnings).difference(before.warnings):
        log.warning("about the pool", pool=pool.name, problem=warning)
    is_new = last is None or (plan.slots, plan.target, plan.stop) != (last.slots, last.target, last.stop)
    if acts or (plan.changes and pool.observes and is_new):
        pool.record.decided(plan, status.reason, now, None if acts else ChangeOutcome.PLANNED)
        if is_new or not pool.failure:
            verb = "resizing" if acts else "would resize"
            log.info(verb, pool=pool.name, slots=plan.slots, target=plan.target, reason=status.reason)


def _with_brief_work(status: PoolStatus, pool: Pool, last_tick: float | None) -> PoolStatus:
    """Returns the status for the record, in which a worker that has worked since the last tick is busy."""
    idle = ((each.idle_since, each.ready) for each in pool.roster.members.values() if each.idle_since)
    worked = sum(since > max(ready or 0, last_tick or since) for since, ready in idle)
    return replace(status, busy=min(status.workers, status.busy + worked)) if worked else status


def report_change(pool: Pool, now: float) -> None:
    """Needs the lock."""
    workers = pool.workload.workers(pool.name)
    pool.status = replace(
        pool.status,
        change=pool.change,
        slots=pool.slots,
        running=pool.reading.running if pool.reading else 0,
        workers=len(workers),
        booting=max(0, pool.slots - len(pool.roster.by_job)),
        cpus=min(pool.status.cpus, len(workers) * pool.size.cpus),
    )
    pool.record.ticked(pool.status, pool.policy_state, now)


def describe(
    pool: Pool, plan: PoolPlan, whole: Plan, situation: Situation, tick_seconds: float, *, is_proposal: bool
) -> PoolStatus:
    """Returns the pool as `status` and `plan` show it, with its reasons in words."""
    view, backlog, now = situation.view, situation.backlog, situation.snapshot.now
    ours = [d for d in backlog.demand if (not d.pools or pool.name in d.pools) and view.size.holds(d.need)]
    usable = [worker for worker in view.workers if not worker.closed or worker.idle_since is None]
    free = sum(max(0, worker.free.millicpus) for worker in usable)
    cpus = len(usable) * view.size.millicpus
    reading, requests = pool.reading or Reading(0, 0), pool.roster.requests
    # Lifting a task pool's limit would help nobody, and a rival sets its own.
    lift_limit = reading.lift_limit if view.is_external and not reading.rival else ""
    warnings = [reading.keeps_one_slot, *reading.warnings]
    if lift_limit and pool.settings.mode == "observe":
        warnings.append(limit_warning(view.slots, backlog.waiting_apps, lift_limit))
    # Most workers stay for one of a few reasons.
    words = cache(lambda reason: in_words([reason], planned=is_proposal))
    return PoolStatus(
        pool.name,
        pool.settings.provider.kind,
        pool.settings.workload,
        view.price,
        observing=str(pool.observing(view) or ""),
        min_workers=view.min_workers,
        max_workers=view.max_workers,
        slots=view.slots,
        running=view.running,
        planned=max(0, view.slots - view.running),
        workers=len(view.workers),
        busy=sum(worker.idle_since is None for worker in view.workers),
        booting=max(0, view.slots - view.hosting),
        unmatched=sum(worker.job is None for worker in view.workers),
        cpus=cpus / CPU,
        cpus_used=max(0, cpus - free) / CPU,
        waiting=sum(demand.count for demand in ours) + backlog.unserved.get(pool.name, 0),
        waiting_cpus=sum(d.count * (view.size if d.alone else d.need).millicpus for d in ours) / CPU,
        waiting_apps=backlog.waiting_apps,
        longest_wait=backlog.longest_wait,
        demand=plan.demand,
        unmet=plan.unmet,
        target=plan.target,
        reason=in_words(plan.reasons, planned=is_proposal),
        reason_codes=codes(plan.reasons),
        kept={job: words(reason) for job, reason in plan.kept.items()},
        kept_codes={job: reason.code for job, reason in plan.kept.items()},
        stale=pool.stale,
        last_good_tick=pool.status.last_good_tick if pool.stale else now,
        failed_readings=pool.failed_readings,
        tick_seconds=tick_seconds,
        suspended_since=pool.suspended_since,
        rival=reading.rival,
        boot_time=view.boot_time,
        configured_boot_time=pool.settings.first_boot_time,
        cost=pool.roster.cost(now),
        change=pool.change,
        warnings=tuple(filter(None, warnings)),
        longest_boot=max(0, now - requests[0].requested) if requests else 0,
        lift_limit=lift_limit,
        applications=pool.workload.notes(pool.name, backlog, whole),
        drained=view.drained,
        overrides=overrides_in_words(pool),
        schedule=view.schedule if "max_workers" in view.scheduled and not view.overridden else "",
        start_failure=pool.health.start_failure,
        workers_by_job={worker.job: worker.id for worker in view.workers if worker.job},
    )


def limit_warning(slots: int, waiting_apps: int, lift_limit: str) -> str:
    waiting = f", with {counted(waiting_apps, 'application')} waiting" if waiting_apps else ""
    return (
        f"its operation is limited to {counted(slots, 'slot')} and nothing scales it{waiting}. "
        f"To lift the limit, run: {lift_limit}"
    )
