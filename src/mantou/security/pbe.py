"""Password-based encryption as Java names it, for key stores and `ENC(...)`. It only decrypts."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

# From a password, a salt and a count of iterations: a key of that many bytes, and an IV.
_Derive = Callable[[str, bytes, int, int], tuple[bytes, bytes]]
MAX_ITERATIONS = 5_000_000  # as in Java


@dataclass(frozen=True, slots=True)
class Scheme:
    cipher: str
    key_bytes: int
    derive: _Derive
    needs_iv: bool = False

    @property
    def block_bytes(self) -> int:
        return 16 if self.cipher == "AES" else 8

    def decrypt(
        self, data: bytes, password: str, salt: bytes, iterations: int, iv: bytes = b""
    ) -> bytes:
        """Raises ValueError if the padding shows that the password is wrong."""
        from Cryptodome.Cipher import AES, ARC2, ARC4, DES, DES3
        from Cryptodome.Util.Padding import unpad

        if iterations > MAX_ITERATIONS:
            raise ValueError
        key, derived_iv = self.derive(password, salt, iterations, self.key_bytes)
        iv = iv if self.needs_iv else derived_iv[: self.block_bytes]
        match self.cipher:
            case "RC4":
                return ARC4.new(key).decrypt(data)
            case "RC2":
                bits: dict[str, Any] = {"effective_keylen": 8 * len(key)}  # Its stub lacks this.
                plain = ARC2.new(key, ARC2.MODE_CBC, iv, **bits).decrypt(data)
            case "DES":
                plain = DES.new(key, DES.MODE_CBC, iv).decrypt(data)
            case "DESede":
                plain = DES3.new(key, DES3.MODE_CBC, iv).decrypt(data)
            case _:
                plain = AES.new(key, AES.MODE_CBC, iv).decrypt(data)
        return unpad(plain, self.block_bytes)


def scheme_named(algorithm: str) -> Scheme | None:
    name = algorithm.strip().upper().removeprefix("PBEWITH")
    if name == "MD5ANDDES":
        return Scheme("DES", 8, _pbkdf1)
    if name == "MD5ANDTRIPLEDES":
        return SUN_TRIPLE_DES
    if name in ("SHA1ANDDESEDE", "SHAAND3-KEYTRIPLEDES-CBC"):
        return pkcs12("sha1", "DESede", 24)
    if found := re.fullmatch("SHA1AND(RC2|RC4)_(40|128)", name):
        return pkcs12("sha1", found[1], int(found[2]) // 8)
    if found := re.fullmatch("SHA1?(256)?AND(128|192|256)BITAES-CBC-BC", name):
        return pkcs12(f"sha{found[1] or 1}", "AES", int(found[2]) // 8)
    if found := re.fullmatch("HMAC(SHA(?:1|224|256|384|512))ANDAES_(128|256)", name):
        return pbes2(found[1].lower(), "AES", int(found[2]) // 8)
    return None


def pkcs12(digest: str, cipher: str, key_bytes: int) -> Scheme:
    return Scheme(cipher, key_bytes, partial(_pkcs12, digest))


def pbes2(digest: str, cipher: str, key_bytes: int) -> Scheme:
    return Scheme(cipher, key_bytes, partial(_pbkdf2, digest), needs_iv=True)


def _pbkdf1(password: str, salt: bytes, iterations: int, size: int) -> tuple[bytes, bytes]:
    derived = _iterated("md5", password.encode() + salt, iterations)
    return derived[:size], derived[size:]


def _sun_md5(password: str, salt: bytes, iterations: int, size: int) -> tuple[bytes, bytes]:
    """Java's own scheme, in which each half of the salt gives 16 bytes."""
    secret = password.encode()
    derived = b"".join(_iterated("md5", half, iterations, secret) for half in (salt[:4], salt[4:]))
    return derived[:size], derived[size:]


def _pbkdf2(
    digest: str, password: str, salt: bytes, iterations: int, size: int
) -> tuple[bytes, bytes]:
    return hashlib.pbkdf2_hmac(digest, password.encode(), salt, iterations, size), b""


def _pkcs12(
    digest: str, password: str, salt: bytes, iterations: int, size: int
) -> tuple[bytes, bytes]:
    """RFC 7292, appendix B.2, for digests with blocks of 64 bytes."""

    def stretched(data: bytes, length: int) -> bytes:
        return (data * length)[:length]

    def derive(purpose: int, length: int) -> bytes:
        parts = (salt, password.encode("utf-16-be") + b"\0\0")
        material = b"".join(stretched(part, -(-len(part) // 64) * 64) for part in parts)
        derived = b""
        while len(derived) < length:
            block = _iterated(digest, bytes([purpose]) * 64 + material, iterations)
            derived += block
            step = int.from_bytes(stretched(block, 64)) + 1
            material = b"".join(
                ((int.from_bytes(material[at : at + 64]) + step) % 2**512).to_bytes(64)
                for at in range(0, len(material), 64)
            )
        return derived[:length]

    return derive(1, size), derive(2, 16)


def _iterated(digest: str, data: bytes, iterations: int, suffix: bytes = b"") -> bytes:
    for _ in range(iterations):
        data = hashlib.new(digest, data + suffix).digest()
    return data


SUN_TRIPLE_DES = Scheme("DESede", 24, _sun_md5)
