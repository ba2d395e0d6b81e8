"""How often pools are looked at between their periodic ticks. The service and replay both go by this."""

from collections.abc import Iterable

from slotwise.controller.pool import Pool

LOCAL_GAP, REMOTE_GAP = 0.1, 1.0
"""The least seconds between ticks. Demand brings one forward, but a shared cluster must not be flooded."""
WATCH_SECONDS = 0.5
"""With the time to read and to tick, a Spark pool then grows within about a second of new demand."""


def watched(pools: Iterable[Pool]) -> list[str]:
    """Returns one pool for each external workload that is worth reading between ticks."""
    first: dict[object, str] = {}
    for pool in pools:
        if pool.workload.is_external and pool.ticks_early and pool.period > WATCH_SECONDS:
            first.setdefault(pool.workload, pool.name)
    return list(first.values())
