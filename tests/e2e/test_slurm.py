"""The controller on real Slurm."""

import os
import shutil
import sys
import tomllib

import pytest

from slotwise import Executor
from tests.e2e.failed_starts import failed_start_round_trip
from tests.e2e.files_table import ROWS
from tests.e2e.round_trips import attempts, configure, spark_round_trip
from tests.e2e.snakefiles import growing_workflow
from tests.e2e.sold_out import long_queue_round_trip
from tests.project import SLOTWISE, eat, is_alive, until
from tests.slurm_cluster import cancel_all, slurm, slurm_cluster
from tests.spark_cluster import RealSpark
from tests.support import ROOT, wait_until


@pytest.fixture(scope="module")
def cluster():
    with slurm_cluster():
        yield


@pytest.fixture(autouse=True)
def empty_queue(cluster):
    yield
    cancel_all()


def all_jobs():
    return slurm("squeue", "--noheader", "--states=all", "--format=%i")


def test_the_example_goes_from_no_workers_to_several_and_back(project):
    pools = tomllib.loads((ROOT / "config/example.toml").read_text())["pools"]
    configure(
        project, **{name: pool | {"provider": "slurm", "lifetime": "30m"} for name, pool in pools.items()}
    )
    before = all_jobs()
    project.slotwise("config", "check", "--connect")
    assert all_jobs() == before

    project.slotwise("run", ROOT / "config/example-tasks.toml")
    assert attempts(project, "index") == [("small", "memory"), ("large", None)]
    workers = project.trace("--workers")
    assert len(workers) >= 3
    assert all(worker["stopped"] for worker in workers)
    wait_until(lambda: not slurm("squeue", "--noheader"), "an empty queue")


def test_a_full_node_keeps_a_queue_as_long_as_the_demand(project):
    slurm("sbatch", "--cpus-per-task=8", "--output=/dev/null", "--wrap=exec sleep 600")
    wait_until(lambda: slurm("squeue", "--noheader", "--states=RUNNING"), "the node to fill")
    long_queue_round_trip(
        project,
        {"provider": "slurm"},
        lambda: slurm("squeue", "--noheader", "--states=PENDING", "--format=%i").split(),
        "Resources",
    )


def test_a_spark_job_goes_from_no_workers_to_several_and_back(project, tmp_path):
    with RealSpark(tmp_path) as spark:
        spark_round_trip(project, spark, "slurm")
        wait_until(lambda: not slurm("squeue", "--noheader"), "an empty queue")


def test_a_pipeline_resumes_after_an_edit(project):
    shutil.copytree(
        ROOT / "config/pipeline", project.folder, dirs_exist_ok=True, ignore=lambda *_: [".slotwise"]
    )
    configure(project, main={"provider": "slurm"})
    project.slotwise("run", "tasks.toml")
    (project / "texts/orchard.txt").write_text("quince " * 50)
    (project / "results/counts/station.txt").unlink()
    assert "3 kept" in project.slotwise("run", "tasks.toml", "--resume").stderr
    assert (project / "results/summary/words.txt").read_text().startswith("50 quince\n")


def test_snakemake_and_the_executor_share_a_service_that_starts_and_ends_by_itself(project, monkeypatch):
    pytest.importorskip("snakemake")
    configure(project, main={"provider": "slurm", "cpus": 2, "memory": "1GB"})
    monkeypatch.setenv("TEST_PROJECT", str(project.folder))
    monkeypatch.chdir(project.folder)
    with Executor() as pool:
        assert pool.submit(os.getenv, "SLURM_JOB_ID").result() in all_jobs().split()
        growing_workflow(project)
    assert project.json("audit")["entities"]["controller"] == 1
    wait_until(lambda: not slurm("squeue", "--noheader"), "an empty queue")


def meeting(name, others, shown):
    """A command whose step writes these variables to a file, and waits for the others' steps to do so."""
    return f"srun sh -c 'echo {shown} > {name}; {'; '.join(map(until, others))}'"


