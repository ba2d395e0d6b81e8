"""Finds the Executors that have died, whose calls nobody will collect."""

import fcntl
import socket
import time
from pathlib import Path

from slotwise.model.ownership import CLIENT_LOCKS
from slotwise.store.batches import OPEN_BATCHES
from slotwise.store.database import Store

GONE = "its client had gone"


class Clients:
    """Watches Executors: one on this host by its lock on a file, and any other by its silence."""

    def __init__(self, folder: Path, store: Store) -> None:
        self._locks, self._store = folder / CLIENT_LOCKS, store
        rows = store.rows(
            f"SELECT DISTINCT client FROM batches WHERE client NOT NULL AND id IN ({OPEN_BATCHES})"
        )
        self._heard = dict.fromkeys((client for (client,) in rows), time.monotonic())

    def heard(self, client: str) -> None:
        if client in self._heard:
            self._heard[client] = time.monotonic()

    def watch(self, client: str) -> None:
        self._heard[client] = time.monotonic()

    def abandoned_tasks(self, silence: float) -> list[int]:
        gone = [
            client for client, heard in list(self._heard.items()) if self._is_gone(client, heard, silence)
        ]
        query = "SELECT id FROM tasks WHERE finished IS NULL"
        query += " AND batch IN (SELECT id FROM batches WHERE client = ?)"
        tasks = []
        for client in gone:
            del self._heard[client]
            tasks += [id for (id,) in self._store.rows(query, client)]
        return tasks

    def _is_gone(self, client: str, heard: float, silence: float) -> bool:
        name, _, host = client.partition("@")
        if host == socket.gethostname() and name.isalnum():
            try:
                with (self._locks / name).open("rb") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    (self._locks / name).unlink()
                    return True
            except BlockingIOError:
                return False
            except OSError:
                pass
        return time.monotonic() > heard + silence
