"""One tick that takes no lock and changes nothing: the real controller, on a copy of the store."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from slotwise.client.connection import Connection
from slotwise.config.settings import Settings
from slotwise.controller.controller import Controller
from slotwise.controller.reporting import describe
from slotwise.model.errors import UnreachableError
from slotwise.model.plans import PoolPlan
from slotwise.model.status import PoolStatus, Waiting
from slotwise.model.tasks import Submission
from slotwise.service.worker_sizes import size_warnings
from slotwise.store.batches import Origin
from slotwise.store.database import DATABASE_FILE, Store
from slotwise.store.moves import follow_run_file, follow_state_folder
from slotwise.workloads.tasks import (
    ChangedFiles,
    Dial,
    Hooks,
    Resumption,
    check_outputs,
    foreign_outputs,
    record_earlier_files,
)


@dataclass(frozen=True, slots=True)
class Preview:
    pools: list[tuple[PoolStatus, PoolPlan]]
    waiting: list[Waiting]
    rejected_configuration: str
    """This is why the running service refused the configuration, and so plans by other settings."""
    resumption: Resumption | None
    foreign: list[str]
    """The outputs of the tasks to run at which something stands that would stay aside."""


def preview(
    folder: Path, settings: Settings, submission: Submission | None, file: str = "", *, resume: bool = False
) -> Preview:
    """Returns what one tick would do. `file` is the task file that the submission came from."""
    store = _copy_of_store(folder)
    record_earlier_files(store, *follow_state_folder(store, str(folder)))
    controller = Controller(store, time, folder.absolute())
    tasks, live = controller.tasks, _live_status(folder)
    # What overload or `-j` has set is known only to the running service.
    overload_limit = live["limit"] if live.get("last_overload") else None
    if live.get("limit") and not (overload_limit or settings.scheduler.max_running):
        limited = settings.scheduler.model_copy(update={"max_running": live["limit"]})
        settings = settings.model_copy(update={"scheduler": limited})
    resumption = run = None
    if submission:
        check_outputs(submission, str(folder.absolute()))
        follow_run_file(store, file, submission.workdir)
    due = submission.tasks if submission else ()
    if submission and resume:
        resumption = Resumption(store, file, submission.tasks, ChangedFiles(settings, submission.workdir))
        due = [submission.tasks[position] for position in sorted(resumption.reasons)]
        run = tasks.begin_run(submission, file, resumption, settings)
    foreign = list(foreign_outputs(store, due))
    controller.start(settings)
    if submission:
        tasks.queries.check_fit(submission)

    try:
        with ThreadPoolExecutor() as threads:
            list(threads.map(partial(controller.observe, recover=False), controller.pools.values()))
        tasks.agents.assume_connected(overload_limit)
        if run:
            run.advance()
        elif submission:
            tasks.intake.submit(submission, Origin())
        tasks.measure_inputs()
        tasks.flush()
        pools = []
        for pool in controller.pools.values():
            plan, situation = controller.preview(pool)
            pool.workload.expect(plan)
            own = plan.of(pool.name)
            pool.keep_failure_if_it_holds(own)
            pools.append((describe(pool, own, plan, situation, 0, is_proposal=True), own))
        return Preview(
            pools, tasks.queries.waiting(), live.get("rejected_configuration", ""), resumption, foreign
        )
    finally:
        controller.close()


def try_connections(settings: Settings) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Returns, by pool, what was found to work and the first thing that did not."""
    found: dict[str, list[str]] = {name: [] for name in settings.pools}
    problems, hooks = {}, Hooks(Dial(url=settings.controller.url or "", token="unused"))
    with (
        TemporaryDirectory() as folder,
        closing(Controller(Store.in_memory(), time, Path(folder), hooks=hooks)) as controller,
    ):
        controller.start(settings)
        for name, pool in controller.pools.items():
            try:
                if pool.workload.is_external:
                    pool.workload.read()
                    found[name].append("the Spark master answers, and is the leader")
                found[name] += pool.provider.check()
                peers = [
                    each.settings for each in controller.pools.values() if each.workload is pool.workload
                ]
                found[name] += size_warnings(pool.settings, peers)
            except UnreachableError as error:
                problems[name] = str(error)
    return found, problems


def _live_status(folder: Path) -> dict[str, Any]:
    """Returns the running service's status, which is empty if none runs."""
    with suppress(UnreachableError):
        return dict(Connection.find(folder).get("/v1/status"))
    return {}


def _copy_of_store(folder: Path) -> Store:
    if not (folder / DATABASE_FILE).exists():
        return Store.in_memory()
    with closing(Store.read_only(folder)) as store:
        return store.copy()
