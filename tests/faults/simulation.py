"""The whole system on one thread and a virtual clock, under a seed's faults.

`python -m tests.faults.simulation SEED` tells one seed's story, step by step.
"""

import os
import random
import sys
from contextlib import contextmanager, nullcontext, suppress
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import structlog

from slotwise.config.settings import Settings
from slotwise.controller.controller import Controller
from slotwise.records.audit.findings import audit_store
from slotwise.scaling import planner
from slotwise.store.database import Store, StoreError
from tests.faults.machines import LATENCY, Machine
from tests.faults.operators import Operator
from tests.faults.providers import Engine, Watched, Ytsaurus
from tests.faults.spark import MASTER_UIS, Spark, SparkMachine
from tests.faults.work import Work
from tests.faults.world import BLOWS, SPARK_BLOWS, Crash, Disk, WallClock, World, require

STORM_SECONDS = 40
CALM_SECONDS = 1500
"""All must be over this long after the last fault. Finding a YTsaurus job that has no worker takes two
listings 300 s apart, and its pool may then rest for 300 s."""
JUMP_SECONDS = 7200
PERIOD, LEASE = 5, 12
SPARK_EVERY = 5
"""One seed in this many also has a Spark pool, which makes it about three times as dear."""
SPARK_POOL = "spark"
PEER_POOL = "peer"
"""An empty pool on the same master, whose ticks read the cluster in the middle of the other's."""
WATCH_SECONDS = 2
"""Between looks at Spark. The service takes four times as many, which would be most of a seed's cost."""

_PROXY = {"kind": "ytsaurus", "proxy": "http://127.0.0.1"}
_ON_YTSAURUS = (_PROXY | {"start": {}}, _PROXY | {"operation": "*workers"})
_PROVIDERS = ({"kind": "local"},) * 6 + _ON_YTSAURUS
_SPARK_PROVIDERS = ({"kind": "local"},) * 2 + _ON_YTSAURUS


def has_spark(seed):
    return seed % SPARK_EVERY == SPARK_EVERY - 1


def simulate(seed, story=None):
    """Raises `Violation` if a promise is broken. Returns how often each fault was injected."""
    random.seed(seed)  # for the pauses between retries
    world = World(seed, story, with_spark=has_spark(seed))
    with (
        TemporaryDirectory() as folder,
        _logging_to(world),
        # With a token given, none is looked for in the user's files.
        patch.dict(os.environ, YT_TOKEN="simulated"),
        # No request leaves the process, and loading certificates for each new client is slow.
        patch("slotwise.providers.ytsaurus.proxy.find_authorities", lambda: True),
        # A batch then takes several commits, as a large one does.
        patch("slotwise.store.batches.PART", 5),
        patch("slotwise.workloads.tasks.intake.PART", 5),
        patch("slotwise.workloads.tasks.retry.PART", 2),
        # No worker really starts, so this machine needs neither Spark nor Java.
        patch("slotwise.workloads.spark.launch._spark_home", lambda environment: "/spark"),
        patch("slotwise.workloads.spark.launch._require_java", lambda environment: None),
    ):
        site = Site(world, has_spark(seed), Path(folder))
        with patch("slotwise.controller.controller.make_plan", site.plan_among_other_ticks):
            site.live()
    return world.injected


@contextmanager
def _logging_to(world):
    def tell(logger, level, event):
        world.tell("controller", event)
        raise structlog.DropEvent

    before = structlog.get_config()
    structlog.configure(processors=[tell], cache_logger_on_first_use=False)
    try:
        yield
    finally:
        structlog.configure(**before)


def _draw_settings(random, with_spark):
    pools = {
        name: {
            "cpus": random.choice((2, 3)),
            "memory": "4GB",
            "max_workers": random.randint(2, 3),
            "boot_time": 4,
            "connect_timeout": random.choice((3, 15, 15)),
            "scaling": {
                "idle_timeout": random.choice((0, 5)),
                "max_release_per_minute": random.choice((None, None, 2)),
            },
            "provider": random.choice(_PROVIDERS),
        }
        for name in "ab"[: random.choice((1, 1, 2))]
    }
    if with_spark:
        pools = {"a": pools["a"], SPARK_POOL: _draw_spark_pool(random)}
        if random.random() < 0.7:
            pools[PEER_POOL] = {"max_workers": 0, "spark": {"master_ui": MASTER_UIS}}
    controller = {"period": PERIOD, "lease": LEASE, "url": "http://127.0.0.1:1"}
    return Settings.model_validate(
        {"controller": controller, "scheduler": {"max_lost": 1000}, "pools": pools}
    )


def _draw_spark_pool(random):
    return {
        "cpus": random.choice((2, 3)),
        "memory": "4GB",
        "min_workers": random.choice((0, 0, 1)),
        "max_workers": random.randint(2, 3),
        "boot_time": 4,
        "connect_timeout": random.choice((3, 15, 15)),
        "scaling": {"idle_timeout": random.choice((0, 5, "auto"))},
        "provider": random.choice(_SPARK_PROVIDERS),
        "spark": {
            "master_ui": MASTER_UIS,
            "keep_shuffle": random.choice(("auto", "auto", False, True)),
            "reclaim_after": random.choice((None, None, 1)),
        },
    }


