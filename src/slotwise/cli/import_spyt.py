"""`slotwise config import-spyt`."""

import time
from contextlib import closing
from pathlib import Path

from slotwise.config.spyt_import import pool_toml, read_spark_conf
from slotwise.config.ytsaurus import YtsaurusSettings
from slotwise.providers.protocol import UnavailableError
from slotwise.providers.ytsaurus import Discovery


def import_spyt(source: str, proxy: str | None, name: str) -> str:
    """A pool as TOML, from a file of Spark settings or a live discovery path."""
    if not source.startswith("//"):
        return pool_toml(read_spark_conf(Path(source)), name=name, proxy=proxy)
    with closing(Discovery(YtsaurusSettings(kind="ytsaurus", proxy=proxy), source, time)) as discovery:
        conf = discovery.spark_conf()
        try:
            job_count = discovery.workers_operation().tasks.get("workers", {}).get("job_count")
        except UnavailableError:
            job_count = None  # The pool then has a max_workers marked EDIT.
    return pool_toml(conf, name=name, proxy=proxy, discovery_path=source, max_workers=job_count)
