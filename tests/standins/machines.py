"""The test's side of machines.sh."""

from pathlib import Path


class Machines:
    def __init__(self, folder):
        self.folder = folder
        (folder / "machines").mkdir(parents=True)
        (folder / "calls").touch()

    def settings(self, **more):
        script = str(Path(__file__).with_suffix(".sh"))
        scripts = {name: [script, name, str(self.folder)] for name in ("start", "list", "stop", "signal")}
        return {"kind": "command", **scripts, **more}

    def fault(self, when, commands):
        (self.folder / when).write_text(f"{commands}\n")

    def mend(self, when):
        (self.folder / when).unlink()

    def hold(self, when):
        """Keeps the script waiting there until `mend`."""
        self.fault(when, f'while [ -e "$folder/{when}" ]; do sleep 0.05; done')

    def names(self):
        return sorted(path.name for path in (self.folder / "machines").iterdir())

    def pid(self, name):
        return int((self.folder / "machines" / name).read_text())

    def calls(self, action):
        """The job of each call of that script."""
        lines = (self.folder / "calls").read_text().splitlines()
        return [line.removeprefix(action).strip() for line in lines if line.startswith(action)]
