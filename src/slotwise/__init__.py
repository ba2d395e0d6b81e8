"""A cluster autoscaler with a task scheduler inside. These names are its whole Python interface."""

from importlib import import_module
from typing import TYPE_CHECKING

from slotwise.model.errors import (
    DeniedError,
    InputError,
    OutageError,
    SlotwiseError,
    TaskError,
    UnreachableError,
)

if TYPE_CHECKING:
    from slotwise.client.client import Client, Task
    from slotwise.client.executor import Executor

__all__ = [
    "Client",
    "DeniedError",
    "Executor",
    "InputError",
    "OutageError",
    "SlotwiseError",
    "Task",
    "TaskError",
    "UnreachableError",
]

_HOMES = {"Client": "client", "Task": "client", "Executor": "executor"}


def __getattr__(name: str) -> object:
    # Imported at first use, so that the command line and the agent start without them.
    if name in _HOMES:
        return getattr(import_module(f"slotwise.client.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'slotwise' has no attribute {name!r}")
