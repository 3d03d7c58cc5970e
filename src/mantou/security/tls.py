"""Build a server's TLS context from PEM or PKCS#12 files."""

import os
import shlex
import ssl
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.serialization.pkcs12 import PKCS12KeyAndCertificates

_JAVA_FORMATS = {b"\xfe\xed\xfe\xed": "JKS", b"\xce\xce\xce\xce": "JCEKS"}
_VERSIONS = {"TLSv1.2": ssl.TLSVersion.TLSv1_2, "TLSv1.3": ssl.TLSVersion.TLSv1_3}


class TlsError(Exception):
    """The keys cannot be used. The text names the file and the fix, and holds no secret."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Keys:
    # PEM with the chain, or PKCS#12 with the key as well.
    certificate: Path
    # PEM. None if the key is in `certificate`.
    key: Path | None = None
    password: str | None = field(default=None, repr=False)
    # The certificates that a client's must be, or be signed by.
    trusted: Path | None = None
    trusted_password: str | None = field(default=None, repr=False)


def server_context(
    keys: Keys, *, clients: ssl.VerifyMode = ssl.CERT_NONE, protocols: list[str] | None = None
) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    if protocols:
        versions = [_VERSIONS[name] for name in protocols if name in _VERSIONS]
        if not versions:
            raise TlsError(f"{', '.join(protocols)} is not offered. Enable TLSv1.2 or TLSv1.3.")
        context.minimum_version, context.maximum_version = min(versions), max(versions)
    _load_identity(context, keys)
    if clients != ssl.CERT_NONE:
        _load_trusted(context, keys)
        context.verify_mode = clients
        # As in Java, any certificate of the trust store is an anchor, self-signed or not.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def _load_identity(context: ssl.SSLContext, keys: Keys) -> None:
    data = _read(keys.certificate)
    try:
        if _is_pem(data):
            # OpenSSL gives one error for a bad certificate and a bad key, so try it alone first.
            _trust_pem(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), keys.certificate)
            if keys.key:
                _read(keys.key)
            # With no password at all, OpenSSL would ask the terminal for one.
            context.load_cert_chain(keys.certificate, keys.key, keys.password or "")
        else:
            _load_pkcs12_identity(
                context, _open_pkcs12(keys.certificate, data, keys.password), keys
            )
    except (ssl.SSLError, ValueError) as error:
        reason = getattr(error, "reason", None) or "no key, or a wrong password"
        raise TlsError(
            f"{keys.key or keys.certificate} gives no usable private key for the certificate "
            f"({reason}). Name the key that belongs to it, and its password if it has one."
        ) from None


def _load_pkcs12_identity(
    context: ssl.SSLContext, bundle: "PKCS12KeyAndCertificates", keys: Keys
) -> None:
    from cryptography.hazmat.primitives import serialization

    if bundle.key is None or bundle.cert is None:
        raise TlsError(f"{keys.certificate} holds no private key. Name the broker's key store.")
    # The ssl module reads keys from files only, so this one is under a password used once.
    password = os.urandom(24).hex().encode()
    pem = serialization.Encoding.PEM
    key = bundle.key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(password)
    )
    chain = [each.certificate.public_bytes(pem) for each in (bundle.cert, *bundle.additional_certs)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "identity.pem")
        path.write_bytes(key + b"".join(chain))
        context.load_cert_chain(path, password=password)


def _load_trusted(context: ssl.SSLContext, keys: Keys) -> None:
    if keys.trusted is None:
        raise TlsError(
            "Client certificates are asked for, but nothing says which to trust. "
            "Set trustStore on <sslContext>, or the setting tls_client_ca."
        )
    data = _read(keys.trusted)
    if _is_pem(data):
        _trust_pem(context, keys.trusted)
        return
    try:
        from cryptography.hazmat.primitives.serialization import Encoding

        bundle = _open_pkcs12(keys.trusted, data, keys.trusted_password)
        members = filter(None, (bundle.cert, *bundle.additional_certs))
        context.load_verify_locations(
            cadata=b"".join(member.certificate.public_bytes(Encoding.DER) for member in members)
        )
    except (ssl.SSLError, ValueError):
        raise TlsError(f"{keys.trusted} holds no certificate to trust. Add one.") from None


def _trust_pem(context: ssl.SSLContext, path: Path) -> None:
    try:
        context.load_verify_locations(cafile=path)
    except ssl.SSLError:
        raise TlsError(
            f"{path} holds no certificate, or a damaged one. Each must be whole, with "
            "-----BEGIN CERTIFICATE----- and its END on lines of their own, not indented."
        ) from None


def _open_pkcs12(path: Path, data: bytes, password: str | None) -> "PKCS12KeyAndCertificates":
    from cryptography.hazmat.primitives.serialization import pkcs12

    try:
        return pkcs12.load_pkcs12(data, password.encode() if password else None)
    except ValueError:
        raise TlsError(
            f"{path} cannot be opened: the password is wrong, or it is neither PKCS#12 nor PEM "
            "saved as ASCII or UTF-8."
        ) from None


def _is_pem(data: bytes) -> bool:
    return b"-----BEGIN " in data


def _read(path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise TlsError(f"{path} cannot be read: {error.strerror}.") from None
    if java_format := _JAVA_FORMATS.get(data[:4]):
        converted = path.with_name(path.name + ".p12")
        raise TlsError(
            f"{path} is a {java_format} file, which only Java reads. Convert it, and name the new "
            f"file instead: keytool -importkeystore -srckeystore {shlex.quote(str(path))} "
            f"-destkeystore {shlex.quote(str(converted))} -deststoretype PKCS12"
        )
    return data
