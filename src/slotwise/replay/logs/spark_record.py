"""Makes programs of the Spark applications that a state folder recorded. It has no stages and no tasks.

An executor counts as busy while it starts, so the time for that is in the recorded work.
"""

from collections.abc import Sequence
from math import ceil, inf
from statistics import median_low

from slotwise.model.applications import ExecutorRecord, JobStretch
from slotwise.model.resources import CPU, Resources
from slotwise.replay.logs.programs import Dynamic, Job, Program, Stage
from slotwise.store.applications import RecordedApplication
from slotwise.workloads.spark.reading import Allocation

_TASK_SECONDS = 5  # Work is cut into tasks of about this length, so that late workers can take a share.
_MOST_WAVES = 100  # More would only cost time.
_SHUFFLED_SHARE = 0.1, 0.9
"""The least and the most of a job's work that is taken to go into its shuffle output."""


def program_of(app: RecordedApplication) -> Program:
    record, executors = app.record, app.executors
    size = Resources(executors[0].millicpus, executors[0].memory) if executors else Resources(CPU)
    slots = max(1, size.millicpus // CPU)
    shuffling = sum(each.core_seconds for each in app.stretches if each.needs_shuffle)
    least, most = _SHUFFLED_SHARE
    shuffled = min(max(least, sum(each.shuffle_seconds for each in executors) / (shuffling or 1)), most)
    caches = any(each.has_cached_data for each in executors)
    stages: list[Stage] = []
    jobs = []
    for stretch in app.stretches:
        if stretch.needs_shuffle:
            stages.append(_stage(stretch, shuffled)._replace(writes_shuffle=True, caches=caches))
            stages.append(_stage(stretch, 1 - shuffled)._replace(parents=(len(stages) - 1,)))
        else:
            stages.append(_stage(stretch, 1)._replace(caches=caches))
        jobs.append(Job(stretch.since, stretch.until, len(stages) - 1))
    allocation = Allocation[record.allocation.upper()]
    is_capped = allocation in (Allocation.CAPPED, Allocation.UNKNOWN)
    return Program(
        record.id,
        record.name,
        record.user,
        record.since,
        record.until,
        Allocation.CAPPED if is_capped else allocation,
        size,
        slots,
        max_millicpus=max(1, _most_at_once(executors)) * size.millicpus if is_capped else inf,
        dynamic=_dynamic(app),
        has_shuffle_service=record.has_shuffle_service,
        stages=tuple(stages),
        jobs=tuple(jobs),
        cluster=app.cluster,
    )


def _stage(stretch: JobStretch, share: float) -> Stage:
    if not (stretch.core_seconds and stretch.least_seconds):
        return Stage(())
    width = max(1, round(stretch.core_seconds / stretch.least_seconds))
    seconds = share * stretch.core_seconds / width
    waves = min(_MOST_WAVES, ceil(seconds / _TASK_SECONDS))
    return Stage(((width * waves, round(seconds / waves, 3)),), most_at_once=width)


def _dynamic(app: RecordedApplication) -> Dynamic:
    """Returns the settings that explain how long its executors stayed after its jobs."""
    ends = [stretch.until for stretch in app.stretches]
    lingered = [
        each.until - max((end for end in ends if end <= each.until), default=each.since)
        for each in app.executors
        if each.until < app.record.until
        and not each.lost_its_worker
        and not any(stretch.since < each.until < stretch.until for stretch in app.stretches)
    ]
    return Dynamic(idle_timeout=median_low(lingered or [inf]))


def _most_at_once(executors: Sequence[ExecutorRecord]) -> int:
    held = most = 0
    for _, change in sorted(pair for each in executors for pair in ((each.since, 1), (each.until, -1))):
        held += change
        most = max(most, held)
    return most
