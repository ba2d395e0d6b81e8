"""The store when its disk is full, its file is damaged or old, or readers are in its way."""

import os
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest
from structlog.testing import capture_logs

from slotwise.model.errors import InputError
from slotwise.store import schema
from slotwise.store.database import DATABASE_FILE, Store, StoreError
from tests.store.damage import DAMAGES, contents
from tests.support import wait_until

LARGE = "x" * 100_000


@pytest.fixture
def store(tmp_path):
    with closing(Store.open(tmp_path)) as store:
        yield store


def leave_room(store, pages):
    store.row(f"PRAGMA max_page_count = {store.row('PRAGMA page_count')[0] + pages}")


def save(store, **values):
    for key, value in values.items():
        store.put(key, value)
    store.commit()


def as_a_crash_leaves_it(folder):
    copy = folder.with_name(f"{folder.name}-crashed")
    return shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("*-shm"))


def test_writes_wait_out_a_full_disk_and_then_land_together(store):
    leave_room(store, 0)
    with pytest.raises(StoreError, match="disk is full"):
        save(store, small=1, large=LARGE)
    assert store.problem and store.get("small") is None
    leave_room(store, 1000)
    store.commit()
    assert (store.problem, store.get("small"), store.get("large")) == ("", 1, LARGE)


def test_a_refused_write_is_forgotten_and_holds_nothing_up(store):
    leave_room(store, 0)
    with pytest.raises(StoreError), store.all_or_nothing():
        store.put("large", LARGE)
    store.commit()
    assert (store.problem, store.get("large")) == ("", None)


def test_a_value_that_cannot_be_stored_leaves_nothing_half_written(store):
    with pytest.raises(StoreError, match="too large"), store.all_or_nothing():
        store.put("first", 1)
        store.put("second", 2**64)
    assert store.get("first") is None
    save(store, third=3)


@pytest.mark.parametrize("opened", [Store.open, Store.read_only])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_store_and_its_log_are_left_as_they_are(store, tmp_path, damage, opened):
    save(store, large=LARGE)
    store.row("PRAGMA wal_checkpoint(TRUNCATE)")
    save(store, output_bytes=1)
    folder = as_a_crash_leaves_it(tmp_path)
    DAMAGES[damage](folder / DATABASE_FILE)
    before = contents(folder)
    with pytest.raises(InputError, match=r"state\.db is damaged .* Restore it"):
        opened(folder).row("SELECT count(detail) FROM events")
    assert contents(folder) == before and len(before) == 2


def test_a_torn_log_costs_only_the_commit_that_was_being_written(store, tmp_path):
    save(store, whole=1)
    save(store, torn=LARGE)
    folder = as_a_crash_leaves_it(tmp_path)
    log = folder / f"{DATABASE_FILE}-wal"
    os.truncate(log, log.stat().st_size - 20_000)
    for opened in Store.read_only, Store.open:
        with closing(opened(folder)) as again:
            assert (again.get("whole"), again.get("torn")) == (1, None)


@pytest.mark.parametrize("opened", [Store.open, Store.read_only])
def test_without_wal_a_commit_that_a_crash_cut_short_is_undone(tmp_path, opened):
    with closing(Store.open(tmp_path, wal=False)) as store:
        save(store, whole=1)
        store.row("PRAGMA cache_size = 1")
        store.row("BEGIN")
        store.row("INSERT INTO meta VALUES ('torn', ?)", LARGE * 5)
        folder = as_a_crash_leaves_it(tmp_path)
    with closing(opened(folder)) as again:
        assert (again.get("whole"), again.get("torn")) == (1, None)


def test_a_deleted_store_starts_afresh_whatever_its_log_held(store, tmp_path):
    save(store, old=1)
    folder = as_a_crash_leaves_it(tmp_path)
    (folder / DATABASE_FILE).unlink()
    with closing(Store.open(folder)) as again:
        assert again.get("old") is None


@pytest.mark.parametrize("opened", [Store.open, Store.read_only])
@pytest.mark.parametrize(
    ("mark", "message"), [("user_version", "from a newer slotwise"), ("application_id", "another program's")]
)
def test_a_newer_or_foreign_database_is_refused_untouched(store, tmp_path, mark, message, opened):
    store.row(f"PRAGMA {mark} = 999")
    folder = as_a_crash_leaves_it(tmp_path)
    before = contents(folder)
    with pytest.raises(InputError, match=message):
        opened(folder)
    assert contents(folder) == before


