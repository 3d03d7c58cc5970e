"""Who gets a queue's messages: prefetch, exclusive consumers, groups, browsers and wildcards."""

import pytest

from mantou.core.model.address import Address, Kind, queue, topic
from mantou.core.model.errors import InvalidDestination
from mantou.core.model.settings import Policy
from tests.core.harness import numbered, turns

NEWS = topic("news")
ORDERS = queue("orders")


async def test_consumers_take_turns_within_their_prefetch(core):
    first = await core.connect().subscribe(ORDERS, prefetch=2)
    second = await core.connect().subscribe(ORDERS, prefetch=3)
    await core.connect().send(ORDERS, *"abcdef")

    assert (first.texts(), second.texts()) == (["a", "c"], ["b", "d", "e"])


async def test_a_stream_of_acks_refills_a_large_window_at_half_or_in_a_moment(core):
    await core.connect().send(ORDERS, *numbered(100))
    receiver = await core.connect().subscribe(ORDERS, prefetch=40)
    tags = [delivery.tag for delivery in receiver.take()]

    receiver.consumer.acknowledge_in_stream(tags[:19])
    assert receiver.take() == []
    receiver.consumer.acknowledge_in_stream(tags[19:20])
    assert len(receiver.take()) == 20
    receiver.consumer.acknowledge_in_stream(tags[20:21])
    await core.advance(2)
    assert len(receiver.take()) == 1


async def test_only_what_the_program_saw_counts_as_redelivered(core):
    await core.connect().send(ORDERS, *"abc")
    receiver = await core.connect().subscribe(ORDERS)
    await receiver.close(last_delivered=receiver.take()[1].tag)

    again = await core.drain(ORDERS)
    assert [(d.text, d.redeliveries) for d in again] == [("a", 1), ("b", 1), ("c", 0)]


async def test_restarts_alone_never_raise_a_delivery_count_past_one(core):
    await core.connect().send(ORDERS, "a")
    for crash in (True, False, True):
        await core.connect().subscribe(ORDERS)
        await core.restart(crash=crash)

    assert [d.redeliveries for d in await core.drain(ORDERS)] == [1]


async def test_prefetch_zero_delivers_only_on_a_pull_and_a_pull_times_out(core):
    await core.connect().send(ORDERS, "a")
    receiver = await core.connect().subscribe(ORDERS, prefetch=0)
    assert receiver.texts() == []
    receiver.consumer.grant(1)
    receiver.consumer.drain()
    await core.advance(10)
    assert (receiver.texts(), receiver.ends) == (["a"], 0)

    receiver.consumer.grant(1)
    receiver.consumer.drain(500)
    await core.advance(499)
    assert receiver.ends == 0
    await core.advance(1)
    assert receiver.ends == 1
    await core.connect().send(ORDERS, "b")
    assert receiver.texts() == []


@pytest.mark.parametrize(("address", "name"), [(ORDERS, None), (NEWS, "s"), (NEWS, None)])
async def test_credit_can_be_granted_withdrawn_and_drained(core, address, name):
    receiver = await core.connect("me").subscribe(address, name=name, prefetch=0)
    consumer, producer = receiver.consumer, core.connect()
    consumer.grant(2)
    await producer.send(address, "a", "b", "c")
    assert receiver.texts() == ["a", "b"]

    consumer.grant(3)
    await core.settle()
    consumer.withdraw()
    await producer.send(address, "d", "e")
    assert (receiver.texts(), receiver.ends) == (["c"], 0)

    consumer.grant(5)
    consumer.drain()
    await core.advance(10)
    await producer.send(address, "f")
    assert (receiver.texts(), receiver.ends) == (["d", "e"], 1)


async def test_an_exclusive_consumer_gets_everything_until_the_next_takes_over(core):
    bystander = await core.connect().subscribe(ORDERS)
    first = await core.connect().subscribe(ORDERS, exclusive=True, prefetch=2)
    second = await core.connect().subscribe(ORDERS, exclusive=True)
    await core.connect().send(ORDERS, *"abc")
    assert (first.texts(), second.texts()) == (["a", "b"], [])

    await first.close()
    assert (second.texts(), bystander.texts()) == (["a", "b", "c"], [])


async def test_a_consumer_of_lower_priority_gets_only_the_overflow(core):
    low = await core.connect().subscribe(ORDERS)
    high = await core.connect().subscribe(ORDERS, priority=5, prefetch=2)
    await core.connect().send(ORDERS, *"abc")

    assert (high.texts(), low.texts()) == (["a", "b"], ["c"])


async def send_groups(core, groups):
    producer = core.connect()
    for index, group in enumerate(groups):
        await producer.send(ORDERS, f"{group}{index}", group_id=group)


async def test_a_group_stays_with_its_consumer_and_moves_whole_when_that_goes(core):
    first = await core.connect().subscribe(ORDERS)
    second = await core.connect().subscribe(ORDERS)
    await send_groups(core, "abbaa")
    assert (first.texts(), second.texts()) == (["a0", "a3", "a4"], ["b1", "b2"])

    await first.close()
    moved = [(d.text, d.content.first_in_group) for d in second.take()]
    assert moved == [("a0", True), ("a3", False), ("a4", False)]


async def test_a_busy_group_owner_does_not_hold_up_other_groups(core):
    busy = await core.connect().subscribe(ORDERS, prefetch=1)
    free = await core.connect().subscribe(ORDERS)
    await send_groups(core, "aaab")

    assert free.texts() == ["b3"]
    assert [d.text for d in await busy.drain()] == ["a0", "a1", "a2"]


