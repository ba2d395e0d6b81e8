"""The commands where Python would take all text for ASCII."""

import pytest

from tests.project import Project

pytestmark = pytest.mark.slow

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.fixture(params=[ASCII, {"PYTHONIOENCODING": "ascii"}], ids=["locale", "streams"])
def settings(request):
    return request.param


@pytest.fixture
def accented(tmp_path, settings):
    (folder := tmp_path / "données").mkdir()
    project = Project(folder)
    project.environment |= settings
    yield project
    project.close()


def test_accented_text_runs_and_is_shown_and_tasks_get_the_same_environment(accented):
    accented.write("é.csv", "prénom\nZoë\n")
    task = {"name": "tâche", "command": "echo {prénom} $VILLE; env > {prénom}.env", "each": "é.csv"}
    file = accented.tasks(task | {"env": {"VILLE": "Köln"}, "outputs": "{prénom}.env"}, name="tâches.jsonl")
    accented.slotwise("run", file)
    assert accented.slotwise("logs", "tâche:Zoë").stdout == "Zoë Köln\n"
    assert "tâche" in accented.slotwise("trace").stdout
    assert "où.toml" in accented.slotwise("plan", "où.toml", status=2).stderr
    given = dict(line.partition("=")[::2] for line in (accented / "Zoë.env").read_text().splitlines())
    for name in (*ASCII, "PYTHONIOENCODING"):
        assert given.get(name) == accented.environment.get(name)


def test_the_client_and_the_executor_work_in_an_accented_folder(accented):
    accented.write("Zoë.txt", "a")
    script = accented.python("""
        import glob, os, slotwise
        with slotwise.Executor() as executor:
            assert executor.submit(os.getcwd).result() == os.getcwd()
            client = slotwise.Client()
            client.wait(batch=client.submit(slotwise.Task(["cp", *glob.glob("Zo*"), "où"])))
    """)
    assert script.wait() == 0
    assert (accented / "où").read_text() == "a"
