import pytest

from slotwise.model.resources import CPU, Resources
from slotwise.model.units import HOUR
from slotwise.scheduling.run_times import RunTimes
from tests.scheduling.cluster import Cluster, worker


def two_busy_workers(forecasting, brief, lasting):
    """The brief task's is the fuller."""
    cluster = Cluster(worker(cpus=8), worker(cpus=8))
    cluster.scheduler.placement.packer.forecasting = frozenset(["main"] * forecasting)
    for name, seconds in [("brief", 60), ("lasting", 5 * HOUR)] * 3:
        task = cluster.submit(name=name)
        cluster.wait(seconds)
        cluster.end(task, run_time=seconds)
    return cluster, cluster.submit(cpus=6, **brief), cluster.submit(cpus=5, **lasting)


@pytest.mark.parametrize(
    ("brief", "lasting"),
    [
        ({"name": "brief"}, {"name": "lasting"}),
        ({"name": "new", "time": "2m"}, {"name": "new", "time": "9h"}),
    ],
)
def test_a_long_task_joins_its_like_and_not_a_fuller_worker_that_is_about_to_empty(brief, lasting):
    cluster, first, second = two_busy_workers(True, brief, lasting)
    assert cluster.submit(**lasting).worker == second.worker != first.worker


def test_with_a_fixed_timeout_the_fullest_worker_is_taken():
    cluster, first, _ = two_busy_workers(False, {"name": "brief"}, {"name": "lasting"})
    assert cluster.submit(name="lasting").worker == first.worker


def test_a_task_that_has_outlived_its_kind_is_expected_to_go_on():
    run_times = RunTimes()
    for _ in range(10):
        run_times.held("a", Resources(CPU), 60)
    forecast = run_times.forecast("a", Resources(CPU))
    assert forecast.lasting(0, (600,))[0] < 0.1
    assert forecast.lasting(HOUR, (600,))[0] > 0.9


def test_a_kinds_summary_is_bounded_and_gives_the_same_forecast_after_a_restart():
    run_times = RunTimes()
    for seconds in range(5000):
        run_times.held("a", Resources(CPU, time=HOUR), seconds / 7)
    stored = run_times.changed()
    assert len(stored["a"]) < 1000
    assert RunTimes(stored).forecast("a", Resources(CPU)) == run_times.forecast("a", Resources(CPU))


def test_a_lost_attempt_teaches_no_run_time():
    cluster = Cluster()
    task = cluster.submit(name="a")
    cluster.wait(5)
    cluster.lose(task.worker)
    cluster.wait(50)
    cluster.end(task, run_time=50)
    assert [seconds for seconds, _ in cluster.scheduler.run_times.forecast("a", Resources(CPU)).chances] == [
        50
    ]
