"""Settings of the ytsaurus provider."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Literal

from pydantic import Field, JsonValue

from slotwise.parsing.fields import Duration, Period, Table
from slotwise.providers.settings import ProviderSettings

GUID = re.compile(r"[0-9a-f]{1,8}(-[0-9a-f]{1,8}){3}", re.IGNORECASE)
"""The id of an operation or a job."""

# slotwise sets these itself, or cannot manage an operation that has them.
_RESERVED = {
    "spec": {
        "alias",
        "tasks",
        "pool",
        "pool_trees",
        "resource_limits",
        "secure_vault",
        "fail_on_job_restart",
    },
    "task": {
        "command", "job_count", "cpu_limit", "memory_limit", "gpu_limit", "docker_image", "layer_paths",
        "restart_completed_jobs", "fail_on_job_restart", "gang_options",
    },
}  # fmt: skip


class StartSettings(Table):
    """The vanilla operation that slotwise starts and owns."""

    pool: str | None = None
    """The YTsaurus scheduler's pool."""
    docker_image: str | None = None
    layer_paths: tuple[str, ...] = ()
    spec: dict[str, JsonValue] = Field(default_factory=dict)
    """More keys of the operation's spec, such as `acl`."""
    task: dict[str, JsonValue] = Field(default_factory=dict)
    """More keys of its one task, such as `file_paths` or `environment`."""

    def problem(self) -> str | None:
        for table, given in (("spec", self.spec), ("task", self.task)):
            if reserved := sorted(_RESERVED[table] & given.keys()):
                return f"`start.{table}.{reserved[0]}` is slotwise's to set. Remove it."
        for name, value in (
            ("spec.annotations", self.spec.get("annotations", {})),
            ("task.environment", self.task.get("environment", {})),
        ):
            if not isinstance(value, dict):
                return f'`start.{name}` must be a table. Write it like {{ NAME = "value" }}.'
        return None


class YtsaurusSettings(ProviderSettings):
    kind: Literal["ytsaurus"]
    proxy: str | None = None
    """Default: as the official client finds it, from YT_PROXY or its configuration file."""
    operation: str | None = None
    """The id or the `*alias` of the running operation whose jobs are the workers."""
    start: StartSettings | None = None
    """In place of `operation`: slotwise starts and owns one."""
    pool_tree: str | None = None
    """Where the slots are set. Needed only if the operation is in several trees."""
    token_file: Path | None = None
    """Default: as the official client finds it, from YT_TOKEN, YT_TOKEN_PATH or ~/.yt/token."""
    request_timeout: Period = 10
    """The deadline of one request."""
    retry_for: Duration = 3
    """How long after its first try a failed request may be tried again."""
    stop_timeout: Period = 30
    """How long a shrink may spend aborting jobs, and then waiting for them to go."""

    def problem(self, discovery_path: str | None) -> str | None:
        """Returns why these settings do not name one operation, and the fix."""
        if discovery_path is not None and not discovery_path.startswith("//"):
            return f'`spark.discovery_path` is "{discovery_path}", but a Cypress path starts with //.'
        if self.start is not None:
            if self.operation is not None:
                return (
                    "`operation` names an existing operation and `start` makes a new one. Keep one of them."
                )
            return self.start.problem()
        if self.operation is None:
            if discovery_path is None:
                return (
                    "No operation is named. Set the provider's `operation` (an id or *alias), "
                    "its `start` table, or `spark.discovery_path`."
                )
        elif not (GUID.fullmatch(self.operation) or re.fullmatch(r"\*.+", self.operation)):
            return (
                f'`operation` is "{self.operation}", which is neither an id nor an alias. '
                'Write it like "c1b61a6-156b50eb-3e8-1000001" or "*spark_workers".'
            )
        return None

    def operations(self, discovery_path: str | None) -> list[Hashable]:
        cluster = (self.proxy or "").lower().rpartition("://")[2].rstrip("/")
        return [(cluster, name.rstrip("/")) for name in (self.operation, discovery_path) if name]

    def for_recovery(self) -> dict[str, object]:
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"start"})
