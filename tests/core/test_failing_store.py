"""A store that is slow, full or broken: nothing is confirmed early, and the broker carries on."""

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.errors import StoreError
from mantou.core.model.settings import Policy
from tests.core.harness import Answer, numbered

ORDERS, NEWS = queue("orders"), topic("news")


async def test_a_persistent_send_is_neither_confirmed_nor_seen_before_its_commit(core):
    receiver = await core.connect().subscribe(ORDERS)
    core.store.stall()
    answer = core.connect().post(ORDERS, "a")
    await core.advance(1_000)
    assert (answer.given, receiver.texts()) == (False, [])

    core.store.resume()
    await core.settle()
    assert (answer.confirmed, receiver.texts()) == (True, ["a"])


async def test_a_new_subscription_and_a_clean_close_wait_for_the_store(core):
    await core.connect().send(ORDERS, "a")
    closing, closed = core.connect(), Answer()
    receiver = await closing.subscribe(ORDERS)
    core.store.stall()
    await receiver.ack(*receiver.take())
    closing.client.close(done=closed)
    _, subscribed = core.connect("me").open(NEWS, name="s")
    await core.advance(100)
    assert not (closed.given or subscribed.given)

    core.store.resume()
    await core.settle()
    assert closed.confirmed and subscribed.confirmed


async def test_sends_that_arrive_during_a_commit_share_the_next(core):
    await core.connect().send(ORDERS, "first")
    batches = core.store.batches
    core.store.stall()
    for text in numbered(20):
        core.connect().post(ORDERS, text)
        await core.settle()
    core.store.resume()
    await core.settle()

    assert core.store.batches == batches + 2


async def test_non_persistent_messages_pass_a_stalled_disk(core):
    receivers = [
        await core.connect().subscribe(ORDERS),
        await core.connect("me").subscribe(NEWS, name="s"),
    ]
    core.store.stall()
    core.connect().post(queue("orders,topic://news"), "stuck")
    await core.settle()
    await core.connect().send(queue("orders,topic://news"), "quick", persistent=False)

    assert [receiver.texts() for receiver in receivers] == [["quick"]] * 2


async def test_an_ack_that_nobody_waits_for_is_stored_within_20_ms(core):
    await core.connect().send(ORDERS, "a")
    receiver = await core.connect().subscribe(ORDERS)
    await receiver.ack(*receiver.take())
    await core.advance(20)
    await core.restart(crash=True)

    assert await core.texts(ORDERS) == []


async def test_a_full_disk_refuses_sends_lets_consumers_drain_and_resumes(core):
    producer, consumer = core.connect(), core.connect()
    await producer.send(ORDERS, "a", "b")
    core.store.fill_disk()
    receiver = await consumer.subscribe(ORDERS)
    receiver.consumer.acknowledge([delivery.tag for delivery in receiver.take()])
    refused = producer.post(ORDERS, "refused")
    await consumer.flush()
    assert isinstance(refused.error, StoreError)
    assert core.store.stored_rows() == 0

    core.store.mend()
    await producer.send(ORDERS, "c")
    await core.restart(crash=True)
    assert await core.texts(ORDERS) == ["c"]


async def test_acks_that_the_store_refused_are_stored_once_it_works(core):
    await core.connect().send(ORDERS, "a")
    consumer = core.connect()
    receiver = await consumer.subscribe(ORDERS)
    core.store.break_down()
    await receiver.ack(*receiver.take())
    with pytest.raises(StoreError):
        await consumer.flush()
    core.store.mend()
    await core.advance(600)
    await core.restart(crash=True)

    assert await core.texts(ORDERS) == []


async def test_a_read_that_fails_is_tried_again(core):
    await core.connect().send(ORDERS, "a")
    core.store.reads_fail = True
    receiver = await core.connect().subscribe(ORDERS)
    assert receiver.texts() == []

    core.store.mend()
    await core.advance(500)
    assert receiver.texts() == ["a"]


async def test_what_cannot_be_spilled_stays_in_memory_until_it_can(start):
    core = await start(default_policy=Policy(memory_bytes=5_000))
    core.store.fill_disk()
    await core.connect().send(ORDERS, *numbered(100), persistent=False)
    await core.advance(2_000)
    assert core.broker.memory.used_bytes > 5_000

    core.store.mend()
    await core.advance(2_000)
    assert core.broker.memory.used_bytes <= 5_000
    assert await core.texts(ORDERS) == numbered(100)


async def test_a_jump_of_the_wall_clock_back_does_not_stop_timers(core):
    await core.connect().send(ORDERS, "a")
    receiver = await core.connect().subscribe(ORDERS)
    core.clock.wall_offset_ms -= 3_600_000
    await receiver.ack(*receiver.take())
    await core.advance(20)

    assert core.store.stored_rows() == 0


@pytest.mark.parametrize(("address", "name"), [(ORDERS, None), (NEWS, "s")])
async def test_a_rejection_that_a_crash_undoes_is_marked_though_its_consumer_had_left(
    core, address, name
):
    connection = core.connect("me")
    receiver = await connection.subscribe(address, name=name)
    await connection.send(address, "a")
    core.store.refuses = lambda batch: bool(batch.messages)
    await receiver.reject(*receiver.take())
    await connection.die()
    await core.advance(1_000)

    core.store.mend()
    await core.restart(crash=True)
    assert (await core.connect("me").subscribe(address, name=name)).counts() == {"a": 1}


@pytest.mark.parametrize("is_stored", [False, True])
async def test_a_clean_close_is_confirmed_only_once_a_refused_rejection_is_stored(core, is_stored):
    connection, answer = core.connect(), Answer()
    receiver = await connection.subscribe(ORDERS)
    await connection.send(ORDERS, "a")
    core.store.refuses = lambda batch: bool(batch.messages)
    await receiver.reject(*receiver.take())
    await core.advance(500)
    core.store.mend()
    await core.advance(1_000 if is_stored else 0)

    connection.client.close(done=answer)
    await core.settle()
    assert (answer.given, answer.confirmed) == (True, is_stored)
    await core.restart(crash=True)
    assert await core.texts(ORDERS) == ([] if is_stored else ["a"])


async def test_what_a_failed_batch_left_in_the_spill_does_not_return_after_its_ack(start):
    core = await start(default_policy=Policy(memory_bytes=2_000))
    commit = core.store.commit

    async def spill_and_fail(batch):
        await commit(batch)
        if batch.spilled:
            raise StoreError("The spill was written, and the rest of the batch was not.")

    core.store.commit = spill_and_fail
    producer = core.connect()
    receiver = await core.connect().subscribe(ORDERS, prefetch=1)
    await producer.send(ORDERS, *numbered(5), persistent=False)
    receiver.consumer.set_prefetch(0)
    await receiver.ack(*receiver.take())
    await receiver.close()

    del core.store.commit
    await producer.send(ORDERS, *numbered(10)[5:], persistent=False)
    await core.advance(1_000)
    assert await core.texts(ORDERS) == numbered(10)[1:]
