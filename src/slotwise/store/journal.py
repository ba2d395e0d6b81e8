"""A pool's durable notes: intent, written before action."""

from slotwise.store.database import Store


class PoolJournal:
    def __init__(self, store: Store, pool: str) -> None:
        self._store = store
        self._pool = pool

    def get(self, key: str) -> str | None:
        found = self._store.row("SELECT value FROM journal WHERE pool = ? AND key = ?", self._pool, key)
        return None if found is None else str(found[0])

    def put(self, key: str, value: str) -> None:
        with self._store.all_or_nothing():
            self.stage(key, value)

    def delete(self, key: str) -> None:
        with self._store.all_or_nothing():
            self.stage(key, None)

    def stage(self, key: str, value: str | None) -> None:
        """Writes or deletes a note with the store's next commit."""
        if value is None:
            self._store.write("DELETE FROM journal WHERE pool = ? AND key = ?", self._pool, key)
        else:
            self._store.write("INSERT OR REPLACE INTO journal VALUES (?, ?, ?)", self._pool, key, value)


def pools_with_note(store: Store, key: str) -> list[str]:
    return [name for (name,) in store.rows("SELECT pool FROM journal WHERE key = ?", key)]
