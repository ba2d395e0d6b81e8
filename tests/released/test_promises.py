"""What a release offered still works, and what it stored still opens."""

import shutil
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from slotwise.store.database import Store
from tests.released.surface import surface
from tests.released.write_folder import LOCAL_POOL, PIPELINE
from tests.support import free_port

HERE = Path(__file__).parent
WRITTEN_IN = "/tmp/example"


def test_every_released_name_still_exists(project):
    assert set((HERE / "surface.txt").read_text().splitlines()) - surface(project) == set()


@pytest.fixture(params=[1, 7, 12])
def released(request, project):
    """A project whose state folder the release wrote, and whose service was killed."""
    project.state.mkdir(mode=0o700)
    shutil.copy(HERE / f"format-{request.param}.db", project.state / "state.db")
    places = WRITTEN_IN, str(project.folder)
    with closing(sqlite3.connect(project.state / "state.db")) as db, db:
        for table, column in (("tasks", "command"), ("batches", "run_file")):
            db.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", places)
        db.execute("UPDATE meta SET value = ? WHERE key = 'port'", (free_port(),))
        for then_and_now in places, ("localhost", socket.gethostname()):
            db.execute("UPDATE meta SET value = replace(value, ?, ?) WHERE key = 'home'", then_and_now)
    project.configure(LOCAL_POOL + '[records]\nkeep = "36500d"\n')
    return project


def test_migrating_keeps_every_row(released):
    with closing(sqlite3.connect(released.state / "state.db")) as db:
        db.row_factory = sqlite3.Row
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        before = {table: [dict(row) for row in db.execute(f"SELECT * FROM {table}")] for table in tables}
    for decision in (each for each in before["decisions"] if "dry_run" in each):
        decision["outcome"] = "planned" if decision.pop("dry_run") else None
    with closing(Store.open(released.state)) as store:
        added = {"files_unrecorded", "project"} - {row["key"] for row in before["meta"]}
        for table, rows in before.items():
            after = store.rows(f"SELECT {', '.join(rows[0]) if rows else '*'} FROM {table}")
            kept = [row for row in after if table != "meta" or row[0] not in added]
            assert kept == [tuple(row.values()) for row in rows], table


def test_the_commands_read_it_and_leave_it_as_it_is(released):
    stored = (released.state / "state.db").read_bytes()
    status = released.json("status")
    assert {name: count for name, count in status["tasks"].items() if count} == {
        "succeeded": 9,
        "failed": 1,
        "running": 1,
        "waiting": 1,
    }
    assert [(pool["name"], pool["slots"]) for pool in status["pools"]] == [("local", 1), ("spark", 1)]
    assert released.slotwise("logs", "first:b").stdout == "b\n"
    assert "status 3" in released.slotwise("why", "bad").stdout
    assert "only planned" in released.slotwise("report", "-").stdout
    assert released.json("audit")["violations"] == []
    released.slotwise("simulate", released.state)
    assert (released.state / "state.db").read_bytes() == stored


def test_a_service_finishes_its_work_with_the_sizes_that_it_had_learned(released):
    (released / "go").touch()
    released.serve()
    released.slotwise("wait", "cut", "waits")
    released.slotwise(
        "submit", "--wait", released.tasks({"name": "learned", "command": "true", "memory": "auto"})
    )
    assert [attempt["cause"] for attempt in released.trace("cut")[0]["attempts"]] == ["lost", None]
    first, *_, last = (task["attempts"][0]["memory"] for task in released.trace("learned"))
    assert last < first / 2
    assert released.json("audit")["violations"] == []


def test_a_run_that_it_finished_is_not_run_again(released):
    (released / "go").touch()
    released.write("pipeline.toml", PIPELINE)
    released.slotwise("run", "pipeline.toml", "--resume")
    assert not (released / "ran.txt").exists()


def test_the_jobs_of_a_released_record_of_spark_get_the_work_of_their_executors(tmp_path):
    shutil.copy(HERE / "format-7.db", tmp_path / "state.db")
    with closing(sqlite3.connect(tmp_path / "state.db")) as db, db:
        db.execute("INSERT INTO job_stretches VALUES ('key', 100, 200, 0)")
        for id, since in (("a", 50), ("b", 150)):
            db.execute(
                "INSERT INTO executors VALUES ('key', ?, 2000, NULL, 0, ?, 300, NULL, 0, 0, 0, 0)",
                (id, since),
            )
    with closing(Store.open(tmp_path)) as store:
        work = store.row("SELECT core_seconds, least_seconds FROM job_stretches WHERE application = 'key'")
    assert work == (300, 75)
