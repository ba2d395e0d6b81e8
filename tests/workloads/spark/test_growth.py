"""When a Spark pool grows, by how much, and what it says when it does not."""

import pytest

from slotwise.controller import operator
from tests.workloads.spark.site import BOOT

AUTO = {"idle_timeout": "auto"}


def test_new_demand_brings_a_tick_forward_with_no_call_to_the_provider(site):
    site.configure()
    site.tick()
    app = site.master.add_application(max_executors=0, executor_cores=2)
    site.controller.watch("main")
    assert site.woken == []
    app.tasks = 4
    site.controller.watch("main")
    assert (site.woken, site.jobs["main"].readings) == (["main"], 1)


@pytest.mark.parametrize(
    ("details", "slots"),
    [
        ({}, 6),
        ({"task_seconds": 60}, 6),
        ({"task_seconds": 0.1}, 2),
        ({"conf": {"spark.dynamicAllocation.maxExecutors": 3}}, 3),
        ({"conf": {"spark.dynamicAllocation.executorAllocationRatio": 0.5}}, 3),
        ({"max_cores": 8}, 4),
    ],
    ids=str,
)
def test_a_dynamic_application_gets_what_its_backlog_can_use_ahead_of_sparks_ramp(site, details, slots):
    site.configure()
    app = site.master.add_application(max_executors=2, executor_cores=2, tasks=12, **details)
    site.master.run_executor(app, *site.boot())
    site.tick()
    assert site.pool().slots == slots


def run_application(site, name, delay):
    """Returns the slots that it had before its first job."""
    app = site.master.add_application(name, max_executors=0, executor_cores=2)
    site.tick()
    ahead = site.pool().slots
    site.tick(after=delay)
    app.tasks = 6
    site.tick()
    for worker in site.boot(site.jobs["main"].booting):
        site.master.run_executor(app, worker).running_tasks = 2
    site.tick(after=3)
    site.tick(after=30)
    site.master.end_application(app)
    site.tick()
    return ahead


def test_workers_start_with_an_application_only_where_that_has_paid_and_a_restart_remembers(site):
    site.configure(scaling=AUTO)
    site.tick()
    assert [run_application(site, "batch", delay=3) for _ in range(2)] == [0, 3]
    assert [run_application(site, "notebook", delay=300) for _ in range(2)] == [3, 0]
    site.restart()
    site.tick()
    assert (run_application(site, "notebook", delay=500), run_application(site, "batch", delay=3)) == (0, 3)


def test_a_head_start_that_no_job_follows_is_withdrawn(site):
    site.configure(scaling=AUTO)
    site.tick()
    run_application(site, "batch", delay=3)
    site.master.add_application("batch", max_executors=0)
    site.tick()
    assert site.pool().reason_codes == ("start_for_floor",)
    assert "next job of application batch" in site.pool().reason
    site.tick(after=20 * BOOT)
    assert site.pool().slots == 0


@pytest.mark.parametrize("has_default_cap", [False, True])
def test_an_idle_uncapped_application_swallows_one_worker_and_is_named(site, has_default_cap):
    site.configure()
    hog = site.master.add_application("hog", started=1, executor_cores=2)
    site.master.run_executor(hog, *site.boot())
    second = site.master.add_application("second", started=2, max_cores=8, executor_cores=2)
    for _ in range(10):
        site.tick()
        for worker in site.boot(site.jobs["main"].booting):
            site.master.run_executor(second if has_default_cap else hog, worker)
    assert site.pool().slots == (5 if has_default_cap else 2)
    if not has_default_cap:
        assert f'application "hog" ({hog.id}) has no cap and would take it' in site.notes()
        assert site.pool().waiting == 4
        site.master.end_application(hog)
        site.tick()
        assert site.pool().slots == 4


def test_an_uncapped_application_does_not_hold_back_one_that_came_before_it(site):
    site.configure()
    site.master.add_application(started=1, max_cores=8, executor_cores=2)
    site.master.add_application(started=2)
    site.tick()
    assert site.pool().slots == 4


