"""The real programs under kill -9, on a full disk, and beside a store that cannot be used."""

import errno
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from slotwise import Executor, Task, UnreachableError
from slotwise.model.units import MB
from slotwise.store.database import Store
from slotwise.store.reserve import DiskReserve
from tests.faults.kills import run_with_kills
from tests.project import Project, is_alive, until
from tests.store.damage import DAMAGES, contents
from tests.support import program, wait_until


def test_every_task_succeeds_once_and_alone_however_the_controller_and_agents_are_killed(project):
    program("flock")
    counts = run_with_kills(project, tasks=1000, kills=10)
    assert counts["controllers killed"] and counts["agents killed"]


@pytest.fixture
def disk(project):
    """The state folder on a small file system of its own."""
    project.state.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=24m,mode=700", "tmpfs", project.state]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield project.state
    subprocess.run(["umount", "--lazy", project.state], check=True)


def fill(disk):
    with (disk / "ballast").open("ab", buffering=0) as ballast, pytest.raises(OSError) as full:
        while True:
            ballast.write(bytes(65536))
    assert full.value.errno == errno.ENOSPC


@pytest.mark.parametrize("stop", [None, "terminate", "kill"])
def test_a_full_disk_refuses_new_work_keeps_the_old_and_recovers(project, disk, stop):
    project.configure('[controller]\nperiod = "0.2s"\n[pools.main]\ncpus = 1\n')
    service, client = project.serve(), project.client()
    first = f"echo ran >> runs; echo early; {until('go')}; seq 50000; echo done > ended"
    client.submit([Task(command, workdir=str(project.folder)) for command in (first, "true")])
    wait_until(lambda: "early" in project.slotwise("logs", 1, status=None).stdout, "the first task's output")

    fill(disk)
    refused = project.slotwise("submit", "--", "true", status=UnreachableError.exit_status).stderr
    assert "is full" in refused and "no task was accepted" in refused
    project.write("go", "")
    project.wait_for("ended")
    wait_until(lambda: "disk is full" in client.status()["problem"], "the service to say so")
    if stop:
        getattr(service, stop)()
        service.wait()
        assert "Traceback" not in service.log()
        fill(disk)
        refused = project.slotwise("serve", status=None, timeout=30)
        assert refused.returncode and "No space left" in refused.stderr

    (disk / "ballast").unlink()
    if stop:
        project.serve()
    project.slotwise("wait")
    project.slotwise("submit", "--wait", "--", "true")
    assert [(task["status"], len(task["attempts"])) for task in project.trace()] == [("succeeded", 1)] * 3
    assert (project / "runs").read_text() == "ran\n"
    # What it wrote while the disk was full may have been dropped.
    assert project.slotwise("logs", 1).stdout.startswith("early\n")
    assert project.json("audit")["ok"]


def test_output_that_a_nearly_full_disk_dropped_is_marked(project, disk):
    project.serve()
    client, command = project.client(), f"printf early; {until('go')}; printf 12345; printf 123 >&2; false"
    client.submit(Task(command, workdir=str(project.folder)))
    wait_until(lambda: client.logs(1), "the task's output")
    (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - 8 * 1024**2))
    project.write("go", "")
    waited = project.slotwise("wait", 1, status=1)
    marks = "\n[slotwise: 5 B cut]\n", "\n[slotwise: 3 B cut]\n"
    printed = project.slotwise("logs", 1)
    assert (printed.stdout, printed.stderr) == (f"early{marks[0]}", marks[1])
    assert client.logs(1) == "".join(["early", *marks])
    assert all(mark.strip() in waited.stdout + waited.stderr for mark in marks)


def test_output_that_a_workers_full_disk_dropped_is_marked(project, disk):
    project.environment["TMPDIR"] = str(disk)
    project.write("tasks.txt", f"head -c 30M /dev/zero > {disk}/ballast || head -c 3M /dev/zero\n")
    project.write("slotwise.toml", '[records]\noutput_per_task = "8MB"\n[pools.main]\ncpus = 1\n')
    printed = project.slotwise("run", "tasks.txt", "--print", "--state", "elsewhere").stdout
    assert printed.lstrip("\0").startswith("\n[slotwise: ") and printed.endswith(" MB cut]\n")


