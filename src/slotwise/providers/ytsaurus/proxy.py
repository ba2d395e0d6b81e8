"""Commands of the HTTP API, with deadlines and retries."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import httpx
import tenacity

from slotwise.model.clock import Clock
from slotwise.model.units import MB
from slotwise.providers.protocol import (
    OverloadedError,
    OverQuotaError,
    ProviderError,
    RefusedError,
    UnavailableError,
)
from slotwise.providers.ytsaurus import wire
from slotwise.providers.ytsaurus.credentials import find_authorities, find_proxy, find_token
from slotwise.providers.ytsaurus.settings import YtsaurusSettings

_LARGEST_REPLY = 256 * MB  # Far above the listing of the largest operation.
_BACKOFF = tenacity.wait_exponential(multiplier=0.2, max=5) + tenacity.wait_random(0, 0.2)


class CommandError(RefusedError):
    """The server understood the command and refused it. Callers tell the causes apart by `codes`."""

    def __init__(self, message: str, status: int, codes: set[int]) -> None:
        super().__init__(message)
        self.status, self.codes = status, codes


class _ThrottledError(OverloadedError):
    def __init__(self, message: str, retry_after: str) -> None:
        super().__init__(message)
        self.pause = float(retry_after) if retry_after.isdecimal() else 0.0


class Proxy:
    def __init__(
        self, settings: YtsaurusSettings, clock: Clock, transport: httpx.BaseTransport | None
    ) -> None:
        self._settings, self._clock, self._transport = settings, clock, transport
        self._client: httpx.Client | None = None

    @cached_property
    def url(self) -> str:
        return find_proxy(self._settings)

    def read(self, command: str, **parameters: Any) -> Any:
        return self._retried("GET", command, parameters)

    def change(self, command: str, **parameters: Any) -> None:
        """Sends a command that is safe to repeat, with retries."""
        self._retried("POST", command, parameters)

    def change_once(self, command: str, **parameters: Any) -> Any:
        return self._send("POST", command, parameters | {"mutation_id": _new_guid(), "retry": False})

    def close(self) -> None:
        if self._client is not None:
            self._client.close()
            self._client = None

    @contextmanager
    def understanding(self, what: str) -> Iterator[None]:
        """Turns errors in taking a reply apart into a failed reading."""
        try:
            yield
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UnavailableError(
                f"YTsaurus at {self.url} described {what} in a form that slotwise cannot read ({error!r}). "
                "Check that `proxy` is the cluster's HTTP proxy."
            ) from error

    def _retried(self, method: str, command: str, parameters: dict[str, Any]) -> Any:
        deadline = self._clock.monotonic() + self._settings.retry_for

        def pause(attempt: tenacity.RetryCallState) -> float:
            error = attempt.outcome.exception() if attempt.outcome else None
            asked = error.pause if isinstance(error, _ThrottledError) else 0
            # Proxies send a constant Retry-After of a minute, so one past the deadline says nothing.
            return max(_BACKOFF(attempt), asked if self._clock.monotonic() + asked < deadline else 0)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((OverloadedError, UnavailableError)),
            wait=pause,
            stop=lambda attempt: self._clock.monotonic() + attempt.upcoming_sleep >= deadline,
            sleep=self._clock.sleep,
            reraise=True,
        )
        return retrying(self._send, method, command, parameters)

    def _send(self, method: str, command: str, parameters: dict[str, Any]) -> Any:
        place = f"YTsaurus at {self.url}, {command}"
        try:
            response, body = self._exchange(method, command, wire.encode(parameters))
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError) as error:
            raise RefusedError(f'{place}: {error}. Write `proxy` like "http://yt.example".') from error
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise UnavailableError(f"{place}: no answer ({cause}). Check `proxy` and the network.") from error
        if not response.is_success or "X-YT-Error" in response.headers:
            failure = _failure(place, response, body)
            if isinstance(failure, OverloadedError | UnavailableError):
                # One name stands for many proxies, and only a new connection can reach another.
                self.close()
            raise failure
        try:
            return wire.decode(body)
        except (ValueError, RecursionError):
            raise UnavailableError(
                f"{place}: the answer is not JSON. Check that `proxy` is the cluster's HTTP proxy."
            ) from None

    def _exchange(self, method: str, command: str, parameters: str) -> tuple[httpx.Response, bytes]:
        headers = {"Accept": "application/json", "X-YT-Header-Format": "json"}
        # Read for each request, so that a replaced token needs no restart.
        if token := find_token(self._settings):
            headers["Authorization"] = f"OAuth {token}"
        if method == "GET":
            headers["X-YT-Parameters"], content = parameters, None
        else:
            headers["Content-Type"], content = "application/json", parameters
        timeout = self._settings.request_timeout
        if self._client is None:
            self._client = httpx.Client(transport=self._transport, timeout=timeout, verify=find_authorities())
        deadline = self._clock.monotonic() + timeout
        body = bytearray()
        with self._client.stream(
            method, f"{self.url}/api/v4/{command}", headers=headers, content=content
        ) as response:
            # httpx times each read, which does not bound a reply that trickles.
            for chunk in response.iter_bytes():
                body += chunk
                if self._clock.monotonic() > deadline or len(body) > _LARGEST_REPLY:
                    raise httpx.ReadTimeout("the reply did not end")
        return response, bytes(body)


def _failure(place: str, response: httpx.Response, body: bytes) -> ProviderError:
    try:
        error = wire.decode(response.headers.get("X-YT-Error") or body)
    except (ValueError, RecursionError):
        error = None  # A balancer's page.
    status, codes = response.status_code, wire.codes_of(error)
    message = f"{place}: {wire.words_of(error).rstrip('.') or f'HTTP {status}'}."
    if wire.Code.PROXY_BANNED in codes:
        return UnavailableError(message)
    if status in (429, 503) or codes & wire.OVERLOADED:
        return _ThrottledError(f"{message} It is overloaded.", response.headers.get("Retry-After", ""))
    if status >= 500 or codes & wire.TRANSIENT:
        return UnavailableError(message)
    if wire.Code.TOO_MANY_OPERATIONS in codes:
        return OverQuotaError(f"{message} End an operation in that scheduler pool, or choose another.")
    if status == 401 or codes & wire.UNAUTHENTICATED:
        message += " Give a valid token in `token_file`, YT_TOKEN or ~/.yt/token."
    elif status == 403 and codes:
        message += (
            " The proxy turns the token's user away. Name another in `proxy`, or ask its administrator."
        )
    elif status == 403 or codes & wire.FORBIDDEN:
        message += " The token's user needs to read the discovery path, and to read and manage the operation."
    elif not codes:
        message += " Check that `proxy` is the cluster's HTTP proxy."
    return CommandError(message, status, codes)


def _new_guid() -> str:
    return "-".join(f"{secrets.randbits(32):x}" for _ in range(4))
