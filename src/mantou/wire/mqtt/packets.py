"""Read what a client sends, apart from PUBLISH, and write the server's answers."""

from dataclasses import dataclass
from typing import Final

from mantou.core.mqtt.filters import SHARE_PREFIX, Filter, RetainHandling
from mantou.wire.mqtt import codec, properties, reasons
from mantou.wire.mqtt.codec import Fields
from mantou.wire.mqtt.properties import Properties
from mantou.wire.mqtt.reasons import MqttError, forbidden, malformed

# The first byte of each. PUBLISH has flags besides.
CONNECT: Final = 0x10
CONNACK: Final = 0x20
PUBLISH: Final = 0x30
PUBACK: Final = 0x40
PUBREC: Final = 0x50
PUBREL: Final = 0x62
PUBCOMP: Final = 0x70
SUBSCRIBE: Final = 0x82
SUBACK: Final = 0x90
UNSUBSCRIBE: Final = 0xA2
UNSUBACK: Final = 0xB0
PINGREQ: Final = 0xC0
DISCONNECT: Final = 0xE0
PINGRESP: Final = b"\xd0\x00"

RETAIN: Final = 1
DUP: Final = 8

V3_1: Final = 3
V3_1_1: Final = 4
V5: Final = 5

_VERSIONS: Final = {(b"MQIsdp", V3_1), (b"MQTT", V3_1_1), (b"MQTT", V5)}
_BRIDGE: Final = 0x80  # Mosquitto's mark on a version, which asks for what 5 has options for
_MAX_REASON_LENGTH: Final = 1_000


@dataclass(frozen=True, slots=True)
class LastWill:
    properties: Properties
    topic: bytes
    payload: bytes
    qos: int
    is_retained: bool


@dataclass(frozen=True, slots=True)
class Connect:
    clean_start: bool
    keep_alive_s: int
    properties: Properties
    client_id: str
    will: LastWill | None
    user_name: str | None
    password: bytes | None


