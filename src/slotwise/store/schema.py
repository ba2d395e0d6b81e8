"""The store's format: which one a database has, and bringing it up to date."""

import sqlite3
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path

from slotwise.model.errors import InputError

_APPLICATION_ID = int.from_bytes(b"slot")


@cache
def migrations() -> Sequence[str]:
    scripts = sorted((files(__package__) / "migrations").iterdir(), key=lambda script: script.name)
    return [script.read_text() for script in scripts if script.name.endswith(".sql")]


def check_format(db: sqlite3.Connection, path: Path) -> None:
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise InputError(f"{path} is another program's database. Name another folder with --state.")
    if (found := _format(db)) > len(migrations()):
        raise InputError(
            f"{path} has format {found}, from a newer slotwise; this one reads up to format "
            f"{len(migrations())}. Upgrade slotwise, or name another folder with --state."
        )


def is_outdated(db: sqlite3.Connection) -> bool:
    return _format(db) < len(migrations())


def migrate(db: sqlite3.Connection) -> None:
    """Applies the missing migrations in order, each in one transaction."""
    done = _format(db)
    for number, script in enumerate(migrations()[done:], done + 1):
        marks = f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {number};"
        try:
            db.executescript(f"BEGIN; {script}; {marks} COMMIT;")
        finally:
            db.rollback()


def _format(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])
