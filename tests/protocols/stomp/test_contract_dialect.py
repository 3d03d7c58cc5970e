"""ActiveMQ's additions to STOMP, through a socket to a running broker."""

import json
import socket
import time
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.protocols.stomp.wire import PERSISTENT, numbered

KINDS = pytest.mark.parametrize("kind", ["queue", "topic"])


@KINDS
def test_a_selector_compares_headers_as_numbers(stomp, kind):
    destination = f"/{kind}/{stomp.name()}"
    selector = "colour IN ('red', 'blue') AND size > 9 AND note IS NULL"
    client = stomp.consumer(destination, {"selector": selector})
    client.send(destination, "colour", {"colour": "green", "size": 10})
    client.send(destination, "size", {"colour": "red", "size": 9})
    client.send(destination, "note", {"colour": "red", "size": 10, "note": "n"})
    client.send(destination, "match", {"colour": "blue", "size": 10})
    client.expect("match")
    if kind == "queue":
        stomp.consumer(destination).expect("colour", "size", "note")


def test_expires_is_a_point_in_time(stomp):
    sender, later = stomp.connect(), int(time.time() * 1000) + 3_600_000
    sender.send(stomp.queue(), "stale", {"expires": 60_000, "tag": stomp.name()} | PERSISTENT)
    sender.send(stomp.queue(), "fresh", {"expires": later} | PERSISTENT)
    assert stomp.consumer(stomp.queue()).expect("fresh")[0].get("expires") == str(later)
    stomp.dead_letters().expect("stale")


@KINDS
@pytest.mark.parametrize(
    ("pattern", "wanted"),
    [("a.*", ["a.b"]), ("*.b", ["a.b", "z.b"]), ("a.>", ["a", "a.b", "a.b.c"])],
)
def test_a_wildcard_covers_destinations_that_are_made_later(stomp, kind, pattern, wanted):
    root = f"/{kind}/{stomp.name()}."
    client = stomp.consumer(root + pattern)
    for name in ["a", "a.b", "a.b.c", "z.b"]:
        client.send(root + name, name)
    assert [m.get("destination") for m in client.expect(*wanted)] == [root + n for n in wanted]
    client.expect_no_more(root + "a.b")


def test_a_composite_send_reaches_each_destination_under_its_own_name(stomp):
    destinations = [stomp.queue("a"), stomp.queue("b"), stomp.topic()]
    clients = [stomp.consumer(destination) for destination in destinations]
    stomp.connect().send(",".join(destinations), "copy")
    assert [client.expect("copy")[0].get("destination") for client in clients] == destinations


def test_a_virtual_topic_feeds_each_queue_that_exists(stomp):
    name = f"VirtualTopic.{stomp.name()}"
    online, plain = stomp.consumer(f"/queue/Consumer.A.{name}"), stomp.consumer(f"/topic/{name}")
    stomp.consumer(f"/queue/Consumer.B.{name}").disconnect()
    stomp.connect().send_all(f"/topic/{name}", "ab", PERSISTENT)
    for client in (online, plain, stomp.consumer(f"/queue/Consumer.B.{name}")):
        client.expect(*"ab")
    stomp.consumer(f"/queue/Consumer.Late.{name}").expect_no_more(f"/topic/{name}")


@KINDS
def test_each_connection_has_its_own_temporary_destination_for_replies(stomp, kind):
    server, reply_to = stomp.consumer(stomp.queue()), f"/temp-{kind}/reply"
    clients = {who: stomp.consumer(reply_to) for who in "ab"}
    for who, client in clients.items():
        client.send(stomp.queue(), who, {"reply-to": reply_to})
    for request in server.expect(*"ab"):
        assert request.get("reply-to").startswith(f"/remote-temp-{kind}/")
        server.refused("SUBSCRIBE", {"destination": request.get("reply-to"), "id": "spy"})
        server.send(request.get("reply-to"), f"for {request.text}")
    for who, client in clients.items():
        assert client.expect(f"for {who}")[0].get("destination") == reply_to


def test_a_browser_sees_everything_and_takes_nothing(stomp):
    stomp.connect().send_all(stomp.queue(), "abc", PERSISTENT)
    browser = stomp.consumer(stomp.queue(), {"browser": "true", "activemq.prefetchSize": 2})
    assert browser.expect(*"abc", "")[-1].get("browser") == "end"
    stomp.consumer(stomp.queue()).expect(*"abc")


