import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.model.units import DAY, HOUR
from slotwise.records.page import scatter_page
from slotwise.records.page.axes import Axis, number_axis, time_axis
from slotwise.records.page.history import read_histories
from slotwise.records.page.series import ColumnMeans, outline
from tests.records.page.records import START, Records


@pytest.fixture
def in_kolkata():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "IST-5:30")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("span", "first_marks"),
    [
        (30, ["13:30:00", "13:30:05"]),
        (6 * HOUR, ["14:00", "15:00"]),
        (DAY, ["15:00", "18:00", "21:00", "16 Jan"]),
        (200 * DAY, ["Feb 2027", "Mar 2027"]),
    ],
)
def test_times_are_marked_at_round_local_moments(in_kolkata, span, first_marks):
    labels = [label for _, label in time_axis(START, START + span).marks]
    assert labels[: len(first_marks)] == first_marks


@given(st.floats(0, 9.5).map(lambda power: 10**power))
def test_any_period_has_a_readable_number_of_marks(span):
    assert 1 <= len(time_axis(START, START + span).marks) <= 9


@given(st.integers(0, 10**7))
def test_an_axis_of_workers_covers_them_in_whole_numbers(most):
    axis = number_axis(0, most, 4, whole=True)
    assert axis.high >= most
    assert all(value % 1 == 0 for value, _ in axis.marks)


def test_a_column_is_the_mean_over_its_time():
    stretches, steps = ColumnMeans(Axis(10, 50, ()), 4), ColumnMeans(Axis(10, 50, ()), 4)
    for start, end in [(0, 25), (22, 23), (45, 99)]:
        stretches.add(start, end)
    for when, change in [(0, 1), (22, 1), (23, -1), (25, -1), (45, 1)]:
        steps.step(when, change)
    assert stretches.means() == steps.means() == [1, 0.6, 0, 0.5]


def test_nothing_is_drawn_where_a_figure_is_zero():
    assert outline([0, 2, 2, 0, 4], top=4) == "M1 100V50h2V100M4 100V0h1V100"


@pytest.mark.parametrize(
    "ending", [[(100, "controller", "stopped")], [(100, "task", "started"), (900, "controller", "crashed")]]
)
def test_a_sample_does_not_hold_while_no_controller_runs(ending):
    records = Records()
    records.sample(0, 2, 2, 0)
    for event in ending:
        records.event(*event)
    records.sample(901, 2, 2, 2)
    records.store.commit()
    history = read_histories(records.store, time_axis(START, START + 1000))["main"]
    assert (history.idle_seconds, history.busy_seconds) == pytest.approx((200, 198), abs=0.01)


def test_a_scatter_plot_draws_each_point_and_keeps_labels_as_text():
    page = scatter_page("<i>", [("<b>", 1, 2), ("same", 1, 2), ("none", float("inf"), 1)], "<u>", "wait")
    assert page.count("<circle") == page.count('<text class="label"') == 2
    assert "&lt;b&gt;" in page
    assert not any(tag in page for tag in ("<i>", "<b>", "<u>"))
    assert "<circle" not in scatter_page("empty", [], "cost", "wait")


def test_an_outage_is_shaded_and_a_removed_pool_stops_idling():
    records = Records()
    records.pool()
    records.store.insert("pools", name="removed")
    records.sample(0, 2, 2, 0)
    records.sample(0, 2, 2, 0, pool="removed")
    records.sample(50, 3, 3, 0, pool="removed")
    records.event(100, "controller", "stopped")
    records.sample(400, 2, 2, 0)
    records.store.commit()
    histories = read_histories(records.store, time_axis(START, START + 600))
    assert histories["main"].paths["unwatched"] == "M100 100V0h300V100"
    assert histories["removed"].idle_seconds == pytest.approx(100)