class Site:
    """Stands for the service around the controller: its timers, its sockets and its restarts."""

    def __init__(self, world, with_spark, folder):
        self.world, self.clock, self.disk = world, WallClock(world), Disk.of(world)
        self.settings = _draw_settings(world.random, with_spark)
        self.controller = None
        self.machines, self.connections = [], []
        self.spark = Spark(self, SPARK_POOL, 0.7 * STORM_SECONDS) if with_spark else None
        self.pools = {
            name: (Engine if pool.provider.kind == "local" else Ytsaurus)(self, name)
            for name, pool in self.settings.pools.items()
        }
        self.work = Work(self, 0.7 * STORM_SECONDS, folder)
        self.operator = Operator(self, STORM_SECONDS)
        self._next_tick, self._flush_due = {}, False
        self._planning = self._spark_is_in_use = False

    def live(self):
        world = self.world
        world.tell(self.settings.pools, world.faults)
        world.after(0, self._start)
        blows = [fault for fault in world.faults if fault in BLOWS]
        for _ in range(world.random.randint(2, 10) if blows else 0):
            world.after(world.random.uniform(0, STORM_SECONDS), self._strike, world.random.choice(blows))
        spark_blows = [fault for fault in world.faults if fault in SPARK_BLOWS]
        for _ in range(world.random.randint(1, 4) if spark_blows else 0):
            blow, seconds = world.random.choice(spark_blows), world.random.uniform(1, 3 * PERIOD)
            when = world.random.uniform(0, STORM_SECONDS)
            world.after(when, self.spark.strike, blow, seconds, self.pools[SPARK_POOL])
        for _ in range(2):
            world.after(world.random.uniform(0, STORM_SECONDS), self.work.check_reasons)
        self._run_until(lambda: world.now > STORM_SECONDS)
        world.calm()
        self._run_until(lambda: self._is_at_rest() or world.now > STORM_SECONDS + CALM_SECONDS)
        for name, pool in self.pools.items():
            require(not pool.is_suspended(), "our suspension is undone", name)
        require(self.work.is_over(), "all ends once the faults stop")
        require(not self.spark or self.spark.work.is_over(), "every Spark application ends")
        require(self._is_at_rest(), "the pools return to their floor")
        self.work.check_endings()
        audit = audit_store(Store(self.disk), live=True)
        is_clean = audit["ok"] and sum(audit["running"].values()) == self._floor
        require(is_clean, "the audit is clean", (audit["violations"], audit["running"]))

    def plan_among_other_ticks(self, snapshot):
        """Between a snapshot and its decision, other threads go on as far as the planning lock."""
        plan = planner.plan(snapshot)
        is_spark = snapshot.pools[0].name == SPARK_POOL
        if any(part.changes for part in plan.pools) and self.world.strikes("slow plan"):
            self._planning = True
            try:
                if is_spark and plan.of(SPARK_POOL).stop:
                    self.spark.work.end_pauses()
                self.world.run(self.world.random.uniform(1, 3))
                was_read = self.spark and self.spark.was_read
                for name, pool in self.controller.pools.items():
                    is_free = is_spark or not (pool.settings.spark and self._spark_is_in_use)
                    if self._next_tick.get(name) != -inf and is_free:
                        self.controller.observe(pool)
                if is_spark:
                    # A peer's failure does not make this pool's own reading stale.
                    self.spark.was_read = was_read
            finally:
                self._planning = False
        if is_spark:
            self.spark.note_plan(plan.of(SPARK_POOL))
        return plan

    def boot(self, pool, job, *, may_hang=True):
        if pool == SPARK_POOL:
            return SparkMachine(self.spark, job, may_hang=may_hang)
        return Machine(self, pool, job, may_hang=may_hang)

    def greet(self, connection, hello):
        if connection.controller is self.controller:
            connection.session, greeting = self.controller.tasks.agents.greet(hello, connection)
            self.world.after(LATENCY, connection.machine.greet, connection, greeting)
            self._flush_soon()

    def receive(self, connection, report):
        if connection.controller is self.controller and connection.session:
            self.controller.tasks.agents.receive(connection.session, report)
            self._flush_soon()

    def disconnected(self, connection):
        if connection.controller is self.controller and (session := connection.session):
            connection.session = None
            self.controller.tasks.agents.disconnected(session, connection)
            self._flush_soon()

    def _run_until(self, condition):
        while not condition():
            try:
                self.world.run(2)
            except Crash:
                self._bury()

    @property
    def _floor(self):
        return sum(pool.min_workers for pool in self.settings.pools.values())

    def _is_at_rest(self):
        spark = self.spark
        return (
            self.work.is_over()
            and not self.operator.under_way
            and (not spark or (spark.work.is_over() and spark.open_workers() == self._floor))
            and all(pool.holds(self.settings.pools[name].min_workers) for name, pool in self.pools.items())
            and not any(pool.is_suspended() for pool in self.pools.values())
            and self.disk.one("SELECT count(*) FROM workers WHERE stopped IS NULL") == self._floor
            and not self.disk.one("SELECT 1 FROM journal WHERE key IN ('change', 'ytsaurus.suspended')")
        )

    def _start(self):
        controller = Controller(
            Store(self.disk),
            self.clock,
            Path("/state"),
            wake=lambda pool: self._tick_in(1, pool),
            providers=self._provider,
            clusters=self._cluster,
        )
        self.controller, self._next_tick = controller, {}
        try:
            controller.start(self.settings)
        except StoreError:
            self.world.crash()
        self._upkeep(controller)
        for pool in self.pools:
            self._tick_in(0, pool)
        if self.spark:
            self.world.after(WATCH_SECONDS, self._watch, controller)

    def _bury(self):
        world = self.world
        world.tell("the controller is gone")
        self.disk.rollback()
        self.controller, world.dying, self._flush_due = None, False, False
        while self.connections:
            self.connections.pop().close()
        world.after(world.random.choice((0.5, 0.5, 5, 2.5 * LEASE)) * world.random.random(), self._start)

    def _provider(self, settings, context):
        provider = self.pools[context.pool].provider(settings, context)
        return Watched(
            provider, context.pool, self.disk, self.spark if settings.spark else None, self.operator
        )

    def _cluster(self, settings, clock):
        return self.spark.connect(settings, clock)

    def _watch(self, controller):
        if controller is self.controller and self.world.now < STORM_SECONDS:
            if not (self._planning or self._spark_is_in_use):
                with self._using_spark():
                    controller.watch(SPARK_POOL)
            self.world.after(WATCH_SECONDS, self._watch, controller)

    @contextmanager
    def _using_spark(self):
        self._spark_is_in_use = True
        try:
            yield
        finally:
            self._spark_is_in_use = False

    def _flush_soon(self):
        if not self._flush_due:
            self._flush_due = True
            self.world.after(self.world.random.choice((0, 0.01)), self._flush, self.controller)

    def _flush(self, controller):
        if controller is self.controller:
            self._flush_due = False
            controller.tasks.flush()

    def _upkeep(self, controller):
        if controller is self.controller:
            self.world.after(2, self._upkeep, controller)
            controller.tasks.upkeep()

    def _tick_in(self, seconds, pool):
        due = self.world.now + seconds
        if due < self._next_tick.get(pool, due + 1):
            self._next_tick[pool] = due
            self.world.after(seconds, self._tick, self.controller, pool, due)

    def _tick(self, controller, pool, due):
        is_spark = pool in (SPARK_POOL, PEER_POOL)
        if self._planning or (is_spark and self._spark_is_in_use):
            # It would wait for a lock, which on one thread it cannot do.
            self.world.after(0.1, self._tick, controller, pool, due)
        elif controller is self.controller and self._next_tick[pool] == due:
            self._next_tick[pool] = -inf
            began = self.world.now
            with self._using_spark() if is_spark else nullcontext():
                controller.tick(pool)
            if pool == SPARK_POOL:
                self.spark.check_reasons(controller.pools[pool].status, began)
            del self._next_tick[pool]
            # The few seeds that wait out a long timeout would otherwise cost more than all the rest.
            self._tick_in(PERIOD if self.world.now < 2 * STORM_SECONDS else 6 * PERIOD, pool)

    def _strike(self, blow):
        world, random = self.world, self.world.random
        seconds = random.choice((3, LEASE, 3 * LEASE)) * random.uniform(0.3, 1)
        alive = [machine for machine in self.machines if machine.exit_status is None]
        if random.random() < 0.5:
            alive = [machine for machine in alive if machine.processes] or alive
        machine = random.choice(alive) if alive else None
        clusters = [pool for pool in self.pools.values() if isinstance(pool, Ytsaurus)]
        match blow:
            case "full disk" | "503 storm" | "partial listings" | "forgotten alias":
                world.begin(blow, seconds)
            case "clock jump":
                random.choice((self, machine or self)).clock.epoch += random.uniform(-1, 1) * JUMP_SECONDS
            case "another's suspension" if clusters:
                random.choice(clusters).suspend(seconds)
            case "dropped connection" if machine:
                machine.hang_up(machine.connection)
            case "cut network" if machine:
                world.begin(machine, seconds)
            case "dead worker" if machine:
                machine.die()
            case "frozen worker" if machine:
                machine.freeze(seconds)
            case "preempted worker" if machine:
                for pool in self.pools.values():
                    pool.preempt(machine)
            case "crash" if self.controller:
                world.note(blow)
                world.crash()
            case _:
                return
        world.note(blow, machine and machine.job, seconds)


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        simulate(int(sys.argv[1]), print)
