"""What lies behind the real providers: an engine of single jobs, and a YTsaurus cluster."""

import json
from itertools import count

import httpx

from slotwise.model.jobs import Ending, Job, JobState
from slotwise.providers.protocol import OverloadedError, UnavailableError
from slotwise.providers.single_jobs import Listing, SingleJobs
from slotwise.providers.ytsaurus.provider import YtsaurusProvider
from tests.faults.world import WallClock, require
from tests.standins.ytsaurus_cluster import Cluster
from tests.standins.ytsaurus_proxy import Proxy


def travel(world):
    """One leg of a call. The rest of the world goes on meanwhile, and the caller may die."""
    world.may_crash("crash in a provider's call")
    world.run(world.random.uniform(1, 8) if world.strikes("slow call") else 0.02)


class Engine:
    lag_seconds = 10

    def __init__(self, site, pool):
        self._site, self._world, self._pool = site, site.world, pool
        self._most = site.settings.pools[pool].max_workers
        self._ids = count(1)
        self._jobs, self._tags, self._machines = {}, {}, {}

    def provider(self, settings, context):
        return SingleJobs(self, context)

    def holds(self, workers):
        return sum(job.state is not JobState.ENDED for job in self._current()) == workers

    def is_suspended(self):
        return False

    def preempt(self, machine):
        if machine.job in self._machines:
            self._end(machine.job, Ending.PREEMPTED)

    def listing(self):
        self._arrive()
        if self._world.has("partial listings"):
            raise UnavailableError("the listing was cut short")
        jobs = self._current()
        return self._answer(Listing(jobs, {self._tags[job.id] for job in jobs}))

    def start(self, launch, tag):
        self._arrive()
        if self._world.strikes("request that arrives late"):
            self._world.after(self._world.random.uniform(0, self.lag_seconds - 1), self._queue, tag)
            raise UnavailableError("timed out")
        self._answer(self._queue(tag))

    def withdraw(self, jobs):
        self._arrive()
        for job in jobs:
            if self._jobs[job].state is JobState.PENDING:
                self._jobs[job] = Job(job, JobState.ENDED, Ending.PREEMPTED)
        self._answer(None)

    def signal(self, job):
        self._arrive()
        self._machines[job].signal()
        return self._answer(True)

    def stop(self, jobs):
        for job in jobs:
            self._machines[job].stop_is_sent()
        self._arrive()
        for job in jobs:
            self._machines[job].require_idle()
            self._end(job, Ending.PREEMPTED)
        self._answer(None)

    def tidy(self):
        return False

    def close(self):
        pass

    def _arrive(self):
        travel(self._world)
        if self._world.has("503 storm"):
            raise OverloadedError("503")

    def _answer(self, answer):
        travel(self._world)
        if self._world.strikes("timeout after taking effect"):
            raise UnavailableError("timed out")
        return answer

    def _current(self):
        for job, machine in self._machines.items():
            if machine.exit_status is not None and self._jobs[job].state is not JobState.ENDED:
                ending = self._jobs[job].ending or Ending.EXITED
                self._jobs[job] = Job(job, JobState.ENDED, ending, f"exit {machine.exit_status}")
        return tuple(self._jobs.values())

    def _queue(self, tag):
        job = f"{self._pool}.{next(self._ids)}"
        self._world.tell(job, "is queued")
        self._jobs[job], self._tags[job] = Job(job, JobState.PENDING), tag
        held = [job.id for job in self._current() if job.state in (JobState.PENDING, JobState.RUNNING)]
        require(len(held) <= self._most, "bounds hold", held)
        self._world.after(self._world.random.uniform(0, 3), self._run, job)

    def _run(self, job):
        if self._jobs[job].state is JobState.PENDING:
            self._jobs[job] = Job(job, JobState.RUNNING)
            self._machines[job] = self._site.boot(self._pool, job)

    def _end(self, job, ending):
        if self._jobs[job].state is JobState.RUNNING:
            self._jobs[job] = Job(job, JobState.STOPPING, ending)
            self._machines[job].terminate()
            self._world.after(self._world.random.uniform(0, 4), self._machines[job].die)


