"""What the pools say of themselves when work is held back, or plans are not carried out."""

import pytest

from slotwise.controller import operator
from slotwise.model.jobs import Ending
from slotwise.model.overrides import Action, Override
from slotwise.providers.protocol import UnavailableError

BROKEN = (Ending.EXITED, "slotwise: command not found")
NIGHT = {"cron": "0 22 * * *", "max_workers": 1}


def sampled_demand(site):
    return site.controller.store.row("SELECT demand FROM samples ORDER BY rowid DESC")[0]


def test_demand_counts_what_the_cost_cap_holds_back(site):
    site.configure({"max_cost_per_hour": 1}, main={"cpus": 2})
    site.submit(2, seconds=900)
    for kind in "abcde":
        site.submit(name=kind)
    site.run(60)
    assert (site.pool("main").workers, site.pool("main").demand, sampled_demand(site)) == (1, 3, 3)
    assert site.pool("main").unmet == 0


def test_demand_counts_what_failing_workers_hold_back_and_the_pool_says_that_they_fail(site):
    site.configure(main={})
    site["main"].dies_with = BROKEN
    site.submit(3)
    site.run(60)
    for _ in range(100):
        site.run(1)
        assert site.pool("main").demand == 3
        assert "command not found" in site.pool("main").start_failure
    site["main"].dies_with = None
    site.succeed(3)
    assert site.pool("main").start_failure == ""


def test_demand_follows_the_waiting_work_while_the_pool_is_stale(site):
    site.configure(main={})
    site.run(10)
    site["main"].fault = UnavailableError("no answer")
    site.submit(3)
    site.run(10)
    assert (site.pool("main").stale, site.pool("main").demand, sampled_demand(site)) == ("no answer", 3, 3)


def test_demand_is_in_workers_under_spyts_rule_too(site):
    site.configure(main={"max_workers": 1, "scaling": {"policy": "spyt"}})
    site.submit(4, seconds=900)
    site.run(60)
    assert site.pool("main").demand == 3


@pytest.mark.parametrize("policy", ["demand", "spyt"])
def test_a_schedules_bounds_are_put_down_to_the_schedule(site, policy):
    scaling = {"policy": policy} | ({"min_free_workers": 0} if policy == "spyt" else {})
    site.configure(main={"schedules": [NIGHT | {"min_workers": 1}], "scaling": scaling})
    site.run(5)
    assert 'the `min_workers` of its schedule "0 22 * * *"' in site.pool("main").reason
    site.submit(2, seconds=900)
    site.run(60)
    assert site.pool("main").schedule == "0 22 * * *"
    assert policy == "spyt" or 'its schedule "0 22 * * *" allows 1 worker now' in site.why(2)
    assert "`max_workers`" not in site.why(2) + site.pool("main").reason


def test_a_drained_pool_is_not_at_its_maximum(site):
    site.configure(main={})
    operator.step_in(site.controller, Override(Action.DRAIN), ["main"])
    site.submit(2)
    site.run(10)
    assert (site.pool("main").unmet, site.pool("main").demand) == (0, 2)
    assert site.pool("main").drained


def test_pools_that_only_observe_say_what_they_would_do_and_no_task_awaits_their_workers(site):
    site.configure(first={"mode": "observe"}, second={"mode": "observe", "price": 2})
    site.submit(2)
    site.run(10)
    assert site.pool("first").reason == "would start 2 workers for waiting work"
    assert site.pool("first").change.reason == site.pool("first").reason
    assert 'pool "first" would start workers, but only observes' in site.why(1)


def test_the_cost_keeps_a_removed_pool_but_not_its_requests_for_ever(site):
    site.configure(old={"price": 3600}, other={"price": 0, "max_workers": 0})
    site["old"].sold_out = "Priority"
    site.submit()
    site.run(15)
    assert (site.status().cost, site.status().cost_per_hour) == (10, 3600)
    site.configure(other={"price": 0, "max_workers": 0})
    site.run(100)
    assert (site.status().cost, site.status().cost_per_hour) == (10, 0)


def test_kept_workers_can_be_named_as_the_trace_names_them(site):
    site.configure(main={})
    site.submit(seconds=900)
    site.run(60)
    (job,) = site.pool("main").kept
    assert site.pool("main").workers_by_job == {job: "main-1"}


def test_a_boot_that_a_drain_cuts_short_is_no_failed_start(site):
    site.configure(main={})
    site.submit()
    site.run(6)
    assert site.pool("main").booting == 1
    operator.step_in(site.controller, Override(Action.DRAIN), ["main"])
    site.controller.tick("main")
    assert site.pool("main").start_failure == ""
