import zlib
from dataclasses import fields, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantou.core.model import errors, events
from mantou.core.model.address import Address, Kind, queue, topic
from mantou.core.model.content import Body, BodyKind, Byte, Char, Content, Float, Long, Short
from mantou.core.model.errors import MalformedMessage, ProtocolError
from mantou.core.model.settings import Limits
from mantou.wire.openwire import codec, commands, ids, layouts, negotiation, primitives
from mantou.wire.openwire.exceptions import from_throwable, to_throwable
from mantou.wire.openwire.fields import Form, Throwable
from mantou.wire.openwire.mapping import from_content, to_content

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)
TYPED = {
    "null": None,
    "bool": True,
    "byte": Byte(-3),
    "short": Short(300),
    "int": 70_000,
    "long": Long(1),
    "float": Float(1.5),
    "double": 0.1,
    "char": Char("馒"),
    "text": "bun \0 🥟",
    "long text": "é" * 70_000,
    "bytes": b"\0\xff",
    "list": [1, "🥟", [None]],
    "map": {"🥟": {"b": "\0"}},
}
COMMANDS = [cls for cls in layouts._CLASSES.values() if issubclass(cls, commands.Command)]


def filled(cls, version, depth=0):
    """An instance in which every field that the version has differs from its default."""
    if cls is Address:
        return topic("buns.🥟")
    if not hasattr(cls, "TYPE"):
        cls = commands.KeepAliveInfo
    values = {}
    for number, field in enumerate(fields(cls), start=11):
        layout = field.metadata["layout"]
        if layout.since <= version <= layout.until:
            nested = layout.holds and filled(layout.holds[0], version, depth + 1)
            values[field.name] = {
                Form.BOOLEAN: not field.default,
                Form.STRING: f"{field.name}\0🥟",
                Form.BYTES: field.name.encode(),
                Form.THROWABLE: Throwable("a.B", "why"),
                Form.NESTED: nested,
                Form.ARRAY: (nested, nested),
            }.get(layout.form, number)
    return cls(**values)


def through_the_wire(content, limits=Limits()):  # noqa: B008
    return to_content(codec.decode(codec.encode(from_content(content), 12)[4:], 12), limits)


@pytest.mark.parametrize("version", range(1, 13))
def test_every_command_survives_a_round_trip(version):
    for cls in COMMANDS:
        command = filled(cls, version)
        assert codec.decode(codec.encode(command, version)[4:], version) == command


def test_a_producer_id_puts_its_number_before_its_session():
    encoded = codec.encode_object(ids.ProducerId("c", 1, 2), 12)
    assert encoded == b"\x7b\x01\x00\x01c" + (2).to_bytes(8) + (1).to_bytes(8)


def test_ids_read_as_they_do_in_activemq():
    producer = ids.ProducerId.parse("ID:host-1:1:2:3")
    assert producer == ids.ProducerId("ID:host-1:1", 2, 3) != ids.ConsumerId("ID:host-1:1", 2, 3)
    assert str(ids.MessageId(producer, 4)) == "ID:host-1:1:2:3:4"
    assert str(ids.MessageId(producer, 4, text_view="other")) == "ID:other"


def test_a_password_stays_out_of_logs():
    assert "sesame" not in repr(commands.ConnectionInfo(password="sesame"))


def test_text_is_encoded_as_java_encodes_it():
    assert primitives.encode_utf("a\0é😀") == b"a\xc0\x80\xc3\xa9\xed\xa0\xbd\xed\xb8\x80"


@pytest.mark.parametrize("text", ["", "plain", "\0", "😀\0馒", "\ud83d", "x\ude00\ud83d"])
def test_any_text_survives(text):
    assert primitives.decode_utf(primitives.encode_utf(text)) == text


def test_values_keep_their_types():
    decoded = primitives.decode_map(primitives.encode_map(TYPED))
    assert decoded == TYPED
    assert list(map(type, decoded.values())) == list(map(type, TYPED.values()))


