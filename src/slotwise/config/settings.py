"""The whole configuration."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator
from pydantic_settings import BaseSettings, InitSettingsSource, SettingsConfigDict

from slotwise.config.environment import Environment
from slotwise.config.pool_defaults import with_defaults
from slotwise.config.pools import PoolSettings
from slotwise.model.tasks import KNOWN_MESSAGES, MEMORY_KILL_STATUS, TIME_KILL_STATUS
from slotwise.model.units import DAY, GB, MB
from slotwise.parsing.fields import Count, Period, Size, Table, Url, listed
from slotwise.parsing.keys import BadKey

_LISTEN = re.compile(r"(?:[\w.-]+|\[[\da-fA-F:.]+(?:%\w+)?\]):(\d{1,5})", re.ASCII)
_Status = Annotated[int, Field(ge=1, le=255)]
_Statuses = Annotated[
    tuple[_Status, ...], BeforeValidator(listed, json_schema_input_type=_Status | list[_Status])
]


class TlsSettings(Table):
    certificate: Path
    key: Path
    authority: Path | None = None
    """What agents and clients trust. Default: the certificate itself."""


class ControllerSettings(Table):
    period: Period = 5
    listen: str = "127.0.0.1:0"
    """Port 0 is chosen once for a state folder. With `url = "auto"` the default is "0.0.0.0:0"."""
    url: Url | Literal["auto"] | None = None
    """What agents dial. A task pool off this machine needs it. `auto`: this host's name."""
    tls: TlsSettings | bool | None = None
    """Your own certificate, `true` for the state folder's (the default off loopback), or `false`."""
    lease: Period = 600
    """How long tasks outlive their agent's last contact with the controller."""
    max_cost_per_hour: float | None = Field(default=None, ge=0)
    """Over all pools, booting and draining workers included."""

    @model_validator(mode="before")
    @classmethod
    def _auto_listens_for_other_hosts(cls, table: object) -> object:
        if isinstance(table, dict) and str(table.get("url")).strip().lower() == "auto":
            return {"listen": "0.0.0.0:0"} | table
        return table

    @field_validator("listen")
    @classmethod
    def _host_and_port(cls, listen: str) -> str:
        match = _LISTEN.fullmatch(listen)
        if not match or int(match[1]) > 65535:
            raise ValueError('this is not a host and a port; write it like "127.0.0.1:8470" or "[::]:8470"')
        return listen

    @model_validator(mode="after")
    def _url_agrees_with_tls(self) -> Self:
        url = urlsplit(self.url or "")
        if url.scheme != "http" or self.tls is False:
            return self
        if self.tls:
            raise BadKey("with `tls` the controller speaks only HTTPS; start this with https://", "url")
        if self.uses_tls or not _is_loopback(url.hostname or ""):
            raise BadKey(
                "plain HTTP would send tokens and commands across the network in the clear; start this with "
                "https://, or set `tls = false` if a mesh or a tunnel encrypts them",
                "url",
            )
        return self

    @property
    def uses_tls(self) -> bool:
        """Whether the listener itself does. One on loopback may stand behind a proxy with an https URL."""
        if self.tls is None:
            return self.url == "auto" or not _is_loopback(self.address[0])
        return bool(self.tls)

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)


def _is_loopback(host: str) -> bool:
    """No name is looked up, since it may mean another address on another host."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _pattern(text: str) -> str:
    try:
        matches_all = re.search(text, "")
    except re.error as error:
        raise ValueError(f"this is not a regular expression: {error}") from None
    if matches_all:
        raise ValueError("this matches any line; write some of the message")
    return text


class SchedulerSettings(Table):
    supervisor_fraction: float = Field(default=0.5, ge=0, le=1)
    memory: Literal["declared", "auto"] = "declared"
    """`auto`: declared sizes are only hints, and learned sizes are used."""
    grow_in_place: Literal["auto"] | bool = "auto"
    """Whether a running task's memory rises when it needs more. `auto`: only a learned size does."""
    max_running: int | None = Field(default=None, ge=1)
    max_lost: Count = 5
    """Retries of a task whose worker was lost."""
    max_restarts: Count = 20
    """Times that a restartable task is stopped for time and run again."""
    max_overloads: Count = 100
    """Retries of a task that exits with an overload status."""
    memory_statuses: _Statuses = (MEMORY_KILL_STATUS,)
    time_statuses: _Statuses = (TIME_KILL_STATUS,)
    overload_statuses: _Statuses = (os.EX_TEMPFAIL,)
    memory_messages: Annotated[
        tuple[Annotated[str, AfterValidator(_pattern)], ...], BeforeValidator(listed)
    ] = (KNOWN_MESSAGES,)
    """Regular expressions. A failure whose standard error ends with such a line ran out of memory."""

    @model_validator(mode="after")
    def _a_status_has_one_meaning(self) -> Self:
        meanings: dict[int, str] = {}
        for key in ("memory_statuses", "time_statuses", "overload_statuses"):
            for status in getattr(self, key):
                if (other := meanings.setdefault(status, key)) != key:
                    raise BadKey(f"{status} is also in {other}; take it out of one of them", key)
        return self


class PushSettings(Table):
    url: Url
    token_file: Path | None = None
    batch_size: int = Field(default=500, ge=1, le=10_000)
    allocation_format: Literal["slotwise", "nextflow"] = "slotwise"
    """`nextflow`: each `resourceAllocation` has the keys and types that Nextflow sends."""


class RecordsSettings(Table):
    keep: Period = 30 * DAY
    """How long finished batches, stopped workers and decisions stay in the state folder."""
    max_tasks: int = Field(default=2_000_000, ge=1)
    """Past this many finished tasks, the oldest finished batches go early."""
    output_per_task: Size = MB
    """Of each stream of an attempt; the head and the tail are kept."""
    output_total: Size = GB
    push: PushSettings | None = None


class Settings(Table, BaseSettings):
    """Its arguments are the file's tables."""

    model_config = SettingsConfigDict(frozen=True, validate_default=False)

    controller: ControllerSettings = ControllerSettings()
    scheduler: SchedulerSettings = SchedulerSettings()
    records: RecordsSettings = RecordsSettings()
    pools: dict[str, PoolSettings] = Field(default_factory=dict)
    pool_defaults: PoolSettings | None = Field(default=None, exclude=True)
    """Always None, once the pools have been given these."""

    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls, settings_cls: type[BaseSettings], init_settings: InitSettingsSource, **others: object
    ) -> tuple[Environment, InitSettingsSource]:
        return Environment(cls, init_settings.init_kwargs), init_settings

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, tables: dict[str, Any]) -> dict[str, Any]:
        return with_defaults(tables)

    @property
    def task_pools(self) -> dict[str, PoolSettings]:
        return {name: pool for name, pool in self.pools.items() if pool.spark is None}
