import socket

import pytest

from mantou.wire.openwire import codec, negotiation

AUTO = """<broker xmlns="http://activemq.apache.org/schema/core">
  <transportConnectors><transportConnector uri="auto://127.0.0.1:0"/></transportConnectors>
</broker>"""


@pytest.fixture
def broker(serve, tmp_path):
    (tmp_path / "auto.xml").write_text(AUTO)
    return serve("--config", tmp_path / "auto.xml", "--stomp-port", "off", "--http-port", "off")


def answer_to(broker, opening):
    with socket.create_connection(("127.0.0.1", broker.openwire_port), timeout=30) as connection:
        connection.sendall(opening)
        return connection.recv(1_000)


def test_one_port_takes_both_protocols_and_names_any_other(broker):
    greeting = codec.encode(negotiation.offer(max_frame_bytes=1_000), 12)
    assert answer_to(broker, greeting)[4:13] == b"\1ActiveMQ"
    assert answer_to(broker, b"CONNECT\n\n\0").startswith(b"CONNECTED\n")
    assert answer_to(broker, b"AMQP\0\1\0\0") == b""
    assert b"takes OpenWire and STOMP, not HTTP" in answer_to(broker, b"GET / HTTP/1.1\r\n\r\n")
    broker.stop()
    assert "the peer speaks AMQP" in broker.log
