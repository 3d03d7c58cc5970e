from datetime import UTC, datetime, timedelta

import pytest

import mantou
from tests.client.steps import consume, drain, numbers, take


def test_each_kind_of_body_arrives_as_it_was_sent(queue):
    bodies = [
        ("text", "馒头 🥟 \0 and a\nline"),
        ("text", ""),
        ("bytes", bytes(range(256))),
        ("bytes", b""),
        ("map", {"id": 7, "tags": ["a", 1.5], "owner": {"name": "Zoë", "key": b"\0"}}),
        ("stream", [1, "two", 3.0]),
        ("none", None),
        ("bytes", bytes(5_000_000)),
    ]
    ids = [queue.send(body) for _, body in bodies]
    subscription = queue.subscribe()
    received = [take(subscription) for _ in bodies]
    assert [(message.kind, message.body) for message in received] == bodies
    assert [message.id for message in received] == ids


def test_json_travels_as_text_and_is_read_from_text_or_bytes(queue):
    queue.send(json={"name": "馒头", "ids": [1, None]})
    queue.send(json=None)
    queue.send(b'\xef\xbb\xbf{"from": "stomp"}')
    queue.send("not json")
    subscription = queue.subscribe()
    message = take(subscription)
    assert (message.kind, message.json()) == ("text", {"name": "馒头", "ids": [1, None]})
    assert take(subscription).json() is None
    assert take(subscription).json() == {"from": "stomp"}
    with pytest.raises(mantou.InvalidMessage, match="not JSON"):
        take(subscription).json()


def test_headers_and_typed_properties_arrive(queue, topic):
    properties = {
        "n": 1,
        "big": mantou.Long(2),
        "small": mantou.Short(3),
        "on": True,
        "x": 0.5,
        "s": "é",
    }
    before = datetime.now(UTC) - timedelta(milliseconds=1)
    queue.send(
        "x",
        properties=properties,
        ttl=timedelta(hours=1),
        priority=7,
        correlation_id="order 7",
        reply_to=topic,
        type="Order",
        group="customer 3",
    )
    message = take(queue.subscribe())
    assert {name: (type(v), v) for name, v in message.properties.items()} == {
        name: (type(v), v) for name, v in properties.items()
    }
    assert before <= message.timestamp <= datetime.now(UTC)
    assert message.expires - message.timestamp == timedelta(hours=1)
    assert (message.priority, message.persistent, message.redeliveries) == (7, True, 0)
    assert (message.correlation_id, message.type, message.group) == (
        "order 7",
        "Order",
        "customer 3",
    )
    assert (message.destination, message.reply_to) == (str(queue), str(topic))


def test_a_message_can_be_non_persistent(queue):
    queue.send("x", persistent=False)
    message = take(queue.subscribe())
    assert (message.persistent, message.expires, message.priority) == (False, None, 4)


def test_a_delayed_message_is_overtaken_and_then_arrives(queue):
    subscription = queue.subscribe()
    due = datetime.now(UTC) + timedelta(seconds=0.9)
    queue.send("later", delay=1)
    assert consume(subscription, 1) == ["later"]
    assert datetime.now(UTC) >= due


def test_a_send_returns_only_once_the_broker_has_confirmed_it(connect, proxy, queue):
    cut_off = connect(proxy.url, timeout=2).queue(queue.name)
    proxy.swallow_responses()
    with pytest.raises(mantou.Timeout, match="did not answer within 2 s"):
        cut_off.send("stored, but not confirmed")
    proxy.cut()
    assert consume(queue.subscribe(), 1) == ["stored, but not confirmed"]


def test_a_batch_longer_than_its_window_arrives_whole_and_in_order(queue):
    assert queue.send_many(iter(numbers(2_500)), persistent=False) == 2_500
    with queue.subscribe() as subscription:  # The end mark of `drain` may overtake these.
        assert consume(subscription, 2_500) == numbers(2_500)
    assert drain(queue) == []
    assert queue.send_many([]) == 0


def test_a_draft_adds_its_own_options_to_those_of_the_batch(queue):
    own = mantou.Draft(json=[1], properties={"b": 2}, priority=1)
    queue.send_many(["plain", own], properties={"a": 1}, priority=2)
    subscription = queue.subscribe()
    assert [
        (m.body, m.properties, m.priority) for m in (take(subscription), take(subscription))
    ] == [
        ("plain", {"a": 1}, 2),
        ("[1]", {"a": 1, "b": 2}, 1),
    ]


def test_a_batch_stops_at_a_failure_and_says_how_far_it_got(queue):
    with pytest.raises(mantou.InvalidMessage, match="cannot be a set") as raised:
        queue.send_many(["0", "1", {2}, "3"])
    assert raised.value.confirmed == 2
    assert drain(queue) == ["0", "1"]


def test_a_slow_source_does_not_hold_back_what_it_has_already_given(connect, queue):
    subscription = connect().queue(queue.name).subscribe()

    def source():
        yield "first"
        yield f"saw {take(subscription).body}"

    assert queue.send_many(source()) == 2
    assert take(subscription).body == "saw first"


@pytest.mark.parametrize(
    ("body", "options", "error", "words"),
    [
        (7, {}, mantou.InvalidMessage, "json="),
        (None, {"json": {1, 2}}, mantou.InvalidMessage, "JSON"),
        ("x", {"json": 1}, TypeError, "not both"),
        ("x", {"properties": {"n": 2**70}}, mantou.InvalidMessage, "64 bits"),
        ("x", {"properties": {"when": datetime.min}}, mantou.InvalidMessage, "datetime"),
        ("x", {"priority": 10}, ValueError, "0 to 9"),
        ("x", {"ttl": -1}, ValueError, "ttl"),
        ("x", {"expires": 5}, TypeError, "'expires' is not an option"),
        ("x", {"correlation_id": 7}, TypeError, "must be a str"),
        ("x", {"correlation_id": "x" * 70_000}, mantou.InvalidMessage, "70,000 bytes"),
        ("x", {"reply_to": "answers"}, mantou.InvalidDestination, "queue://NAME"),
    ],
)
def test_a_bad_send_is_explained_and_harms_nothing(
    shared_mantou, name, body, options, error, words
):
    with mantou.connect(shared_mantou.url) as connection:
        with pytest.raises(error, match=words):
            connection.queue(name).send(body, **options)
        assert drain(connection.queue(name)) == []
