"""Writes a small state folder with the installed slotwise: `python -m tests.released.write_folder DIR`.

Run at each release that brings a new format, and keep DIR/.slotwise/state.db here as format-N.db.
"""

import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from tests.project import Project, eat, until
from tests.standins.spyt import spyt_cluster
from tests.support import wait_until

LOCAL_POOL = '[pools.local]\ncpus = 2\nmemory = "1GB"\nperiod = 0.2\nscaling = { idle_timeout = 0 }\n'
PIPELINE = """
[[task]]
name = "first"
command = "echo {sample} | tee -a ran.txt"
each = { sample = ["a", "b"] }

[[task]]
name = "last"
command = "echo last >> ran.txt"
after = ["first"]
"""


def write(project):
    project.configure(LOCAL_POOL)
    project.write("pipeline.toml", PIPELINE)
    project.slotwise("run", "pipeline.toml")
    with spyt_cluster(project.folder) as spyt:
        busy, _ = spyt.launch(slots=2)
        spyt.occupy(busy)
        project.configure(
            LOCAL_POOL + spyt.configuration("observe", 'idle_timeout = "auto"') + "boot_time = 1"
        )
        service = project.serve()
        wait_until(lambda: "would resize" in service.log())
        project.configure(
            LOCAL_POOL + spyt.configuration("active", 'idle_timeout = "auto"') + "boot_time = 1"
        )
        wait_until(lambda: spyt.operation.user_slots == 1)
        hungry = eat(60, 0.5).replace(sys.executable, "python3")
        learning = [{"name": "learned", "command": hungry, "memory": "auto"}] * 6
        project.slotwise("submit", "--wait", project.tasks(*learning))
        project.slotwise("submit", "--wait", project.tasks({"name": "bad", "command": "exit 3"}), status=1)
        cut_off = {"name": "cut", "command": f"echo up > up; {until('go')}", "cpus": 2}
        project.slotwise("submit", project.tasks(cut_off, {"name": "waits", "command": "true"}))
        project.wait_for("up")
        wait_until(lambda: project.client().status()["tasks"]["running"])
        # Learned sizes are saved only now and then.
        with closing(sqlite3.connect(project.state / "state.db")) as db:
            wait_until(lambda: "'learned'" in str(db.execute("SELECT * FROM learned").fetchall()))
        service.send_signal(signal.SIGKILL)


if __name__ == "__main__":
    project = Project(Path(sys.argv[1]))
    try:
        write(project)
    finally:
        project.close()
