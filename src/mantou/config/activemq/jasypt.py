"""Decrypt the `ENC(...)` values that `activemq encrypt` writes."""

import base64
import hashlib
import unicodedata

DEFAULT_ALGORITHM = "PBEWithMD5AndDES"


def is_encrypted(value: str) -> bool:
    return value.strip().startswith("ENC(") and value.strip().endswith(")")


def decrypt(value: str, key: str | None, algorithm: str = DEFAULT_ALGORITHM) -> str:
    """Raises ValueError with a reason that completes "It cannot be decrypted: ..."."""
    if algorithm.upper() != DEFAULT_ALGORITHM.upper():
        raise ValueError(f"{algorithm} is not supported. Pass the value in the environment")
    if not key:
        raise ValueError("there is no key. Set ACTIVEMQ_ENCRYPTION_PASSWORD")
    from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
    from cryptography.hazmat.primitives.ciphers import Cipher, modes
    from cryptography.hazmat.primitives.padding import PKCS7

    try:
        data = base64.b64decode(value.strip()[4:-1])
        # PKCS#5's first scheme: the salt comes first, and 1,000 rounds give the key and the IV.
        derived = unicodedata.normalize("NFC", key).encode() + data[:8]
        for _ in range(1_000):
            derived = hashlib.md5(derived).digest()
        des = Cipher(TripleDES(derived[:8] * 3), modes.CBC(derived[8:])).decryptor()
        unpadder = PKCS7(64).unpadder()
        padded = des.update(data[8:]) + des.finalize()
        plain = unpadder.update(padded) + unpadder.finalize()
        if 0 in plain:
            raise ValueError
        return plain.decode()
    except ValueError:
        raise ValueError("the key is wrong. Check ACTIVEMQ_ENCRYPTION_PASSWORD") from None
