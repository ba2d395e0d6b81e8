"""Sums up an application's tasks by stage, and works out which stage reads which."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from statistics import fmean

from slotwise.replay.logs.programs import Stage
from slotwise.replay.logs.spark_events import StageInfo, TaskEnd


@dataclass(slots=True)
class _Listed:
    """A stage, as the first job to name it listed it."""

    info: StageInfo
    ended: list[tuple[float, float]] = field(default_factory=list)
    """The launch and the seconds of each task that has succeeded, until they are summed up."""
    tasks: tuple[tuple[int, float], ...] = ()
    writes_shuffle: bool = False

    @property
    def output(self) -> Hashable:
        """A later job lists the same output under a new stage id, with the same RDD."""
        info = self.info
        return max((rdd.rdd_id for rdd in info.rdd_info), default=(info.stage_name, info.number_of_tasks))


class Stages:
    def __init__(self) -> None:
        self.warm_ups: list[float] = []
        """What the first tasks of each executor took to load the application's code."""
        self._listed: dict[int, _Listed] = {}
        self._warm_since: dict[str, float] = {}

    def list_stage(self, info: StageInfo) -> None:
        self._listed.setdefault(info.stage_id, _Listed(info))

    def note_task(self, task: TaskEnd) -> None:
        """A task that failed or ran a second time tells of the recorded cluster, and not of the work."""
        info, stage = task.task_info, self._listed.get(task.stage_id)
        if info.failed or info.killed or stage is None or stage.tasks:
            return
        seconds = max(0, info.finish_time - info.launch_time) / 1000
        if info.launch_time < self._warm_since.setdefault(info.executor_id, info.finish_time):
            loading = task.task_metrics.executor_deserialize_time / 1000 if task.task_metrics else 0
            self.warm_ups.append(loading)
            seconds = max(0, seconds - loading)
        stage.ended.append((info.launch_time, seconds))
        if len(stage.ended) == 1:
            stage.writes_shuffle = task.task_type == "ShuffleMapTask"
        if len(stage.ended) >= stage.info.number_of_tasks:
            stage.tasks, stage.ended = tuple(_groups(stage.ended)), []

    def summed_up(self) -> tuple[tuple[Stage, ...], dict[int, int]]:
        """Returns the stages, and the index among them of each of Spark's stage ids."""
        stages: list[Stage] = []
        indexes: dict[int, int] = {}
        writers: dict[Hashable, int] = {}
        for id, listed in sorted(self._listed.items()):
            tasks, info = listed.tasks or tuple(_groups(listed.ended)), listed.info
            # Output that was lost and computed again is the same output. The replay loses its own.
            is_repeat = not tasks or (listed.writes_shuffle and bool(info.rdd_info))
            if is_repeat and listed.output in writers:
                indexes[id] = writers[listed.output]
                continue
            indexes[id] = len(stages)
            if listed.writes_shuffle:
                writers[listed.output] = len(stages)
            parents = tuple(
                indexes[parent] for parent in info.parent_ids if parent < id and parent in indexes
            )
            caches = any(rdd.storage_level.use_memory or rdd.storage_level.use_disk for rdd in info.rdd_info)
            stages.append(Stage(tasks, parents, listed.writes_shuffle, caches))
        return tuple(stages), indexes


def _groups(ended: list[tuple[float, float]]) -> Iterator[tuple[int, float]]:
    """Yields the longest task, the next one, the next two, four and so on, in the order of their launches.

    That keeps both the stage's work and its stragglers, in a dozen numbers for thousands of tasks.
    """
    ended.sort(key=lambda task: -task[1])
    groups, start = [], 0
    while group := ended[start : max(1, 2 * start)]:
        launches, seconds = zip(*group, strict=True)
        groups.append((fmean(launches), len(group), round(fmean(seconds), 3)))
        start += len(group)
    return ((count, seconds) for _, count, seconds in sorted(groups))
