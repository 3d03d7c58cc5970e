"""What a crash must not change about a durable subscription."""

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.settings import Policy

NEWS = topic("news")


async def texts(core, client_id, address=NEWS, **options):
    return await core.texts(address, client_id, name="s", **options)


async def test_a_new_subscription_never_gets_the_backlog_of_another(core):
    await texts(core, "old")
    await core.connect().send(NEWS, "before")
    await core.connect("new").subscribe(NEWS, name="s")
    await core.restart(crash=True)

    assert (await texts(core, "old"), await texts(core, "new")) == (["before"], [])


async def test_acks_behind_an_unacknowledged_message_are_kept(core):
    connection = core.connect("me")
    receiver = await connection.subscribe(NEWS, name="s")
    await core.connect().send(NEWS, *"abcd")
    await receiver.ack(*receiver.take()[1:3])
    await connection.flush()
    await core.restart(crash=True)

    assert await texts(core, "me") == ["a", "d"]


async def test_a_transaction_stores_its_ack_with_its_send(core):
    connection = core.connect("me")
    receiver = await connection.subscribe(NEWS, name="s")
    await core.connect().send(NEWS, *"ab")
    work = connection.client.begin("work")
    await receiver.ack(receiver.take()[0], transaction=work)
    await connection.send(queue("out"), "result", transaction=work)
    await connection.commit("work")
    await core.restart(crash=True)

    assert (await texts(core, "me"), await core.texts(queue("out"))) == (["b"], ["result"])


async def test_a_message_that_is_sent_after_a_crash_never_looks_redelivered(core):
    await core.connect("me").subscribe(NEWS, name="s")
    await core.connect().send(NEWS, "seen")
    await core.restart(crash=True)
    await core.connect().send(NEWS, "new")
    await core.restart()

    again = await core.drain(NEWS, "me", name="s")
    assert [(d.text, d.redeliveries) for d in again] == [("seen", 1), ("new", 0)]


async def test_another_selector_starts_afresh_and_the_old_backlog_stays_gone(core):
    await texts(core, "me")
    await core.connect().send(NEWS, "old")
    await core.connect("me").subscribe(NEWS, name="s", selector="TRUE")
    await core.restart(crash=True)

    assert await texts(core, "me", selector="TRUE") == []


async def test_a_wildcard_keeps_the_order_across_topics_that_were_made_while_it_was_away(core):
    await texts(core, "me", topic("news.>"))
    producer = core.connect()
    for index, name in enumerate("abab"):
        await producer.send(topic(f"news.{name}"), str(index))
    await core.restart(crash=True)

    assert await texts(core, "me", topic("news.>")) == ["0", "1", "2", "3"]


@pytest.mark.parametrize(("asked", "granted"), [(100, 1), (1_000, 1), (2, 2)])
async def test_a_policy_replaces_either_of_javas_default_prefetches(start, asked, granted):
    core = await start(default_policy=Policy(durable_prefetch=1))
    subscriber = await core.connect("app").subscribe(topic("news"), name="s", prefetch=asked)
    await core.connect().send(topic("news"), "a", "b", "c")

    assert len(subscriber.take()) == granted
