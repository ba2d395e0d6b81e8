"""The service's socket, and the addresses at which it is reached."""

import errno
import ipaddress
import math
import re
import resource
import socket
import ssl
import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import structlog

from slotwise.config.settings import ControllerSettings, TlsSettings
from slotwise.model.errors import InputError
from slotwise.store.controllers import awaits_agents
from slotwise.store.database import Store

log = structlog.get_logger()

_SHARE_FOR_CALLERS = 0.75  # Of the descriptors.
_WARNING_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Listener:
    socket: socket.socket
    local_url: str
    url: str
    """This URL is for other hosts. It is empty if only this one can connect."""
    tls: TlsSettings | None
    authority: str


def listen(settings: ControllerSettings, store: Store) -> Listener:
    """Opens the service's socket. Port 0 is chosen once for a store, so that agents outlive a restart."""
    awaited = awaits_agents(store)
    host, last_host = socket.gethostname(), store.get("host")
    if awaited and settings.url == "auto" and last_host not in (None, host):
        log.warning(
            "the workers dial the host that this folder came from; their tasks run again after the lease",
            host=last_host,
        )
        awaited = False
    with ExitStack() as undo:
        server = undo.enter_context(_open(settings, int(store.get("port", 0)), awaited))
        listener = _listener(server, settings, store)
        undo.pop_all()
    store.put("host", host)
    store.put("port", server.getsockname()[1])
    return listener


def listen_aside(settings: ControllerSettings, store: Store) -> Listener:
    """Opens a socket for a copy of a state folder, leaving the original its port, its URL and its agents."""
    aside = ControllerSettings()
    # A user's certificate is for the original's URL.
    if settings.address[1] not in (0, store.get("port")) and not isinstance(settings.tls, TlsSettings):
        aside = ControllerSettings(listen=settings.listen, tls=settings.tls)
    return _listener(_open(aside, 0, awaited=False), aside, store)


def _open(settings: ControllerSettings, last_port: int, awaited: bool) -> socket.socket:
    """Binds the configured port, or else the last. If no agent is `awaited` there, any port will do."""
    host, port = settings.address
    try:
        try:
            return _bind(host, port or last_port)
        except OSError:
            if port or awaited:
                raise
            return _bind(host, 0)
    except OSError as error:
        fix = (
            "change `controller.listen`"
            if port
            else "name another in `controller.listen` and lose the workers"
        )
        raise InputError(
            f"cannot listen on {host}:{port or last_port}: {error.strerror}. Free the port, or {fix}."
        ) from error


def _listener(server: socket.socket, settings: ControllerSettings, store: Store) -> Listener:
    bound, port = server.getsockname()[:2]
    address, auto = ipaddress.ip_address(bound), settings.url == "auto"
    given_url = "" if auto else (settings.url or "").rstrip("/")
    tls = given_tls = settings.tls if isinstance(settings.tls, TlsSettings) else None
    if address.is_unspecified:
        here, there = "127.0.0.1", socket.gethostname()
    else:
        here = there = settings.address[0]
    if settings.uses_tls and not given_tls:
        # Imported late, since the library is slow to load and most runs need no certificate.
        from slotwise.service.certificates import make_certificate

        assert store.path
        # "localhost" is for a browser at the end of an SSH tunnel.
        hosts = urlsplit(given_url).hostname or there, there, here, "localhost"
        tls = make_certificate(store.path.parent, hosts)

    def url_of(host: str) -> str:
        return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"

    url = given_url or (url_of(there) if auto or not address.is_loopback else "")
    # A user's certificate names the host that others dial, seldom the loopback address.
    local_url = url if given_tls and url else url_of(here)
    return Listener(server, local_url, url, tls, _authority(tls) if tls else "")


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    server = socket.create_server((host, port), family=family, backlog=2048, dualstack_ipv6=host == "::")
    # Accepted connections inherit this. Without it, small replies wait for an acknowledgement.
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return _LimitedSocket(server)


class _LimitedSocket(socket.socket):
    """Hangs up on callers who would take the descriptors that the store and the providers need."""

    def __init__(self, server: socket.socket) -> None:
        super().__init__(fileno=server.detach())
        self._limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._warned = -math.inf

    def accept(self) -> tuple[socket.socket, Any]:
        try:
            connection, address = super().accept()
            # The lowest free number is given out, so a high one means that few are left.
            if connection.fileno() < self._limit * _SHARE_FOR_CALLERS:
                return connection, address
            connection.close()
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE):
                raise
        if time.monotonic() > self._warned + _WARNING_SECONDS:
            self._warned = time.monotonic()
            log.warning(
                "turning callers away", problem=f"only {self._limit} files may be open; see `ulimit -Hn`"
            )
        # To the server, nobody had called. It would log a traceback for any other error.
        raise BlockingIOError


def _authority(tls: TlsSettings) -> str:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls.certificate, tls.key, password="")
        text = (tls.authority or tls.certificate).read_text()
    except (OSError, ValueError) as error:
        raise InputError(
            f"`controller.tls`: cannot use {tls.certificate} with {tls.key}: {error}. "
            "Both must be PEM files, and the key must have no passphrase."
        ) from error
    # The file may hold the key as well, which must go to no agent.
    return "\n".join(re.findall(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", text, re.DOTALL))
