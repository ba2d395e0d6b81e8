"""Supervisors wait for the tasks that they submit, so they must never hold all the room."""

from collections import Counter
from collections.abc import Iterable

from slotwise.model.resources import CPU, Resources
from slotwise.scheduling.capacity import Pools
from slotwise.scheduling.entries import Entry
from slotwise.scheduling.fleet import Worker

PLAIN_CHILD = Resources(CPU)


class Supervisors:
    def __init__(self) -> None:
        self.placed: dict[int, tuple[Worker, Resources]] = {}
        self.awaited: Entry | None = None
        """A task for which supervisors were evicted. No other starts before it."""
        self._parents: dict[int, int | None] = {}
        self._beside: dict[Worker, Resources] = {}
        """What the supervisors leave of each worker that hosts some."""
        self._chain: list[int] = []
        """The supervisors over the cap, each the parent of the next."""

    def add(self, entry: Entry, worker: Worker, room: Resources, *, over_cap: bool) -> None:
        self.placed[entry.id], self._parents[entry.id] = (worker, room), entry.parent
        self._beside[worker] = self.room_beside(worker).minus(room)
        if over_cap:
            self._chain.append(entry.id)

    def resize(self, entry: Entry, room: Resources) -> None:
        worker, before = self.placed[entry.id]
        self.placed[entry.id] = worker, room
        self._beside[worker] = self._beside[worker].plus(before).minus(room)

    def remove(self, entry: Entry) -> None:
        worker, room = self.placed.pop(entry.id)
        del self._parents[entry.id]
        self._beside[worker] = self._beside[worker].plus(room)
        if self._beside[worker] == worker.size:
            del self._beside[worker]
        if entry.id in self._chain:
            self._chain.remove(entry.id)

    def above(self, parent: int | None) -> list[int]:
        """Returns a supervisor, its parent, and so on up, as far as they are placed."""
        ancestors = []
        while parent is not None and parent in self.placed:
            ancestors.append(parent)
            parent = self._parents[parent]
        return ancestors

    def all_wait_for(self, entry: Entry) -> bool:
        return len(self.above(entry.parent)) == len(self.placed)

    def hosts(self, worker: Worker) -> bool:
        return worker in self._beside

    def room_beside(self, worker: Worker) -> Resources:
        return self._beside.get(worker, worker.size)

    def under_cap(self, need: Resources, fraction: float, limit: int | None, pools: Pools) -> int:
        """Returns how many more supervisors of this size the cap allows."""
        sizes = [(pool.size, pool.max_workers * fraction) for pool in pools.values()]
        counts_memory = all(size.memory is not None for size, _ in sizes)
        share = Resources(
            int(sum(size.millicpus * workers for size, workers in sizes)),
            int(sum((size.memory or 0) * workers for size, workers in sizes)) if counts_memory else None,
        )
        for _, room in self.placed.values():
            share = share.minus(room)
        count = share.how_many(Resources(need.millicpus, need.memory))
        if limit is not None:
            count = min(count, int(limit * fraction) - len(self.placed))
        return max(count, 0 if self.placed else 1)

    def extends_chain(self, entry: Entry) -> bool:
        """One chain of nested supervisors may exceed the cap, so that some branch can always finish."""
        return entry.parent == self._chain[-1] if self._chain else entry.parent in self.placed

    def new_hosts(self, fitting: Iterable[str], pools: Pools) -> dict[str, int]:
        """Returns how many more workers of each pool may host supervisors, and leave one as large free."""
        whole = self._whole_workers(pools)

        def has_stand_in(name: str) -> bool:
            others = (other for other in pools if other != name and whole[other] > 0)
            return any(pools[other].size.holds(pools[name].size) for other in others)

        return {name: whole[name] if has_stand_in(name) else whole[name] - 1 for name in fitting}

    def leaves_room(
        self, worker: Worker, need: Resources, children: Iterable[Resources], pools: Pools
    ) -> bool:
        """Returns whether each of `children` could still run, were a supervisor placed on `worker`."""
        whole = self._whole_workers(pools)
        if not self.hosts(worker):
            whole[worker.pool] -= 1
        rooms = [pools[name].size for name, count in whole.items() if count > 0]
        rooms += [room for host, room in self._beside.items() if host is not worker]
        rooms.append(self.room_beside(worker).minus(need))
        return all(any(room.holds(child) for room in rooms) for child in children)

    def _whole_workers(self, pools: Pools) -> Counter[str]:
        whole = Counter({name: pool.max_workers for name, pool in pools.items()})
        whole.subtract(host.pool for host in self._beside if host.pool in pools)
        return whole
