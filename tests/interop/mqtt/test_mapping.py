"""What a message becomes between MQTT, JMS and STOMP. See java/MqttSteps.java."""

TEXT = "馒头 🥟"
REQUEST = {
    "UserProperty": [("room", TEXT)],
    "CorrelationData": b"order-17",
    "ContentType": "text/plain",
}


def request_of(message):
    return {key: getattr(message.properties, key, None) for key in [*REQUEST, "ResponseTopic"]}


def test_request_from_mqtt_reaches_jms_as_bytes_with_headers_and_is_answered(java, paho, name):
    device = paho()
    device.subscribe(f"{name}/replies/1")

    def publish():
        reply_to = f"{name}/replies/1"
        device.publish(f"{name}/1/temp", bytes(range(256)), 2, ResponseTopic=reply_to, **REQUEST)

    java("MqttSteps.answerARequest", publish=publish)

    answer = device.receive()
    assert (answer.payload.decode(), answer.qos) == (TEXT, 1)
    assert request_of(answer) == REQUEST | {"ResponseTopic": f"{name}/1/temp"}


def test_request_from_mqtt_reaches_stomp_with_headers_and_is_answered(stomp_py, paho, name):
    device, service = paho(), stomp_py()
    device.subscribe(f"{name}/replies/1")
    service.subscribe(f"/topic/{name}.*.temp")
    device.publish(f"{name}/1/temp", b"\0\xff", ResponseTopic=f"{name}/replies/1", **REQUEST)

    frame = service.receive()
    headers = {"room": TEXT, "correlation-id": "order-17", "content-type": "text/plain"}
    expected = headers | {
        "destination": f"/topic/{name}.1.temp",
        "reply-to": f"/topic/{name}.replies.1",
        "persistent": "true",
        "ActiveMQ.MQTT.QoS": "1",
    }
    assert {key: frame.headers.get(key) for key in expected} == expected
    assert frame.body == b"\0\xff"

    service.send(frame.headers["reply-to"], TEXT, headers | {"reply-to": f"/topic/{name}.1.temp"})
    answer = device.receive()
    assert (answer.payload.decode(), answer.qos) == (TEXT, 1)
    assert request_of(answer) == REQUEST | {"ResponseTopic": f"{name}/1/temp"}


def test_persistence_and_qos_stand_for_each_other(java, paho, name):
    device = paho()
    device.subscribe(f"{name}/down", 2)

    def publish(qos):
        device.publish(f"{name}/up", "", int(qos))

    java("MqttSteps.exchangeAtEachQos", publish=publish)

    arrived = {message.payload: message.qos for message in (device.receive(), device.receive())}
    assert arrived == {b"persistent": 2, b"non-persistent": 0}


def test_retained_messages_cross_both_ways(java, paho, name):
    device = paho()
    device.publish(f"{name}/up", "from MQTT", retain=True)

    java("MqttSteps.exchangeRetainedMessages")

    device.subscribe(f"{name}/down")
    message = device.receive()
    assert (message.payload, message.retain) == (b"from JMS", True)


def test_selector_and_virtual_topic_see_device_traffic(java, paho, name):
    def publish():
        device = paho()
        for room in "hall", "attic":
            device.publish(f"VirtualTopic/{name}", room, UserProperty=[("room", room)])

    java("MqttSteps.selectAndQueueDeviceTraffic", publish=publish)
