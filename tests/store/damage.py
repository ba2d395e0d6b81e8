"""What can become of a database file."""

import os
import random
import sqlite3
from contextlib import closing


def overwrite(path, position, size):
    with path.open("r+b") as file:
        file.seek(position)
        file.write(random.Random(0).randbytes(size))


def spoil_a_page(path):
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'events'").fetchone()
        (size,) = db.execute("PRAGMA page_size").fetchone()
    overwrite(path, (page - 1) * size, size)


DAMAGES = {
    "garbage": lambda path: overwrite(path, 0, path.stat().st_size),
    "cut in half": lambda path: os.truncate(path, path.stat().st_size // 2),
    "empty": lambda path: os.truncate(path, 0),
    "a bad page": spoil_a_page,
}


def contents(folder):
    """Of the database and its log. An empty log, and the index beside it, hold nothing."""
    files = [path for path in folder.glob("state.db*") if not path.name.endswith("-shm")]
    return {path.name: data for path in files if (data := path.read_bytes()) or path.suffix == ".db"}
