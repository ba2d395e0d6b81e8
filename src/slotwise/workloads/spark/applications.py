"""Follows each application, by the master's page of it and by its driver."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from math import inf
from urllib.parse import quote

from slotwise.model.clock import Clock
from slotwise.model.resources import CPU, Resources
from slotwise.model.snapshots import Demand
from slotwise.model.units import MB
from slotwise.workloads.spark.application_page import ApplicationPage, ExecutorRow, parse_application_page
from slotwise.workloads.spark.demand import GRANTED, ApplicationDemand
from slotwise.workloads.spark.driver import GRACE, Driver
from slotwise.workloads.spark.master import ApplicationRow, DriverRow, MasterState
from slotwise.workloads.spark.pages import MASTER, PageError, Pages, Ration
from slotwise.workloads.spark.reading import Allocation, Application, Executor, Silence

APPLICATION_PAGES = Ration(pages=50, seconds=3)
DRIVERS = Ration(pages=20, seconds=3)
BEFORE_A_STOP = Ration(pages=200, seconds=5)


@dataclass(slots=True)
class _Followed:
    row: ApplicationRow
    started: float
    driver: Driver
    page: ApplicationPage | None = None
    page_asked: float = -inf
    page_read: float = -inf
    lives: dict[str, tuple[float, float]] = field(default_factory=dict)
    """By executor: between which instants it can have run."""
    shuffle_last_needed: float | None = None
    cores_at_stage: dict[int, int] = field(default_factory=dict)
    """By active stage: the cores that it had when the stage was first seen."""


class Applications:
    """Reads a ration of pages at a time, the longest unread first, and remembers the rest."""

    def __init__(self, pages: Pages, clock: Clock) -> None:
        self._pages = pages
        self._clock = clock
        self._followed: dict[tuple[str, int], _Followed] = {}
        """By id and start: a 4.x master can be set to make ids from names, and then an id comes again."""

    def read(self, ui: str, state: MasterState) -> None:
        self._read_pages(ui, state, APPLICATION_PAGES)
        self._ask_drivers(self._followed.values(), state, DRIVERS)

    def read_those_on(self, workers: Collection[str], ui: str, state: MasterState) -> None:
        """An executor can come and go between two ticks, so a stop relies on no earlier page."""
        self._read_pages(ui, state, BEFORE_A_STOP)
        concerned = [
            each
            for each in self._followed.values()
            if each.page and any(row.worker in workers for row in each.page.executors)
        ]
        for each in concerned:
            each.driver.forget_answer()
        self._ask_drivers(concerned, state, BEFORE_A_STOP)

    def as_last_read(self, state: MasterState, largest_worker: Resources) -> tuple[Application, ...]:
        self._follow(state)
        worker_cores = max(1, largest_worker.millicpus // CPU)
        return (
            *(_driver_as_application(row, self._clock.time()) for row in state.activedrivers),
            *(self._application(each, worker_cores) for each in self._followed.values()),
        )

    def _follow(self, state: MasterState) -> None:
        before, self._followed = self._followed, {}
        for row in sorted(state.activeapps, key=lambda row: (row.starttime, row.id)):
            key, started = (row.id, row.starttime), self._clock.time() - row.duration / 1000
            self._followed[key] = before.get(key) or _Followed(row, started, Driver(self._pages, self._clock))
            self._followed[key].row = row

    def _read_pages(self, ui: str, state: MasterState, ration: Ration) -> None:
        self._follow(state)
        by_turn = sorted(self._followed.values(), key=lambda each: (each.page_asked, each.row.cores > 0))
        for each in ration.of(by_turn, self._clock):
            now = each.page_asked = self._clock.monotonic()
            try:
                body = self._pages.get(f"{ui}/app/?appId={quote(each.row.id, safe='')}", MASTER)
            except PageError:
                body = b""
            if page := parse_application_page(body.decode(errors="replace"), ui, each.row.id):
                self._note_lives(each, page)
                each.page, each.page_read = page, now
            elif now - each.page_read > GRACE:
                each.page = None

    def _note_lives(self, each: _Followed, page: ApplicationPage) -> None:
        now = self._clock.time()
        last_look = max(each.started, now - (self._clock.monotonic() - each.page_read))
        lives = {row.id: each.lives.get(row.id, (last_look, now)) for row in page.executors}
        each.lives = lives | {
            row.id: (lives[row.id][0], now) for row in page.executors if row.state in GRANTED
        }

    def _ask_drivers(self, followed: Iterable[_Followed], state: MasterState, ration: Ration) -> None:
        workers = {row.id for row in state.present}
        due = [each for each in followed if each.page and each.driver.due <= self._clock.monotonic()]
        for each in ration.of(sorted(due, key=lambda each: each.driver.due), self._clock):
            page = each.page
            assert page
            each.driver.ask(
                page.driver_api,
                {row.id for row in page.executors if row.worker in workers},
                has_had_executors=bool(page.executors),
                is_uncapped=page.limits.max_cores is page.limits.max_executors is None,
            )
            each.cores_at_stage = {
                stage.stage_id: each.cores_at_stage.get(stage.stage_id, each.row.cores)
                for stage in each.driver.stages or ()
            }

    def _application(self, each: _Followed, worker_cores: int) -> Application:
        row, driver, settings = each.row, each.driver, each.driver.settings
        demand = ApplicationDemand(row, each.page, settings, driver.stages, worker_cores)
        # Guessing for those whose turn has not come would start a worker for every resting one.
        is_unread = each.page_asked == -inf or (demand.allocation is Allocation.GREEDY and driver.due == -inf)
        wants = () if is_unread else demand.wants()
        may_run_job = bool(row.cores or wants)
        needs_shuffle = driver.needs_shuffle if driver.answers else may_run_job
        if needs_shuffle:
            each.shuffle_last_needed = self._clock.time()
        now, is_greedy = self._clock.monotonic(), demand.allocation is Allocation.GREEDY
        stalled = {stage: now - since for stage, (_, since) in driver.last_progress.items() if driver.answers}
        # A driver takes some seconds to come up, and one lost reply is nothing to tell of.
        silent_seconds = 0 if driver.silent_since is None else now - driver.silent_since
        has_been_silent = (
            driver.silence is Silence.NO_UI or (silent_seconds if settings else row.duration / 1000) > GRACE
        )
        return Application(
            id=row.id,
            name=row.title,
            user=row.user,
            started=each.started,
            allocation=demand.allocation,
            executor_size=demand.executor_size,
            executors=tuple(_executor(row, each) for row in each.page.executors) if each.page else (),
            wants=wants,
            backlog=demand.backlog(),
            backlog_seconds=demand.backlog_seconds(),
            least_backlog_seconds=demand.least_backlog_seconds(stalled),
            stage_seconds=demand.stage_seconds(),
            awaits_slots=driver.awaits_slots,
            runs_job=driver.runs_job if driver.answers else may_run_job,
            needs_shuffle=needs_shuffle,
            shuffle_last_needed=each.shuffle_last_needed,
            # One that has never had an executor has nothing to show.
            is_known=each.page_read >= each.page_asked > -inf or row.state == "WAITING",
            driver_answers=driver.answers,
            silence=driver.silence if has_been_silent else None,
            silent_seconds=silent_seconds,
            has_shuffle_service=settings is None or settings.has_shuffle_service,
            migrates=bool(settings and settings.migrates),
            default_partitions=0 if demand.allocation is Allocation.CAPPED else _default_partitions(each),
            ignored_instances=settings.executor_instances if settings and is_greedy else 0,
        )


def _default_partitions(of: _Followed) -> int:
    """`range` and `parallelize` make a partition for each core that the application has, and at least 2."""
    stages, settings = of.driver.stages or [], of.driver.settings
    if not settings or settings.sets_parallelism or len(stages) != 1:
        return 0
    return (
        stages[0].num_tasks
        if stages[0].num_tasks == max(2, of.cores_at_stage.get(stages[0].stage_id, 0))
        else 0
    )


def _executor(row: ExecutorRow, of: _Followed) -> Executor:
    size, activity = Resources(row.cores * CPU, row.memory_mib * MB), of.driver.executors.get(row.id)
    # The master lets go of a decommissioned executor at once, although it runs on.
    alive = row.state in GRANTED or (row.state == "DECOMMISSIONED" and not (activity and activity.has_left))
    if activity is None or not (of.driver.answers or activity.has_left):
        start, end = of.lives[row.id]
        # A driver lists only its last 100 ended executors. A live one that it lacks has not registered yet.
        most = 0 if alive and of.driver.answers else max(1, end - start) * row.cores
        return Executor(row.id, row.worker, size, alive, shuffle_seconds=most)
    unneeded = activity.unneeded if of.driver.answers else None
    profile = of.driver.settings.profiles.get(row.profile) if of.driver.settings else None
    task_cores = float(profile.task_cores if profile else 1)
    return Executor(
        id=row.id,
        worker=row.worker,
        size=size,
        alive=alive,
        shuffle_seconds=0
        if unneeded and activity.is_passed_over
        else activity.shuffle_task_seconds * task_cores,
        idle_since=activity.idle_since,
        has_cached_data=activity.has_cached_data,
        ran_out_of_memory=activity.ran_out_of_memory,
        unneeded_since=unneeded[0] if unneeded else None,
    )


def _driver_as_application(row: DriverRow, now: float) -> Application:
    size, waits = Resources(max(1, row.cores) * CPU, row.memory * MB), row.state == "SUBMITTED"
    return Application(
        id=row.id,
        name=row.id,
        user="",
        started=now,
        allocation=Allocation.DRIVER,
        executor_size=size,
        executors=() if waits else (Executor("driver", row.worker or "", size, alive=True),),
        wants=(Demand(size, 1, row.id),) if waits else (),
    )
