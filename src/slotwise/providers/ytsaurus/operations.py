"""Reading an operation, judging whether it is safe to manage, and setting its slots."""

import json
import shlex
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from slotwise.providers.protocol import RefusedError, UnavailableError
from slotwise.providers.ytsaurus.proxy import CommandError, Proxy
from slotwise.providers.ytsaurus.wire import Code, words_of

_ATTRIBUTES = [
    "id", "type", "state", "suspended", "alerts", "result",
    "spec", "brief_progress", "runtime_parameters",
]  # fmt: skip
_PATCH = "cumulative_spec_patch"
ZERO_SLOTS_CHECK = "enable_limiting_ancestor_check"
"""Unless a spec sets this to false, the scheduler fails the operation after 5 minutes with no slot."""
_SCHEDULER_IS_CONNECTED = "//sys/scheduler/orchid/scheduler/service/connected"
_STARTING = {"starting", "initializing", "preparing", "pending", "materializing"}


@dataclass(frozen=True, slots=True)
class Operation:
    id: str
    type: str
    state: str
    suspended: bool
    suspension_alert: dict[str, Any] | None
    spec: dict[str, Any]
    tasks: dict[str, dict[str, Any]]
    job_count: int
    running: int | None
    """The count of running jobs. It is seconds behind, and None until the server has counted."""
    failed: int
    limits: dict[str, int | None]
    """`user_slots` in each pool tree. Trees that the operation only borrows come last."""
    annotations: dict[str, Any]
    error: str

    @property
    def ended(self) -> bool:
        return self.state in ("completed", "aborted", "failed")

    @property
    def starting(self) -> bool:
        return self.state in _STARTING

    @property
    def state_text(self) -> str:
        """Returns how the operation ended, in the server's own words."""
        return f"{self.state}: {self.error}" if self.error else self.state

    @property
    def fewest_slots(self) -> int:
        return 0 if self.spec.get(ZERO_SLOTS_CHECK) is False else 1

    @property
    def spyt_discovery_path(self) -> str | None:
        path = self.tasks.get("workers", {}).get("environment", {}).get("SPARK_BASE_DISCOVERY_PATH")
        return path and str(path)

    @property
    def hazard(self) -> str | None:
        """Returns why aborting its jobs or lowering its slots would do harm, and the fix."""
        specs = [self.spec, *self.tasks.values()]
        if self.type != "vanilla":
            return f"it is a {self.type} operation. Name the workers' vanilla operation."
        if "master" in self.tasks:
            return (
                "it runs the Spark master, which a lower limit could preempt. Launch SPYT with "
                "--enable-multi-operation-mode, and name the workers' operation."
            )
        if "drivers" in self.tasks:
            return "it runs Spark drivers. Name the workers' operation."
        if "executor" in self.tasks and not self.tasks["executor"].get("restart_completed_jobs"):
            return (
                "it runs the executors of a direct submit, and its driver scales it. "
                "Name the workers' operation of a standalone cluster."
            )
        if len(self.tasks) != 1:
            return (
                f"its tasks ({', '.join(self.tasks)}) share one limit. Give the workers their own operation."
            )
        if any(spec.get("fail_on_job_restart") for spec in specs):
            return "with fail_on_job_restart, one aborted job fails it. Start it without that option."
        if any(spec.get("gang_options") is not None for spec in specs):
            return "it is a gang, so one aborted job restarts all. Start it without gang_options."
        return None


