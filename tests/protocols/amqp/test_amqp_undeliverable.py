from mantou.core.model.address import queue, topic
from mantou.core.model.settings import Limits, Policy
from mantou.core.operations.actions import discard
from mantou.core.operations.purging import purge
from mantou.core.operations.seeking import seek
from tests.core.harness import apply_to_all, numbered
from tests.protocols.amqp.client import connect
from tests.protocols.amqp.frames import selector

IN, DLQ = queue("orders"), queue("ActiveMQ.DLQ")


async def test_what_is_undeliverable_here_waits_for_another_and_holds_up_nothing(core):
    await core.connect().send(IN, *numbered(3))
    session = await connect(core)
    first = await session.receiver("orders", credit=1)
    await first.answer("modified", *first.take(), undeliverable_here=True)
    await first.flow(10)
    assert first.bodies() == ["m1", "m2"]
    second = await session.receiver("orders", credit=1)
    [declined] = second.take()
    await second.answer("released", declined)
    assert (declined.body, first.take()) == ("m0", [])
    await first.detach()
    await second.flow(10)
    assert second.bodies() == numbered(3)


async def test_what_has_failed_at_each_consumer_is_dead_lettered_by_the_last(core):
    await core.connect().send(IN, "m0")
    session = await connect(core)
    receivers = [await session.receiver("orders") for _ in range(2)]
    await session.receiver("orders", filter=selector("colour = 'red'"))
    for count, receiver in enumerate(receivers):
        [delivery] = receiver.take()
        assert delivery.count == count
        await receiver.answer("modified", delivery, delivery_failed=True, undeliverable_here=True)
    assert await core.texts(DLQ) == ["m0"]


async def test_what_has_failed_is_dead_lettered_when_the_last_other_consumer_leaves(core):
    await core.connect().send(IN, "bad")
    first = await (await connect(core)).receiver("orders")
    other = await (await connect(core)).receiver("orders", credit=0)
    await first.answer("modified", *first.take(), delivery_failed=True, undeliverable_here=True)
    await other.detach()
    await core.advance(600_000)
    assert await core.texts(DLQ) == ["bad"]


async def test_what_is_undeliverable_here_still_expires(core):
    await core.connect().send(IN, "old", ttl_ms=1_000)
    receiver = await (await connect(core)).receiver("orders")
    await receiver.answer("modified", *receiver.take(), undeliverable_here=True)
    await core.advance(600_000)
    assert await core.texts(DLQ) == ["old"]


async def test_an_operator_can_remove_what_is_undeliverable_here(core):
    await core.connect().send(IN, "odd")
    receiver = await (await connect(core)).receiver("orders")
    await receiver.answer("modified", *receiver.take(), undeliverable_here=True)
    assert await apply_to_all(core.broker, core.broker.destinations.get(IN), discard) == (1, 0)


async def test_a_purge_makes_room_for_further_undeliverable_messages(start):
    core = await start(limits=Limits(max_transaction_messages=3))
    await core.connect().send(IN, *numbered(3))
    receiver = await (await connect(core)).receiver("orders")
    await receiver.answer("modified", *receiver.take(), undeliverable_here=True)
    await purge(core.broker.destinations.get(IN), core.broker.branches)
    await core.connect().send(IN, "new")
    await receiver.answer("modified", *receiver.take(), undeliverable_here=True)
    assert await core.texts(DLQ) == []


async def test_undeliverable_messages_are_handed_on_in_linear_time(core):
    count = 300
    await core.connect().send(IN, *numbered(count))
    first = await (await connect(core)).receiver("orders", credit=count + 10)
    await first.answer("modified", *first.take(), undeliverable_here=True)
    other, before = await (await connect(core)).receiver("orders", credit=0), core.store.rows_read
    for _ in range(count):
        await other.flow(1)
        await other.answer("accepted", *other.take())
    assert core.broker.destinations.get(IN).count == 0
    assert core.store.rows_read - before <= 3 * count


async def test_a_subscription_s_message_that_is_undeliverable_waits_for_the_next_link_or_expires(
    core,
):
    source = {"address": "topic://news", "durable": 2, "name": "all"}
    session = await connect(core)
    receiver = await session.receiver(**source)
    await core.connect().send(topic("news"), "kept")
    await core.connect().send(topic("news"), "old", ttl_ms=1_000)
    await receiver.answer("modified", *receiver.take(), undeliverable_here=True)
    await core.advance(60_000)
    assert (receiver.take(), await core.texts(DLQ)) == ([], ["old"])
    await receiver.detach()
    assert (await session.receiver(**source)).bodies() == ["kept"]


async def test_a_parked_message_is_not_overtaken_by_the_whole_backlog(core):
    await core.connect().send(IN, "first", *numbered(50))
    first = await (await connect(core)).receiver("orders", credit=2)
    other = await (await connect(core)).receiver("orders", credit=0)
    await first.answer("modified", first.take()[0], delivery_failed=True, undeliverable_here=True)
    await first.flow(1)
    got = []
    for _ in range(20):
        await other.flow(1)
        [delivery] = other.take()
        got.append(delivery.body)
        await other.answer("accepted", delivery)
    assert got[0] == "first"


async def test_a_second_refusal_of_a_message_takes_no_further_room(start):
    core = await start(limits=Limits(max_transaction_messages=2))
    await core.connect().send(IN, *numbered(2))
    for _ in range(2):
        receiver = await (await connect(core)).receiver("orders")
        await receiver.answer("modified", *receiver.take(), undeliverable_here=True)
    assert await core.texts(DLQ) == []


async def test_an_answer_from_before_a_rewind_keeps_the_replay_from_nobody(start):
    core = await start(default_policy=Policy(retention_ms=10**7))
    source = {"durable": 2, "capabilities": ["shared", "global"], "name": "s|global"}
    first = await (await connect(core)).receiver("topic://news", credit=1, **source)
    await core.connect().send(topic("news"), "m")
    [old] = first.take()
    second = await (await connect(core)).receiver("topic://news", **source)
    [subscription] = core.broker.subscriptions
    await seek(subscription, core.broker.branches, to_ms=0)
    await core.advance(10)
    [replayed] = second.take()
    await second.answer("modified", replayed, undeliverable_here=True)
    await first.answer("modified", old, undeliverable_here=True)
    await first.flow(1)
    assert first.bodies() == ["m"]
