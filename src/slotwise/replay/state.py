"""The store of a replay: in memory, and saved to a state folder only once the replay is whole."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from slotwise.model.errors import InputError
from slotwise.model.events import Event
from slotwise.store.database import DATABASE_FILE, Row, Store
from slotwise.store.folder import StateFolder

REPLAYS = "replays"
"""In the store: how many of its controllers were replays."""

_READ_BACK = (
    "INSERT OR REPLACE INTO meta",
    "INSERT INTO batches",
    "INSERT INTO requests",
    "INSERT INTO tasks",
)


class _Unrecorded(Store):
    """Keeps only what a controller that never restarts reads back. The rest is a fifth of a replay's time."""

    def write(self, sql: str, *parameters: object) -> None:
        if sql.startswith(_READ_BACK):
            super().write(sql, *parameters)

    def write_many(self, sql: str, rows: list[Row]) -> None:
        if sql.startswith(_READ_BACK):
            super().write_many(sql, rows)

    def emit(self, event: Event, id: object, time: float, detail: str | None = None) -> None:
        """Nobody will read it."""


@contextmanager
def replay_store(state: Path | None) -> Iterator[Store]:
    if state is None:
        with closing(_Unrecorded.in_memory()) as store:
            yield store
        return
    folder = StateFolder(state)
    try:
        with closing(_earlier_replays(state)) as store:
            yield store
            draft = state / f".{DATABASE_FILE}.draft"
            draft.unlink(missing_ok=True)
            draft.touch(0o600)
            store.row("VACUUM INTO ?", str(draft.absolute()))
            draft.replace(state / DATABASE_FILE)
    finally:
        folder.release()


def _earlier_replays(state: Path) -> Store:
    if not (state / DATABASE_FILE).exists():
        return Store.in_memory()
    with closing(Store.read_only(state)) as saved:
        if saved.get("controller") != saved.get(REPLAYS):
            raise InputError(
                f"{state} holds the state of a real run, which a replay would spoil. "
                "Give the replay a folder of its own with --state."
            )
        return saved.copy()
