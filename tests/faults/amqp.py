"""A blocking AMQP client, with the interface of those in `connections`."""

import uuid
from dataclasses import dataclass, field

from websocket import ABNF

from mantou.wire.amqp.frames import AMQP_HEADER, HEARTBEAT, SASL_HEADER
from tests.config.files import connectors, write
from tests.faults.connections import NEVER, NOW, Connection, Refused
from tests.protocols.amqp.frames import Received, framed, make, message, parse
from tests.protocols.amqp.frames import selector as as_filter

_WINDOWS = {"next_outgoing_id": 0, "incoming_window": 2**31 - 1, "outgoing_window": 2**31 - 1}
_PIECE_BYTES = 60_000
_COORDINATOR = object()


def with_idle_timeout(folder, ms):
    """The flags for such a broker. These clients send no heartbeat by themselves."""
    uris = (f"{scheme}://127.0.0.1:0?wireFormat.idleTimeout={ms}" for scheme in ("amqp", "ws"))
    return "--config", write(folder, connectors("tcp://127.0.0.1:0", *uris))


@dataclass
class Delivery:
    consumer: int
    raw: Received

    @property
    def body(self):
        body = self.raw.body
        return body.encode() if isinstance(body, str) else body

    @property
    def headers(self):
        return self.raw.application

    @property
    def redelivered(self):
        return self.raw.count > 0


@dataclass
class _Link:
    is_receiver: bool
    count: int = 0
    limit: int = 0
    first: object = None  # frame of the delivery that is coming in
    pieces: list = field(default_factory=list)


