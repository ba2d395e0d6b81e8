"""A Spark master and its standby, the network in front of their pages, and the jobs that run workers."""

from urllib.parse import unquote

import httpx

from slotwise.model.plans import Stop
from slotwise.workloads.spark.cluster import SparkCluster
from tests.faults.spark_work import SparkWork
from tests.faults.world import require
from tests.standins.spark_master import MasterPages

MASTER_UIS = ("http://127.0.0.1:2", "http://127.0.0.1:3")
"""Only names: their requests reach no socket."""
WINDOW_SECONDS = 0.5
"""Between the last check and the stop, as invariant 2 allows."""
PAGE_SECONDS = 0.01
CLOSE_SECONDS = 0.2
"""From the signal until the master shows the worker as decommissioned, as on a real cluster."""


class Spark:
    def __init__(self, site, pool, within):
        self.site, self.world, self.settings = site, site.world, site.settings.pools[pool]
        self.master = MasterPages(MASTER_UIS[0])
        self.work = SparkWork(self.world, self.master, within)
        self.machines = []
        self.was_read = False
        """Whether the last request for a master's state was answered, by one that is in charge."""
        self.last_read = 0
        self.must_keep = {}
        """By job: the applications known to need its shuffle output when the last plan was made."""
        self._jobs_shown, self._seen_running = set(), set()
        self._stalls = []
        """The start and end of each request that was slow."""

    def connect(self, settings, clock):
        return SparkCluster(lambda: settings.spark.master_uis, clock, httpx.MockTransport(self._handle))

    def open_workers(self):
        return sum(worker.state == "ALIVE" for worker in self.master.workers)

    def stalled_since(self, instant):
        return sum(max(0, end - max(start, instant)) for start, end in self._stalls)

    def check_reasons(self, status, tick_began):
        if status.stale or self.stalled_since(tick_began):
            return  # A reading that runs out of time leaves some applications for the next.
        explained = {note.id for note in status.applications}
        for app in self.master.applications:
            if app.max_cores and app.state == "WAITING" and app.started / 1000 < tick_began - PAGE_SECONDS:
                require(app.id in explained, "every waiting application has a reason", app.name)

    def note_plan(self, plan):
        protects = self.settings.spark.keep_shuffle is not False
        self.must_keep = {
            machine.job: self.work.readers_of(machine.worker) & self._seen_running
            for machine in self.machines
            if protects and machine.worker and plan.stop.get(machine.job) is Stop.IDLE
        }

    def tempt(self):
        """Chance alone would seldom have work land while its worker is being stopped."""
        if self.world.strikes("application during a stop"):
            self.work.barge_in()

    def before_a_stop(self):
        """The controller's thread may be held up for longer than the window, with work landing meanwhile."""
        self.tempt()
        if self.world.strikes("pause before a stop"):
            self.world.run(2 * WINDOW_SECONDS)

    def strike(self, blow, seconds, provider):
        world = self.world
        alive = [machine for machine in self.machines if machine.exit_status is None]
        machine = world.random.choice(alive) if alive else None
        match blow:
            case "unreachable master" | "unreadable drivers":
                world.begin(blow, seconds)
            case "restarted master" if self.master.status == "ALIVE":
                self._restart(seconds)
            case "failover" if self.master.status == "ALIVE":
                self._fail_over(seconds)
            case "lost Spark worker" if machine:
                machine.lose_touch(seconds)
            case "dead Spark worker" if machine:
                machine.die()
            case "preempted Spark worker" if machine:
                provider.preempt(machine)
            case _:
                return
        world.note(blow, machine and machine.job, seconds)

    def _restart(self, seconds):
        """With no recovery: it comes back in charge of nothing, and its workers find it one by one."""
        self.master.status = "DOWN"
        self.work.start_all_again()
        for machine in self.machines:
            machine.lose_touch(seconds + self.world.random.uniform(0, 8))
        self.master.workers.clear()
        self.world.after(seconds, self._become, "ALIVE")

    def _fail_over(self, seconds):
        self.master.ui, self.master.status = MASTER_UIS[self.master.ui == MASTER_UIS[0]], "STANDBY"
        self.world.after(seconds / 2, self._become, "RECOVERING")
        self.world.after(seconds, self._become, "ALIVE")

    def _become(self, status):
        self.world.tell("the master is", status)
        self.master.status = status
        self.work.schedule()

    def _handle(self, request):
        """All of a request's time is spent on the way there, so an answer is true when it arrives."""
        world, path = self.world, unquote(request.url.raw_path.decode())
        self._travel()
        if path == "/json/":
            self.was_read = False
        is_cut_off = world.has("unreachable master") or self.master.status == "DOWN"
        is_cut_off |= path.startswith("/proxy/") and world.has("unreadable drivers")
        if is_cut_off or world.strikes("lost page"):
            raise httpx.ConnectError("no answer")
        reply = self._state_at(request.url) if path == "/json/" else self.master.reply(path)
        for app in self.master.applications:
            if path.startswith(f"/proxy/{app.id}/") and path.endswith("/allexecutors"):
                (self._seen_running.add if app in self._jobs_shown else self._seen_running.discard)(app)
            elif path.startswith(f"/proxy/{app.id}/") and "/jobs" in path:
                (self._jobs_shown.add if app.tasks else self._jobs_shown.discard)(app)
        return httpx.Response(200, text=reply) if isinstance(reply, str) else httpx.Response(200, json=reply)

    def _travel(self):
        world, began = self.world, self.world.now
        world.may_crash("crash while Spark is read")
        world.run(world.random.uniform(0.5, 2) if world.strikes("slow page") else PAGE_SECONDS)
        # On one thread, another pool's tick can hold a request up too.
        if world.now - began > 2 * PAGE_SECONDS:
            self._stalls.append((began, world.now))

    def _state_at(self, url):
        for app in self.master.applications:
            app.seconds = self.world.now - app.started / 1000
        state = self.master.reply("/json/")
        if not str(url).startswith(self.master.ui):
            return state | {"status": "STANDBY", "workers": [], "activeapps": [], "activedrivers": []}
        self.was_read, self.last_read = state["status"] == "ALIVE", self.world.now
        self.world.tell("the master shows", state["status"], [row["id"] for row in state["activeapps"]])
        # A recovering master has heard from only some.
        return state if self.was_read else state | {"workers": state["workers"][::2], "activeapps": []}


