import json

import pytest

from tests.scheduling.cluster import Cluster, worker


def test_supervisors_hold_at_most_their_share_and_are_packed_together():
    cluster = Cluster(worker(), worker())
    cluster.submit(cpus=1)
    supervisors = cluster.submit_many(10, supervisor=True)
    running = [task for task in supervisors if task.worker]
    assert 3 <= len(running) <= 4
    assert len({task.worker for task in running}) == 1


def test_one_over_the_cap_starts_no_worker_and_blocks_nothing_behind_it():
    cluster = Cluster(worker(cpus=8), max_running=4)
    cluster.submit_many(5, supervisor=True, priority=9)
    assert (len(cluster.running), cluster.demand) == (2, 0)
    assert cluster.submit().worker


def test_one_supervisor_and_one_ordinary_task_run_whatever_the_limit():
    cluster = Cluster(max_running=1, supervisor_fraction=0)
    first, second = cluster.submit_many(2, supervisor=True)
    children = cluster.submit_many(2, parent=first)
    assert cluster.running == [first, children[0]]
    cluster.end(children[0])
    cluster.end(children[1])
    cluster.end(first)
    assert cluster.running == [second]


def test_a_child_still_runs_when_overload_has_lowered_the_limit():
    cluster = Cluster(worker(cpus=8))
    supervisors = cluster.submit_many(4, supervisor=True)
    cluster.scheduler.overloaded(cluster.now)
    assert cluster.submit(parent=supervisors[0]).worker


def test_no_supervisor_takes_the_last_room_that_a_child_could_have():
    cluster = Cluster(worker(cpus=2), supervisor_fraction=1)
    cluster.submit_many(3, supervisor=True)
    assert len(cluster.running) == 1


def test_the_only_large_worker_is_left_for_children():
    cluster = Cluster(worker(cpus=1, pool="small"), worker(cpus=8, pool="large"), supervisor_fraction=1)
    first, _ = cluster.submit_many(2, supervisor=True)
    assert [task.worker for task in cluster.running] == ["small-1"]
    assert cluster.submit(parent=first, cpus=8).worker == "large-2"


def test_one_chain_of_nested_supervisors_may_exceed_the_cap():
    cluster = Cluster(worker(cpus=16), max_running=4)
    left, right = cluster.submit_many(2, supervisor=True)
    inner = cluster.submit(parent=left, supervisor=True)
    other = cluster.submit(parent=right, supervisor=True)
    innermost = cluster.submit(parent=inner, supervisor=True)
    assert (bool(inner.worker), bool(innermost.worker), other.worker) == (True, True, None)
    cluster.end(cluster.submit(parent=innermost))
    cluster.end(innermost)
    cluster.end(inner)
    assert other.worker


def test_a_supervisor_gives_way_at_no_cost_when_children_have_no_room_anywhere():
    cluster = Cluster()
    first, second = cluster.submit_many(2, supervisor=True)
    child = cluster.submit(parent=first, cpus=3)
    assert cluster.killed == [], "the second may yet end by itself"
    cluster.submit(parent=second, cpus=3)
    assert cluster.killed == [second]
    cluster.end_killed(second)
    assert cluster.running == [first, child]
    cluster.end(child)
    cluster.end(first)
    assert second.worker
    assert second.progress.failures == 0


@pytest.mark.parametrize("workers", [[4], [2, 2], [4, 4, 4], [1, 1, 1]])
@pytest.mark.parametrize("limit", [None, 1, 3])
@pytest.mark.parametrize("fraction", [0, 0.5, 1])
def test_a_tree_of_supervisors_always_finishes(workers, limit, fraction):
    cluster = Cluster(*map(worker, workers), max_running=limit, supervisor_fraction=fraction)
    depth = dict.fromkeys(cluster.submit_many(3, supervisor=True), 1)
    children = {}
    for _ in range(1000):
        for task in list(cluster.running):
            if task in cluster.killed:
                cluster.killed.remove(task)
                cluster.end_killed(task)
            elif task in depth and task not in children:
                children[task] = cluster.submit_many(2, parent=task, supervisor=depth[task] < 2)
                depth |= dict.fromkeys(children[task] if depth[task] < 2 else (), 2)
            elif all(child in cluster.ends for child in children.get(task, ())):
                cluster.end(task)
    assert [cluster.status(task) for task in cluster.ends] == ["succeeded"] * (3 + 6 + 12)


def test_the_one_task_that_may_run_past_the_limit_is_counted_as_a_number():
    cluster = Cluster(worker(cpus=2), most=2, max_running=1)
    cluster.submit_many(2, parent=cluster.submit(supervisor=True), cpus=2)
    [(_, demand)] = cluster.scheduler.placement.demand()
    assert json.dumps(demand.count) == "1"
