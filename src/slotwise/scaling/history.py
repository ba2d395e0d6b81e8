"""What `demand` remembers of a pool whose `idle_timeout` is auto, and what it expects from that."""

import math
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from slotwise.model.snapshots import DemandRule, PoolView
from slotwise.scaling.keep_alive import Lulls
from slotwise.scaling.packing import Load
from slotwise.scaling.rhythm import Rhythm


class History(msgspec.Struct, frozen=True):
    seen: float
    """When the last tick was."""
    staying: int
    """The workers that were up and that it did not stop."""
    needed: int
    """The workers that were busy, or wanted for waiting work."""
    needed_before_burst: int
    lulls: Lulls = Lulls()
    rhythm: Rhythm = Rhythm()


@dataclass(frozen=True, slots=True)
class Expectation:
    idle_timeout: float
    memory: object
    spare_workers: int = 0
    """For a burst that is due."""
    next_change: float = math.inf

    def memory_after(self, stopped: int) -> object:
        if isinstance(history := self.memory, History):
            return msgspec.structs.replace(history, staying=max(0, history.staying - stopped))
        return history


def expect(load: Load, rule: DemandRule, now: float) -> Expectation:
    pool = load.pool
    # By then, idling has cost as much as starting again and making a task wait for it.
    break_even = pool.boot_time * (1 + rule.wait_price)
    if rule.idle_timeout is not None or not break_even:
        return Expectation(rule.idle_timeout or 0, pool.memory)

    busy = [worker for worker in pool.workers if worker.idle_since is None]
    needed = len(busy) + len(load.needed.difference(w.id for w in busy)) + load.booting_used + load.new
    last = _recalled(pool) or History(now, len(pool.workers), needed, needed)
    # Work that came and went between two ticks shows only in its worker's idle time.
    freed = sum(worker.idle_since is not None and worker.idle_since > last.seen for worker in pool.workers)
    just_up = max(0, len(pool.workers) - last.staying)
    peak = max(last.needed, needed, len(busy) + freed - just_up)

    lulls, rhythm = last.lulls, last.rhythm.at(now, pool.boot_time, break_even)
    if rise := peak - last.needed:
        rhythm = rhythm.after_rise(rise, now, pool.boot_time)
    if rise or peak > needed:
        lulls = lulls.after(rise, peak - needed, now, break_even)

    spare, before = rhythm.expected(now), min(needed, last.needed_before_burst)
    if spare:
        roomy = sum(not worker.closed and 2 * worker.free.millicpus >= pool.size.millicpus for worker in busy)
        spare = max(0, spare - max(needed - before, roomy))
    else:
        before = needed
    history = History(now, len(pool.workers), needed, before, lulls, rhythm)
    return Expectation(lulls.timeout(break_even), history, spare, rhythm.next_change(now))


def _recalled(pool: PoolView) -> History | None:
    if isinstance(pool.memory, History):
        return pool.memory
    # After a restart it is plain JSON, and may be another policy's.
    with suppress(msgspec.ValidationError):
        return msgspec.convert(pool.memory, History, str_keys=True)
    return None
