"""Limit a TLS context to cipher suites that are named as Java and the RFCs name them."""

import re
import ssl
from functools import cache

# Python can turn TLS 1.3 off, but cannot choose among its suites.
TLS13_SUITES = ("TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256", "TLS_AES_128_GCM_SHA256")
_OPENSSL_NAME = re.compile(
    r"(?:ECDHE-(RSA|ECDSA)-)?(?:AES(128|256)(-GCM)?-(SHA\d*)|(CHACHA20-POLY1305))"
)


@cache
def tls12_suites() -> dict[str, str]:
    """OpenSSL's name for each standard one. DHE is left out: Python sets no parameters for it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_ciphers("ECDHE:kRSA")
    suites = {}
    for cipher in context.get_ciphers():
        if found := _OPENSSL_NAME.fullmatch(cipher["name"]):
            signer, bits, is_gcm, digest, is_chacha = found.groups()
            exchange = f"ECDHE_{signer}" if signer else "RSA"
            rest = f"AES_{bits}_{'GCM' if is_gcm else 'CBC'}_{digest}"
            suites[f"TLS_{exchange}_WITH_{'CHACHA20_POLY1305_SHA256' if is_chacha else rest}"] = (
                found[0]
            )
    return suites


def restrict(context: ssl.SSLContext, names: list[str]) -> None:
    """Offer no suite but these. Raises ValueError with the cause and the fix."""
    wanted = [re.sub("^SSL_", "TLS_", name) for name in names]
    older = [tls12_suites()[name] for name in wanted if name in tls12_suites()]
    has_tls12 = bool(older) and context.minimum_version <= ssl.TLSVersion.TLSv1_2
    has_tls13 = (
        set(TLS13_SUITES) <= set(wanted) and context.maximum_version != ssl.TLSVersion.TLSv1_2
    )
    if not has_tls12 and not has_tls13:
        raise ValueError(
            f"None of the cipher suites {', '.join(names)} can be offered. Enable TLSv1.2 and an "
            "ECDHE suite such as TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, or TLSv1.3 and all of "
            f"{', '.join(TLS13_SUITES)}."
        )
    if has_tls12:
        context.set_ciphers(":".join(older))
    else:
        context.minimum_version = ssl.TLSVersion.TLSv1_3
    if not has_tls13:
        context.maximum_version = ssl.TLSVersion.TLSv1_2
