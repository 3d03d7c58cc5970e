"""What a client may send and can take, and what it hears when it goes beyond that."""

import pytest

from mantou.core.model.access import Right
from mantou.core.model.address import queue, topic
from mantou.core.model.settings import MB, Limits, Policy
from mantou.security.authorization import GroupAccess
from tests.core.harness import numbered
from tests.protocols.mqtt.device import Device, away, connect, listen
from tests.protocols.mqtt.packets import Writer, frame, sized

V5 = Writer()
BAD_PACKETS = {
    "type 0": (b"\0\0", 0x81),
    "a second CONNECT": (V5.connect("x"), 0x82),
    "AUTH": (b"\xf0\0", 0x82),
    "a length of five bytes": (b"\x30\x80\x80\x80\x80\x01", 0x81),
    "too large": (b"\x30\xff\xff\xff\x7f", 0x95),
    "QoS 3": (frame(0x36, sized("a"), b"\0\1\0"), 0x81),
    "DUP with QoS 0": (V5.publish("a", "", dup=True), 0x81),
    "packet ID 0": (V5.publish("a", "", 1, 0), 0x81),
    "no topic": (V5.publish("", ""), 0x82),
    "a wildcard": (V5.publish("a/+", ""), 0x90),
    "a control character": (V5.publish("a\x1b", ""), 0x90),
    "not UTF-8": (V5.publish(b"\xed\xa0\x80", ""), 0x81),
    "a NUL": (V5.publish("a\0", ""), 0x81),
    "a topic past the end": (frame(0x30, b"\0\x09a"), 0x81),
    "alias 0": (V5.publish("a", "", alias=0), 0x94),
    "alias too high": (V5.publish("a", "", alias=101), 0x94),
    "unknown alias": (V5.publish("", "", alias=1), 0x82),
    "an identifier": (V5.publish("a", "", identifier=1), 0x82),
    "a property of CONNECT": (V5.publish("a", "", session_expiry=1), 0x81),
    "a property twice": (frame(0x30, sized("a"), b"\4\1\0\1\0"), 0x82),
    "a wildcard to respond to": (V5.publish("a", "", response_topic="#"), 0x82),
    "too many properties": (V5.publish("a", "", user=[("k", "v")] * 1_001), 0x97),
    "SUBSCRIBE's flags": (b"\x80" + V5.subscribe(1, {"a": 0})[1:], 0x81),
    "no filter": (V5.subscribe(1, {}), 0x82),
    "reserved options": (V5.subscribe(1, {"a": 0x40}), 0x81),
    "retain handling 3": (V5.subscribe(1, {"a": 0x30}), 0x82),
    "shared and no local": (V5.subscribe(1, {"$share/g/a": 4}), 0x82),
    "identifier 0": (V5.subscribe(1, {"a": 0}, identifier=0), 0x82),
    "nothing to unsubscribe": (V5.unsubscribe(1), 0x82),
    "PUBREL's flags": (b"\x60\2\0\1", 0x81),
    "a ping with a body": (b"\xc0\1\0", 0x81),
}


@pytest.mark.parametrize("case", BAD_PACKETS)
async def test_a_bad_packet_closes_its_connection_with_its_reason_and_nothing_else(core, case):
    listener, device = await listen(core), await connect(core)
    packet, reason = BAD_PACKETS[case]
    await device.send(V5.publish("a", "before"), packet, V5.publish("a", "after"))

    assert (device.last_word(), listener.texts(), listener.link.is_closed) == (
        reason,
        ["before"],
        False,
    )


@pytest.mark.parametrize(
    ("version", "packet", "reason"),
    [
        (4, Writer(6).connect("x"), 1),
        (4, Writer(4).connect("", clean=False), 2),
        (3, Writer(3).connect(""), 2),
        (5, V5.connect("x" * 2_000), 0x85),
        (5, V5.connect("x", auth_method="SCRAM-SHA-1"), 0x8C),
        (5, V5.connect("x", receive_maximum=0), 0x82),
        (5, V5.connect("x").replace(b"\5\2", b"\5\3"), 0x81),
        (4, Writer(4).connect("x").replace(b"\4\2", b"\4\3"), None),
        (4, Writer(4).connect("x").replace(b"MQTT", b"AMQP"), None),
        (5, V5.publish("a", "x"), None),
        (5, b"\x10\x80\x80\x10", None),
    ],
)
async def test_a_bad_connect_is_refused_in_its_own_version(core, version, packet, reason):
    device = Device(core, version)
    await device.send(packet)
    assert (device.last_word(), len(core.broker.clients)) == (reason, 0)


