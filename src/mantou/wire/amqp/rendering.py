"""Any message as an AMQP consumer gets it.

What the broker has added to a message that came by AMQP travels in annotations, outside the bare
message. A JMS program can read neither those nor the bare message's bytes. So it gets properties
and headers, as from ActiveMQ.
"""

from typing import Final

from mantou.core.model.content import Content
from mantou.core.persistence.log import Message
from mantou.wire.amqp import mapping, notes
from mantou.wire.amqp.body import AmqpBody
from mantou.wire.amqp.edits import Edit
from mantou.wire.amqp.message import HEADER_BYTES, AmqpMessage, header
from mantou.wire.amqp.sections import EXPIRY_TIME, MESSAGE_ID
from mantou.wire.amqp.types import Timestamp
from mantou.wire.amqp.values import id_value

_PLAIN: Final = "amqp"
_FOR_JMS: Final = "amqp-jms"


def render(message: Message, for_jms: bool) -> tuple[bytes, int]:
    """The bytes that all consumers share, and where in those its header of HEADER_BYTES begins.

    Raises MalformedMessage if another protocol's body cannot be decoded.
    """
    if isinstance(message, AmqpMessage) and not message.has_notes():
        return message.payload, message.header_at()
    key = _FOR_JMS if for_jms and isinstance(message, AmqpMessage) else _PLAIN
    data: bytes | None = message.recall(key)
    if data is None:
        content = message.content_once()
        if isinstance(message, AmqpMessage):
            at = message.header_at()
            data = message.payload[at : at + HEADER_BYTES] + _with_notes(message, content, for_jms)
        else:
            start = header(content.persistent, content.priority, 0, content.redeliveries)
            data = start + mapping.from_content(content)
        if not content.destination.is_queue:  # where it would have only one reader
            message.keep(key, data, len(data))
    return data, 0


def _with_notes(message: AmqpMessage, content: Content, for_jms: bool) -> bytes:
    assert isinstance(content.body, AmqpBody)
    edit, noted = Edit(content.body.sections), notes.read(message.encoded_notes())
    added = mapping.visible(noted.get(notes.ADDED, {}), content)
    annotations = mapping.origin_of(content)
    if not for_jms:
        edit.annotate(annotations | {f"x-opt-{name}": value for name, value in added.items()})
        return edit.result()
    fields: dict[int, object] = {
        EXPIRY_TIME: Timestamp(content.expiration_ms) if content.expiration_ms else None,
    }
    if notes.SHOWN_ID in noted:
        fields[MESSAGE_ID] = id_value(content.message_id)
    edit.annotate(annotations)
    edit.set_fields(fields)
    edit.set_properties(added, noted.get(notes.REMOVED, ()))
    return edit.result()
