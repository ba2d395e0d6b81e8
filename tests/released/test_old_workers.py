"""Workers that the last release started, after an upgrade."""

import sys

import tomlkit

from tests.project import until
from tests.support import wait_until


def test_an_old_worker_is_turned_away_and_its_task_runs_again_on_a_new_one(project, release):
    project.configure('[controller]\nperiod = "0.2s"\n[pools.main]\n')
    before = project.start("serve", env=project.environment | release)
    wait_until(lambda: "url=" in before.log())
    # The second attempt fails if the first still holds the lock.
    script = f"echo $SLOTWISE_ATTEMPT >> began; [ $SLOTWISE_ATTEMPT = 2 ] || {until('never')}"
    project.slotwise("submit", "--", "flock", "--nonblock", "lock", "sh", "-c", script)
    project.wait_for("began")
    wait_until(lambda: project.client().status()["tasks"]["running"])
    before.kill()
    before.wait()

    after = project.serve()
    project.slotwise("wait")

    attempts = project.trace()[0]["attempts"]
    assert [(each["worker"], each["cause"]) for each in attempts] == [("main-1", "lost"), ("main-2", None)]
    assert "this agent is 0.2.0 (protocol 1)" in after.log()


def test_a_pool_that_starts_only_old_workers_says_so_and_runs_nothing(project, release):
    program = ["env", f"PYTHONPATH={release['PYTHONPATH']}", sys.executable, "-m", "slotwise"]
    project.configure(
        tomlkit.dumps({"controller": {"period": "0.2s"}, "pools": {"main": {"program": program}}})
    )
    project.serve()

    project.slotwise("submit", "--", "true")

    assert "Install the same version" in wait_until(lambda: project.pool("main")["start_failure"])
    assert project.trace()[0]["attempts"] == []
