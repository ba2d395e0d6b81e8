"""The provider: which operation a pool is, and what a resize does to it."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import httpx

from slotwise.model.jobs import Job, JobState, Reading
from slotwise.model.units import HOUR
from slotwise.providers.protocol import PoolContext, RefusedError, StillIdle, UnavailableError
from slotwise.providers.ytsaurus.claim import Claim
from slotwise.providers.ytsaurus.discovery import DiscoveryPath
from slotwise.providers.ytsaurus.job_poller import JobPoller
from slotwise.providers.ytsaurus.jobs import Jobs
from slotwise.providers.ytsaurus.operations import ZERO_SLOTS_CHECK, Operation, Operations
from slotwise.providers.ytsaurus.owned import OwnedOperation
from slotwise.providers.ytsaurus.proxy import Proxy
from slotwise.providers.ytsaurus.settings import YtsaurusSettings
from slotwise.providers.ytsaurus.shrink import Shrinker
from slotwise.providers.ytsaurus.stock_autoscaler import stock_autoscaler_is_at_work
from slotwise.providers.ytsaurus.suspension import Suspension

_T = TypeVar("_T")

_WAITS_FOR_ITS_TURN = "the operation is pending: its scheduler pool runs as many operations as it may"
_LAUNCHER_WAITS = (
    "one slot stays until a worker has added the operation to the discovery path, "
    "because spark-launch-yt waits for that"
)
_BEHIND_TASK_PROXY = (
    "The cluster uses YTsaurus's task proxy, which slotwise does not support. "
    "Run slotwise where it can reach the master's own address."
)
_LAST_ID = "ytsaurus.operation"
"""The journal's note of what the alias of slotwise's own operation last stood for."""
_PUBLISHED = "ytsaurus.published"
"""The journal's note of the operation last seen in the discovery path, which a restarted master wipes."""
_REDISCOVERY_SECONDS = 30
"""A relaunched cluster may leave its old workers' operation running."""
_FAILURE_SHOWN_FOR = HOUR
"""slotwise replaces its own operation at once, and someone should still get to read why it failed."""


