"""Full destinations, slow subscribers, and the bounds on what a client can grow."""

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.errors import LimitExceeded, RolledBack
from mantou.core.model.settings import MB, Limits, Policy
from tests.core.harness import Answer, numbered

ORDERS, NEWS = queue("orders"), topic("news")
LARGE = "x" * 10_000


def room_for_two(address, **policy):
    return {"policies": ((address, Policy(max_bytes=25_000, **policy)),)}


async def test_a_full_topic_names_its_holder_and_blocks_no_other_destination(start):
    core = await start(**room_for_two(NEWS))
    await core.drain(NEWS, "forgotten", name="s")
    producer = core.connect()
    with pytest.raises(LimitExceeded, match="client 'forgotten' is furthest behind"):
        await producer.send(NEWS, LARGE, LARGE, LARGE)
    await producer.send(ORDERS, LARGE, LARGE, LARGE)

    assert len(await core.drain(NEWS, "forgotten", name="s")) == 2
    await core.advance(100)
    await producer.send(NEWS, LARGE)


async def test_a_blocked_producer_can_make_room_by_its_own_acks(start):
    core = await start(**room_for_two(ORDERS, full_timeout_ms=None))
    connection = core.connect()
    receiver = await connection.subscribe(ORDERS)
    answers = [connection.post(ORDERS, text) for text in (LARGE, LARGE, LARGE, "small")]
    await core.advance(5_000)
    assert [answer.given for answer in answers] == [True, True, False, False]
    assert not connection.throttled

    await receiver.ack(*receiver.take())
    await core.advance(100)
    assert all(answer.confirmed for answer in answers)
    assert receiver.texts() == [LARGE, "small"]


async def test_a_blocked_send_is_refused_at_its_timeout(start):
    core = await start(**room_for_two(ORDERS, full_timeout_ms=1_000))
    producer = core.connect()
    await producer.send(ORDERS, LARGE, LARGE)
    answer = producer.post(ORDERS, LARGE)
    await core.advance(999)
    assert not answer.given
    await core.advance(1)

    assert "max_bytes" in str(answer.error)
    assert core.broker.memory.used_bytes == 0


async def test_a_commit_waits_behind_its_blocked_sends(start):
    core = await start(**room_for_two(ORDERS, full_timeout_ms=None))
    producer = core.connect()
    await producer.send(ORDERS, LARGE, LARGE)
    producer.post(ORDERS, "y" * 10_000, transaction=producer.client.begin("work"))
    outcomes = []
    producer.client.commit("work", outcomes.append)
    await core.advance(500)
    assert outcomes == []

    await core.drain(ORDERS)
    await core.advance(100)
    assert outcomes == [None]
    assert await core.texts(ORDERS) == ["y" * 10_000]


async def test_a_full_store_refuses_persistent_sends_until_it_is_drained(start):
    core = await start(limits=Limits(max_store_bytes=1_000_000))
    producer = core.connect()
    await producer.send(ORDERS, *[LARGE] * 110)
    with pytest.raises(LimitExceeded, match=r"orders.*max_store_bytes"):
        await producer.send(queue("other"), "x")

    await core.drain(ORDERS)
    await core.advance(1_500)
    await producer.send(queue("other"), "x")


async def test_an_absent_subscribers_non_persistent_backlog_spills_and_keeps_its_order(start):
    core = await start(default_policy=Policy(memory_bytes=20_000))
    await core.drain(NEWS, "away", name="s")
    await core.connect().send(NEWS, *numbered(1_000), persistent=False)

    assert core.broker.memory.used_bytes <= 20_000
    assert await core.texts(NEWS, "away", name="s") == numbered(1_000)


async def test_a_slow_subscriber_loses_its_oldest_non_persistent_messages_alone(start, caplog):
    core = await start(limits=Limits(max_slow_subscriber_bytes=25_000))
    slow = await core.connect().subscribe(NEWS, prefetch=1)
    quick = await core.connect().subscribe(NEWS)
    await core.connect().send(NEWS, *(letter * 10_000 for letter in "abcdef"), persistent=False)

    assert len(quick.take()) == 6
    assert [d.text[0] for d in await slow.drain()] == ["a", "e", "f"]
    assert core.broker.counters.slow_dropped == 3
    assert "too slow" in caplog.text


async def test_a_slow_subscriber_of_persistent_messages_is_told_and_disconnected(start):
    core = await start(limits=Limits(max_slow_subscriber_bytes=25_000))
    slow = core.connect()
    await slow.subscribe(NEWS, prefetch=1)
    await core.connect().send(NEWS, *[LARGE] * 6)

    assert "max_slow_subscriber_bytes" in str(slow.dropped_for)
    assert (core.broker.counters.slow_disconnected, core.broker.counters.slow_dropped) == (1, 0)
    assert core.broker.memory.used_bytes == 0


