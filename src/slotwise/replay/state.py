"""The store of a replay: in memory, and saved to a state folder only once the replay is whole."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from slotwise.model.errors import InputError
from slotwise.store.controllers import REPLAYS
from slotwise.store.database import DATABASE_FILE, ForgetfulStore, Store
from slotwise.store.folder import StateFolder


@contextmanager
def replay_store(state: Path | None) -> Iterator[Store]:
    if state is None:
        with closing(ForgetfulStore.in_memory()) as store:
            yield store
        return
    folder = StateFolder(state)
    try:
        with closing(_earlier_replays(state)) as store:
            yield store
            store.save_as(state)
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
