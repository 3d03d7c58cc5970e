"""A TCP proxy to a local port, which fails in the ways that networks do.

A fault applies to the connections that are open at the time. Later ones pass untouched.
"""

import contextlib
import socket
import threading

from tests.support.process import free_port


class _Link:
    def __init__(self, client, server):
        self.client = client
        self.server = server
        self.deaf = set()  # the sockets that are told nothing more, not even of a close
        self.swallowed = bytearray()


class Proxy:
    def __init__(self, target_port):
        self.target_port = target_port
        self.port = free_port()
        self.url = f"tcp://127.0.0.1:{self.port}"
        self.accepted = 0
        # While False, new connections are closed at once.
        self.admitting = True
        self._links = []
        self._listener = socket.create_server(("127.0.0.1", self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    @property
    def swallowed(self):
        """What the server sent and the clients never got."""
        return b"".join(bytes(link.swallowed) for link in self._links)

    def swallow_responses(self):
        """Requests still reach the server, but nothing comes back."""
        for link in list(self._links):
            link.deaf.add(link.client)

    def swallow_requests(self):
        for link in list(self._links):
            link.deaf.add(link.server)

    def go_silent(self):
        """Both sides keep an open socket, on which nothing arrives."""
        self.swallow_requests()
        self.swallow_responses()

    def cut(self):
        for link in list(self._links):
            _shut(link.client)
            _shut(link.server)

    def cut_client_side(self):
        """The client sees a close, while the server keeps a socket that looks alive."""
        for link in list(self._links):
            link.deaf.add(link.server)
            _shut(link.client)

    def cut_server_side(self):
        for link in list(self._links):
            link.deaf.add(link.client)
            _shut(link.server)

    def close(self):
        _shut(self._listener)
        self._listener.close()
        self.cut()
        for link in self._links:
            link.client.close()
            link.server.close()

    def _accept(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            server = socket.socket()
            if not self.admitting or server.connect_ex(("127.0.0.1", self.target_port)):
                client.close()
                server.close()
                continue
            link = _Link(client, server)
            self._links.append(link)
            self.accepted += 1
            for source, sink in (client, server), (server, client):
                threading.Thread(target=_relay, args=(link, source, sink), daemon=True).start()


def _relay(link, source, sink):
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65_536):
            if sink not in link.deaf:
                sink.sendall(data)
            elif sink is link.client:
                link.swallowed += data
    if sink not in link.deaf:
        _shut(sink)


def _shut(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
