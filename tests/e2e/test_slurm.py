"""The controller on real Slurm."""

import os
import shutil
import tomllib

import pytest

from slotwise import Executor
from tests.e2e.files_table import ROWS
from tests.e2e.round_trips import attempts, configure, spark_round_trip
from tests.e2e.snakefiles import growing_workflow
from tests.e2e.sold_out import long_queue_round_trip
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


@pytest.mark.parametrize("row", ROWS)
def test_no_file_is_lost(project, row):
    configure(project, main={"provider": "slurm", "cpus": 2, "memory": "1GB"})
    row(project)
