import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.model.plans import Stop
from slotwise.model.reasons import Why, codes, in_words
from slotwise.model.snapshots import Demand, DemandRule, Hold, SpytRule
from tests.scaling.pools import NOW, busy, idle, planned, pool, room, targets, waiting

QUOTA, SOLD_OUT = Why.BACK_OFF(problem="quota"), Why.SOLD_OUT(problem="Priority")


def test_it_asks_for_all_that_is_needed_in_one_step_from_zero():
    assert targets(planned(pool(), demand=[waiting(41)])) == [11]


def test_memory_binds_as_well_as_cpus():
    assert targets(planned(pool(), demand=[waiting(6, cpus=1, gigabytes=8)])) == [3]


def test_live_booting_and_requested_workers_are_filled_before_more_are_asked_for():
    result = planned(pool(busy(free=2), booting=1, unstarted=1), demand=[waiting(10)])
    assert targets(result) == [3]
    assert (result.outlooks[0].live, result.outlooks[0].booting) == (2, 8)
    assert targets(planned(pool(busy(free=2), booting=1, unstarted=1), demand=[waiting(11)])) == [4]


def test_shapes_share_new_workers():
    assert targets(planned(pool(), demand=[waiting(2, cpus=3), waiting(2, cpus=1)])) == [2]


def test_unstarted_requests_are_withdrawn_before_any_live_worker_goes():
    (result,) = planned(pool(idle(999), unstarted=3), demand=[waiting(2)]).pools
    assert (result.target, result.stop) == (1, {})
    assert list(result.kept.values()) == [Why.NEEDED()]


def test_it_goes_to_zero_in_one_step():
    (result,) = planned(pool(idle(61), idle(70), idle(500))).pools
    assert (result.target, len(result.stop)) == (0, 3)


def test_a_short_lull_releases_nothing_and_the_plan_says_when_to_look_again():
    result = planned(pool(idle(45)))
    assert not result.pools[0].changes
    assert list(result.pools[0].kept.values()) == [Why.IDLE(seconds=45, timeout=60)]
    assert result.next_change == NOW + 15


def test_before_anything_is_learned_auto_waits_no_longer_than_the_break_even():
    rule = DemandRule(wait_price=2)
    assert targets(planned(pool(idle(91), boot_time=30, rule=rule))) == [0]


def test_min_and_spare_workers_are_kept_and_started():
    assert targets(planned(pool(idle(99), idle(99), idle(99), min_workers=2))) == [2]
    assert targets(planned(pool(min_workers=2))) == [2]
    spare = DemandRule(60, spare_workers=2)
    assert targets(planned(pool(busy(), rule=spare))) == [3]
    assert targets(planned(pool(busy(), booting=2, rule=spare))) == [3]
    assert targets(planned(pool(busy(), idle(99), idle(99), idle(99), rule=spare))) == [3]


def test_work_that_can_never_fit_starts_nothing():
    result = planned(pool(), demand=[waiting(5, cpus=8)])
    assert targets(result) == [0]
    assert result.outlooks[0].obstacles == (Why.TOO_LARGE(need=room(8)),)


@pytest.mark.parametrize(("tasks", "expected"), [(1, [1, 0]), (16, [0, 1]), (18, [1, 1]), (30, [0, 2])])
def test_the_cheapest_way_to_hold_what_waits_is_taken(tasks, expected):
    pools = pool(name="small", cpus=2, price=1), pool(name="large", cpus=16, price=6)
    assert targets(planned(*pools, demand=[waiting(tasks)])) == expected


def test_many_shapes_together_make_a_large_worker_the_cheaper():
    pools = pool(name="small", cpus=2, price=1), pool(name="large", cpus=16, price=6)
    assert targets(planned(*pools, demand=[waiting(2, name=str(kind)) for kind in range(8)])) == [0, 1]


def test_a_free_worker_that_is_paid_for_beats_a_cheaper_new_one():
    pools = pool(name="small", price=1), pool(idle(999), name="large", price=50)
    assert targets(planned(*pools, demand=[waiting(1)])) == [0, 1]


def test_a_resting_pool_is_passed_over_for_the_next_that_fits():
    pools = pool(name="cheap", back_off=QUOTA, over_quota=True), pool(name="dear", price=3)
    assert targets(planned(*pools, demand=[waiting(4)])) == [0, 1]


def test_requests_that_were_accepted_before_the_quota_ran_out_hold_their_work():
    pools = pool(name="cheap", unstarted=2, back_off=QUOTA, over_quota=True), pool(name="dear", price=3)
    assert targets(planned(*pools, demand=[waiting(12)])) == [2, 1]


