"""Fits waiting work onto live, booting and requested workers, and only then onto new ones.

A sold-out pool comes last. Its queue is filled apart from the rest, because nobody knows when it will move.
"""

import math
from dataclasses import dataclass, field

from slotwise.model.plans import Outlook
from slotwise.model.reasons import Reason, Reasons, Why
from slotwise.model.resources import Resources
from slotwise.model.snapshots import Demand, DemandRule, PoolView, Snapshot, WorkerView, latest_start
from slotwise.scaling.budget import affordable, slots_within_budget
from slotwise.scaling.patience import room_soon, turns, will_wait
from slotwise.scaling.release import at_its_maximum, most_workers

_MOST_LATER_DEMANDS = 32  # Looked at to price a worker, so that packing stays linear in the shapes.


@dataclass(slots=True)
class Load:
    """What the waiting work asks of one pool."""

    pool: PoolView
    booting: int
    """Slots that have no worker yet."""
    needed: set[str] = field(default_factory=set)
    """Live workers that it would use."""
    booting_used: int = 0
    """Booting slots that it would use."""
    new: int = 0
    """Workers to start for it."""
    awaiting_boot: int = 0
    """The tasks or executors that those two would take."""
    deferred: int = 0
    """Tasks that no worker is started for, because room is expected to come free."""
    held_back: int = 0
    """Tasks or executors for which only the pool's bound stands in the way."""
    workers_held_back: int = 0
    """The workers that those would take."""
    unserved: float = 0
    """The workers, here, of the work for which no pool starts any, whatever stands in the way."""
    crowded_out: bool = False
    """Work waits that only quota, a long queue or the budget keeps from starting here."""

    @property
    def demand(self) -> int:
        return self.booting_used + self.new + math.ceil(round(self.unserved, 9))

    def can_start(self, budget: float) -> tuple[int, Reason]:
        """How many more workers may be asked for, and what bounds that."""
        pool = self.pool
        if obstacle := pool.stale or pool.back_off:
            return 0, obstacle
        if not isinstance(pool.rule, DemandRule):
            return 0, Why.SPYT_STEP()
        bounds = [(most_workers(pool) - pool.slots - self.new, at_its_maximum(pool))]
        if pool.price and budget < math.inf:
            bounds.append((affordable(budget, pool), Why.BUDGET()))
        if pool.probing:
            # It comes first, so that a bound which is reached as well does not hide the failure.
            bounds.insert(0, (1 - self.booting - self.new, pool.probing))
        count, obstacle = min(bounds, key=lambda bound: bound[0])
        return max(0, count), obstacle


@dataclass(slots=True)
class _Bins:
    """Workers with equal room, taken together, so that packing costs the same for ten or ten thousand."""

    load: Load
    free: Resources
    count: int
    live: list[WorkerView] | None = None
    expires: float | None = None
    untouched: bool = False
    """Requested earlier, and given nothing yet."""


