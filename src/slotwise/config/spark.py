"""Settings of a pool that serves a Spark cluster."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from slotwise.parsing.fields import Count, Duration, Period, Table

WORKER_CONF = {
    "spark.decommission.enabled": "true",
    "spark.worker.decommission.signal": "USR1",
    "spark.worker.resource.jobid.amount": "1",
}
"""What lets slotwise close a worker and match it to its job."""

RESOURCES_FILE = "spark.worker.resourcesFile"


def web_ui(address: str) -> str:
    """A master's web UI as a URL with no trailing slash. Raises ValueError."""
    address = address.strip()
    if "@" in address:
        raise ValueError("the address holds a user name or password, which would reach logs; leave it out")
    try:
        url = urlsplit(address if "://" in address else f"http://{address}")
        well_formed = url.hostname and url.port != 0 and not re.search(r"[\s,?\x00-\x1f]", address)
    except ValueError:
        well_formed = False
    if address.lower().startswith("spark://"):
        raise ValueError(f'"{address}" is where workers connect; give the web UI, like "http://master:8080"')
    if not well_formed or url.scheme not in ("http", "https"):
        raise ValueError(f'"{address}" is not a web address; write it like "http://master:8080", or a list')
    return f"{url.scheme}://{url.netloc}{url.path.rstrip('/').removesuffix('/json')}"


def _as_text(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """TOML reads an unquoted `spark.a.b = true` as nested tables and a boolean. Spark wants text."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _as_text(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", str(value).lower() if isinstance(value, int | float) else value


class SparkSettings(Table):
    master_ui: str | tuple[str, ...] = ()
    """The master's web UI, or those of a master and its standbys."""
    discovery_path: str | None = None
    """SPYT's discovery path, which gives the master and the workers' operation."""
    authorization_file: Path | None = None
    """Its text is the Authorization header for a master's web UI that is behind a login."""
    max_workers_per_application: Annotated[Count, Field(ge=1)] | None = None
    """No worker is started for an application that holds this many."""
    keep_shuffle: Annotated[bool | Literal["auto"] | Duration | None, Field(union_mode="left_to_right")] = (
        None
    )
    """How long an idle worker stays for the shuffle output on its host. Default: "auto" under `demand`."""
    reclaim_after: Period | None = None
    """Release a worker whose executors have run no task for this long, although Spark holds them."""
    home: str | None = None
    """Spark's folder where the workers run. Default: SPARK_HOME, else the pyspark package."""
    conf: dict[str, str] = Field(default_factory=dict)
    """Spark properties of the workers that slotwise starts."""
    env: dict[str, str] = Field(default_factory=dict)
    """More of their environment."""

    @property
    def master_uis(self) -> tuple[str, ...]:
        """Empty with `discovery_path`."""
        return (self.master_ui,) if isinstance(self.master_ui, str) else self.master_ui

    @field_validator("master_ui")
    @classmethod
    def _as_urls(cls, given: str | tuple[str, ...]) -> str | tuple[str, ...]:
        return web_ui(given) if isinstance(given, str) else tuple(map(web_ui, given))

    @field_validator("conf", "env", mode="before")
    @classmethod
    def _flattened(cls, given: object) -> object:
        return dict(_as_text(given)) if isinstance(given, Mapping) else given

    @field_validator("conf")
    @classmethod
    def _spark_properties(cls, conf: dict[str, str]) -> dict[str, str]:
        for key in conf:
            if not re.fullmatch(r"spark\.[\w.-]+", key):
                raise ValueError(f'"{key}" is not a Spark property; write it like "spark.local.dir"')
            if key in WORKER_CONF or key == RESOURCES_FILE:
                raise ValueError(f'slotwise sets "{key}" itself; leave it out')
        return conf

    @field_validator("env")
    @classmethod
    def _variables(cls, env: dict[str, str]) -> dict[str, str]:
        for name in env:
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise ValueError(f'"{name}" cannot name a variable; use letters, digits and underscores')
        return env

    @model_validator(mode="after")
    def _one_way_to_the_master(self) -> Self:
        if self.master_uis and self.discovery_path:
            raise ValueError("`master_ui` and `discovery_path` both name the master; keep one")
        if not self.master_uis and not self.discovery_path:
            raise ValueError('no master is named; set `master_ui = "http://master:8080"` or `discovery_path`')
        return self
