"""Opens the SQLite database, brings it up to date, and commits writes in groups."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from slotwise.model.errors import InputError, UnreachableError
from slotwise.model.events import Event
from slotwise.model.ownership import OWNER_FILE, Owner
from slotwise.model.units import MB
from slotwise.store.schema import check_format, is_outdated, migrate

DATABASE_FILE = "state.db"
_SMALLEST_PAGE = 512  # SQLite's.
_QUICKLY_CHECKED = 32 * MB  # A command does not notice reading this much.
_LOG_KEPT = 64 * MB  # A log that a large commit has grown is cut back to this.
# Without WAL, a reader in the way fails a commit. The service's own are tried again, and must not stall it.
_BRIEF_MS, _PATIENT_MS = 200, 5000

_ROWS_AT_A_TIME = 100
"""Few enough that a long read never holds up a commit."""

_UNSTORABLE = sqlite3.IntegrityError, sqlite3.DataError, sqlite3.ProgrammingError, OverflowError, UnicodeError
"""What is wrong with one row, so that trying again would block every later commit."""
Row = Sequence[Any]


class StoreError(UnreachableError):
    """The store cannot be written for now, most often because the disk is full."""


class Store:
    """Writes wait in memory until `commit`, and stay there if it fails, so a full disk loses none.

    Each method takes `lock`. `Tasks` and the controller hold it for longer, to guard what is in memory.
    """

    def __init__(self, connection: sqlite3.Connection, path: Path | None = None) -> None:
        self.lock = threading.RLock()
        self.path = path
        self.problem = ""
        """Why the last commit failed."""
        self._db = connection
        self._pending: list[tuple[str, list[Row]]] = []
        self._file = path and path.stat()

    @classmethod
    def open(cls, folder: Path, *, wal: bool = True) -> "Store":
        """Opens the store for the folder's owner. Without `wal` it is safe on a network file system."""
        path = folder / DATABASE_FILE
        with _explained(path):
            if not path.exists():
                _create(path)
            # Read-only, since closing any other connection would move the log into a damaged or newer store.
            _inspect(path, every_page=True).close()
            db = _connect(path)
            db.execute(f"PRAGMA journal_mode = {'WAL' if wal else 'TRUNCATE'}")
            db.execute("PRAGMA synchronous = FULL")
            db.execute(f"PRAGMA journal_size_limit = {_LOG_KEPT}")
            migrate(db)
            _erase_free_pages(db)
            # Debian's SQLite overwrites what is deleted, so deleting would need as much room as it frees.
            db.execute("PRAGMA secure_delete = FAST")
            db.execute(f"PRAGMA busy_timeout = {_BRIEF_MS}")
        return cls(db, path)

    @classmethod
    def read_only(cls, folder: Path) -> "Store":
        """Opens a connection of its own, which neither takes the folder nor changes it."""
        if (owner := Owner.read(folder)) and owner.is_elsewhere(folder):
            raise UnreachableError(
                f"{folder} belongs to {owner}, and only that host may open it. Run this there."
            )
        path = folder / DATABASE_FILE
        if not path.is_file():
            raise InputError(
                f"{folder} holds no slotwise state. Run something first, or name the folder with --state."
            )
        with _explained(path):
            # An owner has checked it already. In a large store, damage is found where it is read.
            unchecked = not (folder / OWNER_FILE).exists()
            db = _inspect(path, every_page=unchecked and path.stat().st_size <= _QUICKLY_CHECKED)
            if is_outdated(db):
                with closing(db):
                    return cls(db, path).copy()
        return cls(db, path)

    @classmethod
    def in_memory(cls) -> "Store":
        db = _connect(None)
        migrate(db)
        return cls(db)

    def is_same_file(self, other: "Store") -> bool:
        """Says whether both opened one file. The state folder may have been deleted and made again."""
        return bool(self._file and other._file and os.path.samestat(self._file, other._file))

    def copy(self) -> "Store":
        """Returns an up-to-date copy in memory."""
        db = _connect(None)
        with _explained(self.path):
            self._db.backup(db)
        migrate(db)
        return Store(db)

    def write(self, sql: str, *parameters: object) -> None:
        self.write_many(sql, [parameters])

    def insert(self, table: str, /, **columns: object) -> None:
        self.write(_insert(table, *columns), *columns.values())

    def update(self, table: str, where: Mapping[str, object], /, **columns: object) -> None:
        self.write(_update(table, tuple(where), *columns), *columns.values(), *where.values())

    def write_many(self, sql: str, rows: list[Row]) -> None:
        self.write_essential(sql, rows)

    def write_essential(self, sql: str, rows: list[Row]) -> None:
        """Writes rows that the running controller reads back. Even a `ForgetfulStore` keeps them."""
        with self.lock:
            self._pending.append((sql, rows))

    def emit(self, event: Event, id: object, time: float, detail: str | None = None) -> None:
        self.write(INSERT_EVENT, time, event.value.entity, id, event.value.name, detail)

    def commit(self, *, patient: bool = False) -> None:
        """`patient` is for a user's request, which is not tried again."""
        with self.lock:
            try:
                self._commit(patient, self._write_all)
            except _UNSTORABLE:
                self._commit(patient, self._write_what_can_be_stored)

    def empty_log(self) -> None:
        """Gives the write-ahead log's room back to the disk, unless a reader or a full disk prevents it."""
        with self.lock, suppress(sqlite3.OperationalError):
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _commit(self, patient: bool, write: Callable[[], None]) -> None:
        db = self._db
        # A problem whose writes were given up is over too.
        if not (self._pending or self.problem):
            return
        try:
            if patient:
                db.execute(f"PRAGMA busy_timeout = {_PATIENT_MS}")
            db.execute("BEGIN IMMEDIATE")
            write()
            db.execute("COMMIT")
        except _UNSTORABLE:
            raise
        except sqlite3.DatabaseError as error:
            self.problem = f"cannot write {self.path}: {error}. Work resumes once it can be written"
            raise StoreError(self.problem) from error
        finally:
            if db.in_transaction:
                db.execute("ROLLBACK")
            if patient:
                db.execute(f"PRAGMA busy_timeout = {_BRIEF_MS}")
        self._pending.clear()
        self.problem = ""

    def _write_all(self) -> None:
        for sql, rows in self._pending:
            self._db.executemany(sql, rows)

    def _write_what_can_be_stored(self) -> None:
        import structlog  # Commands that only read the store start sooner without it.

        for sql, rows in self._pending:
            for row in rows:
                try:
                    self._db.execute(sql, row)
                except _UNSTORABLE as error:
                    # Without the row, which may hold a secret.
                    structlog.get_logger().error("a record is lost", statement=sql, problem=str(error))

    @contextmanager
    def all_or_nothing(self, *, patient: bool = False) -> Iterator[None]:
        """Commits the block's writes, or forgets them. Use it where the caller is told of a failure."""
        with self.lock:
            self.commit(patient=patient)
            try:
                yield
                self._commit(patient, self._write_all)
            except _UNSTORABLE as error:
                raise StoreError(f"cannot store this in {self.path}: {error}") from error
            finally:
                self._pending.clear()

    def rows(self, sql: str, *parameters: object) -> Iterator[Any]:
        """Yields committed rows, fetched as they are used."""
        with _explained(self.path):
            with self.lock:
                cursor = self._db.execute(sql, parameters)
            while True:
                with self.lock:
                    some = cursor.fetchmany(_ROWS_AT_A_TIME)
                if not some:
                    return
                yield from some

    def row(self, sql: str, *parameters: object) -> Any:
        try:
            with self.lock:
                return self._db.execute(sql, parameters).fetchone()
        except sqlite3.DatabaseError:
            with _explained(self.path):
                raise

    def get(self, key: str, default: Any = None) -> Any:
        found = self.row("SELECT value FROM meta WHERE key = ?", key)
        return default if found is None else found[0]

    def put(self, key: str, value: object) -> None:
        self.write_essential("INSERT OR REPLACE INTO meta VALUES (?, ?)", [(key, value)])

    def forget(self, *keys: str) -> None:
        self.write_many("DELETE FROM meta WHERE key = ?", [(key,) for key in keys])

    def save_as(self, folder: Path) -> None:
        """Saves this store as the folder's database, which is replaced whole or not at all."""
        draft = folder / f".{DATABASE_FILE}.draft"
        draft.unlink(missing_ok=True)
        draft.touch(0o600)
        self.row("VACUUM INTO ?", str(draft.absolute()))
        draft.replace(folder / DATABASE_FILE)

    def close(self) -> None:
        with suppress(sqlite3.DatabaseError, OSError):
            # It is left as one plain file, which can be read with no write access and from any host. SQLite
            # deletes the log by its name, which is another store's if the folder has been made again.
            if self.path and self._file and os.path.samestat(self._file, self.path.stat()):
                self._db.execute("PRAGMA busy_timeout = 0")
                self._db.execute("PRAGMA journal_mode = DELETE")
        self._db.close()


