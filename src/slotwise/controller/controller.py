"""One tick of one pool: observe, plan, journal, apply. It has no threads or timers of its own."""

import secrets
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from slotwise.config.pools import PoolSettings
from slotwise.config.settings import Settings
from slotwise.controller import changes
from slotwise.controller.health import Health
from slotwise.controller.pool import DRAINED, Pool
from slotwise.controller.providers import build_provider, build_spark_workload
from slotwise.model.clock import Clock
from slotwise.model.errors import UnreachableError
from slotwise.model.plans import Plan, PoolPlan
from slotwise.model.snapshots import PoolView, Snapshot
from slotwise.model.status import PoolStatus
from slotwise.providers.protocol import OverloadedError, PoolContext, Provider
from slotwise.scaling.planner import plan as make_plan
from slotwise.store.database import Store
from slotwise.store.journal import PoolJournal
from slotwise.store.pools import PoolRecord
from slotwise.store.roster import Roster
from slotwise.workloads.protocol import Backlog, Workload
from slotwise.workloads.tasks.dispatcher import Dispatcher
from slotwise.workloads.tasks.intake import Intake
from slotwise.workloads.tasks.workload import TaskWorkload

if TYPE_CHECKING:
    from slotwise.workloads.spark.workload import SparkWorkload

log = structlog.get_logger()


