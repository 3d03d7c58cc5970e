"""Doubt marks a message as redelivered. Only what is known raises its count any further."""

from functools import partial

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.settings import Policy
from mantou.core.sessions.xa import Xid
from tests.core.harness import numbered

WORK = queue("work")


class Source:
    """A queue or a durable subscription, and a new worker for it at each call."""

    def __init__(self, core, address, name):
        self.core, self.address, self.name = core, address, name

    async def send(self, *texts, **headers):
        await self.core.connect().send(self.address, *texts, **headers)

    async def worker(self, **options):
        connection = self.core.connect("app" if self.name else None)
        return connection, await connection.subscribe(self.address, name=self.name, **options)

    async def counts(self):
        connection, receiver = await self.worker()
        await self.core.advance(1_000)
        counts = receiver.counts()
        await receiver.close(-1)
        await connection.close()
        return counts

    async def lose_workers(self, count):
        for _ in range(count):
            connection, _ = await self.worker()
            await connection.die()


@pytest.fixture(params=[(WORK, None), (topic("news"), "sync")], ids=["queue", "subscription"])
async def source(request, start):
    source = Source(await start(default_policy=Policy(prioritized=True)), *request.param)
    await source.counts()
    return source


async def test_a_consumer_for_each_message_counts_none_that_it_only_prefetched(source):
    await source.send("low 1", "low 2", priority=1)
    await source.send("high 1", "high 2", priority=9)
    seen = {}
    for _ in range(4):
        connection, receiver = await source.worker()
        first = receiver.take()[0]
        seen[first.text] = first.redeliveries
        await receiver.ack(first)
        await receiver.close(first.tag)
        await connection.close()

    assert list(seen.items()) == [("high 1", 0), ("high 2", 0), ("low 1", 0), ("low 2", 0)]


async def test_each_delivery_that_reached_the_program_is_counted(source):
    await source.send("a", "b", "c")
    for _ in range(3):
        connection, receiver = await source.worker()
        await receiver.close(receiver.take()[1].tag)
        await connection.close()

    assert await source.counts() == {"a": 3, "b": 3, "c": 0}


async def test_a_message_that_an_ack_passed_over_is_marked_and_no_more(source):
    await source.send("passed over", *numbered(4))
    for _ in range(3):
        connection, receiver = await source.worker()
        second = receiver.take()[1]
        await receiver.ack(second)
        await receiver.close(second.tag)
        await connection.close()

    assert await source.counts() == {"passed over": 1, "m3": 0}


async def test_closes_that_say_nothing_and_restarts_add_one_in_all(source):
    await source.send("alone")
    for crash in (False, True, False):
        connection, _ = await source.worker()
        await connection.close()
        await source.worker()
        await source.core.restart(crash=crash)

    assert await source.counts() == {"alone": 1}


async def test_the_last_tag_of_a_session_counts_only_for_the_consumer_that_had_it(core):
    connection = core.connect()
    await connection.send(queue("other"), "perhaps seen")
    await connection.send(WORK, "seen", "prefetched")
    await connection.send(queue("other"), "later")
    for _ in range(3):
        receivers = [await connection.subscribe(each) for each in (WORK, queue("other"))]
        consumers = [receiver.consumer for receiver in receivers]
        connection.client.close_consumers(consumers, receivers[0].take()[0].tag)

    receiver = await connection.subscribe(queue("work,other"))
    assert receiver.counts() == {"perhaps seen": 1, "seen": 3, "prefetched": 0, "later": 0}


@pytest.mark.parametrize(("lifetime_ms", "count"), [(0, 7), (30_000, 3)])
async def test_only_the_message_that_kills_its_worker_gains_a_count(source, lifetime_ms, count):
    await source.send("before", "poison", *numbered(20))
    for _ in range(8):
        connection, receiver = await source.worker()
        taken = receiver.take()
        if len(taken) == 1 and taken[0].text == "before":  # The other acks die with the worker.
            await receiver.ack(*taken)
        await source.core.leap(lifetime_ms)
        await connection.die()

    await source.core.restart()
    assert await source.counts() == {"poison": count} | dict.fromkeys(numbered(20), 1)


