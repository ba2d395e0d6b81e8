"""`idle_timeout = "auto"`: what the policy learns from a run of snapshots, and when it lets work wait."""

from dataclasses import replace

import msgspec
import pytest

from slotwise.model.reasons import Why, codes
from slotwise.model.snapshots import DemandRule, Running, Snapshot, WorkerView
from slotwise.model.units import DAY
from slotwise.scaling.history import History
from slotwise.scaling.planner import plan
from tests.scaling.pools import NOW, busy, idle, planned, pool, room, targets, waiting

AUTO = DemandRule()


class Watcher:
    """Shows the policy a pool whose workers are all busy or all gone, and keeps its memory."""

    def __init__(self):
        self.policy_state = None

    def look(self, now, *workers, demand=(), rule=AUTO):
        result = plan(
            Snapshot(now, (pool(*workers, rule=rule, policy_state=self.policy_state),), tuple(demand))
        )
        self.policy_state = result.pools[0].policy_state
        return result

    def work(self, starts, seconds=20, workers=1):
        for start in starts:
            self.look(start, *(busy() for _ in range(workers)))
            self.look(start + seconds)
        return self

    def keeps(self, now, idle_for):
        self.look(now - idle_for - 5, busy())
        resting = WorkerView("job", "job", room(4, 16), now - idle_for)
        self.look(now - idle_for, resting)
        return self.look(now, resting).pools[0].kept.get("job")


def test_an_idle_worker_is_kept_through_the_lulls_that_have_been_short():
    assert Watcher().work(range(0, 1000, 50)).keeps(1030, 25) == Why.IDLE_AUTO(seconds=25, timeout=30)
    assert not Watcher().work(range(0, 1000, 50)).keeps(1060, 55)


def test_an_idle_worker_goes_at_once_where_lulls_have_been_long():
    assert not Watcher().work(range(0, 20_000, 1013)).keeps(21_000, 0)


def test_the_timeout_follows_a_change_in_the_work():
    watcher = Watcher().work(range(0, 20_000, 1013)).work(range(21_000, 22_000, 50))
    assert watcher.keeps(22_030, 25)


def test_of_a_wide_jobs_workers_only_as_many_stay_as_have_been_needed_again():
    watcher = Watcher()
    for start in range(0, 9000, 1000):
        watcher.work([start], workers=32).work([start + 50], workers=3)
    watcher.look(NOW - 20, *(busy() for _ in range(32)))
    assert targets(watcher.look(NOW, *(idle(0) for _ in range(32)))) == [3]


def test_one_short_lull_of_many_workers_does_not_outweigh_many_long_ones():
    watcher = Watcher().work(range(0, 8000, 1000), workers=200).work([8000, 8050], workers=200)
    watcher.look(NOW - 20, *(busy() for _ in range(200)))
    assert targets(watcher.look(NOW, *(idle(0) for _ in range(200)))) == [0]


@pytest.mark.parametrize(
    "learned",
    [
        {
            "lulls": {
                "open": [[5, 2, 3]],
                "last": 3,
                "overall": [0, [0] * 10],
                "by_class": [[0, [0] * 10]] * 4,
            }
        },
        {"lulls_by_band": {"open": [[5, 0, 1, True]], "last_was_short": True, "bands": [[[0] * 10] * 2]}},
    ],
)
def test_the_state_of_an_earlier_release_loads(learned):
    stored = {"seen": 9, "staying": 1, "needed": 2, "crowd": [4, 0, 0], **learned}
    history = msgspec.convert(stored, History)
    assert (history.needed, history.crowd.usual, history.lulls.bands) == (2, 4, ())


def test_what_was_learned_stays_small_and_survives_a_restart_and_a_fixed_timeout():
    watcher = Watcher().work(range(0, 2 * DAY, 131)).work([2 * DAY - 90, 2 * DAY - 40], workers=2000)
    watcher.look(2 * DAY, rule=DemandRule(idle_timeout=0))
    stored, learned = (
        msgspec.json.encode(watcher.policy_state),
        watcher.look(2 * DAY + 1).pools[0].policy_state,
    )
    assert len(stored) < 10_000
    watcher.policy_state = msgspec.json.decode(stored, type=History)
    assert watcher.look(2 * DAY + 1).pools[0].policy_state == learned


def test_another_policys_memory_is_ignored():
    assert targets(planned(pool(rule=AUTO, policy_state=(3, None)), demand=[waiting(1)])) == [1]


def ending_in(seconds, sure=0.9):
    return replace(busy(), running=(Running(room(4), 1000, ((1000 + seconds, sure),)),))


def test_no_worker_is_started_when_room_will_come_free_first():
    result = planned(pool(ending_in(40), rule=AUTO), demand=[waiting(4, waited=0)])
    assert (targets(result), result.next_change) == ([1], NOW)
    assert "room_soon" in codes(result.pools[0].reasons)
    assert result.outlooks[0].obstacles == (Why.ROOM_SOON(),)
    assert targets(planned(pool(ending_in(40), rule=AUTO), demand=[waiting(5, waited=0)])) == [2]


@pytest.mark.parametrize(
    ("worker", "rule", "waited"),
    [
        (ending_in(200), AUTO, 0),
        (ending_in(-1), AUTO, 0),
        (ending_in(40, sure=0.2), AUTO, 0),
        (ending_in(40), AUTO, 120),
        (ending_in(40), DemandRule(wait_price=0), 660),
        (ending_in(100), DemandRule(wait_price=10), 0),
        (ending_in(40), DemandRule(idle_timeout=60), 0),
    ],
)
def test_a_late_overdue_or_doubtful_end_a_long_wait_or_a_fixed_timeout_starts_a_worker(worker, rule, waited):
    assert targets(planned(pool(worker, rule=rule), demand=[waiting(1, waited=waited)])) == [2]


def test_a_forecast_withdraws_no_request():
    assert targets(planned(pool(ending_in(40), unstarted=1, rule=AUTO), demand=[waiting(1, waited=0)])) == [2]


@pytest.mark.parametrize(("run_time", "sure", "workers"), [(1, 0.9, 15), (600, 0.9, 60), (1, 0.5, 60)])
def test_tasks_known_to_be_short_take_turns_on_fewer_workers(run_time, sure, workers):
    tasks = waiting(240, waited=0, chances=((run_time, sure),))
    assert targets(planned(pool(rule=AUTO), demand=[tasks])) == [workers]


def test_tasks_take_no_turns_if_one_of_their_kind_has_lately_run_long():
    tasks = waiting(240, waited=0, chances=((1, 0.89), (100, 0.01)))
    assert targets(planned(pool(rule=AUTO), demand=[tasks])) == [60]


def test_tasks_take_no_turns_where_a_wrong_forecast_would_hold_many_back_to_save_one_boot():
    tasks = waiting(640, waited=0, chances=((0.1, 0.9),))
    assert targets(planned(pool(cpus=64, rule=AUTO), demand=[tasks])) == [10]
