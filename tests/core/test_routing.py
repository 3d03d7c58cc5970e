"""Where a send goes: composites, virtual topics, retained messages and advisories."""

import pytest

from mantou.core.model.access import OpenAccess, User
from mantou.core.model.address import queue, topic
from mantou.core.model.errors import AccessDenied
from mantou.core.model.settings import CompositeDestination, Forward, Limits, Policy, VirtualTopic

NEWS = topic("news")


async def test_a_composite_send_reaches_each_member_once(core):
    subscriber = await core.connect().subscribe(NEWS)
    await core.connect().send(queue("a,b,a,topic://news"), "x")
    await core.restart(crash=True)

    assert (await core.texts(queue("a")), await core.texts(queue("b"))) == (["x"], ["x"])
    assert subscriber.texts() == ["x"]


async def test_a_configured_composite_forwards_by_selector(start):
    forwards = Forward(queue("all")), Forward(queue("large"), "size > 10")
    core = await start(composites=(CompositeDestination(address=queue("in"), forward_to=forwards),))
    for size in (5, 50):
        await core.connect().send(queue("in"), str(size), properties={"size": size})

    assert await core.texts(queue("all")) == ["5", "50"]
    assert await core.texts(queue("large")) == ["50"]
    assert await core.texts(queue("in")) == []


async def test_a_virtual_topic_fills_the_queues_of_absent_consumers_after_a_crash(core):
    for name in "AB":
        await core.drain(queue(f"Consumer.{name}.VirtualTopic.X"))
    await core.restart(crash=True)
    await core.connect().send(topic("VirtualTopic.X"), "x")

    for name in "AB":
        assert await core.texts(queue(f"Consumer.{name}.VirtualTopic.X")) == ["x"]


async def test_a_wildcard_consumer_of_virtual_topics_gets_topics_made_later(core):
    producer = core.connect()
    await producer.send(topic("VirtualTopic.X"), "before")
    receiver = await core.connect().subscribe(queue("Consumer.A.VirtualTopic.>"))
    await producer.send(topic("VirtualTopic.X"), "x")
    await producer.send(topic("VirtualTopic.Y"), "y")

    assert receiver.texts() == ["x", "y"]


async def test_no_local_skips_only_the_connections_own_messages(core):
    connection = core.connect("me")
    plain = await connection.subscribe(NEWS, no_local=True)
    durable = await connection.subscribe(NEWS, name="s", no_local=True)
    await connection.send(NEWS, "mine")
    await core.connect().send(NEWS, "theirs")

    assert plain.texts() == durable.texts() == ["theirs"]


async def test_a_retained_message_outlives_a_crash_and_goes_to_retroactive_consumers_only(core):
    retain = {"ActiveMQ.Retain": True}
    await core.connect().send(NEWS, "old", "latest", properties=retain)
    await core.restart(crash=True)

    assert await core.texts(NEWS) == []
    assert await core.texts(NEWS, retroactive=True) == ["latest"]
    assert await core.texts(NEWS, "me", name="s", retroactive=True) == ["latest"]
    await core.connect().send(NEWS, "", properties=retain)
    await core.restart(crash=True)
    assert await core.texts(NEWS, retroactive=True) == []


async def test_a_new_advisory_listener_hears_what_exists_and_then_what_changes(core):
    await core.connect().send(queue("old"), "x")
    listener = await core.connect().subscribe(topic("ActiveMQ.Advisory.Queue"))
    await core.connect().send(queue("new"), "x")
    core.connect().client.delete_destination(queue("old"))

    assert [d.content.type for d in listener.take()] == ["Advisory"] * 3


async def test_consumer_advisories_count_the_consumers(core):
    listener = await core.connect().subscribe(topic("ActiveMQ.Advisory.Consumer.Queue.>"))
    first = await core.connect().subscribe(queue("q"))
    await core.connect().subscribe(queue("q"))
    await first.close()

    assert [d.content.properties["consumerCount"] for d in listener.take()] == [1, 2, 1]


async def test_advisories_that_nobody_hears_make_no_topic_and_no_message(core):
    await core.connect().send(queue("q"), "x")
    await core.drain(queue("q"))

    assert [destination.address for destination in core.broker.destinations] == [queue("q")]
    assert core.broker.counters.enqueued == 1


async def test_a_retroactive_subscriber_gets_what_topics_retain_and_then_what_is_new(start):
    core = await start(default_policy=Policy(retention_ms=60_000))
    producer = core.connect()
    for name, text in [("a", "1"), ("b", "2"), ("a", "unwanted"), ("a", "3")]:
        await producer.send(topic(f"news.{name}"), text, type=text)
    await producer.send(topic("news.a"), "stale", type="stale", ttl_ms=10)
    await producer.send(topic("news.a"), "kept", type="", properties={"ActiveMQ.Retain": True})
    await core.advance(10)
    core.store.slowness = 2
    receiver, _ = core.connect().open(
        topic("news.*"), retroactive=True, prefetch=2, selector="JMSType <> 'unwanted'"
    )
    await producer.send(topic("news.b"), "new", type="", persistent=False)

    assert [d.text for d in await receiver.drain()] == ["1", "2", "3", "kept", "new"]
    assert await core.texts(topic("news.*")) == []
    assert core.broker.memory.used_bytes == 0


