"""Expiry, rejection, the broker's own redelivery, and the way back from a dead-letter queue."""

import gc
import tracemalloc

import pytest

from mantou.core.background.dead_letters import DUPLICATES
from mantou.core.destinations.dead_letter_headers import CAUSE
from mantou.core.model.address import queue, topic
from mantou.core.model.errors import StoreError
from mantou.core.model.settings import (
    MB,
    CompositeDestination,
    DeadLetterPolicy,
    Forward,
    Policy,
    RedeliveryPolicy,
)
from tests.core.harness import apply_to_all, numbered

ORDERS, NEWS, DLQ = queue("orders"), topic("news"), queue("ActiveMQ.DLQ")


async def reject_one(core, address, client_id=None, **options):
    connection = core.connect(client_id)
    receiver = await connection.subscribe(address, prefetch=1, **options)
    await receiver.reject(*receiver.take())
    await connection.close()


async def test_a_message_is_delivered_until_the_moment_that_it_expires(core):
    await core.connect().send(ORDERS, "a", "b", ttl_ms=500)
    await core.advance(499)
    receiver = await core.connect().subscribe(ORDERS, prefetch=1)
    await core.advance(1)

    assert [d.text for d in await receiver.drain()] == ["a"]
    assert await core.texts(DLQ) == ["b"]


@pytest.mark.parametrize("crash", [False, True])
async def test_messages_that_nobody_waits_for_expire_from_the_middle_of_a_backlog(core, crash):
    producer = core.connect()
    await producer.send(ORDERS, "first")
    await producer.send(ORDERS, *numbered(600), ttl_ms=500)
    await producer.send(ORDERS, "later", ttl_ms=60_000)
    if crash:
        await core.restart(crash=True)
    await core.advance(2_000)

    letters = await core.drain(DLQ)
    assert [letter.text for letter in letters] == numbered(600)
    assert "Expired" in letters[0].content.properties[CAUSE]
    assert letters[0].content.expiration_ms == 0
    assert await core.texts(ORDERS) == ["first", "later"]


async def test_expired_non_persistent_messages_leave_memory_and_the_spill(start):
    core = await start(default_policy=Policy(memory_bytes=5_000))
    await core.connect().send(ORDERS, *numbered(100), ttl_ms=500, persistent=False)
    await core.advance(2_000)

    assert core.broker.destinations.get(ORDERS).count == core.broker.memory.used_bytes == 0
    assert await core.texts(DLQ) == []


async def test_a_message_that_expires_for_two_absent_subscribers_makes_one_dead_letter(core):
    for client_id in "ab":
        await core.drain(NEWS, client_id, name="s")
    await core.connect().send(NEWS, "stale", ttl_ms=500)
    await core.advance(3_000)

    assert core.broker.destinations.get(NEWS).count == 0
    assert await core.texts(DLQ) == ["stale"]


async def test_a_dead_letter_says_where_it_came_from_and_why(core):
    listener = await core.connect().subscribe(topic("ActiveMQ.Advisory.MessageDLQd.Queue.orders"))
    await core.connect().send(ORDERS, "bad", properties={"kept": 1})
    await reject_one(core, ORDERS)
    await core.restart(crash=True)

    (letter,) = await core.drain(DLQ)
    assert letter.content.original_destination == ORDERS
    assert letter.content.properties.items() >= {CAUSE: "It went wrong.", "kept": 1}.items()
    assert await core.texts(ORDERS) == []
    assert len(listener.take()) == 1


async def test_a_crash_during_the_move_leaves_the_message_in_exactly_one_place(core):
    await core.connect().send(ORDERS, "bad")
    receiver = await core.connect().subscribe(ORDERS)
    core.store.stall()
    await receiver.reject(*receiver.take())
    await core.restart(crash=True)

    assert (await core.texts(ORDERS), await core.texts(DLQ)) == (["bad"], [])


async def test_a_move_that_the_store_refuses_is_tried_again(core):
    await core.connect().send(ORDERS, "bad")
    receiver = await core.connect().subscribe(ORDERS)
    core.store.fill_disk()
    await receiver.reject(*receiver.take())
    core.store.mend()
    await core.advance(1_000)
    await receiver.close()

    assert (await core.texts(ORDERS), await core.texts(DLQ)) == ([], ["bad"])


