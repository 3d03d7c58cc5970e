"""A blocking WebSocket client on websocket-client, which shares no code with the broker."""

import struct

import websocket
from websocket import ABNF

from tests.protocols.stomp.wire import encode, take_frame
from tests.support.process import PATIENCE_S

TEXT, BINARY, CONTINUATION = ABNF.OPCODE_TEXT, ABNF.OPCODE_BINARY, ABNF.OPCODE_CONT
PING, PONG, CLOSE = ABNF.OPCODE_PING, ABNF.OPCODE_PONG, ABNF.OPCODE_CLOSE
CONNECT = encode("CONNECT", {"accept-version": "1.2"})
HANDSHAKE = (
    b"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Key: bWFudG91IG1hbnRvdSAxNg==\r\nSec-WebSocket-Version: 13\r\n\r\n"
)


def frame(opcode, data=b"", *, is_last=True):
    return ABNF.create_frame(data, opcode, int(is_last)).format()


class WebSocket:
    def __init__(self, url, *subprotocols, **options):
        self.connection = websocket.create_connection(
            url, PATIENCE_S, subprotocols=subprotocols, http_no_proxy=["*"], **options
        )
        self.socket = self.connection.sock

    def write(self, *frames):
        self.socket.sendall(b"".join(frames))

    def read(self):
        """The next frame's opcode and data. The broker sends no fragments."""
        received = self.connection.recv_frame()
        assert received.fin
        return received.opcode, received.data

    def read_stomp(self, opcode=TEXT):
        """The next message, which must be exactly one STOMP frame."""
        kind, data = self.read()
        found = take_frame(rest := bytearray(data), "1.2")
        assert kind == opcode and found and rest in (b"", b"\n"), data[:200]
        return found

    def read_close(self):
        """The code and the reason of the Close frame, which must be the last thing to come."""
        kind, data = self.read()
        assert kind == CLOSE and self.socket.recv(1) == b"", data
        return struct.unpack("!H", data[:2])[0], data[2:].decode()

    def log_in(self, headers=None):
        self.write(frame(TEXT, encode("CONNECT", {"accept-version": "1.2", **(headers or {})})))
        assert self.read_stomp().command == "CONNECTED"
        return self

    def subscribe(self, destination):
        headers = {"destination": destination, "id": destination, "receipt": "subscribed"}
        self.write(frame(TEXT, encode("SUBSCRIBE", headers)))
        assert self.read_stomp().command == "RECEIPT"
        return self
