"""Single jobs: whose they are, whether they run, and why they ended."""

from collections import OrderedDict
from typing import Any

from slotwise.model.jobs import Ending, Job, JobState
from slotwise.providers.protocol import UnavailableError
from slotwise.providers.ytsaurus.operations import Operation
from slotwise.providers.ytsaurus.proxy import CommandError, Proxy
from slotwise.providers.ytsaurus.settings import GUID
from slotwise.providers.ytsaurus.wire import FORBIDDEN, UNAUTHENTICATED, Code, codes_of, words_of

_REMEMBERED = 100_000  # More jobs than an operation runs at once.
_ROOM_FOR_STALE_ROWS = 1000  # The archive may still list ended jobs as running.
_MOST_FAILURES = 20  # Enough to find one that tells why.


class Jobs:
    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy
        # A server with no archive forgets a job as it ends, and then denies it as it denies a stranger.
        self._seen: OrderedDict[str, None] = OrderedDict()

    def look_up(self, operation: Operation | None, job: str) -> Job | None:
        """Returns the job's state, or None if the server cannot tell at the moment."""
        if operation is None or not GUID.fullmatch(job):
            return self._absent(job)
        # Until it runs, an operation's controller may not know the jobs that it is taking over.
        knows_its_jobs = operation.state == "running" or operation.ended
        try:
            reply = self._proxy.read("get_job", operation_id=operation.id, job_id=job)
        except UnavailableError:
            # The server also asks its archive, and fails if that does, whatever the job is doing.
            return None
        except CommandError as error:
            if error.codes & (UNAUTHENTICATED | FORBIDDEN):
                raise
            is_absent = error.codes & {Code.NO_SUCH_JOB, Code.NO_SUCH_ALLOCATION, Code.NO_SUCH_OPERATION}
            return self._absent(job) if is_absent and knows_its_jobs else None
        with self._proxy.understanding(f"job {job}"):
            if reply.get("operation_id", operation.id) != operation.id:
                return self._absent(job)
            self._remember(job)
            state = reply.get("state")
            if state in ("completed", "failed", "aborted"):
                return _ended(job, reply)
            if reply.get("is_stale") or operation.ended:
                return Job(job, JobState.ENDED) if knows_its_jobs else None
            if state in ("running", "waiting"):
                return Job(job, JobState.RUNNING if state == "running" else JobState.PENDING)
        return None

    def alive(self, operation: Operation) -> dict[str, str | None]:
        """Returns each job that holds a slot, with its pool tree. This is fresher than the counters."""
        # In this order, a job that starts between the two calls is in both lists, not in neither.
        return self._listed(operation, "waiting") | self._listed(operation, "running")

    def latest_failures(self, operation: Operation, count: int) -> list[Job]:
        """Returns the latest failed jobs, newest first. A server with no archive has none to show."""
        reply = self._proxy.read(
            "list_jobs",
            operation_id=operation.id,
            job_state="failed",
            sort_field="finish_time",
            sort_order="descending",
            limit=min(count, _MOST_FAILURES),
        )
        with self._proxy.understanding(f"the failed jobs of {operation.id}"):
            return [_ended(row["id"], row) for row in reply["jobs"]]

    def abort(self, job: str) -> None:
        """Aborts a job. The request is never repeated, since by then the worker might be busy."""
        try:
            self._proxy.change_once("abort_job", job_id=job)
        except CommandError as error:
            if Code.NO_SUCH_ALLOCATION not in error.codes:
                raise

    def _listed(self, operation: Operation, state: str) -> dict[str, str | None]:
        limit = operation.job_count + _ROOM_FOR_STALE_ROWS
        reply = self._proxy.read("list_jobs", operation_id=operation.id, job_state=state, limit=limit)
        with self._proxy.understanding(f"the jobs of {operation.id}"):
            # Live jobs come from the controller agent. An error beside its count is only the archive's.
            lacks_live_jobs = reply.get("errors") and reply.get("controller_agent_job_count") is None
            if lacks_live_jobs or len(reply["jobs"]) >= limit:
                cause = words_of({"inner_errors": reply.get("errors")}) or f"more than {limit} rows"
                raise UnavailableError(
                    f"YTsaurus at {self._proxy.url} listed only some jobs of {operation.id} ({cause})."
                )
            jobs = {row["id"]: row.get("pool_tree") for row in reply["jobs"] if not row.get("is_stale")}
        for job in jobs:
            self._remember(job)
        return jobs

    def _absent(self, job: str) -> Job:
        return Job(job, JobState.ENDED if job in self._seen else JobState.FOREIGN)

    def _remember(self, job: str) -> None:
        self._seen[job] = None
        self._seen.move_to_end(job)
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)


def _ended(job: str, reply: dict[str, Any]) -> Job:
    error, reason = reply.get("error"), reply.get("abort_reason") or ""
    detail = words_of(error) or reason
    if Code.MEMORY_LIMIT in codes_of(error):
        ending = Ending.MEMORY
    elif "time limit exceeded" in detail.lower():
        ending = Ending.EXPIRED
    else:
        ending = Ending.PREEMPTED if reply["state"] == "aborted" else Ending.EXITED
    return Job(job, JobState.ENDED, ending, detail)
