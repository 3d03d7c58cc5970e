"""A consumer has the broker keep a message, which comes back later to the same place alone."""

from dataclasses import replace
from functools import partial

import pytest

from mantou.core.destinations import backlog, dead_letter_headers
from mantou.core.model.address import Address, Kind, queue, topic
from mantou.core.model.errors import IllegalState, StoreError
from mantou.core.model.settings import (
    CompositeDestination,
    Forward,
    Limits,
    RedeliveryPolicy,
    VirtualTopic,
)
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.core.operations import purging, seeking
from mantou.core.sessions.xa import Xid
from tests.core.harness import Answer, apply_to_all, numbered, turns

ORDERS, NEWS, DLQ = queue("orders"), topic("news"), queue("ActiveMQ.DLQ")
stored = pytest.mark.parametrize(("address", "name"), [(ORDERS, None), (NEWS, "s")])


def ask_to_hold(receiver, *deliveries, delay_ms=5_000, count=1):
    consumer = receiver.consumer
    for delivery in deliveries:
        consumer.client.hold(consumer, delivery.tag, delay_ms, count)


async def hold_all(core, receiver, **options):
    ask_to_hold(receiver, *receiver.take(), **options)
    await core.settle()


async def holding_one(core, address, name=None, **headers):
    receiver = await core.connect("me").subscribe(address, name=name)
    await core.connect().send(address, "m", **headers)
    await hold_all(core, receiver)
    return receiver


@stored
@pytest.mark.parametrize("persistent", [True, False])
async def test_it_returns_after_the_delay_as_it_was(core, address, name, persistent):
    receiver = await core.connect("me").subscribe(address, name=name, prefetch=1)
    headers = {"priority": 7, "group_id": "g", "type": "t", "reply_to": DLQ, "ttl_ms": 60_000}
    await core.connect().send(
        address, "m", "next", properties={"a": 1}, persistent=persistent, **headers
    )
    [first] = receiver.deliveries
    await hold_all(core, receiver, count=9)
    assert [delivery.text for delivery in await receiver.drain()] == ["next"]
    await core.advance(4_999)
    assert receiver.deliveries == []
    await core.advance(1)

    [again] = receiver.take()
    assert (again.text, again.redeliveries) == ("m", 9)
    assert again.content.message_id == first.content.message_id
    assert again.content.properties == {"a": 1, "redeliveryDelay": 5_000, "mantouPluginRetries": 0}
    changed = "body properties redeliveries producer_id producer_sequence shown_id first_in_group"
    before = {field: getattr(first.content, field) for field in [*changed.split(), "lineage"]}
    assert replace(again.content, **before) == first.content


@stored
async def test_a_close_is_answered_once_its_holds_would_survive_a_crash(core, address, name):
    connection = core.connect("me")
    receiver = await connection.subscribe(address, name=name)
    await core.connect().send(address, "m")
    core.store.slowness = 3
    ask_to_hold(receiver, *receiver.take())
    receiver.consumer.close(-1)
    connection.client.close(done=(answer := Answer()))
    while not answer.given:
        await turns(1)
    answer.check()
    await core.restart(crash=True)

    receiver = await core.connect("me").subscribe(address, name=name)
    await core.advance(4_999)
    assert receiver.deliveries == []
    await core.advance(1)
    assert receiver.counts() == {"m": 1}


@stored
@pytest.mark.parametrize("closes_first", [True, False])
async def test_one_that_was_not_stored_returns_marked(core, address, name, closes_first):
    receiver = await core.connect("me").subscribe(address, name=name)
    await core.connect().send(address, "m")
    core.store.refuses = lambda batch: bool(batch.messages)
    ask_to_hold(receiver, *receiver.take())
    await turns(0 if closes_first else 50)
    await receiver.close(-1)
    await core.advance(1_000)
    await core.restart(crash=True)
    assert (await core.connect("me").subscribe(address, name=name)).counts() == {"m": 1}


