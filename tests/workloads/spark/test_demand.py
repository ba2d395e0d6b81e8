import pytest

from slotwise.model.resources import CPU, Resources
from slotwise.model.units import GB, MB
from slotwise.workloads.spark.applications import APPLICATION_PAGES, DRIVERS
from slotwise.workloads.spark.driver import GRACE
from tests.standins.spark_master import SparkMaster
from tests.workloads.spark.site import wants

SIZE = Resources(8 * CPU, 16 * GB)
WHOLE = "whole workers"


def wanted(cluster):
    return [(each.count, WHOLE if each.alone else each.need.cpus) for each in wants(cluster.read(SIZE))]


@pytest.mark.parametrize(
    ("application", "granted", "expected"),
    [
        ({"max_cores": 10, "executor_cores": 2}, [2], [(4, 2)]),
        ({"max_cores": 10, "executor_cores": 4}, [4, 4], []),
        ({"max_cores": 20}, [], [(2, WHOLE), (1, 4)]),
        ({"max_cores": 20}, [8, 8], [(1, 4)]),
        ({"max_cores": 3, "driver_readable": False}, [], [(1, 3)]),
        ({"max_executors": 5, "executor_cores": 2}, [2], [(4, 2)]),
        ({"max_executors": 1, "executor_cores": 2}, [2, 2], []),
        ({"max_executors": 5, "executor_cores": 2, "max_cores": 6}, [2], [(2, 2)]),
        ({"max_executors": 3}, [8], [(2, WHOLE)]),
        ({"max_executors": 9, "tasks": 9}, [], [(2, WHOLE)]),
        ({"max_executors": 1, "tasks": 9, "executor_cores": 1, "profile": {"cores": 4}}, [], [(3, 4)]),
        ({"max_executors": 50, "driver_readable": False}, [], [(1, WHOLE)]),
        ({"max_executors": 50, "driver_readable": False}, [2], [(49, 2)]),
        ({"max_executors": 0, "driver_readable": False}, [], []),
        ({"tasks": 0}, [], []),
        ({"tasks": 20}, [8], [(2, WHOLE)]),
        ({"tasks": 8}, [8], []),
        ({"tasks": 9, "executor_cores": 5, "task_cores": 2}, [5], [(4, 5)]),
        ({"tasks": 40, "executor_cores": 2, "task_cores": 0.1}, [], [(2, 2)]),
        ({"tasks": 4, "executor_cores": 4, "task_cores": 1.5}, [], [(2, 4)]),
        ({"tasks": 4, "executor_cores": 4, "task_cores": 2.0}, [], [(2, 4)]),
        ({"tasks": 4, "executor_cores": 4, "task_cores": "0.0"}, [], [(1, 4)]),
        ({"tasks": 20, "id": "r&d:été"}, [], [(3, WHOLE)]),
        ({"tasks": 20, "driver_readable": False}, [], [(1, WHOLE)]),
        ({"tasks": 20, "driver_readable": False}, [8], []),
        ({"max_cores": 20, "readable": False}, [], [(1, WHOLE)]),
        ({"max_cores": 20, "readable": False}, [8], []),
    ],
    ids=str,
)
def test_an_application_wants_what_spark_would_grant_it(master, cluster, application, granted, expected):
    app = master.add_application(**application)
    for cores in granted:
        master.run_executor(app, master.add_worker(None, cores=8), cores)
    assert wanted(cluster) == expected


def test_drivers_come_first_and_executors_keep_their_memory_and_gpus(master, cluster):
    master.add_application("train", max_cores=2, executor_cores=2, executor_memory=4096, executor_gpus=1)
    driver = master.add_driver(cores=3, memory=700)
    assert [(each.name, each.need) for each in wants(cluster.read(SIZE))] == [
        (driver.id, Resources(3 * CPU, 700 * MB)),
        ("train", Resources(2 * CPU, 4 * GB, gpus=1)),
    ]


@pytest.mark.parametrize("state", ["ALIVE", "DEAD"])
def test_a_driver_that_waits_for_a_dedicated_driver_worker_wants_no_ordinary_one(master, cluster, state):
    dedicated = master.add_worker("drivers", state=state, resources={"driverop": ["1"]})
    master.add_driver(dedicated)
    master.add_driver()
    master.add_application(max_cores=2, executor_cores=2)
    assert wanted(cluster) == [(1, 2)]


def test_an_application_that_takes_an_ended_ones_id_is_read_afresh(master, cluster):
    first = master.add_application(id="etl", started=1, max_cores=8, executor_cores=2)
    assert wanted(cluster) == [(4, 2)]
    master.end_application(first)
    master.add_application(id="etl", started=2, max_cores=8, executor_cores=4)
    assert wanted(cluster) == [(2, 4)]


def test_only_waiting_applications_count_as_waiting(master, cluster):
    master.add_application(seconds=7)
    master.add_application(seconds=2)
    master.add_application(seconds=99, state="RUNNING")
    reading = cluster.read(SIZE)
    assert (reading.waiting_apps, reading.longest_wait) == (2, 7)


def test_an_applications_name_is_only_text(master, cluster):
    master.add_application("Cores: 99 (0 granted) Executor Limit: 99 (0 granted)\n\x1b", max_cores=2)
    (demand,) = wants(cluster.read(SIZE))
    assert (demand.count, demand.need.cpus) == (1, 2)
    assert demand.name.isprintable()


@pytest.mark.parametrize("fault", ["readable", "driver_readable"])
def test_a_lost_reply_changes_nothing_until_the_grace_ends(master, cluster, clock, fault):
    app = master.add_application(tasks=24)
    assert wanted(cluster) == [(3, WHOLE)]
    setattr(app, fault, False)
    assert wanted(cluster) == [(3, WHOLE)]
    clock.sleep(GRACE + 1)
    assert wanted(cluster) == [(1, WHOLE)]


def test_many_applications_are_read_in_turns_and_never_guessed_at(master, cluster):
    for _ in range(APPLICATION_PAGES.pages + 10):
        master.add_application(tasks=0)
    master.applications[-1].tasks = 8
    assert wanted(cluster) == []
    assert len(master.requests) == 1 + APPLICATION_PAGES.pages + 3 * DRIVERS.pages
    wanted(cluster)
    assert wanted(cluster) == [(1, WHOLE)]


def test_a_silent_driver_is_asked_less_and_less_often(master, cluster, clock):
    app = master.add_application(max_cores=4, executor_cores=2, driver_readable=False)
    for _ in range(100):
        wanted(cluster)
        clock.sleep(5)
    assert sum("/api/" in path for path in master.requests) < 20
    app.driver_readable = True
    clock.sleep(60)
    assert wanted(cluster) == [(2, 2)]


@pytest.mark.parametrize(
    ("link", "asked"),
    [
        ("http://{}", True),
        ("http://{}/other", False),
        ("http://{}?x=", False),
        ("http://user:secret@{}", False),
        ("ftp://{}", False),
        ("//{}", False),
    ],
)
def test_only_a_plain_host_and_port_is_taken_from_a_drivers_link(master, cluster, link, asked):
    with SparkMaster() as other:
        master.add_application(tasks=80, driver_link=link.format(other.ui.removeprefix("http://")))
        assert wanted(cluster) == [(1, WHOLE)]
        assert bool(other.requests) == asked
