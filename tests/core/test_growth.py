"""Work that must not grow with what else the broker holds. It is counted here, and never timed."""

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.errors import StoreError
from mantou.core.model.sizes import Sizes
from mantou.core.persistence.storage import PositionRecord
from mantou.core.persistence.unfinished import PART
from mantou.core.selector import Selector
from tests.core.harness import numbered, turns

WORK, NEWS = queue("work"), topic("news")
HOLDERS = pytest.mark.parametrize(("address", "name"), [(WORK, None), (NEWS, "s")])


def note_position_bytes(core):
    written = []

    def note(batch):
        records = [each for each in batch.records.values() if isinstance(each, PositionRecord)]
        written.append(sum(len(each.unfinished) for each in records))

    core.store.refuses = note
    return written


async def positions(core):
    return [each for each in await core.store.load() if isinstance(each, PositionRecord)]


async def with_all_returned(core, address, name, count):
    """A consumer that holds this many messages, each for the second time."""
    connection = core.connect("me")
    first = await connection.subscribe(address, name=name, prefetch=count)
    await connection.send(address, *numbered(count))
    await first.close(first.take()[-1].tag)
    return connection, await connection.subscribe(address, name=name, prefetch=count)


@HOLDERS
async def test_an_ack_writes_little_however_many_messages_are_unfinished(core, address, name):
    connection, receiver = await with_all_returned(core, address, name, 2_000)
    await connection.flush()
    deliveries, written = receiver.take(), note_position_bytes(core)

    for delivery in deliveries[::-100]:
        await receiver.ack(delivery)
        await connection.flush()

    assert 0 < max(written) < 3_000
    await core.restart(crash=True)
    left = await core.drain(address, "me", name=name)
    assert [(each.text, each.redeliveries) for each in left] == [
        (f"m{n}", 1) for n in range(2_000) if n % 100 != 99
    ]
    assert [each.unfinished for each in await positions(core)] == [b""]


@HOLDERS
async def test_acks_of_a_batch_that_failed_are_stored_with_a_later_one(core, address, name):
    _, receiver = await with_all_returned(core, address, name, 200)
    deliveries = receiver.take()
    core.store.break_down()
    await receiver.ack(*deliveries[40:150])
    await core.advance(100)
    core.store.mend()
    await core.advance(1_000)

    await core.restart(crash=True)

    assert await core.texts(address, "me", name=name) == numbered(40) + numbered(200)[150:]


async def test_a_deleted_subscription_leaves_no_part_of_its_position(core):
    connection, receiver = await with_all_returned(core, NEWS, "s", 200)
    await receiver.close()
    await connection.flush()
    assert len(await positions(core)) > 1

    await connection.unsubscribe("s")

    assert await positions(core) == []


async def test_a_missing_part_of_a_position_is_not_taken_for_acknowledgements(core):
    connection, _ = await with_all_returned(core, NEWS, "s", 200)
    await connection.flush()
    part = next(each for each in await positions(core) if each.seq == PART)
    await core.broker.publisher.commit(
        [], writes=[lambda batch: batch.records.update({(PositionRecord, part.id): None})]
    )

    with pytest.raises(StoreError, match=r"a part of position \d+ is missing"):
        await core.restart(crash=True)


@pytest.fixture
def evaluations(monkeypatch):
    made, matches = [], Selector.matches
    monkeypatch.setattr(Selector, "matches", lambda *given: made.append(1) or matches(*given))
    return made


async def subscribe_each(core, address, name, count):
    connection = core.connect("me")
    opened = [
        connection.open(address, name=name and f"s{n}", selector=f"JMSType = '{n}'", prefetch=100)
        for n in range(count)
    ]
    await core.settle()
    return connection, [receiver for receiver, _ in opened]


async def send_to_each(core, address, count, rounds):
    producer = core.connect()
    for number in range(count * rounds):
        producer.post(address, str(number), type=str(number % count))
    await core.settle()


@HOLDERS
async def test_many_selectors_share_one_scan_of_a_backlog(core, evaluations, address, name):
    connection, _ = await subscribe_each(core, address, name, 200)
    await connection.close()
    await send_to_each(core, address, 200, 10)
    core.store.rows_read = 0

    _, receivers = await subscribe_each(core, address, name, 200)

    assert [each.texts() for each in receivers] == [
        [str(number) for number in range(n, 2_000, 200)] for n in range(200)
    ]
    assert core.store.rows_read < 3 * 2_000
    assert len(evaluations) < 5 * 2_000


async def test_a_returned_message_is_read_again_only_for_those_who_may_want_it(core):
    _, receivers = await subscribe_each(core, WORK, None, 200)
    await send_to_each(core, WORK, 200, 1)
    newcomer = await core.connect().subscribe(WORK, selector="JMSType IN ('7', 'other')")
    cursors = [each.consumer.memberships for each in receivers[8:]]
    cursors = [c for each in cursors for m in each.values() for c in m.pool.reader.cursors.values()]

    receivers[7].consumer.close()
    while not newcomer.deliveries:
        assert all(cursor.live for cursor in cursors)
        await turns(1)

    assert newcomer.texts() == ["7"]


async def test_a_firing_looks_at_no_schedule_that_still_waits(core):
    producer, later = core.connect(), {"AMQ_SCHEDULED_DELAY": 100_000}
    await producer.send(WORK, *numbered(100), persistent=False, properties=later)
    await producer.send(WORK, "first", persistent=False, properties={"AMQ_SCHEDULED_DELAY": 1})
    await core.advance(1)
    [log] = core.broker.scheduler.queue.logs.values()
    for job in log.cache.values():
        job.due_ms = 1  # Whoever looked at it again would fire it.

    await producer.send(WORK, "second", persistent=False, properties={"AMQ_SCHEDULED_DELAY": 1})
    await core.advance(1)

    assert await core.texts(WORK) == ["first", "second"]
    await core.advance(100_000)
    assert await core.texts(WORK) == numbered(100)


async def test_a_wildcard_catches_up_on_many_topics_with_few_reads_and_commits(core):
    await core.drain(topic("device.>"), "me", name="s")
    producer = core.connect()
    for number, text in enumerate(numbered(3_000)):
        producer.post(topic(f"device.{number % 1_000}"), text)
    await core.settle()
    core.store.reads = core.store.batches = 0

    assert await core.texts(topic("device.>"), "me", name="s") == numbered(3_000)
    assert core.store.reads < 20
    assert core.store.batches < 20


async def test_the_backlogs_of_offline_selectors_are_counted_by_an_index(core, evaluations):
    connection, _ = await subscribe_each(core, NEWS, "s", 100)
    await connection.close()
    await send_to_each(core, NEWS, 100, 5)

    await core.advance(5_000)

    assert [each.pending()[0] for each in core.broker.subscriptions] == [5] * 100
    assert len(evaluations) < 3 * 500


@pytest.mark.parametrize("when", range(1, 8))
async def test_a_queue_that_is_deleted_while_a_batch_is_numbered_leaves_no_rows(start, when):
    core = await start(sizes=Sizes(turn_bytes=1), advisories=False)
    producer = core.connect()
    await producer.send(queue("q"), "first")
    for text in numbered(10):
        producer.post(queue("q"), text)
    await turns(when)
    core.connect().client.delete_destination(queue("q"))
    await core.advance(10_000)
    before = core.store.stored_rows()
    await core.restart(crash=True)
    await core.advance(10_000)
    assert (before, core.store.stored_rows()) == (0, 0)
