"""The Spark side of a replay: which master each application goes to, and what the replay assumes."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from statistics import median

from slotwise.config.pools import PoolSettings
from slotwise.config.settings import Settings
from slotwise.controller.controller import Controller
from slotwise.model.clock import Clock
from slotwise.model.units import format_duration
from slotwise.replay.figures import Served, floor_of
from slotwise.replay.logs import Log
from slotwise.replay.logs.spark_use import SparkUse
from slotwise.replay.periods import Period
from slotwise.replay.spark_master import VirtualMaster
from slotwise.replay.timeline import Phase, Timeline
from slotwise.workloads.spark.workload import SparkWorkload


def spark_use(log: Log, settings: Settings) -> SparkUse | None:
    """What is replayed as applications. If None, a Spark pool's demand is replayed as plain tasks."""
    return log.spark if any(pool.spark for pool in settings.pools.values()) else None


def as_measured(use: SparkUse, name: str, pool: PoolSettings) -> PoolSettings:
    """With the record's boot time and worker size, where the pool sets none."""
    update: dict[str, object] = {}
    if pool.boot_time is None and name in use.boot_times:
        update["boot_time"] = use.boot_times[name]
    elif pool.boot_time is None and pool.spark and (others := _spark_boot_times(use)):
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
    return [
        f"Both sides cover the {watched} that a controller watched. A replay starts with no workers, and "
        "pays on until its last executor ends. While the master could not be read, its last reading holds.",
        "Each executor is wanted when it was, and is held for as long as it was. More or earlier workers "
        "make no job faster, and an application with no cap holds every worker until it ends.",
        "Shuffle output keeps a worker as it would live. Computing it again after a release, and losing "
        "cached data, are not simulated, so early releases look cheaper than they are.",
        f"Workers never fail, each has a host to itself, and they boot in {', '.join(boots)} "
        "(`boot_time`, else as measured, else the default).",
        "Waiting is the time from wanting an executor to getting it, summed. Executors that were wanted and "
        "never granted count on neither side.",
    ]


class SparkClusters:
    """A virtual master for each cluster of the configuration."""

    def __init__(self, use: SparkUse, settings: Settings, timeline: Timeline) -> None:
        self.masters: dict[str, VirtualMaster] = {}
        """By pool."""
        self.on_change: Callable[[str], None] = lambda pool: None
        """Told the first pool of a cluster whose reading has changed."""
        self._use, self._settings, self._timeline = use, settings, timeline
        self._clusters: list[VirtualMaster] = []
        self._watched = [(start - use.start, end - use.start) for start, end in use.watched]
        self._is_watched = True

    @property
    def unfinished(self) -> bool:
        return self._is_watched or any(master.unfinished for master in self._clusters)

    @property
    def in_progress(self) -> bool:
        return self._is_watched or any(master.in_progress for master in self._clusters)

    def master(self, first_pool: PoolSettings, clock: Clock) -> VirtualMaster:
        name = next(name for name, pool in self._settings.pools.items() if pool is first_pool)
        self.masters[name] = VirtualMaster(self._timeline, self._use.start, partial(self._changed, name))
        self._clusters.append(self.masters[name])
        return self.masters[name]

    def start(self, controller: Controller) -> None:
        """An application goes to the cluster that has a pool of its recorded name, or else to the first."""
        for name, pool in controller.pools.items():
            if isinstance(pool.workload, SparkWorkload):
                master = self.masters[name] = self.masters[next(iter(pool.workload.pools))]
                master.pools[name] = as_measured(self._use, name, pool.settings)
        for app in self._use.applications:
            self.masters.get(app.cluster, self._clusters[0]).expect(app)
        self._timeline.at(self._watched[-1][1], Phase.TICK, self._stop_watching)

    def schedule(self) -> None:
        for master in self._clusters:
            master.schedule()

    def paid_periods(self, last_task_end: float) -> list[Period]:
        """What was watched, and what an application or a task that came late ran beyond that."""
        lives = [life for master in self._clusters for life in master.lives]
        end = self._watched[-1][1]
        return [*self._watched, *lives, (end, max(end, last_task_end))]

    def served(self) -> Served:
        waits, left_out, floor = [], Counter[str](), 0.0
        for master in self._clusters:
            finished = [executor for executor in master.executors if executor.finished]
            waits += [executor.waited for executor in finished]
            left_out.update(
                "no worker ever came for the executor"
                if master.fits(each)
                else "an executor that fits no pool"
                for each in master.executors
                if not each.finished
            )
            records = [executor.record for executor in finished]
            floor += floor_of(
                ((each.wanted, each.wanted + each.until - each.since, each.millicpus) for each in records),
                max(pool.size.millicpus for pool in master.pools.values()),
            )
        return Served(waits, left_out, floor)

    def _changed(self, pool: str) -> None:
        self.on_change(pool)

    def _stop_watching(self) -> None:
        self._is_watched = False


def _spark_boot_times(use: SparkUse) -> list[float]:
    pools = {executor.pool for executor in use.executors}
    return [seconds for pool, seconds in use.boot_times.items() if pool in pools]
