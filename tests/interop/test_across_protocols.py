"""Messages and subscriptions pass between the Java client and stomp.py. See java/Steps.java."""

import json

import pytest

AWKWARD_TEXT = "bun 🥟 nul \0 café 馒头"
AWKWARD_HEADER = "🥟 a:b\\c\nd"


@pytest.mark.usefixtures("mantou_only")
def test_text_headers_and_properties_cross_both_ways(java, stomp_py, name):
    def answer(message_id):
        client = stomp_py()
        client.subscribe(f"/queue/{name}")
        frame = client.receive()
        assert frame.body.decode() == AWKWARD_TEXT
        expected = {
            "message-id": message_id,
            "note": AWKWARD_HEADER,
            "count": "3",
            "correlation-id": "order-17",
            "type": "invoice",
            "priority": "7",
            "persistent": "true",
            "reply-to": f"/queue/{name}.reply",
        }
        assert {key: frame.headers.get(key) for key in expected} == expected
        headers = {
            "note": AWKWARD_HEADER,
            "correlation-id": "order-17",
            "type": "receipt",
            "priority": "2",
            "reply-to": f"/topic/{name}",
        }
        client.send(frame.headers["reply-to"], AWKWARD_TEXT.replace("\0", ""), headers)

    java("Steps.sendAwkwardTextAndExpectItBack", answer=answer)


@pytest.mark.usefixtures("mantou_only")
def test_text_with_emoji_and_nul_reaches_java_from_stomp(java, stomp_py, name):
    body = AWKWARD_TEXT.encode()
    headers = {"content-length": len(body), "amq-msg-type": "text"}
    stomp_py().send(f"/queue/{name}", body, headers)
    java("Steps.expectAwkwardText")


def test_every_byte_crosses_both_ways(java, stomp_py, name):
    body = bytes(range(256))
    client = stomp_py()
    client.send(f"/queue/{name}", body, {"content-length": len(body)})
    java("Steps.echoBytes")
    client.subscribe(f"/queue/{name}.reply")
    assert client.receive().body == body


@pytest.mark.usefixtures("mantou_only")
def test_map_crosses_both_ways_as_json(java, stomp_py, name):
    as_json = {"transformation": "jms-map-json"}

    def answer():
        client = stomp_py()
        client.subscribe(f"/queue/{name}", as_json)
        body = client.receive().body
        assert "馒头" in json.dumps(json.loads(body), ensure_ascii=False)
        client.send(f"/queue/{name}.reply", body, as_json)

    java("Steps.sendMapAndExpectItBack", answer=answer)


def test_one_subscription_is_resumed_over_either_protocol(java, stomp_py, name):
    def take_two():
        client = stomp_py(client_id=name)
        client.subscribe(f"/topic/{name}", {"activemq.subscriptionName": "sub"})
        assert client.take(2) == ["m2", "m3"]
        client.disconnect()

    java("Steps.lendTheSubscription", take_two=take_two)
