"""How things stand, as `status`, the metrics and the dashboard show it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from slotwise.model.overrides import Action
from slotwise.model.progress import KindCounts, TimeLeft


class Wait(StrEnum):
    """What a task waits for."""

    DEPENDENCY = "dependency"
    HELD = "held"
    DELAY = "delay"
    LIMIT = "limit"
    SUPERVISOR_CAP = "supervisor_cap"
    BOOTING = "booting"
    ROOM = "room"
    NO_POOL = "no_pool"


@dataclass(frozen=True, slots=True)
class Waiting:
    """Tasks that wait for one reason."""

    name: str
    """Their kind; empty where they are of several."""
    count: int
    wait: Wait
    reason: str
    reason_codes: tuple[str, ...] = ()


class ChangeOutcome(StrEnum):
    """What became of a decision to change a pool."""

    DONE = "done"
    PARTIAL = "partial"
    FAILED = "failed"
    PLANNED = "planned"
    """The pool only observes."""


@dataclass(frozen=True, slots=True)
class Change:
    """A decision to change a pool, and what became of it."""

    reason: str
    outcome: ChangeOutcome
    detail: str = ""
    """The error, or what was left undone."""
    tries: int = 1
    """How many times in a row it has failed."""


class Topic(StrEnum):
    """What a note about a Spark application tells of."""

    WAITING = "waiting"
    HEAD_START = "head_start"  # Only in a status that version 0.2 stored.
    HELD_IDLE = "held_idle"
    OUT_OF_MEMORY = "out_of_memory"
    UNREADABLE_DRIVER = "unreadable_driver"
    TAKES_SPARES = "takes_spares"
    BARRIER = "barrier"
    DEFAULT_PARALLELISM = "default_parallelism"
    IGNORED_INSTANCES = "ignored_instances"


@dataclass(frozen=True, slots=True)
class ApplicationNote:
    """What a user should know of a Spark application."""

    id: str
    name: str
    user: str
    text: str
    """It follows the name: "waits for 2 executors"."""
    code: Topic = Topic.WAITING
    count: int = 1
    """The executors or workers that it is about."""
    is_stuck: bool = False
    """It has no executor, and none will come until someone changes something."""


@dataclass(frozen=True, slots=True)
class OverrideStatus:
    """An operator's override that holds now."""

    action: Action
    worker: str
    until: float | None
    is_dry_run: bool
    text: str


@dataclass(frozen=True, slots=True)
class PoolStatus:
    """As of the pool's last tick."""

    name: str
    provider: str
    workload: str
    """`tasks` or `spark`."""
    price: float
    observing: str = ""
    """Why the pool's plans are not carried out."""
    min_workers: int = 0
    max_workers: int = 0
    slots: int = 0
    running: int = 0
    planned: int = 0
    workers: int = 0
    busy: int = 0
    booting: int = 0
    unmatched: int = 0
    cpus: float = 0
    cpus_used: float = 0
    waiting: int = 0
    """Tasks, executors and drivers that this pool could hold. In the first, also those that none will."""
    waiting_cpus: float = 0
    waiting_apps: int = 0
    longest_wait: float = 0
    demand: int = 0
    """Workers that what waits would need, beyond the live ones, whether or not they can be started."""
    unmet: int = 0
    """What waits only because the pool is at its maximum."""
    target: int = 0
    reason: str = "not read yet"
    reason_codes: tuple[str, ...] = ()
    kept: Mapping[str, str] = field(default_factory=dict)
    kept_codes: Mapping[str, str] = field(default_factory=dict)
    stale: str = ""
    last_good_tick: float | None = None
    failed_readings: int = 0
    """Since the service started."""
    tick_seconds: float = 0
    suspended_since: float | None = None
    rival: str = ""
    boot_time: float = 0
    configured_boot_time: float | None = None
    """What `boot_time` started from, before any boot was measured."""
    cost: float = 0
    """Of all the workers that the pool has had."""
    change: Change | None = None
    """The last tick's, or an earlier failure that still holds."""
    warnings: tuple[str, ...] = ()
    longest_boot: float = 0
    """How long the oldest slot with no worker has been without one."""
    lift_limit: str = ""
    """The command that lifts a Spark pool's limit on its slots, for when nothing scales it any more."""
    applications: tuple[ApplicationNote, ...] = ()
    worker_cpus: float = 0
    """Of one worker."""
    drained: bool = False
    overrides: tuple[OverrideStatus, ...] = ()
    schedule: str = ""
    """The `cron` of the schedule that sets `max_workers` now."""
    start_failure: str = ""
    """Why its last job brought up no worker, until one does."""
    workers_by_job: Mapping[str, str] = field(default_factory=dict)
    """The id that the trace gives each job's worker."""


@dataclass(frozen=True, slots=True)
class ServiceStatus:
    running: bool
    dry_run: bool
    pools: tuple[PoolStatus, ...]
    tasks: Mapping[str, int]
    """By status."""
    waiting: tuple[Waiting, ...] = ()
    limit: int | None = None
    """On running tasks."""
    last_overload: float | None = None
    escalations: Mapping[str, int] = field(default_factory=dict)
    """Retries with more of a resource since the service started, by resource."""
    problem: str = ""
    """What keeps the service as a whole from working, such as a full disk."""
    rejected_configuration: str = ""
    """Why the configuration file, as it now is, was not taken up."""
    warnings: tuple[str, ...] = ()
    kinds: tuple[KindCounts, ...] = ()
    time_left: TimeLeft | None = None
    cost: float | None = None
    """Of all workers, those of removed pools too. This and the next two need a running service."""
    cost_per_hour: float | None = None
    waiting_executors: int | None = None
    """Spark's, with its drivers. Each counts once, however many pools could hold it."""
