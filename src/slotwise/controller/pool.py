"""One pool as the controller holds it, and as the planner sees it."""

import math
from dataclasses import dataclass, replace

from slotwise.config.pools import PoolSettings, SpytSettings
from slotwise.controller.health import Health
from slotwise.controller.real_size import RealSize
from slotwise.model.jobs import JobState, Reading
from slotwise.model.overrides import Action, Override
from slotwise.model.plans import PoolPlan
from slotwise.model.reasons import Reason, Why
from slotwise.model.resources import Resources
from slotwise.model.snapshots import DemandRule, PolicyState, PoolView, ReleaseLimit, SpytRule, WorkerView
from slotwise.model.status import Change, ChangeOutcome, PoolStatus
from slotwise.model.units import MINUTE
from slotwise.providers.protocol import Provider
from slotwise.scaling.schedules import in_force
from slotwise.store.journal import PoolJournal
from slotwise.store.overrides import Overrides
from slotwise.store.pools import PoolRecord
from slotwise.store.roster import PoolRoster
from slotwise.workloads.protocol import Workload
from slotwise.workloads.tasks import declared_size


@dataclass(slots=True, eq=False)
class Pool:
    name: str
    settings: PoolSettings
    period: float
    provider: Provider
    workload: Workload
    roster: PoolRoster
    journal: PoolJournal
    record: PoolRecord
    health: Health
    status: PoolStatus
    overrides: Overrides
    real_size: RealSize
    reading: Reading | None = None
    """The last good one, with the changes made since."""
    stale: str = ""
    failed_readings: int = 0
    policy_state: PolicyState = None
    is_closing: bool = False
    """A `run` or a replay is over, and empties the pool whatever an operator has asked."""
    is_replaced: bool = False
    """By a reload. A tick that is under way then changes nothing."""
    plan: PoolPlan | None = None
    suspended_since: float | None = None
    change: Change | None = None
    next_watch: float = 0
    """Monotonic."""
    watch_seconds: float = 0
    """What the last look between ticks took."""
    controller_observes: Reason | None = None
    """Why no pool's plans are carried out."""
    observes: Reason | None = None
    """Why its last plan was not to be carried out."""

    @property
    def drained(self) -> bool:
        return self.is_closing or self.overrides.get(Action.DRAIN) is not None

    @property
    def is_dry_run(self) -> bool:
        return bool(self.controller_observes) or self.settings.mode == "observe"

    @property
    def peak_workers(self) -> int:
        """The most workers that its settings or an operator's `scale` allow."""
        scale = self.overrides.get(Action.SCALE) or Override(Action.SCALE)
        return max(self.settings.peak_workers, scale.min_workers or 0, scale.max_workers or 0)

    def overridden(self, action: Action, worker: str = "") -> Reason | None:
        override = None if self.is_closing else self.overrides.get(action, worker)
        return override.reason(is_dry_run=self.is_dry_run) if override else None

    @property
    def size(self) -> Resources:
        return self.real_size.size or declared_size(self.settings)

    @property
    def slots(self) -> int:
        """Before the first reading, as the last controller left them."""
        return self.reading.slots if self.reading else len(self.roster.requests) + len(self.roster.members)

    @property
    def stopping(self) -> int:
        return sum(job.state is JobState.STOPPING for job in self.reading.jobs) if self.reading else 0

    @property
    def cost_per_hour(self) -> float:
        running = self.reading.running if self.reading else 0
        return self.settings.price * (max(self.slots, running) + self.stopping)

    @property
    def fewest_slots(self) -> int:
        return int(bool(self.reading and self.reading.keeps_one_slot))

    @property
    def ticks_early(self) -> bool:
        """SPYT's rule moves only once a period."""
        return not isinstance(self.settings.scaling, SpytSettings)

    @property
    def failure(self) -> Change | None:
        return self.change if self.change and self.change.outcome is ChangeOutcome.FAILED else None

    def keep_failure_if_it_holds(self, plan: PoolPlan) -> None:
        """It holds until a change succeeds or none is wanted. Other outcomes are of one tick."""
        self.change = self.failure if plan.changes or self.stale or self.health.back_off else None

    def observing(self, view: PoolView) -> Reason | None:
        """Returns why its plans are not carried out, or None if they are."""
        if self.controller_observes:
            return self.controller_observes
        if self.settings.mode == "observe":
            return Why.OBSERVE_MODE()
        if paused := self.overridden(Action.PAUSE):
            return paused
        if self.reading and self.reading.rival:
            return Why.RIVAL(rival=self.reading.rival)
        has_no_job_ids = view.unlisted and view.hosting == view.unlisted
        return Why.NO_JOB_IDS() if has_no_job_ids and view.is_external else None

    def view(self, now: float) -> PoolView:
        settings, health = self.settings, self.health
        reading = self.reading or Reading(self.slots, len(self.roster.members))
        schedule = in_force(settings.schedules, now) if settings.schedules else None
        bounds = schedule.model_dump(exclude_none=True) if schedule else {}
        least, most = self._bounds(bounds)
        drained = Override(Action.DRAIN).reason(is_dry_run=self.is_dry_run) if self.drained else None

        workers = self.workload.workers(self.name)
        if self.overrides.all:
            workers = list(map(self._as_overridden, workers))
        matched = sum(worker.job is not None for worker in workers)
        unlisted = 0 if reading.lists_all_jobs else max(0, min(len(workers), reading.running) - matched)
        # A job that seems to have no worker may host one of those that name no job.
        stragglers = () if unlisted else health.stragglers
        abandoned = {*stragglers, *self.roster.abandoned}.difference(self.roster.by_job)
        workers += [WorkerView(job, job, Resources(0), now, closed=True) for job in sorted(abandoned)]
        return PoolView(
            self.name,
            self.size,
            self._rule(bounds.get("spare_workers")),
            settings.price,
            least,
            most,
            boot_time=health.boot_time,
            slots=reading.slots,
            running=reading.running,
            stopping=self.stopping,
            job_count=reading.job_count,
            workers=tuple(workers),
            unlisted=unlisted,
            schedule=schedule.cron if schedule else "",
            scheduled=frozenset(bounds),
            overridden=drained or self.overridden(Action.SCALE),
            drained=self.drained,
            release_limit=self._release_limit(len(workers), now),
            stale=Why.STALE(problem=self.stale) if self.stale else None,
            back_off=drained or health.back_off,
            over_quota=health.over_quota,
            sold_out=health.sold_out,
            probing=health.probing,
            pinned=Why.SUSPENDED() if reading.suspended else None,
            keeps_one_slot=bool(reading.keeps_one_slot),
            is_external=self.workload.is_external,
            policy_state=self.policy_state,
        )

    def _bounds(self, scheduled: dict[str, int]) -> tuple[int, int]:
        """Returns the least and the most workers: a drain wins over `scale`, and that over a schedule."""
        least = scheduled.get("min_workers", self.settings.min_workers)
        most = scheduled.get("max_workers", self.settings.max_workers)
        if scale := self.overrides.get(Action.SCALE):
            least = least if scale.min_workers is None else scale.min_workers
            most = max(most, scale.min_workers or 0) if scale.max_workers is None else scale.max_workers
        return (0, 0) if self.drained else (min(least, most), most)

    def _as_overridden(self, worker: WorkerView) -> WorkerView:
        keep = self.overridden(Action.PROTECT, worker.id) or worker.keep
        return replace(worker, keep=keep, to_drain=self.overridden(Action.DRAIN, worker.id))

    def _release_limit(self, workers: int, now: float) -> ReleaseLimit | None:
        if (limit := self.settings.scaling.max_release_per_minute) is None:
            return None
        releases = self.overrides.releases(now)
        released = sum(count for _, count in releases)
        # A share is of the workers that the pool had before this minute's releases.
        allowed = (
            limit if isinstance(limit, int) else math.ceil((workers + released) * float(limit[:-1]) / 100)
        )
        rises_at = (releases[0][0] if releases else now) + MINUTE
        return ReleaseLimit(max(0, allowed - released), Why.RELEASE_RATE(limit=limit), rises_at)

    def _rule(self, scheduled_spare: int | None) -> DemandRule | SpytRule:
        scaling = self.settings.scaling
        if self.drained:
            return DemandRule(idle_timeout=0)
        if isinstance(scaling, SpytSettings):
            return SpytRule(**scaling.model_dump(exclude={"policy", "max_release_per_minute"}))
        return DemandRule(
            None if scaling.idle_timeout == "auto" else scaling.idle_timeout,
            scaling.wait_price,
            scaling.spare_workers if scheduled_spare is None else scheduled_spare,
        )
