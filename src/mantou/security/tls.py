"""Build a server's TLS context from PEM files or Java's key stores."""

import os
import ssl
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from mantou.security import ciphers, handshakes

if TYPE_CHECKING:
    from mantou.security.keystores import Identity

_VERSIONS = {"TLSv1.2": ssl.TLSVersion.TLSv1_2, "TLSv1.3": ssl.TLSVersion.TLSv1_3}


class TlsError(Exception):
    """The keys cannot be used. The text names the file and the fix, and holds no secret."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Keys:
    # PEM with the chain, or a key store with the key as well.
    certificate: Path
    # PEM. None if the key is in `certificate`.
    key: Path | None = None
    password: str | None = field(default=None, repr=False)
    # Where a JKS store's key has one of its own.
    key_password: str | None = field(default=None, repr=False)
    # The certificates that a client's must be, or be signed by.
    trusted: Path | None = None
    trusted_password: str | None = field(default=None, repr=False)


def server_context(
    keys: Keys,
    *,
    clients: ssl.VerifyMode = ssl.CERT_NONE,
    protocols: list[str] | None = None,
    cipher_suites: list[str] | None = None,
    warn: Callable[[str], None] = lambda text: None,
) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    handshakes.log_failures(context)
    if protocols:
        versions = [_VERSIONS[name] for name in protocols if name in _VERSIONS]
        if not versions:
            raise TlsError(f"{', '.join(protocols)} is not offered. Enable TLSv1.2 or TLSv1.3.")
        context.minimum_version, context.maximum_version = min(versions), max(versions)
    if cipher_suites:
        try:
            ciphers.restrict(context, cipher_suites)
        except ValueError as error:
            raise TlsError(str(error)) from None
    _load_identity(context, keys)
    if clients != ssl.CERT_NONE:
        from mantou.security import anchors

        for certificate in _load_trusted(context, keys):
            if text := anchors.why_unusable(certificate, context.security_level):
                warn(f"{keys.trusted}: {text}")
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
            password = keys.key_password or keys.password or ""
            context.load_cert_chain(keys.certificate, keys.key, password)
        else:
            _load_key_store(context, data, keys)
    except (ssl.SSLError, ValueError) as error:
        reason = getattr(error, "reason", None) or "no key, or a wrong password"
        if reason.endswith(("_TOO_SMALL", "_TOO_WEAK")):
            raise TlsError(
                f"{keys.certificate} is too weak for TLS ({reason}). Make a certificate with a "
                "key of 2,048 bits or more, signed with SHA-256."
            ) from None
        raise TlsError(
            f"{keys.key or keys.certificate} gives no usable private key for the certificate "
            f"({reason}). Name the key that belongs to it, and its password if it has one."
        ) from None


def _load_key_store(context: ssl.SSLContext, data: bytes, keys: Keys) -> None:
    from mantou.security import keystores

    try:
        password = keys.password or keys.key_password
        identities = keystores.read(data, password).identities
        if not identities:
            raise keystores.Unreadable("holds no private key. Name the broker's key store")
        # OpenSSL keeps one key of each type, the last that it was given.
        for identity in reversed(identities):
            _load_entry(context, identity, keys.key_password or password or "")
    except keystores.Unreadable as error:
        raise TlsError(f"{keys.certificate} {error}.") from None


def _load_entry(context: ssl.SSLContext, identity: "Identity", key_password: str) -> None:
    from cryptography.hazmat.primitives import serialization

    # The ssl module reads keys from files only, so this one is under a password used once.
    password = os.urandom(24).hex().encode()
    key = identity.unlock(key_password).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(password),
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "identity.pem")
        path.write_bytes(key + "".join(map(ssl.DER_cert_to_PEM_cert, identity.chain)).encode())
        context.load_cert_chain(path, password=password)


def _load_trusted(context: ssl.SSLContext, keys: Keys) -> list[bytes]:
    from mantou.security import anchors

    if keys.trusted is None:
        raise TlsError(
            "Client certificates are asked for, but nothing says which to trust. "
            "Set trustStore on <sslContext>, or the setting tls_client_ca."
        )
    data = _read(keys.trusted)
    if _is_pem(data):
        _trust_pem(context, keys.trusted)
        return anchors.in_pem(data)
    from mantou.security import keystores

    try:
        trusted = keystores.read(data, keys.trusted_password).trusted()
        context.load_verify_locations(cadata=b"".join(trusted))
    except keystores.Unreadable as error:
        raise TlsError(f"{keys.trusted} {error}.") from None
    except (ssl.SSLError, ValueError):
        raise TlsError(f"{keys.trusted} holds no certificate to trust. Add one.") from None
    return trusted


def _trust_pem(context: ssl.SSLContext, path: Path) -> None:
    try:
        context.load_verify_locations(cafile=path)
    except ssl.SSLError:
        raise TlsError(
            f"{path} holds no certificate, or a damaged one. Each must be whole, with "
            "-----BEGIN CERTIFICATE----- and its END on lines of their own, not indented."
        ) from None


def _is_pem(data: bytes) -> bool:
    return b"-----BEGIN " in data


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise TlsError(f"{path} cannot be read: {error.strerror}.") from None
