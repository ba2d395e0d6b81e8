import threading

import httpx
import msgspec
from websockets.sync.client import connect

from slotwise.api.server import serving
from slotwise.config.settings import Settings
from slotwise.model.messages import AGENT_ROUTE, PROTOCOL, Greeting, Hello
from slotwise.model.resources import CPU, Resources
from slotwise.service.service import Service

SETTINGS = Settings.model_validate({"pools": {"main": {"mode": "observe"}}})
HELLO = Hello(
    PROTOCOL, "", identity="secret", pool="main", job=None, host="here", size=Resources(CPU), clock=0
)


def test_the_service_answers_while_an_agent_waits_for_the_stores_lock(tmp_path, monkeypatch):
    with Service(tmp_path, SETTINGS) as service:
        service.start()
        agents, greeting = service.controller.tasks.agents, threading.Event()
        monkeypatch.setattr(agents, "greet", lambda *both, greet=agents.greet: greeting.set() or greet(*both))
        url, token = service.listener.local_url, {"Authorization": f"Bearer {service.tokens.agent}"}
        with (
            serving(service),
            connect(f"ws{url[4:]}{AGENT_ROUTE}", additional_headers=token, proxy=None) as agent,
        ):
            with service.store.lock:
                agent.send(msgspec.msgpack.encode(HELLO))
                assert greeting.wait(60)
                assert httpx.get(f"{url}/healthz", timeout=30, trust_env=False).is_success
            assert not msgspec.msgpack.decode(agent.recv(60), type=Greeting).refusal


def test_the_agents_thread_has_ended_before_the_store_is_closed(tmp_path, monkeypatch):
    with Service(tmp_path, SETTINGS) as service:
        service.start()
        agents, threads = service.controller.tasks.agents, []
        monkeypatch.setattr(agents, "disconnected", lambda *both: threads.append(threading.current_thread()))
        url, token = service.listener.local_url, {"Authorization": f"Bearer {service.tokens.agent}"}
        with (
            serving(service),
            connect(f"ws{url[4:]}{AGENT_ROUTE}", additional_headers=token, proxy=None) as agent,
        ):
            agent.send(msgspec.msgpack.encode(HELLO))
            agent.recv(60)
        assert [thread.is_alive() for thread in threads] == [False]
