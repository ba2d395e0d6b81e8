"""How far the tasks have come."""

from collections.abc import Mapping
from dataclasses import dataclass

MOST_KINDS = 20  # That are counted apart: a screenful.


@dataclass(frozen=True, slots=True)
class KindCounts:
    name: str
    tasks: Mapping[str, int]
    """By status."""


@dataclass(frozen=True, slots=True)
class TimeLeft:
    """Until every task that is not held has ended."""

    seconds: float
    at_least: bool
    """Some kind has no run time to go by, and counts for nothing."""