class SparkMachine:
    """One job. `worker` is its row at the master, or None while it has none that lives."""

    def __init__(self, spark, job, *, may_hang=True):
        self._spark, self._world, self.job = spark, spark.world, job
        self.worker = self.exit_status = None
        self._is_closed = False
        spark.machines.append(self)
        if not (may_hang and self._world.strikes("job that brings up no worker")):
            self._world.after(self._world.random.uniform(0.2, 4), self._register)

    def signal(self):
        self._world.tell(self.job, "is signalled")
        self._world.after(CLOSE_SECONDS, self._close)

    def terminate(self):
        self.die(143)

    def die(self, status=137):
        if self.exit_status is None:
            self._world.tell(self.job, "exits with", status)
            self.exit_status = status
            self._leave()

    def lose_touch(self, seconds):
        """The master gives it up, and its executors with it. Its job runs on."""
        if self.worker:
            self._leave()
            self._world.after(seconds, self._register)

    def require_idle(self):
        """For a stop that has no window: the worker could have been closed, or was never checked."""
        self._require_none(self._busy_since())

    def stop_is_sent(self):
        """It may cost only work that came after the last check, and within the window."""
        spark, window_start = self._spark, self._world.now - WINDOW_SECONDS
        require(spark.was_read, "a stale pool is left alone", f"{self.job} is stopped")
        readers = self.worker and spark.work.readers_of(self.worker) & spark.must_keep.get(self.job, set())
        require(not readers, "shuffle output that a running job needs is kept", self.job)
        work = self._busy_since()
        if self._goes_between_tasks:
            # Only a driver knows of tasks, and the master is asked after it, however long that takes.
            self._require_none([since for since in work if since + spark.stalled_since(since) < window_start])
        else:
            self._require_none([since for since in work if since < max(window_start, spark.last_read)])
        spark.tempt()

    def _require_none(self, work):
        require(not work, "scaling never stops a busy Spark worker", f"{self.job} has work since {work}")

    @property
    def _goes_between_tasks(self):
        return self._spark.settings.spark.reclaim_after or self.job in self._spark.site.operator.drained

    def _busy_since(self):
        work, worker = self._spark.work, self.worker
        if worker is None:
            return []
        if self._is_closed or self._goes_between_tasks:
            return work.task_starts_on(worker) + work.drivers_on(worker)
        return work.landings_on(worker)

    def _register(self):
        spark = self._spark
        if self.exit_status is not None:
            return
        if spark.master.status != "ALIVE":
            self._world.after(1, self._register)
            return
        self._world.tell(self.job, "registers")
        state = "DECOMMISSIONED" if self._is_closed else "ALIVE"
        self.worker = spark.master.add_worker(
            self.job, cores=int(spark.settings.cpus), memory=4096, state=state
        )
        spark.work.schedule()

    def _close(self):
        self._is_closed = True
        if self.worker:
            self.worker.state = "DECOMMISSIONED"
            self._spark.work.schedule()

    def _leave(self):
        if worker := self.worker:
            worker.state, self.worker = "DEAD", None
            self._spark.work.evict(worker)
            self._spark.work.schedule()
