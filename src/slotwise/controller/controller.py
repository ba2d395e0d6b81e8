"""One tick of one pool: observe, plan, journal, apply, report. It has no threads or timers of its own."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import structlog

from slotwise.config.pools import PoolSettings
from slotwise.config.settings import Settings
from slotwise.controller import changes
from slotwise.controller.assembly import Assembly, close_unused, pool_cluster, pool_provider
from slotwise.controller.observing import observe
from slotwise.controller.overriding import end_overrides
from slotwise.controller.planning import Situation, situation_of, sparing_the_busy
from slotwise.controller.pool import Pool
from slotwise.controller.reporting import limit_warning, report_change, report_plan
from slotwise.model.clock import Clock
from slotwise.model.errors import InputError, UnreachableError
from slotwise.model.plans import Plan, PoolPlan
from slotwise.model.reasons import Reason, Why
from slotwise.model.status import PoolStatus
from slotwise.model.units import counted
from slotwise.providers.protocol import Claimable, OverloadedError, PoolContext, Provider
from slotwise.scaling.planner import plan as make_plan
from slotwise.scheduling.capacity import PoolLimit
from slotwise.store.database import Store
from slotwise.store.journal import pools_with_note
from slotwise.store.pools import forget_status, pool_statuses
from slotwise.store.roster import Roster
from slotwise.workloads.protocol import Backlog, Workload
from slotwise.workloads.spark.reading import Cluster
from slotwise.workloads.tasks import Hooks, Tasks

log = structlog.get_logger()

_REST_PER_WATCH = 4
"""A master and its drivers are left alone for this many times as long as they took to answer."""


class Controller:
    def __init__(
        self,
        store: Store,
        clock: Clock,
        folder: Path,
        *,
        observing: Reason | None = None,
        wake: Callable[[str], None] = lambda pool: None,
        hooks: Hooks = Hooks(),  # noqa: B008
        providers: Callable[[PoolSettings, PoolContext], Provider] = pool_provider,
        clusters: Callable[[PoolSettings, Clock], Cluster] = pool_cluster,
    ) -> None:
        self.store, self.clock = store, clock
        self.observing = observing
        """Why no pool's plans are carried out, and nothing at a provider is settled."""
        self.wake = wake
        """Asks for a pool's next tick to come early."""
        self.settings = Settings.model_construct()
        self.rejected_configuration = ""
        self.left_limited: dict[str, str] = {}
        """A warning for each pool that has left the configuration with its slots still limited."""
        self.backlogs: dict[Workload, Backlog] = {}
        """What waited for each workload at the last tick of one of its pools."""
        self.roster = Roster(store)
        self.tasks = Tasks(store, self.roster, clock, folder, hooks, self._wake_for_demand, observing)
        self.pools: dict[str, Pool] = {}
        self._replaced: list[Pool] = []
        """Pools that a reload has replaced. They are closed once no tick is using them."""
        self._assembly = Assembly(store, self.roster, clock, self.tasks, folder, providers, clusters)
        self._planning = threading.Lock()
        """From a snapshot to its decision, so that no two pools spend one budget or serve one demand."""
        self._tick_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        """By name, so that calls to a provider do not overlap even across a reload."""

    @property
    def dry_run(self) -> bool:
        return self.observing is not None and self.observing.why is Why.DRY_RUN

    def start(self, settings: Settings) -> None:
        """Take up the settings, and the workers and tasks that the store holds."""
        self.configure(settings)
        self.tasks.restore()

    def configure(self, settings: Settings) -> None:
        """A pool that is no longer named is left as it stands."""
        with self._planning, self.store.lock:
            last = {status.name: status for status in pool_statuses(self.store)}
            last |= {name: pool.status for name, pool in self.pools.items()}
            self._refuse_change_of_workload(settings, last)
            old, self.pools = self.pools, self._assembly.pools(settings, self.pools)
            self.settings = settings
            for name, pool in old.items():
                pool.is_replaced = self.pools.get(name) is not pool
            self._replaced += [pool for pool in old.values() if pool.is_replaced]
            for name, pool in self.pools.items():
                pool.controller_observes = self.observing
                self.left_limited.pop(name, None)
            for name in last.keys() - self.pools.keys():
                self._forget(last[name])
            workloads = {pool.workload for pool in self.pools.values()}
            self.backlogs = {each: backlog for each, backlog in self.backlogs.items() if each in workloads}
            self.configure_tasks()
            self.tasks.flush()

    def configure_tasks(self) -> None:
        """Tell the scheduler what each task pool could hold, as far as that is known now."""
        with self.store.lock:
            pools = map(self.pools.__getitem__, self.settings.task_pools)
            limits = {
                pool.name: PoolLimit(pool.size, pool.peak_workers, pool.settings.price) for pool in pools
            }
            self.tasks.configure(self.settings, limits)

    def tick(self, name: str) -> Plan | None:
        """Blocks while the pool's provider and workload answer. None if there is no such pool any more."""
        with self._tick_lock(name):
            self._close_replaced(name)
            if (pool := self.pools.get(name)) is None:
                return None
            began = self.clock.monotonic()
            self.observe(pool)
            with self._planning:
                if pool.is_replaced:
                    return None
                situation = self._situation(pool)
                plan = make_plan(situation.snapshot)
                change = self._decide(pool, plan, situation, began)
            if isinstance(pool.provider, Claimable) and not (pool.observes or pool.stale):
                pool.provider.claim(pool.period)
            if change:
                failure = changes.apply(self.store, pool, change, self.clock)
                self._after_change(pool, change, failure)
        return plan

    def observe(self, pool: Pool, *, recover: bool = True) -> None:
        size, settle = pool.real_size.size, self._recover if recover and not self.observing else None
        try:
            problems = observe(pool, self.store, self.roster, self.clock, settle)
        except Exception as error:
            # Other pools must not go on leaving work to this one.
            pool.stale = f"its tick failed: {error!r}"
            pool.status = replace(pool.status, stale=pool.stale)
            raise
        self._throttle_on(pool, problems)
        with self.store.lock:
            has_ended = end_overrides(pool, self.clock.time())
        if has_ended or pool.real_size.size != size:
            self.configure_tasks()

    def preview(self, pool: Pool) -> tuple[Plan, Situation]:
        """What a tick would plan from the last readings."""
        with self._planning:
            situation = self._situation(pool)
        return make_plan(situation.snapshot), situation

    def watch(self, name: str) -> None:
        """Between ticks: read the workload but not the provider, and tick early if it calls for a move."""
        pool, began = self.pools.get(name), self.clock.monotonic()
        if pool is None or pool.reading is None or pool.stale or began < pool.next_watch:
            return
        if self._tick_lock(name).locked() or not pool.workload.is_external:
            return
        try:
            pool.workload.read()
        except UnreachableError:
            return  # The next tick will say so.
        finally:
            now, last = self.clock.monotonic(), pool.watch_seconds
            pool.watch_seconds = now - began
            # The quicker of two, since a new driver's first answer is slow, and its demand is what to catch.
            pool.next_watch = now + _REST_PER_WATCH * min(last, pool.watch_seconds)
        with self._planning:
            if pool.is_replaced:
                return
            for part in make_plan(self._situation(pool).snapshot).pools:
                peer = self.pools[part.name]
                if (part.target > part.slots or part.stop) and not (peer.observes or peer.failure):
                    self._wake(peer)

    def settle_removed_pools(self) -> None:
        """Close the pools that the configuration no longer has, and undo their half-made changes. Blocks."""
        for name in {pool.name for pool in self._replaced}:
            with self._tick_lock(name):
                self._close_replaced(name)
        for name in pools_with_note(self.store, changes.CHANGE):
            if name not in self.pools and not self.observing:
                with self._tick_lock(name), suppress(UnreachableError):
                    changes.recover(self.store, name, None, self.clock, self._assembly.provider)

    def close(self) -> None:
        for pool in self.pools.values():
            pool.record.save(pool.status, pool.policy_state, self.clock.time())
        close_unused([*self._replaced, *self.pools.values()], staying=())
        self.tasks.close()

    def _close_replaced(self, name: str) -> None:
        with self.store.lock:
            closing = [pool for pool in self._replaced if pool.name == name]
            self._replaced = [pool for pool in self._replaced if pool.name != name]
            staying = [*self._replaced, *self.pools.values()]
        close_unused(closing, staying)

    def _refuse_change_of_workload(self, settings: Settings, last: Mapping[str, PoolStatus]) -> None:
        """The new workload could not see the old one's workers, and would stop their jobs as broken."""
        for name, pool in settings.pools.items():
            roster = self.roster.pools[name]
            count = len(roster.members) + len(roster.requests)
            # Of a pool that was removed, only agents are left.
            before = last[name].workload if name in last else "tasks" if roster.has_agents else pool.workload
            if count and before != pool.workload and not self.observing:
                raise InputError(
                    f'pool "{name}" still has {counted(count, "worker")} for {before}, '
                    f"so it cannot serve {pool.workload} yet. "
                    "Drain it under its old settings, or give the new pool another name."
                )

    def _forget(self, last: PoolStatus) -> None:
        forget_status(self.store, last.name)
        # Only a worker that holds a lease is still heard from. The rest would seem to be paid for ever.
        roster, now = self.roster.pools[last.name], self.clock.time()
        self.roster.expect(last.name, 0, now)
        for member in [member for member in roster.members.values() if not member.lease]:
            self.roster.stop(member, "its pool is no longer configured, so it is no longer watched", now)
        if last.lift_limit and not self.observing:
            warning = limit_warning(last.slots, last.waiting_apps, last.lift_limit)
            self.left_limited[last.name] = (
                f'Pool "{last.name}" is no longer configured. As last read, {warning}'
            )
            log.warning("a pool is no longer configured", pool=last.name, problem=warning)

    def _tick_lock(self, name: str) -> threading.Lock:
        with self.store.lock:
            return self._tick_locks[name]

    def _recover(self, pool: Pool) -> None:
        changes.recover(self.store, pool.name, pool, self.clock, self._assembly.provider)

    def _situation(self, pool: Pool) -> Situation:
        with self.store.lock:
            budget = self.settings.controller.max_cost_per_hour
            return situation_of(pool, self.pools.values(), budget, self.clock.time())

    def _decide(self, pool: Pool, plan: Plan, situation: Situation, began: float) -> PoolPlan | None:
        """The pool's part of the plan as it holds now, journaled, if it is to be carried out."""
        with self.store.lock:
            own, view, now = sparing_the_busy(plan.of(pool.name), pool), situation.view, self.clock.time()
            observing = pool.observing(view)
            acts = own.changes and not observing and not self.store.problem
            peers = {name: peer.observes for name, peer in self.pools.items() if peer.observes}
            expected = plan.without(peers | {pool.name: observing}) if observing else plan
            pool.workload.expect(expected)
            self.backlogs[pool.workload] = situation.backlog
            report_plan(pool, own, expected, situation, self.clock.monotonic() - began, acts=acts)
            if acts:
                changes.begin(self.store, pool, own, now)
            if not pool.stale:
                # Workers may have come or gone since the snapshot. Those to be stopped are still up.
                hosting = view.hosting + len(pool.roster.by_job) - situation.jobs_with_workers
                slots = own.target + len(own.stop) if acts else view.slots
                self.roster.expect(pool.name, slots - hosting, now)
            self._wake_peers_that_must_move(plan, pool)
            self.tasks.flush()
        return own if acts else None

    def _wake_peers_that_must_move(self, plan: Plan, pool: Pool) -> None:
        """Each pool carries out only its own part, at its own tick."""
        for part in plan.pools:
            peer = self.pools[part.name]
            if peer is not pool and part.changes and not peer.observes:
                self._wake(peer)

    def _after_change(self, pool: Pool, plan: PoolPlan, failure: UnreachableError | None) -> None:
        with self.store.lock:
            self._throttle_on(pool, [failure])
            if pool.name in self.pools:
                report_change(pool, self.clock.time())
            for peer in self.pools.values():
                if plan.stop and peer is not pool and peer.health.over_quota:
                    # Room has just been made.
                    peer.health.rest_until = 0
                    self._wake(peer)
                elif pool.health.back_off and peer is not pool and peer.workload is pool.workload:
                    # It may take the work that this pool was refused workers for.
                    self._wake(peer)
            if failure and pool.health.back_off and plan.target > plan.slots:
                # Until it has planned again, its work would seem to wait for workers that are booting.
                self._wake(pool)
            self.tasks.flush()

    def _throttle_on(self, pool: Pool, problems: Sequence[Exception | None]) -> None:
        if any(isinstance(each, OverloadedError) for each in problems):
            pool.workload.overloaded()

    def _wake_for_demand(self, names: Iterable[str]) -> None:
        for pool in map(self.pools.__getitem__, names):
            if pool.plan is None or pool.plan.has_room_coming:
                self._wake(pool)

    def _wake(self, pool: Pool) -> None:
        if pool.ticks_early and not pool.stale:
            self.wake(pool.name)
