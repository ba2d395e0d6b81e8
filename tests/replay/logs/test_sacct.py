import pytest

from slotwise.model.errors import InputError
from slotwise.model.units import DAY, GB, MB
from slotwise.replay.logs import LoggedJob
from tests.replay.logs.samples import SACCT


def test_a_job_takes_its_peak_from_its_largest_step(read):
    log = read(SACCT)
    assert log.jobs == (
        LoggedJob("u1", 0, DAY + 10, cpus=8, memory=6 * GB, time=2 * DAY, peak=4 * GB),
        LoggedJob("u2", 60, 90, cpus=2, memory=1000 * MB),
    )
    assert log.left_out == {"not finished": 1}


def test_the_limit_counts_jobs_and_keeps_their_steps(read):
    assert read(SACCT, limit=1).jobs == read(SACCT).jobs[:1]


@pytest.mark.parametrize(
    ("written", "memory"),
    [("3G", 3 * GB), ("3000", 3000 * MB), ("2147486648Mn", 8 * 3000 * MB), ("0n", None), ("0?", None)],
)
def test_requested_memory_is_that_of_the_whole_job(read, written, memory):
    assert read(SACCT.replace("3Gn", written)).jobs[0].memory == memory


def test_trackable_resources_and_the_end_stand_in_for_absent_columns(read):
    log = read(
        "JobName|Submit|Start|End|AllocTRES\nx|1700000000|1700000010|1700000040|cpu=6,mem=1.50G,node=1"
    )
    assert log.jobs == (LoggedJob("x", 0, 30, cpus=6, memory=1.5 * GB),)


def test_a_job_id_that_a_spreadsheet_made_a_decimal_is_not_a_step(read):
    assert read(SACCT.replace("\n12_1|", "\n12.0|")) == read(SACCT)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "JobID|JobName|Partition|AllocCPUS|State\n1|a|b|1|COMPLETED",
            "no Submit or Elapsed column; run sacct",
        ),
        ("JobID     JobName  Partition  AllocCPUS\n----- ---", "aligned output.*--parsable2"),
        (
            "JobName|Submit|Elapsed|AllocCPUS\nfold|1700000000|01:00|8\nbatch|1700000000|01:00|8",
            "has job steps, but no JobID column.*run sacct",
        ),
    ],
)
def test_output_that_lacks_something_gets_the_command_to_run(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
