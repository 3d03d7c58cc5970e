"""An operator sees and manages MQTT's connections, sessions and groups."""

import json
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from websocket import create_connection

from mantou.testing import Broker
from tests.admin.test_backlog_rights import by_api, by_command
from tests.admin.test_commands import mantou
from tests.admin.web import eventually, segment
from tests.protocols.mqtt.device import FOR_EVER
from tests.protocols.mqtt.packets import Writer
from tests.store.mqtt_state import Mqtt
from tests.support.process import PATIENCE_S

METER, CREW = "/mqtt-sessions/meter", f"/mqtt-shared-subscriptions/{segment('crew/jobs/+')}"
PAGE = "/admin/subscriber.jsp?namespace=mqtt-session&clientId=meter"
FILTERS = {"kept/+": 2, "alarms/#": 1, "chatter": 0, "$share/crew/jobs/+": 1}
WEBSOCKET = {"timeout": PATIENCE_S, "suppress_origin": True, "http_no_proxy": ["127.0.0.1"]}
BROKER_BEAN = "org.apache.activemq:type=Broker,brokerName=localhost"


@pytest.fixture
def broker(tmp_path):
    """Topics under `kept.` have a retention."""
    with Broker(data=tmp_path, config=Path(__file__).parent / "conf" / "retention.xml") as started:
        yield started


@pytest.fixture
def device(broker):
    with ExitStack() as stack:
        yield lambda *client_id, **fields: stack.enter_context(Mqtt(broker, *client_id, **fields))


@pytest.fixture
def away(device):
    """The session `meter` has two messages waiting, and its group one."""
    meter, sender = device("meter"), device()
    for text, qos in FILTERS.items():
        meter.subscribe(text, qos)
    meter.leave()
    sender.publish("kept/1", "one", user=[("unit", "bar")], content_type="text/plain")
    sender.publish("alarms/fire", "two")
    sender.publish("jobs/1", "job")
    return sender


def rest(device, sender):
    """What the session still gets of its own filters."""
    meter = device("meter")
    sender.publish("kept/end", "end")
    packets = iter(meter.receive, None)
    bodies = (each.payload.decode() for each in packets if not each.topic.startswith("jobs"))
    return list(iter(bodies.__next__, "end"))


def test_connections_show_their_protocol_version_and_transport(broker, web, device, connect):
    connect(client_id="python")
    for version in 3, 4, 5:
        device(f"v{version}", version=version)
    with (
        closing(create_connection(broker.ws_url, subprotocols=["mqtt"], **WEBSOCKET)) as mqtt,
        closing(create_connection(broker.ws_url, subprotocols=["v12.stomp"], **WEBSOCKET)) as stomp,
    ):
        mqtt.send_binary(Writer(5).connect("page"))
        stomp.send("CONNECT\naccept-version:1.2\nclient-id:tab\n\n\0")
        mqtt.recv(), stomp.recv()
        listed = web.api("GET", "/connections")["items"]
        assert {e["client_id"]: (e["protocol"], e["version"], e["transport"]) for e in listed} == {
            "python": ("openwire", "12", "tcp"),
            "v3": ("mqtt", "3.1", "tcp"),
            "v4": ("mqtt", "3.1.1", "tcp"),
            "v5": ("mqtt", "5", "tcp"),
            "page": ("mqtt", "5", "websocket"),
            "tab": ("stomp", "1.2", "websocket"),
        }
        assert web.metrics()["mantou_protocol_connections", "mqtt", "websocket", "5"] == 1
        assert "STOMP 1.2 over WebSocket" in web.get("/admin/connections.jsp").text
        status = mantou(web.url, "status")
        assert "1 by MQTT 5 over WebSocket" in status
        assert f"WebSocket {broker.ws_port}" in status


def test_a_session_and_a_group_are_shown_with_their_own_filters(web, away):
    group, session = web.api("GET", "/subscriptions")["items"]

    assert session == web.api("GET", METER)
    assert (session["topic"], session["pending"]) == ("alarms.>,kept.*", 2)
    assert [tuple(each.values()) for each in session["filters"]] == [
        (text, qos, text in ("kept/+", "alarms/#")) for text, qos in FILTERS.items()
    ]
    assert group == web.api("GET", CREW)
    assert (group["topic"], group["queue"], group["pending"]) == ("jobs.*", None, 1)
    assert web.names(f"/subscriptions?search={segment('alarms/#')}") == ["mqtt"]
    figures = web.metrics()
    pending = "mantou_subscription_pending_messages"
    assert figures[pending, "meter", "mqtt", "mqtt", "alarms.>,kept.*"] == 2
    assert figures[pending, "", "mqtt", "durable", "crew/jobs/+", "jobs.*"] == 1
    assert "alarms.>,kept.*" in [each["topic"] for each in web.api("GET", "/holders")]
    for path in PAGE, "/admin/subscribers.jsp":
        assert "<code>alarms/#</code>" in web.get(path).text
    page = web.get("/admin/subscriber.jsp?namespace=mqtt-shared&subscriberName=crew/jobs/%2B")
    assert "<code>$share/crew/jobs/+</code>" in page.text
    assert ", ".join(FILTERS) in mantou(web.url, "subscriptions", "show", "--mqtt", "meter")
    shown = mantou(web.url, "subscriptions", "show", "--mqtt", "--shared", "$share/crew/jobs/+")
    assert "(mqtt-shared)" in shown


