"""All that one tick observed."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec import Struct

from slotwise.model.reasons import Reason
from slotwise.model.resources import Resources

FRESH_SHARE = 0.9
"""Of a usable lifetime: what a new worker can be counted on to have left."""
Chances = tuple[tuple[float, float], ...]
"""Run times, shortest first, each with its chance. What the chances leave of 1 is unknown."""


@dataclass(frozen=True, slots=True)
class Demand:
    """Waiting work of one shape: tasks, Spark executors or drivers."""

    need: Resources
    count: int
    name: str = ""
    """The tasks' kind, or the Spark application."""
    pools: tuple[str, ...] = ()
    """Empty: any pool."""
    alone: bool = False
    """Each takes a whole worker, whatever its size."""
    longest_run: float | None = None
    """The longest that its kind has run of late. It stands in for a missing time limit."""
    chances: Chances = ()
    waited: float | None = None
    """For how long such work has been waiting without a break. None: it must not wait on a forecast."""
    starts_in: float = 0
    """Seconds until it may start, where a worker is wanted ahead for it."""
    source: Any = field(default=None, compare=False)
    """What the workload knows this work by. Its `Outlook` has the same."""


class Running(NamedTuple):
    room: Resources
    age: float
    chances: Chances


class Hold(NamedTuple):
    """Why an idle worker is worth keeping. Only a bound or the budget overrules it."""

    reason: Reason
    until: float | None = None


@dataclass(frozen=True, slots=True)
class WorkerView:
    id: str
    job: str | None
    """None if it cannot be matched to a job of its pool. It is then counted, and never removed."""
    free: Resources
    idle_since: float | None
    """None while it is busy."""
    closed: bool = False
    """It takes no new work, and is stopped once idle."""
    keep: Reason | None = None
    """Why it must stay, where "busy" does not say it: "runs a driver"."""
    expires: float | None = None
    running: tuple[Running, ...] = ()
    """Those of its tasks whose end can be forecast. Given only while work waits."""
    hold: Hold | None = None
    to_drain: Reason | None = None
    """An operator has asked for it to be closed."""


class ReleaseLimit(NamedTuple):
    """What `max_release_per_minute` has left for now."""

    workers: int
    reason: Reason
    rises_at: float


class Forecast(NamedTuple):
    """How many idle workers are worth starting, and keeping, for work that may come."""

    start: int = 0
    keep: int = 0
    reason: Reason | None = None


@dataclass(frozen=True, slots=True)
class DemandRule:
    idle_timeout: float | None = None
    """None: auto."""
    wait_price: float = 1.0
    spare_workers: int = 0


@dataclass(frozen=True, slots=True)
class SpytRule:
    min_free_workers: int = 1
    max_free_workers: int = 1
    slots_increment_step: int = 1
    slots_decrement_step: int = 1
    sliding_window_size: int = 1


class DemandState(Struct, frozen=True):
    """What `demand` remembers between ticks. `scaling/history.py` adds the fields, which only it reads."""


SpytState = tuple[int | None, ...]
"""The targets in the sliding window."""
PolicyState = DemandState | SpytState | None


@dataclass(frozen=True, slots=True)
class PoolView:
    name: str
    size: Resources
    """As its workers report it; until one has, as declared."""
    rule: DemandRule | SpytRule = DemandRule()
    price: float = 1.0
    min_workers: int = 0
    max_workers: int = 1
    """These two are the bounds in force now, after schedules."""
    schedule: str = ""
    scheduled: frozenset[str] = frozenset()
    """These two are the `cron` of the schedule in force, and the keys that it sets."""
    overridden: Reason | None = None
    """The operator's `scale` or `drain` that has set the bounds instead."""
    drained: bool = False
    release_limit: ReleaseLimit | None = None
    forecast: Forecast | None = None
    """Where the workload foresees its own work, that takes the place of learned idle timeouts."""
    boot_time: float = 60.0
    slots: int = 0
    running: int = 0
    stopping: int = 0
    """Jobs that hold no slot any more but are still paid for."""
    job_count: int | None = None
    workers: tuple[WorkerView, ...] = ()
    unlisted: int = 0
    """Running jobs that are taken to host the workers with no job id."""
    stale: Reason | None = None
    """Why the provider or the workload could not be read. Nothing changes on such a reading."""
    back_off: Reason | None = None
    """Why it cannot grow for now."""
    over_quota: bool = False
    """It backs off because the provider refuses more jobs. Releasing other pools' workers may make room."""
    sold_out: Reason | None = None
    """Why its requests wait long in the provider's queue. It can still grow, but other pools come first."""
    probing: Reason | None = None
    """Why it may have only one worker booting."""
    pinned: Reason | None = None
    """Why it cannot shrink."""
    keeps_one_slot: bool = False
    """Its provider would end it for good at zero."""
    is_external: bool = False
    """Its workload places its own work, as Spark does, so closing a busy worker puts its work at risk."""
    policy_state: PolicyState = None
    """What its last plan left. After a reload, that may have been another policy's."""

    def setting(self, key: str) -> str:
        """Where a user would change one of its bounds."""
        if self.overridden and key != "spare_workers":
            return f"the bound that an operator has set ({self.overridden})"
        return f'the `{key}` of its schedule "{self.schedule}"' if key in self.scheduled else f"`{key}`"

    @property
    def hosting(self) -> int:
        """Jobs whose worker is up."""
        return self.unlisted + sum(worker.job is not None for worker in self.workers)

    @property
    def unstarted(self) -> int:
        """Slots in which no job has started."""
        return max(0, self.slots - max(self.running, self.hosting))


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The pools that serve one workload, and what waits for them, most urgent first."""

    now: float
    pools: tuple[PoolView, ...]
    demand: tuple[Demand, ...] = ()
    waiting_apps: int = 0
    budget: float | None = None
    """The most that `pools` and `others` together may cost an hour."""
    others: tuple[PoolView, ...] = ()
    """The pools of other workloads, while the budget that all share is overspent."""
    next_change: float = math.inf
    """When the demand will be another, even if nothing happens."""


def latest_start(need: Resources, longest_run: float | None, size: Resources, expires: float | None) -> float:
    """Returns the last time at which a task may start on a worker of that size, which then `expires`."""
    if expires is None or size.time is None:
        return math.inf
    if need.time is not None:
        return expires - need.time
    # A kind that has outrun the lifetime still gets a fresh worker, rather than none.
    return expires - (size.time / 2 if longest_run is None else min(longest_run, size.time * FRESH_SHARE))
