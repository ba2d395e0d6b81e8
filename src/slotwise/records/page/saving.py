"""What observed Spark pools really used, beside what each configuration would have."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Use(NamedTuple):
    name: str
    worker_seconds: float
    cost: float
    job_seconds: float
    left_out: Mapping[str, int]
    """Applications that it would not have run, by reason. With any, a lower cost is no saving."""


class Saving(NamedTuple):
    recorded: Use
    replays: Sequence[Use]
    assumptions: Sequence[str]