def test_a_connections_consumers_are_shown_with_their_filters(web, device, away):
    device("meter"), device("bare")
    consumers = web.api("GET", "/consumers?connection_id=meter")["items"]
    assert sorted((e["filters"], e["destination"], e["namespace"]) for e in consumers) == [
        (["alarms/#", "kept/+"], "topic://alarms.>,kept.*", "mqtt-session"),
        (["chatter"], "topic://chatter", None),
        (["jobs/+"], "topic://jobs.*", "mqtt-shared"),
    ]
    for path, text in {
        "connection.jsp?connectionID=meter": "<code>chatter</code>",
        "connection.jsp?connectionID=bare": "No filters",
        "topicSubscribers.jsp?JMSDestination=kept.1": "<code>kept/+</code>",
    }.items():
        assert text in web.get(f"/admin/{path}").text


def test_an_mqtt_message_is_browsed_like_any_other(web, away):
    first, second = web.messages(METER)
    assert (first["preview"], first["destination"]) == ("one", "topic://kept.1")
    assert first["properties"] == {
        "ActiveMQ.MQTT.QoS": 1,
        "content-type": "text/plain",
        "unit": "bar",
    }
    assert web.get(f"/api/v1{METER}/messages/{second['seq']}/body").body == b"two"
    assert len(web.messages(METER, selector="unit = 'bar'")) == 1
    page = web.get(f"{PAGE.replace('subscriber.', 'message.')}&seq={first['seq']}")
    assert "\none</pre>" in page.text


def test_jolokia_lists_browses_and_destroys_them(web, away):
    call = {"type": "read", "mbean": BROKER_BEAN, "attribute": "InactiveDurableTopicSubscribers"}
    beans = sorted(each["objectName"] for each in web.jolokia(call)["value"])
    read = [web.jolokia({"type": "read", "mbean": each})["value"] for each in beans]
    assert [(each["DestinationName"], each["PendingQueueSize"]) for each in read] == [
        ("jobs.*", 1),
        ("alarms.>,kept.*", 2),
    ]
    browsed = web.jolokia({"type": "exec", "mbean": beans[1], "operation": "browse"})
    assert len(browsed["value"]) == 2
    assert 'destinationName="alarms.&#62;,kept.*"' in web.get("/admin/xml/subscribers.jsp").text

    web.jolokia({"type": "exec", "mbean": beans[0], "operation": "destroy"})
    assert web.names("/subscriptions") == ["mqtt"]
    call = {"type": "exec", "mbean": BROKER_BEAN, "operation": "destroyDurableSubscriber"}
    web.jolokia(call | {"arguments": ["meter", "mqtt"]})
    assert web.names("/subscriptions") == []


@pytest.mark.parametrize("way", ["api", "console", "command"])
def test_a_deleted_session_leaves_nothing_behind_and_its_will_is_sent(
    broker, web, away, way, tmp_path
):
    will = {"topic": "wills/meter", "payload": "gone", "qos": 1, "delay": FOR_EVER}
    with Mqtt(broker, "meter", will=will) as meter:
        meter.send(meter.writer.publish("nowhere", "not released", 2, 9))
        meter.receive("PUBREC")
        assert web.refusal("DELETE", METER) == (
            409,
            "The MQTT session of client 'meter' is connected. Close its connection first.",
        )
    eventually(lambda: web.api("GET", METER)["active"], False)
    away.subscribe("wills/#")

    if way == "api":
        web.api("DELETE", METER)
    elif way == "console":
        fields = {"namespace": "mqtt-session", "clientId": "meter"}
        assert web.submit("deleteSubscriber", **fields).status == 303
    else:
        mantou(web.url, "subscriptions", "delete", "--mqtt", "meter", "--yes")

    assert away.take(1) == [("wills/meter", b"gone")]
    assert web.names("/subscriptions") == []
    broker.stop()
    export = mantou(web.url, "export", "-", "--data", str(tmp_path))
    assert '"type":"end"' in export
    assert '"mqtt' not in export


