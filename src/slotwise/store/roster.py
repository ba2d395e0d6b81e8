"""Every worker from its request to its stop, in memory and in the store alike."""

from collections import defaultdict, deque

import msgspec

from slotwise.model.events import Event
from slotwise.model.resources import Resources
from slotwise.model.units import HOUR
from slotwise.model.workers import Member
from slotwise.store.batches import as_json
from slotwise.store.database import Store


class PoolRoster:
    def __init__(self) -> None:
        self.requests: deque[Member] = deque()
        """Slots with no worker yet, oldest first. A slot names no job, so a new worker takes the oldest."""
        self.members: dict[str, Member] = {}
        """These are the workers that are up, by identity."""
        self.by_job: dict[str, Member] = {}
        self.price = 1.0
        self.spent = 0.0
        """This is the cost of the workers that have stopped."""
        self.joined: list[Member] = []
        """These workers have come up since the controller last looked."""
        self.abandoned: set[str] = set()
        """Jobs that still run although their workers have been given up."""
        self.job_starts: dict[str, float] = {}
        """When each job with no worker yet was first seen running."""

    @property
    def has_agents(self) -> bool:
        return any(member.lease for member in self.members.values())

    @property
    def cost_per_hour(self) -> float:
        return sum(member.price for member in (*self.requests, *self.members.values()))

    def cost(self, now: float) -> float:
        live = (*self.requests, *self.members.values())
        return self.spent + sum(member.cost(now) for member in live)


class Roster:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._last = int(store.get("last_worker", 0))
        self._idle_as_stored: dict[Member, float | None] = {}
        self.pools: defaultdict[str, PoolRoster] = defaultdict(PoolRoster)
        for key, spent in store.rows("SELECT key, value FROM meta WHERE key GLOB 'spent:*'"):
            self.pools[key.partition(":")[2]].spent = spent
        for *fields, identity, size, expires, lease, idle_since, host, surcharge in store.rows(
            "SELECT id, pool, price, requested, ready, closed, job, identity, size, expires, lease,"
            " idle_since, host, surcharge FROM workers WHERE stopped IS NULL ORDER BY rowid"
        ):
            member = Member(*fields)
            member.surcharge = surcharge
            if member.ready is None:
                self.pools[member.pool].requests.append(member)
                continue
            member.identity, member.size = identity, msgspec.json.decode(size, type=Resources)
            member.expires, member.lease, member.idle_since = expires, lease, idle_since
            member.host = host
            self._list(member)

    def set_price(self, pool: str, price: float, now: float) -> None:
        """Live workers cost the new price from now on."""
        roster = self.pools[pool]
        roster.price = price
        for member in (*roster.requests, *roster.members.values()):
            if member.price != price:
                member.surcharge += (member.price - price) * max(0, now - member.requested) / HOUR
                member.price = price
                self._update(member, price=price, surcharge=member.surcharge)

    def expect(self, pool: str, booting: int, now: float) -> None:
        """Make the open requests as many as the slots that have no worker."""
        requests = self.pools[pool].requests
        while len(requests) < booting:
            requests.append(self._request(pool, now))
        while len(requests) > max(0, booting):
            self.stop(requests.pop(), "withdrawn, or never came up", now)

    def join(
        self,
        pool: str,
        identity: str,
        job: str | None,
        host: str,
        size: Resources,
        now: float,
        expires: float | None = None,
    ) -> Member:
        roster = self.pools[pool]
        member = roster.requests.popleft() if job and roster.requests else self._request(pool, now)
        member.ready = member.idle_since = now
        member.identity, member.job, member.size, member.expires = identity, job, size, expires
        member.host = host
        self._list(member)
        roster.joined.append(member)
        self._update(member, ready=now, idle_since=now, job=job, host=host, identity=identity)
        self._update(member, size=as_json(size), expires=expires)
        self._store.emit(Event.WORKER_READY, member.id, now, job)
        return member

    def note_lease(self, member: Member, lease: float) -> None:
        if lease != member.lease:
            member.lease = lease
            self._update(member, lease=lease)

    def note_size(self, member: Member, size: Resources) -> None:
        member.size = size
        self._update(member, size=as_json(size))

    def save_idle(self, member: Member) -> None:
        """Stores since when the worker has been idle.

        That changes with every task, so only ticks call this.
        """
        if member.idle_since != self._idle_as_stored.get(member):
            self._idle_as_stored[member] = member.idle_since
            self._update(member, idle_since=member.idle_since)

    def close(self, member: Member, now: float) -> None:
        if member.closed is None:
            member.closed = now
            self._update(member, closed=now)
            self._store.emit(Event.WORKER_CLOSED, member.id, now)

    def stop(self, member: Member, reason: str, now: float) -> None:
        roster = self.pools[member.pool]
        roster.members.pop(member.identity, None)
        self._idle_as_stored.pop(member, None)
        if member.job and roster.by_job.get(member.job) is member:
            del roster.by_job[member.job]
        roster.spent += member.cost(now)
        self._store.put(f"spent:{member.pool}", roster.spent)
        self._update(member, stopped=now, reason=reason)
        self._store.emit(Event.WORKER_STOPPED, member.id, now, reason)

    def has_known(self, identity: str) -> bool:
        return self._store.row("SELECT 1 FROM workers WHERE identity = ?", identity) is not None

    def has_hosted(self, pool: str, job: str) -> bool:
        return job in self.pools[pool].by_job or bool(
            self._store.row("SELECT 1 FROM workers WHERE pool = ? AND job = ?", pool, job)
        )

    def _request(self, pool: str, now: float) -> Member:
        self._last += 1
        member = Member(f"{pool}-{self._last}", pool, self.pools[pool].price, now)
        self._store.put("last_worker", self._last)
        self._store.insert("workers", id=member.id, pool=pool, price=member.price, requested=now)
        self._store.emit(Event.WORKER_REQUESTED, member.id, now)
        return member

    def _update(self, member: Member, **columns: object) -> None:
        self._store.update("workers", {"id": member.id}, **columns)

    def _list(self, member: Member) -> None:
        self._idle_as_stored[member] = member.idle_since
        self.pools[member.pool].members[member.identity] = member
        if member.job:
            self.pools[member.pool].by_job[member.job] = member
