"""Builds pools from their settings, keeping what was learned under the settings before."""

import secrets
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path

from slotwise.config.pools import PoolSettings
from slotwise.config.settings import Settings
from slotwise.controller.changes import PausedError
from slotwise.controller.health import Health
from slotwise.controller.pool import Pool
from slotwise.controller.real_size import RealSize
from slotwise.model.clock import Clock
from slotwise.model.errors import InputError
from slotwise.model.jobs import Launch
from slotwise.model.overrides import Action
from slotwise.model.status import PoolStatus
from slotwise.providers.protocol import PoolContext, Provider
from slotwise.providers.table import build_provider, open_discovery
from slotwise.store.database import Store
from slotwise.store.journal import PoolJournal
from slotwise.store.overrides import Overrides
from slotwise.store.pools import PoolRecord
from slotwise.store.roster import Roster
from slotwise.workloads.protocol import Workload
from slotwise.workloads.spark.cluster import SparkCluster
from slotwise.workloads.spark.reading import Cluster
from slotwise.workloads.spark.workload import SparkWorkload

_SCALING_KEYS = {"mode", "price", "min_workers", "max_workers", "boot_time", "period", "scaling", "schedules"}
"""A reload that changes only these cannot have mended workers that fail to come up."""


def pool_provider(pool: PoolSettings, context: PoolContext) -> Provider:
    return build_provider(pool.provider, context)


def pool_cluster(pool: PoolSettings, clock: Clock) -> Cluster:
    spark = pool.spark
    assert spark
    if spark.discovery_path:
        master_uis = open_discovery(pool.provider, spark.discovery_path, clock).master_uis
        return SparkCluster(master_uis, clock, authorization_file=spark.authorization_file)
    return SparkCluster(lambda: spark.master_uis, clock, authorization_file=spark.authorization_file)


class Assembly:
    def __init__(
        self,
        store: Store,
        roster: Roster,
        clock: Clock,
        tasks: Workload,
        folder: Path,
        providers: Callable[[PoolSettings, PoolContext], Provider],
        clusters: Callable[[PoolSettings, Clock], Cluster],
    ) -> None:
        self._store, self._roster, self._clock = store, roster, clock
        self._tasks, self._folder, self._providers = tasks, folder, providers
        self._clusters = clusters
        self._spark: dict[Hashable, SparkWorkload] = {}
        self._workloads: dict[str, Workload] = {}
        self._pools: dict[str, Pool] = {}
        """These two are by pool. A removed pool stays, since its last tick may still be starting jobs."""
        self._owner: str = self._store.get("owner") or secrets.token_hex(6)
        self._store.put("owner", self._owner)

    def pools(self, settings: Settings, old: Mapping[str, Pool]) -> dict[str, Pool]:
        """A pool whose settings are the same is the same object. Needs the lock."""
        # Built first, so that a provider which cannot be leaves the old pools whole.
        providers = {
            name: old[name].provider
            if name in old and _is_same_provider(old[name].settings, pool)
            else self.provider(name, pool)
            for name, pool in settings.pools.items()
            if name not in old or old[name].settings != pool
        }
        self._assign_workloads(settings)
        pools = {}
        for name, pool in settings.pools.items():
            period = pool.period or settings.controller.period
            if name in providers:
                pools[name] = self._pool(name, pool, period, providers[name], old.get(name))
            else:
                pools[name], old[name].period = old[name], period
        self._pools |= pools
        return pools

    def provider(self, name: str, settings: PoolSettings) -> Provider:
        context = PoolContext(
            name,
            self._owner,
            settings.peak_workers,
            self._folder / "pools" / name,
            partial(self._launch, name),
            PoolJournal(self._store, name),
            self._clock,
            settings.discovery_path,
            lambda: self._pools[name].peak_workers if name in self._pools else 0,
        )
        return self._providers(settings, context)

    def _launch(self, name: str) -> Launch:
        """A provider asks for this before each job that it starts, so a pause cuts a slow growth short."""
        pool = self._pools[name]
        if pool.overridden(Action.PAUSE):
            raise PausedError
        return pool.workload.launch(name, pool.settings)

    def _assign_workloads(self, settings: Settings) -> None:
        """Pools that name one Spark master share one workload, and so are planned together."""
        masters: dict[Hashable, dict[str, PoolSettings]] = {}
        for name, pool in settings.pools.items():
            if pool.spark:
                path = pool.spark.discovery_path
                key: Hashable = (path, repr(pool.provider)) if path else frozenset(pool.spark.master_uis)
                masters.setdefault(key, {})[name] = pool
        clusters = {(key, _login(pools.values())): pools for key, pools in masters.items()}
        self._spark = {
            key: self._spark.get(key) or self._spark_workload(pools) for key, pools in clusters.items()
        }
        self._workloads |= dict.fromkeys(settings.task_pools, self._tasks)
        for key, pools in clusters.items():
            self._spark[key].pools = pools
            self._workloads |= dict.fromkeys(pools, self._spark[key])

    def _spark_workload(self, pools: dict[str, PoolSettings]) -> SparkWorkload:
        cluster = self._clusters(next(iter(pools.values())), self._clock)
        return SparkWorkload(cluster, pools, self._store, self._roster, self._clock)

    def _pool(
        self, name: str, settings: PoolSettings, period: float, provider: Provider, old: Pool | None
    ) -> Pool:
        record = old.record if old else PoolRecord(self._store, name, self._clock.time())
        journal, roster = PoolJournal(self._store, name), self._roster.pools[name]
        self._roster.set_price(name, settings.price, self._clock.time())
        last = old.status if old else record.last_status
        status = PoolStatus(name, settings.provider.kind, settings.workload, settings.price)
        pool = Pool(
            name=name,
            settings=settings,
            period=period,
            provider=provider,
            workload=self._workloads[name],
            roster=roster,
            journal=journal,
            record=record,
            health=old.health if old else Health(name, _boot_time(settings, last)),
            status=replace(status, last_good_tick=last.last_good_tick if last else None),
            real_size=RealSize(*record.saved_size(settings.worker_key)),
            overrides=old.overrides if old else Overrides(journal),
            policy_state=old.policy_state if old else record.last_policy_state,
            change=last.change if last else None,
        )
        if old:
            _carry_over(old, pool)
        return pool


