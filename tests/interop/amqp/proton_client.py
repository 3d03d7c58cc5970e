"""Qpid Proton, with calls that wait. Messages are handled as bytes, so that none is changed."""

import uuid
from collections import deque
from dataclasses import dataclass
from functools import cached_property

import proton
from proton.reactor import Container, LinkOption
from proton.utils import BlockingConnection

from tests.support.process import PATIENCE_S


def copied(value):
    """Proton gives binary values as views of memory that it frees with the message."""
    match value:
        case memoryview():
            return bytes(value)
        case list():
            return [copied(each) for each in value]
        case dict():
            return {key: copied(each) for key, each in value.items()}
    return value


@dataclass
class Received:
    encoded: bytes
    delivery: proton.Delivery

    @cached_property
    def message(self):
        message = proton.Message()
        message.decode(self.encoded)
        message.body, message.properties = copied(message.body), copied(message.properties)
        return message

    def settle(self, outcome=proton.Delivery.ACCEPTED, failed=False):
        self.delivery.local.failed = failed
        self.delivery.update(outcome)
        self.delivery.settle()


class Receiver:
    """It has credit only for the messages that are asked for, and for those of `credit`."""

    def __init__(self, connection, address, credit, **options):
        self._connection = connection
        self._arrived = deque()
        # Proton takes the handler off the link when this is collected.
        self._receiver = connection.create_receiver(address, credit, handler=self, **options)
        self.link = self._receiver.link

    def on_delivery(self, event):
        delivery = event.delivery
        if delivery.readable and not delivery.partial:
            self._arrived.append(Received(self.link.recv(delivery.pending), delivery))
            self.link.advance()
            self._connection.container.yield_()

    def on_unhandled(self, name, event):
        self._connection.container.yield_()

    def receive(self):
        if not (self._arrived or self.link.credit):
            self.link.flow(1)
        self._connection.wait(lambda: self._arrived, msg="Receiving")
        return self._arrived.popleft()

    def take(self, count):
        """Receive and accept messages, and return their bodies."""
        bodies = []
        for _ in range(count):
            received = self.receive()
            received.settle()
            bodies.append(received.message.body)
        return bodies

    def drain(self, credit=100):
        """What the broker has for this link now."""
        self.link.drain(credit)
        self._connection.wait(lambda: not (self.link.draining() or self.link.queued))
        self.link.drain_mode = False
        return [self._arrived.popleft() for _ in range(len(self._arrived))]


class Adjust(LinkOption):
    """Changes a link before it is attached."""

    def __init__(self, change):
        self.apply = change


class ProtonClient:
    def __init__(self, url, client_id=None, **options):
        container = Container()
        container.container_id = client_id or str(uuid.uuid4())
        self.connection = BlockingConnection(url, PATIENCE_S, container, **options)
        self._senders = {}

    def sender(self, address):
        """That of the address None is the anonymous relay."""
        if address not in self._senders:
            self._senders[address] = self.connection.create_sender(address).link
        return self._senders[address]

    def send(self, address, body, /, **fields):
        self.send_encoded(address, proton.Message(body, **{"durable": True} | fields).encode())

    def send_encoded(self, address, encoded):
        link = self.sender(address)
        delivery = link.delivery(link.delivery_tag())
        link.stream(encoded)
        link.advance()
        self.connection.wait(lambda: delivery.settled, msg="Sending")
        assert delivery.remote_state == proton.Delivery.ACCEPTED, delivery.remote.condition
        delivery.settle()

    def receiver(self, address=None, credit=0, **options):
        return Receiver(self.connection, address, credit, **options)

    def close(self):
        """Links are detached by this and not closed, so durable subscriptions stay."""
        connection = self.connection
        if connection.closing or connection.disconnected:
            return
        # Proton's own close never returns if the broker has gone.
        connection.conn.close()
        connection.wait(lambda: connection.conn.state & proton.Endpoint.REMOTE_CLOSED)
        if connection.conn.state & proton.Endpoint.REMOTE_CLOSED:
            connection.close()
