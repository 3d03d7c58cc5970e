"""What a database's URL demands of TLS, in libpq's words.

The same option means more to one Java driver than to another. Where it is not certain which one a
URL was written for, the stricter meaning holds.
"""

import os
import re
import ssl
from collections.abc import Mapping
from pathlib import Path

from mantou.core.model.errors import StoreError
from mantou.store.database.unread_options import UnreadOptions

SYSTEM_ROOTS = "system"

_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")  # weakest first
# MySQL Connector/J's and MariaDB Connector/J's.
_MODE_ALIASES = {
    **dict.fromkeys(("disabled", "false", "0"), "disable"),
    "preferred": "prefer",
    **dict.fromkeys(("required", "trust"), "require"),
    **dict.fromkeys(("verify-identity", "true", "1"), "verify-full"),
}
_VERSIONS = {"TLSv1.2": ssl.TLSVersion.TLSv1_2, "TLSv1.3": ssl.TLSVersion.TLSv1_3}
_VERSION_OPTIONS = ("tlsversions", "enabledtlsprotocols", "enabledsslprotocolsuites")
_FILES = ("sslrootcert", "sslcert", "sslkey", "sslpassword")
_MARIADB_ONLY = ("serversslcert", "disablesslhostnameverification", "permitmysqlscheme")
_PGJDBC = "org.postgresql.ssl."
# By what OpenSSL, the drivers and the servers say. The first that is found gives the advice.
_ADVICE = {
    "(hostname|ip address) mismatch": (
        "Give the host as its certificate names it, or set sslmode=verify-ca to accept any name."
    ),
    "certificate (has expired|is not yet valid|revoked)": (
        "Renew that certificate, or correct this machine's clock."
    ),
    "certificate verify failed|root certificate file": (
        "Add the option sslrootcert=FILE, with the PEM certificate of the authority that signed "
        "the server's, or correct it. For a public authority, write sslrootcert=system."
    ),
    "client certificate|certificate required|unknown ca|bad certificate": (
        "Give a client certificate that the server trusts, as the options sslcert and sslkey."
    ),
    "rejected ssl upgrade|not support ssl|wrong version number": (
        "The URL demands TLS, which the server does not offer. Turn it on there."
    ),
    "no certificate or crl found|pem lib|key values mismatch": (
        "The options sslrootcert, sslcrl, sslcert and sslkey take PEM files. The key must be the "
        "certificate's, and its password goes in sslpassword."
    ),
}


def postgresql_tls(given: UnreadOptions) -> dict[str, str]:
    # The Java driver passes over sslMode, and then goes by ssl alone.
    is_misspelt = given.spelling("sslmode") != "sslmode"
    mode = _mode(given)
    if given.flag("ssl") and (mode is None or is_misspelt):
        mode = "verify-full"
    tls = given.take(*_FILES, "sslcrl")
    factory = given.pop("sslfactory") or f"{_PGJDBC}LibPQFactory"
    if factory == f"{_PGJDBC}NonValidatingFactory":
        if mode in ("verify-ca", "verify-full"):
            mode = "require"
    elif factory == f"{_PGJDBC}DefaultJavaSSLFactory":
        tls.setdefault("sslrootcert", SYSTEM_ROOTS)
        mode = mode if mode == "disable" else _strictest(mode, "verify-ca")
    elif factory != f"{_PGJDBC}LibPQFactory":
        raise StoreError(
            "The database option 'sslfactory' names Java code, which Mantou cannot run. Give "
            "sslmode=verify-full, and the certificate to trust as sslrootcert."
        )
    if tls.get("sslrootcert") == SYSTEM_ROOTS and mode != "disable":
        mode = mode or "verify-full"
        if not mode.startswith("verify"):
            raise StoreError("With sslrootcert=system, sslmode must be verify-ca or verify-full.")
    return _checked(tls, mode)


