"""Read the console's address, keys and users from `jetty.xml` or `jetty-spring.xml`."""

import ssl
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from mantou.config import accounts, units
from mantou.config.activemq import jaas
from mantou.config.activemq.beans import Bean, Context
from mantou.config.activemq.document import Node, parse_file
from mantou.config.activemq.spring import is_console_bean
from mantou.config.errors import ConfigError
from mantou.config.options import Options
from mantou.config.report import Place, Verdict
from mantou.config.settings import HttpSettings, is_loopback
from mantou.config.textfiles import read_properties
from mantou.security.settings import Account, ConsoleLogin
from mantou.security.tls import Keys, TlsError, server_context

Console = tuple[HttpSettings, ConsoleLogin | None]
_EVERYWHERE = "0.0.0.0"  # what Jetty listens on when it is given no host


def read_console(roots: list[Node], context: Context, chosen: Options) -> Console:
    nodes = [node for root in roots for node in root.walk() if is_console_bean(node)]
    beans = [context.bean(node).disregard() for node in nodes]
    if not beans or chosen.get("http_port", 0) is None:
        return HttpSettings(), None
    context.report.add(Verdict.HONOURED, "the console's address and users", beans[0].place)
    context.report.add(Verdict.HARMLESS, "Jetty's handlers and web applications", beans[0].place)
    reads_keys = "tls_certificate" not in chosen and chosen.get("http_tls", True)
    for bean in _of_kind(beans, "jettyServerBean"):
        return _from_properties(bean, reads_keys)
    http = _address(beans, reads_keys)
    for bean in beans:
        if bean.kind in ("inetAccessHandler", "iPAccessHandler"):
            http = _kept_local(http, bean.place, context)
    return http, _login(beans)


def _of_kind(beans: list[Bean], ending: str) -> list[Bean]:
    return [bean for bean in beans if ending.lower() in bean.kind.lower()]


def _kept_local(http: HttpSettings, place: Place, context: Context) -> HttpSettings:
    if is_loopback(http.host):
        return http
    context.report.warn(
        "Mantou does not filter the console's clients by address, so it listens on 127.0.0.1 "
        "only. To open it, set http_host and use a firewall.",
        place,
    )
    return replace(http, host="127.0.0.1")


def _address(beans: list[Bean], reads_keys: bool) -> HttpSettings:
    context = beans[0].context
    system = context.placeholders.system
    for bean in _of_kind(beans, "webConsolePort"):
        system.setdefault("jetty.host", bean.word("host", _EVERYWHERE))
        system.setdefault("jetty.port", str(bean.get("port", units.port, 8161)))
    connectors = [bean for bean in beans if bean.kind.endswith("Connector")]
    secure = [(each, factory) for each in connectors for factory in _ssl_factories(each)]
    if not connectors:
        port = system.get("jetty.port", "")
        return HttpSettings(
            host=system.get("jetty.host", "127.0.0.1"), port=int(port) if port.isdecimal() else 8161
        )
    connector = secure[0][0] if secure else connectors[0]
    for other in connectors:
        if other is not connector:
            context.report.warn("The console has one port, so this one is skipped.", other.place)
    tls = None
    if secure and reads_keys:
        factory = secure[0][1]
        names = ("keyStorePath", "keyStorePassword", "trustStorePath", "trustStorePassword")
        values = {name: factory.text(name) or "" for name in (*names, "needClientAuth")}
        tls = _tls(values, factory.place, context)
    host = connector.word("host", "") or _EVERYWHERE
    return HttpSettings(host=host, port=connector.get("port", units.port, 8161), tls=tls)


def _ssl_factories(connector: Bean) -> Iterator[Bean]:
    """The SslContextFactory beans that a connector holds or refers to, however deeply."""
    context, waiting, seen = connector.context, [connector.node], set()
    while waiting:
        for node in waiting.pop().walk():
            if "SslContextFactory" in node.attributes.get("class", ""):
                yield context.bean(node)
            referred = context.by_id.get(
                node.attributes.get("ref") or node.attributes.get("bean", "")
            )
            if referred and referred not in seen:
                seen.add(referred)
                waiting.append(referred)


def _tls(values: dict[str, str], place: Place, context: Context) -> ssl.SSLContext | None:
    resource, trusted = context.placeholders.resource, values.get("trustStorePath")
    keys = Keys(
        certificate=resource(values.get("keyStorePath", "")),
        password=accounts.reveal(values.get("keyStorePassword", ""), place),
        trusted=resource(trusted) if trusted else None,
        trusted_password=accounts.reveal(values.get("trustStorePassword", ""), place),
    )
    needs = values.get("needClientAuth", "").strip().lower() == "true"
    try:
        return server_context(keys, clients=ssl.CERT_REQUIRED if needs else ssl.CERT_NONE)
    except TlsError as error:
        context.report.refuse(str(error), place)
        return None


