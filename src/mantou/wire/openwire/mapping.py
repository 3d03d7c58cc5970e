"""Convert between OpenWire's messages and the core's `Content`."""

import re

from mantou.core.model import events
from mantou.core.model.address import Address
from mantou.core.model.content import Body, BodyKind, Content, Lineage, Value
from mantou.core.model.errors import MalformedMessage
from mantou.core.model.settings import Limits
from mantou.wire.openwire import commands
from mantou.wire.openwire.bodies import BlobBody, WireBody, encode_body
from mantou.wire.openwire.commands import DestinationOperation, Message, RemoveInfo
from mantou.wire.openwire.fields import Structure
from mantou.wire.openwire.ids import BrokerId, ConnectionId, ConsumerId, MessageId, ProducerId
from mantou.wire.openwire.primitives import (
    MAX_SHORT_STRING_BYTES,
    decode_map,
    encode_map,
    encode_short_utf,
)

UNDECODED_PROPERTIES = "mantouUndecodedProperties"
# Java's own bound. Properties are written again after Limits has let them in.
MAX_WRITTEN_DEPTH = 127
# No character takes more than six bytes.
SURELY_SHORT = MAX_SHORT_STRING_BYTES // 6

MESSAGE_CLASSES: dict[BodyKind, type[Message]] = {
    BodyKind.NONE: Message,
    BodyKind.TEXT: commands.TextMessage,
    BodyKind.BYTES: commands.BytesMessage,
    BodyKind.MAP: commands.MapMessage,
    BodyKind.STREAM: commands.StreamMessage,
    BodyKind.OBJECT: commands.ObjectMessage,
}
BODY_KINDS = {cls.TYPE: kind for kind, cls in MESSAGE_CLASSES.items()}


def to_content(message: Message, limits: Limits) -> Content:
    """Never raises: a body is decoded when it is read, and unreadable properties are kept raw."""
    message_id = message.message_id
    return Content(
        destination=message.destination,
        body=read_body(message, limits),
        properties=read_properties(message.marshalled_properties, limits),
        producer_id=str(message_id.producer_id),
        producer_sequence=message_id.producer_sequence_id,
        shown_id=message_id.text_view,
        persistent=message.persistent,
        priority=min(max(message.priority, 0), 9),
        timestamp_ms=message.timestamp,
        expiration_ms=message.expiration,
        correlation_id=message.correlation_id,
        type=message.type,
        reply_to=message.reply_to,
        original_destination=message.original_destination,
        group_id=message.group_id,
        group_sequence=message.group_sequence,
        first_in_group=message.group_first_for_consumer,
        user_id=message.user_id,
        redeliveries=max(message.redelivery_counter, 0),
        lineage=_read_lineage(message.cluster) if message.cluster else None,
        attachment=message.data_structure,
    )


def read_body(message: Message, limits: Limits) -> Body:
    if isinstance(message, commands.BlobMessage):
        return BlobBody(message)
    return WireBody(BODY_KINDS[message.TYPE], message.content, message.compressed, limits)


def read_properties(raw: bytes | None, limits: Limits) -> dict[str, Value]:
    if not raw:
        return {}
    try:
        return decode_map(raw, min(limits.max_property_depth, MAX_WRITTEN_DEPTH))
    except MalformedMessage:
        return {UNDECODED_PROPERTIES: raw}


