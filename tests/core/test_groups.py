import gc
import weakref

from mantou.core.model.address import queue
from mantou.core.model.settings import MB, Limits, Policy
from tests.core.harness import numbered

WORK = queue("work")
LARGE = "x" * 800_000  # three are more than is set aside for one consumer


async def send(core, group, *texts, sequence=0):
    await core.connect().send(WORK, *texts, group_id=group, group_sequence=sequence)


async def workers(core, count, **options):
    return [await core.connect().subscribe(WORK, **options) for _ in range(count)]


async def test_a_new_group_goes_to_the_consumer_with_the_fewest(core):
    [veteran] = await workers(core, 1)
    for group in "ab":
        await send(core, group, group)
    [newcomer] = await workers(core, 1)
    for group in "cde":
        await send(core, group, group)

    assert (veteran.texts(), newcomer.texts()) == (["a", "b", "e"], ["c", "d"])


async def test_a_closed_group_no_longer_counts_against_its_owner(core):
    first, second = await workers(core, 2)
    await send(core, "a", "a")
    await send(core, "b", "b")
    await send(core, "b", "last", sequence=-1)
    await send(core, "c", "c")

    assert (first.texts(), second.texts()) == (["a"], ["b", "last", "c"])


async def test_sequence_1_moves_a_group_only_once_its_owner_holds_none_of_it(core):
    [owner] = await workers(core, 1)
    await send(core, "other", "other")
    await send(core, "g", "first", sequence=1)
    [newcomer] = await workers(core, 1)

    await send(core, "g", "while held", sequence=1)
    assert [each.text for each in await owner.drain()] == ["other", "first", "while held"]
    await send(core, "g", "afresh", sequence=1)
    [delivery] = newcomer.take()
    assert (delivery.text, delivery.content.first_in_group) == ("afresh", True)


async def test_a_purge_reaches_what_waits_for_a_busy_owner(core):
    owner, _ = await workers(core, 2, prefetch=1)
    await send(core, "g", "a", "b", "c")
    core.broker.destinations.get(WORK).purge()
    await send(core, "g", "d")

    assert [delivery.text for delivery in await owner.drain()] == ["a", "d"]


async def test_a_pause_reaches_what_waits_for_a_busy_owner_who_then_keeps_it(core):
    owner, other = await workers(core, 2, prefetch=1)
    await send(core, "g", "a", "b")
    await send(core, "g", "last", sequence=-1)
    work = core.broker.destinations.get(WORK)

    work.set_paused(True)
    work.set_paused(False)
    assert other.take() == []
    work.set_paused(True)
    assert [delivery.text for delivery in await owner.drain()] == ["a"]
    work.set_paused(False)
    assert owner.texts() + other.texts() == ["b"]


async def test_a_message_of_no_group_goes_to_the_consumer_with_the_fewest_too(core):
    owner, other = await workers(core, 2)
    await send(core, "g", "grouped")
    await send(core, None, "a", "b")

    assert (owner.texts(), other.texts()) == (["grouped"], ["a", "b"])


async def test_a_group_stays_with_its_owner_whose_selector_refuses_some_of_it(core):
    [owner] = await workers(core, 1, selector="JMSXGroupSeq <> 3")
    await send(core, "g", "two", sequence=2)
    [other] = await workers(core, 1)
    await send(core, "g", "three", sequence=3)
    await send(core, "g", "four", sequence=4)
    assert ([each.text for each in await owner.drain()], other.take()) == (["two", "four"], [])

    await owner.close()
    assert other.texts() == ["three"]


async def test_a_group_is_given_out_afresh_only_once_its_last_message_is_delivered(core):
    owner, other = await workers(core, 2, prefetch=1)
    await send(core, "g", "first")
    await send(core, "g", "last", sequence=-1)
    await send(core, "g", "anew")
    assert other.take() == []

    await owner.ack(*owner.take())
    assert (owner.texts(), other.texts()) == (["last"], ["anew"])


async def test_a_busy_owner_gets_what_waits_for_it_by_priority(start):
    core = await start(default_policy=Policy(prioritized=True))
    owner, _ = await workers(core, 2, prefetch=1)
    for text, priority in (("first", 4), ("low", 1), ("high", 9)):
        await core.connect().send(WORK, text, group_id="g", priority=priority)

    assert [each.text for each in await owner.drain()] == ["first", "high", "low"]


async def test_what_waits_for_a_busy_owner_expires_on_time(core):
    await workers(core, 2, prefetch=1)
    await send(core, "g", "first")
    await core.connect().send(WORK, "stale", group_id="g", ttl_ms=10)
    await core.advance(2_000)

    assert await core.texts(queue("ActiveMQ.DLQ")) == ["stale"]


async def test_an_exclusive_consumer_is_told_where_a_group_begins(core):
    [consumer] = await workers(core, 1, exclusive=True)
    await send(core, "g", "a", "b")

    assert [each.content.first_in_group for each in consumer.take()] == [True, False]


