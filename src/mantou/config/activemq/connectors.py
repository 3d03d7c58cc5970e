"""Read <transportConnectors> and <sslContext>."""

import re
import ssl
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from mantou.config import units
from mantou.config.activemq import jvm, protocol_options
from mantou.config.activemq.beans import Bean, Context
from mantou.config.activemq.uri_options import UriOptions
from mantou.config.report import Location, Report, Verdict, suggest
from mantou.config.settings import OPTIONAL_PROTOCOLS, Listener, ListenerProtocol
from mantou.security.ciphers import TLS13_SUITES
from mantou.security.tls import Keys, TlsError, server_context

_FORMS = ("", "+nio", "+ssl", "+nio+ssl")
_SCHEMES: dict[str, ListenerProtocol] = {
    **dict.fromkeys(("tcp", "nio", "ssl", "nio+ssl"), "openwire"),
    **{"stomp" + form: "stomp" for form in _FORMS},
    **{"mqtt" + form: "mqtt" for form in _FORMS},
    **{"amqp" + form: "amqp" for form in _FORMS},
    **dict.fromkeys(("ws", "wss"), "ws"),
    **{"auto" + form: "auto" for form in _FORMS},
}
_DETECTED: dict[str, ListenerProtocol] = {
    "default": "openwire",
    "stomp": "stomp",
    "mqtt": "mqtt",
    "amqp": "amqp",
}
_SKIPPED = {"udp": "UDP", "vm": "The vm: transport"}
_SKIPPED |= {"http": "OpenWire over HTTP", "https": "OpenWire over HTTP"}
_ADDRESS = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):([0-9]{1,5})(/.*)?")


def read_keys(broker: Bean) -> Keys | None:
    element = broker.one("sslContext", "sslContext")
    if element is None:
        system = broker.context.placeholders.system
        java = {name.removeprefix("javax.net.ssl."): value for name, value in system.items()}
        if "keyStore" not in java:
            return None
        return Keys(
            certificate=Path(java["keyStore"]),
            password=java.get("keyStorePassword"),
            trusted=Path(java["trustStore"]) if "trustStore" in java else None,
            trusted_password=java.get("trustStorePassword"),
        )
    if element.get("protocol", _context_protocol, "") == "TLSv1.3":
        element.report.notice(
            "As in ActiveMQ, protocol does not keep TLS 1.2 out. To do that, give each connector "
            "transport.enabledProtocols=TLSv1.3.",
            element.place_of("protocol"),
        )
    store, trusted = element.resource("keyStore"), element.resource("trustStore")
    keys = Keys(
        certificate=store or Path(),
        password=element.text("keyStorePassword"),
        key_password=element.text("keyStoreKeyPassword"),
        trusted=trusted,
        trusted_password=element.text("trustStorePassword"),
    )
    return keys if store else None


def _context_protocol(text: str) -> str:
    """Whichever it is, Java's server offers every version that is not disabled."""
    if not (
        found := re.fullmatch(r"(?i)default|ssl(?:v3)?|tls(?:v(1(?:\.[123])?))?", text.strip())
    ):
        raise ValueError("TLS, TLSv1.2 or TLSv1.3")
    return f"TLSv{found[1]}" if found[1] else "TLS"


def read_connectors(broker: Bean, keys: Keys | None) -> list[Listener] | None:
    """None if the file has no connector."""
    uris, context = broker.values("transportConnectorURIs"), broker.context
    found = [_listener(uri, broker.place, None, keys, context) for uri in uris]
    connectors = broker.each("transportConnectors", "transportConnector")
    for connector in connectors:
        connector.text("name")
        steals = connector.get("allowLinkStealing", units.flag, None)
        consumers, producers = (
            connector.get(f"maximum{role}AllowedPerConnection", units.positive, None)
            for role in ("Consumers", "Producers")
        )
        uri, starts = connector.word("uri", None), connector.flag("autoStart", True)
        if uri is None:
            broker.report.refuse(
                '<transportConnector> needs uri="tcp://HOST:PORT".', connector.place
            )
        elif starts and (one := _listener(uri, connector.place_of("uri"), steals, keys, context)):
            found.append(
                replace(
                    one,
                    max_consumers_per_connection=consumers,
                    max_producers_per_connection=producers,
                )
            )
    return [listener for listener in found if listener] if uris or connectors else None


