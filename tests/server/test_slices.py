"""A read that holds very many frames is spread over several turns of the loop."""

import itertools
import socket

import mantou
from mantou.server import connection
from mantou.testing import Broker


def test_frames_that_wait_for_a_later_turn_are_all_handled_in_order(monkeypatch):
    monkeypatch.setattr(connection, "monotonic", itertools.count(1).__next__)  # Each slice is slow.
    texts = [f"m{number}" for number in range(5_000)]
    frames = [f"SEND\ndestination:/queue/q\npersistent:true\n\n{text}\0" for text in texts]
    with Broker() as broker:
        with socket.create_connection(("127.0.0.1", broker.stomp_port), timeout=60) as peer:
            peer.sendall(b"CONNECT\n\n\0")
            assert peer.recv(1_000).startswith(b"CONNECTED")
            peer.sendall("".join(frames).encode())
            peer.shutdown(socket.SHUT_WR)
            assert peer.recv(1_000) == b""
        with mantou.connect(broker.url) as client:
            assert [message.body for message in client.queue("q").browse()] == texts
