import socket
from unittest.mock import Mock

import pytest

from mantou.config.settings import Listener
from mantou.core.model.errors import AccessDenied, ProtocolError
from mantou.server.detect import DetectingSession
from mantou.wire.openwire import codec, negotiation

AUTO = """<broker xmlns="http://activemq.apache.org/schema/core">
  <transportConnectors><transportConnector uri="auto://127.0.0.1:0"/></transportConnectors>
</broker>"""
MQTT_CONNECT = b"\x10\x0c\0\4MQTT\4\2\0\0\0\0"


@pytest.fixture
def broker(serve, tmp_path):
    (tmp_path / "auto.xml").write_text(AUTO)
    return serve("--config", tmp_path / "auto.xml", "--stomp-port", "off", "--http-port", "off")


def answer_to(broker, opening):
    with socket.create_connection(("127.0.0.1", broker.openwire_port), timeout=30) as connection:
        connection.sendall(opening)
        return connection.recv(1_000)


def test_one_port_takes_several_protocols_and_names_any_other(broker):
    greeting = codec.encode(negotiation.offer(max_frame_bytes=1_000), 12)
    assert answer_to(broker, greeting)[4:13] == b"\1ActiveMQ"
    assert answer_to(broker, b"CONNECT\n\n\0").startswith(b"CONNECTED\n")
    assert answer_to(broker, b"AMQP\0\1\0\0") == b""
    assert b"takes OpenWire, STOMP and MQTT, not HTTP" in answer_to(
        broker, b"GET / HTTP/1.1\r\n\r\n"
    )
    broker.stop()
    assert "the peer speaks AMQP" in broker.log


def test_mqtt_is_served_only_where_and_to_whom_the_port_allows():
    def detect(peer, detects=("stomp", "mqtt")):
        listener = Listener(protocol="auto", port=1, detects=detects, mqtt_is_local=True)
        mqtt = Mock()
        DetectingSession(Mock(host=peer), None, {"mqtt": mqtt}, listener).receive(MQTT_CONNECT)
        return mqtt.return_value

    detect("::1").receive.assert_called_once_with(MQTT_CONNECT)
    with pytest.raises(AccessDenied, match="expose_mqtt_and_ws"):
        detect("192.0.2.1")
    with pytest.raises(ProtocolError, match="takes OpenWire and STOMP, and the peer speaks MQTT"):
        detect("::1", ("openwire", "stomp"))
