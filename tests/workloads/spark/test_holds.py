"""Which idle workers stay for what they hold, and which go although Spark holds them."""

import pytest

from slotwise.controller import operator
from slotwise.model.overrides import Action, Override
from slotwise.model.status import ChangeOutcome
from slotwise.records.page.usage import read_bills
from slotwise.scaling.planner import plan
from slotwise.workloads.spark.holds import SHORTEST_HOLD

SERVICE = {"spark.shuffle.service.enabled": "true"}
MIGRATES = {"spark.decommission.enabled": "true", "spark.storage.decommission.enabled": "true"}
NO_SIGNAL = {"kind": "kubernetes", "image": "spark"}


def dynamic(site, **details):
    return site.master.add_application("etl", **{"max_executors": 0, "executor_cores": 2} | details)


def shuffle_on(site, app, worker, seconds=120):
    """An executor computes shuffle output for that many core-seconds."""
    executor = site.master.run_executor(app, worker)
    executor.finish_task(seconds, shuffle_bytes=1000)
    return executor


def test_a_worker_that_wrote_no_shuffle_goes_while_its_application_lives(site):
    site.configure()
    app, (wrote, did_not) = dynamic(site, conf=SERVICE), site.boot(2)
    site.master.end_executor(shuffle_on(site, app, wrote))
    (plain := site.master.run_executor(app, did_not)).finish_task(500)
    site.master.end_executor(plain)
    site.tick()
    assert site.alive() == [wrote]
    assert "1m of idling costs as much as computing it again" in site.pool().kept[wrote.job]


@pytest.mark.parametrize(("keep", "seconds"), [("auto", 60), ("10m", 600), (True, None), (False, 0)])
def test_shuffle_output_is_kept_for_as_long_as_the_setting_says(site, keep, seconds):
    site.configure({"keep_shuffle": keep})
    app = dynamic(site, conf=SERVICE)
    site.master.end_executor(shuffle_on(site, app, *site.boot()))
    site.tick()
    site.tick(after=(seconds or 100_000) - 1)
    assert len(site.alive()) == (seconds != 0)
    site.tick()
    assert len(site.alive()) == (seconds is None)
    site.master.end_application(app)
    site.tick()
    assert site.alive() == []


def test_only_the_time_that_came_with_shuffle_output_counts(site):
    site.configure()
    executor = shuffle_on(site, dynamic(site, conf=SERVICE), *site.boot(), seconds=40)
    site.tick()
    executor.finish_task(10_000)
    site.master.end_executor(executor)
    site.tick()
    site.tick(after=20)
    assert site.alive() == []


@pytest.mark.parametrize(
    ("job", "stays"),
    [
        ({"stages_in_job": 2}, True),
        ({"stages_in_job": 1}, False),
        ({"stages_in_job": 1, "runs_query": True}, True),
    ],
)
def test_output_stays_for_as_long_as_a_running_job_may_need_it(site, job, stays):
    site.configure()
    app = dynamic(site, conf=SERVICE, **job)
    site.master.end_executor(shuffle_on(site, app, *site.boot(), seconds=1))
    site.tick()
    site.tick(after=3600)
    assert len(site.alive()) == stays
    app.stages_in_job, app.runs_query = 0, False
    site.tick(after=SHORTEST_HOLD - 1)
    assert len(site.alive()) == stays
    site.tick()
    assert site.alive() == []


def test_without_the_service_output_lives_with_its_executor_and_keeps_its_neighbours(site):
    site.configure()
    app, (holder, beside), (apart, ended) = dynamic(site, stages_in_job=2), site.boot(2, "one"), site.boot(2)
    shuffle_on(site, app, holder)
    site.master.end_executor(shuffle_on(site, app, ended))
    site.tick()
    assert (site.alive(), apart.state) == ([holder, beside], "DEAD")


def test_the_workers_of_one_host_share_what_its_output_is_worth(site):
    site.configure()
    site.master.end_executor(shuffle_on(site, dynamic(site, conf=SERVICE), site.boot(3, "one")[0]))
    site.tick()
    site.tick(after=19)
    assert len(site.alive()) == 3
    site.tick()
    assert site.alive() == []


