import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from slotwise.model.errors import InputError
from slotwise.replay.logs import Log
from slotwise.replay.tuning import search
from slotwise.replay.tuning.goal import Goal
from slotwise.replay.tuning.space import with_changes
from tests.replay.replays import job, log_of, replay, settings_of


@pytest.fixture(autouse=True)
def replayed(monkeypatch):
    """The scaling of each replay. They run in this process, to save the start of others."""
    seen, simulate = [], search.simulate

    def noting(log, settings):
        seen.append((log, settings.pools["main"].scaling))
        return simulate(log, settings)

    monkeypatch.setattr(search, "_processes", lambda: ThreadPoolExecutor(1))
    monkeypatch.setattr(search, "simulate", noting)
    return seen


def bursts(gap, count=8, start=0):
    return [job(start + number * gap, 30) for number in range(count) for _ in range(4)]


def rare_bursts(start=0):
    """Too far apart to keep a worker for, and too irregular to foresee."""
    return [job(start + hours * 3600, 30) for hours in (0, 2, 7, 10, 19, 23, 36, 43) for _ in range(4)]


def tune(jobs, goal=None, trials=6, **pool):
    return search.tune(log_of(*jobs), settings_of(**pool), goal or Goal(), trials, lambda *_: None)


def test_a_timeout_that_only_wastes_is_shortened():
    found = tune(rare_bursts(), scaling={"idle_timeout": "1h", "wait_price": 2})
    assert found.improved
    assert found.later.after.loss < found.later.before.loss / 3
    assert "wait_price" not in found.best["main"]


def test_the_best_settings_are_left_alone():
    found = tune(rare_bursts())
    assert (found.improved, found.best, found.later.after) == (False, {}, found.later.before)


def test_what_wins_only_on_the_earlier_half_is_no_improvement():
    found = tune(bursts(150) + rare_bursts(start=7200), scaling={"idle_timeout": 0})
    assert found.earlier.after.loss < found.earlier.before.loss
    assert found.best and not found.improved


def test_a_bound_on_waiting_is_met_at_a_price_and_the_loss_keeps_its_yardstick():
    jobs = [job(number * 200, 30, 4) for number in range(60)]
    found = tune(jobs, Goal(max_wait=5), scaling={"idle_timeout": 0, "wait_price": 7})
    before, after = found.later.before, found.later.after
    assert found.improved
    assert after.p95_wait <= 5 < before.p95_wait and after.cost > before.cost
    assert after.loss == pytest.approx(after.waste + 7 * after.total_wait)


def test_under_a_bound_no_cost_beats_any_cost_and_then_less_worker_time_wins():
    goal, figures = Goal(max_wait=100), replay([job(0, 30)])
    paid, free, brief = (
        replace(figures, cost=cost, worker_seconds=seconds) for cost, seconds in ((2, 90), (0, 900), (0, 90))
    )
    assert goal.beats(free, paid) and not goal.beats(paid, free)
    assert goal.beats(brief, free) and not goal.beats(brief, brief)


def test_a_paid_pool_that_is_not_needed_is_not_proposed():
    cloud = {"cloud": {"cpus": 4, "max_workers": 2, "price": 5, "scaling": {"idle_timeout": 0}}}
    found = tune(bursts(600), Goal(max_wait=100), price=0, min_workers=1, others=cloud)
    assert found.later.before.cost == found.later.after.cost == 0


def test_a_pool_that_only_its_schedule_lets_grow_is_searched_up_to_that_size(replayed):
    tune(bursts(150), max_workers=0, schedules=[{"cron": "0 0 * * *", "max_workers": 8}])
    assert any(scaling.spare_workers == 2 for _, scaling in replayed)


def test_a_bound_that_nothing_meets_changes_nothing():
    assert not tune([job(0, 30)] * 8, Goal(max_wait=1)).improved


def test_a_search_is_repeatable_and_replays_no_candidate_twice(replayed):
    first = tune(bursts(150) + bursts(170, start=2000), trials=10)
    once = replayed.copy()
    replayed.clear()
    assert tune(bursts(150) + bursts(170, start=2000), trials=10) == first
    assert replayed == once
    assert len({(log.jobs, repr(scaling)) for log, scaling in once}) == len(once)


def test_a_search_ends_when_no_candidate_is_left():
    assert tune(bursts(150, 2), trials=1000, max_workers=1, scaling="spyt").trials == 0


def test_spyts_rule_is_tuned_within_its_own_settings():
    pool = {"max_workers": 8, "scaling": {"policy": "spyt", "min_free_workers": 8, "max_free_workers": 8}}
    found = tune(bursts(600), **pool)
    scaling = with_changes(settings_of(**pool), found.best).pools["main"].scaling
    assert found.improved
    assert scaling.policy == "spyt" and scaling.min_free_workers <= scaling.max_free_workers < 8


def test_the_later_half_keeps_its_dates_and_its_own_dependencies():
    jobs = job(0, 1), job(5, 1), job(10, 1, parents=(0,)), job(12, 1, parents=(1, 2))
    earlier, later = search.halves(Log("a test", jobs, {}, 1000))
    assert (earlier.jobs, later.jobs, later.start) == (jobs[:2], (job(0, 1), job(2, 1, parents=(0,))), 1010)


def test_without_optuna_the_message_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(InputError, match=r'pip install "\.\[tune\]"'):
        tune(bursts(150))
