"""What monitors and scripts that were written for ActiveMQ ask for."""

import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit
from xml.etree import ElementTree

import pytest

from mantou.admin.activemq import rest
from tests.admin.web import HOSTILE, eventually, segment

BROKER = "org.apache.activemq:type=Broker,brokerName=localhost"
QUEUE = f"{BROKER},destinationType=Queue,destinationName=q"


def feed(web, name):
    reply = web.get(f"/admin/xml/{name}.jsp")
    assert reply.headers["Content-Type"] == "text/xml;charset=UTF-8"
    root = ElementTree.fromstring(reply.body)
    assert root.tag == name
    return [element.attrib | element.find("stats").attrib for element in root]


def read(web, mbean, attribute=None):
    return web.jolokia({"type": "read", "mbean": mbean, "attribute": attribute})["value"]


def call(web, mbean, operation, *arguments):
    request = {"type": "exec", "mbean": mbean, "operation": operation, "arguments": arguments}
    answer = web.jolokia(request, {"Origin": "http://localhost"})
    assert answer["status"] == 200, answer
    return answer["value"]


def test_xml_pages_have_the_attributes_that_telegraf_reads(web, connect):
    web.api("PUT", "/subscriptions/away/s", topic="t", selector="n < 2 OR n IS NULL")
    connect(client_id="here").topic("t").subscribe(durable="s")
    web.send("/topics/t", "a", "b")
    web.send(f"/queues/{segment(HOSTILE)}%0A%01", "c")
    stats = {"size": "1", "consumerCount": "0", "enqueueCount": "1", "dequeueCount": "0"}
    assert feed(web, "queues") == [{"name": HOSTILE + "\n\ufffd", **stats}]
    stats |= {"size": "0", "consumerCount": "2", "enqueueCount": "2"}
    assert feed(web, "topics") == [{"name": "t ", **stats}]
    here, away = feed(web, "subscribers")
    assert (here["active"], here["dispatchedQueueSize"]) == ("yes", "2")
    assert away == {
        "clientId": "away",
        "subscriptionName": "s",
        "connectionId": "NOTSET",
        "destinationName": "t",
        "selector": "n < 2 OR n IS NULL",
        "active": "no",
        "pendingQueueSize": "2",
        "dispatchedQueueSize": "0",
        "dispatchedCounter": "0",
        "enqueueCounter": "2",
        "dequeueCounter": "0",
    }


def test_posted_message_is_received_once_with_its_properties(web):
    sent = web.post_form("/api/message/a/b?type=queue", {"body": "饅頭", "colour": "white"})
    assert (sent.status, sent.text) == (200, "Message sent")
    assert web.messages("/queues/a.b")[0]["priority"] == 5
    assert web.request("HEAD", "/api/message/a.b?type=queue").status == 405
    got = web.get("/api/message?destination=queue://a.b")
    assert (got.text, got.headers["colour"]) == ("饅頭", "white")
    assert (got.headers["id"], got.headers["destination"]) == (
        sent.headers["messageID"],
        "queue://a.b",
    )
    assert web.request("DELETE", "/api/message/a.b?type=queue&readTimeout=1").status == 204
    assert web.pending("/queues/a.b") == 0


@pytest.mark.parametrize("content_type", ["application/json", "application/x-www-form-urlencoded"])
def test_raw_body_is_kept_exactly(web, content_type):
    body = '{"a": "b&c=d"}\r\n'
    web.request("POST", "/api/message/q?type=queue&n=1", body, {"Content-Type": content_type})
    [message] = web.messages("/queues/q")
    assert (message["body"], message["properties"]) == (body, {"n": "1"})


def test_selector_header_picks_a_message_and_leaves_the_rest(web):
    for n in range(3):
        web.send("/queues/q", str(n), properties={"n": n})
    assert web.get("/api/message/q?type=queue", {"selector": "n = 1"}).text == "1"
    assert web.get("/api/message/q?type=queue", {"selector": "n ="}).status == 400
    eventually(lambda: web.bodies("/queues/q"), ["0", "2"])
    assert web.api("GET", "/connections")["total"] == 0


def test_topic_reader_misses_nothing_between_requests_until_it_unsubscribes(web):
    path = "/api/message/news?clientId=me&readTimeout=1"
    assert web.get(path).status == 204
    web.send("/topics/news", "a", "b", "c")
    assert [web.get(path).text, web.get(path).text] == ["a", "b"]
    web.post_form("/api/message/news", {"clientId": "me", "action": "unsubscribe"})
    assert web.get(path).status == 204


def test_topic_readers_are_known_by_cookie_and_are_limited(web, monkeypatch):
    monkeypatch.setattr(rest, "MAX_READERS", 1)
    path = "/api/message/news?readTimeout=1"
    cookie = {"Cookie": web.get(path).headers["Set-Cookie"].partition(";")[0]}
    web.send("/topics/news", "a")
    assert web.get(path, cookie).text == "a"
    assert web.get(path).status == 507
    assert web.get(path + "&oneShot=true").status == 204