def _login(beans: list[Bean]) -> ConsoleLogin | None:
    handlers = _of_kind(beans, "securityHandler")
    services = [service for handler in handlers for service in handler.members("loginService")]
    services = [service.disregard() for service in services] or _of_kind(beans, "loginService")
    constraints = [bean for bean in beans if bean.kind == "constraint"]
    enforced = [bean for bean in constraints if bean.flag("authenticate", False)]
    if not services or (constraints and not enforced):
        return None
    found = _accounts(services[0])
    if not enforced:
        return ConsoleLogin(accounts=found)
    roles_by_path = {
        path: _roles(constraint)
        for mapping in _of_kind(beans, "constraintMapping")
        for constraint in mapping.members("constraint")
        for path in mapping.groups("pathSpec")
        if constraint in enforced
    }
    return _with_roles(found, roles_by_path or {"/": _roles(enforced[0])})


def _roles(constraint: Bean) -> frozenset[str]:
    return frozenset("*" if role == "**" else role for role in constraint.groups("roles"))


def _with_roles(found: tuple[Account, ...], by_path: dict[str, frozenset[str]]) -> ConsoleLogin:
    strictest = min(by_path.values(), key=lambda roles: ("*" in roles, len(roles)))
    pages = ("/admin/*", "*.jsp", "/*", "/")
    viewing = next((by_path[path] for path in pages if path in by_path), strictest)
    changing = by_path.get("*.action", by_path.get("/admin/*", strictest))
    return ConsoleLogin(accounts=found, user_roles=viewing, admin_roles=changing)


def _accounts(service: Bean) -> tuple[Account, ...]:
    if service.java_class.endswith(".JAASLoginService"):
        entry = service.word("loginModuleName", None) or service.word("LoginModuleName", None)
        return jaas.read_logins(entry, service.place, service.context).accounts
    if service.kind == "hashLoginService" and (realm := service.resource("config")):
        return accounts.vetted(accounts.read_realm(realm), Place(realm), service.report)
    service.report.refuse(
        f"{service} is not supported. Use HashLoginService with a file, or JAASLoginService.",
        service.place,
    )
    return ()


def _from_properties(server: Bean, reads_keys: bool) -> Console:
    """From ActiveMQ 6.3, Jetty is set up by `jetty-spring.properties` and files of its own kind."""
    context, conf = server.context, server.context.placeholders.conf
    path = (server.resource("jettyConfDirectory") or conf) / "jetty-spring.properties"
    values = read_properties(path) | context.placeholders.system
    values = {name: value.strip() for name, value in values.items()}
    is_secure = values.get("httpsEnabled", "").lower() == "true"
    prefix, usual_port = ("jetty.ssl.", "8443") if is_secure else ("jetty.http.", "8161")
    try:
        port = units.port(context.fill(values.get(prefix + "port", usual_port), Place(path)) or "")
    except ValueError as error:
        raise ConfigError(f"{path}: {prefix}port must be {error}.") from None
    tls = None
    if is_secure and reads_keys:
        store = {name.removeprefix("jetty.sslContext."): value for name, value in values.items()}
        tls = _tls(store, Place(path), context)
    host = values.get(prefix + "host")
    http = HttpSettings(host=host or _EVERYWHERE, port=port, tls=tls)
    if "jetty-security.xml" not in values.get("jettyXmlFiles", "jetty-security.xml"):
        return http, None
    security = (server.resource("jettyXmlDirectory") or conf / "jetty") / "jetty-security.xml"
    return _from_security_file(security, http, context, names_host=bool(host))


def _from_security_file(
    path: Path, http: HttpSettings, context: Context, *, names_host: bool
) -> Console:
    entry, roles_by_path, admitted = None, {}, []
    for node in parse_file(path, allow_doctype=True).walk():
        name = node.attributes.get("name")
        items = [each.text.strip() for each in node.walk() if each.tag == "Item"]
        if name == "loginModuleName":
            entry = node.text.strip()
        elif name == "put" and node.children and items:
            roles_by_path[node.children[0].text.strip()] = frozenset(items)
        elif name in ("include", "exclude"):
            admitted += items if name == "include" and items else ["some hosts"]
    if admitted and all(map(is_loopback, admitted)) and not names_host:
        http = replace(http, host="127.0.0.1")
    elif admitted:
        http = _kept_local(http, Place(path), context)
    found = jaas.read_logins(entry, Place(path), context).accounts
    return http, _with_roles(found, roles_by_path) if roles_by_path else ConsoleLogin(
        accounts=found
    )
