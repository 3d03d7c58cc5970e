"""OpenWire's encoding: a message as version 12 sends it, in the loose form.

So what a Java producer wrote reaches a Java consumer untouched, but for its sequence and times.
A usual message is checked in place. Any other goes through the codec, and is written afresh.
"""

from struct import Struct
from struct import error as StructError
from typing import Final

from mantou.core.model.content import Content
from mantou.core.model.derived import DerivedCache
from mantou.core.model.errors import MalformedMessage, ProtocolError
from mantou.core.model.message import DELIVERED_BEFORE, GROUPED, PERSISTENT, directives
from mantou.core.model.settings import Limits
from mantou.core.persistence.log import Message
from mantou.wire.encoding import Encoding
from mantou.wire.openwire import commands, fast_path, mapping
from mantou.wire.openwire.codec import decode_object, encode_object
from mantou.wire.openwire.head import (
    COMPRESSED_ENDING,
    HEAD_START,
    PLAIN_ENDING,
    STORED_VERSION,
    TIMES,
    after_bytes,
    after_string,
    head_end,
)
from mantou.wire.openwire.primitives import INT32, INT64

# Messages have been laid out alike since this version.
SAME_LAYOUT_SINCE: Final = 10

# The producer's sequence, the broker's, and whether there is an original transaction or a group.
_SEQUENCES: Final = Struct(">q8xH4x")
_DELIVERY: Final = Struct(">?qb")  # persistent, expiration, priority
_PROPERTIES: Final = Struct(">Ii")  # their length in bytes, and their count
_PLAIN_ENDINGS: Final = (PLAIN_ENDING, COMPRESSED_ENDING)
_TIMES_SIZE: Final = TIMES.size
_pack_times: Final = TIMES.pack
_pack_seq: Final = INT64.pack
_ADDRESS_TYPES: Final = range(100, 104)
_BLOB: Final = commands.BlobMessage.TYPE
_MAX_HEADS: Final = 256
_MAX_HEAD_LENGTHS: Final = 8
_COPY_FREELY_BYTES: Final = 4_096


class OpenWireMessage(Message):
    __slots__ = ("seq_offset",)

    seq_offset: int  # 0 until it is known

    def decode(self) -> Content:
        content = fast_path.read(self.payload, self.limits)
        return content or mapping.to_content(read_command(self.payload), self.limits)

    def stamp(self, seq: int, now_ms: int) -> None:
        payload = self.payload
        offset = self.seq_offset or head_end(payload) + 8
        if payload[0] == _BLOB:  # It has further fields after the times, which stay as they are.
            times, end = b"", len(payload)
        else:
            times, end = _pack_times(now_ms, now_ms, payload[-1]), len(payload) - _TIMES_SIZE
        start = offset + 8
        middle = payload[start:end] if end < _COPY_FREELY_BYTES else memoryview(payload)[start:end]
        self.payload = b"".join((payload[:offset], _pack_seq(seq), middle, times))
        self.seq = seq
        self.stored_ms = now_ms
        self.derived = None


class Head:
    __slots__ = ("address", "data", "producer", "producer_id", "transaction_id")

    def __init__(self, command: commands.Message, message: OpenWireMessage) -> None:
        self.data = message.payload[HEAD_START : message.seq_offset - 8]
        self.address = message.address
        self.producer_id = message.producer_id
        self.producer = command.producer_id
        self.transaction_id = command.transaction_id