def from_content(content: Content) -> Message:
    """Raises MalformedMessage if a header or a value does not fit OpenWire."""
    _check_lengths(content)
    body = content.body
    raw, compressed = encode_body(body)
    producer_id = ProducerId.parse(content.producer_id)
    keeps_its_id = str(producer_id) == content.producer_id
    shown_id = content.shown_id if keeps_its_id else content.message_id
    properties = content.properties
    cls = commands.BlobMessage if isinstance(body, BlobBody) else MESSAGE_CLASSES[body.kind]
    message = cls(
        producer_id=producer_id,
        destination=content.destination,
        original_destination=content.original_destination,
        message_id=MessageId(producer_id, content.producer_sequence, text_view=shown_id),
        group_id=content.group_id,
        group_sequence=content.group_sequence,
        correlation_id=content.correlation_id,
        persistent=content.persistent,
        expiration=content.expiration_ms,
        priority=content.priority,
        reply_to=content.reply_to,
        timestamp=content.timestamp_ms,
        type=content.type,
        content=raw,
        marshalled_properties=encode_map(properties, MAX_WRITTEN_DEPTH) if properties else None,
        data_structure=_data_structure(content.attachment),
        compressed=compressed,
        redelivery_counter=content.redeliveries,
        user_id=content.user_id,
        cluster=_write_lineage(content.lineage) if content.lineage else None,
        group_first_for_consumer=content.first_in_group,
    )
    if isinstance(body, BlobBody) and isinstance(message, commands.BlobMessage):
        message.remote_blob_url = body.url
        message.mime_type = body.mime_type
        message.deleted_by_broker = body.deleted_by_broker
    return message


def _write_lineage(lineage: Lineage) -> tuple[BrokerId, ...]:
    """ActiveMQ has no use for the field `cluster`, and unlike a property no program sees it."""
    return (BrokerId(f"mantou:{lineage.first_seq}:{lineage.job}"),)


def _read_lineage(cluster: tuple[BrokerId, ...]) -> Lineage | None:
    found = re.fullmatch("mantou:([0-9]{1,19}):([0-9]{1,19})", str(cluster[0]))
    return Lineage(int(found[1]), int(found[2])) if found else None


def _check_lengths(content: Content) -> None:
    for what, text in (
        ("The correlation ID", content.correlation_id),
        ("The type", content.type),
        ("The group ID", content.group_id),
        ("The user ID", content.user_id),
        ("The message ID", content.shown_id),
        ("The destination", content.destination.name),
        ("The reply-to destination", content.reply_to.name if content.reply_to else None),
    ):
        if text is not None and len(text) > SURELY_SHORT:
            encode_short_utf(text, what)


def _data_structure(attachment: object) -> Structure | Address | None:
    """What ActiveMQ's advisory about the same subject carries."""
    match attachment:
        case None | Structure() | Address():
            return attachment
        case Content():
            return from_content(attachment)
        case events.ConnectionEvent():
            return _about_connection(attachment)
        case events.ConsumerEvent():
            return _about_consumer(attachment)
        case events.ProducerEvent(opened=False):
            return RemoveInfo(object_id=ProducerId.parse(attachment.producer_id))
        case events.ProducerEvent():
            return commands.ProducerInfo(
                producer_id=ProducerId.parse(attachment.producer_id),
                destination=attachment.destination,
            )
        case events.DestinationEvent():
            added, removed = DestinationOperation.ADD, DestinationOperation.REMOVE
            return commands.DestinationInfo(
                destination=attachment.destination,
                operation_type=added if attachment.created else removed,
            )
        case events.UnsubscribeEvent():
            return commands.RemoveSubscriptionInfo(
                connection_id=ConnectionId(attachment.connection_id),
                client_id=attachment.client_id,
                subscription_name=attachment.subscription_name,
            )
        case _:
            return None


def _about_connection(event: events.ConnectionEvent) -> Structure:
    connection_id = ConnectionId(event.connection_id)
    if not event.opened:
        return RemoveInfo(object_id=connection_id)
    return commands.ConnectionInfo(
        connection_id=connection_id,
        client_id=event.client_id,
        user_name=event.user_name,
        client_ip=event.peer,
    )


def _about_consumer(event: events.ConsumerEvent) -> Structure:
    consumer_id = ConsumerId.parse(event.consumer_id)
    if not event.opened:
        return RemoveInfo(object_id=consumer_id)
    return commands.ConsumerInfo(
        consumer_id=consumer_id,
        destination=event.destination,
        selector=event.selector,
        client_id=event.client_id,
        subscription_name=event.subscription_name,
        prefetch_size=event.prefetch,
        no_local=event.no_local,
        browser=event.browser,
        exclusive=event.exclusive,
    )
