import pytest

from slotwise.model.units import GB, HOUR, MB
from slotwise.scheduling.capacity import misfit
from tests.scheduling.cluster import Cluster, worker

OUT_OF_MEMORY, OUT_OF_TIME, OVERLOADED = 137, 140, 75


def sizes_until_it_fails(cluster, task, status):
    given = []
    while task not in cluster.ends:
        given.append(task.given)
        cluster.end(task, status)
    return given


@pytest.mark.parametrize(
    ("keys", "gigabytes"),
    [
        ({"memory": ["5GB", "20GB", "200GB"]}, [5, 20, 200]),
        ({"memory": {"start": "3GB", "add": "3GB"}, "retries": 3}, [3, 6, 9, 12]),
        ({"memory": {"start": "5GB", "times": 4}}, [5, 20, 80, 256]),
        ({"memory": {"start": "5GB", "times": 4, "max": "50GB"}}, [5, 20, 50]),
        ({"memory": "4GB"}, [4]),
        ({"memory": "4GB", "retries": 2}, [4, 8, 16]),
        ({"memory": ["5GB", "20GB", "200GB"], "retries": 1}, [5, 20]),
        ({"memory": ["5GB", "20GB"], "retries": 9}, [5, 20]),
    ],
)
def test_memory_grows_as_it_was_written(keys, gigabytes):
    cluster = Cluster()
    given = sizes_until_it_fails(cluster, cluster.submit(**keys), OUT_OF_MEMORY)
    assert [each.memory / GB for each in given] == gigabytes


def test_growth_is_clamped_to_the_largest_worker_and_stops_there():
    cluster = Cluster(worker(memory="8GB", pool="small"), worker(memory="64GB", pool="large"))
    task = cluster.submit(memory=["5GB", "200GB", "400GB"], retries=9)
    assert [each.memory / GB for each in sizes_until_it_fails(cluster, task, OUT_OF_MEMORY)] == [5, 64]
    assert "64 GB, all that the largest worker has" in cluster.reason(task)


def test_each_resource_grows_only_when_it_ran_out():
    cluster = Cluster()
    task = cluster.submit(memory=["1GB", "2GB", "4GB"], time={"start": "6h", "add": "6h"}, retries=9)
    cluster.end(task, OUT_OF_TIME)
    assert (task.given.memory, task.given.time) == (GB, 12 * HOUR)
    cluster.end(task, OUT_OF_MEMORY)
    assert (task.given.memory, task.given.time) == (2 * GB, 12 * HOUR)
    cluster.end(task, 1)
    assert (task.given.memory, task.given.time, task.attempts) == (2 * GB, 12 * HOUR, 4)


def test_cpus_grow_with_another_resource_only_if_written_to():
    cluster = Cluster(worker(cpus=8))
    fixed = cluster.submit(cpus=2, memory=["1GB", "2GB"])
    growing = cluster.submit(cpus=[2, 16], memory=["1GB", "2GB"], retries=3)
    cluster.end(growing, 1)
    assert growing.given.cpus == 2
    cluster.end(fixed, OUT_OF_MEMORY)
    assert fixed.given.cpus == 2
    cluster.end(fixed)
    cluster.end(growing, OUT_OF_MEMORY)
    assert growing.given.cpus == 8


def test_a_ladder_does_not_retry_an_ordinary_failure():
    cluster = Cluster()
    task = cluster.submit(memory=["1GB", "4GB"])
    cluster.end(task, 2)
    assert cluster.ends[task] == ("failed", "exited with status 2")


@pytest.mark.parametrize(("status", "attempts"), [(OUT_OF_TIME, 5), (1, 2), (OUT_OF_MEMORY, 2)])
def test_retries_follow_the_exit_status(status, attempts):
    cluster = Cluster()
    task = cluster.submit(time="1h", retries={"140": 4, "default": 1})
    assert len(sizes_until_it_fails(cluster, task, status)) == attempts


def test_the_statuses_that_mean_memory_can_be_configured():
    cluster = Cluster(memory_statuses=(3,))
    task = cluster.submit(memory=["1GB", "2GB"])
    cluster.end(task, 3)
    assert task.given.memory == 2 * GB


