"""SPYT's stock rule and its sliding window, so that its users can switch with no change in behaviour."""

import math
from dataclasses import dataclass

from slotwise.model.plans import PoolPlan, Stop
from slotwise.model.reasons import Why
from slotwise.model.snapshots import PoolView, SpytRule, SpytState
from slotwise.scaling.release import Release, at_its_maximum, most_workers


@dataclass(frozen=True, slots=True)
class Counts:
    job_count: int
    slots: int
    running: int
    workers: int
    busy: int
    waiting_apps: int


def propose(rule: SpytRule, counts: Counts) -> int | None:
    """The stock rule's new `user_slots`, or None for no change."""
    free, planned = counts.workers - counts.busy, max(0, counts.slots - counts.running)
    if free > rule.max_free_workers and not counts.waiting_apps:
        shrinks = counts.slots > max(counts.busy, rule.max_free_workers)
        return counts.slots - rule.slots_decrement_step if shrinks else None
    if free < rule.min_free_workers and planned + counts.running < counts.job_count:
        return min(counts.job_count, counts.slots + rule.slots_increment_step)
    return None


def smooth(rule: SpytRule, window: SpytState, proposal: int | None) -> tuple[int | None, SpytState]:
    """Drop a proposal below the window's latest target. Returns the outcome and the next window."""
    latest = next((target for target in reversed(window) if target is not None), None)
    outcome = None if proposal is not None and latest is not None and latest > proposal else proposal
    return outcome, (*window, outcome)[-rule.sliding_window_size :] if rule.sliding_window_size else ()


def plan_spyt(pool: PoolView, rule: SpytRule, waiting_apps: int, affordable: int) -> tuple[PoolPlan, bool]:
    """The plan, and whether the same reading would give the same one again."""
    alive = [worker for worker in pool.workers if not worker.closed]
    busy = sum(worker.idle_since is None for worker in alive)
    most = most_workers(pool)
    window = pool.policy_state if isinstance(pool.policy_state, tuple) else ()
    proposal = propose(rule, Counts(most, pool.slots, pool.running, len(alive), busy, waiting_apps))
    outcome, next_window = smooth(rule, window, proposal)

    free = len(alive) - busy
    if proposal is None:
        reasons = [Why.SPYT_NO_CHANGE(n=free, waiting=waiting_apps)]
    elif outcome is None:
        reasons = [Why.SPYT_WINDOW(n=free)]
    elif outcome > pool.slots:
        reasons = [Why.SPYT_TOO_FEW(n=free, limit=rule.min_free_workers)]
    else:
        reasons = [Why.SPYT_TOO_MANY(n=free, limit=rule.max_free_workers)]

    wanted = pool.slots if outcome is None else outcome
    target = min(max(wanted, pool.min_workers), most)
    if target > max(wanted, 0):
        reasons.append(Why.AT_FLOOR(floor=pool.setting("min_workers"), n=target))
    elif target < wanted:
        reasons.append(at_its_maximum(pool))
    ceiling = pool.slots + affordable
    if pool.back_off or pool.probing:
        ceiling = min(ceiling, pool.slots if pool.back_off else max(pool.slots, pool.hosting + 1))
    if target > ceiling:
        target = ceiling
        reasons.append(pool.back_off or pool.probing or Why.BUDGET())

    release = Release(pool)
    leaving, over = release.idle[: max(0, pool.slots - target)], max(0, pool.slots - most)
    release.stop(leaving[:over], Stop.BOUND)
    release.stop(leaving[over:], Stop.IDLE)
    release.stop_held(pool.slots - len(release.stopped) - most)
    release.keep(release.idle, Why.SPYT_FREE() if proposal is None else Why.SPYT_LATER())
    # The stock rule would cut below its busy workers and have them preempted. This stops at them.
    target = max(target, min(pool.slots, max(pool.running, pool.hosting) - len(release.stopped)), 0)
    if drained := release.drain_above(most, target, bound := Why.OVER_MAXIMUM(n=most)):
        reasons.append(Why.DRAIN(n=drained, because=bound))
    plan = release.plan(
        target,
        tuple(reasons),
        has_room_coming=target > pool.hosting or target < min(most, ceiling),
        unmet=waiting_apps if target >= most and len(alive) == busy else 0,
        policy_state=next_window,
    )
    return plan, next_window == window and not plan.changes and release.next_change == math.inf
