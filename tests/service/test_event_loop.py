import threading

import httpx
import msgspec
from websockets.sync.client import connect

from slotwise.api.server import serving
from slotwise.config.settings import Settings
from slotwise.model.messages import AGENT_ROUTE, PROTOCOL, Greeting, Hello
from slotwise.model.resources import CPU, Resources
from slotwise.service.service import Service


def test_the_service_answers_while_an_agent_waits_for_the_stores_lock(tmp_path, monkeypatch):
    settings = Settings.model_validate({"pools": {"main": {"mode": "observe"}}})
    hello = Hello(
        PROTOCOL, "", identity="secret", pool="main", job=None, host="here", size=Resources(CPU), clock=0
    )
    with Service(tmp_path, settings) as service:
        service.start()
        agents, greeting = service.controller.tasks.agents, threading.Event()
        monkeypatch.setattr(agents, "greet", lambda *both, greet=agents.greet: greeting.set() or greet(*both))
        url, token = service.listener.local_url, {"Authorization": f"Bearer {service.tokens.agent}"}
        with (
            serving(service),
            connect(f"ws{url[4:]}{AGENT_ROUTE}", additional_headers=token, proxy=None) as agent,
        ):
            with service.store.lock:
                agent.send(msgspec.msgpack.encode(hello))
                assert greeting.wait(60)
                assert httpx.get(f"{url}/healthz", timeout=30, trust_env=False).is_success
            assert not msgspec.msgpack.decode(agent.recv(60), type=Greeting).refusal
