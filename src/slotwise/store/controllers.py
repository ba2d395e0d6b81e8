"""Records each controller's start and end."""

from typing import NamedTuple

from slotwise.model.events import Event
from slotwise.store.database import Store

REPLAYS = "replays"
"""This key of the store counts the controllers that were replays."""
LEFT_OUT = "left_out"
"""This one counts what those replays left out of their logs."""


class ControllerEnd(NamedTuple):
    recorded: float
    last_alive: float
    """This is earlier than `recorded` for a crash, which only the next controller records."""


def record_start(store: Store, owner: str, now: float, *, dry_run: bool) -> int:
    """Returns the controller's number."""
    last = int(store.get("controller", 0))
    if store.get("controller_running"):
        store.emit(Event.CONTROLLER_CRASHED, last, now, str(last_alive(store)))
    store.emit(Event.CONTROLLER_STARTED, last + 1, now, owner)
    store.put("controller", last + 1)
    store.put("controller_running", True)
    store.put("dry_run", dry_run)
    store.commit()
    return last + 1


def record_alive(store: Store, now: float) -> None:
    """Notes that the controller lives, so that a crash after quiet hours does not put them all in doubt."""
    store.put("alive", now)


def last_alive(store: Store) -> float:
    """Returns the time of the latest controller's last sign of life."""
    (event,) = store.row("SELECT time FROM events ORDER BY number DESC") or (0,)
    return float(max(event, store.get("alive", 0)))


def endings(store: Store) -> list[ControllerEnd]:
    """Returns the ends of all controllers, in order."""
    # An earlier release gave a crash no detail. The event before it is then the last sign.
    rows = store.rows(
        "SELECT time, iif(event = 'stopped', time, min(time, coalesce(CAST(detail AS REAL), (SELECT time"
        " FROM events WHERE number < ending.number ORDER BY number DESC LIMIT 1), time)))"
        " FROM events AS ending WHERE entity = 'controller' AND event IN ('stopped', 'crashed')"
    )
    return sorted(ControllerEnd(*row) for row in rows)


def record_stop(store: Store, number: int, now: float) -> None:
    store.emit(Event.CONTROLLER_STOPPED, number, now)
    store.put("controller_running", False)
    store.commit()


def awaits_agents(store: Store) -> bool:
    """Returns whether any agent of the last controller will dial its address."""
    return store.row("SELECT 1 FROM workers WHERE stopped IS NULL AND lease") is not None


def has_anything_under_way(store: Store) -> bool:
    """Returns whether there is an unfinished task, a worker, or a pool's note to its next controller."""
    return bool(
        store.row(
            "SELECT 1 FROM tasks WHERE finished IS NULL UNION ALL SELECT 1 FROM workers WHERE stopped IS NULL"
            " UNION ALL SELECT 1 FROM journal WHERE key != 'releases'"
        )
    )
