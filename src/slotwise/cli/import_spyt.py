"""`slotwise config import-spyt`."""

import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from slotwise.config.spyt_import import Cluster, pool_toml, read_cluster
from slotwise.model.errors import UnreachableError
from slotwise.providers.protocol import UnavailableError
from slotwise.providers.ytsaurus.discovery import Discovery
from slotwise.providers.ytsaurus.settings import YtsaurusSettings
from slotwise.service.worker_sizes import spyt_sizes


def import_spyt(source: str, proxy: str | None, name: str) -> str:
    """Returns a pool as TOML, from a launch command, a file of Spark settings or a discovery path."""
    cluster = _discover(source, proxy) if source.startswith("//") else read_cluster(Path(source))
    return pool_toml(replace(cluster, proxy=proxy or cluster.proxy), name)


def _discover(path: str, proxy: str | None) -> Cluster:
    """Reads a live cluster's settings. What cannot be found out is left to be marked EDIT."""
    with closing(Discovery(YtsaurusSettings(kind="ytsaurus", proxy=proxy), path, time)) as discovery:
        cluster = Cluster(discovery.spark_conf(), discovery_path=path)
        with suppress(UnavailableError):
            job_count = discovery.workers_operation().tasks.get("workers", {}).get("job_count")
            cluster = replace(cluster, max_workers=job_count)
        with suppress(UnreachableError):
            if len(sizes := spyt_sizes(discovery)) == 1:
                size = sizes.pop()
                cluster = replace(cluster, cpus=int(size.cpus), memory=size.memory)
    return cluster