async def test_a_negative_group_sequence_frees_the_group(core):
    first = await core.connect().subscribe(ORDERS)
    second = await core.connect().subscribe(ORDERS)
    producer = core.connect()
    await producer.send(ORDERS, "first", group_id="a")
    await producer.send(ORDERS, "last", group_id="a", group_sequence=-1)
    await producer.send(ORDERS, "anew", group_id="a")

    assert (first.texts(), second.texts()) == (["first", "last"], ["anew"])


async def test_a_selector_finds_its_message_however_deep_it_lies(core):
    producer = core.connect()
    await producer.send(ORDERS, *numbered(3_000))
    await producer.send(ORDERS, "deep", properties={"wanted": True})

    assert await core.texts(ORDERS, selector="wanted") == ["deep"]
    assert core.broker.destinations.get(ORDERS).count == 3_000


async def test_a_browser_sees_the_whole_queue_and_takes_nothing(core):
    await core.connect().send(ORDERS, *numbered(1_200))
    browser = await core.connect().subscribe(ORDERS, browser=True, prefetch=100)

    assert [d.text for d in await browser.drain()] == numbered(1_200)
    assert browser.ends == 1
    assert await core.texts(ORDERS) == numbered(1_200)


async def test_a_paused_queue_accepts_but_does_not_deliver_even_after_a_restart(core):
    await core.connect().send(ORDERS, "a")
    core.broker.destinations.get(ORDERS).set_paused(True)
    await core.restart()
    receiver = await core.connect().subscribe(ORDERS)
    await core.connect().send(ORDERS, "b")
    assert receiver.texts() == []

    core.broker.destinations.get(ORDERS).set_paused(False)
    await core.settle()
    assert receiver.texts() == ["a", "b"]


async def test_a_backlog_keeps_its_messages_when_priorities_are_switched_off(start):
    core = await start(default_policy=Policy(prioritized=True))
    await core.connect().send(ORDERS, "low", priority=1)
    await core.connect().send(ORDERS, "high", priority=8)
    await core.restart(default_policy=Policy())

    assert await core.texts(ORDERS) == ["high", "low"]


async def test_anyone_may_send_to_a_temporary_queue_which_only_its_creator_reads(core):
    creator, other = core.connect(), core.connect()
    replies = Address(Kind.TEMP_QUEUE, f"{creator.client.connection_id}:1")
    creator.client.create_destination(replies)
    await other.send(replies, "answer")
    with pytest.raises(InvalidDestination, match="Only the connection that created"):
        await other.subscribe(replies)
    assert (await creator.subscribe(replies)).texts() == ["answer"]

    await creator.close()
    with pytest.raises(InvalidDestination, match="does not exist"):
        await other.send(replies, "late")
    assert core.broker.memory.used_bytes == 0


async def test_a_no_local_consumer_leaves_its_own_connections_messages_to_others(core):
    own, lookalike = core.connect(connection_id="ID:a"), core.connect(connection_id="ID:a:1")
    picky = await own.subscribe(ORDERS, no_local=True)
    await own.send(ORDERS, "own")
    await lookalike.send(ORDERS, "foreign")

    assert picky.texts() == ["foreign"]
    assert await core.texts(ORDERS) == ["own"]


async def test_a_consumer_that_was_full_keeps_its_turn(core):
    slow = await core.connect().subscribe(ORDERS, prefetch=1)
    quick = await core.connect().subscribe(ORDERS)
    await core.connect().send(ORDERS, "a", "b", "c")
    await slow.ack(*slow.take())
    await core.connect().send(ORDERS, "d")

    assert (slow.texts(), quick.texts()) == (["d"], ["b", "c"])


async def test_returned_messages_go_by_consumer_priority_whatever_the_selectors(core):
    leaving = await core.connect().subscribe(ORDERS)
    await core.connect().send(ORDERS, "a", "b", persistent=False)
    humble = await core.connect().subscribe(ORDERS)
    preferred = await core.connect().subscribe(ORDERS, selector="JMSPriority = 4", priority=9)
    await leaving.close()

    assert (preferred.texts(), humble.texts()) == (["a", "b"], [])


async def test_priority_picks_the_exclusive_consumer_also_where_it_orders_no_others(start):
    core = await start(default_policy=Policy(use_consumer_priority=False))
    first = await core.connect().subscribe(ORDERS, exclusive=True)
    higher = await core.connect().subscribe(ORDERS, exclusive=True, priority=5)
    await core.connect().send(ORDERS, "m")

    assert (first.texts(), higher.texts()) == ([], ["m"])


async def test_consumers_take_turns_at_what_an_exclusive_one_leaves(core):
    leaving = await core.connect().subscribe(ORDERS, selector="FALSE", exclusive=True)
    await core.connect().send(ORDERS, "a", "b", persistent=False)
    first = await core.connect().subscribe(ORDERS)
    second = await core.connect().subscribe(ORDERS, selector="JMSPriority = 4")
    await leaving.close()

    assert (first.texts(), second.texts()) == (["a"], ["b"])


async def test_a_returned_message_does_not_wait_for_a_newcomers_search_of_the_backlog(core):
    got, producer = [], core.connect()
    await producer.send(ORDERS, *numbered(2_000))
    await producer.send(ORDERS, "found", type="sought")
    await producer.send(ORDERS, "returned", type="work")
    leaving = await core.connect().subscribe(ORDERS, selector="JMSType = 'work'")
    await core.connect().subscribe(ORDERS, selector="JMSType = 'work'", on_delivery=got.append)

    core.store.slowness = 2
    core.connect().open(ORDERS, selector="JMSType = 'sought'", on_delivery=got.append)
    await turns(20)
    await leaving.close()

    assert [each.text for each in got] == ["returned", "found"]
