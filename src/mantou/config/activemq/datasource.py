"""Turn a JDBC data-source bean into a store URL. No message here shows a URL or a password.

All options go into that URL, so that the store judges them as it judges those of --store.
"""

import re
from itertools import zip_longest
from urllib.parse import parse_qsl, quote, urlencode

from mantou.config.activemq.beans import Bean
from mantou.config.activemq.pools import Properties, layers, read_properties
from mantou.config.report import Verdict
from mantou.core.model.errors import StoreError
from mantou.store.database.tls import SYSTEM_ROOTS
from mantou.store.database.url import DatabaseUrl, parse_url

_PRODUCTS = ("postgresql", "mariadb", "mysql")
_URL_NAMES = ("url", "URL", "Url", "jdbcUrl")
_DRIVER_NAMES = ("driverClassName", "driverClass", "driver", "dataSourceClassName")
_ADDRESS_NAMES = ("serverName", "serverNames", "portNumber", "portNumbers", "port", "databaseName")
_JDBC = re.compile(r"jdbc:(\w+):(?://([^/?]*)/?)?([^?]*)\??(.*)", re.DOTALL)
_HOST = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]*)(:[0-9]{1,5})?")
# A bean's names for what a URL calls otherwise. The last that is given counts.
_OPTION_NAMES = {
    "username": "user",
    "overrideDefaultUser": "user",
    "overrideDefaultPassword": "password",
    "defaultReadOnly": "readOnly",
    **dict.fromkeys(("connectionInitSql", "connectionInitSqls", "initConnectionSqls"), "initSql"),
    "initSQL": "initSql",
}
_TRUST_STORE = "javax.net.ssl.trustStore"
_CHOOSES_TABLES = re.compile(r"search_path|\bschema\b|\buse\b", re.IGNORECASE)


def derby_name(source: Bean) -> str | None:
    """The folder of an embedded Derby database, or None for any other data source."""
    for bean in layers(source):
        if re.fullmatch(r"org\.apache\.derby\..*Embedded\w*", bean.java_class):
            return bean.word("databaseName", "derbydb")
        for url in (bean.word(name, "") for name in _URL_NAMES):
            if url.startswith("jdbc:derby:") and not url.startswith("jdbc:derby://"):
                return url.removeprefix("jdbc:derby:").partition(";")[0]
    return None


def database_url(source: Bean) -> str | None:
    report = source.report
    try:
        text = _store_url(source, read_properties(source))
        url = parse_url(text)
        _check_trust(url, source)
    except StoreError as error:
        report.refuse(str(error), source.place)
        return None
    report.add(Verdict.HONOURED, source.java_class.rpartition(".")[2], source.place)
    if url.tuning:
        report.add(Verdict.HARMLESS, "the JDBC driver's tuning", source.place)
    for name in url.skipped:
        report.warn(f"The data source's {name} has no effect here.", source.place)
    # The store would warn of these again.
    base, _, query = text.partition("?")
    idle = {quote(name, safe="").lower() for name in url.tuning + url.skipped}
    kept = [pair for pair in query.split("&") if pair.partition("=")[0].strip().lower() not in idle]
    return f"{base}?{'&'.join(kept)}".removesuffix("?")


def _check_trust(url: DatabaseUrl, source: Bean) -> None:
    """The machine's authorities stand in for Java's own, but not for a chosen few."""
    root = url.options.get("sslrootcert", SYSTEM_ROOTS if url.kind == "mysql" else None)
    verifies = url.options.get("sslmode", "").startswith("verify")
    if verifies and root == SYSTEM_ROOTS and source.context.placeholders.has_option(_TRUST_STORE):
        raise StoreError(
            f"Java checks the database's certificate against -D{_TRUST_STORE}. Write the "
            "certificate to trust into a PEM file, and name it as sslrootcert in the url."
        )


