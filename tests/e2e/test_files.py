"""No file is lost and no stale one passes for a result, in cases that people meet less often."""

import os
import shutil

import pytest

from tests.e2e.files_table import begin, results, run
from tests.project import until


@pytest.fixture(autouse=True)
def _quick_ticks(project):
    project.configure('[controller]\nperiod = "0.2s"\n[pools.main]\ncpus = 4\n')


def test_a_stale_result_stays_aside_after_a_failure_which_says_where(project):
    begin(project)
    run(project)
    project.write("raw/a.txt", "changed\n")
    (project / "bin/tool").unlink()

    said, _ = run(project, "--resume", status=1)

    (stale,) = (project / "clean").glob(".slotwise-*")
    assert not (project / "clean/a.txt").exists()
    assert stale.read_text() == "a\n"
    assert stale.name in said
    assert "command not found" in (project / "logs/a.txt").read_text()


def test_a_file_that_a_task_only_moved_into_its_output_is_kept(project):
    for text, status in ("first", 0), ("second", 1), ("third", 0):
        os.utime(project.write("only-copy", text), (1, 1))
        run(
            project,
            file=project.tasks({"command": f"mv only-copy out; exit {status}", "outputs": "out"}),
            status=status,
        )
    assert sorted(path.read_text() for path in project.folder.glob("*out")) == ["first", "second", "third"]


def test_a_result_is_not_kept_when_another_file_has_moved_its_input_aside(project):
    reader = project.tasks({"command": "cp a b", "inputs": "a", "outputs": "b"}, name="reader.jsonl")
    run(project, file=project.tasks({"command": "echo > a", "outputs": "a"}))
    run(project, file=reader)
    run(project, file=project.tasks({"command": "false", "outputs": "a"}), status=1)
    run(project, "--resume", file=reader, status=1)


def test_the_last_good_result_comes_back_after_an_attempt_that_killed_its_worker(project):
    command = "ls > out; [ ! -e broken ] || { [ $SLOTWISE_ATTEMPT = 1 ] && kill -9 $PPID; false; }"
    file = project.tasks({"command": command, "outputs": "out"})
    run(project, file=file)
    good = (project / "out").read_text()
    (project / "broken").touch()
    run(project, file=file, status=1)
    assert (project / "out").read_text() == good


def test_each_way_of_reading_a_changed_file_runs_the_task_again(project):
    for folder in "v1", "v2", "elsewhere", "data", "steady":
        (project / folder).mkdir()
        os.utime(project.write(f"{folder}/x", folder[-1]), (1, 1))
    (project / "current").symlink_to("v1")
    (project / "data/linked").symlink_to("../elsewhere")
    (project / "data/circle").symlink_to(".")
    for name in "fit.sh", "late", "r_1", "r_2":
        project.write(name, "true\n")
    tasks = {
        "retargeted": {"inputs": "current/x"},
        "linked-folder": {"inputs": "data/"},
        "braces": {"inputs": "r_{1,2}"},
        "script": {"setup": "bash fit.sh"},
        "declared-later": {},
        "moved-and-linked": {"inputs": "steady/"},
        "supervisor": {"supervisor": True, "setup": "slotwise submit --wait child.jsonl"},
    }
    project.tasks({"command": "true", "inputs": "r_2"}, name="child.jsonl")

    def resume():
        file = project.tasks(*({"command": f"echo {name} >> ran"} | keys for name, keys in tasks.items()))
        return run(project, "--resume", file=file)[1]

    assert (resume(), resume()) == (sorted(tasks), [])
    (project / "current").unlink()
    (project / "current").symlink_to("v2")
    for name in "elsewhere/x", "fit.sh", "late", "r_2":
        os.utime(project.write(name, "true # edited\n"), (2, 2))
    tasks["declared-later"]["inputs"] = "late"
    (project / "steady").rename(project / "scratch")
    (project / "steady").symlink_to("scratch")
    assert (resume(), resume()) == (sorted(tasks.keys() - {"moved-and-linked"}), [])


def test_a_later_batch_waits_for_the_files_of_an_earlier_one_and_replaces_its_writers(project):
    service = project.serve()
    slow = f"trap 'sleep 1; echo late > contested' TERM; echo up > up; {until('never')}"
    project.slotwise(
        "submit",
        project.tasks(
            {"command": f"{until('go')}; echo made > made", "outputs": "made"},
            {"command": slow, "outputs": "contested"},
        ),
    )
    project.wait_for("up")
    later = (
        {"command": "cp made copy", "inputs": "made"},
        {"command": "echo new > contested", "outputs": "contested"},
    )
    assert "task 2 is cancelled" in project.slotwise("submit", project.tasks(*later)).stderr
    service.kill()
    service.wait()
    project.serve()

    (project / "go").touch()
    project.slotwise("wait", "--batch", 2)

    assert [(project / name).read_text() for name in ("copy", "contested")] == ["made\n", "new\n"]
    assert [task["status"] for task in project.trace()] == [
        "succeeded",
        "cancelled",
        "succeeded",
        "succeeded",
    ]


def test_a_project_is_followed_when_its_state_folder_stays_behind(project, tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    begin(project)
    run(project, "--state", state)
    project.move()
    assert run(project, "--resume", "--state", state)[1] == []


def test_a_copy_of_a_project_keeps_its_results_and_never_writes_to_the_original(project):
    begin(project)
    run(project)
    original, before = project.folder, results(project)
    project.move(shutil.copytree)
    project.write("raw/a.txt", "changed\n")

    assert run(project, "--resume")[1] == ["a", "report"]
    project.folder = original
    assert results(project) == before
