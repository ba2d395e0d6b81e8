"""`snakemake --executor slotwise`, with the real Snakemake."""

import os
import signal
from contextlib import closing

import pytest

from tests.e2e.snakefiles import growing_workflow, snakemake
from tests.project import Project, until
from tests.support import wait_until

harness = pytest.importorskip("snakemake.common.tests")


def test_an_unchanged_snakefile_runs_with_larger_retries_that_its_rules_see(project):
    growing_workflow(project)
    wait_until(lambda: not project.processes(), "the service and its workers to end")


def test_failures_point_at_their_logs_and_retries_do_not_multiply(project, tmp_path):
    project.environment["TMPDIR"] = str(tmp_path)
    project.write("pools.toml", '[pools.main]\ncpus = 2\nmemory = "600MB"')
    project.write(
        "Snakefile",
        """
        rule all:
            input: "endless", "broken"
        rule endless:
            output: "endless"
            resources: mem_mb=300
            shell: "echo MemoryError >&2; exit 1"
        rule broken:
            output: "broken"
            resources: mem_mb=200
            shell: "echo what went wrong >&2; echo $TMPDIR >> folders; exit 3"
        """,
    )
    run = snakemake(
        project,
        "--retries",
        "1",
        "--keep-going",
        "-d",
        "work",
        "--slotwise-config=pools.toml",
        "--slotwise-state=.slotwise",
    )
    assert run.wait() == 1
    tried = lambda kind: [[each["memory"] >> 20 for each in task["attempts"]] for task in project.trace(kind)]  # noqa: E731
    assert (tried("endless"), tried("broken")) == ([[300, 600]], [[200], [200]])
    log = f".snakemake/slotwise_logs/{project.trace('broken')[0]['task_id']}.log"
    assert log in run.log() and "all that the largest worker has" in run.log()
    assert "what went wrong" in (project / "work" / log).read_text()
    assert len(set((project / "work/folders").read_text().split())) == 2


def test_ctrl_c_cancels_its_jobs_on_a_service_that_goes_on(project):
    project.serve()
    project.write("Snakefile", f'rule slow:\n    output: "out"\n    shell: "echo $$ > pid; {until("never")}"')
    run = snakemake(project)
    project.wait_for("pid")
    os.killpg(run.pid, signal.SIGINT)
    assert run.wait() != 0
    assert project.trace()[0]["status"] == "cancelled"
    assert project.json("status")["running"]


class TestSnakemakesOwnHarness(harness.TestWorkflowsLocalStorageBase):
    __test__ = True

    @pytest.fixture(autouse=True)
    def own_processes(self, tmp_path, monkeypatch):
        monkeypatch.setenv("TEST_PROJECT", str(tmp_path))
        monkeypatch.chdir(tmp_path)
        with closing(Project(tmp_path)):
            yield

    def get_executor(self):
        return "slotwise"

    def get_executor_settings(self):
        return pytest.importorskip("snakemake_executor_plugin_slotwise").ExecutorSettings()
