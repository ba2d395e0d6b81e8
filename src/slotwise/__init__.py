"""A cluster autoscaler with a task scheduler inside. These names are its whole Python interface."""

from typing import TYPE_CHECKING

from slotwise.model.errors import DeniedError, InputError, SlotwiseError, UnreachableError

if TYPE_CHECKING:
    from slotwise.client.client import Client, Task

__all__ = ["Client", "DeniedError", "InputError", "SlotwiseError", "Task", "UnreachableError"]


def __getattr__(name: str) -> object:
    # Imported at first use, so that the command line and the agent start without it.
    if name in ("Client", "Task"):
        from slotwise.client import client

        return getattr(client, name)
    raise AttributeError(f"module 'slotwise' has no attribute {name!r}")
