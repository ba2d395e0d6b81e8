"""Providers that have no room, do not answer, or start workers that do not work."""

import pytest

from slotwise.model.jobs import Ending, JobState
from slotwise.model.resources import CPU, Resources
from slotwise.model.units import GB
from slotwise.providers.protocol import OverloadedError, UnavailableError

BROKEN = (Ending.EXITED, "slotwise: command not found")


def test_a_long_queue_grows_and_shrinks_with_the_demand(site):
    site.configure(main={"max_workers": 8})
    site["main"].sold_out = "Priority"
    site.submit()
    site.run(70)
    site.submit(4)
    site.run(10)
    queue = site["main"].live()
    assert len(queue) == 5
    assert "Priority" in site.why(5)
    site.controller.tasks.intake.cancel([1, 2, 3], "not needed")
    site.run(10)
    assert site["main"].live() == queue[:2]


def test_requests_keep_their_places_while_every_pool_is_sold_out(site):
    site.configure(cheap={"price": 1}, dear={"price": 3})
    site["cheap"].sold_out = site["dear"].sold_out = "Priority"
    site.submit(3, seconds=300)
    site.run(900)
    assert [len(site[pool].machines) for pool in ("cheap", "dear")] == [3, 3]
    assert [len(site[pool].live()) for pool in ("cheap", "dear")] == [3, 3]
    site["dear"].sold_out = ""
    site.run(30)
    assert (site.status().tasks["running"], site["cheap"].live()) == (3, [])


def test_a_long_queue_gives_up_its_share_of_the_budget_to_a_pool_with_room(site):
    site.configure(controller={"max_cost_per_hour": 5}, cheap={"price": 1}, dear={"price": 2})
    site["cheap"].queues = True
    site.submit(4, seconds=900)
    site.run(10)
    site["cheap"].sold_out = "Priority"
    site.run(600)
    assert [len(site[pool].live()) for pool in ("cheap", "dear")] == [1, 2]
    assert [len(site[pool].machines) for pool in ("cheap", "dear")] == [4, 2]


def test_a_sold_out_pool_is_passed_over_for_the_next_that_fits_and_is_returned_to(site):
    site.configure(spot={"price": 1}, regular={"price": 3})
    site["spot"].sold_out = "no capacity"
    site.submit(2)
    site.run(10)
    assert "no capacity" in site.pool("spot").reason
    site.succeed(2, within=100)
    assert site.pools_used() == ["regular"] * 2
    assert not site["spot"].live()

    site["spot"].sold_out = ""
    site.run(120)
    site.submit(2)
    site.succeed(4, within=60)
    assert site.pools_used()[2:] == ["spot"] * 2


def test_a_pool_over_quota_is_asked_less_and_less_often_and_the_task_says_why(site):
    site.configure(main={})
    site.cloud.quota = 0
    site.submit()
    site.run(600)
    (asked,) = site.controller.store.row("SELECT sum(tries) FROM decisions")
    assert 3 <= asked <= 8
    assert "quota is used up" in site.why(1)
    site.cloud.quota = 1
    site.succeed(1, within=400)


def test_idle_workers_of_another_size_are_released_to_make_room_under_a_quota(site):
    site.configure(small={"scaling": {"idle_timeout": "1h"}}, large={"cpus": 4, "price": 8})
    site.cloud.quota = 2
    site.submit(2)
    site.succeed(2)
    assert len(site["small"].live()) == 2
    site.submit(cpus=4)
    site.succeed(3, within=70)


def test_a_providers_503s_lower_the_task_limit_until_it_is_quiet_and_fail_no_task(site):
    site.configure(main={"cpus": 4, "max_workers": 2})
    site.submit(200)
    site.until(lambda: site.status().tasks["running"] == 8)
    site["main"].fault = OverloadedError("503")
    site.run(40)
    assert site.status().limit < 8
    site["main"].fault = None
    site.until(lambda: (site.status().limit or 8) >= 8, within=200)
    site.succeed(200)
    assert len(site.cloud.runs) == 200


def test_a_failed_listing_is_not_read_as_empty(site):
    site.configure(main={})
    site.submit(seconds=300)
    site.submit(seconds=5)
    site.succeed(1)
    site["main"].fault = UnavailableError("no answer")
    began = site.clock.time()
    site.run(200)
    pool = site.pool("main")
    assert (pool.stale, pool.slots, len(site["main"].live())) == ("no answer", 2, 2)
    assert pool.last_good_tick <= began
    site["main"].fault = None
    site.succeed(2)
    site.until(lambda: not site["main"].live(), within=60)
    assert not site.cut_short()


