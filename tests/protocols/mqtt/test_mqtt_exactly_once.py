"""QoS 2 counts each message once, wherever a connection or the broker ends."""

import pytest

from mantou.core.model.address import queue, topic
from tests.protocols.mqtt.device import away, connect, listen

NEWS = topic("news")


@pytest.fixture(params=["the connection ends", "the broker dies"])
def interrupt(request, core):
    return lambda device: (
        device.die() if "connection" in request.param else core.restart(crash=True)
    )


async def test_a_repeated_publish_is_stored_once_until_its_id_is_released(core, interrupt):
    await core.drain(NEWS, "jms", name="s")
    device = await connect(core, "meter", stays=True)
    await device.send(device.writer.publish("news", "first", 2, 7))
    await interrupt(device)

    device = await connect(core, "meter", stays=True)
    await device.send(device.writer.publish("news", "first", 2, 7, dup=True))
    await device.ack("PUBREL", *device.take("PUBREC"))
    assert [each.codes for each in device.take("PUBCOMP")] == [[0]]
    await interrupt(device)

    device = await connect(core, "meter", stays=True)
    await device.send(device.writer.ack("PUBREL", 7))
    await device.send(device.writer.publish("news", "second", 2, 7))
    assert [(each.kind, each.codes) for each in device.take()] == [
        ("PUBCOMP", [0x92]),
        ("PUBREC", [0]),
    ]
    assert await core.texts(NEWS, "jms", name="s") == [b"first", b"second"]


async def test_an_id_is_not_kept_without_its_message(core):
    await core.drain(NEWS, "jms", name="s")
    device = await connect(core, "meter", stays=True)
    core.store.refuse_next(1)
    await device.send(device.writer.publish("news", "a", 2, 7))
    assert (device.take("PUBREC"), device.last_word()) == ([], 0x80)

    device = await connect(core, "meter", stays=True)
    await device.send(device.writer.publish("news", "a", 2, 7, dup=True))

    assert await core.texts(NEWS, "jms", name="s") == [b"a"]


async def test_an_id_is_stored_though_no_session_keeps_its_message(core):
    device = await connect(core, "meter", stays=True)
    await device.send(device.writer.publish("news", "a", 2, 7))
    await core.restart(crash=True)
    listener = await listen(core)

    device = await connect(core, "meter", stays=True)
    await device.send(device.writer.publish("news", "a", 2, 7, dup=True))

    assert ([each.kind for each in device.take()], listener.take()) == (["PUBREC"], [])


async def test_a_repeat_of_what_is_still_on_its_way_waits_for_that(core):
    listener = await listen(core)
    device = await connect(core, "meter", stays=True)
    core.store.stall()
    await device.send(*[device.writer.publish("news", "a", 2, 7)] * 2)
    assert device.take() == []

    core.store.resume()
    await core.settle()

    assert ([each.kind for each in device.take()], listener.texts()) == (["PUBREC"] * 2, ["a"])


async def test_a_publish_comes_again_under_its_id_until_pubrec_and_never_after(core, interrupt):
    device = await listen(core, "news", 2, client_id="meter", stays=True)
    await (await connect(core)).publish("news", "a", "b", qos=2)
    first, second = device.take()
    await device.ack("PUBREC", second)
    assert [(each.kind, each.id) for each in device.take()] == [("PUBREL", second.id)]
    await interrupt(device)

    device = await connect(core, "meter", stays=True)

    got = device.take()
    assert [(each.kind, each.id) for each in got] == [("PUBREL", second.id), ("PUBLISH", first.id)]
    assert (got[1].dup, got[1].payload) == (True, b"a")


async def test_neither_publish_nor_pubrel_leaves_before_the_store_knows(core):
    await away(core, "meter", "news", 2)
    await (await connect(core)).publish("news", "a", "b", qos=2)
    device = await connect(core, "meter", stays=True, receive_maximum=1)
    [first] = device.take()
    for answer, following in (("PUBREC", "PUBREL"), ("PUBCOMP", "PUBLISH")):
        core.store.stall()
        await device.ack(answer, first)
        assert device.take() == []
        core.store.resume()
        await core.settle()
        assert [each.kind for each in device.take()] == [following]


