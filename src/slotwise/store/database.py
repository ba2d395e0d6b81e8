"""Opens the SQLite database, brings it up to date, and commits writes in groups."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

from slotwise.model.errors import InputError, UnreachableError
from slotwise.model.events import Event

DATABASE_FILE = "state.db"
_APPLICATION_ID = int.from_bytes(b"slot")

Row = Sequence[Any]


class StoreError(UnreachableError):
    """The store cannot be written for now, most often because the disk is full."""


class Store:
    """Writes wait in memory until `commit`, and stay there if it fails, so a full disk loses none.

    `lock` guards the store and all that the service keeps in memory beside it.
    """

    def __init__(self, connection: sqlite3.Connection, path: Path | None = None) -> None:
        self.lock = threading.RLock()
        self.path = path
        self.problem = ""
        """Why the last commit failed."""
        self._db = connection
        self._pending: list[tuple[str, Row | list[Row]]] = []

    @classmethod
    def open(cls, folder: Path, *, wal: bool = True) -> "Store":
        """For the folder's owner. Without `wal` it is safe on a network file system."""
        path = folder / DATABASE_FILE
        if path.exists():
            with _explained(path):
                # Looked at before anything is written, so that a damaged or newer store stays as it is.
                db = _connect(path)
                try:
                    _check_version(db, path)
                    if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                        raise sqlite3.DatabaseError(verdict)
                finally:
                    db.close()
        with _explained(path):
            path.touch(0o600)
            db = _connect(path)
            db.execute(f"PRAGMA journal_mode = {'WAL' if wal else 'TRUNCATE'}")
            db.execute("PRAGMA synchronous = FULL")
            db.execute("PRAGMA journal_size_limit = 67108864")
            _migrate(db)
            # A reader in the way fails a commit, which is tried again. It must not stall the service.
            db.execute("PRAGMA busy_timeout = 200")
        return cls(db, path)

    @classmethod
    def read_only(cls, folder: Path) -> "Store":
        """A connection of its own, which neither takes the folder nor changes it."""
        path = folder / DATABASE_FILE
        if not path.is_file():
            raise InputError(
                f"{folder} holds no slotwise state. Run something first, or name the folder with --state."
            )
        with _explained(path):
            db = _connect(path, "ro")
            if _check_version(db, path) < len(_migrations()):
                return cls(db, path).copy()
        return cls(db, path)

    @classmethod
    def in_memory(cls) -> "Store":
        db = _connect(None)
        _migrate(db)
        return cls(db)

    def copy(self) -> "Store":
        """An up-to-date copy in memory."""
        db = _connect(None)
        with _explained(self.path):
            self._db.backup(db)
        _migrate(db)
        return Store(db)

    def write(self, sql: str, *parameters: object) -> None:
        self._pending.append((sql, parameters))

    def write_many(self, sql: str, rows: list[Row]) -> None:
        self._pending.append((sql, rows))

    def emit(self, event: Event, id: object, time: float, detail: str | None = None) -> None:
        declared = event.value
        self._pending.append((INSERT_EVENT, (time, declared.entity, id, declared.name, detail)))

    def commit(self) -> None:
        if not self._pending:
            return
        db = self._db
        try:
            db.execute("BEGIN IMMEDIATE")
            for sql, parameters in self._pending:
                (db.executemany if isinstance(parameters, list) else db.execute)(sql, parameters)
            db.execute("COMMIT")
        except sqlite3.DatabaseError as error:
            if db.in_transaction:
                db.execute("ROLLBACK")
            self.problem = f"cannot write {self.path}: {error}. Work resumes once it can be written"
            raise StoreError(self.problem) from error
        self._pending.clear()
        self.problem = ""

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Commit the block's writes, or forget them. For what the caller will be told has failed."""
        with self.lock:
            self.commit()
            try:
                yield
                self.commit()
            finally:
                self._pending.clear()

    def rows(self, sql: str, *parameters: object) -> Iterator[Any]:
        """Committed rows, fetched as they are used."""
        with _explained(self.path):
            yield from self._db.execute(sql, parameters)

    def row(self, sql: str, *parameters: object) -> Any:
        try:
            return self._db.execute(sql, parameters).fetchone()
        except sqlite3.DatabaseError:
            with _explained(self.path):
                raise

    def get(self, key: str, default: Any = None) -> Any:
        found = self.row("SELECT value FROM meta WHERE key = ?", key)
        return default if found is None else found[0]

    def put(self, key: str, value: object) -> None:
        self.write("INSERT OR REPLACE INTO meta VALUES (?, ?)", key, value)

    def close(self) -> None:
        with suppress(sqlite3.DatabaseError):
            # Left as one plain file, which can be read with no write access and from any host.
            self._db.execute("PRAGMA busy_timeout = 0")
            self._db.execute("PRAGMA journal_mode = DELETE")
        self._db.close()


INSERT_EVENT = "INSERT INTO events (time, entity, id, event, detail) VALUES (?, ?, ?, ?, ?)"


def _connect(path: Path | None, mode: str = "rw") -> sqlite3.Connection:
    address = f"{path.absolute().as_uri()}?mode={mode}" if path else ":memory:"
    db = sqlite3.connect(address, uri=True, timeout=10, isolation_level=None, check_same_thread=False)
    db.execute("PRAGMA recursive_triggers = ON")
    return db


def _migrations() -> list[str]:
    scripts = sorted((files(__package__) / "migrations").iterdir(), key=lambda script: script.name)
    return [script.read_text() for script in scripts if script.name.endswith(".sql")]


def _check_version(db: sqlite3.Connection, path: Path) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID and (
        db.execute("SELECT 1 FROM sqlite_master").fetchone()
    ):
        raise InputError(f"{path} is another program's database. Name another folder with --state.")
    if version > len(_migrations()):
        raise InputError(
            f"{path} has format {version}, from a newer slotwise; this one reads up to format "
            f"{len(_migrations())}. Upgrade slotwise, or name another folder with --state."
        )
    return version


def _migrate(db: sqlite3.Connection) -> None:
    done = db.execute("PRAGMA user_version").fetchone()[0]
    for number, script in enumerate(_migrations()[done:], done + 1):
        marks = f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {number};"
        db.executescript(f"BEGIN; {script}; {marks} COMMIT;")


@contextmanager
def _explained(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        raise StoreError(f"cannot use {path}: {error}") from error
    except sqlite3.DatabaseError as error:
        if type(error) is not sqlite3.DatabaseError:
            raise
        raise InputError(
            f"{path} is damaged ({error}), and has been left as it is. Restore it from a backup, "
            "save what can be saved with `sqlite3 FILE .recover`, or name another folder with --state."
        ) from error
