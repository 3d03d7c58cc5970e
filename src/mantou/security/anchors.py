"""Say why a trusted certificate can admit no client.

Java takes whatever is in its trust store as it is. OpenSSL checks that certificate too.
"""

import re
from base64 import b64decode
from datetime import UTC, datetime

from asn1crypto import x509

_PEM = re.compile(rb"-----BEGIN (?:X509 |TRUSTED )?CERTIFICATE-----([\w+/=\s]*)-----END")
# For each of OpenSSL's security levels.
_LEAST_RSA_BITS = (0, 1_024, 2_048, 3_072, 7_680, 15_360)
_LEAST_CURVE_BITS = (0, 160, 224, 256, 384, 512)


def in_pem(data: bytes) -> list[bytes]:
    return [b64decode(text + b"==") for text in _PEM.findall(data)]


def why_unusable(der: bytes, security_level: int) -> str | None:
    try:
        certificate = x509.Certificate.load(der)
        name, faults = certificate.subject.human_friendly, _faults(certificate, security_level)
    except (ValueError, TypeError, LookupError):
        return None  # OpenSSL has read it, and is the judge.
    if not faults:
        return None
    causes, fixes = (" and ".join(each) for each in zip(*faults, strict=True))
    return (
        f"The trusted certificate {name!r} admits no client here, although Java may take it: "
        f"it {causes}. Replace it with one that {fixes}, or remove it."
    )


def _faults(certificate: x509.Certificate, security_level: int) -> list[tuple[str, str]]:
    faults, now = [], datetime.now(UTC)
    if (end := certificate.not_valid_after) < now:
        faults.append((f"expired on {end:%Y-%m-%d}", "is valid now"))
    elif (start := certificate.not_valid_before) > now:
        faults.append((f"is not valid before {start:%Y-%m-%d %H:%M} UTC", "is valid now"))
    key = certificate.public_key
    if key.algorithm in ("rsa", "rsassa_pss", "dsa", "ec"):
        least = (_LEAST_CURVE_BITS if key.algorithm == "ec" else _LEAST_RSA_BITS)[security_level]
        if (bits := key.bit_size) < least:
            faults.append((f"has a key of only {bits:,} bits", f"has {least:,} bits or more"))
    purposes = certificate.extended_key_usage_value
    if purposes is not None and "client_auth" not in purposes.native:
        faults.append(("has an extended key usage without clientAuth", "allows clientAuth"))
    uses = certificate.key_usage_value
    if uses is not None and not uses.native & {
        "digital_signature",
        "key_agreement",
        "key_cert_sign",
    }:
        faults.append(("has a key usage that forbids signing", "allows digitalSignature"))
    return faults
