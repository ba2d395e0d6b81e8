"""One WebSocket connection to the controller, which never blocks once it is open."""

import socket
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from websockets.client import ClientProtocol
from websockets.exceptions import InvalidStatus, InvalidURI
from websockets.frames import Frame, Opcode
from websockets.protocol import State
from websockets.uri import WebSocketURI, parse_uri

from slotwise.model.errors import DeniedError, InputError
from slotwise.model.messages import AGENT_ROUTE, LARGEST_MESSAGE

DIAL_TIMEOUT = 10.0  # Seconds. TCP has tried four times by then.
_CHUNK = 64 * 1024  # Bytes a call, so that a large message holds up no limit's check.
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


@dataclass(frozen=True)
class Address:
    url: str
    uri: WebSocketURI
    token: str = field(repr=False)
    tls: ssl.SSLContext | None

    @classmethod
    def parse(cls, url: str, token: str, authority: str | None) -> "Address":
        scheme, _, rest = url.strip().partition("://")
        try:
            websocket = {"http": "ws", "https": "wss"}[scheme.lower()]
            uri = parse_uri(f"{websocket}://{rest.rstrip('/')}{AGENT_ROUTE}")
        except (KeyError, ValueError, InvalidURI):
            raise InputError(
                f'"{url}" is not a controller\'s URL; write it like "https://host:8470".'
            ) from None
        token = token.strip()
        if not (token and token.isascii() and token.isprintable()):
            raise InputError("The agent's token is empty or has characters that no token has; copy it again.")
        try:
            tls = ssl.create_default_context(cadata=authority or None) if uri.secure else None
        except (ssl.SSLError, TypeError):
            raise InputError("The authority to trust is not a certificate; give it as PEM text.") from None
        return cls(url, uri, token, tls)


class Wire:
    """An open WebSocket connection. Its methods raise OSError once it is lost."""

    def __init__(self, connection: socket.socket, protocol: ClientProtocol) -> None:
        self.socket, self._protocol = connection, protocol
        self.backlog = bytearray()
        self._fragments: list[bytes] = []

    @classmethod
    def dial(cls, address: Address) -> "Wire":
        """Opens a connection, blocking meanwhile. Raises DeniedError for a refused token."""
        connection = socket.create_connection((address.uri.host, address.uri.port), DIAL_TIMEOUT)
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if address.tls:
                connection = address.tls.wrap_socket(connection, server_hostname=address.uri.host)
            protocol = _upgrade(connection, address)
        except BaseException:
            connection.close()
            raise
        connection.setblocking(False)
        return cls(connection, protocol)

    def send(self, message: bytes) -> None:
        self._check_open()
        self._protocol.send_binary(message)
        self.flush()

    def flush(self) -> bool:
        """Sends what it can of the backlog, and says whether any went out."""
        self.backlog += b"".join(self._protocol.data_to_send())
        before = len(self.backlog)
        with suppress(*_WOULD_BLOCK):
            while self.backlog:
                del self.backlog[: self.socket.send(self.backlog[:_CHUNK])]
        return len(self.backlog) < before

    def receive(self) -> list[bytes]:
        """Returns the messages that have arrived whole. Those before a close are returned first."""
        try:
            # Larger than a TLS record, so nothing stays behind where the selector cannot see it.
            data = self.socket.recv(_CHUNK)
        except _WOULD_BLOCK:
            return []
        if not data:
            raise ConnectionError("the connection was closed")
        self._protocol.receive_data(data)
        messages = []
        for frame in self._protocol.events_received():
            if isinstance(frame, Frame) and frame.opcode in (Opcode.BINARY, Opcode.TEXT, Opcode.CONT):
                self._fragments.append(bytes(frame.data))
                if frame.fin:
                    messages.append(b"".join(self._fragments))
                    self._fragments.clear()
        if not messages:
            self.flush()
            self._check_open()
        return messages

    def close(self) -> None:
        with suppress(OSError):
            if self._protocol.state is State.OPEN:
                self._protocol.send_close(1000)
            self.flush()
        self.socket.close()

    def _check_open(self) -> None:
        if self._protocol.state is not State.OPEN:
            raise ConnectionError(f"the connection was closed: {self._protocol.close_rcvd or 'a bad frame'}")


def _upgrade(connection: socket.socket, address: Address) -> ClientProtocol:
    protocol = ClientProtocol(address.uri, max_size=LARGEST_MESSAGE)
    request = protocol.connect()
    request.headers["Authorization"] = f"Bearer {address.token}"
    protocol.send_request(request)
    connection.sendall(b"".join(protocol.data_to_send()))
    deadline = time.monotonic() + DIAL_TIMEOUT
    while protocol.state is State.CONNECTING and protocol.handshake_exc is None:
        if time.monotonic() > deadline:
            raise TimeoutError("timed out")
        if data := connection.recv(_CHUNK):
            protocol.receive_data(data)
        else:
            protocol.receive_eof()
    error = protocol.handshake_exc
    if isinstance(error, InvalidStatus) and error.response.status_code in (
        HTTPStatus.UNAUTHORIZED,
        HTTPStatus.FORBIDDEN,
    ):
        raise DeniedError(
            f"The controller at {address.url} refused this worker's token "
            f"(HTTP {error.response.status_code}). Start the worker with the agent token of that controller."
        )
    if error or protocol.state is not State.OPEN:
        raise ConnectionError(str(error or "the connection was closed"))
    return protocol
