import pytest

from slotwise.scheduling.time_left import time_left
from tests.scheduling.cluster import Cluster, worker


def cluster_that_knows(**seconds):
    cluster = Cluster(worker(cpus=4), most=1)
    for kind, run_time in seconds.items():
        cluster.scheduler.run_times.learn(kind, run_time)
    return cluster


def estimate(cluster):
    left = time_left(cluster.scheduler, cluster.now)
    return left and (pytest.approx(left.seconds), left.at_least)


def test_it_is_the_work_left_over_the_room_there_is():
    cluster = cluster_that_knows(align=100)
    cluster.submit_many(40, name="align")
    assert estimate(cluster) == (1000, False)
    cluster.wait(30)
    assert estimate(cluster) == (970, False)


def test_a_kind_that_comes_after_another_adds_its_whole_time():
    cluster = cluster_that_knows(align=100, merge=500)
    cluster.submit_all(*[{"name": "align"}] * 8, {"name": "merge", "after": "align"})
    assert estimate(cluster) == (700, False)


def test_a_kind_that_has_never_ended_makes_it_a_lower_bound_or_nothing():
    cluster = cluster_that_knows(align=100)
    cluster.submit(name="new")
    assert estimate(cluster) is None
    cluster.submit(name="align")
    assert estimate(cluster) == (100, True)


def test_held_tasks_do_not_count():
    cluster = cluster_that_knows(align=100)
    cluster.submit_many(40, name="align", priority=0)
    cluster.submit(name="align")
    assert estimate(cluster) == (100, False)
