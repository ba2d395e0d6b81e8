import pytest

from slotwise.model.errors import InputError
from slotwise.model.units import GB
from slotwise.replay.logs import LoggedJob
from tests.replay.logs.samples import SPARK


def test_an_executor_arrives_when_it_was_wanted_and_runs_as_long_as_it_was_held(read):
    assert read(SPARK).jobs == tuple(
        LoggedJob("etl", wanted, held, cpus=2, memory=4 * GB)
        for wanted, held in [(0, 90), (30, 25), (33, 50)]
    )


def test_executors_may_arrive_when_they_were_added(read):
    assert [job.arrival for job in read(SPARK, arrive="start").jobs] == [0, 35, 40]


def test_without_dynamic_allocation_executors_are_wanted_from_the_start(read):
    assert [job.arrival for job in read(SPARK.replace('"true"', '"false"')).jobs] == [0, 0, 33]


def test_a_running_applications_executors_are_held_until_its_last_whole_event(read):
    log = read(SPARK[:-8])
    assert [job.run_time for job in log.jobs] == [60, 25, 20]
    assert log.left_out == {"cut short, or with too many cells": 1}


def test_the_logs_of_several_applications_may_be_joined(read):
    later = SPARK.replace("etl", "report").replace("1700000", "1700001")
    jobs = read(SPARK + later).jobs
    assert [(job.kind, job.arrival) for job in jobs[2:4]] == [("etl", 33), ("report", 1000)]


def test_a_damaged_event_is_refused_with_its_line(read):
    with pytest.raises(InputError, match=r"line 4: .*Total Cores"):
        read(SPARK.replace('"Total Cores": 2', '"Total Cores": "two"'))
