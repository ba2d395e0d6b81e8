"""The Spark side of a replay: which master each application goes to, and what the replay assumes."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from statistics import median

from slotwise.config.pools import PoolSettings
from slotwise.config.settings import Settings
from slotwise.config.spark import SparkSettings
from slotwise.controller.controller import Controller
from slotwise.model.clock import Clock
from slotwise.model.units import format_duration
from slotwise.replay.figures import ApplicationFigures, Served
from slotwise.replay.logs import Log
from slotwise.replay.logs.spark_use import SparkUse
from slotwise.replay.periods import Period
from slotwise.replay.spark.master import VirtualMaster
from slotwise.replay.timeline import Phase, Timeline
from slotwise.workloads.spark.reading import Allocation
from slotwise.workloads.spark.workload import SparkWorkload

LEAD = 1800
"""Seconds for which the pools come to rest before the record begins. They are not paid for."""


def for_spark(log: Log, settings: Settings) -> Settings:
    """Returns the settings. If none of their pools is for Spark and the log has nothing else, all are."""
    if not log.spark or log.jobs or any(pool.spark for pool in settings.pools.values()):
        return settings
    spark = SparkSettings.model_validate({"master_ui": "http://replay"})
    pools = {name: pool.model_copy(update={"spark": spark}) for name, pool in settings.pools.items()}
    return settings.model_copy(update={"pools": pools})


def as_measured(use: SparkUse, name: str, pool: PoolSettings) -> PoolSettings:
    """With the record's boot time and worker size, where the pool sets none."""
    update: dict[str, object] = {}
    others = [seconds for other, seconds in use.boot_times.items() if other in use.spark_pools]
    if pool.boot_time is None and name in use.boot_times:
        update["boot_time"] = use.boot_times[name]
    elif pool.boot_time is None and pool.spark and others:
        update["boot_time"] = median(others)
    if pool.spark and (size := use.worker_sizes.get(name)):
        sizes = {"cpus": size.cpus, "memory": size.memory}
        update |= {key: value for key, value in sizes.items() if key not in pool.model_fields_set}
    return pool.model_copy(update=update)


def assumptions(use: SparkUse, configurations: list[Settings]) -> list[str]:
    boots = dict.fromkeys(
        f"{format_duration(as_measured(use, name, pool).first_boot_time)} in {name}"
        for settings in configurations
        for name, pool in settings.pools.items()
        if pool.spark
    )
    watched = format_duration(sum(end - start for start, end in use.watched))
    of_a_record = [
        f"Both sides cover the {watched} that a controller watched, at the first configuration's prices.",
        "A state folder knows only how busy each application was, so its tasks are made up to fit. "
        "Event logs give closer figures.",
    ]
    return [
        *(of_a_record if use.paid is not None else []),
        "Applications start when they did. Each task takes as long as it did, and so does the driver between "
        "jobs. Lost shuffle output is computed again; lost cached data is not.",
        f"Workers never fail, each has a host to itself, and they boot in {', '.join(boots)} "
        "(`boot_time`, else as measured, else the default).",
    ]


class SparkClusters:
    """A virtual master for each cluster of the configuration."""

    def __init__(self, use: SparkUse, settings: Settings, timeline: Timeline) -> None:
        self.masters: dict[str, VirtualMaster] = {}
        """By pool."""
        self.on_change: Callable[[str, bool], None] = lambda pool, is_urgent: None
        """Told the first pool of a cluster whose reading has changed."""
        self._use, self._settings, self._timeline = use, settings, timeline
        self._clusters: list[VirtualMaster] = []
        self._origin = use.start - LEAD
        self._watched = [(start - self._origin, end - self._origin) for start, end in use.watched]
        self._end: float | None = None

    @property
    def unfinished(self) -> bool:
        if self._end is None and not any(master.expected or master.drivers for master in self._clusters):
            self._end = max(self._timeline.now + self._use.aftermath, self._watched[-1][1])
            self._timeline.at(self._end, Phase.TICK, lambda: None)
        return self._end is None or self._timeline.now < round(self._end, 6)

    @property
    def in_progress(self) -> bool:
        """Says whether anything goes on without a further worker."""
        return self._end is not None or any(
            master.expected or not all(driver.is_stuck for driver in master.drivers)
            for master in self._clusters
        )

    @property
    def ended(self) -> int:
        return sum(len(master.lives) for master in self._clusters)

    def master(self, first_pool: PoolSettings, clock: Clock) -> VirtualMaster:
        name = next(name for name, pool in self._settings.pools.items() if pool is first_pool)
        master = VirtualMaster(
            self._timeline, partial(self._changed, name), spreads_out=self._use.spreads_out
        )
        self.masters[name] = master
        self._clusters.append(master)
        return master

    def start(self, controller: Controller) -> None:
        """An application goes to the cluster that has a pool of its recorded name, or else to the first."""
        for name, pool in controller.pools.items():
            if isinstance(pool.workload, SparkWorkload):
                master = self.masters[name] = self.masters[next(iter(pool.workload.pools))]
                master.pools[name] = as_measured(self._use, name, pool.settings)
        for program in self._use.applications:
            self.masters.get(program.cluster, self._clusters[0]).expect(program, program.since - self._origin)

    def schedule(self) -> None:
        for master in self._clusters:
            master.schedule()

    def paid_periods(self, last_task_end: float) -> list[Period]:
        """What was watched, and what an application or a task that came late ran beyond that."""
        lives = [life for master in self._clusters for life in master.lives]
        end = self._watched[-1][1]
        return [*self._watched, *lives, (end, max(end, last_task_end, self._end or 0))]

    def served(self) -> Served:
        waits, left_out, floor, held_up, applications = [], Counter[str](), 0.0, 0.0, []
        for master in self._clusters:
            left_out += master.left_out
            left_out["no worker ever came for it"] += sum(
                driver.program.allocation is not Allocation.DRIVER for driver in master.drivers
            )
            cpus = max(pool.size.cpus for pool in master.pools.values())
            workers = sum(pool.peak_workers for pool in master.pools.values())
            for each in master.outcomes:
                waits += each.waits
                floor += each.task_core_seconds / cpus
                held_up += each.job_seconds * workers
                program, idle = each.program, (each.held_core_seconds - each.task_core_seconds) / cpus
                times = each.job_seconds, program.job_seconds, max(0, idle)
                applications.append(
                    ApplicationFigures(program.id, program.name, *(round(t, 3) for t in times))
                )
        return Served(waits, +left_out, floor, held_up, applications)

    def _changed(self, pool: str, is_urgent: bool) -> None:
        self.on_change(pool, is_urgent)
