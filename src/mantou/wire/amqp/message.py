"""AMQP's encoding: an envelope, the broker's `notes`, a header, and other sections as they came.

From the header on it is what a consumer is usually sent.
"""

from struct import Struct
from struct import error as StructError
from typing import Final

from mantou.core.model.address import Address, Kind
from mantou.core.model.content import Body, Content
from mantou.core.model.derived import DerivedCache
from mantou.core.model.errors import BrokerError, MalformedMessage
from mantou.core.model.message import DELIVERED_BEFORE, GROUPED, PERSISTENT, directives
from mantou.core.model.settings import Limits
from mantou.core.persistence.log import Message
from mantou.wire.amqp import mapping, notes
from mantou.wire.amqp.body import AmqpBody
from mantou.wire.amqp.edits import USER_PROPERTY, with_user
from mantou.wire.amqp.sections import Sections
from mantou.wire.encoding import Encoding, stamp_at

AMQP: Final = 53  # It differs from each other encoding's number in four bits or more.

# The encoding's number, the destination's kind, the seq, the timestamp, the expiration, the
# producer's sequence, and where the destination's name, the notes and the header begin. The
# producer's ID comes before those.
_ENVELOPE: Final = Struct(">BBqqqqIII")
_ENVELOPE_BYTES: Final = 46
_NOTES_AT: Final = 38
_HEADER_AT: Final = 42
_SEQ_START: Final = 2
_pack_envelope: Final = _ENVELOPE.pack
_unpack_envelope: Final = _ENVELOPE.unpack_from
_COPY_FREELY_BYTES: Final = 4_096

# Durable, priority, time to live, not the first acquirer, delivery count.
HEADER_BYTES: Final = 16  # with no time to live
_pack_header: Final = Struct(">6sBBB3sI").pack
_unpack_header: Final = Struct(">6xBxB3xI").unpack
_pack_timed_header: Final = Struct(">6sBBBBI2sI").pack


def header(is_durable: bool, priority: int, ttl_ms: int, delivery_count: int) -> bytes:
    durable, count = 0x41 if is_durable else 0x42, min(delivery_count, mapping.MAX_COUNT)
    data: bytes
    if 0 < ttl_ms <= 0xFFFF_FFFF:
        start = b"\0\x53\x70\xc0\x0f\5"
        data = _pack_timed_header(start, durable, 0x50, priority, 0x70, ttl_ms, b"\x42\x70", count)
    else:
        data = _pack_header(
            b"\0\x53\x70\xc0\x0b\5", durable, 0x50, priority, b"\x40\x42\x70", count
        )
    return data


def header_for(stored: bytes, redeliveries: int, ttl_ms: int) -> bytes:
    """One that `header` made with no time to live, as it is for this delivery."""
    durable, priority, count = _unpack_header(stored)
    return header(durable == 0x41, priority, ttl_ms, count + redeliveries)


class AmqpMessage(Message):
    __slots__ = ()

    def header_at(self) -> int:
        return _uint(self.payload, _HEADER_AT)

    def has_notes(self) -> bool:
        return _uint(self.payload, _NOTES_AT) != _uint(self.payload, _HEADER_AT)

    def encoded_notes(self) -> bytes:
        return self.payload[_uint(self.payload, _NOTES_AT) : self.header_at()]

    def decode(self) -> Content:
        data = self.payload
        _, kind, _, timestamp_ms, expiration_ms, sequence, name_at, notes_at, header_at = (
            _unpack_envelope(data)
        )
        sections = Sections(data, header_at, len(data), checks_body=False)
        address = Address(Kind(kind), data[name_at:notes_at].decode("utf-8", "surrogatepass"))
        content = mapping.to_content(sections, address, AmqpBody(sections))
        content.timestamp_ms, content.expiration_ms = timestamp_ms, expiration_ms
        content.producer_id = content.first_producer_id = data[_ENVELOPE_BYTES:name_at].decode()
        content.producer_sequence = sequence
        if notes_at < header_at:
            notes.apply(notes.read(data[notes_at:header_at]), content)
        return content

    def stamp(self, seq: int, now_ms: int) -> None:
        stamp_at(self, _SEQ_START, seq, now_ms)


class AmqpEncoding(Encoding):
    def __init__(self, limits: Limits, cache: DerivedCache) -> None:
        super().__init__(AMQP, limits, cache)

    def build(self, content: Content) -> Message | None:
        body = content.body
        if not isinstance(body, AmqpBody):
            return None
        sections = body.sections
        original = mapping.to_content(sections, content.destination, Body())
        is_forged = USER_PROPERTY in original.properties and USER_PROPERTY not in content.properties
        if is_forged or content.user_id != original.user_id:
            sections = with_user(sections, content.user_id)
            original = mapping.to_content(sections, content.destination, Body())
        if (noted := notes.write(content, original)) is None:
            return None
        priority = sections.priority if content.priority == original.priority else content.priority
        message = self.enveloped(
            sections,
            noted,
            content.destination,
            content.producer_id,
            content.producer_sequence,
            content.timestamp_ms,
            content.expiration_ms,
            (content.persistent, priority, content.redeliveries),
        )
        message.flags |= directives(noted)
        return message

    def enveloped(
        self,
        sections: Sections,
        noted: bytes,
        address: Address,
        producer_id: str,
        sequence: int,
        timestamp_ms: int,
        expiration_ms: int,
        header_fields: tuple[bool, int, int],
    ) -> AmqpMessage:
        is_durable, priority, count = header_fields
        producer, name = producer_id.encode(), address.name.encode("utf-8", "surrogatepass")
        name_at = _ENVELOPE_BYTES + len(producer)
        notes_at = name_at + len(name)
        envelope = _pack_envelope(
            *(AMQP, address.kind, 0, timestamp_ms, expiration_ms, sequence),
            *(name_at, notes_at, notes_at + len(noted)),
        )
        data, start, end = sections.data, sections.annotations_at, sections.end
        rest = data[start:end] if end - start < _COPY_FREELY_BYTES else memoryview(data)[start:end]
        parts = envelope, producer, name, noted, header(is_durable, priority, 0, count), rest
        message = self.wrap(b"".join(parts))
        flags = (PERSISTENT if is_durable else 0) | (DELIVERED_BEFORE if count else 0)
        if sections.group() is not None:
            flags |= GROUPED
        if sections.application:
            flags |= directives(data[sections.application_at : sections.rest_at])
        message.flags = flags
        message.property_count = max(
            len(sections.application), len(sections.annotations) + len(sections.footer)
        )
        message.due_ms = expiration_ms
        message.address = address
        message.priority = min(priority, 9)
        message.producer_id = producer_id
        message.producer_sequence = sequence
        return message

    def load(self, payload: bytes) -> Message:
        """A payload is sound if it is just what its own content would be stored as."""
        try:
            stored = self.wrap(payload)
            Sections(payload, stored.header_at(), len(payload), checks_body=True)
            content = stored.decode()
            if content.expiration_ms >= 0 and (message := self.build(content)) is not None:
                message.stamp(_unpack_envelope(payload)[2], 0)
                if message.payload == payload:
                    return message
        except (StructError, LookupError, ValueError, TypeError, AttributeError, BrokerError):
            pass
        raise MalformedMessage("A stored message cannot be read. It is no AMQP message.")

    def wrap(self, payload: bytes) -> AmqpMessage:
        message = AmqpMessage()
        message.hold(payload, AMQP, self.limits, self.cache)
        return message


def _uint(data: bytes, at: int) -> int:
    return data[at] << 24 | data[at + 1] << 16 | data[at + 2] << 8 | data[at + 3]
