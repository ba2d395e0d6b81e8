"""What callers send that is kept in files, each named by its digest: large objects, and environments.

An environment holds secrets. It never enters the database, whose free pages and log would keep it.
"""

import json
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import xxhash

from slotwise.store.batches import OPEN_BATCHES
from slotwise.store.database import Store
from slotwise.store.folder import write_private

OBJECTS_FOLDER = "objects"
_KEPT_SECONDS = (
    10  # A large object that no call needs is kept this long, since the next call often has it too.
)
_NEEDED = f"""
    SELECT digest FROM batch_objects
    WHERE batch IN ({OPEN_BATCHES} UNION ALL SELECT id FROM batches WHERE NOT accepted)
"""


class Objects:
    def __init__(self, store: Store) -> None:
        """A store in memory has no folder, and keeps nothing."""
        self._store, self.folder = store, store.path and store.path.parent / OBJECTS_FOLDER
        self._kept_until = {path.name: 0.0 for path in (self.folder.glob("*") if self.folder else ())}
        self._environments: dict[str, dict[str, str]] = {}

    def missing(self, digests: Iterable[str]) -> list[str]:
        """Returns the digests that it lacks, and keeps the others until the submission has come."""
        with self._store.lock:
            present = self._kept_until.keys() & digests
            self._kept_until |= dict.fromkeys(present, time.monotonic() + _KEPT_SECONDS)
            return [digest for digest in digests if digest not in present]

    def add(self, data: bytes) -> None:
        digest = self._write(data)
        with self._store.lock:
            self._kept_until[digest] = time.monotonic() + _KEPT_SECONDS

    def path(self, digest: str) -> Path | None:
        return self.folder / digest if self.folder and digest in self._kept_until else None

    def add_environment(self, environment: Mapping[str, str]) -> str:
        """Returns its digest. The caller holds the store's lock until a batch refers to it."""
        data = json.dumps(environment, sort_keys=True).encode()
        if (digest := xxhash.xxh3_128_hexdigest(data)) not in self._kept_until:
            self._kept_until[self._write(data)] = 0
        return digest

    def environment(self, digest: str) -> dict[str, str] | None:
        if digest not in self._environments and (path := self.path(digest)):
            with suppress(FileNotFoundError):
                self._environments[digest] = json.loads(path.read_bytes())
        return self._environments.get(digest)

    def hurry(self) -> None:
        """Makes the next sweep keep no object merely in case it is needed."""
        with self._store.lock:
            self._kept_until = dict.fromkeys(self._kept_until, 0)

    def sweep(self) -> None:
        """Deletes the objects that no unfinished task needs."""
        with self._store.lock:
            due = {each for each, until in self._kept_until.items() if until <= time.monotonic()}
            for digest in due - {each for (each,) in self._store.rows(_NEEDED)} if due else ():
                if path := self.path(digest):
                    path.unlink(missing_ok=True)
                del self._kept_until[digest]
                self._environments.pop(digest, None)

    def _write(self, data: bytes) -> str:
        digest = xxhash.xxh3_128_hexdigest(data)
        if self.folder:
            self.folder.mkdir(0o700, exist_ok=True)
            write_private(self.folder / digest, data)
        return digest
