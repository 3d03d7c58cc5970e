"""Read <transportConnectors> and <sslContext>."""

import re
import ssl
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

from mantou.config import units
from mantou.config.activemq import jvm
from mantou.config.activemq.beans import Bean, Context
from mantou.config.activemq.uri_options import UriOptions
from mantou.config.report import Location, suggest
from mantou.config.settings import Listener
from mantou.security.ciphers import TLS13_SUITES
from mantou.security.tls import Keys, TlsError, server_context

_Protocol = Literal["openwire", "stomp", "auto"]

_FORMS = ("", "+nio", "+ssl", "+nio+ssl")
_SCHEMES: dict[str, _Protocol] = {
    **dict.fromkeys(("tcp", "nio", "ssl", "nio+ssl"), "openwire"),
    **{"stomp" + form: "stomp" for form in _FORMS},
    **{"auto" + form: "auto" for form in _FORMS},
}
_SKIPPED = {"amqp": "AMQP", "mqtt": "MQTT", "ws": "WebSocket", "wss": "WebSocket", "udp": "UDP"}
_SKIPPED |= {"http": "OpenWire over HTTP", "https": "OpenWire over HTTP", "vm": "The vm: transport"}
_ADDRESS = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):([0-9]{1,5})/?")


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
    report = context.report
    location, _, query = uri.partition("?")
    scheme, _, address = location.strip().partition("://")
    scheme = scheme.lower()
    if skipped := _SKIPPED.get(scheme.partition("+")[0]):
        report.warn(f"{skipped} is not supported, so {location} is skipped.", place)
        return None
    if scheme not in _SCHEMES:
        hint = suggest(
            scheme, [*_SCHEMES, *_SKIPPED], "Write tcp://HOST:PORT or stomp://HOST:PORT."
        )
        report.refuse(f"{scheme!r} is not a known transport. {hint}", place)
        return None
    parts = _ADDRESS.fullmatch(address)
    if parts is None or int(parts[2]) > 65_535:
        report.refuse(f"{location!r} is not an address. Write {scheme}://HOST:PORT.", place)
        return None
    options = UriOptions(query, place, report)
    usual = Listener(protocol="openwire", port=0)
    frame_bytes = options.get("maxFrameSize", units.size, None)
    if not options.get("maxFrameSizeEnabled", units.flag, True):
        frame_bytes = None
    body_bytes = options.get("maxDataLength", units.size, None)
    stomp_bytes = body_bytes and min(body_bytes, frame_bytes or body_bytes)
    protocol = _protocol(_SCHEMES[scheme], options)
    listener = Listener(
        protocol=protocol,
        host=parts[1].strip("[]"),
        port=int(parts[2]),
        tls=_tls(scheme, keys, options, context.placeholders.system),
        max_connections=options.get("maximumConnections", units.positive, None),
        max_frame_bytes=(stomp_bytes or frame_bytes) if protocol == "stomp" else frame_bytes,
        max_stomp_frame_bytes=stomp_bytes if protocol == "auto" else None,
        backlog=options.get("backlog", units.positive, usual.backlog),
        allow_link_stealing=options.get("allowLinkStealing", units.flag, steals),
        max_inactivity_ms=_inactivity_ms(options, usual.max_inactivity_ms),
        default_heart_beat=options.get("defaultHeartBeat", _heart_beat, usual.default_heart_beat),
        heart_beat_grace=options.get("hbGracePeriodMultiplier", _grace, usual.heart_beat_grace),
    )
    options.settle()
    return listener


def _protocol(named: _Protocol, options: UriOptions) -> _Protocol:
    wanted = set(options.get("protocols", units.names, ["default", "stomp"]))
    if named == "auto" and (skipped := sorted(wanted & {"amqp", "mqtt"})):
        options.report.warn(f"{' and '.join(skipped)} is not served on this port.", options.place)
    if named != "auto" or {"default", "stomp"} <= wanted or "all" in wanted:
        return named
    if not wanted & {"default", "stomp"}:
        options.report.refuse("auto.protocols must include default or stomp.", options.place)
    return "stomp" if "stomp" in wanted else "openwire"


def _inactivity_ms(options: UriOptions, usual_ms: int) -> int:
    duration_ms = max(options.get("maxInactivityDuration", units.integer, usual_ms), 0)
    return duration_ms if options.get("useInactivityMonitor", units.flag, True) else 0


def _heart_beat(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*([0-9]+)\s*,\s*([0-9]+)\s*", text)):
        raise ValueError("two times in milliseconds, such as 10000,0")
    return int(match[1]), int(match[2])


def _grace(text: str) -> float:
    return max(units.number(text), 1.0)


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
    if not scheme.endswith("ssl"):
        if needs:
            report.refuse(f"needClientAuth needs TLS, and {scheme}:// has none. Use ssl.", place)
        elif protocols or suites:
            report.warn(f"{scheme}:// has no TLS, in ActiveMQ too. To get it, use ssl.", place)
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
