from slotwise.model.units import HOUR
from tests.scheduling.cluster import PERIOD, Cluster, worker


def drain(cluster):
    while cluster.running:
        cluster.end(cluster.running[0])


def test_tasks_start_by_priority_and_then_by_arrival_whatever_their_shapes():
    cluster = Cluster(worker(cpus=1))
    tasks = cluster.submit_all(
        {"name": "a"}, {"name": "b", "priority": 5}, {"name": "b"}, {"name": "a", "priority": 5}
    )
    drain(cluster)
    assert cluster.assigned == [tasks[1], tasks[3], tasks[0], tasks[2]]


def test_a_held_task_asks_for_nothing_until_its_priority_is_raised():
    cluster = Cluster()
    task = cluster.submit(priority=0)
    assert (cluster.running, cluster.demand) == ([], 0)
    cluster.scheduler.prioritise(task, 1, cluster.now)
    cluster.step()
    assert cluster.running == [task]


def test_fractions_of_a_cpu_add_up_exactly():
    cluster = Cluster(worker(cpus=1))
    cluster.submit_many(11, cpus=0.1)
    assert len(cluster.running) == 10


def test_the_fullest_worker_that_fits_is_filled_first():
    cluster = Cluster(worker(), worker(), worker())
    tasks = [cluster.submit(cpus=cpus) for cpus in (3, 2, 1, 2)]
    assert tasks[0].worker == tasks[2].worker != tasks[1].worker == tasks[3].worker


def test_gpus_go_by_count_and_type_and_their_workers_come_last_for_other_tasks():
    cluster = Cluster(
        worker(2, pool="a", gpus=2, gpu_type="a100"), worker(2, pool="t", gpus=1, gpu_type="t4"), worker()
    )
    typed = cluster.submit_many(2, gpus={"count": 1, "type": "t4"})
    assert [task.worker for task in typed] == ["t-2", None]
    assert cluster.submit().worker == "main-3"
    assert cluster.submit(gpus=2).worker == "a-1"


def test_a_task_keeps_to_the_pools_that_it_names():
    cluster = Cluster(worker(pool="a"), worker(pool="b"))
    assert [task.worker for task in cluster.submit_many(5, pools=["b"])] == ["b-2"] * 4 + [None]


def test_a_closed_worker_gets_no_task():
    cluster = Cluster()
    cluster.scheduler.set_open("main-1", False)
    assert cluster.submit().worker is None


def test_small_tasks_cannot_starve_a_large_one():
    cluster = Cluster()
    first = cluster.submit_many(4)
    large = cluster.submit(cpus=4)
    cluster.submit_many(20)
    for task in first:
        cluster.end(task)
    assert cluster.running == [large]


def test_a_blocked_task_reserves_only_one_worker():
    cluster = Cluster(worker(), worker())
    first = cluster.submit_many(8)
    cluster.submit(cpus=4)
    later = cluster.submit_many(8)
    cluster.end(first[0])
    cluster.end(first[7])
    assert sum(task.worker is not None for task in later) == 1


def test_others_start_on_a_reserved_worker_if_they_fit_beside_the_blocked_task():
    cluster = Cluster(worker(cpus=8))
    first, blocked = cluster.submit(cpus=4), cluster.submit(cpus=6)
    beside = cluster.submit_many(4)
    assert [task.worker is not None for task in beside] == [True, True, False, False]
    cluster.end(first)
    assert blocked.worker


def test_others_start_on_a_reserved_worker_if_their_time_limit_ends_first():
    cluster = Cluster()
    cluster.submit(cpus=2, time="2h")
    cluster.submit(cpus=4)
    assert cluster.submit(time="3h").worker is None
    assert cluster.submit().worker is None
    assert cluster.submit(time="1h").worker


