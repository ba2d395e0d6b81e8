"""A state folder that is copied, moved or restored, with real services and agents."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from slotwise.model.ownership import AGENT_TOKEN_FILE, Owner
from tests.hosts import hosts
from tests.project import is_alive, until
from tests.standins.platform import platform
from tests.support import free_port, wait_until

TASK = {"command": f"echo $$ >> starts; {until('go')}"}
POOL = "pools.main = { cpus = 1, max_workers = 2 }\n"
BY_HAND = """
    controller = { url = "auto", period = "0.2s" }
    pools.far = { mode = "observe", max_workers = 2 }
"""


def stop(service):
    service.terminate()
    assert service.wait(60) == 0


def back_up(state, to):
    """As the manual says to, for a service that runs."""
    shutil.copytree(state, to, ignore=shutil.ignore_patterns("state.db*"))
    with (
        closing(sqlite3.connect(state / "state.db")) as db,
        closing(sqlite3.connect(to / "state.db")) as copy,
    ):
        db.backup(copy)
    return to


def start_task(project):
    project.slotwise("submit", project.tasks(TASK))
    pid = project.wait_for("starts")
    wait_until(lambda: project.trace()[0]["attempts"], "the attempt to be stored")
    return pid


def assert_task_ends_having_run_once(project, pid, state):
    assert is_alive(pid)
    (project / "go").touch()
    project.slotwise("wait", "--state", state)
    assert [attempt["cause"] for attempt in project.trace("--state", state)[0]["attempts"]] == [None]
    assert (project / "starts").read_text() == pid


def why_observing(project, state):
    return wait_until(lambda: project.pool("main", state)["observing"], "the pool to only observe")


def test_a_copy_beside_its_running_original_outlasts_the_lease_and_touches_nothing(project):
    project.configure(POOL + 'controller = { period = "0.2s" }')
    project.serve()
    pid = start_task(project)
    copy = back_up(project.state, project / "copy")
    with closing(sqlite3.connect(copy / "state.db")) as db, db:
        db.execute("UPDATE workers SET lease = 0.01")
    other = project.write(
        "copy.toml", POOL + f'controller = {{ period = "0.2s", listen = "127.0.0.1:{free_port()}" }}'
    )
    project.serve("--state", copy, "-c", other)
    began = wait_until(lambda: project.pool("main", copy)["last_good_tick"])
    # A worker is given up 3 s after its lease.
    wait_until(lambda: project.pool("main", copy)["last_good_tick"] > began + 4, "the lease to be long over")
    assert [attempt["cause"] for attempt in project.trace("--state", copy)[0]["attempts"]] == [None]
    assert f"{project.state} on " in why_observing(project, copy)
    assert "takes no tasks" in project.slotwise("submit", "tasks.jsonl", "--state", copy, status=2).stderr

    stray = project.start(
        *("worker", "--url", Owner.read(copy).local_url, "--pool", "main"),
        env=project.environment | {"SLOTWISE_AGENT_TOKEN": (copy / AGENT_TOKEN_FILE).read_text()},
    )
    assert_task_ends_having_run_once(project, pid, project.state)
    assert stray.poll() is None and "Connected" not in stray.log()


def test_a_copy_of_a_stopped_service_leaves_the_original_its_port_its_agent_and_its_records(project):
    with platform() as endpoint:
        endpoint.answer = lambda body: 500
        project.configure(
            POOL + f'controller.listen = "127.0.0.1:{free_port()}"\nrecords.push.url = "{endpoint.url}"'
        )
        original = project.serve()
        pid = start_task(project)
        project.slotwise("submit", project.tasks({"command": "true", "priority": 0}))
        project.slotwise("cancel", 2)
        stop(original)
        assert endpoint.requests
        endpoint.requests.clear()
        copy = shutil.copytree(project.state, project / "copy")

        refused = project.slotwise("run", "tasks.jsonl", "--state", copy, status=2)
        assert f"a copy of {project.state} on " in refused.stderr
        observer = project.serve("--state", copy)
        assert "--take-over" in why_observing(project, copy)
        stop(observer)
        assert not endpoint.requests

        project.serve("--state", copy)
        project.serve()
        (project / "go").touch()
        project.slotwise("wait", 1)
        assert (project / "starts").read_text() == pid


@pytest.mark.parametrize(("to", "flags"), [("elsewhere", ["--take-over"]), (".slotwise", [])])
def test_a_backup_acts_in_its_old_place_or_once_it_takes_over_and_a_second_one_does_not(project, to, flags):
    project.configure(POOL)
    original = project.serve()
    pid = start_task(project)
    first, second = back_up(project.state, project / "first"), back_up(project.state, project / "second")
    assert "Stop that first" in project.slotwise("serve", "--take-over", "--state", first, status=2).stderr
    original.kill()
    original.wait()
    shutil.rmtree(project.state)
    restored = first.rename(project / to)
    stop(project.serve("--state", restored, *flags))
    project.serve("--state", restored)
    project.serve("--state", second)
    assert f"a copy of {project.state} on " in why_observing(project, second)
    assert not project.pool("main", restored)["observing"]
    assert_task_ends_having_run_once(project, pid, restored)


def test_a_moved_folder_needs_no_flag(project):
    project.configure(POOL)
    original = project.serve()
    pid = start_task(project)
    stop(original)
    moved = project.state.rename(project / "moved")
    project.serve("--state", moved)
    assert_task_ends_having_run_once(project, pid, moved)


def test_a_project_copied_between_runs_goes_its_own_way(project):
    tasks = project.tasks({"command": "echo ran >> starts"})
    project.slotwise("run", tasks)
    copy = shutil.copytree(project.state, project / "copy")
    project.serve()
    project.slotwise("run", tasks, "--state", copy, "--resume")
    assert (project / "starts").read_text() == "ran\n"
    owners = set()
    for state in (project.state, copy):
        with closing(sqlite3.connect(state / "state.db")) as db:
            owners.add(db.execute("SELECT value FROM meta WHERE key = 'owner'").fetchone())
    assert len(owners) == 2
    assert (copy / AGENT_TOKEN_FILE).read_text() != (project.state / AGENT_TOKEN_FILE).read_text()


def test_another_host_acts_for_the_same_folder_but_not_for_a_copy(project):
    project.configure(BY_HAND)
    with hosts(project) as (login1, login2, _):
        stop(login1.serve())
        copy = shutil.copytree(project.state, project / "copy")
        observer = login2.serve("--state", copy, hide=project.state)
        assert f"a copy of {project.state} on login1" in observer.log()
        stop(observer)
        assert "a copy of" not in login2.serve().log()
