"""`snakemake --executor slotwise`, with the real Snakemake."""

import os
import signal
from contextlib import closing
from types import SimpleNamespace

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
    assert (tried("endless"), tried("broken")) == ([[287, 574, 600]], [[191], [191]])
    log = f".snakemake/slotwise_logs/{project.trace('broken')[0]['task_id']}.log"
    assert log in run.log() and "all that the largest worker has" in run.log()
    assert "what went wrong" in (project / "work" / log).read_text()
    assert len(set((project / "work/folders").read_text().split())) == 2


def test_the_slurm_plugins_resources_are_honoured_refused_or_named(project):
    project.configure('[pools.small]\ncpus = 2\n[pools.big]\ncpus = 8\ngpus = { count = 2, type = "a100" }')
    rules = {
        "per_cpu": 'cpus_per_task=2, tasks=2, mem_mb_per_cpu=250, mem_mb=200, slurm_partition="a"',
        "gres": 'gres="gpu:a100:2", cpus_per_gpu=3, mem_mb=500, slurm_partition="b"',
        "placed": 'slotwise_pool="big", mem_mb=500',
        "mpi": 'mpi="srun", tasks=2, mem_mb=500',
        "wrong_gpu": 'gpu_model="h100", mem_mb=500',
    }
    shell = "echo {resources.mem_mb} $CUDA_VISIBLE_DEVICES > {output}"
    rule = 'rule {0}:\n    output: "{0}"\n    resources: {1}\n    shell: "{2}"\n'
    project.write("Snakefile", "".join(rule.format(*each, shell) for each in rules.items()))
    run = snakemake(project, *rules, "--keep-going")
    assert run.wait() == 1
    given = {
        task["name"]: [(each["pool"], each["cpus"], each["memory"] >> 20) for each in tried]
        for task in project.trace()
        if (tried := task["attempts"])
    }
    assert given == {
        "per_cpu": [("big", 4, 954)],
        "gres": [("big", 6, 477)],
        "placed": [("big", 1, 477)],
    }
    assert [(project / name).read_text() for name in ("per_cpu", "gres")] == ["1000\n", "500 0,1\n"]
    assert run.log().count("slotwise refused it") == 2
    assert run.log().count("slurm_partition is ignored") == 1


@pytest.mark.parametrize(
    ("resources", "cpus", "gpus", "model"),
    [
        ({"cpus_per_task": -1}, 4, 0, None),
        ({"slotwise_pool": "small"}, 2, 0, None),
        ({"gres": "lscratch:10"}, 4, 0, None),
        ({"gres": "lscratch:10,gpu"}, 4, 1, None),
        ({"gres": "gpu:a100"}, 4, 1, "a100"),
        ({"gpu": 2, "gpu_model": "2080ti", "tasks_per_gpu": 2, "cpus_per_task": 1}, 4, 2, "2080ti"),
        ({"gpu": 0, "gpu_model": "a100"}, 4, 0, "a100"),
        ({"slurm_extra": "'--nice=5 --gres=gpu:a100:2'"}, 4, 2, "a100"),
        ({"slurm_extra": "--gpus 3 --gpu-bind=closest"}, 4, 3, None),
    ],
    ids=str,
)
def test_each_way_to_ask_for_cpus_and_gpus(resources, cpus, gpus, model):
    from snakemake_executor_plugin_slotwise.resources import needs_of

    job = SimpleNamespace(resources=resources, threads=4, is_group=lambda: False)
    needs = needs_of(job, {"small": 2, "big": 8})
    assert (needs.cpus, needs.gpus, needs.gpu_model) == (cpus, gpus, model)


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