async def test_a_congested_connection_gets_nothing_until_it_reads_again(core):
    connection = core.connect("me")
    receivers = [await connection.subscribe(ORDERS), await connection.subscribe(NEWS, name="s")]
    connection.client.set_congested(True)
    await core.connect().send(queue("orders,topic://news"), *"abc")
    assert [receiver.texts() for receiver in receivers] == [[], []]

    connection.client.set_congested(False)
    await core.settle()
    assert [receiver.texts() for receiver in receivers] == [["a", "b", "c"]] * 2


@pytest.mark.parametrize(
    ("setting", "grow"),
    [
        ("max_destinations", lambda c, n: c.client.create_destination(queue(f"q{n}"))),
        ("max_subscriptions", lambda c, n: c.open(NEWS, name=f"s{n}")),
        ("max_consumers_per_connection", lambda c, n: c.open(ORDERS)),
        ("max_producers_per_connection", lambda c, n: c.client.add_producer(str(n), None)),
        ("max_transactions_per_connection", lambda c, n: c.client.begin(n)),
    ],
)
async def test_a_count_may_reach_its_limit_and_not_pass_it(start, setting, grow):
    connection = (await start(limits=Limits(**{setting: 3}))).connect("me")
    for number in range(3):
        grow(connection, number)
    with pytest.raises(LimitExceeded, match=setting):
        grow(connection, 3)


@pytest.mark.parametrize(
    "limit",
    [
        {"max_transaction_messages": 2},
        {"max_transaction_bytes": 25_000},
        {"max_memory_bytes": 20_000},
    ],
)
async def test_a_transaction_that_outgrows_a_limit_cannot_commit_a_part(start, limit):
    core = await start(limits=Limits(**limit))
    producer, (setting,) = core.connect(), limit
    work = producer.client.begin("work")
    await producer.send(ORDERS, LARGE, LARGE, transaction=work)
    with pytest.raises(LimitExceeded, match=setting):
        await producer.send(ORDERS, LARGE, transaction=work)
    with pytest.raises(RolledBack, match=setting):
        await producer.commit("work")

    assert await core.texts(ORDERS) == []
    assert core.broker.memory.used_bytes == 0


async def test_a_send_that_was_blocked_through_a_rollback_keeps_no_memory(start):
    core = await start(**room_for_two(ORDERS, full_timeout_ms=None))
    producer = core.connect()
    await producer.send(ORDERS, LARGE, LARGE)
    answer = producer.post(ORDERS, LARGE, transaction=producer.client.begin("work"))
    producer.client.rollback("work")
    await core.advance(100)

    assert answer.confirmed
    assert core.broker.memory.used_bytes == 0
    assert len(await core.drain(ORDERS)) == 2


@pytest.mark.parametrize("consumes", [False, True])
async def test_sends_that_pile_up_stop_the_connection_and_none_is_refused(start, consumes):
    core = await start(**room_for_two(ORDERS, full_timeout_ms=None))
    connection = core.connect()
    await connection.send(ORDERS, LARGE)
    if consumes:
        await connection.subscribe(queue("other"))
    answers = [connection.post(ORDERS, "x" * 6 * MB) for _ in range(5)]
    await core.advance(1_000)

    assert connection.throttled
    assert not any(answer.given for answer in answers)
    connection.client.close()
    assert core.broker.memory.used_bytes == 0


async def test_small_sends_wait_even_when_they_fill_the_memory(start):
    limits = Limits(max_memory_bytes=50_000)
    core = await start(limits=limits, **room_for_two(ORDERS, full_timeout_ms=None))
    connection = core.connect()
    answers = [connection.post(ORDERS, LARGE) for _ in range(10)]
    assert connection.throttled

    while not all(answer.given for answer in answers):
        await core.drain(ORDERS)
        await core.advance(100)
    assert all(answer.confirmed for answer in answers)
    assert not connection.throttled


async def test_a_jam_overfills_the_queue_sooner_than_keep_its_own_worker_unread(start):
    core = await start(**room_for_two(ORDERS, full_timeout_ms=None))
    connection = core.connect()
    await connection.send(ORDERS, LARGE)
    await connection.subscribe(ORDERS)
    answers = [connection.post(ORDERS, "x" * 6 * MB) for _ in range(5)]
    await core.advance(1_000)

    assert [answer.confirmed for answer in answers] == [True, True, False, False, False]
    assert not connection.throttled


async def test_many_small_backlogs_together_stay_within_the_memory_limit(start):
    core = await start(limits=Limits(max_memory_bytes=400_000))
    producer = core.connect()
    for number in range(30):
        await producer.send(queue(f"q{number}"), LARGE, "last", persistent=False)
        assert core.broker.memory.used_bytes <= 100_000

    assert await core.texts(queue("q0")) == [LARGE, "last"]


