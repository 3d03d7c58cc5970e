"""Apply the settings that say where, and with which keys, the broker listens."""

import ssl
from dataclasses import replace

from mantou.config.partial_settings import PartialSettings
from mantou.config.report import Report
from mantou.config.settings import (
    OPTIONAL_PROTOCOLS,
    PROTOCOL_NAMES,
    HttpSettings,
    Listener,
    ListenerProtocol,
    Settings,
    is_loopback,
)
from mantou.security.settings import SecuritySettings
from mantou.security.tls import TlsError, server_context

_EVERY_ADDRESS = ("0.0.0.0", "::")


def choose_listeners(
    partial: PartialSettings, security: SecuritySettings, http: HttpSettings | None, report: Report
) -> tuple[Listener, ...]:
    options, chosen = partial.options, list(partial.settings.listeners)
    if not partial.has_connectors and partial.keys:
        tls = _context(partial, report, need_certificate=partial.keys.trusted is not None)
        chosen = [replace(listener, tls=tls) for listener in chosen]
    elif "tls_certificate" in options and not any(listener.tls for listener in chosen):
        report.warn(
            "tls_certificate is set, but no connector uses it. Write ssl:// or stomp+ssl://."
        )
    asks = any(each.tls and each.tls.verify_mode != ssl.CERT_NONE for each in chosen)
    if "tls_client_ca" in options and not asks and not options.get("http_client_certificates"):
        report.warn(
            "tls_client_ca is set, but no connector asks for a client's certificate. "
            "Add ?needClientAuth=true to its URI."
        )
    chosen = _moved(chosen, "openwire", partial)
    chosen = _moved(chosen, "stomp", partial)
    chosen = _moved(chosen, "mqtt", partial)
    chosen = _moved(chosen, "amqp", partial)
    chosen = _moved(chosen, "ws", partial)
    if "host" in options:
        chosen = [replace(listener, host=options["host"].strip("[]")) for listener in chosen]
    from_file = {listener.protocol for listener in partial.settings.listeners}
    if not (security.needs_login or options.get("expose_all_connectors")):
        chosen = [
            _confined(each, report) if each.protocol in from_file else each for each in chosen
        ]
    for listener in [each for each in chosen if each.is_optional and each.protocol in from_file]:
        others = [each for each in chosen if each is not listener]
        if any(_clash(listener, other) for other in (*others, http) if other):
            report.warn(
                f"{PROTOCOL_NAMES[listener.protocol]} on port {listener.port} is skipped, since "
                f"another listener has that port. Move it with --{listener.protocol}-port."
            )
            chosen = others
    if not chosen:
        report.warn("No port for clients is opened. Add a connector, or --openwire-port.")
    return tuple(chosen)


def _confined(listener: Listener, report: Report) -> Listener:
    """A file may name an optional protocol by oversight, so it alone opens none to strangers."""
    if is_loopback(listener.host) or listener.needs_certificate:
        return listener
    address = f"{listener.host}:{listener.port}"
    advice = "Require one, or set expose_all_connectors (MANTOU_EXPOSE_ALL_CONNECTORS=true)."
    if listener.is_optional:
        report.warn(
            f"{PROTOCOL_NAMES[listener.protocol]} listens on 127.0.0.1:{listener.port} instead of "
            f"{address}, because no login is needed. {advice}"
        )
        return replace(listener, host="127.0.0.1")
    if optional := tuple(name for name in listener.detects if name in OPTIONAL_PROTOCOLS):
        names = " and ".join(PROTOCOL_NAMES[name] for name in optional)
        report.warn(
            f"{address} takes {names} from this machine alone, because no login is needed. {advice}"
        )
        return replace(listener, loopback_only=optional)
    return listener


def _clash(one: Listener, other: Listener | HttpSettings) -> bool:
    hosts = {one.host, other.host}
    overlap = (
        len(hosts) == 1 or all(map(is_loopback, hosts)) or not hosts.isdisjoint(_EVERY_ADDRESS)
    )
    return overlap and one.port == other.port != 0


def _moved(
    listeners: list[Listener], protocol: ListenerProtocol, partial: PartialSettings
) -> list[Listener]:
    """Give the protocol's first listener the port that was asked for. 0 and off apply to all."""
    if f"{protocol}_port" not in partial.options:
        return listeners
    port = partial.options[f"{protocol}_port"]
    own = [index for index, each in enumerate(listeners) if each.protocols[0] == protocol]
    if port is None:
        left = [each for index, each in enumerate(listeners) if index not in own]
        return (
            [_without(protocol, each) for each in left] if protocol in OPTIONAL_PROTOCOLS else left
        )
    if not own:
        # A new listener is no less guarded than those that were configured.
        models = [each for each in listeners if not each.is_optional] or listeners
        tls = models[0].tls if models and all(each.tls for each in models) else None
        return [*listeners, Listener(protocol=protocol, port=port, tls=tls)]
    moving = own if port == 0 else own[:1]
    return [replace(each, port=port) if i in moving else each for i, each in enumerate(listeners)]


def _without(protocol: str, listener: Listener) -> Listener:
    return replace(listener, detects=tuple(name for name in listener.detects if name != protocol))


def choose_http(partial: PartialSettings, report: Report) -> HttpSettings | None:
    options, http = partial.options, partial.settings.http
    if options.get("http_port", http) is None:
        return None
    http = http or HttpSettings()
    tls = http.tls
    need_certificate = options.get("http_client_certificates", False)
    if options.get("http_tls") is False:
        tls = None
    elif not tls and (need_certificate or "tls_certificate" in options or options.get("http_tls")):
        tls = _context(partial, report, need_certificate=need_certificate)
    host: str = options.get("http_host") or options.get("host") or http.host
    return replace(
        http,
        host=host.strip("[]"),
        port=options.get("http_port", http.port),
        tls=tls,
        allowed_hosts=tuple(options.get("http_allowed_hosts", http.allowed_hosts)),
    )


def _context(
    partial: PartialSettings, report: Report, *, need_certificate: bool
) -> ssl.SSLContext | None:
    if partial.keys is None:
        report.refuse("TLS is asked for, but there is no certificate. Set tls_certificate.")
        return None
    try:
        clients = ssl.CERT_REQUIRED if need_certificate else ssl.CERT_NONE
        return server_context(partial.keys, clients=clients, warn=report.warn)
    except TlsError as error:
        report.refuse(str(error))
        return None


def check_exposure(settings: Settings, report: Report) -> None:
    security, http = settings.security, settings.http
    exposed = [
        f"{listener.host}:{listener.port}"
        for listener in settings.listeners
        if not (is_loopback(listener.host) or listener.needs_certificate)
    ]
    if exposed and (security.accounts is None or (security.anonymous and not security.rights)):
        report.warn(
            f"Listening on {', '.join(dict.fromkeys(exposed))} without authentication: anyone who "
            "can reach this machine can read, send and delete messages. Add users (an "
            "authentication plugin, or MANTOU_USERS_FILE), or listen on 127.0.0.1."
        )
    taken = [(each.host, each.port) for each in (*settings.listeners, http) if each and each.port]
    for host, port in {address for address in taken if taken.count(address) > 1}:
        report.refuse(f"Two listeners are set to {host}:{port}. Give each a port of its own.")