def test_a_backlog_is_skipped_rewound_moved_and_copied(web, device, away):
    run = ("topic://>", "copies", "--mqtt", "--client-id", "meter", "--yes")
    assert "Copied 2 messages" in mantou(web.url, "copy", *run)
    assert web.api("POST", f"{CREW}/move", to="jobs")["messages"] == 1
    assert web.api("POST", f"{METER}/move", to="moved", selector="unit = 'bar'")["messages"] == 1
    assert [each["preview"] for each in web.messages("/queues/moved")] == ["one"]
    assert [each["preview"] for each in web.messages(METER)] == ["two"]

    assert web.api("POST", f"{METER}/seek", to="end")["pending"] == 0
    mantou(web.url, "subscriptions", "seek", "--mqtt", "meter", "start")

    assert "one" in rest(device, away)  # which its topic's retention has kept


def test_a_connected_session_is_rewound_past_an_open_exchange(web, device):
    meter, sender = device("meter"), device()
    meter.subscribe("kept/+", 2)
    for packet_id in 1, 2:
        sender.send(sender.writer.publish("kept/1", str(packet_id), 2, packet_id))
    first, second = meter.receive(), meter.receive()
    meter.ack("PUBREC", first)
    meter.ack("PUBCOMP", meter.receive("PUBREL"))

    web.api("POST", f"{METER}/seek", to="start")

    replays = [meter.receive(), meter.receive()]
    assert [each.payload for each in replays] == [b"1", b"2"]
    assert len({each.id for each in (second, *replays)}) == 3
    for each in second, *replays:
        meter.ack("PUBREC", each)
        meter.ack("PUBCOMP", meter.receive("PUBREL"))
    eventually(lambda: [web.api("GET", METER)[k] for k in ("pending", "in_flight")], [0, 0])


@pytest.mark.parametrize(("text", "path"), [("jobs/+", METER), ("$share/crew/jobs/+", CREW)])
def test_a_dead_letter_is_retried_to_its_session_or_group_alone(web, device, text, path):
    meter, other = device("meter"), device("other")
    meter.subscribe(text)
    other.subscribe("jobs/#")
    other.publish("jobs/1", "job")
    meter.send(meter.writer.ack("PUBACK", meter.receive().id, 0x80))
    eventually(lambda: web.names("/queues"), ["ActiveMQ.DLQ"])
    eventually(lambda: web.pending("/queues/ActiveMQ.DLQ"), 1)
    [cause] = web.api("GET", "/queues/ActiveMQ.DLQ/causes")["items"]
    assert cause["namespace"] == web.api("GET", path)["namespace"]
    assert web.get("/admin/browse.jsp?JMSDestination=ActiveMQ.DLQ").status == 200

    assert web.api("POST", "/queues/ActiveMQ.DLQ/retry")["messages"] == 1

    assert meter.take(1) == [("jobs/1", b"job")]
    assert web.pending("/mqtt-sessions/other") == 1


def test_a_dead_letter_that_names_nobody_is_retried_to_a_named_session(web, device, away):
    web.send("/topics/kept.2", "lost", properties={"dlqDeliveryFailureCause": "From ActiveMQ."})
    web.api("POST", f"{METER}/move", to="ActiveMQ.DLQ")
    retried = mantou(web.url, "retry", "--mqtt", "--client-id", "meter", "--json", code=1)
    assert json.loads(retried)["messages"] == 1
    assert rest(device, away) == ["lost"]


def test_what_only_a_client_can_do_is_refused_by_name(web, away):
    fields = {"namespace": "mqtt-session", "clientId": "meter", "JMSDestination": "kept.1"}
    assert "Only an MQTT client can create" in web.submit("createSubscriber", **fields).text
    assert "cannot be shared" in web.submit("shareSubscriber", **fields).text
    assert web.refusal("GET", "/mqtt-sessions/nobody") == (
        404,
        "There is no MQTT session of client 'nobody'.",
    )


def test_a_session_takes_the_rights_on_each_of_its_filters():
    def who(attempt):
        return [user for user in ("nobody", "reader", "member", "root") if attempt(broker, user)]

    with Broker(config=Path(__file__).parent / "conf" / "shared.xml") as broker:
        for client_id, user, filters in [
            ("meter", "member", ["shop/+/new"]),
            ("wider", "root", ["shop/+/new", "secret"]),
            ("bare", "member", []),
        ]:
            with Mqtt(broker, client_id, login=(user, f"{user}-pw")) as client:
                for text in filters:
                    client.subscribe(text, 0 if text == "secret" else 1)
                client.leave()

        assert who(by_api("GET", METER)) == ["reader", "member", "root"]
        assert who(by_api("GET", f"{METER}/messages")) == ["reader", "member", "root"]
        assert who(by_api("GET", "/mqtt-sessions/wider")) == ["root"]
        assert who(by_api("GET", "/mqtt-sessions/bare")) == ["member", "root"]
        assert who(by_api("POST", f"{METER}/seek", to="end")) == ["member", "root"]
        assert who(by_command("subscriptions", "delete", "--mqtt", "meter")) == ["member"]


def test_a_sessions_page_shows_the_topic_of_each_message(web, away):
    assert "topic://alarms.fire" in web.get(PAGE).text