async def test_one_subscribers_dead_letter_and_its_retry_leave_the_others_alone(core):
    for client_id in "ab":
        await core.drain(NEWS, client_id, name="s")
    await core.connect().send(NEWS, "x")
    await reject_one(core, NEWS, "a", name="s")
    assert await core.texts(NEWS, "a", name="s") == []

    letters = core.broker.destinations.get(DLQ)
    assert await apply_to_all(core.broker, letters, core.broker.actions.retry()) == (1, 0)
    await core.restart(crash=True)
    assert await core.texts(NEWS, "a", name="s") == ["x"]
    assert await core.texts(NEWS, "b", name="s") == ["x"]


async def test_a_rejected_dead_letter_stays_in_its_queue(core):
    await core.connect().send(DLQ, "bad")
    await reject_one(core, DLQ)

    assert await core.texts(DLQ) == ["bad"]


async def test_each_queue_can_have_a_dead_letter_queue_of_its_own(start):
    core = await start(default_policy=Policy(dead_letters=DeadLetterPolicy(individual=True)))
    await core.connect().send(ORDERS, "bad")
    await reject_one(core, ORDERS)

    assert await core.texts(queue("ActiveMQ.DLQ.Queue.orders")) == ["bad"]


async def test_a_repeat_that_a_client_rejects_is_kept_apart_from_dead_letters(core):
    await core.connect().send(ORDERS, "again")
    receiver = await core.connect().subscribe(ORDERS)
    await receiver.reject(*receiver.take(), duplicate=True)

    assert (await core.texts(DUPLICATES), await core.texts(DLQ)) == (["again"], [])
    assert (core.broker.counters.rejected_duplicates, core.broker.counters.dead_letters) == (1, 0)


@pytest.mark.parametrize(("address", "name"), [(ORDERS, None), (NEWS, "s")])
async def test_a_rejected_message_returns_after_each_delay_and_then_is_dead(start, address, name):
    policy = RedeliveryPolicy(max_redeliveries=2, initial_delay_ms=5_000, backoff_multiplier=2)
    core = await start(redelivery_policies=((address, policy),))
    receiver = await core.connect("me").subscribe(address, name=name)
    await core.connect().send(address, "bad")

    for attempt, delay_ms in enumerate([5_000, 10_000], 1):
        await receiver.reject(*receiver.take())
        await core.advance(delay_ms - 1)
        assert receiver.deliveries == []
        await core.advance(1)
        assert [d.redeliveries for d in receiver.deliveries] == [attempt]
    await receiver.reject(*receiver.take())
    assert await core.texts(DLQ) == ["bad"]


async def test_a_property_cannot_turn_a_redelivery_into_a_schedule(start):
    core = await start(redelivery_policies=((ORDERS, RedeliveryPolicy(initial_delay_ms=100)),))
    schedule = {"scheduledJobId": "j", "AMQ_SCHEDULED_PERIOD": 100, "mantouRepeatsLeft": -1}
    await core.connect().send(ORDERS, "bad", properties=schedule)
    await reject_one(core, ORDERS)
    await core.advance(1_000)

    assert await core.texts(ORDERS) == ["bad"]


@pytest.mark.parametrize(("address", "name"), [(ORDERS, None), (NEWS, "s")])
async def test_a_backlog_that_expires_on_a_full_disk_stays_on_disk(core, address, name):
    await core.drain(address, "me", name=name)
    await core.connect().send(address, *["x" * MB] * 24, ttl_ms=500)
    core.store.fill_disk()
    tracemalloc.start()
    await core.advance(2_500)
    gc.collect()
    held_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held_bytes < 12 * MB

    core.store.mend()
    await core.leap(60_000)
    await core.advance(3_000)
    assert core.broker.destinations.get(address).count == 0
    assert core.broker.destinations.get(DLQ).count == 24


def individual(**options):
    return Policy(dead_letters=DeadLetterPolicy(individual=True, **options))