@pytest.mark.parametrize("value", [2**63, Byte(128), Float(1e300), Char("ab"), {1: 2}, {3}])
def test_a_value_that_java_cannot_hold_is_refused(value):
    with pytest.raises(MalformedMessage):
        primitives.encode_map({"a": value})


def test_nesting_stops_at_the_limit():
    encoded = primitives.encode_map({"a": [[1]]})
    assert primitives.decode_map(encoded, max_depth=3) == {"a": [[1]]}
    with pytest.raises(MalformedMessage, match="max_property_depth"):
        primitives.decode_map(encoded, max_depth=2)


@pytest.mark.parametrize("tag", [b"\x0a", b"\x0b", b"\x0c", b"\x0d"])
def test_a_claimed_length_is_not_believed(tag):
    with pytest.raises(MalformedMessage):
        primitives.decode_stream(tag + b"\x7f\xff\xff\xff")


def test_a_frame_that_is_cut_anywhere_is_a_protocol_error():
    frame = codec.encode(filled(commands.MessageDispatch, 12), 12)[4:]
    for length in range(len(frame)):
        with pytest.raises(ProtocolError):
            codec.decode(frame[:length], 12)


@quick
@given(st.sampled_from(COMMANDS), st.integers(0), st.binary(min_size=1, max_size=4))
def test_a_damaged_frame_is_refused_or_can_be_written_again(cls, position, damage):
    frame = bytearray(codec.encode(filled(cls, 12), 12)[4:])
    position %= len(frame)
    frame[position : position + len(damage)] = damage
    try:
        command = codec.decode(bytes(frame), 12)
    except ProtocolError:
        return
    assert codec.decode(codec.encode(command, 12)[4:], 12) == command


def test_endless_nesting_is_refused():
    message = commands.Message()
    for _ in range(layouts.MAX_NESTING):
        message = commands.Message(data_structure=message)
    with pytest.raises(ProtocolError, match="deep"):
        codec.decode(codec.encode(message, 12)[4:], 12)


def test_a_message_cannot_carry_an_exception_to_its_consumers():
    nested = commands.ExceptionResponse(exception=Throwable("any.Class", "argument"))
    with pytest.raises(ProtocolError, match="exception"):
        codec.decode(codec.encode(commands.Message(data_structure=nested), 12)[4:], 12)


@pytest.mark.parametrize(("value", "complaint"), [(None, "missing"), (queue("q"), "Address")])
def test_a_field_of_the_wrong_type_is_named(value, complaint):
    with pytest.raises(ProtocolError, match=f"SessionInfo.session_id.*{complaint}"):
        codec.decode(codec.encode(commands.SessionInfo(session_id=value), 12)[4:], 12)


@pytest.mark.parametrize("step", [1, 3, 1000])
def test_frames_are_found_wherever_the_stream_is_cut(step):
    frames = [codec.encode(commands.Response(correlation_id=n), 12) for n in range(5)]
    stream, splitter = b"".join(frames), codec.FrameSplitter(100)
    found = [f for i in range(0, len(stream), step) for f in splitter.feed(stream[i : i + step])]
    assert found == [frame[4:] for frame in frames]
    assert splitter.pending_bytes == 0


def test_a_frame_over_the_limit_is_refused_on_its_size_alone():
    assert list(codec.FrameSplitter(100).feed((100).to_bytes(4))) == []
    with pytest.raises(ProtocolError, match="limit is 100"):
        list(codec.FrameSplitter(100).feed((101).to_bytes(4)))


