"""Where a script stops, and which line is blamed."""

import shlex
import sys
import venv

import pytest

from slotwise import Task
from slotwise.model.tasks import Cause
from tests.agent.scripted import Controller
from tests.support import program, wait_until


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    program("bash")
    controller = Controller(tmp_path_factory.mktemp("work"))
    controller.connect_agent()
    yield controller
    controller.close()


def ending(controller, run, **keys):
    result = controller.run(run, **keys)
    return result.exit_status, controller.output(result.key), controller.output(result.key, 2)


@pytest.mark.parametrize(
    ("setup", "run", "key", "line", "status"),
    [
        ("", "true\n(exit 3)", "command", 2, 3),
        ("", "false | cat", "command", 1, 1),
        ("", "\n# it's a note\nx=$(sh -c 'exit 4')", "command", 3, 4),
        ("", "f() {\n  false\n  echo on\n}\nf", "command", 5, 1),
        ("", "true\nfalse a \\\n  b |\n  cat", "command", 2, 1),
        ("", "set -u\nfor n in 1 2; do\n  test $n = 1\ndone", "command", 3, 1),
        ("A=1\nB=2", "true\nfalse", "command", 2, 1),
        ("true\n(exit 5)\ntrue", "true", "setup", 2, 5),
        ("printf '\\n\\n\\nfalse' > sourced\n. ./sourced", "true", "setup", 2, 1),
    ],
)
def test_a_script_stops_at_its_first_failure_and_names_the_line(controller, setup, run, key, line, status):
    text = (setup if key == "setup" else run).split("\n")[line - 1]
    named = f"slotwise: line {line} of `{key}` exited with status {status}: {text}\n"
    assert ending(controller, f"{run}\necho on", setup=setup) == (status, "", named)


def test_the_values_of_each_count_as_no_lines(project):
    project.serve()
    client = project.client()
    client.submit(Task('printf %s "{v}"\nfalse', each={"v": ["it's\n$x"]}))
    client.wait(1)
    assert client.logs(1, stream="stdout") == "it's\n$x"
    assert client.logs(1, stream="stderr") == "slotwise: line 2 of `command` exited with status 1: false\n"


def test_one_line_is_strict_too_and_needs_no_naming(controller):
    assert ending(controller, "false | true; echo on") == (1, "", "")
    assert controller.run("yes | head -1").exit_status == 141


def test_a_failure_that_is_allowed_is_not_named(controller):
    assert ending(controller, "false || true\nset +e\nfalse\necho on") == (0, "on\n", "")


def test_a_shell_of_the_users_own_runs_as_written(controller):
    assert ending(controller, "false\necho on", setup="false\ntrue", shell=("bash",)) == (0, "on\n", "")
    assert ending(controller, "echo on", setup="(exit 4)", shell=("bash",)) == (4, "", "")
    assert controller.printed("print(6 * 7)", shell=(sys.executable, "-S")) == "42\n"


def test_setup_runs_before_a_list_and_must_end_well(controller):
    assert controller.printed(("sh", "-c", 'echo "$A $0"', "$b c"), setup="export A=a # note") == "a $b c\n"
    assert ending(controller, "echo on", setup="(exit 4) && true")[:2] == (4, "")


def test_setup_can_activate_an_environment(controller, tmp_path):
    venv.create(tmp_path, symlinks=True)
    found = controller.printed("command -v python", setup=f"source {tmp_path}/bin/activate")
    assert found == f"{tmp_path}/bin/python\n"


def test_without_bash_the_shell_is_strict_too(new_controller):
    controller = new_controller()
    controller.connect_agent(env={"PATH": "/no/such"})
    assert ending(controller, "echo one\n(exit 3)\necho on") == (3, "one\n", "")


@pytest.mark.parametrize(
    "script",
    [
        "trap 'echo saved' TERM\nsh -c 'echo ready; exec sleep 300'\necho on",
        # This program outlives its shell, and still has its grace.
        """true\nsh -c 'trap "sleep 0.4; echo saved; exit" TERM; echo ready; while :; do sleep 0.02; done'""",
    ],
)
def test_a_script_that_is_stopped_has_its_grace_to_save(controller, script):
    key = controller.assign(script, grace=30)
    wait_until(lambda: controller.output(key))
    controller.order(cancel=(key,))
    assert (controller.result(key).cause, controller.output(key)) == (Cause.CANCELLED, "ready\nsaved\n")


def test_the_named_line_is_not_taken_for_last_words(controller):
    def memory_line(run):
        return controller.run(f"true\n{run}", memory_messages=("default",)).memory_line

    assert memory_line("printf searching >&2; grep std::bad_alloc /dev/null") == ""
    assert memory_line(shlex.join([sys.executable, "-S", "-c", "raise MemoryError"])) == "MemoryError"
