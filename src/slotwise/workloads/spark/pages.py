"""Reading Spark's web pages, within bounds of size, time and number."""

import socket
import ssl
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import httpx
import msgspec

from slotwise.model.clock import Clock
from slotwise.model.errors import InputError, UnreachableError
from slotwise.model.units import KB, MB, format_duration, format_size
from slotwise.parsing.text import read_text

T = TypeVar("T")


class Bounds(NamedTuple):
    """What a request for one sort of page may take, and have."""

    seconds: float
    size: int
    may_log_in: bool = False
    """Only for the master's own pages. Its reverse proxy would pass the credential on to an application."""


MASTER = Bounds(10, 64 * MB, may_log_in=True)
WORKER = Bounds(2, 16 * MB)
DRIVER = Bounds(2, 4 * MB)
DRIVER_HISTORY = Bounds(4, 32 * MB)
"""For a driver's threads, and for all the jobs, stages or queries that it still has."""
_LONGEST_LOGIN = 16 * KB  # More than servers take in a header.
_LOGIN_STATUSES = (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN)


class PageError(UnreachableError):
    def __init__(self, url: str, cause: str) -> None:
        super().__init__(f"{url}: {cause}")


class LoginError(PageError):
    """The page is behind a login, or has refused the one that it was given."""


class Pages:
    """Sends plain GETs: no cookies or proxies, and no redirect is followed."""

    def __init__(self, transport: httpx.BaseTransport | None, authorization_file: Path | None = None) -> None:
        self._authorization_file = authorization_file
        # Each request has its own connection, so that its deadline can cut it.
        self._transport = transport or httpx.HTTPTransport(
            verify=_trust(), limits=httpx.Limits(max_keepalive_connections=0)
        )

    def json(self, url: str, shape: type[T], bounds: Bounds) -> T:
        try:
            return msgspec.json.decode(self.get(url, bounds), type=shape)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise PageError(url, f"the reply is not Spark's JSON ({error})") from error

    def get(self, url: str, bounds: Bounds) -> bytes:
        headers = self._login() if bounds.may_log_in else {}
        try:
            with _deadline(bounds.seconds) as extensions:
                request = httpx.Request("GET", url, headers=headers, extensions=extensions)
                response = self._transport.handle_request(request)
                try:
                    return _body(url, response, bounds)
                finally:
                    response.close()
        except (httpx.TimeoutException, TimeoutError) as error:
            raise PageError(url, f"no whole reply in {format_duration(bounds.seconds)}") from error
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, OverflowError) as error:
            raise PageError(url, str(error) or type(error).__name__) from error

    def close(self) -> None:
        self._transport.close()

    def _login(self) -> dict[str, str]:
        """The file is read each time, so that a token can be renewed in place."""
        if (path := self._authorization_file) is None:
            return {}
        try:
            text = read_text(path, _LONGEST_LOGIN).strip()
        except InputError as error:
            raise UnreachableError(f"`spark.authorization_file`: {error}") from error
        if not (text and text.isascii() and text.isprintable()):
            raise UnreachableError(f'{path} must hold one line, such as "Basic …" or "Bearer …".')
        return {"Authorization": text}


@cache
def _trust() -> ssl.SSLContext:
    """One for all clusters, since the system's certificates take a megabyte."""
    return ssl.create_default_context()


def _body(url: str, response: httpx.Response, bounds: Bounds) -> bytes:
    if response.status_code != httpx.codes.OK:
        target = response.headers.get("location")
        # A redirect is how a single sign-on asks for a login.
        kind = LoginError if target or response.status_code in _LOGIN_STATUSES else PageError
        raise kind(url, f"HTTP {response.status_code}" + (f", to {target!r:.200}" if target else ""))
    if response.headers.get("content-encoding", "identity") != "identity":
        raise PageError(url, "the reply is compressed, which was not asked for")
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > bounds.size:
            raise PageError(url, f"the reply is over {format_size(bounds.size)}")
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