def close_unused(pools: Collection[Pool], staying: Collection[Pool]) -> None:
    """Close the pools' providers and workloads, but none that a staying pool has."""
    for provider in {pool.provider for pool in pools} - {pool.provider for pool in staying}:
        provider.close()
    for workload in {pool.workload for pool in pools} - {pool.workload for pool in staying}:
        workload.close()


def _login(pools: Iterable[PoolSettings]) -> Path | None:
    files = {pool.spark.authorization_file for pool in pools if pool.spark}
    if len(files) > 1:
        raise InputError("pools of one Spark master must all have the same `spark.authorization_file`.")
    return files.pop()


def _is_same_provider(before: PoolSettings, after: PoolSettings) -> bool:
    """Then it is kept, with its connections and what it knows of its jobs."""
    built_from = attrgetter("provider", "peak_workers", "discovery_path", "mode")
    return bool(built_from(before) == built_from(after))


def _boot_time(settings: PoolSettings, last: PoolStatus | None) -> float:
    """Returns what the last controller measured, unless the provider or the setting has changed since."""
    configured = settings.first_boot_time
    if last and last.provider == settings.provider.kind and last.configured_boot_time in (None, configured):
        return last.boot_time or configured
    return configured


def _carry_over(old: Pool, new: Pool) -> None:
    before, after, new.failed_readings = old.settings, new.settings, old.failed_readings
    if before.worker_key == after.worker_key:
        new.real_size, new.reading, new.suspended_since = old.real_size, old.reading, old.suspended_since
    if before.first_boot_time != after.first_boot_time:
        new.health.boot_time = after.first_boot_time
    if before.model_dump(exclude=_SCALING_KEYS) != after.model_dump(exclude=_SCALING_KEYS):
        # The change may be the cure.
        new.health.forgive()
        new.health.start_failure = ""
