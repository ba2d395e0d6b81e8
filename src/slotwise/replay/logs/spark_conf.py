"""What an application's Spark properties say of its executors."""

import re
from collections.abc import Mapping
from dataclasses import replace
from math import inf

from slotwise.model.resources import CPU, Resources
from slotwise.model.units import DAY, HOUR, MB, MINUTE
from slotwise.replay.logs import cells
from slotwise.replay.logs.programs import Dynamic, Program
from slotwise.workloads.spark.reading import Allocation

_TIME = re.compile(r"([0-9]{1,19})\s*(us|ms|s|min|m|h|d|)")
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "": 1, "min": MINUTE, "m": MINUTE, "h": HOUR, "d": DAY}


class Conf:
    """Each method raises ValueError for a property that cannot be read."""

    def __init__(self, properties: Mapping[str, str]) -> None:
        self._properties = properties

    @property
    def is_local(self) -> bool:
        return re.fullmatch(r"local(\[.*\])?", self._text("master")) is not None

    def sized(self, program: Program, executors: list[int]) -> Program:
        """Returns the program with its executors' size and number. `executors` are the logged ones' cores."""
        is_standalone = self._text("master").startswith("spark://")
        cores = max(1, int(self._number("executor.cores", max(executors, default=1))))
        gpus, task_gpus = (
            self._number("executor.resource.gpu.amount"),
            self._number("task.resource.gpu.amount"),
        )
        slots = min(cores / (self._number("task.cpus") or 1), gpus / task_gpus if gpus and task_gpus else inf)
        instances = 0 if is_standalone else self._number("executor.instances")
        cap, allocation = self._number("cores.max"), Allocation.CAPPED
        if self._is_on("dynamicAllocation.enabled"):
            allocation = Allocation.DYNAMIC
        elif not is_standalone:
            # Other cluster managers give it a fixed number of executors.
            cap = cap or cores * (instances or len(executors) or 1)
        elif not cap:
            allocation = Allocation.GREEDY
        return replace(
            program,
            allocation=allocation,
            executor=Resources(cores * CPU, self._heap("executor"), int(gpus)),
            slots=max(1, int(slots)),
            takes_whole_workers=is_standalone and not self._text("executor.cores"),
            max_millicpus=cap * CPU or inf,
            dynamic=self._dynamic(),
            has_shuffle_service=self._is_on("shuffle.service.enabled"),
        )

    def driver(self) -> Resources | None:
        """Returns what its driver takes of a worker, if it runs on one."""
        if self._text("submit.deployMode") != "cluster":
            return None
        return Resources(max(1, int(self._number("driver.cores"))) * CPU, self._heap("driver"))

    def _dynamic(self) -> Dynamic:
        usual, least = Dynamic(), int(self._number("dynamicAllocation.minExecutors"))
        first = max(least, *map(self._number, ("dynamicAllocation.initialExecutors", "executor.instances")))
        return Dynamic(
            least,
            int(first),
            self._number("dynamicAllocation.maxExecutors") or inf,
            self._number("dynamicAllocation.executorAllocationRatio") or usual.ratio,
            self._seconds("schedulerBacklogTimeout", usual.backlog_timeout) or usual.backlog_timeout,
            self._seconds("executorIdleTimeout", usual.idle_timeout),
            self._seconds("cachedExecutorIdleTimeout", usual.cached_idle_timeout),
            self._seconds("shuffleTracking.timeout", usual.shuffle_timeout),
        )

    def _heap(self, of: str) -> int | None:
        """A standalone master counts only the heap against a worker's memory."""
        return cells.size(self._text(f"{of}.memory") or "1g", unit=MB) or None

    def _text(self, key: str) -> str:
        return self._properties.get(f"spark.{key}", "").strip().lower()

    def _is_on(self, key: str) -> bool:
        return self._text(key) == "true"

    def _number(self, key: str, default: float = 0) -> float:
        return max(0, cells.number(text)) if (text := self._text(key)) else default

    def _seconds(self, key: str, default: float) -> float:
        if not (text := self._text(f"dynamicAllocation.{key}")):
            return default
        if not (found := _TIME.fullmatch(text)):
            raise ValueError(f"{cells.quoted(text)} is not a time")
        # People write the largest number there is for "never".
        seconds = int(found[1]) * _SECONDS[found[2]]
        return inf if seconds > 365 * DAY else seconds
