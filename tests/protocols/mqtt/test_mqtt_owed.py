"""A persistent session is owed its retained messages until it answers. None is stored again."""

from dataclasses import replace

import pytest

from mantou.core.model.address import queue
from mantou.core.model.settings import MB, Limits
from mantou.core.model.subscription_key import mqtt_session
from tests.core.harness import numbered
from tests.protocols.mqtt.device import away, connect, listen


async def publish(core, *arguments, **options):
    return await (await connect(core)).publish(*arguments, **options)


async def retain_many(core, count):
    sender = await connect(core)
    packet = sender.writer.publish
    await sender.send(*(packet(f"r/{n}", "x", 1, n + 1, retain=True) for n in range(count)))


@pytest.mark.parametrize("window", [1, 2, 3])
async def test_they_do_not_overtake_the_backlog(core, window):
    await away(core, "meter", "level")
    await publish(core, "level", "1", "2", "3", retain=True)
    device = await connect(core, "meter", stays=True, receive_maximum=window)
    await device.subscribe("level")
    got = [(each.payload, each.retain) for each in await device.drain()]
    assert got == [(b"1", False), (b"2", False), (b"3", False), (b"3", True)]


async def test_the_last_value_comes_last_though_a_restart_has_taken_it_from_the_backlog(core):
    await away(core, "monitor", "state")
    await publish(core, "state", "offline", "offline", retain=True)
    await publish(core, "state", "online", qos=0, retain=True)
    await core.restart()
    device = await connect(core, "monitor", stays=True, receive_maximum=1)
    await device.subscribe("state")
    assert await device.drained_texts() == ["offline", "offline", "online"]


async def test_they_come_once_the_backlog_has_expired(core):
    await away(core, "d", "#")
    await publish(core, "other", "first")
    await publish(core, "a", "brief", expiry=1)
    await publish(core, "a", "kept", qos=0, retain=True)
    await core.restart()
    device = await connect(core, "d", stays=True, receive_maximum=1)
    await device.subscribe("a")
    await core.advance(5_000)
    assert await device.drained_texts() == ["first", "kept"]


@pytest.mark.parametrize("has_old", [True, False])
async def test_one_that_is_in_its_commit_during_the_subscribe_comes(core, has_old):
    sender, device = await connect(core), await connect(core, "d", stays=True)
    if has_old:
        await sender.publish("state", "old", retain=True)
    core.store.stall()
    await sender.send(sender.writer.publish("state", "new", 1, 9, retain=True))
    await device.send(device.writer.subscribe(1, {"state": 1}))
    core.store.resume()
    await core.settle()
    assert await device.drained_texts() == ["new"]


async def test_subscribing_again_and_again_stores_nothing(core):
    await retain_many(core, 50)
    for _ in range(5):
        await (await listen(core, "r/#", client_id="d", stays=True, receive_maximum=1)).die()
    await core.restart(crash=True)
    assert core.store.stored_rows() == 50
    assert len(await (await connect(core, "d", stays=True)).drain()) == 50


async def test_they_are_not_sent_again_once_they_are_answered(core):
    await retain_many(core, 3)
    device = await listen(core, "r/#", client_id="d", stays=True)
    answers = [device.writer.ack("PUBACK", each.id, 0) for each in device.take("PUBLISH")]
    assert len(answers) == 3
    await device.send(*answers, device.writer.disconnect())
    await core.advance(100)
    await core.restart(crash=True)
    assert (await connect(core, "d", stays=True)).take() == []


async def test_they_end_with_their_filter(core):
    await retain_many(core, 50)
    device = await listen(core, "r/#", client_id="d", stays=True, receive_maximum=1)
    await device.subscribe("news")
    await device.unsubscribe("r/#")
    await publish(core, "news", "after")
    assert await device.drained_texts() == ["x", "after"]
    await device.die()
    assert (await connect(core, "d", stays=True)).take() == []


@pytest.mark.parametrize("is_disk", [False, True])
async def test_a_device_that_subscribes_as_it_connects_can_drain_a_full_store(core, is_disk):
    await publish(core, "cfg/mode", "eco", retain=True)
    await away(core, "d", "cfg/#")
    await publish(core, "cfg/job", *numbered(5))
    if is_disk:
        core.store.fill_disk()
    else:
        core.broker.reconfigure(replace(core.settings, limits=Limits(max_store_bytes=1)))
    device = await listen(core, "cfg/#", client_id="d", stays=True)
    assert {*await device.drained_texts()} == {"eco", *numbered(5)}
    assert core.broker.subscriptions.get(mqtt_session("d")).pending()[0] == 0


async def test_one_that_is_too_large_makes_no_dead_letter(core):
    await publish(core, "big", "x" * 1_000, retain=True)
    device = await listen(core, "big", client_id="d", stays=True, max_packet=100)
    await publish(core, "big", "small")
    assert device.texts() == ["small"]
    assert await core.texts(queue("ActiveMQ.DLQ")) == []


@pytest.mark.parametrize("window", [1, 2, 4])
async def test_they_come_before_what_is_published_after_the_subscribe(core, window):
    await away(core, "d", "level")
    await publish(core, "level", *"12345", retain=True)
    device = await connect(core, "d", stays=True, receive_maximum=window)
    await device.subscribe("level")
    await publish(core, "level", "6", "7")
    assert await device.drained_texts() == list("12345567")


async def test_a_device_with_short_connections_gets_them_all_and_its_backlog(core):
    await retain_many(core, 50)
    device = await listen(core, "command", client_id="d", stays=True, receive_maximum=10)
    await device.subscribe("r/#")
    await device.die()
    await publish(core, "command", "reboot")
    answered = []
    for _ in range(6):
        await core.restart()
        device = await connect(core, "d", stays=True, receive_maximum=10)
        answered += (got := device.take("PUBLISH"))
        await device.ack("PUBACK", *got)
        await device.die()
    assert [each.topic for each in answered] == ["command", *sorted(f"r/{n}" for n in range(50))]


async def test_a_large_one_is_not_read_while_the_clients_window_is_full(core):
    await publish(core, "big", "x" * MB, retain=True)
    device = await listen(core, "job", client_id="d", stays=True, receive_maximum=1)
    await publish(core, "job", "unanswered")
    await device.subscribe("big")
    assert [each.dispatched for each in device.link.client.consumers] == [1, 0]
    assert [len(each.payload) for each in await device.drain()] == [10, MB]
