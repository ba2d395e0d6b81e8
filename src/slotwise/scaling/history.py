"""What `demand` remembers of a pool whose `idle_timeout` is auto, and what it expects from that."""

from dataclasses import dataclass

import msgspec

from slotwise.model.snapshots import DemandRule, DemandState, PolicyState
from slotwise.scaling.keep_alive import Lulls, band_of
from slotwise.scaling.packing import Load

_WEIGHT_OF_LATEST_BOOT = 0.1  # The crowd of about the last ten boots.


class _Crowd(msgspec.Struct, frozen=True, array_like=True):
    """How many tasks wait for each booting worker."""

    usual: float = 1
    latest: float = 0
    since: float = 0

    def seeing(self, waiting: float, now: float, boot_time: float) -> "_Crowd":
        if waiting == self.latest:
            return self
        boots = min(1, abs(now - self.since) / boot_time) if self.latest else 0
        return _Crowd(self.usual + _WEIGHT_OF_LATEST_BOOT * boots * (self.latest - self.usual), waiting, now)


class History(DemandState, frozen=True):
    seen: float
    """When the last tick was."""
    staying: int
    """The workers that were up and that the last tick did not stop."""
    needed: int
    """The workers that were busy, or wanted for waiting work."""
    crowd: _Crowd = _Crowd()
    lulls: Lulls = msgspec.field(default=Lulls(), name="scored_lulls")
    """Earlier releases stored other layouts under other names. Those are passed over, and learned again."""


@dataclass(frozen=True, slots=True)
class Expectation:
    state: PolicyState
    default_timeout: float
    learned_timeouts: tuple[float, ...] = ()
    """The timeouts of the first bands of idle workers, which `keep_alive.py` explains."""

    def idle_timeout(self, nth: int) -> float:
        """Returns the timeout of the nth idle worker, counting from the one that fell idle last."""
        band = band_of(nth)
        return self.learned_timeouts[band] if band < len(self.learned_timeouts) else self.default_timeout

    def state_after(self, stopped: int) -> PolicyState:
        if isinstance(history := self.state, History):
            return msgspec.structs.replace(history, staying=max(0, history.staying - stopped))
        return history


def expect(load: Load, rule: DemandRule, now: float) -> Expectation:
    """Learns from this tick, and returns the pool's idle timeouts with the state to keep."""
    pool = load.pool
    if rule.idle_timeout is not None or pool.forecast is not None or not pool.boot_time:
        return Expectation(pool.policy_state, rule.idle_timeout or 0)

    busy = [worker for worker in pool.workers if worker.idle_since is None]
    needed = len(busy) + len(load.needed.difference(w.id for w in busy)) + load.booting_used + load.new
    last = pool.policy_state
    if not isinstance(last, History):
        last = History(now, len(pool.workers), needed)
    # Work that came and went between two ticks shows only in its worker's idle time.
    freed = sum(worker.idle_since is not None and worker.idle_since > last.seen for worker in pool.workers)
    just_up = max(0, len(pool.workers) - last.staying)
    peak = max(last.needed, needed, len(busy) + freed - just_up)

    crowd = last.crowd.seeing(load.awaiting_boot / max(1, load.booting_used + load.new), now, pool.boot_time)
    # By then, idling has cost as much as starting again and making tasks wait for it.
    break_even = pool.boot_time * (1 + rule.wait_price * crowd.usual)
    lulls, rise = last.lulls, peak - last.needed
    if rise or peak > needed:
        lulls = lulls.after(rise, peak - needed, now, break_even)
    history = History(now, len(pool.workers), needed, crowd, lulls)
    if timeouts := lulls.timeouts(break_even):
        # More idle workers than any lull has had are unlikely to be needed soon.
        return Expectation(history, 0, timeouts)
    # No lull has been seen yet.
    return Expectation(history, pool.boot_time * (1 + rule.wait_price))
