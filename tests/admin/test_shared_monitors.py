"""Shared subscriptions, for KEDA and for what else was written for ActiveMQ's endpoints."""

import html
from urllib.parse import quote

import pytest

from tests.admin.test_activemq_routes import BROKER, call, feed, read
from tests.admin.web import eventually, segment

NAME = "Mantou.Shared.billing.orders.>"
BILLING = "/shared-subscriptions/billing"


def queue_bean(name):
    return f"{BROKER},destinationType=Queue,destinationName={name}"


def keda(web, name):
    """Its scaler fills an HTML template with the name, and Go's client then escapes the path."""
    path = f"/api/jolokia/read/{queue_bean(html.escape(name))}/QueueSize"
    return web.get(quote(path, safe="/:=,&;*"), {"Origin": web.url}).json


@pytest.mark.parametrize(
    ("topic", "name"),
    [
        ("orders.>", NAME),
        ("orders.>", "Mantou.Shared.billing"),
        ("orders.*", "Mantou.Shared.billing.orders.*"),
        ("orders.*.>", "Mantou.Shared.billing.orders.*.>"),
        ("orders.eu", "Mantou.Shared.billing.orders.eu"),
        ("orders.eu,refunds", "Mantou.Shared.billing"),
    ],
)
def test_keda_reads_the_backlog_with_and_without_members(web, connect, topic, name):
    assert keda(web, name)["status"] == 404
    queue = web.api("PUT", BILLING, topic=topic)["queue"]
    assert keda(web, name)["value"] == 0
    web.send("/topics/orders.eu", "a", "b", "c")
    assert keda(web, name)["value"] == 3
    connect().queue(queue).subscribe().receive(30).ack()
    eventually(lambda: keda(web, name)["value"], 2)


def test_keda_reads_only_what_the_selector_takes(web):
    web.api("PUT", BILLING, topic="orders.>", selector="n = 1")
    for number in range(3):
        web.send("/topics/orders.eu", "x", properties={"n": number})
    eventually(lambda: keda(web, NAME)["value"], 1)
    call(web, BROKER, "addQueue", NAME)
    assert web.api("GET", BILLING)["selector"] == "n = 1"


def test_keda_reads_the_queue_of_a_wildcard_consumer_of_virtual_topics(web, connect):
    connect().queue(name := "Consumer.a.VirtualTopic.>").subscribe().close()
    web.send("/topics/VirtualTopic.x", "a")
    assert keda(web, name)["value"] == 1


def test_its_queues_mbean_does_what_a_queues_does(web, connect):
    call(web, BROKER, "addQueue", "Mantou.Shared.billing.orders.*")
    web.send("/topics/orders.eu", "a", "b", "c")
    bean = queue_bean("Mantou.Shared.billing.orders.&ast;")
    connection = connect(client_id="worker")
    with connection.queue("Mantou.Shared.billing.orders.*").subscribe(prefetch=5) as member:
        member.receive(30).ack()
        eventually(lambda: read(web, bean, "DequeueCount"), 1)
        figures = read(web, bean)
        names = "QueueSize", "ConsumerCount", "InFlightCount", "EnqueueCount", "Paused"
        assert [figures[name] for name in names] == [2, 1, 2, 3, False]
        (reference,) = figures["Subscriptions"]
        consumer = read(web, reference["objectName"])
        assert (consumer["ClientId"], consumer["PrefetchSize"]) == ("worker", 5)
    assert [row["Text"] for row in call(web, bean, "browse")] == ["b", "c"]
    assert call(web, bean, "moveMatchingMessagesTo", "", "q", 1) == 1
    call(web, bean, "purge")
    assert (web.bodies("/queues/q"), web.pending(BILLING)) == (["b"], 0)
    assert [each["objectName"].count("Shared") for each in read(web, BROKER, "Queues")] == [0]
    assert len(read(web, queue_bean("*"), "QueueSize")) == 1
    for _ in range(2):
        call(web, BROKER, "removeQueue", "Mantou.Shared.billing")
    assert web.names("/subscriptions") == []


def test_it_is_one_durable_subscriber_however_many_members_it_has(web, connect):
    web.api("PUT", "/subscriptions/crm/billing", topic="orders.eu")
    members = [connect().queue(NAME).subscribe(prefetch=5) for _ in range(2)]
    web.send("/topics/orders.eu", "a", "b", "c")
    shared, unshared = feed(web, "subscribers")
    assert "shared" not in unshared
    names = "clientId", "subscriptionName", "shared", "consumerCount", "dispatchedQueueSize"
    assert [shared[name] for name in names] == ["", "billing", "yes", "2", "3"]
    assert read(web, BROKER, "TopicSubscribers") == []
    (reference,) = read(web, BROKER, "DurableTopicSubscribers")
    figures = read(web, bean := reference["objectName"])
    names = "ClientId", "SubscriptionName", "Shared", "ConsumerCount"
    assert [figures[name] for name in names] == ["", "billing", True, 2]
    for member in members:
        member.close()
    eventually(lambda: read(web, bean, "Active"), False)
    call(web, bean, "destroy")
    assert [each["clientId"] for each in feed(web, "subscribers")] == ["crm"]


def test_a_rest_reader_is_a_member_for_one_message(web):
    path = f"/api/message/{segment(NAME)}?type=queue&readTimeout=1"
    assert web.get(path).status == 204
    web.send("/topics/orders.eu", "a", "b")
    assert web.get(path, {"selector": "n = 1"}).status == 409
    assert [web.get(path).text for _ in range(3)] == ["a", "b", ""]
    assert (web.pending(BILLING), web.names("/queues")) == (0, [])
