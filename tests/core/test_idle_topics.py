"""Beyond some number of topics, those that are idle are forgotten, and nothing else is."""

import gc
from functools import partial

import pytest

from mantou.core.destinations.idle_topics import IdleTopics
from mantou.core.destinations.topic import Topic
from mantou.core.model.access import OpenAccess, Right
from mantou.core.model.address import queue, topic
from mantou.core.model.errors import LimitExceeded
from mantou.core.model.settings import Limits, Policy
from mantou.core.model.sizes import Sizes
from mantou.core.persistence.storage import NoteRecord
from tests.core.harness import numbered, turns

ALL, ONE = topic("device.>"), topic("device.one")


@pytest.fixture
def start(start):
    return partial(start, sizes=Sizes(kept_topics=3), advisories=False)


def names(core):
    return [each.address.name for each in core.broker.destinations]


def topic_objects(core):
    return sum(type(e) is Topic and e.commits is core.broker.commits for e in gc.get_objects())


def live_topics(core):
    gc.collect()
    return topic_objects(core)


async def use_once(core, count):
    producer = core.connect()
    for text in numbered(count):
        await producer.send(topic(f"device.{text}"), text)
    await producer.close()


async def test_a_few_topics_keep_their_counters(core):
    await use_once(core, 3)
    await core.advance(60_000)
    assert [each.enqueued for each in core.broker.destinations] == [1, 1, 1]


async def test_topics_that_were_used_once_do_not_add_up(core):
    await use_once(core, 200)
    assert len(names(core)) <= 4
    assert core.broker.counters.enqueued == 200


async def test_a_topic_is_freed_without_a_collection(core):
    receiver = await core.connect("me").subscribe(ALL, name="s")
    gc.collect()
    gc.disable()
    try:
        await use_once(core, 100)
        await receiver.drain()
        await core.advance(10_000)
        left = topic_objects(core)
    finally:
        gc.enable()
    assert left < 10


async def test_a_wildcard_subscriber_misses_nothing_while_its_topics_come_and_go(core):
    listener = await core.connect().subscribe(ALL)
    await use_once(core, 50)
    await use_once(core, 50)
    assert len(names(core)) <= 4
    assert listener.texts() == 2 * numbered(50)


async def test_a_backlog_keeps_its_topics_and_they_leave_the_store_once_it_is_read(core):
    await core.drain(ALL, "me", name="s")
    await use_once(core, 50)
    await core.advance(10_000)
    await core.restart(crash=True)
    await core.advance(10_000)

    assert await core.texts(ALL, "me", name="s") == numbered(50)
    await core.advance(10_000)
    await core.restart(crash=True)
    assert (len(names(core)), core.store.stored_rows()) == (3, 0)
    assert len(await core.store.load()) < 15

    await use_once(core, 50)
    assert await core.texts(ALL, "me", name="s") == numbered(50)


async def test_a_composite_send_reaches_each_of_the_topics_that_it_makes(core):
    await core.drain(ALL, "me", name="s")
    await core.connect().send(topic(",".join(f"device.{n}" for n in range(20))), "a")
    assert await core.texts(ALL, "me", name="s") == ["a"] * 20


USES = {
    "consumer": lambda core: core.connect().subscribe(ONE),
    "durable subscription": lambda core: core.drain(ONE, "me", name="s"),
}


@pytest.mark.parametrize("use", USES)
async def test_a_topic_that_is_in_use_stays(core, use):
    await USES[use](core)
    await use_once(core, 50)
    await core.advance(10_000)
    assert ONE.name in names(core)


async def test_a_retained_message_outlasts_its_idle_topic(core):
    await core.connect().send(ONE, "a", properties={"ActiveMQ.Retain": True})
    await use_once(core, 50)
    await core.advance(10_000)

    assert ONE.name not in names(core)
    assert await core.texts(ALL, retroactive=True) == ["a"]


async def test_a_topic_with_a_retention_stays_while_it_holds_a_message(start):
    core = await start(policies=((ONE, Policy(retention_ms=60_000)),))
    await core.connect().send(ONE, "a")
    await use_once(core, 50)
    assert core.broker.destinations.get(ONE).count == 1


