"""Which of a pool's schedules is in force."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronsim import CronSim

from slotwise.config.pools import Schedule
from slotwise.model.units import MINUTE


def in_force(schedules: Sequence[Schedule], now: float) -> Schedule | None:
    """The one that fired last. Of two that fired together, the later in the file."""
    minute = int(now // MINUTE)
    fired = [(_firing(schedule, minute, last=True), index) for index, schedule in enumerate(schedules)]
    latest = max(((when, index) for when, index in fired if when is not None), default=None)
    return None if latest is None else schedules[latest[1]]


def next_firing(schedules: Sequence[Schedule], now: float) -> float | None:
    firings = (_firing(schedule, int(now // MINUTE), last=False) for schedule in schedules)
    return min((when for when in firings if when is not None), default=None)


@lru_cache(maxsize=1024)
def _firing(schedule: Schedule, minute: int, *, last: bool) -> float | None:
    """The last firing up to this minute, or the first after it."""
    start = minute * MINUTE + MINUTE // 2
    firings = CronSim(schedule.cron, datetime.fromtimestamp(start, ZoneInfo(schedule.timezone)), reverse=last)
    # In the hour that repeats when the clocks go back, local order is not the order of instants.
    return next((when for firing in firings if ((when := firing.timestamp()) < start) == last), None)
