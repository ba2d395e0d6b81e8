"""Local jobs: a record and a log each in the pool's folder, from which any later controller adopts them."""

import os
import signal
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import psutil

from slotwise.model.jobs import Ending, Job, JobState, Launch
from slotwise.providers.local.processes import end_all, find_worker, held_process, processes_of
from slotwise.providers.local.settings import LocalSettings
from slotwise.providers.protocol import OverQuotaError, PoolContext, RefusedError, UnavailableError
from slotwise.providers.single_jobs import JOB_ID, Listing, SingleJobs, described, log_tail

KEEP_SECONDS = 600
"""How long an ended job stays listed, and its log on disk."""
NOT_RUNNABLE = (126, 127)
"""The shell's exit statuses for a program that it cannot run or find."""


@dataclass(frozen=True, slots=True)
class Record:
    id: str
    owner: str
    host: str
    pid: int
    created: float
    expires: float | None = None
    ending: Ending | None = None
    """Written before the job is stopped, so that a restart finishes the stop."""
    detail: str = ""
    ended: float | None = None
    """When its last process was seen to be gone."""

    def worker(self) -> psutil.Process | None:
        return find_worker(self.id, self.pid, self.created)


class LocalEngine:
    lag_seconds = 0

    def __init__(self, context: PoolContext) -> None:
        self._context = context
        self._host = socket.gethostname()
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def listing(self) -> Listing:
        records = self._records()
        leaving = {r.id for r in records if self._is_open(r) and (r.ending or not r.worker())}
        lingering = set(processes_of(leaving).values())
        gone = {r.id for r in records if r.id in leaving - lingering and not r.worker()}
        return Listing(tuple(self._job(r, leaving=r.id in leaving, gone=r.id in gone) for r in records))

    def start(self, launch: Launch, tag: str) -> None:
        context, job = self._context, f"local-{tag}"
        environment = {**os.environ, **launch.environment, **launch.secrets, JOB_ID: job}
        expires = None if launch.size.time is None else context.clock.time() + launch.size.time
        try:
            context.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with held_process(launch.command, environment, self._file(job, "log")) as process:
                self._children[job] = process
                created = psutil.Process(process.pid).create_time()
                self._write(Record(job, context.owner, self._host, process.pid, created, expires))
        except BlockingIOError as error:
            raise OverQuotaError("This machine allows no more processes. See `ulimit -u`.") from error
        except (OSError, ValueError, psutil.Error) as error:
            raise RefusedError(f"Cannot start a local worker: {error}") from error

    def stop(self, jobs: Sequence[str]) -> None:
        chosen = [r for r in self._records() if r.id in jobs and self._is_open(r)]
        self._end([replace(record, ending=Ending.EXITED) for record in chosen])

    withdraw = stop  # A local job is never pending.

    def signal(self, job: str) -> bool:
        try:
            worker = self._read(self._file(job, "job")).worker()
            if worker:
                worker.send_signal(signal.SIGUSR1)
        except (OSError, psutil.Error):
            return False
        return worker is not None

    def tidy(self) -> bool:
        now, records = self._context.clock.time(), self._records()
        due = []
        for record in filter(self._is_open, records):
            if record.ending or not record.worker():
                due.append(self._explained(record))
            elif record.expires is not None and now >= record.expires:
                due.append(replace(record, ending=Ending.EXPIRED, detail="Its lifetime ran out."))
        self._end(due)
        old = [r.id for r in records if r.ended is not None and now - r.ended > KEEP_SECONDS]
        with self._folder_errors():
            for job in old:
                self._file(job, "log").unlink(missing_ok=True)
                self._file(job, "job").unlink(missing_ok=True)
        return bool(due or old)

    def check(self) -> list[str]:
        folder = self._context.folder.absolute()
        nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise RefusedError(f"Cannot write workers' logs under {nearest}. Choose another with --state.")
        return [f"workers' logs can be written to {folder}"]

    def _is_open(self, record: Record) -> bool:
        return record.ended is None and record.host == self._host

    def _job(self, record: Record, *, leaving: bool, gone: bool) -> Job:
        if record.ended is not None or gone:
            record = self._explained(record)
            return Job(record.id, JobState.ENDED, record.ending, record.detail)
        if record.host != self._host:
            # From here it can be neither seen nor stopped, so it holds no slot but is not called gone.
            remedy = f"If it no longer runs there, delete {self._file(record.id, 'job')}."
            return Job(record.id, JobState.STOPPING, detail=f"Started on the host {record.host}. {remedy}")
        return Job(record.id, JobState.STOPPING if leaving else JobState.RUNNING)

    def _explained(self, record: Record) -> Record:
        """Returns the record with why its worker ended. Only the worker's parent learns its exit status."""
        if record.ending:
            return record
        child = self._children.get(record.id)
        status = child.poll() if child else None
        if status is None:
            cause = "The worker exited."
        elif status < 0:
            cause = f"The worker was killed by signal {-status}."
        else:
            cause = f"The worker exited with status {status}."
        ending = Ending.CANNOT_START if status in NOT_RUNNABLE else Ending.EXITED
        return replace(record, ending=ending, detail=described(cause, log_tail(self._file(record.id, "log"))))

    def _end(self, records: Sequence[Record]) -> None:
        with self._folder_errors():
            for record in records:
                self._write(record)
            jobs = {record.id for record in records}
            end_all(jobs, [worker for record in records if (worker := record.worker())])
            lingering = set(processes_of(jobs).values())
            for record in records:
                if record.id not in lingering and not record.worker():
                    self._write(replace(record, ended=self._context.clock.time()))
                    if child := self._children.pop(record.id, None):
                        child.poll()  # reaps it

    def _records(self) -> list[Record]:
        records = []
        with self._folder_errors():
            folder = self._context.folder
            for path in folder.iterdir() if folder.exists() else ():
                try:
                    if path.suffix == ".job":
                        records.append(self._read(path))
                except (FileNotFoundError, msgspec.DecodeError):
                    # Tidied away just now, or torn by a power cut, which no worker outlives.
                    continue
        return sorted((r for r in records if r.owner == self._context.owner), key=lambda r: r.created)

    def _read(self, path: Path) -> Record:
        return msgspec.json.decode(path.read_bytes(), type=Record)

    def _write(self, record: Record) -> None:
        draft = self._file(record.id, "new")
        draft.write_bytes(msgspec.json.encode(record))
        draft.replace(self._file(record.id, "job"))

    def _file(self, job: str, suffix: str) -> Path:
        return self._context.folder / f"{job}.{suffix}"

    @contextmanager
    def _folder_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UnavailableError(f"Cannot keep the records of local workers: {error}") from error


def local_provider(settings: LocalSettings, context: PoolContext) -> SingleJobs:
    return SingleJobs(LocalEngine(context), context)
