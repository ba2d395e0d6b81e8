"""The real controller over a scripted master, whose workers come up when a test says."""

from slotwise.config.settings import Settings
from slotwise.controller import operator
from slotwise.controller.controller import Controller
from slotwise.model.jobs import Job, JobState, Reading
from slotwise.model.resources import CPU, Resources
from slotwise.store.database import Store

BOOT = 10


def wants(reading):
    return tuple(demand for app in reading.applications for demand in app.wants)


def idle_jobs(cluster, jobs):
    reading = cluster.read_before_stop(jobs, Resources(CPU), with_applications=True)
    return set(jobs) - {worker.job for worker in reading.workers if worker.busy}


class Jobs:
    """A provider."""

    def __init__(self, master, pool, settings):
        self.master, self.pool, self.settings = master, pool, settings
        self.workers, self.booting, self.readings = {}, 0, 0
        self.before_stop = lambda: None

    def boot(self, host=None):
        self.booting = max(0, self.booting - 1)
        job, size = f"{self.pool}-{len(self.master.workers)}", self.settings.size
        self.workers[job] = self.master.add_worker(job, host, cores=size.cpus, memory=size.memory >> 20)
        return self.workers[job]

    def observe(self, ask=()):
        self.readings += 1
        jobs = tuple(Job(job, JobState.RUNNING) for job in self.workers)
        return Reading(len(jobs) + self.booting, len(jobs), jobs=jobs, lists_all_jobs=True)

    def resize(self, slots, stop, still_idle):
        self.before_stop()
        stopped = list(still_idle(stop)) if stop else []
        for job in stopped:
            self.workers.pop(job).state = "DEAD"
        self.booting = max(0, slots + len(stop) - len(stopped) - len(self.workers))
        return stopped

    def signal(self, job):
        if takes_signal := self.settings.provider.kind == "local":
            self.workers[job].state = "DECOMMISSIONED"
        return takes_signal

    def recover(self):
        pass

    close = recover


class Site:
    def __init__(self, master, clock, folder):
        self.master, self.clock, self.folder = master, clock, folder
        self.jobs, self.woken = {}, []
        self._start(Store.in_memory(), Settings())

    def restart(self):
        self.controller.close()
        self._start(self.controller.store, self.controller.settings)

    def configure(self, spark=None, **pools):
        """With no pool named, or with a pool's keys alone, there is one: "main"."""
        pools = pools if "small" in pools else {"main": pools}
        common = {
            "cpus": 2,
            "memory": "2GB",
            "max_workers": 8,
            "boot_time": BOOT,
            "scaling": {"idle_timeout": 0},
        }
        common["spark"] = {"master_ui": self.master.ui, **(spark or {})}
        self.controller.configure(
            Settings.model_validate({"pools": {n: common | p for n, p in pools.items()}})
        )

    def boot(self, count=1, host=None, pool="main"):
        return [self.jobs[pool].boot(host) for _ in range(count)]

    def tick(self, after=1):
        self.clock.sleep(after)
        for name in self.controller.pools:
            self.controller.tick(name)

    def pool(self, name="main"):
        return next(pool for pool in operator.status(self.controller).pools if pool.name == name)

    def alive(self):
        return [worker for worker in self.master.workers if worker.state != "DEAD"]

    def notes(self, pool="main"):
        return "\n".join(f"{note.name} {note.text}" for note in self.pool(pool).applications)

    def _start(self, store, settings):
        def provider(settings, context):
            return self.jobs.setdefault(context.pool, Jobs(self.master, context.pool, settings))

        self.controller = Controller(
            store, self.clock, self.folder, wake=self.woken.append, providers=provider
        )
        self.controller.start(settings)
