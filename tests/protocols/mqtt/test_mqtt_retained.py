"""A new filter is given each matching topic's retained message, from the disk."""

import pytest

from mantou.core.model.address import topic
from mantou.core.model.settings import MB, Limits
from tests.protocols.mqtt.device import (
    IF_NEW,
    NOT_RETAINED,
    RETAIN_AS_PUBLISHED,
    away,
    connect,
    listen,
)

pytestmark = pytest.mark.parametrize("stays", [False, True])


async def retain(core, **texts):
    sender = await connect(core)
    for name, text in texts.items():
        assert await sender.publish(name.replace("_", "/"), text, retain=True) == [0]


@pytest.mark.parametrize(("sent", "asked"), [(0, 1), (1, 0), (1, 2), (2, 2)])
async def test_the_last_one_outlives_a_crash_and_is_marked(core, stays, sent, asked):
    await (await connect(core)).publish(
        "a/1", "old", "new", qos=sent, retain=True, content_type="t"
    )
    await core.restart(crash=True)

    [got] = await (await listen(core, "a/+", asked, client_id="d", stays=stays)).drain()

    qos = min(sent, asked, 1 if stays else 2)
    assert (got.topic, got.payload, got.retain, got.qos) == ("a/1", b"new", True, qos)
    assert got.properties == {"content_type": "t"}
    assert core.broker.destinations.get(topic("a.1")) is None


async def test_an_empty_one_clears_its_topic_and_still_reaches_subscribers(core, stays):
    await retain(core, a="x", b="y")
    device = await listen(core, "a", 1 | NOT_RETAINED, client_id="d", stays=stays)
    await retain(core, a="")

    assert [(each.payload, each.retain) for each in await device.drain()] == [(b"", False)]
    await core.restart(crash=True)
    assert (await listen(core)).texts() == ["y"]


async def test_the_options_say_when_it_is_sent_and_how_it_is_marked(core, stays):
    await retain(core, a="x")
    device = await connect(core, "d", stays=stays)
    for options, expected in ((IF_NEW, ["x"]), (IF_NEW, []), (0, ["x"]), (NOT_RETAINED, [])):
        await device.subscribe("a", 1 | options)
        assert await device.drained_texts() == expected
    await device.subscribe("a", 1 | NOT_RETAINED | RETAIN_AS_PUBLISHED)
    await retain(core, a="y")
    assert [each.retain for each in device.take()] == [True]


async def test_it_comes_before_anything_newer_however_slow_the_disk_is(core, stays):
    await retain(core, a="old")
    device, sender = await connect(core, "d", stays=stays), await connect(core)
    core.store.slowness = 20
    device.post(device.writer.subscribe(1, {"a": 1}))
    await sender.publish("a", "new", qos=0)

    assert await device.drained_texts() == ["old", "new"]


async def test_one_that_its_client_has_only_just_sent_comes_once_as_retained(core, stays):
    device = await connect(core, "d", stays=stays)
    writer = device.writer
    await device.send(writer.publish("a", "x", retain=True), writer.subscribe(1, {"a": 1}))

    assert [(each.payload, each.retain) for each in await device.drain()] == [(b"x", True)]


async def test_many_are_read_only_as_the_client_takes_them(core, stays):
    sender = await connect(core)
    await sender.send(
        *(sender.writer.publish(f"n/{n}", "x", 1, n, retain=True) for n in range(1, 2_001))
    )
    device = await listen(core, "n/+", client_id="d", stays=stays, receive_maximum=10)

    assert core.broker.memory.used_bytes < 500_000
    assert len({each.topic for each in await device.drain()}) == 2_000


async def test_jms_and_mqtt_retain_for_each_other(core, stays):
    await core.connect().send(topic("a.1"), "from JMS", properties={"ActiveMQ.Retain": True})
    await retain(core, a_2="from MQTT")

    got = await (await listen(core, "a/1", client_id="d", stays=stays)).drain()
    assert [(each.payload, each.retain, each.properties.get("user")) for each in got] == [
        (b"from JMS", True, None)
    ]
    [copy] = await core.drain(topic("a.2"), "jms", name="s" if stays else None, retroactive=True)
    assert (copy.text, copy.content.properties["ActiveMQ.Retained"]) == (b"from MQTT", True)


async def test_one_that_has_expired_is_not_sent_and_leaves_the_disk(core, stays):
    await (await connect(core)).publish("a", "x", retain=True, expiry=5)
    await core.advance(10_000)

    assert (await listen(core, client_id="d", stays=stays)).take() == []
    assert (core.store.stored_rows(), core.broker.retained.index.count) == (0, 0)


async def test_their_limit_refuses_growth_and_never_a_clearing(start, stays):
    core = await start(limits=Limits(max_retained_bytes=1_500))
    sender = await connect(core, "d", stays=stays)
    outcomes = [
        (await sender.publish(name, "x" * size, retain=True))[0]
        for name, size in (("a", 1_000), ("b", 1_000), ("a", 900), ("a", 0), ("b", 1_000))
    ]
    assert outcomes == [0, 0x97, 0, 0, 0]


async def test_a_session_that_was_sent_one_gets_it_until_it_acknowledges(core, stays):
    await retain(core, a="x")
    await away(core, "d", "a")
    await core.restart(crash=True)

    got = (await connect(core, "d", stays=stays)).take()

    assert [(each.payload, each.retain) for each in got] == [(b"x", True)] * stays


async def test_a_large_one_is_read_only_for_a_client_that_can_take_it(core, stays):
    await retain(core, r_0="small", r_1="x" * MB, r_2="y" * MB)
    options = {"stays": stays, "receive_maximum": 1}
    devices = [await listen(core, "r/#", client_id=f"d{n}", **options) for n in range(5)]

    assert core.broker.memory.used_bytes < MB
    assert [len(each.payload) for each in await devices[0].drain()] == [5, MB, MB]


async def test_one_can_be_cleared_on_a_full_disk(core, stays):
    await retain(core, big="x" * 100_000)
    core.store.fill_disk()
    await retain(core, big="")
    assert (await listen(core, client_id="d", stays=stays)).take() == []