def _store_url(source: Bean, properties: Properties) -> str:
    own = properties.own
    if "dataSourceClassName" in own:  # HikariCP sets its bag on a bean of that class
        own, properties.for_driver = properties.for_driver | own, {}
    driver = _take(own, *_DRIVER_NAMES) or "".join(properties.classes[:1])
    is_drivers_bean = "DataSource" in driver and _product_in(driver) is not None
    product, host, database, query = _address(own, driver, source)
    if driver not in properties.classes and _product_in(driver) is None:
        raise StoreError(
            f"The JDBC driver {driver} is Java code, which may guard or redirect the connection. "
            "Name PostgreSQL's, MySQL's or MariaDB's if you can do without it."
        )
    if product == "mysql" and ("mariadb" in driver or "permitMysqlScheme" in query):
        product = "mariadb"
    schema, catalog = _take(own, "defaultSchema", "schema"), _take(own, "defaultCatalog", "catalog")

    options = _options(product, query, own, properties.for_driver, is_drivers_bean)
    by_name = {name.lower(): value for name, value in options}
    if (schema or catalog) and _CHOOSES_TABLES.search(by_name.get("initsql", "")):
        raise StoreError(
            "The data source names a schema or catalog, and so does its initial SQL. Remove one."
        )
    if product != "postgresql":
        # The driver heeds only the one of the two that is its word for a database.
        term = by_name.get("databaseterm") or by_name.get("usecatalogterm", "")
        database = quote(schema if term.lower() == "schema" else catalog, safe="") or database
    elif schema:  # one name, exactly as it is written
        options.append(("currentSchema", '"{}"'.format(schema.replace('"', '""'))))
    if driver.startswith("com.mysql.jdbc.") and by_name.get("usessl", "").lower() in (
        "true",
        "yes",
    ):
        options.insert(0, ("verifyServerCertificate", "true"))  # the default before Connector/J 8
    if not all(map(_HOST.fullmatch, host.split(","))) or not database or ":" in database:
        raise StoreError(
            f"The data source must name a server and a database: jdbc:{product}://HOST:PORT/NAME."
        )
    options = [(name, _located(name, value, source)) for name, value in options]
    # Where a URL is shown, it is cut off at its first password.
    options.sort(key=lambda option: "password" in option[0].lower())
    return (
        f"jdbc:{product}://{host or 'localhost'}/{database}?{urlencode(options, quote_via=quote)}"
    )


def _address(own: dict[str, str], driver: str, source: Bean) -> tuple[str, str, str, str]:
    """The product, the hosts, the database, and the URL's options."""
    url = _take(own, *_URL_NAMES)
    parts = _JDBC.fullmatch(url)
    if url and parts is None:
        raise StoreError("The data source's url must begin with jdbc:DATABASE:.")
    others = ("oracle", "sqlserver", "db2", "h2", "derby")
    product = parts[1].lower() if parts else _product_in(driver, *others) or str(source)
    if product not in _PRODUCTS:
        raise StoreError(
            f"The database {product} is not supported. Use PostgreSQL, MySQL or MariaDB, or "
            "write <kahaDB/> for the embedded store."
        )
    if parts is not None:
        if beside := [name for name in _ADDRESS_NAMES if name in own]:
            raise StoreError(f"The data source has both a url and {beside[0]}. Remove one.")
        return product, parts[2] or "", parts[3], parts[4]
    names = (_take(own, "serverName", "serverNames") or "localhost").split(",")
    ports = _take(own, "portNumber", "portNumbers", "port").split(",")
    hosts = []
    for name, port in zip_longest(map(str.strip, names), map(str.strip, ports), fillvalue=""):
        name = f"[{name}]" if ":" in name and "[" not in name else name
        # The driver takes port 0 for its default.
        hosts.append(name if port in ("", "0") else f"{name}:{port}")
    return product, ",".join(hosts), quote(_take(own, "databaseName"), safe=""), ""


def _options(
    product: str, query: str, own: dict[str, str], bag: dict[str, str], is_drivers_bean: bool
) -> list[tuple[str, str]]:
    """Every option, in an order in which the last of a name is the one that the driver heeds."""
    if product == "mariadb":  # whose driver decodes nothing
        query = quote(query, safe="&=")
    in_url = parse_qsl(query, keep_blank_values=True)
    ordered = sorted(own.items(), key=lambda item: item[0].startswith("override"))
    of_bean = [
        (_OPTION_NAMES.get(name, name), value if "password" in name.lower() else value.strip())
        for name, value in ordered
        if value
    ]
    if product == "postgresql":  # its bean takes both spellings, and its URL only one
        of_bean = [("sslmode" if name == "sslMode" else name, value) for name, value in of_bean]
    beside_url = [*bag.items(), *of_bean]
    url_wins = is_drivers_bean == (product == "mysql")
    return beside_url + in_url if url_wins else in_url + beside_url


def _take(own: dict[str, str], *names: str) -> str:
    """Remove all of these, and return the first that has a value."""
    values = [own.pop(name, "").strip() for name in names]
    return next(filter(None, values), "")


def _product_in(java_class: str, *others: str) -> str | None:
    return next((name for name in (*_PRODUCTS, *others) if name in java_class.lower()), None)


def _located(option: str, value: str, source: Bean) -> str:
    if option.lower() != "serversslcert" or not value.startswith(("classpath:", "file:")):
        return value
    return str(source.context.placeholders.resource(value))