async def test_messages_whose_ids_would_be_the_same_keep_theirs_apart(core, interrupt):
    device = await listen(core, "news", 2, client_id="meter", stays=True)
    sender = await connect(core)
    await sender.publish("news", "a", qos=2)
    [first] = device.take()
    commits = core.broker.commits
    commits.sequence += (first.id - 2 - commits.sequence) % 65_535
    await sender.publish("news", "b", qos=2)
    [second] = device.take()
    assert second.id == 1, "it has the first spare one"
    await device.ack("PUBREC", first)
    await device.ack("PUBCOMP", first)
    await core.advance(100)
    await interrupt(device)

    [again] = (await connect(core, "meter", stays=True)).take()

    assert (again.payload, again.id) == (b"b", second.id)


async def test_an_exchange_is_finished_though_its_filter_has_gone(core):
    device = await listen(core, "news", 2, client_id="meter", stays=True)
    await (await connect(core)).publish("news", "a", qos=2)
    [sent] = device.take()
    await device.unsubscribe("news")
    await core.restart(crash=True)

    got = (await connect(core, "meter", stays=True)).take()

    assert [(each.kind, each.id) for each in got] == [("PUBREL", sent.id)]


@pytest.mark.parametrize("away_ms", [1_000, 30_000])
async def test_an_exchange_is_finished_though_its_message_has_expired(core, interrupt, away_ms):
    await away(core, "other", "news")
    device = await listen(core, "news", 2, client_id="meter", stays=True)
    await (await connect(core)).publish("news", "lasting")
    await (await connect(core)).publish("news", "a", qos=2, expiry=1)
    lasting, sent = device.take()
    await interrupt(device)
    await core.advance(away_ms)

    got = (await connect(core, "meter", stays=True)).take()

    expected = [("PUBLISH", lasting.id), ("PUBREL", sent.id)]
    assert sorted((each.kind, each.id) for each in got) == expected


@pytest.mark.parametrize("end", ["it expires", "its filter goes"])
async def test_an_exchange_is_finished_if_its_message_goes_while_it_waits_its_turn(core, end):
    device = await listen(core, "news", 2, client_id="meter", stays=True)
    await (await connect(core)).publish("news", "a", "b", qos=2, expiry=5)
    first, second = device.take()
    device = await connect(core, "meter", stays=True, receive_maximum=1)
    await core.advance(4_999)
    assert [(each.kind, each.id) for each in device.take()] == [("PUBLISH", first.id)]

    await (core.advance(1) if end == "it expires" else device.unsubscribe("news"))

    assert [(each.kind, each.id) for each in device.take()] == [("PUBREL", second.id)]


@pytest.mark.parametrize(("qos", "answer"), [(1, "PUBACK"), (2, "PUBREC")])
async def test_what_a_client_refuses_is_a_dead_letter(core, qos, answer):
    device = await listen(core, "news", qos, client_id="meter", stays=True, receive_maximum=1)
    await (await connect(core)).publish("news", "a", "b", qos=qos)
    await device.ack(answer, *device.take(), reason=0x99)

    assert [each.payload for each in device.take()] == [b"b"]
    [letter] = await core.drain(queue("ActiveMQ.DLQ"))
    assert "0x99" in letter.content.properties["dlqDeliveryFailureCause"]


@pytest.mark.parametrize("qos", [1, 2])
async def test_a_write_that_fails_is_not_overtaken_by_the_next(core, qos):
    await away(core, "reader", "news", 2)
    device = await connect(core, "meter", stays=True)
    first, second = (device.writer.publish("news", str(n), qos, n) for n in (1, 2))
    core.store.stall()
    core.store.refuse_next(1)
    await device.send(first)
    await device.send(second)
    core.store.resume()
    await core.settle()
    assert device.link.is_closed
    await (await connect(core, "meter", stays=True)).send(first, second)
    assert await (await connect(core, "reader", stays=True)).drained_texts() == ["1", "2"]


async def test_a_message_that_no_longer_fits_ends_its_exchange(core):
    device = await listen(core, "news", 2, client_id="d", stays=True)
    await (await connect(core)).publish("news", "x" * 200, qos=2)
    [sent] = device.take("PUBLISH")
    await device.die()
    device = await connect(core, "d", stays=True, max_packet=100)
    assert [(each.kind, each.id) for each in device.take()] == [("PUBREL", sent.id)]


async def test_on_a_full_disk_a_clear_does_not_pass_the_value_before_it(core):
    await (await connect(core)).publish("state", "old", retain=True)
    device = await connect(core, "meter", stays=True)
    packets = [device.writer.publish("state", t, 2, n, retain=True) for n, t in ((1, "x"), (2, ""))]
    core.store.fill_disk()
    await device.send(*packets)
    assert device.link.is_closed
    core.store.mend()
    await (await connect(core, "meter", stays=True)).send(*packets)
    assert (await listen(core, "state")).texts() == []
