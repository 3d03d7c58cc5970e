"""Write and read a message that has no rare header, as most have not, without the codec.

The bytes are those that the codec writes, which is also what makes and reads their heads.
Compiled, each way takes 11 µs, and over 30 by the codec. `MessageReader` walks the same fields on
its own since every send passes it: that takes 2.4 µs, and `read` would take 11.
"""

from functools import lru_cache
from struct import Struct
from struct import error as StructError
from typing import Final

from mantou.core.model.address import Address
from mantou.core.model.content import Content
from mantou.core.model.settings import Limits
from mantou.wire.openwire.bodies import BlobBody, WireBody, encode_body
from mantou.wire.openwire.codec import decode_object, encode_object
from mantou.wire.openwire.commands import Message
from mantou.wire.openwire.head import (
    HEAD_START,
    PLAIN_ENDING,
    STORED_VERSION,
    TIMES,
    after_bytes,
    after_string,
    head_end,
)
from mantou.wire.openwire.mapping import (
    BODY_KINDS,
    MAX_WRITTEN_DEPTH,
    MESSAGE_CLASSES,
    from_content,
    read_properties,
)
from mantou.wire.openwire.primitives import INT32, decode_utf, encode_map

# From the producer's sequence to the type: it, persistent, expiration, priority and timestamp.
_HEADERS: Final = Struct(">q15x?qbxqx")
# The same in two parts, around a correlation ID, and with what must be absent.
_BEFORE_CORRELATION: Final = Struct(">q8xHi")  # sequence, original transaction or group, its number
_AFTER_CORRELATION: Final = Struct(">?qb?q")  # with whether there is a reply-to
_ABSENT: Final = b"\0"
_AFTER_HEAD_SIZE: Final = _HEADERS.size + 2 * len(_ABSENT) + len(PLAIN_ENDING)
_UNTIMED_ENDING: Final = PLAIN_ENDING[: -TIMES.size]
_TYPE_BYTES: Final = {kind: bytes((cls.TYPE,)) for kind, cls in MESSAGE_CLASSES.items()}
_MAX_CACHED_LENGTH: Final = 512


def write(content: Content) -> tuple[bytes, int, bytes] | None:
    """Return the payload, the end of its head, and its properties. None: it needs the codec."""
    if not _is_usual(content):
        return None
    if (head := _write_head(content.producer_id, content.destination)) is None:
        return None
    try:
        headers = _HEADERS.pack(
            content.producer_sequence,
            content.persistent,
            content.expiration_ms,
            content.priority,
            content.timestamp_ms,
        )
    except StructError:
        return None
    parts = [_TYPE_BYTES[content.body.kind], head, headers]
    properties = encode_map(content.properties, MAX_WRITTEN_DEPTH) if content.properties else None
    for data in (encode_body(content.body)[0], properties):
        parts += [_ABSENT] if data is None else [b"\1", INT32.pack(len(data)), data]
    parts.append(PLAIN_ENDING)
    return b"".join(parts), 1 + len(head), properties or b""


def read(payload: bytes, limits: Limits) -> Content | None:
    """Read a payload that has been checked. None: it needs the codec."""
    end = head_end(payload)
    kind = BODY_KINDS.get(payload[0])
    sequence, grouped, group_sequence = _BEFORE_CORRELATION.unpack_from(payload, end)
    if kind is None or grouped or group_sequence or end > _MAX_CACHED_LENGTH:
        return None
    correlation_at = end + 22
    at = after_string(payload, correlation_at)
    persistent, expiration, priority, reply_to, timestamp = _AFTER_CORRELATION.unpack_from(
        payload, at
    )
    if reply_to:
        return None
    type_at = at + 19
    body_at = after_string(payload, type_at)
    properties_at = after_bytes(payload, body_at)
    ending_at = after_bytes(payload, properties_at)
    if payload[-1] or not payload.startswith(_UNTIMED_ENDING, ending_at):
        return None
    destination, original, producer_id, shown_id = _read_head(payload[HEAD_START:end])
    raw_body = payload[body_at + 5 : properties_at] if payload[body_at] else None
    return Content(
        destination=destination,
        body=WireBody(kind, raw_body, False, limits),
        properties=read_properties(payload[properties_at + 5 : ending_at], limits),
        producer_id=producer_id,
        producer_sequence=sequence,
        shown_id=shown_id,
        persistent=persistent,
        priority=min(max(priority, 0), 9),
        timestamp_ms=timestamp,
        expiration_ms=expiration,
        correlation_id=_text(payload, correlation_at, at),
        type=_text(payload, type_at, body_at),
        original_destination=original,
    )


def _text(payload: bytes, at: int, end: int) -> str | None:
    return decode_utf(payload[at + 3 : end]) if payload[at] else None


def _is_usual(content: Content) -> bool:
    return (
        not isinstance(content.body, (WireBody, BlobBody))
        and len(content.destination.name) + len(content.producer_id) < _MAX_CACHED_LENGTH
        and content.shown_id is None
        and content.correlation_id is None
        and content.type is None
        and content.reply_to is None
        and content.original_destination is None
        and content.group_id is None
        and content.user_id is None
        and content.attachment is None
        and content.lineage is None
        and not (content.group_sequence or content.first_in_group or content.redeliveries)
    )


@lru_cache(4096)
def _write_head(producer_id: str, destination: Address) -> bytes | None:
    """What lies between the type and the producer's sequence, unless it depends on that."""
    empty = from_content(Content(destination=destination, producer_id=producer_id))
    if empty.message_id.text_view is not None:
        return None
    return encode_object(empty, STORED_VERSION)[1:-_AFTER_HEAD_SIZE]


@lru_cache(1024)
def _read_head(head: bytes) -> tuple[Address, Address | None, str, str | None]:
    """The destination, the original one, the producer, and the ID to show."""
    start = bytes((Message.TYPE,)).ljust(HEAD_START, _ABSENT)
    empty = decode_object(start + head + bytes(_AFTER_HEAD_SIZE), STORED_VERSION)
    assert isinstance(empty, Message)
    message_id = empty.message_id
    producer_id = str(message_id.producer_id)
    return empty.destination, empty.original_destination, producer_id, message_id.text_view