async def test_a_topic_that_was_created_by_name_stays_also_after_a_restart(core):
    connection = core.connect()
    connection.client.create_destination(ONE)
    await connection.flush()
    await core.restart(crash=True)

    await use_once(core, 50)

    assert ONE.name in names(core)


async def test_idle_topics_do_not_count_towards_the_limit(start):
    core = await start(sizes=Sizes(), limits=Limits(max_destinations=5))
    await use_once(core, 50)
    assert len(names(core)) == 5
    for name in "abcde":
        await core.connect().send(queue(name), "kept")

    with pytest.raises(LimitExceeded, match="max_destinations"):
        await core.connect().send(ONE, "a")
    assert names(core) == list("abcde")


@pytest.mark.parametrize("when", range(30))
async def test_deleting_one_topic_does_not_stall_a_subscriber_that_is_catching_up(core, when):
    await core.drain(ALL, "me", name="s")
    producer = core.connect()
    await producer.send(topic("device.a"), "a")
    await producer.send(topic("device.b"), "b")
    core.store.slowness = 1
    receiver, _ = core.connect("me").open(ALL, name="s")
    await turns(when)
    producer.client.delete_destination(topic("device.a"))
    await core.advance(60_000)
    assert "b" in receiver.texts()


async def test_a_forgotten_topic_is_freed_though_its_message_had_a_time_to_live(core):
    receiver = await core.connect("me").subscribe(ALL, name="s")
    producer = core.connect()
    for text in numbered(200):
        await producer.send(topic(f"device.{text}"), text, ttl_ms=86_400_000)
    await receiver.drain()
    await core.advance(20_000)
    assert len(core.broker.destinations) <= 4
    assert live_topics(core) < 10


async def test_a_forgotten_topic_is_freed_though_it_was_sent_to_twice(core):
    producer = core.connect()
    for text in numbered(200):
        await producer.send(topic(f"device.{text}"), text, text)
    await core.advance(20_000)
    assert len(core.broker.destinations) <= 4
    assert live_topics(core) < 10


async def test_refusals_at_the_limit_do_not_each_look_at_every_topic(start, monkeypatch):
    core = await start(sizes=Sizes(), limits=Limits(max_destinations=300))
    await core.drain(ALL, "me", name="s")
    await use_once(core, 300)
    looks, get = [], IdleTopics._next
    monkeypatch.setattr(IdleTopics, "_next", lambda idle: looks.append(1) or get(idle))

    answers = [core.connect().post(topic(f"device.new{n}"), "a") for n in range(10)]

    assert all(isinstance(each.error, LimitExceeded) for each in answers)
    assert 300 <= len(looks) < 600


async def test_a_topic_stays_for_a_client_that_could_not_make_it_again(core):
    class NoAdmin(OpenAccess):
        def allows(self, user, right, address):
            return right is not Right.ADMIN or address != ONE

    await core.connect().send(ONE, "made")
    core.broker.reconfigure(core.broker.settings, NoAdmin())
    await core.connect().send(ONE, "used")
    await use_once(core, 50)

    await core.connect().send(ONE, "still allowed")
    assert core.broker.destinations.get(ONE).enqueued == 3


async def test_a_stored_topic_with_no_note_stays_as_those_of_an_older_store_do(core):
    await core.drain(ALL, "me", name="s")
    await core.connect().send(ONE, "a")
    await core.drain(ALL, "me", name="s")
    key = NoteRecord, core.broker.destinations.get(ONE).id
    await core.broker.publisher.commit([], writes=[lambda batch: batch.records.update({key: None})])
    await core.restart()

    await use_once(core, 50)
    await core.drain(ALL, "me", name="s")
    await core.advance(10_000)

    assert ONE.name in names(core)


async def test_what_was_just_acknowledged_does_not_count_towards_the_limit(start):
    core = await start(sizes=Sizes(), limits=Limits(max_destinations=30))
    receiver, producer = await core.connect("me").subscribe(ALL, name="s"), core.connect()
    for text in numbered(200):
        await producer.send(topic(f"device.{text}"), text, persistent=False)
        assert [each.text for each in await receiver.drain()] == [text]
