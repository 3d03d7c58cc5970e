"""Whoever gets a SEND cannot tell whether it was stored in STOMP's encoding or in OpenWire's."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantou.core.model.address import Address, Kind, queue, topic
from mantou.core.model.content import Lineage, Long
from mantou.core.model.errors import MalformedMessage
from mantou.core.model.settings import Limits
from mantou.protocols.openwire.dispatch import Dispatcher
from mantou.protocols.stomp.subscription import StompSubscription
from mantou.wire.encodings import Encodings
from mantou.wire.openwire.head import STORED_VERSION
from mantou.wire.openwire.ids import ConsumerId
from mantou.wire.openwire.message import OpenWireEncoding
from mantou.wire.stomp.codec import VERSIONS, Decoder, Frame
from mantou.wire.stomp.destinations import Destinations
from mantou.wire.stomp.mapping import to_content
from mantou.wire.stomp.message import STOMP, StompMessage

FORMAT = Encodings(Limits())
OPENWIRE = OpenWireEncoding(Limits(), FORMAT.cache)
OWN_NAMES = {Address(Kind.TEMP_QUEUE, "ID:c:1"): "/temp-queue/t"}

texts = st.lists(st.sampled_from([*"acnr: \\\n\r\0", "馒", "🥟"]), max_size=5).map("".join)
names = st.sampled_from(
    ["/queue/q", "/topic/a:b", "bare", "/temp-queue/t", "/queue/a,/topic/b,a", "/topic/\\c\0"]
)
numbers = st.sampled_from(["0", "7", " +12 ", "-1", "2147483647"])
headers = st.fixed_dictionaries(
    {"destination": names},
    optional={"persistent": st.sampled_from(["true", "false"]), "content-length": numbers},
)
more_headers = st.lists(
    st.tuples(st.sampled_from(["reply-to", "JMSReplyTo"]), names)
    | st.tuples(st.just("amq-msg-type"), st.sampled_from(["text", "TEXT", "bytes"]))
    | st.tuples(st.just("transformation"), st.sampled_from(["jms-map-json", "jms-byte"]))
    | st.tuples(
        st.sampled_from(
            ["priority", "expires", "timestamp", "JMSXGroupSeq", "AMQ_SCHEDULED_REPEAT"]
        ),
        numbers,
    )
    | st.tuples(st.just("AMQ_SCHEDULED_DELAY"), st.just(" 5"))
    | st.tuples(
        st.sampled_from(["correlation-id", "type", "JMSXGroupID", "JMSXUserID", "ActiveMQ.Retain"])
        | st.sampled_from(["ack", "original-destination", "content-type", "transformation-error"])
        | texts.filter(bool),
        texts,
    ),
    max_size=4,
)
bodies = st.sampled_from([b"", b"bun", "馒头".encode(), b"a\0b", b"\xff", b"\n\n", b"x" * 5_000])
copies = st.sampled_from(
    [{}] * 4
    + [{"user_id": "a:b"}, {"original_destination": topic("VirtualTopic.x")}]
    + [{"shown_id": shown} for shown in ("", "ID:first 1\n")]
    + [{"lineage": Lineage(1, 2), "redeliveries": 2}, {"first_in_group": True}]
    + [{"properties": {"a": Long(1), "b": -2, "c": True, "d": False, "AMQ_SCHEDULED_DELAY": "x"}}]
)


def sent(given, body=b""):
    destinations = Destinations(lambda kind: Address(kind, "ID:c:1"))
    content = to_content(Frame("SEND", given, body), destinations, Limits(), 1_000)
    return replace(content, producer_id="ID:c:-1:1", producer_sequence=3)


def stamped(message):
    message.stamp(5, 6)
    return message


class Wire:
    def __init__(self):
        self.chunks = []

    def write(self, *chunks):
        self.chunks += chunks


def subscriber(wire, version="1.2", own_names=None):
    frame = Frame("SUBSCRIBE", {"id": "s", "ack": "client"})
    return StompSubscription(frame, queue("q"), 1, wire, version, own_names or {})


def delivered(message):
    subscriber(wire := Wire()).deliver(message, 0)
    decoder = Decoder(Limits())
    decoder.feed(b"".join(wire.chunks))
    return list(iter(decoder.next_frame, None))


def as_everyone_sees(message):
    wire, seen = Wire(), []
    for version in VERSIONS:
        for own_names, redeliveries in ({}, 0), (OWN_NAMES, 1):
            sink = subscriber(wire, version, own_names)
            sink.deliver(message, redeliveries)
            seen.append(sink.tags_of("ID:c:-1:1:3"))
    for version, redeliveries in (12, 0), (12, 2), (9, 0):
        Dispatcher(wire, version, ConsumerId("c", 1, 1), queue("q")).deliver(message, redeliveries)
    content = message.decode()
    typed = [(name, type(value), value) for name, value in content.properties.items()]
    return (
        (b"".join(wire.chunks), seen),
        (replace(content, body=(content.body.kind, content.body.read())), typed),
        (message.flags, message.due_ms, message.address, message.priority),
        (message.producer_id, message.producer_sequence, message.property_count),
    )


@settings(max_examples=500)
@given(headers, more_headers, bodies, copies)
def test_a_send_looks_the_same_in_either_encoding(given, more, body, changes):
    content = replace(sent(given | dict(more), body), **changes)
    own, other = stamped(FORMAT.build(content)), stamped(OPENWIRE.build(content))
    assert own.encoding == STOMP
    loaded = FORMAT.load(STOMP, own.payload)
    loaded.stamp(loaded.seq, 6)
    assert as_everyone_sees(own) == as_everyone_sees(other) == as_everyone_sees(loaded)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_usual_message_reaches_a_subscriber_without_being_decoded(version):
    given = {"destination": "/topic/t", "url": "http://a", "reply-to": "/temp-queue/t"}
    message = stamped(FORMAT.build(sent(given, b"bun")))
    subscriber(Wire(), version).deliver(message, 0)
    assert isinstance(message, StompMessage) and message.derived is None


def test_subscribers_of_a_large_message_share_its_bytes():
    message = stamped(FORMAT.build(sent({"destination": "/topic/t"}, b"x" * 100_000)))
    subscriber(wire := Wire()).deliver(message, 0)
    assert wire.chunks[-1].obj is message.payload


def test_a_message_is_converted_once_for_all_subscribers_of_another_protocol():
    message, wire = stamped(FORMAT.build(sent({"destination": "/topic/t"}, b"bun"))), Wire()
    for number in 1, 2:
        Dispatcher(wire, 12, ConsumerId("c", 1, number), topic("t")).deliver(message, 0)
    assert wire.chunks[1] is wire.chunks[4]


@pytest.mark.parametrize(
    "changes", [{"properties": {"share": 0.5}}, {"user_id": "\ud800"}], ids=ascii
)
def test_a_copy_that_text_cannot_hold_is_kept_as_openwire(changes):
    content = replace(sent({"destination": "/queue/q"}, b"bun"), **changes)
    copy = FORMAT.build(content)
    assert copy.encoding == STORED_VERSION
    assert replace(copy.content, body=content.body) == content
    assert copy.content.body.read() == "bun"


@pytest.mark.parametrize("header", ["correlation-id", "type", "JMSXGroupID", "destination", None])
def test_a_send_that_no_jms_consumer_could_get_is_refused(header):
    fits, too_long = "🥟" * 10_922, "🥟" * 10_923

    def build(text):
        return FORMAT.build(sent({"destination": "q", header or text: text}))

    assert build(fits).encoding == STOMP
    with pytest.raises(MalformedMessage, match="Shorten it"):
        build(too_long)


@given(
    headers, more_headers, copies, st.integers(0, 10_000), st.integers(0, 255), st.integers(0, 2)
)
def test_a_damaged_payload_is_refused_or_can_be_delivered(given, more, changes, where, byte, cut):
    content = replace(sent(given | dict(more), b"bun"), **changes)
    payload = bytearray(FORMAT.build(content).payload)
    payload[where % len(payload)] = byte
    try:
        message = FORMAT.load(STOMP, bytes(payload[: len(payload) - cut // 2]))
    except MalformedMessage:
        return
    [frame] = delivered(stamped(message))
    assert frame.fault is None and frame.body == message.content.body.data
    assert OPENWIRE.build(message.content).content.body.read() == message.content.body.read()


@pytest.mark.parametrize(
    "changes",
    [
        *({"priority": 10}, {"expiration_ms": -1}, {"timestamp_ms": 2**63}),
        *({"group_sequence": 2**31}, {"redeliveries": 2**31}, {"properties": {"a": 2**63}}),
    ],
    ids=ascii,
)
def test_a_payload_with_a_number_that_no_jms_consumer_could_get_is_refused(changes):
    payload = FORMAT.build(replace(sent({"destination": "q"}), **changes)).payload
    with pytest.raises(MalformedMessage):
        FORMAT.load(STOMP, payload)


def test_no_encoding_takes_a_payload_of_another_for_its_own():
    content = sent({"destination": "/queue/q"}, b"bun")
    for message, other in (FORMAT.build(content), STORED_VERSION), (OPENWIRE.build(content), STOMP):
        with pytest.raises(MalformedMessage):
            FORMAT.load(other, message.payload)
