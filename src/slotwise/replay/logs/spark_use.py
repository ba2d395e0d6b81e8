"""A record of Spark applications, and what a state folder says that its pools cost meanwhile."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import msgspec

from slotwise.config.settings import Settings
from slotwise.model.resources import Resources
from slotwise.model.units import HOUR
from slotwise.replay.logs.programs import Program
from slotwise.replay.logs.spark_record import program_of
from slotwise.replay.periods import Period, Periods
from slotwise.store.applications import read_applications
from slotwise.store.controllers import endings
from slotwise.store.database import Store
from slotwise.store.pools import pool_statuses


class Paid(NamedTuple):
    """A pool's workers, booting ones too, from one sample to the next."""

    pool: str
    since: float
    until: float
    workers: int
    price: float


@dataclass(frozen=True, slots=True)
class Recorded:
    """What was really used. Times are in seconds. Event logs do not tell of workers."""

    worker_seconds: float | None
    cost: float | None
    total_wait: float | None
    mean_wait: float | None
    job_seconds: float


@dataclass(frozen=True, slots=True)
class SparkUse:
    """A record of Spark's applications and, in a state folder, of workers. Instants are epoch seconds."""

    watched: tuple[Period, ...]
    """When controllers ran, in order. Of the time between, nothing is known."""
    applications: tuple[Program, ...]
    aftermath: float = 0
    """The seconds that are paid for after the last application."""
    spreads_out: bool = True
    """The master's `spark.deploy.spreadOut`."""
    paid: tuple[Paid, ...] | None = None
    spark_pools: frozenset[str] = frozenset()
    executor_waits: tuple[Period, ...] = ()
    task_waits: tuple[Period, ...] = ()
    """The waits of the folder's own tasks, from when each could start until it did."""
    boot_times: Mapping[str, float] = field(default_factory=dict)
    worker_sizes: Mapping[str, Resources] = field(default_factory=dict)
    """`boot_times` and `worker_sizes` are by pool, as measured."""

    @property
    def start(self) -> float:
        return self.watched[0][0]

    @property
    def end(self) -> float:
        return self.watched[-1][1]

    def recorded(self, settings: Settings) -> Recorded:
        """Workers are priced as the settings price theirs, so that a new price is not taken for a saving."""
        job_seconds = round(math.fsum(app.job_seconds for app in self.applications), 3)
        if self.paid is None:
            return Recorded(None, None, None, None, job_seconds)
        watched = Periods(self.watched)
        paid = [(each, each.workers * watched.within(each.since, each.until)) for each in self.paid]
        waits = [until - since for since, until in (*self.executor_waits, *self.task_waits)]
        return Recorded(
            worker_seconds=round(math.fsum(seconds for _, seconds in paid), 3),
            cost=round(math.fsum(self._price(each, settings) * seconds for each, seconds in paid) / HOUR, 6),
            total_wait=round(math.fsum(waits), 3),
            mean_wait=round(math.fsum(waits) / len(waits), 3) if waits else 0,
            job_seconds=job_seconds,
        )

    def without_task_pools(self) -> "SparkUse":
        paid = tuple(each for each in self.paid or () if each.pool in self.spark_pools)
        return replace(self, paid=paid, task_waits=())

    def between(self, low: float, high: float) -> "SparkUse":
        """Returns this record as if nothing had been watched before `low` or after `high`."""
        watched = tuple((max(a, low), min(b, high)) for a, b in self.watched if a <= high and b >= low)
        return replace(
            self,
            watched=watched or ((low, low),),
            applications=tuple(
                app.between(low, high) for app in self.applications if app.since < high and app.until > low
            ),
            executor_waits=tuple(wait for wait in self.executor_waits if low <= wait[1] < high),
            task_waits=tuple(wait for wait in self.task_waits if low <= wait[1] < high),
        )

    def _price(self, paid: Paid, settings: Settings) -> float:
        stand_ins = (pool for pool in settings.pools.values() if pool.spark and paid.pool in self.spark_pools)
        if (pool := settings.pools.get(paid.pool) or next(stand_ins, None)) is None:
            return paid.price
        size = self.worker_sizes.get(paid.pool)
        return pool.price * size.cpus / pool.cpus if size and "cpus" in pool.model_fields_set else pool.price


def read_spark_use(store: Store, task_waits: tuple[Period, ...]) -> SparkUse | None:
    """Returns the store's record of Spark, or None if no application was seen to get an executor."""
    applications = read_applications(store)
    if not any(app.executors for app in applications) or not (watched := _watched(store)):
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
    pools = store.rows("SELECT DISTINCT pool FROM samples WHERE workload = 'spark'")
    use = SparkUse(
        watched,
        tuple(map(program_of, applications)),
        paid=tuple(_paid(store, watched[-1][1])),
        spark_pools=frozenset(pool for (pool,) in pools),
        executor_waits=tuple((each.wanted, each.since) for app in applications for each in app.executors),
        task_waits=task_waits,
        boot_times={pool: median(seconds) for pool, seconds in boots.items()},
        worker_sizes={pool: msgspec.json.decode(size, type=Resources) for pool, size in sizes.items()},
    )
    return use.between(use.start, use.end)


def controller_starts(store: Store) -> list[float]:
    """Returns the times at which controllers started, in order."""
    marks = "SELECT time FROM events WHERE entity = 'controller' AND event = 'started' ORDER BY time"
    return [time for (time,) in store.rows(marks)]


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
    for pool, since, until, workers in store.rows(
        "SELECT pool, time, lead(time) OVER (PARTITION BY pool ORDER BY rowid), max(slots, workers)"
        " FROM samples"
    ):
        if workers:
            yield Paid(pool, since, until or ends[pool], workers, prices.get(pool, 1.0))