def test_migrations_run_in_order_and_each_is_all_or_nothing(tmp_path, monkeypatch):
    Store.open(tmp_path).close()
    second, third = "CREATE TABLE steps (n); INSERT INTO steps VALUES (2)", "INSERT INTO steps VALUES (3)"
    scripts = [*schema.migrations(), second, f"{third}; INSERT INTO nowhere VALUES (0)"]
    monkeypatch.setattr(schema, "migrations", lambda: scripts)

    def steps():
        with closing(sqlite3.connect(tmp_path / DATABASE_FILE)) as db:
            return [n for (n,) in db.execute("SELECT n FROM steps")]

    with pytest.raises(StoreError, match="nowhere"):
        Store.open(tmp_path)
    assert steps() == [2]

    scripts[-1] = third
    with closing(Store.read_only(tmp_path)) as reader:
        assert list(reader.rows("SELECT n FROM steps")) == [(2,), (3,)]
    assert steps() == [2]
    for _ in range(2):
        Store.open(tmp_path).close()
        assert steps() == [2, 3]


def test_without_wal_readers_come_and_go_and_see_only_whole_commits(tmp_path):
    seen, stop = [], threading.Event()

    def read():
        while not stop.is_set():
            with closing(Store.read_only(tmp_path)) as reader:
                seen.append({n for (n,) in reader.rows("SELECT value FROM meta WHERE key IN ('a', 'b')")})

    def write():
        with store.all_or_nothing(patient=True):
            store.put("a", count := store.get("a") + 1)
            store.put("b", count)
        return count > 30 and len(seen) > 30

    with closing(Store.open(tmp_path, wal=False)) as store:
        save(store, a=0, b=0)
        readers = [threading.Thread(target=read) for _ in range(3)]
        for reader in readers:
            reader.start()
        try:
            wait_until(write, "writes and reads")
            assert all(reader.is_alive() for reader in readers)
        finally:
            stop.set()
            for reader in readers:
                reader.join()
        assert not list(tmp_path.glob("*-wal"))
    assert {len(values) for values in seen} == {1}


def test_without_wal_a_slow_reader_delays_the_service_and_fails_no_request(tmp_path):
    with closing(Store.open(tmp_path, wal=False)) as store, closing(Store.read_only(tmp_path)) as reader:
        reading = reader.rows("SELECT a.name FROM sqlite_master a, sqlite_master b")
        next(reading)
        with pytest.raises(StoreError, match="locked"):
            save(store, first=1)
        threading.Timer(0.5, list, [reading]).start()
        with store.all_or_nothing(patient=True):
            store.put("second", 2)
        assert (reader.get("first"), reader.get("second")) == (1, 2)


@pytest.mark.parametrize("bad", [None, 2**70, "\ud800", object()])
def test_a_write_that_can_never_be_stored_costs_no_other(store, bad):
    store.put("before", 1)
    store.write_many("INSERT INTO journal VALUES ('pool', ?, ?)", [("a", "x"), ("b", bad), ("c", "x")])
    store.put("after", 2)
    with capture_logs() as logs:
        store.commit()
    assert (store.get("before"), store.get("after"), store.problem) == (1, 2, "")
    assert list(store.rows("SELECT key FROM journal")) == [("a",), ("c",)]
    assert [log["log_level"] for log in logs] == ["error"]


def test_a_request_with_such_a_write_is_refused_whole(store):
    with pytest.raises(StoreError, match="NOT NULL"), store.all_or_nothing():
        store.put("half", 1)
        store.write("INSERT INTO journal VALUES ('pool', 'key', NULL)")
    store.commit()
    assert (store.get("half"), store.problem) == (None, "")


def test_closing_a_deleted_store_leaves_the_log_of_the_one_made_in_its_place(tmp_path):
    folder = tmp_path / "state"
    folder.mkdir()
    old = Store.open(folder)
    shutil.rmtree(folder)
    folder.mkdir()
    with closing(Store.open(folder)) as new:
        old.close()
        new.put("mark", 1)
        new.commit()
        with closing(Store.read_only(folder)) as reader:
            assert reader.get("mark") == 1
