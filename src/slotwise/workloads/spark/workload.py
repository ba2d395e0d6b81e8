"""A Spark cluster as the controller sees a workload: which pool each worker is in, and how it leaves."""

import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from slotwise.config.pools import PoolSettings
from slotwise.model.clock import Clock
from slotwise.model.errors import InputError, UnreachableError
from slotwise.model.jobs import JobState, Launch, Reading
from slotwise.model.plans import Plan, PoolPlan, Stop
from slotwise.model.reasons import Why
from slotwise.model.resources import CPU, Resources
from slotwise.model.snapshots import Demand, DemandRule, PoolView, WorkerView
from slotwise.model.status import ApplicationNote
from slotwise.model.workers import Member
from slotwise.providers.protocol import RefusedError
from slotwise.store.applications import ApplicationLedger
from slotwise.store.database import Store
from slotwise.store.roster import Roster
from slotwise.workloads.protocol import Backlog, Resizer, Workload
from slotwise.workloads.spark.habits import REMEMBERED, Habits
from slotwise.workloads.spark.holds import Holds, Rules
from slotwise.workloads.spark.launch import spark_launch, spark_secrets
from slotwise.workloads.spark.notes import advice, held_but_idle, idle_notes, spares_note, waiting_note
from slotwise.workloads.spark.reading import Cluster, ClusterReading, SparkWorker
from slotwise.workloads.spark.usage import Usage
from slotwise.workloads.spark.waiting import Waiting

_MOST_LOOKED_UP = 50
"""Jobs a tick. Each is a request to the provider."""


