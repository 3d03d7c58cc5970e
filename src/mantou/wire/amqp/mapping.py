"""Convert between a message's sections and the core's `Content`, by the JMS mapping.

What JMS has no header for is a property, under the name that ActiveMQ gives it.
"""

from typing import Final

from mantou.core.model import no_local
from mantou.core.model.address import Address
from mantou.core.model.content import Body, BodyKind, Byte, Content, Value
from mantou.wire.amqp import activemq, types
from mantou.wire.amqp import sections as field
from mantou.wire.amqp.addresses import address_of, annotated_kind
from mantou.wire.amqp.advisories import type_and_body
from mantou.wire.amqp.body import JAVA_OBJECT, JMS_KINDS, JMS_TYPE
from mantou.wire.amqp.sections import Sections
from mantou.wire.amqp.types import Symbol, Timestamp, UInt
from mantou.wire.amqp.values import id_text, to_dict
from mantou.wire.amqp.writer import by_symbol, composite, described
from mantou.wire.stomp.maps import as_text

JMS_DESTINATION: Final = "x-opt-jms-dest"
JMS_REPLY_TO: Final = "x-opt-jms-reply-to"
_ORIGINAL_DESTINATION: Final = "x-opt-original-destination"
FIRST_IN_GROUP: Final = "JMSXGroupFirstForConsumer"
MAX_COUNT: Final = 2**31 - 1

_ANNOTATION: Final = "JMS_AMQP_MA_"
_FOOTER: Final = "JMS_AMQP_FT_"
_CONTENT_TYPE: Final = "JMS_AMQP_ContentType"
_CONTENT_ENCODING: Final = "JMS_AMQP_ContentEncoding"
_REPLY_TO_GROUP: Final = "JMS_AMQP_ReplyToGroupID"
_PLAIN_CONTENT_TYPE: Final = "content-type"  # as STOMP and MQTT have it
_SAID_BY_HEADERS: Final = (JMS_TYPE, JMS_DESTINATION, JMS_REPLY_TO)
_SAID_BY_THE_KIND: Final = (JAVA_OBJECT, "application/octet-stream")


def to_content(sections: Sections, destination: Address, body: Body) -> Content:
    """The caller gives the result its producer and its times."""
    user_id, reply_to = sections.field(field.USER_ID), sections.text(field.REPLY_TO)
    content = Content(
        destination=destination,
        body=body,
        properties=_properties(sections),
        shown_id=id_text(sections.field(field.MESSAGE_ID), is_message_id=True),
        persistent=sections.is_durable,
        priority=min(sections.priority, 9),
        correlation_id=id_text(sections.field(field.CORRELATION_ID), is_message_id=False),
        type=sections.text(field.SUBJECT),
        group_id=sections.group(),
        group_sequence=(sections.number(field.GROUP_SEQUENCE) + 2**31) % 2**32 - 2**31,
        user_id=_user_name(user_id),
        redeliveries=min(sections.delivery_count, MAX_COUNT),
    )
    if reply_to:
        address = address_of(reply_to, annotated_kind(sections.annotation(JMS_REPLY_TO)))
        content.reply_to = address if address.name else None
    return content


def from_content(content: Content) -> bytes:
    """All sections but the header. Raises MalformedMessage if the body cannot be decoded."""
    kind, value = content.body.kind, content.body.read()
    if (native := activemq.native_sections(content, value)) is not None:
        return native
    properties = visible(content.properties, content)
    if kind is BodyKind.NONE and content.attachment is not None:
        properties["ActiveMqDataStructureType"], value = type_and_body(content)
        kind = BodyKind.MAP if isinstance(value, dict) else BodyKind.TEXT
    annotations, footer = _take(properties, _ANNOTATION), _take(properties, _FOOTER)
    annotations |= origin_of(content)
    annotations[JMS_DESTINATION] = Byte(content.destination.kind - 1)
    annotations[JMS_TYPE] = Byte(JMS_KINDS.index(kind))
    if content.reply_to is not None:
        annotations[JMS_REPLY_TO] = Byte(content.reply_to.kind - 1)
    content_type = properties.pop(_CONTENT_TYPE, None) or properties.get(_PLAIN_CONTENT_TYPE)
    fields = composite(
        types.PROPERTIES,
        activemq.id_in(content, content.message_id),
        None if content.user_id is None else content.user_id.encode(errors="replace"),
        str(content.destination),
        content.type,
        None if content.reply_to is None else str(content.reply_to),
        activemq.id_in(content, content.correlation_id),
        _symbol(JAVA_OBJECT if kind is BodyKind.OBJECT else content_type),
        _symbol(properties.pop(_CONTENT_ENCODING, None)),
        Timestamp(content.expiration_ms) if content.expiration_ms > 0 else None,
        Timestamp(content.timestamp_ms) if content.timestamp_ms else None,
        content.group_id,
        UInt(content.group_sequence % 2**32) if content.group_sequence else None,
        None if (group := properties.pop(_REPLY_TO_GROUP, None)) is None else as_text(group),
    )
    return b"".join(
        (
            described(types.MESSAGE_ANNOTATIONS, by_symbol(annotations)),
            fields,
            described(types.APPLICATION_PROPERTIES, properties) if properties else b"",
            activemq.body_section(content, value),
            described(types.FOOTER, by_symbol(footer)) if footer else b"",
        )
    )


def origin_of(content: Content) -> dict[str, Value]:
    """As an annotation, if it was sent elsewhere."""
    origin = content.original_destination
    return {} if origin is None else {_ORIGINAL_DESTINATION: str(origin)}


def visible(properties: dict[str, Value], content: Content) -> dict[str, Value]:
    """These of its properties as application properties, which can be no list or map."""
    shown: dict[str, Value] = {
        name: as_text(value) if isinstance(value, list | dict) else value
        for name, value in properties.items()
        if name != no_local.MARK and not name.startswith(activemq.UNSHOWN)
    }
    if content.first_in_group:
        shown[FIRST_IN_GROUP] = True
    return shown


def _properties(sections: Sections) -> dict[str, Value]:
    properties = to_dict(sections.application)
    if (group := properties.get(field.GROUP_PROPERTY)) and group == sections.group():
        del properties[field.GROUP_PROPERTY]
    if annotations := [pair for pair in sections.annotations if pair[0] not in _SAID_BY_HEADERS]:
        properties |= to_dict(annotations, _ANNOTATION)
    if sections.footer:
        properties |= to_dict(sections.footer, _FOOTER)
    content_type = sections.text(field.CONTENT_TYPE)
    if content_type and content_type not in _SAID_BY_THE_KIND:
        properties[_CONTENT_TYPE] = content_type
        properties.setdefault(_PLAIN_CONTENT_TYPE, content_type)
    if encoding := sections.text(field.CONTENT_ENCODING):
        properties[_CONTENT_ENCODING] = encoding
    if reply_to_group := sections.text(field.REPLY_TO_GROUP_ID):
        properties[_REPLY_TO_GROUP] = reply_to_group
    return properties


def _user_name(user_id: object) -> str | None:
    if user_id is None:
        return None
    return (
        user_id.decode(errors="replace") if isinstance(user_id, bytes) else str(user_id)
    ) or None


def _take(properties: dict[str, Value], prefix: str) -> dict[str, Value]:
    names = [name for name in properties if name.startswith(prefix)]
    return {name.removeprefix(prefix): properties.pop(name) for name in names}


def _symbol(value: Value) -> Symbol | None:
    return None if value is None else Symbol(as_text(value))