async def test_what_waits_for_a_busy_owner_does_not_overtake_a_returned_message(core):
    [owner], [other] = await workers(core, 1, prefetch=1), await workers(core, 1)
    await send(core, "g", "first")
    await send(core, None, "returned")
    await send(core, "g", "waiting")
    await other.close()

    assert [each.text for each in await owner.drain()] == ["first", "returned", "waiting"]


async def test_an_exclusive_consumer_takes_a_group_once_its_owner_has_finished_what_it_has(core):
    [standby] = await workers(core, 1, exclusive=True, prefetch=2)
    await send(core, "idle", "done")
    await standby.drain()
    await send(core, "busy", "held")
    [primary] = await workers(core, 1, exclusive=True, priority=9)
    await send(core, "busy", "waits")
    await send(core, "idle", "at once")
    assert primary.texts() == ["at once"]

    assert [each.text for each in await standby.drain()] == ["held"]
    assert [(each.text, each.content.first_in_group) for each in primary.take()] == [
        ("waits", True)
    ]


async def test_no_amount_that_an_owners_selector_refuses_stops_the_queue(core):
    [owner] = await workers(core, 1, selector="JMSXGroupSeq <> 3")
    await send(core, "g", "two", sequence=2)
    [other] = await workers(core, 1, selector="JMSXGroupSeq = 0 OR JMSXGroupSeq = 3")
    await send(core, "g", *[LARGE] * 4, sequence=3)
    await send(core, "g", "four", sequence=4)
    await send(core, "h", "passes", sequence=0)
    assert (owner.texts(), other.texts()) == (["two", "four"], ["passes"])
    assert core.broker.memory.reserved_bytes == 0

    await send(core, "g", "last", sequence=-1)
    assert len(other.take()) == 4


async def test_sequence_1_that_the_owner_refuses_moves_the_group_once_that_has_finished(core):
    [packer] = await workers(core, 1, selector="JMSType = 'pack'")
    [shipper] = await workers(core, 1, selector="JMSType = 'ship'")
    for stage in ("pack", "ship"):
        await core.connect().send(WORK, stage, type=stage, group_id="g", group_sequence=1)
    assert shipper.take() == []

    await packer.drain()
    assert shipper.texts() == ["ship"]


async def test_a_group_that_is_forgotten_keeps_the_order_of_what_waited(start):
    core = await start(limits=Limits(max_message_groups=1))
    owner, other = await workers(core, 1, prefetch=1) + await workers(core, 1)
    await send(core, "g", "first", "second")
    await send(core, "h", "ousts it")
    await send(core, "g", "third")

    assert (owner.texts(), other.texts()) == (["first"], ["ousts it", "second", "third"])


async def test_an_owner_with_room_gets_an_urgent_message_however_much_waits_for_it(start):
    core = await start(default_policy=Policy(prioritized=True))
    owner, _ = await workers(core, 2, prefetch=4)
    await send(core, "g", *numbered(4), LARGE, LARGE, LARGE)
    await core.connect().send(WORK, "urgent", group_id="g", priority=9)
    await owner.ack(*owner.take())

    assert [text[:6] for text in owner.texts()] == ["urgent", *[LARGE[:6]] * 3]


async def test_busy_owners_leave_memory_for_transactions(start):
    core = await start(limits=Limits(max_memory_bytes=8 * MB))
    await workers(core, 5, prefetch=1)
    for _ in range(40):
        for group in "abcd":
            await send(core, group, "x" * 60_000)

    producer = core.connect()
    await producer.send(queue("other"), "fits", transaction=producer.client.begin("work"))
    assert core.broker.memory.reserved_bytes < 3 * MB


async def test_closing_a_group_again_and_again_reads_its_backlog_once(core):
    producer = core.connect()
    for text in numbered(300):
        producer.post(WORK, text, group_id="g", group_sequence=-(int(text[1:]) % 3 == 2))
    await core.settle()
    got = []
    pair = await workers(core, 2, prefetch=1, on_delivery=got.append)
    while len(got) < 300:
        for each in pair:
            await each.ack(*each.take())

    assert [each.text for each in got] == numbered(300)
    assert [each.content.first_in_group for each in got] == [True, False, False] * 100
    assert core.store.rows_read <= 600


async def test_a_message_that_expires_with_its_owner_disturbs_nothing_that_waits(core):
    await workers(core, 2, prefetch=1)
    await core.connect().send(WORK, "held", group_id="g", ttl_ms=10)
    await send(core, "g", *numbered(100))
    await core.advance(10_000)

    assert core.store.rows_read < 100


async def test_a_consumer_that_has_left_is_not_kept_alive_by_its_groups(core):
    [leaving], _ = await workers(core, 1), await workers(core, 1, selector="FALSE")
    await send(core, "g", "m")
    await leaving.drain()
    await leaving.close()
    remains = weakref.ref(leaving)
    del leaving
    gc.collect()

    assert remains() is None
