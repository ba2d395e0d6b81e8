"""A YTsaurus scheduler of vanilla operations, with no sockets or processes of its own.

It moves on `tick()`, by the clock it is given. What a job does is up to the runner.
"""

import copy
import itertools
import threading
from collections import Counter, deque
from dataclasses import dataclass, field

FINAL = ("completed", "aborted", "failed")
TOO_SMALL = (
    "Operation has an ancestor whose specified resource limits are too small to satisfy "
    "operation's minimum allocation resource demand"
)


class YtError(Exception):
    def __init__(self, code, message, status=400):
        super().__init__(message)
        self.code, self.message, self.status = code, message, status

    def document(self):
        """As in a real reply, the code that matters is not the outer one."""
        inner = {"code": self.code, "message": self.message, "attributes": {}}
        return {"code": 1, "message": "Request failed", "attributes": {}, "inner_errors": [inner]}


class IdleRunner:
    """Jobs that do nothing until they are stopped, or given an exit status in `statuses`."""

    def __init__(self):
        self.statuses = {}

    def start(self, job):
        """`job` has `id`, `command` and `environment`."""

    def poll(self, job):
        return self.statuses.get(job.id)

    def stop(self, job):
        """Called once, however the job ends. Nothing of it may run afterwards."""


@dataclass
class Job:
    id: str
    operation: "Operation" = field(repr=False)
    task: str
    cookie: int
    tree: str
    command: str
    environment: dict = field(repr=False)
    state: str = "running"
    abort_reason: str | None = None
    error: dict | None = None
    gone_at: float | None = None
    """An aborted job is still counted until then."""


@dataclass
class Operation:
    id: str
    spec: dict
    vault: dict = field(repr=False)
    limits: dict
    """Each pool tree's `resource_limits`."""
    type: str = "vanilla"
    state: str = "running"
    suspended: bool = False
    schedules_until: float = 0
    """A suspended operation is still given jobs until then."""
    alerts: dict = field(default_factory=dict)
    patched_counts: dict = field(default_factory=dict)
    error: dict | None = None
    running: dict = field(default_factory=dict)
    """Jobs by id, oldest first."""
    ended: Counter = field(default_factory=Counter)
    spent: Counter = field(default_factory=Counter)
    history: deque = field(default_factory=deque, repr=False)
    over_limit_since: dict = field(default_factory=dict)
    stuck_since: float | None = None
    annotations: dict = field(default_factory=dict)

    @property
    def user_slots(self):
        """In its first tree."""
        return next(iter(self.limits.values())).get("user_slots")

    def job_count(self, task):
        return self.patched_counts.get(task, self.spec["tasks"][task]["job_count"])

    def pending(self, task):
        return (
            self.job_count(task) - self.spent[task] - sum(job.task == task for job in self.running.values())
        )

    def has_option(self, name):
        return any(spec.get(name) not in (None, False) for spec in (self.spec, *self.spec["tasks"].values()))

    def counters(self):
        tasks = self.spec["tasks"]
        return {
            "total": sum(map(self.job_count, tasks)),
            "running": len(self.running),
            "pending": sum(max(0, self.pending(task)) for task in tasks),
            **{state: self.ended[state] for state in FINAL},
        }


