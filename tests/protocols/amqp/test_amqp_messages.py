from dataclasses import replace
from uuid import UUID

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.content import Body, BodyKind, Byte, Char, Content, Float, Long, Short
from mantou.core.model.settings import Policy
from mantou.wire.amqp.types import DecimalBits, Encoded, Map, Symbol, Timestamp, UByte, UInt, ULong
from mantou.wire.amqp.writer import described, encode
from mantou.wire.openwire.bodies import WireBody
from tests.protocols.amqp.client import JMS, connect
from tests.protocols.amqp.frames import bare_of, make, message

ORDERS, DLQ = queue("orders"), queue("ActiveMQ.DLQ")
AN_ID = UUID(int=2**127 + 5)
# Wide where it could be short, as no encoder of ours would write it.
ODD = message(
    Encoded(b"\xd0\0\0\0\x0d\0\0\0\1\x81" + bytes(8)),
    message_id=AN_ID,
    to="elsewhere",
    group_id="g",
    application={"size": UByte(3), "name": Encoded(b"\xb1\0\0\0\1x")},
    annotations={"x-opt-mine": ULong(7)},
    footer={"x-signature": b"\1\2"},
    priority=200,
)


async def sent(core, encoded, address="orders"):
    sender = await (await connect(core)).sender(address)
    outcome = await sender.transfer(encoded)
    assert outcome.kind == "accepted", outcome


async def received(core, address="orders", **details):
    receiver = await (await connect(core, **details)).receiver(address)
    [delivery] = receiver.take()
    await receiver.answer("accepted", delivery)
    await receiver.session.client.close()
    return delivery


async def test_a_message_is_untouched_through_a_virtual_topic_a_dead_letter_and_a_restart(core):
    receiver = await (await connect(core)).receiver("Consumer.A.VirtualTopic.x")
    await sent(core, ODD, "topic://VirtualTopic.x")
    [first] = receiver.take()
    await receiver.answer("rejected", first)
    await core.restart(crash=True)
    letter = await received(core, "ActiveMQ.DLQ")
    for each in (first, letter):
        assert (each.bare, each.footer) == (bare_of(ODD), {"x-signature": b"\1\2"})
        assert (each.header.priority, each.annotations["x-opt-mine"]) == (200, 7)
    assert "rejected" in letter.annotations["x-opt-dlqDeliveryFailureCause"]
    assert letter.annotations["x-opt-original-destination"] == "queue://Consumer.A.VirtualTopic.x"


async def test_a_copy_that_changes_a_property_can_be_imported_in_any_order_of_them(core):
    await sent(core, message("bun", application={"a": 1, "b": 1}))
    [delivery] = await core.drain(ORDERS)
    encodings, properties = core.broker.format, {"new": 2, "b": 2, "a": 2}
    copy = encodings.build(replace(delivery.content, properties=properties))
    assert encodings.load(copy.encoding, copy.payload).content.properties == properties


async def test_a_jms_program_can_read_an_expired_dead_letter_and_its_cause(core):
    await sent(core, message("old", absolute_expiry_time=core.clock.now_ms() + 5, to="orders"))
    await core.advance(60_000)
    letter = await received(core, "ActiveMQ.DLQ", properties=JMS)
    assert (letter.properties.absolute_expiry_time, letter.header.ttl) == (None, None)
    assert letter.properties.to == "orders"
    assert "Expired" in letter.application["dlqDeliveryFailureCause"]


async def test_the_time_to_live_counts_down_and_delivery_annotations_stop_here(core):
    hop = described(0x71, {Symbol("x-opt-hop"): 1})
    await sent(core, make("header", ttl=5_000, first_acquirer=True) + hop + described(0x77, "bun"))
    await core.advance(2_000)
    delivery = await received(core)
    assert (delivery.header.ttl, delivery.header.first_acquirer) == (3_000, False)
    assert 0x71 not in delivery.sections


async def test_a_message_that_its_client_finds_expired_is_expired(core):
    await sent(core, message("old", ttl=10))
    receiver = await (await connect(core)).receiver("orders")
    await core.advance(20)
    await receiver.answer("modified", *receiver.take(), undeliverable_here=True)
    await core.advance(1_000)
    [letter] = await core.drain(DLQ)
    assert "Expired" in letter.content.properties["dlqDeliveryFailureCause"]


@pytest.mark.parametrize("annotation", ["x-opt-delivery-time", "x-opt-delivery-delay"])
async def test_a_message_waits_for_its_delivery_time_through_a_restart(core, annotation):
    is_time = annotation.endswith("time")
    value = Timestamp(core.clock.now_ms() + 5_000) if is_time else 5_000
    encoded = message("later", message_id="id", annotations={annotation: value})
    await sent(core, encoded)
    await core.restart(crash=True)
    await core.advance(4_999)
    assert await core.texts(ORDERS) == []
    await core.advance(1)
    delivery = await received(core)
    assert (delivery.bare, annotation in delivery.annotations) == (bare_of(encoded), is_time)