async def test_a_dead_letter_takes_the_routes_of_its_queue_and_can_still_be_retried(start):
    route = CompositeDestination(address=DLQ, forward_to=(Forward(queue("alerts")),))
    core = await start(composites=(route,))
    await core.connect().send(ORDERS, "bad")
    await reject_one(core, ORDERS)

    alerts = core.broker.destinations.get(queue("alerts"))
    assert await apply_to_all(core.broker, alerts, core.broker.actions.retry()) == (1, 0)
    assert await core.texts(ORDERS) == ["bad"]


async def test_the_letters_of_one_message_differ_underneath_and_show_its_id(core):
    for name in "ab":
        await core.drain(NEWS, name, name="s")
    await core.connect().send(NEWS, "bad")
    for name in "ab":
        await reject_one(core, NEWS, name, name="s")

    first, second = (delivery.content for delivery in await core.drain(DLQ))
    assert first.message_id == second.message_id
    assert first.producer_sequence != second.producer_sequence


async def test_an_expired_letter_moves_on_by_the_policy_of_the_queue_that_it_lies_in(start):
    core = await start(policies=((ORDERS, individual(queue_prefix="Retry.", expiration_ms=500)),))
    await core.connect().send(ORDERS, "bad")
    await reject_one(core, ORDERS)
    await core.advance(2_000)

    assert (await core.texts(queue("Retry.orders")), await core.texts(DLQ)) == ([], ["bad"])


async def test_a_letter_that_expires_under_the_policy_that_made_it_is_gone(start):
    core = await start(default_policy=individual(expiration_ms=500))
    await core.connect().send(ORDERS, "bad")
    await reject_one(core, ORDERS)
    await core.advance(5_000)

    assert (core.broker.counters.dead_letters, await core.texts(queue(">"))) == (1, [])


async def test_a_rejected_letter_stays_in_a_queue_that_is_named_by_a_suffix(start):
    core = await start(default_policy=individual(queue_prefix="", queue_suffix=".DLQ"))
    await core.connect().send(ORDERS, "bad")
    for address in (ORDERS, queue("orders.DLQ")):
        await reject_one(core, address)

    assert await core.texts(queue("orders.DLQ")) == ["bad"]


async def test_a_subscribers_own_dead_letter_queue_has_the_suffix_last(start):
    policy = individual(topic_prefix="", topic_suffix=".DLQ", per_subscriber=True)
    core = await start(default_policy=policy)
    await core.drain(NEWS, "crm", name="s")
    await core.connect().send(NEWS, "bad")
    await reject_one(core, NEWS, "crm", name="s")

    assert await core.texts(queue("news.crm:s.DLQ")) == ["bad"]


async def test_a_queue_with_the_longest_name_dead_letters_to_the_shared_queue(start):
    core = await start(default_policy=individual())
    await core.connect().send(queue("n" * 1_024), "bad")
    await reject_one(core, queue("n" * 1_024))

    assert await core.texts(DLQ) == ["bad"]


async def test_a_rejection_that_the_store_refuses_is_not_confirmed_and_is_tried_again(core):
    await core.connect().send(ORDERS, "bad")
    connection = core.connect()
    receiver = await connection.subscribe(ORDERS)
    core.store.refuses = lambda batch: bool(batch.messages)
    receiver.consumer.reject([receiver.take()[0].tag], "It went wrong.")
    with pytest.raises(StoreError):
        await connection.flush()

    core.store.mend()
    await core.advance(500)
    assert (await core.texts(DLQ), core.broker.counters.dead_letters) == (["bad"], 1)


async def test_messages_rejected_together_are_dead_lettered_in_the_order_of_delivery(core):
    leaving = await core.connect().subscribe(ORDERS, prefetch=1)
    await core.connect().send(ORDERS, "older", "newer")
    consumer = await core.connect().subscribe(ORDERS)
    await leaving.close()
    await consumer.reject(*consumer.take())

    assert await core.texts(DLQ) == ["newer", "older"]


async def test_a_policy_that_drops_expired_messages_drops_one_that_is_then_rejected(start):
    core = await start(default_policy=Policy(dead_letters=DeadLetterPolicy(process_expired=False)))
    consumer = await core.connect().subscribe(ORDERS)
    await core.connect().send(ORDERS, "expired", ttl_ms=10)
    await core.connect().send(ORDERS, "in time", ttl_ms=11)
    await core.advance(10)
    await consumer.reject(*consumer.take())

    assert await core.texts(DLQ) == ["in time"]
