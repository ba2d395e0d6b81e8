"""Finds the service and calls it."""

import fcntl
import io
import json
import os
import re
import socket
import ssl
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import httpx
from tenacity import Retrying, retry_if_exception, wait_exponential

from slotwise.model.calls import CLIENT_HEADER
from slotwise.model.errors import DeniedError, FullDiskError, InputError, OutageError, UnreachableError
from slotwise.model.ownership import DEFAULT_STATE, LOCK_FILE, TOKEN_FILE, Owner

_CONNECT_SECONDS = 10  # TCP has tried four times by then.
_TIMEOUT = httpx.Timeout(600, connect=_CONNECT_SECONDS)
"""Storing or cancelling the largest submission takes minutes on a slow disk."""
_NO_REUSE = httpx.Limits(max_keepalive_connections=0)
"""Each request has a socket of its own, so that a forked child never shares one with its parent."""
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:|/|$)")
_WRONG_PEER = re.compile("CERTIFICATE_VERIFY_FAILED|WRONG_VERSION_NUMBER|illegal status line")
"""httpx tells only by these words that the peer is not trusted, or speaks another protocol."""
_PATIENCE = 3  # Seconds: a restart of the service, but no long wait at a wrong URL.
_SUPERVISOR_PATIENCE = 24 * 3600
"""A supervisor waits out an outage. If that outlasts the lease, its agent ends it."""
_ERRORS = {
    **dict.fromkeys((400, 413, 422), InputError),
    **dict.fromkeys((401, 403), DeniedError),
    503: OutageError,
    507: FullDiskError,
}
"""What the service means by each status that it refuses a request with."""
_PROXY_OUTAGES = (429, 502, 503, 504)


class NotRunningError(OutageError):
    """The state folder has no living owner, so its store may be read directly."""


class Connection:
    """Repeats a request that got no answer, for `patience` seconds.

    That is safe for every route: those that create work know a repeat by its `Idempotency-Key`.
    """

    is_transient = False
    """Whether the tasks that this client submits are of no use once it has gone."""
    client = ""
    """This client's name, by which the service can tell when it has gone."""

    def __init__(self, url: str, token: str, authority: str = "", patience: float = _PATIENCE) -> None:
        if not (token.isascii() and token.isprintable()):
            raise InputError(
                "the token has characters that no token has; copy it again from the state folder"
            )
        self.url, self.client = _base_url(url), self.client or new_key()
        self._token, self._patience = token, patience
        try:
            self._trust = self.url.startswith("https") and ssl.create_default_context(
                cadata=authority or None
            )
        except (ssl.SSLError, TypeError):
            raise InputError("SLOTWISE_AUTHORITY must hold a certificate as PEM text") from None

    @classmethod
    def find(
        cls, state: Path | None = None, url: str | None = None, token: str | None = None
    ) -> "Connection":
        return cls(*locate(state, url, token))

    def get(self, route: str, **query: object) -> Any:
        return self._parsed(self._call("GET", _with_query(route, query), b"", {}).content)

    def stream(self, route: str, **query: object) -> Iterator[bytes]:
        """Yields the answer as it comes."""
        with closing(self._call("GET", _with_query(route, query), b"", {}, stream=True)) as response:
            try:
                yield from response.iter_bytes()
            except httpx.RequestError as error:
                raise OutageError(f"the service at {self.url} broke off its answer: {error}") from error

    def post(self, route: str, body: object, key: str | None = None) -> Any:
        return self._parsed(self.post_for_bytes(route, body, key))

    def post_for_bytes(self, route: str, body: object, key: str | None = None) -> bytes:
        """Posts bytes as they are, or else JSON. `key` is the `Idempotency-Key`, by default a new one."""
        headers = {
            "Idempotency-Key": new_key() if key is None else key.encode("unicode_escape").decode().strip()
        }
        if not isinstance(body, bytes):
            body, headers["Content-Type"] = (
                json.dumps(body, separators=(",", ":")).encode(),
                "application/json",
            )
        return self._call("POST", route, body, headers).content

    def submit(
        self, document: object, key: str | None = None, route: str = "/v1/batches", **query: object
    ) -> Any:
        return self.post(_with_query(route, query | {"transient": self.is_transient or None}), document, key)

    def close(self) -> None:
        """Each request has a socket of its own, so there is none to close here."""

    def leave_to_parent(self) -> None:
        """Gives up a forked child's share in what its parent holds."""

    def _call(
        self, method: str, route: str, body: bytes, headers: Mapping[str, str], stream: bool = False
    ) -> httpx.Response:
        # Patience begins with the first failure, since a request may rightly have waited for long before it.
        first_failure = cache(time.monotonic)
        retrying = Retrying(
            retry=retry_if_exception(_is_outage),
            stop=lambda _: first_failure() + self._patience <= time.monotonic(),
            wait=wait_exponential(0.1, max=1),
            reraise=True,
        )
        try:
            response = retrying(self._send, method, route, body, headers, stream)
        except httpx.InvalidURL:
            raise InputError("the request names too many tasks; name a kind or a batch instead") from None
        except httpx.RequestError as error:
            kind = OutageError if _is_outage(error) else UnreachableError
            raise kind(f"cannot reach the service at {self.url}: {error}") from error
        if not response.is_success:
            raise self._refusal(response)
        return response

    def _send(
        self, method: str, route: str, body: bytes, headers: Mapping[str, str], stream: bool
    ) -> httpx.Response:
        request = httpx.Request(
            method,
            self.url + route,
            headers={"Authorization": f"Bearer {self._token}".strip(), CLIENT_HEADER: self.client, **headers},
            # Given bytes, httpx would copy the rest of a large body after each piece that it sends.
            content=io.BytesIO(body),
            extensions={"timeout": _TIMEOUT.as_dict()},
        )
        # Unlike `httpx.Client`, a transport uses no proxy of the environment, and writes no log line.
        response = httpx.HTTPTransport(verify=self._trust, limits=_NO_REUSE).handle_request(request)
        if not (stream and response.is_success):
            response.read()
        return response

    def _parsed(self, answer: bytes) -> Any:
        try:
            return json.loads(answer)
        except ValueError:
            raise UnreachableError(f"{self.url} does not answer as slotwise does. Check the URL.") from None

    def _refusal(self, response: httpx.Response) -> Exception:
        status = response.status_code
        with suppress(ValueError, KeyError, TypeError):
            return _ERRORS[status](str(response.json()["detail"]))
        if status in _PROXY_OUTAGES:
            return OutageError(f"{self.url} answered {status}: the service behind it is down or busy.")
        advice = "See the service's log." if status == 500 else "Check the URL, and the service's version."
        return UnreachableError(f"{self.url} answered {status}, and not as slotwise does. {advice}")


