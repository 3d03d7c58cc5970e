"""An AMQP client on the core's harness: real bytes, no socket, and time under a test's hand.

It checks that the broker keeps to the frame size, the window and the credit that it was given.
"""

import itertools

from mantou.core.model.access import User
from mantou.protocols.amqp.connection import AmqpConnection
from mantou.wire.amqp.frames import AMQP_HEADER, SASL_HEADER
from tests.protocols.amqp.frames import Received, framed, make, message, parse
from tests.protocols.mqtt import device

JMS = {"product": "QpidJMS"}
_CONTAINERS = itertools.count(1)


class Logins(device.Logins):
    def certified(self, subject):
        return User(subject, frozenset({"app"})) if subject == "CN=app" else None


class Kept:
    """Until its release it counts as memory, as a connection's does."""

    def __init__(self, link, client, data):
        self._link, self._data = link, data
        self._memory = client.context.memory
        self._memory.reserved_bytes += 1

    def read(self, start, stop):
        return self._data[start:stop]

    def write_frames(self, head, starts):
        self._link.write(*(head + self.read(at, at + starts.step) for at in starts))

    def release(self):
        self._data = None
        self._memory.reserved_bytes -= 1


class Link(device.Link):
    session_type, logins_type = AmqpConnection, Logins
    subject = None

    def keep(self, seq, data):
        return Kept(self, self.client, data)

    def certificate_subject(self):
        return self.subject


class Client:
    """Its coroutines let the broker settle."""

    def __init__(self, core, **options):
        self.link = Link(core.broker, **options)
        self.core = core
        self.opened = None
        self.max_frame_size = 2**32
        self.sessions = {}
        self._inbox = []

    def post(self, *frames):
        self.link.guarded(lambda: self.link.session.receive(b"".join(frames)))

    async def send(self, *frames):
        self.post(*frames)
        await self.core.settle()

    def read(self):
        found, self.link.output = parse(self.link.output)
        for each in found:
            if isinstance(each, bytes):
                self._inbox.append(each)
                continue
            assert each.size <= self.max_frame_size
            session = self.sessions.get(each.channel)
            if session is None or not session.notice(each):
                self._inbox.append(each)

    def take(self, *kinds):
        """What has come for the connection since the last call, of these kinds or of any."""
        self.read()
        wanted = [f for f in self._inbox if not kinds or getattr(f, "kind", None) in kinds]
        self._inbox = [each for each in self._inbox if each not in wanted]
        return wanted

    async def open(self, container_id=None, *, user=None, **fields):
        if user is not None:
            response = f"\0{user}\0secret".encode()
            self.post(SASL_HEADER, framed("sasl_init", mechanism="PLAIN", response=response))
        self.max_frame_size = fields.get("max_frame_size", 2**32)
        container_id = f"container-{next(_CONTAINERS)}" if container_id is None else container_id
        await self.send(AMQP_HEADER, framed("open", container_id=container_id, **fields))
        [self.opened] = self.take("open")
        return self

    async def begin(self, window=2**31):
        session = Session(
            self, next(n for n in itertools.count() if n not in self.sessions), window
        )
        self.sessions[session.channel] = session
        await session.send("begin", next_outgoing_id=0, incoming_window=window, outgoing_window=0)
        return session

    async def close(self):
        await self.send(framed("close"))
        [answer] = self.take("close")
        assert answer.error is None, answer

    async def die(self):
        self.link.close()
        await self.core.settle()


class Session:
    def __init__(self, client, channel, window):
        self.client, self.channel, self.window = client, channel, window
        self.links = {}
        self.outcomes = {}  # of what it has sent, by delivery ID
        self.settled = {}  # the broker's answers to its own outcomes
        self.ended = None
        self._frames_in = self._deliveries_in = 0
        self.delivery_ids = itertools.count()
        self._handles = itertools.count()

    def frame(self, kind, **fields):
        if kind == "flow":
            state = {"next_incoming_id": self._frames_in, "incoming_window": self.window}
            fields = {**state, "next_outgoing_id": 0, "outgoing_window": 0, **fields}
        return framed(kind, channel=self.channel, **fields)

    async def send(self, kind, **fields):
        await self.client.send(self.frame(kind, **fields))
        self.client.read()

    def notice(self, frame):
        if frame.kind == "end":
            self.ended = frame
        elif frame.kind == "disposition":
            (self.outcomes if frame.role else self.settled)[frame.first] = frame
        elif getattr(frame, "handle", None) is not None:
            if frame.kind == "transfer":
                self._frames_in += 1
                self.window -= 1
                assert self.window >= 0, "the window is closed"
                if not self.links[frame.handle].partial:
                    assert frame.delivery_id == self._deliveries_in
                    self._deliveries_in += 1
            self.links[frame.handle].notice(frame)
        else:
            return frame.kind == "begin"
        return True

    async def widen(self, window):
        self.client.read()
        self.window = window
        await self.send("flow")

    async def attach(self, kind, name=None, **fields):
        link = kind(self, next(self._handles))
        self.links[link.handle] = link
        name = name or f"link-{link.handle}"
        await self.send("attach", name=name, handle=link.handle, role=kind is Receiver, **fields)
        return link

    async def sender(self, address=None, link=(), **target):
        ends = {"source": make("source"), "target": make("target", address=address, **target)}
        return await self.attach(Sender, initial_delivery_count=0, **ends, **dict(link))

    async def receiver(self, address=None, credit=100, name=None, link=(), **source):
        given = make("source", address=address, **source) if address or source else None
        receiver = await self.attach(
            Receiver, name, source=given, target=make("target"), **dict(link)
        )
        if credit and receiver.detached is None:
            await receiver.flow(credit)
        return receiver

    async def coordinator(self):
        return await self.attach(Coordinator, target=make("coordinator"), initial_delivery_count=0)


