"""Settings of one pool."""

from typing import Annotated, Literal

from pydantic import Field

from slotwise.config.fields import Count, Cpus, Duration, Period, Size, Table
from slotwise.config.kubernetes import KubernetesSettings
from slotwise.config.slurm import SlurmSettings
from slotwise.config.spark import SparkSettings
from slotwise.config.ytsaurus import YtsaurusSettings
from slotwise.model.resources import CPU, Resources


class LocalSettings(Table):
    kind: Literal["local"] = "local"


ProviderSettings = Annotated[
    LocalSettings | YtsaurusSettings | SlurmSettings | KubernetesSettings, Field(discriminator="kind")
]


class DemandSettings(Table):
    policy: Literal["demand"] = "demand"
    idle_timeout: Literal["auto"] | Duration = "auto"
    """How long an idle worker is kept."""
    wait_price: float = Field(1.0, ge=0)
    """One task waiting a second costs as much as this many workers idling a second."""
    spare_workers: Count = 0
    """Idle workers kept ready beyond the demand."""


class SpytSettings(Table):
    policy: Literal["spyt"]
    min_free_workers: Count = 1
    max_free_workers: Count = 1
    slots_increment_step: Count = 1
    slots_decrement_step: Count = 1
    sliding_window_size: Count = 1


class Schedule(Table):
    """In force from each time its `cron` fires until another schedule of the pool does."""

    cron: str
    timezone: str = "UTC"
    min_workers: Count | None = None
    max_workers: Count | None = None
    spare_workers: Count | None = None


class Gpus(Table):
    count: Count
    type: str | None = None


class PoolSettings(Table):
    mode: Literal["active", "observe"] = "active"
    """`observe` is a dry run of this pool alone."""
    cpus: Cpus = 1
    memory: Size | None = None
    gpus: Gpus = Gpus(count=0)
    price: float = Field(1.0, ge=0)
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
    program: tuple[str, ...] | None = None
    """How a job calls slotwise. Default: this Python for local and Slurm jobs, else `slotwise`."""
    provider: ProviderSettings = LocalSettings()
    spark: SparkSettings | None = None
    """Without it, the pool runs slotwise's tasks."""
    scaling: Annotated[DemandSettings | SpytSettings, Field(discriminator="policy")] = DemandSettings()
    schedules: tuple[Schedule, ...] = ()

    @property
    def size(self) -> Resources:
        return Resources(round(self.cpus * CPU), self.memory, self.gpus.count, self.gpus.type, self.lifetime)

    @property
    def first_boot_time(self) -> float:
        if self.boot_time is not None:
            return self.boot_time
        return 2 if self.provider.kind == "local" else 60
