"""What a real agent does with real commands. One agent serves most of these."""

import os
import shlex
import sys
import sysconfig
import tempfile
from pathlib import Path

import psutil
import pytest

from slotwise.model.tasks import Cause
from slotwise.model.units import MB
from tests.agent.scripted import Controller, gone
from tests.support import program, wait_until

SECRETS = {"SLOTWISE_AGENT_TOKEN": "secret", "SLOTWISE_TOKEN": "secret", "YT_SECURE_VAULT_x": "secret"}
DAEMON = """
import os, time
if not os.fork():
    os.setsid()
    if not os.fork():
        print(os.getpid(), flush=True)
        os.closerange(0, 100)
        os.execve("/bin/sleep", ["sleep", "300"], {})
    os._exit(0)
os.wait()
"""


def python(code):
    return shlex.join([sys.executable, "-S", "-c", code])


def hold(megabytes, seconds):
    return python(f"import time; x = b'x' * ({megabytes} << 20); time.sleep({seconds})")


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    controller = Controller(tmp_path_factory.mktemp("work"), output_limit=4 * MB)
    env = SECRETS | {"SLOTWISE_JOB_ID": "j1", "CUDA_VISIBLE_DEVICES": "3,5,7"}
    controller.connect_agent(env=env, memory=4096 * MB)
    yield controller
    controller.close()


def environment(controller, **options):
    return dict(line.partition("=")[::2] for line in controller.printed("env", **options).splitlines())


def test_a_command_runs_in_its_folder_with_no_input_and_two_streams(controller):
    result = controller.run("pwd; cat; echo bad >&2; exit 3")
    assert (result.exit_status, result.cause) == (3, None)
    assert (controller.output(result.key), controller.output(result.key, 2)) == (
        f"{controller.folder}\n",
        "bad\n",
    )


def test_a_task_is_told_its_size_and_none_of_the_agents_secrets(controller):
    seen = environment(controller, cpus=0.5, memory=256 * MB, env={"MINE": "é"})
    assert [seen[f"SLOTWISE_{name}"] for name in ("CPUS", "MEMORY_MB", "ATTEMPT", "JOB_ID", "TASK_ID")] == (
        ["0.5", "256", "2", "j1", str(100 + controller.issued)]
    )
    assert (seen["MINE"], seen["PWD"], seen["CUDA_VISIBLE_DEVICES"]) == ("é", str(controller.folder), "")
    assert not seen.keys() & SECRETS.keys()
    assert "SLOTWISE_MEMORY_MB" not in environment(controller)


def test_a_supervisor_can_find_the_service(controller):
    seen = environment(controller, token="its-own")
    assert (seen["SLOTWISE_URL"], seen["SLOTWISE_TOKEN"]) == (controller.url, "its-own")
    assert seen["PATH"].endswith(sysconfig.get_path("scripts"))


def test_tasks_that_run_together_get_different_gpus(controller):
    keys = [controller.assign("echo $CUDA_VISIBLE_DEVICES; sleep 300", gpus=count) for count in (2, 1)]
    wait_until(lambda: all(map(controller.output, keys)))
    controller.order(cancel=tuple(keys))
    assert [controller.result(key).cause for key in keys] == [Cause.CANCELLED] * 2
    assert sorted(",".join(controller.output(key).strip() for key in keys).split(",")) == ["3", "5", "7"]


def test_a_plain_command_means_what_it_would_in_a_shell(controller, tmp_path):
    program("bash")
    (tmp_path / "bare").write_text("echo no first line\n")
    (tmp_path / "bare").chmod(0o755)
    (tmp_path / "functions").write_text("ls() { echo mine; }\n")
    assert controller.printed("bare", env={"PATH": f"{tmp_path}:{os.defpath}"}) == "no first line\n"
    assert controller.printed("A=b printenv A") == "b\n"
    assert controller.printed("ls", env={"BASH_ENV": f"{tmp_path}/functions"}) == "mine\n"
    assert controller.printed("ls", env={"BASH_FUNC_ls%%": "() { echo mine; }"}) == "mine\n"
    assert controller.run("exit 9").exit_status == 9