async def test_a_stream_may_be_cut_anywhere(core):
    listener, device = await listen(core), Device(core)
    for byte in V5.connect("x") + V5.publish("a", "b" * 200, 1, 1) + b"\xc0\0":
        await device.send(bytes([byte]))
    assert [each.kind for each in device.take()] == ["CONNACK", "PUBACK", "PINGRESP"]
    assert listener.texts() == ["b" * 200]


async def test_a_connack_says_what_holds(core):
    link = {"max_mqtt_frame_bytes": 5_000, "mqtt_default_keep_alive_ms": 30_000}
    device = await connect(core, link=link)
    told = device.connack.properties
    assert told.pop("assigned_id") == device.link.client.client_id
    assert told == {"max_packet": 5_000, "alias_maximum": 100, "keep_alive": 30}
    assert device.link.read_timeout_ms == 45_000
    assert (await connect(core, link=link, keep_alive_s=2)).link.read_timeout_ms == 3_000


@pytest.mark.parametrize("qos", [1, 2])
async def test_the_receive_maximum_holds_over_all_of_a_sessions_subscriptions(core, qos):
    device = await listen(core, "a", qos, client_id="d", stays=True, receive_maximum=3)
    await device.subscribe("$share/g/b", 1)
    sender = await connect(core)
    await sender.publish("a", *numbered(10), qos=qos)
    await sender.publish("b", *numbered(10))

    got, unanswered = [], []
    while unanswered := unanswered + device.take():
        assert len(unanswered) <= 3
        got.append(unanswered.pop(0))
        await device.ack("PUBACK" if got[-1].qos == 1 else "PUBREC", got[-1])
        await device.ack("PUBCOMP", *device.take("PUBREL"))

    for name in "ab":
        assert [each.payload.decode() for each in got if each.topic == name] == numbered(10)
    assert "b" in [each.topic for each in got[:8]], "neither waits for the other to end"


async def test_a_message_that_is_too_large_for_a_client_is_a_dead_letter(core):
    device = await listen(core, "a", client_id="d", stays=True, max_packet=100)
    roomy = await listen(core, "a")
    await (await connect(core)).publish("a", "x" * 100, "small")

    assert (device.texts(), len(roomy.take())) == (["small"], 2)
    assert await core.texts(queue("ActiveMQ.DLQ")) == [b"x" * 100]


async def test_aliases_stand_for_topics_both_ways(core):
    listener, sender = await listen(core, alias_maximum=1), await connect(core)
    for name in ("a", "", "b", ""):
        await sender.publish(name, "x", alias=7)

    got = [(each.topic, each.properties.get("alias")) for each in listener.take()]

    assert got == [("a", 1), ("", 1), ("b", None), ("b", None)]


