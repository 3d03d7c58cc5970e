"""What is decoded or rendered for messages that wait does not grow with their number."""

import tracemalloc
import zlib

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.derived import MAX_DERIVED_BYTES
from mantou.core.model.settings import MB, Limits
from mantou.protocols.openwire.dispatch import Dispatcher
from mantou.protocols.stomp.subscription import StompSubscription
from mantou.wire.encodings import Encodings
from mantou.wire.openwire import commands
from mantou.wire.openwire.codec import encode_object
from mantou.wire.openwire.ids import ConsumerId, MessageId, ProducerId
from mantou.wire.openwire.primitives import INT32, encode_map
from mantou.wire.stomp.codec import Frame

NEWS = topic("news")


class Wire:
    def write(self, *chunks):
        self.last = chunks[-1]

    def write_large(self, seq, start, data, end=b""):
        self.last = data


def waiting(count, **fields):
    format = Encodings(Limits())
    message_id = MessageId(ProducerId("ID:a", 1, 1), 1)
    command = commands.BytesMessage(destination=NEWS, message_id=message_id, **fields)
    return [format.load(12, encode_object(command, 12)) for _ in range(count)]


def compressed(size):
    return {"content": INT32.pack(size) + zlib.compress(bytes(size)), "compressed": True}


def by_stomp(message):
    frame = Frame("SUBSCRIBE", {"ack": "client"})
    StompSubscription(frame, queue("q"), 1, wire := Wire(), "1.2", {}).deliver(message, 0)
    return wire.last


def by_old_openwire(message):
    Dispatcher(Wire(), 9, ConsumerId("ID:b", 1, 1), NEWS).deliver(message, 0)


def by_a_selector(message):
    return message.content


@pytest.mark.parametrize(
    ("read", "fields"),
    [
        (by_stomp, compressed(MB * 3 // 4)),
        (by_stomp, compressed(2 * MB)),
        (by_old_openwire, {"content": bytes(MB)}),
        (by_a_selector, {"content": bytes(MB)}),
        (by_a_selector, {"marshalled_properties": encode_map({"list": [{}] * 8_000})}),
    ],
    ids=["inflated", "deflated again", "rewritten", "body", "properties"],
)
def test_messages_that_were_read_and_still_wait_add_a_fixed_amount_of_memory(read, fields):
    messages = waiting(40, **fields)
    tracemalloc.start()
    try:
        for message in messages:
            read(message)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < MAX_DERIVED_BYTES + MB


def test_even_a_message_beyond_that_amount_is_rendered_once_for_all_subscribers():
    [message] = waiting(1, content=bytes(2 * MAX_DERIVED_BYTES))
    first, content = by_stomp(message), message.content
    assert by_stomp(message) is first and message.content is content
