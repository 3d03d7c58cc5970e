"""Leave AMQP's messages wherever a store keeps one, and see that they come back byte for byte.

The stores of released formats hold these bytes, so they are written out and never change.
"""

from tests.admin.web import Web
from tests.protocols.amqp.frames import make, selector
from tests.protocols.amqp.wire import Amqp

CENTURY_MS = 100 * 365 * 86_400_000
# A UUID as the ID, a user in no encoding, a subject, an address to reply to and a binary ID.
PROPERTIES = bytes.fromhex(
    "005373 c0 2b 06 98 000102030405060708090a0b0c0d0e0f a002fffe 40 a10174"
    "a109 746f7069633a2f2f72 a00400ff00ff"
)
# A wide string under a wide key, an unsigned long, a NaN, a decimal and a character.
APPLICATION = bytes.fromhex(
    "005374 d1 00000034 0000000a b1000000016e 5507 a10175 80ffffffffffffffff"
    "a10178 827ff8000000000001 a10164 74b18007cf a10163 730001f95f"
)
ANNOTATIONS = bytes.fromhex("005372 c1 0b 02 a306782d6d696e65 5307")
FOOTER = bytes.fromhex("005378 c1 0c 02 a305782d736967 a0020102")
BODIES = [
    bytes.fromhex("005377 b100000006 e9a692e5a4b4"),  # text, wider than it need be
    bytes.fromhex("005375 a00200ff 005375 a000"),  # two data sections
    bytes.fromhex("005376 c003015401 005376 45"),  # two sequences
    bytes.fromhex("005377 c1 09 04 5401 a10161 41 5002"),  # a map whose keys are no text
    bytes.fromhex("005377 e0 04 02 54 0102"),  # an array
    b"\0\xa3\x11amqp:amqp-value:*\0\xa3\1d\x40",  # a described null, in a section named in words
    b"",
    b"\0\x53\x75\xb0\0\0\xc8\0" + bytes(range(256)) * 200,
]
BARE = [PROPERTIES + APPLICATION + body for body in BODIES]
RETAINED = b"\0\x53\x74\xc1\x13\2\xa1\x0fActiveMQ.Retain\x41" + BODIES[0]
DELAY = b"\0\x53\x72\xc1\x20\2\xa3\x14x-opt-delivery-delay\x81" + CENTURY_MS.to_bytes(8)

OWN = {"name": "own", "durable": 2, "filter": selector("n = 7")}
SHARED = {"name": "com.acme.Listener", "durable": 2, "capabilities": ["shared"]}


def whole(bare, annotations=ANNOTATIONS):
    return make("header", durable=True, priority=200) + annotations + bare + FOOTER


def fill(broker):
    with Amqp.at(broker.amqp_port, "app") as client:
        for subscription in OWN, SHARED:
            client.receiver("topic://amqp", credit=0, **subscription)
        client.send("amqp", *map(whole, BARE))
        client.send("topic://amqp", whole(BARE[1]))
        client.send("topic://amqp.retained", whole(RETAINED))
        client.send("amqp.later", whole(BARE[2], DELAY))
        client.send("amqp.first", whole(BARE[3]))
        client.answer("rejected", client.receive(client.receiver("amqp.first")))
        client.leave()
    moved = Web(broker.http_url).api("POST", "/queues/ActiveMQ.DLQ/move", to="amqp.dead")
    assert moved["messages"] == 1


def check(broker):
    with Amqp.at(broker.amqp_port, "app") as client:
        for address, source, expected in (
            ("amqp", {}, BARE),
            ("topic://amqp", OWN, [BARE[1]]),
            ("topic://amqp", SHARED, [BARE[1]]),
            ("topic://amqp.retained?consumer.retroactive=true", {}, [RETAINED]),
            ("amqp.dead", {}, [BARE[3]]),
        ):
            handle = client.receiver(address, **source)
            for bare in expected:
                delivery = client.receive(handle)
                assert delivery.bare == bare, address
                assert (delivery.header.durable, delivery.header.priority) == (True, 200)
                assert delivery.annotations["x-mine"] == 7
                assert delivery.encoded.endswith(FOOTER)
        assert "rejected" in delivery.annotations["x-opt-dlqDeliveryFailureCause"]
    jobs = Web(broker.http_url).api("GET", "/scheduled")["items"]
    assert [job["body"] for job in jobs if job["destination"] == "queue://amqp.later"] == [[1]]
