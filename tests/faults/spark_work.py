"""Spark applications that come and go, and the part of Spark that gives them executors and runs tasks."""

from dataclasses import dataclass, field
from itertools import count
from math import ceil

BACKLOG_SECONDS = 6
"""For a job that begins in the middle of a tick. It then runs with no executor until the tick is over."""
EXECUTOR_IDLE_SECONDS = 2
"""Dynamic allocation's timeout. Short, so that workers fall idle while the faults last."""


@dataclass(frozen=True)
class Job:
    tasks: int
    task_seconds: float
    pause: float
    """After it, before the next job or the application's end."""


@dataclass(eq=False)
class Program:
    """What a user has submitted. If it dies with its master or its driver, it is submitted again."""

    name: str
    allocation: str
    executor_cores: int
    jobs: list
    lead: float = 0
    """Seconds from its start to its first job."""
    shuffles: bool = False
    leaves_closed_workers: bool = False
    in_cluster_mode: bool = False
    driver: object = None
    app: object = None
    tasks_left: int = 0
    """Of the job in hand, running or not."""
    pause: object = None
    """Stands for the pause that it is in, if it is between two jobs."""
    asks_from: float = 0
    """Dynamic allocation waits for its backlog to last."""


@dataclass(eq=False)
class Stay:
    """An executor's, on its worker."""

    program: Program
    landed: float
    idle_since: float
    task_starts: list = field(default_factory=list)


