"""The WebSocket that agents dial."""

import asyncio
from contextlib import suppress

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
_encode = msgspec.msgpack.Encoder().encode
_decode_report = msgspec.msgpack.Decoder(Report).decode


class _Link:
    """Any thread may send. One task writes to the socket, in order."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.outgoing: asyncio.Queue[Greeting | Orders | None] = asyncio.Queue()

    def send(self, orders: Greeting | Orders | None) -> None:
        with suppress(RuntimeError):  # The server has stopped.
            self._loop.call_soon_threadsafe(self.outgoing.put_nowait, orders)

    def close(self) -> None:
        self.send(None)

    async def write_to(self, socket: WebSocket) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):
            while message := await self.outgoing.get():
                await socket.send_bytes(_encode(message))
            await socket.close()


class _GroupCommit:
    """Flushes once for all the reports that one turn of the event loop has read."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._due = False

    def soon(self) -> None:
        if not self._due:
            self._due = True
            asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        self._due = False
        self._tasks.flush()


class AgentsRoute:
    def __init__(self, service: Service) -> None:
        self._tokens, self._tasks = service.tokens, service.controller.tasks
        self._commit = _GroupCommit(self._tasks)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        socket = WebSocket(scope, receive, send)
        scheme, _, token = socket.headers.get("authorization", "").partition(" ")
        bearer = self._tokens.bearer(token.strip()) if scheme.lower() == "bearer" else None
        if bearer and bearer.role is Role.AGENT and scope["path"] == AGENT_ROUTE:
            await _talk(socket, self._tasks, self._commit)
        else:
            await socket.close()


async def _talk(socket: WebSocket, tasks: Tasks, commit: _GroupCommit) -> None:
    await socket.accept()
    link, session = _Link(), None
    writer = asyncio.create_task(link.write_to(socket))
    try:
        first = await asyncio.wait_for(socket.receive_bytes(), _GREETING_SECONDS)
        other = msgspec.msgpack.decode(first, type=Greeting)
        if other.protocol == PROTOCOL:
            session, greeting = tasks.agents.greet(msgspec.msgpack.decode(first, type=Hello), link)
        else:
            refusal = (
                f"the controller is slotwise {VERSION} (protocol {PROTOCOL}), "
                f"and this agent is {other.version} "
                f"(protocol {other.protocol}). Install the same version on both"
            )
            greeting = Greeting(PROTOCOL, VERSION, refusal)
        # Straight into the queue, ahead of any orders that another thread has sent meanwhile.
        link.outgoing.put_nowait(greeting)
        if greeting and greeting.refusal:
            log.warning("refused an agent", reason=greeting.refusal)
        while session:
            commit.soon()
            tasks.agents.receive(session, _decode_report(await socket.receive_bytes()))
    except (WebSocketDisconnect, TimeoutError, RuntimeError):
        pass
    except (msgspec.DecodeError, KeyError) as error:
        log.warning("dropped an agent that sent a message that cannot be read", problem=str(error))
    finally:
        link.close()
        if session:
            tasks.agents.disconnected(session, link)
            commit.soon()
        await writer
