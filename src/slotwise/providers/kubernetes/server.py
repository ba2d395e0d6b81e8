"""Requests to the API server, and what its refusals mean.

lightkube makes the connection. The requests are plain JSON, because its typed calls
cannot make a deletion conditional, and would drop a template's fields that they do not know.
"""

import json
import os
import random
import subprocess
from collections.abc import Collection, Mapping
from typing import Any

import httpx2
import msgspec
import tenacity
from lightkube import ConfigError
from lightkube.config import client_adapter
from lightkube.config.models import User, UserExec

from slotwise.model.clock import Clock
from slotwise.providers.kubernetes.kubeconfig import find_access
from slotwise.providers.kubernetes.settings import KubernetesSettings
from slotwise.providers.protocol import (
    OverloadedError,
    OverQuotaError,
    ProviderError,
    RefusedError,
    UnavailableError,
)

Json = dict[str, Any]
BUSY = (429, 503)
LONGEST_WAIT_SECONDS = 3
"""A longer Retry-After fails the call, and those after it, until that time has passed."""
LONGEST_QUIET_SECONDS = 300  # So that one absurd Retry-After cannot stop a pool for good.


class ApiServer:
    def __init__(self, settings: KubernetesSettings, clock: Clock) -> None:
        self._settings = settings
        self._clock = clock
        self._client: httpx2.Client | None = None
        self._extensions: dict[str, str] = {}
        self._quiet_until = clock.monotonic()
        self.namespace = ""
        """The pods' namespace, which is known from the first call on."""

    def call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        query: Mapping[str, str] = {},
        harmless: Collection[int] = (),
    ) -> Json:
        """`path` is below the namespace. A status in `harmless` gives an empty answer, not an error."""
        if (left := self._quiet_until - self._clock.monotonic()) > 0:
            raise OverloadedError(f"The Kubernetes API server asked to be left alone for {left:.0f}s more.")
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(
                lambda r: r.status_code in BUSY and _retry_after(r) <= LONGEST_WAIT_SECONDS
            ),
            wait=lambda state: (
                _retry_after(_last_response(state)) + random.uniform(0, 0.2 * state.attempt_number)
            ),
            stop=tenacity.stop_after_attempt(3),
            sleep=self._clock.sleep,
            retry_error_callback=_last_response,
        )
        response = retrying(self._send, method, path, body, query)
        if response.status_code == 401:
            self.close()  # The token may have expired. A new connection fetches it again.
            response = self._send(method, path, body, query)
        if response.status_code in harmless:
            return {}
        if response.status_code in BUSY:
            self._quiet_until = self._clock.monotonic() + min(_retry_after(response), LONGEST_QUIET_SECONDS)
        if not response.is_success:
            raise _failure(response)
        if not (answer := _json(response)):
            raise UnavailableError(f"{response.url.host} does not answer like a Kubernetes API server.")
        return answer

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def _send(self, method: str, path: str, body: Json | None, query: Mapping[str, str]) -> httpx2.Response:
        client = self._client = self._client or self._connect()
        try:
            url = f"api/v1/namespaces/{self.namespace}/{path}"
            return client.request(method, url, json=body, params=query, extensions=self._extensions)
        except (httpx2.HTTPError, ConfigError) as error:
            raise UnavailableError(f"No answer from Kubernetes at {client.base_url}: {error}") from error

    def _connect(self) -> httpx2.Client:
        timeout = self._settings.timeout
        try:
            config, server_name, proxy = find_access(self._settings)
            user = config.user or User()
            if user.exec:
                user = msgspec.structs.replace(user, token=_plugin_token(user.exec, timeout), exec=None)
            parameters = client_adapter.ConnectionParams(
                timeout=httpx2.Timeout(timeout), proxy=_usable(proxy)
            )
            client = client_adapter.Client(config._replace(user=user), parameters)
        except (ConfigError, ImportError, OSError, ValueError, httpx2.InvalidURL) as error:
            raise RefusedError(
                f"Cannot use the kubeconfig: {error}. Check `kubeconfig` and `context`."
            ) from error
        self._extensions = {"sni_hostname": server_name} if server_name else {}
        self.namespace = self._settings.namespace or config.namespace
        return client


def _usable(proxy: str | None) -> str | None:
    if not proxy:
        return None
    try:
        httpx2.Proxy(proxy)
    except (ValueError, httpx2.InvalidURL):
        # The library's message may quote a password.
        raise ConfigError("its proxy-url is not an http, https or socks5 URL") from None
    return proxy


def _plugin_token(plugin: UserExec, timeout: float) -> str:
    """Runs a credential plugin. lightkube would do so with no deadline, and only for the beta protocol."""
    request = {"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": {"interactive": False}}
    more = {variable.name: variable.value for variable in plugin.env or ()}
    try:
        done = subprocess.run(
            [plugin.command, *(plugin.args or ())],
            env={**os.environ, **more, "KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise UnavailableError(f"The credential plugin {plugin.command} took over {timeout:g}s.") from None
    try:
        return str(json.loads(done.stdout)["status"]["token"])
    except (KeyError, TypeError, ValueError):
        said = done.stderr.decode(errors="replace").strip()[-500:]
        raise RefusedError(f"The credential plugin {plugin.command} gave no token. {said}".strip()) from None


def _last_response(state: tenacity.RetryCallState) -> httpx2.Response:
    assert state.outcome
    response: httpx2.Response = state.outcome.result()
    return response


def _retry_after(response: httpx2.Response) -> int:
    asked = response.headers.get("Retry-After", "")
    return int(asked) if asked.isdecimal() else 0


def _json(response: httpx2.Response) -> Json:
    try:
        answer = response.json()
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}


def _failure(response: httpx2.Response) -> ProviderError:
    status = response.status_code
    said = str(_json(response).get("message") or f"HTTP {status}")[:1000]
    # A full quota and a missing permission are both 403s. Only the words tell them apart.
    if status == 403 and ("exceeded quota" in said or "status unknown for quota" in said):
        return OverQuotaError(f"Kubernetes has no quota left: {said}")
    if status in BUSY or (status == 409 and "resourcequotas" in said):
        return OverloadedError(f"The Kubernetes API server is busy: {said}")
    if status >= 500 or status in (408, 409):
        return UnavailableError(f"The Kubernetes API server failed: {said}")
    if status == 401:
        return RefusedError("Kubernetes does not accept our credentials. Check `kubeconfig` and `context`.")
    if status == 403 and " cannot " in said:
        return RefusedError(f"Kubernetes refused: {said}. Grant the Role in deploy/kubernetes/rights.yaml.")
    return RefusedError(f"Kubernetes refused: {said}. Check the pool's size, `namespace` and `template`.")
