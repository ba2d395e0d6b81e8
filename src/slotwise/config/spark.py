"""Settings of a pool that serves a Spark cluster."""

from slotwise.config.fields import Table


class SparkSettings(Table):
    master_ui: str | tuple[str, ...] = ()
    """The master's web UI, or those of a master and its standbys."""
    discovery_path: str | None = None
    """SPYT's discovery path, which gives the master and the workers' operation."""
    keep_shuffle: bool | None = None
    """Keep idle workers on hosts that hold an active application's shuffle files. Default: on under `demand`."""