@pytest.mark.parametrize(("unstarted", "tasks", "expected"), [(1, 20, 5), (5, 20, 5), (5, 8, 2), (5, 0, 0)])
def test_a_sold_out_pools_queue_is_as_long_as_the_demand(unstarted, tasks, expected):
    result = planned(pool(unstarted=unstarted, sold_out=SOLD_OUT), demand=[waiting(tasks)])
    assert targets(result) == [expected]


def test_a_sold_out_pool_gets_only_what_no_other_takes():
    pools = pool(name="cheap", unstarted=1, sold_out=SOLD_OUT), pool(name="dear", price=3, max_workers=2)
    assert targets(planned(*pools, demand=[waiting(8)])) == [1, 2]
    assert targets(planned(*pools, demand=[waiting(20)])) == [3, 2]


def test_jobs_that_have_left_the_queue_hold_their_work():
    pools = pool(name="cheap", booting=2, unstarted=3, sold_out=SOLD_OUT), pool(name="dear", price=3)
    assert targets(planned(*pools, demand=[waiting(12)])) == [3, 1]


def test_a_quota_ends_a_queues_growth_and_both_are_named():
    full = pool(unstarted=2, sold_out=SOLD_OUT, back_off=QUOTA, over_quota=True)
    result = planned(full, demand=[waiting(20)])
    assert targets(result) == [2]
    assert [each.values["because"] for each in result.outlooks[0].obstacles] == [SOLD_OUT, QUOTA]


def test_idle_workers_of_another_size_make_room_for_a_pool_over_quota():
    pools = pool(idle(1), busy()), pool(name="large", cpus=16, back_off=QUOTA, over_quota=True)
    assert targets(planned(*pools, demand=[waiting(1, cpus=16)])) == [1, 0]
    assert targets(planned(*pools)) == [2, 0]


def test_a_probing_pool_starts_one_worker_at_a_time():
    assert targets(planned(pool(probing=Why.PROBING(problem="broken")), demand=[waiting(40)])) == [1]
    assert targets(
        planned(pool(probing=Why.PROBING(problem="broken"), unstarted=5), demand=[waiting(40)])
    ) == [1]


def test_the_bound_that_holds_work_back_is_named():
    result = planned(pool(max_workers=2), demand=[waiting(12)])
    assert (result.pools[0].unmet, result.pools[0].demand) == (4, 3)
    assert result.outlooks[0].obstacles == (Why.IN_POOL(pool="main", because=Why.MAX_WORKERS(n=2)),)
    assert "job_count" in codes(planned(pool(job_count=1), demand=[waiting(12)]).outlooks[0].obstacles)


def test_the_budget_counts_booting_and_draining_workers_and_is_named():
    result = planned(
        pool(busy(closed=True), booting=1, stopping=1, price=0.1), demand=[waiting(99)], budget=0.5
    )
    assert targets(result) == [4]
    assert codes(result.outlooks[0].obstacles) == ("in_pool", "budget")


def test_a_budget_that_keeps_a_pool_below_its_minimum_is_named():
    (result,) = planned(pool(min_workers=2, price=3), budget=2).pools
    assert result.target == 0
    assert result.reasons == (Why.CANNOT_START(because=Why.BUDGET()),)


def test_a_lowered_budget_takes_idle_workers_of_any_pool_before_busy_ones():
    result = planned(pool(busy(), busy(), name="first"), pool(idle(1), idle(1), name="second"), budget=2)
    assert (targets(result), result.pools[0].drain) == ([2, 0], ())


def test_a_lowered_budget_drains_only_what_idle_workers_do_not_make_up():
    result = planned(pool(busy(), busy(), name="first"), pool(idle(1), busy(), name="second"), budget=2)
    assert [(len(each.stop), len(each.drain)) for each in result.pools] == [(0, 1), (1, 0)]


def test_a_lowered_budget_that_stopping_jobs_will_meet_takes_nothing_more():
    result = planned(pool(busy(), idle(1), name="first"), pool(name="second", stopping=2), budget=2)
    assert not any(each.changes for each in result.pools)


def test_a_lowered_budget_does_not_count_on_a_pool_that_cannot_shrink():
    pools = pool(idle(1), name="first", pinned=Why.SUSPENDED()), pool(idle(1), name="second")
    assert targets(planned(*pools, budget=1)) == [1, 0]


def test_lowered_bounds_stop_idle_workers_and_drain_busy_ones():
    workers = idle(1), busy(free=3), busy(), busy()
    (result,) = planned(pool(*workers, max_workers=2)).pools
    assert (result.stop, result.drain, result.target) == ({workers[0].job: Stop.BOUND}, (workers[1].job,), 3)


def test_a_worker_near_its_end_is_replaced_ahead_of_time():
    old = busy(expires=NOW + 30)
    (result,) = planned(pool(old, size=room(4, 16, time=3600), min_workers=1, boot_time=60)).pools
    assert (result.target, result.stop) == (2, {})


