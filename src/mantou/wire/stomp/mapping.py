"""Convert between STOMP frames and the core's `Content`, in ActiveMQ's dialect."""

from collections.abc import Callable, Mapping
from typing import Any, Final

from mantou.core.model.address import Address
from mantou.core.model.content import Body, BodyKind, Content, Long, Value
from mantou.core.model.errors import MalformedMessage, Unsupported
from mantou.core.model.settings import Limits
from mantou.wire.stomp import advisories, maps
from mantou.wire.stomp.body import StompBody
from mantou.wire.stomp.codec import END_OF_FRAME, Frame, encode_headers
from mantou.wire.stomp.destinations import Destinations, has_prefix, public_name
from mantou.wire.stomp.headers import bad_value, boolean, integer, required

# Looking a member up takes longer than much of what is done with it.
_TEXT: Final = BodyKind.TEXT
_BYTES: Final = BodyKind.BYTES

# A sender cannot set these: they describe the frame, or only the broker may say them.
_NOT_KEPT: Final = frozenset(
    {
        *("destination", "content-length", "receipt", "transaction"),
        *("message-id", "subscription", "redelivered", "JMSRedelivered"),
        *("JMSXUserID", "JMSXDeliveryCount", "JMSXGroupFirstForConsumer"),
    }
)
# A property of one of these names would mislead the subscriber about the frame itself.
NOT_SHOWN: Final = frozenset(
    {"destination", "content-length", "message-id", "subscription", "ack", "redelivered", ""}
)
# Every other property of a SEND is text.
# Not typed as giving an int, or compiled code would turn a Long into a plain one.
NUMBER_PROPERTIES: Final[dict[str, Callable[[Any], Value]]] = {
    "AMQ_SCHEDULED_DELAY": Long,
    "AMQ_SCHEDULED_PERIOD": Long,
    "AMQ_SCHEDULED_REPEAT": int,
}

_TRANSFORMATIONS: Final = (
    *("jms-byte", "jms-json", "jms-xml", "jms-map-json", "jms-map-xml"),
    *("jms-advisory-json", "jms-advisory-xml"),
)


def transformation_of(frame: Frame) -> str | None:
    name = frame.headers.get("transformation")
    if name in ("jms-object-json", "jms-object-xml"):
        raise Unsupported(
            f"transformation:{name} is not supported, since Mantou never looks into a Java "
            "object. Leave the header out to carry the serialised bytes, or use jms-map-json."
        )
    if name is not None and name not in _TRANSFORMATIONS:
        raise bad_value("transformation", name, "one of " + ", ".join(_TRANSFORMATIONS))
    return name


def to_content(frame: Frame, destinations: Destinations, limits: Limits, now_ms: int) -> Content:
    """Read a SEND. The caller gives the result its producer and sequence."""
    content = Content(
        destination=destinations.parse(required(frame, "destination")),
        persistent=False,
        timestamp_ms=now_ms,
    )
    properties = content.properties
    for name, value in frame.headers.items():
        if name in _NOT_KEPT:
            continue
        match name:
            case "persistent":
                content.persistent = boolean(name, value)
            case "correlation-id" | "JMSCorrelationID":
                content.correlation_id = value
            case "type" | "JMSType":
                content.type = value
            case "priority" | "JMSPriority":
                content.priority = min(max(integer(name, value), 0), 9)
            case "expires" | "JMSExpiration":
                content.expiration_ms = max(integer(name, value), 0)
            case "timestamp" | "JMSTimestamp":
                content.timestamp_ms = integer(name, value)
            # Any other reply-to is the sender's own affair, and travels as a property.
            case "reply-to" | "JMSReplyTo" if has_prefix(value):
                content.reply_to = destinations.parse(value, name)
            case "JMSDeliveryMode":
                content.persistent = _is_persistent(value)
            case "JMSXGroupID":
                content.group_id = value
            case "JMSXGroupSeq":
                content.group_sequence = integer(name, value, bits=32)
            case "AMQ_SCHEDULED_DELAY" | "AMQ_SCHEDULED_PERIOD":
                properties[name] = Long(integer(name, value, low=0))
            case "AMQ_SCHEDULED_REPEAT":
                properties[name] = integer(name, value, bits=32)
            case _:
                properties[name] = value
    content.body = _read_body(frame, properties, limits)
    return content


def _is_persistent(mode: str) -> bool:
    if mode.upper() not in ("PERSISTENT", "2", "NON_PERSISTENT", "1"):
        raise bad_value("JMSDeliveryMode", mode, "PERSISTENT or NON_PERSISTENT")
    return mode.upper() in ("PERSISTENT", "2")


