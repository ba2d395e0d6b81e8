"""`run --resume` gives what a fresh run would, and runs no more than it has to."""

import random
import shutil
import signal
import sys

import pytest
import tomlkit

from tests.support import ROOT, wait_until

SETTINGS = '[controller]\nperiod = "0.2s"\n[pools.main]\ncpus = 4\n'


class Pipeline:
    """first -> second for each sample, then one gather. It knows which tasks its edits call for."""

    def __init__(self, project):
        self.project, self.samples, self.version, self.memory = project, [], 0, 100
        self.due, self._count = {"gather"}, 0
        self.notes, self.good = set(), {}
        project.configure(SETTINGS)
        (project / "in").mkdir()
        for _ in range(3):
            self.add_row()

    def write(self):
        first = """
            echo first:{sample} >> ran
            echo partial > a/{sample}.txt
            test ! -e fail-{sample}
            while [ -e hold-{sample} ]; do touch held; sleep 0.05; done
            echo "$(cat in/{sample}.txt) $VERSION" > a/{sample}.txt
        """
        gather = (
            "echo gather >> ran; mkdir all; tail -n +2 samples.csv | sort | xargs -I% cat b/%.txt > all/x"
        )
        tasks = [
            {"name": "first", "command": first, "setup": f"VERSION={self.version}", "each": "samples.csv"}
            | {"inputs": ["in/{sample}.txt"], "outputs": ["a/{sample}.txt"]},
            # Only its setup and its stdout tell one of these from another.
            {"name": "second", "command": "echo second:$S >> ran; rev a/$S.txt", "each": "samples.csv"}
            | {"setup": "S={sample}", "stdout": "b/{sample}.txt", "after_each": ["first"]},
            {"name": "gather", "command": gather, "outputs": ["all/"], "after": ["second"]},
        ]
        defaults = {"memory": f"{self.memory}MB"}
        self.project.write("samples.csv", "\n".join(["sample", *self.samples, ""]))
        self.project.write("tasks.toml", tomlkit.dumps({"defaults": defaults, "task": tasks}))

    def add_row(self, _=None):
        self._count += 1
        self.samples.insert(0, f"S{self._count}")
        self.edit_input(self.samples[0])

    def remove_row(self, sample):
        if len(self.samples) > 1:
            self.samples.remove(sample)
            self.due = {task for task in self.due if not task.endswith(f":{sample}")} | {"gather"}

    def reorder_rows(self, _):
        self.samples.reverse()

    def edit_input(self, sample):
        self._count += 1
        (self.project / "in" / f"{sample}.txt").write_text(f"{sample} {'x' * self._count}")
        self._from_first(sample)

    def edit_setup(self, _):
        self.version += 1
        for sample in self.samples:
            self._from_first(sample)

    def edit_resources(self, _):
        self.memory += 1

    def delete_output(self, sample):
        (self.project / "a" / f"{sample}.txt").unlink(missing_ok=True)
        self.good.pop(f"a/{sample}.txt", None)
        self._from_first(sample)

    def delete_stdout(self, sample):
        (self.project / "b" / f"{sample}.txt").unlink(missing_ok=True)
        self.due |= {f"second:{sample}", "gather"}

    def delete_folder(self, _):
        self.notes -= {path.name for path in self.project.folder.glob("all/note*")}
        shutil.rmtree(self.project / "all", ignore_errors=True)
        self.due.add("gather")

    def move(self, _):
        self.run()
        self.project.move()

    def forget(self, _):
        self.run()
        self.project.forget_all_tasks()

    def link_input(self, sample):
        """The input becomes a link, and the file that it leads to is edited."""
        path = self.project / "in" / f"{sample}.txt"
        path.unlink()
        path.symlink_to(f"../target-{self._count}")
        self.edit_input(sample)

    def add_note(self, _):
        if (self.project / "all").exists():
            self.notes.add(note := f"note {self._count}")
            self._count += 1
            self.project.write(f"all/{note}", note)

    def overlap(self, sample):
        """Another file's task writes over one of the results."""
        self.run()
        task = {"command": f"echo other > a/{sample}.txt", "outputs": f"a/{sample}.txt"}
        self.project.slotwise("run", self.project.tasks(task))
        self.good.pop(f"a/{sample}.txt")
        self._from_first(sample)

    def fail(self, sample):
        self.edit_input(sample)
        (self.project / f"fail-{sample}").touch()
        self.run(status=1)
        assert not (self.project / "a" / f"{sample}.txt").exists()
        (self.project / f"fail-{sample}").unlink()

    def interrupt(self, sample, number=signal.SIGINT):
        self.edit_input(sample)
        self.write()
        (self.project / f"hold-{sample}").touch()
        run = self.project.start("run", "tasks.toml", "--resume")
        wait_until((self.project / "held").exists)
        run.send_signal(number)
        run.wait(60)
        (self.project / f"hold-{sample}").unlink()
        self._account()

    def kill(self, sample):
        self.interrupt(sample, signal.SIGKILL)

    def run(self, status=0):
        self.write()
        said = self.project.slotwise("run", "tasks.toml", "--resume", status=status).stderr
        return said, self._account()

    def results(self):
        files = [f"{folder}/{sample}.txt" for folder in "ab" for sample in self.samples]
        return {name: (self.project / name).read_text() for name in [*files, "all/x"]}

    def expected(self):
        a = {
            s: f"{(self.project / 'in' / f'{s}.txt').read_text()} {self.version}"
            for s in sorted(self.samples)
        }
        b = {f"b/{sample}.txt": text[::-1] + "\n" for sample, text in a.items()}
        return (
            {f"a/{sample}.txt": f"{text}\n" for sample, text in a.items()}
            | b
            | {"all/x": "".join(b.values())}
        )

    def _from_first(self, sample):
        self.due |= {f"first:{sample}", f"second:{sample}", "gather"}

    def _account(self):
        (log := self.project / "ran").touch()
        ran = log.read_text().split()
        log.write_text("")
        (self.project / "held").unlink(missing_ok=True)
        assert set(ran) <= self.due
        done = [
            task for task in self.project.trace() if task["status"] == "succeeded" and not task["replaced"]
        ]
        assert {path.name for path in self.project.folder.glob("*all/note*")} == self.notes
        for task in (task for task in done if task["name"] == "first"):
            name = f"a/{task['each']['sample']}.txt"
            self.good[name] = (self.project / name).read_text()
        # A task that outlives its controller may already have replaced its result with a newer one.
        for name, text in self.good.items():
            versions = [path.read_text() for path in self.project.folder.glob(f"a/*{name[2:]}")]
            assert any(each.startswith(text.split()[0]) and len(each) >= len(text) for each in versions)
        self.due -= {":".join([task["name"], *task["each"].values()]) for task in done}
        return sorted(ran)


