"""MQTT is reached through a WebSocket and through an `auto` port."""

import socket

from tests.config.files import connectors, write
from tests.server.websockets import BINARY, TEXT, WebSocket, frame

CONNECT, CONNACK = b"\x10\x0c\0\4MQTT\4\2\0\0\0\0", b"\x20\2\0\0"


def test_a_websocket_carries_mqtt_as_binary_alone(mantou_broker):
    peer = WebSocket(mantou_broker.ws_url, "mqtt")

    with peer.socket:
        peer.write(frame(BINARY, CONNECT[:3]), frame(BINARY, CONNECT[3:]))
        assert peer.read() == (BINARY, CONNACK)
        peer.write(frame(TEXT, b"text"))
        assert peer.read_close()[0] == 1003


def test_an_auto_port_detects_mqtt(serve, tmp_path):
    broker = serve("--config", write(tmp_path, connectors("auto://127.0.0.1:0")))

    with socket.create_connection(("127.0.0.1", broker.openwire_port), 30) as peer:
        peer.sendall(CONNECT)
        assert peer.makefile("rb").read(4) == CONNACK
