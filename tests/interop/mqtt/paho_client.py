"""paho-mqtt, with its callbacks turned into calls that wait. It has no thread of its own."""

import time
import uuid
from collections import deque

from paho.mqtt import client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.support.process import PATIENCE_S

VERSIONS = {"3.1": mqtt.MQTTv31, "3.1.1": mqtt.MQTTv311, "5": mqtt.MQTTv5}


def _properties(packet_type, values):
    properties = Properties(packet_type)
    for name, value in values.items():
        setattr(properties, name, value)
    return properties


class PahoClient:
    """`session` is the client ID of a persistent session, and `will` a topic and a payload."""

    def __init__(self, port, version, session=None, will=None, transport="tcp", tls=None):
        self._answers = deque()
        self._messages = deque()
        self._client = client = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2,
            session or uuid.uuid4().hex[:20],
            clean_session=None if version == "5" else not session,
            protocol=VERSIONS[version],
            transport=transport,
            reconnect_on_failure=False,
        )
        if tls:
            client.tls_set_context(tls)
        client.on_connect = client.on_subscribe = client.on_unsubscribe = client.on_publish = (
            lambda client, userdata, *answer: self._answers.append(answer)
        )
        client.on_message = lambda client, userdata, message: self._messages.append(message)
        if will:
            client.will_set(*will, qos=1)
        options = {}
        if version == "5" and session:
            expiry = _properties(PacketTypes.CONNECT, {"SessionExpiryInterval": 3600})
            options = {"clean_start": False, "properties": expiry}
        client.connect("127.0.0.1", port, keepalive=3600, **options)
        flags, reason, _ = self._next(self._answers)
        assert not reason.is_failure, reason
        self.session_present = flags.session_present

    def subscribe(self, topic_filter, qos=1):
        self._client.subscribe(topic_filter, qos)
        _, granted, _ = self._next(self._answers)
        assert [reason.value for reason in granted] == [qos]

    def unsubscribe(self, topic_filter):
        self._client.unsubscribe(topic_filter)
        self._next(self._answers)

    def publish(self, topic, payload, qos=1, retain=False, **properties):
        properties = _properties(PacketTypes.PUBLISH, properties) if properties else None
        self._client.publish(topic, payload, qos, retain, properties)
        _, reason, _ = self._next(self._answers)
        assert not reason.is_failure, reason

    def receive(self):
        return self._next(self._messages)

    def take(self, count):
        return [self.receive().payload.decode() for _ in range(count)]

    def disconnect(self):
        self._client.disconnect()

    def close(self):
        """Drop the connection without a DISCONNECT."""
        if connection := self._client.socket():
            connection.close()

    def _next(self, arrivals):
        deadline = time.monotonic() + PATIENCE_S
        while not arrivals:
            assert time.monotonic() < deadline, f"Nothing came within {PATIENCE_S} s."
            outcome = self._client.loop()
            assert arrivals or outcome == mqtt.MQTT_ERR_SUCCESS, mqtt.error_string(outcome)
        return arrivals.popleft()