async def test_priorities_and_groups_work_as_for_the_other_protocols(start):
    core = await start(default_policy=Policy(prioritized=True))
    session = await connect(core)
    sender = await session.sender("orders")
    await sender.send("low", priority=1)
    await sender.send("high", priority=200)
    first = await session.receiver("orders")
    assert first.bodies() == ["high", "low"]
    second = await session.receiver("orders")
    await sender.send("a", "b", group_id="g")
    await sender.send("c", application={"JMSXGroupID": "g"})
    assert sorted([first.bodies(), second.bodies()]) == [[], ["a", "b", "c"]]


async def test_where_the_broker_names_the_sender_no_false_name_gets_through(start):
    core = await start(populate_user_id=True)
    sender = await (await connect(core, user="app")).sender("orders")
    await sender.send("bun", user_id=b"admin", application={"JMSXUserID": "admin", "size": 1})
    delivery = await received(core)
    assert (delivery.properties.user_id, delivery.application) == (b"app", {"size": 1})


def data(*parts):
    return b"".join(described(0x75, part) for part in parts)


@pytest.mark.parametrize(
    ("encoded", "kind", "value"),
    [
        (message("bün"), "text", "bün"),
        (message(None), "text", None),
        (message(None, annotations={"x-opt-jms-msg-type": Byte(0)}), "none", None),
        (message(), "bytes", b""),
        (message(b"\xff"), "bytes", b"\xff"),
        (data(b"a", b"b"), "bytes", b"ab"),
        (message(data=b"{}", content_type="application/json; charset=UTF-8"), "text", "{}"),
        (message(data=b"\xff", content_type="text/plain"), "bytes", b"\xff"),
        (message(data=b"a\0", content_type="text/plain;charset=utf-16"), "bytes", b"a\0"),
        (message(data=b"a", content_type="application/x-java-serialized-object"), "object", b"a"),
        (message({"a": [1, AN_ID]}), "map", {"a": [1, str(AN_ID)]}),
        (message(Map([(1, "a"), ("1", "b")])), "map", {"1": "a", "1#1": "b"}),
        (described(0x76, [1]) + described(0x76, ["a"]), "stream", [1, "a"]),
        (message(Encoded(b"\xe0\4\2\x54\1\2")), "stream", [1, 2]),
        (message(42), "bytes", described(0x77, 42)),
        (described(0x78, {}) + described(0x77, "after its footer"), "text", "after its footer"),
    ],
)
async def test_every_body_has_a_kind_for_the_other_protocols(core, encoded, kind, value):
    await sent(core, encoded)
    [delivery] = await core.drain(ORDERS)
    assert (delivery.content.body.kind.value, delivery.text) == (kind, value)


@pytest.mark.parametrize(
    ("given", "seen"),
    [
        (UByte(200), Short(200)),
        (UInt(7), 7),
        (UInt(2**32 - 1), Long(2**32 - 1)),
        (ULong(2**64 - 1), "18446744073709551615"),
        (Timestamp(5), Long(5)),
        (Symbol("s"), "s"),
        (Char("😀"), "😀"),
        (Float(1.5), Float(1.5)),
        (DecimalBits(bytes.fromhex("b18007cf")), "-19.99"),
        (DecimalBits(bytes.fromhex("6c7386f26fc0ffff")), "9999999999999999"),
    ],
)
async def test_a_property_that_jms_has_no_type_for_keeps_its_value(core, given, seen):
    await sent(core, message("bun", application={"a": given}))
    value = (await core.drain(ORDERS))[0].content.properties["a"]
    assert (type(value), value) == (type(seen), seen)


@pytest.mark.parametrize("given", [AN_ID, ULong(5), b"\0\xff", "plain", "ID:a", "ID:AMQP_ULONG:5"])
async def test_a_reply_over_another_protocol_has_the_request_s_id_as_it_was(core, given):
    await sent(core, message("ping", message_id=given, reply_to="replies"))
    request = (await core.drain(ORDERS))[0].content
    assert request.message_id.startswith("ID:")
    await core.connect().send(request.reply_to, "pong", correlation_id=request.message_id)
    seen = (await received(core, "replies")).properties.correlation_id
    assert (type(seen), seen) == (type(given), given)


async def test_another_protocol_s_message_arrives_by_the_jms_mapping(core):
    properties = {"n": Short(1), "nested": {"a": [1]}, "JMS_AMQP_ContentType": "text/x"}
    headers = {"type": "t", "reply_to": topic("r"), "group_id": "g", "group_sequence": -1}
    await core.connect().send(ORDERS, "bun", properties=properties, priority=7, **headers)
    delivery = await received(core)
    fields = delivery.properties
    assert (delivery.body, delivery.header.durable, delivery.header.priority) == ("bun", True, 7)
    assert (fields.to, fields.reply_to, fields.subject) == ("queue://orders", "topic://r", "t")
    assert (fields.group_id, fields.group_sequence, fields.content_type) == (
        "g",
        2**32 - 1,
        "text/x",
    )
    assert delivery.application.pop("JMSXGroupFirstForConsumer")
    assert encode(delivery.application) == encode({"n": Short(1), "nested": '{"a":[1]}'})
    assert list(delivery.annotations.values()) == [0, 5, 1]


