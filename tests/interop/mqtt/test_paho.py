"""paho-mqtt on both sides, in each version of MQTT."""

import pytest

from tests.interop.mqtt.paho_client import VERSIONS

in_each_version = pytest.mark.parametrize("version", VERSIONS)


@in_each_version
def test_message_arrives_at_the_lower_of_the_publishers_and_the_subscribers_qos(paho, name):
    publisher, subscriber = paho(), paho()
    body = bytes(range(256)) * 300
    for subscribed in range(3):
        subscriber.subscribe(f"{name}/{subscribed}/+", subscribed)
        for published in range(3):
            topic = f"{name}/{subscribed}/{published}"
            publisher.publish(topic, body, published)
            message = subscriber.receive()
            assert (message.topic, message.qos) == (topic, min(published, subscribed))
            assert message.payload == body


@in_each_version
def test_new_subscriber_gets_the_last_retained_message_unless_it_was_cleared(paho, name):
    publisher, subscriber = paho(), paho()
    for room, text in ("hall", "old"), ("hall", "new"), ("attic", "gone"), ("attic", ""):
        publisher.publish(f"{name}/{room}", text, retain=True)

    subscriber.subscribe(f"{name}/#")
    kept = subscriber.receive()
    publisher.publish(f"{name}/hall", "live", retain=True)
    live = subscriber.receive()

    assert [(each.payload, each.retain) for each in (kept, live)] == [
        (b"new", True),
        (b"live", False),
    ]


@in_each_version
def test_will_is_published_only_for_a_client_that_does_not_say_goodbye(paho, name):
    watcher = paho()
    watcher.subscribe(name)
    paho(will=(name, "polite")).disconnect()
    paho(will=(name, "vanished")).close()
    assert watcher.take(1) == ["vanished"]
    watcher.publish(name, "end")
    assert watcher.take(1) == ["end"]


@in_each_version
def test_nothing_more_comes_for_a_filter_that_was_unsubscribed(paho, name):
    client = paho()
    client.subscribe(f"{name}/left")
    client.subscribe(f"{name}/kept")
    client.unsubscribe(f"{name}/left")
    for level in "left", "kept":
        client.publish(f"{name}/{level}", level)
    assert client.take(1) == ["kept"]


def test_sessions_of_each_version_and_retained_messages_survive_a_crash(broker, paho, name):
    for version in VERSIONS:
        subscriber = paho(version=version, session=f"{name}{version}")
        assert not subscriber.session_present
        subscriber.subscribe(f"{name}/+", 2)
        subscriber.disconnect()
    publisher = paho()
    publisher.publish(f"{name}/a", "one", 2)
    publisher.publish(f"{name}/b", "two", 2, retain=True)
    publisher.publish(f"{name}/a", "three", 2)

    broker.crash_and_restart()

    publisher = paho()
    publisher.publish(f"{name}/c", "four", 2)
    for version in VERSIONS:
        subscriber = paho(version=version, session=f"{name}{version}")
        assert subscriber.session_present == (version != "3.1"), "3.1 has no such flag"
        assert subscriber.take(4) == ["one", "two", "three", "four"]
    publisher.subscribe(f"{name}/+")
    assert publisher.take(1) == ["two"]


def test_properties_of_version_5_arrive_unchanged_and_older_clients_get_the_payload(paho, name):
    modern, older = paho(), paho(version="3.1.1")
    for subscriber in modern, older:
        subscriber.subscribe(name)
    properties = {
        "UserProperty": [("unit", "°C"), ("room", "hall"), ("unit", "K")],
        "ResponseTopic": f"{name}/replies",
        "CorrelationData": b"\xff\0\xfe",
        "ContentType": "text/plain",
        "PayloadFormatIndicator": 1,
    }
    paho().publish(name, "21", **properties)

    arrived = modern.receive().properties
    assert {key: getattr(arrived, key) for key in properties} == properties
    assert older.take(1) == ["21"]


def test_shared_subscription_goes_on_with_the_member_that_stays(paho, name):
    shared = f"$share/workers/{name}/#"
    first = paho()
    first.subscribe(shared)
    first.publish(name, "one")
    assert first.take(1) == ["one"]
    second = paho()
    second.subscribe(shared)
    first.unsubscribe(shared)

    for text in "two", "three":
        first.publish(name, text)
    assert second.take(2) == ["two", "three"]
