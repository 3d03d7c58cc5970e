"""Every MQTT name comes back as it was, matches by MQTT's rules, and is a topic for the others."""

from random import Random

import pytest

from mantou.core.model.address import Address, Kind, queue, topic
from mantou.core.model.mqtt_names import address_of, topic_name_of
from tests.protocols.mqtt.device import connect, listen

LEVELS = [
    "a",
    "b",
    "",
    ".",
    "*",
    ">",
    ",",
    " ",
    "a b",
    "$x",
    "%2C",
    "%252C",
    "%",
    "a.b",
    "é",
    "queue:",
]


def matches(text, name):
    if name.startswith("$") and text[0] in "+#":
        return False
    wanted, given = text.split("/"), name.split("/")
    if wanted[-1] == "#":
        wanted, given = wanted[:-1], given[: len(wanted) - 1]
    return len(wanted) == len(given) and all(
        w in ("+", g) for w, g in zip(wanted, given, strict=True)
    )


def test_any_name_makes_the_round_trip():
    random = Random(1)
    for _ in range(5_000):
        name = "".join(random.choices([*LEVELS, "/", "25", "2C"], k=random.randint(1, 6)))
        address = address_of(name)
        assert (topic_name_of(address), address.parts(), address.is_pattern) == (
            name,
            [address],
            False,
        )


@pytest.mark.parametrize("stays", [False, True])
async def test_filters_match_new_and_retained_messages_as_the_specification_says(core, stays):
    random = Random(2)

    def draw(levels):
        return "/".join(random.choices(levels, k=random.randint(1, 3))) or "/"

    names = sorted({draw(LEVELS[: random.choice([3, 99])]) for _ in range(80)})
    filters = {draw([*LEVELS[:10], *"++++++"]) + random.choice(["", "/#"]) for _ in range(60)}
    sender = await connect(core)
    early = {
        text: await listen(core, text, client_id=text, stays=stays)
        for text in [*sorted(filters), "#"]
    }
    for name in names:
        await sender.publish(name, "x", retain=True)

    for text, device in early.items():
        expected = [name for name in names if matches(text, name)]
        assert [each.topic for each in await device.drain()] == expected, text
        assert sorted(each.topic for each in (await listen(core, text)).take()) == expected, text


async def test_the_limit_on_a_name_counts_what_the_client_wrote(core):
    listener, sender = await listen(core), await connect(core)
    assert await sender.publish("," * 1_024, "x") + await sender.publish("," * 1_025, "x") == [
        0,
        0x97,
    ]
    assert [each.topic for each in listener.take()] == ["," * 1_024]


@pytest.mark.parametrize(
    "text", ["", "a/#/b", "a+", "#a", "$share/g", "$share//a", "$share/+/a", "a\n"]
)
async def test_what_is_no_filter_is_refused_alone(core, text):
    device = await connect(core)
    await device.send(device.writer.subscribe(1, {text: 0, "fine": 1}))
    assert [each.codes for each in device.take()] == [[0x8F, 1]]


async def test_a_name_that_mqtt_forbids_is_escaped_and_advisories_stay_out(core):
    listener = await listen(core)
    await core.connect().send(topic("a*.b>\n"), "x")
    assert [each.topic for each in listener.take()] == ["a%2B/b%23%0A"]
    assert not any(each.address.is_advisory for each in core.broker.destinations)


async def test_selectors_and_virtual_topics_see_what_devices_send(core):
    jms, name = core.connect(), "VirtualTopic.sensors.1"
    selective = await jms.subscribe(topic(name), selector="site = 'north'")
    worker = await jms.subscribe(queue(f"Consumer.A.{name}"))
    device = await connect(core)
    fields = {"response_topic": "re/1", "correlation": b"42", "content_type": "text/csv"}
    await device.publish("VirtualTopic/sensors/1", "a", user=[("site", "north")], **fields)
    await device.publish("VirtualTopic/sensors/1", "b", qos=0, user=[("site", "south")])

    [content] = [each.content for each in selective.take()]
    assert (content.reply_to, content.correlation_id, content.persistent) == (
        topic("re.1"),
        "42",
        True,
    )
    assert content.properties == {
        "ActiveMQ.MQTT.QoS": 1,
        "content-type": "text/csv",
        "site": "north",
    }
    assert worker.texts() == [b"a", b"b"]


async def test_a_user_property_gives_the_broker_no_orders_and_still_arrives(core):
    listener, jms = await listen(core), await core.connect().subscribe(topic("a"))
    user = [("AMQ_SCHEDULED_DELAY", "9999"), ("mantouSubscriptionName", "s"), ("", "")]
    await (await connect(core)).publish("a", "x", user=user)

    assert [each.properties for each in listener.take()] == [{"user": user}]
    assert set(jms.take()[0].content.properties) == {"ActiveMQ.MQTT.QoS", "mantouMqttProperties"}


async def test_a_device_can_answer_a_requester_that_waits_at_a_temporary_queue(core):
    device, jms = await listen(core, "ask", 2), core.connect()
    replies = Address(Kind.TEMP_QUEUE, f"{jms.client.connection_id}:1")
    jms.client.create_destination(replies)
    requester = await jms.subscribe(replies)
    await jms.send(topic("ask"), "é?", reply_to=replies, correlation_id="7", properties={"n": 1})

    [asked] = await device.drain()
    found = asked.properties
    await device.publish(found["response_topic"], "yes", correlation=found["correlation"])

    assert (asked.payload.decode(), asked.qos, found["user"]) == ("é?", 2, [("n", "1")])
    assert [(each.text, each.content.correlation_id) for each in requester.take()] == [
        (b"yes", "7")
    ]


async def test_the_brokers_figures_come_at_once_and_when_they_change(core):
    everything, jms = await listen(core), await core.connect().subscribe(topic("$SYS.>"))
    device = await listen(core, "$SYS/broker/clients/+", client_id="d", stays=True)
    assert [(each.payload, each.retain) for each in device.take()] == [(b"3", True)]

    assert await (await connect(core)).publish("$SYS/broker/clients/connected", "0") == [0x87]
    await core.advance(30_000)

    assert (device.texts(), everything.take(), jms.take()) == (["4"], [], [])


@pytest.mark.parametrize("stays", [False, True])
async def test_a_send_to_a_list_of_topics_arrives_under_each_name(core, stays):
    device = await listen(core, "b/+", client_id="c", stays=stays)
    await core.connect().send(topic("a.1,b.1,b.2"), "x")
    assert [each.topic for each in await device.drain()] == ["b/1", "b/2"]
