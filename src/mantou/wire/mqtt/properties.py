"""MQTT 5's properties: which packet may have which, and their types."""

from collections.abc import Callable
from typing import Any, Final

from mantou.core.model.mqtt_names import UNSAFE_CHARACTER
from mantou.wire.mqtt import codec
from mantou.wire.mqtt.codec import Fields
from mantou.wire.mqtt.reasons import QUOTA_EXCEEDED, MqttError, forbidden, malformed

PAYLOAD_FORMAT: Final = 0x01
MESSAGE_EXPIRY: Final = 0x02
CONTENT_TYPE: Final = 0x03
RESPONSE_TOPIC: Final = 0x08
CORRELATION_DATA: Final = 0x09
SUBSCRIPTION_IDENTIFIER: Final = 0x0B
SESSION_EXPIRY: Final = 0x11
ASSIGNED_CLIENT_IDENTIFIER: Final = 0x12
SERVER_KEEP_ALIVE: Final = 0x13
AUTHENTICATION_METHOD: Final = 0x15
AUTHENTICATION_DATA: Final = 0x16
REQUEST_PROBLEM_INFORMATION: Final = 0x17
WILL_DELAY: Final = 0x18
REQUEST_RESPONSE_INFORMATION: Final = 0x19
SERVER_REFERENCE: Final = 0x1C
REASON_STRING: Final = 0x1F
RECEIVE_MAXIMUM: Final = 0x21
TOPIC_ALIAS_MAXIMUM: Final = 0x22
TOPIC_ALIAS: Final = 0x23
USER_PROPERTY: Final = 0x26
MAXIMUM_PACKET_SIZE: Final = 0x27

# What a client may send. The first are those that go on to subscribers as they are.
FORWARDED: Final = frozenset(
    {PAYLOAD_FORMAT, CONTENT_TYPE, RESPONSE_TOPIC, CORRELATION_DATA, USER_PROPERTY}
)
IN_PUBLISH: Final = FORWARDED | {MESSAGE_EXPIRY, TOPIC_ALIAS, SUBSCRIPTION_IDENTIFIER}
IN_WILL: Final = FORWARDED | {MESSAGE_EXPIRY, WILL_DELAY}
IN_CONNECT: Final = frozenset(
    {
        *(SESSION_EXPIRY, AUTHENTICATION_METHOD, AUTHENTICATION_DATA, RECEIVE_MAXIMUM),
        *(REQUEST_PROBLEM_INFORMATION, REQUEST_RESPONSE_INFORMATION, TOPIC_ALIAS_MAXIMUM),
        *(USER_PROPERTY, MAXIMUM_PACKET_SIZE),
    }
)
IN_ACK: Final = frozenset({REASON_STRING, USER_PROPERTY})
IN_SUBSCRIBE: Final = frozenset({SUBSCRIPTION_IDENTIFIER, USER_PROPERTY})
IN_UNSUBSCRIBE: Final = frozenset({USER_PROPERTY})
IN_DISCONNECT: Final = IN_ACK | {SESSION_EXPIRY, SERVER_REFERENCE}


def _flag(fields: Fields) -> int:
    if (value := fields.byte()) > 1:
        raise forbidden(f"A property that is 0 or 1 is {value}.")
    return value


def _topic_name(fields: Fields) -> str:
    name = fields.text()
    if not name or "+" in name or "#" in name:
        raise forbidden(f"The response topic {name[:200]!r} is empty, or has a wildcard.")
    return name


_READERS: Final[dict[int, Callable[[Fields], Any]]] = {
    PAYLOAD_FORMAT: _flag,
    MESSAGE_EXPIRY: Fields.long,
    CONTENT_TYPE: Fields.text,
    RESPONSE_TOPIC: _topic_name,
    CORRELATION_DATA: Fields.binary,
    SUBSCRIPTION_IDENTIFIER: Fields.varint,
    SESSION_EXPIRY: Fields.long,
    AUTHENTICATION_METHOD: Fields.text,
    AUTHENTICATION_DATA: Fields.binary,
    REQUEST_PROBLEM_INFORMATION: _flag,
    WILL_DELAY: Fields.long,
    REQUEST_RESPONSE_INFORMATION: _flag,
    SERVER_REFERENCE: Fields.text,
    REASON_STRING: Fields.text,
    RECEIVE_MAXIMUM: Fields.short,
    TOPIC_ALIAS_MAXIMUM: Fields.short,
    TOPIC_ALIAS: Fields.short,
    MAXIMUM_PACKET_SIZE: Fields.long,
}
_NEVER_ZERO: Final = SUBSCRIPTION_IDENTIFIER, RECEIVE_MAXIMUM, MAXIMUM_PACKET_SIZE


class Properties:
    __slots__ = ("forwarded", "user", "values")

    def __init__(self) -> None:
        self.values: dict[int, Any] = {}
        self.user: list[tuple[str, str]] = []
        self.forwarded = b""  # as they came


NONE: Final = Properties()


def read(fields: Fields, allowed: frozenset[int], max_user: int) -> Properties:
    """Their length comes first."""
    if not (size := fields.varint()):
        return NONE
    at = fields.skip(size)
    return read_all(Fields(fields.data, at, at + size), allowed, max_user)


def read_all(fields: Fields, allowed: frozenset[int], max_user: int) -> Properties:
    found, forwarded = Properties(), []
    while fields.at < fields.end:
        start, key = fields.at, fields.byte()
        if key not in allowed:
            raise malformed(f"A packet has the property 0x{key:02X}, which does not belong there.")
        if key == USER_PROPERTY:
            found.user.append((fields.text(), fields.text()))
            if len(found.user) > max_user:
                raise MqttError(
                    QUOTA_EXCEEDED,
                    f"A packet has more than {max_user:,} user properties. Move some to the "
                    "payload, or raise max_headers.",
                )
        elif key in found.values:
            raise forbidden(f"A packet has the property 0x{key:02X} twice.")
        else:
            found.values[key] = _READERS[key](fields)
            if key in _NEVER_ZERO and not found.values[key]:
                raise forbidden(f"The property 0x{key:02X} is 0, which it may not be.")
        if key in FORWARDED:
            forwarded.append(fields.data[start : fields.at])
    found.forwarded = b"".join(forwarded)
    return found


def without_user_property(block: bytes, name: str) -> bytes:
    """The block must be sound."""
    fields, kept = Fields(block, 0, len(block)), []
    while fields.at < fields.end:
        start, key = fields.at, fields.byte()
        if key != USER_PROPERTY:
            _READERS[key](fields)
        elif (fields.text(), fields.text())[0] == name:
            continue
        kept.append(block[start : fields.at])
    return b"".join(kept)


def number(key: int, value: int, size: int) -> bytes:
    return codec.byte(key) + value.to_bytes(size, "big")


def text(key: int, *values: str) -> bytes:
    """Empty if a value is too long. A character at which clients hang up becomes U+FFFD."""
    parts = [UNSAFE_CHARACTER.sub("\ufffd", value).encode() for value in values]
    if max(map(len, parts)) > codec.MAX_FIELD_BYTES:
        return b""
    return codec.byte(key) + b"".join(map(codec.binary, parts))


def block(properties: bytes) -> bytes:
    return codec.varint(len(properties)) + properties
