import csv
import io
import json
from contextlib import closing

import pytest

from slotwise.cli.trace_table import aligned
from slotwise.config.settings import SchedulerSettings
from slotwise.model.errors import InputError
from slotwise.model.resources import Resources
from slotwise.model.tasks import Cause, Growth, Progress, Status, Submission
from slotwise.model.units import GB, HOUR, MB
from slotwise.records.trace import formats
from slotwise.records.trace import reader as trace
from slotwise.replay.logs import read_log
from slotwise.scheduling.capacity import PoolLimit
from slotwise.scheduling.escalation import Escalation
from slotwise.scheduling.sizing import Sizer
from slotwise.store.allocation import save_basis, stored_allocation
from slotwise.store.batches import BatchWriter, Inheritance, Origin
from slotwise.store.database import Store
from slotwise.store.selection import Selection
from tests.records.story import Story, task

LADDER = {"cpus": Growth((2000,)), "memory": Growth((5 * GB, 20 * GB)), "time": Growth((6.0 * HOUR,))}


def chunks(store, format="json", raw=False, **selection):
    return formats.of_tasks(store, Selection(**selection), stored_allocation(store), format, raw=raw)


def records(story, **selection):
    return [json.loads(line) for line in b"".join(chunks(story.store, **selection)).splitlines()]


def rows(story, format="tsv", raw=False):
    text = b"".join(chunks(story.store, format, raw)).decode()
    return list(csv.DictReader(io.StringIO(text), delimiter="\t"))


@pytest.fixture
def climbed(story):
    """One task that ran out of memory, and succeeded on its next rung."""
    [entry] = story.submit(task(run=("bwa", "a b"), request=LADDER, each={"sample": "a"}))
    story.clock.sleep(1)
    story.start(entry, Resources(2000, 5 * GB, time=6.0 * HOUR))
    story.clock.sleep(8)
    story.end(entry, Cause.MEMORY, retry=True, exit_status=137, run_time=8, evidence="killed at 5 GB")
    story.start(entry, Resources(2000, 20 * GB, 1, "a100", 6.0 * HOUR))
    story.clock.sleep(3725)
    story.end(entry, run_time=3725, peak_memory=7 * GB, cpu_time=7450)
    return story


def test_the_allocation_is_the_last_attempts(climbed):
    [record] = records(climbed)
    assert json.dumps(record["resourceAllocation"]) == json.dumps(
        {
            "cpuShares": 2048,
            "memoryMiB": 20480,
            "acceleratorCount": 1,
            "acceleratorType": "a100",
            "time": 21600,
        }
    )
    assert (record["command"], record["each"]) == ("bwa 'a b'", {"sample": "a"})


def test_every_attempt_keeps_what_was_requested_given_and_measured(climbed):
    failed, last = records(climbed)[0]["attempts"]
    assert failed["requested"] == last["requested"] == {"cpus": 2, "memory": 5 * GB, "time": 21600}
    assert (failed["memory"], failed["exit"], failed["cause"]) == (5 * GB, 137, "memory")
    assert (failed["peak_rss"], failed["cpu_time"], failed["evidence"]) == (None, None, "killed at 5 GB")
    assert (last["memory"], last["peak_rss"], last["cpu_time"], last["run_time"]) == (
        20 * GB,
        7 * GB,
        7450,
        3725,
    )


def test_a_running_attempt_has_its_allocation_and_no_measurements(story):
    story.start(*story.submit(task()), Resources(500))
    [record] = records(story)
    assert (record["resourceAllocation"]["cpuShares"], record["resourceAllocation"]["memoryMiB"]) == (
        512,
        None,
    )
    assert [record["attempts"][0][key] for key in ("complete", "exit", "run_time")] == [None] * 3


def test_only_a_ready_task_has_an_allocation_before_its_first_attempt(story):
    *_, cancelled = story.submit(
        task(request=LADDER, member_of=(0,)), task(priority=0), task(awaits=(0,)), task()
    )
    story.ledger.finished(cancelled, Status.CANCELLED, "asked", story.now)
    story.store.commit()
    ready, *others = [record["resourceAllocation"] for record in records(story)]
    assert (ready["cpuShares"], ready["memoryMiB"], ready["time"]) == (2048, 5120, 21600)
    assert others == [None] * 3


def test_with_no_controller_the_fallback_uses_what_was_learned(story):
    sizer = Sizer()
    for _ in range(30):
        sizer.learn("align", 5 * GB, None, 5 * GB, 300 * MB, 10, False)
    live = Escalation(
        SchedulerSettings(memory="auto"), {"small": PoolLimit(Resources(4000, 64 * GB), 2)}, sizer
    )
    story.ledger.learn("memory", sizer.changed(), story.now)
    save_basis(story.store, live.settings, live.pools)
    [entry] = story.submit(task(request=LADDER))
    expected = live.allocation(entry.request, Progress(), None).memory
    assert 300 <= records(story)[0]["resourceAllocation"]["memoryMiB"] == expected / MB < 1024


