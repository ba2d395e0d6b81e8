"""Finding the tasks that failed, and running them again."""

import os
import pty
import subprocess
import termios
from contextlib import suppress

import httpx
import pytest
from rich.cells import cell_len

from slotwise import InputError, Task
from slotwise.model.ownership import Owner
from tests.project import SLOTWISE, eat, until
from tests.support import wait_until

CONFIGURATION = """
[controller]
period = "0.2s"
[records]
output_per_task = "2KB"
[pools.main]
cpus = 2
memory = "1GB"
[pools.a-pool-with-the-longest-name-that-may-be]
cpus = 1
max_workers = 0
"""
SAMPLES = [f"S{number:03}" for number in range(40)]
BAD = ["S027", "S031", "S038"]


def pipeline(project, name):
    """`name` fails for the samples that have a file `bad-SAMPLE`."""
    for sample in BAD:
        (project / f"bad-{sample}").touch()
    each = {"sample": SAMPLES}
    return project.tasks(
        {"name": f"{name}-merge", "command": f"echo merged >> {name}.txt", "after": f"{name}-sort"},
        {"name": name, "command": "[ ! -e bad-{sample} ] || exit 3", "each": each},
        {"name": f"{name}-sort", "command": "true", "each": each, "after_each": name},
    )


def on_terminal(project, columns, *arguments):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (50, columns))
    environment = {key: value for key, value in project.environment.items() if key != "COLUMNS"}
    options = {"cwd": project.folder, "env": environment | {"TERM": "xterm"}, "stdin": subprocess.DEVNULL}
    with subprocess.Popen([SLOTWISE, *arguments], stdout=theirs, stderr=theirs, **options):
        os.close(theirs)
        printed = b""
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                printed += chunk
    os.close(ours)
    return printed.decode().splitlines()


def test_failures_are_listed_explained_and_retried_one_after_another(served):
    batch = served.json("submit", "--wait", pipeline(served, "align"), status=1)["batch"]
    failed = served.trace("--status", "failed", "--batch", batch)
    assert [task["each"]["sample"] for task in failed] == BAD
    assert len(served.trace("--status", "Failed", "--status", "skipped", "--batch", batch)) == 7
    assert "one of succeeded" in served.slotwise("trace", "--status", "broken", status=2).stderr
    why = served.slotwise("why", "align").stdout.splitlines()
    assert (why[0], why[2]) == ("3 failed: exited with status 3", "37 succeeded")
    assert all(f"(align:{sample})" in why[1] for sample in BAD)
    skipped = served.slotwise("why", "align-sort").stdout
    assert skipped.startswith('3 skipped: it comes after a task of "align", which failed')
    kinds = {kind["name"]: kind["tasks"] for kind in served.json("status")["kinds"]}
    assert (kinds["align"]["failed"], kinds["align-sort"]["skipped"]) == (3, 3)

    assert "Retry that one too" in served.slotwise("retry", "align-merge", status=2).stderr
    (served / "bad-S027").unlink()
    assert "2 succeeded" in served.slotwise("retry", "align:S027", "--wait").stderr
    # The merge needs the other two as well, and now says so.
    assert f"after task {failed[1]['task_id']} " in served.slotwise("why", "align-merge").stdout

    (served / "bad-S031").unlink()
    again = served.json("retry", "--batch", batch, "--wait", status=1)
    assert [again["tasks"][status] for status in ("succeeded", "failed", "skipped")] == [2, 1, 2]
    assert not (served / "align.txt").exists()
    (served / "bad-S038").unlink()
    assert served.client().retry("align") == 3
    served.slotwise("wait", "--batch", batch)
    assert (served / "align.txt").read_text() == "merged\n"
    [last] = served.trace("align:S038")
    assert (last["task_id"], last["revision"]) == (failed[2]["task_id"], 3)
    assert [attempt["exit"] for attempt in last["attempts"]] == [3, 3, 0]
    assert served.client().retry("align") == 0
    assert served.json("audit")["violations"] == []


def test_new_sizes_go_to_the_failed_task_and_leave_its_history_as_it_was(served):
    client = served.client()
    tasks = [
        Task(eat(80, 0.5), name="big", memory="40MB"),
        Task("true", name="next", memory="30MB", after=["big"]),
    ]
    assert client.wait(batch=client.submit(tasks))["failed"] == 1
    assert "largest pool" in served.slotwise("retry", "big", "--memory", "2GB", status=2).stderr
    assert "no unit" in served.slotwise("retry", "big", "--memory", "200", status=2).stderr
    served.slotwise("retry", "big", "--memory", "200MB", "--time", "1m", "--wait")
    big, after = served.trace("big", "next")
    sizes = [
        (each["requested"]["memory"] >> 20, each["memory"] >> 20, each["time"]) for each in big["attempts"]
    ]
    assert sizes == [(40, 40, None), (200, 200, 60)]
    assert after["attempts"][0]["memory"] >> 20 == 30


