"""The finished tasks whose records have yet to be pushed."""

from collections.abc import Mapping

from slotwise.store.database import Store


def add_to_outbox(store: Store, task: int) -> None:
    store.write("INSERT OR IGNORE INTO outbox VALUES (?)", task)


def first_in_outbox(store: Store, most: int) -> list[int]:
    return [id for (id,) in store.rows("SELECT task FROM outbox LIMIT ?", most)]


def outbox_size(store: Store) -> int:
    return int(store.row("SELECT count(*) FROM outbox")[0])


def remove_from_outbox(store: Store, pushed: Mapping[int, int]) -> None:
    """Removes pushed tasks, each given with its revision. One that has since been retried stays."""
    with store.all_or_nothing():
        store.write_many(
            "DELETE FROM outbox WHERE task = ?1"
            " AND NOT EXISTS (SELECT 1 FROM tasks WHERE id = ?1 AND revision > ?2)",
            list(pushed.items()),
        )