def test_a_retry_waits_out_its_delay():
    cluster = Cluster()
    task = cluster.submit(retries=1, retry_delay="30s")
    cluster.end(task, 1)
    cluster.wait(29)
    assert (cluster.running, cluster.demand) == ([], 0)
    cluster.wait(1)
    assert cluster.running == [task]


def test_a_lost_worker_keeps_the_size_reached_and_spends_no_retry():
    cluster = Cluster()
    task = cluster.submit(memory=["1GB", "4GB", "8GB"], retries=2)
    cluster.end(task, OUT_OF_MEMORY)
    for _ in range(3):
        cluster.lose(task.worker, crashed=False)
    assert task.given.memory == 4 * GB
    cluster.end(task, OUT_OF_MEMORY)
    assert task.given.memory == 8 * GB


def test_preemptions_have_a_bound_of_their_own():
    cluster = Cluster(max_lost=2)
    task = cluster.submit()
    for _ in range(3):
        cluster.lose(task.worker, crashed=False)
    assert cluster.status(task) == "failed"
    assert "`scheduler.max_lost`" in cluster.reason(task)


@pytest.mark.parametrize("max_lost", [0, 1, 5])
@pytest.mark.parametrize("position", [0, 2])
def test_a_task_that_kills_its_workers_is_run_alone_and_failed_but_its_neighbours_are_not(max_lost, position):
    cluster = Cluster(max_lost=max_lost)
    tasks = cluster.submit_many(3)
    killer = tasks.pop(position)
    while cluster.running:
        last_company = list(cluster.running)
        cluster.lose(killer.worker) if killer in cluster.running else cluster.end(cluster.running[0])
        if killer in last_company and killer in cluster.ends:
            assert last_company == [killer]
    assert cluster.status(killer) == "failed"
    assert [cluster.status(task) for task in tasks] == ["succeeded"] * 2


def test_overload_spends_no_retry_but_is_bounded():
    cluster = Cluster(max_overloads=3)
    task = cluster.submit()
    while task not in cluster.ends:
        cluster.end(task, OVERLOADED)
        cluster.wait(60)
    assert (task.attempts, task.progress.failures) == (4, 0)


def test_a_learned_size_never_spends_the_users_retries():
    cluster = Cluster(worker(cpus=1), memory="auto")
    for task in cluster.submit_many(30, name="align", memory="32GB"):
        cluster.end(task, peak=100 * MB)
    task = cluster.submit(name="align", memory="32GB")
    assert task.given.memory < GB
    cluster.end(task, OUT_OF_MEMORY)
    assert task.given.memory <= 32 * GB
    if task.given.memory < 32 * GB:
        cluster.end(task, 1)
    assert (task.given.memory, task.progress.failures) == (32 * GB, 0)
    cluster.end(task, 1)
    assert cluster.status(task) == "failed"


def test_a_waiting_task_is_sized_by_what_was_learned_while_it_waited():
    cluster = Cluster(worker(cpus=1))
    *earlier, last = cluster.submit_many(10, memory="auto")
    for task in earlier:
        while task.given.memory < 10 * GB:
            cluster.end(task, OUT_OF_MEMORY)
        cluster.end(task, peak=10 * GB)
    assert 10 * GB <= last.given.memory < 13 * GB


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"memory": "200GB"}, 'asks for 200 GB on attempt 1, but the largest pool, "big", has 128 GB'),
        ({"cpus": 64}, 'asks for 64 CPUs on attempt 1, but the largest pool, "wide", has 32 CPUs'),
        ({"time": "3h"}, "has a usable lifetime of 2h"),
        ({"gpus": 1}, "asks for 1 GPU"),
        ({"cpus": 16, "memory": "64GB"}, "no one pool has all of that"),
        ({"pools": ["gpu"]}, '"gpu", which is not a task pool'),
    ],
)
def test_a_task_that_can_never_fit_is_told_the_numbers_and_asks_for_no_worker(keys, words):
    cluster = Cluster(worker(4, "128GB", "big", lifetime=HOUR), worker(32, "8GB", "wide", lifetime=2 * HOUR))
    task = cluster.submit(**keys)
    assert words in misfit(
        task.request, cluster.scheduler.queues.of(task).need, cluster.scheduler.escalation.pools
    )
    assert cluster.demand == 0
