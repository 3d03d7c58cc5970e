"""A blocking STOMP client that hides nothing, and shares no code with the broker.

It never reconnects, never acknowledges and never adds content-length unless it is asked to.
"""

import itertools
import re
import socket
import uuid
from collections import deque
from dataclasses import dataclass

PERSISTENT = {"persistent": "true"}
INDIVIDUAL = "client-individual"

_TIMEOUT_SECONDS = 30
_ESCAPED = {"\\": "\\\\", "\n": "\\n", ":": "\\c", "\r": "\\r"}
_UNESCAPED = {escaped: plain for plain, escaped in _ESCAPED.items()}


def numbered(count, prefix="m"):
    return [f"{prefix}{n}" for n in range(count)]


@dataclass
class Frame:
    command: str
    headers: dict  # unescaped; the first of repeated names wins
    body: bytes
    lines: list  # the header lines as they arrived

    @property
    def text(self):
        return self.body.decode(errors="replace")

    def get(self, name):
        return self.headers.get(name)


def encode(command, headers=None, body=b"", version="1.2"):
    special = {"1.1": r"[\\\n:]", "1.2": r"[\\\n:\r]"}.get(version)

    def escape(text):
        return re.sub(special, lambda m: _ESCAPED[m[0]], str(text)) if special else str(text)

    lines = [command, *(f"{escape(k)}:{escape(v)}" for k, v in (headers or {}).items())]
    body = body.encode() if isinstance(body, str) else body
    return "\n".join(lines).encode() + b"\n\n" + body + b"\0"


def take_frame(buffer, version):
    """Remove the first frame from a bytearray and return it, or None if it is not all there."""
    while buffer[:1] == b"\n":
        del buffer[0]
    head_end = buffer.find(b"\n\n")
    if head_end < 0:
        return None
    command, *lines = buffer[:head_end].decode().split("\n")
    headers = {}
    for line in lines:
        pair = line.partition(":")[::2]
        if version != "1.0":
            pair = [re.sub(r"\\.", lambda m: _UNESCAPED[m[0]], part) for part in pair]
        headers.setdefault(*pair)
    start = head_end + 2
    length = headers.get("content-length")
    end = buffer.find(0, start) if length is None else start + int(length)
    if not start <= end < len(buffer):
        return None
    assert buffer[end] == 0, "no NUL after content-length bytes"
    frame = Frame(command, headers, bytes(buffer[start:end]), lines)
    del buffer[: end + 1]
    return frame


class Client:
    def __init__(self, port):
        self.version = "1.0"
        self.connected = None  # the CONNECTED frame
        self.socket = socket.create_connection(("127.0.0.1", port), _TIMEOUT_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._buffer = bytearray()
        self._inbox = deque()  # messages that came while it waited for a reply
        self._numbers = itertools.count(1)

    def post(self, command, headers=None, body=b""):
        self.socket.sendall(encode(command, headers, body, self.version))

    def read(self):
        """The next frame from the socket, or None once the broker has closed it."""
        while (frame := take_frame(self._buffer, self.version)) is None:
            try:
                data = self.socket.recv(1 << 16)
            except ConnectionResetError:
                return None
            if not data:
                return None
            self._buffer += data
        return frame

    def reply(self, command):
        """The next frame that is not a MESSAGE, which must be this command."""
        while (frame := self.read()) and frame.command == "MESSAGE":
            self._inbox.append(frame)
        assert frame and frame.command == command, f"wanted {command}, got {frame}"
        return frame

    def request(self, command, headers=None, body=b"", answer="RECEIPT"):
        receipt = f"r{next(self._numbers)}"
        self.post(command, {**(headers or {}), "receipt": receipt}, body)
        frame = self.reply(answer)
        assert frame.get("receipt-id") == receipt, frame
        return frame

    def refused(self, command, headers=None, body=b""):
        """Return the text of the ERROR that must answer this frame."""
        return self.request(command, headers, body, answer="ERROR").headers["message"]

    def connect(self, headers=None, accept="1.2", command="CONNECT"):
        offer = {"accept-version": accept, "host": "localhost"} if accept else {}
        self.post(command, offer | (headers or {}))
        self.connected = self.reply("CONNECTED")
        self.version = self.connected.headers["version"]
        return self

    def send(self, destination, body, headers=None):
        self.request("SEND", {"destination": destination, **(headers or {})}, body)

    def send_all(self, destination, bodies, headers=None):
        for body in bodies:
            self.send(destination, body, headers)

    def subscribe(self, destination, headers=None, ack="auto", id=None):
        id = id or f"s{next(self._numbers)}"
        self.request(
            "SUBSCRIBE", {"destination": destination, "id": id, "ack": ack} | (headers or {})
        )
        return id

    def ack_headers(self, message):
        if self.version == "1.2":
            return {"id": message.headers["ack"]}
        names = ["message-id"] + ["subscription"] * (self.version == "1.1")
        return {name: message.headers[name] for name in names}

    def ack(self, message, headers=None):
        self.request("ACK", self.ack_headers(message) | (headers or {}))

    def nack(self, message, headers=None):
        self.request("NACK", self.ack_headers(message) | (headers or {}))

    def disconnect(self):
        self.request("DISCONNECT")
        self.close()

    def close(self):
        self.socket.close()

    def message(self):
        frame = self._inbox.popleft() if self._inbox else self.read()
        assert frame and frame.command == "MESSAGE", f"wanted a MESSAGE, got {frame}"
        return frame

    def messages(self, count):
        return [self.message() for _ in range(count)]

    def expect(self, *bodies):
        frames = self.messages(len(bodies))
        assert [frame.text for frame in frames] == list(bodies), frames
        return frames

    def expect_no_more(self, destination, headers=None):
        """Send a marker the same way. Whatever else was on its way would arrive first."""
        self.send(destination, "marker", headers)
        return self.expect("marker")[0]

    def expect_close(self):
        assert (frame := self.read()) is None, frame


class Stomp:
    """Opens connections to one broker, and makes up names that no other test uses."""

    def __init__(self, port):
        self.port = port
        self.clients = []
        self._token = "t" + uuid.uuid4().hex[:12]

    def name(self, suffix="x"):
        return f"{self._token}.{suffix}"

    def queue(self, suffix="q"):
        return f"/queue/{self.name(suffix)}"

    def topic(self, suffix="t"):
        return f"/topic/{self.name(suffix)}"

    def open(self):
        self.clients.append(Client(self.port))
        return self.clients[-1]

    def connect(self, headers=None, accept="1.2"):
        return self.open().connect(headers, accept)

    def consumer(self, destination, headers=None, ack="auto", accept="1.2"):
        client = self.connect(accept=accept)
        client.subscribe(destination, headers, ack)
        return client

    def durable(self, topic, headers=None, ack="auto", who="client"):
        """Connect as `who`, and attach to its durable subscription "sub" under the id "d"."""
        client = self.connect({"client-id": self.name(who)})
        client.subscribe(topic, {"activemq.subscriptionName": "sub", **(headers or {})}, ack, "d")
        return client

    def dead_letters(self):
        """A consumer of the dead letters whose `tag` is this test's name."""
        return self.consumer("/queue/ActiveMQ.DLQ", {"selector": f"tag = '{self.name()}'"})

    def close(self):
        for client in self.clients:
            client.close()
