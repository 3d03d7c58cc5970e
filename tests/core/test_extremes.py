"""Any value that the wire allows, on any way through the broker, is refused at once or arrives."""

import struct

import pytest

from mantou.core.model.address import Address, Kind, queue, topic
from mantou.core.model.errors import LimitExceeded
from mantou.core.model.settings import (
    CompositeDestination,
    Forward,
    Limits,
    Policy,
    RedeliveryPolicy,
)
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.core.operations import seeking
from mantou.protocols.openwire.dispatch import Dispatcher
from mantou.wire.openwire import commands, ids
from mantou.wire.openwire.codec import encode_object
from mantou.wire.openwire.message import MessageReader
from mantou.wire.openwire.primitives import encode_map
from mantou.wire.stomp import mapping
from tests.core.harness import Answer, apply_to_all

IN, OUT, NEWS, DLQ = queue("in"), queue("out"), topic("news"), queue("ActiveMQ.DLQ")
LONGEST, INT, LONG = "x" * 65_535, 2**31 - 1, 2**63 - 1
PRODUCER = ids.ProducerId("ID:a", 1, 1)
# It fits in UTF-8, and not in Java's form of it.
FACES = ("\N{GRINNING FACE}" * 12_000).encode()
OWN_PROPERTIES = (
    *("mantouRepeatsLeft", "mantouSubscriptions", "mantouClientId", "mantouSubscriptionName"),
    *("mantouLocal", "dlqDeliveryFailureCause", "originalExpiration", "scheduledJobId"),
)


def nested(depth):
    return {"a": nested(depth - 1)} if depth else {}


def properties(values):
    return {"marshalled_properties": encode_map(values, 200)}


def both_ends(field, highest):
    return {f"{field} {each}": {field: each} for each in (highest, -highest - 1)}


EXTREMES = {
    **both_ends("timestamp", LONG),
    **both_ends("expiration", LONG),
    **both_ends("priority", 127),
    **both_ends("group_sequence", INT),
    **both_ends("redelivery_counter", INT),
    **{name: {name: LONGEST} for name in ("correlation_id", "type", "group_id", "user_id")},
    "empty group": {"group_id": ""},
    "reply to": {"reply_to": Address(Kind.TEMP_TOPIC, LONGEST)},
    "original destination": {"original_destination": queue(",*.>,\0\ud800")},
    "producer": {"message_id": ids.MessageId(ids.ProducerId(LONGEST[:1_024], -LONG, -LONG), LONG)},
    "producer with colons": {"message_id": ids.MessageId(ids.ProducerId("::", -1, -1), -LONG)},
    "shown ID": {"message_id": ids.MessageId(PRODUCER, 1, LONG, LONGEST)},
    "long name": {"marshalled_properties": struct.pack(">iH", 1, len(FACES)) + FACES + b"\0"},
    "torn properties": {"marshalled_properties": b"\0\0\0\2\0"},
    "most properties": properties({f"p{number}": number for number in range(1_000)}),
    "deep properties": properties(nested(31)),
    "too deep properties": properties(nested(100)),
    "odd values": properties({"": None, "\0\ud800": float("nan"), "b": b"\xff" * 70_000}),
    "the broker's own properties": properties({name: [1] for name in OWN_PROPERTIES}),
    "torn body": {"content": b"\xff", "compressed": True},
}


class Wire:
    def write(self, *chunks):
        pass


def render(delivery):
    """Both protocols must be able to write it."""
    assert mapping.render(delivery.content, "1.2", as_xml=False, own_names={})
    Dispatcher(Wire(), 9, ids.ConsumerId("ID:b", 1, 1), OUT).deliver(delivery.message, 1)


async def take(core, address, client_id=None, *, reject=False, **options):
    connection = core.connect(client_id)
    receiver = await connection.subscribe(address, on_delivery=render, **options)
    taken = receiver.take()
    await (receiver.reject if reject else receiver.ack)(*taken)
    await connection.close()
    return len(taken)


async def send(core, address, fields, more=None):
    usual = {"producer_id": PRODUCER, "message_id": ids.MessageId(PRODUCER, 1), "persistent": True}
    command = commands.TextMessage(destination=address, **usual | (more or {}) | fields)
    message, answer = (
        MessageReader(Limits(), core.broker.format.cache).read(encode_object(command, 12), 12),
        Answer(),
    )
    core.connect().client.send(message, answer)
    await core.settle()
    answer.check()


@pytest.fixture(params=list(EXTREMES))
def fields(request):
    return EXTREMES[request.param]


async def test_a_grouped_message_is_routed_redelivered_dead_lettered_and_retried(start, fields):
    core = await start(
        composites=(CompositeDestination(address=IN, forward_to=(Forward(OUT, "NOT (1 = 2)"),)),),
        redelivery_policies=((OUT, RedeliveryPolicy(max_redeliveries=1)),),
    )
    await send(core, IN, fields, {"group_id": "g"})
    while await take(core, OUT, reject=True):
        await core.advance(1_000)
    await core.restart(crash=True)

    letters = core.broker.destinations.get(DLQ)
    assert await apply_to_all(core.broker, letters, core.broker.actions.retry()) == (1, 0)
    assert await take(core, OUT) == 1


async def test_a_topics_message_is_replayed_and_expires(start, fields):
    core = await start(default_policy=Policy(retention_ms=60_000))
    for name in ("present", "away"):
        await take(core, NEWS, name, name="s")
    await send(core, NEWS, fields, {"expiration": core.clock.now_ms() + 500})
    assert await take(core, NEWS, "present", name="s") == 1
    await seeking.seek(
        core.broker.subscriptions.get(SubscriptionKey("present", "s")),
        core.broker.branches,
        to_ms=0,
    )
    assert await take(core, NEWS, "present", name="s") == 1

    await core.advance(1_100)
    assert await take(core, DLQ) + await take(core, NEWS, "away", name="s") == 1


@pytest.mark.parametrize(
    "fields",
    [name for name in EXTREMES if "marshalled_properties" not in EXTREMES[name]],
    indirect=True,
)
async def test_a_scheduled_message_fires(core, fields):
    await send(core, OUT, fields, properties({"AMQ_SCHEDULED_DELAY": 5}))
    await core.advance(5)

    assert await take(core, OUT) == 1


async def test_a_producers_id_that_would_not_fit_in_a_dead_letter_is_refused(core):
    with pytest.raises(LimitExceeded, match="max_name_length"):
        await send(core, OUT, {"message_id": ids.MessageId(ids.ProducerId(LONGEST, 1, 1), 1)})