async def test_it_takes_no_route_again(start):
    inbox, other, copies = (
        queue("Consumer.A.VirtualTopic.T"),
        queue("Consumer.B.VirtualTopic.T"),
        queue("c"),
    )
    forward = CompositeDestination(address=inbox, forward_to=(Forward(copies),), forward_only=False)
    core = await start(composites=(forward,), startup_destinations=(inbox, other))
    receiver = await core.connect().subscribe(queue("Consumer.A.*.T"))
    await core.connect().send(topic("VirtualTopic.T"), "m")
    await hold_all(core, receiver)
    await core.advance(5_000)
    [again] = receiver.take()
    assert again.content.destination == inbox
    assert again.content.original_destination == topic("VirtualTopic.T")
    assert (await core.texts(other), await core.texts(copies)) == (["m"], [])


async def test_other_subscribers_do_not_get_it_again_whatever_its_properties_say(core):
    other = await core.connect("other").subscribe(NEWS, name="s")
    plain = await core.connect().subscribe(NEWS)
    options = {"name": "s", "selector": "JMSXDeliveryCount = 1", "no_local": True}
    receiver = await core.connect("me").subscribe(topic(">"), **options)
    names = {
        dead_letter_headers.SUBSCRIBER_CLIENT_ID: "other",
        dead_letter_headers.SUBSCRIBER_NAME: "s",
    }
    await core.connect().send(NEWS, "m", properties=names)
    ask_to_hold(receiver, *[each for each in receiver.take() if each.text == "m"])
    await core.advance(5_000)
    [again] = [each for each in receiver.take() if each.text == "m"]
    assert names.items() <= again.content.properties.items()
    assert other.texts() == plain.texts() == ["m"]


async def test_a_held_dead_letter_can_still_be_retried_for_its_subscriber(core):
    subscriber = await core.connect("me").subscribe(NEWS, name="s")
    await core.connect().send(NEWS, "m")
    await subscriber.reject(*subscriber.take())
    reader = await core.connect().subscribe(DLQ)
    await hold_all(core, reader)
    await reader.close()
    await core.advance(5_000)
    assert subscriber.deliveries == []

    await apply_to_all(core.broker, core.broker.destinations.get(DLQ), core.broker.actions.retry())
    await core.settle()
    assert subscriber.counts() == {"m": 0}


async def test_a_repeating_message_repeats_no_more_for_being_held(core):
    receiver = await core.connect().subscribe(ORDERS)
    schedule = {"AMQ_SCHEDULED_PERIOD": 100, "AMQ_SCHEDULED_REPEAT": 1}
    await core.connect().send(ORDERS, "m", properties=schedule)
    await core.advance(200)
    await hold_all(core, receiver)
    await core.advance(10_000)
    assert receiver.texts() == ["m", "m"]
    assert core.broker.scheduler.queue.count == 0


@stored
async def test_it_expires_on_time(core, address, name):
    receiver = await holding_one(core, address, name, ttl_ms=1_000)
    await core.advance(3_000)
    assert await core.texts(DLQ) == ["m"]
    await core.advance(5_000)
    assert receiver.deliveries == []


@stored
async def test_the_plugin_still_makes_its_own_retries_and_an_operator_starts_afresh(
    start, address, name
):
    core = await start(redelivery_policies=((address, RedeliveryPolicy(max_redeliveries=2)),))
    receiver = await core.connect("me").subscribe(address, name=name)
    await core.connect().send(address, "m")
    for _ in range(2):
        for count in (10, 20):
            await hold_all(core, receiver, count=count)
            await core.advance(5_000)
            await receiver.reject(*receiver.take())
            await core.advance(1_000)
            assert [delivery.redeliveries for delivery in receiver.deliveries] == [count + 1]
        await receiver.reject(*receiver.take())
        dead = core.broker.destinations.get(DLQ)
        assert await apply_to_all(core.broker, dead, core.broker.actions.retry()) == (1, 0)
        await core.settle()
        assert [(d.redeliveries, d.content.properties) for d in receiver.deliveries] == [(0, {})]


async def test_it_goes_with_a_deleted_subscription_even_if_the_name_returns(core):
    receiver = await holding_one(core, NEWS, "s")
    await receiver.consumer.client.peer.close()
    successor = await core.connect("me").subscribe(NEWS, name="s", selector="colour = 'red'")
    await core.advance(5_000)
    assert successor.deliveries == []
    assert core.broker.scheduler.queue.count == 0


