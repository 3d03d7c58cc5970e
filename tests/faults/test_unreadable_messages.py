"""A message that cannot be decoded or converted never wedges its queue or breaks a restart."""

import sqlite3
import time
import zlib
from contextlib import closing

import pytest

from mantou.core.model.address import Address, Kind, queue, topic
from mantou.core.model.settings import MB
from mantou.wire.openwire import commands, ids
from mantou.wire.openwire.primitives import encode_map
from tests.faults.connections import OpenWire, Refused, Stomp, xid
from tests.faults.gauges import fetch, peak_resident_bytes

SETTINGS = {"max_decompressed_bytes": MB, "max_property_depth": 4}
DEAD_LETTERS = queue("ActiveMQ.DLQ")
GOOD = b"good"


def nested(depth):
    """A map within a map, and so on. The codec would refuse to write it."""
    return b"\0\0\0\1\0\1k\x0b" * (depth - 1) + bytes(4)


def bomb():
    packer = zlib.compressobj()
    return b"".join(packer.compress(bytes(MB)) for _ in range(100)) + packer.flush()


def oddities():
    """The fields of messages whose frames are valid, and whose insides are not."""
    text, mapped = {"cls": commands.TextMessage}, {"cls": commands.MapMessage}
    return [
        text | {"content": b"\x7f\xff\xff\xffshort"},
        text | {"content": b"\0\0\0\2\xff\xff"},
        text | {"content": b"\0\0\0\3\xed\xa0\x80"},
        text | {"content": b"no zlib", "compressed": True},
        mapped | {"content": b"\x7f\xff\xff\xff"},
        mapped | {"content": nested(5_000)},
        mapped | {"content": encode_map({"\0\ud800": float("nan")})},
        {"cls": commands.StreamMessage, "content": b"\x63"},
        {"cls": commands.ObjectMessage, "content": b"not Java"},
        {"cls": commands.BlobMessage},
        {"marshalled_properties": b"\0\0\0\2\0\1k\x63"},
        {"marshalled_properties": b"\1"},
        {"marshalled_properties": nested(5_000)},
        {"marshalled_properties": b"\0\0\0\1ActiveMQ.Retain"},
        {"marshalled_properties": encode_map({"": None, "a\n:\0": "\ud800", "ack": "forged"})},
        {"correlation_id": "\ud800\0\n", "type": "x" * 65_535, "group_id": ""},
        {"reply_to": Address(Kind.TEMP_TOPIC, ""), "original_destination": queue(",")},
        {"timestamp": -(2**63), "expiration": 2**63 - 1, "priority": -128},
        {"timestamp": 2**63 - 1, "redelivery_counter": 2**31 - 1, "group_sequence": -(2**31)},
        {"message_id": ids.MessageId(ids.ProducerId("", -1, -1), -1, text_view="\0")},
        {"cls": commands.Message, "data_structure": commands.ConsumerInfo()},
        {"cls": commands.Message, "data_structure": commands.BytesMessage(content=b"inside")},
    ]


def send_oddities(connection, address, **more):
    for fields in oddities():
        connection.request(connection.message(address, **fields | more))


def read_up_to_good(connection, count, settle):
    for _ in range(count):
        settle(connection.receive())
    delivery = connection.receive()
    assert delivery.body == GOOD
    connection.ack(delivery)


def test_every_oddity_survives_a_crash_and_can_be_read_rejected_and_shown(serve, connect, protocol):
    broker = serve()
    sender, count = connect(OpenWire, broker, "client"), len(oddities())
    selector = "missing IS NULL AND JMSPriority >= 0"
    sender.stop(sender.subscribe(topic("odd"), name="picky", selector=selector))
    send_oddities(sender, topic("odd"))
    sender.send(topic("odd"), GOOD)
    branch = sender.begin(xid("odd"))
    send_oddities(sender, queue("odd"), transaction_id=branch)
    sender.send(queue("odd"), GOOD, transaction=branch)
    sender.prepare(branch)

    broker.crash_and_restart()

    connect(OpenWire, broker).commit_prepared(branch)
    for page in "/api/v1/queues/odd/messages", "/admin/browse.jsp?JMSDestination=odd":
        fetch(broker, page)
    reader = connect(protocol, broker, "client")
    reader.subscribe(queue("odd"))
    read_up_to_good(reader, count, reader.reject)
    reader.subscribe(topic("odd"), name="picky", selector=selector)
    read_up_to_good(reader, count, reader.reject)
    reader.send(DEAD_LETTERS, GOOD)
    reader.subscribe(DEAD_LETTERS)
    read_up_to_good(reader, 2 * count, reader.ack)
    assert "Traceback" not in broker.log


