"""Finds the executors whose shuffle output no running job of their application can read."""

from collections.abc import Collection

from msgspec import Struct

from slotwise.workloads.spark.pages import DRIVER, DRIVER_HISTORY, Pages

_MOST_STAGES_A_LOOK = 20  # Each is a request. A longer job is made out over several looks.


class Job(Struct, rename="camel"):
    stage_ids: list[int]
    job_id: int = 0
    status: str = "RUNNING"


class Query(Struct, rename="camel"):
    status: str
    success_job_ids: list[int] = []


class _Stage(Struct, rename="camel"):
    stage_id: int
    status: str
    rdd_ids: list[int]
    shuffle_write_bytes: int


class _Share(Struct, rename="camel"):
    shuffle_write: int = 0


class _StageDetails(Struct, rename="camel"):
    executor_summary: dict[str, _Share]


def running_queries(pages: Pages, api: str) -> list[Query]:
    # Spark lists the oldest first, and by default only 20.
    address = f"{api}/sql?details=false&planDescription=false&length=1000000"
    return [query for query in pages.json(address, list[Query], DRIVER_HISTORY) if query.status == "RUNNING"]


class Shuffles:
    """Spark does not say which output a job reads, so that is worked out from its stages.

    A job lists every stage whose output it may read. One that an earlier job has computed is listed under a
    new id, with the same RDD. An SQL query is many jobs in a row, so its finished jobs count too.
    """

    def __init__(self, pages: Pages) -> None:
        self._pages = pages
        self._writers: dict[int, frozenset[str]] = {}
        """The executors that wrote each finished stage's output."""

    def writers_for(self, api: str, queries: Collection[Query]) -> set[str] | None:
        """Returns the executors whose output running jobs may read, or None if that cannot be told yet."""
        earlier = {job for query in queries for job in query.success_job_ids}
        jobs = self._pages.json(f"{api}/jobs", list[Job], DRIVER_HISTORY)
        stages = self._pages.json(f"{api}/stages", list[_Stage], DRIVER_HISTORY)
        ids = {id for job in jobs if job.status == "RUNNING" or job.job_id in earlier for id in job.stage_ids}
        listed = {stage.stage_id: max(stage.rdd_ids, default=0) for stage in stages}
        if not ids or ids - listed.keys() or earlier - {job.job_id for job in jobs}:
            return None
        rdds = {listed[id] for id in ids}
        # A driver forgets its oldest stages, and one of those may have written what is read now.
        computed = [listed[stage.stage_id] for stage in stages if stage.status in ("ACTIVE", "COMPLETE")]
        if len(listed) <= max(listed) and min(rdds) < min(computed, default=0):
            return None
        needed = [stage for stage in stages if listed[stage.stage_id] in rdds and stage.shuffle_write_bytes]
        return self._writers_of(api, needed)

    def _writers_of(self, api: str, stages: list[_Stage]) -> set[str] | None:
        unfinished = {stage.stage_id for stage in stages if stage.status != "COMPLETE"}
        ids = {stage.stage_id for stage in stages}
        self._writers = {id: writers for id, writers in self._writers.items() if id in ids - unfinished}
        found = dict(self._writers)
        for id in sorted(ids - found.keys())[:_MOST_STAGES_A_LOOK]:
            # The summary of executors comes only with the details, which the filter keeps short.
            attempts = self._pages.json(f"{api}/stages/{id}?taskStatus=running", list[_StageDetails], DRIVER)
            shares = (pair for attempt in attempts for pair in attempt.executor_summary.items())
            found[id] = frozenset(executor for executor, share in shares if share.shuffle_write)
            if id not in unfinished:
                self._writers[id] = found[id]
        return None if ids - found.keys() else set().union(*found.values())