class SparkWorkload(Workload):
    is_external = True

    def __init__(
        self, cluster: Cluster, pools: Mapping[str, PoolSettings], store: Store, roster: Roster, clock: Clock
    ) -> None:
        self.pools = pools
        self._cluster, self._lock, self._roster, self._clock = cluster, store.lock, roster, clock
        ledger = ApplicationLedger(store, next(iter(pools)))
        habits = Habits(ledger.first_jobs(REMEMBERED))
        self._usage, self._waiting = Usage(ledger, habits), Waiting(habits)
        self._cluster_lock = threading.Lock()
        self._seen = ClusterReading()
        self._holds, self._has_been_read = Holds(self._seen), False
        self._first_seen: dict[str, float] = {}
        self._freed: dict[str, float] = {}
        """By worker: when it was first seen idle after it had been busy. Readings outnumber ticks."""
        self._is_ours: dict[tuple[str, str], bool] = {}
        """By pool and job: what a provider that lists no jobs has said of one."""
        self._pools_to_verify: set[str] = set()
        """Pools that cannot take every worker with a job id to be theirs."""
        self._gone: set[str] = set()
        """Jobs that have been stopped, whose workers the master may list a little longer."""

    def launch(self, name: str, pool: PoolSettings) -> Launch:
        assert pool.spark
        with self._cluster_lock:
            master = self._cluster.master_url()
        try:
            return spark_launch(pool.spark, pool.size, master, local=pool.traits.is_on_this_machine)
        except InputError as error:
            raise RefusedError(str(error)) from error

    def secrets(self, pool: PoolSettings) -> Mapping[str, str]:
        assert pool.spark
        return spark_secrets(pool.spark)

    def read(self) -> None:
        with self._cluster_lock:
            seen = self._cluster.read(self._largest_worker)
            self._follow(seen, self._clock.time())

    def _follow(self, seen: ClusterReading, now: float) -> None:
        with self._lock:
            self._freed |= {worker.id: now for worker in self._seen.workers if worker.busy}
            self._freed = {w.id: min(self._freed[w.id], now) for w in seen.workers if w.id in self._freed}
            self._first_seen = {w.id: self._first_seen.get(w.id, now) for w in seen.workers}
            self._seen, self._holds, self._has_been_read = seen, Holds(seen), True
            self._waiting.follow(seen, self._clock.monotonic())
            self._usage.follow(seen.applications, self._member, self._largest_worker, now)

    def jobs_to_look_up(self, pool: str) -> Collection[str]:
        if pool not in self._pools_to_verify and len(self.pools) == 1:
            return ()
        workers = sorted(self._seen.workers, key=lambda worker: worker.busy)
        return [w.job for w in workers if w.job and (pool, w.job) not in self._is_ours][:_MOST_LOOKED_UP]

    def settle(self, pool: str, reading: Reading, began: float) -> None:
        now, roster = self._clock.time(), self._roster.pools[pool]
        present = {worker.job for worker in self._seen.workers}
        self._gone &= present
        ours = {worker.id: worker for worker in self._workers_of(pool, reading)}
        for member in list(roster.members.values()):
            if member.identity not in ours or ours[member.identity].job != member.job:
                self._roster.stop(member, "released" if member.closed else "it left the Spark cluster", now)
        for id, worker in ours.items():
            member = roster.members.get(id) or self._join(pool, worker, now)
            member.idle_since = self._idle_since(worker, member, now)
            self._roster.save_idle(member)
            if worker.closed:
                self._roster.close(member, now)
        self._is_ours = {key: ours for key, ours in self._is_ours.items() if key[1] in present}
        self._usage.save(now)

    def workers(self, pool: str) -> list[WorkerView]:
        """Workers of no pool are counted with the first."""
        views, now, members = [], self._clock.time(), self._roster.pools[pool].members
        if not self._has_been_read:
            # Unknown is not zero, so they stand as the last controller left them.
            return [WorkerView(each.id, each.job, Resources(0), each.idle_since) for each in members.values()]
        is_first, holds, rules = pool == next(iter(self.pools)), self._holds, self._rules(pool)
        for worker in self._seen.workers:
            if member := members.get(worker.id):
                own = worker if member.job else replace(worker, job=None)
                views.append(self._view(own, member, holds, rules, now))
            elif is_first and worker.job not in self._gone and not self._member(worker.id):
                views.append(
                    WorkerView(worker.id, None, worker.free, None if worker.busy else now, worker.closed)
                )
        return views

    def backlog(self, pools: Sequence[PoolView]) -> Backlog:
        reclaims = any(self._rules(name).reclaim_after is not None for name in self.pools)
        limits = {
            name: limit
            for name, pool in self.pools.items()
            if (limit := pool.spark and pool.spark.max_workers_per_application)
        }
        wants = self._waiting.wants(self._seen, pools, limits, reclaims=reclaims)
        forecasts, next_change = self._waiting.forecasts(self._seen, pools, wants, self._clock.time())
        demand = [replace(want.demand, source=want) for want in wants if not want.withheld]
        unserved = sum(
            want.demand.count
            for want in wants
            if want.withheld or not any(pool.size.holds(want.demand.need) for pool in pools)
        )
        notes = [waiting_note(want, None) for want in wants if want.withheld]
        notes += [note for app in self._seen.applications for note in advice(app)]
        most_spares = {}
        for pool in pools:
            if (
                isinstance(pool.rule, DemandRule)
                and pool.rule.spare_workers
                and (taker := self._waiting.taker_of_spares(self._seen, pool))
            ):
                app, most_spares[pool.name] = taker
                notes += [] if most_spares[pool.name] else [spares_note(app, pool.name)]
        return Backlog(
            demand=(*demand, *filter(None, map(self._replacements, self.pools))),
            waiting_apps=self._seen.waiting_apps,
            longest_wait=self._seen.longest_wait,
            waiting_executors=sum(want.demand.count for want in wants),
            unserved={pools[0].name: unserved},
            most_spares=most_spares,
            forecasts=forecasts,
            notes=tuple(notes),
            next_change=next_change,
        )

    def notes(self, pool: str, backlog: Backlog, plan: Plan) -> tuple[ApplicationNote, ...]:
        """Those about the cluster as a whole stand with its first pool."""
        now, members = self._clock.time(), self._roster.pools[pool].members
        prices = [(worker, members[worker.id].price) for worker in self._seen.workers if worker.id in members]
        own = tuple(idle_notes(prices, self._holds, now))
        if pool != next(iter(self.pools)):
            return own
        suspended = [each.name for each in plan.pools if Why.SUSPENDED() in each.reasons]
        waiting = (
            waiting_note(outlook.source, outlook, suspended) for outlook in plan.outlooks if outlook.source
        )
        return (*waiting, *backlog.notes, *own)

    def resize(self, plan: PoolPlan, provider: Resizer) -> list[str]:
        jobs, still_idle = list(plan.stop), partial(self._still_idle, plan)
        with self._cluster_lock:
            try:
                self._cluster.confirm_master()
            except UnreachableError:
                # What waits there may be another cluster's.
                with self._lock:
                    self._seen = ClusterReading(self._seen.workers)
                    self._holds = Holds(self._seen)
                raise
        # Decommissioning cannot be undone, so idleness is checked before it as well as after.
        up = {worker.job for worker in self._seen.workers if not worker.closed}.intersection(jobs)
        idle = still_idle([job for job in jobs if job in up]) if up else ()
        signalled = [
            job for job in (*jobs, *plan.drain) if (job in idle or job in plan.drain) and provider.signal(job)
        ]
        with self._cluster_lock:
            self._cluster.await_closed(signalled)
        # A worker that failed the first check has not been closed, so a later check cannot clear it.
        still_open = up.difference(idle)
        return provider.resize(plan.target, jobs, lambda asked: set(still_idle(asked)) - still_open)

    def _still_idle(self, plan: PoolPlan, jobs: Sequence[str]) -> Collection[str]:
        """A job whose worker is gone counts as idle."""
        rules, asked = self._rules(plan.name), set(jobs)
        any_busy = any(worker.busy or worker.closed for worker in self._seen.workers if worker.job in asked)
        with_applications = any_busy or rules.keep_shuffle is not False
        with self._cluster_lock:
            seen = self._cluster.read_before_stop(
                asked, self._largest_worker, with_applications=with_applications
            )
        now, forced = self._clock.time(), {job for job in asked if plan.stop[job] is Stop.FORCED}
        holds = Holds(seen)
        views = [self._view(w, self._member(w.id), holds, rules, now) for w in seen.workers if w.job in asked]
        return asked - {v.job for v in views if v.idle_since is None or (v.hold and v.job not in forced)}

    def stopped(self, plan: PoolPlan, jobs: Collection[str]) -> None:
        self._gone.update(jobs)
        by_job = self._roster.pools[plan.name].by_job
        for member in filter(None, map(by_job.get, plan.drain)):
            self._roster.close(member, self._clock.time())
        for member in filter(None, map(by_job.get, jobs)):
            self._roster.stop(member, "released", self._clock.time())
        if len(jobs) < len(plan.stop):
            self._pools_to_verify.add(plan.name)

    def close(self) -> None:
        with self._lock:
            self._usage.save(self._clock.time(), everything=True)
        self._cluster.close()

    @property
    def _largest_worker(self) -> Resources:
        return max((settings.size for settings in self.pools.values()), key=lambda size: size.millicpus)

    def _view(
        self, worker: SparkWorker, member: Member | None, holds: Holds, rules: Rules, now: float
    ) -> WorkerView:
        id, expires = (member.id, member.expires) if member else (worker.id, None)
        closed = worker.closed or bool(member and member.closed is not None)
        if closed and not worker.closed:
            # An operator has drained it, and it takes no signal. So it goes at a moment when it runs no task.
            rules = replace(rules, reclaim_after=0)
        idle_since = (
            holds.reclaimable_since(worker, rules, now)
            if worker.busy
            else self._idle_since(worker, member, now)
        )
        if idle_since is None:
            keep = Why.RUNS_DRIVER() if worker.runs_driver else held_but_idle(worker, holds, rules)
            return WorkerView(id, worker.job, worker.free, None, closed, keep, expires)
        hold = holds.task_hold(worker) or holds.shuffle_hold(worker, idle_since, rules, now)
        return WorkerView(id, worker.job, worker.free, idle_since, closed, expires=expires, hold=hold)

    def _idle_since(self, worker: SparkWorker, member: Member | None, now: float) -> float | None:
        if worker.busy:
            return None
        since = max((member and member.idle_since) or 0, self._freed.get(worker.id, 0))
        # Never later than now, since the clock may have been set back.
        return min(since, now) if since else now

    def _join(self, pool: str, worker: SparkWorker, now: float) -> Member:
        lifetime, roster = self.pools[pool].lifetime, self._roster.pools[pool]
        started = roster.job_starts.get(worker.job or "", now)
        size, expires = worker.size._replace(time=lifetime), lifetime and started + lifetime
        ready = max(self._first_seen[worker.id], roster.requests[0].requested) if roster.requests else now
        return self._roster.join(pool, worker.id, worker.job, worker.host, size, ready, expires)

    def _replacements(self, pool: str) -> Demand | None:
        """A fresh worker for each busy one that is about to expire, ready for Spark to move executors to."""
        settings, now = self.pools[pool], self._clock.time()
        if settings.lifetime is None:
            return None
        notice = min(2 * settings.first_boot_time, settings.lifetime / 4)
        count = sum(
            member.idle_since is None and now < (member.expires or 0) <= now + notice
            for member in self._roster.pools[pool].members.values()
        )
        return Demand(Resources(CPU), count, "replacements", (pool,), alone=True) if count else None

    def _workers_of(self, pool: str, reading: Reading) -> list[SparkWorker]:
        states = {job.id: job.state for job in reading.jobs}
        self._gone.update(
            job for job, state in states.items() if state in (JobState.STOPPING, JobState.ENDED)
        )
        tagged = [worker for worker in self._seen.workers if worker.job and worker.job not in self._gone]
        # A worker with no job id, or with a stranger's, is never removed, but it is paid for like any other.
        untagged = [w for w in self._seen.workers if not w.job] if pool == next(iter(self.pools)) else []
        if reading.lists_all_jobs:
            unlisted = [w for w in tagged if w.job not in states] if len(self.pools) == 1 else []
            strangers = [
                replace(w, job=None) for w in unlisted if not self._roster.has_hosted(pool, w.job or "")
            ]
            return untagged + strangers + [worker for worker in tagged if worker.job in states]
        self._is_ours.update(((pool, job), state is not JobState.FOREIGN) for job, state in states.items())
        if len(tagged) > reading.running:
            self._pools_to_verify.add(pool)
        # Alone on its master, a pool takes a job id at its word; the provider checks it before any stop.
        members, alone = self._roster.pools[pool].members, len(self.pools) == 1
        return untagged + [
            w for w in tagged if self._is_ours.get((pool, w.job or ""), alone or w.id in members)
        ]

    def _member(self, worker: str) -> Member | None:
        return next(filter(None, (self._roster.pools[name].members.get(worker) for name in self.pools)), None)

    def _rules(self, name: str) -> Rules:
        pool = self.pools.get(name)
        if pool is None or pool.spark is None:
            return Rules(keep_shuffle=True)
        keep = pool.spark.keep_shuffle
        if keep is None:
            keep = "auto" if pool.scaling.policy == "demand" else False
        return Rules(keep, pool.spark.reclaim_after, pool.provider.takes_signal, pool.max_workers)
