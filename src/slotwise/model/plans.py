"""What one tick decided, with the reasons."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from slotwise.model.reasons import Reason, Reasons, Why
from slotwise.model.snapshots import PolicyState


class Stop(StrEnum):
    """Why a plan stops a job."""

    IDLE = "idle"
    DRAIN = "drain"
    """Its worker was closed earlier, and has run out of work."""
    BOUND = "bound"
    """A bound or the budget takes it, or other work needs its place."""
    EXPIRY = "expiry"
    FORCED = "forced"
    """A bound or the budget takes it despite its hold. No other stop overrules a hold."""


@dataclass(frozen=True, slots=True)
class PoolPlan:
    name: str
    slots: int
    target: int
    reasons: Reasons
    stop: Mapping[str, Stop] = field(default_factory=dict)
    """Jobs whose workers are closed, checked again and stopped."""
    drain: tuple[str, ...] = ()
    """Jobs whose workers are closed now and stopped once idle."""
    kept: Mapping[str, Reason] = field(default_factory=dict)
    """Why each other worker stays, by its job, or by its id if it has none."""
    has_room_coming: bool = False
    """A worker is booting, or one could be started."""
    demand: int = 0
    """Workers that the waiting work would need here, beyond the live ones."""
    unmet: int = 0
    """The waiting tasks or executors that `max_workers` holds back."""
    policy_state: PolicyState = None
    """For the pool's next view."""

    @property
    def changes(self) -> bool:
        return self.target != self.slots or bool(self.stop or self.drain)


@dataclass(frozen=True, slots=True)
class Outlook:
    """What will become of one `Demand`, in its own order."""

    source: Any = None
    live: int = 0
    """It fits on live workers, now or soon."""
    booting: int = 0
    """It waits for workers that are requested already, or by this plan."""
    pool: str = ""
    """Where those are."""
    unmet: int = 0
    obstacles: Reasons = ()
    """Why no worker is started for the rest, and the setting that would change it."""
    failed_start: Reason | None = None
    """Why the workers of `pool` may not come."""


@dataclass(frozen=True, slots=True)
class Plan:
    pools: tuple[PoolPlan, ...]
    outlooks: tuple[Outlook, ...] = ()
    """One for each of the snapshot's demands."""
    next_change: float | None = None
    """The earliest time at which the same snapshot could give another plan."""

    def of(self, pool: str) -> PoolPlan:
        return next(plan for plan in self.pools if plan.name == pool)

    def without(self, pools: Mapping[str, Reason]) -> "Plan":
        """Returns the plan as it will turn out without these pools, each given with why it only observes."""
        growing = {plan.name for plan in self.pools if plan.name in pools and plan.target > plan.slots}
        outlooks = (
            _not_started(each, pools[each.pool]) if each.pool in growing else each for each in self.outlooks
        )
        return replace(
            self, pools=tuple(plan for plan in self.pools if plan.name not in pools), outlooks=tuple(outlooks)
        )


def _not_started(outlook: Outlook, because: Reason) -> Outlook:
    obstacles = (Why.WOULD_START(pool=outlook.pool, because=because),)
    return replace(outlook, booting=0, pool="", unmet=outlook.booting + outlook.unmet, obstacles=obstacles)
