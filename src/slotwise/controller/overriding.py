"""Sets, undoes and ends a pool's overrides, and records each such step. Needs the store's lock."""

from dataclasses import replace

import structlog

from slotwise.controller.pool import Pool
from slotwise.model.overrides import Action, Override
from slotwise.model.reasons import Reason, Why
from slotwise.model.status import ChangeOutcome, OverrideStatus

log = structlog.get_logger()


def set_override(pool: Pool, override: Override, now: float) -> None:
    pool.overrides.set(override)
    _record(pool, Why.OVERRIDE_SET(because=override.reason(is_dry_run=pool.is_dry_run)), now)


def undo_override(pool: Pool, action: Action, worker: str, now: float) -> None:
    if pool.overrides.lift(action, worker):
        _record(pool, Why.OVERRIDE_UNDONE(action=f"{action} {worker or pool.name}"), now)


def end_overrides(pool: Pool, now: float) -> bool:
    """Lift those whose time is up or whose worker is gone. Returns whether there were any."""
    before = pool.overrides.all
    workers = {member.id for member in pool.roster.members.values()} if before else set()
    for override in before:
        if (override.until is not None and now >= override.until) or override.worker not in {"", *workers}:
            pool.overrides.lift(override.action, override.worker)
            _record(pool, Why.OVERRIDE_ENDED(because=override.reason(is_dry_run=pool.is_dry_run)), now)
    return pool.overrides.all != before


def overrides_in_words(pool: Pool) -> tuple[OverrideStatus, ...]:
    return tuple(
        OverrideStatus(
            each.action,
            each.worker,
            each.until,
            pool.is_dry_run,
            str(each.reason(is_dry_run=pool.is_dry_run)),
        )
        for each in pool.overrides.all
    )


def _record(pool: Pool, why: Reason, now: float) -> None:
    reason = str(why)
    log.info("override", pool=pool.name, reason=reason)
    pool.record.overridden(
        pool.slots, reason, now, ChangeOutcome.PLANNED if pool.is_dry_run else ChangeOutcome.DONE
    )
    pool.status = replace(pool.status, overrides=overrides_in_words(pool), drained=pool.drained)
    pool.record.save(pool.status, pool.policy_state, now)
