"""Real Spark workers and real agents, as the jobs of the YTsaurus stand-in."""

import re
import shlex
import time

import pytest

from slotwise.config.spark import SparkSettings
from slotwise.model.resources import CPU, Resources
from slotwise.model.units import GB
from slotwise.workloads.spark.launch import spark_launch
from tests.e2e.failed_starts import failed_start_round_trip
from tests.e2e.round_trips import attempts, configure, spark_round_trip
from tests.project import SLOTWISE, eat, until
from tests.spark_cluster import RealSpark
from tests.standins.ytsaurus import Server
from tests.support import wait_until

SHRINK = "suspend( abort)+ update resume"
DEADLINE = 3


@pytest.fixture
def yt(tmp_path):
    with Server(tmp_path, stuck_deadline=DEADLINE) as yt:
        yield yt


def changes(yt, operation):
    """The first word of each changing call about the operation or its jobs."""
    ours = {operation.id, *(job.id for job in yt.cluster.jobs.values() if job.operation is operation)}
    return " ".join(
        call.command.partition("_")[0]
        for call in yt.proxy.calls
        if call.command in yt.proxy.changes()
        and call.parameters.get("operation_id", call.parameters.get("job_id")) in ours
    )


def wait_until_empty(operation):
    wait_until(lambda: not (operation.user_slots or operation.running or operation.suspended), "no slots")


def wait_past_the_deadline(project, pool):
    deadline = time.time() + 2 * DEADLINE
    wait_until(lambda: project.pool(pool)["last_good_tick"] > deadline, "a good reading past the deadline")


def test_a_spark_job_takes_an_operation_from_no_jobs_to_several_and_back(project, yt, tmp_path):
    with RealSpark(tmp_path) as spark:
        spark_round_trip(project, spark, {"kind": "ytsaurus", "proxy": yt.url, "start": {}})
        (operation,) = yt.cluster.operations.values()
        wait_until_empty(operation)
        wait_past_the_deadline(project, "spark")
    assert operation.state == "running"
    assert yt.proxy.changes()[0] == "start_operation"
    assert re.fullmatch(f"(update )?{SHRINK}( {SHRINK})?", changes(yt, operation))
    assert (len(yt.cluster.jobs), yt.cluster.preempted()) == (2, [])


def test_an_operation_that_would_fail_with_no_slot_goes_from_one_spark_worker_to_three_and_back(
    project, yt, tmp_path
):
    with RealSpark(tmp_path) as spark:
        settings = SparkSettings(master_ui=spark.ui, env=spark.environment)
        launch = spark_launch(settings, Resources(CPU, GB), spark.url, local=True)
        operation = yt.cluster.start_workers(
            f'SLOTWISE_JOB_ID="$YT_JOB_ID" exec {shlex.join(launch.command)}',
            slots=1,
            task={"environment": launch.environment},
            enable_limiting_ancestor_check=None,
        )
        provider = {"kind": "ytsaurus", "proxy": yt.url, "operation": operation.id}
        pool = {"memory": "1GB", "max_workers": 4, "scaling": {"idle_timeout": 1}}
        configure(project, spark=pool | {"provider": provider, "spark": {"master_ui": spark.ui}})
        project.serve()
        job = spark.submit(tasks=3, conf={"spark.cores.max": 3})
        wait_until(lambda: job.started == 3, "three tasks to run at once", timeout=200)
        job.finish()
        wait_until(lambda: operation.user_slots == len(spark.workers()) == 1, "all workers but one to go")
        wait_past_the_deadline(project, "spark")
    assert (operation.state, operation.user_slots, len(yt.cluster.jobs)) == ("running", 1, 3)


def test_a_task_that_runs_out_of_memory_is_retried_in_the_larger_operation(project, yt):
    operations, pools = {}, {}
    for price, (name, memory) in enumerate({"small": "128MB", "large": "1GB"}.items(), start=1):
        worker = f"exec {SLOTWISE} worker --pool {name} --cpus 1 --memory {memory} --state {project.state}"
        operations[name] = yt.cluster.start_workers(worker, slots=0, alias=f"*{name}")
        provider = {"kind": "ytsaurus", "proxy": yt.url, "operation": f"*{name}"}
        pools[name] = {"memory": memory, "price": price, "provider": provider, "scaling": {"idle_timeout": 1}}
    configure(project, **pools)
    project.serve()
    hungry = {"name": "hungry", "command": eat(300), "memory": ["100MB", "800MB"]}
    project.slotwise("submit", "--wait", project.tasks(hungry))
    assert attempts(project, "hungry") == [("small", "memory"), ("large", None)]
    for operation in operations.values():
        wait_until_empty(operation)
        assert re.fullmatch(f"update {SHRINK}", changes(yt, operation))
    assert project.json("audit")["violations"] == []


def test_an_operation_of_slotwises_own_runs_tasks_and_places_none_on_a_closed_worker(project, yt):
    provider = {"kind": "ytsaurus", "proxy": yt.url, "start": {}}
    configure(
        project,
        main={"max_workers": 2, "program": [SLOTWISE], "provider": provider, "scaling": {"idle_timeout": 0}},
    )
    project.slotwise("config", "check", "--connect")
    assert yt.proxy.changes() == []
    project.serve()
    project.slotwise("submit", project.tasks(*[{"name": "early", "command": until("go")}] * 2))
    wait_until(lambda: project.pool("main")["busy"] == 2, "both tasks to run")
    (operation,) = yt.cluster.operations.values()
    assert operation.vault["SLOTWISE_AGENT_TOKEN"] not in str(operation.spec)

    late = project.tasks({"name": "late", "command": "true"})
    yt.proxy.before("abort_job", lambda: project.slotwise("submit", late))
    (project / "go").touch()
    wait_until(lambda: project.client().status()["tasks"]["succeeded"] == 3, "the late task")
    wait_until_empty(operation)
    first_gone = min(project.trace("--workers"), key=lambda worker: worker["stopped"] or float("inf"))
    (attempt,) = project.trace("late")[0]["attempts"]
    assert attempt["worker"] != first_gone["worker"]


def test_a_run_ends_without_a_warning_and_leaves_the_slot_that_must_stay(project, yt):
    worker = f"exec {SLOTWISE} worker --pool main --cpus 1 --state {project.state}"
    operation = yt.cluster.start_workers(worker, slots=1, enable_limiting_ancestor_check=None)
    configure(project, main={"provider": {"kind": "ytsaurus", "proxy": yt.url, "operation": operation.id}})
    assert "could not release" not in project.slotwise("run", project.tasks({"command": "true"})).stderr
    assert (operation.state, operation.user_slots) == ("running", 1)


def test_a_failed_start_is_explained_without_the_workers_token(project, yt):
    failed_start_round_trip(project, {"kind": "ytsaurus", "proxy": yt.url, "start": {}}, "exited with code 3")
