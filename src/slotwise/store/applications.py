"""Records what Spark applications used."""

import math
from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import astuple

from slotwise.model.applications import ApplicationRecord, Burst, ExecutorRecord, FirstJob, JobStretch
from slotwise.store.database import Store


class RecordedApplication(NamedTuple):
    cluster: str
    """The name of its first pool."""
    record: ApplicationRecord
    executors: tuple[ExecutorRecord, ...]
    stretches: tuple[JobStretch, ...]


def read_applications(store: Store) -> list[RecordedApplication]:
    """Returns the applications, oldest first, with the parts of each in the same order."""
    executors, stretches = defaultdict(list), defaultdict(list)
    for key, *columns in store.rows("SELECT * FROM executors ORDER BY wanted, since"):
        executors[key].append(ExecutorRecord(*columns))
    for key, *columns in store.rows("SELECT * FROM job_stretches ORDER BY since"):
        stretches[key].append(JobStretch(*columns))
    return [
        RecordedApplication(
            cluster, ApplicationRecord(*columns), tuple(executors[key]), tuple(stretches[key])
        )
        for key, cluster, *columns in store.rows("SELECT * FROM applications ORDER BY since")
    ]


class ApplicationLedger:
    def __init__(self, store: Store, cluster: str) -> None:
        self._store, self._cluster = store, cluster

    def write(self, application: ApplicationRecord, part: ExecutorRecord | JobStretch | None) -> None:
        """Writes an application and one of its parts, in place of what was written of them before."""
        key = f"{self._cluster} {application.id} {application.since:.3f}"
        self._replace("applications", key, self._cluster, *astuple(application))
        if part:
            self._replace(
                "executors" if isinstance(part, ExecutorRecord) else "job_stretches", key, *astuple(part)
            )

    def first_jobs(self, most: int) -> list[FirstJob]:
        """Returns the first jobs of the latest applications, oldest first."""
        rows = self._store.rows(
            # Where the work was not recorded, it is taken to be a minute's.
            "SELECT name, since, first_job - since, first_job_millicpus,"
            " coalesce(first_job_core_seconds, first_job_millicpus * 60 / 1000) FROM applications"
            " WHERE cluster = ? AND first_job_millicpus IS NOT NULL ORDER BY since DESC LIMIT ?",
            self._cluster,
            most,
        )
        jobs = [
            FirstJob(name, since, math.inf if delay is None else delay, Burst(*burst))
            for name, since, delay, *burst in rows
        ]
        return jobs[::-1]

    def _replace(self, table: str, *row: object) -> None:
        self._store.write(f"INSERT OR REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", *row)