class _Link:
    def __init__(self, session, handle):
        self.session, self.handle = session, handle
        self.attached = self.detached = None
        self.flows = []
        self.partial = b""
        self.count = self.credit = 0
        self._received = []

    def notice(self, frame):
        if frame.kind == "attach":
            self.attached = frame
        elif frame.kind == "detach":
            assert self.attached is not None
            self.detached = frame
        else:
            self.flows.append(frame)

    @property
    def error(self):
        self.session.client.read()
        return self.detached and self.detached.error

    async def detach(self, closed=False, **fields):
        await self.session.send("detach", handle=self.handle, closed=closed, **fields)
        assert self.detached is not None
        return self.error


class Sender(_Link):
    def post(self, payload, **fields):
        """Return the delivery's ID."""
        delivery_id = next(self.session.delivery_ids)
        fields = {"delivery_id": delivery_id, "delivery_tag": b"%d" % delivery_id, **fields}
        frame = self.session.frame("transfer", handle=self.handle, payload=payload, **fields)
        self.session.client.post(frame)
        return delivery_id

    def outcome(self, delivery_id):
        self.session.client.read()
        found = self.session.outcomes.get(delivery_id)
        return found and found.state

    async def transfer(self, payload, **fields):
        delivery_id = self.post(payload, **fields)
        await self.session.client.core.settle()
        return self.outcome(delivery_id)

    async def send(self, *values, txn_id=None, **fields):
        state = txn_id and make("transactional", txn_id=txn_id)
        for value in values:
            outcome = await self.transfer(message(value, **fields), state=state)
            assert (outcome.outcome if txn_id else outcome).kind == "accepted", outcome


class Coordinator(Sender):
    async def declare(self):
        return (await self.transfer(message(make("declare")))).txn_id

    async def discharge(self, txn_id, fail=False):
        return await self.transfer(message(make("discharge", txn_id=txn_id, fail=fail)))


class Receiver(_Link):
    def notice(self, frame):
        if frame.kind == "flow":
            self.credit -= frame.delivery_count - self.count
            self.count = frame.delivery_count
        if frame.kind != "transfer":
            super().notice(frame)
            return
        self.partial += frame.payload
        if not frame.more:
            self._received.append(Received(frame.delivery_id, frame.settled, self.partial))
            self.partial, self.count, self.credit = b"", self.count + 1, self.credit - 1
            assert self.credit >= 0, "there is no credit"

    async def flow(self, credit, **fields):
        self.session.client.read()
        self.credit = credit
        state = {"handle": self.handle, "delivery_count": self.count, "link_credit": credit}
        await self.session.send("flow", **state, **fields)

    def take(self):
        self.session.client.read()
        taken, self._received = self._received, []
        return taken

    def bodies(self):
        return [each.body for each in self.take()]

    def counts(self):
        return [(each.body, each.count) for each in self.take()]

    async def answer(self, outcome, *deliveries, txn_id=None, settled=True, **fields):
        state = outcome and make(outcome, **fields)
        if txn_id is not None:
            state = make("transactional", txn_id=txn_id, outcome=state)
        frames = [
            self.session.frame("disposition", role=True, first=d.id, settled=settled, state=state)
            for d in deliveries
        ]
        await self.session.client.send(*frames)
        self.session.client.read()


async def connect(core, container_id=None, *, window=2**31, options=(), **fields):
    """Return the first session of a new connection."""
    client = await Client(core, **dict(options)).open(container_id, **fields)
    return await client.begin(window)
