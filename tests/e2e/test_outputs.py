"""`outputs` on a real worker, and what else a task is given there."""

import pytest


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
    assert [(project / name).exists() for name in ("half", "one", "folder")] == [False, False, False]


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
    [("data", "link/reads", "is in one of its outputs"), (".", "link/.slotwise/", "the state folder")],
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
