"""The real controller, run half second by half second on a scripted Spark, to leave a state folder."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from slotwise.config.settings import Settings
from slotwise.controller.controller import Controller
from slotwise.model.events import Event
from slotwise.model.jobs import Job, JobState, Reading
from slotwise.model.reasons import Why
from slotwise.model.resources import CPU, Resources
from slotwise.model.snapshots import Demand
from slotwise.model.units import GB
from slotwise.replay.state import replay_store
from slotwise.replay.timeline import Timeline
from slotwise.workloads.spark.reading import Allocation, Application, ClusterReading, Executor, SparkWorker

EPOCH, BOOT, STEP, PERIOD = 1_800_000_000, 14, 0.5, 5
SIZE = Resources(2 * CPU, GB)


def spark_settings(*, spark=(), others=(), **pool):
    plain = {"cpus": 2, "memory": "1GB", "max_workers": 4}
    pool = plain | pool | {"spark": {"master_ui": "http://127.0.0.1:1", **dict(spark)}}
    return Settings.model_validate(
        {"controller": {"period": PERIOD}, "pools": {"spark": pool, **dict(others)}}
    )


@dataclass
class Script:
    """Each job is the pause before it, and its work in executor-seconds. It ends with the last."""

    name: str
    start: float
    jobs: list
    user: str = "etl"
    width: int = 4
    shuffles: bool = False
    idle_timeout: float = 10
    executors: list = field(default_factory=list)
    shuffle_last_needed: float | None = None

    def __post_init__(self):
        self.jobs = [list(job) for job in self.jobs]

    @property
    def runs_job(self):
        return bool(self.jobs) and self.jobs[0][0] <= 0

    @property
    def live(self):
        return [executor for executor in self.executors if executor["alive"]]

    @property
    def lacking(self):
        return self.width - len(self.live) if self.runs_job else 0


class Site:
    """The cluster and its provider. An executor fills a worker, and a job runs while its worker boots."""

    def __init__(self, clock, scripts, workers):
        self.clock, self.scripts, self.worker_seconds = clock, scripts, 0
        self.ready_at = {f"standing-{number}": 0 for number in range(workers)}
        self.requested = 0

    @property
    def up(self):
        return [job for job, ready in self.ready_at.items() if ready <= self.clock.now]

    @property
    def running(self):
        return [script for script in self.scripts if script.start <= self.clock.now and script.jobs]

    @property
    def free(self):
        taken = {executor["worker"] for script in self.running for executor in script.live}
        return [job for job in self.up if job not in taken]

    def step(self):
        self.clock.now += STEP
        self.worker_seconds += STEP * len(self.ready_at)
        now = self.clock.time()
        for script in self.running:
            if script.runs_job:
                script.jobs[0][1] -= STEP * len(script.live)
                script.shuffle_last_needed = now
                for executor in script.live:
                    executor["shuffle_seconds"] += 2 * STEP * script.shuffles
                if script.jobs[0][1] <= 0:
                    script.jobs.pop(0)
            else:
                script.jobs[0][0] -= STEP
            for executor in script.live:
                executor["idle_since"] = None if script.runs_job else script.shuffle_last_needed
                is_wanted = script.runs_job or now - script.shuffle_last_needed < script.idle_timeout
                executor["alive"] = is_wanted and executor["worker"] in self.ready_at
            for worker in self.free[: script.lacking]:
                id = str(len(script.executors))
                script.executors.append({"id": id, "worker": worker, "alive": True, "shuffle_seconds": 0})

    def read(self, largest_worker):
        free = self.free
        workers = tuple(
            SparkWorker(job, job, job, SIZE, SIZE if job in free else Resources(0, 0), busy=job not in free)
            for job in self.up
        )
        waiting = sum(not script.executors for script in self.running)
        return ClusterReading(workers, tuple(map(self._application, self.running)), waiting)

    def _application(self, script):
        wants = (Demand(SIZE, script.lacking, script.name),) if script.lacking else ()
        return Application(
            *(
                f"app-{script.start}",
                script.name,
                script.user,
                EPOCH + script.start,
                Allocation.DYNAMIC,
                SIZE,
            ),
            executors=tuple(Executor(size=SIZE, **executor) for executor in script.executors),
            wants=wants,
            backlog=wants,
            runs_job=script.runs_job,
            needs_shuffle=script.runs_job and script.shuffles,
            shuffle_last_needed=script.shuffle_last_needed,
        )

    def read_before_stop(self, jobs, largest_worker, *, with_applications):
        return self.read(largest_worker)

    def observe(self, ask=()):
        jobs = [Job(job, JobState.RUNNING) for job in self.ready_at]
        return Reading(len(jobs), len(jobs), jobs=tuple(jobs), lists_all_jobs=True)

    def resize(self, slots, stop, still_idle):
        stopped = list(still_idle(stop))
        for job in stopped:
            del self.ready_at[job]
        while len(self.ready_at) < slots:
            self.requested += 1
            self.ready_at[f"job-{self.clock.now}-{self.requested}"] = self.clock.now + BOOT
        return stopped

    def signal(self, job):
        return False

    def _nothing(self, *arguments):
        pass

    confirm_master = await_closed = recover = close = _nothing


def run_live(folder, scripts, settings, *, since=0, until, observed_workers=0, crashes=False):
    """Returns the worker-seconds that the site counted. With `observed_workers` it is a dry run."""
    clock, woken = Timeline(EPOCH), set()
    clock.now = since
    site = Site(clock, scripts, observed_workers)
    with replay_store(folder) as store:
        store.emit(Event.CONTROLLER_STARTED, since, clock.time())
        controller = Controller(
            *(store, clock, Path()),
            observing=Why.DRY_RUN() if observed_workers else None,
            wake=woken.add,
            providers=lambda *_: site,
            clusters=lambda *_: site,
        )
        controller.start(settings)
        while clock.now < until:
            if settings.pools["spark"].scaling.policy == "demand":
                controller.watch("spark")
            if woken or math.isclose(clock.now % PERIOD, 0):
                woken.clear()
                controller.tick("spark")
            site.step()
        if not crashes:
            controller.close()
            store.emit(Event.CONTROLLER_STOPPED, since, clock.time())
        store.commit()
    return site.worker_seconds