def _base_url(url: str) -> str:
    """Returns the URL with a scheme, and with no password, query or closing slash."""
    try:
        parts = urlsplit(url if "://" in url else f"{'http' if _LOOPBACK.match(url) else 'https'}://{url}")
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            host = parts.netloc.rpartition("@")[2]
            return str(httpx.URL(f"{parts.scheme}://{host}{parts.path}")).rstrip("/")
    except (ValueError, httpx.InvalidURL):
        pass
    raise InputError("the service's URL is not well formed; write it like https://host:8470")


def _with_query(route: str, query: Mapping[str, object]) -> str:
    given = {key: value for key, value in query.items() if value is not None}
    return f"{route}?{urlencode(given, doseq=True, errors='replace')}"


def _is_outage(error: BaseException) -> bool:
    return isinstance(error, httpx.TransportError) and not _WRONG_PEER.search(str(error))


def lines_of(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines


def new_key() -> str:
    return os.urandom(16).hex()


def names_a_url(state: Path | None, url: str | None) -> bool:
    return bool(url or (os.environ.get("SLOTWISE_URL") and state is None))


def locate(state: Path | None, url: str | None, token: str | None) -> tuple[str, str, str, float]:
    """Returns the arguments of a `Connection`.

    The service is found by `url`, else by `state`, else by SLOTWISE_URL (a supervisor has it), else by the
    default folder.
    """
    inherited = os.environ.get("SLOTWISE_URL")
    folder = state or Path(DEFAULT_STATE)
    if names_a_url(state, url):
        owner = Owner.read(folder)
        token = token or os.environ.get("SLOTWISE_TOKEN")
        # A mistyped port must not hand this folder's token to whoever listens there.
        if not token and (state or (owner and (url or "").rstrip("/") in (owner.local_url, owner.url))):
            token = _read_token(folder)
        if not token:
            raise DeniedError("no token for that URL. Set SLOTWISE_TOKEN, or name its folder with --state.")
        authority = os.environ.get("SLOTWISE_AUTHORITY") or (owner.authority if owner else "")
        patience = _SUPERVISOR_PATIENCE if "SLOTWISE_ATTEMPT" in os.environ else _PATIENCE
        return url or inherited or "", token.strip(), authority, patience
    owner = living_owner(folder)
    here = owner.host == socket.gethostname()
    if not (here or owner.url):
        raise UnreachableError(
            f"{folder} belongs to {owner}, which listens on loopback only. "
            f"Run this on {owner.host}, or set `controller.listen` there."
        )
    # Inside a supervisor, the folder's own token would hide whose tasks these are.
    own = (
        os.environ.get("SLOTWISE_TOKEN") if inherited and inherited in (owner.local_url, owner.url) else None
    )
    return (
        owner.local_url if here else owner.url,
        token or own or _read_token(folder),
        owner.authority,
        _PATIENCE,
    )


def living_owner(folder: Path) -> Owner:
    """Returns the service that holds the folder, and waits a little if it is still starting."""
    deadline = time.monotonic() + _CONNECT_SECONDS
    while (owner := Owner.read(folder)) and _is_alive(owner, folder):
        if owner.local_url:
            return owner
        if time.monotonic() > deadline:
            raise OutageError(f"{folder} belongs to {owner}, which is still starting. Try again shortly.")
        time.sleep(0.05)
    raise NotRunningError(
        f"no service is running for {folder}. Start one with `slotwise serve`, or give --state or --url."
    )


def _is_alive(owner: Owner, folder: Path) -> bool:
    if owner.host != socket.gethostname():
        return owner.is_elsewhere(folder)
    try:
        # The lock goes with its process, whereas a process id may be a zombie's or be used again.
        with (folder / LOCK_FILE).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except OSError:
        return True
    return False


def _read_token(folder: Path) -> str:
    try:
        return (folder / TOKEN_FILE).read_text().strip()
    except OSError as error:
        raise DeniedError(
            f"no token: cannot read {folder / TOKEN_FILE} ({error.strerror}). "
            "Set SLOTWISE_TOKEN to the service's."
        ) from error
