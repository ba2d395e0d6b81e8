import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from slotwise.model.errors import InputError
from slotwise.taskfiles.submissions import build_submission
from tests.support import program

SCRIPTS = [
    "printf %s {v}",
    "printf %s '{v}'",
    'printf %s "{v}"',
    'printf %s "$(printf %s {v})"',
    'printf %s "$(printf %s "{v}")"',
    'x=`printf %s {v}`; printf %s "$x"',
    "x=`printf %s '{v}'`; printf %s \"$x\"",
    ": \"it's\" \\\" '\"' # don't {v}\n(printf %s {v})",
    ": $((1 << (2 + 1))); printf %s {v}",
    'x=$(cat <<END\n{v}\nEND\n); printf %s "$x"',
    "cat <<'END' | head -c -1\n{v}\nEND",
    "cat <<END >/dev/null\nit's\nEND\nprintf %s {v}",
    'printf %s "$(case x in x) printf %s {v};; esac)"',
    "printf %s \"$(case x in (y) ;; x) printf %s '{v}';; esac)\"",
    'printf %s "`printf %s {v}`"',
    'printf %s "${unset:-{v}}"',
    "cat <<-'T H E' | tail -c +9 | head -c -1\n\t$a `b` \\{v}\n\tT H E",
    "f() { printf %s {v}; }; f other",
]


def built(script, values, **keys):
    document = {"workdir": "/", "tasks": [{"command": script, "each": {"v": values}, **keys}]}
    return [task.command for task in build_submission(document).tasks]


def commands(script, values):
    return [command.for_agent().run for command in built(script, values)]


@pytest.mark.parametrize("shell", ["bash", "sh"])
@settings(max_examples=15)
@given(value=st.text("a '\"\\$`(){}*~#;!%\né", max_size=12).map(lambda text: text + "."))
@example(value='it\'s "$(echo no)" `echo no` \\$HOME {v} *\\\n.')
def test_a_value_reaches_the_program_as_text_wherever_it_stands(shell, value):
    scripts = SCRIPTS + (["printf %s $'{v}'"] if shell == "bash" else [])
    script = "\nprintf '|'\n".join(scripts)
    printed = subprocess.check_output([program(shell), "-c", *commands(script, [value])], text=True)
    assert printed.split("|") == [value] * len(scripts)


def test_the_shells_own_braces_are_left_alone():
    script = "echo ${v} {a,b} {} { v } \\{v} 100% | awk '{print $1}' "
    assert commands(script + "{v}", ["x"]) == [script + "x"]


def test_only_a_number_may_stand_in_arithmetic():
    assert commands("echo $(( ({v} + 1) * 2 )) {v}", [3]) == ["echo $(( (3 + 1) * 2 )) 3"]
    with pytest.raises(InputError, match=r"row 2 .* shell arithmetic"):
        commands("echo $(( {v} * 2 ))", [3, "$(date)"])


def test_a_value_cannot_end_a_here_document():
    with pytest.raises(InputError, match="would end the here-document"):
        commands("cat <<END\n{v}\nEND", ["a\nEND\ndate"])


ATTACKS = [
    "x; touch ran",
    "$(touch ran)",
    "`touch ran`",
    "'; touch ran; '",
    '"; touch ran; "',
    "\ntouch ran\n",
]
PIECES = [
    "{v}",
    "{v}",
    "'",
    '"',
    "$(",
    ")",
    "`",
    "case x in x) ",
    ";; esac",
    "${x:-",
    "}",
    "\\",
    "\n",
    " #",
    "$'",
]


@settings(max_examples=150)
@given(pieces=st.lists(st.sampled_from([*PIECES, ": ", "<<'E'\n", "<<E\n", "\nE\n"]), max_size=9))
@example(pieces=['"$(case x in x) : {v};; esac)"'])
@example(pieces=['"${x:-"', "'", '"}" {v}'])
def test_no_value_runs_however_the_script_is_misjudged(pieces, tmp_path_factory):
    folder = tmp_path_factory.mktemp("script")
    # With no `touch` to be found, a value that is itself the command fails as a whole.
    script = "touch() { : > ran; }; : " + "".join(pieces).replace("{v}", "-{v}")
    for command in commands(script, ATTACKS):
        subprocess.run([program("bash"), "-c", command], cwd=folder, capture_output=True, input=b"")
    assert not (folder / "ran").exists()


@pytest.mark.parametrize("script", ["[[ {v} -eq 1 ]]", "x={v}; echo $((x))", "let y={v}", "echo ${a[{v}]}"])
def test_a_command_in_brackets_is_refused_where_bash_may_evaluate_it(script):
    with pytest.raises(InputError, match="pass it in `env`"):
        commands(script, ["a[$(date)]"])
    assert subprocess.check_output(["sh", "-c", *commands("printf %s {v}", ["a[$(date)]"])]) == b"a[$(date)]"


def test_another_shell_gets_words_and_no_more():
    [command] = built('print("{v}")', ["two words"], shell="python3")
    assert command.for_agent().run == 'print("two words")'
    with pytest.raises(InputError, match="only for a POSIX `shell`"):
        built('print("{v}")', ['"); import os; ("'], shell="python3")


def test_the_command_that_people_read_has_the_value_in_it():
    assert [command.run for command in built("cat {v}", ["a b", "c"])] == ["cat 'a b'", "cat c"]


def test_setup_and_a_list_share_the_values(project):
    task = {"setup": "export X={v}", "command": ["sh", "-c", 'echo "$X|$0"', "{v}"], "each": {"v": ["a; b"]}}
    assert project.slotwise("run", "--print", project.tasks(task)).stdout == "a; b|a; b\n"
