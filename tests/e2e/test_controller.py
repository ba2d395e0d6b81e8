"""The service's own life: slow providers, rivals, signals and crashes."""

import threading

import pytest

from slotwise import Task
from tests.project import is_alive, until
from tests.standins.spyt import spyt_cluster
from tests.support import wait_until

LOCAL = "[pools.local]\nperiod = 0.2\nscaling = { idle_timeout = 0 }\n"


@pytest.fixture
def spyt(tmp_path):
    with spyt_cluster(tmp_path) as spyt:
        yield spyt


def test_a_provider_that_hangs_delays_no_other_pool(project, spyt):
    spyt.launch(slots=1)
    answer = threading.Event()
    spyt.yt.proxy.before("get_operation", answer.wait)
    project.configure(spyt.configuration().replace("retry_for = 0", 'request_timeout = "5m"') + LOCAL)
    project.serve()
    try:
        project.slotwise("submit", "--wait", "--", "true")
        wait_until(lambda: project.pool("local")["slots"] == 0, "the local worker to go")
        assert project.pool("spark")["reason"] == "not read yet"
    finally:
        answer.set()


def test_sigterm_ends_the_shrink_in_hand_and_exits_clean(project, spyt):
    app = spyt.occupy(*spyt.launch(slots=2))
    project.configure(spyt.configuration())
    service = project.serve()
    spyt.yt.cluster.abort_delay = 2
    spyt.yt.proxy.after("suspend_operation", service.terminate)
    spyt.master.end_application(app)
    assert service.wait(60) == 0
    assert (spyt.operation.user_slots, spyt.operation.suspended) == (0, False)
    assert project.json("audit")["violations"] == []


def test_a_pool_removed_in_the_middle_of_a_shrink_finishes_it(project, spyt):
    app = spyt.occupy(*spyt.launch(slots=2))
    project.configure(spyt.configuration())
    service = project.serve()

    def remove_the_pool():
        project.configure(LOCAL)
        wait_until(lambda: "configuration reloaded" in service.log(), "the reload")

    spyt.yt.cluster.abort_delay = 6
    spyt.yt.proxy.after("suspend_operation", remove_the_pool)
    spyt.master.end_application(app)
    wait_until(lambda: "resume_operation" in spyt.yt.proxy.changes(), "the operation to be resumed")
    assert spyt.operation.user_slots == 0


def test_a_second_controller_is_refused_and_told_the_owner(project):
    first = project.serve()
    assert str(first.pid) in project.slotwise("serve", status=2).stderr
    assert first.poll() is None


def test_local_workers_and_their_tasks_are_adopted_after_a_crash(project):
    project.configure(LOCAL)
    assert "logs can be written" in project.slotwise("config", "check", "--connect").stdout
    assert not project.state.exists()
    first = project.serve()
    project.client().submit(Task(f"echo $$ >> pids; {until('go')}", workdir=str(project.folder)))
    pid = project.wait_for("pids")
    first.kill()
    first.wait()

    second = project.serve()
    assert is_alive(pid)
    (project / "go").touch()
    assert project.client().wait(timeout=60)["succeeded"] == 1
    assert (project / "pids").read_text() == pid
    wait_until(lambda: [each.pid for each in project.processes()] == [second.pid], "the worker to go")
    assert len(project.trace("--workers")) == 1
