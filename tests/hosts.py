"""Hosts with names of their own, on a network that only they can reach. Needs root."""

import os
import secrets
import shlex
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests.project import SLOTWISE
from tests.support import program, wait_until

ADDRESSES = {"login1": "192.0.2.1", "login2": "192.0.2.2", "node": "192.0.2.3"}


class Host:
    def __init__(self, project, name, namespace, undo):
        self._project, self._name, self._namespace, self._undo = project, name, namespace, undo

    def start(self, *arguments, hide=None, program=SLOTWISE, **environment):
        """Start slotwise here, where the folder `hide` looks empty. `process.log()` is its output."""
        steps = [f"hostname {self._name}", "mount --bind hosts /etc/hosts"]
        steps += [f"mount -t tmpfs none {shlex.quote(str(hide))}"] if hide else []
        script = " && ".join([*steps, "exec " + shlex.join([program, *map(str, arguments)])])
        log = self._project / f"{self._name}-{secrets.token_hex(4)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                ["ip", "netns", "exec", self._namespace, "unshare", "--uts", "sh", "-c", script],
                cwd=self._project.folder,
                env=self._project.environment | environment,
                stdout=output,
                stderr=output,
            )
        process.log = log.read_text
        self._undo.callback(lambda: (process.kill(), process.wait(), print(process.log())))
        return process

    def serve(self, *arguments, **options):
        process = self.start("serve", *arguments, **options)
        wait_until(lambda: "url=" in process.log() or process.poll() is not None, "the service to start")
        assert process.poll() is None, process.log()
        return process

    def slotwise(self, *arguments, **options):
        """Run a command to its end, and return what it printed."""
        process = self.start(*arguments, **options)
        assert process.wait(100) == 0, process.log()
        return process.log()


@contextmanager
def hosts(project):
    """One for each of ADDRESSES. They share every folder that they are not told to hide."""
    if os.geteuid():
        pytest.skip("making network namespaces needs root")
    prefix = f"slotwise-{secrets.token_hex(4)}"
    with ExitStack() as undo:
        try:
            switch = _namespace(f"{prefix}-switch", undo)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make a network namespace: {error.stderr.decode().strip()}")
        _ip(f"-n {switch} link add name lan up type bridge")
        for name, address in ADDRESSES.items():
            space = _namespace(f"{prefix}-{name}", undo)
            _ip(f"-n {switch} link add name {name} master lan up type veth peer name uplink netns {space}")
            _ip(f"-n {space} address add {address}/24 dev uplink")
            _ip(f"-n {space} link set dev uplink up")
        project.write("hosts", "".join(f"{address} {name}\n" for name, address in ADDRESSES.items()))
        yield [Host(project, name, f"{prefix}-{name}", undo) for name in ADDRESSES]


def _namespace(name, undo):
    _ip(f"netns add {name}")
    undo.callback(_ip, f"netns delete {name}")
    _ip(f"-n {name} link set dev lo up")
    return name


def _ip(command):
    subprocess.run([program("ip"), *command.split()], check=True, capture_output=True)