def _read_body(frame: Frame, properties: dict[str, Value], limits: Limits) -> Body:
    transformation = transformation_of(frame)
    if transformation in ("jms-map-json", "jms-map-xml"):
        read = maps.from_json if transformation == "jms-map-json" else maps.from_xml
        try:
            if (entries := read(frame.body, limits.max_property_depth)) is not None:
                return Body(BodyKind.MAP, entries)
        except MalformedMessage as error:
            # As in ActiveMQ, the message goes on as it came, and says what went wrong.
            properties["transformation-error"] = str(error)
    stated = frame.headers.get("amq-msg-type")
    kind = "bytes" if "content-length" in frame.headers else "text"
    if stated is not None and (kind := stated.lower()) not in ("text", "bytes"):
        raise bad_value("amq-msg-type", stated, "text or bytes")
    # As text it would lose the bytes that are not UTF-8.
    return StompBody(_TEXT if kind == "text" and is_utf_8(frame.body) else _BYTES, frame.body)


def is_utf_8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def render(
    content: Content, version: str, *, as_xml: bool, own_names: Mapping[Address, str]
) -> tuple[bytes, str | None]:
    """The part of a MESSAGE that is the same for every subscriber: from most headers to the end.

    It never raises. A body that cannot be converted is left out, and `transformation-error`
    says why, so that the subscriber can reject the message and go on. That reason is returned too.
    """
    headers, fault = _headers(content, own_names), None
    try:
        body = _render_body(content, headers, as_xml)
    except MalformedMessage as error:
        fault = headers["transformation-error"] = str(error)
        body = b""
    return b"%b\n%b%b" % (encode_headers(headers, version), body, END_OF_FRAME), fault


def _headers(content: Content, own_names: Mapping[Address, str]) -> dict[str, str]:
    headers = {
        "destination": _name_of(content.destination, own_names),
        "message-id": content.message_id,
        "timestamp": str(content.timestamp_ms),
        "expires": str(content.expiration_ms),
        "priority": str(content.priority),
    }
    if content.persistent:
        headers["persistent"] = "true"
    if content.correlation_id is not None:
        headers["correlation-id"] = content.correlation_id
    if content.type is not None:
        headers["type"] = content.type
    if content.reply_to is not None:
        headers["reply-to"] = _name_of(content.reply_to, own_names)
    if content.original_destination is not None:
        headers["original-destination"] = _name_of(content.original_destination, own_names)
    if content.group_id is not None:
        headers["JMSXGroupID"] = content.group_id
    if content.group_sequence:
        headers["JMSXGroupSeq"] = str(content.group_sequence)
    for name, value in content.properties.items():
        if name not in NOT_SHOWN:
            headers[name] = maps.as_text(value)
    if content.user_id is not None:
        headers["JMSXUserID"] = content.user_id
    return headers


def _name_of(address: Address, own_names: Mapping[Address, str]) -> str:
    return own_names[address] if own_names and address in own_names else public_name(address)


def _render_body(content: Content, headers: dict[str, str], as_xml: bool) -> bytes:
    """Return the body, and add the headers that describe it."""
    kind, value = content.body.kind, content.body.read()
    if kind is _TEXT:
        return _render_text(value, headers)
    if kind is _BYTES or kind is BodyKind.OBJECT:
        data = value if isinstance(value, bytes) else b""
        headers["content-length"] = str(len(data))
        if kind is BodyKind.OBJECT:
            headers["content-type"] = "application/x-java-serialized-object"
        return data
    notation = "xml" if as_xml else "json"
    if kind in (BodyKind.MAP, BodyKind.STREAM):
        value = value or ({} if kind is BodyKind.MAP else [])
        value = maps.to_xml(value) if as_xml else maps.to_json(value)
        if kind is BodyKind.MAP:
            headers["transformation"] = f"jms-map-{notation}"
    elif kind is BodyKind.NONE and (subject := advisories.describe(content.attachment)):
        value = advisories.to_xml(*subject) if as_xml else advisories.to_json(*subject)
        headers["transformation"] = f"jms-advisory-{notation}"
    return _render_text(value, headers)


def _render_text(value: Value, headers: dict[str, str]) -> bytes:
    data = value.encode("utf-8", "replace") if isinstance(value, str) else b""
    if 0 in data:
        headers["content-length"] = str(len(data))
        headers["amq-msg-type"] = "text"
    return data
