"""Time as an argument."""

from typing import Protocol


class Clock(Protocol):
    """The `time` module is the real one; replay and tests pass a virtual one."""

    def time(self) -> float:
        """Epoch seconds, for records and schedules. It may jump."""

    def monotonic(self) -> float:
        """Seconds that never jump, for leases and deadlines."""

    def sleep(self, seconds: float, /) -> None: ...