class Ytsaurus:
    """The stand-in cluster's runner, and the network in front of its proxy."""

    def __init__(self, site, pool):
        self._site, self._world, self._pool = site, site.world, pool
        settings, choice = site.settings.pools[pool], site.world.random.choice
        self._most = settings.max_workers
        self._machines, self._theirs = {}, None
        self._cluster = Cluster(
            WallClock(self._world),
            self,
            archive=choice((True, False)),
            recent=choice((True, True, False)),
            counter_lag=choice((0, 6)),
            abort_delay=choice((0, 2)),
        )
        self._proxy = Proxy(self._cluster)
        if settings.provider.operation:
            self._cluster.start_workers(slots=0, alias=settings.provider.operation)
        self._tick()

    def provider(self, settings, context):
        return YtsaurusProvider(settings.provider, context, None, httpx.MockTransport(self._handle))

    def holds(self, workers):
        operations = self._operations()
        jobs, slots = (
            sum(len(each.running) for each in operations),
            sum(each.user_slots for each in operations),
        )
        return jobs == slots == workers

    def is_suspended(self):
        return any(operation.suspended for operation in self._operations())

    def preempt(self, machine):
        if (job := self._cluster.jobs.get(machine.job)) and job.state == "running":
            self._cluster.abort_job(job, "node_offline")

    def suspend(self, seconds):
        """As a person would. An older server cannot tell whose a suspension is, once both have asked."""
        for operation in self._operations():
            if self._cluster.recent and not operation.suspended:
                self._cluster.suspend(operation, "maintenance")
                self._theirs = operation
                self._world.after(seconds, self._resume)

    def start(self, job):
        # In an operation that is not its own, slotwise leaves a job with no worker alone for good.
        owned = self._site.settings.pools[self._pool].provider.start is not None
        self._machines[job.id] = self._site.boot(self._pool, job.id, may_hang=owned)

    def poll(self, job):
        return self._machines[job.id].exit_status

    def stop(self, job):
        # A Spark worker cannot be closed here, so its abort was judged as it was sent.
        is_spark = self._site.settings.pools[self._pool].spark
        if job.abort_reason == "preemption" or (job.abort_reason == "user_request" and not is_spark):
            self._machines[job.id].require_idle()
        self._machines[job.id].die()

    def _operations(self):
        return [each for each in self._cluster.operations.values() if each.state == "running"]

    def _resume(self):
        self._cluster.resume(self._theirs)
        self._theirs = None

    def _tick(self):
        self._cluster.tick()
        self._world.after(1, self._tick)

    def _handle(self, request):
        world, command = self._world, request.url.path.rpartition("/")[2]
        if command == "abort_job":
            self._machines[json.loads(request.content)["job_id"]].stop_is_sent()
        travel(world)
        if world.has("503 storm"):
            return httpx.Response(503)
        if command == "suspend_operation" and world.strikes("request that arrives late"):
            world.after(world.random.uniform(0, 20), self._take_effect, command, request)
            travel(world)
            raise httpx.ReadTimeout("timed out")
        response = self._take_effect(command, request)
        travel(world)
        if world.strikes("timeout after taking effect"):
            raise httpx.ReadTimeout("timed out")
        return response

    def _take_effect(self, command, request):
        self._world.tell("YTsaurus", command, request.content)
        partial = self._world.has("partial listings")
        self._proxy.commands.listing_errors = [{"code": 1, "message": "a source timed out"}] * partial
        if self._theirs and command == "suspend_operation":
            # The API has no way to suspend only what is not suspended, so this race is nobody's fault.
            return httpx.Response(503)
        self._cluster.connected = not self._world.has("forgotten alias")
        if command == "suspend_operation":
            is_late = self._world.strikes("late suspension")
            self._cluster.suspension_delay = self._world.random.uniform(0, 5) if is_late else 0
        response = self._proxy.handle(request)
        require(not self._theirs or self._theirs.suspended, "another's suspension is never undone")
        for operation in self._operations():
            require(operation.user_slots <= self._most, "bounds hold", operation.user_slots)
        return response


class Watched:
    """A provider, held to the rule that a change follows a good reading and a note in the journal."""

    def __init__(self, provider, pool, disk, spark, operator):
        self._provider, self._pool, self._disk, self._spark = provider, pool, disk, spark
        self._was_read, self._operator = False, operator
        self.recover, self.close = provider.recover, provider.close

    def observe(self, ask=()):
        self._was_read = False
        reading = self._provider.observe(ask)
        self._was_read = True
        return reading

    def signal(self, job):
        self._before_a_change([job])
        return self._provider.signal(job)

    def resize(self, slots, stop, still_idle):
        self._before_a_change(stop)

        def checked(jobs):
            idle = still_idle(jobs)
            self._operator.before_a_stop(self._pool, idle)
            return idle

        return self._provider.resize(slots, stop, checked)

    def _before_a_change(self, stop):
        pool, spark = self._pool, self._spark
        self._operator.before_a_change(pool)
        require(self._was_read, "nothing changes on a failed reading", pool)
        require(not spark or spark.was_read, "a stale pool is left alone", pool)
        noted = self._disk.one("SELECT 1 FROM journal WHERE pool = ? AND key = 'change'", pool)
        require(noted, "a change is journaled first", pool)
        if spark and stop:
            spark.before_a_stop()
