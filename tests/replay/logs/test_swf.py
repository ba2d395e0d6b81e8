import math

import pytest

from slotwise.model.errors import InputError
from slotwise.model.units import HOUR, MB
from slotwise.replay.logs import LoggedJob, read_log
from tests.replay.logs.samples import SWF
from tests.support import shared


def test_a_row_is_a_job_with_its_memory_summed_over_processors(read):
    log = read(SWF)
    assert log.jobs == (
        LoggedJob("executable 9", 0, 60, cpus=4, memory=8 * MB, time=120, peak=4 * MB),
        LoggedJob("user 3", 20, 10, cpus=2, parents=(0,)),
    )
    assert log.left_out == {"no positive run time": 1}
    assert log.start == 1_700_000_100


def test_jobs_may_arrive_when_they_started(read):
    jobs = read(SWF, arrive="start").jobs
    assert [(job.kind, job.arrival, job.parents) for job in jobs] == [
        ("user 3", 0, ()),
        ("executable 9", 5, ()),
    ]


def test_the_limit_counts_rows_that_are_left_out(read):
    assert len(read(SWF, limit=2).jobs) == 1


def test_a_row_cut_short_is_counted(read):
    assert read(SWF + "10 130 0").left_out["cut short, or with too many cells"] == 1


def test_a_word_among_the_numbers_is_refused_with_its_place(read):
    with pytest.raises(InputError, match='line 5, run time: "nan" is not a number'):
        read(SWF.replace("5 10", "5 nan"))


@pytest.mark.parametrize(
    ("name", "tasks", "floor_hours"),
    [
        ("HPC2N-2002-2.2", 8214, 17805),
        ("LPC-EGEE-2004-1.2", 3881, 176),
        ("NASA-iPSC-1993-3.1", 8142, 1942),
    ],
)
def test_the_archives_logs_give_the_known_tasks_and_floor_on_16_cpu_workers(name, tasks, floor_hours):
    jobs = read_log(shared(f"traces/swf/{name}-cln.swf.gz"), limit=5000).jobs
    changes = [(job.arrival, job.cpus) for job in jobs] + [
        (job.arrival + job.run_time, -job.cpus) for job in jobs
    ]
    floor = wanted = since = 0
    for now, change in sorted(changes):
        floor += math.ceil(wanted / 16) * (now - since)
        wanted, since = wanted + change, now
    assert sum(math.ceil(job.cpus / 16) for job in jobs) == tasks
    assert round(floor / HOUR) == floor_hours
