"""The vanilla operation that slotwise starts for a pool. Its alias is all that is needed to find it again."""

import hashlib
import json
import shlex
from typing import Any

from slotwise.model.jobs import Launch
from slotwise.providers.protocol import PoolContext, ProviderError, RefusedError, UnavailableError
from slotwise.providers.ytsaurus.jobs import Jobs
from slotwise.providers.ytsaurus.operations import ZERO_SLOTS_CHECK, Operation, Operations
from slotwise.providers.ytsaurus.proxy import CommandError, Proxy
from slotwise.providers.ytsaurus.settings import StartSettings
from slotwise.providers.ytsaurus.wire import Code

_TASK = "workers"
_FINGERPRINT = "slotwise_launch"
_MAX_FAILED_JOBS = 10_000  # High, since slotwise itself rests a pool whose jobs fail.


class OwnedOperation:
    def __init__(
        self,
        settings: StartSettings,
        pool_tree: str | None,
        context: PoolContext,
        proxy: Proxy,
        operations: Operations,
        jobs: Jobs,
    ) -> None:
        self._settings, self._pool_tree, self._context = settings, pool_tree, context
        self._proxy, self._operations, self._jobs = proxy, operations, jobs
        self.alias = f"*slotwise_{context.owner}_{context.pool}"

    def start(self, slots: int) -> None:
        launch = self._context.launch()
        spec = self._spec(launch)
        spec["annotations"] = spec.get("annotations", {}) | {_FINGERPRINT: _fingerprint(spec)}
        spec["tasks"][_TASK]["job_count"] = max(slots, self._context.max_workers)
        spec |= {"resource_limits": {"user_slots": slots}, "secure_vault": dict(launch.secrets)}
        try:
            self._proxy.change_once("start_operation", operation_type="vanilla", spec=spec)
        except UnavailableError:
            # Should it arrive later still, the server allows only one live operation with this alias.
            started = self._operations.find(self.alias)
            if started is None or started.ended:
                raise

    def retire_if_outdated(self, operation: Operation) -> bool:
        """Aborts an operation at zero whose spec is outdated, since a spec cannot be edited."""
        if operation.state != "running" or operation.suspended or self._operations.slots(operation):
            return False
        wanted = _fingerprint(self._spec(self._context.launch()))
        if operation.spec.get("annotations", {}).get(_FINGERPRINT) == wanted or self._jobs.alive(operation):
            return False
        try:
            self._proxy.change(
                "abort_operation",
                operation_id=operation.id,
                abort_message="slotwise: the pool's settings changed",
            )
        except CommandError as error:
            if Code.NOT_SCHEDULED not in error.codes:
                raise
        return True

    def raise_job_count(self, operation: Operation, slots: int) -> None:
        """Raises `job_count` to `max_workers`. Lowering it would abort jobs of the server's choice."""
        if self._context.max_workers <= operation.job_count:
            return
        patches = [{"path": f"/tasks/{_TASK}/job_count", "value": self._context.max_workers}]
        try:
            self._proxy.change("patch_operation_spec", operation_id=operation.id, patches=patches)
        except ProviderError as error:
            if slots <= operation.job_count:
                return  # Not needed yet, and no reason to fail this resize.
            if isinstance(error, CommandError) and error.status == 404:
                raise RefusedError(
                    f"YTsaurus at {self._proxy.url} is too old to raise the job_count of {operation.id} "
                    f"above {operation.job_count}. Abort it when idle, and slotwise starts a larger one."
                ) from error
            raise

    def _spec(self, launch: Launch) -> dict[str, Any]:
        """Returns the operation's spec, without the secrets and the counts."""
        settings, size = self._settings, launch.size
        extra: dict[str, Any] = settings.task
        task = {
            # Without it the scheduler reserves half, and aborts jobs that use more on a full node.
            "memory_reserve_factor": 1.0,
            **extra,
            "command": _command(launch),
            "environment": {**extra.get("environment", {}), **launch.environment},
            "restart_completed_jobs": True,
            "cpu_limit": size.cpus,
            "memory_limit": size.memory,
            "gpu_limit": size.gpus or None,
            "docker_image": settings.docker_image,
            "layer_paths": settings.layer_paths or None,
        }
        spec = {
            "title": f"slotwise pool {self._context.pool}",
            "max_failed_job_count": _MAX_FAILED_JOBS,
            ZERO_SLOTS_CHECK: False,
            **settings.spec,
            "alias": self.alias,
            "pool": settings.pool,
            "pool_trees": [self._pool_tree] if self._pool_tree else None,
            "tasks": {_TASK: _given(task)},
        }
        return _given(spec)


def _command(launch: Launch) -> str:
    """Returns the job's script. Secrets keep only their plain names, which the worker hides from tasks."""
    exports = [f'{name}="$YT_SECURE_VAULT_{name}"' for name in launch.secrets]
    vault = [f"YT_SECURE_VAULT_{name}" for name in launch.secrets]
    return "\n".join(
        [
            " ".join(["export", 'SLOTWISE_JOB_ID="$YT_JOB_ID"', *exports]),
            " ".join(["unset", "YT_SECURE_VAULT", *vault]),
            # A job's standard error is what YTsaurus keeps for people to read.
            f"exec {shlex.join(launch.command)} >&2",
        ]
    )


def _fingerprint(spec: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()[:16]


def _given(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value is not None}
