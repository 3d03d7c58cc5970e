"""The socket of a real `AmqpConnection`, and a tap between that and the core.

The model hears of a delivery or an answer as the core gives it. The client then holds the frames to
that, however long a window keeps them back, and an audit holds the core to the client's outcomes.
"""

import asyncio
from types import SimpleNamespace

from tests.protocols.amqp import client
from tests.protocols.amqp.frames import parse


class Link(client.Link):
    def __init__(self, broker, process, connection, **options):
        super().__init__(broker, allow_link_stealing=True, **options)
        self.is_held = False
        self._process = process
        self._connection = connection

    def feed(self, data):
        self.guarded(lambda: self.session.receive(data))

    def write(self, *chunks):
        if self._process.is_heard and not self.is_closed:
            frames, rest = parse(b"".join(chunks))
            assert not rest
            for frame in frames:
                if not isinstance(frame, bytes):
                    self._connection.on_frame(frame)

    reply = write

    def hold(self, held):
        self.is_held = held

    def after_write(self, callback):
        note = self._connection.receiver.once_written()
        loop = asyncio.get_running_loop()
        loop.call_soon(self.guarded, lambda: self._process.is_heard and (note(), callback()))

    def drop(self, error):
        if not self.is_closed:
            self._connection.on_dropped(error)
        super().drop(error)

    def close(self):
        if not self.is_closed:
            self._connection.on_closed()
        super().close()

    def adopt(self, client):
        super().adopt(client)
        connection, heard = self._connection, self._heard
        send, commit, subscribe = client.send, client.commit, client.subscribe

        def tapped_send(message, done, transaction=None):
            send(message, heard(connection.on_send(message), done), transaction)

        def tapped_subscribe(spec, sink, done):
            deliver = heard(connection.receiver.on_delivery, sink.deliver)
            tap = SimpleNamespace(deliver=deliver, end=sink.end)
            return subscribe(spec, tap, heard(connection.receiver.on_subscribed, done))

        client.send, client.subscribe = tapped_send, tapped_subscribe
        client.commit = lambda key, done: commit(key, heard(connection.on_commit(), done))

    def _heard(self, note, callback):
        def call(*arguments):
            if self._process.is_heard:
                note(*arguments)
            callback(*arguments)

        return call
