"""What a database's URL demands of TLS, in libpq's words.

The same option means more to one Java driver than to another. Where it is not certain which one a
URL was written for, the stricter meaning holds.
"""

import ssl
from collections.abc import Mapping

from mantou.core.errors import StoreError
from mantou.store.given import Given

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


def postgresql_tls(given: Given) -> dict[str, str]:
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


def mysql_tls(given: Given, scheme: str) -> dict[str, str]:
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
        raise StoreError(f"Cannot read the store's TLS files ({files}) as PEM: {error}.") from error
    return context


def _mode(given: Given) -> str | None:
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
