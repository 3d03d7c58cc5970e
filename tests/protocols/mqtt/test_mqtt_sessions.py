"""A session keeps its filters and its backlog for as long as its client has asked."""

import pytest

from mantou.core.model.address import queue, topic
from mantou.core.model.pacer import Pacer
from mantou.core.model.settings import Limits
from mantou.core.model.subscription_key import mqtt_session
from mantou.core.persistence.storage import NoteRecord
from tests.protocols.mqtt.device import NO_LOCAL, Device, away, connect, listen

DLQ = queue("ActiveMQ.DLQ")


async def mqtt_notes(core):
    await core.advance(1_000)
    records = await core.broker.commits.call(core.store.load)
    return [r.name for r in records if isinstance(r, NoteRecord) and r.name.startswith("mqtt:")]


@pytest.mark.parametrize("version", [3, 4, 5])
@pytest.mark.parametrize("qos", [1, 2])
async def test_a_session_gets_what_it_missed_in_one_order_after_a_crash(core, version, qos):
    await away(core, "meter", "a/+", qos, version=version)
    await away(core, "meter", "b", qos, version=version)
    sender = await connect(core, "sender", version=version)
    for name in ("a/1", "b", "c", "a/2", "a/1"):
        assert await sender.publish(name, name, qos=qos) == [0]
    await core.restart(crash=True)

    device = await connect(core, "meter", version=version, stays=True)

    assert device.connack.is_present == (version > 3)
    got = await device.drain()
    assert [(each.topic, each.qos) for each in got] == [
        (t, qos) for t in ("a/1", "b", "a/2", "a/1")
    ]
    await core.restart()
    assert (await connect(core, "meter", version=version, stays=True)).take() == []


async def test_a_message_is_stored_once_for_all_sessions(core):
    for number in range(20):
        await away(core, f"meter{number}", "news")
    await (await connect(core)).publish("news", "one")
    assert core.store.stored_rows() == 1


async def test_nothing_is_answered_before_it_is_stored(core):
    await away(core, "meter", "news")
    device = await connect(core, "sender", stays=True)
    writer = device.writer
    core.store.stall()
    await device.send(writer.publish("news", "a", 1, 1), writer.publish("news", "b", 2, 2))
    assert device.take() == []

    core.store.resume()
    await core.settle()
    assert [(each.kind, each.id) for each in device.take()] == [("PUBACK", 1), ("PUBREC", 2)]
    for packet, answer in (
        (writer.ack("PUBREL", 2), "PUBCOMP"),
        (writer.subscribe(3, {"x": 1}), "SUBACK"),
        (writer.unsubscribe(4, "x"), "UNSUBACK"),
    ):
        core.store.stall()
        await device.send(packet)
        assert device.take() == []
        core.store.resume()
        await core.settle()
        assert [each.kind for each in device.take()] == [answer]


@pytest.mark.parametrize("crash", [False, True])
async def test_what_was_not_acknowledged_comes_again_under_its_packet_id(core, crash):
    device = await listen(core, "news", client_id="meter", stays=True)
    await (await connect(core)).publish("news", "a", "b")
    first, second = device.take()
    await device.ack("PUBACK", first)
    await core.advance(100)
    await (core.restart(crash=True) if crash else device.die())

    [again] = (await connect(core, "meter", stays=True)).take()

    assert (again.payload, again.id, again.dup, second.dup) == (b"b", second.id, True, False)


async def test_a_device_that_keeps_dropping_out_costs_no_message_its_place(core):
    await away(core, "meter", "news")
    await (await connect(core)).publish("news", "a", "b")
    for _ in range(20):
        device = await connect(core, "meter", stays=True)
        assert device.texts() == ["a", "b"]
        await device.die()


async def test_a_new_filter_begins_after_what_others_have_yet_to_read(core):
    await away(core, "other", "news")
    await away(core, "meter", "weather")
    sender = await connect(core)
    await sender.publish("news", "old")
    await away(core, "meter", "#")
    await sender.publish("news", "new")
    await core.restart(crash=True)

    assert await (await connect(core, "meter", stays=True)).drained_texts() == ["new"]