class Packing:
    """Packs a snapshot's demands as it is made. `loads` has the result by pool, and `outlooks` by demand."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._now = snapshot.now
        self.loads = {pool.name: Load(pool, max(0, pool.slots - pool.hosting)) for pool in snapshot.pools}
        every_pool = snapshot.pools + snapshot.others
        paid = sum(pool.price * (max(pool.slots, pool.running) + pool.stopping) for pool in every_pool)
        self.budget = math.inf if snapshot.budget is None else snapshot.budget - paid
        """What is not spent yet. Whatever starts a worker takes its price from this."""
        self.next_change = math.inf
        """When a worker that is counted on will have too little time left."""
        self._bins: list[_Bins] = []
        self._queues = {
            pool.name: [_Bins(self.loads[pool.name], pool.size, pool.unstarted, untouched=True)]
            for pool in snapshot.pools
            if pool.sold_out
        }
        if snapshot.demand:
            self._bins = [bins for load in self.loads.values() for bins in self._live_bins(load)]
            self._bins.sort(key=lambda bins: bins.free.millicpus)
            for load in self.loads.values():
                if coming := load.booting - (load.pool.unstarted if load.pool.sold_out else 0):
                    self._bins.append(_Bins(load, load.pool.size, coming, untouched=True))
        self._demands = snapshot.demand
        self._rooms_soon: dict[str, list[_Bins]] = {}
        self.outlooks = tuple(self._pack(index) for index in range(len(snapshot.demand)))
        needed = {worker for load in self.loads.values() for worker in load.needed}
        self.slots_within_budget = slots_within_budget(self.budget, every_pool, needed)

    def _live_bins(self, load: Load) -> list[_Bins]:
        alike: dict[tuple[Resources, float | None], list[WorkerView]] = {}
        for worker in load.pool.workers:
            if not worker.closed and worker.free.millicpus > 0:
                alike.setdefault((worker.free, worker.expires), []).append(worker)
        for workers in alike.values():
            workers.sort(key=lambda worker: worker.idle_since or 0)
        return [_Bins(load, free, len(live), live, expires) for (free, expires), live in alike.items()]

    def _pack(self, index: int) -> Outlook:
        demand = self._demands[index]
        left, live, past_the_queue, pool = demand.count, 0, 0, ""
        position = 0
        while left and position < len(self._bins):
            if not (bins := self._bins[position]).count:
                del self._bins[position]
                continue
            taken = self._fill(self._bins, position, demand, left)
            left -= taken
            if bins.live is not None:
                live += taken
            elif taken:
                pool = bins.load.pool.name
                bins.load.awaiting_boot += taken
                past_the_queue += taken if bins.load.pool.sold_out else 0
            position += 1
        fitting = [load for load in self.loads.values() if _per_worker(load.pool, load.pool.size, demand)]
        with_room = [load for load in fitting if not load.pool.sold_out]
        urgent = left and self._urgent(with_room, demand, left)
        while urgent > 0 and (choice := self._cheapest(with_room, index, urgent)):
            load, count = choice
            taken = self._start(self._bins, load, count, demand, left)
            left, urgent, pool = left - taken, urgent - taken, load.pool.name
        booting, deferred = demand.count - left - live, left if urgent <= 0 else 0
        queued = self._queue(fitting, index, demand.count - live - past_the_queue, left - deferred)
        if deferred:
            for load in with_room:
                load.deferred += left
            return Outlook(demand.source, live + left, booting, pool, 0, (Why.ROOM_SOON(),))
        obstacles = self._hold_back(fitting, demand, left, queued)
        failed_start = self.loads[pool].pool.probing if pool else None
        return Outlook(demand.source, live, booting, pool, left, obstacles, failed_start)

    def _start(self, groups: list[_Bins], load: Load, count: int, demand: Demand, left: int) -> int:
        """Add `count` new workers to `groups`, and say how many of `left` they take."""
        load.new += count
        self.budget -= count * load.pool.price
        groups.append(_Bins(load, load.pool.size, count))
        taken = self._fill(groups, len(groups) - 1, demand, left)
        load.awaiting_boot += taken
        return taken

    def _queue(self, fitting: list[Load], index: int, waiting: int, left: int) -> int:
        """How many of `left`, which no other pool takes, get a place in a sold-out pool's queue.

        Requests that are there already stay for all of `waiting`. The pool that was preferred may prove no
        faster, and a request that is made again has lost its place.
        """
        demand, queued, growing = self._demands[index], 0, []
        for load in fitting:
            if not load.pool.sold_out:
                continue
            if left and self._starves_another(load, fitting):
                # Its oldest request stays, to show whether the pool is still sold out.
                wanted = 0 if load.booting_used else 1
            else:
                wanted = waiting
                growing.append(load)
            held = self._fill_all(self._queues[load.pool.name], demand, wanted)
            load.awaiting_boot += held
            queued += held
        while queued < left and (choice := self._cheapest(growing, index, left - queued)):
            load, count = choice
            queued += self._start(self._queues[load.pool.name], load, count, demand, left - queued)
        return min(queued, left)

    def _starves_another(self, load: Load, fitting: list[Load]) -> bool:
        """Whether a pool with room lacks only the part of the budget that this one's queue holds."""
        unused = sum(bins.count for bins in self._queues[load.pool.name] if bins.untouched)
        budget = self.budget + max(0, unused - 1) * load.pool.price
        return any(other.can_start(budget)[0] for other in fitting if not other.pool.sold_out)

    def _urgent(self, fitting: list[Load], demand: Demand, left: int) -> int:
        """How many of `left` are worth new workers. The others wait their turn, for a limited time."""
        startable = [load.pool for load in fitting if load.can_start(self.budget)[0]]
        if not startable or not all(will_wait(pool, demand) for pool in startable):
            return left
        at_once = math.ceil(demand.count / min(turns(pool, demand) for pool in startable))
        urgent = at_once - (demand.count - left)
        for load in fitting:
            if urgent > 0 and load.pool.name not in self._rooms_soon:
                self._rooms_soon[load.pool.name] = [
                    _Bins(load, room, 1, None, worker.expires) for worker, room in room_soon(load.pool)
                ]
            urgent -= self._fill_all(self._rooms_soon.get(load.pool.name, []), demand, urgent)
        return urgent

    def _fill_all(self, groups: list[_Bins], demand: Demand, count: int) -> int:
        taken = position = 0
        while taken < count and position < len(groups):
            taken += self._fill(groups, position, demand, count - taken)
            position += 1
        return taken

    def _fill(self, groups: list[_Bins], position: int, demand: Demand, left: int) -> int:
        """Put up to `left` into one group, which is split if only some of its workers are used."""
        bins = groups[position]
        pool = bins.load.pool
        each = bins.count and _per_worker(pool, bins.free, demand)
        if not each:
            return 0
        fits_until = latest_start(demand.need, demand.longest_run, pool.size, bins.expires) - demand.starts_in
        if self._now > fits_until:
            return 0
        self.next_change = min(self.next_change, fits_until)
        taken = min(left, each * bins.count)
        for count, share in ((taken // each, each), (1, taken % each)):
            if count and share:
                live = None if bins.live is None else [bins.live.pop() for _ in range(count)]
                bins.load.needed.update(worker.id for worker in live or ())
                bins.load.booting_used += count * bins.untouched
                bins.count -= count
                free = bins.free.minus(demand.need, share)
                if free.millicpus > 0 and not demand.alone:
                    groups.insert(position, _Bins(bins.load, free, count, live, bins.expires))
        return taken

    def _cheapest(self, fitting: list[Load], index: int, left: int) -> tuple[Load, int] | None:
        """The pool that holds the work at the least cost a task, and how many workers to take from it."""
        demand, offers = self._demands[index], []
        for load in fitting:
            if allowed := load.can_start(self.budget)[0]:
                pool = load.pool
                each = _per_worker(pool, pool.size, demand)
                held = min(each, left)
                # A last, part-filled worker is priced on its own: a smaller pool may hold the rest for less.
                count = min(allowed, max(1, left // each))
                share = self._share_of_use(pool, index, held) if len(fitting) > 1 else 1
                # Rounded, so that equal costs tie and the smaller worker wins.
                rank = round(pool.price * share / held, 12), pool.size.millicpus, pool.size.memory or 0
                offers.append((rank, (load, count)))
        return min(offers, key=lambda offer: offer[0])[1] if offers else None

    def _share_of_use(self, pool: PoolView, index: int, held: int) -> float:
        """The part of a new worker's cost that falls on this demand, if later ones fill the room left."""
        first = self._demands[index]
        if first.alone:
            return 1
        free, own = pool.size.minus(first.need, held), _weight(pool.size, first.need) * held
        used = own
        for later in self._demands[index + 1 : index + 1 + _MOST_LATER_DEMANDS]:
            if count := min(later.count, _per_worker(pool, free, later)):
                free, used = free.minus(later.need, count), used + _weight(pool.size, later.need) * count
        return own / used

    def _hold_back(self, fitting: list[Load], demand: Demand, left: int, queued: int) -> Reasons:
        """Why `left` get no worker soon. Also counts them in the load of each pool that would fit them."""
        if not left:
            return ()
        if not fitting:
            return (Why.TOO_LARGE(need=demand.need),)
        obstacles = []
        for load in fitting:
            pool = load.pool
            allowed, bound = load.can_start(self.budget)
            is_bound = not (pool.sold_out and (allowed or queued == left))
            causes = filter(None, (pool.sold_out, bound if is_bound else None))
            obstacles += [Why.IN_POOL(pool=pool.name, because=cause) for cause in causes]
            load.crowded_out |= pool.over_quota or bool(pool.sold_out) or bound.why is Why.BUDGET
            workers = (left - queued) / _per_worker(pool, pool.size, demand)
            load.unserved += workers
            if pool.slots + load.new >= most_workers(pool):
                load.held_back += left - queued
                load.workers_held_back += math.ceil(workers)
        return tuple(obstacles)


def _per_worker(pool: PoolView, free: Resources, demand: Demand) -> int:
    """How many of `demand` fit in the `free` room of one of the pool's workers."""
    if demand.pools and pool.name not in demand.pools:
        return 0
    if demand.alone:
        return int(free.millicpus >= pool.size.millicpus and free.holds(demand.need))
    return free.how_many(demand.need)


def _weight(size: Resources, need: Resources) -> float:
    """The share of a worker that `need` takes, by its scarcest resource."""
    return max(
        need.millicpus / size.millicpus,
        (need.memory or 0) / size.memory if size.memory else 0,
        need.gpus / size.gpus if size.gpus else 0,
    )
