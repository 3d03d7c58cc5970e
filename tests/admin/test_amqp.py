"""An operator sees and manages AMQP's connections, consumers, messages and subscriptions."""

import html
import json
import re
from base64 import b64encode
from contextlib import ExitStack
from uuid import UUID

import pytest

from mantou.core.model.content import Byte, Char, Float, Long, Short
from mantou.wire.amqp.types import (
    DecimalBits,
    Described,
    Encoded,
    Map,
    Symbol,
    Timestamp,
    UByte,
    UInt,
    ULong,
    UShort,
)
from mantou.wire.amqp.writer import described
from tests.admin.test_commands import mantou
from tests.admin.web import HOSTILE, segment
from tests.protocols.amqp.frames import bare_of, message
from tests.protocols.amqp.wire import Amqp
from tests.support.process import Process, clean_environment
from tests.support.serve import MANTOU

AN_ID = UUID(int=5)
NAME = "com%2Eacme%2EListener|app"
PATH = f"/shared-subscriptions/{segment(NAME)}"
SHARED = {"name": "com.acme.Listener", "durable": 2, "capabilities": ["shared"]}
BROKER_BEAN = "org.apache.activemq:type=Broker,brokerName=localhost"
# A value of each type, and how JSON holds it.
VALUES = [
    (None, None),
    (True, True),
    *((kind(200), 200) for kind in (UByte, UShort, UInt, ULong, Short, int, Long, Timestamp)),
    (Byte(-1), -1),
    (ULong(2**64 - 1), "18446744073709551615"),
    (Float(19.99), 19.99),
    (float("nan"), "NaN"),
    (DecimalBits(bytes.fromhex("b18007cf")), "-19.99"),
    (Char("🥟"), "🥟"),
    (AN_ID, str(AN_ID)),
    (b"\0\xff", "AP8="),
    (HOSTILE, HOSTILE),
    (Symbol("symbol"), "symbol"),
    (Described(Symbol("unit"), 3), 3),
]
GIVEN, SHOWN = (list(column) for column in zip(*VALUES, strict=True))
BODIES = [
    (described(0x77, HOSTILE), "text", HOSTILE),
    (described(0x77, None), "text", None),
    (described(0x75, b"\0") + described(0x75, b"\xff"), "bytes", "AP8="),
    (b"", "bytes", ""),
    (described(0x77, Map([(1, GIVEN), (HOSTILE, {})])), "map", {"1": SHOWN, HOSTILE: {}}),
    (described(0x76, GIVEN) + described(0x76, [1]), "stream", [*SHOWN, 1]),
    (described(0x77, Encoded(b"\xe0\4\2\x54\1\2")), "stream", [1, 2]),
    (described(0x77, AN_ID), "bytes", b64encode(described(0x77, AN_ID)).decode()),
]


@pytest.fixture
def amqp(broker):
    with ExitStack() as stack:
        yield lambda *name: stack.enter_context(Amqp.at(broker.amqp_port, *name))


@pytest.fixture
def away(amqp):
    """The shared subscription has no member, and two messages."""
    client = amqp("app")
    client.receiver("topic://kept.orders", credit=0, **SHARED)
    client.send("topic://kept.orders", message("one"), message("two"))
    client.leave()


def links(page, name):
    return [html.unescape(each) for each in re.findall(f'href="(/admin/{name}[^"]*)"', page.text)]


def test_a_connection_shows_its_protocol_and_can_be_closed(broker, web, amqp):
    client = amqp("app")
    client.sender("orders")

    [row] = web.api("GET", "/connections")["items"]
    assert (row["client_id"], row["protocol"], row["version"]) == ("app", "amqp", "1.0")
    assert row["producers"] == 1
    assert web.metrics()["mantou_protocol_connections", "amqp", "tcp", "1.0"] == 1
    assert "AMQP 1.0" in web.get("/admin/connections.jsp").text
    status = mantou(web.url, "status")
    assert "1 by AMQP 1.0" in status and f"AMQP {broker.amqp_port}" in status
    web.api("DELETE", "/connections/app")
    assert client.expect("close").error.condition == "amqp:connection:forced"


