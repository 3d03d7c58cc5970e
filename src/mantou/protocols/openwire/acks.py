"""Apply acknowledgements. A message is named by the broker's sequence, which its ID carries.

The usual ack, of one message outside a transaction, is the commonest frame of all. A consumer's
all begin alike, so once one was decoded the rest are known by that beginning, and taken in runs.
"""

from collections.abc import Callable
from struct import Struct
from typing import Final

from mantou.core.delivery.consumer import Consumer
from mantou.core.model.errors import IllegalState
from mantou.core.sessions.transaction import Transaction
from mantou.wire.openwire import extensions
from mantou.wire.openwire.commands import AckType, MessageAck
from mantou.wire.openwire.ids import ConsumerId

_FRAME_START: Final = Struct(">iB")  # size and type
_START_SIZE: Final = 5
# A usual ack ends with the message's sequence, a count of one, and no cause.
_unpack_tag: Final = Struct(">q").unpack_from
_ONE: Final = b"\0\0\0\1\0"
_ENDING_SIZE: Final = 13
# After the size, type and command ID comes the head: from "response required" to the ack's type.
_HEAD_START: Final = 9
_ACK: Final = MessageAck.TYPE
_HAS_CAUSE_SINCE: Final = 7
# How the Java client explains a poison ack for a message that it has already seen.
_DUPLICATE: Final = "Suppressing duplicate delivery"
_MAX_CAUSE_LENGTH: Final = 4_000


Acknowledge = Callable[[list[int]], None]


class PlainAcks:
    __slots__ = ("_acknowledge", "_by_head", "_head", "_heads")

    def __init__(self) -> None:
        self._by_head: dict[bytes, Acknowledge] = {}
        self._heads: dict[ConsumerId, bytes] = {}
        self._head = b""
        self._acknowledge: Acknowledge | None = None

    def learn(self, ack: MessageAck, frame: bytes, version: int, acknowledge: Acknowledge) -> None:
        """Know the likes of this ack from now on, if it is a usual one."""
        if (
            version >= _HAS_CAUSE_SINCE
            and ack.ack_type in (AckType.STANDARD, AckType.INDIVIDUAL)
            and ack.transaction_id is None
            and not ack.response_required
        ):
            self.forget(ack.consumer_id)
            head = _head_at(frame, _HEAD_START - 4)
            self._heads[ack.consumer_id] = head
            self._by_head[head] = acknowledge

    def forget(self, consumer_id: ConsumerId) -> None:
        self._by_head.pop(self._heads.pop(consumer_id, b""), None)
        self._acknowledge = None

    def take_run(self, data: bytes, position: int, end: int) -> int:
        """Apply the usual acks of one consumer that start with the whole frame `position:end`.

        Return where they stop, which is `position` if that frame is no such ack.
        """
        acknowledge, head = self._acknowledge, self._head
        if acknowledge is None or not data.startswith(head, position + _HEAD_START):
            head = self._head = _head_at(data, position + _HEAD_START)
            acknowledge = self._acknowledge = self._by_head.get(head)
            if acknowledge is None:
                return position
        tags: list[int] = []
        available, head_end = len(data), _HEAD_START + len(head)
        start = data[position : position + _START_SIZE]
        length = end - position
        while length > head_end + _ENDING_SIZE and data[end - len(_ONE) : end] == _ONE:
            tags.append(_unpack_tag(data, end - _ENDING_SIZE)[0])
            position = end
            if data[position + _HEAD_START : position + head_end] != head:
                break
            if data[position : position + _START_SIZE] != start:  # It is of another length.
                start = data[position : position + _START_SIZE]
                size, kind = _FRAME_START.unpack(start)
                length = 4 + size if kind == _ACK else 0
            end = position + length
            if end > available:
                break
        if tags:
            acknowledge(tags)
        return position


def apply(
    ack: MessageAck, consumer: Consumer, transaction: Transaction | None, *, extended: bool
) -> None:
    if ack.last_message_id is None:
        raise IllegalState("An acknowledgement must name its last message.")
    last = ack.last_message_id.broker_sequence_id
    if ack.ack_type == AckType.DELIVERED:
        consumer.mark_seen(last)
        return
    if ack.ack_type == AckType.REDELIVERED:
        # With no request, the client redelivers by itself, and keeps its own count.
        request = extensions.from_cause(ack.poison_cause) if extended else None
        if isinstance(request, extensions.Release):
            consumer.release(last, request.exposure)
        elif request is not None:
            consumer.client.hold(consumer, last, request.delay_ms, request.redeliveries)
        return
    if ack.ack_type == AckType.INDIVIDUAL or ack.message_count == 1:
        tags = [last]
    else:
        first = ack.first_message_id.broker_sequence_id if ack.first_message_id else None
        tags = consumer.tags_through(first, last, ack.message_count or None)
    match ack.ack_type:
        case AckType.STANDARD | AckType.INDIVIDUAL | AckType.UNMATCHED:
            consumer.acknowledge(tags, transaction)
        case AckType.EXPIRED:
            consumer.expire(tags)
        case AckType.POISON:
            cause = ": ".join(filter(None, ack.poison_cause or ["The consumer rejected it."]))
            consumer.reject(tags, cause[:_MAX_CAUSE_LENGTH], duplicate=_DUPLICATE in cause)
        case _:
            raise IllegalState(f"OpenWire has no acknowledgement of type {ack.ack_type}.")


def _head_at(data: bytes, start: int) -> bytes:
    """The head, if this is an ack outside a transaction. If not, bytes that match no head."""
    at = start + 1
    if data[at : at + 1] == b"\1":  # the destination: its type, "has a name", length and name
        at += 4 + int.from_bytes(data[at + 3 : at + 5])
    at += 2  # no transaction
    # The consumer's ID: its connection's ID in the same form, and two numbers. Then the type.
    return data[start : at + 5 + int.from_bytes(data[at + 3 : at + 5]) + 16 + 1]
