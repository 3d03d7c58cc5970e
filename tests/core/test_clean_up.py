"""What is kept and for how long: trimming, retention, rewinding, purging and unused things."""

from mantou.core.model.access import User
from mantou.core.model.address import queue, topic
from mantou.core.model.settings import Policy
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.core.operations import purging, seeking
from tests.core.harness import numbered

ORDERS, NEWS = queue("orders"), topic("news")


async def subscribe(core, client_id, **options):
    return await core.texts(NEWS, client_id, name="s", **options)


async def seek(core, client_id, to_ms):
    await seeking.seek(
        core.broker.subscriptions.get(SubscriptionKey(client_id, "s")),
        core.broker.branches,
        to_ms=to_ms,
    )
    await core.settle()


async def test_a_topic_with_no_durable_subscriber_never_touches_the_store(core):
    receiver = await core.connect().subscribe(NEWS)
    batches = core.store.batches
    await core.connect().send(NEWS, "x")
    await core.advance(1_500)

    assert receiver.texts() == ["x"]
    assert core.store.batches == batches


async def test_a_message_is_stored_once_and_until_the_last_subscriber_has_it(core):
    for client_id in "abc":
        await subscribe(core, client_id)
    await core.connect().send(NEWS, *numbered(10))
    assert await subscribe(core, "a") == await subscribe(core, "b") == numbered(10)
    await core.advance(1_500)
    assert core.store.stored_rows() == 10

    await core.connect("c").unsubscribe("s")
    await core.advance(1_500)
    assert core.store.stored_rows() == 0


async def test_an_absent_subscriber_does_not_pin_what_its_selector_rejects(core):
    await subscribe(core, "a", selector="wanted")
    producer = core.connect()
    await producer.send(NEWS, *numbered(300))
    await producer.send(NEWS, "wanted", properties={"wanted": True})
    await core.advance(3_000)

    assert core.store.stored_rows() == 1
    assert await subscribe(core, "a", selector="wanted") == ["wanted"]


async def test_a_subscriber_that_stays_away_too_long_is_deleted(start):
    core = await start(offline_subscriber_timeout_ms=5_000)
    await subscribe(core, "away")
    await core.connect("here").subscribe(NEWS, name="s")
    await core.advance(4_900)
    assert len(core.broker.subscriptions) == 2
    await core.advance(1_200)

    assert [subscription.client_id for subscription in core.broker.subscriptions] == ["here"]


async def test_only_an_empty_and_unused_destination_is_deleted_for_inactivity(start):
    core = await start(default_policy=Policy(inactive_timeout_ms=2_000))
    await core.drain(queue("idle"))
    await core.connect().send(queue("filled"), "x")
    await core.connect().subscribe(queue("watched"))
    await core.advance(4_000)
    await core.restart(crash=True)

    assert {d.address.name for d in core.broker.destinations} == {"filled", "watched"}


async def test_a_subscription_rewinds_to_a_time_within_the_retention(start):
    core = await start(default_policy=Policy(retention_ms=60_000))
    await subscribe(core, "a")
    await core.connect().send(NEWS, "early")
    await core.advance(1_000)
    moment_ms = core.clock.now_ms()
    await core.connect().send(NEWS, "late")
    first = await core.drain(NEWS, "a", name="s")

    await seek(core, "a", moment_ms)
    await core.restart(crash=True)
    (again,) = await core.drain(NEWS, "a", name="s")
    assert (again.text, again.content.message_id) == ("late", first[1].content.message_id)
    assert await subscribe(core, "a") == []


async def test_a_connected_subscriber_rewinds_and_an_old_ack_does_not_finish_the_replay(start):
    core = await start(default_policy=Policy(retention_ms=60_000))
    connection = core.connect("a")
    receiver = await connection.subscribe(NEWS, name="s")
    await core.connect().send(NEWS, "x", "y")
    old = receiver.take()
    await seek(core, "a", 0)
    assert receiver.texts() == ["x", "y"]

    await receiver.ack(*old)
    await connection.close()
    assert await subscribe(core, "a") == ["x", "y"]


