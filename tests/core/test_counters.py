"""The counters that monitors read count what ActiveMQ's count."""

from dataclasses import asdict

import pytest

from mantou.admin.service import snapshots
from mantou.core.model.address import queue, topic
from mantou.core.model.settings import Policy
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.core.operations import purging, seeking

NEWS, WORK = topic("news"), queue("work")
KINDS = {"queue": (WORK, None), "non-durable": (NEWS, None), "durable": (NEWS, "s")}


def counts(view):
    names = ("enqueued", "dispatched", "dequeued", "expired")
    return tuple(value for name, value in asdict(view).items() if name in names)


def of_destination(core, address):
    describe = snapshots.queue if address.is_queue else snapshots.topic
    return counts(describe(core.broker.destinations.get(address)))


def of_subscription(core, client_id="me"):
    return counts(
        snapshots.subscription(core.broker.subscriptions.get(SubscriptionKey(client_id, "s")))
    )


@pytest.mark.parametrize(("kind", "again"), [("queue", 6), ("non-durable", 3), ("durable", 6)])
async def test_every_delivery_counts_and_stays_counted(core, kind, again):
    address, name = KINDS[kind]
    connection = core.connect("me")
    receiver = await connection.subscribe(address, name=name)
    await connection.send(address, *"abc")

    await receiver.close()
    assert of_destination(core, address) == (3, 3, 0, 0)

    await connection.subscribe(address, name=name)
    assert of_destination(core, address) == (3, again, 0, 0)
    assert name is None or of_subscription(core) == (3, 6, 0)


@pytest.mark.parametrize("kind", KINDS)
async def test_a_rejected_message_counts_as_dequeued(core, kind):
    address, name = KINDS[kind]
    receiver = await core.connect("me").subscribe(address, name=name)
    await core.connect().send(address, *"abc")

    await receiver.reject(receiver.take()[0])

    assert of_destination(core, address) == (3, 3, 1, 0)
    assert counts(snapshots.consumer(receiver.consumer)) == (3, 1)
    assert name is None or of_subscription(core) == (3, 3, 1)


@pytest.mark.parametrize(
    ("kind", "dequeued", "by_consumer"), [("queue", 3, 0), ("non-durable", 3, 3), ("durable", 0, 0)]
)
async def test_what_a_client_finds_expired_is_counted(core, kind, dequeued, by_consumer):
    address, name = KINDS[kind]
    receiver = await core.connect("me").subscribe(address, name=name)
    await core.connect().send(address, *"abc", ttl_ms=500)
    await core.advance(600)

    receiver.consumer.expire([delivery.tag for delivery in receiver.take()])
    await core.advance(2_000)

    assert of_destination(core, address) == (3, 3, dequeued, 3)
    assert counts(snapshots.consumer(receiver.consumer)) == (3, by_consumer)
    assert name is None or of_subscription(core) == (3, 3, 0)


async def test_an_expiry_counts_for_each_subscription_that_missed_the_message(core):
    for client_id in ("me", "you"):
        await core.texts(NEWS, client_id, name="s")
    await core.connect().send(NEWS, *"abc", ttl_ms=500)

    await core.advance(2_000)

    assert of_destination(core, NEWS) == (3, 0, 0, 6)
    assert of_subscription(core, "me") == of_subscription(core, "you") == (3, 0, 0)


@pytest.mark.parametrize("name", [None, "s"])
async def test_what_a_wildcard_subscriber_has_in_flight_counts_for_its_own_topic(core, name):
    def in_flight():
        return [snapshots.topic(core.broker.destinations.get(each)).in_flight for each in topics]

    topics = topic("news.a"), topic("news.b")
    receiver = await core.connect("me").subscribe(topic("news.>"), name=name)
    await core.connect().send(topics[0], *"ab")
    await core.connect().send(topics[1], *"cde")
    assert in_flight() == [2, 3]

    await receiver.ack(receiver.take()[0])
    assert in_flight() == [1, 3]


async def test_a_skipped_backlog_stays_counted_as_enqueued(core):
    await core.texts(NEWS, "me", name="s")
    await core.connect().send(NEWS, *"abc")

    await seeking.seek(
        core.broker.subscriptions.get(SubscriptionKey("me", "s")), core.broker.branches, to_ms=None
    )

    assert of_subscription(core) == (3, 0, 0)


async def test_a_purge_counts_as_dequeued_for_the_broker_too(core):
    await core.connect().send(WORK, *"abc")

    await purging.purge(core.broker.destinations.get(WORK), core.broker.branches)

    assert of_destination(core, WORK) == (3, 0, 3, 0)
    assert core.broker.counters.dequeued == 3


async def test_what_a_pending_limit_drops_counts_as_dequeued(start):
    core = await start(default_policy=Policy(pending_limit=2))
    await core.connect().subscribe(NEWS, prefetch=1)

    await core.connect().send(NEWS, *"abcde")

    assert of_destination(core, NEWS) == (5, 1, 2, 0)
