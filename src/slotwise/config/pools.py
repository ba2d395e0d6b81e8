"""Settings of one pool."""

import hashlib
import zoneinfo
from collections.abc import Callable
from datetime import UTC, datetime
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from cronsim import CronSim, CronSimError
from pydantic import BeforeValidator, Field, field_validator, model_validator

from slotwise.config.spark import SparkSettings
from slotwise.model.resources import CPU, Resources
from slotwise.parsing.fields import Count, Cpus, Duration, Period, Program, Size, Table, choices_of
from slotwise.parsing.keys import BadKey, shown, suggestion
from slotwise.parsing.limits import NAME_LENGTH
from slotwise.providers.local.settings import LocalSettings
from slotwise.providers.settings import ProviderSettings
from slotwise.providers.table import PROVIDERS, ProviderKind

SHORT_FORMS = {"provider": "kind", "scaling": "policy", "gpus": "count"}
"""The tables that may be written as one value, and the key that this value then is."""


def _chosen_by(tag: str, union: Any) -> BeforeValidator:
    """`tag` says which table of the union this is. The first is the default, and a word alone is the tag."""
    keys = {choices_of(table)[tag][0]: choices_of(table) for table in get_args(union)}
    default = next(iter(keys))

    def tagged(value: object) -> object:
        table = {tag: value} if isinstance(value, str) else value
        if not isinstance(table, dict):
            return table
        word = str(table.get(tag, default)).strip().lower()
        if word not in keys:
            raise BadKey(f'there is no {tag} "{shown(word)}"; {suggestion(word, keys)}', tag)
        for key in table:
            owners = [f'{tag} = "{other}"' for other in keys if key in keys[other]]
            if owners and key not in keys[word]:
                raise BadKey(f'"{word}" has no such key; remove it, or set {" or ".join(owners)}', key)
        return {**table, tag: word}

    return BeforeValidator(tagged, json_schema_input_type=union | Literal[tuple(keys)])


if TYPE_CHECKING:
    AnyProvider = ProviderSettings
else:
    _Provider = reduce(or_, (kind.settings for kind in PROVIDERS.values()))
    AnyProvider = Annotated[_Provider, Field(discriminator="kind"), _chosen_by("kind", _Provider)]


Share = Annotated[str, Field(pattern=r"^(100|[1-9][0-9]?(\.[0-9]+)?) ?%$", examples=["25%"])]


class _Scaling(Table):
    max_release_per_minute: Annotated[Count, Field(ge=1)] | Share | None = None
    """How many idle workers may be released in a minute: a count, or a share such as "25%"."""

    @field_validator("max_release_per_minute", mode="wrap")
    @classmethod
    def _count_or_share(cls, given: object, read: Callable[[object], object]) -> object:
        try:
            return read(given)
        except ValueError:
            raise ValueError('write a count of at least 1, or a share from "1%" to "100%"') from None


class DemandSettings(_Scaling):
    policy: Literal["demand"] = "demand"
    idle_timeout: Literal["auto"] | Duration = "auto"
    """How long an idle worker is kept."""
    wait_price: float = Field(default=1.0, ge=0)
    """One task waiting a second costs as much as this many workers idling a second."""
    spare_workers: Count = 0
    """Idle workers kept ready beyond the demand."""


class SpytSettings(_Scaling):
    policy: Literal["spyt"]
    min_free_workers: Count = 1
    max_free_workers: Count = 1
    slots_increment_step: Count = 1
    slots_decrement_step: Count = 1
    sliding_window_size: Count = 1


_Policy = DemandSettings | SpytSettings
ScalingSettings = Annotated[_Policy, Field(discriminator="policy"), _chosen_by("policy", _Policy)]


