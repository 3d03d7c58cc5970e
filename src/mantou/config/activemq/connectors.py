"""Read <transportConnectors> and <sslContext>."""

import re
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Literal, TypeVar
from urllib.parse import unquote

from mantou.config import units
from mantou.config.activemq.beans import Bean
from mantou.config.activemq.vocabulary import HARMLESS_URI_OPTIONS
from mantou.config.report import Place, Report, Verdict, suggest
from mantou.config.settings import Listener
from mantou.security.tls import Keys, TlsError, server_context

T = TypeVar("T")
D = TypeVar("D")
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
_PREFIX = re.compile(r"^(transport\.|auto\.|socket\.|wireFormat\.(default\.|stomp\.)?)")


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
    store, trusted = element.resource("keyStore"), element.resource("trustStore")
    passwords = [element.text(name) for name in ("keyStorePassword", "keyStoreKeyPassword")]
    trusted_password = element.text("trustStorePassword")
    if store is None:
        return None
    return Keys(
        certificate=store,
        password=passwords[0] or passwords[1],
        trusted=trusted,
        trusted_password=trusted_password,
    )


def read_connectors(
    broker: Bean, keys: Keys | None
) -> tuple[list[Listener] | None, dict[str, int]]:
    """Return the listeners, or None if the file has no connector, and the limits that they set."""
    uris = [(uri, broker.place, False) for uri in broker.values("transportConnectorURIs")]
    limits: dict[str, int] = {}
    connectors = broker.each("transportConnectors", "transportConnector")
    for connector in connectors:
        connector.text("name")
        steals = connector.flag("allowLinkStealing", False)
        for role in ("Consumers", "Producers"):
            if most := connector.get(f"maximum{role}AllowedPerConnection", units.positive, None):
                limit = f"max_{role.lower()}_per_connection"
                limits[limit] = max(most, limits.get(limit, 0))
        uri, starts = connector.word("uri", None), connector.flag("autoStart", True)
        if uri is None:
            broker.report.refuse(
                '<transportConnector> needs uri="tcp://HOST:PORT".', connector.place
            )
        elif starts:
            uris.append((uri, connector.place_of("uri"), steals))
    if not uris and not connectors:
        return None, limits
    found = (_listener(uri, place, steals, keys, broker.report) for uri, place, steals in uris)
    return [listener for listener in found if listener], limits


def _listener(
    uri: str, place: Place, steals: bool, keys: Keys | None, report: Report
) -> Listener | None:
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
    options = _UriOptions(query, place, report)
    usual = Listener(protocol="openwire", port=0)
    frame_bytes = options.get("maxFrameSize", units.size, None)
    body_bytes = options.get("maxDataLength", units.size, None)
    listener = Listener(
        protocol=_protocol(_SCHEMES[scheme], options),
        host=parts[1].strip("[]"),
        port=int(parts[2]),
        tls=_tls(scheme, keys, options),
        max_connections=options.get("maximumConnections", units.positive, None),
        max_frame_bytes=frame_bytes or body_bytes,
        backlog=options.get("backlog", units.positive, usual.backlog),
        allow_link_stealing=options.get("allowLinkStealing", units.flag, steals),
        max_inactivity_ms=_inactivity_ms(options, usual.max_inactivity_ms),
        default_heart_beat=options.get("defaultHeartBeat", _heart_beat, usual.default_heart_beat),
        heart_beat_grace=options.get("hbGracePeriodMultiplier", _grace, usual.heart_beat_grace),
    )
    options.settle()
    return listener


class _UriOptions:
    def __init__(self, query: str, place: Place, report: Report) -> None:
        self.place = place
        self.report = report
        pairs = (pair.partition("=") for pair in query.split("&") if pair.strip())
        self._values = {_PREFIX.sub("", name.strip()): unquote(text) for name, _, text in pairs}
        self._asked: list[str] = []

    def get(self, name: str, parse: Callable[[str], T], default: D) -> T | D:
        self._asked.append(name)
        if (text := self._values.pop(name, None)) is None:
            return default
        self.report.add(Verdict.HONOURED, f"?{name}", self.place)
        try:
            return parse(text)
        except ValueError as error:
            self.report.refuse(f"{name} is {text!r}, but must be {error}.", self.place)
            return default

    def settle(self) -> None:
        harmless = HARMLESS_URI_OPTIONS.split()
        for name in self._values:
            if name in harmless or name.startswith(("amqp.", "mqtt.")):
                self.report.add(Verdict.HARMLESS, f"?{name}", self.place)
            else:
                hint = suggest(name, self._asked + harmless)
                self.report.refuse(f"A connector has no option {name}. {hint}", self.place)


def _protocol(named: _Protocol, options: _UriOptions) -> _Protocol:
    wanted = set(options.get("protocols", units.names, ["default", "stomp"]))
    if named != "auto" or {"default", "stomp"} <= wanted or "all" in wanted:
        return named
    if not wanted & {"default", "stomp"}:
        options.report.refuse("auto.protocols must include default or stomp.", options.place)
    return "stomp" if "stomp" in wanted else "openwire"


def _inactivity_ms(options: _UriOptions, usual_ms: int) -> int:
    duration_ms = max(options.get("maxInactivityDuration", units.integer, usual_ms), 0)
    return duration_ms if options.get("useInactivityMonitor", units.flag, True) else 0


def _heart_beat(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*([0-9]+)\s*,\s*([0-9]+)\s*", text)):
        raise ValueError("two times in milliseconds, such as 10000,0")
    return int(match[1]), int(match[2])


def _grace(text: str) -> float:
    return max(units.number(text), 1.0)


def _tls(scheme: str, keys: Keys | None, options: _UriOptions) -> ssl.SSLContext | None:
    report, place = options.report, options.place
    needs = options.get("needClientAuth", units.flag, False)
    wants = options.get("wantClientAuth", units.flag, False)
    protocols = options.get("enabledProtocols", units.names, None)
    if options.get("enabledCipherSuites", units.names, None):
        report.warn(
            "enabledCipherSuites is not supported. Only suites with forward secrecy are offered; "
            "enabledProtocols=TLSv1.3 narrows them further.",
            place,
        )
    if options.get("verifyHostName", units.flag, False):
        report.refuse(
            "verifyHostName is not supported: a trusted certificate is taken from any host. "
            "Remove it to go on.",
            place,
        )
    if not scheme.endswith("ssl"):
        if needs:
            report.refuse(f"needClientAuth needs TLS, and {scheme}:// has none. Use ssl.", place)
        return None
    if keys is None:
        report.refuse(
            f"{scheme}:// needs a certificate. Add <sslContext> with a keyStore, or the setting "
            "tls_certificate.",
            place,
        )
        return None
    clients = ssl.CERT_REQUIRED if needs else ssl.CERT_OPTIONAL if wants else ssl.CERT_NONE
    try:
        return server_context(keys, clients=clients, protocols=protocols)
    except TlsError as error:
        report.refuse(str(error), place)
        return None
