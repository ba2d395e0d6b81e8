import pytest

from slotwise.model.errors import UnreachableError
from slotwise.model.resources import CPU, Resources
from slotwise.model.units import GB
from slotwise.workloads.spark.cluster import CLOSE_DEADLINE, WORKER_PAGES
from slotwise.workloads.spark.workers import DRAIN_DEADLINE


def workers(cluster, keep_shuffle=True):
    return {worker.job: worker for worker in cluster.read(Resources(CPU, GB), keep_shuffle).workers}


def test_a_thousand_workers_take_one_request(master, cluster):
    for number in range(1000):
        master.add_worker(f"job-{number}", cores_used=number % 2)
    assert sum(worker.busy for worker in workers(cluster).values()) == 500
    assert master.requests == ["/json/"]


def test_a_job_has_one_row_and_driver_operation_workers_have_none(master, cluster):
    master.add_worker("a", state="DEAD", cores_used=1)
    live = master.add_worker("a", cores=4, cores_used=1, resources={"gpu": ["0", "1"]})
    master.add_worker("a", state="UNKNOWN")
    master.add_worker("drivers", resources={"driverop": ["1"]})
    master.add_worker(None)
    master.add_worker(None)
    reading = cluster.read(Resources(CPU), False)
    assert [worker.job for worker in reading.workers] == ["a", None, None]
    assert (reading.workers[0].id, reading.workers[0].free) == (live.id, Resources(3 * CPU, GB, 2))
    assert (reading.cores, reading.cores_used) == (6, 1)


def test_only_idle_and_vanished_workers_may_be_stopped(master, cluster):
    master.add_worker("idle")
    master.add_worker("dead", state="DEAD", cores_used=1)
    master.add_worker("unknown", state="UNKNOWN")
    master.add_worker("drivers", resources={"driverop": ["1"]})
    taken = master.add_worker("taken")
    assert not workers(cluster)["taken"].busy
    master.run_executor(master.add_application(), taken)
    jobs = ["idle", "dead", "gone", "unknown", "drivers", "taken"]
    assert cluster.idle_jobs(jobs, keep_shuffle=True) == {"idle", "dead", "gone"}
    master.outage = True
    with pytest.raises(UnreachableError):
        cluster.idle_jobs(jobs, keep_shuffle=True)


def test_a_decommissioned_worker_is_busy_until_its_own_page_shows_it_drained(master, cluster):
    worker = master.add_worker("a")
    executor = master.run_executor(master.add_application(), worker)
    worker.state = "DECOMMISSIONED"
    assert workers(cluster, False)["a"].busy
    master.end_executor(executor)
    worker.readable = False
    assert workers(cluster, False)["a"].busy
    worker.readable = True
    assert cluster.idle_jobs(["a"], keep_shuffle=False) == {"a"}


def test_the_drain_deadline_ends_an_executor_but_never_a_driver(master, cluster, clock):
    master.run_executor(master.add_application(), master.add_worker("executor", state="DECOMMISSIONED"))
    master.add_driver(master.add_worker("driver", state="DECOMMISSIONED"))
    assert cluster.idle_jobs(["executor", "driver"], keep_shuffle=False) == set()
    clock.sleep(DRAIN_DEADLINE)
    assert cluster.idle_jobs(["executor", "driver"], keep_shuffle=False) == {"executor"}
    assert workers(cluster)["driver"].keep == "runs a driver"


def test_a_whole_host_is_kept_for_shuffle_files_until_the_application_ends(master, cluster):
    app = master.add_application("etl")
    master.end_executor(master.run_executor(app, master.add_worker("used", "one")))
    master.add_worker("beside", "one")
    master.add_worker("apart", "two")
    reason = "holds shuffle files of application etl"
    assert [worker.keep for worker in workers(cluster).values()] == [reason, reason, ""]
    assert not any(worker.keep for worker in workers(cluster, keep_shuffle=False).values())
    master.end_application(app)
    master.add_application("next")
    assert not any(worker.keep for worker in workers(cluster).values())


def test_an_executor_that_came_and_went_since_the_last_tick_prevents_the_stop(master, cluster):
    app = master.add_application()
    master.add_worker("a", "one")
    beside = master.add_worker("b", "one")
    assert not workers(cluster)["a"].keep
    master.end_executor(master.run_executor(app, beside))
    assert cluster.idle_jobs(["a"], keep_shuffle=True) == set()


def test_an_unreadable_worker_keeps_its_own_host_and_no_other(master, cluster):
    master.add_application()
    master.add_worker("silent", "one", readable=False)
    master.add_worker("beside", "one")
    master.add_worker("apart", "two")
    assert "a worker on one cannot be read" in workers(cluster)["beside"].keep
    assert cluster.idle_jobs(["silent", "beside", "apart"], keep_shuffle=True) == {"apart"}


def test_worker_pages_are_read_in_turns_and_a_host_is_kept_until_its_turn(master, cluster):
    master.add_application()
    for number in range(2 * WORKER_PAGES.pages + 5):
        master.add_worker(f"job-{number}")
    for unchecked in (WORKER_PAGES.pages + 5, 5, 0):
        master.requests.clear()
        assert sum("not yet checked" in worker.keep for worker in workers(cluster).values()) == unchecked
        assert sum(path.startswith("/workers/") for path in master.requests) == WORKER_PAGES.pages


def test_the_wait_for_decommissioning_ends_when_it_shows_or_at_the_deadline(master, cluster, clock):
    master.add_worker("closed", state="DECOMMISSIONED")
    master.add_worker("deaf")
    cluster.await_closed(["closed", "gone"])
    assert clock.elapsed == 0
    cluster.await_closed(["closed", "deaf"])
    assert clock.elapsed == pytest.approx(CLOSE_DEADLINE, abs=0.2)