class YtsaurusProvider:
    def __init__(
        self,
        settings: YtsaurusSettings,
        context: PoolContext,
        discovery_path: str | None = None,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._settings, self._context, self._discovery_path = settings, context, discovery_path
        clock = context.clock
        self._proxy = Proxy(settings, clock, transport)
        self._operations = Operations(self._proxy, settings.pool_tree, owned=settings.start is not None)
        self._jobs = Jobs(self._proxy)
        self._suspension = Suspension(self._proxy, self._operations, context)
        self._shrinker = Shrinker(
            self._operations, self._jobs, self._suspension, clock, settings.stop_timeout
        )
        self._owned = settings.start and OwnedOperation(
            settings.start, settings.pool_tree, context, self._proxy, self._operations
        )
        self._discovery = DiscoveryPath(self._proxy, self._operations, discovery_path or "")
        self._discovered: str | None = None
        self._published: str | None = None
        self._rediscovery_due = -math.inf
        self._claim = Claim(self._proxy, context)
        self._last_read: Operation | None = None
        self._failure, self._failure_seen = "", -math.inf
        self._poller = JobPoller(self._jobs, clock, owned=self._owned is not None)

    def observe(self, ask: Collection[str] = ()) -> Reading:
        operation = self._last_read = self._operation()
        jobs, warnings = self._look_up(operation, ask), self._warnings(operation)
        if operation is None or operation.ended:
            return Reading(0, 0, job_count=self._context.most_workers, jobs=jobs, warnings=warnings)
        unasked, slots = self._poller.poll(operation), self._operations.slots(operation)
        is_limited, conf = slots < operation.job_count, self._spark_conf(operation)
        has_task_proxy = conf.get("spark.ytsaurus.taskProxy.enabled", "").lower() == "true"
        return Reading(
            slots=slots,
            running=self._running(operation),
            job_count=max(operation.job_count, self._context.most_workers if self._owned else 0),
            jobs=tuple({job.id: job for job in (*unasked, *jobs)}.values()),
            failed_jobs=self._poller.failed or 0,
            suspended=operation.suspended and not self._suspension.is_ours(operation),
            rival=self._claim.rival(operation) or self._stock_autoscaler(operation, conf),
            keeps_one_slot=self._why_one_stays(operation),
            lift_limit=self._operations.command_to_lift_limit(operation) if is_limited else "",
            warnings=warnings,
            sold_out=_WAITS_FOR_ITS_TURN if operation.state == "pending" else "",
            if_workload_unreachable=_BEHIND_TASK_PROXY if has_task_proxy else "",
        )

    def claim(self, period: float) -> None:
        if self._last_read and self._last_read.state == "running":
            self._claim.renew(self._last_read, period)

    def resize(self, slots: int, stop: Sequence[str], still_idle: StillIdle) -> list[str]:
        operation = self._operation()
        if operation and not operation.ended and self._suspension.is_ours(operation):
            self._suspension.undo(operation.id)
            operation = self._operation()
        owned = self._owned
        if (
            operation is None
            or operation.ended
            or self._retire_if_outdated(operation, slots, stop, still_idle)
        ):
            ended = [job.id for job in self._look_up(operation, stop) if job.state is JobState.ENDED]
            if owned and slots:
                self._note(_LAST_ID, owned.start(slots))
            return ended
        before = self._operations.slots(operation)
        slots = max(slots, 1 if self._why_one_stays(operation) else 0)
        if owned or self._discovered:
            self._note(_LAST_ID if owned else self._discovered_key, operation.id)
        if self._published:
            self._note(_PUBLISHED, self._published)
        if slots > before:
            if owned:
                owned.raise_job_count(operation, slots)
            self._operations.set_slots(operation, slots)
        if operation.suspended or (slots >= before and not stop):
            return []
        if operation.state != "running":
            raise UnavailableError(
                f"Operation {operation.id} is {operation.state}, and can shrink once it runs."
            )
        if slots >= before:
            return self._shrinker.replace(operation, stop, still_idle)
        return self._shrinker.shrink(operation, slots, stop, still_idle)

    def signal(self, job: str) -> bool:
        return False

    def recover(self) -> None:
        self._suspension.recover()

    def check(self) -> list[str]:
        operation = self._operation()
        found = [f"YTsaurus at {self._proxy.url} answers"]
        if operation is None or operation.ended:
            return [
                *found,
                *self._warnings(operation),
                "no operation runs yet; the right to start one cannot be tried without starting it",
            ]
        tree, slots = self._operations.tree(operation), self._operations.slots(operation)
        found.append(
            f"operation {operation.id} is {operation.state} in pool tree {tree}, "
            f"with user_slots {slots} and job_count {operation.job_count}"
        )
        if operation.state == "running":
            found.append(f"its jobs can be listed ({len(self._jobs.alive(operation))} now)")
        others = [name for name, limit in operation.limits.items() if name != tree and limit != 0]
        if others and not self._owned:
            found.append(f"it can also run jobs in {', '.join(others)}; set its user_slots there to 0")
        if why := self._why_one_stays(operation):
            found.append(why)
        if holder := self._claim.holder(operation):
            found.append(holder)
        if rival := self._stock_autoscaler(operation, self._spark_conf(operation)):
            found.append(rival)
        return [*found, "the right to manage it cannot be tried without changing it"]

    def close(self) -> None:
        if self._last_read:
            self._claim.give_up(self._last_read)
        self._proxy.close()

    def _operation(self) -> Operation | None:
        """Returns the pool's operation. Only one of slotwise's own may be absent or ended."""
        if problem := self._settings.problem(self._discovery_path):
            raise RefusedError(problem)
        last = self._last_read
        last_id = last.id if last and not last.ended else self._context.journal.get(_LAST_ID)
        if self._owned:
            return self._operations.find(self._owned.alias, last_id)
        named = self._settings.operation
        operation = self._operations.get(named, last_id) if named else self._discover()
        if operation.ended:
            raise RefusedError(
                f"Operation {named} has ended ({operation.state_text}). "
                "Start it again, or set `operation` to the one that runs now."
            )
        if operation.hazard:
            raise RefusedError(f"slotwise will not manage operation {operation.id}: {operation.hazard}")
        return operation

    def _note(self, key: str, value: str) -> None:
        if self._context.journal.get(key) != value:
            self._context.journal.put(key, value)

    def _retire_if_outdated(
        self, operation: Operation, slots: int, stop: Sequence[str], still_idle: StillIdle
    ) -> bool:
        """Aborts an outdated operation of slotwise's own, if that costs no worker that is to stay."""
        owned = self._owned
        if not owned or operation.state != "running" or operation.suspended:
            return False
        if not self._operations.slots(operation):
            if not slots or not owned.is_outdated(operation) or self._jobs.alive(operation):
                return False
            owned.retire(operation)
            return True
        # Workers that an old secret locks out fail or are stopped, and restart, so it never gets to zero.
        replaces_all = slots and stop and len(stop) >= (operation.running or 0)
        if not (self._poller.jobs_are_failing or replaces_all) or not owned.is_outdated(operation):
            return False
        return self._shrinker.empty(operation, stop, still_idle, then=owned.retire)

    def _discover(self) -> Operation:
        operation = self._operations.find(self._discovered) if self._discovered else None
        if operation is None or operation.ended or self._is_superseded(operation):
            remembered = self._discovered or self._context.journal.get(self._discovered_key)
            operation = self._discovery.workers_operation(remembered)
            self._discovered = operation.id
        return operation

    def _is_superseded(self, operation: Operation) -> bool:
        if (now := self._context.clock.monotonic()) < self._rediscovery_due:
            return False
        self._rediscovery_due = now + _REDISCOVERY_SECONDS
        return operation.id not in self._discovery.published_operations()

    @property
    def _discovered_key(self) -> str:
        return f"ytsaurus.operation_under.{self._discovery.path}"

    def _running(self, operation: Operation) -> int:
        if operation.starting:
            return operation.running or 0
        if operation.state != "running":
            raise UnavailableError(
                f"Operation {operation.id} is {operation.state}, so its jobs cannot be counted."
            )
        return len(self._jobs.alive(operation)) if operation.running is None else operation.running

    def _look_up(self, operation: Operation | None, ask: Collection[str]) -> tuple[Job, ...]:
        """Looks up jobs, a request each. Those that there is no time for wait for the next reading."""
        clock = self._context.clock
        deadline = clock.monotonic() + self._settings.request_timeout
        found = (self._jobs.look_up(operation, job) for job in ask if clock.monotonic() < deadline)
        return tuple(job for job in found if job)

    def _warnings(self, operation: Operation | None) -> tuple[str, ...]:
        now = self._context.clock.monotonic()
        if operation and operation.state == "failed":
            self._failure, self._failure_seen = (
                f"its operation {operation.id} has {operation.state_text}",
                now,
            )
        failure = self._failure if now - self._failure_seen < _FAILURE_SHOWN_FOR else ""
        return tuple(filter(None, (failure, self._claim.problem)))

    def _why_one_stays(self, operation: Operation) -> str:
        if not operation.fewest_slots:
            return _LAUNCHER_WAITS if self._launcher_may_wait(operation) else ""
        if self._settings.start is None:
            remedy = (
                "launch it with that in its spec; "
                f"for SPYT, with --params '{{operation_spec={{{ZERO_SLOTS_CHECK}=%false}}}}'"
            )
        elif ZERO_SLOTS_CHECK in self._settings.start.spec:
            remedy = (
                f"take that key out of `start.spec`, and run `yt abort-op {operation.id}` while it is idle"
            )
        else:
            remedy = f"run `yt abort-op {operation.id}` while it is idle; slotwise starts the next with it"
        return (
            "one worker stays, because YTsaurus fails an operation that has no slot for 5 minutes "
            f"unless its spec has {ZERO_SLOTS_CHECK} = false. To go to zero, {remedy}"
        )

    def _launcher_may_wait(self, operation: Operation) -> bool:
        """Returns whether SPYT launched the operation, and no worker is known to have published it."""
        is_spyts = self._discovered or operation.spyt_discovery_path
        if not is_spyts or operation.id in (self._published, self._context.journal.get(_PUBLISHED)):
            return False
        published = self._from_discovery(operation, DiscoveryPath.published_operations)
        if published is not None and operation.id not in published:
            return True
        self._published = operation.id
        return False

    def _spark_conf(self, operation: Operation) -> dict[str, str]:
        return self._from_discovery(operation, DiscoveryPath.spark_conf) or {}

    def _from_discovery(self, operation: Operation, read: Callable[[DiscoveryPath], _T]) -> _T | None:
        """Reads the discovery path of the operation's SPYT cluster. Returns None if there is none to read."""
        path = self._discovery_path or operation.spyt_discovery_path
        if self._owned or not path:
            return None
        try:
            return read(DiscoveryPath(self._proxy, self._operations, path))
        except RefusedError:
            if self._discovery_path:
                raise
            return None  # Nobody asked for this path, so the right to read it is not needed.

    def _stock_autoscaler(self, operation: Operation, conf: dict[str, str]) -> str:
        """Returns a warning if the cluster's configuration shows SPYT's own autoscaler at work."""
        if not stock_autoscaler_is_at_work(conf):
            return ""
        path = self._discovery_path or operation.spyt_discovery_path
        return (
            f"SPYT's own autoscaler is at work on {path}. Launch the cluster again with "
            "--autoscaler-period 3650d (SPYT 2.6.4 or later), which keeps the workers' job ids "
            "and puts that autoscaler to sleep."
        )


def ytsaurus_provider(settings: YtsaurusSettings, context: PoolContext) -> YtsaurusProvider:
    return YtsaurusProvider(settings, context, context.discovery_path)
