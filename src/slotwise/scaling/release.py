"""The rules for letting workers go that hold under every policy."""

import math
from collections.abc import Iterable

from slotwise.model.plans import PoolPlan
from slotwise.model.snapshots import PolicyState, PoolView, WorkerView
from slotwise.model.units import counted


def most_workers(pool: PoolView) -> int:
    return pool.max_workers if pool.job_count is None else min(pool.max_workers, pool.job_count)


def at_its_maximum(pool: PoolView) -> str:
    """Names what sets `most_workers`."""
    most = most_workers(pool)
    if most < pool.max_workers:
        return f"it is at its operation's job_count ({most})"
    if pool.drained:
        return "it is drained"
    if "max_workers" in pool.scheduled:
        return f'its schedule "{pool.schedule}" allows {counted(most, "worker")} now'
    return f"it is at `max_workers` ({most})"


class Release:
    """Sorts a pool's workers into those that go and those that stay, each for a reason."""

    def __init__(self, pool: PoolView) -> None:
        self._pool = pool
        self._kept: dict[str, str] = {}
        self._drained: list[str] = []
        self.stopped: dict[str, None] = {}
        self.idle: list[WorkerView] = []
        """Those that a policy may stop, longest idle first."""
        self._held: list[WorkerView] = []
        for worker in pool.workers:
            if worker.job is None:
                self._kept[worker.id] = "not matched to a job of this pool, so only you can stop it"
            elif worker.keep:
                self._kept[worker.job] = worker.keep
            elif worker.idle_since is None:
                self._kept[worker.job] = "draining" if worker.closed else "busy"
            elif pool.pinned:
                self._kept[worker.job] = pool.pinned
            elif worker.hold:
                self._kept[worker.job] = worker.hold.reason
                self._held.append(worker)
            elif worker.closed:
                self.stopped[worker.job] = None
            else:
                self.idle.append(worker)
        self.idle.sort(key=lambda worker: worker.idle_since or 0)

    def stop(self, workers: Iterable[WorkerView]) -> int:
        before = len(self.stopped)
        self.stopped.update((worker.job, None) for worker in workers if worker.job)
        return len(self.stopped) - before

    def keep(self, workers: Iterable[WorkerView], reason: str) -> None:
        for worker in workers:
            if worker.job and worker.job not in self.stopped:
                self._kept.setdefault(worker.job, reason)

    def withdraw(self, count: int) -> int:
        """How many of `count` slots can be taken back because no job has started in them."""
        return 0 if self._pool.pinned else max(0, min(count, self._pool.unstarted))

    def stop_held(self, count: int) -> int:
        """For a bound, which wins over what idle workers hold. Those that were to go soonest go."""
        by_end = sorted(self._held, key=lambda worker: (worker.hold and worker.hold.until) or math.inf)
        return self.stop(by_end[: max(0, count)])

    def drain_above(self, most: int, target: int) -> int:
        """Close the emptiest busy workers that a lowered bound leaves over, and say how many."""
        if target <= most or self._pool.pinned or not self._pool.can_drain:
            return 0
        staying = [w for w in self._pool.workers if w.job and w.job not in self.stopped and not w.keep]
        excess = min(target, self._pool.hosting - len(self.stopped)) - most - sum(w.closed for w in staying)
        busy = sorted(
            (w for w in staying if not w.closed and w.idle_since is None), key=lambda w: -w.free.millicpus
        )
        for worker in busy[: max(0, excess)]:
            assert worker.job
            self._drained.append(worker.job)
            self._kept[worker.job] = f"draining, because the pool may have only {most} now"
        return len(self._drained)

    def plan(
        self,
        target: int,
        reason: str,
        *,
        has_room_coming: bool,
        unmet: int,
        policy_state: PolicyState,
    ) -> PoolPlan:
        pool = self._pool
        if pool.pinned and pool.pinned not in reason:
            reason += f"; {pool.pinned}"
        if pool.sold_out and target > pool.running:
            reason += f"; {pool.sold_out}"
        return PoolPlan(
            pool.name,
            pool.slots,
            max(target, pool.slots if pool.pinned else min(pool.slots, pool.hosting - len(self.stopped))),
            reason,
            stop=tuple(self.stopped),
            drain=tuple(self._drained),
            kept={job: why for job, why in self._kept.items() if job not in self.stopped},
            has_room_coming=has_room_coming and not pool.sold_out,
            unmet=0 if pool.drained else unmet,
            policy_state=policy_state,
        )