def test_waiting_reader_gets_the_next_message(web):
    web.api("PUT", "/queues/q")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(web.get, "/api/message/q?type=queue")
        eventually(lambda: web.api("GET", "/queues/q")["consumers"], 1)
        web.send("/queues/q", "now")
        assert waiting.result().text == "now"


def test_reader_that_hung_up_takes_nothing(web):
    web.api("PUT", "/queues/q")
    with socket.create_connection(("127.0.0.1", urlsplit(web.url).port)) as reader:
        reader.sendall(b"GET /api/message/q?type=queue HTTP/1.1\r\nHost: localhost\r\n\r\n")
        eventually(lambda: web.api("GET", "/queues/q")["consumers"], 1)
    web.send("/queues/q", "safe")
    eventually(lambda: web.api("GET", "/queues/q")["consumers"], 0)
    assert [(m["body"], m["redeliveries"]) for m in web.messages("/queues/q")] == [("safe", 0)]


def test_received_message_cannot_set_headers_or_run_as_a_page(web):
    properties = {"Set-Cookie": "a=b", "content-length": 1, "x y": "z", "note": "a\r\nEvil: 1"}
    web.send("/queues/q", "<html/>", properties=properties)
    got = web.get("/api/message/q?type=queue")
    assert (got.text, got.headers["note"]) == ("<html/>", "a%0D%0AEvil: 1")
    assert "Set-Cookie" not in got.headers
    assert got.headers["Content-Security-Policy"].startswith("sandbox")


def test_keda_reads_a_queue_size(web):
    web.send("/queues/q", "a", "b")
    web.send("/queues/a%2Fb%3Ac", "a")
    answer = web.get(f"/api/jolokia/read/{QUEUE}/QueueSize", {"Origin": "http://keda"}).json
    assert (answer["status"], answer["value"]) == (200, 2)
    assert answer["request"] == {"type": "read", "mbean": QUEUE, "attribute": "QueueSize"}
    for name in ("a!/b_c", "a%2Fb_c"):
        assert web.get(f"/api/jolokia/read/{QUEUE[:-1]}{name}/Name").json["value"] == "a/b:c"


def test_telegraf_reads_patterns_in_bulk(web):
    web.send("/queues/q", "a")
    web.send("/topics/t", "b")
    figures = ["QueueSize", "EnqueueCount", "DequeueCount", "ConsumerCount", "ProducerCount"]
    totals = ["TotalMessageCount", "TotalEnqueueCount", "StoreLimit", "TempPercentUsage"]
    pattern = "org.apache.activemq:brokerName=*,destinationName=*,destinationType={},type=Broker"
    queues, topics, brokers, jvm = web.jolokia(
        [
            {"type": "read", "mbean": pattern.format("Queue"), "attribute": figures},
            {"type": "read", "mbean": pattern.format("Topic"), "attribute": "EnqueueCount"},
            {"type": "read", "mbean": BROKER.replace("localhost", "*"), "attribute": totals},
            {"type": "read", "mbean": "java.lang:type=Memory"},
        ]
    )
    named = pattern.replace("*", "localhost", 1).replace("*", "{}")
    assert queues["value"] == {
        named.format("q", "Queue"): dict(zip(figures, [1, 1, 0, 0, 0], strict=True))
    }
    assert topics["value"] == {named.format("t", "Topic"): {"EnqueueCount": 1}}
    assert [list(each.values()) for each in brokers["value"].values()] == [[1, 2, 100 * 2**30, 0]]
    assert jvm["status"] == 404


def test_every_reference_and_every_search_result_can_be_read(web, connect):
    web.api("PUT", "/subscriptions/a%3Ab/s%2Ct", topic="t")
    connection = connect(client_id="c")
    connection.topic("t").subscribe(durable="s")
    connection.topic("t").subscribe()
    connection.queue("q").subscribe()
    found = web.jolokia({"type": "search", "mbean": "org.apache.activemq:*"})["value"]
    beans = {name: read(web, name) for name in found}
    lists = [value for bean in beans.values() for value in bean.values() if isinstance(value, list)]
    references = {item["objectName"] for value in lists for item in value}
    assert len(references) == 6 and references < beans.keys()
    [away] = read(web, BROKER, "InactiveDurableTopicSubscribers")
    assert "consumerId=Durable(a_b_s_t)" in away["objectName"]
    assert read(web, away["objectName"], "ClientId") == "a:b"
    assert read(web, f"{BROKER},service=Health", "CurrentStatus") == "Good"
    health = {"type": "exec", "mbean": f"{BROKER},service=Health", "operation": "healthStatus()"}
    assert web.jolokia(health)["value"] == "Good"
    assert web.get(f"/api/jolokia/read/{BROKER}/Queues/0/objectName").json["value"] in references
    assert len(web.get("/api/jolokia/list/org.apache.activemq").json["value"]) == len(beans)


