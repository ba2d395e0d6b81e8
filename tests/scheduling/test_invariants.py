"""Any order of events keeps the scheduler's promises."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.scheduling.cluster import Cluster, worker

WORKERS = [worker(4, "8GB", "small"), worker(4, "8GB", "small"), worker(8, "32GB", "large", gpus=2)]

tasks = st.fixed_dictionaries(
    {},
    optional={
        "cpus": st.sampled_from([0.5, 1, 3, 8, [1, 4]]),
        "memory": st.sampled_from(["1GB", "6GB", "auto", ["2GB", "7GB", "30GB"]]),
        "time": st.sampled_from(["1m", ["10m", "1h"]]),
        "gpus": st.integers(0, 2),
        "priority": st.integers(0, 3),
        "retries": st.integers(0, 2),
        "retry_delay": st.just("20s"),
        "supervisor": st.booleans(),
        "allow_failed": st.booleans(),
    },
)


class Scheduling(RuleBasedStateMachine):
    @initialize(limit=st.sampled_from([None, 1, 5]))
    def start(self, limit):
        self.cluster = Cluster(*WORKERS, max_running=limit, max_lost=2)
        self.scheduler, self.limit = self.cluster.scheduler, limit
        self.accepted, self.before, self.closed = [], {}, set()
        self.checked = 0

    @rule(first=tasks, then=tasks, count=st.sampled_from([1, 2, 12]), data=st.data())
    def submit(self, first, then, count, data):
        parent = data.draw(
            st.sampled_from([None, *(t for t in self.cluster.running if t.request.supervisor)])
        )
        *group, last = self.cluster.submit_all(
            *[first | {"name": "first"}] * count, then | {"after": ["first"]}, parent=parent
        )
        self.accepted += [*group, last]
        self.before[last] = group

    @precondition(lambda self: self.cluster.running)
    @rule(
        status=st.sampled_from([0, 0, 0, 1, 75, 137, 140]),
        run_time=st.sampled_from([0.001, 30]),
        data=st.data(),
    )
    def end(self, status, run_time, data):
        self.cluster.end(data.draw(st.sampled_from(self.cluster.running)), status, run_time, 2**30)

    @rule()
    def agents_obey(self):
        recalled, self.cluster.recalled = self.cluster.recalled, []
        killed, self.cluster.killed = self.cluster.killed, []
        for task in recalled + killed:
            if task.worker and task.started is None:
                self.cluster.give_back(task)
            elif task.worker and task in killed and (task.cancelled or task.evicted):
                self.cluster.end_killed(task)

    @precondition(lambda self: self.scheduler.tasks)
    @rule(priority=st.none() | st.integers(0, 4), data=st.data())
    def cancel_or_prioritise(self, priority, data):
        task = data.draw(st.sampled_from(list(self.scheduler.tasks.values())))
        if priority is None:
            self.scheduler.cancel(task, "asked")
        elif task.started is None:
            self.scheduler.prioritise(task, priority, self.cluster.now)
        self.cluster.step()

    @rule(how=st.sampled_from(["crash", "preempt", "close"]), data=st.data())
    def disturb_a_worker(self, how, data):
        id = data.draw(st.sampled_from(sorted(self.scheduler.fleet.workers)))
        if how == "close":
            self.scheduler.set_open(id, False)
            self.closed.add(id)
        else:
            self.cluster.lose(id, crashed=how == "crash")

    @rule(seconds=st.sampled_from([1, 70]), growing=st.sets(st.sampled_from(["small", "large"])))
    def tick(self, seconds, growing):
        self.scheduler.expect_workers(frozenset(growing))
        self.cluster.wait(seconds)

    @invariant()
    def no_worker_is_overcommitted(self):
        for host in self.scheduler.fleet.workers.values():
            given = [task.given for task in host.tasks if task.started is not None]
            assert sum(each.millicpus for each in given) <= host.size.millicpus
            assert sum(each.memory or 0 for each in given) <= host.size.memory
            assert sum(each.gpus for each in given) <= host.size.gpus

    @invariant()
    def every_accepted_task_is_in_exactly_one_place(self):
        hosts = self.scheduler.fleet.workers.values()
        delayed = {id for _, id in self.scheduler.delayed}
        for task in self.accepted:
            places = [task in self.cluster.ends, bool(self.scheduler.queues.of(task))]
            places += [task in host.tasks for host in hosts]
            assert sum(places) == 1 or (
                sum(places) == 0 and (task.blockers or task.priority < 1 or task.id in delayed)
            )

    @invariant()
    def new_assignments_respect_closing_holding_and_dependencies(self):
        for task in self.cluster.assigned[self.checked :]:
            assert task.worker not in self.closed
            assert task.priority >= 1
            for earlier in self.before.get(task, ()):
                assert self.cluster.status(earlier) == "succeeded" or task.request.allow_failed
        self.checked = len(self.cluster.assigned)

    @invariant()
    def the_limit_binds_ordinary_tasks(self):
        assert self.scheduler.fleet.running == len(self.cluster.running)
        assert (
            self.limit is None
            or sum(not task.request.supervisor for task in self.cluster.running) <= self.limit
        )

    @invariant()
    def a_second_full_look_would_start_nothing_more(self):
        """Looking only where something changed must miss no task."""
        self.cluster.step()
        started = len(self.cluster.assigned)
        self.scheduler.queues.try_all_again()
        self.cluster.step()
        assert len(self.cluster.assigned) == started

    def teardown(self):
        """Nothing starves: once the workers are well and tasks succeed, everything ends."""
        if not hasattr(self, "cluster"):
            return
        for id in self.closed & self.scheduler.fleet.workers.keys():
            self.cluster.lose(id, crashed=False)
        for task in list(self.scheduler.tasks.values()):
            if task.started is None:
                self.scheduler.prioritise(task, 1, self.cluster.now)
        self.cluster.wait(100)
        while self.cluster.running:
            self.cluster.end(self.cluster.running[0])
        assert set(self.cluster.ends) == set(self.accepted)


TestScheduling = Scheduling.TestCase
TestScheduling.settings = settings(max_examples=150, stateful_step_count=40)
