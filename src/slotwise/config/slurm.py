"""Settings of the slurm provider."""

from typing import Literal

from slotwise.config.fields import Table


class SlurmSettings(Table):
    kind: Literal["slurm"]