class SparkWork:
    def __init__(self, world, master, within):
        self._world, self._master = world, master
        self.programs, self.stays, self._drivers_landed = [], {}, {}
        self._numbers, self._unfinished = count(1), 0
        random = world.random
        for number in range(random.randint(2, 4)):
            # One driver at most: several could take every core, and wait for executors for ever.
            in_cluster_mode = number == 0 and random.random() < 0.3
            self._expect(random.uniform(0, within) * bool(number), in_cluster_mode=in_cluster_mode)
        if "slow plan" in world.faults:
            # Its worker falls idle with shuffle output on it, which its next job reads.
            self._unfinished += 1
            jobs = [Job(2, 0.5, 60), Job(1, 1, 0)]
            world.after(within, self._submit, Program(self._new_name(), "dynamic", 1, jobs, shuffles=True))

    def is_over(self):
        return not self._unfinished

    def barge_in(self):
        """An application that takes executors and starts its tasks this instant."""
        self._unfinished += 1
        self._submit(Program(self._new_name(), "greedy", 1, [Job(6, self._world.random.choice((0.3, 3)), 0)]))

    def end_pauses(self):
        for program in [program for program in self.programs if program.pause]:
            program.jobs = program.jobs or [Job(1, 1, 0)]
            program.asks_from = self._world.now + BACKLOG_SECONDS
            self._world.after(BACKLOG_SECONDS, self.schedule)
            self._go_on(program, program.pause)

    def readers_of(self, worker):
        """The applications whose running jobs read shuffle output that is on the worker."""
        writers = {each.app for each in worker.executors + worker.finished if each.shuffle_bytes}
        return {program.app for program in self.programs if program.tasks_left and program.app in writers}

    def landings_on(self, worker):
        """When each of its executors and drivers came."""
        return [self.stays[each].landed for each in worker.executors] + self.drivers_on(worker)

    def drivers_on(self, worker):
        return [landed for driver, landed in self._drivers_landed.items() if driver.worker is worker]

    def task_starts_on(self, worker):
        return [start for each in worker.executors for start in self.stays[each].task_starts]

    def evict(self, worker):
        for executor in list(worker.executors):
            self._end_executor(executor)
        for program in list(self.programs):
            if program.driver and program.driver.worker is worker:
                self._start_again(program)

    def start_all_again(self):
        for program in list(self.programs):
            self._start_again(program)

    def schedule(self):
        """Executors go on with their tasks while no master is in charge, but nothing is granted."""
        for program in self.programs:
            if program.app:
                program.app.tasks = program.tasks_left
                if program.allocation == "dynamic" and self._world.now >= program.asks_from:
                    program.app.max_executors = ceil(program.tasks_left / program.executor_cores)
            if self._master.status == "ALIVE":
                self._grant(program)
        for executor in list(self.stays):
            self._employ(executor)

    def _expect(self, seconds, *, in_cluster_mode):
        random = self._world.random
        self._unfinished += 1
        jobs = [
            Job(
                random.randint(1, 5),
                random.choice((0.5, 1, 4)),
                random.choice((0.1, 1, 8, 30)) * random.random(),
            )
            for _ in range(random.randint(1, 3))
        ]
        program = Program(
            name=self._new_name(),
            allocation=random.choice(("capped", "dynamic", "dynamic", "greedy")),
            executor_cores=random.choice((1, 2)),
            jobs=jobs,
            lead=random.random(),
            shuffles=random.random() < 0.5,
            leaves_closed_workers=random.random() < 0.5,
            in_cluster_mode=in_cluster_mode,
        )
        self._world.after(seconds, self._submit, program)

    def _new_name(self):
        return f"program-{next(self._numbers)}"

    def _submit(self, program):
        if self._master.status != "ALIVE":
            self._world.after(1, self._submit, program)
            return
        self._world.tell("submitting", program)
        self.programs.append(program)
        if program.in_cluster_mode:
            program.driver = self._master.add_driver()
        else:
            self._register(program)
        self.schedule()

    def _register(self, program):
        program.app = self._master.add_application(
            program.name,
            max_cores=2 * program.executor_cores if program.allocation == "capped" else None,
            max_executors=0 if program.allocation == "dynamic" else None,
            executor_cores=program.executor_cores,
            started=round(1000 * self._world.now),
            conf={"spark.shuffle.service.enabled": "true"},
        )
        self._pause(program, program.lead)

    def _pause(self, program, seconds):
        program.pause = object()
        self._world.after(seconds, self._go_on, program, program.pause)

    def _go_on(self, program, pause):
        if program.pause is not pause:
            return
        program.pause, app = None, program.app
        if program.jobs:
            program.tasks_left, app.stages_in_job = program.jobs[0].tasks, 1 + program.shuffles
        else:
            self._world.tell(program.name, "ends")
            self._withdraw(program)
            self._unfinished -= 1
        self.schedule()

    def _start_again(self, program):
        self._withdraw(program)
        self._world.after(self._world.random.uniform(0, 5), self._submit, program)

    def _withdraw(self, program):
        for executor in self._executors_of(program):
            self._end_executor(executor)
        if program.app:
            self._master.end_application(program.app)
        if program.driver:
            self._master.end_driver(program.driver)
            self._drivers_landed.pop(program.driver, None)
        program.app, program.driver, program.pause, program.tasks_left = None, None, None, 0
        self.programs.remove(program)

    def _grant(self, program):
        if program.driver and not program.driver.worker and (worker := self._emptiest(1)):
            self._master.run_driver(program.driver, worker)
            self._drivers_landed[program.driver] = self._world.now
            self._register(program)
        while (
            program.app and self._wants_more(program) and (worker := self._emptiest(program.executor_cores))
        ):
            self._world.tell(worker.job, "gets an executor of", program.name)
            executor = self._master.run_executor(program.app, worker)
            self.stays[executor] = Stay(program, self._world.now, self._world.now)
            self._world.after(EXECUTOR_IDLE_SECONDS, self._end_if_idle, executor, self._world.now)

    def _wants_more(self, program):
        granted = sum(each.worker.state == "ALIVE" for each in self._executors_of(program))
        if program.allocation == "capped":
            return granted * program.executor_cores < program.app.max_cores
        return program.allocation == "greedy" or granted < program.app.max_executors

    def _emptiest(self, cores):
        roomy = [w for w in self._master.workers if w.state == "ALIVE" and w.cores - w.cores_used >= cores]
        return min(roomy, key=lambda worker: worker.cores_used, default=None)

    def _employ(self, executor):
        stay, program = self.stays[executor], self.stays[executor].program
        if executor.worker.state != "ALIVE":
            if program.leaves_closed_workers and not stay.task_starts:
                self._end_executor(executor)
            return
        waiting = program.tasks_left - sum(each.running_tasks for each in self._executors_of(program))
        for _ in range(min(waiting, executor.cores - executor.running_tasks)):
            self._world.tell(executor.worker.job, "starts a task of", program.name)
            executor.running_tasks += 1
            stay.task_starts.append(self._world.now)
            self._world.after(program.jobs[0].task_seconds, self._end_task, executor)

    def _end_task(self, executor):
        if (stay := self.stays.get(executor)) is None:
            return
        world, program = self._world, stay.program
        executor.finish_task(world.now - stay.task_starts.pop(0), shuffle_bytes=int(program.shuffles))
        executor.running_tasks -= 1
        program.tasks_left -= 1
        stay.idle_since = world.now
        world.after(EXECUTOR_IDLE_SECONDS, self._end_if_idle, executor, world.now)
        if not program.tasks_left:
            program.app.stages_in_job = 0
            self._pause(program, program.jobs.pop(0).pause)
        self.schedule()

    def _end_if_idle(self, executor, since):
        stay = self.stays.get(executor)
        if (
            stay
            and stay.program.allocation == "dynamic"
            and not stay.task_starts
            and stay.idle_since == since
        ):
            self._end_executor(executor)
            self.schedule()

    def _end_executor(self, executor):
        """Its tasks wait again."""
        self._world.tell(executor.worker.job, "loses an executor of", executor.app.name)
        executor.running_tasks = 0
        del self.stays[executor]
        self._master.end_executor(executor)

    def _executors_of(self, program):
        return [executor for executor, stay in self.stays.items() if stay.program is program]