def test_a_line_too_long_for_the_kernel_still_runs(controller):
    assert controller.printed(f"x={'a' * 3_000_000}; echo ${{#x}}") == "3000000\n"


@pytest.mark.parametrize(
    ("command", "status", "reason"),
    [
        ({"run": "no-such-program x"}, 127, "no-such-program: command not found"),
        ({"run": ("/etc/passwd",)}, 126, "/etc/passwd: Permission denied"),
        ({"run": "ls", "workdir": "/no/such"}, 127, 'cannot enter the folder "/no/such"'),
        ({"run": "ls", "stdout": "/"}, 126, 'cannot write to "/"'),
        ({"run": "echo \0"}, 126, "null byte"),
        ({"run": "ls", "env": {"A=B": ""}}, 126, "environment variable name"),
        ({"run": ()}, 126, "empty"),
    ],
)
def test_a_command_that_cannot_start_says_why(controller, command, status, reason):
    result = controller.run(**command)
    assert (result.exit_status, result.peak_memory, result.cpu_time) == (status, None, None)
    assert reason in result.evidence
    assert reason in controller.output(result.key, 2)
    assert result.key in controller.starts


def test_output_can_go_to_one_file_in_a_new_folder_uncapped(controller):
    assert (
        controller.printed("head -c 5000000 /dev/zero; echo b >&2", stdout="a/b/log", stderr="./a/b/log")
        == ""
    )
    assert (controller.folder / "a/b/log").read_bytes() == bytes(5_000_000) + b"b\n"


def test_the_head_and_the_tail_of_long_output_come_whole(controller):
    whole = "".join(f"{number}\n" for number in range(100_000, 999_999))
    printed = controller.printed("seq 100000 999998")
    assert (printed[: 2 * MB], printed[-2 * MB :]) == (whole[: 2 * MB], whole[-2 * MB :])


def test_a_task_over_its_memory_is_killed_even_if_the_shell_would_hide_it(controller):
    result = controller.run(f"{hold(120, 0.2)} || true", memory=50 * MB)
    assert (result.exit_status, result.cause) == (137, Cause.MEMORY)
    assert result.peak_memory > 50 * MB
    assert "over its limit of 50 MB" in result.evidence


def test_the_memory_of_a_whole_tree_adds_up_its_daemons_included(controller):
    result = controller.run(f"({hold(40, 300)} &); {hold(40, 300)}", memory=70 * MB)
    assert result.cause is Cause.MEMORY


def test_pages_shared_between_forked_children_count_once(controller):
    code = "import os, time; x = b'x' * (60 << 20); os.fork(); os.fork(); time.sleep(0.4)"
    result = controller.run(python(code), memory=120 * MB)
    assert result.exit_status == 0
    assert 60 * MB < result.peak_memory < 100 * MB


def mapping(path, access, touch, then="time.sleep(0.3)"):
    """Maps a file of 200 MB as `m`, and runs `touch` at the offset `at` of each page."""
    with path.open("wb") as file:
        file.truncate(200 * MB)
    return python(
        f"import mmap, os, time; file = open({str(path)!r}, 'r+b')\n"
        f"m = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_{access})\n"
        f"for at in range(0, len(m), 4096): {touch}\n{then}"
    )


@pytest.fixture
def on_disk():
    """/tmp may be in memory."""
    with tempfile.NamedTemporaryFile(dir="/var/tmp") as file:
        yield Path(file.name)


@pytest.mark.parametrize(
    ("then", "least", "most"),
    [
        ("", 0, 30),
        ("time.sleep(0.3)", 1, 30),
        ("x = b'x' * (50 << 20); os.fork(); m[::4096]; time.sleep(0.3)", 50, 80),
    ],
)
def test_a_mapped_file_counts_for_neither_the_limit_nor_the_peak(controller, on_disk, then, least, most):
    result = controller.run(mapping(on_disk, "READ", "m[at]", then), memory=100 * MB)
    assert result.exit_status == 0
    assert least * MB <= (result.peak_memory or 0) < most * MB


