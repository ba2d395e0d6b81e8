import csv
import io

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from slotwise.model.errors import InputError
from slotwise.taskfiles.files import read_task_file
from slotwise.taskfiles.sheets import read_sheet
from slotwise.taskfiles.submissions import build_submission

CLEAN = [["sample_id", "reads"], ["007", "a, b.fq"], ["Zoë", ""]]
CELL = st.text("ab1 ,;|\t\"'\né", max_size=6).map(str.strip)


@pytest.fixture
def each(tmp_path):
    def each(text, command="run {sample_id} {reads}"):
        (tmp_path / "s.csv").write_text(text, encoding="utf-8")
        (tmp_path / "t.toml").write_text(f'\n[[task]]\ncommand = "{command}"\neach = "s.csv"')
        return read_task_file(str(tmp_path / "t.toml"), "/data")["tasks"][0]["each"]

    return each


@pytest.mark.parametrize(
    "text",
    [
        'sample_id,reads\n007,"a, b.fq"\nZoë,',
        "sample_id;reads\n007;a, b.fq\nZoë;\n",
        "sample_id\treads\n007\ta, b.fq\nZoë\t\n",
        "sample_id | reads\n007 | a, b.fq\nZoë |\n",
        "sep=;\nsample_id;reads\n007;a, b.fq\nZoë;\n",
        'Run 12, March\n\nSample ID,READS\n007,"a, b.fq"\n,\n\nZoë,\n,\n',
        '# sample_id , reads\n 007 , "a, b.fq" \nZoë , \n',
        ',sample_id,reads,,\n0,007,"a, b.fq",,\n1,Zoë,,,\n',
    ],
)
def test_a_sheet_reads_the_same_however_it_was_exported(each, text):
    assert each(text) == CLEAN


def test_a_sheet_of_one_column_is_not_split(each):
    assert each("reads\na;b\nc;d\n") == [["reads"], ["a;b"], ["c;d"]]


def test_a_title_is_skipped_even_if_no_placeholder_names_the_header(each):
    assert each("Samples;\na;b\n1;2\n", command="true") == [["a", "b"], ["1", "2"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("sample_id,reads\n,(path)\n1,a\n", "looks like units"),
        ("sample_id,reads,n\n1,a,2\nTotal,,2\n", "looks like sums"),
        ("sample_id,reads\n", "a header but no rows"),
        ("sample_id,reads,reads\n1,2,3", 'line 1: two columns are named "reads"'),
        ("sample_id,reads\n1,2\n\n3\n", "line 4: the header has 2 columns and this row 1"),
        ("sample_id,reads\n1,a,b.fq\n", "line 2: the header has 2 columns and this row 3"),
        ('sample_id,reads\n1,"a.fq\n2,b.fq\n', "line 2: .*check its quotes"),
        ("sample_id,reads\n1," + "x" * 200_000, "line 2: this row cannot be read"),
    ],
    ids=lambda value: value[:30],
)
def test_a_sheet_that_could_be_misread_is_refused(each, text, message):
    with pytest.raises(InputError, match=rf"t\.toml, line 2: each: .*s\.csv.*{message}"):
        each(text)


def test_a_sheet_without_its_header_is_refused_with_what_was_taken_for_one(each, tmp_path):
    each("S1,a.fq\nS2,b.fq\n")
    with pytest.raises(InputError, match=r"line 2: command: {sample_id} .*S1, a\.fq"):
        build_submission(read_task_file(str(tmp_path / "t.toml"), "/data"))


def test_literal_braces_do_not_respell_a_column(each):
    assert each("Reads\na\n", command="echo {{reads}}") == [["Reads"], ["a"]]


def test_a_sheet_is_found_beside_the_task_file_and_then_in_the_working_folder(tmp_path):
    (tmp_path / "flow").mkdir()
    tasks = tmp_path / "flow/t.jsonl"
    tasks.write_text('{"command": "echo {n}", "each": "s.csv"}')
    with pytest.raises(InputError, match=r'no sheet "s\.csv" in .*flow or '):
        read_task_file(str(tasks), str(tmp_path))
    for folder in (tmp_path, tmp_path / "flow"):
        (folder / "s.csv").write_text(f"n\n{folder.name}")
        assert read_task_file(str(tasks), str(tmp_path))["tasks"][0]["each"] == [["n"], [folder.name]]


@given(st.lists(st.lists(CELL, min_size=2, max_size=2).filter(any), min_size=1), st.sampled_from(",;\t|"))
@example([['a" ,b', "c"]], ",")
def test_whatever_a_csv_writer_wrote_is_read_back(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([["x", "y"], *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_text(text.getvalue(), encoding="utf-8")
    assert read_sheet(path, ["x"]) == [["x", "y"], *rows]


SECTIONS = (
    "[Header],,\nVersion,2,\n,,\n[Data],,\nLane,Sample_ID,index\n1,S1,AC\n1,S2,TG\n"
    "[Cloud]\nSample_ID,Site\nS1,x\n"
)


@pytest.mark.parametrize(
    ("text", "column", "values", "skipped"),
    [
        (SECTIONS, "Sample_ID", ["S1", "S2"], ["lines 1 to 4", "lines 8 to 10"]),
        (SECTIONS, "Site", ["x"], ["lines 1 to 8"]),
        ("sample-id\tsite\n#q2:types\tcategorical\nS1\tnorth\n", "sample_id", ["S1"], ["line 2"]),
        ("sample,note\nS1,x\nsample,ref\nS3,z\n", "sample", ["S1", "sample", "S3"], []),
        ("sample,note\nS1,x\n\nsample,note\nS2,y\n", "sample", ["S1", "S2"], ["line 4"]),
        ("Sample\n\nsample,note\nS1,x\n# S2 failed\n", "sample", ["S1"], ["line 1", "line 5"]),
    ],
)
def test_only_samples_run_and_each_other_line_is_reported(each, recwarn, text, column, values, skipped):
    header, *rows = each(text, command=f"run {{{column}}}")
    assert [row[header.index(column)] for row in rows] == values
    assert [str(warning.message).split(", ")[1].partition(":")[0] for warning in recwarn] == skipped


@pytest.mark.parametrize(
    ("text", "command", "message"),
    [
        ("sample,note\nS1,x\nsample,ref\nS3,z\n", "run {sample} {ref}", "line 1: both this and line 3"),
        (SECTIONS, "run {reads}", "line 1: no section has a column"),
    ],
)
def test_a_sheet_with_no_clear_header_is_refused(each, text, command, message):
    with pytest.raises(InputError, match=message):
        each(text, command)