class Controller:
    def __init__(
        self,
        store: Store,
        clock: Clock,
        folder: Path,
        *,
        dry_run: bool = False,
        providers: Callable[[PoolSettings, PoolContext], Provider] = build_provider,
    ) -> None:
        self.store, self.clock, self.dry_run = store, clock, dry_run
        self.settings = Settings()
        self.roster = Roster(store)
        self.dispatcher = Dispatcher(store, self.roster, clock)
        self.tasks = TaskWorkload(self.dispatcher)
        self.intake = Intake(self.dispatcher)
        self.pools: dict[str, Pool] = {}
        self.wake: Callable[[str], None] = lambda pool: None
        """Asks for a pool's next tick to come early."""
        self.dispatcher.on_demand = self._wake_task_pools
        self._folder, self._providers = folder, providers
        self._spark: dict[Hashable, SparkWorkload] = {}
        self._owner: str = store.get("owner") or secrets.token_hex(6)
        store.put("owner", self._owner)

    def start(self, settings: Settings) -> None:
        """Take up the settings, and the workers and tasks that the store holds."""
        self.configure(settings)
        with self.store.lock:
            self.dispatcher.restore()
            self.dispatcher.flush()

    def configure(self, settings: Settings) -> None:
        """A pool that is no longer named is left as it stands."""
        with self.store.lock:
            # Built first, so that a provider which cannot be leaves the old settings whole.
            providers = {
                name: self._provider(name, pool)
                for name, pool in settings.pools.items()
                if name not in self.pools or self.pools[name].settings != pool
            }
            self.settings = settings
            workloads = self._workloads(settings)
            self.pools = {
                name: self._pool(name, pool, providers.get(name), workloads[name])
                for name, pool in settings.pools.items()
            }
            for (name,) in list(self.store.rows("SELECT name FROM pools WHERE status IS NOT NULL")):
                if name not in self.pools:
                    self.store.write("UPDATE pools SET status = NULL WHERE name = ?", name)
            self._configure_tasks()
            self.dispatcher.flush()

    def tick(self, name: str) -> Plan | None:
        """Blocks while the pool's provider and workload answer. None if there is no such pool any more."""
        pool = self.pools.get(name)
        if pool is None:
            return None
        with pool.ticking:
            began = self.clock.monotonic()
            self.observe(pool)
            with self.store.lock:
                if self.pools.get(name) is not pool:
                    return None
                plan, acts = self._decide(pool, began)
                self.dispatcher.flush()
            if acts:
                changes.apply(self.store, pool, plan.of(name), self.clock)
                self._after_change(pool, plan.of(name))
        return plan

    def observe(self, pool: Pool, *, recover: bool = True) -> None:
        began, problems, reading = self.clock.monotonic(), [], None
        try:
            pool.workload.read(pool.name)
        except UnreachableError as error:
            problems.append(error)
        try:
            if recover and not self.dry_run:
                changes.recover(self.store, pool.name, pool, self.clock, self._provider)
            with self.store.lock:
                doubts = pool.workload.doubts(pool.name)
            reading = pool.provider.observe(doubts)
        except UnreachableError as error:
            problems.append(error)
        with self.store.lock:
            was_stale, pool.stale = pool.stale, "; ".join(map(str, problems))
            if any(isinstance(problem, OverloadedError) for problem in problems):
                pool.workload.overloaded()
            if pool.stale and pool.stale != was_stale:
                log.warning("cannot read the pool", pool=pool.name, problem=pool.stale)
            elif was_stale and not pool.stale:
                log.info("the pool can be read again", pool=pool.name)
            pool.reading = reading or pool.reading
            if reading and not pool.stale:
                pool.workload.settle(pool.name, reading, began)
                self._review(pool)

    def plan_for(self, pool: Pool) -> tuple[Plan, PoolView, Backlog]:
        """The plan for all pools of this one's workload, from their last readings. Needs the lock."""
        now, backlog = self.clock.time(), pool.workload.backlog()
        views = {peer: peer.view(now) for peer in self.pools.values() if peer.workload is pool.workload}
        own = views[pool]
        if len(views) > 1 and not pool.observing(own):
            # Work must not be left to a pool that will do nothing about it.
            for peer, view in views.items():
                if why := peer.observing(view):
                    views[peer] = replace(view, resting=f"it only observes, because {why}")
        budget = self.settings.controller.max_cost_per_hour
        if budget is not None:
            budget -= sum(other.cost_per_hour for other in self.pools.values() if other not in views)
        plan = make_plan(Snapshot(now, tuple(views.values()), backlog.demand, backlog.waiting_apps, budget))
        return plan, own, backlog

    def settle_removed_pools(self) -> None:
        """Undo a half-made change of a pool that the configuration no longer has. Blocks."""
        with self.store.lock:
            names = [
                name for (name,) in self.store.rows("SELECT pool FROM journal WHERE key = ?", changes.CHANGE)
            ]
        for name in names:
            if name not in self.pools and not self.dry_run:
                with suppress(UnreachableError):
                    changes.recover(self.store, name, None, self.clock, self._provider)

    def close(self) -> None:
        with self.store.lock:
            for pool in self.pools.values():
                pool.record.save(pool.status, pool.memory, self.clock.time())
                pool.provider.close()
            self.dispatcher.save_learned()
        for workload in self._spark.values():
            workload.disconnect()

    def _decide(self, pool: Pool, began: float) -> tuple[Plan, bool]:
        plan, view, backlog = self.plan_for(pool)
        own, last, now = plan.of(pool.name), pool.plan, self.clock.time()
        was_observing = pool.status.observing
        pool.plan, pool.memory = own, own.memory
        pool.status = pool.describe(view, own, backlog, now, self.clock.monotonic() - began)
        pool.record.ticked(pool.status, pool.memory, now)
        observing = pool.status.observing
        if observing and observing != was_observing:
            log.info("only observing", pool=pool.name, reason=observing)
        pool.workload.planned(_without(plan, pool.name) if observing else plan)
        acts = own.changes and not observing and not self.store.problem
        if acts or (own.changes and observing and _move(own) != (last and _move(last))):
            pool.record.decided(own, now, dry_run=not acts)
            verb = "resizing" if acts else "would resize"
            log.info(verb, pool=pool.name, slots=own.slots, target=own.target, reason=own.reason)
        if acts:
            changes.begin(self.store, pool, own, now)
        if not pool.stale:
            wanted = own.target + len(own.stop) if acts else view.slots
            self.roster.expect(pool.name, wanted - view.hosting, now)
        for other in plan.pools:
            peer = self.pools[other.name]
            if peer is not pool and other.changes and not peer.status.observing:
                self._wake(peer)
        return plan, acts

    def _after_change(self, pool: Pool, plan: PoolPlan) -> None:
        with self.store.lock:
            now = self.clock.time()
            slots, workers = pool.slots, pool.workload.workers(pool.name)
            pool.status = replace(
                pool.status,
                slots=slots,
                running=pool.reading.running if pool.reading else 0,
                workers=len(workers),
                booting=max(0, slots - len(pool.roster.by_job)),
                cpus=min(pool.status.cpus, len(workers) * pool.size.cpus),
            )
            pool.record.ticked(pool.status, pool.memory, now)
            for peer in self.pools.values():
                if plan.stop and peer is not pool and peer.health.over_quota:
                    # Room has just been made.
                    peer.health.rest_until = 0
                elif pool.health.resting and peer is not pool and peer.workload is pool.workload:
                    self._wake(peer)
            self.dispatcher.flush()

    def _review(self, pool: Pool) -> None:
        assert pool.reading
        now, was_probing = self.clock.time(), pool.health.probing
        # A drained pool waits for no job to boot.
        timeout = 0 if pool.drained and pool.reading.lists_all_jobs else pool.settings.connect_timeout
        pool.health.review(pool.reading, self.roster, timeout, pool.period, now, self.clock.monotonic())
        if pool.drained:
            pool.health.forgive()
        elif pool.health.probing and pool.health.probing != was_probing:
            log.warning("workers are not coming up", pool=pool.name, problem=pool.health.probing)
        pool.suspended_since = (pool.suspended_since or now) if pool.reading.suspended else None
        sizes = [member.size for member in pool.roster.joined if member.job]
        pool.roster.joined.clear()
        if sizes and sizes[-1] != pool.real_size:
            pool.real_size = sizes[-1]
            self._configure_tasks()

    def _configure_tasks(self) -> None:
        sizes = {name: pool.real_size for name, pool in self.pools.items() if pool.real_size}
        self.tasks.configure(self.settings, sizes)

    def _wake_task_pools(self) -> None:
        for pool in self.pools.values():
            if pool.workload is self.tasks and (pool.plan is None or pool.plan.has_room_coming):
                self._wake(pool)

    def _wake(self, pool: Pool) -> None:
        if pool.settings.scaling.policy != "spyt" and not pool.stale:
            self.wake(pool.name)

    def _workloads(self, settings: Settings) -> dict[str, Workload]:
        """Pools that name one Spark master share one workload, and so are planned together."""
        clusters: dict[Hashable, dict[str, PoolSettings]] = {}
        for name, pool in settings.pools.items():
            if pool.spark:
                found_by = (
                    (pool.spark.discovery_path, repr(pool.provider)) if pool.spark.discovery_path else None
                )
                clusters.setdefault(found_by or frozenset(pool.spark.master_uis), {})[name] = pool
        workloads: dict[str, Workload] = dict.fromkeys(settings.task_pools, self.tasks)
        self._spark = {
            key: self._spark.get(key)
            or build_spark_workload(next(iter(pools.values())), self.roster, self.clock)
            for key, pools in clusters.items()
        }
        for key, pools in clusters.items():
            self._spark[key].pools = pools
            workloads |= dict.fromkeys(pools, self._spark[key])
        return workloads

    def _provider(self, name: str, settings: PoolSettings) -> Provider:
        context = PoolContext(
            name,
            self._owner,
            max([settings.max_workers, *(schedule.max_workers or 0 for schedule in settings.schedules)]),
            self._folder / "pools" / name,
            lambda: self.pools[name].workload.launch(name, settings),
            PoolJournal(self.store, name),
            self.clock,
        )
        return self._providers(settings, context)

    def _pool(self, name: str, settings: PoolSettings, provider: Provider | None, workload: Workload) -> Pool:
        old, period = self.pools.get(name), settings.period or self.settings.controller.period
        if old and provider is None:
            old.period, old.workload = period, workload
            return old
        assert provider
        record = old.record if old else PoolRecord(self.store, name, self.clock.time())
        journal, roster = PoolJournal(self.store, name), self.roster.pools[name]
        roster.price = settings.price
        last = old.status if old else record.last_status
        status = PoolStatus(
            name, settings.provider.kind, "spark" if settings.spark else "tasks", settings.price
        )
        pool = Pool(
            *(name, settings, period, provider, workload, roster, journal, record),
            Health(name, settings.first_boot_time),
            replace(status, last_good_tick=last.last_good_tick if last else None),
            self.dry_run,
            drained=journal.get(DRAINED) is not None,
            memory=old.memory if old else record.last_memory,
        )
        if old:
            # A tick of the old settings may be under way, and two must never overlap.
            pool.ticking = old.ticking
            if (old.settings.size, old.settings.provider) == (settings.size, settings.provider):
                pool.real_size, pool.reading = old.real_size, old.reading
        if last and last.boot_time and (old is None or old.settings.boot_time == settings.boot_time):
            pool.health.boot_time = last.boot_time
        return pool


def _move(plan: PoolPlan) -> tuple[object, ...]:
    return plan.slots, plan.target, plan.stop


def _without(plan: Plan, name: str) -> Plan:
    """The plan as it will turn out, given that this pool's part is not carried out."""
    return replace(plan, pools=tuple(pool for pool in plan.pools if pool.name != name))