class Dialect:
    """How one client speaks, and what it can take."""

    def __init__(self, max_user_properties: int, max_filters: int) -> None:
        self.version = 0  # until its CONNECT has said
        self.max_packet_bytes = codec.MAX_PACKET_BYTES
        self.is_bridge = False
        self.wants_reason_strings = True
        self.max_user_properties = max_user_properties
        self.max_filters = max_filters  # in one packet

    def read_properties(self, fields: Fields, allowed: frozenset[int]) -> Properties:
        if self.version < V5:
            return properties.NONE
        return properties.read(fields, allowed, self.max_user_properties)

    def read_connect(self, fields: Fields) -> Connect:
        name, level = fields.binary(), fields.byte()
        version, self.is_bridge = level & ~_BRIDGE, level & _BRIDGE != 0
        if (name, version) not in _VERSIONS:
            # A client of any version understands the oldest refusal.
            self.version = V3_1_1 if name in (b"MQTT", b"MQIsdp") else 0
            raise MqttError(
                reasons.UNSUPPORTED_PROTOCOL_VERSION,
                f"The client speaks {name[:20].decode(errors='replace')!r} at level {level}. "
                "Use MQTT 3.1, 3.1.1 or 5.",
            )
        self.version = version
        flags, keep_alive_s = fields.byte(), fields.short()
        will_qos = flags >> 3 & 3
        if flags & 1 or will_qos == 3 or (flags & 0x38 and not flags & 4):
            raise malformed(f"The flags of the CONNECT, 0x{flags:02X}, contradict each other.")
        if flags & 0xC0 == 0x40 and version < V5:
            raise malformed("The CONNECT has a password, and no user name.")
        found = self.read_properties(fields, properties.IN_CONNECT)
        values = found.values
        self.max_packet_bytes = min(
            values.get(properties.MAXIMUM_PACKET_SIZE, self.max_packet_bytes), self.max_packet_bytes
        )
        self.wants_reason_strings = values.get(properties.REQUEST_PROBLEM_INFORMATION) != 0
        client_id, will = fields.text(), None
        if flags & 4:
            given = self.read_properties(fields, properties.IN_WILL)
            will = LastWill(given, fields.binary(), fields.binary(), will_qos, flags & 0x20 != 0)
        user_name = fields.text() if flags & 0x80 else None
        password = fields.binary() if flags & 0x40 else None
        fields.finish()
        if properties.AUTHENTICATION_METHOD in values:
            raise MqttError(
                reasons.BAD_AUTHENTICATION_METHOD,
                f"Enhanced authentication ({values[properties.AUTHENTICATION_METHOD][:60]!r}) is "
                "not supported. Give a user name and a password.",
            )
        if properties.AUTHENTICATION_DATA in values:
            raise forbidden("The CONNECT has authentication data, and no method.")
        return Connect(flags & 2 != 0, keep_alive_s, found, client_id, will, user_name, password)

    def read_reason(self, fields: Fields) -> int:
        """What follows the packet identifier of an acknowledgement."""
        reason = fields.byte() if self.version == V5 and fields.at < fields.end else 0
        if fields.at < fields.end:
            self.read_properties(fields, properties.IN_ACK)
        fields.finish()
        return reason

    def read_subscribe(self, fields: Fields) -> list[tuple[Filter, RetainHandling]]:
        values = self.read_properties(fields, properties.IN_SUBSCRIBE).values
        identifier = values.get(properties.SUBSCRIPTION_IDENTIFIER, 0)
        requests: list[tuple[Filter, RetainHandling]] = []
        while fields.at < fields.end:
            self._check_room(len(requests))
            text, options = fields.text(), fields.byte()
            if options & (0xC0 if self.version == V5 else 0xFC) or options & 3 == 3:
                raise malformed(f"The options of {text[:200]!r}, 0x{options:02X}, are not valid.")
            if options >> 4 == 3:
                raise forbidden(f"The retain handling of {text[:200]!r} is 3.")
            if options & 4 and text.startswith(SHARE_PREFIX):
                raise forbidden("A shared subscription cannot have No Local.")
            if self.is_bridge and self.version < V5:
                options |= 8 if text.startswith(SHARE_PREFIX) else 4 | 8
            asked = Filter(text, options & 3, options & 4 != 0, options & 8 != 0, identifier)
            requests.append((asked, RetainHandling(options >> 4)))
        if not requests:
            raise forbidden("A SUBSCRIBE has no topic filter.")
        return requests

    def read_unsubscribe(self, fields: Fields) -> list[str]:
        self.read_properties(fields, properties.IN_UNSUBSCRIBE)
        texts: list[str] = []
        while fields.at < fields.end:
            self._check_room(len(texts))
            texts.append(fields.text())
        if not texts:
            raise forbidden("An UNSUBSCRIBE has no topic filter.")
        return texts

    def read_disconnect(self, fields: Fields) -> tuple[int, int | None]:
        """Its reason, and the session's expiry if that is to change."""
        reason = fields.byte() if self.version == V5 and fields.at < fields.end else 0
        values = {}
        if fields.at < fields.end:
            values = self.read_properties(fields, properties.IN_DISCONNECT).values
        fields.finish()
        return reason, values.get(properties.SESSION_EXPIRY)

    def connack(self, is_present: bool, told: bytes) -> bytes:
        start = codec.byte(is_present and self.version > V3_1) + b"\0"
        return codec.packet(CONNACK, start + properties.block(told) * (self.version == V5))

    def refusal(self, reason: int, text: str) -> bytes:
        """A CONNACK, or nothing if this version cannot say it."""
        if self.version == V5:
            return self._explained(CONNACK, bytes([0, reason]), text, b"")
        if self.version and reason in reasons.RETURN_CODES:
            return codec.packet(CONNACK, bytes([0, reasons.RETURN_CODES[reason]]))
        return b""

    def disconnect(self, reason: int, text: str) -> bytes:
        """Nothing before version 5."""
        return self._explained(DISCONNECT, bytes([reason]), text, b"") * (self.version == V5)

    def ack(self, first: int, packet_id: int, reason: int = 0, text: str = "") -> bytes:
        if not reason or self.version < V5:
            return bytes((first, 2, packet_id >> 8, packet_id & 0xFF))
        start = codec.short(packet_id) + codec.byte(reason)
        return self._explained(first, start, text * self.wants_reason_strings, b"")

    def list_ack(self, first: int, packet_id: int, outcomes: list[int], text: str = "") -> bytes:
        """A SUBACK or an UNSUBACK."""
        start = codec.short(packet_id)
        if self.version == V5:
            return self._explained(first, start, text * self.wants_reason_strings, bytes(outcomes))
        codes = bytes(min(each, reasons.UNSPECIFIED_ERROR) for each in outcomes)
        return codec.packet(first, start + codes * (first == SUBACK))

    def _check_room(self, filters: int) -> None:
        if filters >= self.max_filters:
            raise MqttError(
                reasons.QUOTA_EXCEEDED,
                f"A packet has more than {self.max_filters:,} topic filters. Send them in several.",
            )

    def _explained(self, first: int, start: bytes, text: str, end: bytes) -> bytes:
        if text:
            why = properties.text(properties.REASON_STRING, text[:_MAX_REASON_LENGTH])
            packet = codec.packet(first, start + properties.block(why) + end)
            if len(packet) <= self.max_packet_bytes:
                return packet
        return codec.packet(first, start + b"\0" + end)
