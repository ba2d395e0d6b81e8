"""The service's socket, and the addresses at which it is reached."""

import ipaddress
import re
import socket
import ssl
from dataclasses import dataclass

from slotwise.config.settings import ControllerSettings
from slotwise.model.errors import InputError
from slotwise.store.database import Store


@dataclass(frozen=True, slots=True)
class Listener:
    socket: socket.socket
    local_url: str
    url: str
    """For other hosts. Empty if only this one can connect."""
    authority: str


def listen(settings: ControllerSettings, store: Store) -> Listener:
    """Port 0 is chosen once for a store, so that agents find a restarted controller."""
    host, port = settings.address
    last_port = int(store.get("port", 0))
    try:
        try:
            server = _bind(host, port or last_port)
        except OSError:
            awaited = store.row("SELECT 1 FROM workers WHERE stopped IS NULL AND lease")
            if port or awaited:
                raise
            server = _bind(host, 0)
    except OSError as error:
        fix = (
            "change `controller.listen`"
            if port
            else "name another in `controller.listen` and lose the workers"
        )
        raise InputError(
            f"cannot listen on {host}:{port or last_port}: {error.strerror}. Free the port, or {fix}."
        ) from error
    bound, port = server.getsockname()[:2]
    store.put("port", port)

    address, scheme = ipaddress.ip_address(bound), "https" if settings.tls else "http"
    if address.is_unspecified:
        here, there = "127.0.0.1", socket.gethostname()
    else:
        here = there = f"[{host}]" if ":" in host else host
    url = (settings.url or "").rstrip("/") or ("" if address.is_loopback else f"{scheme}://{there}:{port}")
    # A certificate names the host that others dial, seldom the loopback address.
    local_url = url if settings.tls and url else f"{scheme}://{here}:{port}"
    return Listener(server, local_url, url, _authority(settings))


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    server = socket.create_server((host, port), family=family, backlog=2048, dualstack_ipv6=host == "::")
    # Accepted connections inherit this. Without it, small replies wait for an acknowledgement.
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server


def _authority(settings: ControllerSettings) -> str:
    if settings.tls is None:
        return ""

    tls = settings.tls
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