def test_a_worker_that_goes_for_its_age_is_not_put_down_to_a_bound():
    workers = idle(9), idle(1, expires=NOW + 30)
    (result,) = planned(pool(*workers, size=room(4, 16, time=3600), max_workers=1)).pools
    assert result.reasons == (
        Why.RELEASE_EARLY(n=1, because=Why.OVER_MAXIMUM(n=1)),
        Why.RELEASE_EXPIRING(n=1),
    )


def test_an_idle_worker_with_too_little_time_left_gives_way_to_a_fresh_one():
    old = idle(1, expires=NOW + 600)
    full = pool(old, size=room(4, 16, time=3600), max_workers=1, min_workers=1)
    assert planned(full, demand=[Demand(room(1, time=1800), 1)]).pools[0].stop == {old.job: Stop.BOUND}


@pytest.mark.parametrize("trouble", [{"stale": Why.STALE(problem="silence")}, {"pinned": Why.SUSPENDED()}])
def test_an_unknown_or_suspended_pool_never_shrinks(trouble):
    assert not planned(pool(idle(999), unstarted=2, **trouble)).pools[0].changes


workers = st.lists(
    st.one_of(
        st.builds(
            idle,
            st.sampled_from([0, 500]),
            keep=st.sampled_from([None, Why.RUNS_DRIVER()]),
            closed=st.booleans(),
        ),
        st.builds(idle, st.just(500), job=st.none()),
        st.builds(busy, st.integers(0, 3), closed=st.booleans()),
    ),
    max_size=8,
)
rules = st.one_of(
    st.builds(DemandRule, st.sampled_from([None, 0, 60]), spare_workers=st.integers(0, 2)),
    st.builds(SpytRule, *[st.integers(0, 4)] * 5),
)


@given(
    workers,
    rules,
    st.integers(0, 3),
    st.integers(0, 3),
    st.integers(0, 10),
    st.lists(st.builds(waiting, st.integers(1, 30), st.integers(1, 5), alone=st.booleans()), max_size=3),
    st.none() | st.integers(0, 9),
    st.sampled_from([None, SOLD_OUT]),
)
def test_every_plan_is_safe_and_explains_itself(
    workers, rule, booting, unstarted, most, demand, budget, sold_out
):
    bounds = {"max_workers": most, "min_workers": min(1, most)}
    view = pool(*workers, rule=rule, booting=booting, unstarted=unstarted, sold_out=sold_out, **bounds)
    (result,) = planned(view, demand=demand, budget=budget, waiting_apps=len(demand)).pools
    removable = {w.job for w in workers if w.job and w.idle_since is not None and not w.keep}
    assert set(result.stop) <= removable
    assert result.target >= view.running - len(result.stop)
    assert result.target <= max(view.slots, min(most, 99 if budget is None else budget))
    assert {*result.kept, *result.stop} == {worker.job or worker.id for worker in workers}
    assert in_words(result.reasons)
    assert all(map(str, result.kept.values()))
    assert not any(
        clause.split()[0].endswith("ing")
        for clause in in_words(result.reasons, planned=True).replace("nothing", "none").split("; ")
    )


@pytest.mark.parametrize(
    ("spark_worker", "expected"), [(idle(1), [(1, 0), (0, 0)]), (busy(), [(0, 0), (0, 1)])]
)
def test_two_workloads_shed_a_lowered_budgets_excess_once_between_them(spark_worker, expected):
    spark, tasks = pool(spark_worker, busy(), name="a", is_external=True), pool(busy(), busy(), name="b")
    plans = [
        planned(own, others=(other,), budget=3).pools[0] for own, other in ((spark, tasks), (tasks, spark))
    ]
    assert [(len(each.stop), len(each.drain)) for each in plans] == expected


def test_a_worker_that_is_draining_counts_towards_a_lowered_budget():
    result = planned(pool(idle(1), name="first"), pool(busy(closed=True), name="second"), budget=1)
    assert not any(each.changes for each in result.pools)


def test_a_lowered_budget_takes_plainly_idle_workers_before_those_with_a_hold():
    held = pool(idle(1, hold=Hold(Why.SHUFFLE_IN_USE(application="etl"))), name="first")
    assert targets(planned(held, pool(idle(1), name="second"), budget=1)) == [1, 0]


def test_a_lowered_budget_closes_no_busy_worker_while_another_pool_cannot_be_read():
    unread = pool(idle(1), idle(1), name="spark", stale=Why.UNREAD())
    (result,) = planned(pool(busy(), idle(1)), others=(unread,), budget=2).pools
    assert (len(result.stop), result.drain) == (1, ())
