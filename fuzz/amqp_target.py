"""AMQP bytes get the same answers however they are cut, and end no connection but their own.

Input is a byte that picks the size of the cuts, then the stream of one connection.
"""

from random import Random

from fuzz import amqp_message_target
from fuzz.bench import no_logged_faults
from fuzz.sessions import OnALoop
from mantou.protocols.amqp.connection import AmqpConnection
from mantou.wire.amqp.frames import AMQP_HEADER, HEARTBEAT, SASL_HEADER
from tests.core.harness import Harness
from tests.protocols.amqp.client import JMS, Logins
from tests.protocols.amqp.frames import NO_LOCAL, Received, framed, make, message, parse, selector
from tests.wire import amqp_values

TOKENS = [
    *amqp_message_target.TOKENS,
    *(b"\0\x53%c" % code for code in (*range(0x10, 0x19), *range(0x23, 0x35), 0x41, 0x43)),
    *(AMQP_HEADER, SASL_HEADER, HEARTBEAT, b"\x70\xff\xff\xff\xff", b"\x80" + b"\xff" * 8),
]

_MAX_MESSAGE_BYTES = 4_000
_WINDOWS = {"next_outgoing_id": 0, "incoming_window": 100, "outgoing_window": 100}
_TRANSACTION = (3).to_bytes(8)  # if it follows one sender and one receiver


def _attach(handle, address, *, receives, **source):
    ends = {
        "source": make("source", address=address, **source),
        "target": make("target", address=address),
    }
    return framed("attach", name=f"l{handle}", handle=handle, role=receives, **ends)


def _flow(handle, **fields):
    return framed("flow", handle=handle, delivery_count=0, link_credit=100, **_WINDOWS, **fields)


def _transfer(handle, number, payload, **fields):
    return framed("transfer", handle=handle, delivery_id=number, payload=payload, **fields)


def seeds():
    opening = framed("open", container_id="c", max_frame_size=512, idle_time_out=9, properties=JMS)
    start = AMQP_HEADER + opening + framed("begin", **_WINDOWS)
    login = SASL_HEADER + framed("sasl_init", mechanism="PLAIN", response=b"\0u\0secret")
    within = {"txn_id": _TRANSACTION}
    streams = []
    for seed, address in enumerate(("q", "topic://t", "topic://VirtualTopic.t", "q,topic://t")):
        data = amqp_values.message(Random(seed))
        source = {"durable": seed % 2, "filter": selector("a IS NULL OR a > 1")}
        frames = [
            _attach(0, address, receives=False),
            _attach(1, address, receives=True, **source) + _flow(1),
            _transfer(0, 0, data[:9], more=True) + _transfer(0, 0, data[9:]),
            _transfer(0, 1, message("x" * 600), settled=True),
            framed(
                "disposition", role=True, first=0, state=make("modified", undeliverable_here=True)
            ),
            framed("attach", name="c", handle=2, role=False, target=make("coordinator")),
            _transfer(2, 2, message(make("declare"))),
            _transfer(0, 3, message("y", ttl=500), state=make("transactional", **within)),
            framed(
                "disposition",
                role=True,
                first=1,
                state=make("transactional", outcome=make("accepted"), **within),
            ),
            _transfer(2, 4, message(make("discharge", **within))),
            _attach(3, None, receives=True, dynamic=True, filter=NO_LOCAL) + _flow(3, drain=True),
            framed("detach", handle=1, closed=True) + framed("end") + framed("close"),
        ]
        streams += [login + start + b"".join(frames), start + b"".join(frames[:4])]
    return [bytes([cut]) + stream for cut, stream in enumerate(streams)]


def check(data):
    if len(data) < 2:
        return
    size, stream = 1 + data[0] % 32, data[1:]
    # The broker works between two reads, so only cuts inside of frames may make no difference.
    frames = _split(stream)
    pieces = [frame[at : at + size] for frame in frames for at in range(0, len(frame), size)]
    assert _Bench().play(frames) == _Bench().play(pieces)
    _Bench().play([stream])


def _split(stream):
    """Into protocol headers and frames, by the sizes that they claim."""
    frames, at = [], 0
    while at < len(stream):
        size = 8 if stream.startswith(b"AMQP", at) else max(int.from_bytes(stream[at : at + 4]), 8)
        frames.append(stream[at : (at := at + size)])
    return frames


class _Bench(OnALoop):
    def __init__(self):
        super().__init__(Harness())

    def play(self, pieces):
        """Return what the connection was sent, and whether it was closed."""
        with no_logged_faults(), self._loop.running():
            self._complete(self._core.start())
            opening = framed("open", container_id="\U0001f440 which no input comes upon")
            bystander = self._open([AMQP_HEADER, opening, framed("begin", **_WINDOWS)])
            bystander.feed(_attach(0, "topic://*", receives=True) + _flow(0))
            link = self._open(pieces)
            outcome = bytes(link.written), link.is_closed
            assert outcome[0].startswith(b"HTTP") or not parse(outcome[0])[1]
            link.close()
            self._leap(2_000)
            self._check(bystander)
            assert len(self._core.broker.clients) == 1
            self._complete(self._core.stop())
        return outcome

    def _check(self, bystander):
        """It can read all that was published, and goes on."""
        bystander.feed(_attach(1, "still there", receives=False) + _transfer(1, 0, message("a")))
        self._settle()
        frames, rest = parse(bytes(bystander.written))
        assert not (rest or bystander.is_closed)
        for frame in frames[1:]:
            if frame.kind == "transfer":
                Received(frame.delivery_id, frame.settled, frame.payload)
        assert [each.state.kind for each in frames[1:] if each.kind == "disposition"] == [
            "accepted"
        ]

    def _open(self, pieces):
        return self._fed(AmqpConnection, pieces, Logins(required=False), _MAX_MESSAGE_BYTES)
