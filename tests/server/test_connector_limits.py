"""A connector's limit holds on its own port, and on no other."""

import socket

import pytest

import mantou
from tests.config.files import connectors, usable, write


def stomp(port, *frames):
    """All that the broker answers."""
    with socket.create_connection(("127.0.0.1", port), timeout=30) as peer:
        every = ("CONNECT\naccept-version:1.2\n\n", *frames, "DISCONNECT\nreceipt:bye\n\n")
        peer.sendall("".join(f"{frame}\0" for frame in every).encode())
        answer = b""
        while b"receipt-id:bye" not in answer and (data := peer.recv(65_536)):
            answer += data
        return answer.decode()


def test_each_connector_has_its_own_limits_on_consumers_and_producers(serve, tmp_path):
    file = write(
        tmp_path,
        '<transportConnectors><transportConnector uri="tcp://127.0.0.1:0" '
        'maximumConsumersAllowedPerConnection="1" maximumProducersAllowedPerConnection="1"/>'
        '<transportConnector uri="stomp://127.0.0.1:0" maximumConsumersAllowedPerConnection="2" '
        'maximumProducersAllowedPerConnection="9"/></transportConnectors>',
    )
    frames = [f"SUBSCRIBE\nid:{number}\ndestination:/queue/q\n\n" for number in range(3)]

    broker = serve("--config", file, "--http-port", "off")

    with mantou.connect(f"tcp://127.0.0.1:{broker.openwire_port}") as connection:
        connection.topic("a").subscribe()
        with pytest.raises(Exception, match="maximumConsumersAllowedPerConnection"):
            connection.topic("b").subscribe()
    assert "ERROR" not in stomp(broker.stomp_port, *frames[:2])
    assert "limit of 2 open consumers" in stomp(broker.stomp_port, *frames)
    for variables, expected in (
        ({}, [1, 9]),
        ({"MANTOU_MAX_PRODUCERS_PER_CONNECTION": "5"}, [None] * 2),
    ):
        listeners = usable(file, variables).settings.listeners
        assert [each.max_producers_per_connection for each in listeners] == expected


def test_on_a_port_for_both_protocols_max_data_length_holds_for_stomp_alone(serve, tmp_path):
    uri = "auto://127.0.0.1:0?wireFormat.maxFrameSize=100000&wireFormat.maxDataLength=2048"
    send = "SEND\ndestination:/queue/q\n\n"
    file = write(tmp_path, connectors(uri))

    port = serve("--config", file, "--stomp-port", "off", "--http-port", "off").openwire_port

    assert "ERROR" not in stomp(port, send + "x" * 1_000)
    assert "2,048" in stomp(port, send + "x" * 3_000)
    with mantou.connect(f"tcp://127.0.0.1:{port}") as connection:
        connection.queue("q").send("x" * 3_000)
