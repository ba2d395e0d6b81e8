"""Results that the last release made, after an upgrade."""

import shutil

import pytest

from tests.e2e.files_table import PIPELINE, aside, begin, results, run
from tests.e2e.test_callers import SECRET, copies_of_secret


@pytest.fixture
def project(project, release):
    begin(project)
    project.write("last.sh", "echo last >> ran\n")
    last = '[[task]]\ncommand = "bash last.sh"\nafter = "report"\n'
    project.write(
        "tasks.toml", PIPELINE.replace('outputs = "results/"', 'outputs = "results/"\nafter = "clean"') + last
    )
    project.slotwise("run", "tasks.toml", env=project.environment | release)
    return project


def test_they_are_kept_and_are_slotwises_own(project):
    before = results(project)
    assert project.json("plan", "tasks.toml", "--resume")["resume"]["kept"] == 4
    assert run(project, "--resume")[1] == []

    (project / "bin/tool").rename(project / "tool")
    run(project, status=1)
    assert results(project) == before

    (project / "tool").rename(project / "bin/tool")
    run(project, "--resume")
    assert aside(project) == {}


def test_they_are_kept_in_a_copy_whatever_becomes_of_the_original(project):
    original = project.folder
    project.move(shutil.copytree)
    (original / "raw/a.txt").write_text("changed")
    assert run(project, "--resume")[1] == []


def test_a_change_from_before_the_upgrade_is_noticed(project):
    project.write("raw/a.txt", "changed\n")
    assert run(project, "--resume")[1] == ["a", "last", "report"]


def test_the_environments_that_it_stored_with_calls_are_erased(project, release):
    script = "import slotwise\nwith slotwise.Executor() as pool: list(pool.map(abs, range(5)))"
    assert project.python(script, env=project.environment | release | {"CLOUD_KEY": SECRET}).wait() == 0
    assert copies_of_secret(project) >= 5

    project.serve()

    assert copies_of_secret(project) == 0
    assert [task["status"] for task in project.trace("abs")] == ["succeeded"] * 5
