"""Switches of ActiveMQ's that change what a consumer or a sender sees."""

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.errors import LimitExceeded
from mantou.core.model.settings import Policy, VirtualTopic

WORK, ORDERS = queue("work"), topic("VirtualTopic.orders")
SLOW, QUICK = (queue(f"Consumer.{name}.VirtualTopic.orders") for name in ("slow", "quick"))


async def with_a_full_queue(start, **virtual):
    core = await start(
        virtual_topics=(VirtualTopic(**virtual),), policies=((SLOW, Policy(max_bytes=1)),)
    )
    await core.texts(SLOW)
    quick = await core.connect().subscribe(QUICK)
    await core.connect().send(ORDERS, "first")
    return core, quick


async def test_a_virtual_topic_that_drops_passes_over_a_full_queue(start, caplog):
    core, quick = await with_a_full_queue(start, drops_when_full=True)
    await core.connect().send(ORDERS, "second")
    assert (quick.texts(), await core.texts(SLOW)) == (["first", "second"], ["first"])
    assert "dropOnResourceLimit" in caplog.text

    await core.connect().send(ORDERS, "third")
    assert await core.texts(SLOW) == ["third"]


async def test_any_other_virtual_topic_refuses_the_send(start):
    core, quick = await with_a_full_queue(start)

    with pytest.raises(LimitExceeded):
        await core.connect().send(ORDERS, "second")
    assert quick.texts() == ["first"]


async def test_a_virtual_topics_copies_can_keep_the_topic_as_their_destination(start):
    core = await start(virtual_topics=(VirtualTopic(shows_topic=True),))
    consumer = await core.connect().subscribe(QUICK)
    await core.connect().send(ORDERS, "published")
    await core.connect().send(QUICK, "direct")
    taken = consumer.take()

    assert [(each.content.destination, each.content.original_destination) for each in taken] == [
        (ORDERS, None),
        (QUICK, None),
    ]
    await consumer.ack(*taken)
    await core.restart()
    assert await core.texts(QUICK) == []


@pytest.mark.parametrize(("includes", "body"), [(True, "stale"), (False, None)])
async def test_an_advisory_holds_a_body_only_if_the_policy_says_so(start, includes, body):
    core = await start(default_policy=Policy(advisory_bodies=includes))
    listener = await core.connect().subscribe(topic("ActiveMQ.Advisory.Expired.Queue.work"))
    await core.connect().send(WORK, "stale", ttl_ms=1)
    await core.advance(2_000)

    assert [each.content.attachment.body.read() for each in listener.take()] == [body]


async def test_without_prefetch_extension_a_worker_gets_no_more_until_it_commits(start):
    core = await start(default_policy=Policy(prefetch_extension=False))
    connection = core.connect()
    worker = await connection.subscribe(WORK, prefetch=1)
    await core.connect().send(WORK, "a", "b")
    [first] = worker.take()
    worker.consumer.mark_seen(first.tag)
    await worker.ack(first, transaction=connection.client.begin("t"))
    assert worker.take() == []

    await connection.commit("t")
    assert worker.texts() == ["b"]
