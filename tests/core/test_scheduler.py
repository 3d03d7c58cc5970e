"""Messages that are sent later, or again and again."""

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.content import Content
from mantou.core.model.errors import LimitExceeded, MalformedMessage, Unsupported
from mantou.core.model.settings import Limits, Policy
from mantou.core.publishing.job_headers import CRON, DELAY, PERIOD, REPEAT

ORDERS = queue("orders")


async def test_a_delayed_message_comes_on_time_and_once_across_crashes(core):
    await core.connect().send(ORDERS, "later", properties={DELAY: 5_000})
    await core.restart(crash=True, down_ms=2_000)
    receiver = await core.connect().subscribe(ORDERS)
    await core.advance(2_999)
    assert receiver.texts() == []
    await core.advance(1)
    assert receiver.texts() == ["later"]

    await core.restart(crash=True)
    await core.advance(6_000)
    assert await core.texts(ORDERS) == ["later"]


async def test_messages_fire_by_their_time_and_not_by_their_sending(core):
    producer = core.connect()
    for delay_ms in (300, 100, 200):
        await producer.send(ORDERS, str(delay_ms), properties={DELAY: delay_ms})
    await core.restart(down_ms=1_000)
    await core.advance(100)

    assert await core.texts(ORDERS) == ["100", "200", "300"]


@pytest.mark.parametrize("persistent", [True, False])
async def test_a_repeat_fires_once_more_than_its_count_with_an_id_each(core, persistent):
    receiver = await core.connect().subscribe(ORDERS)
    schedule = {DELAY: 100, PERIOD: 1_000, REPEAT: 2}
    await core.connect().send(ORDERS, "tick", properties=schedule, persistent=persistent)
    await core.advance(2_099)
    assert len(receiver.deliveries) == 2
    await core.advance(5_000)

    assert len({d.content.message_id for d in receiver.take()}) == 3
    assert core.broker.scheduler.queue.count == 0


async def test_an_outage_does_not_end_in_a_burst_of_missed_repeats(core):
    await core.connect().send(ORDERS, "tick", properties={DELAY: 10, PERIOD: 1_000, REPEAT: -1})
    await core.restart(down_ms=3_600_000)
    await core.advance(999)

    assert await core.texts(ORDERS) == ["tick"]


async def test_cron_fires_each_time_that_it_matches(core):
    receiver = await core.connect().subscribe(ORDERS)
    await core.connect().send(ORDERS, "tick", properties={CRON: "* * * * *"})
    for _ in range(3):
        await core.leap(59_999)
        assert receiver.texts() == []
        await core.advance(1)
        assert receiver.texts() == ["tick"]


async def test_a_scheduled_message_goes_to_whoever_subscribes_by_then_and_lives_from_then(core):
    await core.connect().send(topic("news"), "later", properties={DELAY: 1_000}, ttl_ms=500)
    await core.drain(topic("news"), "me", name="s")
    await core.advance(1_499)

    assert await core.texts(topic("news"), "me", name="s") == ["later"]


async def test_a_delay_in_a_transaction_counts_from_the_commit(core):
    producer = core.connect()
    work = producer.client.begin("work")
    await producer.send(ORDERS, "later", properties={DELAY: 500}, transaction=work)
    await core.advance(1_000)
    await producer.commit("work")
    await core.advance(499)
    assert await core.texts(ORDERS) == []
    await core.advance(1)
    assert await core.texts(ORDERS) == ["later"]


async def test_a_job_that_the_store_refuses_fires_later(core):
    await core.connect().send(ORDERS, "later", properties={DELAY: 100})
    core.store.fill_disk()
    await core.advance(200)
    core.store.mend()
    await core.advance(7_000)

    assert await core.texts(ORDERS) == ["later"]


@pytest.mark.parametrize(
    ("properties", "error", "named"),
    [
        ({DELAY: "soon"}, MalformedMessage, DELAY),
        ({DELAY: -1}, MalformedMessage, DELAY),
        ({CRON: "every day"}, MalformedMessage, CRON),
        ({CRON: "0 0 31 2 *"}, MalformedMessage, CRON),
        ({DELAY: 1, REPEAT: -1}, MalformedMessage, PERIOD),
        ({PERIOD: 1, REPEAT: 1_001}, LimitExceeded, "max_schedule_repeats"),
        ({"AMQ_SCHEDULER_ACTION": "BROWSE"}, Unsupported, "AMQ_SCHEDULER_ACTION"),
    ],
)
async def test_a_bad_schedule_is_refused_by_name(core, properties, error, named):
    with pytest.raises(error, match=named):
        await core.connect().send(ORDERS, "x", properties=properties)


async def test_the_number_of_scheduled_messages_is_limited(start):
    core = await start(limits=Limits(max_scheduled_messages=2))
    with pytest.raises(LimitExceeded, match="max_scheduled_messages"):
        await core.connect().send(ORDERS, *"abc", properties={DELAY: 100})
    await core.advance(100)

    assert await core.texts(ORDERS) == ["a", "b"]


async def test_a_period_with_no_delay_puts_off_the_first_delivery(core):
    receiver = await core.connect().subscribe(ORDERS)
    await core.connect().send(ORDERS, "a", properties={PERIOD: 500})
    await core.advance(499)
    assert receiver.texts() == []
    await core.advance(1)
    assert receiver.texts() == ["a"]


async def test_a_fired_message_that_is_sent_again_with_a_delay_waits_again(core):
    receiver = await core.connect().subscribe(ORDERS)
    await core.connect().send(ORDERS, "a", properties={DELAY: 500, "scheduledJobId": "ID:old"})
    assert receiver.texts() == []
    await core.advance(500)
    assert receiver.texts() == ["a"]


@pytest.mark.parametrize("timestamp_ms", [1, -(2**63), 2**63 - 1])
async def test_the_latest_possible_expiry_jams_nothing(core, timestamp_ms):
    content = Content(
        destination=ORDERS,
        properties={DELAY: 100},
        timestamp_ms=timestamp_ms,
        expiration_ms=2**63 - 1 if timestamp_ms < 2 else 5,
    )
    message = core.broker.format.build(content)
    await core.ask(lambda done: core.connect().client.send(message, done))
    await core.advance(1_100)

    assert len(await core.drain(ORDERS if timestamp_ms < 2 else queue("ActiveMQ.DLQ"))) == 1


async def test_repeats_wait_at_the_limit_of_the_store_and_go_on_as_it_is_drained(start):
    core = await start(limits=Limits(max_store_bytes=200_000))
    await core.connect().send(ORDERS, "x" * 50_000, properties={PERIOD: 5, REPEAT: 19})
    await core.advance(5_000)
    assert core.store.size_bytes < 300_000

    receiver, fired = await core.connect().subscribe(ORDERS), 0
    for _ in range(30):
        fired += len(await receiver.drain())
        await core.advance(1_100)
    assert fired == 20


async def test_a_firing_waits_for_room_in_its_destination(start):
    core = await start(policies=((ORDERS, Policy(max_bytes=15_000)),))
    await core.connect().send(ORDERS, *["x" * 10_000] * 2, properties={DELAY: 5})
    for _ in range(2):
        await core.advance(1_100)
        assert len(await core.drain(ORDERS)) == 1
