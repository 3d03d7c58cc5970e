"""What the targets that run a whole broker share: links with no socket, and a victim to protect."""

import asyncio
import logging
from contextlib import contextmanager
from logging.handlers import BufferingHandler

from mantou.core.model.address import Address, Kind, queue, topic
from mantou.core.model.errors import BrokerError, ProtocolError
from mantou.core.sessions.xa import Xid
from mantou.protocols.deflated import Deflated, inflate
from tests.protocols.amqp.client import Kept

VICTIM_ID = "ID:victim"
WORK, NEWS = queue("work"), topic("news")
VICTIMS_REPLIES = Address(Kind.TEMP_QUEUE, f"{VICTIM_ID}:1")
VICTIMS_XID = Xid(1, b"victim", b"branch")


@contextmanager
def no_logged_faults():
    """The broker survives a fault of its own by logging it, and here that is a finding."""
    handler, root = BufferingHandler(capacity=10**9), logging.getLogger()
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)
    for record in handler.buffer:
        if record.exc_info:
            raise record.exc_info[1]


class Dice:
    """Turns the input into choices, one byte each."""

    def __init__(self, data):
        self._bytes = list(reversed(data))

    def __bool__(self):
        return bool(self._bytes)

    def roll(self):
        return self._bytes.pop() if self._bytes else 0

    def pick(self, *choices):
        return choices[self.roll() % len(choices)]

    def rarely(self):
        return self.roll() % 8 == 7


class FakeLink:
    name, host = "fuzz:1", "fuzz"

    def __init__(self, make_session, context):
        self.written = bytearray()
        self.is_closed = False
        self._client = None
        self.session = make_session(self, context)

    def feed(self, data):
        self.guarded(lambda: self.session.receive(data))

    def guarded(self, action):
        try:
            if not self.is_closed:
                action()
        except (ProtocolError, BrokerError) as error:
            self.drop(error)

    def write(self, *chunks):
        if not self.is_closed:
            self.written += b"".join(chunks)

    reply = write

    def write_large(self, seq, start, body, end=b""):
        self.write(start, *(inflate([body.data]) if isinstance(body, Deflated) else [body]), end)

    def keep(self, seq, data):
        return Kept(self, self._client, data)

    def certificate_subject(self):
        return None

    def after_write(self, callback):
        asyncio.get_running_loop().call_soon(self.guarded, callback)

    def adopt(self, client):
        self._client = client

    def drop(self, error):
        if not self.is_closed:
            self.session.farewell(error)
            self.close()

    def close(self):
        if not self.is_closed:
            self.is_closed = True
            asyncio.get_running_loop().call_soon(self._closed)

    close_later = close

    def _closed(self):
        self.session.closed()
        if self._client is not None:
            self._client.close()

    def excuse_login(self):
        pass

    def hold(self, held):
        pass

    def throttle(self, throttled):
        pass

    def keep_alive(self, **timing):
        pass

    async def wait_if_gone(self):
        pass
