"""Decrypt the `ENC(...)` values that `activemq encrypt` and jasypt's own tools write."""

import base64
import unicodedata
from dataclasses import dataclass, field

from mantou.config import units
from mantou.security import pbe

DEFAULT_ALGORITHM = "PBEWithMD5AndDES"
KEY_VARIABLE = "ACTIVEMQ_ENCRYPTION_PASSWORD"
# Encryptors whose class fixes the algorithm.
PRESETS = {
    "strongTextEncryptor": "PBEWithMD5AndTripleDES",
    "aES256TextEncryptor": "PBEWithHMACSHA512AndAES_256",
}
_INSTEAD = "Pass the value in the environment"


def is_encrypted(value: str) -> bool:
    return value.strip().startswith("ENC(") and value.strip().endswith(")")


@dataclass(frozen=True, slots=True, kw_only=True)
class Encryption:
    """An encryptor's settings, as they were written. An empty one has jasypt's default."""

    key: str = field(repr=False)
    key_variable: str = KEY_VARIABLE
    algorithm: str = DEFAULT_ALGORITHM
    iterations: str = ""
    is_hex: bool = False
    salt_generator: str = ""
    iv_generator: str = ""

    def decrypt(self, value: str) -> str:
        """Raises ValueError with a reason that completes "It cannot be decrypted: ..."."""
        if (scheme := pbe.scheme_named(self.algorithm)) is None:
            raise ValueError(f"{self.algorithm} is not supported. {_INSTEAD}")
        for name in (self.salt_generator, self.iv_generator):
            if name not in ("", "RandomSaltGenerator", "RandomIvGenerator", "NoIvGenerator"):
                raise ValueError(f"{name} is not supported. {_INSTEAD}")
        if not self.key:
            raise ValueError(f"there is no key. Set {self.key_variable}")
        try:
            text = value.strip()[4:-1]
            data = bytes.fromhex(text) if self.is_hex else base64.b64decode(text)
            # The salt, then the IV if there is one, each as long as a block.
            size = scheme.block_bytes
            end = size * (2 if scheme.needs_iv or self.iv_generator == "RandomIvGenerator" else 1)
            key = unicodedata.normalize("NFC", self.key)
            iterations = units.positive(self.iterations or "1000")
            plain = scheme.decrypt(data[end:], key, data[:size], iterations, data[size:end])
            if 0 in plain:
                raise ValueError
            return plain.decode()
        except ValueError:
            raise ValueError(
                f"the key is wrong, or the algorithm. Check {self.key_variable}"
            ) from None
