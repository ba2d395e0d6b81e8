"""Tasks that outlast their workers, tasks that restart, and replacements that are asked for ahead."""

import pytest

from slotwise.model.tasks import Status
from slotwise.model.units import HOUR
from slotwise.scheduling.entries import Entry
from slotwise.scheduling.handovers import handovers
from tests.scheduling.cluster import Cluster, worker

SHORT, LONG = worker(1, pool="short", lifetime=HOUR), worker(4, pool="long", lifetime=24 * HOUR)


def test_a_task_that_outlasts_a_short_lived_worker_moves_to_a_long_lived_one():
    cluster = Cluster(SHORT, LONG)
    task = cluster.submit(name="fit")
    assert task.worker == "short-1"
    cluster.expire("short-1")
    assert (task.worker, task.given.time) == ("long-2", None)
    assert cluster.scheduler.run_times.longest("fit") == HOUR


def test_one_that_outlasts_a_fresh_worker_of_the_longest_lived_pool_fails_at_once():
    cluster = Cluster(SHORT)
    task = cluster.submit()
    cluster.expire("short-1")
    assert (cluster.status(task), task.attempts) == (Status.FAILED, 1)
    assert "after 1h by the end of its worker's `lifetime`" in cluster.reason(task)
    assert "`restartable`" in cluster.reason(task) and "max_lost" not in cluster.reason(task)


def test_one_that_had_an_old_worker_waits_for_a_fresh_one():
    cluster = Cluster(SHORT, most=3)
    cluster.wait(0.4 * HOUR)
    task = cluster.submit()
    cluster.wait(0.3 * HOUR)
    cluster.add(SHORT)
    cluster.expire("short-1")
    assert (task.worker, cluster.demand) == (None, 1)
    assert cluster.add(SHORT) == task.worker


def test_one_that_is_cut_off_after_a_moment_also_waits_for_a_fresh_worker():
    cluster = Cluster(SHORT, most=3)
    cluster.end(cluster.submit(), run_time=10)
    cluster.wait(HOUR / 2)
    cluster.add(SHORT)
    cluster.wait(HOUR / 2 - 20)
    task = cluster.submit_many(2)[1]
    assert task.worker == "short-1"
    cluster.end(cluster.running[0], run_time=10)
    cluster.expire("short-1")
    assert (task.worker, cluster.demand) == (None, 1)
    assert cluster.add(SHORT) == task.worker


@pytest.mark.parametrize(("short_runs", "starts"), [(1, False), (30, True)])
def test_a_long_run_keeps_its_kind_off_old_workers_only_until_many_short_ones_follow(short_runs, starts):
    cluster = Cluster(SHORT)
    for run_time in [3000, *[10] * short_runs]:
        cluster.end(cluster.submit(), run_time=run_time)
    cluster.wait(HOUR / 2)
    assert bool(cluster.submit().worker) == starts


def test_max_lost_of_zero_allows_no_second_attempt():
    cluster = Cluster(SHORT, LONG, max_lost=0)
    task = cluster.submit()
    cluster.expire("short-1")
    assert "`lifetime`" in cluster.reason(task)


@pytest.mark.parametrize(
    ("keys", "times"),
    [
        ({"time": 60}, [60] * 4),
        ({"time": 60, "retries": 1}, [60] * 2),
        ({"time": [60, 90]}, [60, 90, 90, 90]),
    ],
)
def test_a_restartable_task_runs_again_at_its_ceiling(keys, times):
    cluster = Cluster(max_restarts=3)
    task, given = cluster.submit(restartable=True, **keys), []
    while task.given:
        given.append(task.given.time)
        cluster.time_out(task)
    assert given == times
    assert ("`retries`" if "retries" in keys else "`scheduler.max_restarts`") in cluster.reason(task)


@pytest.mark.parametrize("keys", [{}, {"time": "3d", "retries": 0}])
def test_a_restartable_task_is_stopped_its_grace_ahead_of_its_workers_end(keys):
    cluster = Cluster(SHORT, most=2)
    cluster.wait(600)
    task = cluster.submit(restartable=True, grace=120, **keys)
    assert task.given.time == HOUR - 600 - 120
    cluster.time_out(task)
    assert (task.worker, cluster.demand) == (None, 1)
    cluster.add(SHORT)
    assert task.given.time == HOUR - 120


def test_a_restartable_tasks_next_worker_is_asked_for_a_boot_before_its_stop():
    cluster = Cluster(SHORT, most=2)
    cluster.submit(restartable=True, grace=100)
    early, due = (handovers(cluster.scheduler, now, {"short": 300}) for now in (3199, 3200))
    assert (early.restarts, early.next_due) == ([], 3200)
    assert [(demand.count, demand.starts_in) for demand in due.restarts] == [(1, 300)]


@pytest.mark.parametrize(("tasks", "time", "places"), [(2, 2000, 1), (1, 2000, 0), (2, 1700, 0)])
def test_a_place_is_filled_ahead_only_if_work_waits_that_the_worker_has_no_time_for(tasks, time, places):
    cluster = Cluster(SHORT, most=2, max_running=1)
    cluster.submit_many(tasks, time=time)
    assert handovers(cluster.scheduler, time - 300, {"short": 300}).places == places


def test_a_worker_that_booted_late_does_not_hide_an_equally_empty_one_with_more_time():
    cluster = Cluster(SHORT, most=2)
    cluster.lose("short-1", replace=False)
    cluster.add(worker(1, pool="short", lifetime=0.8 * HOUR))
    fresh = cluster.add(SHORT)
    assert cluster.submit(time="55m").worker == fresh


def test_a_supervisor_goes_to_a_fresh_worker_when_the_one_that_hosts_others_is_too_old():
    cluster = Cluster(LONG, most=4)
    cluster.submit(supervisor=True, time="20h")
    cluster.wait(10 * HOUR)
    fresh = cluster.add(LONG)
    assert cluster.submit(supervisor=True, time="20h").worker == fresh


def test_restartable_tasks_that_are_taken_over_all_count_as_running_and_leave_the_rest_of_their_worker():
    before, after = Cluster(LONG), Cluster(LONG)
    # A worker is trusted with a little less than the time until its end, all of which these are given.
    before.scheduler.fleet.workers["long-1"].member.expires += 60
    for task in before.submit_many(2, restartable=True):
        entry = Entry(100 + task.id, task.request)
        after.scheduler.add([entry])
        after.scheduler.adopt(entry, "long-1", task.given)
    assert after.scheduler.fleet.running == 2
    assert after.submit().worker