@dataclass
class Cluster:
    clock: object
    runner: object = field(default_factory=IdleRunner)
    preempts: bool = True
    """Whether jobs above a lowered limit are preempted, or spared as on older servers."""
    archive: bool = True
    """Without one, a job is forgotten as it ends."""
    archive_error: "YtError | None" = None
    """While the archive is sick: what every read of it fails with."""
    stuck_deadline: float = 300
    """An operation whose limits let no job start is failed after this long."""
    recent: bool = True
    """Older servers drop a suspension's reason and cannot patch a spec."""
    counter_lag: float = 6
    abort_delay: float = 2
    preemption_delay: float = 0
    capacity: float = float("inf")
    """Room for this many jobs in all."""
    tree: str = "default"
    offloads_to: tuple = ()
    """Trees that the scheduler's pool adds to each operation. Only a recent server lets a spec opt out."""
    suspension_delay: float = 0
    """Older servers notice a suspension at their next fair-share update."""
    connected: bool = True
    """While the scheduler reconnects to its master, it knows no alias and takes no command."""

    def __post_init__(self):
        self.operations, self.jobs, self.aliases = {}, {}, {}
        self.cypress = {}
        """Leaves by path; a map node with no children is None."""
        self.lock = threading.RLock()
        self._serial = itertools.count(1)

    def start_operation(self, spec):
        with self.lock:
            spec = copy.deepcopy(spec)
            rival = self.aliases.get(spec.get("alias"))
            if rival and rival.state not in FINAL:
                raise YtError(1, "Operation alias is already used by an operation")
            added = () if self.recent and spec.get("allow_offloading") is False else self.offloads_to
            trees = (*spec.get("pool_trees", [self.tree]), *added)
            limits = {tree: dict(spec.get("resource_limits", {})) for tree in trees}
            operation = Operation(self._new_id("3e8"), spec, spec.pop("secure_vault", {}), limits)
            self.operations[operation.id] = operation
            if "alias" in spec:
                self.aliases[spec["alias"]] = operation
            self.tick()
            return operation

    def start_workers(self, command="sleep 600", *, job_count=8, slots=None, task=None, **spec):
        """An operation like SPYT's for its workers, launched as the manual says. None drops a default."""
        workers = {"command": command, "job_count": job_count, "restart_completed_jobs": True, **(task or {})}
        limits = {} if slots is None else {"resource_limits": {"user_slots": slots}}
        defaults = {
            "alias": "*spark_workers",
            "max_failed_job_count": 10_000,
            "enable_limiting_ancestor_check": False,
            "tasks": {"workers": workers},
        }
        spec = defaults | limits | spec
        return self.start_operation({key: value for key, value in spec.items() if value is not None})

    def publish(self, base, *, master=None, children=(), webui=None, conf=None):
        """Write a SPYT discovery folder, wiping it first as a starting master does."""
        root = f"{base}/discovery"
        with self.lock:
            nodes = {path: value for path, value in self.cypress.items() if not path.startswith(f"{root}/")}
            nodes[f"{root}/conf"] = {"spark_conf": conf or {}}
            nodes |= {f"{root}/children_operations/{child.id}": None for child in children}
            if master:
                nodes[f"{root}/operation/{master.id}"] = None
            if webui:
                nodes[f"{root}/webui/{webui}"] = None
            self.cypress = nodes

    def announce(self, base, operation):
        """Add an operation to a discovery folder, as each of its workers does once it has started."""
        self.cypress[f"{base}/discovery/children_operations/{operation.id}"] = None

    def suspend(self, operation, reason=None):
        with self.lock:
            if not operation.suspended:
                operation.schedules_until = self.clock.monotonic() + self.suspension_delay
            operation.suspended = True
            if reason and self.recent:
                operation.alerts["operation_suspended"] = {
                    "code": 1,
                    "message": "Operation suspended by user request",
                    "attributes": {"reason": reason},
                }

    def resume(self, operation):
        with self.lock:
            operation.suspended = False
            operation.alerts.pop("operation_suspended", None)

    def abort_job(self, job, reason="user_request"):
        with self.lock:
            if job.gone_at is None:
                job.abort_reason, job.gone_at = reason, self.clock.monotonic() + self.abort_delay

    def fail_job(self, job, code, message):
        with self.lock:
            job.error = YtError(code, message).document()
            self._end_job(job, "failed")

    def finish(self, operation, state, error=None):
        with self.lock:
            operation.state, operation.error = state, error and error.document()
            for job in list(operation.running.values()):
                self._end_job(job, "aborted")

    def preempted(self):
        with self.lock:
            return [job.id for job in self.jobs.values() if job.abort_reason == "preemption"]

    def lagging_counters(self, operation):
        """None while nothing old enough has been counted."""
        at, counters = operation.history[0]
        return counters if at <= self.clock.monotonic() - self.counter_lag else None

    def tick(self):
        with self.lock:
            for operation in list(self.operations.values()):
                if operation.state == "running":
                    self._reap(operation)
                if operation.state == "running":
                    for tree, limits in operation.limits.items():
                        self._schedule(operation, tree, limits.get("user_slots", float("inf")))
                    self._fail_if_stuck(operation)
                self._count(operation)

    def _fail_if_stuck(self, operation):
        now, is_checked = self.clock.monotonic(), operation.spec.get("enable_limiting_ancestor_check", True)
        if not is_checked or any(limits.get("user_slots") != 0 for limits in operation.limits.values()):
            operation.stuck_since = None
        elif operation.stuck_since is None:
            operation.stuck_since = now
        elif now - operation.stuck_since >= self.stuck_deadline:
            self.finish(operation, "failed", YtError(1, TOO_SMALL))

    def _reap(self, operation):
        for job in list(operation.running.values()):
            if job.state != "running":
                continue
            if job.gone_at is not None:
                if job.gone_at <= self.clock.monotonic():
                    self._end_job(job, "aborted")
            elif (status := self.runner.poll(job)) == 0:
                self._end_job(job, "completed")
            elif status is not None:
                self.fail_job(job, 10_000, f"Process exited with code {status}")

    def _end_job(self, job, state):
        operation = job.operation
        self.runner.stop(job)
        job.state = state
        del operation.running[job.id]
        operation.ended[state] += 1
        if operation.state in FINAL:
            return
        if state == "completed":
            if not operation.spec["tasks"][job.task].get("restart_completed_jobs"):
                operation.spent[job.task] += 1
            if operation.spent.total() == operation.counters()["total"]:
                self.finish(operation, "completed")
        elif operation.has_option("fail_on_job_restart"):
            self.finish(operation, "failed", YtError(210, "Job restart is not allowed"))
        elif operation.ended["failed"] >= operation.spec.get("max_failed_job_count", 10):
            self.finish(operation, "failed", YtError(215, "Failed jobs limit exceeded"))
        elif operation.has_option("gang_options") and job.abort_reason != "incarnation_changed":
            for other in operation.running.values():
                self.abort_job(other, "incarnation_changed")

    def _schedule(self, operation, tree, limit):
        jobs = [job for job in operation.running.values() if job.tree == tree]
        if len(jobs) > limit:
            since = operation.over_limit_since.setdefault(tree, self.clock.monotonic())
            if self.preempts and self.clock.monotonic() - since >= self.preemption_delay:
                for job in jobs[limit:]:
                    self.abort_job(job, "preemption")
            return
        operation.over_limit_since.pop(tree, None)
        room = min(
            limit - len(jobs), self.capacity - sum(len(each.running) for each in self.operations.values())
        )
        is_held = operation.suspended and self.clock.monotonic() >= operation.schedules_until
        for task in () if is_held else operation.spec["tasks"]:
            for _ in range(int(min(room, operation.pending(task)))):
                self._start_job(operation, task, tree)
                room -= 1

    def _start_job(self, operation, task, tree):
        taken = {job.cookie for job in operation.running.values() if job.task == task}
        cookie = next(number for number in itertools.count() if number not in taken)
        spec, job_id = operation.spec["tasks"][task], self._new_id("384")
        environment = {
            **spec.get("environment", {}),
            "YT_JOB_ID": job_id,
            "YT_OPERATION_ID": operation.id,
            "YT_JOB_COOKIE": str(cookie),
            "YT_TASK_NAME": task,
            "YT_POOL_TREE": tree,
            "YT_SECURE_VAULT": "{"
            + "".join(f'"{key}"="{value}";' for key, value in operation.vault.items())
            + "}",
            **{f"YT_SECURE_VAULT_{key}": value for key, value in operation.vault.items()},
        }
        job = Job(job_id, operation, task, cookie, tree, spec["command"], environment)
        self.jobs[job_id] = operation.running[job_id] = job
        self.runner.start(job)

    def _count(self, operation):
        history, now, counters = operation.history, self.clock.monotonic(), operation.counters()
        if not history or history[-1][1] != counters:
            history.append((now, counters))
        while len(history) > 1 and history[1][0] <= now - self.counter_lag:
            history.popleft()

    def _new_id(self, kind):
        serial = next(self._serial)
        return f"{serial * 2654435761 % 2**32:x}-156b50eb-{kind}-{serial:x}"
