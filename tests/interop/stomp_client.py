"""stomp.py, with its callbacks turned into calls that wait."""

import itertools
import queue

import stomp

from tests.support.process import PATIENCE_S

VERSIONS = {"1.0": stomp.Connection10, "1.1": stomp.Connection11, "1.2": stomp.Connection12}


class StompClient(stomp.ConnectionListener):
    def __init__(self, port, version="1.2", client_id=None, **options):
        self.version = version
        self.heartbeats = 0
        self._messages = queue.Queue()
        self._answers = queue.Queue()
        self._receipts = itertools.count()
        self.connection = VERSIONS[version](
            [("127.0.0.1", port)], auto_decode=False, auto_content_length=False, **options
        )
        self.connection.set_listener("test", self)
        self.connection.connect(headers={"client-id": client_id} if client_id else {})
        self.greeting = self._answers.get(timeout=PATIENCE_S)

    def on_message(self, frame):
        self._messages.put(frame)

    def on_heartbeat(self):
        self.heartbeats += 1

    def on_connected(self, frame):
        self._answers.put(frame)

    on_receipt = on_error = on_connected

    def request(self, command, headers, body=""):
        """Send a frame, and return the RECEIPT or ERROR that answers it."""
        self.connection.send_frame(command, {**headers, "receipt": next(self._receipts)}, body)
        return self._answers.get(timeout=PATIENCE_S)

    def confirmed(self, command, headers, body=""):
        answer = self.request(command, headers, body)
        assert answer.cmd == "RECEIPT", answer.headers

    def send(self, destination, body, headers=None):
        defaults = {"destination": destination, "persistent": "true"}
        self.confirmed("SEND", defaults | (headers or {}), body)

    def subscribe(self, destination, headers=None):
        defaults = {"destination": destination, "id": destination, "ack": "client-individual"}
        self.confirmed("SUBSCRIBE", defaults | (headers or {}))

    def receive(self):
        return self._messages.get(timeout=PATIENCE_S)

    def settle(self, frame, command="ACK", headers=None):
        if self.version == "1.2":
            which = {"id": frame.headers["ack"]}
        else:
            which = {key: frame.headers[key] for key in ("message-id", "subscription")}
        self.confirmed(command, which | (headers or {}))

    def take(self, count):
        """Receive and acknowledge messages, and return their texts."""
        texts = []
        for _ in range(count):
            frame = self.receive()
            self.settle(frame)
            texts.append(frame.body.decode())
        return texts

    def disconnect(self):
        self.confirmed("DISCONNECT", {})
        self.close()

    def close(self):
        self.connection.transport.disconnect_socket()
