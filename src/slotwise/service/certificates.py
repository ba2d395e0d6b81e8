"""The state folder's own certificates, for a controller that is given none.

Agents trust an authority that is made once for the state folder. It signs a new certificate at each start,
for the names that the controller has then, so neither a restart nor a new name costs their trust.
"""

import ipaddress
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from slotwise.config.settings import TlsSettings
from slotwise.model.errors import InputError
from slotwise.store.folder import write_private

AUTHORITY_FILE = "authority.pem"
AUTHORITY_KEY_FILE = "authority-key.pem"
SERVER_KEY_FILE = "server-key.pem"

# Valid at any time, since an expiry or a node's wrong clock would cut off running workers.
# The end is how RFC 5280 writes "never".
_VALID_FROM, _VALID_UNTIL = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
_AUTHORITY_NAME, _SERVER_NAME = "slotwise authority", "slotwise controller"
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)

_Key = ec.EllipticCurvePrivateKey


def make_certificate(folder: Path, hosts: Iterable[str]) -> TlsSettings:
    """Writes a server certificate for `hosts`, which are names or addresses, and returns its files."""
    signer, authority = _authority(folder / AUTHORITY_KEY_FILE)
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _draft(_SERVER_NAME, key)
        .add_extension(x509.SubjectAlternativeName(map(_host, dict.fromkeys(hosts))), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
        .sign(signer, hashes.SHA256())
    )
    server, public = folder / SERVER_KEY_FILE, folder / AUTHORITY_FILE
    write_private(server, _key_text(key) + _text(certificate))
    write_private(public, _text(authority))
    return TlsSettings(certificate=server, key=server, authority=public)


def _authority(path: Path) -> tuple[_Key, x509.Certificate]:
    """Returns the authority's key and certificate. They share a file, so a crash cannot leave only one."""
    if not path.exists():
        new = ec.generate_private_key(ec.SECP256R1())
        certificate = (
            _draft(_AUTHORITY_NAME, new)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
            .sign(new, hashes.SHA256())
        )
        write_private(path, _key_text(new) + _text(certificate))
    try:
        text = path.read_bytes()
        key, certificate = (
            serialization.load_pem_private_key(text, None),
            x509.load_pem_x509_certificate(text),
        )
    except (OSError, ValueError, TypeError) as error:
        raise _unusable(path, error.strerror if isinstance(error, OSError) else "it is damaged") from error
    if not isinstance(key, _Key) or certificate.issuer != _name(_AUTHORITY_NAME):
        raise _unusable(path, "slotwise did not make it (a certificate of your own goes in `controller.tls`)")
    return key, certificate


def _unusable(path: Path, why: str | None) -> InputError:
    return InputError(
        f"cannot use {path}: {why}. Restore it from a backup, or delete it and lose the running workers."
    )


def _draft(name: str, key: _Key) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        issuer_name=_name(_AUTHORITY_NAME),
        subject_name=_name(name),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=_VALID_FROM,
        not_valid_after=_VALID_UNTIL,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _name(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        pass
    try:
        return x509.DNSName(host.encode("idna").decode())
    except ValueError:
        raise InputError(
            f'no certificate can be made for "{host}", which is not a valid host name. '
            "Name another in `controller.url` or `controller.listen`."
        ) from None


def _text(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(serialization.Encoding.PEM).decode()


def _key_text(key: _Key) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()
