"""Snapshots, written briefly."""

from itertools import count

from slotwise.model.resources import CPU, Resources
from slotwise.model.snapshots import Demand, DemandRule, PoolView, Snapshot, WorkerView
from slotwise.model.units import GB
from slotwise.scaling.planner import plan

NOW = 10_000.0
_jobs = count(1)


def room(cpus, gigabytes=None, **rest):
    return Resources(int(cpus * CPU), None if gigabytes is None else gigabytes * GB, **rest)


def idle(seconds, cpus=4, **rest):
    job = f"job-{next(_jobs)}"
    return WorkerView(job, rest.pop("job", job), room(cpus, 4 * cpus), NOW - seconds, **rest)


def busy(free=0, **rest):
    job = f"job-{next(_jobs)}"
    return WorkerView(job, job, room(free, 4 * free), None, **rest)


def pool(*workers, name="main", cpus=4, unstarted=0, booting=0, **rest):
    running = sum(worker.job is not None for worker in workers) + booting
    defaults = {"size": room(cpus, 4 * cpus), "max_workers": 100, "rule": DemandRule(idle_timeout=60)}
    return PoolView(name, slots=running + unstarted, running=running, workers=workers, **defaults | rest)


def waiting(number, cpus=1, gigabytes=None, **rest):
    return Demand(room(cpus, gigabytes), number, **rest)


def planned(*pools, demand=(), **rest):
    return plan(Snapshot(NOW, pools, tuple(demand), **rest))


def targets(result):
    return [each.target for each in result.pools]
