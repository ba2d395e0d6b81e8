"""A controller and its agents over TLS, each in a network namespace that only this test's links reach."""

import json
import os
import secrets
import shlex
import subprocess
from contextlib import ExitStack

import pytest

from slotwise.model.ownership import AGENT_TOKEN_FILE
from tests.project import SLOTWISE, is_alive, until
from tests.support import program, wait_until

ADDRESS = "192.0.2.1"
URL = f"https://{ADDRESS}:8470"
# The lock is held by every process of an attempt, so a second at the same time would find it taken.
TASK = f"exec 9>lock; flock -n 9 || touch overlap; echo on $HOST; echo $$ >> $HOST; {until('go')}"


def ip(command):
    subprocess.run([program("ip"), *command.split()], check=True, capture_output=True)


class Network:
    def __init__(self, project, undo):
        self.project, self._undo, self._prefix = project, undo, f"slotwise-{secrets.token_hex(4)}"
        self._links = 0
        self.hub = self._namespace("controller")
        ip(f"-n {self.hub} address add {ADDRESS}/32 dev lo")

    def serve(self, lease):
        make = f"req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN={ADDRESS}"
        names = ["-addext", f"subjectAltName=IP:{ADDRESS}"]
        subprocess.run([program("openssl"), *make.split(), *names], cwd=self.project.folder, check=True)
        self.project.configure(f"""
            [controller]
            listen = "{ADDRESS}:8470"
            url = "{URL}"
            tls = {{ certificate = "cert.pem", key = "key.pem" }}
            lease = {lease}

            [pools.far]
            mode = "observe"  # Its workers are started by hand.
            max_workers = 2
        """)
        service = self._start("controller", f"exec {SLOTWISE} serve")
        wait_until(lambda: "url=" in service.log(), "the service")
        return service

    def agent(self, host, *, trusts=True):
        """It sees nothing of the state folder, and the controller nothing of its temporary files."""
        space, own = self._namespace(host), f"192.0.2.{100 + self._links}"
        self._links += 1
        ip(f"-n {self.hub} link add name {host} type veth peer name uplink netns {space}")
        ip(f"-n {space} address add {own}/24 dev uplink")
        ip(f"-n {space} link set dev uplink up")
        ip(f"-n {self.hub} link set dev {host} up")
        ip(f"-n {self.hub} route add {own} dev {host}")
        state = shlex.quote(str(self.project.state))
        worker = f"{SLOTWISE} worker --url {URL} --pool far --cpus 1"
        return self._start(
            host,
            f"mount -t tmpfs none {state} && TMPDIR={state} exec {worker}",
            HOST=host,
            SLOTWISE_AGENT_TOKEN=(self.project.state / AGENT_TOKEN_FILE).read_text(),
            SLOTWISE_AUTHORITY=(self.project / "cert.pem").read_text() if trusts else "",
        )

    def link(self, host, state):
        ip(f"-n {self._prefix}-{host} link set dev uplink {state}")

    def slotwise(self, *arguments):
        command = ["ip", "netns", "exec", self.hub, SLOTWISE, *arguments]
        return subprocess.check_output(command, cwd=self.project.folder, text=True, timeout=100)

    def _namespace(self, host):
        name = f"{self._prefix}-{host}"
        ip(f"netns add {name}")
        self._undo.callback(ip, f"netns delete {name}")
        ip(f"-n {name} link set dev lo up")
        return name

    def _start(self, host, script, **environment):
        log = self.project / f"{host}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                ["ip", "netns", "exec", f"{self._prefix}-{host}", "sh", "-c", script],
                cwd=self.project.folder,
                env=self.project.environment | environment,
                stdout=output,
                stderr=output,
            )
        process.log = log.read_text
        self._undo.callback(lambda: (process.kill(), process.wait(), print(process.log())))
        return process


@pytest.fixture
def network(project):
    if os.geteuid():
        pytest.skip("making network namespaces needs root")
    with ExitStack() as undo:
        try:
            network = Network(project, undo)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make a network namespace: {error.stderr.decode().strip()}")
        yield network


def test_a_task_survives_a_short_cut_and_after_a_long_one_is_killed_before_it_runs_elsewhere(
    project, network
):
    network.serve(lease=15)
    first = network.agent("first")
    network.slotwise("submit", project.tasks({"command": TASK}))
    pid = project.wait_for("first")
    second = network.agent("second")
    wait_until(lambda: "Connected" in second.log(), "the second agent")

    network.link("first", "down")
    wait_until(lambda: "Lost the controller" in first.log(), "the cut to be noticed")
    network.link("first", "up")
    wait_until(lambda: first.log().count("Connected") == 2, "the agent to dial again")
    assert is_alive(pid)
    assert network.slotwise("logs", "1") == "on first\n"

    network.link("first", "down")
    project.wait_for("second")
    assert not is_alive(pid)
    network.link("first", "up")
    (project / "go").touch()
    network.slotwise("wait")
    task = json.loads(network.slotwise("trace", "--format", "json"))
    assert [attempt["cause"] for attempt in task["attempts"]] == ["lost", None]
    assert network.slotwise("logs", "1") == "on second\n"
    assert (project / "first").read_text() == pid
    assert not (project / "overlap").exists()


def test_an_agent_leaves_a_controller_that_it_cannot_trust_or_that_is_gone_for_good(project, network):
    service = network.serve(lease=3)
    wary = network.agent("wary", trusts=False)
    assert wary.wait(60) == 3
    assert "not trusted" in wary.log()

    agent = network.agent("first")
    network.slotwise("submit", project.tasks({"command": TASK}))
    pid = project.wait_for("first")
    service.kill()
    assert agent.wait(60) == 3
    assert "gone for two leases" in agent.log()
    assert not is_alive(pid)