def test_tasks_steps_run_side_by_side_each_with_its_own_size(project):
    configure(project, main={"provider": "slurm", "cpus": 7, "memory": "1GB", "gpus": 2})
    shown = "$SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE $CUDA_VISIBLE_DEVICES"
    sizes = {
        "a": {"cpus": 1, "memory": "100MB"},
        "b": {"cpus": 2},
        "c": {"cpus": 0.5, "memory": "200MB"},
        "d": {"gpus": 1, "memory": "100MB"},
        "e": {"gpus": 1, "memory": "100MB"},
    }
    tasks = [{"command": meeting(name, sizes, shown), "time": 30, **size} for name, size in sizes.items()]
    project.slotwise("run", project.tasks(*tasks))
    seen = sorted((project / name).read_text().strip() for name in sizes)
    assert seen == ["1 100", "1 100 0", "1 100 1", "1 200", "2 0"]


def test_a_step_is_measured_limited_and_ended_with_its_task(project):
    configure(project, main={"provider": "slurm", "cpus": 5, "memory": "1GB"})
    spin = f"{sys.executable} -c 'import time\nwhile time.process_time() < 0.6: pass'"
    daemon = "srun sh -c 'setsid sh -c \"sleep 600 & echo \\$! > pid\" > /dev/null 2>&1; sleep 1'"
    tasks = {
        "measured": {"command": f"srun --export=NONE {eat(100, 2)}; srun {spin}", "memory": "200MB"},
        "limited": {"command": f"srun {eat(200, 60)}", "memory": "100MB"},
        "hidden": {"command": f"srun env -i {eat(50)}", "memory": "100MB"},
        "daemon": {"command": daemon, "memory": "100MB"},
        "after": {"command": "! grep -s '^State:.[^Z]' /proc/$(cat pid)/status", "after": ["daemon"]},
    }
    project.slotwise("run", project.tasks(*({"name": name} | task for name, task in tasks.items())), status=1)
    last = {task["name"]: task["attempts"][-1] for task in project.trace()}
    assert {name: each["cause"] for name, each in last.items()} == dict.fromkeys(tasks) | {
        "limited": "memory"
    }
    assert 100 < last["measured"]["peak_rss"] >> 20 < 150
    assert last["measured"]["cpu_time"] > 0.4
    assert last["hidden"]["peak_rss"] is None or last["hidden"]["peak_rss"] >> 20 >= 50
    assert not is_alive((project / "pid").read_text())


def test_a_local_pool_inside_a_step_runs_its_tasks_steps_side_by_side(project):
    configure(project, main={"cpus": 2})
    shown = "$SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE $SLURM_MEM_PER_CPU"
    tasks = project.tasks(
        *({"command": meeting(name, "ab", shown), "memory": "50MB", "time": 30} for name in "ab")
    )
    run = project.start("-c2", "--mem-per-cpu=200", SLOTWISE, "run", tasks, program="srun")
    assert run.wait() == 0, run.log()
    assert [(project / name).read_text() for name in "ab"] == ["1 50\n"] * 2


@pytest.mark.parametrize("row", ROWS)
def test_no_file_is_lost(project, row):
    configure(project, main={"provider": "slurm", "cpus": 2, "memory": "1GB"})
    row(project)


def test_a_failed_start_is_explained_without_the_workers_token(project):
    failed_start_round_trip(project, "slurm")


def test_a_check_refuses_a_lifetime_that_the_partition_never_starts(project):
    provider = {"kind": "slurm", "partition": "main"}
    configure(project, main={"provider": provider, "lifetime": "1h"})
    project.slotwise("config", "check", "--connect")
    configure(project, main={"provider": provider, "lifetime": "61m"})
    done = project.slotwise("config", "check", "--connect", status=3)
    assert "`lifetime`" in done.stdout + done.stderr


def test_a_task_whose_job_is_refused_does_not_seem_to_wait_for_a_boot(project):
    configure(project, main={"provider": {"kind": "slurm", "partition": "nosuch"}, "period": 600})
    project.serve()
    project.slotwise("submit", "--", "true")
    wait_until(lambda: "invalid partition" in project.client().why(1).lower(), "the refusal to be shown")
