"""Well-formed AMQP frames in any order break nothing, and touch nothing of another client's.

A stranger has two sessions with several links each, and holds the broker to their windows.
"""

import random
from collections import Counter

from fuzz.bench import VICTIMS_REPLIES
from fuzz.sessions import Sessions
from mantou.protocols.amqp.connection import AmqpConnection
from mantou.wire.amqp.frames import AMQP_HEADER, SASL_HEADER
from tests.protocols.amqp.client import JMS
from tests.protocols.amqp.frames import NO_LOCAL, Received, framed, make, message, parse, selector

TOKENS = [b"\0", b"\7", b"\xfe", b"\xff"]

_MAX_FRAME_BYTES = 512
_ADDRESSES = (
    *("a", "topic://a") * 4,
    *("work", "topic://news", "full", "topic://VirtualTopic.a", "Consumer.x.VirtualTopic.a"),
    *("a?consumer.exclusive=true", "a,topic://a", "topic://>", "*", "ActiveMQ.DLQ", None),
    *("topic://ActiveMQ.Advisory.>", str(VICTIMS_REPLIES)),
)
_IN_SOURCE = (
    *(("durable", 2), ("durable", 2), ("dynamic", True), ("distribution_mode", "copy")),
    *(("capabilities", ["shared"]), ("capabilities", ["shared", "global"])),
    *(("filter", selector("n = 1")), ("filter", NO_LOCAL)),
    *(("default_outcome", make(each)) for each in ("rejected", "released")),
)
_IN_MESSAGE = (
    *(("durable", False), ("ttl", 1), ("ttl", 700), ("group_id", "g"), ("priority", 9)),
    *(("application", {"n": 1}), ("application", {"ActiveMQ.Retain": True})),
    ("annotations", {"x-opt-delivery-delay": 100}),
)
_OUTCOMES = (
    *(make(each) for each in ("accepted", "accepted", "accepted", "released", "rejected")),
    *(make("modified", delivery_failed=n % 2 == 1, undeliverable_here=n > 1) for n in range(4)),
    *(make("received", section_number=0, section_offset=0), None),
)


def seeds():
    return [random.Random(number).randbytes(800) for number in range(12)]


def _some(dice, fields):
    return dict(dice.pick(*fields) for _ in range(dice.pick(0, 1, 1, 2)))


class _Session:
    def __init__(self, channel, window):
        self.channel = channel
        self.window = self.highest_frame = window
        self.frames_in = self.deliveries_in = self.deliveries_out = 0
        self.roles = {}  # by handle
        self.counts = Counter()  # of each link's deliveries
        self.partial = {}
        self.has_ended = False

    def frame(self, kind, **fields):
        return framed(kind, channel=self.channel, **fields)

    def notice(self, frame):
        assert not self.has_ended
        self.has_ended = frame.kind == "end"
        if frame.kind in ("attach", "detach"):
            self.partial.pop(frame.handle, None)
            self.counts[frame.handle] = 0
        elif frame.kind == "flow" and frame.handle is not None:
            self.counts[frame.handle] = frame.delivery_count
        elif frame.kind == "transfer":
            self.frames_in += 1
            assert self.frames_in <= self.highest_frame
            if frame.handle not in self.partial:
                assert frame.delivery_id == self.deliveries_in
                self.deliveries_in += 1
                self.counts[frame.handle] += 1
            self.partial[frame.handle] = self.partial.get(frame.handle, b"") + frame.payload
            if not frame.more:
                Received(frame.delivery_id, frame.settled, self.partial.pop(frame.handle))


