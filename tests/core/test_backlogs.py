"""A durable subscription's backlog: what expires out of it, and how it is counted."""

import pytest

from mantou.core.destinations.subscription import Subscription
from mantou.core.model.address import queue, topic
from mantou.core.model.errors import InvalidDestination
from mantou.core.model.settings import DeadLetterPolicy, Policy
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.core.operations import seeking
from mantou.core.persistence.storage import SubscriptionRecord
from tests.core.harness import apply_to_all, numbered

NEWS, DLQ = topic("news"), queue("ActiveMQ.DLQ")


async def texts(core, client_id, **options):
    return await core.texts(NEWS, client_id, name="s", **options)


def pending(core, client_id):
    subscription = core.broker.subscriptions.get(SubscriptionKey(client_id, "s"))
    return subscription.pending()[0], subscription.is_counted


async def retry(core):
    letters = core.broker.destinations.get(DLQ)
    return await apply_to_all(core.broker, letters, core.broker.actions.retry())


@pytest.mark.parametrize("persistent", [True, False])
async def test_expired_messages_leave_a_backlog_from_behind_one_that_stays(core, persistent):
    await texts(core, "away")
    producer = core.connect()
    for text in ("first", "last"):
        await producer.send(NEWS, text, persistent=persistent)
        await producer.send(NEWS, *numbered(300), ttl_ms=500, persistent=persistent)
    await core.advance(2_100)

    assert (pending(core, "away"), core.broker.destinations.get(NEWS).count) == ((2, True), 2)
    assert len(await core.drain(DLQ)) == 600 * persistent
    if persistent:
        await core.restart(crash=True)
        await core.advance(1_100)
        assert (pending(core, "away"), core.store.stored_rows()) == ((2, True), 2)
    assert await texts(core, "away") == ["first", "last"]


async def test_one_letter_goes_back_to_exactly_those_who_missed_it(core):
    for name in ("away", "also away", "present"):
        await texts(core, name)
    await texts(core, "picky", selector="wanted")
    await core.connect().send(NEWS, "once", ttl_ms=500)
    assert await texts(core, "present") == ["once"]
    await core.advance(1_000)
    await texts(core, "newcomer")

    assert await retry(core) == (1, 0)
    got = [await texts(core, name) for name in ("away", "also away", "present", "newcomer")]
    assert got == [["once"], ["once"], [], []]
    assert await texts(core, "picky", selector="wanted") == []


async def test_a_letter_that_nobody_would_get_stays_where_it_is(core):
    await texts(core, "gone")
    await core.connect().send(NEWS, "once", ttl_ms=500)
    await core.advance(1_000)
    await core.connect("gone").unsubscribe("s")

    assert await retry(core) == (0, 1)
    assert await core.texts(DLQ) == ["once"]


@pytest.mark.parametrize("outcome", ["ack", "close", "crash"])
async def test_a_consumer_that_has_a_message_as_it_expires_misses_it_only_if_it_lets_go(
    core, outcome
):
    await texts(core, "away")
    connection = core.connect("busy")
    busy = await connection.subscribe(NEWS, name="s")
    await core.connect().send(NEWS, "once", ttl_ms=500)
    await core.advance(2_100)
    assert (pending(core, "away"), pending(core, "busy")) == ((0, True), (1, True))

    if outcome == "ack":
        await busy.drain()
    await (core.restart(crash=True) if outcome == "crash" else connection.close())
    await core.advance(11_000)
    await retry(core)
    assert await texts(core, "away") == ["once"]
    assert await texts(core, "busy") == ["once"] * (outcome != "ack")


async def test_a_full_topic_has_room_again_once_its_messages_have_expired(start):
    core = await start(default_policy=Policy(max_bytes=25_000))
    await texts(core, "away")
    await core.connect().send(NEWS, "stays")
    for _ in range(3):
        await core.connect().send(NEWS, "x" * 20_000, ttl_ms=500)
        await core.advance(1_000)

    assert await texts(core, "away") == ["stays"]


async def test_the_count_under_a_selector_becomes_exact_and_stays_so(core):
    await texts(core, "eu", selector="region = 'eu'")
    for _ in range(3):
        await core.connect().send(NEWS, "mine", properties={"region": "eu"})
        await core.connect().send(NEWS, *numbered(300), properties={"region": "us"})
    assert pending(core, "eu") == (903, False)
    await core.advance(1_100)
    assert pending(core, "eu") == (3, True)

    receiver = await core.connect("eu").subscribe(
        NEWS, name="s", selector="region='eu'", prefetch=1
    )
    await receiver.ack(*receiver.take())
    assert pending(core, "eu") == (2, True)


@pytest.mark.parametrize(
    ("spelling", "kept"),
    [(" a='x y'\nand  b ", ["m"]), ("a = 'xy' AND b", []), ("A = 'x y' AND b", [])],
)
async def test_a_selector_is_the_same_however_it_is_spaced(core, caplog, spelling, kept):
    await texts(core, "crm", selector="a = 'x y' AND b")
    await core.connect().send(NEWS, "m", properties={"a": "x y", "A": "x y", "b": True})

    assert await texts(core, "crm", selector=spelling) == kept
    assert ("its 1 message(s), since user anonymous at test:1" in caplog.text) == (not kept)


async def test_no_local_holds_across_connections_and_restarts(core):
    await texts(core, "app", no_local=True)
    await texts(core, "other")
    own = core.connect("app")
    await own.send(NEWS, "own")
    [seen] = await core.drain(NEWS, "other", name="s")
    await core.connect().send(NEWS, "sent on", properties=seen.content.properties)
    await core.restart()

    await core.advance(1_100)
    assert pending(core, "app") == (1, True)
    assert await texts(core, "app", no_local=True) == ["sent on"]


