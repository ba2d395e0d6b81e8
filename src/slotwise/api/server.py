"""Serves agents and HTTP beside the controller."""

import asyncio
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from slotwise.api.agents import AgentsRoute
from slotwise.model.messages import LARGEST_MESSAGE
from slotwise.service.service import Service


class _Routes:
    """Serves agents at once, and builds the HTTP routes at the first request, since that takes 0.5 s."""

    def __init__(self, service: Service) -> None:
        self._service, self.agents = service, AgentsRoute(service)
        self._http: asyncio.Task[ASGIApp] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await self.agents(scope, receive, send)
        self._http = self._http or asyncio.create_task(asyncio.to_thread(self._build))
        return await (await asyncio.shield(self._http))(scope, receive, send)

    def _build(self) -> ASGIApp:
        from slotwise.api.app import build_app

        return build_app(self._service)


class _Server(uvicorn.Server):
    """Stops without uvicorn's pauses, which are a tenth of a short run."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.told_to_stop = threading.Event()

    async def main_loop(self) -> None:
        await self.on_tick(0)
        await asyncio.to_thread(self.told_to_stop.wait)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self.server_state.connections or self.server_state.tasks:
            await super().shutdown(sockets)
        for server in self.servers:
            server.close()


@contextmanager
def serving(service: Service) -> Iterator[None]:
    tls, routes = service.listener.tls, _Routes(service)
    config = uvicorn.Config(
        routes,
        interface="asgi3",
        loop="asyncio",  # uvloop would not call the listener's own `accept`.
        ws="websockets-sansio",
        ws_max_size=LARGEST_MESSAGE,
        ws_per_message_deflate=False,
        ws_ping_interval=None,  # Reports are the heartbeat.
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        date_header=False,  # Nothing renews it.
        proxy_headers=False,
        timeout_graceful_shutdown=5,
        ssl_certfile=tls.certificate if tls else None,
        ssl_keyfile=tls.key if tls else None,
    )
    # SQLite gives up the interpreter at every statement. Beside a request that computes for seconds, a commit
    # would wait the default 5 ms each time to get it back.
    sys.setswitchinterval(0.0002)
    server = _Server(config)
    thread = threading.Thread(target=server.run, args=([service.listener.socket],), name="api", daemon=True)
    thread.start()
    try:
        yield
    finally:
        service.stop_ticking()
        server.told_to_stop.set()
        thread.join()
        routes.agents.thread.close()
