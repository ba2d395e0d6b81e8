"""Carries out one pool's plan: journal, close, check again, resize. A restart settles what was cut short."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import structlog

from slotwise.config.pools import PoolSettings
from slotwise.controller.pool import Pool
from slotwise.model.clock import Clock
from slotwise.model.errors import UnreachableError
from slotwise.model.events import Event
from slotwise.model.overrides import Action
from slotwise.model.plans import PoolPlan, Stop
from slotwise.model.reasons import Why, in_words
from slotwise.model.status import Change, ChangeOutcome
from slotwise.model.units import counted
from slotwise.providers.protocol import OverQuotaError, Provider, RefusedError, StillIdle
from slotwise.store.database import Store
from slotwise.store.journal import PoolJournal
from slotwise.store.pools import record_outcome

log = structlog.get_logger()

CHANGE = "change"
"""The journal's note of a change that may be half made. It has the provider's settings, so that it can be
settled even if the pool has since left the configuration."""


class PausedError(RefusedError):
    """An operator has paused the pool in the middle of a change."""


@dataclass(frozen=True, slots=True)
class _Obedient:
    """The provider as a workload uses it, heeding a `pause` or a `protect` that comes during a change."""

    pool: Pool

    def signal(self, job: str) -> bool:
        return self._may_stop(job) and self.pool.provider.signal(job)

    def resize(self, slots: int, stop: Sequence[str], still_idle: StillIdle) -> list[str]:
        if self.pool.overridden(Action.PAUSE):
            raise PausedError
        return self.pool.provider.resize(
            slots, stop, lambda jobs: list(filter(self._may_stop, still_idle(jobs)))
        )

    def _may_stop(self, job: str) -> bool:
        pool, member = self.pool, self.pool.roster.by_job.get(job)
        return not (pool.overridden(Action.PAUSE) or (member and pool.overridden(Action.PROTECT, member.id)))


def begin(store: Store, pool: Pool, plan: PoolPlan, now: float) -> None:
    """Called under the lock that the plan was checked under, so the chosen workers are still idle."""
    assert pool.reading
    pool.workload.close_workers(pool.name, [*plan.stop, *plan.drain])
    pool.journal.stage(CHANGE, _note(pool.settings, over=False))
    if pool.settings.scaling.max_release_per_minute and (idle := list(plan.stop.values()).count(Stop.IDLE)):
        pool.overrides.note_release(idle, now)
    store.emit(Event.POOL_RESIZING, pool.name, now, f"{plan.slots} -> {plan.target}")
    # Other pools plan meanwhile, and must count these slots as asked for.
    pool.reading = replace(pool.reading, slots=max(plan.slots, plan.target))


def apply(store: Store, pool: Pool, plan: PoolPlan, clock: Clock) -> UnreachableError | None:
    """Blocks, and returns what it failed with. Nothing reaches the provider before the intent is on disk."""
    name, workload = pool.name, pool.workload
    try:
        store.commit()
        stopped = workload.resize(plan, _Obedient(pool))
    except PausedError:
        with store.lock:
            # The note stays, so that the next tick settles what the provider has left half done.
            pool.journal.stage(CHANGE, _note(pool.settings, over=True))
            store.emit(Event.POOL_RESIZED, name, clock.time())
            _set_outcome(store, pool, Change(in_words(plan.reasons), ChangeOutcome.PARTIAL, "it was paused"))
        return None
    except Exception as error:
        with store.lock:
            _record_failure(store, pool, plan, error, clock)
        if isinstance(error, UnreachableError):
            return error
        raise
    with store.lock:
        assert pool.reading
        workload.stopped(plan, stopped)
        pool.health.stragglers = [job for job in pool.health.stragglers if job not in stopped]
        slots = plan.target + len(plan.stop) - len(stopped)
        pool.reading = replace(pool.reading, slots=slots, running=max(0, pool.reading.running - len(stopped)))
        pool.journal.stage(CHANGE, None)
        store.emit(Event.POOL_RESIZED, name, clock.time(), ", ".join(stopped) or None)
        if len(stopped) < len(plan.stop):
            detail = (
                f"{len(stopped)} of {counted(len(plan.stop), 'job')} stopped; the rest took work or stayed"
            )
            _set_outcome(store, pool, Change(in_words(plan.reasons), ChangeOutcome.PARTIAL, detail))
        else:
            _set_outcome(store, pool, Change(in_words(plan.reasons), ChangeOutcome.DONE))
    return None


def recover(
    store: Store,
    name: str,
    pool: Pool | None,
    clock: Clock,
    build: Callable[[str, PoolSettings], Provider],
) -> None:
    """Have the provider finish or undo the last change, if that did not end well. Blocks."""
    journal = PoolJournal(store, name)
    note = journal.get(CHANGE)
    if note is None:
        if pool and pool.settings.mode == "active":
            pool.provider.recover()
        return
    change = json.loads(note)
    if pool and change["settings"] == _provider_settings(pool.settings):
        pool.provider.recover()
    else:
        provider = build(name, PoolSettings.model_validate(change["settings"]))
        try:
            provider.recover()
        finally:
            provider.close()
    with store.lock:
        # How the change ended may be among the writes that a full disk has kept waiting.
        store.commit()
        if (note := journal.get(CHANGE)) and not json.loads(note)["over"]:
            store.emit(Event.POOL_RECOVERED, name, clock.time())
            record_outcome(store, name, ChangeOutcome.FAILED, "the controller stopped in the middle of it")
            log.info("settled a change that was cut short", pool=name)
        journal.stage(CHANGE, None)
        store.commit()


def _set_outcome(store: Store, pool: Pool, change: Change) -> None:
    pool.change = change
    record_outcome(store, pool.name, change.outcome, change.detail)


def _record_failure(store: Store, pool: Pool, plan: PoolPlan, error: Exception, clock: Clock) -> None:
    last = pool.failure
    if last is None or last.detail != str(error):
        log.warning("resize failed", pool=pool.name, problem=str(error))
    _set_outcome(
        store,
        pool,
        Change(in_words(plan.reasons), ChangeOutcome.FAILED, str(error), last.tries + 1 if last else 1),
    )
    pool.journal.stage(CHANGE, _note(pool.settings, over=True))
    store.emit(Event.POOL_RESIZE_FAILED, pool.name, clock.time(), str(error))
    if pool.reading and isinstance(error, OverQuotaError | RefusedError):
        pool.reading = replace(pool.reading, slots=plan.slots)
    if plan.target > plan.slots or isinstance(error, OverQuotaError):
        pool.health.rest(
            Why.BACK_OFF(problem=str(error)),
            clock.monotonic(),
            pool.period,
            over_quota=isinstance(error, OverQuotaError),
        )


def _note(settings: PoolSettings, *, over: bool) -> str:
    """`over`: the change has failed and that is recorded, so only the provider is left to settle."""
    return json.dumps({"settings": _provider_settings(settings), "over": over})


def _provider_settings(settings: PoolSettings) -> dict[str, object]:
    if (provider := settings.provider.for_recovery()) is None:
        return {}
    path = settings.discovery_path
    return {"provider": provider, "spark": {"discovery_path": path}} if path else {"provider": provider}