COMMANDS = ("serve", "run tasks.txt", "plan", "status", "why 1", "logs 1", "trace", "audit", "report", "wait")


@pytest.fixture(scope="module")
def used_state(tmp_path_factory):
    with closing(Project(tmp_path_factory.mktemp("used"))) as project:
        project.write("tasks.txt", "true\n" * 50)
        project.slotwise("run", "tasks.txt")
        return project.state


def refusals(project, commands):
    project.write("tasks.txt", "true\n")
    before = contents(project.state)
    for command in commands:
        yield project.slotwise(*command.split(), status=2, timeout=30).stderr
    assert contents(project.state) == before


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_store_is_named_by_each_command_and_left_as_it_is(project, used_state, damage):
    shutil.copytree(used_state, project.state)
    DAMAGES[damage](project.state / "state.db")
    # The others are found by the same look at the file's header.
    commands = COMMANDS if damage == "a bad page" else ("run tasks.txt", "status")
    for command, message in zip(commands, refusals(project, commands), strict=True):
        assert f".slotwise{os.sep}state.db is damaged" in message and "--state" in message, command


def test_a_store_from_a_newer_version_is_refused(project, used_state):
    shutil.copytree(used_state, project.state)
    with closing(sqlite3.connect(project.state / "state.db")) as db:
        db.execute("PRAGMA user_version = 999")
    for message in refusals(project, ("serve", "trace")):
        assert "from a newer slotwise" in message


def test_output_leaves_the_reserve_and_cancel_ends_tasks_even_with_none(project, disk):
    project.configure(
        '[controller]\nperiod = "0.2s"\n[records]\noutput_per_task = "100MB"\n[pools.main]\ncpus = 2\n'
    )
    project.serve()
    client, flood = project.client(), "head -c 40000000 /dev/zero; echo $$ > pid{n}; " + until("never")
    first, second = client.submit(Task(flood, each={"n": [1, 2]}, workdir=project.folder)).tasks
    pids = [project.wait_for(name) for name in ("pid1", "pid2")]
    wait_until(lambda: "output is being dropped" in str(client.status()["warnings"]), "the warning")
    assert client.cancel(first) == 1
    assert client.wait(first)["cancelled"] == 1
    fill(disk)
    # The log has some room of its own left, so this may or may not be recorded.
    project.slotwise("cancel", second, status=None)
    wait_until(lambda: not any(map(is_alive, pids)), "both tasks to end")


def test_a_task_waits_for_room_on_its_workers_disk_instead_of_failing(project, disk):
    subprocess.run(["mount", "-o", "remount,nr_inodes=2", disk], check=True)
    (disk / "last").touch()
    run = project.start(
        "run", project.tasks({"command": "echo hi", "stdout": f"{disk}/out"}), "--state", "other"
    )
    wait_until(lambda: "1 running" in run.log() or run.poll() is not None, "the first try")
    (disk / "last").unlink()
    assert run.wait() == 0
    assert (disk / "out").read_text() == "hi\n"


def test_a_large_value_can_be_deleted_on_a_tight_disk_and_leaves_its_room_to_results(project, disk):
    subprocess.run(["mount", "-o", "remount,size=48m", disk], check=True)
    with closing(Store.open(project.state)) as store:
        for value in "x" * 20 * MB, "":
            store.put("large", value)
            store.commit()
        assert DiskReserve(store).admits_output(6 * MB)


def test_calls_go_on_when_their_arguments_and_results_would_fill_the_disk(project, disk):
    project.configure('[controller]\nperiod = "0.2s"\n[pools.main]\ncpus = 2\n')
    subprocess.run(["mount", "-o", "remount,size=48m", disk], check=True)
    project.serve()
    with Executor(state=project.state) as pool:
        assert list(pool.map(len, [os.urandom(5 * MB) for _ in range(12)])) == [5 * MB] * 12
        assert [len(pool.submit(bytes, 6 * MB).result()) for _ in range(8)] == [6 * MB] * 8
        too_large = pool.submit(len, bytes(60 * MB)), pool.submit(bytes, 60 * MB)
        assert all("full" in str(future.exception(60)) for future in too_large)
    assert [task["status"] for task in project.trace(too_large[1].task_id)] == ["failed"]