def test_a_task_for_which_a_worker_can_be_started_reserves_no_live_one():
    cluster = Cluster(most=2)
    cluster.submit(cpus=2)
    large = cluster.submit(cpus=4)
    small = cluster.submit_many(6)
    assert small[0].worker is None
    cluster.scheduler.expect_workers(frozenset({"main"}))
    cluster.step()
    assert small[0].worker
    cluster.add(worker())
    assert large.worker == "main-2"


def test_cancelling_the_blocked_task_frees_its_reservation():
    cluster = Cluster()
    cluster.submit()
    large, small = cluster.submit(cpus=4), cluster.submit()
    cluster.scheduler.cancel(large, "asked")
    cluster.step()
    assert small.worker


def test_no_task_starts_on_a_worker_that_it_would_outlive():
    cluster = Cluster(worker(lifetime=4 * HOUR))
    cluster.end(cluster.submit(name="known"), run_time=0.5 * HOUR)
    cluster.wait(3 * HOUR)
    assert cluster.submit(time="2h").worker is None
    assert cluster.submit(name="unknown").worker is None
    assert cluster.submit(time="30m").worker
    assert cluster.submit(name="known").worker


def test_a_full_cluster_costs_at_most_two_tries_a_task():
    cluster = Cluster(*[worker(cpus=8, memory="32GB")] * 8)
    tasks = cluster.submit_all(*({"cpus": 1 + n % 4, "memory": f"{1 + n % 7}GB"} for n in range(2000)))
    drain(cluster)
    assert len(cluster.ends) == len(tasks)
    assert sum(task.tries for task in tasks) <= 2 * len(tasks)


def test_the_demand_is_a_count_for_each_shape():
    cluster = Cluster(worker(cpus=1))
    cluster.submit_all(*({"memory": f"{1 + n % 2}GB"} for n in range(1001)))
    assert [demand.count for _, demand in cluster.scheduler.placement.demand()] == [500, 500]


def test_overload_lowers_the_limit_once_a_period_and_leaves_running_tasks_alone():
    cluster = Cluster(worker(cpus=8))
    tasks = cluster.submit_many(30)
    cluster.end(tasks[0], 75)
    cluster.end(tasks[1], 75)
    assert (cluster.scheduler.placement.limit, len(cluster.running)) == (7, 7)
    cluster.wait(PERIOD)
    cluster.scheduler.overloaded(cluster.now)
    cluster.step()
    assert (cluster.scheduler.placement.limit, len(cluster.running), cluster.killed) == (6, 7, [])
    assert cluster.demand == 0


def test_the_limit_is_at_least_one_and_rises_after_a_quiet_minute_until_it_no_longer_binds():
    cluster = Cluster(worker(cpus=16))
    cluster.scheduler.overloaded(cluster.now)
    cluster.submit_many(15)
    cluster.wait(59)
    limits = [cluster.scheduler.placement.limit]
    while limits[-1]:
        cluster.wait(PERIOD)
        limits.append(cluster.scheduler.placement.limit)
    assert limits == [*range(1, 11), 12, 14, None]
    assert len(cluster.running) == 15


def test_short_tasks_are_queued_at_a_full_worker_and_recalled_for_a_more_urgent_one():
    cluster = Cluster(worker(cpus=2))
    tasks = cluster.submit_many(500)
    cluster.end(tasks[0], run_time=0.01)
    queued = [task for task in tasks if task.worker and task.started is None]
    assert len(queued) > 4
    assert cluster.scheduler.fleet.running == 2
    urgent = cluster.submit(priority=9)
    assert cluster.recalled == queued
    for task in queued:
        cluster.give_back(task)
    cluster.end(tasks[1], run_time=0.01)
    assert urgent in cluster.running
    assert {task.attempts for task in queued} == {0}


def test_long_tasks_are_never_queued_at_a_worker():
    cluster = Cluster(worker(cpus=2))
    tasks = cluster.submit_many(10)
    cluster.end(tasks[0], run_time=5)
    assert sum(task.worker is not None for task in tasks) == 2
