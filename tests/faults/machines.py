"""Jobs that run the real agent's state machine, their tasks' processes, and the network to the controller."""

from dataclasses import dataclass
from math import inf

from msgspec.structs import replace

from slotwise.agent.files import AttemptFiles
from slotwise.agent.state import Agent, Departure
from slotwise.model.messages import PROTOCOL, Assignment, Hello, Result, Saving
from slotwise.model.tasks import Cause
from tests.faults.world import WallClock, require

LATENCY = 0.005
PATIENCE = 4
"""Seconds after which an agent gives up a connection that does not answer."""


@dataclass(eq=False)
class Process:
    assignment: Assignment
    machine: "Machine"
    began: float
    memory: int
    """What it may use now."""
    used: int = 0
    cause: Cause | None = None
    files: AttemptFiles | None = None


class Connection:
    """The controller's `Link`. Either end may learn late, or never, that the other has closed."""

    def __init__(self, machine):
        self.machine, self.site, self.world = machine, machine.site, machine.world
        self.controller, self.session = self.site.controller, None
        self.closed = self.greeted = False
        self.site.connections.append(self)

    def send(self, orders):
        if not (self.closed or self.world.dying):
            self.carry(self.machine.hear, self, orders)

    def close(self):
        self.closed = True
        self.world.after(2 * LATENCY, self.machine.hang_up, self)

    def carry(self, deliver, *message):
        world = self.world
        if world.has(self.machine) or world.strikes("lost message"):
            return
        for _ in range(1 + world.strikes("repeated message")):
            delay = world.random.choice((0.3, 3, 30)) if world.strikes("delayed message") else 0
            world.after(LATENCY + delay * world.random.random(), deliver, *message)