@pytest.mark.parametrize("persistent", [False, True])
async def test_a_producer_that_outruns_the_disk_is_not_read_until_it_catches_up(start, persistent):
    core = await start(limits=Limits(max_memory_bytes=32 * MB))
    producer = core.connect()
    core.store.stall()
    for _ in range(3):
        assert not producer.throttled
        producer.post(ORDERS, "x" * 6 * MB, persistent=persistent)
        await core.settle()
    assert producer.throttled

    core.store.resume()
    await core.settle()
    assert not producer.throttled


async def test_an_empty_destination_takes_one_message_of_any_size(start):
    producer = (await start(**room_for_two(ORDERS))).connect()
    await producer.send(ORDERS, LARGE * 3)
    with pytest.raises(LimitExceeded, match="max_bytes"):
        await producer.send(ORDERS, "small")


async def test_a_send_that_waits_holds_up_only_later_ones_to_the_same_place(start):
    core = await start(**room_for_two(ORDERS, full_timeout_ms=None))
    shared = core.connect()
    await shared.send(ORDERS, LARGE, LARGE)
    waiting = [shared.post(ORDERS, LARGE), shared.post(queue("orders,other"), "small")]
    worker = await shared.subscribe(ORDERS, prefetch=1)

    work = shared.client.begin("work")
    await worker.ack(*worker.take(), transaction=work)
    await shared.send(queue("out"), "done", transaction=work)
    assert not any(answer.given for answer in waiting)
    await shared.commit("work")
    await core.advance(100)
    assert [delivery.text for delivery in await worker.drain()] == [LARGE, LARGE, "small"]


async def test_a_clean_close_lets_go_of_what_keeps_its_own_send_waiting(start):
    core = await start(**room_for_two(ORDERS, full_timeout_ms=None))
    leaving, closed = core.connect(), Answer()
    await leaving.subscribe(ORDERS)
    await leaving.send(ORDERS, LARGE, LARGE)
    sent = leaving.post(ORDERS, LARGE)
    leaving.client.close(done=closed)
    await core.advance(100)
    assert not closed.given

    assert len(await core.drain(ORDERS)) == 2
    await core.advance(100)
    assert (sent.confirmed, closed.confirmed) == (True, True)


async def test_non_persistent_sends_are_refused_while_memory_and_disk_are_both_full(start):
    core = await start(limits=Limits(max_memory_bytes=400_000))
    core.store.fill_disk()
    producer = core.connect()
    with pytest.raises(LimitExceeded, match="the disk takes none"):
        for _ in range(40):
            await producer.send(ORDERS, LARGE, persistent=False)
            await core.advance(600)

    await core.drain(ORDERS)
    await producer.send(ORDERS, LARGE, persistent=False)


async def test_a_transaction_may_send_one_message_that_is_larger_than_memory(start):
    core = await start(limits=Limits(max_memory_bytes=5_000))
    producer = core.connect()
    await producer.send(queue("a,b"), LARGE, transaction=producer.client.begin("work"))
    await producer.commit("work")

    assert await core.texts(queue("a,b")) == [LARGE, LARGE]


async def test_a_commit_that_waits_is_not_overtaken_by_its_own_producer(start):
    core = await start(**room_for_two(ORDERS, full_timeout_ms=None))
    producer = core.connect()
    await producer.send(ORDERS, LARGE, LARGE)
    first, second = producer.client.begin(1), producer.client.begin(2)
    producer.post(queue("out"), "first", transaction=first)
    producer.post(ORDERS, LARGE, transaction=first)
    producer.post(queue("out"), "second", transaction=second)
    for key in (1, 2):
        producer.client.commit(key, Answer())
    producer.post(queue("out"), "third")
    await core.drain(ORDERS)
    await core.advance(100)

    assert await core.texts(queue("out")) == ["first", "second", "third"]


async def relay(core, text):
    """Take a message and send this one, in a transaction whose commit is not waited for."""
    stage, answer = core.connect(), Answer()
    receiver = await stage.subscribe(ORDERS)
    transaction = stage.client.begin("t")
    await stage.send(queue("out"), text, transaction=transaction)
    await receiver.ack(*receiver.take(), transaction=transaction)
    stage.client.commit("t", answer)
    await core.advance(5_000)
    return stage, answer


async def test_a_stage_that_sends_on_what_it_takes_passes_a_full_disk(core):
    await core.connect().send(ORDERS, LARGE)
    core.store.fill_disk()

    _, answer = await relay(core, LARGE + "done")

    assert answer.confirmed


@pytest.mark.parametrize("leaves", [False, True])
async def test_one_that_sends_far_more_waits_and_is_not_rolled_back(core, leaves):
    await core.connect().send(ORDERS, "small")
    core.store.fill_disk()
    stage, answer = await relay(core, LARGE)
    assert not answer.given

    if leaves:
        await stage.die()
    core.store.mend()
    await core.advance(1_000)

    left = await core.texts(ORDERS), await core.texts(queue("out"))
    assert left == ((["small"], []) if leaves else ([], [LARGE]))