class Operations:
    def __init__(self, proxy: Proxy, pool_tree: str | None = None, *, owned: bool = False) -> None:
        self._proxy, self._pool_tree, self._owned = proxy, pool_tree, owned
        self.recent_server = True
        """False once the server has turned out too old to report the patches of a spec."""

    def find(self, name: str, last_id: str | None = None) -> Operation | None:
        """Finds an operation by id or alias. Returns None only if there is none.

        A scheduler that is reconnecting to its master knows no alias. The server then calls the alias
        unknown, or gives an older operation from the archive. `last_id` is what the alias last stood for.
        """
        found = self._read(name)
        if not name.startswith("*") or (found and not found.ended):
            return found
        if last_id and (last := self._read(last_id)) and not last.ended and last.spec.get("alias") == name:
            return last
        # Without the right to read this, the server's word on the alias is all there is.
        with suppress(CommandError), self._proxy.understanding("its scheduler"):
            if self._proxy.read("get", path=_SCHEDULER_IS_CONNECTED).get("value") is False:
                raise UnavailableError(
                    f"The scheduler at {self._proxy.url} is reconnecting, and cannot tell what {name} is."
                )
        return self._read(name)  # The scheduler may have connected only after the first answer.

    def _read(self, name: str) -> Operation | None:
        key = "operation_alias" if name.startswith("*") else "operation_id"
        attributes = [*_ATTRIBUTES, _PATCH] if self.recent_server else _ATTRIBUTES
        try:
            reply = self._proxy.read(
                "get_operation", **{key: name}, attributes=attributes, include_runtime=True
            )
        except CommandError as error:
            if Code.NO_SUCH_ATTRIBUTE in error.codes and self.recent_server:
                self.recent_server = False
                return self._read(name)
            # An unknown alias has no code of its own, and is a missing path where there is no archive.
            if error.codes & {Code.NO_SUCH_OPERATION, Code.NO_SUCH_PATH} or "alias is unknown" in str(error):
                return None
            raise
        with self._proxy.understanding(f"operation {name}"):
            return self._parsed(reply)

    def get(self, name: str, last_id: str | None = None) -> Operation:
        operation = self.find(name, last_id)
        if operation is None:
            raise RefusedError(f"YTsaurus at {self._proxy.url} has no operation {name}. Check `operation`.")
        return operation

    def tree(self, operation: Operation) -> str:
        trees = list(operation.limits)
        if not trees:
            raise UnavailableError(f"Operation {operation.id} is {operation.state}, and in no pool tree yet.")
        if self._pool_tree in trees:
            return self._pool_tree
        if self._pool_tree is None and (len(trees) == 1 or self._owned):
            return trees[0]
        raise RefusedError(
            f"Operation {operation.id} is in the pool trees {', '.join(sorted(trees))}. "
            "Set `pool_tree` to the one that its workers run in."
        )

    def slots(self, operation: Operation) -> int:
        return sum(self._limits(operation).values())

    def _limits(self, operation: Operation) -> dict[str, int]:
        """Returns the limits that are slotwise's to set: every tree's, if the operation is its own."""
        tree = self.tree(operation)
        return {
            name: operation.job_count if limit is None else limit
            for name, limit in operation.limits.items()
            if name == tree or self._owned
        }

    def command_to_lift_limit(self, operation: Operation) -> str:
        """Returns the `yt` command with which a person can lift the operation's limit on slots."""
        limits = f"{{resource_limits={{user_slots={operation.job_count}}}}}"
        options = f"{{scheduling_options_per_pool_tree={{{json.dumps(self.tree(operation))}={limits}}}}}"
        command = ["yt", "--proxy", self._proxy.url, "update-op-parameters", "--operation", operation.id]
        return shlex.join([*command, options])

    def set_slots(self, operation: Operation, slots: int, job_trees: Collection[str | None] = ()) -> None:
        """Sets the slots. When they fall, each tree keeps one for each of `job_trees` that names it."""
        if operation.state in ("materializing", "reviving_jobs"):
            raise UnavailableError(f"Operation {operation.id} takes no update while it is {operation.state}.")
        main, limits = self.tree(operation), self._limits(operation)
        if slots < sum(limits.values()):
            # A job whose tree the server does not name may be in any.
            limits = {
                tree: min(limit, sum(each in (tree, None) for each in job_trees))
                for tree, limit in limits.items()
            }
        limits[main] += max(0, slots - sum(limits.values()))
        trees = {tree: {"resource_limits": {"user_slots": limit}} for tree, limit in limits.items()}
        options = {"scheduling_options_per_pool_tree": trees}
        self._proxy.change("update_operation_parameters", operation_id=operation.id, parameters=options)
        # The server skips what it does not understand, and still reports success.
        after = self.get(operation.id).limits
        for tree, limit in limits.items():
            if (found := after.get(tree)) != limit:
                raise RefusedError(
                    f"Operation {operation.id} has user_slots {'unset' if found is None else found} "
                    f"in {tree} just after slotwise set {limit}. "
                    "Check `pool_tree`, and that nothing else sets this limit."
                )

    def _parsed(self, reply: dict[str, Any]) -> Operation:
        spec = dict(reply["spec"])
        tasks = {name: dict(task) for name, task in spec.get("tasks", {}).items()}
        for name, patch in (reply.get(_PATCH) or {}).get("tasks", {}).items():
            tasks[name].update(patch)
        counters = (reply.get("brief_progress") or {}).get("jobs") or {}
        job_count = sum(int(task["job_count"]) for task in tasks.values())
        if not self.recent_server:
            # `spec` keeps the first job_count, so only the counters show that it was raised.
            job_count = max(
                job_count, _count(counters.get("running", 0)) + _count(counters.get("pending", 0))
            )
        parameters = reply.get("runtime_parameters") or {}
        trees = parameters.get("scheduling_options_per_pool_tree") or {}
        limits = {
            tree: (trees[tree].get("resource_limits") or {}).get("user_slots")
            for tree in sorted(trees, key=lambda tree: (_is_borrowed(trees[tree]), tree))
        }
        return Operation(
            id=reply["id"],
            type=reply["type"],
            state=reply["state"],
            suspended=bool(reply.get("suspended")),
            suspension_alert=(reply.get("alerts") or {}).get("operation_suspended"),
            spec=spec,
            tasks=tasks,
            job_count=job_count,
            running=_count(counters["running"]) if "running" in counters else None,
            failed=_count(counters.get("failed", 0)),
            limits={tree: None if limit is None else int(limit) for tree, limit in limits.items()},
            annotations=dict(parameters.get("annotations") or {}),
            error=words_of((reply.get("result") or {}).get("error")),
        )


def _is_borrowed(tree_options: dict[str, Any]) -> bool:
    return any(tree_options.get(kind) for kind in ("offloading", "tentative", "probing"))


def _count(counter: Any) -> int:
    """Returns the total of a counter, which is a number or a map of its parts."""
    if isinstance(counter, dict):
        return _count(counter["total"]) if "total" in counter else sum(map(_count, counter.values()))
    return int(counter)
