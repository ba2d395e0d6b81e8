"""What a task needs and what a worker has."""

from typing import NamedTuple

from slotwise.model.units import counted, format_duration, format_size

CPU = 1000
"""Millicpus in a CPU. Fractions are whole numbers, so that they add up exactly."""


def cpus_of(millicpus: int) -> float:
    """Returns the CPUs, as an integer where they are whole."""
    return millicpus // CPU if millicpus % CPU == 0 else millicpus / CPU


class Resources(NamedTuple):
    """A task's allocation, a worker's size, or the room left on one.

    `memory` (bytes) and `time` (seconds) are None where there is no limit. A worker's `time` is the
    longest that a task may run on it. A tuple, because placement hashes and compares these all day.
    """

    millicpus: int
    memory: int | None = None
    gpus: int = 0
    gpu_type: str | None = None
    time: float | None = None

    @property
    def cpus(self) -> float:
        return cpus_of(self.millicpus)

    def holds(self, need: "Resources") -> bool:
        return (
            need.millicpus <= self.millicpus
            and (need.memory is None or self.memory is None or need.memory <= self.memory)
            and (not need.gpus or (need.gpus <= self.gpus and need.gpu_type in (None, self.gpu_type)))
            and (need.time is None or self.time is None or need.time <= self.time)
        )

    def how_many(self, need: "Resources") -> int:
        """Returns how many of `need` fit at once."""
        if not self.holds(need):
            return 0
        count = self.millicpus // need.millicpus
        if need.memory and self.memory is not None:
            count = min(count, self.memory // need.memory)
        return min(count, self.gpus // need.gpus) if need.gpus else count

    def minus(self, need: "Resources", times: int = 1) -> "Resources":
        return Resources(
            self.millicpus - need.millicpus * times,
            None if self.memory is None else self.memory - (need.memory or 0) * times,
            self.gpus - need.gpus * times,
            self.gpu_type,
            self.time,
        )

    def plus(self, need: "Resources") -> "Resources":
        return self.minus(need, -1)

    def __str__(self) -> str:
        parts = [counted(self.cpus, "CPU")]
        if self.memory is not None:
            parts.append(format_size(self.memory))
        if self.gpus:
            parts.append(counted(self.gpus, f"{self.gpu_type} GPU" if self.gpu_type else "GPU"))
        if self.time is not None:
            parts.append(format_duration(self.time))
        return ", ".join(parts)