def test_a_cancelled_task_is_retried_while_what_it_awaits_still_runs(served):
    client, here = served.client(), str(served.folder)
    batch = client.submit(
        [
            Task(until("go"), name="slow", workdir=here),
            Task("[ -e go ]", name="late", after=["slow"], workdir=here),
        ]
    )
    client.cancel("late")
    assert client.retry("late") == 1
    [waits] = [group for group in client.status()["waiting"] if group["wait"] == "dependency"]
    assert (waits["name"], waits["count"]) == ("late", 1)
    assert waits["reason"].endswith('"slow"')
    repeated = served.start("retry", "late", "--wait")
    wait_until(lambda: "0/1 done" in repeated.log(), "a repeated retry to wait")
    (served / "go").touch()
    assert repeated.wait() == 0
    assert client.wait(batch=batch)["succeeded"] == 2


def test_a_retried_supervisor_finds_its_failed_children_running_again(served):
    command = f"{SLOTWISE} submit --wait -- test -e mended"
    served.slotwise(
        "submit", "--wait", served.tasks({"name": "boss", "command": command, "supervisor": True}), status=1
    )
    (served / "mended").touch()
    assert "2 succeeded" in served.slotwise("retry", "boss", "--wait").stderr


def test_following_goes_on_past_the_head_and_either_stream_is_had_alone(served):
    client = served.client()
    command = f"seq 2000; echo oops >&2; echo middle; {until('seen')}; seq 100; echo end"
    client.submit(Task(command, name="long", workdir=str(served.folder)))
    follower = served.start("logs", "long", "--follow")
    wait_until(lambda: "middle" in follower.log(), "output from past the head")
    (served / "seen").touch()
    assert follower.wait() == 0
    id = served.trace("long")[0]["task_id"]
    whole = subprocess.check_output("seq 2000; echo middle; seq 100; echo end", shell=True, text=True)
    assert client.logs(id, stream="stdout") == f"{whole[:1024]}\n[slotwise: 7 KB cut]\n{whole[-1024:]}"
    assert client.logs(id, stream="stderr") == "oops\n"
    with pytest.raises(InputError, match="stdout"):
        client.logs(id, stream="both")


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_every_table_fits_the_terminal(served, columns):
    names = [f"{'整列' * 20}-{columns}-{end}" for end in "ab"]
    client = served.client()
    client.wait(batch=client.submit([Task(f"exit 3 # {'x' * 200}", name=name) for name in names]))
    lines = on_terminal(served, columns, "trace", "--status", "failed")
    assert all(any(f"{columns}-{end}" in line and "failed" in line for line in lines) for end in "ab")
    lines += on_terminal(served, columns, "trace", "--workers")
    for command, first, last in (("status", "pool", ""), ("status", "kind", ""), ("audit", "entity", "")):
        printed = on_terminal(served, columns, command)
        start = next(at for at, line in enumerate(printed) if line.startswith(first))
        lines += printed[start : [*printed, ""].index(last, start)]
    assert max(map(cell_len, lines)) <= columns


def test_a_run_names_a_failure_at_once_and_shows_each_kind_and_the_time_left(project):
    file = project.tasks(
        {"name": "quick", "command": "[ {n} != 2 ]", "each": {"n": [1, 2]}},
        {"name": "slow", "command": f"[ {{n}} = 1 ] || {until('go')}", "each": {"n": [1, 2]}},
    )
    run = project.start("run", file, "-j", "2")
    wait_until(lambda: "task 2 (quick:2) failed: exited with status 1" in run.log(), "the failure")
    wait_until(lambda: "(quick " in run.log(), "the kinds")
    wait_until(lambda: project.client().status()["tasks"]["succeeded"] == 2)
    assert "left" in next(line for line in project.slotwise("status").stdout.splitlines() if "Tasks:" in line)
    (project / "go").touch()
    assert run.wait() == 1
    assert f"run {project / file} --resume" in project.slotwise("retry", "quick", status=3).stderr


def test_a_resumed_run_repeats_what_went_ahead_without_a_task_that_was_retried_since(project):
    file = project.tasks(
        {"name": "part", "command": "[ -e mended ]"},
        {"name": "sum", "command": "echo ran >> sum.txt", "after": "part", "allow_failed": True},
    )
    project.slotwise("run", file, status=1)
    (project / "mended").touch()
    service = project.serve()
    assert "`allow_failed`" in project.slotwise("retry", "part", "--wait").stderr
    service.terminate()
    service.wait()
    project.slotwise("run", file, "--resume")
    assert (project / "sum.txt").read_text() == "ran\nran\n"


def test_a_repeated_retry_gets_the_first_ones_answer_and_runs_nothing_again(served):
    served.slotwise("submit", served.tasks({"name": "again", "command": "false"}), "--wait", status=1)
    owner, token = Owner.read(served.state), (served.state / "token").read_text().strip()
    id = served.trace("again")[0]["task_id"]

    def retry(key):
        headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": key}
        answer = httpx.post(
            f"{owner.local_url}/v1/retry", json={"tasks": ["again"]}, headers=headers, trust_env=False
        )
        served.slotwise("wait", "again", status=1)
        return answer.json(), len(served.trace("again")[0]["attempts"])

    first, again, another = retry("one"), retry("one"), retry("two")
    assert first == again
    assert (first[0]["ids"], first[1], another[1]) == ([id], 2, 3)