@pytest.fixture
def pipeline(project):
    pipeline = Pipeline(project)
    pipeline.run()
    return pipeline


EDITS = {
    "add_row": "first:S7: it is new",
    "remove_row": "gather: what it comes after has changed",
    "edit_input": "first:S1: input in/S1.txt changed",
    "edit_setup": "first:S1: its `setup` changed",
    "delete_output": "first:S1: output a/S1.txt is missing",
    "delete_stdout": "second:S1: output b/S1.txt is missing",
    "delete_folder": "gather: output all/ is missing",
    "reorder_rows": "keep 7 tasks and run 0",
    "edit_resources": "keep 7 tasks and run 0",
}

MISHAPS = ["fail", "interrupt", "kill", "move", "forget", "link_input", "add_note", "overlap"]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_reruns_just_what_the_plan_says(project, pipeline, edit):
    getattr(pipeline, edit)("S1")
    pipeline.write()
    due = sorted(pipeline.due)
    assert EDITS[edit] in project.slotwise("plan", "tasks.toml", "--resume").stdout
    planned = project.json("plan", "tasks.toml", "--resume")["resume"]
    assert sorted(task["label"] for task in planned["tasks"]) == due
    said, ran = pipeline.run()
    assert (ran, pipeline.results()) == (due, pipeline.expected())
    assert f"{planned['kept']} kept" in said