@pytest.mark.parametrize(
    ("body", "note", "section"),
    [
        (Body(BodyKind.TEXT, "ü"), {"JMS_AMQP_ORIGINAL_ENCODING": Short(2)}, data("ü".encode())),
        (Body(BodyKind.STREAM, [1]), {"JMS_AMQP_ORIGINAL_ENCODING": 3}, described(0x76, [1])),
        (Body(BodyKind.BYTES, b"a"), {"JMS_AMQP_ORIGINAL_ENCODING": 6}, described(0x77, b"a")),
        (Body(BodyKind.BYTES, message(7, correlation_id=AN_ID)), {"JMS_AMQP_NATIVE": True}, None),
        (Body(BodyKind.BYTES, b"no message"), {"JMS_AMQP_NATIVE": True}, data(b"no message")),
    ],
)
async def test_a_message_that_activemq_had_stored_arrives_as_from_there(core, body, note, section):
    content = Content(
        destination=ORDERS,
        body=body,
        properties={"JMS_AMQP_HEADER": True, "JMS_AMQP_PROPERTIES": True, **note},
        correlation_id=f"AMQP_UUID:{AN_ID}",
        producer_id="ID:a:1:1",
    )
    core.connect().client.send(core.broker.format.build(content), lambda error: None)
    delivery = await received(core)
    assert delivery.bare.endswith(section or described(0x77, 7))
    assert (delivery.properties.correlation_id, delivery.application) == (AN_ID, {})


async def test_an_advisory_about_a_connection_is_a_map_as_in_activemq(core):
    receiver = await (await connect(core)).receiver("topic://ActiveMQ.Advisory.Connection")
    receiver.take()
    await core.connect("newcomer").close()
    came, went = receiver.take()
    assert dict(came.body.pairs)["ClientId"] == "newcomer"
    assert went.application["ActiveMqDataStructureType"] == "RemoveInfo"


async def test_a_body_that_cannot_be_decoded_is_dead_lettered_and_blocks_nothing(core):
    connection = core.connect()
    for body in (WireBody(BodyKind.TEXT, b"junk", True, core.broker.limits), Body()):
        content = Content(destination=ORDERS, body=body, producer_id="ID:a:1:1")
        connection.client.send(core.broker.format.build(content), lambda error: None)
    await core.settle()
    receiver = await (await connect(core)).receiver("orders", credit=1)
    assert receiver.bodies() == [None]
    [letter] = await core.drain(DLQ)
    assert "compressed body" in letter.content.properties["dlqDeliveryFailureCause"]


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("encoded", "advice"),
    [
        (message(nested(33)), "max_property_depth"),
        (b"\0\x53\x77" + b"\0" * 5_000, "max_property_depth"),
        (b"\0\x53\x77\xb1\xff\xff\xff\xffa", "claims more bytes"),
        (b"\0\x53\x77\xf0\0\0\0\5\xff\xff\xff\xff\x40", "values"),
        (b"\0\x53\x77\xd0\0\0\0\5\0\0\0\x09\x40", "claims more bytes"),
        (b"\0\x53\x77\xa1\1\xff", "not UTF-8"),
        (described(0x73, Encoded(b"\xe0\2\3\x40")), "no list"),
        (message("a", message_id=[1]), "no simple value"),
        (message("a") + described(0x77, "b"), "out of its order"),
        (message("a", subject="x" * 70_000), "Shorten it"),
        (message("a", application={f"p{n}": n for n in range(1_001)}), "max_headers"),
        (message("a", annotations={"x-opt-delivery-time": "soon"}), "x-opt-delivery-time"),
    ],
    ids=range(12),
)
async def test_a_bad_message_is_rejected_with_its_cause_and_the_link_goes_on(core, encoded, advice):
    sender = await (await connect(core)).sender("orders")
    assert advice in (await sender.transfer(encoded)).error.description
    await sender.send(nested(32))
    assert len(await core.drain(ORDERS)) == 1


async def test_two_keys_never_become_one(core):
    sender = await (await connect(core)).sender("orders")
    await sender.send(Map([("1#2", "a"), ("1", "b"), (1, "c")]))
    assert sorted((await core.texts(ORDERS))[0].values()) == ["a", "b", "c"]


async def test_a_false_user_id_of_another_type_is_removed_too(start):
    core = await start(populate_user_id=True)
    sender = await (await connect(core)).sender("orders")
    await sender.send("bun", user_id="admin")
    [delivery] = (await (await connect(core)).receiver("orders")).take()
    assert delivery.properties.user_id is None


async def test_a_scheduled_message_lives_as_long_whenever_it_was_created(core):
    sender, now_ms = await (await connect(core)).sender("orders"), core.clock.now_ms()
    later = {"x-opt-delivery-time": Timestamp(now_ms + 1_000)}
    await sender.send("fast clock", ttl=30_000, creation_time=now_ms + 60_000, annotations=later)
    await core.advance(2_000)
    assert await core.texts(ORDERS) == ["fast clock"]