async def test_what_was_skipped_or_purged_in_flight_is_not_brought_back(core):
    subscriber = await core.connect("me").subscribe(NEWS, name="s")
    await core.drain(NEWS, "keeps the log", name="s")
    consumer = await core.connect().subscribe(ORDERS)
    await core.connect().send(Address(Kind.QUEUE, "orders,topic://news"), "m")
    await seeking.seek(
        core.broker.subscriptions.get(SubscriptionKey("me", "s")), core.broker.branches, to_ms=None
    )
    await purging.purge(core.broker.destinations.get(ORDERS), core.broker.branches)
    for receiver in (subscriber, consumer):
        assert len(receiver.deliveries) == 1
        await hold_all(core, receiver)
    await core.advance(5_000)
    assert subscriber.deliveries == consumer.deliveries == []


async def test_a_queue_that_was_deleted_meanwhile_is_made_again(core):
    await (await holding_one(core, ORDERS)).close()
    core.broker.destinations.delete(core.broker.destinations.get(ORDERS))
    await core.advance(5_000)
    assert await core.texts(ORDERS) == ["m"]


async def test_no_limit_refuses_it(start):
    core = await start(limits=Limits(max_scheduled_messages=1))
    receiver = await core.connect().subscribe(ORDERS)
    await core.connect().send(ORDERS, *numbered(3))
    core.store.fill_disk()
    await hold_all(core, receiver)
    await core.advance(5_000)
    assert receiver.texts() == numbered(3)


@stored
async def test_a_failing_store_is_reported_and_loses_nothing(core, address, name):
    connection = core.connect("me")
    receiver = await connection.subscribe(address, name=name)
    await core.connect().send(address, "m")
    core.store.break_down()
    ask_to_hold(receiver, *receiver.take())
    with pytest.raises(StoreError):
        await connection.flush()
    core.store.mend()
    await core.advance(5_000)
    assert receiver.counts() == {"m": 1}


@pytest.mark.parametrize(("delay_ms", "count"), [(-1, 1), (2**63, 1), (1, -1), (1, 2**31)])
async def test_bad_values_are_refused_and_the_message_stays(core, delay_ms, count):
    receiver = await core.connect().subscribe(ORDERS)
    await core.connect().send(ORDERS, "m")
    with pytest.raises(IllegalState, match="can be held for"):
        await hold_all(core, receiver, delay_ms=delay_ms, count=count)
    assert len(receiver.consumer.in_flight) == 1


async def test_a_temporary_queues_returns_at_once_and_a_non_durable_subscribers_never(core):
    connection = core.connect()
    temporary = Address(Kind.TEMP_QUEUE, connection.client.id_prefix + "1")
    connection.client.create_destination(temporary)
    for address, expected in ((temporary, {"m": 1}), (NEWS, {})):
        receiver = await connection.subscribe(address)
        await connection.send(address, "m")
        await hold_all(core, receiver)
        assert receiver.counts() == expected
    assert core.broker.scheduler.queue.count == 0


async def test_a_browser_can_hold_nothing(core):
    await core.connect().send(ORDERS, "m")
    await hold_all(core, await core.connect().subscribe(ORDERS, browser=True))
    await core.advance(5_000)
    assert [delivery.redeliveries for delivery in await core.drain(ORDERS)] == [0]


@stored
async def test_a_stream_of_holds_shares_commits_and_keeps_no_flush_waiting(core, address, name):
    connection = core.connect("me")
    receiver = await connection.subscribe(address, name=name, prefetch=2_000)
    await core.connect().send(address, *numbered(1_000))
    core.store.slowness, before, answer = 10, core.store.batches, Answer()
    for number, delivery in enumerate(receiver.take()):
        ask_to_hold(receiver, delivery)
        if number == 100:
            connection.client.flush_acks(answer)
        await turns(1)
    assert answer.confirmed
    await core.settle()
    assert core.store.batches - before < 30
    await core.advance(5_000)
    assert receiver.texts() == numbered(1_000)