class Amqp(Connection):
    """It has one session. A receiver's credit is renewed as its deliveries are answered."""

    protocol = "amqp"

    def __init__(self, broker, **options):
        super().__init__(broker, **options)
        self.opened = None
        self.links = {}  # by handle
        self.beats = 0
        self.window = _WINDOWS["incoming_window"]  # in frames, from each flow on
        self._senders = {}  # their handles, by target
        self._states = {}  # the broker's answers to transfers, by delivery ID
        self._frames_in = self._deliveries_out = 0
        self._rest = b""

    def log_in(self, client_id=None, *, heartbeat_ms=0):
        self.write(SASL_HEADER + framed("sasl_init", mechanism="ANONYMOUS"))
        self.wait("sasl_outcome")
        opening = framed(
            "open", container_id=client_id or uuid.uuid4().hex, idle_time_out=heartbeat_ms or None
        )
        self.write(AMQP_HEADER + opening + framed("begin", **_WINDOWS))
        self.wait("begin")
        return self

    def send(self, address, body, headers=None, *, persistent=True, transaction=None, answer=NOW):
        payload = message(data=body, application=headers, durable=persistent)
        state = transaction and make("transactional", txn_id=transaction)
        return self.transfer(str(address), payload, answer, state=state)

    def transfer(self, target, payload, answer=NOW, *, more=False, **fields):
        handle = self.sender(target)
        while (link := self.links[handle]).count >= link.limit:
            self.read()
        link.count += 1
        number, self._deliveries_out = self._deliveries_out, self._deliveries_out + 1
        fields |= {"delivery_id": number, "delivery_tag": b"%d" % number, "message_format": 0}
        fields["settled"] = answer == NEVER
        for at in range(0, len(payload), _PIECE_BYTES):
            piece, has_more = payload[at : at + _PIECE_BYTES], at + _PIECE_BYTES < len(payload)
            self.write(
                framed("transfer", handle=handle, payload=piece, more=more or has_more, **fields)
            )
        return self._answered(("transfer", number), answer)

    def sender(self, target):
        if target not in self._senders:
            end = make("coordinator") if target is _COORDINATOR else make("target", address=target)
            fields = {"source": make("source"), "target": end, "initial_delivery_count": 0}
            self._senders[target] = self._attach(None, role=False, **fields)
        return self._senders[target]

    def subscribe(self, address, *, name=None, selector=None, prefetch=1_000, **source):
        source = {"durable": name and 2, "filter": selector and as_filter(selector), **source}
        ends = {"source": make("source", address=str(address), **source), "target": make("target")}
        handle = self._attach(name, role=True, **ends)
        self.grant(handle, prefetch)
        return handle

    def grant(self, consumer, more, **fields):
        link = self.links[consumer]
        link.limit += more
        state = {"delivery_count": link.count, "link_credit": link.limit - link.count, **fields}
        state |= _WINDOWS | {"incoming_window": self.window}
        self.write(framed("flow", next_incoming_id=self._frames_in, handle=consumer, **state))

    def drain(self, consumer, credit):
        """Return all that has come once the credit is used up."""
        link = self.links[consumer]
        self.grant(consumer, credit, drain=True)
        while link.count < link.limit or link.pieces:
            self.read()
        return [self.deliveries.popleft() for _ in range(len(self.deliveries))]

    def stop(self, consumer, *, closed=False):
        self.write(framed("detach", handle=consumer, closed=closed))
        self.wait(("detach", consumer))

    def ack(self, delivery, *, transaction=None, answer=NOW):
        """In a transaction it stays unsettled, so that a rollback leaves it with this receiver."""
        state = make("accepted")
        if transaction is not None:
            state = make("transactional", txn_id=transaction, outcome=state)
        self.dispose(delivery, state, settled=answer == NEVER and transaction is None)
        self.grant(delivery.consumer, 1)
        return self._answered(("outcome", delivery.raw.id), answer)

    def dispose(self, delivery, state, *, settled=True):
        self.write(
            framed("disposition", role=True, first=delivery.raw.id, settled=settled, state=state)
        )

    def begin(self):
        return self._states[self.transfer(_COORDINATOR, message(make("declare")))].txn_id

    def commit(self, transaction):
        self.transfer(_COORDINATOR, message(make("discharge", txn_id=transaction, fail=False)))

    def rollback(self, transaction):
        self.transfer(_COORDINATOR, message(make("discharge", txn_id=transaction, fail=True)))

    def beat(self):
        self.write(HEARTBEAT)

    def close(self):
        self.answers.pop("close", None)
        self.write(framed("close"))
        self.wait("close")
        self.drop()

    def _attach(self, name, **fields):
        handle = len(self.links)
        self.links[handle] = _Link(fields["role"])
        self.write(framed("attach", name=name or f"link{handle}", handle=handle, **fields))
        self.wait(("attach", handle))
        return handle

    def _take_in(self, data):
        data = self._rest + data
        while data.startswith(HEARTBEAT):
            data, self.beats = data[len(HEARTBEAT) :], self.beats + 1
        frames, self._rest = parse(data)
        for frame in frames:
            if not isinstance(frame, bytes):
                self._notice(frame)

    def _notice(self, frame):
        kind, error = frame.kind, getattr(frame, "error", None)
        if kind == "transfer":
            self._on_transfer(frame)
        elif kind == "disposition":
            self._on_disposition(frame)
        elif kind == "flow" and frame.handle is not None:
            link = self.links[frame.handle]
            link.count = max(link.count, frame.delivery_count or 0)
            if not link.is_receiver:
                link.limit = (frame.delivery_count or 0) + frame.link_credit
        elif error is not None and kind == "close" and self._is_no_refusal(error):
            self.complaints.append(error.description)
        elif error is not None:
            raise Refused(f"{error.condition}: {error.description}")
        elif kind == "open":
            self.opened = frame
        elif kind != "attach" or (frame.target if frame.role else frame.source):  # or it is refused
            self.answers[(kind, frame.handle) if hasattr(frame, "handle") else kind] = None

    def _is_no_refusal(self, error):
        """The broker hangs up on one that was in, or on all."""
        return bool(self.links) or error.condition != "amqp:invalid-field"

    def _on_transfer(self, frame):
        link = self.links[frame.handle]
        self._frames_in += 1
        if not link.pieces:
            link.first, link.count = frame, link.count + 1
        link.pieces.append(frame.payload)
        if not frame.more:
            received = Received(link.first.delivery_id, link.first.settled, b"".join(link.pieces))
            self.deliveries.append(Delivery(frame.handle, received))
            link.pieces = []

    def _on_disposition(self, frame):
        state = getattr(frame.state, "outcome", frame.state)
        error = getattr(state, "error", None)
        for number in range(frame.first, (frame.last or frame.first) + 1):
            key = "transfer" if frame.role else "outcome", number
            self.answers[key], self._states[key] = error and error.description, state


class AmqpOverWebSocket(Amqp):
    protocol = "ws"

    def __init__(self, broker, **options):
        super().__init__(broker, **options)
        self._unframed = b""
        self.socket.sendall(
            b"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n"
            b"Sec-WebSocket-Protocol: amqp\r\n\r\n"
        )
        response = b""
        while not response.endswith(b"\r\n\r\n"):
            response += (byte := self.socket.recv(1))
            assert byte, response
        assert response.startswith(b"HTTP/1.1 101"), response

    def write(self, data):
        super().write(ABNF.create_frame(data, ABNF.OPCODE_BINARY).format())

    def _take_in(self, data):
        data, at = self._unframed + data, 0
        while len(data) >= at + 2:
            width = {126: 2, 127: 8}.get(data[at + 1], 0)
            start = at + 2 + width
            end = start + (int.from_bytes(data[at + 2 : start]) if width else data[at + 1])
            if end > len(data):
                break
            if data[at] & 0xF == ABNF.OPCODE_BINARY:
                super()._take_in(data[start:end])
            at = end
        self._unframed = data[at:]