class MessageReader:
    """Reads one connection's messages. `head` and `body_bytes` describe the latest."""

    __slots__ = ("_encoding", "_heads", "body_bytes", "head")

    head: Head

    def __init__(self, limits: Limits, cache: DerivedCache) -> None:
        self._encoding = OpenWireEncoding(limits, cache)
        self._heads: dict[int, dict[bytes, Head]] = {}  # by length, which spares parsing them
        self.body_bytes = 0  # with the properties

    def read(self, frame: bytes, version: int) -> OpenWireMessage:
        """Raises ProtocolError. The frame has lost its size prefix."""
        if self._heads and version >= SAME_LAYOUT_SINCE and frame[0] != _BLOB:
            try:
                if (message := self._read_in_place(frame)) is not None:
                    return message
            except (IndexError, StructError):
                pass  # The codec says what is wrong.
        command = decode_object(frame, version)
        assert isinstance(command, commands.Message)
        try:
            message = self._encoding.from_command(command)
        except MalformedMessage as error:
            raise ProtocolError(str(error)) from None
        self._remember(command, message)
        return message

    def _remember(self, command: commands.Message, message: OpenWireMessage) -> None:
        self.head = Head(command, message)
        data = self.head.data
        if (
            len(self._heads) > _MAX_HEAD_LENGTHS
            or sum(map(len, self._heads.values())) >= _MAX_HEADS
        ):
            self._heads.clear()
        self._heads.setdefault(len(data), {})[data] = self.head
        properties = command.marshalled_properties or b""
        self.body_bytes = len(command.content or b"") + len(properties)

    def _find_head(self, frame: bytes) -> Head | None:
        for length, heads in self._heads.items():
            if (head := heads.get(frame[HEAD_START : HEAD_START + length])) is not None:
                self.head = head
                return head
        return None

    def _read_in_place(self, frame: bytes) -> OpenWireMessage | None:
        head: Head | None = self.head
        if frame[HEAD_START : HEAD_START + len(self.head.data)] != self.head.data:
            head = self._find_head(frame)
        if head is None:
            return None
        start = HEAD_START + len(head.data)
        producer_sequence, unusual = _SEQUENCES.unpack_from(frame, start)
        if unusual:
            return None
        at = start + 22
        at = _after_ascii(frame, at) if frame[at] else at + 1  # correlation ID
        persistent, expiration, priority = _DELIVERY.unpack_from(frame, at)
        at += 10
        if not frame[at]:  # reply-to
            at += 9
        elif frame[at + 1] in _ADDRESS_TYPES and frame[at + 2]:
            at = _after_ascii(frame, at + 2) + 8
        else:
            return None
        at = _after_ascii(frame, at) if frame[at] else at + 1  # type
        body_at, at = at, after_bytes(frame, at)
        size = max(0, at - body_at - 5)
        flags, count = int(persistent), 0
        if frame[at]:
            length, count = _PROPERTIES.unpack_from(frame, at + 1)
            size += length
            count *= length >= 4
            flags |= directives(frame[at + 5 : at + 5 + length])
            at += 4 + length
        if frame[at + 1 :] not in _PLAIN_ENDINGS:
            return None
        self.body_bytes = size
        message = self._encoding.unsent(frame, start, flags, expiration, priority)
        message.address = head.address
        message.producer_id = head.producer_id
        message.producer_sequence = producer_sequence
        message.property_count = count
        return message


class OpenWireEncoding(Encoding):
    def __init__(self, limits: Limits, cache: DerivedCache) -> None:
        super().__init__(STORED_VERSION, limits, cache)

    def build(self, content: Content) -> OpenWireMessage:
        written = fast_path.write(content)
        if written is None:
            return self.from_command(mapping.from_content(content))
        payload, end, properties = written
        flags = PERSISTENT * content.persistent | directives(properties)
        message = self.unsent(payload, end, flags, content.expiration_ms, content.priority)
        message.address = content.destination
        message.producer_id = content.producer_id
        message.producer_sequence = content.producer_sequence
        message.property_count = len(content.properties)
        return message

    def load(self, payload: bytes) -> OpenWireMessage:
        try:
            command = read_command(payload)
            message = self.from_command(command)
        except ProtocolError as error:
            raise MalformedMessage(f"A stored message cannot be read. {error}") from None
        message.seq = command.message_id.broker_sequence_id
        return message

    def wrap(self, payload: bytes) -> OpenWireMessage:
        message = OpenWireMessage()
        message.hold(payload, STORED_VERSION, self.limits, self.cache)
        message.seq_offset = 0
        return message

    def unsent(
        self, payload: bytes, end_of_head: int, flags: int, expiration_ms: int, priority: int
    ) -> OpenWireMessage:
        """The caller adds the address, the producer and the count of properties."""
        message = self.wrap(payload)
        message.seq_offset = end_of_head + 8
        message.flags = flags
        message.due_ms = expiration_ms if expiration_ms > 0 else 0
        message.priority = priority if 0 <= priority <= 9 else 9 * (priority > 0)
        return message

    def from_command(self, command: commands.Message) -> OpenWireMessage:
        payload = encode_object(command, STORED_VERSION)
        properties = command.marshalled_properties or b""
        flags = (
            PERSISTENT * command.persistent
            | GROUPED * (command.group_id is not None)
            | DELIVERED_BEFORE * (command.redelivery_counter > 0)
            | directives(properties)
        )
        end = head_end(payload)
        message = self.unsent(payload, end, flags, command.expiration, command.priority)
        message.address = command.destination
        message.producer_id = str(command.message_id.producer_id)
        message.producer_sequence = command.message_id.producer_sequence_id
        message.property_count = INT32.unpack_from(properties)[0] if len(properties) >= 4 else 0
        return message


def as_openwire(message: Message) -> bytes:
    """Convert a stamped message of another encoding, once for all its subscribers."""
    payload: bytes | None = message.recall(STORED_VERSION)
    if payload is None:
        content = message.content_once()
        converted = OpenWireEncoding(message.limits, message.cache).build(content)
        converted.stamp(message.seq, message.stored_ms)
        payload = converted.payload
        if not content.destination.is_queue:
            message.keep(STORED_VERSION, payload, len(payload))
    return payload


def read_command(payload: bytes) -> commands.Message:
    command = decode_object(payload, STORED_VERSION)
    if not isinstance(command, commands.Message):
        raise ProtocolError(f"It is a {type(command).__name__}, not a message.")
    return command


def _after_ascii(frame: bytes, at: int) -> int:
    """Pass a string. Other text may not be valid, so it ends the reading in place."""
    end = after_string(frame, at)
    if not frame[at + 3 : end].isascii():
        raise IndexError
    return end
