"""A compressed body does not stay expanded for a subscriber that is slow to read it."""

import zlib

from mantou.core.model.address import queue
from mantou.core.model.settings import MB
from mantou.wire.openwire.primitives import INT32
from tests.faults.connections import OpenWire
from tests.faults.gauges import peak_resident_bytes
from tests.protocols.stomp.wire import Client
from tests.server.websockets import BINARY, TEXT, WebSocket

BODY = bytes(16 * MB)


def test_subscribers_that_do_not_read_hold_no_expanded_body(serve, connect):
    broker = serve()
    java, readers = connect(OpenWire, broker), [Client(broker.stomp_port) for _ in range(20)]
    content = INT32.pack(len(BODY)) + zlib.compress(BODY)
    for reader in readers:
        reader.connect().subscribe("/queue/q", {"activemq.prefetchSize": 1}, ack="client")
    before = peak_resident_bytes(broker)

    for _ in readers:
        java.request(java.message(queue("q"), content=content, compressed=True))

    for reader in readers:
        assert reader.message().body == BODY
    for reader in readers:
        reader.close()
    assert peak_resident_bytes(broker) - before < 6 * len(BODY)


def test_an_expanded_body_is_one_message_on_a_websocket(serve, connect):
    broker = serve("--http-port", "off", mqtt=True)
    java, reader = connect(OpenWire, broker), WebSocket(broker.ws_url)

    with reader.socket:
        reader.log_in().subscribe("/queue/q")
        for body, opcode in ((b"x" * 2 * MB, TEXT), (b"x" * 2 * MB + b"\xff", BINARY)):
            content = INT32.pack(len(body)) + zlib.compress(body)
            java.request(java.message(queue("q"), content=content, compressed=True))
            assert reader.read_stomp(opcode).body == body
