"""The vanilla operation that slotwise starts for a pool, and finds again by its alias."""

import hashlib
import hmac
import json
import secrets
import shlex
from typing import Any

from slotwise.model.jobs import Launch
from slotwise.providers.protocol import PoolContext, ProviderError, RefusedError, UnavailableError
from slotwise.providers.ytsaurus.operations import ZERO_SLOTS_CHECK, Operation, Operations
from slotwise.providers.ytsaurus.proxy import CommandError, Proxy
from slotwise.providers.ytsaurus.settings import StartSettings
from slotwise.providers.ytsaurus.wire import Code

_TASK = "workers"
_FINGERPRINT = "slotwise_launch"
_SECRETS_DIGEST = "slotwise_secrets"
_DIGEST_KEY = "ytsaurus.digest_key"
"""The journal's key to that digest. Anyone may read a spec, and could try guesses against a plain hash."""
_MAX_FAILED_JOBS = 10_000  # High, since slotwise itself rests a pool whose jobs fail.


class OwnedOperation:
    def __init__(
        self,
        settings: StartSettings,
        pool_tree: str | None,
        context: PoolContext,
        proxy: Proxy,
        operations: Operations,
    ) -> None:
        self._settings, self._pool_tree, self._context = settings, pool_tree, context
        self._proxy, self._operations = proxy, operations
        self.alias = f"*slotwise_{context.owner}_{context.pool}"

    def start(self, slots: int) -> str:
        """Starts the operation, and returns its id."""
        launch = self._context.launch()
        spec = self._spec(launch)
        spec["annotations"] = spec.get("annotations", {}) | self._fingerprints(launch)
        spec["tasks"][_TASK]["job_count"] = max(slots, self._context.most_workers)
        spec |= {"resource_limits": {"user_slots": slots}, "secure_vault": dict(launch.secrets)}
        try:
            reply = self._proxy.change_once("start_operation", operation_type="vanilla", spec=spec)
            with self._proxy.understanding("the operation that it started"):
                return str(reply["operation_id"])
        except UnavailableError:
            # Should it arrive later still, the server allows only one live operation with this alias.
            started = self._operations.find(self.alias)
            if started is None or started.ended:
                raise
            return started.id

    def is_outdated(self, operation: Operation) -> bool:
        """Returns whether the pool's spec or secrets have changed. Neither can be edited in an operation."""
        found, wanted = operation.spec.get("annotations", {}), self._fingerprints(self._context.launch())
        return any(found.get(name) != value for name, value in wanted.items())

    def retire(self, operation: Operation) -> None:
        try:
            self._proxy.change(
                "abort_operation",
                operation_id=operation.id,
                abort_message="slotwise: the pool's settings changed",
            )
        except CommandError as error:
            if Code.NOT_SCHEDULED not in error.codes:
                raise

    def raise_job_count(self, operation: Operation, slots: int) -> None:
        """Raises `job_count` to `max_workers`. Lowering it would abort jobs of the server's choice."""
        if self._context.most_workers <= operation.job_count:
            return
        patches = [{"path": f"/tasks/{_TASK}/job_count", "value": self._context.most_workers}]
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

    def _fingerprints(self, launch: Launch) -> dict[str, str]:
        journal = self._context.journal
        if (key := journal.get(_DIGEST_KEY)) is None:
            journal.put(_DIGEST_KEY, key := secrets.token_hex())
        vault = json.dumps(dict(launch.secrets), sort_keys=True).encode()
        return {
            _FINGERPRINT: _fingerprint(self._spec(launch)),
            _SECRETS_DIGEST: hmac.new(key.encode(), vault, "sha256").hexdigest(),
        }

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
            # Each tree that the scheduler's pool offloads to would get as many slots again.
            "allow_offloading": False,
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
