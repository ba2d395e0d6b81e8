"""A tick's first step: read a pool's workload and provider, and learn from them."""

from collections.abc import Callable, Collection
from dataclasses import replace

import structlog

from slotwise.controller.pool import Pool
from slotwise.model.clock import Clock
from slotwise.model.errors import UnreachableError
from slotwise.model.jobs import Reading, masked
from slotwise.store.database import Store
from slotwise.store.roster import Roster
from slotwise.workloads.tasks import declared_size

log = structlog.get_logger()


def observe(
    pool: Pool, store: Store, roster: Roster, clock: Clock, recover: Callable[[Pool], None] | None
) -> list[UnreachableError]:
    """Blocks. Returns what could not be read, which has made the pool stale."""
    began, problems, reading, workload = clock.monotonic(), [], None, pool.workload
    asked: Collection[str] = ()
    try:
        workload.read()
    except UnreachableError as error:
        problems.append(error)
    try:
        if recover:
            recover(pool)
        with store.lock:
            asked = workload.jobs_to_look_up(pool.name)
        reading = _without_secrets(pool.provider.observe(asked), pool)
        if problems and reading.if_workload_unreachable:
            problems.append(UnreachableError(reading.if_workload_unreachable))
    except UnreachableError as error:
        problems.append(error)
    with store.lock:
        _note_problems(pool, problems)
        pool.reading = reading or pool.reading
        if reading is None or problems or pool.is_replaced:
            return problems
        workload.settle(pool.name, reading, began)
        _review(pool, reading, roster, clock)
        # The counts may just have cast doubt on whose some jobs are. No plan is made before that is known.
        is_in_doubt = not (asked or reading.lists_all_jobs) and workload.jobs_to_look_up(pool.name)
    return observe(pool, store, roster, clock, recover=None) if is_in_doubt else []


def _without_secrets(reading: Reading, pool: Pool) -> Reading:
    """A failed job's last lines are logged and shown to the read-only token, and may quote its secrets."""
    secrets = pool.workload.secrets(pool.settings).values()
    jobs = (replace(job, detail=masked(job.detail, secrets)) if job.detail else job for job in reading.jobs)
    return replace(reading, jobs=tuple(jobs))


def _note_problems(pool: Pool, problems: list[UnreachableError]) -> None:
    was_stale, pool.stale = pool.stale, "; ".join(map(str, problems))
    pool.failed_readings += bool(problems)
    if pool.stale and pool.stale != was_stale:
        log.warning("cannot read the pool", pool=pool.name, problem=pool.stale)
    elif was_stale and not pool.stale:
        log.info("the pool can be read again", pool=pool.name)


def _review(pool: Pool, reading: Reading, roster: Roster, clock: Clock) -> None:
    now, was_probing, last_failure = clock.time(), pool.health.probing, pool.health.start_failure
    # A drained pool waits for no job to boot.
    timeout = 0 if pool.drained and reading.lists_all_jobs else pool.settings.connect_timeout
    pool.health.review(reading, roster, timeout, pool.period, now, clock.monotonic())
    if pool.drained:
        pool.health.forgive()
        # A boot that the drain cuts short has not failed.
        if pool.health.start_failure:
            pool.health.start_failure = last_failure
    elif pool.health.probing and pool.health.probing != was_probing:
        log.warning("workers are not coming up", pool=pool.name, problem=str(pool.health.probing))
    pool.suspended_since = (pool.suspended_since or now) if reading.suspended else None
    joined = [member for member in pool.roster.joined if member.job]
    pool.real_size.learn(joined, declared_size(pool.settings).time, now)
    if joined:
        pool.record.save_size(pool.settings.worker_key, pool.real_size.size, now)
    pool.roster.joined.clear()
