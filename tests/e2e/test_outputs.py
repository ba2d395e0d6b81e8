"""`outputs` on a real worker, and what else a task is given there."""

import subprocess
import sys

import pytest
import tomlkit

from tests.support import RELEASE, ROOT, program, wait_until


def reasons(project):
    return [task["reason"] for task in project.json("why", "--batch", 1)["tasks"]]


def test_each_attempt_starts_without_them_and_a_failed_one_leaves_none(project):
    (project / "old").mkdir()
    (project / "old/stale").touch()
    retried = "test ! -e old && test ! -e new/x && mkdir old && touch new/x && [ $SLOTWISE_ATTEMPT = 2 ]"
    file = project.tasks(
        {"command": retried, "outputs": ["old/", "new/x"], "retries": 1},
        {"command": "touch half; exit 3", "outputs": "half"},
        {"command": "touch one", "outputs": ["one", "other"]},
        {"command": "mkdir folder", "outputs": "folder"},
    )
    project.slotwise("run", file, status=1)
    succeeded, _, absent, folder = reasons(project)
    assert succeeded.startswith("succeeded on attempt 2")
    assert f"left no output {project / 'other'}" in absent
    assert "closing /" in folder
    assert [(project / name).exists() for name in ("half", "one", "folder")] == [False, False, True]


def test_a_final_link_is_removed_itself_and_a_linked_parent_is_followed(project):
    (project / "scratch").mkdir()
    for name in ("precious", "x"):
        (project / "scratch" / name).write_text("old")
    for link in ("results", "folder", "file"):
        (project / link).symlink_to("scratch/precious" if link == "file" else "scratch")
    command = "test ! -e results/x && mkdir folder && echo new | tee file results/x"
    project.slotwise("run", project.tasks({"command": command, "outputs": ["folder/", "file", "results/x"]}))
    assert [(project / "scratch" / name).read_text() for name in ("precious", "x")] == ["old", "new\n"]


@pytest.mark.parametrize(
    ("target", "output", "hazard"),
    [("data", "link/reads", "is its input"), (".", "link/.slotwise/", "is the state folder")],
)
def test_a_link_made_during_the_run_is_caught_on_the_worker(project, target, output, hazard):
    (project / "data").mkdir()
    (project / "data/reads").touch()
    file = project.tasks(
        {"name": "link", "command": f"ln -s {target} link"},
        {"command": "touch ran", "inputs": "data/r*", "outputs": output, "after": "link"},
    )
    project.slotwise("run", file, status=1)
    assert hazard in reasons(project)[1]
    assert (project / "data/reads").exists()
    assert not (project / "ran").exists()


def test_written_cpus_limit_threads_unless_the_user_has(project):
    show = {"command": "echo $OMP_NUM_THREADS,$MKL_NUM_THREADS"}
    tasks = [
        show,
        show | {"cpus": 0.5},
        show | {"cpus": 2},
        show | {"cpus": 2, "env": {"OMP_NUM_THREADS": 7}},
    ]
    printed = project.slotwise("run", project.tasks(*tasks), "--print", "-j", 1).stdout
    assert printed.split() == [",", "1,1", "2,2", "7,7"]


@pytest.fixture
def released_agents(project):
    """A service that took over a worker of the last release. New ones are the same while `old` exists."""
    archive = subprocess.run([program("git"), "archive", RELEASE, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the released commit")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=project.folder, check=True)
    (project / "old").touch()
    start = f'[ -e old ] && export PYTHONPATH={project / "src"}; exec {sys.executable} -m slotwise "$@"'
    pool = {"min_workers": 1, "program": ["sh", "-c", start, "slotwise"]}
    project.configure(tomlkit.dumps({"controller": {"period": "0.2s"}, "pools": {"main": pool}}))
    before = project.serve()
    project.slotwise("submit", "--wait", "--", "true")
    before.kill()
    before.wait()
    project.serve()


def test_an_agent_of_the_last_release_runs_what_it_can_and_is_replaced_for_the_rest(project, released_agents):
    plain = {"command": "echo {v}", "each": {"v": ["a; b"]}, "cpus": 1, "inputs": "old", "stdout": "said"}
    project.slotwise("submit", "--wait", project.tasks(plain))
    assert (project / "said").read_text() == "a; b\n"
    (project / "old").unlink()
    project.slotwise("submit", "--wait", project.tasks({"command": "true", "outputs": "never"}), status=1)
    assert [task["attempts"][0]["worker"] for task in project.trace()] == ["main-1", "main-1", "main-2"]


def test_a_pool_that_starts_only_such_agents_is_named_and_not_churned(project, released_agents):
    file = project.tasks({"command": "true", "outputs": "never"})
    project.slotwise("submit", file)
    wait_until(lambda: "run an older slotwise" in project.client().why(2))
    assert project.trace()[1]["attempts"] == []
    assert "run an older slotwise" in project.slotwise("submit", file, status=2).stderr