class _Stranger:
    def __init__(self, link, victims_tags):
        self.link = link
        self._is_open = False
        self._sessions = {}  # that it sends on
        self._begun = {0: [], 1: []}  # those that the broker has yet to end
        self._transactions = [b"none"]

    def next_frame(self, dice):
        if not self._is_open:
            self._is_open = True
            return self._open(dice)
        self.read_answers()
        channel = dice.pick(0, 0, 0, 1)
        if (session := self._sessions.get(channel)) is None:
            session = self._sessions[channel] = _Session(channel, dice.pick(1_000, 1, 3, 0))
            self._begun[channel].append(session)
            return session.frame("begin", next_outgoing_id=0, incoming_window=session.window)
        steps = [self._send, self._send, self._flow, self._answer, self._answer] * 8
        steps += [self._receive] * 5 + [self._discharge] * 6 + [self._detach] * 3
        return (
            self._end(dice, session)
            if session.has_ended
            else dice.pick(*steps, self._end)(dice, session)
        )

    def read_answers(self):
        frames, rest = parse(bytes(self.link.written))
        assert not rest
        self.link.written.clear()
        for frame in frames:
            if isinstance(frame, bytes) or frame.kind.startswith(("sasl", "open", "close")):
                continue
            assert frame.size <= _MAX_FRAME_BYTES
            self._begun[frame.channel][0].notice(frame)
            if frame.kind == "end":
                del self._begun[frame.channel][0]
            elif frame.kind == "disposition" and frame.state and frame.state.kind == "declared":
                self._transactions.append(frame.state.txn_id)

    def _open(self, dice):
        login = framed("sasl_init", mechanism="PLAIN", response=b"\0a\0b")
        opening = framed(
            "open",
            container_id=dice.pick("a", "b", "", "a", "victim"),
            max_frame_size=_MAX_FRAME_BYTES,
            properties=dice.pick(None, JMS),
        )
        return SASL_HEADER + login + AMQP_HEADER + opening

    def _attach(self, dice, session, kind, **fields):
        handle = next(n for n in range(1_000) if n not in session.roles)
        session.roles[handle] = kind
        fields |= {"snd_settle_mode": dice.pick(2, 0, 1), "rcv_settle_mode": dice.pick(0, 0, 1)}
        return handle, session.frame("attach", handle=handle, role=kind == "receiver", **fields)

    def _handle(self, dice, session, kind):
        """Now and then it is of another kind of link."""
        is_any = dice.roll() == 255
        handles = [handle for handle, role in session.roles.items() if is_any or role == kind]
        return dice.pick(*reversed(handles)) if handles else None

    def _receive(self, dice, session):
        source = make("source", address=dice.pick(*_ADDRESSES), **_some(dice, _IN_SOURCE))
        fields = {"name": dice.pick("s", "t", "s|2"), "source": None if dice.rarely() else source}
        fields["max_message_size"] = 300 * dice.rarely()
        handle, attach = self._attach(dice, session, "receiver", **fields)
        return attach + self._flow(dice, session, handle)

    def _flow(self, dice, session, handle=None):
        handle = self._handle(dice, session, "receiver") if handle is None else handle
        session.window = dice.pick(session.window, session.window, 1, 1_000, 0)
        session.highest_frame = max(session.highest_frame, session.frames_in + session.window)
        return session.frame(
            "flow",
            next_incoming_id=session.frames_in,
            incoming_window=session.window,
            handle=handle,
            delivery_count=session.counts[handle] % 2**32,
            link_credit=dice.pick(5, 1, 100, 0, 2**32 - 1),
            drain=dice.pick(False, False, True),
            echo=dice.rarely(),
        )

    def _transfer(self, dice, session, kind, target, payload, **fields):
        handle, attach = self._handle(dice, session, kind), b""
        if handle is None or dice.rarely():
            handle, attach = self._attach(dice, session, kind, name="out", target=target)
        session.deliveries_out += 1
        fields |= {"handle": handle, "delivery_id": session.deliveries_out}
        if dice.rarely():
            attach += session.frame("transfer", payload=payload[:9], more=True, **fields)
            payload, fields["aborted"], fields["more"] = (
                payload[9:],
                dice.pick(False, True),
                dice.rarely(),
            )
        return attach + session.frame("transfer", payload=payload, **fields)

    def _send(self, dice, session):
        target = make(
            "target", address=dice.pick(None, None, None, "a", "full"), dynamic=dice.roll() == 255
        )
        body = dice.pick("body", "body", "x" * 1_200)
        payload = message(body, to=dice.pick(*_ADDRESSES), **_some(dice, _IN_MESSAGE))
        fields = {"settled": dice.rarely(), "state": self._within(dice, None)}
        return self._transfer(dice, session, "sender", target, payload, **fields)

    def _within(self, dice, outcome):
        if (len(self._transactions) == 1 and dice.roll() != 255) or dice.pick(True, False):
            return outcome
        return make("transactional", txn_id=self._transactions[-1], outcome=outcome)

    def _discharge(self, dice, session):
        request = make("declare")
        if len(self._transactions) > 1 and not dice.rarely():
            txn_id = self._transactions.pop(dice.pick(-1, 1))
            request = make("discharge", txn_id=txn_id, fail=dice.pick(False, False, True))
        return self._transfer(dice, session, "coordinator", make("coordinator"), message(request))

    def _answer(self, dice, session):
        first = (session.deliveries_in - dice.pick(1, 1, 2, 3, 9)) % 2**32
        return session.frame(
            "disposition",
            role=True,
            first=first,
            last=(first + dice.pick(0, 0, 1, 8, -1)) % 2**32,
            settled=dice.pick(True, True, False),
            state=self._within(dice, dice.pick(*_OUTCOMES)),
        )

    def _detach(self, dice, session):
        handle = dice.pick(*session.roles, 999)
        session.roles.pop(handle, None)
        return session.frame("detach", handle=handle, closed=dice.pick(False, True))

    def _end(self, dice, session):
        del self._sessions[session.channel]
        return session.frame("end") + framed("close") * dice.pick(0, 0, 1)


SESSIONS = Sessions(AmqpConnection, _Stranger)
check = SESSIONS.replay
