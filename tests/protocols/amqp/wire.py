"""A blocking AMQP client with one session, for a broker that is served."""

import itertools
import socket

from mantou.wire.amqp.frames import AMQP_HEADER
from tests.protocols.amqp.frames import Received, framed, make, parse
from tests.support.process import PATIENCE_S

_WINDOW = {"next_outgoing_id": 0, "incoming_window": 2**31, "outgoing_window": 2**31}


class Amqp:
    """`stream` is a socket, or anything with its `sendall`, `recv` and `close`."""

    def __init__(self, stream, container_id, **fields):
        self._stream = stream
        self._frames, self._rest = [], b""
        self._handles, self._delivery_ids = itertools.count(), itertools.count()
        self._senders = {}
        opening = framed("open", container_id=container_id, **fields)
        stream.sendall(AMQP_HEADER + opening + framed("begin", **_WINDOW))
        self.opened = self.expect("open")

    @classmethod
    def at(cls, port, container_id="", **fields):
        stream = socket.create_connection(("127.0.0.1", port), PATIENCE_S)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return cls(stream, container_id, **fields)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stream.close()

    def write(self, kind, **fields):
        self._stream.sendall(framed(kind, **fields))

    def expect(self, kind, **fields):
        """The first frame of this kind that has these values."""
        while True:
            for each in self._frames:
                if each.kind == kind and fields.items() <= vars(each).items():
                    self._frames.remove(each)
                    return each
            data = self._stream.recv(65_536)
            assert data, f"The broker hung up before a {kind}, after {self._frames}."
            more, self._rest = parse(self._rest + data)
            self._frames += [each for each in more if not isinstance(each, bytes)]

    def sender(self, address):
        """Return the broker's attach, with the `credit` that it gave."""
        if address not in self._senders:
            target = make("target", address=address)
            attach = self._attach(address, role=False, target=target, initial_delivery_count=0)
            attach.credit = self.expect("flow", handle=attach.handle).link_credit
            self._senders[address] = attach
        return self._senders[address]

    def send(self, address, *messages):
        for encoded in messages:
            handle, number = self.sender(address).handle, next(self._delivery_ids)
            ids = {"delivery_id": number, "delivery_tag": b"%d" % number}
            self.write("transfer", handle=handle, payload=encoded, **ids)
            outcome = self.expect("disposition", first=number).state
            assert outcome.kind == "accepted", outcome

    def receiver(self, address, name=None, credit=100, **source):
        """Return its handle, once the broker has its credit."""
        source = make("source", address=address, **source)
        attach = self._attach(name or address, role=True, source=source)
        assert attach.source is not None, self.expect("detach")
        state = {"handle": attach.handle, "delivery_count": 0, "link_credit": credit}
        self.write("flow", next_incoming_id=0, echo=True, **_WINDOW, **state)
        self.expect("flow", handle=attach.handle)
        return attach.handle

    def receive(self, handle):
        parts = [self.expect("transfer", handle=handle)]
        while parts[-1].more:
            parts.append(self.expect("transfer", handle=handle))
        return Received(parts[0].delivery_id, parts[0].settled, b"".join(p.payload for p in parts))

    def answer(self, outcome, delivery):
        self.write("disposition", role=True, first=delivery.id, settled=True, state=make(outcome))

    def leave(self):
        """Return once all that it did is stored."""
        self.write("close")
        assert self.expect("close").error is None

    def _attach(self, name, **fields):
        handle = next(self._handles)
        self.write("attach", name=name, handle=handle, **fields)
        return self.expect("attach", handle=handle)