async def test_redeployments_leave_what_was_prefetched_at_one(source):
    await source.send(*numbered(30))
    for _ in range(7):
        connection, receiver = await source.worker()
        await receiver.ack(receiver.take()[0])
        await connection.die()

    counts = await source.counts()
    assert counts == {"m7": 2} | dict.fromkeys(numbered(30)[8:], 1)


async def test_one_death_costs_the_next_worker_nothing(source):
    await source.send("a", "b", "c")
    await source.lose_workers(1)
    _, receiver = await source.worker()

    assert receiver.counts() == {"a": 1, "b": 1, "c": 1}


async def test_a_worker_that_acknowledges_in_batches_waits_a_second_for_its_batch(source):
    await source.send("a", "b", "c")
    await source.lose_workers(2)
    _, receiver = await source.worker()

    await source.core.advance(999)
    assert receiver.texts() == ["a"]
    await source.core.advance(1)
    assert receiver.texts() == ["b", "c"]


async def test_a_long_life_alone_does_not_make_the_next_worker_wait_long(source):
    await source.send("a", "b")
    for _ in range(2):
        connection, _ = await source.worker()
        await source.core.leap(600_000)
        await connection.die()

    assert await source.counts() == {"a": 1, "b": 1}


async def test_a_consumer_stops_making_way_for_a_suspect_that_another_has_taken(core):
    source = Source(core, WORK, None)
    await source.send("suspect")
    await source.lose_workers(1)
    dying, _ = await source.worker(prefetch=1)
    _, batcher = await source.worker()
    await source.send("acknowledged", "open")
    await batcher.ack(batcher.take()[0])
    await dying.die()
    assert await core.texts(WORK) == ["suspect"]

    await source.send("next")
    await core.advance(100)
    assert batcher.texts() == ["next"]


@pytest.mark.parametrize("crashes", [1, 2])
async def test_a_prepared_ack_that_is_rolled_back_counts_once_across_crashes(source, crashes):
    core, xid = source.core, Xid(1, b"global", b"")
    await source.send("a")
    connection, receiver = await source.worker()
    core.broker.branches.begin(connection.client, xid)
    await receiver.ack(*receiver.take(), transaction=core.broker.branches.get(xid))
    await core.ask(partial(core.broker.branches.prepare, connection.client, xid))
    await connection.close()
    for _ in range(crashes - 1):
        await core.restart(crash=True)
    await core.ask(partial(core.broker.branches.rollback, core.connect().client, xid))
    await core.restart(crash=True)

    assert await source.counts() == {"a": 1}


async def test_the_whole_prefetch_is_back_once_the_suspects_are_cleared(source):
    await source.send("a", "b")
    await source.lose_workers(2)
    await source.send("c", "d")
    _, receiver = await source.worker()
    for _ in "ab":
        [suspect] = receiver.take()
        await receiver.ack(suspect)

    assert receiver.texts() == ["c", "d"]


async def test_consumers_that_die_together_do_not_all_blame_their_own_message(core):
    await core.connect().send(WORK, "poison", "a", "b")
    for _ in range(6):
        connection = core.connect()
        for _ in range(3):
            await connection.subscribe(WORK, prefetch=1)
        await connection.die()

    await core.restart()
    assert await Source(core, WORK, None).counts() == {"poison": 5, "a": 1, "b": 1}


async def test_a_busy_consumer_finishes_what_it_has_before_it_gets_a_suspect(core):
    source = Source(core, WORK, None)
    await source.send("a", "b")
    await source.lose_workers(1)
    dying, _ = await source.worker(prefetch=2)
    _, busy = await source.worker()
    await source.send("own")
    [own] = busy.take()

    await dying.die()
    assert busy.take() == []
    await busy.ack(own)
    assert busy.texts() == ["a"]


