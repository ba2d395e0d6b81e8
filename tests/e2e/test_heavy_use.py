"""Work that is legal, and more than a message, a worker or the service has room for."""

import json
import resource
import socket
from contextlib import ExitStack
from functools import partial
from urllib.parse import urlsplit

import pytest
from msgspec import msgpack
from websockets.sync.client import connect

from slotwise.model.messages import AGENT_ROUTE, PROTOCOL, Hello
from slotwise.model.resources import Resources
from tests.support import wait_until


def limited(soft, hard):
    return {"preexec_fn": partial(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))}


def test_orders_larger_than_a_message_reach_one_worker_and_a_task_that_large_fails_alone(project):
    project.configure("[pools.main]\ncpus = 32")
    long = {
        "name": "long",
        "command": f": {{n}} {'x' * 120_000}",
        "cpus": 0.1,
        "each": {"n": list(range(320))},
    }
    huge = {"name": "huge", "command": "true", "env": {f"V{n}": "x" * 120_000 for n in range(150)}}
    summary = project.json("run", project.tasks(long, huge), status=1)
    assert summary["tasks"]["succeeded"] == 320
    assert "past the limit of 16 MB" in summary["failures"][0]["reason"]


@pytest.mark.parametrize(("hard", "at_once"), [(4096, 150), (256, 50)])
def test_a_low_limit_on_open_files_fails_no_task_and_is_the_one_that_tasks_get(project, hard, at_once):
    command = "ulimit -Sn >> limits; until [ -e go ]; do sleep 1; done"
    run = project.start(
        "run", project.tasks(*[{"command": command}] * 200), "-j", "150", **limited(256, hard)
    )
    limits = project / "limits"
    wait_until(lambda: limits.exists() and len(limits.read_text().split()) >= at_once, "tasks to run at once")
    (project / "go").touch()
    assert run.wait() == 0
    assert limits.read_text().split() == ["256"] * 200


def test_past_its_hard_limit_the_service_turns_callers_away_quietly_and_goes_on(project):
    service = project.start("serve", **limited(64, 128))
    wait_until(lambda: "url=" in service.log(), "the service to start")
    address = urlsplit(json.loads((project.state / "owner.json").read_text())["local_url"])
    with ExitStack() as callers:
        sockets = [
            callers.enter_context(socket.create_connection((address.hostname, address.port)))
            for _ in range(300)
        ]
        assert sockets[-1].recv(1) == b""
    project.slotwise("submit", "--wait", "--", "true")
    assert service.log().count("turning callers away") == 1
    assert "Traceback" not in service.log()


def test_a_worker_that_keeps_reconnecting_is_named_with_its_trouble(project):
    service = project.serve()
    url = json.loads((project.state / "owner.json").read_text())["local_url"].replace("http", "ws")
    headers = {"Authorization": f"Bearer {(project.state / 'agent-token').read_text().strip()}"}
    known = {"identity": "me", "pool": "local", "job": None, "host": "h", "size": Resources(1000), "clock": 0}
    for _ in range(6):
        with connect(url + AGENT_ROUTE, additional_headers=headers, proxy=None) as link:
            link.send(msgpack.encode(Hello(PROTOCOL, "", trouble="message too big", **known)))
            link.recv()
    assert "keeps reconnecting: message too big" in project.slotwise("status").stdout
    assert service.log().count("keeps reconnecting") == 1
