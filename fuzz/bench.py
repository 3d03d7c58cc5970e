"""What the targets that run a whole broker share: links with no socket, and a victim to protect."""

import asyncio
import logging
from contextlib import contextmanager
from logging.handlers import BufferingHandler

from mantou.core.access import User
from mantou.core.address import Address, Kind, queue, topic
from mantou.core.errors import ProtocolError
from mantou.core.settings import MB, Policy
from mantou.core.xa import Xid
from mantou.protocols.link import Context
from tests.core.harness import Harness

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
        except ProtocolError as error:
            self.drop(error)

    def write(self, *chunks):
        if not self.is_closed:
            self.written += b"".join(chunks)

    reply = write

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


class _Strangers:
    """Every login is one ordinary user, who has every right on every destination."""

    required = True

    async def authenticate(self, name, password, peer):
        return User("stranger")

    def allows(self, user, right, address):
        return True

    def is_administrator(self, user):
        return False


async def play(make_session, next_bytes, dice):
    """Let two strangers send what the dice say, and see that the victim keeps what is its own.

    `next_bytes(dice, link, victims_tags)` returns the next frame for one of them.
    """
    full = Policy(max_bytes=600, full_timeout_ms=None)
    core = Harness(policies=((queue("full"), full),))
    core.access = _Strangers()
    broker = (await core.start()).broker
    victim = core.connect("victim", connection_id=VICTIM_ID, user=User("victim"))
    receivers = [await victim.subscribe(WORK), await victim.subscribe(NEWS, name="s")]
    await victim.send(queue("work,topic://news"), "mine")
    victim.client.create_destination(VICTIMS_REPLIES)
    broker.branches.begin(victim.client, VICTIMS_XID)
    transactions = [victim.client.begin(1), broker.branches.active(victim.client, VICTIMS_XID)]
    tags = [receiver.take()[0].tag for receiver in receivers]

    context = Context(broker=broker, authenticator=core.access, max_frame_bytes=MB)
    links = [FakeLink(make_session, context) for _ in range(2)]
    while dice:
        index, pace = dice.pick(0, 0, 0, 1), dice.roll()
        if links[index].is_closed or pace == 255:
            links[index].close()
            links[index] = FakeLink(make_session, context)
        links[index].feed(next_bytes(dice, links[index], tags))
        if pace == 254:
            core.store.refuse_next(1)
        if pace % 4 != 3:
            await (core.leap(600) if pace > 230 else core.settle())
    for link in links:
        link.close()
    core.store.mend()
    await core.advance(200)

    assert list(broker.clients) == [victim.client]
    assert all(tag in r.consumer.in_flight for tag, r in zip(tags, receivers, strict=True))
    assert broker.subscriptions.get("victim", "s").consumer is receivers[1].consumer
    assert all(broker.destinations.get(address) for address in (WORK, NEWS, VICTIMS_REPLIES))
    assert victim.client.transactions and victim.client.branches
    assert all(each.is_empty and each.doomed is None for each in transactions)
    assert broker.memory.reserved_bytes == 0 or len(list(broker.branches)) > 1
    await core.restart(crash=True)
    assert (await core.connect().subscribe(WORK)).take()[0].text == "mine"
    await core.stop()