async def test_an_ack_after_the_close_takes_what_nobody_else_has_got(source):
    await source.send("a", "b")
    connection, receiver = await source.worker()
    tags = [delivery.tag for delivery in receiver.take()]
    receiver.consumer.close(reclaimable=True)
    heir = await connection.subscribe(source.address, name=source.name, prefetch=1)

    assert receiver.consumer.reclaim(tags) == tags[1:]
    receiver.consumer.acknowledge(tags[1:])
    assert [delivery.text for delivery in await heir.drain()] == ["a"]
    await source.core.restart()
    assert await source.counts() == {}


IMAGES, MAILS = queue("images"), queue("mails")


async def live(core, order, *, kills_after_ms, mail_ms, mail_prefetch):
    """One start of a worker with two handlers. Returns the mails that it sent, and if it died."""
    connection, began_ms, sent = core.connect(), {}, []
    prefetch = {IMAGES: 1, MAILS: mail_prefetch}
    receivers = {each: await connection.subscribe(each, prefetch=prefetch[each]) for each in order}
    for now_ms in range(0, 60_000, 100):
        for address, receiver in receivers.items():
            for delivery in receiver.take():
                if delivery.redeliveries > 6:
                    await receiver.reject(delivery)
                else:
                    began_ms[address, delivery.tag, delivery.text] = now_ms
                    if address == MAILS and len(began_ms) < mail_prefetch:  # A handler is free.
                        receiver.consumer.mark_seen(delivery.tag)
        for (address, tag, text), since_ms in list(began_ms.items()):
            if address == IMAGES and now_ms - since_ms >= kills_after_ms:
                await connection.die()
                return sent, True
            if address == MAILS and now_ms - since_ms >= mail_ms:
                del began_ms[address, tag, text]
                receivers[MAILS].consumer.acknowledge([tag])
                sent.append(text)
        await core.advance(100)
        if not any(core.broker.destinations.get(each).count for each in order):
            break
    await connection.close()
    return sent, False


@pytest.mark.parametrize("order", [(IMAGES, MAILS), (MAILS, IMAGES)], ids=["first", "second"])
@pytest.mark.parametrize(
    ("killers", "kills_after_ms", "mails", "mail_ms", "mail_prefetch"),
    [
        (1, 100, 3, 500, 1),
        (1, 100, 20, 500, 8),
        (1, 100, 3, 10_000, 1),
        (1, 3_000, 3, 10_000, 1),
        (1, 500, 150, 100, 1),
        (9, 100, 2, 5_000, 1),
    ],
)
async def test_a_killer_takes_no_message_of_another_queue_along(
    core, order, killers, kills_after_ms, mails, mail_ms, mail_prefetch
):
    await core.connect().send(IMAGES, *["killer"] * killers)
    await core.connect().send(MAILS, *numbered(mails))
    pace = {"kills_after_ms": kills_after_ms, "mail_ms": mail_ms, "mail_prefetch": mail_prefetch}
    sent = []
    for _ in range(20 * killers):
        more, has_died = await live(core, order, **pace)
        sent += more
        if not has_died:
            break

    assert await core.texts(queue("ActiveMQ.DLQ")) == ["killer"] * killers
    assert sorted(sent) == sorted(numbered(mails))


async def test_the_handler_of_a_suspect_can_read_another_queue_at_once(source):
    await source.send("suspect")
    await source.lose_workers(3)
    connection, receiver = await source.worker()
    replies = await connection.subscribe(queue("replies"))
    await connection.send(queue("replies"), "reply")

    assert (receiver.texts(), replies.texts()) == (["suspect"], ["reply"])


@pytest.mark.parametrize(("is_answered", "wait_ms"), [(True, 100), (False, 1_000)])
async def test_suspects_of_many_queues_wait_once_and_briefly(core, is_answered, wait_ms):
    queues = [queue(name) for name in numbered(5)]
    for each in queues:
        await core.connect().send(each, each.name)
    for _ in range(2):
        connection = core.connect()
        for each in queues:
            await connection.subscribe(each)
        await connection.die()
    connection = core.connect()
    first, *others = [await connection.subscribe(each) for each in queues]
    if is_answered:
        await first.ack(*first.take())

    await core.advance(wait_ms - 1)
    assert not any(each.deliveries for each in others)
    await core.advance(1)
    assert [each.counts() for each in others] == [{each.name: 1} for each in queues[1:]]