def test_with_no_word_from_the_driver_all_that_an_executor_did_may_be_shuffle(site):
    site.configure(min_workers=3)
    app, (early, late, unused) = dynamic(site, driver_readable=False), site.boot(3)
    site.tick()
    first, last = (site.master.run_executor(app, worker) for worker in (early, late))
    site.tick(after=100)
    site.configure()
    site.master.end_executor(first)
    site.tick()
    site.tick(after=3600)
    assert (site.alive(), unused.state) == ([early, late], "DEAD")
    assert "whose driver cannot be read" in site.pool().kept[early.job]
    site.master.end_executor(last)
    site.tick()
    site.tick(after=90)
    assert site.alive() == [early, late]
    site.tick(after=20)
    assert site.alive() == [late]


def test_nothing_goes_while_a_running_applications_page_cannot_be_read(site):
    site.configure()
    dynamic(site, readable=False, state="RUNNING")
    (worker,) = site.boot()
    site.tick()
    assert "has not been read" in site.pool().kept[worker.job]


def test_a_job_that_starts_as_its_output_is_released_keeps_it(site):
    site.configure()
    app, (worker,) = dynamic(site, conf=SERVICE), site.boot()
    site.master.end_executor(shuffle_on(site, app, worker))
    site.tick()
    site.jobs["main"].before_stop = lambda: setattr(app, "stages_in_job", 2)
    site.tick(after=60)
    assert site.pool().change.outcome is ChangeOutcome.PARTIAL
    site.tick(after=3600)
    assert site.alive() == [worker]


@pytest.mark.parametrize("keep", ["auto", True])
@pytest.mark.parametrize("scaling", [{"idle_timeout": 0}, {"policy": "spyt", "max_free_workers": 8}])
def test_bounds_win_over_shuffle(site, keep, scaling):
    site.configure({"keep_shuffle": keep}, scaling=scaling)
    app = dynamic(site, conf=SERVICE, stages_in_job=2)
    for worker in site.boot(8):
        site.master.end_executor(shuffle_on(site, app, worker))
    site.tick()
    assert len(site.alive()) == 8
    site.configure({"keep_shuffle": keep}, scaling=scaling, max_workers=2)
    site.tick()
    assert len(site.alive()) == 2
    operator.step_in(site.controller, Override(Action.DRAIN), [])
    site.tick()
    assert site.alive() == []


@pytest.mark.parametrize(
    ("application", "executor", "setting"),
    [
        ({"max_executors": None}, {}, "spark.dynamicAllocation.enabled"),
        ({}, {"shuffle_bytes": 1}, "shuffleTracking.timeout"),
        ({"conf": SERVICE}, {"cached_blocks": 1}, "cachedExecutorIdleTimeout"),
    ],
)
def test_a_worker_that_is_held_but_idle_shows_who_holds_it_the_cost_and_the_cure(
    site, application, executor, setting
):
    site.configure(price=6)
    app, (idle, working) = dynamic(site, **application), site.boot(2)
    vars(site.master.run_executor(app, idle)).update(executor)
    site.master.run_executor(app, working).running_tasks = 1
    site.tick()
    site.tick(after=1800)
    assert site.alive() == [idle, working]
    assert site.pool().kept[working.job] == "busy"
    assert site.pool().kept[idle.job].startswith("held but idle: application etl")
    assert site.notes().startswith("etl holds 1 worker idle, for up to 30m, at a cost of 3 so far")
    assert setting in site.notes()


def test_reclaimed_workers_are_not_bought_back_until_tasks_wait(site):
    site.configure({"reclaim_after": "15m"})
    app = site.master.add_application(max_cores=4, executor_cores=2)
    early, late = (site.master.run_executor(app, worker) for worker in site.boot(2))
    site.tick()
    late.finish_task(1)
    site.tick(after=899)
    assert len(site.alive()) == 2
    site.tick()
    assert site.alive() == [late.worker] != [early.worker]
    site.tick(after=900)
    site.restart()
    site.tick()
    assert (site.alive(), site.pool().slots) == ([], 0)
    app.tasks = 100
    site.tick()
    assert site.pool().slots == 2


