"""An OpenWire frame is refused or read, and a message that is let in can be stored and forwarded.

Input is a byte that picks the version, then one frame without its size.
"""

import zlib
from contextlib import suppress
from dataclasses import replace

from fuzz.stomp_target import check_rendering
from mantou.core.model.address import queue, topic
from mantou.core.model.content import Byte, Char, Float, Long
from mantou.core.model.errors import MalformedMessage, ProtocolError
from mantou.core.model.settings import MB, Limits
from mantou.wire.encodings import Encodings
from mantou.wire.openwire import commands, negotiation
from mantou.wire.openwire.codec import decode, encode, encode_object
from mantou.wire.openwire.fields import NEWEST_VERSION, Throwable
from mantou.wire.openwire.ids import ConsumerId, MessageId, ProducerId, XATransactionId
from mantou.wire.openwire.message import MessageReader
from mantou.wire.openwire.primitives import encode_map, encode_stream

TOKENS = [bytes([1, code]) for code in (*range(1, 35), *range(100, 104), *range(110, 125))]
TOKENS += [b"\xc0\x80", b"\xed\xa0\x80", b"\x7f\xff", b"AMQ_SCHEDULED_", b"ActiveMQ.Retain"]

_VERSIONS = (12, 11, 10, 9)
_LIMITS = Limits(max_decompressed_bytes=1 * MB)
_FORMAT = Encodings(_LIMITS)
_MESSAGE_ID = MessageId(ProducerId("ID:a", 1, 1), 1)
_HEADERS = {"destination": queue("q"), "message_id": _MESSAGE_ID, "persistent": True}
_OFFER = negotiation.offer(max_frame_bytes=MB)


def seeds():
    values = {
        "a": "é😀",
        "b": [Byte(1), Long(2), Float(0.5), None],
        "c": {"d": Char("x")},
        "e": b"f",
    }
    bomb = zlib.compress(bytes(2 * MB))
    frames = [
        _OFFER,
        commands.ConsumerInfo(
            destination=topic("t"), selector="a", network_consumer_path=(ConsumerId(),)
        ),
        commands.MessageAck(last_message_id=_MESSAGE_ID, poison_cause=Throwable("a.B", "c")),
        commands.TextMessage(
            **_HEADERS, content=b"\0\0\0\2hi", marshalled_properties=encode_map(values)
        ),
        commands.MapMessage(
            **_HEADERS,
            content=encode_map(values),
            reply_to=topic("r"),
            type="t",
            correlation_id="c",
        ),
        commands.StreamMessage(
            **_HEADERS, content=zlib.compress(encode_stream([1, "a"])), compressed=True
        ),
        commands.ObjectMessage(**_HEADERS, content=bomb, compressed=True),
        commands.BytesMessage(
            **_HEADERS, content=b"\0", transaction_id=XATransactionId(1, b"g", b"b")
        ),
        commands.BlobMessage(
            **_HEADERS, remote_blob_url="u", group_id="g", data_structure=commands.SessionInfo()
        ),
    ]
    return [
        bytes([index]) + encode_object(frame, _VERSIONS[index])
        for frame in frames
        for index in (0, 3)
    ]


def check(data):
    if not data:
        return
    version, frame = _VERSIONS[data[0] % len(_VERSIONS)], data[1:]
    with suppress(MalformedMessage):
        _FORMAT.load(_FORMAT.encodings[0], frame)
    if frame and commands.Message.TYPE <= frame[0] <= commands.BlobMessage.TYPE:
        _check_message(frame, version)
    try:
        command = decode(frame, version)
        if isinstance(command, commands.WireFormatInfo):
            negotiation.agree(_OFFER, command)
            return
    except ProtocolError:
        return
    with suppress(MalformedMessage):  # Java's UTF-8 can be longer than what came.
        again = encode(command, version)
        assert encode(decode(again[4:], version), version) == again


def _check_message(frame, version):
    """A reader takes its short cut once it knows a message's head, and must find the same."""
    seasoned = MessageReader(_LIMITS, _FORMAT.cache)
    seasoned.read(encode_object(commands.Message(**_HEADERS), version), version)
    careful, quick = (
        _read(r, frame, version) for r in (MessageReader(_LIMITS, _FORMAT.cache), seasoned)
    )
    assert (careful is None) == (quick is None)
    if careful is None:
        return
    for name in ("flags", "due_ms", "address", "priority", "producer_id", "producer_sequence"):
        assert getattr(careful, name) == getattr(quick, name), name
    for message in (careful, quick):
        size = len(message.payload)
        message.stamp(77, 1)
        assert len(message.payload) == size
        assert decode(message.payload, NEWEST_VERSION).message_id.broker_sequence_id == 77
    check_rendering(quick.content)
    _FORMAT.build(replace(quick.content, destination=queue("ActiveMQ.DLQ")))


def _read(reader, frame, version):
    try:
        return reader.read(frame, version)
    except ProtocolError:
        return None
