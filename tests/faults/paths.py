"""Real files that the simulated tasks write, and what was promised of them."""

from tests.faults.world import require

SHARED = ("first", "second")
"""Tasks of different batches write these. At the start, each is a file of the user's."""


class Paths:
    def __init__(self, folder):
        self.folder = folder
        self._writing, self._written, self._must_exist = {}, {}, {}
        for name in SHARED:
            (folder / name).write_text(text := f"the user's {name}")
            self._must_exist[text] = text

    def of(self, task):
        return (str(self.folder / task.output),) if task.output else ()

    def started(self, task):
        path, continues = self.folder / task.output, task.process.assignment.continues
        require(task.output not in self._writing, "two tasks never write one path at once", task.name)
        require(path.exists() == continues, "an attempt finds its own progress or nothing", task.name)
        self._writing[task.output] = task
        if continues:
            # Even if the last attempt had finished, nobody heard of it, so this is only progress.
            self._must_exist.pop((str(path),), None)
        path.write_text(f"part of {task.name}")

    def ended(self, task, process, status):
        del self._writing[task.output]
        if status == 0:
            # Its length tells it from other attempts' files, which may have the same time.
            self._written[process] = f"{task.name} whole" + "." * process.assignment.key
            (self.folder / task.output).write_text(self._written[process])

    def finished(self, process, result):
        """The agent has seen to the attempt's files."""
        if result.stamps and process.assignment.files.outputs:
            self._must_exist[process.assignment.command.outputs] = self._written[process]
        texts = {path.read_text() for path in self.folder.iterdir()}
        lost = set(self._must_exist.values()) - texts
        require(not lost, "no file of the user's and no last good result is lost", lost)

    def check_endings(self, tasks, found):
        owners = {task.output: task for task in sorted(tasks, key=lambda task: task.id)}
        for name, owner in owners.items():
            if found[owner.name][0] == "succeeded":
                text = (self.folder / name).read_text()
                require(text.startswith(f"{owner.name} whole"), "a path holds its owner's result", text)