async def test_a_past_that_is_too_large_for_a_plain_subscriber_is_cut_at_its_old_end(start):
    limits = Limits(max_slow_subscriber_bytes=50_000)
    core = await start(default_policy=Policy(retention_ms=60_000), limits=limits)
    await core.connect().send(NEWS, *(letter * 10_000 for letter in "abcdef"))

    assert [text[0] for text in await core.texts(NEWS, retroactive=True)] == ["e", "f"]


def forward(name, *targets, **options):
    forwards = tuple(each if isinstance(each, Forward) else Forward(each) for each in targets)
    return CompositeDestination(address=name, forward_to=forwards, **options)


@pytest.mark.parametrize("name", ["orders.>", "other,orders.*"])
async def test_a_composite_may_be_named_by_a_wildcard_or_a_list(start, name):
    core = await start(composites=(forward(queue(name), queue("orders.all"), forward_only=False),))
    await core.connect().send(queue("orders.eu"), "a")

    assert await core.texts(queue("orders.all")) == await core.texts(queue("orders.eu")) == ["a"]


async def test_a_virtual_topic_may_be_named_by_a_list_and_be_a_composite_too(start):
    core = await start(
        virtual_topics=(VirtualTopic(name="a.>,b.>"),),
        composites=(forward(topic("b.x"), queue("audit")),),
    )
    await core.drain(queue("Consumer.one.b.x"))
    listener = await core.connect().subscribe(topic("b.x"))
    await core.connect().send(topic("b.x"), "m")

    assert await core.texts(queue("Consumer.one.b.x")) == await core.texts(queue("audit")) == ["m"]
    assert listener.texts() == ["m"]


async def test_a_forward_to_a_wildcard_waits_for_any_consumer_of_a_matching_name(start):
    core = await start(composites=(forward(queue("in"), queue("out.*"), topic("news.>")),))
    await core.drain(topic("news.eu"), "early", name="s")
    await core.connect().send(queue("in"), "m")
    await core.restart(crash=True)

    assert await core.texts(queue("out")) == []
    assert await core.texts(queue("out.a")) == ["m"]
    assert await core.texts(queue("out.b")) == []
    assert await core.texts(topic("news.eu"), "early", name="s") == ["m"]


@pytest.mark.parametrize("forward_only", [True, False])
async def test_send_when_not_matched_keeps_only_the_unmatched(start, forward_only):
    options = {"forward_only": forward_only, "send_when_not_matched": True}
    core = await start(composites=(forward(queue("in"), Forward(queue("out"), "big"), **options),))
    for big in (True, False):
        await core.connect().send(queue("in"), str(big), properties={"big": big})

    assert (await core.texts(queue("out")), await core.texts(queue("in"))) == (["True"], ["False"])


async def test_a_routed_copy_names_where_it_was_sent_this_time(start):
    core = await start(composites=(forward(queue("second"), queue("out")),))
    await core.connect().send(queue("second"), "sent on", original_destination=queue("first"))

    [delivery] = await core.drain(queue("out"))
    assert delivery.content.original_destination == queue("second")


async def test_a_wildcard_consumer_of_virtual_topics_misses_nothing_while_it_is_away(core):
    mine = queue("Consumer.a.VirtualTopic.>")
    await core.drain(mine)
    await core.drain(queue("Consumer.a.VirtualTopic.known"))
    await core.drain(queue("Consumer.>"))
    await core.restart(crash=True)
    for name in ("new", "known"):
        await core.connect().send(topic(f"VirtualTopic.{name}"), name)

    assert sorted(await core.texts(mine)) == ["known", "new"]
    assert list(core.broker.destinations.wildcards) == [mine]
    core.connect().client.delete_destination(mine)
    await core.connect().send(topic("VirtualTopic.new"), "for nobody")
    assert await core.texts(mine) == []


RETAIN = {"ActiveMQ.Retain": True}


async def test_a_retroactive_consumer_of_a_virtual_topic_gets_the_retained_message(core):
    await core.connect().send(topic("VirtualTopic.state"), "on", properties=RETAIN)

    assert await core.texts(queue("Consumer.a.VirtualTopic.state")) == []
    assert await core.texts(queue("Consumer.b.VirtualTopic.state"), retroactive=True) == ["on"]


async def test_a_value_that_is_retained_and_cleared_in_one_commit_stays_cleared(core):
    await core.connect().send(NEWS, "on", "", properties=RETAIN)
    await core.restart()

    assert await core.texts(NEWS, retroactive=True) == []