@pytest.mark.parametrize("size", [0, 5_000, 200_000, 3 * MB])
@pytest.mark.parametrize("qos", [0, 2])
async def test_a_payload_of_any_size_arrives_whole(core, size, qos):
    listeners = [
        await listen(core, "a", 2, version=v, client_id=str(v), stays=v == 5) for v in (4, 5)
    ]
    payload = bytes(range(250)) * (size // 250)
    await (await connect(core)).publish("a", payload, payload, qos=qos)
    for listener in listeners:
        assert [each.payload for each in await listener.drain()] == [payload] * 2


async def test_a_slow_subscriber_that_leaves_one_topic_loses_nothing_of_another(start):
    core = await start(limits=Limits(max_memory_bytes=4 * MB))
    device, other = (
        await listen(core, "a", receive_maximum=1),
        await listen(core, "a", receive_maximum=1),
    )
    await device.subscribe("b")
    sender, padding = await connect(core), " " * 100_000
    for number in range(60):
        await sender.publish("ab"[number % 2], f"{number}{padding}")
    assert core.broker.destinations.get(topic("a")).overflow.log.count
    await device.unsubscribe("a")
    await sender.publish("a", *[f"-1{padding}"] * 10)

    got = [int(each.payload) for each in await device.drain()]

    assert [n for n in got if n % 2] == list(range(1, 60, 2))
    assert len(await other.drain()) == 40


async def test_a_full_topic_refuses_by_reason_or_before_5_by_hanging_up(start):
    core = await start(default_policy=Policy(max_bytes=10))
    await away(core, "d", "a")
    modern, older = await connect(core), await connect(core, "old", version=4)

    assert await modern.publish("a", "1", "2") == [0, 0x97]
    assert await older.publish("a", "3") == []
    assert (modern.link.is_closed, older.link.is_closed) == (False, True)


async def test_answers_keep_their_order_behind_a_send_that_waits_for_room(start):
    core = await start(default_policy=Policy(max_bytes=10, full_timeout_ms=None))
    await away(core, "d", "a")
    device = await connect(core)
    await device.send(*(V5.publish(name, "x", 1, n) for n, name in enumerate("aab", 1)))
    assert [each.id for each in device.take()] == [1]

    await (await connect(core, "d", stays=True)).drain()
    await core.advance(1_000)

    assert [each.id for each in device.take()] == [2, 3]


class OwnTopics(GroupAccess):
    """Each user has the topics under their name, and anyone those under `open`."""

    def __init__(self):
        super().__init__(None, frozenset())
        self.revoked = set()

    def allows(self, user, right, address):
        is_mine = address.name.partition(".")[0] in ("open", user.name)
        return is_mine and (right, address.name) not in self.revoked

    def is_administrator(self, user):
        return False


@pytest.fixture
async def guarded(core):
    core.access = OwnTopics()
    await core.restart()
    return core


ANN, BOB = ("ann", "secret"), ("bob", "secret")


@pytest.mark.parametrize(
    ("version", "login", "code"),
    [(4, (), 5), (4, ("ann", "x"), 4), (5, (), 0x87), (5, ("ann", "x"), 0x86)],
)
async def test_a_login_that_fails_says_so(guarded, version, login, code):
    assert (await connect(guarded, "d", version=version, login=login)).connack.codes == [code]


async def test_rights_hold_for_filters_sends_retained_messages_and_wills(guarded):
    await (await connect(guarded, login=ANN)).publish("ann/x", "private", retain=True)
    bob = await connect(guarded, login=BOB)

    refused = [
        await bob.subscribe(text) for text in ("ann/x", "#", "+/x", "$share/g/bob/x", "$SYS/#")
    ]
    assert refused == [0x87] * 5
    assert await bob.publish("ann/x", "", retain=True) == [0x87]
    will = {"topic": "ann/x", "payload": "forged"}
    assert (await connect(guarded, login=BOB, will=will)).connack.codes == [0x87]
    assert (bob.take(), (await listen(guarded, "ann/#", login=ANN)).texts()) == ([], ["private"])


@pytest.mark.parametrize("stays", [False, True])
async def test_no_other_user_can_resume_end_or_take_over_a_session(guarded, stays):
    ann = await listen(guarded, "open/x", client_id="d", stays=True, login=ANN)
    assert (await connect(guarded, "d", stays=stays, login=BOB)).connack.codes == [0x85]
    await ann.die()
    assert (await connect(guarded, "d", stays=stays, login=BOB)).connack.codes == [0x87]
    assert (await connect(guarded, "d", stays=True, login=ANN)).connack.is_present


async def test_a_right_that_was_taken_away_stops_a_backlog_and_a_will(guarded):
    await away(guarded, "d", "open/x", login=ANN)
    will = {"topic": "open/will", "payload": "gone", "retain": True}
    await (await connect(guarded, login=BOB, will=will)).publish("open/x", "kept")
    guarded.access.revoked = {(Right.READ, "open.x"), (Right.WRITE, "open.will")}
    await guarded.restart(crash=True)

    refused = await connect(guarded, "d", stays=True, login=ANN)
    assert (refused.connack.codes, refused.take()) == ([0x87], [])
    assert (await listen(guarded, "open/will", login=ANN)).take() == []
    guarded.access.revoked = set()
    assert (await connect(guarded, "d", stays=True, login=ANN)).texts() == ["kept"]


async def test_a_message_that_just_fits_goes_without_an_alias(core):
    device = await listen(core, "t", 0, client_id="c", max_packet=64, alias_maximum=5)
    await (await connect(core)).publish("t", "x" * 58)
    assert device.texts() == ["x" * 58]


@pytest.mark.parametrize("text", ["a/#/b", "a+", ""])
async def test_before_version_5_a_malformed_filter_ends_the_connection(core, text):
    for packet in Writer(4).subscribe(1, {text: 0}), Writer(4).unsubscribe(1, text):
        device = await connect(core, version=4)
        await device.send(packet)
        assert device.link.is_closed
        assert device.take() == []


async def test_only_the_broker_says_who_the_sender_is(start):
    core = await start(populate_user_id=True)
    core.access = OwnTopics()
    await core.restart()
    reader, bob = await listen(core, "open/x", login=ANN), await connect(core, login=BOB)
    await bob.publish("open/x", "forged", user=[("JMSXUserID", "admin"), ("a", "b")])
    await bob.publish("open/x", "hidden", correlation=b"\xff", user=[("a", "b")])
    expected = [("a", "b"), ("JMSXUserID", "bob")]
    assert [each.properties["user"] for each in reader.take()] == [expected] * 2


async def test_a_reader_gets_a_retained_message_whose_topic_is_not_open(core):
    core.access = OwnTopics()
    await core.restart()
    await (await connect(core, login=ANN)).publish("open/x", "value", retain=True)
    await core.restart()
    core.access.revoked = {(Right.ADMIN, "open.x")}
    assert (await listen(core, "open/x", login=BOB)).texts() == ["value"]


async def test_another_protocol_cannot_speak_under_sys(core):
    name, keep = topic("$SYS.broker.version"), {"ActiveMQ.Retain": True}
    await core.connect().send(name, "forged", properties=keep)
    device = await listen(core, "$SYS/broker/version")
    await core.connect().send(name, "forged")
    assert [text.split()[0] for text in device.texts()] == ["Mantou"]


async def test_a_packet_with_more_filters_than_any_session_has_is_refused(core):
    device = await connect(core)
    await device.send(frame(0x82, b"\0\1\0", (sized("a") + b"\0") * 20_001))
    assert device.last_word() == 0x97


async def test_before_version_5_nothing_passes_a_publish_that_found_no_room(start):
    core = await start(default_policy=Policy(max_bytes=3_000))
    await away(core, "reader", "a")
    sender = await connect(core, "p", version=4)
    texts = ["1" * 1_000, "2" * 2_500, "3"]
    await sender.send(*(sender.writer.publish("a", t, 1, n) for n, t in enumerate(texts, 1)))
    assert sender.link.is_closed
    assert [each.id for each in sender.take()] == [1]
    assert await (await connect(core, "reader", stays=True)).drained_texts() == texts[:1]


async def test_wills_that_wait_for_room_have_a_limit(start):
    core = await start(default_policy=Policy(max_bytes=10), limits=Limits(max_memory_bytes=1 * MB))
    await away(core, "monitor", "gone")
    await (await connect(core)).publish("gone", "fills it")
    will, codes = {"topic": "gone", "payload": "x" * 60_000, "qos": 1}, []
    for client_id in "abcdea":
        device = await connect(core, client_id, will=will)
        codes += device.connack.codes
        await device.die()
    assert codes == [0, 0, 0, 0, 0x97, 0]
    await (await connect(core, "monitor", stays=True)).drain()
    await core.advance(5_000)
    assert (await connect(core, will=will)).connack.codes == [0]


async def test_another_user_cannot_cancel_a_will_that_waits(start):
    core = await start(default_policy=Policy(max_bytes=10))
    core.access = OwnTopics()
    await core.restart()
    await away(core, "monitor", "ann/gone", login=ANN)
    will = {"topic": "ann/gone", "payload": "will", "qos": 1}
    device = await connect(core, "d", login=ANN, will=will)
    await device.publish("ann/gone", "fills it")
    await device.die()
    await connect(core, "d", login=BOB)
    monitor = await connect(core, "monitor", stays=True, login=ANN)
    assert await monitor.drained_texts() == ["fills it"]
    await core.advance(5_000)
    assert await monitor.drained_texts() == ["will"]


async def test_a_figure_under_sys_opens_no_topic(core):
    assert len((await listen(core, "$SYS/broker/uptime")).texts()) == 1
    assert core.broker.destinations.get(topic("$SYS.broker.uptime")) is None


async def test_at_the_limit_on_topics_the_session_that_keeps_them_is_named(start):
    core = await start(limits=Limits(max_destinations=50))
    await away(core, "archive", "orders/#")
    sender = await connect(core)
    for number in range(1, 51):
        await sender.send(V5.publish(f"orders/{number}", "x", 1, number))
    await sender.send(V5.publish("alarm", "x", 1, 99))
    refusal = sender.take()[-1]
    assert refusal.codes == [0x97]
    assert "'archive'" in refusal.properties["reason"]
