"""An event log, as the program that its application ran."""

from math import inf

import pytest

from slotwise.model.errors import InputError
from slotwise.model.resources import CPU, Resources
from slotwise.model.units import GB
from slotwise.replay.logs import read_log
from slotwise.replay.logs.programs import Dynamic, Stage
from slotwise.workloads.spark.reading import Allocation
from tests.replay.logs.samples import SPARK, executor, job_end, job_start, spark_log, task
from tests.support import shared


@pytest.fixture
def program(read):
    return lambda text: read(text).spark.applications[-1]


def test_jobs_keep_their_stages_and_a_reused_shuffle_is_one_stage(program):
    app = program(SPARK)
    assert app.stages == (Stage(((1, 5), (1, 8)), (), True), Stage(((1, 2),), (0,)), Stage(((1, 3),), (0,)))
    assert [(job.submitted - app.since, job.ended - app.since, job.stage) for job in app.jobs] == [
        (20, 32, 1),
        (60, 63, 2),
    ]
    assert (app.job_seconds, app.until - app.since, app.executor_start) == (15, 100, 4)


def test_output_that_was_computed_again_is_counted_once(program):
    again = SPARK.replace(task(3, 60, 63), f"{task(2, 60, 61, 'ShuffleMap')}\n{task(3, 60, 63)}")
    assert program(again).stages == program(SPARK).stages


def test_a_stages_summary_is_short_and_keeps_its_work_and_its_straggler(program):
    tasks = [task(0, number, number + (600 if number == 4000 else 1 + number % 3)) for number in range(5000)]
    [stage] = program(spark_log(job_start(0, 0, (0, 0, 5000, [])), *tasks, job_end(0, 5003))).stages
    assert (len(stage.tasks), sum(count for count, _ in stage.tasks), stage.tasks[-1]) == (14, 5000, (1, 600))
    assert stage.seconds == pytest.approx(10_597, rel=0.001)


@pytest.mark.parametrize(
    ("properties", "allocation", "cap", "slots"),
    [
        ({}, Allocation.GREEDY, inf, 2),
        ({"executor.instances": "3"}, Allocation.GREEDY, inf, 2),
        ({"cores.max": " 8", "task.cpus": "2"}, Allocation.CAPPED, 8 * CPU, 1),
        ({"master": "yarn", "executor.instances": "3"}, Allocation.CAPPED, 6 * CPU, 2),
        ({"master": "k8s://a", "executor.cores": None}, Allocation.CAPPED, 2 * CPU, 2),
        ({"dynamicAllocation.enabled": "TRUE"}, Allocation.DYNAMIC, inf, 2),
    ],
    ids=str,
)
def test_its_properties_say_how_it_comes_by_executors(program, properties, allocation, cap, slots):
    app = program(spark_log(executor("1", 10), **properties))
    assert (app.allocation, app.max_millicpus, app.slots) == (allocation, cap, slots)
    assert app.executor == Resources(2 * CPU, 4 * GB)


def test_gpus_and_the_timeouts_of_dynamic_allocation_are_read(program):
    properties = {
        "executor.resource.gpu.amount": "1",
        "task.resource.gpu.amount": "1",
        "dynamicAllocation.executorIdleTimeout": "2min",
        "dynamicAllocation.cachedExecutorIdleTimeout": "9223372036854775807ms",
        "dynamicAllocation.minExecutors": "1",
    }
    app = program(spark_log(**properties))
    assert (app.executor.gpus, app.slots, app.dynamic) == (1, 1, Dynamic(1, 1, idle_timeout=120))


def test_a_driver_in_cluster_mode_takes_room_too(read):
    driver, _ = read(spark_log(**{"submit.deployMode": "cluster", "driver.memory": "2g"})).spark.applications
    assert (driver.allocation, driver.executor) == (Allocation.DRIVER, Resources(CPU, 2 * GB))


def test_a_cut_log_is_replayed_to_its_last_event_and_named_even_among_joined_ones(read):
    later = SPARK.replace("app-1", "app-2").replace("1700000", "1700001")
    log = read(SPARK[: SPARK.index(job_end(1, 63)) + 40] + later + spark_log(master="local[*]"))
    assert [(app.id, app.until - app.since) for app in log.spark.applications] == [
        ("app-1", 63),
        ("app-2", 100),
    ]
    assert ["app-1" in note for note in log.notes] == [True]
    assert log.left_out == {"ran in local mode, on no cluster": 1}


def test_a_damaged_event_is_refused_with_its_line(read):
    with pytest.raises(InputError, match=r"line 4: .*Total Cores"):
        read(SPARK.replace('"Total Cores": 2', '"Total Cores": "two"'))


@pytest.mark.parametrize(("name", "jobs", "tasks"), [("dynamic-allocation", 20, 235), ("xgboost", 9, 155)])
def test_every_task_of_a_real_log_is_in_a_stage(name, jobs, tasks):
    [app] = read_log(shared(f"traces/spark/{name}.jsonl.gz")).spark.applications
    assert (len(app.jobs), sum(count for stage in app.stages for count, _ in stage.tasks)) == (jobs, tasks)
