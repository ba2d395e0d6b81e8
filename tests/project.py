"""A user's folder, and the real `slotwise` command run in it."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

from slotwise import Client
from slotwise.config.settings import RecordsSettings
from slotwise.store.database import Store
from slotwise.store.retention import Retention
from tests.support import wait_until

SLOTWISE = str(Path(sys.executable).with_name("slotwise"))


def eat(megabytes, seconds=1):
    """A shell command that holds this much memory for a while."""
    return f"{sys.executable} -c 'import time; x = b\"x\" * ({megabytes} << 20); time.sleep({seconds})'"


def until(file):
    """A shell command that runs until the file exists."""
    return f"until [ -e {file} ]; do sleep 0.05; done"


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.state = folder / ".slotwise"
        # Every process started from here inherits this, which is how `close` finds its own.
        self.environment = os.environ | {"TEST_PROJECT": str(folder)}
        self._started = []

    def __truediv__(self, name):
        return self.folder / name

    def write(self, name, text):
        draft = self.folder / ".draft"
        draft.write_text(textwrap.dedent(text))
        return draft.replace(self.folder / name)

    def configure(self, text):
        return self.write("slotwise.toml", text)

    def tasks(self, *tasks, name="tasks.jsonl"):
        """Write a task file, and return its name."""
        self.write(name, "".join(json.dumps(task) + "\n" for task in tasks))
        return name

    def move(self, how=os.rename):
        """Go on in another folder, as after the user's `mv`."""
        how(self.folder, new := self.folder.with_name(f"{self.folder.name}+"))
        self.folder, self.state = new, new / ".slotwise"

    def forget_all_tasks(self):
        """Do what retention does once `records.keep` has passed."""
        with closing(Store.open(self.state)) as store:
            list(Retention(store).sweep(RecordsSettings(), time.time() + 10**9))
        assert self.trace() == []

    def slotwise(self, *arguments, status=0, program=SLOTWISE, **options):
        """Run a command to its end. `status=None` takes any exit status."""
        done = subprocess.run(
            [program, *map(str, arguments)],
            **{"cwd": self.folder, "env": self.environment, "text": True, "timeout": 200} | options,
            capture_output=True,
        )
        assert "Traceback" not in str(done.stderr), done.stderr
        assert status is None or done.returncode == status, done.stderr
        return done

    def json(self, *arguments, status=0):
        return json.loads(self.slotwise(*arguments, "--json", status=status).stdout)

    def trace(self, *arguments):
        lines = self.slotwise("trace", "--format", "json", *arguments).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def start(self, *arguments, program=SLOTWISE, **options):
        """Start a command in the background. `process.log()` is what it has printed so far."""
        log = self.folder / f"process-{len(self._started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [program, *map(str, arguments)],
                **{"cwd": self.folder, "env": self.environment, "stdout": output, "stderr": output} | options,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
        process.log = lambda: (self.folder / log.name).read_text()
        self._started.append(process)
        return process

    def python(self, script, **options):
        """Start a script in the background, as `start` does a command."""
        self.write("script.py", script)
        return self.start("script.py", program=sys.executable, **options)

    def serve(self, *arguments):
        process = self.start("serve", *arguments)
        wait_until(lambda: "url=" in process.log() or process.poll() is not None, "the service to start")
        assert process.poll() is None, process.log()
        return process

    def client(self, state=None):
        return Client(state=state or self.state)

    def pool(self, name, state=None):
        """The running service's status of one pool."""
        return next(pool for pool in self.client(state).status()["pools"] if pool["name"] == name)

    def wait_for(self, name):
        """The text of a file, once a task has written a whole line to it."""
        path = self.folder / name
        return wait_until(
            lambda: path.exists() and path.read_text().endswith("\n") and path.read_text(), name
        )

    def processes(self):
        """All that were started from here and still run."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_PROJECT") == self.environment["TEST_PROJECT"]:
                    found.append(process)
        return found

    def close(self):
        def all_ended():
            left = self.processes()
            for process in left:
                with suppress(psutil.Error):
                    process.send_signal(signal.SIGKILL)
            return not left

        wait_until(all_ended, "the test's processes to end")
        for process in self._started:
            process.wait()
            print(process.log())
