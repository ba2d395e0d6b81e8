"""The size that a Spark cluster's workers really have."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

from slotwise.config.pools import PoolSettings
from slotwise.model.resources import CPU, Resources
from slotwise.model.units import MB
from slotwise.providers.protocol import Discovery
from slotwise.providers.table import open_discovery
from slotwise.workloads.spark.cluster import SparkCluster


def sizes_at_master(master_uis: Callable[[], Sequence[str]]) -> set[Resources]:
    with closing(SparkCluster(master_uis, time)) as cluster:
        workers = cluster.read(Resources(CPU)).workers
    return {Resources(worker.size.millicpus, worker.size.memory) for worker in workers}


def spyt_sizes(discovery: Discovery) -> set[Resources]:
    """Returns the workers' sizes from their operation, which tells even with none up, or else the master."""
    size = discovery.worker_size()
    return {size} if size else sizes_at_master(discovery.master_uis)


def size_warnings(pool: PoolSettings, pools_of_master: Iterable[PoolSettings]) -> list[str]:
    """Returns a line for each size of worker that no pool of this master is configured with."""
    if (spark := pool.spark) is None:
        return []
    if spark.discovery_path:
        with closing(open_discovery(pool.provider, spark.discovery_path, time)) as discovery:
            sizes = spyt_sizes(discovery)
    else:
        sizes = sizes_at_master(lambda: spark.master_uis)
    configured = [each.size for each in pools_of_master]
    return sorted(
        f"warning: the cluster's workers have {size}, but the pool says {pool.size}. "
        "Requests are sized by the pool, so correct its `cpus` and `memory`"
        for size in sizes
        if not any(_is_as_configured(size, each) for each in configured)
    )


def _is_as_configured(real: Resources, configured: Resources) -> bool:
    """Spark counts whole cores and megabytes."""
    same_memory = configured.memory is None or configured.memory // MB == (real.memory or 0) // MB
    return same_memory and abs(configured.millicpus - real.millicpus) < CPU
