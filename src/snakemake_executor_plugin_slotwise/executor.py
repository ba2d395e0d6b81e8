"""Submits Snakemake's jobs, and tells it how they ended."""

import os
import shlex
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from tenacity import Retrying, retry_if_exception_type, wait_fixed

import slotwise
from snakemake_executor_plugin_slotwise.resources import ignored, needs_of
from snakemake_executor_plugin_slotwise.tasks import MB, Sizes, script, sizes_of, task_of

_LOGS = Path(".snakemake/slotwise_logs")
_WAIT_SECONDS = 0.5  # That a request waits for an ending.
_PAUSE_SECONDS = 0.1  # Between two such requests.
_MOST_NAMES = 200  # In one request.
_ENDING_SECONDS = 10  # For cancelled tasks to end, and between tries to reach the service.


class Executor(RemoteExecutor):  # type: ignore[misc]
    def __post_init__(self) -> None:
        settings = self.executor_settings
        self._unended: set[int] = set()
        self._endings: dict[int, dict[str, Any]] = {}
        """By task, until its job is among the active ones."""
        self._submitting = threading.Lock()
        self._reached: dict[Any, Sizes] = {}
        self._outgrown: set[Any] = set()
        """Jobs that have run out of the largest size there is, or were refused."""
        self._warnings: set[str] = set()
        self._through_outages = Retrying(
            retry=retry_if_exception_type(slotwise.OutageError),
            wait=wait_fixed(_ENDING_SECONDS),
            before_sleep=lambda _: self.logger.warning("Waiting for slotwise, which does not answer."),
        )
        try:
            self._client = slotwise.Client.start(
                config=settings.config, state=settings.state, url=settings.url
            )
            _, self._cursor = self._client.ended(after="now")
            pools = [pool for pool in self._client.status()["pools"] if pool["workload"] == "tasks"]
        except slotwise.SlotwiseError as error:
            raise WorkflowError(str(error)) from None
        self._worker_cpus = {pool["name"]: int(pool["worker_cpus"]) for pool in pools}
        self.next_seconds_between_status_checks = _PAUSE_SECONDS

    def get_job_exec_prefix(self, job: Any) -> str:
        # The paths on its command line are relative to where Snakemake was started.
        return (
            f"cd {shlex.quote(self.workflow.workdir_init)}"
            if self.workflow.storage_settings.assume_common_workdir
            else ""
        )

    def run_job(self, job: Any) -> None:
        for warning in sorted(ignored(job) - self._warnings):
            self._warnings.add(warning)
            self.logger.warning(warning)
        key = os.urandom(16).hex()
        try:
            needs = needs_of(job, self._worker_cpus)
            sizes = sizes_of(needs, self._reached.get(job, Sizes()))
            file = Path(self.get_jobscript(job))
            file.write_text(script(job, self.format_job_exec(job), sizes, needs.cpus))
            task, variables = task_of(job, str(file), sizes, needs), {**os.environ, **self.envvars()}
            with self._submitting:
                (id,) = self._through_outages(self._client.submit, task, key=key, environment=variables).tasks
                self._unended.add(id)
        except slotwise.InputError as error:
            self._outgrown.add(job)
            self.report_job_error(SubmittedJobInfo(job), msg=f"slotwise refused it: {error}\n")
            return
        except slotwise.UnreachableError as error:
            raise WorkflowError(str(error)) from None
        self.logger.info(f"Job {job.jobid} is slotwise task {id}.")
        self.report_job_submission(SubmittedJobInfo(job, external_jobid=str(id)))

    async def check_active_jobs(self, active_jobs: list[SubmittedJobInfo]) -> AsyncIterator[SubmittedJobInfo]:
        # The tasks outlive a restart of the service, so the next check tries again.
        with suppress(slotwise.OutageError):
            if active_jobs:
                ended, self._cursor = self._client.ended(after=self._cursor, timeout=_WAIT_SECONDS)
                with self._submitting:
                    self._endings |= {
                        task["task_id"]: task for task in ended if task["task_id"] in self._unended
                    }
                    self._unended -= self._endings.keys()
        for info in active_jobs:
            if (ending := self._endings.pop(int(info.external_jobid), None)) is None:
                yield info
            elif ending["status"] == "succeeded":
                self.report_job_success(info)
            else:
                self._report_failure(info, ending)

    def handle_job_error(self, job: Any) -> None:
        """Snakemake calls this just before it weighs its own `--retries`, which would only climb again."""
        if job in self._outgrown:
            job.attempt = max(job.attempt, job.restart_times + 1)

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        """Those being checked just now are not among `active_jobs`."""
        ids = list(self._unended)
        with suppress(slotwise.SlotwiseError):
            for start in range(0, len(ids), _MOST_NAMES):
                self._client.cancel(*ids[start : start + _MOST_NAMES])
            # Snakemake removes their partial outputs next, so none may still be writing.
            for start in range(0, len(ids), _MOST_NAMES):
                with suppress(TimeoutError):
                    self._client.wait(*ids[start : start + _MOST_NAMES], timeout=_ENDING_SECONDS)

    def shutdown(self) -> None:
        super().shutdown()
        self._client.close()

    def _report_failure(self, info: SubmittedJobInfo, ending: dict[str, Any]) -> None:
        id, logs = ending["task_id"], []
        message = f"slotwise task {id} {ending['status']}: {ending['reason']}. "
        with suppress(slotwise.SlotwiseError, OSError):
            (record,) = self._client.trace(id)
            if attempts := record["attempts"]:
                last = attempts[-1]
                self._reached[info.job] = Sizes((last["memory"] or 0) // MB, int(last["time"] or 0))
                if last["cause"] in ("memory", "time"):
                    self._outgrown.add(info.job)
                _LOGS.mkdir(parents=True, exist_ok=True)
                (file := _LOGS / f"{id}.log").write_text(self._client.logs(id))
                logs = [str(file)]
        self.report_job_error(info, msg=message, aux_logs=logs)