class Machine:
    """One job: its agent, the agent's `Runner`, and its keeper. While `world.has(machine)` it is cut off."""

    def __init__(self, site, pool, job, *, may_hang=True):
        self.site, self.world, self.job = site, site.world, job
        self.size, self.clock = site.settings.pools[pool].size, WallClock(self.world)
        hello = Hello(PROTOCOL, "", identity=job, pool=pool, job=job, host=job, size=self.size, clock=0)
        self.agent = Agent(self.clock, self, hello)
        self.worker = self.exit_status = self.connection = None
        self.processes = {}
        self._thaw = self._lease_end = 0
        self._dial_at = self._wake_at = self._answer_due = inf
        if not (may_hang and self.world.strikes("job that brings up no worker")):
            self._dial_at = self.world.now + self.world.random.uniform(0.2, 4)
        site.machines.append(self)
        self.world.after(0, self._turn)

    is_short = False

    def start(self, assignment):
        files = assignment.files and AttemptFiles(assignment, assignment.files, self._is_leased)
        if files:
            require(files.prepare() is None, "sound files keep no task from starting")
            assignment = files.assignment
            if files.mark:
                self.agent.saving(Saving(assignment.key, files.mark))
        process = self.processes[assignment.key] = Process(
            assignment, self, self.world.now, assignment.given.memory, files=files
        )
        self._require_room()
        self.site.work.started(process)

    def allow(self, key, memory):
        self.processes[key].memory = memory
        self._require_room()

    def use(self, process, memory):
        """The process takes this much, and the agent sees it."""
        if process.assignment.key in self.processes:
            process.used = memory
            self._turn(self._look)

    def stop(self, key, cause, evidence, grace):
        if process := self.processes.get(key):
            is_within = cause is Cause.MEMORY and process.used <= process.assignment.given.memory
            require(not is_within, "a task within its reservation is never stopped for memory", evidence)
            process.cause = process.cause or cause
            self.world.after(grace * self.world.random.random(), self.end, process, 137)

    def guard(self, until):
        self._lease_end = until

    def end(self, process, status):
        if self.processes.pop(process.assignment.key, None):
            self.site.work.ended(process, status)
            result = Result(
                process.assignment.key, status, self.world.now - process.began, cause=process.cause
            )
            self.world.after(0, self._turn, self._finish, process, result)

    def die(self, status=137):
        if self.exit_status is None:
            self.world.tell(self.job, "exits with", status)
            self.exit_status = status
            for process in list(self.processes.values()):
                self.end(process, 137)
            self._drop()

    def require_idle(self):
        running = [process.assignment.task for process in self.processes.values()]
        require(not running, "scaling never stops a busy worker", f"{self.job} runs {running}")

    def stop_is_sent(self):
        """An agent is closed by then, so it is held to idleness later, when the stop arrives."""

    def terminate(self):
        self._turn(self.agent.stop)

    def freeze(self, seconds):
        self._thaw = self.world.now + seconds
        self.world.after(max(0, self._lease_end - self.world.now), self._keep)

    def hear(self, connection, orders):
        self._turn(self._obey, connection, orders)

    def greet(self, connection, greeting):
        self._turn(self._greeted, connection, greeting)

    def hang_up(self, connection):
        if not self.world.has(self):
            self._turn(lambda: connection is self.connection and self._drop())

    def _finish(self, process, result):
        if process.files:
            if process.assignment.is_restartable and result.cause is None and not self._is_leased():
                # As in `FileRunner`: it may only have saved its progress.
                result = replace(result, cause=Cause.LOST)
                self.site.work.disowned(process)
            result = process.files.finish(result)
            self.site.work.paths.finished(process, result)
        self.agent.ended(result)

    def _is_leased(self):
        return self.world.now < self._lease_end

    def _look(self):
        if used := {key: each.used for key, each in self.processes.items() if each.cause is None}:
            self.agent.outgrew(used)

    def _require_room(self):
        processes = self.processes.values()
        require(
            sum(each.assignment.given.millicpus for each in processes) <= self.size.millicpus
            and sum(each.memory for each in processes if each.cause is not Cause.MEMORY) <= self.size.memory,
            "no worker is overcommitted",
            [(each.assignment.given.millicpus, each.memory) for each in processes],
        )

    def _keep(self):
        if self.world.now >= self._lease_end - 1e-9:
            for process in list(self.processes.values()):
                self.end(process, 137)

    def _obey(self, connection, orders):
        if connection is self.connection and connection.greeted:
            self.world.tell(self.job, "hears", orders)
            self._answer_due = inf
            self.agent.obey(orders)

    def _greeted(self, connection, greeting):
        if connection is not self.connection:
            return
        if greeting.refusal:
            self.require_idle()
            self.die(3)
        else:
            connection.greeted, self._answer_due, self.worker = True, inf, greeting.worker
            self.agent.welcomed(greeting)

    def _turn(self, stimulus=None, *arguments):
        world, agent = self.world, self.agent
        if self.exit_status is not None:
            return
        if world.now < self._thaw:
            world.after(self._thaw - world.now, self._turn, stimulus, *arguments)
            return
        if stimulus:
            stimulus(*arguments)
        if self.exit_status is None:
            agent.advance()
        if agent.departure is Departure.DISMISSED:
            self.require_idle()
        if agent.departure:
            self.die(3 if agent.departure is Departure.ABANDONED else 0)
        if self.exit_status is None:
            self._talk()
            self._set_alarm(min(agent.next_wake(), self._dial_at, self._answer_due))

    def _talk(self):
        world, site = self.world, self.site
        if world.now >= self._answer_due:
            self._drop()
        elif world.now >= self._dial_at and (site.controller is None or world.has(self)):
            self._dial_at = world.now + world.random.uniform(0.5, 2)
        elif world.now >= self._dial_at:
            self.connection, self._dial_at, self._answer_due = Connection(self), inf, world.now + PATIENCE
            world.after(LATENCY, site.greet, self.connection, self.agent.hello())
        elif report := self.agent.report():
            world.tell(self.job, "reports", report)
            self._answer_due = min(self._answer_due, world.now + PATIENCE)
            self.connection.carry(site.receive, self.connection, report)

    def _drop(self):
        if self.connection and not self.world.has(self):
            self.world.after(2 * LATENCY, self.site.disconnected, self.connection)
        self.connection, self._answer_due, self._dial_at = None, inf, self.world.now + 0.1
        self.agent.disconnected()

    def _set_alarm(self, when):
        if when < self._wake_at:
            self._wake_at = when
            self.world.after(max(0, when - self.world.now) + 1e-6, self._ring, when)

    def _ring(self, when):
        if when == self._wake_at:
            self._wake_at = inf
            self._turn()