def test_queue_operations_do_what_they_do_in_activemq(web):
    call(web, BROKER, "addQueue", "q")
    send = "sendTextMessage(java.util.Map,java.lang.String)"
    ids = [call(web, QUEUE, send, {"n": n, "JMSType": "T"}, str(n)) for n in range(7)]
    first = call(web, QUEUE, "browse()")[0]
    assert (first["JMSMessageID"], first["Text"], first["JMSType"]) == (ids[0], "0", "T")
    assert first["IntProperties"] == {"n": 0}
    assert call(web, QUEUE, "removeMessage", ids[0]) is True
    assert call(web, QUEUE, "removeMessage", ids[0]) is False
    assert call(web, QUEUE, "copyMessageTo", ids[1], "other") is True
    assert call(web, QUEUE, "moveMessageTo", ids[2], "other") is True
    assert call(web, QUEUE, "moveMatchingMessagesTo", "n > 2", "other", 2) == 2
    assert call(web, QUEUE, "removeMatchingMessages", "n = 5") == 1
    assert (web.bodies("/queues/q"), web.bodies("/queues/other")) == (["1", "6"], list("1234"))
    call(web, QUEUE, "pause")
    call(web, QUEUE, "resetStatistics")
    assert web.get(f"/api/jolokia/exec/{QUEUE}/purge()").json["status"] == 200
    wanted = {"Paused": True, "QueueSize": 0, "EnqueueCount": 0}
    assert read(web, QUEUE, list(wanted)) == wanted
    call(web, BROKER, "removeQueue", "q")
    assert web.names("/queues") == ["other"]


def test_durable_subscriber_is_created_browsed_and_destroyed(web):
    made = call(web, BROKER, "createDurableSubscriber", "crm", "sync", "users", None)["objectName"]
    web.send("/topics/users", "x" * 1_000)
    assert [row["Text"] for row in call(web, made, "browseAsTable").values()] == ["x" * 1_000]
    call(web, made, "destroy")
    assert web.names("/subscriptions") == []


def test_refusals_have_jolokias_shape(web):
    web.api("PUT", "/queues/q")
    unknown, argument = "InstanceNotFoundException", "IllegalArgumentException"
    for request, status, error in [
        ({"type": "read", "mbean": QUEUE + "x"}, 404, unknown),
        ({"type": "read", "mbean": QUEUE.replace("localhost", "other")}, 404, unknown),
        ({"type": "read", "mbean": QUEUE, "attribute": "No"}, 404, "AttributeNotFoundException"),
        ({"type": "read", "mbean": "nonsense"}, 400, argument),
        ({"type": "read", "mbean": QUEUE, "attribute": [{}]}, 400, argument),
        ({"type": "exec", "mbean": BROKER, "operation": "terminateJVM"}, 400, argument),
        ({"type": "exec", "mbean": QUEUE, "operation": "purge", "arguments": [1]}, 400, argument),
        ({"type": "write", "mbean": QUEUE}, 500, "UnsupportedOperationException"),
        ({}, 400, argument),
    ]:
        answer = web.jolokia(request)
        assert (answer["status"], answer["error_type"].rpartition(".")[2]) == (status, error)
        assert answer["error"].startswith(answer["error_type"] + " : ")
        assert answer["request"] == request
    assert web.request("POST", "/api/jolokia", "{").json["status"] == 400


def test_jolokia_and_the_feed_show_the_deliveries_to_a_subscriber_that_has_left(web, connect):
    def read(mbean, *names):
        return web.jolokia({"type": "read", "mbean": mbean, "attribute": names})["value"]

    news = f"{BROKER},destinationType=Topic,destinationName=news"
    with connect(client_id="crm").topic("news").subscribe(durable="sync"):
        web.send("/topics/news", *"abc")
        eventually(lambda: read(news, "InFlightCount"), {"InFlightCount": 3})
    eventually(lambda: read(news, "InFlightCount"), {"InFlightCount": 0})

    (away,) = read(f"{news},endpoint=Consumer,*", "EnqueueCounter", "DispatchedCounter").values()
    assert away == {"EnqueueCounter": 3, "DispatchedCounter": 3}
    assert 'dispatchedCounter="3"' in web.get("/admin/xml/subscribers.jsp").text
    assert read(news, "DispatchCount") == {"DispatchCount": 3}
    web.jolokia({"type": "exec", "mbean": news, "operation": "resetStatistics"})
    assert read(news, "DispatchCount") == {"DispatchCount": 0}
