"""Read the console's address, keys, users and rules from Jetty's files and Jolokia's policy.

Whatever in them restricts access or demands encryption is honoured, or stops the start.
"""

from dataclasses import replace
from ipaddress import ip_network

from mantou.config import units
from mantou.config.activemq.beans import Context
from mantou.config.activemq.document import Node
from mantou.config.activemq.jetty import addresses, configure, constraints, jolokia, tls, webapps
from mantou.config.activemq.jetty.components import Component, of_kind, reachable
from mantou.config.activemq.jetty.spring_beans import read_beans
from mantou.config.activemq.jetty.vocabulary import CONNECTORS, TLS_CONNECTORS, TLS_FACTORIES
from mantou.config.options import Options
from mantou.config.report import Verdict
from mantou.config.settings import HttpSettings
from mantou.security.settings import ConsoleLogin
from mantou.security.tls import Keys
from mantou.security.web_rules import WebRules

_EVERYWHERE = "0.0.0.0"  # what Jetty listens on when it is given no host


def read_console(
    roots: list[Node], context: Context, chosen: Options, keys: Keys | None
) -> tuple[HttpSettings | None, ConsoleLogin | None]:
    """`keys` are the broker's, with Mantou's own settings laid over them."""
    if chosen.get("http_port", 0) is None:
        read_beans(roots, context)  # so that they count as used
        return HttpSettings(), None
    components = list(reachable(read_beans(roots, context)))
    servers = of_kind(components, "JettyServerBean")
    for server in servers:
        components += configure.read_files(server)
    if components:
        place = components[0].place
        context.report.add(Verdict.HONOURED, "the console's address, users and rules", place)
    login, rules = _rules(components, context)
    http = _address(components, rules, context, chosen, keys)
    _check_demands_for_tls(components, http, chosen)
    for component in components:
        component.settle()
    if servers and not of_kind(components, *CONNECTORS) and "http_port" not in chosen:
        return None, None
    return replace(http, rules=rules), login


def _rules(components: list[Component], context: Context) -> tuple[ConsoleLogin | None, WebRules]:
    login, rules = constraints.read_constraints(components)
    applications = webapps.find_applications(components, rules, context)
    descriptors = webapps.read_descriptors(applications, context)
    webapps.check_redirects(components)
    rules = replace(
        rules,
        removed=webapps.removed_paths(applications, descriptors),
        address_filters=addresses.read_filters(components),
        headers=webapps.read_headers(components),
    )
    if "api" in applications:
        policy = jolokia.read_policy(applications["api"], descriptors.get("api"), context)
        rules = replace(rules, jolokia=policy)
    if rules.removed:
        context.report.notice(f"As in this ActiveMQ, {', '.join(rules.removed)} is not served.")
    # Up to ActiveMQ 6.2, Jetty's own filter looks at the socket, whatever a proxy says.
    is_filtered = rules.address_filters and of_kind(components, "JettyServerBean")
    if is_filtered or rules.jolokia.networks is not None:
        for customizer in of_kind(components, "ForwardedRequestCustomizer"):
            customizer.refuse(
                f"{customizer} is not supported, so every client of a proxy would be admitted "
                "under the proxy's address. Filter addresses in the proxy, and remove this."
            )
    return login, rules


def _address(
    components: list[Component],
    rules: WebRules,
    context: Context,
    chosen: Options,
    keys: Keys | None,
) -> HttpSettings:
    system = context.placeholders.system
    for each in of_kind(components, "WebConsolePort"):
        # The bean gives way to a -D option, so one that only the start script sets is an error.
        if not chosen.keys() & {"host", "http_host"}:
            context.placeholders.option("jetty.host")
        if "http_port" not in chosen:
            context.placeholders.option("jetty.port")
        system.setdefault("jetty.host", each.text("host").strip() or _EVERYWHERE)
        system.setdefault("jetty.port", str(each.get("port", units.port, 8161)))
    connectors = of_kind(components, *CONNECTORS)
    if not connectors:
        port = system.get("jetty.port", "") if components else ""
        host = system.get("jetty.host", "127.0.0.1") if components else "127.0.0.1"
        return HttpSettings(host=host, port=int(port) if port.isdecimal() else 8161)
    factories = {each: factory for each in connectors if (factory := _tls_factory(each))}
    connector = next(iter(factories or connectors))
    for other in connectors:
        if other is not connector:
            context.report.warn("The console has one port, so this one is skipped.", other.place)
            other.skip()
    for factory in of_kind(components, *TLS_FACTORIES):
        if factory is not factories.get(connector):
            factory.skip()
    return HttpSettings(
        host=connector.text("host").strip() or _widest_useful_host(rules),
        port=connector.get("port", units.port, 8161),
        tls=tls.read_context(factories[connector], keys, chosen) if factories else None,
    )


def _tls_factory(connector: Component) -> Component | None:
    """Jetty 7 and 8 let the connector itself hold the keys."""
    held = (each for each in reachable([connector], stop_at="Server") if each.kind in TLS_FACTORIES)
    return next(held, connector if connector.kind in TLS_CONNECTORS else None)


def _widest_useful_host(rules: WebRules) -> str:
    is_local = any(
        each.included and all(ip_network(one.network).is_loopback for one in each.included)
        for each in rules.address_filters
    )
    return "127.0.0.1" if is_local else _EVERYWHERE


def _check_demands_for_tls(
    components: list[Component], http: HttpSettings, chosen: Options
) -> None:
    is_asked_for = "tls_certificate" in chosen or chosen.get("http_client_certificates")
    demanding = filter(constraints.demands_tls, of_kind(components, "Constraint"))
    for each in (*demanding, *of_kind(components, "SecuredRedirectHandler")):
        if not (http.tls or chosen.get("http_tls", is_asked_for)):
            what = "dataConstraint" if each.kind == "Constraint" else each
            each.refuse(
                f"{what} demands TLS, and the console has none. Give Jetty a connector with an "
                "SslContextFactory, or set tls_certificate, and leave http_tls on."
            )