async def test_to_unsubscribe_gives_up_only_what_no_other_filter_matches(core):
    await away(core, "meter", "a/#")
    await away(core, "meter", "a/1")
    sender = await connect(core)
    await sender.publish("a/1", "first", "kept")
    await sender.publish("a/2", "given up")
    device = await connect(core, "meter", stays=True, receive_maximum=1)

    assert await device.unsubscribe("a/#") == [0]
    assert await device.unsubscribe("a/#") == [0x11]
    await core.restart(crash=True)

    assert await (await connect(core, "meter", stays=True)).drained_texts() == ["first", "kept"]


async def test_a_filter_of_qos_0_keeps_no_backlog_and_still_comes_back(core):
    await away(core, "meter", "news", 0)
    await (await connect(core)).publish("news", "missed")
    assert core.store.stored_rows() == 0
    await core.restart(crash=True)

    device = await connect(core, "meter", stays=True)
    await (await connect(core)).publish("news", "seen")

    assert [(each.payload, each.qos) for each in device.take()] == [(b"seen", 0)]


async def test_a_filter_that_is_lowered_to_qos_0_keeps_its_backlog(core):
    await away(core, "meter", "news")
    await (await connect(core)).publish("news", "a", "b")
    device = await connect(core, "meter", stays=True, receive_maximum=1)
    await device.subscribe("news", 0)

    assert [(each.payload, each.qos) for each in await device.drain()] == [(b"a", 1), (b"b", 0)]
    await device.die()
    assert (await connect(core, "meter", stays=True)).take() == []


@pytest.mark.parametrize("stays", [False, True])
async def test_overlapping_filters_give_one_copy_at_the_highest_qos(core, stays):
    device = await connect(core, "meter", stays=stays)
    for identifier, (text, qos) in enumerate({"a/#": 0, "a/+": 2, "a/1": 1, "b": 2}.items(), 1):
        await device.subscribe(text, qos, identifier=identifier)
    await (await connect(core)).publish("a/1", "x", qos=2)

    [got] = await device.drain()

    assert (got.qos, sorted(got.properties["identifier"])) == (2, [1, 2, 3])


@pytest.mark.parametrize("stays", [False, True])
async def test_no_local_keeps_back_only_the_clients_own_messages(core, stays):
    device = await listen(core, "a/#", 1 | NO_LOCAL, client_id="meter", stays=stays)
    await device.subscribe("a/echo", 0)
    await device.publish("a/1", "own")
    await device.publish("a/echo", "echoed", user=[("k", "v")])
    await (await connect(core)).publish("a/1", "other's")

    got = await device.drain()

    assert [(each.payload, each.qos) for each in got] == [(b"echoed", 0), (b"other's", 1)]
    assert got[0].properties == {"user": [("k", "v")]}


async def test_a_clean_start_ends_the_session_and_leaves_nothing_in_the_store(core):
    await away(core, "meter", "news", 2)
    device = await connect(core, "meter", stays=True)
    await device.send(device.writer.publish("news", "a", 2, 7))
    assert set(await mqtt_notes(core)) == {
        "mqtt:session",
        "mqtt:filter",
        "mqtt:received",
        "mqtt:sent",
    }

    fresh = await connect(core, "meter")

    assert (device.last_word(), fresh.connack.is_present, fresh.take()) == (0x8E, False, [])
    assert await mqtt_notes(core) == []
    assert len(core.broker.subscriptions) == 0


@pytest.mark.parametrize(("away_ms", "is_present"), [(59_000, True), (60_000, False)])
@pytest.mark.parametrize("restarts", [False, True])
async def test_a_session_expires_when_it_has_asked_to(core, away_ms, is_present, restarts):
    await away(core, "meter", "news", session_expiry=60)
    await (core.restart(down_ms=away_ms) if restarts else core.leap(away_ms))

    assert (await connect(core, "meter", stays=True)).connack.is_present == is_present


async def test_a_session_never_expires_while_it_is_connected(core):
    await away(core, "meter", "news", session_expiry=60)
    await connect(core, "meter", stays=True, session_expiry=60)
    await core.leap(3_600_000)
    await core.restart(crash=True, down_ms=3_600_000)

    assert (await connect(core, "meter", stays=True)).connack.is_present


async def test_a_disconnect_can_end_a_session_and_cannot_keep_one_that_was_to_end(core):
    await (await connect(core, "meter", stays=True)).disconnect(session_expiry=0)
    device = await connect(core, "meter", clean=False)
    assert not device.connack.is_present

    await device.disconnect(session_expiry=60)

    assert device.last_word() == 0x82


