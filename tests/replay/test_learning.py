"""`idle_timeout = "auto"` against fixed timeouts, through the whole controller."""

import random

import pytest

from slotwise.model.units import DAY
from tests.replay.replays import job, recorded, replay

AUTO = {"idle_timeout": "auto"}

WORKLOADS = {
    "short and wide": [job(start, 2, cpus=32) for start in range(0, 20_000, 1013)],
    "streams and silences": [
        job(start + offset, 10)
        for start in range(0, 40_000, 5003)
        for offset in (*range(0, 1500, 35), *range(2000, 5000, 330))
    ],
}


@pytest.mark.parametrize("name", WORKLOADS)
def test_auto_loses_less_than_any_fixed_timeout(name):
    fixed = [replay(WORKLOADS[name], scaling={"idle_timeout": seconds}).loss for seconds in (0, 60, 300)]
    assert replay(WORKLOADS[name], scaling=AUTO).loss < 0.95 * min(fixed)


def test_a_wrong_forecast_delays_a_task_by_no_more_than_the_break_even(tmp_path):
    lessons = [job(start, 1, cpus=4) for start in range(0, 10_000, 1013)]
    replay([*lessons, *[job(20_000, DAY, cpus=4)] * 8], tmp_path, scaling=AUTO)
    waits = recorded(tmp_path, "SELECT start - submitted FROM attempts JOIN tasks ON id = task WHERE id > 10")
    assert (60,) < max(waits) <= (120 + 60,)


def wide_jobs_in_bursts(seed):
    """Long silences. After each a wide job runs, and is now and then run again at once."""
    draw, jobs, now = random.Random(seed), [], 0
    for _ in range(40):
        now += draw.randint(2000, 4000)
        for _ in range(draw.choice([1, 1, 1, 2])):
            run_time = draw.randint(200, 400)
            jobs.append(job(now, run_time, cpus=4 * 24))
            now += run_time + draw.randint(100, 130)
    return jobs


def test_one_wide_job_that_came_back_soon_does_not_keep_the_workers_of_the_next():
    jobs = wide_jobs_in_bursts(seed=1)
    assert replay(jobs, scaling=AUTO).loss < 1.03 * replay(jobs, scaling={"idle_timeout": 0}).loss
