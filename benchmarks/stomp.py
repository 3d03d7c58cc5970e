"""A STOMP client that writes frames by the thousand, so that the broker is what is measured."""

import socket
from itertools import islice

_BATCH = 500


def frame(command, headers, body=b""):
    lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
    return f"{command}\n{lines}\n".encode() + body + b"\0"


class Stomp:
    """Bodies must hold no NUL. An ERROR, or the end of the connection, is an AssertionError."""

    def __init__(self, port, client_id=None, *, receive_buffer=None):
        self.socket = socket.socket()
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if receive_buffer:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        self.socket.connect(("127.0.0.1", port))
        self._partial = []
        self._messages = []
        self._answers = 0
        login = {"accept-version": "1.2"} | ({"client-id": client_id} if client_id else {})
        self.request("CONNECT", login)

    def post(self, command, headers, body=b""):
        self.socket.sendall(frame(command, headers, body))

    def request(self, command, headers, body=b""):
        self.request_all([(command, headers, body)])

    def request_all(self, frames):
        """Write them in batches, and wait for the receipt of each batch's last."""
        frames = iter(frames)
        while batch := list(islice(frames, _BATCH)):
            command, headers, *body = batch[-1]
            batch[-1] = (command, headers | {"receipt": 1}, *body)
            wanted = self._answers + 1
            self.socket.sendall(b"".join(frame(*each) for each in batch))
            while self._answers < wanted:
                self._read()

    def take(self, count):
        """Wait for that many messages, and return the head of each."""
        while len(self._messages) < count:
            self._read()
        taken = self._messages[:count]
        del self._messages[:count]
        return taken

    def disconnect(self):
        self.request("DISCONNECT", {})
        self.socket.close()

    def _read(self):
        data = self.socket.recv(1 << 20)
        assert data, "The broker closed the connection."
        *ends, rest = data.split(b"\0")
        for end in ends:
            whole = b"".join([*self._partial, end]).lstrip(b"\n")
            self._partial.clear()
            assert not whole.startswith(b"ERROR"), whole[:500].decode(errors="replace")
            if whole.startswith(b"MESSAGE"):
                self._messages.append(whole[: whole.index(b"\n\n") + 1])
            else:
                self._answers += 1
        self._partial.append(rest)


def ack(head):
    """The frame that acknowledges a message."""
    value = head.partition(b"\nack:")[2].partition(b"\n")[0]
    return "ACK", {"id": value.decode()}
