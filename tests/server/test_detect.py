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
AMQP_HEADER = b"AMQP\3\1\0\0"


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
    assert answer_to(broker, AMQP_HEADER).startswith(AMQP_HEADER)
    assert answer_to(broker, b"AMQP\0\0\x09\1").startswith(b"AMQP")
    assert answer_to(broker, b"\x16\3\1\2\0\1\0\1") == b""
    assert b"takes OpenWire, STOMP, MQTT and AMQP, not HTTP" in answer_to(
        broker, b"GET / HTTP/1.1\r\n\r\n"
    )
    broker.stop()
    assert "the peer speaks TLS" in broker.log and "0-9-1" in broker.log


@pytest.mark.parametrize(("name", "opening"), [("mqtt", MQTT_CONNECT), ("amqp", AMQP_HEADER)])
def test_an_optional_protocol_is_served_only_where_and_to_whom_the_port_allows(name, opening):
    def detect(peer, detects=("stomp", name)):
        listener = Listener(protocol="auto", port=1, detects=detects, loopback_only=(name,))
        session = Mock()
        DetectingSession(Mock(host=peer), None, {name: session}, listener).receive(opening)
        return session.return_value

    detect("::1").receive.assert_called_once_with(opening)
    with pytest.raises(AccessDenied, match=f"takes {name.upper()} from.*expose_all_connectors"):
        detect("192.0.2.1")
    with pytest.raises(
        ProtocolError, match=f"OpenWire and STOMP, and the peer speaks {name.upper()}"
    ):
        detect("::1", ("openwire", "stomp"))
