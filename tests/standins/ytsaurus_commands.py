"""YTsaurus's API v4 over a stand-in cluster. As on a real one, unknown parameters are ignored."""

from tests.standins.ytsaurus_cluster import FINAL, YtError

READING = ("get", "list", "exists", "get_operation", "get_job", "list_jobs")
CHANGING = (
    *("start_operation", "abort_operation", "complete_operation", "suspend_operation", "resume_operation"),
    *("update_operation_parameters", "patch_operation_spec", "abort_job"),
)


class Commands:
    def __init__(self, cluster):
        self.cluster = cluster
        self.listing_errors = []
        """The controller agent's. While there are any, list_jobs succeeds with them and with no jobs."""
        self._started = {}

    def get(self, path, return_only_value=False, **_):
        is_status = path == "//sys/scheduler/orchid/scheduler/service/connected"
        value = self.cluster.connected if is_status else self._node(path)
        return value if return_only_value else {"value": value}

    def list(self, path, return_only_value=False, **_):
        if self.cluster.cypress.get(path) is not None:
            raise YtError(103, "List is not supported by this node")
        names = [{"$attributes": {"type": "map_node"}, "$value": name} for name in reversed(self._node(path))]
        return names if return_only_value else {"value": names}

    def exists(self, path, **_):
        return {"value": any(f"{leaf}/".startswith(f"{path}/") for leaf in self.cluster.cypress)}

    def get_operation(self, attributes=None, include_runtime=False, **which):
        if "operation_alias" in which and not include_runtime:
            raise YtError(1, "Operation alias cannot be resolved without using runtime information")
        operation = self._operation(which, missing=1915)
        counters = self.cluster.lagging_counters(operation)
        trees = {
            tree: {"pool": "root", "resource_limits": limits, "offloading": tree in self.cluster.offloads_to}
            for tree, limits in sorted(operation.limits.items())
        }
        document = {
            **{
                name: getattr(operation, name)
                for name in ("id", "type", "state", "suspended", "alerts", "spec")
            },
            "start_time": "2026-08-06T09:21:23.534387Z",
            "brief_progress": {"jobs": counters} if counters else {},
            "runtime_parameters": {"scheduling_options_per_pool_tree": trees}
            | ({"annotations": operation.annotations} if operation.annotations else {}),
            "result": operation.error and {"error": operation.error},
        }
        if self.cluster.recent:
            patched = {task: {"job_count": count} for task, count in operation.patched_counts.items()}
            document["cumulative_spec_patch"] = {"tasks": patched} if patched else None
        names = document if attributes is None else attributes
        if unknown := [name for name in names if name not in document]:
            raise YtError(1920, f"Operation attribute {unknown[0]} is not allowed")
        return {name: document[name] for name in names if document[name] is not None}

    def get_job(self, job_id, **which):
        operation, job = self._operation(which, missing=1915), self.cluster.jobs.get(job_id)
        if self.cluster.archive_error:
            raise self.cluster.archive_error
        if job is None or job.operation is not operation or not self._is_known(job):
            raise YtError(1916, f"Job {job_id} or operation {operation.id} not found")
        return {"job_id": job.id, "operation_id": operation.id, **_described(job)}

    def list_jobs(self, state=None, job_state=None, limit=1000, offset=0, sort_order=None, **which):
        operation, state = self._operation(which, missing=1915), state or job_state
        jobs = operation.running.values() if state in ("running", "waiting") else self.cluster.jobs.values()
        rows = [
            {"id": job.id, **_described(job)}
            for job in jobs
            if job.operation is operation and state in (None, job.state) and self._is_known(job)
        ]
        rows = rows[::-1] if sort_order == "descending" else rows
        no_archive = None if self.cluster.archive else YtError(1910, "Job archive is unavailable")
        archive_error = self.cluster.archive_error or no_archive
        return {
            "jobs": [] if self.listing_errors else rows[offset:][:limit],
            "errors": self.listing_errors + ([archive_error.document()] if archive_error else []),
            "controller_agent_job_count": None if self.listing_errors else len(operation.running),
        }

    def start_operation(self, operation_type, spec, mutation_id=None, retry=False, **_):
        self._require_scheduler()
        if mutation_id in self._started:
            if not retry:
                raise YtError(1, 'Duplicate request is not marked as "retry"')
            return self._started[mutation_id]
        if operation_type != "vanilla" or not all("command" in task for task in spec["tasks"].values()):
            raise YtError(1, "Error parsing operation spec")
        reply = {"operation_id": self.cluster.start_operation(spec).id}
        if mutation_id:
            self._started[mutation_id] = reply
        return reply

    def abort_operation(self, abort_message="Operation aborted by user request", **which):
        self.cluster.finish(self._scheduled(which), "aborted", YtError(1, abort_message))
        return {}

    def complete_operation(self, **which):
        self.cluster.finish(self._scheduled(which), "completed")
        return {}

    def suspend_operation(self, abort_running_jobs=False, reason=None, **which):
        operation = self._scheduled(which)
        self.cluster.suspend(operation, reason)
        for job in operation.running.values() if abort_running_jobs else ():
            self.cluster.abort_job(job, "operation_suspended")
        return {}

    def resume_operation(self, **which):
        operation = self._scheduled(which)
        if not operation.suspended:
            raise YtError(201, f'Operation is in "{operation.state}" state')
        self.cluster.resume(operation)
        return {}

    def update_operation_parameters(self, parameters, **which):
        operation = self._scheduled(which)
        if operation.state in ("materializing", "reviving_jobs"):
            raise YtError(
                1, f"Operation runtime parameters update is forbidden while it is {operation.state}"
            )
        for tree, options in parameters.get("scheduling_options_per_pool_tree", {}).items():
            limits = options.get("resource_limits", {})
            if not isinstance(slots := limits.get("user_slots", 0), int) or slots < 0:
                raise YtError(1, "Validation failed at /user_slots")
            operation.limits.get(tree, {}).update(limits)
        for key, value in parameters.get("annotations", {}).items():
            operation.annotations[key] = operation.annotations.get(key, {}) | value

    def patch_operation_spec(self, patches, **which):
        operation = self._scheduled(which)
        if operation.state != "running":
            raise YtError(201, f'Operation is in "{operation.state}" state')
        if operation.has_option("gang_options") or operation.has_option("fail_on_job_restart"):
            raise YtError(1, "Cannot update job count of this operation")
        tasks = {f"/tasks/{task}/job_count": task for task in operation.spec["tasks"]}
        if any(patch["path"] not in tasks for patch in patches):
            raise YtError(1, "Field is not marked as updatable")
        for patch in patches:
            task = tasks[patch["path"]]
            operation.patched_counts[task] = patch["value"]
            for job in [job for job in operation.running.values() if job.task == task][patch["value"] :]:
                self.cluster.abort_job(job, "job_count_changed")

    def abort_job(self, job_id, interrupt_timeout=0, **_):
        job = self.cluster.jobs.get(job_id)
        if job is None or job.state != "running":
            raise YtError(203, f"No such job {job_id}")
        if interrupt_timeout and not job.operation.has_option("interruption_signal"):
            raise YtError(1, "Cannot interrupt job: interruption_signal is not set")
        self.cluster.abort_job(job)
        return {}

    def _is_known(self, job):
        if job.state == "running":
            return job.operation.state == "running"
        return self.cluster.archive and not self.cluster.archive_error

    def _node(self, path):
        cypress = self.cluster.cypress
        if cypress.get(path) is not None:
            return cypress[path]
        if not self.exists(path)["value"]:
            raise YtError(500, f"Error resolving path {path}")
        names = {
            leaf.removeprefix(f"{path}/").split("/")[0] for leaf in cypress if leaf.startswith(f"{path}/")
        }
        return {name: self._node(f"{path}/{name}") for name in sorted(names)}

    def _operation(self, which, missing):
        if ("operation_id" in which) == ("operation_alias" in which):
            raise YtError(1, "Exactly one of operation_id and operation_alias should be set")
        if alias := which.get("operation_alias"):
            if alias in self.cluster.aliases and self.cluster.connected:
                return self.cluster.aliases[alias]
            if self.cluster.archive:
                for operation in reversed(self.cluster.operations.values()):
                    if operation.spec.get("alias") == alias and operation.state in FINAL:
                        return operation
                raise YtError(1, "Operation alias is unknown")
            raise YtError(500, "Error resolving path //sys/operations_archive/operation_aliases")
        if which["operation_id"] not in self.cluster.operations:
            raise YtError(missing, f"No such operation {which['operation_id']}")
        return self.cluster.operations[which["operation_id"]]

    def _require_scheduler(self):
        if not self.cluster.connected:
            raise YtError(218, "Master is not connected")

    def _scheduled(self, which):
        self._require_scheduler()
        operation = self._operation(which, missing=200)
        if operation.state in FINAL:
            raise YtError(200, f"No such operation {operation.id}")
        return operation


def _described(job):
    row = {"state": job.state, "type": "vanilla", "task_name": job.task, "job_cookie": job.cookie}
    if job.state == "aborted" and job.abort_reason:
        row["abort_reason"] = job.abort_reason
    return row | {"pool_tree": job.tree} | ({"error": job.error} if job.error else {})
