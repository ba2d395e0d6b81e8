"""Ways in which people have lost files. Each takes a project that is configured for any provider."""

import shutil

from tests.project import until
from tests.support import wait_until

PIPELINE = """
[[task]]
name = "report"
command = "echo report >> ran; mkdir results; cat clean/*.txt > results/all"
inputs = "clean/*.txt"
outputs = "results/"

[[task]]
name = "clean"
each = { s = ["a", "b"] }
command = "echo {s} >> ran; echo cleaning {s} >&2; tool raw/{s}.txt"
inputs = "raw/{s}.txt"
stdout = "clean/{s}.txt"
stderr = "logs/{s}.txt"
"""


def begin(project):
    for folder in "raw", "bin":
        (project / folder).mkdir()
    for sample in "ab":
        project.write(f"raw/{sample}.txt", f"{sample}\n")
    (project / "bin/tool").symlink_to(shutil.which("cat"))
    project.environment["PATH"] += ":bin"
    project.write("tasks.toml", PIPELINE)


def run(project, *options, status=0, file="tasks.toml"):
    """Returns what it said, and the tasks that ran."""
    (project / "ran").write_text("")
    said = project.slotwise("run", file, *options, status=status).stderr
    return said, sorted((project / "ran").read_text().split())


def results(project):
    files = (path for folder in ("clean", "logs", "results") for path in (project / folder).glob("[!.]*"))
    return {path.name + path.parent.name: (path.read_text(), path.stat().st_mtime_ns) for path in files}


def aside(project):
    """By name, with the time and the number left out."""
    found = (path for path in project.folder.rglob(".slotwise-*") if project.state not in path.parents)
    return {path.name.split("-", 4)[4]: path for path in found}


def archived_inputs_keep_their_results(project):
    begin(project)
    run(project)
    before = results(project)
    (project / "raw").rename(project / "archive")

    said, ran = run(project, "--resume")
    assert (ran, results(project)) == ([], before)
    assert "are kept: raw/a.txt, raw/b.txt" in said

    said, ran = run(project, status=1)
    assert (ran, results(project), aside(project)) == ([], before, {})
    assert "input raw/a.txt is missing" in said
    assert (run(project, "--resume")[1], results(project)) == ([], before)


def a_forgotten_module_leaves_all_as_it_was(project):
    begin(project)
    run(project)
    before = results(project)
    (project / "bin/tool").rename(project / "tool")

    said, _ = run(project, status=1)
    assert results(project) == before
    assert "command not found" in said
    assert (
        "command not found"
        in aside(project)["failed-a.txt"].read_text() + project.slotwise("logs", "clean:a").stderr
    )

    (project / "tool").rename(project / "bin/tool")
    run(project, "--resume")
    assert aside(project) == {}


def notes_in_an_output_folder_are_kept(project):
    begin(project)
    (project / "results").mkdir()
    project.write("results/notes.md", "mine")
    assert project.json("plan", "tasks.toml")["moved_aside"] == ["results"]

    said, _ = run(project)
    assert (aside(project)["results"] / "notes.md").read_text() == "mine"
    assert aside(project)["results"].name in said
    assert project.json("plan", "tasks.toml")["moved_aside"] == []

    project.write("results/notes.md", "more")
    run(project)
    assert sorted(path.read_text() for path in project.folder.glob(".slotwise-*/notes.md")) == [
        "mine",
        "more",
    ]


def clashing_streams_are_refused(project):
    project.write("data.txt", "precious")
    sweep = {"command": "echo {seed}", "each": {"n": [1], "seed": [1, 2]}}
    for task in (
        sweep | {"stdout": "res/{n}.txt"},
        {"command": "sort data.txt", "inputs": "data.txt", "stdout": "data.txt"},
    ):
        run(project, file=project.tasks(task), status=2)
    run(project, file=project.tasks(sweep | {"stdout": "/dev/null", "stderr": "/dev/null"}))
    assert (project / "data.txt").read_text() == "precious"


def a_broken_task_cannot_be_retried_over_its_correction(project):
    project.serve()
    for command, status in ("echo bad > out; exit 1", 1), ("echo good > out", 0):
        task = {"name": "fit", "command": command, "outputs": "out"}
        project.slotwise("submit", "--wait", project.tasks(task), status=status)

    assert "belongs to a later task, 2" in project.slotwise("retry", "fit", "--wait", status=2).stderr
    assert (project / "out").read_text() == "good\n"
    project.client().drain()
    wait_until(lambda: not any(pool["slots"] for pool in project.client().status()["pools"]))


def a_corrected_copy_wins_over_a_run_that_was_cut_off(project):
    def tasks(text, first):
        return (
            {"name": "first", "command": f"echo {text} > first; echo up > up; {first}", "outputs": "first"},
            {"command": f"echo {text} > declared", "outputs": "declared", "after": "first"},
            {"command": f"echo {text} > undeclared", "after": "first"},
        )

    old = project.start("run", project.tasks(*tasks("old", until("never")), name="old.jsonl"))
    project.wait_for("up")
    old.kill()
    old.wait()

    run(project, file=project.tasks(*tasks("new", "true"), name="new.jsonl"))
    assert {(project / name).read_text() for name in ("first", "declared", "undeclared")} == {"new\n"}
    assert [task["status"] for task in project.trace()] == ["cancelled"] * 3 + ["succeeded"] * 3


def results_outlive_a_move_and_retention(project):
    begin(project)
    project.write("tasks.toml", PIPELINE + '[[task]]\ncommand = "echo last >> ran"\nafter = "report"\n')
    run(project)
    project.move()
    assert run(project, "--resume")[1] == []

    project.forget_all_tasks()
    project.move()
    assert run(project, "--resume")[1] == []
    assert project.json("audit")["violations"] == []
    project.write("raw/a.txt", "changed\n")
    assert run(project, "--resume")[1] == ["a", "last", "report"]
    assert ((project / "results/all").read_text(), aside(project)) == ("changed\nb\n", {})


ROWS = [
    archived_inputs_keep_their_results,
    a_forgotten_module_leaves_all_as_it_was,
    notes_in_an_output_folder_are_kept,
    clashing_streams_are_refused,
    a_broken_task_cannot_be_retried_over_its_correction,
    a_corrected_copy_wins_over_a_run_that_was_cut_off,
    results_outlive_a_move_and_retention,
]
