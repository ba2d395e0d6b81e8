"""Prometheus metrics. Their names are public, and no label holds anything that a task names."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from shutil import disk_usage

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from slotwise.model.status import ChangeOutcome, PoolStatus, ServiceStatus, Topic, Wait
from slotwise.model.version import VERSION
from slotwise.store.database import Store

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_POOL_GAUGES = {
    "slots": ("slots", "Jobs that the pool may have."),
    "running_jobs": ("running", "Jobs that run."),
    "planned_jobs": ("planned", "Slots with no running job yet."),
    "workers": ("workers", "Live workers."),
    "busy_workers": ("busy", "Workers that have work."),
    "waiting_apps": ("waiting_apps", "Spark applications that wait."),
    "cpus": ("cpus", "CPUs of the workers."),
    "used_cpus": ("cpus_used", "CPUs that are allocated."),
    "longest_wait_seconds": ("longest_wait", "The longest wait of a Spark application."),
    "booting_workers": ("booting", "Slots whose worker has not come up yet."),
    "longest_boot_seconds": ("longest_boot", "How long the oldest of those has been without a worker."),
    "min_workers": ("min_workers", "The lower bound in force."),
    "max_workers": ("max_workers", "The upper bound in force."),
    "target_slots": ("target", "The slots that the last plan asked for."),
    "waiting_work": ("waiting", "Waiting tasks, executors and drivers that the pool could hold."),
    "demand_workers": ("demand", "Workers that the waiting work needs, beyond the live ones."),
    "unmet_demand": ("unmet", "Work that waits only because the pool is at its maximum."),
    "unmatched_workers": ("unmatched", "Workers with no known job, which are never released."),
    "boot_seconds": ("boot_time", "The time that a worker is expected to take to come up."),
    "tick_seconds": ("tick_seconds", "The time that the last tick took to observe and plan."),
    "last_good_tick_timestamp_seconds": ("last_good_tick", "When the pool was last read whole; 0 if never."),
    "stale": ("stale", "1 if the last reading failed or was partial."),
    "failed_readings_total": ("failed_readings", "Ticks at which the pool could not be read."),
    "observing": ("observing", "1 if the pool's plans are not carried out."),
    "rival": ("rival", "1 if something else resizes the pool too."),
}
"""Each gauge's field of `PoolStatus` and its help text, by its name."""
_NOTE_GAUGES = {
    "held_idle_workers": (Topic.HELD_IDLE, "Workers that Spark applications hold and do not use."),
    "unreadable_drivers": (Topic.UNREADABLE_DRIVER, "Spark applications whose driver cannot be read."),
    "out_of_memory_executors": (
        Topic.OUT_OF_MEMORY,
        "Executors that running applications have lost for lack of memory.",
    ),
}


def exposition(status: ServiceStatus, store: Store, now: float) -> bytes:
    families = [*_of_service(status), *_of_pools(status.pools, now), *_of_store(store)]
    return generate_latest(_Collected([*families, *ProcessCollector(registry=None).collect()]))


@dataclass
class _Collected(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def _of_service(status: ServiceStatus) -> Iterator[Metric]:
    waiting = Counter(dict.fromkeys(Wait, 0))
    for group in status.waiting:
        waiting[group.wait] += group.count
    yield _by("build_info", "Always 1.", "version", {VERSION: 1})
    yield _gauge("dry_run", "1 in a dry run.", status.dry_run)
    yield _by("tasks", "Tasks in the state folder.", "status", status.tasks)
    reasons = {wait.value: count for wait, count in waiting.items()}
    yield _by("waiting_tasks", "Tasks that wait or are held.", "reason", reasons)
    yield _gauge("concurrency_limit", "The most tasks that may run at once; 0 if none is set.", status.limit)
    yield _gauge(
        "last_overload_timestamp_seconds",
        "When a 503 or an overload status was last seen; 0 if never.",
        status.last_overload,
    )
    yield _by("escalations_total", "Retries with more of a resource.", "resource", status.escalations)
    yield _gauge("store_failing", "1 while the state folder cannot be written.", bool(status.problem))
    rejected = bool(status.rejected_configuration)
    yield _gauge("configuration_rejected", "1 while the configuration file cannot be taken up.", rejected)


def _of_pools(pools: tuple[PoolStatus, ...], now: float) -> Iterator[Metric]:
    info = GaugeMetricFamily("slotwise_pool_info", "Always 1.", labels=["pool", "provider", "workload"])
    for pool in pools:
        info.add_metric([pool.name, pool.provider, pool.workload], 1)
    yield info
    for name, (field, help) in _POOL_GAUGES.items():
        yield _by(f"pool_{name}", help, "pool", {pool.name: _number(getattr(pool, field)) for pool in pools})
    for name, (topic, help) in _NOTE_GAUGES.items():
        counts = {
            pool.name: sum(note.count for note in pool.applications if note.code is topic) for pool in pools
        }
        yield _by(f"pool_{name}", help, "pool", counts)
    changes = GaugeMetricFamily(
        "slotwise_pool_change", "1 for what became of the change in hand.", labels=["pool", "outcome"]
    )
    for pool, outcome in product(pools, ChangeOutcome):
        changes.add_metric([pool.name, outcome], bool(pool.change and pool.change.outcome is outcome))
    yield changes
    suspended = {pool.name: max(0, now - (pool.suspended_since or now)) for pool in pools}
    yield _by("pool_suspended_seconds", "How long the operation has been suspended.", "pool", suspended)
    costs = {pool.name: pool.cost for pool in pools}
    yield _by("pool_cost_total", "The cost of all the pool's workers, in the unit of `price`.", "pool", costs)


def _of_store(store: Store) -> Iterator[Metric]:
    unpushed, oldest = store.row(
        "SELECT (SELECT count(*) FROM outbox),"
        " (SELECT finished FROM outbox CROSS JOIN tasks ON id = task ORDER BY task LIMIT 1)"
    )
    yield _gauge("unpushed_records", "Records in the outbox.", unpushed)
    yield _gauge(
        "first_unpushed_timestamp_seconds", "When the outbox's first task ended; 0 if it is empty.", oldest
    )
    size = store.row("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")[0]
    yield _gauge("store_bytes", "The size of the database.", size)
    yield _gauge("output_bytes", "Tasks' output that is kept.", store.get("output_bytes"))
    if store.path:
        with suppress(OSError):
            yield _gauge("disk_free_bytes", "Room on the state folder's disk.", disk_usage(store.path).free)


def _number(value: float | str | None) -> float:
    """Returns a field as a gauge's value. Text that is not empty counts as 1."""
    return float(bool(value)) if isinstance(value, str) else value or 0


def _gauge(name: str, help: str, value: float | None) -> Metric:
    return GaugeMetricFamily(f"slotwise_{name}", help, float(value or 0))


def _by(name: str, help: str, label: str, values: Mapping[str, float]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"slotwise_{name}", help, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
