import heapq
import random
from itertools import count
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.model.units import GB, MB, TB
from slotwise.replay.logs import read_log
from slotwise.scheduling.sizing import FLOOR, GUESSES, MOST_KINDS, SAMPLE, Sizer
from tests.support import shared


def succeed(sizer, peak, times=1, *, kind="align", declared=None, input_size=None, run_time=60):
    for _ in range(times):
        sizer.learn(kind, declared, input_size, 0, round(peak), run_time, ran_out=False)
    return sizer


def guess(sizer, *, kind="align", declared=None, input_size=None):
    return sizer.guess(kind, declared, input_size, TB)


def test_a_steady_kind_gets_a_little_more_than_its_peak_whatever_it_declares():
    sizer = succeed(Sizer(), 3 * GB, 10)
    for declared in (None, GB, 100 * GB):
        assert 3.05 * GB < guess(sizer, declared=declared) < 3.3 * GB


def test_a_tiny_kind_gets_the_floor():
    assert guess(succeed(Sizer(), 2 * MB, 10)) == FLOOR


def test_a_new_kind_starts_lower_where_others_overstated_their_need():
    lavish, exact = Sizer(), Sizer()
    for kind in "abcdefgh":
        succeed(lavish, 200 * MB, kind=kind, declared=16 * GB)
        succeed(exact, 7 * GB, kind=kind, declared=16 * GB)
    assert guess(lavish, declared=32 * GB) * 2 <= guess(exact, declared=32 * GB) < 32 * GB


def test_a_rare_large_task_is_left_to_its_retry():
    sizer = succeed(succeed(Sizer(), 20 * GB), GB, 50)
    first = guess(sizer)
    assert first < 1.2 * GB
    assert 20 * GB < sizer.retry("align", None, None, first, 1, TB) < 30 * GB


def test_the_size_follows_the_tasks_that_run_longest():
    sizer = succeed(succeed(Sizer(), GB, 10, run_time=5), 8 * GB, 10, run_time=3600)
    assert 8 * GB < guess(sizer) < 9 * GB


def test_the_size_follows_the_inputs_where_they_explain_the_peaks():
    sizer = Sizer()
    for size in (1, 5, 2, 8, 3, 4):
        succeed(sizer, GB + 2 * size * GB, input_size=size * GB)
    assert 5 * GB < guess(sizer, input_size=2 * GB) < 5.6 * GB
    assert 41 * GB < guess(sizer, input_size=20 * GB) < 46 * GB


def test_inputs_that_explain_nothing_are_ignored():
    sizer, chance = Sizer(), random.Random(1)
    for _ in range(40):
        succeed(sizer, chance.uniform(1, 2) * GB, input_size=chance.randrange(MB, GB))
    assert guess(sizer, input_size=MB) == guess(sizer, input_size=100 * GB)


def test_the_size_follows_a_declared_size_that_varies_with_the_need():
    sizer = Sizer()
    for declared in (4, 40, 8, 16, 4):
        succeed(sizer, declared * GB / 4, declared=declared * GB)
    assert 2 * GB < guess(sizer, declared=8 * GB) < 2.3 * GB


@pytest.mark.parametrize(("before", "after"), [(GB, 6 * GB), (6 * GB, GB)])
def test_a_kind_whose_need_has_changed_is_learned_anew(before, after):
    sizer = succeed(Sizer(), before, 1000)
    guess(sizer)
    assert after < guess(succeed(sizer, after, SAMPLE)) < 1.1 * after


def test_a_new_kinds_failure_spares_its_next_task():
    sizer = Sizer()
    first = guess(sizer, declared=32 * GB)
    sizer.learn("align", 32 * GB, None, first, None, 60, ran_out=True)
    assert guess(sizer, declared=32 * GB) > first


def test_failures_raise_the_size_when_sampling_misses_the_spike_that_causes_them():
    sizer, failures = Sizer(), []
    for _ in range(400):
        size, guesses = guess(sizer, declared=8 * GB), 0
        while size < GB:
            sizer.learn("align", 8 * GB, None, size, None, 60, ran_out=True)
            guesses += 1
            size = sizer.retry("align", 8 * GB, None, size, guesses, TB)
        sizer.learn("align", 8 * GB, None, size, 100 * MB, 60, ran_out=False)
        failures.append(guesses)
    assert fmean(failures) < 0.12