def test_every_oddity_can_expire_and_be_copied(broker, connect, name):
    sender, count = connect(OpenWire, broker), len(oddities())
    send_oddities(sender, queue(f"{name}.a,{name}.b"), expiration=int(time.time() * 1000) + 200)

    sender.subscribe(DEAD_LETTERS)

    for _ in range(2 * count):
        sender.ack(sender.receive())


def test_a_schedule_that_cannot_be_read_is_refused_or_sent_at_once(broker, connect, name):
    sender = connect(OpenWire, broker)
    with pytest.raises(Refused, match="AMQ_SCHEDULED_DELAY"):
        sender.send(queue(name), b"", {"AMQ_SCHEDULED_DELAY": [1]})
    unreadable = b"\0\0\0\1\0\x13AMQ_SCHEDULED_DELAY\x63"
    sender.request(sender.message(queue(name), content=GOOD, marshalled_properties=unreadable))

    sender.subscribe(queue(name))

    assert sender.receive().body == GOOD


@pytest.mark.parametrize(
    ("setting", "fields"),
    [
        ("max_decompressed_bytes", lambda: {"content": bomb(), "compressed": True}),
        ("max_property_depth", lambda: {"content": nested(6)}),
    ],
)
def test_a_body_beyond_a_limit_is_forwarded_but_not_converted(
    broker, connect, name, setting, fields
):
    java, stomp = connect(OpenWire, broker), connect(Stomp, broker)
    java.subscribe(topic(name))
    stomp.subscribe(topic(name))
    message = java.message(topic(name), commands.MapMessage, **fields())
    before = peak_resident_bytes(broker)

    java.request(message)

    assert java.receive().raw.message.content == message.content
    assert setting in stomp.receive().headers["transformation-error"]
    assert peak_resident_bytes(broker) - before < 30 * MB


def test_a_body_that_stomp_cannot_show_is_not_lost_to_an_automatic_ack(serve, connect):
    broker = serve()
    java, stomp = connect(OpenWire, broker), connect(Stomp, broker)
    java.request(java.message(queue("deep"), commands.MapMessage, content=nested(40)))

    stomp.request("SUBSCRIBE", {"destination": "/queue/deep", "id": "s", "ack": "auto"})

    assert "max_property_depth" in stomp.receive().headers["transformation-error"]
    java.subscribe(DEAD_LETTERS)
    assert java.receive().raw.message.content == nested(40)


def test_properties_that_cannot_be_decoded_are_shown_raw(broker, connect, name):
    sender, reader = connect(OpenWire, broker), connect(Stomp, broker)
    sender.request(sender.message(queue(name), content=GOOD, marshalled_properties=nested(6)))

    reader.subscribe(queue(name))

    delivery = reader.receive()
    assert delivery.body == GOOD
    assert "mantouUndecodedProperties" in delivery.headers


def test_a_message_that_rotted_on_disk_says_so_and_holds_up_nothing(serve, connect, protocol):
    broker = serve()
    sender = connect(Stomp, broker)
    for body in b"rots whole", b"one bit flips", GOOD:
        sender.send(queue("orders"), body)
    broker.stop()
    with closing(sqlite3.connect(broker.data / "mantou.db")) as store, store:
        rows = store.execute("SELECT seq, payload FROM mantou_messages ORDER BY seq").fetchall()
        rotten = [bytes(len(rows[0][1])), rows[1][1].replace(b"flips", b"flops")]
        for (seq, _), payload in zip(rows, rotten, strict=False):
            store.execute("UPDATE mantou_messages SET payload = ? WHERE seq = ?", [payload, seq])

    reader = connect(protocol, broker.start())
    reader.subscribe(queue("orders"), selector="missing IS NULL")

    assert reader.receive().body == GOOD
    broker.process.expect_log("2 message.* of 'queue://orders' will not be delivered")
    assert "Traceback" not in broker.log
