"""Turn a JDBC data-source bean into a store URL. No message here shows a URL or a password."""

import re
from urllib.parse import parse_qsl, quote, urlencode

from mantou.config import units
from mantou.config.activemq.beans import Bean
from mantou.config.report import Verdict

_SCHEMES = {"postgresql": "postgresql", "mysql": "mysql", "mariadb": "mysql"}
_URL_NAMES = ("url", "URL", "Url", "jdbcUrl")
_JDBC = re.compile(r"jdbc:(\w+):(?://([^/?]*)/?)?([^?]*)\??(.*)", re.DOTALL)
_HOST = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]*)(:[0-9]{1,5})?")
# Connector/J's and MariaDB's names for PostgreSQL's modes.
_SSL_MODES = {
    "disabled": "disable",
    "preferred": "prefer",
    "required": "require",
    "trust": "require",
    "verify_ca": "verify-ca",
    "verify_identity": "verify-full",
}
_TLS_FILES = {"sslrootcert": "sslrootcert", "serversslcert": "sslrootcert"}
_TLS_FILES |= {"sslcert": "sslcert", "sslkey": "sslkey"}
_TLS_SWITCHES = ("ssl", "sslmode", "usessl", "requiressl", "verifyservercertificate")
_BEAN_OPTIONS = (
    "ssl",
    "sslMode",
    "sslmode",
    "sslRootCert",
    "sslCert",
    "sslKey",
    "currentSchema",
    "useSSL",
    "requireSSL",
    "verifyServerCertificate",
)


def derby_name(source: Bean) -> str | None:
    """The folder of an embedded Derby database, or None for any other data source."""
    source = _innermost(source)
    if re.fullmatch(r"org\.apache\.derby\..*Embedded\w*", source.java_class):
        return source.word("databaseName", "derbydb")
    if (url := _url(source)).startswith("jdbc:derby:") and not url.startswith("jdbc:derby://"):
        return url.removeprefix("jdbc:derby:").partition(";")[0]
    return None


def database_url(source: Bean) -> str | None:
    source = _innermost(source)
    parts = _from_url(source) if _url(source) else _from_properties(source)
    if parts is None:
        return None
    product, host, database, options = parts
    if product not in _SCHEMES:
        source.report.refuse(
            f"The database {product} is not supported. Use PostgreSQL, MySQL or MariaDB, or "
            "write <kahaDB/> for the embedded store.",
            source.place,
        )
        return None
    if not all(map(_HOST.fullmatch, host.split(","))) or not database or ":" in database:
        source.report.refuse(
            f"The data source must name a server and a database: jdbc:{product}://HOST:PORT/NAME.",
            source.place,
        )
        return None
    for text in source.values("connectionProperties"):
        pairs = (pair.partition("=") for pair in text.split(";") if pair.strip())
        options |= {name.strip().lower(): value.strip() for name, _, value in pairs}
    options |= {n.lower(): value for n in _BEAN_OPTIONS if (value := source.word(n, ""))}
    user, password = options.pop("user", ""), options.pop("password", "")
    user = source.word("username", "") or source.word("user", "") or user
    password = source.text("password") or password
    login = quote(user, safe="") + (":" + quote(password, safe="") if password else "")
    query = urlencode(_kept_options(source, options))
    source.report.add(Verdict.HONOURED, source.java_class.rpartition(".")[2], source.place)
    return (
        f"{_SCHEMES[product]}://{login and login + '@'}{host or 'localhost'}/{database}"
        f"{query and '?' + query}"
    )


def _innermost(source: Bean) -> Bean:
    """A pool may wrap the real data source, or take a bean of settings as HikariCP's does."""
    for name in ("constructor-arg", "targetDataSource", "dataSource"):
        if inner := source.members(name):
            return inner[0].disregard()
    return source


def _url(source: Bean) -> str:
    return next(filter(None, (source.word(name, "") for name in _URL_NAMES)), "")


def _from_url(source: Bean) -> tuple[str, str, str, dict[str, str]] | None:
    parts = _JDBC.fullmatch(_url(source))
    if parts is None:
        source.report.refuse("The data source's url must begin with jdbc:DATABASE:.", source.place)
        return None
    options = {name.lower(): value for name, value in parse_qsl(parts[4])}
    return parts[1].lower(), parts[2] or "", parts[3], options


def _from_properties(source: Bean) -> tuple[str, str, str, dict[str, str]]:
    known = (*_SCHEMES, "oracle", "sqlserver", "db2", "h2", "derby")
    product = next((name for name in known if name in source.java_class.lower()), str(source))
    host = source.word("serverName", "") or source.word("serverNames", "") or "localhost"
    ports = [source.get(name, units.port, 0) for name in ("portNumber", "portNumbers", "port")]
    host = f"[{host}]" if ":" in host and "[" not in host else host
    # The driver takes port 0 for its default.
    host += f":{max(ports)}" if any(ports) else ""
    return product, host, quote(source.word("databaseName", ""), safe=""), {}


def _kept_options(source: Bean, options: dict[str, str]) -> dict[str, str]:
    """Keep what decides where the data goes and how it is guarded. The rest tunes Java's driver."""
    kept = {}
    if mode := _ssl_mode(options):
        kept["sslmode"] = mode
    for name, value in options.items():
        if name in _TLS_FILES:
            kept[_TLS_FILES[name]] = value
        elif name == "currentschema":
            kept["currentSchema"] = value
        elif name.endswith("keystoreurl") or name in ("truststore", "keystore"):
            source.report.refuse(
                f"The driver's {name} needs Java. Give sslrootcert, sslcert and sslkey as PEM.",
                source.place,
            )
        elif name not in _TLS_SWITCHES:
            source.report.add(Verdict.HARMLESS, "the JDBC driver's tuning", source.place)
    return kept


def _ssl_mode(options: dict[str, str]) -> str | None:
    def is_on(name: str) -> bool:
        return options.get(name, "").lower() == "true"

    if mode := options.get("sslmode", "").lower():
        return _SSL_MODES.get(mode, mode)
    if is_on("ssl"):
        return "verify-full"
    if options.get("usessl", options.get("ssl", "")).lower() == "false":
        return "disable"
    if is_on("verifyservercertificate"):
        return "verify-ca"
    return "require" if is_on("usessl") or is_on("requiressl") else None
