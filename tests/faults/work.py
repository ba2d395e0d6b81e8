"""Users who submit, cancel and reorder tasks, what those tasks really do, and what was promised of them."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from slotwise.controller import operator
from slotwise.model.calls import RESULT_STREAM
from slotwise.model.errors import InputError
from slotwise.model.files import Claim
from slotwise.model.resources import CPU
from slotwise.model.tasks import Call, Command, Growth, Request, Retries, Submission, TaskSpec
from slotwise.model.units import GB
from slotwise.records.why import explain
from slotwise.store.batches import Origin
from slotwise.store.calls import read_input, read_result
from slotwise.store.database import Store, StoreError
from slotwise.store.selection import Selection
from slotwise.workloads.tasks import Sizes
from tests.faults.paths import SHARED, Paths
from tests.faults.world import require

_SMALL = Growth((GB // 2,))
REQUESTS = {
    request.kind: request
    for request in (
        Request("short", memory=_SMALL),
        Request("plain", memory=_SMALL),
        Request("wide", Growth((2 * CPU,)), _SMALL),
        Request("hungry", memory=Growth((GB // 2, GB, 3 * GB))),
        Request("swelling", memory=Growth((GB,)), learn_memory=True),
        Request("large", memory=Growth((2 * GB,))),
        Request("flaky", memory=_SMALL, retries=Retries(3), retry_delay=3),
        Request("overloading", memory=_SMALL),
        Request("broken", memory=_SMALL),
        Request("supervisor", memory=_SMALL, supervisor=True),
        Request("writer", memory=_SMALL, retries=Retries(3)),
        Request("saver", memory=_SMALL, restartable=True),
        Request("call", memory=_SMALL),
    )
}
_FIRST_STATUS = {"flaky": 1, "writer": 1, "saver": 140, "overloading": 75}


@dataclass(eq=False)
class Task:
    name: str
    kind: str
    seconds: float
    appetite: float
    """If it swells, it takes a growing part of this much memory."""
    priority: int = 1
    after: list = field(default_factory=list)
    children: list = field(default_factory=list)
    output: str = ""
    id: int | None = None
    """Set once it has been accepted."""
    process: object = None
    runs: int = 0
    succeeded_on: object = None
    last_memory: int = 0
    may_be_cancelled: bool = False
    cancelled: bool = False

    def endings(self):
        endings = {"failed" if self.kind == "broken" else "succeeded"}
        if any(task.endings() != {"succeeded"} for task in self.after):
            endings.add("skipped")
        return endings | ({"cancelled"} if self.may_be_cancelled else set())


def _call(task, position):
    return Call(1, 2 + position, "python", "slotwise") if task.kind == "call" else None


class Work:
    def __init__(self, site, within, folder):
        self._site, self._world, self._disk = site, site.world, site.disk
        self._tasks, self.paths = {}, Paths(folder)
        self._calling, self._plans = False, 0
        random = self._world.random
        for number in range(random.randint(2, 4)):
            submit = partial(self._submit, self._draw_batch(f"b{number}"), Origin(f"b{number}"))
            self._plan(random.uniform(0, within) * bool(number), submit)
        for _ in range(random.randint(0, 3)):
            self._plan(random.uniform(0, within), random.choice((self._cancel, self._prioritise)))
        for _ in range(random.randint(0, 3)):
            self._plan(random.uniform(0, 1.4 * within), self._retry)

    def is_over(self):
        return not self._plans and not self._disk.one("SELECT 1 FROM tasks WHERE finished IS NULL")

    def started(self, process):
        assignment, disk = process.assignment, self._disk
        task = self._tasks[assignment.command.run]
        self._world.tell(process.machine.job, "starts", task.name, task.kind, assignment.task)
        require(task.process is None, "a task never runs twice at once", task.name)
        status = disk.one("SELECT status FROM tasks WHERE id = ? AND finished IS NOT NULL", assignment.task)
        require(not status, "a task whose end is recorded never runs again", f"{task.name} {status}")
        committed = disk.one("SELECT task FROM assignments WHERE key = ?", assignment.key)
        require(committed == assignment.task, "only a committed assignment starts", task.name)
        if task.succeeded_on:
            gone = disk.one("SELECT stopped FROM workers WHERE id = ?", task.succeeded_on.worker)
            require(gone, "a result is lost only with its worker", task.name)
        require(all(other.succeeded_on for other in task.after), "a task follows what it awaits", task.name)
        task.process, task.runs = process, task.runs + 1
        if task.output:
            self.paths.started(task)
        if call := assignment.command.call:
            stored = read_input(Store(disk), assignment.task, call)
            require(stored == b"callerfunction" + task.name.encode(), "a call gets its own arguments", stored)
            process.machine.agent.wrote(assignment.key, RESULT_STREAM, self._value(task, assignment.attempt))
        if task.children:
            origin = Origin(f"{task.name}.{task.runs}", task.name, assignment.task, assignment.attempt)
            self._plan(0.1, lambda: task.process is process and self._submit(task.children, origin))
            self._supervise(task, process)
        else:
            self._world.after(task.seconds, process.machine.end, process, self._status(task, assignment))
            if task.kind == "swelling":
                for part in (0.3, 0.6):
                    self._world.after(
                        part * task.seconds, process.machine.use, process, int(part * task.appetite)
                    )
            # One run that outlasts a lease is enough, and keeps a seed cheap.
            task.seconds = min(task.seconds, 3)

    def ended(self, process, status):
        task = self._tasks[process.assignment.command.run]
        task.process = None
        if task.output:
            self.paths.ended(task, process, status)
        # One that was told to stop has not succeeded, however it exits.
        if status == 0 and process.cause is None:
            task.succeeded_on, task.last_memory = process.machine, process.memory

    def disowned(self, process):
        """Its agent has not taken its exit for a success."""
        task = self._tasks[process.assignment.command.run]
        if task.succeeded_on is process.machine:
            task.succeeded_on = None

    def check_reasons(self):
        controller = self._site.controller
        if controller and not (self._calling or controller.store.problem):
            controller.tasks.flush()
            if controller.store.problem:
                return
            for task in explain(Store(self._disk), Selection(), 1000, controller.tasks.queries.why):
                require(
                    task["reason"] or task["status"] != "waiting", "every waiting task has a reason", task
                )
            status = operator.status(controller)
            explained = sum(group.count for group in status.waiting if group.reason)
            waiting = status.tasks["waiting"] + status.tasks["held"]
            require(explained == waiting, "every waiting task has a reason", status.waiting)

    def check_endings(self):
        rows = self._disk.execute("SELECT command ->> 'run', status, reason FROM tasks").fetchall()
        found = {name: (status, reason) for name, status, reason in rows}
        require(len(found) == len(rows), "a repeated submission adds nothing")
        for task in self._tasks.values():
            require(task.id is None or task.name in found, "an accepted task is never lost", task.name)
            require(task.process is None, "nothing runs once all has ended", task.name)
            if task.name in found:
                status, reason = found[task.name]
                require(status in task.endings(), "a task ends as it deserves", (task.name, status, reason))
                require(status != "succeeded" or task.succeeded_on, "a recorded success is real", task.name)
                memory = self._disk.one(
                    "SELECT memory FROM attempts WHERE task = ? AND cause IS NULL", task.id
                )
                require(
                    memory in (None, task.last_memory), "the controller knows what a task grew to", task.name
                )
                if task.kind == "call" and status == "succeeded":
                    attempts = self._disk.one("SELECT max(attempt) FROM attempts WHERE task = ?", task.id)
                    value = read_result(Store(self._disk), task.id)
                    require(
                        value == self._value(task, attempts), "a call's result is its last attempt's", value
                    )
                require(not task.cancelled or status == "cancelled", "a cancel holds", task.name)

        self.paths.check_endings([task for task in self._tasks.values() if task.output and task.id], found)

    def _value(self, task, attempt):
        return f"{task.name} attempt {attempt}".encode()

    def _draw_batch(self, name):
        random = self._world.random
        if random.random() < 0.25:
            return [self._task(f"{name}.{n}", "short") for n in range(random.randint(8, 20))]
        tasks = []
        for n in range(random.randint(2, 6)):
            task = self._task(
                f"{name}.{n}", random.choices(list(REQUESTS), (2, 6, 3, 3, 6, 2, 2, 0.3, 1, 1, 7, 3, 3))[0]
            )
            task.priority = random.choice((1, 1, 2, 5))
            task.after = [other for other in tasks if random.random() < 0.2]
            if task.kind == "writer" and (free := [n for n in SHARED if all(t.output != n for t in tasks)]):
                task.output = random.choice(free)
                rivals = [other for other in self._tasks.values() if other.output == task.output]
                for rival in rivals if rivals[1:] else ():
                    rival.may_be_cancelled = True
            if task.kind == "saver":
                task.output = task.name
            if task.kind == "supervisor":
                task.children = [self._task(f"{task.name}.{child}", "plain") for child in range(2)]
            tasks.append(task)
        return tasks

    def _task(self, name, kind):
        random = self._world.random
        seconds = 0.03 if kind == "short" else random.choice((0.5, 1, 3, 6, 30)) * random.uniform(0.5, 1)
        task = self._tasks[name] = Task(name, kind, seconds, random.uniform(0.5, 6) * GB)
        return task

    def _status(self, task, assignment):
        if task.kind == "hungry" and assignment.given.memory < 2 * GB:
            return 137
        if task.kind == "broken":
            return 1
        return _FIRST_STATUS.get(task.kind, 0) if task.runs == 1 else 0

    def _supervise(self, task, process):
        if all(self._disk.one("SELECT finished FROM tasks WHERE id = ?", each.id) for each in task.children):
            process.machine.end(process, 0)
        elif task.process is process:
            self._world.after(1, self._supervise, task, process)

    def _plan(self, seconds, call):
        self._plans += 1
        self._world.after(seconds, self._call, call)

    def _call(self, call):
        """One at a time, since on one thread a call cannot wait for another."""
        answered = False
        try:
            if self._site.controller and not self._calling:
                self._calling = True
                try:
                    call()
                    answered = True
                except StoreError:
                    pass
                finally:
                    self._calling = False
        finally:
            self._plans -= 1
            if not answered:
                self._plan(1, call)

    def _submit(self, tasks, origin):
        specs = [
            TaskSpec(
                REQUESTS[task.kind],
                Command(
                    task.name, str(self.paths.folder), outputs=self.paths.of(task), call=_call(task, gate)
                ),
                task.priority,
                member_of=(gate,),
                awaits=tuple(tasks.index(other) for other in task.after),
                claims=tuple(Claim(path, path) for path in self.paths.of(task)),
            )
            for gate, task in enumerate(tasks)
        ]
        pickles = [b"caller", b"function", *(task.name.encode() for task in tasks)]
        try:
            batch = self._site.controller.tasks.intake.submit(Submission(specs, pickles=pickles), origin)
        except InputError as error:
            require(False, "work that fits is accepted", error)
        for id, task in enumerate(tasks, self._disk.one("SELECT min(id) FROM tasks WHERE batch = ?", batch)):
            task.id = id

    def _some(self):
        accepted = [task for task in self._tasks.values() if task.id]
        return [task for task in accepted if self._world.random.random() < 0.25]

    def _cancel(self):
        tasks = self._some()
        for task in tasks:
            for each in (task, *task.children):
                each.may_be_cancelled = True
        self._world.tell("cancelling", [task.id for task in tasks])
        self._site.controller.tasks.intake.cancel([task.id for task in tasks], "a user asked for it")
        for task in tasks:
            # One that a worker holds may yet win the race.
            task.cancelled |= not self._disk.one(
                "SELECT finished IS NOT NULL AND status != 'cancelled'"
                " OR id IN (SELECT task FROM assignments) FROM tasks WHERE id = ?",
                task.id,
            )

    def _retry(self):
        tasks = [task for task in self._tasks.values() if task.id and self._world.random.random() < 0.7]
        for task in tasks:
            for each in (task, *task.children):
                each.cancelled = False
        self._world.tell("retrying", [task.id for task in tasks])
        with suppress(InputError):
            selection = Selection([str(task.id) for task in tasks] or ["0"])
            # One that was cancelled while it was held comes back held.
            self._plan(10, lambda: self._site.controller.tasks.intake.prioritise(self._held(), 2))
            self._site.controller.tasks.intake.retry(Store(self._disk), selection, Sizes())

    def _held(self):
        return [id for (id,) in self._disk.execute("SELECT id FROM tasks WHERE status = 'held'").fetchall()]

    def _prioritise(self):
        ids, priority = [task.id for task in self._some()], self._world.random.choice((0, 3))
        self._plan(10, lambda: self._site.controller.tasks.intake.prioritise(ids, 2))
        self._site.controller.tasks.intake.prioritise(ids, priority)
