"""What a state folder recorded of its Spark applications, and what its pools cost meanwhile."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import msgspec

from slotwise.model.applications import ExecutorRecord
from slotwise.model.resources import Resources
from slotwise.model.units import HOUR
from slotwise.replay.periods import Period, Periods
from slotwise.store.applications import RecordedApplication, read_applications
from slotwise.store.controllers import endings
from slotwise.store.database import Store
from slotwise.store.pools import pool_statuses


class Paid(NamedTuple):
    """A pool's workers, booting ones too, from one sample to the next."""

    since: float
    until: float
    workers: int
    price: float
    is_spark: bool


@dataclass(frozen=True, slots=True)
class Recorded:
    """What was really used. Times are in seconds."""

    worker_seconds: float
    cost: float
    total_wait: float
    mean_wait: float


@dataclass(frozen=True, slots=True)
class SparkUse:
    """A state folder's record of Spark applications and workers. Instants are epoch seconds."""

    watched: tuple[Period, ...]
    """When controllers ran, in order. Of the time between, nothing is known."""
    applications: tuple[RecordedApplication, ...]
    paid: tuple[Paid, ...]
    task_waits: tuple[Period, ...]
    """The waits of the folder's own tasks, from when each could start until it did."""
    boot_times: Mapping[str, float]
    worker_sizes: Mapping[str, Resources]
    """`boot_times` and `worker_sizes` are by pool, as measured."""

    @property
    def start(self) -> float:
        return self.watched[0][0]

    @property
    def end(self) -> float:
        return self.watched[-1][1]

    @property
    def executors(self) -> list[ExecutorRecord]:
        return [executor for app in self.applications for executor in app.executors]

    def recorded(self) -> Recorded:
        watched = Periods(self.watched)
        paid = [(each.price, each.workers * watched.within(each.since, each.until)) for each in self.paid]
        waits = [executor.since - executor.wanted for executor in self.executors]
        waits += [until - since for since, until in self.task_waits]
        return Recorded(
            worker_seconds=round(math.fsum(seconds for _, seconds in paid), 3),
            cost=round(math.fsum(price * seconds for price, seconds in paid) / HOUR, 6),
            total_wait=round(math.fsum(waits), 3),
            mean_wait=round(math.fsum(waits) / len(waits), 3) if waits else 0,
        )

    def without_task_pools(self) -> "SparkUse":
        return replace(self, paid=tuple(each for each in self.paid if each.is_spark), task_waits=())

    def between(self, low: float, high: float) -> "SparkUse":
        """Returns this record as if nothing had been watched before `low` or after `high`."""
        return replace(
            self,
            watched=tuple((max(a, low), min(b, high)) for a, b in self.watched if a <= high and b >= low),
            applications=tuple(
                _between(app, low, high)
                for app in self.applications
                if app.record.since < high and app.record.until > low
            ),
            task_waits=tuple(wait for wait in self.task_waits if low <= wait[1] < high),
        )


def read_spark_use(store: Store, task_waits: tuple[Period, ...]) -> SparkUse | None:
    """Returns the store's record of Spark, or None if no application was recorded."""
    applications = read_applications(store)
    if not applications or not (watched := _watched(store)):
        return None
    boots: defaultdict[str, list[float]] = defaultdict(list)
    sizes = {}
    for pool, boot, size in store.rows(
        "SELECT pool, ready - requested, size FROM workers WHERE ready IS NOT NULL ORDER BY rowid"
    ):
        sizes[pool] = size
        # One that was up when first seen tells nothing of how long it took.
        if boot > 0:
            boots[pool].append(boot)
    use = SparkUse(
        watched,
        tuple(applications),
        tuple(_paid(store, watched[-1][1])),
        task_waits,
        {pool: median(seconds) for pool, seconds in boots.items()},
        {pool: msgspec.json.decode(size, type=Resources) for pool, size in sizes.items()},
    )
    return use.between(use.start, use.end)


def controller_starts(store: Store) -> list[float]:
    """Returns the times at which controllers started, in order."""
    marks = "SELECT time FROM events WHERE entity = 'controller' AND event = 'started' ORDER BY time"
    return [time for (time,) in store.rows(marks)]


def _between(app: RecordedApplication, low: float, high: float) -> RecordedApplication:
    executors = tuple(
        replace(each, wanted=max(each.wanted, low), since=max(each.since, low), until=min(each.until, high))
        for each in app.executors
        if each.since < high and each.until >= low
    )
    record = replace(app.record, since=max(app.record.since, low), until=min(app.record.until, high))
    return app._replace(record=record, executors=executors)


def _watched(store: Store) -> tuple[Period, ...]:
    """Returns when controllers ran: from each one's start to its stop, or its last sign of life."""
    starts, stops = controller_starts(store), [ending.last_alive for ending in endings(store)]
    written = sorted(
        [time for (time,) in store.rows("SELECT time FROM samples UNION ALL SELECT until FROM applications")]
        + [status.last_good_tick for status in pool_statuses(store) if status.last_good_tick]
        + starts
        + stops
    )
    # What came before the first sample has been deleted.
    (oldest,) = store.row("SELECT coalesce(min(time), 0) FROM samples")
    # A controller of an earlier release saw Spark at work, and recorded no application.
    first, unrecorded = store.row(
        "SELECT first,"
        " (SELECT max(time) FROM samples WHERE workload = 'spark' AND cpus_used AND time < first)"
        " FROM (SELECT min(since) AS first FROM applications)"
    )
    if unrecorded is not None:
        oldest = next((start for start in starts if unrecorded < start <= first), oldest)
    periods = [
        (max(start, oldest), written[bisect_left(written, following) - 1])
        for start, following in pairwise([*starts, math.inf])
    ]
    return tuple((start, end) for start, end in periods if start < end)


def _paid(store: Store, end: float) -> Iterator[Paid]:
    """Yields what pools paid for, from the samples, which also count workers with no job id."""
    prices = dict(store.rows("SELECT pool, price FROM workers ORDER BY rowid"))
    ends = dict(store.rows("SELECT pool, max(time) FROM samples GROUP BY pool"))
    for status in pool_statuses(store):
        prices[status.name], ends[status.name] = status.price, end
    for pool, since, until, workers, is_spark in store.rows(
        "SELECT pool, time, lead(time) OVER (PARTITION BY pool ORDER BY rowid), max(slots, workers),"
        " workload = 'spark' FROM samples"
    ):
        if workers:
            yield Paid(since, until or ends[pool], workers, prices.get(pool, 1.0), bool(is_spark))