def test_work_goes_to_another_pool_while_one_cannot_be_read(site):
    site.configure(cheap={"price": 1}, dear={"price": 2})
    site["cheap"].fault = UnavailableError("no answer")
    site.submit()
    site.succeed(1, within=60)
    assert site.pools_used() == ["dear"]


def test_a_job_that_its_provider_forgets_frees_its_slot_and_its_task_within_a_tick(site):
    site.configure(main={"max_workers": 1})
    site.submit()
    site.until(lambda: site.cloud.runs)
    (machine,) = site["main"].live()
    site.cloud.end(machine, None)
    del site["main"].machines[machine.id]
    site.succeed(1, within=60)


def test_workers_that_die_as_they_start_slow_the_pool_to_probes_show_their_error_and_recover(site):
    site.configure(main={})
    site["main"].dies_with = BROKEN
    site.submit(8)
    site.run(15)
    for _ in range(900):
        site.run(1)
        assert len(site["main"].live()) <= 1
    assert len(site["main"].machines) <= 4 + 8
    assert "command not found" in site.pool("main").reason
    assert "command not found" in site.why(1)

    site["main"].dies_with = None
    site.until(lambda: len(site["main"].live()) == 4, within=400)
    site.succeed(8)


def test_a_reload_that_leaves_the_workers_as_they_are_does_not_forget_that_they_fail(site):
    site.configure(main={})
    site["main"].hangs = True
    site.submit(8)
    site.run(700)
    started = len(site["main"].machines)
    site.configure(main={"max_workers": 8})
    site.run(60)
    assert len(site["main"].machines) <= started + 1


def test_a_job_that_brings_up_no_worker_is_stopped_at_the_deadline(site):
    site.configure(main={"connect_timeout": 60})
    site["main"].hangs = True
    site.submit(3)
    site.run(10)
    first = site["main"].live()
    site.run(70)
    assert len(first) == 3
    assert all(machine.ending for machine in first)
    assert "`connect_timeout` (1m)" in site.why(3)
    site["main"].hangs = False
    site.succeed(3, within=120)


@pytest.mark.parametrize("ending", [Ending.PREEMPTED, Ending.EXPIRED])
def test_jobs_taken_away_while_booting_do_not_slow_the_pool(site, ending):
    site.configure(main={})
    site["main"].dies_with = (ending, "")
    site.submit(4)
    site.run(9)
    site["main"].dies_with = None
    site.run(1)
    assert (len(site["main"].machines), len(site["main"].live())) == (8, 4)


def test_withdrawn_requests_do_not_slow_the_pool(site):
    site.configure(main={})
    site["main"].queues = True
    site.submit(4)
    site.run(10)
    site.controller.tasks.intake.cancel([1, 2, 3, 4], "not needed")
    site.run(10)
    assert not site["main"].live()
    site.submit(4)
    site.run(5)
    assert len(site["main"].live()) == 4


def test_a_workers_real_size_corrects_its_pools(site):
    site.configure(small={"memory": "8GB"}, large={"memory": "16GB", "price": 2})
    site["small"].real_size = Resources(CPU, 7 * GB)
    site.submit(memory="8GB")
    site.succeed(1, within=80)
    assert site.pools_used() == ["large"]
    assert len(site["small"].machines) == 1


def test_after_a_tick_that_raises_the_pool_is_stale_and_the_next_tick_runs(site):
    site.configure(main={})
    site.run(5)
    good = site.clock.time()
    site["main"].fault = KeyError("surprise")
    with pytest.raises(KeyError):
        site.run(5)
    assert "surprise" in site.pool("main").stale
    assert site.pool("main").last_good_tick == good
    site["main"].fault = None
    site.submit()
    site.succeed(1, within=60)


def test_a_task_on_a_node_that_the_provider_lost_touch_with_waits_out_its_lease(site):
    site.configure({"lease": 600}, main={})
    site.submit(seconds=1000)
    site.until(lambda: site.cloud.runs)
    (machine,) = site["main"].live()
    site.controller.tasks.agents.disconnected(machine.session, machine)
    machine.state, machine.ending, machine.session, machine.delay = (
        JobState.STOPPING,
        Ending.UNREACHABLE,
        None,
        1e9,
    )
    site.run(300)

    del site["main"].machines[machine.id]
    site.until(lambda: len(site.cloud.runs) == 2)

    assert site.cloud.runs[1].start - site.cloud.runs[0].start > 600


def test_a_jump_of_the_clock_does_not_make_a_booting_job_a_failed_one(site):
    site.configure(main={})
    site.submit()
    site.run(10)
    site.clock.jump(7200)
    site.succeed(1, within=60)
    assert site.controller.store.row("SELECT count(*) FROM workers") == (1,)