def test_changed_private_pages_and_shared_memory_count(controller, on_disk):
    assert controller.run(mapping(on_disk, "COPY", "m[at] = 1"), memory=100 * MB).cause is Cause.MEMORY
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        shared = mapping(Path(file.name), "WRITE", "m[at] = 1")
        assert controller.run(shared, memory=100 * MB).cause is Cause.MEMORY
    # Neither is over the limit alone.
    half = python("import mmap, time; m = mmap.mmap(-1, 60 << 20); m[::4096] = bytes(15360); time.sleep(300)")
    assert controller.run(f"{half} & {half}", memory=100 * MB).cause is Cause.MEMORY


def test_a_short_tasks_peak_is_its_own_or_unknown(controller):
    assert (controller.run(("true",)).peak_memory or 0) < 10 * MB
    pages = "m = mmap.mmap(-1, 100 << 20, mmap.MAP_PRIVATE); m.madvise(mmap.MADV_NOHUGEPAGE)"
    result = controller.run(python(f"import mmap; {pages}; m[::4096] = bytes(25600)"))
    assert 100 * MB < result.peak_memory < 130 * MB
    assert result.cpu_time > 0


def test_a_task_out_of_time_is_asked_to_end_and_then_made_to(controller):
    polite = controller.assign("trap 'echo bye; exit 0' TERM; while :; do sleep 300 & wait; done", time=0.7)
    deaf = controller.assign("trap '' TERM; sleep 300", time=0.7)
    for key in polite, deaf:
        assert (controller.result(key).exit_status, controller.result(key).cause) == (140, Cause.TIME)
    assert controller.output(polite) == "bye\n"


def test_a_daemon_ends_with_its_own_task_and_with_no_other(controller):
    cancelled = controller.assign(f"{python(DAEMON)}; sleep 300")
    daemon = controller.processes(cancelled)
    assert not psutil.pid_exists(int(controller.printed(python(DAEMON))))
    assert not gone(daemon)
    controller.order(cancel=(cancelled,))
    assert controller.result(cancelled).cause is Cause.CANCELLED
    assert gone(daemon)


def test_a_process_substitution_has_a_moment_to_finish(controller):
    program("bash")
    assert controller.printed("echo late > >(cat)") == "late\n"


def test_trees_are_ended_also_where_the_kernel_offers_no_help(new_controller):
    controller = new_controller()
    controller.connect_agent(
        prelude="import resource, slotwise.agent.trees as trees\n"
        "trees.LISTS_CHILDREN = False\n"
        "if sys.platform == 'linux': resource.setrlimit(10, (100, 100))"
    )
    key = controller.assign("(sleep 300 & echo $!); sleep 300 & echo $!; wait")
    processes = controller.processes(key, 2)
    controller.order(cancel=(key,))
    controller.result(key)
    assert gone(processes)


def test_a_kernel_kill_hidden_behind_exit_0_is_found(new_controller, tmp_path):
    events = tmp_path / "sys/fs/cgroup/memory.events"
    for file, text in (events, "oom_kill 0\n"), (tmp_path / "proc/self/cgroup", "0::/\n"):
        file.parent.mkdir(parents=True)
        file.write_text(text)
    controller = new_controller()
    controller.connect_agent(
        prelude="import pathlib, slotwise.agent.runner as runner, slotwise.agent.oom as oom\n"
        f"runner.OomKills = lambda: oom.OomKills(pathlib.Path({str(tmp_path)!r}))"
    )
    assert controller.run("kill -9 $$").cause is None
    result = controller.run(f"echo oom_kill 1 > {events}")
    assert (result.exit_status, result.cause) == (137, Cause.MEMORY)
    assert "rose from 0 to 1" in result.evidence
    assert controller.run("true").cause is None