async def test_an_operator_ends_a_session_by_deleting_its_subscription(core):
    await away(core, "meter", "news")
    await away(core, "meter", "$share/g/jobs")
    core.broker.subscriptions.delete(mqtt_session("meter"))

    assert await mqtt_notes(core) == []
    assert len(core.broker.subscriptions) == 0
    assert not (await connect(core, "meter", stays=True)).connack.is_present


async def test_a_session_and_a_jms_subscription_of_one_client_id_are_apart(core):
    await core.drain(topic("news"), "meter", name="mqtt")
    await (await connect(core)).publish("news", "a")
    await (await connect(core, "meter")).disconnect()

    assert await core.texts(topic("news"), "meter", name="mqtt") == [b"a"]


async def test_a_connector_can_forbid_taking_over(core):
    first = await connect(core, "meter")
    second = await connect(core, "meter", link={"allow_link_stealing": False})
    assert (second.connack.codes, first.link.is_closed) == ([0x85], False)


async def test_the_filters_of_a_session_have_a_limit(start):
    device = await connect(await start(limits=Limits(max_consumers_per_connection=2)))
    await device.send(device.writer.subscribe(1, {"a": 0, "b": 1, "c": 0}))
    [answer] = device.take()
    assert answer.codes == [0, 1, 0x97]
    assert "max_consumers_per_connection" in answer.properties["reason"]
    assert await device.subscribe("a", 2) == 2


async def test_packets_may_follow_a_connect_at_once(core):
    device = Device(core)
    writer = device.writer
    await device.send(
        writer.connect("meter", session_expiry=9),
        writer.subscribe(1, {"a": 1}),
        writer.publish("a", "x", 1, 2),
        writer.unsubscribe(3, "b"),
    )
    assert device.texts() == ["x"]
    assert [each.kind for each in device.take()] == ["CONNACK", "SUBACK", "PUBACK", "UNSUBACK"]


async def test_an_expired_message_is_a_dead_letter_and_a_late_one_says_what_is_left(core):
    await away(core, "meter", "news")
    sender = await connect(core)
    await sender.publish("news", "short", expiry=5)
    await sender.publish("news", "long", expiry=60)
    await core.advance(10_000)

    [got] = (await connect(core, "meter", stays=True)).take()

    assert (got.payload, got.properties["expiry"]) == (b"long", 50)
    assert await core.texts(DLQ) == [b"short"]


async def test_a_clean_start_is_stored_before_the_connection_that_took_over_is_accepted(core):
    await away(core, "meter", "news")
    core.store.stall()
    await connect(core, "meter")
    second = await connect(core, "meter")
    assert second.connack is None

    core.store.resume()
    await core.settle()

    assert [each.codes for each in second.take("CONNACK")] == [[0]]


async def test_what_is_buffered_for_a_filter_ends_with_it(core):
    device = await listen(core, "news", receive_maximum=1)
    await device.subscribe("other")
    sender = await connect(core)
    await sender.publish("news", "1", "2", "3")
    await sender.publish("other", "4")
    await device.unsubscribe("news")
    assert await device.drained_texts() == ["1", "4"]


async def test_no_local_leaves_out_the_sessions_own_will(core):
    monitor = await listen(core, "state")
    will = {"topic": "state", "payload": "gone", "qos": 1}
    device = await listen(core, "state", 1 | NO_LOCAL, client_id="bridge", stays=True, will=will)
    await device.die()
    assert monitor.texts() == ["gone"]
    assert (await connect(core, "bridge", stays=True)).texts() == []


async def test_what_a_client_sent_behind_a_pause_counts_though_it_hangs_up(core):
    monitor = await listen(core, "state")
    will = {"topic": "state", "payload": "lost"}
    device = await listen(core, "a", client_id="d", stays=True, will=will)
    writer = device.writer
    device.post(writer.unsubscribe(2, "a"), writer.publish("state", "bye"), writer.disconnect())
    await device.die()
    assert monitor.texts() == ["bye"]


async def test_a_packet_of_many_filters_may_take_several_turns(core, monkeypatch):
    monkeypatch.setattr(Pacer, "is_due", True)
    device = await connect(core, "d", stays=True)
    writer = device.writer
    await device.send(writer.subscribe(1, {"a": 1, "b+": 1, "c": 0}), writer.publish("c", "x"))
    assert [(each.kind, each.codes) for each in device.take("SUBACK")] == [("SUBACK", [1, 0x8F, 0])]
    assert device.texts() == ["x"]