def test_tasks_are_listed_once_and_in_order_across_pages(story):
    story.run(trace.PAGE + 1)
    story.submit(*[task("sort")] * trace.PAGE)
    assert [record["task_id"] for record in records(story)] == list(range(1, 2 * trace.PAGE + 2))
    assert len(records(story, names=["sort"])) == len(records(story, batch=2)) == trace.PAGE
    assert [record["task_id"] for record in records(story, names=["900", "3"])] == [3, 900]
    with pytest.raises(InputError, match='no task "typo"'):
        chunks(story.store, names=["typo"])


def test_a_batch_that_is_still_being_written_is_not_listed(story):
    writer = BatchWriter(story.store, Submission([task()]), story.now, Inheritance())
    writer.begin(Origin())
    next(writer.steps())()
    story.store.commit()
    assert records(story) == []


def test_a_paused_reader_does_not_block_a_store_without_a_write_ahead_log(tmp_path):
    story = Story(tmp_path, wal=False)
    story.submit(*[task()] * 3 * trace.PAGE)
    with closing(story.store), closing(Store.read_only(tmp_path)) as reader:
        reading = chunks(reader)
        first = next(reading)
        story.run()
        assert (first + b"".join(reading)).count(b"\n") == 3 * trace.PAGE


@pytest.mark.parametrize("format", ["tsv", "nextflow"])
@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("a\tb\nc\rd", r"a\tb\nc\rd"),
        ("=1+1", "'=1+1"),
        (" @x", "' @x"),
        ('"=1"', '\'"=1"'),
        ("\x1b[2J\u2028", r"\x1b[2J\u2028"),
        ("c:\\temp é", "c:\\\\temp é"),
    ],
)
def test_users_text_stays_one_harmless_cell(story, format, name, cell):
    story.start(*story.submit(task(name, run=name)))
    [row] = rows(story, format)
    assert row["name" if format == "tsv" else "process"] == cell
    assert None not in (*row, *row.values())


def test_the_table_is_readable_or_raw(climbed):
    keys = ("attempts", "memory", "peak_rss", "run_time", "cause")
    assert [rows(climbed)[0][key] for key in keys] == ["2", "20 GB", "7 GB", "1h2m", ""]
    assert [rows(climbed, raw=True)[0][key] for key in keys] == ["2", str(20 * GB), str(7 * GB), "3725", ""]


def test_nextflows_format_has_a_row_an_attempt(climbed):
    failed, last = rows(climbed, "nextflow")
    assert (failed["status"], failed["exit"], failed["peak_rss"], failed["%cpu"]) == (
        "FAILED",
        "137",
        "-",
        "-",
    )
    assert (last["name"], last["realtime"], last["%cpu"]) == ("align (a)", "1h 2m 5s", "200.0%")
    assert last["submit"] == failed["complete"] == "2027-01-15 08:00:09.000"
    assert failed["hash"] != last["hash"]


@pytest.mark.parametrize("raw", [False, True])
def test_nextflows_format_is_read_back_for_replay(climbed, tmp_path, raw):
    path = tmp_path / "trace.txt"
    path.write_bytes(b"".join(chunks(climbed.store, "nextflow", raw)))
    [job] = read_log(path).jobs
    assert (job.kind, job.run_time, job.cpus) == ("align", 3725, 2)
    assert (job.memory, job.peak, job.time) == (20 * GB, 7 * GB, 6 * HOUR)


def test_a_worker_has_its_times_and_cost(story):
    began = story.now
    story.clock.sleep(HOUR / 2)
    story.stop_worker()
    story.add_worker()
    stopped, live = map(json.loads, b"".join(formats.of_workers(story.store, "json", raw=False)).splitlines())
    assert (stopped["requested"], stopped["stopped"], stopped["cost"]) == (began, began + HOUR / 2, 0.5)
    assert (live["worker"], live["stopped"], live["cost"]) == ("small-2", None, None)


def test_a_terminal_gets_aligned_columns_without_the_empty_ones(story):
    story.submit(task("a", run="x" * 200), task("longer"))
    assert list(aligned(chunks(story.store, "tsv"), 60)) == [
        "task_id  name    status   attempts  cpus  command",
        "1        a       waiting  0         1     xxxxxxxxxxxxxxxxx…",
        "2        longer  waiting  0         1     true",
    ]
