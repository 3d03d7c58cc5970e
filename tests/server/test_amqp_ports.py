"""AMQP is reached through each kind of connector, whose options take effect."""

import socket
from types import SimpleNamespace

import pytest

import mantou
from tests.config.files import connectors, plugins, users, write
from tests.protocols.amqp.frames import message
from tests.protocols.amqp.wire import Amqp
from tests.security.certificates import client_context, make_certificates
from tests.server.websockets import BINARY, TEXT, WebSocket, frame
from tests.support.process import PATIENCE_S

HEADER, SASL_HEADER = b"AMQP\0\1\0\0", b"AMQP\3\1\0\0"
LARGE = bytes(range(256)) * 1_000


def round_trip(client):
    handle = client.receiver("orders")
    client.send("orders", message("small"))
    assert client.receive(handle).body == "small"


@pytest.mark.parametrize("subprotocol", ["amqp", "AMQPWSB10"])
def test_a_websocket_carries_each_frame_as_one_binary_message(mantou_broker, subprotocol):
    peer = WebSocket(mantou_broker.ws_url, subprotocol)

    def read(_):
        opcode, data = peer.read()
        assert opcode == BINARY and (data == HEADER or int.from_bytes(data[:4]) == len(data))
        return data

    stream = SimpleNamespace(
        sendall=lambda data: peer.write(frame(BINARY, data[:3]), frame(BINARY, data[3:])),
        recv=read,
        close=peer.socket.close,
    )
    with Amqp(stream, "page", max_frame_size=50_000) as client:
        assert peer.connection.subprotocol == subprotocol.lower()
        round_trip(client)
        handle = client.receiver("large")
        with mantou.connect(mantou_broker.url) as connection:
            connection.queue("large").send(LARGE)
        assert client.receive(handle).body == LARGE
        peer.write(frame(TEXT, b"text"))
        assert "need binary frames" in client.expect("close").error.description
        assert peer.read_close()[0] == 1003


def test_the_stock_connector_opens_on_loopback_and_one_with_tls_beside_it(serve, tmp_path):
    keys = make_certificates(tmp_path)
    settings = f'<?mantou tls_certificate="{keys}/broker.crt" tls_key="{keys}/broker.key"?>'
    stock = "amqp://0.0.0.0:0?maximumConnections=1000&wireFormat.maxFrameSize=104857600"
    file = write(tmp_path, settings + connectors("auto+nio+ssl://127.0.0.1:0", stock))
    broker = serve("--config", file, "--http-port", "off")

    assert f"AMQP      amqp://127.0.0.1:{broker.amqp_port}" in broker.log
    with Amqp.at(broker.amqp_port) as client:
        assert (client.opened.max_frame_size, client.opened.idle_time_out) == (131_072, 15_000)
        assert client.sender("orders").credit == 1_000
    plain = socket.create_connection(("127.0.0.1", broker.openwire_port), PATIENCE_S)
    with Amqp(client_context(keys).wrap_socket(plain, server_hostname="localhost"), "") as client:
        round_trip(client)


def test_a_connector_s_options_reach_its_clients(serve, tmp_path):
    own = "maxFrameSize=2000 maxAmqpFrameSize=-1 idleTimeout=600000 producerCredit=5"
    query = "&".join(f"wireFormat.amqp.{each}" for each in own.split())
    uris = (
        f"auto://127.0.0.1:0?{query}&wireFormat.maxFrameSize=9000&allowNonSaslConnections=true",
        "amqp://127.0.0.1:0",
    )
    logins = plugins(users('anonymousAccessAllowed="true"', ann=("a secret", "users")))
    broker = serve("--config", write(tmp_path, connectors(*uris) + logins), "--http-port", "off")

    with Amqp.at(broker.openwire_port) as client:
        assert (client.opened.max_frame_size, client.opened.idle_time_out) == (9_000, 300_000)
        sender = client.sender("orders")
        assert (sender.credit, sender.max_message_size) == (5, 2_000)
        round_trip(client)
        payload = message("x" * 2_000)
        client.write("transfer", handle=sender.handle, delivery_id=1, payload=payload)
        assert client.expect("detach").error.condition == "amqp:link:message-size-exceeded"
    with socket.create_connection(("127.0.0.1", broker.amqp_port), PATIENCE_S) as strict:
        strict.sendall(HEADER)
        assert strict.makefile("rb").read() == SASL_HEADER
