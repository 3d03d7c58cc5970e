"""Reading a message in place must give just what the codec gives."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mantou.core.model.address import queue, topic
from mantou.core.model.content import Body, BodyKind, Content
from mantou.core.model.errors import MalformedMessage, ProtocolError, StoreError
from mantou.core.model.message import DIRECTED, PERSISTENT
from mantou.core.model.settings import Limits
from mantou.wire.encodings import Encodings
from mantou.wire.openwire import commands
from mantou.wire.openwire.codec import encode_object
from mantou.wire.openwire.ids import (
    ConnectionId,
    LocalTransactionId,
    MessageId,
    ProducerId,
    XATransactionId,
)
from mantou.wire.openwire.mapping import from_content, to_content
from mantou.wire.openwire.message import MessageReader, read_command
from mantou.wire.openwire.primitives import encode_map

FORMAT = Encodings(Limits())
PRODUCER = ProducerId("ID:client-1", 1, 1)
USUAL = commands.TextMessage(
    producer_id=PRODUCER,
    destination=queue("orders"),
    message_id=MessageId(PRODUCER, 7),
    persistent=True,
    content=b"\0\0\0\3bun",
)
texts = st.none() | st.sampled_from(["", "plain", "馒头", "\0"])
messages = st.builds(
    replace,
    st.just(USUAL),
    destination=st.sampled_from([queue("orders"), topic("news")]),
    producer_id=st.sampled_from([PRODUCER, PRODUCER, None]),
    transaction_id=st.sampled_from(
        [None, None, LocalTransactionId(ConnectionId("c"), 1), XATransactionId(1, bytes(300), b"")]
    ),
    correlation_id=texts,
    type=texts,
    group_id=st.none() | st.just("group"),
    user_id=st.none() | st.just("user"),
    reply_to=st.sampled_from([None, queue("replies"), topic("馒头")]),
    persistent=st.booleans(),
    compressed=st.booleans(),
    expiration=st.integers(-5, 2**63 - 1),
    priority=st.integers(-128, 127),
    content=st.none() | st.binary(max_size=40),
    marshalled_properties=st.sampled_from(
        [None, b"", b"\1", encode_map({"a": 1}), encode_map({"AMQ_SCHEDULED_DELAY": 5})]
    ),
)


def primed():
    reader = MessageReader(Limits(), FORMAT.cache)
    for destination in (topic("news"), queue("orders")):
        reader.read(encode_object(replace(USUAL, destination=destination), 12), 12)
    return reader


def read(reader, frame):
    try:
        message = reader.read(frame, 12)
    except ProtocolError:
        return None
    message.stamp(99, 1_234)
    return (
        read_command(message.payload),
        (message.flags, message.due_ms, message.address, message.priority),
        (message.producer_id, message.producer_sequence),
        (reader.body_bytes, message.property_count, reader.head.transaction_id),
    )


@given(messages)
def test_a_message_reads_the_same_either_way(command):
    frame = encode_object(command, 12)
    assert read(primed(), frame) == read(MessageReader(Limits(), FORMAT.cache), frame) is not None


@given(messages, st.integers(1, 10_000), st.integers(0, 255), st.integers(0, 3))
def test_so_does_a_damaged_one(command, where, byte, cut):
    frame = bytearray(encode_object(command, 12))
    frame[where % (len(frame) - 1) + 1] = byte
    frame = bytes(frame[: len(frame) - cut // 3])
    assert read(primed(), frame) == read(MessageReader(Limits(), FORMAT.cache), frame)


@given(
    st.builds(
        Content,
        destination=st.sampled_from([queue("orders"), topic("馒头")]),
        producer_id=st.sampled_from(["ID:client-1:-1:1", "no numbers"]),
        producer_sequence=st.integers(0, 2**63 - 1),
        body=st.sampled_from([Body(), Body(BodyKind.TEXT, "🥟"), Body(BodyKind.BYTES, b"")]),
        properties=st.sampled_from([{}, {"a": 1}, {"AMQ_SCHEDULED_DELAY": 5}]),
        persistent=st.booleans(),
        priority=st.integers(0, 9),
        timestamp_ms=st.integers(0, 2**63 - 1),
        expiration_ms=st.integers(0, 2**63 - 1),
        correlation_id=st.none() | st.just("1"),
    )
)
def test_a_built_message_is_what_the_codec_would_write(content):
    built, loaded = FORMAT.build(content), FORMAT.load(12, encode_object(from_content(content), 12))
    built.stamp(5, 6)
    loaded.stamp(5, 6)
    for field in ("payload", "flags", "due_ms", "address", "priority", "producer_id"):
        assert getattr(built, field) == getattr(loaded, field)


@given(
    messages,
    st.fixed_dictionaries(
        {},
        optional={
            "original_destination": st.just(topic("first")),
            "message_id": st.just(MessageId(PRODUCER, 8, text_view="馒头")),
            "timestamp": st.integers(-(2**63), 2**63 - 1),
        },
    ),
    st.sampled_from(
        [{"group_id": None, "user_id": None, "reply_to": None, "compressed": False}] * 3 + [{}]
    ),
    st.sampled_from(
        [{}] * 4
        + [{"group_sequence": 2}, {"redelivery_counter": 1}, {"group_first_for_consumer": True}]
    ),
)
def test_a_stored_message_has_the_content_that_the_codec_finds(command, some, usual, rare):
    def plain(content):
        body = content.body
        return replace(content, body=(body.kind, body.raw, body.compressed))

    command = replace(command, **some, **usual, **rare)
    message = FORMAT.load(12, encode_object(command, 12))
    message.stamp(5, 6)
    assert read_command(message.payload).message_id.broker_sequence_id == 5
    assert plain(message.decode()) == plain(to_content(command, Limits()))


def test_a_usual_message_is_kept_as_it_came():
    properties = encode_map({"AMQ_SCHEDULED_DELAY": 5})
    command = replace(USUAL, correlation_id="1", reply_to=queue("r"), type="order")
    frame = encode_object(replace(command, marshalled_properties=properties), 12)
    message = primed().read(frame, 12)
    assert message.payload is frame
    assert message.flags == PERSISTENT | DIRECTED


@pytest.mark.parametrize("size", [10, 100_000])
def test_a_stamp_changes_the_sequence_and_the_times_alone(size):
    command = replace(USUAL, content=bytes(size), group_first_for_consumer=True)
    message = primed().read(encode_object(command, 12), 12)
    message.stamp(5, 1)
    message.stamp(6, 2)
    assert read_command(message.payload) == replace(
        command, message_id=MessageId(PRODUCER, 7, 6), broker_in_time=2, broker_out_time=2
    )


def test_a_message_of_an_older_version_is_kept_in_the_present_one():
    assert read_command(primed().read(encode_object(USUAL, 9), 9).payload) == USUAL


def test_a_payload_that_cannot_be_loaded_is_refused():
    with pytest.raises(MalformedMessage):
        FORMAT.load(FORMAT.encodings[0], encode_object(commands.KeepAliveInfo(), 12))
    with pytest.raises(StoreError, match="Upgrade Mantou"):
        FORMAT.load(FORMAT.encodings[0] + 1, encode_object(USUAL, 12))