def test_an_exclusive_consumer_gets_everything_until_it_leaves(stomp):
    first, second = (stomp.consumer(stomp.queue(), {"activemq.exclusive": "true"}) for _ in "12")
    second.send_all(stomp.queue(), numbered(10))
    first.expect(*numbered(10))
    first.disconnect()
    second.expect_no_more(stomp.queue())


def test_the_consumer_of_higher_priority_is_served_first(stomp):
    low = stomp.consumer(stomp.queue())
    high = stomp.consumer(stomp.queue(), {"activemq.priority": 5})
    low.send_all(stomp.queue(), "abc")
    high.expect(*"abc")


def test_no_local_leaves_out_the_connections_own_messages(stomp):
    client = stomp.consumer(stomp.topic(), {"activemq.noLocal": "true"})
    client.send(stomp.topic(), "own")
    stomp.connect().send(stomp.topic(), "other")
    client.expect("other")


def test_a_message_group_stays_with_one_consumer_until_it_leaves(stomp):
    client = stomp.connect()
    ids = {client.subscribe(stomp.queue()) for _ in range(2)}
    for group in "aabbbacddcab":
        client.send(stomp.queue(), group, {"JMSXGroupID": group})
    pairs = {(m.text, m.get("subscription")) for m in client.messages(12)}
    assert (len(pairs), {id for _, id in pairs}) == (4, ids)
    client.request("UNSUBSCRIBE", {"id": dict(pairs)["a"]})
    client.expect_no_more(stomp.queue(), {"JMSXGroupID": "a"})


def test_a_delayed_message_is_overtaken(stomp):
    client = stomp.consumer(stomp.queue())
    client.send(stomp.queue(), "in an hour", {"AMQ_SCHEDULED_DELAY": 3_600_000} | PERSISTENT)
    client.send(stomp.queue(), "at once", {"AMQ_SCHEDULED_DELAY": 1} | PERSISTENT)
    client.expect("at once")


def test_a_map_is_shown_to_each_subscriber_as_it_asks(stomp):
    as_json = stomp.consumer(stomp.topic(), {"transformation": "jms-map-json"})
    as_xml = stomp.consumer(stomp.topic(), {"transformation": "jms-map-xml"})
    text = '{"map":{"entry":[{"string":["name","bun"]},{"string":"count","long":2}]}}'
    as_json.send(stomp.topic(), text, {"transformation": "jms-map-json"} | PERSISTENT)
    as_json.expect(text)
    assert "<long>2</long>" in as_xml.message().text


def test_an_advisory_arrives_as_json(stomp):
    watcher = stomp.consumer(f"/topic/ActiveMQ.Advisory.Consumer.Queue.{stomp.name('q')}")
    stomp.consumer(stomp.queue(), {"activemq.prefetchSize": 7}).disconnect()
    came, went = (json.loads(message.body) for message in watcher.messages(2))
    assert came["ConsumerInfo"]["prefetchSize"] == 7
    assert came["ConsumerInfo"]["consumerId"].items() <= went["RemoveInfo"]["objectId"].items()


@pytest.mark.parametrize("length", [{}, {"content-length": 27}])
def test_a_plain_json_map_keeps_its_shape(stomp, length):
    as_json, text = {"transformation": "jms-map-json"}, '{"city": "Lyon", "n": 1.50}'
    client = stomp.consumer(stomp.queue(), as_json)
    client.send(stomp.queue(), text, as_json | length)
    assert client.expect(text)[0].get("transformation") == "jms-map-json"


def test_a_prefetch_of_0_is_refused_by_name(stomp):
    headers = {"destination": stomp.queue(), "id": "s", "activemq.prefetchSize": 0}
    assert "activemq.prefetchSize:0" in stomp.connect().refused("SUBSCRIBE", headers)


def test_an_amqp_client_is_told_at_once_that_this_is_the_wrong_port(stomp):
    with socket.create_connection(("127.0.0.1", stomp.port), timeout=30) as connection:
        connection.sendall(b"AMQP\3\1\0\0")
        assert b"the peer speaks AMQP" in connection.makefile("rb").read()


@pytest.mark.parametrize("path", ["/", "/" + "long" * 100], ids=["short", "long"])
def test_an_http_request_is_told_in_http_that_this_is_the_wrong_port(stomp, path):
    with closing(HTTPConnection("127.0.0.1", stomp.port, timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        assert response.status == 400
        assert b"takes STOMP, not HTTP" in response.read()
