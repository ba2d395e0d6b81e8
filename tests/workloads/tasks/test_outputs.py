"""What a submission's files decide before anything runs: refusals, and the order of tasks."""

import os

import pytest

from slotwise.model.errors import InputError
from slotwise.model.scripts import scripts_of
from slotwise.model.stamps import stamp
from slotwise.model.tasks import Command
from slotwise.taskfiles.submissions import build_submission
from slotwise.workloads.tasks import check_outputs


@pytest.fixture
def check(tmp_path):
    home = tmp_path / "home"
    (home / "data").mkdir(parents=True)
    (home / "alias").symlink_to("data")
    (home / "shortcut").symlink_to("data/x")
    (home / "second-hop").symlink_to("shortcut")

    def check(*tasks):
        submission = build_submission(
            {"workdir": str(home), "tasks": [{"command": "true"} | t for t in tasks]}
        )
        check_outputs(submission, str(home / "state/folder"))
        return [path.removeprefix(f"{home}/") for task in submission.tasks for path in task.command.outputs]

    return check


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([{"outputs": "x"}, {"outputs": "./x"}], "writes it too"),
        ([{"outputs": "{smaple}.txt", "each": {"sample": ["a", "b"]}}], "smaple"),
        ([{"outputs": "data/x"}, {"outputs": "alias/x"}], "writes it too"),
        ([{"outputs": "out/x"}, {"outputs": "out/"}], "as part of .*out"),
        ([{"outputs": "logs/"}, {"stderr": "logs/a"}], "as part of .*logs"),
        ([{"outputs": "x", "inputs": "x"}], "overlaps its input"),
        ([{"outputs": "all.txt", "inputs": "*.txt"}], "overlaps its input"),
        ([{"outputs": "data/x", "inputs": "shortcut"}], "overlaps its input"),
        ([{"outputs": "data/", "inputs": "alias/*.fq"}], "overlaps its input"),
        ([{"outputs": "alias", "inputs": "alias/x"}], "overlaps its input"),
        ([{"stdout": "res/{n}.txt", "each": {"n": [1], "seed": [1, 2]}}], "writes it too"),
        ([{"stdout": "log"}, {"stderr": "log"}], "writes it too"),
        ([{"stdout": "x", "inputs": "x"}], "overlaps its input"),
        ([{"stderr": "data/x", "inputs": "second-hop"}], "overlaps its input"),
        ([{"outputs": "shortcut", "inputs": "second-hop"}], "overlaps its input"),
        ([{"outputs": "data/deep/x", "inputs": "alias/"}], "overlaps its input"),
        ([{"outputs": "data/deep/x.fq", "inputs": "**/*.fq"}], "overlaps its input"),
        ([{"outputs": "r_2.fq", "inputs": "r_{1,2}.fq"}], "overlaps its input"),
        ([{"outputs": "a", "inputs": "b"}, {"outputs": "b", "inputs": "a"}], "cycle"),
        ([{"stdout": "state/folder/token"}], "is in the state folder"),
        ([{"outputs": "."}], "working folder"),
        ([{"outputs": "/"}], "working folder"),
        ([{"outputs": "data/../"}], "working folder"),
        ([{"outputs": "../home/"}], "the working folder"),
        ([{"outputs": "../../home/", "workdir": "data"}], "the working folder"),
        ([{"outputs": "state/"}], "contains the state folder"),
        ([{"outputs": "state/folder/token"}], "is in the state folder"),
        *(
            ([{"outputs": "out/{v}/", "each": {"v": [value]}}], "has an empty, `.` or `..` part")
            for value in ("", ".", "..", "a/../..", "a//b", "a/", "/a")
        ),
        ([{"outputs": "{v}/x", "each": {"v": [""]}}], "has an empty"),
        ([{"outputs": "out/{v}.", "each": {"v": ["."]}}], "has an empty"),
        ([{"outputs": "x/", "workdir": "work/{v}", "each": {"v": [".."]}}], "has an empty"),
    ],
)
def test_an_output_that_would_cost_something_else_is_refused(check, tasks, message):
    with pytest.raises(InputError, match=message):
        check(*tasks)


def test_ordinary_outputs_pass(check):
    assert check(
        {"outputs": ["out/{v}.txt", "{v}/"], "each": {"v": ["a", "a.b", "x/y", "~"]}, "stdout": "/dev/null"},
        {"outputs": ["report/", "report/log"], "stdout": "report/log", "inputs": ["*/counts", "out/*.txt"]},
        {"outputs": "{v}", "each": {"v": ["/scratch/z"]}, "stderr": "/dev/null"},
    )[6:] == ["out/~.txt", "~/", "report/", "report/log", "/scratch/z"]