async def test_a_new_retroactive_subscriber_gets_what_the_topic_still_stores_once(core):
    await texts(core, "first")
    await core.connect().send(NEWS, "finished")
    await texts(core, "first")
    await core.connect().send(NEWS, "stored")
    await core.connect().send(NEWS, "retained", properties={"ActiveMQ.Retain": True})
    await core.restart()

    assert await texts(core, "plain") == []
    assert await texts(core, "second", retroactive=True) == ["stored", "retained"]
    await texts(core, "first")
    assert await texts(core, "third", retroactive=True) == ["retained"]


async def test_the_brokers_downtime_is_not_a_subscribers_absence(start):
    core = await start(offline_subscriber_timeout_ms=10_000)
    await texts(core, "crm")
    await core.restart(down_ms=60_000)
    core.clock.wall_offset_ms += 60_000

    await core.advance(9_000)
    assert core.broker.subscriptions.get(SubscriptionKey("crm", "s"))
    await core.advance(2_000)
    assert not core.broker.subscriptions.get(SubscriptionKey("crm", "s"))


async def test_a_letter_for_a_crowd_is_small_and_spares_the_few_who_had_it(core):
    for number in range(1_000):
        core.broker.subscriptions.open(SubscriptionKey(f"client {number}", "s"), NEWS, None)
    await core.connect().send(NEWS, "once", ttl_ms=500)
    assert await texts(core, "client 7") == ["once"]
    await core.advance(1_000)
    await texts(core, "newcomer")
    assert core.broker.destinations.get(DLQ).volume < 1_000

    await retry(core)
    waiting = [each.client_id for each in core.broker.subscriptions if not each.pending()[0]]
    assert waiting == ["client 7", "newcomer"]


async def test_a_letter_that_expires_on_to_another_queue_can_still_be_retried(start):
    first = DeadLetterPolicy(shared=queue("first"), expiration_ms=1_000)
    core = await start(policies=((NEWS, Policy(dead_letters=first)),))
    await texts(core, "away")
    await core.connect().send(NEWS, "once", ttl_ms=500)
    await core.advance(4_000)

    assert await retry(core) == (1, 0)
    assert await texts(core, "away") == ["once"]


async def test_one_that_lets_go_while_the_others_letter_is_stored_gets_its_own(core):
    await texts(core, "away")
    busy = core.connect("busy")
    await busy.subscribe(NEWS, name="s")
    await core.connect().send(NEWS, "once", ttl_ms=500)
    await core.advance(900)
    core.store.stall()
    await core.advance(200)
    busy.client.close(-1)
    core.store.resume()
    await core.advance(2_000)

    assert await retry(core) == (2, 0)
    assert await texts(core, "away") == await texts(core, "busy") == ["once"]


async def test_an_expired_message_that_is_kept_for_a_consumer_does_not_end_the_log(start):
    core = await start(default_policy=Policy(retention_ms=3_600_000))
    await texts(core, "away")
    await core.connect("busy").subscribe(NEWS, name="s", prefetch=1)
    await core.connect().send(NEWS, "hidden", ttl_ms=500)
    await core.connect().send(NEWS, *numbered(5))
    await core.advance(2_000)

    await seeking.seek(
        core.broker.subscriptions.get(SubscriptionKey("away", "s")), core.broker.branches, to_ms=0
    )
    assert await texts(core, "away") == await core.texts(NEWS, retroactive=True) == numbered(5)


async def test_an_ack_from_before_a_rewind_of_what_has_expired_harms_nothing(core):
    connection = core.connect("crm")
    receiver = await connection.subscribe(NEWS, name="s")
    await core.connect().send(NEWS, "brief", ttl_ms=500, persistent=False)
    await core.advance(600)
    await seeking.seek(
        core.broker.subscriptions.get(SubscriptionKey("crm", "s")), core.broker.branches, to_ms=0
    )
    await core.settle()
    await receiver.drain()
    await connection.close()

    await core.connect().send(NEWS, "next")
    assert await texts(core, "crm") == ["next"]


async def test_a_stored_subscription_with_an_inner_arrow_keeps_its_backlog(core):
    odd, broker = topic("a.>.z"), core.broker
    record = SubscriptionRecord(broker.commits.next_id(), "old", "s", "", "", 0, "", 0, 0, 0)
    broker.commits.save_next(
        broker.subscriptions.add(Subscription(broker._context, record, odd, None))
    )
    await core.connect().send(topic("a.b"), "kept")
    await core.restart()

    assert await core.texts(odd, "old", name="s") == ["kept"]
    with pytest.raises(InvalidDestination, match="is not last"):
        await core.texts(odd, "new", name="s")


async def test_a_crash_right_after_the_last_message_expires_leaves_nothing_pending(core):
    connection = core.connect("me")
    receiver = await connection.subscribe(NEWS, name="s")
    await connection.send(NEWS, "read")
    await receiver.drain()
    await receiver.close()
    await connection.send(NEWS, "brief", ttl_ms=1)
    while not core.broker.counters.expired:
        await core.advance(1)

    await core.restart(crash=True)
    await core.advance(5_000)
    assert pending(core, "me") == (0, True)


@pytest.mark.parametrize("persistent", [True, False])
async def test_an_ack_from_before_a_rewind_does_not_finish_the_replay(core, persistent):
    connection = core.connect("me")
    receiver = await connection.subscribe(NEWS, name="s")
    await connection.send(NEWS, "m", persistent=persistent)
    await seeking.seek(
        core.broker.subscriptions.get(SubscriptionKey("me", "s")), core.broker.branches, to_ms=0
    )
    await core.settle()
    first, _ = receiver.take()

    await receiver.ack(first)
    await connection.die()
    assert await texts(core, "me") == ["m"]
