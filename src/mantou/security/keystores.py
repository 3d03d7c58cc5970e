"""Read Java's key stores, JKS, JCEKS and PKCS#12, and say what Java would trust in them.

Java trusts a store's trusted entries, and of each key's chain the first certificate alone.
"""

import hashlib
import hmac
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from asn1crypto import core, pkcs12
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization.pkcs12 import load_pkcs12

from mantou.security import pbe

_JAVA_MAGIC = (b"\xfe\xed\xfe\xed", b"\xce\xce\xce\xce")
_KEY_ENTRY, _TRUSTED_ENTRY = 1, 2
_JKS_PROTECTION = "1.3.6.1.4.1.42.2.17.1.1"
_CIPHERS = {"aes": "AES", "tripledes": "DESede", "des": "DES", "rc2": "RC2", "rc4": "RC4"}
_DER = serialization.Encoding.DER


class Unreadable(Exception):
    """The text completes "The file ...", and holds no secret."""


@dataclass(slots=True)
class Identity:
    unlock: Callable[[str], PrivateKeyTypes]  # takes the key's own password
    chain: list[bytes]


@dataclass(slots=True)
class KeyStore:
    identities: list[Identity] = field(default_factory=list)
    trusted: Callable[[], list[bytes]] = list


def read(data: bytes, password: str | None) -> KeyStore:
    return (
        _read_jks(data, password) if data.startswith(_JAVA_MAGIC) else _read_pkcs12(data, password)
    )


def _read_jks(data: bytes, password: str | None) -> KeyStore:
    body, checksum = data[:-20], data[-20:]
    # As in Java, a store that is opened without a password is not checked.
    expected = hashlib.sha1((password or "").encode("utf-16-be") + b"Mighty Aphrodite" + body)
    if password is not None and not hmac.compare_digest(expected.digest(), checksum):
        raise Unreadable("cannot be opened: the password is wrong, or the file is damaged")
    stream = io.BytesIO(body[4:])

    def take(length: int) -> bytes:
        if len(taken := stream.read(length)) < length:
            raise Unreadable("is cut short. Copy it again, as a binary file")
        return taken

    def number(length: int = 4) -> int:
        return int.from_bytes(take(length))

    def certificate() -> bytes:
        take(number(2) if version == 2 else 0)  # its type, which is X.509
        return take(number())

    version, identities, trusted = number(), [], []
    for _ in range(number()):
        kind = number()
        take(number(2) + 8)  # its alias and its time
        if kind == _KEY_ENTRY:
            protected = take(number())
            chain = [certificate() for _ in range(number())]
            identities.append(Identity(_unlocker(protected), chain))
            trusted += chain[:1]
        elif kind == _TRUSTED_ENTRY:
            trusted.append(certificate())
        else:
            raise Unreadable(
                "holds a secret key, which only Java reads. Copy the other entries to a store of "
                "their own with keytool -importkeystore -srcalias"
            )
    return KeyStore(identities, lambda: trusted)


def _unlocker(protected: bytes) -> Callable[[str], PrivateKeyTypes]:
    def unlock(password: str) -> PrivateKeyTypes:
        try:
            info = core.Sequence.load(protected)
            algorithm, data = info[0], info[1].native
            if algorithm[0].dotted == _JKS_PROTECTION:
                der = _unmasked(data, password.encode("utf-16-be"))
            else:
                salt, iterations = algorithm[1][0].native, algorithm[1][1].native
                der = pbe.SUN_TRIPLE_DES.decrypt(data, password, salt, iterations)
            return serialization.load_der_private_key(der, None)
        except (ValueError, TypeError, LookupError):
            raise Unreadable(
                "holds a key that has another password. Give it as keyStoreKeyPassword"
            ) from None

    return unlock


def _unmasked(data: bytes, secret: bytes) -> bytes:
    """JKS keeps a salt, the key under a mask of chained digests, and a digest of the key."""
    block, masked, mask = data[:20], data[20:-20], b""
    while len(mask) < len(masked):
        block = hashlib.sha1(secret + block).digest()
        mask += block
    key = bytes(a ^ b for a, b in zip(masked, mask, strict=False))
    if not hmac.compare_digest(hashlib.sha1(secret + key).digest(), data[-20:]):
        raise ValueError
    return key


def _read_pkcs12(data: bytes, password: str | None) -> KeyStore:
    try:
        bundle = load_pkcs12(data, password.encode() if password else None)
    except ValueError:
        raise Unreadable(
            "cannot be opened: the password is wrong, or it is not PKCS#12, JKS or PEM saved as "
            "ASCII or UTF-8"
        ) from None
    key, members = bundle.key, filter(None, (bundle.cert, *bundle.additional_certs))
    certificates = [member.certificate.public_bytes(_DER) for member in members]
    own = certificates[:1] if key and bundle.cert else []

    def trusted() -> list[bytes]:
        try:
            marked = list(_marked_certificates(data, password or ""))
        except (ValueError, TypeError, LookupError):
            raise Unreadable(
                "is encrypted in a way that is not supported. Give its certificates as PEM"
            ) from None
        # OpenSSL writes no marks, so a store of certificates alone can only mean all of them.
        return [*own, *marked] or certificates

    return KeyStore([Identity(lambda _: key, certificates)] if key and own else [], trusted)


def _marked_certificates(data: bytes, password: str) -> Iterator[bytes]:
    """Those that are a trusted entry, or a key's own."""
    for part in pkcs12.Pfx.load(data).authenticated_safe:
        if part["content_type"].native == "data":
            contents = part["content"].native
        else:
            contents = _decrypted(part["content"]["encrypted_content_info"], password)
        for bag in pkcs12.SafeContents.load(contents):
            marks = {attribute["type"].native for attribute in bag["bag_attributes"] or ()}
            if bag["bag_id"].native == "cert_bag" and marks & {"trusted_key_usage", "local_key_id"}:
                yield bag["bag_value"]["cert_value"].parsed.dump()


def _decrypted(info: Any, password: str) -> bytes:
    algorithm = info["content_encryption_algorithm"]
    is_pbes2 = algorithm.kdf == "pbkdf2"
    scheme = (pbe.pbes2 if is_pbes2 else pbe.pkcs12)(
        algorithm.kdf_hmac, _CIPHERS[algorithm.encryption_cipher], algorithm.key_length
    )
    return scheme.decrypt(
        info["encrypted_content"].native,
        password,
        algorithm.kdf_salt,
        algorithm.kdf_iterations,
        algorithm.encryption_iv if is_pbes2 else b"",
    )
