"""Hash passwords, and compare them in time that does not depend on what was guessed."""

import hashlib
import hmac
import re
from base64 import b64decode

ARGON2 = re.compile(
    r"\$argon2(?:id|i|d)\$v=\d+\$m=\d+,t=\d+,p=\d+\$[A-Za-z0-9+/]{11,}\$[A-Za-z0-9+/]{16,}"
)
# Jetty's realm files may hold these. They are read, and never written.
_MD5 = re.compile(r"MD5:([0-9a-fA-F]{32})")
_CRYPT = re.compile(r"CRYPT:([./0-9A-Za-z]{13})")
# So may Mosquitto's: salted SHA-512, or PBKDF2 with that many rounds.
_MOSQUITTO = re.compile(
    r"\$(?:6|7\$([1-9]\d{0,6}))\$((?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?)"
    r"\$([A-Za-z0-9+/]{86}==)"
)


def hash_password(password: str) -> str:
    from argon2 import PasswordHasher

    # Cheaper than the library's default, because every client logs in at once after a failover.
    hasher = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)
    return hasher.hash(encode(password))


def is_damaged(stored: str) -> bool:
    """Whether it begins like a hash and is none. Its text would then pass as the password."""
    forms = {"$argon2": ARGON2, "MD5:": _MD5, "CRYPT:": _CRYPT}
    return any(
        stored.startswith(start) and not form.fullmatch(stored) for start, form in forms.items()
    )


def is_slow(stored: str) -> bool:
    """Whether `verify` takes long enough to belong in another thread."""
    return stored.startswith("$argon2") or _MOSQUITTO.fullmatch(stored) is not None


def verify(stored: str, given: str) -> bool:
    if salted := _MOSQUITTO.fullmatch(stored):
        return _verify_mosquitto(salted, given)
    if is_slow(stored):
        return _verify_argon2(stored, given)
    if md5 := _MD5.fullmatch(stored):
        return hmac.compare_digest(hashlib.md5(encode(given)).hexdigest(), md5[1].lower())
    if crypt := _CRYPT.fullmatch(stored):
        return _verify_crypt(crypt[1], given)
    # Digests have one length, so the comparison does not give away the password's.
    return hmac.compare_digest(
        hashlib.sha256(encode(stored)).digest(), hashlib.sha256(encode(given)).digest()
    )


def encode(password: str) -> bytes:
    # Java strings may hold half of a surrogate pair.
    return password.encode("utf-8", "surrogatepass")


def _verify_mosquitto(stored: re.Match[str], given: str) -> bool:
    rounds, salt = stored[1], b64decode(stored[2])
    if rounds is None:
        digest = hashlib.sha512(encode(given) + salt).digest()
    else:
        digest = hashlib.pbkdf2_hmac("sha512", encode(given), salt, int(rounds))
    return hmac.compare_digest(digest, b64decode(stored[3]))


def _verify_crypt(hashed: str, given: str) -> bool:
    """Unix's old scheme, which reads seven bits of each of the first eight characters."""
    from passlib.hash import des_crypt

    secret = bytes(ord(character) & 0x7F | 0x80 for character in given[:8])
    return bool(des_crypt.verify(secret, hashed))


def _verify_argon2(stored: str, given: str) -> bool:
    from argon2 import PasswordHasher
    from argon2.exceptions import InvalidHashError, VerificationError

    try:
        return PasswordHasher().verify(stored, encode(given))
    except (VerificationError, InvalidHashError):
        return False
