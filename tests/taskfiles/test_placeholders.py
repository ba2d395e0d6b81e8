"""Names in braces that no key fills, and literal braces."""

import subprocess

import pytest

from slotwise.model.errors import InputError
from slotwise.taskfiles.submissions import build_submission

EACH = {"sample": ["a"]}
PATHS = ["inputs", "outputs", "stdout", "stderr", "workdir"]


def built(folder="/w", **keys):
    [task] = build_submission({"workdir": folder, "tasks": [{"command": "true"} | keys]}).tasks
    return task


@pytest.mark.parametrize("each", [EACH, None])
@pytest.mark.parametrize("key", PATHS)
@pytest.mark.parametrize("name", ["name", "next"])
def test_an_unfilled_placeholder_in_a_path_is_refused(each, key, name):
    with pytest.raises(InputError, match=f"entry 1: {key}: {{{name}}} .*{{{{{name}}}}}"):
        built(each=each, **{key: f"fit_{{{name}}}.txt"})


@pytest.mark.parametrize(
    ("keys", "place"),
    [
        ({"command": "fit {sample} {depth}"}, "command"),
        ({"command": "fit '{read depth}'"}, "command"),
        ({"command": 'fit "$(cat {wildcards.depth})"'}, "command"),
        ({"command": "cat <<'END'\n{16S}\nEND"}, "command"),
        ({"command": "fit {printer}"}, "command"),
        ({"command": ["fit", "-d={profondità}"]}, r"command\[1\]"),
        ({"setup": "cd {depth}"}, "setup"),
        ({"env": {"D": "{depth}"}}, r"env\.D"),
    ],
)
def test_in_code_it_is_refused_only_if_the_task_has_each(keys, place):
    with pytest.raises(InputError, match=f"entry 1: {place}: "):
        built(each=EACH, **keys)
    built(**keys)


def test_the_near_key_is_named():
    with pytest.raises(InputError, match='did you mean "sample"'):
        built(each=EACH, command="cat {smaple}")


@pytest.mark.parametrize(
    "code",
    [
        "awk '{print}' | awk '{print x}' | awk '{print NR}' | awk '/a/{exit 1} NR==1{next} {n++}'",
        "echo ${var} ${sample} {} {a,b} {1..5} {a..z} [0-9]{3} 100%",
        "{ cmd; }",
        "curl -w '%{http_code}'",
        """echo '{"a": {"b": 1}}'""",
        "docker inspect -f '{{.Id}} {{json .Config}} {{ name }}'",
    ],
)
def test_other_braces_need_no_escape(code):
    command = built(each=EACH, command=code + " {sample}", setup=code, env={"A": code}).command
    assert (command.run, command.setup, command.env) == (code + " a", code, {"A": code})
    assert built(each=EACH, command=["x", code]).command.run == ("x", code)


@pytest.mark.parametrize("each", [EACH, None])
def test_doubled_braces_in_a_path_are_literal(each):
    task = built(each=each, **{key: key + "{{sample}}" for key in PATHS})
    command, folder = task.command, "/w/workdir{sample}"
    assert (command.workdir, command.stdout, command.stderr) == (folder, "stdout{sample}", "stderr{sample}")
    assert (*task.inputs, *command.outputs) == (folder + "/inputs{sample}", folder + "/outputs{sample}")


@pytest.mark.parametrize(
    ("each", "expected"), [(EACH, "{sample} {x} {{x}} 5%"), (None, "{{sample}} {{x}} {{{x}}} 5%")]
)
def test_doubled_braces_in_code_are_literal_only_if_the_task_has_each(each, expected):
    code = "{{sample}} {{x}} {{{x}}} 5%"
    command = built(each=each, command=code, setup=code, env={"A": code}).command
    assert [command.run, command.setup, command.env["A"]] == [expected] * 3
    assert built(each=each, command=["x", code]).command.run == ("x", expected)


@pytest.mark.parametrize("value", ["{depth}", "{{depth}}", "{v}"])
def test_braces_in_a_value_are_text(value):
    script = "echo {v} '{{v}}'; cat <<'END'\n${{x}} {v} {print}\nEND"
    command = built(each={"v": [value]}, command=script, stdout="{v}", outputs="{v}.txt").command
    printed = subprocess.check_output(["sh", "-c", command.for_agent().run], text=True)
    assert printed.split() == [value, "{v}", "${x}", value, "{print}"]
    assert (command.stdout, command.outputs) == (value, (f"/w/{value}.txt",))


@pytest.mark.parametrize("each", [EACH, None])
def test_the_folder_that_is_submitted_from_may_have_any_braces(each):
    folder = "/{sample}/{other}/{{x}}"
    command = built(folder, each=each, outputs="out").command
    assert (command.workdir, command.outputs) == (folder, (folder + "/out",))