class Schedule(Table):
    """In force from each time its `cron` fires until another schedule of the pool does."""

    cron: str
    timezone: str = "UTC"
    min_workers: Count | None = None
    max_workers: Count | None = None
    spare_workers: Count | None = None

    @field_validator("cron")
    @classmethod
    def _fires(cls, cron: str) -> str:
        try:
            next(CronSim(cron, datetime(2000, 1, 1, tzinfo=UTC)))
        except (CronSimError, StopIteration) as error:
            cause = str(error).lower() or "it never fires"
            raise ValueError(
                f'this is not a cron expression ({cause}); write it like "0 8 * * mon-fri"'
            ) from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        zones = {zone.lower(): zone for zone in zoneinfo.available_timezones()}
        if zone := zones.get(name.strip().lower()):
            return zone
        city = [zone for key, zone in sorted(zones.items()) if key.endswith("/" + name.lower())]
        raise ValueError(
            f'there is no time zone "{shown(name)}"; {suggestion(name, city or sorted(zones.values()))}'
        )


class Gpus(Table):
    count: Count
    type: Annotated[str, Field(min_length=1, max_length=NAME_LENGTH)] | None = None


def _counted(value: object) -> object:
    return value if isinstance(value, dict | Gpus) else {"count": value}


GpusOrCount = Annotated[Gpus, BeforeValidator(_counted, json_schema_input_type=Count | Gpus)]


class PoolSettings(Table):
    mode: Literal["active", "observe"] = "active"
    """`observe` is a dry run of this pool alone."""
    cpus: Cpus = 1
    memory: Size | None = None
    gpus: GpusOrCount = Gpus(count=0)
    price: float = Field(default=1.0, ge=0)
    """Per worker-hour."""
    min_workers: Count = 0
    max_workers: Count = 1
    boot_time: Duration | None = None
    """A first guess, corrected by what is seen. Default: 2s for local workers, else 60s."""
    connect_timeout: Period = 600
    """How long a running job may take to bring up its worker."""
    lifetime: Period | None = None
    """How long the provider lets a job run: Slurm's wall time."""
    period: Period | None = None
    program: Program | None = None
    """How a job calls slotwise. Default: this Python for local and Slurm jobs, else `slotwise`."""
    provider: AnyProvider = LocalSettings()
    spark: SparkSettings | None = None
    """Without it, the pool runs slotwise's tasks."""
    scaling: ScalingSettings = DemandSettings()
    schedules: tuple[Schedule, ...] = ()

    @model_validator(mode="after")
    def _bounds_are_in_order(self) -> Self:
        _check_bounds(self.min_workers, self.max_workers, "min_workers")
        for index, schedule in enumerate(self.schedules):
            least = self.min_workers if schedule.min_workers is None else schedule.min_workers
            most = self.max_workers if schedule.max_workers is None else schedule.max_workers
            _check_bounds(least, most, "schedules", index)
        return self

    @property
    def size(self) -> Resources:
        return Resources(round(self.cpus * CPU), self.memory, self.gpus.count, self.gpus.type, self.lifetime)

    @property
    def worker_key(self) -> str:
        """Changes with what is asked of the provider for a worker. A hash, since that may hold a secret."""
        return hashlib.sha256(repr((self.size, self.provider)).encode()).hexdigest()

    @property
    def peak_workers(self) -> int:
        """The most that it may have at any time of day."""
        return max([self.max_workers, *(schedule.max_workers or 0 for schedule in self.schedules)])

    @property
    def first_boot_time(self) -> float:
        return self.traits.boot_time if self.boot_time is None else self.boot_time

    @property
    def workload(self) -> str:
        return "spark" if self.spark else "tasks"

    @property
    def traits(self) -> ProviderKind:
        return PROVIDERS[self.provider.kind]

    @property
    def discovery_path(self) -> str | None:
        return self.spark.discovery_path if self.spark else None


def _check_bounds(least: int, most: int, *path: str | int) -> None:
    if least > most:
        raise BadKey(
            f"min_workers ({least}) is above max_workers ({most}); lower the one or raise the other", *path
        )