async def test_a_copy_that_shows_its_virtual_topic_shows_it_again_and_stays_in_its_queue(start):
    inbox, other = queue("Consumer.A.VirtualTopic.T"), queue("Consumer.B.VirtualTopic.T")
    published = topic("VirtualTopic.T")
    core = await start(
        virtual_topics=(VirtualTopic(shows_topic=True),), startup_destinations=(inbox, other)
    )
    await core.connect().send(published, "m")
    receiver = await core.connect().subscribe(inbox)
    assert [delivery.content.destination for delivery in receiver.deliveries] == [published]
    await hold_all(core, receiver)
    await core.advance(5_000)
    assert [delivery.content.destination for delivery in receiver.deliveries] == [published]
    assert await core.texts(other) == ["m"]


@pytest.mark.parametrize("persistent", [True, False])
@pytest.mark.parametrize("answer", ["hold", "reject", "ack", "close", "commit", "roll back"])
async def test_one_that_has_returned_is_purged_in_flight_for_good(start, answer, persistent):
    core = await start(redelivery_policies=((queue(">"), RedeliveryPolicy(initial_delay_ms=5)),))
    connection = core.connect()
    receiver = await connection.subscribe(ORDERS, prefetch=1)
    await connection.send(ORDERS, "poison", persistent=persistent)
    through = await core.broker.commits.last_shown_seq()
    await receiver.reject(*receiver.take())
    await core.advance(5)
    await connection.send(ORDERS, "late")
    [again], orders = receiver.take(), core.broker.destinations.get(ORDERS)
    if answer in ("commit", "roll back"):
        connection.client.begin("t")
        await receiver.ack(again, transaction=connection.client.transaction("t"))

    assert (await purging.purge(orders, core.broker.branches, through))[:2] == (1, 1)

    if answer == "hold":
        ask_to_hold(receiver, again)
    elif answer == "commit":
        await connection.commit("t")
    elif answer in ("reject", "ack"):
        await getattr(receiver, answer)(again)
    await connection.close()
    await core.advance(60_000)
    assert (orders.count, orders.in_flight, orders.dequeued) == (1, 0, 2)
    assert not any(acks.purged for acks in orders.group.acks.values())
    await core.restart(crash=True)
    assert core.broker.destinations.get(ORDERS).count == 1
    assert await core.texts(ORDERS) == ["late"]


@pytest.mark.parametrize("prepared", [None, "before", "after"])
async def test_one_that_is_purged_in_a_transaction_stays_gone_after_a_crash(core, prepared):
    receiver = await holding_one(core, ORDERS)
    through = await core.broker.commits.last_shown_seq()
    await core.advance(5_000)
    await core.connect().send(ORDERS, "late")
    client, branches, xid = receiver.consumer.client, core.broker.branches, Xid(1, b"g", b"b")
    branches.begin(client, xid)
    await receiver.ack(receiver.take()[0], transaction=branches.active(client, xid))

    if prepared == "before":
        await core.ask(partial(branches.prepare, client, xid))
    assert (
        await purging.purge(core.broker.destinations.get(ORDERS), core.broker.branches, through)
    ).messages == 1
    if prepared == "after":
        await core.ask(partial(branches.prepare, client, xid))
    await core.restart(crash=True)

    assert core.broker.destinations.get(ORDERS).count == 1
    if prepared:
        commit = core.broker.branches.commit
        await core.ask(partial(commit, core.connect().client, xid, one_phase=False))
    assert core.broker.destinations.get(ORDERS).count == 1
    assert await core.texts(ORDERS) == ["late"]


async def test_it_is_known_after_a_restart_and_a_copy_of_it_is_new(core):
    await (await holding_one(core, ORDERS)).close()
    through = await core.broker.commits.last_shown_seq()
    await core.advance(5_000)
    await core.restart(crash=True)
    orders = core.broker.destinations.get(ORDERS)
    [returned] = [each async for each in backlog.scan([orders])]
    await core.connect().send(ORDERS, "sent on", lineage=returned.content.lineage)

    assert (await purging.purge(orders, core.broker.branches, through)).messages == 1
    assert await core.texts(ORDERS) == ["sent on"]
