"""How often pools are looked at between their periodic ticks. The service and replay both go by this."""

from collections.abc import Iterable

from slotwise.controller.pool import Pool

LOCAL_GAP, REMOTE_GAP = 0.1, 1.0
"""The least seconds between ticks. Demand brings one forward, but a shared cluster must not be flooded."""
WATCH_SECONDS = 0.5
"""With the time to read and to tick, a Spark pool then grows within about a second of new demand."""
_WATCHES_A_SECOND = 40
"""Of all clusters together. That takes a tenth of a CPU, and a larger fleet's are watched less often."""


def watched(pools: Iterable[Pool]) -> dict[str, float]:
    """Returns one pool for each external workload that is worth reading between ticks, and how often."""
    first: dict[object, Pool] = {}
    for pool in pools:
        if pool.workload.is_external and pool.ticks_early:
            first.setdefault(pool.workload, pool)
    seconds = max(WATCH_SECONDS, len(first) / _WATCHES_A_SECOND)
    return {pool.name: seconds for pool in first.values() if pool.period > seconds}