@pytest.mark.parametrize("seed", range(3))
def test_after_any_edits_and_interruptions_the_results_are_those_of_a_fresh_run(project, pipeline, seed):
    dice = random.Random(seed)
    for _ in range(3):
        for step in dice.choices([*EDITS, *MISHAPS, *MISHAPS], k=3):
            getattr(pipeline, step)(dice.choice(pipeline.samples))
        pipeline.run()
        assert (pipeline.results(), pipeline.due) == (pipeline.expected(), set())
    project.slotwise("run", "tasks.toml", "--fresh")
    assert pipeline.results() == pipeline.expected()


def test_an_output_deleted_while_no_controller_ran_is_made_again(project, pipeline):
    pipeline.kill("S1")
    wait_until(
        lambda: "partial" not in (project / "a/S1.txt").read_text() and (project / "a/S1.txt").stat().st_size
    )
    pipeline.delete_output("S1")
    pipeline.run()
    assert pipeline.results() == pipeline.expected()


@pytest.mark.parametrize("key", ["shell", "stdout", "stderr"])
def test_editing_how_a_task_runs_reruns_it_and_what_follows(project, key):
    after = {"name": "after", "command": "echo after >> ran", "after": "first"}
    for value in ("sh", "bash"):
        file = project.tasks({"name": "first", "command": "echo first >> ran", key: value}, after)
        project.slotwise("run", file, "--resume")
    assert (project / "ran").read_text().split() == ["first", "after"] * 2


def test_a_removed_rows_outputs_are_kept_and_named_once_and_its_rows_are_marked(project, pipeline):
    pipeline.remove_row("S1")
    assert "kept: a/S1.txt, b/S1.txt" in pipeline.run()[0]
    assert "S1" not in pipeline.run()[0]
    assert (project / "a/S1.txt").exists()
    assert [task["name"] for task in project.trace() if task["replaced"]] == ["first", "second", "gather"]


def test_a_failed_run_ends_with_how_to_resume_and_a_plain_one_says_what_that_would_keep(project):
    file = project.tasks({"command": "true"}, {"command": "false"})
    said = project.slotwise("run", file, "-j", 2, status=1).stderr
    assert said.endswith(f"slotwise run {file} -j 2 --resume\n")
    assert project.slotwise("run", file, status=1).stderr.startswith(
        "Starting afresh. With --resume, this run would keep 1 task."
    )


def test_files_that_only_workers_see_are_looked_at_there(project):
    (hidden := project / "hidden").mkdir()
    # Only workers have this descriptor open, so for the controller the link leads nowhere.
    (project / "data").symlink_to("/dev/fd/200")
    worker = ["bash", "-c", f'exec {sys.executable} -m slotwise "$@" 200<{hidden}', "slotwise"]
    project.configure(SETTINGS + tomlkit.dumps({"program": worker}))
    task = {
        "name": "copy",
        "command": "echo {s} >> ran; cp hidden/{s}.in hidden/{s}.out",
        "each": {"s": [*"abc"]},
    }
    file = project.tasks(task | {"inputs": "data/{s}.in", "outputs": "data/{s}.out"})

    def resume():
        (project / "ran").write_text("")
        project.slotwise("run", file, "--resume")
        return sorted((project / "ran").read_text().split())

    for name in "abc":
        (hidden / f"{name}.in").write_text(name)
    assert resume() == ["a", "b", "c"]
    assert resume() == []
    (hidden / "a.in").write_text("new")
    (hidden / "b.out").unlink()
    assert project.json("plan", file, "--resume")["resume"]["unchecked"] == 3
    assert resume() == ["a", "b"]
    assert (hidden / "a.out").read_text() == "new"
    assert project.json("audit")["violations"] == []


def test_the_example_pipeline_follows_an_edit(project):
    shutil.copytree(
        ROOT / "config/pipeline", project.folder, dirs_exist_ok=True, ignore=lambda *_: [".slotwise"]
    )
    assert "warning" not in project.slotwise("run", "tasks.toml").stderr
    with (project / "texts/orchard.txt").open("a") as text:
        text.write("quince " * 50)
    assert "4 kept" in project.slotwise("run", "tasks.toml", "--resume").stderr
    assert (project / "results/summary/words.txt").read_text().startswith("50 quince\n")
