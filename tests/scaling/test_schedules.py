from datetime import datetime

import pytest

from slotwise.config.pools import Schedule
from slotwise.scaling.schedules import in_force, next_firing


def at(text):
    return datetime.fromisoformat(text).timestamp()


def berlin(cron):
    return Schedule(cron=cron, timezone="Europe/Berlin")


DAY, NIGHT = berlin("0 9 * * 1-5"), berlin("0 20 * * *")


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("2026-03-27T07:59:59Z", NIGHT),
        ("2026-03-27T08:00:00Z", DAY),
        ("2026-03-28T12:00:00Z", NIGHT),
        # The clocks went forward on the Sunday, so nine comes an hour earlier.
        ("2026-03-30T06:59:59Z", NIGHT),
        ("2026-03-30T07:00:00Z", DAY),
        ("2026-10-26T07:30:00Z", NIGHT),
        ("2026-10-26T08:00:00Z", DAY),
    ],
)
def test_the_schedule_that_fired_last_is_in_force_by_local_time(when, expected):
    assert in_force([DAY, NIGHT], at(when)) is expected


def test_a_time_that_the_clocks_skip_still_fires():
    skipped = berlin("30 2 * * *")
    assert in_force([NIGHT, skipped], at("2026-03-29T00:59:00Z")) is NIGHT
    assert in_force([NIGHT, skipped], at("2026-03-29T01:00:00Z")) is skipped


def test_a_time_that_the_clocks_repeat_fires_once_and_stays_in_force():
    repeated = berlin("30 2 * * *")
    assert in_force([NIGHT, repeated], at("2026-10-25T00:29:00Z")) is NIGHT
    for minutes in range(0, 120, 10):
        assert in_force([NIGHT, repeated], at("2026-10-25T00:30:00Z") + 60 * minutes) is repeated
    assert next_firing([repeated], at("2026-10-25T01:10:00Z")) == at("2026-10-26T01:30:00Z")


def test_the_next_firing_is_strictly_later():
    assert next_firing([DAY, NIGHT], at("2026-03-27T08:00:00Z")) == at("2026-03-27T19:00:00Z")