def test_a_consumer_shows_the_credit_that_it_has_left(web, amqp, connect, away):
    client = amqp("app")
    member = client.receiver("topic://kept.orders", credit=1_236, **SHARED)
    client.receive(member), client.receive(member)
    connect().queue("other").subscribe(prefetch=7)

    rows = web.api("GET", "/consumers")["items"]
    assert {(e["prefetch"], e["credit"], e["in_flight"]) for e in rows} == {
        (0, 1_234, 2),
        (7, None, 0),
    }
    page = web.get(f"/admin/subscriber.jsp?namespace=shared&subscriberName={segment(NAME)}")
    assert "1,234<small>link credit" in page.text
    assert "credit 1,234" in mantou(web.url, "subscriptions", "show", "--shared", NAME)
    pattern = f"{BROKER_BEAN},endpoint=Consumer,*"
    beans = web.jolokia({"type": "read", "mbean": pattern})["value"].values()
    assert {each["PrefetchSize"] for each in beans if "PrefetchSize" in each} >= {1_234, 7}


def test_a_message_is_shown_with_every_kind_of_body_and_property(broker, web, amqp):
    application = {f"p{place}": value for place, value in enumerate(GIVEN)}
    head = message(application=application, message_id=AN_ID, correlation_id=b"\1", subject=HOSTILE)
    amqp().send("orders", *(head + body for body, _, _ in BODIES))

    for listed, (_, kind, body) in zip(web.messages("/queues/orders"), BODIES, strict=True):
        path = f"/queues/orders/messages/{listed['seq']}"
        shown = web.api("GET", path)
        assert (shown["body_kind"], shown["body"], shown["error"]) == (kind, body, None)
        assert list(shown["properties"].values()) == SHOWN
        assert (shown["id"], shown["type"]) == (f"ID:AMQP_UUID:{AN_ID}", HOSTILE)
        assert shown["correlation_id"] == "ID:AMQP_BINARY:01"
        assert web.get(f"/api/v1{path}/body").status == 200
    pages = links(web.get("/admin/browse.jsp?JMSDestination=orders"), "message.jsp")
    assert len(set(pages)) == len(BODIES)
    for page in map(web.get, set(pages)):
        assert page.status == 200 and "-19.99" in page.text and "<img src=x" not in page.text
    browse = [*MANTOU, "browse", "--url", broker.url, "--json", "queue://orders"]
    (command := Process(browse, env=clean_environment())).succeed()
    lines = command.stdout
    assert [json.loads(line)["properties"]["p11"] for line in lines] == [SHOWN[11]] * len(BODIES)


def test_a_retry_a_copy_and_a_move_leave_the_bare_message_untouched(web, amqp):
    client, sent = (
        amqp(),
        message(GIVEN, message_id=AN_ID, to="orders", application={"n": UByte(1)}),
    )
    client.send("orders", sent)
    client.answer("rejected", client.receive(client.receiver("orders", credit=1)))
    client.leave()

    assert web.api("POST", "/queues/ActiveMQ.DLQ/retry")["messages"] == 1
    assert web.api("POST", "/queues/orders/copy", to="copied")["messages"] == 1
    assert web.api("POST", "/queues/orders/move", to="moved")["messages"] == 1

    client = amqp()
    for name in "copied", "moved":
        assert client.receive(client.receiver(name)).bare == bare_of(sent)


def test_a_shared_subscription_s_escaped_name_works_in_every_address(web, away):
    queue = f"Mantou.Shared.{NAME}.kept.orders"
    shown = web.api("GET", PATH)
    assert (shown["name"], shown["queue"], shown["pending"]) == (NAME, queue, 2)
    assert web.bodies(PATH) == web.bodies(f"/queues/{segment(queue)}") == ["one", "two"]
    pending = "mantou_subscription_pending_messages"
    assert web.metrics()[pending, "", "durable", NAME, "kept.orders"] == 2
    bean = f"{BROKER_BEAN},destinationType=Queue,destinationName={queue}"
    assert web.jolokia({"type": "read", "mbean": bean, "attribute": "QueueSize"})["value"] == 2

    page = web.get(links(web.get("/admin/subscribers.jsp"), "subscriber.jsp")[0])
    assert NAME in page.text and web.get(links(page, "message.jsp")[0]).status == 200


def test_the_commands_take_that_name_as_it_is_listed(broker, web, amqp, away):
    assert NAME in mantou(web.url, "subscriptions")
    mantou(web.url, "copy", f"Mantou.Shared.{NAME}", "copied", "--yes")
    mantou(web.url, "subscriptions", "seek", "--shared", NAME, "end", "--yes")
    assert (web.bodies("/queues/copied"), web.pending(PATH)) == (["one", "two"], 0)
    mantou(web.url, "subscriptions", "seek", "--shared", NAME, "start", "--yes")

    client = amqp("app")
    assert client.receive(client.receiver("topic://kept.orders", **SHARED)).body == "one"
    client.leave()

    mantou(web.url, "unsubscribe", "--url", broker.url, "--shared", "--durable", NAME)
    assert web.names("/subscriptions") == []