def mysql_tls(given: UnreadOptions, scheme: str) -> dict[str, str]:
    is_connector_j = (
        scheme == "jdbc:mysql"
        and given.spelling("usessl") != "useSsl"
        and not any(map(given.spelling, _MARIADB_ONLY))
    )
    tls = given.take(*_FILES)
    names_root = "sslrootcert" in tls  # which no Java driver knows, so it was added for Mantou
    if root := given.pop("serversslcert"):
        tls["sslrootcert"] = root.removeprefix("file://").removeprefix("file:")
    mode = _mode(given)
    wanted, required = given.flag("usessl"), given.flag("requiressl")
    verifies = given.flag("verifyservercertificate")
    trusts_any = given.flag("trustservercertificate")
    any_name = given.flag("disablesslhostnameverification")
    if given.flag("ssl"):
        mode = mode or "verify-full"
    if wanted and not is_connector_j:
        # MariaDB's driver checks everything unless it is told not to, whatever sslMode says.
        trusts_any = trusts_any or (verifies is False and not scheme.endswith("mariadb"))
        mode = _strictest(
            mode, "require" if trusts_any else "verify-ca" if any_name else "verify-full"
        )
    elif mode is None and wanted is False and not (required or names_root):
        mode = "disable"
    elif mode is None and (verifies or "sslrootcert" in tls):
        mode = "verify-ca"
    elif mode is None and (wanted or required):
        mode = "require"
    for name, listed in given.take(*_VERSION_OPTIONS).items():
        versions = [version for version in _VERSIONS if version in listed]
        if not versions:
            raise StoreError(
                f"The database option {name!r} allows neither TLSv1.2 nor TLSv1.3. Add one."
            )
        tls["tlsversions"] = ",".join(versions)
    return _checked(tls, mode)


def client_context(options: Mapping[str, str], mode: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "verify-full"
    if listed := options.get("tlsversions"):
        versions = [_VERSIONS[name] for name in listed.split(",")]
        context.minimum_version, context.maximum_version = versions[0], versions[-1]
    root = options.get("sslrootcert", SYSTEM_ROOTS)
    certificate, key = options.get("sslcert"), options.get("sslkey")
    # As in Java, a trusted certificate need not be a root: it may be the server's own.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        if not mode.startswith("verify"):
            context.verify_mode = ssl.CERT_NONE
        elif root == SYSTEM_ROOTS:
            context.load_default_certs()
        elif root.startswith("-----BEGIN"):
            context.load_verify_locations(cadata=root)
        else:
            context.load_verify_locations(root)
        if crl := options.get("sslcrl"):
            context.load_verify_locations(crl)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
        if certificate:
            context.load_cert_chain(certificate, key, options.get("sslpassword", ""))
    except OSError as error:
        files = ", ".join(filter(None, (root, certificate, key)))
        problem = f"Cannot read the store's TLS files ({files}) as PEM: {error}."
        raise StoreError(f"{problem} {advice(options, str(error)) or ''}".rstrip()) from error
    return context


def advice(options: Mapping[str, str], cause: str) -> str | None:
    """What to do about a failure to connect, if it is one of TLS."""
    if re.search("No such file|Permission denied|Is a directory", cause):  # and not which
        for name in ("sslrootcert", "sslcrl", "sslcert", "sslkey"):
            file = Path(options.get(name, SYSTEM_ROOTS))
            if str(file) != SYSTEM_ROOTS and not (os.access(file, os.R_OK) and file.is_file()):
                return f"Correct the option {name}: {file.absolute()} cannot be read."
    return next((text for sign, text in _ADVICE.items() if re.search(sign, cause, re.I)), None)


def _mode(given: UnreadOptions) -> str | None:
    if not (named := given.pop("sslmode")):
        return None
    mode = named.strip().lower().replace("_", "-")
    if (mode := _MODE_ALIASES.get(mode, mode)) not in _MODES:
        raise StoreError(
            f"The database option 'sslmode' is {named!r}. "
            "Use disable, prefer, require, verify-ca or verify-full."
        )
    return mode


def _strictest(mode: str | None, other: str) -> str:
    return max(mode or other, other, key=_MODES.index)


def _checked(tls: dict[str, str], mode: str | None) -> dict[str, str]:
    if tls.get("sslkey", "").lower().endswith((".pk8", ".der", ".p12", ".pfx")):
        raise StoreError(
            "The database option 'sslkey' names a key in DER or PKCS#12. Give sslkey and sslcert "
            "as PEM, which `openssl pkey -inform DER` or `openssl pkcs12` writes."
        )
    return tls | {"sslmode": mode} if mode else tls
