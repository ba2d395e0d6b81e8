"""The WebSocket that agents dial."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

import msgspec
import structlog
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from slotwise.model.messages import AGENT_ROUTE, PROTOCOL, Greeting, Hello, Orders, Report
from slotwise.model.version import VERSION
from slotwise.service.service import Service
from slotwise.service.tokens import Role
from slotwise.workloads.tasks import Tasks

log = structlog.get_logger()

_GREETING_SECONDS = 30  # Longer than an agent waits, so that it is the one to hang up.
_Result = TypeVar("_Result")
_encode = msgspec.msgpack.Encoder().encode
_decode_report = msgspec.msgpack.Decoder(Report).decode


class _Link:
    """An agent's connection. Any thread may send, and one task writes to the socket in order."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._outgoing: asyncio.Queue[Orders | None] = asyncio.Queue()

    def send(self, orders: Orders | None) -> None:
        with suppress(RuntimeError):  # The server has stopped.
            self._loop.call_soon_threadsafe(self._outgoing.put_nowait, orders)

    def close(self) -> None:
        self.send(None)

    async def write_to(self, socket: WebSocket, greeting: Greeting | None) -> None:
        """Sends the greeting, and then the orders as they come, until the link is closed."""
        message: Greeting | Orders | None = greeting
        with suppress(WebSocketDisconnect, RuntimeError):
            while message:
                await socket.send_bytes(_encode(message))
                message = await self._outgoing.get()
            await socket.close()


class _AgentsThread:
    """One thread that takes the store's lock for all agents, so that the event loop never waits for it."""

    def __init__(self, tasks: Tasks) -> None:
        self.agents, self._tasks = tasks.agents, tasks
        self._executor = ThreadPoolExecutor(1, "agents")
        self._is_flush_due = False

    async def do(self, step: Callable[[], _Result]) -> _Result:
        """Take the step. One flush follows all the steps that are waiting by then."""
        return await asyncio.wrap_future(self._executor.submit(self._take, step))

    def close(self) -> None:
        """Waits for the last flush, so that none meets a closed store."""
        self._executor.shutdown()

    def _take(self, step: Callable[[], _Result]) -> _Result:
        if not self._is_flush_due:
            self._is_flush_due = True
            self._executor.submit(self._flush)
        return step()

    def _flush(self) -> None:
        self._is_flush_due = False
        try:
            self._tasks.flush()
        except Exception:
            log.exception("cannot act on the agents' reports")


class AgentsRoute:
    def __init__(self, service: Service) -> None:
        self._tokens, self.thread = service.tokens, _AgentsThread(service.controller.tasks)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        socket = WebSocket(scope, receive, send)
        scheme, _, token = socket.headers.get("authorization", "").partition(" ")
        bearer = self._tokens.bearer(token.strip()) if scheme.lower() == "bearer" else None
        if bearer and bearer.role is Role.AGENT and scope["path"] == AGENT_ROUTE:
            await _talk(socket, self.thread)
        else:
            await socket.close()


async def _talk(socket: WebSocket, thread: _AgentsThread) -> None:
    await socket.accept()
    link, session, writer = _Link(), None, None
    try:
        first = await asyncio.wait_for(socket.receive_bytes(), _GREETING_SECONDS)
        other = msgspec.msgpack.decode(first, type=Greeting)
        if other.protocol == PROTOCOL:
            hello = msgspec.msgpack.decode(first, type=Hello)
            session, greeting = await thread.do(partial(thread.agents.greet, hello, link))
        else:
            refusal = (
                f"the controller is slotwise {VERSION} (protocol {PROTOCOL}), "
                f"and this agent is {other.version} "
                f"(protocol {other.protocol}). Install the same version on both"
            )
            greeting = Greeting(PROTOCOL, VERSION, refusal)
        writer = asyncio.create_task(link.write_to(socket, greeting))
        if greeting and greeting.refusal:
            log.warning("refused an agent", reason=greeting.refusal)
        while session:
            report = _decode_report(await socket.receive_bytes())
            await thread.do(partial(thread.agents.receive, session, report))
    except (WebSocketDisconnect, TimeoutError, RuntimeError):
        pass
    except (msgspec.DecodeError, KeyError) as error:
        log.warning("dropped an agent that sent a message that cannot be read", problem=str(error))
    finally:
        link.close()
        if session:
            await thread.do(partial(thread.agents.disconnected, session, link))
        await (writer or link.write_to(socket, None))