async def test_seeking_to_the_end_skips_the_backlog(core):
    await subscribe(core, "a")
    await core.connect().send(NEWS, *numbered(5))
    await seek(core, "a", None)
    await core.connect().send(NEWS, "new")
    await core.restart(crash=True)

    assert await subscribe(core, "a") == ["new"]


async def test_retention_by_age_ends_on_time_but_never_takes_what_is_owed(start):
    core = await start(default_policy=Policy(retention_ms=5_000))
    await core.connect().send(NEWS, "unowed")
    await subscribe(core, "a")
    await core.connect().send(NEWS, "owed")
    await core.advance(4_900)
    assert core.store.stored_rows() == 2
    await core.advance(3_000)

    assert core.store.stored_rows() == 1
    assert await subscribe(core, "a") == ["owed"]


async def test_retention_by_size_keeps_the_newest_for_a_retroactive_subscriber(start):
    core = await start(default_policy=Policy(retention_bytes=35_000))
    await core.connect().send(NEWS, *(letter * 10_000 for letter in "abcdef"))
    await core.advance(2_500)

    assert [text[0] for text in await subscribe(core, "a", retroactive=True)] == ["d", "e", "f"]


async def test_a_purge_takes_messages_in_flight_too_and_the_queue_goes_on(core):
    await core.connect().send(ORDERS, *numbered(10))
    receiver = await core.connect().subscribe(ORDERS, prefetch=2)
    assert (await purging.purge(core.broker.destinations.get(ORDERS), core.broker.branches))[
        :2
    ] == (10, 2)
    await core.connect().send(ORDERS, "new")
    await receiver.ack(receiver.take()[0])
    await core.restart()
    await core.advance(1_500)

    assert core.store.stored_rows() == core.broker.destinations.get(ORDERS).count == 1
    assert await core.texts(ORDERS) == ["new"]


async def test_a_deleted_queue_gives_its_space_back_and_its_name_starts_empty(core):
    connection = core.connect()
    await connection.send(ORDERS, *numbered(10))
    connection.client.delete_destination(ORDERS)
    await connection.send(ORDERS, "new")
    await core.restart(crash=True)
    await core.advance(1_500)

    assert core.store.stored_rows() == 1
    assert await core.texts(ORDERS) == ["new"]


async def test_an_idle_queue_is_not_collected_while_a_send_to_it_is_being_stored(start):
    core = await start(default_policy=Policy(inactive_timeout_ms=1_000))
    await core.drain(ORDERS)
    core.store.stall()
    answer = core.connect().post(ORDERS, "a")
    await core.advance(3_000)
    core.store.resume()
    await core.settle()

    assert (answer.confirmed, await core.texts(ORDERS)) == (True, ["a"])


async def test_an_idle_topic_is_not_collected_while_it_retains_a_message(start):
    core = await start(default_policy=Policy(inactive_timeout_ms=1_000))
    await core.connect().send(NEWS, "on", properties={"ActiveMQ.Retain": True})
    await core.advance(5_000)

    assert await core.texts(NEWS, retroactive=True) == ["on"]


async def test_the_log_says_who_deleted_a_subscription_or_a_destination(core, caplog):
    caplog.set_level("INFO")
    await subscribe(core, "crm")
    connection = core.connect("crm", user=User("ann"))
    await connection.send(queue("orders,topic://news"), "a")
    await connection.unsubscribe("s")
    connection.client.delete_destination(ORDERS)

    by = "and its 1 message(s), for user 'ann' at test:1 with client ID 'crm'."
    assert f"Deleted the subscription 's' of client 'crm' {by}" in caplog.messages
    assert f"Deleted 'queue://orders' {by}" in caplog.messages


async def test_clean_up_goes_on_soon_after_a_step_that_hung_for_an_hour(core):
    tidy, steps = core.store.tidy, []

    async def hang_once():
        steps.append(core.clock.elapsed_ms)
        if len(steps) > 1:
            return await tidy()
        core.clock.elapsed_ms += 3_600_000
        return True

    await core.advance(500)
    await core.connect().send(ORDERS, "a")
    core.store.tidy = hang_once
    await core.advance(1_000)
    await core.leap(3_600_000)
    await core.advance(3_000)

    assert len(steps) > 1
