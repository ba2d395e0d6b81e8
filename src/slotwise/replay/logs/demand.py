"""The CPUs that Spark pools were asked for over time, as jobs that add up to the same."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import groupby

from slotwise.model.resources import CPU
from slotwise.replay.logs.log import LoggedJob
from slotwise.replay.logs.spark_use import controller_starts
from slotwise.store.controllers import endings
from slotwise.store.database import Store
from slotwise.store.pools import pool_statuses

_Level = tuple[float, int]
"""From this time on, so many millicpus were held or wanted."""


def spark_jobs(store: Store) -> list[LoggedJob]:
    """Returns the Spark pools' demand as jobs, in order of arrival."""
    pools: dict[str, list[_Level]] = {}
    for pool, time, cpus in store.rows(
        "SELECT pool, time, cpus_used + waiting_cpus FROM samples WHERE workload = 'spark' "
        "ORDER BY time, rowid"
    ):
        pools.setdefault(pool, []).append((time, round(cpus * CPU)))
    if not pools:
        return []
    watches = _Watches(store)
    jobs = [job for pool, levels in pools.items() for job in _layers(pool, watches.ended(pool, levels))]
    return sorted(jobs, key=lambda job: (job.arrival, -job.run_time))


class _Watches:
    """When controllers ran. Between them nobody saw the demand, so there none is counted."""

    def __init__(self, store: Store) -> None:
        self._starts = controller_starts(store)
        self._stops = sorted(ending.last_alive for ending in endings(store))
        self._last_read = {status.name: status.last_good_tick or 0 for status in pool_statuses(store)}

    def ended(self, pool: str, levels: list[_Level]) -> Iterator[_Level]:
        """Yields the levels, with a drop to nothing wherever a controller stopped watching the pool."""
        for watch, seen in groupby(levels, key=lambda level: bisect_right(self._starts, level[0])):
            own = list(seen)
            yield from own
            last = own[-1][0]
            following = self._starts[watch] if watch < len(self._starts) else math.inf
            stop = bisect_left(self._stops, last)
            ends = self._stops[stop : stop + 1]
            if own[-1] is levels[-1]:
                ends.append(self._last_read.get(pool, last))
            yield max(last, min((end for end in ends if end <= following), default=last)), 0


def _layers(pool: str, levels: Iterator[_Level]) -> Iterator[LoggedJob]:
    """Yields a job for each rise. A fall ends the newest first, as a burst ends before the base load."""
    stack: list[_Level] = []
    height = 0
    for now, level in levels:
        if level > height:
            stack.append((now, level - height))
            height = level
        while height > level:
            since, width = stack.pop()
            ending = min(width, height - level)
            height -= ending
            if ending < width:
                stack.append((since, width - ending))
            yield LoggedJob(pool, since, round(now - since, 3), ending / CPU, is_spark_demand=True)
