import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.model.errors import InputError
from slotwise.model.units import GB
from slotwise.replay.logs import LoggedJob
from tests.replay.logs.samples import NEXTFLOW

READABLE = """\
name\tstatus\tcpus\tmemory\ttime\tsubmit\tduration\trealtime\tpeak_rss
align (b)\tCOMPLETED\t2\t4 GB\t1h\t2023-11-14 22:13:25.000\t1m 31s\t1m 30s\t1.5 GB
index\tCOMPLETED\t1\t-\t-\t2023-11-14 22:13:20.000\t20.25s\t250ms\t0
align (c)\tFAILED\t2\t4 GB\t1h\t2023-11-14 22:13:27.000\t6s\t5s\t-
"""


def test_each_completed_row_is_a_job_of_at_least_a_second(read):
    log = read(NEXTFLOW)
    assert log.jobs == (
        LoggedJob("index", 0, 1, cpus=1),
        LoggedJob("align", 5, 90, cpus=2, memory=4 * GB, time=3600, peak=1.5 * GB),
    )
    assert log.left_out == {"failed": 1}
    assert log.start == 1_700_000_000


@pytest.mark.parametrize("arrive", ["submit", "start"])
def test_the_readable_form_gives_the_same_log_as_the_raw(read, arrive):
    assert read(READABLE, arrive=arrive) == read(NEXTFLOW, arrive=arrive)


@given(st.sampled_from(",;\t|:~"), st.permutations(range(10)), st.sampled_from(["{}", '"{}"', " {} "]))
def test_any_separator_order_of_columns_and_quoting_give_the_same_log(read, separator, order, cell):
    rows = [line.split(",") for line in NEXTFLOW.splitlines()]
    text = "\n".join(separator.join(cell.format(row[index]) for index in order) for row in rows)
    assert read(text) == read(NEXTFLOW)


def test_what_people_add_to_a_table_is_not_taken_for_jobs(read):
    header, *rows = NEXTFLOW.splitlines()
    total = "Total,,,5,8589934592,7200000,5100000012000,5100000034000,95250,1610612736"
    lines = [
        "Memory and time of each process",
        header.upper(),
        rows[0],
        ",,,,",
        header.upper(),
        *rows[1:],
        total,
    ]
    assert read("\n".join(lines)) == read(NEXTFLOW)


def test_a_row_whose_cell_holds_the_separator_is_counted_and_not_misread(read):
    log = read(NEXTFLOW.replace("(b)", "(b,2)"))
    assert [job.kind for job in log.jobs] == ["index"]
    assert log.left_out["cut short, or with too many cells"] == 1


def test_a_stray_quote_swallows_no_row(read):
    assert len(read(NEXTFLOW.replace("align (b)", '"align (b)')).jobs) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,realtime\na,1s", "no `submit` column; add it to trace.fields"),
        ("name,start,realtime\na,1700000000000,1s", "or use --arrive start"),
        ("task_id,hash,submit\n1,ab,1700000000000", "no `process` or `realtime` column"),
        (NEXTFLOW.replace("90000", "soon"), 'line 2, realtime: "soon" is not a duration'),
        (NEXTFLOW.replace("COMPLETED", "CACHED"), "no job to replay .*cached from an earlier run: 2"),
    ],
)
def test_a_trace_that_cannot_be_replayed_is_told_why(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
