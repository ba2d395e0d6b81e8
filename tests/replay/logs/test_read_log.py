import gzip
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slotwise.model.errors import InputError
from slotwise.model.units import MB
from slotwise.replay.logs import lines, read_log
from tests.replay.logs.samples import ALL, NEXTFLOW, SPARK, SWF
from tests.support import shared

SAVED = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzipped utf-16": lambda text: gzip.compress(text.encode("utf-16-be")),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: text.replace("\n", "\n \n"),
    "title": lambda text: f"Our cluster in März\n\n{text}".encode("cp1252"),
    "pasted": lambda text: f"```\n{text}\n```\n",
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("format", ALL)
def test_a_log_reads_the_same_however_it_was_saved(read, format, saved):
    assert read(SAVED[saved](ALL[format])) == read(ALL[format])


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_lines_keep_their_numbers_across_the_blocks_of_a_long_file(tmp_path, ending):
    (tmp_path / "log").write_bytes("".join(f"é{n}{ending}" for n in range(1, 100_001)).encode())
    assert list(lines.read_lines(tmp_path / "log")) == [(n, f"é{n}") for n in range(1, 100_001)]


def test_names_in_different_encodings_may_meet_in_one_log(read):
    data = NEXTFLOW.encode().replace(b"align (b)", "é".encode()).replace(b"index", "ü".encode("cp1252"))
    assert [job.kind for job in read(data).jobs] == ["ü", "é"]


def test_nothing_past_the_limit_is_read(read):
    bomb = gzip.compress(SWF.encode()) + gzip.compress(b"\n" * MB) * 1000
    assert len(read(bomb, limit=1).jobs) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(lambda: "", "the file is empty", id="empty"),
        pytest.param(lambda: "Dear diary,\ntoday", "not a log that slotwise knows", id="prose"),
        pytest.param(lambda: gzip.compress(SWF.encode())[:-12], "damaged or cut short", id="cut gzip"),
        pytest.param(lambda: b"\x28\xb5\x2f\xfd\0\0abc", "zstd file is damaged", id="zstd"),
        pytest.param(lambda: gzip.compress(b"a" * MB) * 5000, "200 times its size", id="bomb"),
        pytest.param(lambda: b"a" * (65 * MB), "line longer than the limit of 64 MB", id="endless line"),
        pytest.param(lambda: '{"a":' * 100_000, "nested too deeply", id="deep document"),
        pytest.param(
            lambda: SPARK.replace('"App Name"', '"a":' + "[" * 100_000),
            "line 3: it is nested",
            id="deep event",
        ),
    ],
)
def test_what_is_not_a_log_is_refused_with_the_file_and_the_cause(read, content, message):
    with pytest.raises(InputError, match=f"/log: .*{message}"):
        read(content())


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_log(tmp_path / "absent")
    with pytest.raises(InputError, match="no Spark application to replay"):
        read_log(tmp_path)


DAMAGE = st.sampled_from(["", "-", "-1", "0", "1e999", "9" * 30, "nan", '"', "\n", ",", "|", ".", ":", "n"])


@settings(max_examples=500)
@given(st.sampled_from(list(ALL.values())), st.randoms(), st.lists(DAMAGE | st.text(max_size=3), max_size=4))
def test_a_damaged_log_gives_sound_jobs_or_an_input_error(read, text, chance, damage):
    for piece in damage:
        place = chance.randrange(len(text))
        text = text[:place] + piece + text[place + chance.randrange(6) :]
    try:
        log = read(text)
    except InputError:
        return
    if log.spark:
        assert all(app.since <= app.until and app.slots > 0 for app in log.spark.applications)
        return
    jobs = log.jobs
    assert jobs[0].arrival == 0
    assert [job.arrival for job in jobs] == sorted(job.arrival for job in jobs)
    for index, job in enumerate(jobs):
        assert job.kind
        assert 0 < job.run_time < math.inf
        assert 0 < job.cpus < math.inf
        assert all(amount is None or amount > 0 for amount in (job.memory, job.time, job.peak))
        assert all(parent < index for parent in job.parents)


@pytest.mark.parametrize(
    ("name", "jobs", "left_out", "kinds", "edges"),
    [
        ("nextflow/cws-atacseq.csv.gz", 496, 0, 39, 0),
        ("nextflow/sizey-eager.csv.gz", 1576, 0, 19, 0),
        ("nextflow/sizey-mag.csv.gz", 6242, 0, 38, 0),
        ("nextflow/sizey-rnaseq.csv.gz", 1308, 0, 54, 0),
        ("nextflow/tesseract-gemmaker.tsv.gz", 5394, 0, 12, 0),
        ("nextflow/shapes/co2footprint-raw.tsv", 2, 0, 1, 0),
        ("nextflow/shapes/cws-ampliseq.csv", 143, 1, 54, 0),
        ("nextflow/shapes/openproblems-2021.txt", 209, 8, 11, 0),
        ("nextflow/shapes/tesseract-kinc-extract.tsv", 96, 5, 1, 0),
        ("wfformat/epigenomics-chameleon-hep-3seq-50k-001.json.gz", 445, 0, 8, 550),
        ("wfformat/montage-chameleon-2mass-015d-001.json.gz", 310, 0, 8, 798),
        ("wfformat/taxprofiler-dirt02-001.json.gz", 127, 0, 41, 246),
        ("sacct/slurm2sql-steps.psv", 2, 0, 1, 0),
        ("sacct/xdmod-phillips.psv.gz", 4024, 261, 4, 0),
    ],
)
def test_every_row_of_a_real_log_is_a_job_or_is_counted(name, jobs, left_out, kinds, edges):
    log = read_log(shared(f"traces/{name}"))
    assert (len(log.jobs), sum(log.left_out.values())) == (jobs, left_out)
    assert len({job.kind for job in log.jobs}) == kinds
    assert sum(len(job.parents) for job in log.jobs) == edges


def test_a_real_trace_without_times_is_told_what_it_lacks():
    with pytest.raises(InputError, match="no `submit` column"):
        read_log(shared("traces/nextflow/shapes/sarek-custom-fields.txt"))
