"""Settings of the slurm provider."""

from pathlib import Path
from typing import Literal

from pydantic import field_validator

from slotwise.model.resources import Resources
from slotwise.parsing.fields import Period
from slotwise.providers.settings import ProviderSettings
from slotwise.providers.slurm.options import check_option, conflict


class SlurmSettings(ProviderSettings):
    kind: Literal["slurm"]
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    options: tuple[str, ...] = ()
    """More options for sbatch, such as `--constraint=avx512`."""
    setup: tuple[str, ...] = ()
    """Bash commands that a job runs before its worker, such as `module load python`."""
    log_folder: Path | None = None
    """Where the nodes write workers' output. Default: the pool's folder in the state folder."""
    timeout: Period = 20
    """The deadline of each Slurm command."""

    @field_validator("options")
    @classmethod
    def _leave_ours_alone(cls, options: tuple[str, ...]) -> tuple[str, ...]:
        for option in options:
            check_option(option)
        return options

    @property
    def takes_signal(self) -> bool:
        return True

    def size_problem(self, size: Resources) -> str | None:
        return conflict(self.options, size)
