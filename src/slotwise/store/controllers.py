"""Records each controller's start and end."""

from typing import NamedTuple

from slotwise.model.events import Event
from slotwise.store.database import Store

REPLAYS = "replays"
"""In the store: how many of its controllers were replays."""


class ControllerEnd(NamedTuple):
    recorded: float
    last_alive: float
    """Earlier for a crash, which only the next controller records."""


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
    """Nothing else may be written for hours, and a crash must not put all of that time in doubt."""
    store.put("alive", now)


def last_alive(store: Store) -> float:
    """The last sign of the latest controller."""
    (event,) = store.row("SELECT time FROM events ORDER BY number DESC") or (0,)
    return float(max(event, store.get("alive", 0)))


def endings(store: Store) -> list[ControllerEnd]:
    """Of all controllers, in order."""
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
    """Some agents of the last controller will dial its address."""
    return store.row("SELECT 1 FROM workers WHERE stopped IS NULL AND lease") is not None


def has_anything_under_way(store: Store) -> bool:
    """An unfinished task, a worker, or a pool's note to its next controller."""
    return bool(
        store.row(
            "SELECT 1 FROM tasks WHERE finished IS NULL UNION ALL SELECT 1 FROM workers WHERE stopped IS NULL"
            " UNION ALL SELECT 1 FROM journal"
        )
    )
