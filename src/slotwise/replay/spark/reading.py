"""What the controller sees of a replayed application: no more than its driver's web UI would show."""

from collections.abc import Iterable
from math import inf

from slotwise.model.resources import CPU
from slotwise.model.snapshots import Demand
from slotwise.replay.spark.driver import VirtualDriver
from slotwise.replay.spark.stages import VirtualExecutor, lineage
from slotwise.replay.timeline import Timeline
from slotwise.workloads.spark.reading import Allocation, Application, Executor


def read_application(
    driver: VirtualDriver, executors: Iterable[VirtualExecutor], clock: Timeline
) -> Application:
    program, now, held = driver.program, clock.now, len(driver.executors)
    needs_shuffle = _follow_shuffles(driver, executors, now)
    backlog = _demand(driver, driver.needed - held)
    slots, stages = held * program.slots or inf, driver.active
    least_seconds = sum(
        (stage.waiting + stage.running)
        * max(stage.finished_seconds / (stage.finished or 1), now - (stage.progressed or now))
        for stage in stages
    )
    last_job = now if needs_shuffle else driver.last_job_end
    return Application(
        id=f"{program.id} {program.since:.3f} {program.allocation.value}",
        name=program.name,
        user=program.user,
        started=clock.epoch + driver.started,
        allocation=program.allocation,
        executor_size=program.executor,
        executors=tuple([_executor(each, driver, clock.epoch) for each in executors]),
        wants=backlog if program.allocation is Allocation.GREEDY else _demand(driver, driver.lacking),
        backlog=None if program.allocation is Allocation.DRIVER else backlog,
        backlog_seconds=least_seconds / slots if held and stages and all(s.finished for s in stages) else inf,
        least_backlog_seconds=least_seconds / slots,
        stage_seconds=sum(stage.finished_seconds for stage in stages) / slots,
        runs_job=bool(driver.running_jobs),
        needs_shuffle=needs_shuffle,
        shuffle_last_needed=None if last_job is None else clock.epoch + last_job,
        has_shuffle_service=program.has_shuffle_service,
    )


def _demand(driver: VirtualDriver, count: float) -> tuple[Demand, ...]:
    return (Demand(driver.program.executor, int(count), driver.program.name),) if count > 0 else ()


def _follow_shuffles(driver: VirtualDriver, executors: Iterable[VirtualExecutor], now: float) -> bool:
    """Marks the executors whose output no running job can read. Returns whether one reads any."""
    if not (jobs := driver.running_jobs):
        return False
    stages = lineage(driver.stages[job.stage] for job in jobs)
    reads = len(stages) > len(jobs) or any(job.query for job in jobs)
    resting = [each for each in executors if each.shuffle_seconds and each.idle_since is not None]
    if resting and (queries := {job.query for job in jobs if job.query}):
        stages |= lineage(driver.stages[job.stage] for job in driver.program.jobs if job.query in queries)
    writers = set().union(*(stage.output for stage in stages)) if resting else set()
    for executor in resting:
        executor.unneeded_since = None if executor in writers else executor.unneeded_since or now
    return reads


def _executor(executor: VirtualExecutor, driver: VirtualDriver, epoch: float) -> Executor:
    idle, unneeded, program = executor.idle_since, executor.unneeded_since, driver.program
    state = executor.is_alive, idle, unneeded, executor.shuffle_seconds, executor.has_cached_data
    if executor.shown is None or executor.shown[0] != state:
        shown = Executor(
            executor.id,
            executor.worker.job,
            program.executor,
            executor.is_alive,
            executor.shuffle_seconds * program.executor.millicpus / CPU / program.slots,
            None if idle is None else epoch + idle,
            executor.has_cached_data,
            unneeded_since=None if unneeded is None else epoch + unneeded,
        )
        executor.shown = state, shown
    return executor.shown[1]
