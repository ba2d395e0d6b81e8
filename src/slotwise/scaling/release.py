"""The rules for letting workers go that hold under every policy."""

import math
from collections.abc import Iterable

from slotwise.model.plans import PoolPlan, Stop
from slotwise.model.reasons import Reason, Reasons, Why
from slotwise.model.snapshots import PolicyState, PoolView, WorkerView


def most_workers(pool: PoolView) -> int:
    return pool.max_workers if pool.job_count is None else min(pool.max_workers, pool.job_count)


def at_its_maximum(pool: PoolView) -> Reason:
    """Names what sets `most_workers`."""
    most = most_workers(pool)
    if most < pool.max_workers:
        return Why.JOB_COUNT(n=most)
    if pool.overridden:
        return pool.overridden
    if "max_workers" in pool.scheduled:
        return Why.SCHEDULE(cron=pool.schedule, n=most)
    return Why.MAX_WORKERS(n=most)


class Release:
    """Sorts a pool's workers into those that go and those that stay, each for a reason."""

    def __init__(self, pool: PoolView) -> None:
        self._pool = pool
        self._kept: dict[str, Reason] = {}
        self._drained: list[str] = []
        self.named_to_drain: list[str] = []
        self.next_change = math.inf
        self.stopped: dict[str, Stop] = {}
        self.idle: list[WorkerView] = []
        """Those that a policy may stop, longest idle first."""
        self._held: list[WorkerView] = []
        for worker in pool.workers:
            if worker.job is None:
                self._kept[worker.id] = Why.UNMATCHED()
            elif (
                worker.to_drain
                and not worker.closed
                and (worker.idle_since is None or worker.hold or pool.pinned)
            ):
                self._kept[worker.job] = Why.TO_DRAIN(because=worker.to_drain)
                self.named_to_drain.append(worker.job)
            elif worker.keep:
                self._kept[worker.job] = worker.keep
            elif worker.idle_since is None:
                self._kept[worker.job] = Why.DRAINING() if worker.closed else Why.BUSY()
            elif pool.pinned:
                self._kept[worker.job] = pool.pinned
            elif worker.hold:
                self._kept[worker.job] = worker.hold.reason
                self._held.append(worker)
            elif worker.closed or worker.to_drain:
                self.stopped[worker.job] = Stop.DRAIN
            else:
                self.idle.append(worker)
        self.idle.sort(key=lambda worker: worker.idle_since or 0)

    def stop(self, workers: Iterable[WorkerView], cause: Stop) -> int:
        before, workers = len(self.stopped), list(workers)
        if cause is Stop.IDLE and (limit := self._pool.release_limit) and workers[limit.workers :]:
            self.keep(workers[limit.workers :], limit.reason)
            workers, self.next_change = workers[: limit.workers], limit.rises_at
        self.stopped.update((worker.job, cause) for worker in workers if worker.job)
        return len(self.stopped) - before

    def keep(self, workers: Iterable[WorkerView], reason: Reason) -> None:
        for worker in workers:
            if worker.job and worker.job not in self.stopped:
                self._kept.setdefault(worker.job, reason)

    def withdraw(self, count: int) -> int:
        """How many of `count` slots can be taken back because no job has started in them."""
        return 0 if self._pool.pinned else max(0, min(count, self._pool.unstarted))

    def stop_held(self, count: int) -> int:
        """Stop idle workers despite their holds, for a bound. Those whose holds end soonest go first."""
        by_end = sorted(self._held, key=lambda worker: (worker.hold and worker.hold.until) or math.inf)
        return self.stop(by_end[: max(0, count)], Stop.FORCED)

    def drain_above(self, most: int, target: int, because: Reason) -> int:
        """Close the emptiest busy workers that a lowered bound leaves over, and say how many."""
        if target <= most or self._pool.pinned or self._pool.is_external:
            return 0
        staying = [w for w in self._pool.workers if w.job and w.job not in self.stopped and not w.keep]
        excess = min(target, self._pool.hosting - len(self.stopped)) - most - sum(w.closed for w in staying)
        busy = sorted(
            (w for w in staying if not w.closed and w.idle_since is None), key=lambda w: -w.free.millicpus
        )
        for worker in busy[: max(0, excess)]:
            assert worker.job
            self._drained.append(worker.job)
            self._kept[worker.job] = Why.TO_DRAIN(because=because)
        return len(self._drained)

    def plan(
        self,
        target: int,
        reasons: Reasons,
        *,
        has_room_coming: bool,
        unmet: int,
        policy_state: PolicyState,
    ) -> PoolPlan:
        pool = self._pool
        if self.named_to_drain:
            reasons += (Why.CLOSE_FOR_OPERATOR(n=len(self.named_to_drain)),)
        if pool.pinned:
            reasons += (pool.pinned,)
        if pool.sold_out and target > pool.running:
            reasons += (pool.sold_out,)
        return PoolPlan(
            pool.name,
            pool.slots,
            max(target, pool.slots if pool.pinned else min(pool.slots, pool.hosting - len(self.stopped))),
            reasons,
            stop=self.stopped,
            drain=tuple(dict.fromkeys(self.named_to_drain + self._drained)),
            kept={job: why for job, why in self._kept.items() if job not in self.stopped},
            has_room_coming=has_room_coming and not pool.sold_out,
            unmet=0 if pool.drained else unmet,
            policy_state=policy_state,
        )
