"""Reading Spark's web pages, within bounds of size, time and number."""

import socket
import ssl
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import httpx
import msgspec

from slotwise.model.clock import Clock
from slotwise.model.errors import UnreachableError
from slotwise.model.units import MB, format_duration, format_size

T = TypeVar("T")


class Bounds(NamedTuple):
    seconds: float
    size: int


MASTER = Bounds(10, 64 * MB)
WORKER = Bounds(2, 16 * MB)
DRIVER = Bounds(2, 4 * MB)


class PageError(UnreachableError):
    def __init__(self, url: str, cause: str) -> None:
        super().__init__(f"{url}: {cause}")


class Pages:
    """Sends plain GETs: no cookies, credentials or proxies, and no redirect is followed."""

    def __init__(self, transport: httpx.BaseTransport | None) -> None:
        # Each request has its own connection, so that its deadline can cut it.
        self._transport = transport or httpx.HTTPTransport(
            verify=ssl.create_default_context(), limits=httpx.Limits(max_keepalive_connections=0)
        )

    def json(self, url: str, shape: type[T], bounds: Bounds) -> T:
        try:
            return msgspec.json.decode(self.get(url, bounds), type=shape)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise PageError(url, f"the reply is not Spark's JSON ({error})") from error

    def get(self, url: str, bounds: Bounds) -> bytes:
        try:
            with _deadline(bounds.seconds) as extensions:
                response = self._transport.handle_request(httpx.Request("GET", url, extensions=extensions))
                try:
                    return _body(url, response, bounds.size)
                finally:
                    response.close()
        except (httpx.TimeoutException, TimeoutError) as error:
            raise PageError(url, f"no whole reply in {format_duration(bounds.seconds)}") from error
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, OverflowError) as error:
            raise PageError(url, str(error) or type(error).__name__) from error

    def close(self) -> None:
        self._transport.close()


def _body(url: str, response: httpx.Response, limit: int) -> bytes:
    if response.status_code != httpx.codes.OK:
        target = response.headers.get("location")
        raise PageError(url, f"HTTP {response.status_code}" + (f", to {target!r:.200}" if target else ""))
    if response.headers.get("content-encoding", "identity") != "identity":
        raise PageError(url, "the reply is compressed, which was not asked for")
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > limit:
            raise PageError(url, f"the reply is over {format_size(limit)}")
    return bytes(body)


@contextmanager
def _deadline(seconds: float) -> Iterator[dict[str, Any]]:
    """A request's extensions that end it on time. httpx bounds each read, which a slow drip outlasts."""
    connections: list[socket.socket] = []
    passed = threading.Event()

    def cut() -> None:
        passed.set()
        for connection in connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def trace(event: str, details: dict[str, Any]) -> None:
        if event == "connection.connect_tcp.complete":
            # A copy, because TLS takes the original over.
            connections.append(details["return_value"].get_extra_info("socket").dup())
            if passed.is_set():
                cut()

    timer = threading.Timer(seconds, cut)
    timer.start()
    try:
        yield {"timeout": httpx.Timeout(seconds).as_dict(), "trace": trace}
    finally:
        timer.cancel()
        timer.join()
        for connection in connections:
            connection.close()
        if passed.is_set():
            raise TimeoutError


class Ration(NamedTuple):
    """How many pages of one sort a call may read, and for how long it may start new ones."""

    pages: int
    seconds: float

    def of(self, queue: Iterable[T], clock: Clock) -> Iterator[T]:
        deadline = clock.monotonic() + self.seconds
        for item in islice(queue, self.pages):
            if clock.monotonic() > deadline:
                return
            yield item
