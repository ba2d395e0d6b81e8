"""A worker's own lack of descriptors, processes or disk, which is never a task's failure."""

import errno
import fcntl
import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager

from slotwise.model.open_files import raise_limit

_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM, errno.ENOSPC, errno.EDQUOT)
_KEPT_FOR_THE_AGENT = 48  # Descriptors: its connection, its readings of /proc, and the start in hand.
_PER_ATTEMPT = 3  # Its two streams, and a result or a file of long output.


def is_shortage(error: BaseException) -> bool:
    """Says whether the OSError that caused this error is a shortage on the worker."""
    return getattr(error.__cause__, "errno", None) in _SHORTAGES


class Descriptors:
    def __init__(self) -> None:
        self._for_tasks, self._own = raise_limit()
        self._hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        self.most_attempts = max(1, (self._own - _KEPT_FOR_THE_AGENT) // _PER_ATTEMPT)

    @contextmanager
    def as_for_tasks(self) -> Iterator[None]:
        """Restores the user's limit on open files, so that what starts in the block inherits it."""
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._for_tasks, self._hard))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, (self._own, self._hard))

    def set_aside(self, descriptor: int) -> int:
        """Moves a descriptor above the user's limit if need be, since a start needs free ones below it."""
        if descriptor < self._for_tasks // 2:
            return descriptor
        try:
            moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, self._for_tasks)
        except OSError:
            return descriptor
        os.close(descriptor)
        return moved