def test_devices_and_named_pipes_may_be_shared(check, tmp_path):
    os.mkfifo(tmp_path / "home/pipe")
    (tmp_path / "home/quiet").symlink_to("/dev/null")
    assert check(*[{"stdout": name, "stderr": "/dev/stdout"} for name in ("pipe", "quiet") * 2]) == []


@pytest.mark.parametrize(
    ("writer", "reader", "waits"),
    [
        ({"outputs": "a/x"}, {"inputs": "a/x"}, True),
        ({"stdout": "a/x"}, {"inputs": "./a//x"}, True),
        ({"outputs": "a/"}, {"inputs": "a/deep/x"}, True),
        ({"outputs": "a/deep/x"}, {"inputs": "a/"}, True),
        ({"outputs": "a/S1.bam"}, {"inputs": "a/*.bam"}, True),
        ({"outputs": "a/S1/"}, {"inputs": "a/*/counts"}, True),
        ({"outputs": "a/b/c.bam"}, {"inputs": "**/*.bam"}, True),
        ({"outputs": "a/x"}, {"inputs": "link/x"}, True),
        ({"outputs": "a"}, {"inputs": "li*"}, True),
        ({"outputs": "fit.sh"}, {"command": "bash fit.sh"}, True),
        ({"outputs": "a/S1.bai"}, {"inputs": "a/*.bam"}, False),
        ({"outputs": "a/S1.txt"}, {"inputs": "a/*/counts"}, False),
        ({"outputs": "a/xy"}, {"inputs": "a/x"}, False),
    ],
)
def test_a_task_comes_after_those_that_write_what_it_reads(tmp_path, writer, reader, waits):
    (tmp_path / "link").symlink_to("a")
    tasks = [{"command": "true"} | each for each in (reader, writer)]
    first, second = build_submission({"workdir": str(tmp_path), "tasks": tasks}).tasks
    assert (first.awaits, second.member_of, second.awaits) == (((0,), (0,), ()) if waits else ((), (), ()))


@pytest.mark.parametrize(
    ("command", "scripts"),
    [
        ("bash fit.sh data.csv > out.sh", ["fit.sh"]),
        ("bash -e fit.sh; bash -o pipefail other", ["fit.sh", "other"]),
        (
            "N=3 timeout 5m ./fit -i data/x | python3.11 -u 'my plot.py' in.csv",
            ["fit", "my plot.py", "plot.py"],
        ),
        ("source env.sh\ncd sub && conda run -n r Rscript a.R", ["env.sh", "a.R", "sub/a.R"]),
        ("awk -f sum.awk x; python -m pkg.fit; java -Xmx1g -jar t.jar", ["sum.awk", "pkg/fit.py", "t.jar"]),
        (["/usr/bin/env", "perl", "x.pl"], ["x.pl"]),
        ("python -c 'print(1)'; perl -ne print x.txt; cat x.txt; /bin/true # ./no", []),
        ('S=a.sh; echo "$(bash b.sh)"; perl -I . c.pl; uv run d.py', ["a.sh", "b.sh", "c.pl", "d.py"]),
        ("srun -p short ./fit ./data.csv; flock lk ./other", ["fit", "other"]),
        ("cc -o a a.c && ./a", []),
    ],
)
def test_the_files_that_a_command_runs_are_found(command, scripts):
    run = command if isinstance(command, str) else tuple(command)
    assert scripts_of(Command(run, "/p")) == tuple(f"/p/{name}" for name in scripts)


def test_rows_whose_wildcards_could_enter_each_others_folders_do_not_wait(tmp_path):
    task = {"command": "true", "inputs": "**/{s}.fq", "outputs": "res/{s}/", "each": {"s": ["a", "b"]}}
    assert [each.awaits for each in build_submission({"workdir": str(tmp_path), "tasks": [task]}).tasks] == [
        (),
        (),
    ]


def test_a_pattern_ends_in_circles_of_links(tmp_path):
    for folder, peer in "ab", "ba":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "peer").symlink_to(f"../{peer}")
        (tmp_path / folder / "up").symlink_to("..")
    (tmp_path / "b/x.txt").touch()
    assert stamp(f"{tmp_path}/a/**/*.txt").files > 0