class ForgetfulStore(Store):
    """A store that drops records, for a replay that nobody will read. They take a fifth of its time."""

    def write_many(self, sql: str, rows: list[Row]) -> None:
        pass


INSERT_EVENT = "INSERT INTO events (time, entity, id, event, detail) VALUES (?, ?, ?, ?, ?)"


@cache
def _insert(table: str, *columns: str) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


@cache
def _update(table: str, where: tuple[str, ...], *columns: str) -> str:
    return f"UPDATE {table} SET {' = ?, '.join(columns)} = ? WHERE {' = ? AND '.join(where)} = ?"


def _connect(path: Path | None, mode: str = "rw") -> sqlite3.Connection:
    address = f"{path.absolute().as_uri()}?mode={mode}" if path else ":memory:"
    db = sqlite3.connect(address, uri=True, timeout=10, isolation_level=None, check_same_thread=False)
    db.execute("PRAGMA recursive_triggers = ON")
    return db


def _erase_free_pages(db: sqlite3.Connection) -> None:
    """Vacuums once, if a migration has asked for it. With no room for that, the next start tries again."""
    if db.execute("SELECT 1 FROM meta WHERE key = 'needs_vacuum'").fetchone():
        with suppress(sqlite3.OperationalError):
            db.execute("VACUUM")
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            db.execute("DELETE FROM meta WHERE key = 'needs_vacuum'")


def _create(path: Path) -> None:
    """Creates the database whole or not at all, so an empty file is always a damaged one."""
    draft = path.with_name(f".{path.name}.draft")
    for name in (path, draft):
        for suffix in ("", "-wal", "-shm", "-journal"):
            Path(f"{name}{suffix}").unlink(missing_ok=True)
    draft.touch(0o600)
    with closing(_connect(draft)) as db:
        migrate(db)
    draft.replace(path)


def _inspect(path: Path, *, every_page: bool) -> sqlite3.Connection:
    """Returns a read-only connection to a store that this version can read."""
    if path.stat().st_size < _SMALLEST_PAGE:
        # SQLite would take it for a new one, and delete its log.
        raise sqlite3.DatabaseError("it is empty, or nearly")
    with ExitStack() as undo:
        db = undo.enter_context(closing(_connect(path, "ro")))
        try:
            check_format(db, path)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_READONLY_ROLLBACK:
                raise
            # Without WAL, a commit that a crash cut short can be undone only by a writer.
            with closing(_connect(path)) as writer:
                check_format(writer, path)
        if every_page and (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict.splitlines()[-1])
        undo.pop_all()
    return db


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