def test_the_smaller_wish_wins():
    ours = negotiation.offer(max_frame_bytes=1000)
    theirs = negotiation.offer(max_frame_bytes=2000, inactivity_ms=500, version=9)
    theirs = codec.decode(codec.encode(theirs, 9)[4:], 12)
    assert negotiation.agree(ours, theirs) == negotiation.Agreement(
        9, 1000, 500, 10_000, False, False, False, 0
    )
    with pytest.raises(ProtocolError, match="oldest"):
        negotiation.agree(ours, theirs, oldest_version=10)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (BodyKind.NONE, None),
        (BodyKind.TEXT, None),
        (BodyKind.TEXT, ""),
        (BodyKind.TEXT, "🥟\0"),
        (BodyKind.BYTES, b""),
        (BodyKind.MAP, TYPED),
        (BodyKind.STREAM, list(TYPED.values())),
        (BodyKind.OBJECT, b"\xac\xed"),
    ],
)
def test_content_survives_the_wire(kind, value):
    content = Content(
        destination=queue("q"),
        body=Body(kind, value),
        properties=TYPED,
        producer_id="ID:c:1:2",
        producer_sequence=3,
        shown_id="ID:first",
        priority=9,
        timestamp_ms=5,
        expiration_ms=6,
        correlation_id="c",
        type="t",
        reply_to=Address(Kind.TEMP_QUEUE, "ID:c:1"),
        original_destination=topic("t"),
        group_id="g",
        group_sequence=7,
        first_in_group=True,
        user_id="u",
        redeliveries=8,
    )
    back = through_the_wire(content)
    assert (back.body.kind, back.body.read()) == (kind, value)
    assert replace(back, body=content.body) == content


def test_a_compressed_body_is_forwarded_untouched_and_inflated_within_a_bound():
    raw = (1000).to_bytes(4) + zlib.compress(bytes(1000))
    message = commands.BytesMessage(content=raw, compressed=True)
    content = to_content(message, Limits(max_decompressed_bytes=1000))
    assert content.body.read() == bytes(1000)
    assert (from_content(content).content, from_content(content).compressed) == (raw, True)
    with pytest.raises(MalformedMessage, match="max_decompressed_bytes"):
        to_content(message, Limits(max_decompressed_bytes=999)).body.read()


def test_a_compressed_bytes_body_ends_where_its_length_says():
    def read(length):
        raw = length.to_bytes(4) + zlib.compress(b"ab\0\0")
        return to_content(commands.BytesMessage(content=raw, compressed=True), Limits()).body.read()

    assert read(2) == b"ab"
    with pytest.raises(MalformedMessage, match="shorter"):
        read(5)


def test_unreadable_properties_are_kept_as_they_came():
    content = to_content(commands.Message(marshalled_properties=b"\0\0\0\1?"), Limits())
    assert content.properties == {"mantouUndecodedProperties": b"\0\0\0\1?"}


def test_a_header_too_long_for_its_field_is_named():
    from_content(Content(destination=queue("q"), correlation_id="x" * 65_535))
    with pytest.raises(MalformedMessage, match="correlation ID"):
        from_content(Content(destination=queue("q"), correlation_id="x" * 65_536))


def test_an_advisory_carries_what_activemq_attaches():
    def attached(subject):
        return through_the_wire(Content(destination=topic("a"), attachment=subject)).attachment

    event = events.ConsumerEvent(True, "c:1:2", topic("t"), None, "id", "n", 5, False, False, False)
    assert attached(event).subscription_name == "n"
    assert attached(replace(event, opened=False)).object_id == ids.ConsumerId("c", 1, 2)
    assert attached(events.DestinationEvent(False, queue("q"))).operation_type == 1
    assert attached(Content(destination=queue("dead"))).destination == queue("dead")


@pytest.mark.parametrize("jakarta", [False, True])
@pytest.mark.parametrize("cls", [errors.ClientIdInUse, errors.AccessDenied, errors.BrokerError])
def test_a_refusal_keeps_its_class(cls, jakarta):
    back = from_throwable(to_throwable(cls("why"), jakarta=jakarta))
    assert (type(back), str(back)) == (cls, "why")


def test_an_xa_code_travels_at_the_end_of_the_message():
    assert to_throwable(errors.UnknownTransaction("Gone."), xa=True) == (
        "javax.transaction.xa.XAException",
        "Gone. xaErrorCode:-4",
    )
