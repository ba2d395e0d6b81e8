"""The errors that users can expect. Each message names the cause, the place and the fix."""


class SlotwiseError(Exception):
    """Any expected error. The command line prints its message and exits with `exit_status`."""

    exit_status = 1


class InputError(SlotwiseError):
    """A file, argument or request is wrong, and nothing was done."""

    exit_status = 2


class UnreachableError(SlotwiseError):
    """The service, a provider or a Spark master gave no usable answer."""

    exit_status = 3


class OutageError(UnreachableError):
    """The service is down or restarting, so the same request may succeed later."""


class DeniedError(UnreachableError):
    """The service wants a token, or a token that allows more."""


class TaskError(SlotwiseError):
    """An Executor's call failed for good, and not by raising an exception."""

    task_id: int
    cause: str | None
    """That of its last attempt, as in the trace."""


class FullDiskError(UnreachableError):
    """The state folder's disk has no room for what was sent."""
