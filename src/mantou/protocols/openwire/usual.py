"""Write a message that has no rare header, as most from STOMP have not, without the codec.

The bytes are those that the codec writes, which is also what makes their constant parts.
"""

from functools import lru_cache
from struct import Struct
from struct import error as StructError
from typing import Final

from mantou.core.address import Address
from mantou.core.content import Body, Content
from mantou.protocols.openwire.bodies import encode_body
from mantou.protocols.openwire.codec import encode_object
from mantou.protocols.openwire.mapping import MAX_WRITTEN_DEPTH, MESSAGE_CLASSES, from_content
from mantou.protocols.openwire.primitives import INT32, encode_map

_VERSION: Final = 12
# From the producer's sequence to the type: it, persistent, expiration, priority and timestamp.
_HEADERS: Final = Struct(">q15x?qbxqx")
_ENDING: Final = bytes(37)
_MAX_CACHED_LENGTH: Final = 512
_ABSENT: Final = b"\0"


def write(content: Content) -> tuple[bytes, int, bytes] | None:
    """Return the payload, the end of its head, and its properties. None: it needs the codec."""
    if not _is_usual(content) or (head := _head(content.producer_id, content.destination)) is None:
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
    parts = [bytes((MESSAGE_CLASSES[content.body.kind].TYPE,)), head, headers]
    properties = encode_map(content.properties, MAX_WRITTEN_DEPTH) if content.properties else None
    for data in (encode_body(content.body)[0], properties):
        parts += [_ABSENT] if data is None else [b"\1", INT32.pack(len(data)), data]
    parts.append(_ENDING)
    return b"".join(parts), 1 + len(head), properties or b""


def _is_usual(content: Content) -> bool:
    return (
        type(content.body) is Body
        and len(content.destination.name) + len(content.producer_id) < _MAX_CACHED_LENGTH
        and content.shown_id is None
        and content.correlation_id is None
        and content.type is None
        and content.reply_to is None
        and content.original_destination is None
        and content.group_id is None
        and content.user_id is None
        and content.attachment is None
        and not (content.group_sequence or content.first_in_group or content.redeliveries)
    )


@lru_cache(4096)
def _head(producer_id: str, destination: Address) -> bytes | None:
    """What lies between the type and the producer's sequence, unless it depends on that."""
    empty = from_content(Content(destination=destination, producer_id=producer_id))
    if empty.message_id.text_view is not None:
        return None
    return encode_object(empty, _VERSION)[1 : -(_HEADERS.size + 2 * len(_ABSENT) + len(_ENDING))]
