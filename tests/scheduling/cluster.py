"""The pure scheduler with workers that do as a test says."""

from itertools import count

from slotwise.config.settings import SchedulerSettings
from slotwise.model.resources import CPU, Resources
from slotwise.model.tasks import Cause, Outcome
from slotwise.model.units import parse_size as size
from slotwise.model.workers import Member
from slotwise.scheduling.capacity import PoolLimit
from slotwise.scheduling.entries import Assign, Entry, Finish, Kill, Recall, Unblock
from slotwise.scheduling.escalation import cause_of
from slotwise.scheduling.scheduler import Scheduler
from slotwise.taskfiles.submissions import build_submission

PERIOD = 5


def worker(cpus=4, memory="256GB", pool="main", gpus=0, gpu_type=None, lifetime=None):
    return pool, Resources(int(cpus * CPU), memory and size(memory), gpus, gpu_type, lifetime)


class Cluster:
    """Each pool may have as many workers as it starts with, unless `most` says otherwise."""

    def __init__(self, *workers, most=None, **settings):
        self.now = 0.0
        self.scheduler = Scheduler()
        self.ends = {}
        self.assigned, self.killed, self.recalled = [], [], []
        self._ids, self._batches, self._workers = count(1), count(1), count(1)
        workers = workers or (worker(),)
        pools = {
            name: PoolLimit(room, most or sum(other == name for other, _ in workers))
            for name, room in workers
        }
        self.scheduler.configure(SchedulerSettings(**settings), pools, PERIOD)
        for each in workers:
            self.add(each)

    def add(self, new):
        pool, room = new
        id = f"{pool}-{next(self._workers)}"
        expires = room.time and self.now + room.time
        self.scheduler.add_worker(
            Member(id, pool, 1, self.now, size=room, expires=expires, idle_since=self.now)
        )
        self.scheduler.set_open(id, True)
        self.step()
        return id

    def submit_all(self, *tables, parent=None):
        tasks = build_submission({"workdir": "/", "tasks": [{"command": "true"} | t for t in tables]}).tasks
        batch = next(self._batches)
        entries = [
            Entry(next(self._ids), task.request, task.priority, batch, parent and parent.id, task.member_of)
            for task in tasks
        ]
        for entry in entries:
            self.scheduler.add([entry])
        for entry, task in zip(entries, tasks, strict=True):
            self.scheduler.gates.wait(entry, task.awaits)
            self.scheduler.release([entry], self.now)
        self.step()
        return entries

    def submit(self, parent=None, **keys):
        return self.submit_all(keys, parent=parent)[0]

    def submit_many(self, number, parent=None, **keys):
        return self.submit_all(*[keys] * number, parent=parent)

    def end(self, task, status=0, run_time=1.0, peak=None):
        cause = cause_of(status, self.scheduler.escalation.settings)
        self.scheduler.ended(task, Outcome(cause, status, run_time, peak), self.now)
        self.step()

    def end_killed(self, task):
        self.scheduler.ended(task, Outcome(Cause.CANCELLED, 143, 1.0), self.now)
        self.step()

    def give_back(self, task):
        self.scheduler.returned(task, self.now)
        self.step()

    def lose(self, id, crashed=True, replace=True):
        lost = self.scheduler.fleet.workers[id]
        self.scheduler.set_open(id, False)
        for task in list(lost.tasks):
            if task.started is None:
                self.scheduler.returned(task, self.now)
            else:
                self.scheduler.ended(task, Outcome(Cause.LOST, crashed=crashed), self.now)
        self.scheduler.remove_worker(id)
        self.add((lost.pool, lost.size)) if replace else self.step()

    def expire(self, id):
        """The worker's lifetime passes."""
        ending = self.scheduler.fleet.workers[id]
        self.now = ending.expires
        self.scheduler.set_open(id, False)
        for task in list(ending.tasks):
            self.scheduler.ended(task, Outcome(Cause.LOST, outlasted=self.now - task.started), self.now)
        self.scheduler.remove_worker(id)
        self.step()

    def time_out(self, task):
        self.now += task.given.time
        self.end(task, 140, run_time=task.given.time)

    def wait(self, seconds):
        self.now += seconds
        self.scheduler.tick(self.now)
        self.step()

    def step(self):
        self._obey()
        self.scheduler.place(self.now)
        self._obey()
        for host in self.scheduler.fleet.workers.values():
            for task in list(host.tasks)[: host.running]:
                if task.started is None:
                    self.scheduler.started(task, self.now)

    def _obey(self):
        while instructions := self.scheduler.instructions():
            for instruction in instructions:
                match instruction:
                    case Assign(entry):
                        self.assigned.append(entry)
                    case Unblock(entry):
                        self.scheduler.release([entry], self.now)
                    case Finish(entry, status, reason):
                        assert entry not in self.ends, "a task ends once"
                        self.ends[entry] = status, reason
                    case Kill(entry):
                        self.killed.append(entry)
                    case Recall(entry):
                        self.recalled.append(entry)

    @property
    def running(self):
        return [task for task in self.scheduler.tasks.values() if task.started is not None]

    @property
    def demand(self):
        return sum(demand.count for _, demand in self.scheduler.placement.demand())

    def status(self, task):
        return self.ends[task][0]

    def reason(self, task):
        return self.ends[task][1]
