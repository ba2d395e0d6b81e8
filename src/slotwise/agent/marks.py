"""Telling which attempt a process belongs to, however it has detached itself.

On Linux the mark is the value of RLIMIT_LOCKS, a limit that the kernel hands down to every descendant but
has not enforced since 2.4. Unlike a session, a variable or a descriptor, it survives all that daemons do,
and it is there from the instant of the fork. Elsewhere the mark is an environment variable.
"""

import resource
import sys
from contextlib import suppress

import psutil

OWNER_BITS = 30  # Two agents on one host all but never draw the same.
_SERIAL_BITS = 32  # With the owner's, within a signed 64-bit limit.
_RLIMIT_LOCKS = 10  # Linux's number for it, which Python does not name.
_VARIABLE = "SLOTWISE_MARK"


class Marks:
    """One agent's marks: its random `owner` number, joined to a serial number for each attempt."""

    def __init__(self, owner: int) -> None:
        self.owner = owner
        self._own_limit = None
        if sys.platform == "linux":
            limit = resource.getrlimit(_RLIMIT_LOCKS)
            self._own_limit = limit if limit[1] == resource.RLIM_INFINITY else None

    def put_on(self, serial: int, environment: dict[bytes, bytes]) -> None:
        """Marks what is started with `environment` between now and `take_off`."""
        mark = self.owner << _SERIAL_BITS | serial
        if self._own_limit:
            resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.RLIM_INFINITY))
        else:
            environment[_VARIABLE.encode()] = b"%d" % mark

    @property
    def are_limits(self) -> bool:
        """Says whether marks are resource limits. Only then can a running process be marked."""
        return self._own_limit is not None

    def put_on_process(self, pid: int, serial: int) -> None:
        resource.prlimit(pid, _RLIMIT_LOCKS, (self.owner << _SERIAL_BITS | serial, resource.RLIM_INFINITY))

    def take_off(self) -> None:
        if self._own_limit:
            resource.setrlimit(_RLIMIT_LOCKS, self._own_limit)

    def serial_of(self, pid: int) -> int | None:
        """Returns the serial number of a process's attempt, or None if it is gone or not this agent's."""
        with suppress(OSError, ValueError, psutil.Error):
            if sys.platform == "linux" and self._own_limit:
                mark = resource.prlimit(pid, _RLIMIT_LOCKS)[0]
            else:
                mark = int(psutil.Process(pid).environ().get(_VARIABLE, ""))
            owner, serial = divmod(mark, 1 << _SERIAL_BITS)
            return serial if owner == self.owner else None
        return None
