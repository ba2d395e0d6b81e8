"""How much of a job's lifetime tasks may use, and so how large a pool's workers are for them."""

from slotwise.config.pools import PoolSettings
from slotwise.model.resources import Resources


def _margin(lifetime: float) -> float:
    """Returns the seconds of a lifetime that are kept for booting and for reporting the last task."""
    return min(lifetime / 10, 240)


def usable(lifetime: float) -> float:
    """Returns the longest time limit that a fresh worker can take."""
    return lifetime - _margin(lifetime)


def expiry(lifetime: float, job_started: float, now: float) -> tuple[float, float]:
    """Returns when a worker that is ready `now` must be done, and the longest time limit that it can take."""
    slack = _margin(lifetime) / 4
    expires = job_started + lifetime - slack
    return expires, max(1, min(usable(lifetime), expires - now - slack))


def declared_size(pool: PoolSettings) -> Resources:
    return pool.size._replace(time=pool.lifetime and usable(pool.lifetime))
