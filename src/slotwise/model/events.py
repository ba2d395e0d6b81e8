"""The catalogue of events. The code emits these, `audit` checks them, and the manual lists them."""

from enum import Enum, StrEnum
from typing import NamedTuple

FIRST = ""
"""In `after`: the event may open its entity's sequence."""


class Presence(StrEnum):
    REQUIRED = "required"
    """Every entity has it, once it is over."""
    CONDITIONAL = "conditional"
    """Every entity to which its meaning applies has it."""
    OPTIONAL = "optional"
    """A sound record may have none."""


class Declaration(NamedTuple):
    entity: str
    name: str
    presence: Presence
    after: tuple[str, ...]
    """The events of the same entity that may come right before it."""
    meaning: str
    final: bool = False
    """The entity's sequence may end here."""


_REQUIRED, _CONDITIONAL, _OPTIONAL = Presence
_SERVING = ("started", "reloaded")
_STEADY = ("added", "resized", "resize_failed", "recovered")
_QUEUED = ("submitted", "retried", "reopened", "prioritised")


class Event(Enum):
    value: Declaration

    CONTROLLER_STARTED = Declaration(
        "controller", "started", _REQUIRED, (FIRST,), "It took the state folder."
    )
    CONTROLLER_RELOADED = Declaration(
        "controller", "reloaded", _OPTIONAL, _SERVING, "It took up a changed configuration."
    )
    CONTROLLER_STOPPED = Declaration(
        "controller", "stopped", _CONDITIONAL, _SERVING, "It exited cleanly.", final=True
    )
    CONTROLLER_CRASHED = Declaration(
        "controller",
        "crashed",
        _OPTIONAL,
        _SERVING,
        "The next one found that it had not stopped.",
        final=True,
    )

    POOL_ADDED = Declaration(
        "pool", "added", _REQUIRED, (FIRST,), "The configuration first named it.", final=True
    )
    POOL_RESIZING = Declaration(
        "pool", "resizing", _OPTIONAL, _STEADY, "A change was journaled and is about to be made."
    )
    POOL_RESIZED = Declaration(
        "pool", "resized", _CONDITIONAL, ("resizing",), "The provider made the change.", final=True
    )
    POOL_RESIZE_FAILED = Declaration(
        "pool", "resize_failed", _OPTIONAL, ("resizing",), "The provider failed to make it.", final=True
    )
    POOL_RECOVERED = Declaration(
        "pool",
        "recovered",
        _OPTIONAL,
        ("resizing",),
        "A change that a crash cut short was settled.",
        final=True,
    )

    WORKER_REQUESTED = Declaration(
        "worker", "requested", _REQUIRED, (FIRST,), "Its slot was asked for, or first seen."
    )
    WORKER_READY = Declaration(
        "worker", "ready", _CONDITIONAL, ("requested",), "It came up and could take work."
    )
    WORKER_CLOSED = Declaration("worker", "closed", _OPTIONAL, ("ready",), "It was closed to new work.")
    WORKER_STOPPED = Declaration(
        "worker",
        "stopped",
        _REQUIRED,
        ("requested", "ready", "closed"),
        "It was released, withdrawn or lost.",
        final=True,
    )

    TASK_SUBMITTED = Declaration("task", "submitted", _REQUIRED, (FIRST,), "It was accepted.")
    TASK_PRIORITISED = Declaration(
        "task", "prioritised", _OPTIONAL, _QUEUED, "Its priority was changed while it waited."
    )
    TASK_STARTED = Declaration("task", "started", _CONDITIONAL, _QUEUED, "An attempt at it began.")
    TASK_RETRIED = Declaration(
        "task", "retried", _OPTIONAL, ("started",), "The attempt failed, and the task waits again."
    )
    TASK_SUCCEEDED = Declaration(
        "task", "succeeded", _CONDITIONAL, ("started",), "The attempt succeeded.", final=True
    )
    TASK_KEPT = Declaration(
        "task",
        "kept",
        _OPTIONAL,
        ("submitted",),
        "An earlier success is up to date, so it need not run.",
        final=True,
    )
    TASK_FAILED = Declaration(
        "task",
        "failed",
        _OPTIONAL,
        ("started", *_QUEUED),
        "No further attempt is allowed or can help.",
        final=True,
    )
    TASK_CANCELLED = Declaration(
        "task", "cancelled", _OPTIONAL, ("started", *_QUEUED), "It was cancelled.", final=True
    )
    TASK_SKIPPED = Declaration(
        "task", "skipped", _OPTIONAL, _QUEUED, "A task that it comes after did not succeed.", final=True
    )
    TASK_REOPENED = Declaration(
        "task", "reopened", _OPTIONAL, ("failed", "cancelled", "skipped"), "`retry` took it up again."
    )

    ATTEMPT_STARTED = Declaration("attempt", "started", _REQUIRED, (FIRST,), "Its process was started.")
    ATTEMPT_ENDED = Declaration(
        "attempt", "ended", _REQUIRED, ("started",), "Its process tree is gone, or its worker is.", final=True
    )


CATALOGUE: dict[str, dict[str, Declaration]] = {
    entity: {event.value.name: event.value for event in Event if event.value.entity == entity}
    for entity in dict.fromkeys(event.value.entity for event in Event)
}
"""By entity, and then by name."""