def test_a_failure_is_replaced_by_the_peak_that_its_retry_measures():
    sizer = Sizer()
    sizer.learn("align", None, None, GB, None, 60, ran_out=True)
    assert succeed(sizer, 1.1 * GB).changed() == succeed(Sizer(), 1.1 * GB).changed()


def test_an_unmeasured_success_teaches_nothing():
    sizer = Sizer()
    sizer.learn("align", GB, None, GB, None, 0.01, ran_out=False)
    assert sizer.changed() == {}


def test_a_later_run_starts_from_the_summaries_of_an_earlier_one():
    earlier = succeed(Sizer(), 3 * GB, 10_000)
    summaries = earlier.changed()
    assert earlier.changed() == {}
    assert len(summaries["align"]) < 2500
    assert guess(Sizer(summaries)) == guess(earlier)


@given(st.binary() | st.just(b"\x92\x02\x90") | st.just(b"\x92\x01\x90"))
def test_a_summary_that_cannot_be_read_is_learned_anew(summary):
    assert guess(Sizer({"align": summary, "sort": summary})) == guess(Sizer())


def test_only_the_most_recent_kinds_are_kept():
    sizer = Sizer()
    for kind in range(MOST_KINDS + 1):
        succeed(sizer, GB, kind=str(kind))
    assert sizer.changed().keys() == {str(kind) for kind in range(1, MOST_KINDS + 1)}


sizes = st.integers(1, TB) | st.sampled_from([MB, GB, 3 * GB])
maybe = st.none() | st.just(0) | sizes
lessons = st.tuples(st.sampled_from("ab"), maybe, maybe, sizes, maybe, st.floats(0, 1e6), st.booleans())


@given(st.lists(lessons, max_size=30), maybe, maybe, sizes)
def test_retries_rise_through_the_declared_size_to_the_ceiling_in_a_few_steps(
    history, declared, input_size, ceiling
):
    sizer = Sizer()
    for lesson in history:
        sizer.learn(*lesson)
    tried = [sizer.guess("a", declared, input_size, ceiling)]
    while tried[-1] < ceiling and len(tried) < 20:
        sizer.learn("a", declared, input_size, tried[-1], None, 1, ran_out=True)
        tried.append(sizer.retry("a", declared, input_size, tried[-1], len(tried), ceiling))
    assert tried == sorted(set(tried))
    assert tried[0] > 0
    assert tried[-1] == ceiling
    assert len(tried) <= 2 * GUESSES + 1
    if declared and tried[0] < declared <= ceiling:
        assert declared in tried[: GUESSES + 1]


def replay(jobs, sizer):
    """Memory quality and the share of attempts that fail, where nothing waits."""
    order = count()
    events = [(job.arrival, next(order), job, None, 0) for job in jobs]
    used = allocated = attempts = failures = 0
    while events:
        now, _, job, size, guesses = heapq.heappop(events)
        task = (job.kind, job.memory, job.input_size)
        if size is None:
            size = sizer.guess(*task, TB)
        else:
            attempts += 1
            if not job.peak:
                continue
            ran_out = job.peak > size
            allocated += size * job.run_time
            sizer.learn(*task, size, None if ran_out else job.peak, job.run_time, ran_out)
            if not ran_out:
                used += job.peak * job.run_time
                continue
            failures += 1
            guesses += 1
            size = sizer.retry(*task, size, guesses, TB)
        heapq.heappush(events, (now + job.run_time, next(order), job, size, guesses))
    return used / allocated, failures / attempts


def test_real_workflows_are_sized_well_on_a_first_run_and_better_on_a_second():
    first, second = [], []
    for trace in sorted(shared("traces/nextflow").glob("*.gz")):
        jobs, sizer = read_log(trace, arrive="start").jobs, Sizer()
        first.append(replay(jobs, sizer))
        second.append(replay(jobs, Sizer(sizer.changed())))
    assert len(first) == 5
    assert fmean(quality for quality, _ in first) >= 0.62
    assert fmean(failing for _, failing in first) <= 0.10
    assert fmean(quality for quality, _ in second) >= 0.80