def test_an_executor_that_no_pool_holds_waits_with_that_reason(site):
    site.configure()
    site.master.add_application("big", max_cores=2, executor_cores=1, executor_memory=4096)
    site.tick()
    assert (site.pool().slots, site.pool().waiting) == (0, 2)
    assert (
        site.notes() == "big waits for 2 executors (1 CPU, 4 GB): no pool has workers that hold 1 CPU, 4 GB"
    )


def test_a_resource_profile_gets_a_worker_that_holds_it(site):
    site.configure(small={"memory": "600MB", "price": 1}, large={"memory": "1GB", "price": 2})
    site.boot(pool="small")
    site.master.add_application("ml", max_executors=1, executor_cores=1, tasks=1, profile={"memory": 900})
    site.tick()
    assert (site.pool("small").slots, site.pool("large").slots) == (0, 1)
    assert (
        site.notes("small") == 'ml waits for 1 executor (1 CPU, 900 MB): workers are starting in pool "large"'
    )


def test_an_executor_that_two_pools_could_hold_waits_once_and_for_no_worker_that_is_only_planned(site):
    site.configure(small={"mode": "observe"}, large={"mode": "observe", "price": 2})
    site.master.add_application("etl", max_executors=3, executor_cores=1, tasks=3)
    site.tick()
    assert (site.pool("small").waiting, site.pool("large").waiting) == (3, 3)
    assert operator.status(site.controller).waiting_executors == 3
    assert site.notes("small").endswith('would start workers, but only observes: its `mode` is "observe"')


def test_a_removed_pools_workers_are_paid_until_it_was_removed(site):
    site.configure(small={"price": 3600, "min_workers": 1}, large={})
    site.boot(pool="small")
    site.tick()
    site.tick(after=10)
    site.configure(max_workers=0, price=0)
    site.tick(after=100)
    assert operator.status(site.controller).cost == 10


def test_executors_that_die_of_memory_are_shown(site):
    site.configure()
    app, (worker,) = site.master.add_application("etl", max_executors=0), site.boot()
    for reason in (
        "Command exited with code 52",
        "Command exited with code 137",
        "Executor killed by driver.",
    ):
        (executor := site.master.run_executor(app, worker)).remove_reason = reason
        site.master.end_executor(executor)
    site.tick()
    assert site.notes().startswith("etl has lost 2 executors for lack of memory, at 512 MB")
    assert [(note.code, note.count) for note in site.pool().applications] == [("out_of_memory", 2)]


def test_slow_readings_are_spaced_out_but_one_alone_is_not(site, monkeypatch):
    site.configure()
    site.tick()
    reply, readings = site.master.reply, []
    monkeypatch.setattr(site.master, "reply", lambda path: site.clock.sleep(1) or reply(path))
    for _ in range(3):
        site.controller.watch("main")
        readings.append(site.master.requests.count("/json/"))
    assert readings == [2, 3, 3]


def test_after_a_restart_with_the_master_down_the_workers_stand_as_they_were(site):
    site.configure(min_workers=4)
    site.boot(4)
    site.tick()
    site.master.status = "STANDBY"
    site.restart()
    site.tick()
    assert (bool(site.pool().stale), site.pool().workers, site.pool().booting) == (True, 4, 0)


def test_a_worker_that_worked_between_two_ticks_is_recorded_as_busy(site):
    site.configure(min_workers=1)
    [worker] = site.boot()
    site.tick()
    site.tick()
    executor = site.master.run_executor(site.master.add_application(max_cores=2), worker)
    for _ in range(2):
        site.clock.sleep(1)
        site.controller.watch("main")
        site.master.applications and site.master.end_application(executor.app)
    site.tick()
    site.tick()
    assert [busy for (busy,) in site.controller.store.rows("SELECT busy FROM samples")][-3:] == [0, 1, 0]