async def test_a_scheduled_message_is_retained_like_any_other(core):
    await core.connect().send(NEWS, "later", properties=RETAIN | {"AMQ_SCHEDULED_DELAY": 10})
    await core.advance(10)
    await core.restart(crash=True)

    assert await core.texts(NEWS, retroactive=True) == ["later"]


@pytest.mark.parametrize("user", [None, User("ann")])
async def test_a_sender_cannot_choose_its_user_id(start, user):
    core = await start(populate_user_id=True)
    forged = {"user_id": "root", "properties": {"JMSXUserID": "root"}}
    await core.connect(user=user, claimed_name="ann").send(queue("q"), "named", **forged)
    await core.connect().send(queue("q"), "nameless", **forged)

    found = [(d.content.user_id, d.content.properties) for d in await core.drain(queue("q"))]
    assert found == [("ann", {}), (None, {})]


async def test_a_route_whose_selector_runs_out_of_steps_forwards(start):
    costly = Forward(queue("out"), " AND ".join(["p LIKE '%x%'"] * 150))
    core = await start(composites=(forward(queue("in"), costly),))
    await core.connect().send(queue("in"), "m", properties={"p": "x" * 1_000_000})

    assert await core.texts(queue("out")) == ["m"]


async def test_a_copy_names_the_destination_that_last_forwarded_it(start):
    virtual, mine = topic("VirtualTopic.x"), queue("Consumer.a.VirtualTopic.x")
    core = await start(composites=(forward(queue("in"), Forward(virtual)),))
    readers = [await core.connect().subscribe(address) for address in (virtual, mine)]
    await core.connect().send(queue("in"), "m")

    assert [each.take()[0].content.original_destination for each in readers] == [
        queue("in"),
        virtual,
    ]


async def test_a_selector_aware_topic_keeps_nothing_for_a_consumer_that_sent_it(start):
    core = await start(virtual_topics=(VirtualTopic(selector_aware=True),))
    mine, connection = queue("Consumer.a.VirtualTopic.x"), core.connect()
    await connection.subscribe(mine, no_local=True)
    await connection.send(topic("VirtualTopic.x"), "own")

    assert await core.texts(mine) == []


async def test_subscribers_do_not_see_the_request_to_retain(core):
    subscriber = await core.connect().subscribe(NEWS)
    await core.connect().send(NEWS, "on", properties=RETAIN)
    await core.restart(crash=True)

    assert [each.content.properties for each in subscriber.take()] == [{}]
    assert await core.texts(NEWS, retroactive=True) == ["on"]


async def test_a_queue_of_a_topic_that_keeps_its_messages_gets_the_retained_one(start):
    core = await start(composites=(forward(NEWS, Forward(queue("copy")), forward_only=False),))
    await core.connect().send(NEWS, "on", properties=RETAIN)
    assert await core.texts(queue("copy")) == ["on"]

    assert await core.texts(queue("copy"), retroactive=True) == ["on"]


@pytest.mark.parametrize(
    ("address", "name"),
    [(queue("Consumer.a.VirtualTopic.x"), None), (topic("VirtualTopic.x"), "s")],
)
async def test_no_local_leaves_out_a_retained_message_of_its_own(core, address, name):
    connection = core.connect("app")
    await connection.send(topic("VirtualTopic.x"), "own", properties=RETAIN)
    consumer = await connection.subscribe(address, name=name, no_local=True, retroactive=True)

    assert consumer.take() == []


async def test_no_local_leaves_out_a_dead_letter_of_its_own(core):
    connection = core.connect()
    reader = await connection.subscribe(queue("ActiveMQ.DLQ"), no_local=True)
    await connection.send(queue("q"), "own", ttl_ms=1)
    await core.connect().send(queue("q"), "other's", ttl_ms=1)
    await core.advance(2_000)

    assert reader.texts() == ["other's"]


@pytest.mark.parametrize("name", ["VirtualTopic.*.inbox", "VirtualTopic.x.*", "VirtualTopic.>"])
async def test_a_consumers_wildcard_may_stand_for_a_virtual_topics_postfix(start, name):
    core = await start(virtual_topics=(VirtualTopic(postfix=".inbox"),))
    consumer = await core.connect().subscribe(queue(f"Consumer.a.{name}"))
    await core.connect().send(topic("VirtualTopic.x"), "m")

    assert consumer.texts() == ["m"]


async def test_a_topic_is_deleted_with_a_wildcards_backlog_only_by_its_owner(core):
    class NoAdministrators(OpenAccess):
        def is_administrator(self, user):
            return False

    core.access = NoAdministrators()
    await core.restart()
    owner = core.connect("crm", user=User("ann"))
    await owner.subscribe(topic("*"), name="sync")
    await owner.send(NEWS, "x")
    with pytest.raises(AccessDenied, match="not yours"):
        core.connect(user=User("bob")).client.delete_destination(NEWS)
    owner.client.delete_destination(NEWS)
    assert core.broker.destinations.get(NEWS) is None
