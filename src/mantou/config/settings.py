"""Everything that one broker process is told, as one typed value."""

import ssl
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import Literal

from mantou.core.model.settings import BrokerSettings
from mantou.security.settings import SecuritySettings
from mantou.security.web_rules import WebRules

ListenerProtocol = Literal["openwire", "stomp", "mqtt", "amqp", "ws", "auto"]
PROTOCOL_NAMES = {
    "openwire": "OpenWire",
    "stomp": "STOMP",
    "mqtt": "MQTT",
    "amqp": "AMQP",
    "ws": "WebSocket",
}
# Most files have these connectors left over from ActiveMQ's own, so the broker can do without them.
OPTIONAL_PROTOCOLS = ("mqtt", "amqp", "ws")


@dataclass(frozen=True, slots=True, kw_only=True)
class Listener:
    protocol: ListenerProtocol
    host: str = "127.0.0.1"
    port: int
    tls: ssl.SSLContext | None = None
    # auto: the protocols that it tells apart, and those of them that are for loopback peers alone.
    detects: tuple[str, ...] = ()
    loopback_only: tuple[str, ...] = ()
    max_connections: int | None = None
    max_frame_bytes: int | None = None
    # On a port for several protocols, where one has a limit of its own.
    max_stomp_frame_bytes: int | None = None
    max_mqtt_frame_bytes: int | None = None
    max_amqp_message_bytes: int | None = None
    max_consumers_per_connection: int | None = None
    max_producers_per_connection: int | None = None
    backlog: int = 5_000
    # None leaves it to the protocol: only MQTT takes over a client ID that is in use.
    allow_link_stealing: bool | None = None
    # OpenWire: the longest silence that is offered; 0 turns keep-alive off.
    max_inactivity_ms: int = 30_000
    # STOMP: what a client that names no heart-beat is taken to have asked for.
    default_heart_beat: tuple[int, int] = (0, 0)
    heart_beat_grace: float = 2.0
    # MQTT: for a client that asks for no keep-alive, and the most deliveries in flight.
    mqtt_default_keep_alive_ms: int = 0
    mqtt_prefetch: int | None = None
    # AMQP: a message may take many frames. With None, one frame may be as large as a message.
    amqp_frame_bytes: int | None = 131_072
    amqp_idle_timeout_ms: int = 30_000
    amqp_producer_credit: int = 1_000
    amqp_allows_non_sasl: bool = False

    @property
    def protocols(self) -> tuple[str, ...]:
        """The first one's flag moves or closes it."""
        return self.detects or (self.protocol,)

    @property
    def is_optional(self) -> bool:
        return self.protocol in OPTIONAL_PROTOCOLS

    @property
    def needs_certificate(self) -> bool:
        return self.tls is not None and self.tls.verify_mode == ssl.CERT_REQUIRED


@dataclass(frozen=True, slots=True, kw_only=True)
class HttpSettings:
    host: str = "127.0.0.1"
    port: int = 8161
    tls: ssl.SSLContext | None = None
    # Host headers to accept besides loopback names, IP addresses and this machine's name.
    allowed_hosts: tuple[str, ...] = ()
    rules: WebRules = field(default_factory=WebRules)


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    broker: BrokerSettings = field(default_factory=BrokerSettings)
    data: Path = Path("data")
    # A database URL, "memory:" for a store that is not kept, or None for the one in `data`.
    store: str | None = field(default=None, repr=False)  # it may hold a password
    wait_for_store: bool = False
    # Start although ActiveMQ's messages would be left behind.
    start_empty: bool = False
    # Serve a store whose migration was interrupted.
    accept_partial_migration: bool = False
    # A folder of ActiveMQ's that holds data. A store that is new must then not be served from.
    old_store: Path | None = None
    listeners: tuple[Listener, ...] = (
        Listener(protocol="openwire", port=61616),
        Listener(protocol="stomp", port=61613),
    )
    # The pages that may open a WebSocket, each as a browser names it, or "*".
    ws_allowed_origins: tuple[str, ...] = ()
    http: HttpSettings | None = HttpSettings()
    security: SecuritySettings = field(default_factory=SecuritySettings)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
