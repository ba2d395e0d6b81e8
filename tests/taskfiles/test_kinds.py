"""The kind of a task that has no name."""

import itertools
import random
import re
import subprocess

import pytest

from slotwise.taskfiles.submissions import build_submission
from tests.support import program


def kinds(*tasks):
    return [task.request.kind for task in build_submission({"workdir": "/", "tasks": list(tasks)}).tasks]


@pytest.mark.parametrize(
    "command",
    [
        "bwa",
        "/opt/bwa mem|b",
        "A=1 B='x y' ./bwa",
        "(bwa; b)",
        "{ ! bwa; }",
        '"/my tools/bwa" a',
        "# c\nbwa>a",
        "$HOME/bin/bwa a",
        '"${TOOLS}"/v=2/bwa a',
        "~/bin/bwa a",
        "A=1 \\\n  bwa a",
        'A=$(dirname "$(which x)"); B=`date +%s` C=$((1 + 2)) bwa',
        "A=(correct horse)\nbwa",
        "A=correct\\ horse bwa",
        'A="correct\\" horse" bwa',
        "A=${B:-correct horse} bwa",
        "A=$(echo $(echo correct) horse) bwa",
        "A=postgres://me:horse@db/x bwa",
        ["bin/bwa", "a"],
    ],
)
def test_an_unnamed_tasks_kind_is_its_programs_name(command):
    assert kinds({"command": command}) == ["bwa"]


def test_builtins_and_unusual_names_are_kinds_too():
    commands = [
        "export A=horse; b",
        "[ -e a ]",
        ". ./env",
        ": a",
        "for ((;;)); do a; done",
        "g++ a",
        "./größe.py",
    ]
    assert kinds(*commands) == ["export", "[", ".", ":", "for", "g++", "größe.py"]


@pytest.mark.parametrize(
    "command",
    [
        "A=horse",
        "A=$'correct\\' horse' psql",
        "A=$(case a in a) horse;; esac) psql",
        "A=$[1 + horse] psql",
        "A[correct horse]=1",
        "A=ab(horse psql",
        "A='correct horse psql",
        "A=1 ! horse",
        "((horse))",
        "horse () { a; }",
        "2>horse psql",
        "<<horse psql\nhorse",
        "$(echo /horse) a",
        "${A:-/horse} a",
        "$PSQL a",
        "https://me:pw@host/horse",
        "'mysql -phorse'",
        ["PGPASSWORD=a/horse", "psql"],
        ["/bin/curl -u me:a/horse"],
    ],
)
def test_the_kind_is_shell_where_the_program_is_in_doubt(command):
    assert kinds({"command": command}) == ["shell"]


def test_a_command_in_another_language_names_no_program():
    assert kinds({"command": "horse = 1", "shell": ["python3"]}) == ["shell"]


@pytest.mark.parametrize(
    ("command", "values", "expected"),
    [
        (
            "{the v 1} a",
            ["gzip", "/bin/xz", "mysql -phorse", "A=correct horse"],
            ["gzip", "xz", "shell", "shell"],
        ),
        (["{the v 1}", "a"], ["gzip", "A=horse"], ["gzip", "shell"]),
        ("A={the v 1} psql", ["a", "correct horse", "a' horse", "a;horse", "a\\", ""], ["psql"] * 6),
        ('A="{the v 1}" psql', ['a" horse', "$(horse"], ["psql"] * 2),
    ],
)
def test_a_value_of_each_is_the_kind_only_if_it_is_the_program(command, values, expected):
    assert kinds({"command": command, "each": {"the v 1": values}}) == expected


# Each `w` becomes a word of its own, and each `_` more of the same.
FORMS = (
    *("w", "_ _", "__", "_\\ _", "_\\\n_", "'_'", '"_"', "$'_'", "$(_)", "`_`", "${A:-_}", "(_)", "{ _; }"),
    *("A=_ _", "A=(_)", "_;_", "_\n_", "$((_))", "$[_]", "_ #_\n_", "<<E _\n_\nE\n", "2>_", "<(_)", "! _"),
    *("$(case w in w) _;; esac)", "_\\'_", '_\\"_', "_\\)_", "_')'_", '_"}"_', "$$_", "$_", "A[_]=_", "_\r_"),
)


def random_text(draw, depth):
    form = draw.choice(FORMS) if depth and draw.random() < 0.8 else "w"
    return re.sub("_", lambda _: random_text(draw, depth - 1), form)


def test_bash_runs_the_program_that_the_kind_names(tmp_path):
    draw, numbers = random.Random(1), itertools.count()
    texts = [draw.choice(["", "A=", "A="]) + random_text(draw, 3) + " w" for _ in range(1500)]
    commands = [re.sub("w", lambda _: f"w{next(numbers)}x", text) for text in texts]
    named = {kind: text for kind, text in zip(kinds(*commands), commands, strict=True) if kind != "shell"}
    # No program is found, so bash only says which it has looked for. Within `if`, a syntax error runs none.
    script = """
        PATH=/nowhere
        command_not_found_handle() { printf '%s\\0' "$1" >&3; }
        for command; do (eval "if :; then $command
        fi") >&2; printf '\\1'; done 3>&1
    """
    done = subprocess.run(
        [program("bash"), "-c", script, "bash", *named.values()],
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    ran = dict(zip(named, done.stdout.decode().split("\1")[:-1], strict=True))
    assert {kind: named[kind] for kind in named if ran[kind] and kind not in ran[kind].split("\0")} == {}
    assert sum(map(bool, ran.values())) > 300
