"""Finds the service and calls it. On `http.client`: httpx and tenacity add 0.14 s to a `submit` of 0.2 s."""

import fcntl
import http.client
import json
import os
import re
import socket
import ssl
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from slotwise.model.calls import CLIENT_HEADER
from slotwise.model.errors import DeniedError, FullDiskError, InputError, UnreachableError
from slotwise.model.ownership import DEFAULT_STATE, LOCK_FILE, TOKEN_FILE, Owner

_CONNECT_SECONDS = 10  # TCP has tried four times by then.
_ANSWER_SECONDS = 600
"""Storing or cancelling the largest submission takes minutes on a slow disk."""
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:|/|$)")
_PATIENCE = 3  # Seconds: a restart of the service, but no long wait at a wrong URL.
_SUPERVISOR_PATIENCE = 24 * 3600
"""A supervisor waits out an outage. If that outlasts the lease, its agent ends it."""


class NotRunningError(UnreachableError):
    """The state folder has no living owner, so its store may be read directly."""


class Connection:
    is_transient = False
    """What it submits is of no use once it has gone."""
    client = ""
    """Its name, by which the service can tell when it has gone."""

    def __init__(
        self,
        url: str,
        token: str,
        authority: str = "",
        patience: float = _PATIENCE,
        timeout: float = _ANSWER_SECONDS,
    ) -> None:
        try:
            self._address = urlsplit(
                url if "://" in url else f"{'http' if _LOOPBACK.match(url) else 'https'}://{url}"
            )
            self._port = self._address.port
        except ValueError:
            raise InputError(
                "the service's URL is not well formed; write it like https://host:8470"
            ) from None
        if self._address.scheme not in ("http", "https") or not self._address.hostname:
            raise InputError("the service's URL must start with http:// or https:// and name a host")
        if not (token.isascii() and token.isprintable()):
            raise InputError(
                "the token has characters that no token has; copy it again from the state folder"
            )
        self.url = f"{self._address.scheme}://{self._address.netloc.rpartition('@')[2]}"
        self._token, self._authority, self._patience = token, authority, patience
        self._timeout, self.client = timeout, self.client or new_key()

    @classmethod
    def find(
        cls, state: Path | None = None, url: str | None = None, token: str | None = None
    ) -> "Connection":
        return cls(*locate(state, url, token))

    def get(self, route: str, **query: object) -> Any:
        return self._parsed(self.stream(route, **query))

    def post(self, route: str, body: object, headers: Mapping[str, str] = {}) -> Any:
        """A body that is not bytes goes as JSON."""
        return self._parsed(self.post_for_bytes(route, body, headers))

    def post_for_bytes(self, route: str, body: object, headers: Mapping[str, str] = {}) -> Iterator[bytes]:
        """A call that got no answer is made again. A repeated `retry` may rerun what failed in between."""
        if isinstance(body, bytes):
            return self._call("POST", route, body, headers)
        payload = json.dumps(body, separators=(",", ":")).encode()
        return self._call("POST", route, payload, {"Content-Type": "application/json", **headers})

    def submit(self, document: object, key: str | None = None, route: str = "/v1/batches") -> Any:
        key = new_key() if key is None else key.encode("unicode_escape").decode()
        query = f"{'&' if '?' in route else '?'}transient=true" if self.is_transient else ""
        return self.post(route + query, document, {"Idempotency-Key": key})

    def close(self) -> None:
        """Each request has a socket of its own, so there is none to close here."""

    def leave_to_parent(self) -> None:
        """For a forked child: give up its share in what the parent holds."""

    def stream(self, route: str, **query: object) -> Iterator[bytes]:
        given = {key: value for key, value in query.items() if value is not None}
        return self._call("GET", f"{route}?{urlencode(given, doseq=True, errors='replace')}", None, {})

    def _call(
        self, method: str, route: str, body: bytes | None, headers: Mapping[str, str]
    ) -> Iterator[bytes]:
        deadline, pause = None, 0.05
        while True:
            connection = self._open()
            try:
                connection.connect()
                connection.sock.settimeout(self._timeout)
                path = self._address.path.rstrip("/") + route
                connection.request(
                    method,
                    path,
                    body,
                    {"Authorization": f"Bearer {self._token}", CLIENT_HEADER: self.client, **headers},
                )
                response = connection.getresponse()
                first = response.read(65536)
                break
            except (OSError, http.client.HTTPException) as error:
                connection.close()
                deadline = deadline or time.monotonic() + self._patience
                if time.monotonic() >= deadline or isinstance(error, ssl.SSLCertVerificationError):
                    raise UnreachableError(f"cannot reach the service at {self.url}: {error}") from error
                time.sleep(pause := min(2 * pause, 1))
        try:
            if response.status >= 300:
                raise self._refusal(response.status, first)
            yield first
            while chunk := response.read(65536):
                yield chunk
            # Read in pieces, an answer that is shorter than it was said to be simply ends.
            if response.length:
                raise ConnectionError(f"{response.length:,} bytes are missing")
        except (OSError, http.client.HTTPException) as error:
            raise UnreachableError(f"the service at {self.url} broke off its answer: {error}") from error
        finally:
            connection.close()

    def _parsed(self, chunks: Iterator[bytes]) -> Any:
        try:
            return json.loads(b"".join(chunks))
        except ValueError:
            raise UnreachableError(f"{self.url} does not answer as slotwise does. Check the URL.") from None

    def _open(self) -> http.client.HTTPConnection:
        host, timeout = self._address.hostname or "", min(_CONNECT_SECONDS, self._timeout)
        if self._address.scheme == "http":
            return http.client.HTTPConnection(host, self._port, timeout=timeout)
        try:
            trust = ssl.create_default_context(cadata=self._authority or None)
        except (ssl.SSLError, TypeError):
            raise InputError("SLOTWISE_AUTHORITY must hold a certificate as PEM text") from None
        return http.client.HTTPSConnection(host, self._port, timeout=timeout, context=trust)

    def _refusal(self, status: int, body: bytes) -> Exception:
        try:
            message = str(json.loads(body)["detail"])
        except (ValueError, KeyError, TypeError):
            return UnreachableError(f"{self.url} answered {status}, and not as slotwise does. Check the URL.")
        if status == 507:
            return FullDiskError(message)
        if status in (401, 403):
            return DeniedError(message)
        return InputError(message) if status in (400, 413, 422) else UnreachableError(message)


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
    """The arguments of a `Connection`.

    By `url`, else by `state`, else by SLOTWISE_URL (a supervisor has it), else by the default folder.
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
    """Waits a little for one that is still starting."""
    deadline = time.monotonic() + _CONNECT_SECONDS
    while (owner := Owner.read(folder)) and _is_alive(owner, folder):
        if owner.local_url:
            return owner
        if time.monotonic() > deadline:
            raise UnreachableError(
                f"{folder} belongs to {owner}, which is still starting. Try again shortly."
            )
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