def _listener(
    uri: str, place: Location, steals: bool | None, keys: Keys | None, context: Context
) -> Listener | None:
    report, system = context.report, context.placeholders.system
    location = uri.partition("?")[0].strip()
    family = re.split("[+:]", location)[0].lower()
    if skipped := _SKIPPED.get(family):
        report.warn(f"{skipped} is not supported, so {location} is skipped.", place)
        return None
    if _SCHEMES.get(family) not in OPTIONAL_PROTOCOLS:
        return _read_uri(uri, place, steals, keys, system, report)
    trial = Report()
    listener = _read_uri(uri, place, steals, keys, system, trial)
    if errors := trial.findings(Verdict.ERROR):
        for error in errors:
            report.warn(f"{location} is skipped. {error.text}", place)
        return None
    for verdict in Verdict:
        for finding in trial.findings(verdict):
            report.add(verdict, finding.text, finding.place)
    return listener


def _read_uri(
    uri: str,
    place: Location,
    steals: bool | None,
    keys: Keys | None,
    system: Mapping[str, str],
    report: Report,
) -> Listener | None:
    location, _, query = uri.partition("?")
    scheme, _, address = location.strip().partition("://")
    scheme = scheme.lower()
    if scheme not in _SCHEMES:
        hint = suggest(
            scheme, [*_SCHEMES, *_SKIPPED], "Write tcp://HOST:PORT or stomp://HOST:PORT."
        )
        report.refuse(f"{scheme!r} is not a known transport. {hint}", place)
        return None
    parts, protocol = _ADDRESS.fullmatch(address), _SCHEMES[scheme]
    if not parts or int(parts[2]) > 65_535 or (parts[3] not in (None, "/") and protocol != "ws"):
        report.refuse(f"{location!r} is not an address. Write {scheme}://HOST:PORT.", place)
        return None
    options = UriOptions(query, place, report)
    usual = Listener(protocol=protocol, port=0)
    served = _served(protocol, options)
    listener = Listener(
        protocol=served[0] if len(served) == 1 else "auto",
        detects=() if len(served) == 1 else served,
        host=parts[1].strip("[]"),
        port=int(parts[2]),
        tls=_tls(scheme, keys, options, system),
        max_connections=options.get("maximumConnections", units.positive, None),
        backlog=options.get("backlog", units.positive, usual.backlog),
        allow_link_stealing=options.get("allowLinkStealing", units.flag, steals),
    )
    listener = protocol_options.applied(listener, options)
    options.settle()
    return listener


def _served(named: ListenerProtocol, options: UriOptions) -> tuple[ListenerProtocol, ...]:
    wanted = set(options.get("protocols", units.names, ["all"]))
    if named != "auto":
        return (named,)
    served = tuple(each for name, each in _DETECTED.items() if wanted & {name, "all"})
    if not served:
        options.report.refuse(
            "auto.protocols must include default, stomp, mqtt or amqp.", options.place
        )
    return served or ("openwire",)


def _tls(
    scheme: str, keys: Keys | None, options: UriOptions, system: Mapping[str, str]
) -> ssl.SSLContext | None:
    report, place = options.report, options.place
    needs = options.get("needClientAuth", units.flag, False)
    wants = options.get("wantClientAuth", units.flag, False)
    protocols = options.get("enabledProtocols", units.names, None)
    suites = options.get("enabledCipherSuites", units.names, None)
    if options.get("verifyHostName", units.flag, False):
        report.refuse(
            "verifyHostName is not supported: a trusted certificate is taken from any host. "
            "Remove it to go on.",
            place,
        )
    if not scheme.endswith(("ssl", "wss")):
        secure = "wss" if scheme == "ws" else "ssl"
        if needs:
            report.refuse(
                f"needClientAuth needs TLS, and {scheme}:// has none. Use {secure}.", place
            )
        elif protocols or suites:
            report.warn(f"{scheme}:// has no TLS, in ActiveMQ too. To get it, use {secure}.", place)
        return None
    if keys is None:
        report.refuse(
            f"{scheme}:// needs a certificate. Add <sslContext> with a keyStore, or the setting "
            "tls_certificate.",
            place,
        )
        return None
    clients = ssl.CERT_REQUIRED if needs else ssl.CERT_OPTIONAL if wants else ssl.CERT_NONE
    protocols = protocols or units.names(system.get(jvm.PROTOCOLS, ""))
    suites = suites or units.names(system.get(jvm.CIPHER_SUITES, ""))
    try:
        context = server_context(
            keys, clients=clients, protocols=protocols, cipher_suites=suites, warn=report.warn
        )
    except TlsError as error:
        report.refuse(str(error), place)
        return None
    if 0 < len(set(suites).intersection(TLS13_SUITES)) < len(TLS13_SUITES):
        report.warn(
            "TLS 1.3 is off on this port, because its cipher suites cannot be chosen one by one. "
            f"To turn it on, enable all of {', '.join(TLS13_SUITES)}.",
            place,
        )
    return context
