"""Find things in a stored message without decoding it.

A message opens with its type, command ID and "response required". Its *head* follows: the fields
up to the producer's sequence, which are the same for many messages in a row.
"""

from struct import Struct
from typing import Final

from mantou.wire.openwire.ids import LocalTransactionId, ProducerId, XATransactionId

STORED_VERSION: Final = 12
HEAD_START: Final = 6
# What follows the properties, if nothing but perhaps `compressed` is set. It ends with the times.
PLAIN_ENDING: Final = bytes(37)
COMPRESSED_ENDING: Final = b"\0\0\1" + bytes(34)
TIMES: Final = Struct(">qqB")  # in, out, and "first of its group": a message's last three fields

_PRODUCER: Final = ProducerId.TYPE
_LOCAL: Final = LocalTransactionId.TYPE
_XA: Final = XATransactionId.TYPE


def head_end(payload: bytes) -> int:
    """Where the producer's sequence lies, in a payload that has been checked."""
    at = HEAD_START
    for _ in range(4):  # producer, destination, transaction and original destination
        at = after_object(payload, at)
    # The message ID has its text and its producer before the sequence.
    return after_object(payload, after_string(payload, at + 2))


def after_object(payload: bytes, at: int) -> int:
    """Pass an ID or a destination, which may be absent."""
    if not payload[at]:
        return at + 1
    kind = payload[at + 1]
    if kind == _PRODUCER:
        return after_string(payload, at + 2) + 16
    if kind == _LOCAL:
        return after_object(payload, at + 10)
    if kind == _XA:
        return after_bytes(payload, after_bytes(payload, at + 6))
    return after_string(payload, at + 2)


def after_string(payload: bytes, at: int) -> int:
    return at + 3 + (payload[at + 1] << 8 | payload[at + 2]) if payload[at] else at + 1


def after_bytes(payload: bytes, at: int) -> int:
    if not payload[at]:
        return at + 1
    high, low = payload[at + 1] << 8 | payload[at + 2], payload[at + 3] << 8 | payload[at + 4]
    return at + 5 + (high << 16 | low)
