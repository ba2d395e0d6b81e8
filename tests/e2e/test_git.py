"""What `git add -A` takes from a project that has state folders."""

import os
import subprocess

from slotwise.store.folder import StateFolder
from tests.project import until
from tests.support import ROOT, program


def added(folder):
    """Returns all that git would commit, but for the test's own logs."""
    environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    for command in ("init -q", "add -A", "ls-files"):
        listed = subprocess.check_output([program("git"), *command.split()], cwd=folder, env=environment)
    return {name for name in listed.decode().split() if not name.startswith("process-")}


def test_git_takes_nothing_of_a_run_under_way_a_dry_run_a_replay_or_a_service_on_demand(project):
    project.configure("controller.tls = true\npools.main.cpus = 1")
    project.start("run", project.tasks({"command": f"echo > began; {until('go')}"}))
    project.wait_for("began")
    project.serve("--dry-run")
    replay = ROOT / "config/replay"
    project.slotwise("simulate", replay / "made-up.swf", "-c", replay / "fixed.toml", "--state", "replay")
    script = project.python("""
        import slotwise
        with slotwise.Executor(state="calls") as executor:
            assert executor.submit(len, bytes(5_000_000)).result()
    """)
    assert script.wait(60) == 0
    assert len(list(project.folder.glob("*/state.db"))) == 4
    assert added(project.folder) == {"slotwise.toml", "tasks.jsonl", "began", "script.py"}


def test_a_folder_of_an_earlier_version_is_hidden_but_not_what_its_user_puts_there_later(project):
    project.slotwise("run", project.tasks({"command": "true"}))
    (project.state / ".gitignore").unlink()
    StateFolder(project.state).release()
    (project.state / "notes.txt").touch()
    assert added(project.folder) == {"tasks.jsonl", ".slotwise/notes.txt"}


def test_a_users_own_folder_keeps_its_files_and_its_gitignore(project):
    own = {"tokens.py", "pools/gpu/pod.yaml", "src/token", "src/lock"}
    for name in (*own, "a.tmp"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).touch()
    ignore = project.write(".gitignore", "*.tmp")
    project.slotwise("run", project.tasks({"command": "true"}), "--state", ".")
    assert added(project.folder) == own | {".gitignore", "tasks.jsonl"}
    once = ignore.read_text()
    StateFolder(project.folder).release()
    assert ignore.read_text() == once