def test_blocks_migrate_to_a_worker_that_stays(site):
    site.configure({"reclaim_after": 60})
    app = dynamic(site, conf=MIGRATES)
    heir, other = (site.master.run_executor(app, worker) for worker in site.boot(2))
    other.cached_blocks = 5
    site.tick()
    site.tick(after=60)
    assert (heir.worker.state, other.worker.state) == ("ALIVE", "DECOMMISSIONED")
    heir.cached_blocks = 5
    site.master.end_executor(other)
    site.tick(after=2)
    assert site.alive() == [heir.worker]
    assert "takes over the blocks" in site.pool().kept[heir.worker.job]


def test_with_no_signal_cached_data_stays_and_a_task_that_starts_at_the_last_moment_too(site):
    site.configure({"reclaim_after": 60}, provider=NO_SIGNAL)
    app = dynamic(site)
    cached, woken, _ = (site.master.run_executor(app, worker) for worker in site.boot(3))
    cached.cached_blocks = 1
    site.tick()
    site.jobs["main"].before_stop = lambda: setattr(woken, "running_tasks", 1)
    site.tick(after=60)
    assert site.alive() == [cached.worker, woken.worker]
    assert "takes no signal" in site.pool().kept[cached.worker.job]


def test_nothing_is_reclaimed_from_a_driver_that_has_stopped_answering(site):
    site.configure({"reclaim_after": 60, "keep_shuffle": False})
    app = dynamic(site)
    site.master.run_executor(app, *site.boot())
    site.tick()
    app.driver_readable = False
    site.tick(after=3600)
    assert [worker.state for worker in site.alive()] == ["ALIVE"]


@pytest.mark.parametrize("job", [None, "a stranger's"])
def test_a_reloaded_price_counts_from_then_on_even_for_a_worker_that_is_not_the_pools(site, job):
    site.configure(price=1)
    site.master.add_worker(job, cores=2)
    site.tick()
    site.tick(after=3600)
    site.configure(price=3)
    site.tick(after=3600)
    site.restart()
    [bill] = read_bills(site.controller.store, site.clock.time())
    assert (site.pool().cost, bill.cost, bill.workers) == (pytest.approx(4), pytest.approx(4), 1)


@pytest.mark.parametrize(("max_workers", "stays"), [(1, False), (2, True)])
def test_a_closed_worker_does_not_keep_out_the_one_that_its_application_waits_for(site, max_workers, stays):
    site.configure({"keep_shuffle": True}, max_workers=max_workers)
    app, (closed,) = dynamic(site, conf=SERVICE), site.boot()
    site.master.end_executor(shuffle_on(site, app, closed))
    closed.state = "DECOMMISSIONED"
    for _ in range(3):
        site.tick(after=60)
    assert (closed in site.alive()) == stays


def test_a_peers_reading_in_mid_tick_does_not_turn_a_stop_into_a_forced_one(site, monkeypatch):
    site.configure(small={}, large={"cpus": 4})
    app, (worker,) = dynamic(site, conf=SERVICE), site.boot(pool="small")
    site.master.end_executor(shuffle_on(site, app, worker, seconds=20))
    site.tick()
    site.clock.sleep(60)

    def plan_while_a_job_begins(snapshot):
        app.stages_in_job = 2
        site.clock.sleep(5)
        site.controller.observe(site.controller.pools["large"])
        return plan(snapshot)

    monkeypatch.setattr("slotwise.controller.controller.make_plan", plan_while_a_job_begins)
    assert list(site.controller.tick("small").of("small").stop) == [worker.job]
    assert worker.state == "ALIVE"


@pytest.mark.parametrize("pool", [{}, {"provider": NO_SIGNAL}], ids=["signal", "no signal"])
def test_a_drained_spark_worker_goes_once_it_runs_no_task_although_its_application_keeps_it(site, pool):
    site.configure(**pool)
    app, (worker, other) = site.master.add_application(), site.boot(2)
    executor, _ = (site.master.run_executor(app, each) for each in (worker, other))
    executor.running_tasks = 1
    site.tick()
    operator.step_in(site.controller, Override(Action.DRAIN), [worker.id])
    site.tick()
    site.tick(after=60)
    assert (worker.state, site.pool().kept_codes[worker.job]) == (
        "ALIVE" if pool else "DECOMMISSIONED",
        "draining",
    )
    executor.running_tasks = 0
    site.tick(after=5)
    site.tick()
    assert (site.alive(), site.pool().overrides) == ([other], ())
