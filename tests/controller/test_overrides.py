"""An operator overrules the autoscaler."""

import pytest

from slotwise.controller import operator
from slotwise.model.errors import InputError
from slotwise.model.overrides import Action, Override
from slotwise.model.reasons import codes


def step_in(site, action, *names, seconds=None, undo=False, **bounds):
    until = seconds and site.clock.time() + seconds
    return operator.step_in(site.controller, Override(action, until=until, **bounds), names, undo=undo)


def why(site, task):
    return codes(site.controller.tasks.queries.why([task])[task][0])


def record(site):
    return list(site.controller.store.rows("SELECT reason, outcome FROM decisions WHERE is_override"))


@pytest.mark.parametrize(
    "scaling", [{"idle_timeout": 0}, {"policy": "spyt", "min_free_workers": 0, "max_free_workers": 0}]
)
def test_a_size_holds_past_the_pools_maximum_and_its_schedule_and_ends_by_itself(site, scaling):
    site.configure(main={"scaling": scaling, "schedules": [{"cron": "* * * * *", "max_workers": 1}]})
    step_in(site, Action.SCALE, "main", seconds=300, min_workers=6, max_workers=6)
    site.run(290)
    assert site.pool("main").workers == 6
    assert [(each.action, each.until) for each in site.pool("main").overrides] == [
        ("scale", site.clock.time() + 10)
    ]
    site.run(60)
    assert (site.pool("main").slots, site.pool("main").overrides, len(record(site))) == (0, (), 2)


def test_the_budget_wins_over_a_size(site):
    site.configure({"max_cost_per_hour": 2}, main={})
    step_in(site, Action.SCALE, "main", seconds=300, min_workers=4)
    site.run(60)
    assert site.pool("main").slots == 2


def test_a_smaller_size_stops_no_busy_worker_and_is_the_reason_that_tasks_wait(site):
    site.configure(main={})
    site.submit(5, seconds=100)
    site.run(30)
    step_in(site, Action.SCALE, "main", seconds=300, max_workers=0)
    site.succeed(4)
    site.run(10)
    assert (site.pool("main").slots, site.cut_short(), why(site, 5)[-1]) == (0, [], "scaled")
    step_in(site, Action.SCALE, "main", undo=True)
    site.succeed(5, within=150)


def test_a_pool_that_may_have_no_workers_takes_tasks_while_it_is_scaled(site):
    site.configure(main={"max_workers": 0})
    step_in(site, Action.SCALE, "main", seconds=300, max_workers=2)
    site.submit(2)
    site.succeed(2, within=60)


def test_a_paused_pool_neither_grows_nor_shrinks_even_after_a_restart(site):
    site.configure(main={"min_workers": 1})
    site.run(30)
    step_in(site, Action.PAUSE, seconds=600)
    site.configure(main={})
    site.run(100)
    site.submit(3, seconds=1000)
    site.run(10)
    assert (site.pool("main").slots, why(site, 3)[-1]) == (1, "pool_paused")
    site.controller.close()
    site.restart(site.controller.settings)
    assert site.controller.tick("main").of("main").changes
    assert [each.action for each in site.pool("main").overrides] == ["pause"]
    assert site.controller.pools["main"].slots == 1


def test_a_pause_cuts_a_growth_short_and_is_no_failure(site, monkeypatch):
    site.configure(main={})
    start = site["main"].start
    monkeypatch.setattr(site["main"], "start", lambda *job: (start(*job), step_in(site, Action.PAUSE)))
    site.submit(4, seconds=1000)
    site.run(60)
    assert (site.pool("main").slots, site.controller.pools["main"].health.back_off) == (1, None)
    monkeypatch.undo()
    step_in(site, Action.PAUSE, undo=True)
    site.run(5)
    assert site.pool("main").slots == 4


def test_a_protected_worker_outlasts_its_idle_timeout_and_a_drain_until_its_protection_ends(site):
    site.configure(main={})
    site.submit(2)
    site.succeed(2)
    job, worker = next(iter(site.pool("main").workers_by_job.items()))
    assert list(step_in(site, Action.PROTECT, job, seconds=200)) == [worker]
    site.run(100)
    step_in(site, Action.DRAIN, "main")
    site.run(90)
    assert site.pool("main").kept_codes == {job: "protected"}
    site.run(20)
    assert site.pool("main").slots == 0


@pytest.mark.parametrize(("limit", "expected"), [(3, [5, 2, 0]), ("25%", [6, 4, 3])])
@pytest.mark.parametrize(
    "scaling",
    [
        {"idle_timeout": 0},
        {"policy": "spyt", "slots_decrement_step": 9, "min_free_workers": 0, "max_free_workers": 0},
    ],
)
def test_idle_workers_are_released_no_faster_than_allowed(site, scaling, limit, expected):
    pool = {"max_workers": 8, "scaling": scaling | {"max_release_per_minute": limit}}
    site.configure(main=pool | {"min_workers": 8})
    site.run(30)
    site.configure(main=pool)
    found = []
    for _ in expected:
        site.run(55)
        found.append(site.pool("main").slots)
        site.run(5)
    assert found == expected


def test_the_limit_on_releases_survives_a_restart_and_does_not_slow_a_bound(site):
    pool = {"scaling": {"idle_timeout": 0, "max_release_per_minute": 1}}
    site.configure(main=pool | {"min_workers": 4})
    site.run(30)
    site.configure(main=pool)
    site.run(5)
    site.restart(site.controller.settings)
    site.controller.tick("main")
    assert set(site.pool("main").kept_codes.values()) == {"release_rate"}
    site.configure(main=pool | {"max_workers": 1})
    site.controller.tick("main")
    assert site.pool("main").slots == 1


def test_in_a_pool_that_only_observes_an_override_is_a_plan(site):
    site.configure(main={"mode": "observe"})
    assert step_in(site, Action.DRAIN)["main"].startswith("it would be drained")
    assert [outcome for _, outcome in record(site)] == ["planned"]


def test_one_unknown_name_refuses_the_whole_request(site):
    site.configure(main={})
    with pytest.raises(InputError, match='no pool "mian"'):
        step_in(site, Action.PAUSE, "main", "mian")
    assert site.pool("main").overrides == ()
