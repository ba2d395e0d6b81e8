"""How much of a job's lifetime tasks may use."""


def _margin(lifetime: float) -> float:
    """Seconds of it that are left for the worker to boot, and to report its last task."""
    return min(lifetime / 10, 240)


def usable(lifetime: float) -> float:
    """The longest time limit that a fresh worker can take."""
    return lifetime - _margin(lifetime)


def expiry(lifetime: float, job_started: float, now: float) -> tuple[float, float]:
    """When a worker that is ready `now` must be done, and the longest time limit that it can take."""
    slack = _margin(lifetime) / 4
    expires = job_started + lifetime - slack
    return expires, max(1, min(usable(lifetime), expires - now - slack))
