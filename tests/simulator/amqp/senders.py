"""The links on which a program sends, and the answers that it is owed."""

import itertools
from dataclasses import dataclass

from mantou.core.model.content import Long
from mantou.wire.amqp.types import Symbol, Timestamp, UByte
from tests.protocols.amqp import frames
from tests.protocols.amqp.frames import make
from tests.simulator.plan import PERIOD_MS

COORDINATOR = "the coordinator"
UNANSWERED = object()


@dataclass(eq=False)
class Sender:
    handle: int
    count: int = 0
    limit: int = 0
    unanswered: int = 0
    is_ended: bool = False


@dataclass(eq=False)
class Request:
    sender: Sender
    is_settled: bool
    verdict: object  # the core's: None, an error, or UNANSWERED
    state: object = None  # the broker's answer


class Senders:
    def __init__(self, world, connection, program):
        self._random = world.random
        self._history = world.history
        self._connection = connection
        self._program = program
        self._links = {}  # by handle
        self._latest = {}  # by target
        self._requests = {}  # by delivery ID
        self._ids = itertools.count()

    def prepare(self, target, *, is_settled=False, verdict=UNANSWERED):
        sender = self._with_credit(target)
        sender.count += 1
        sender.unanswered += 1
        return Request(sender, is_settled, verdict)

    def transfer(self, request, payload, state=None, *, ending="whole"):
        """`ending` may be "aborted" or "never"."""
        delivery_id, size = next(self._ids), self._random.choice([len(payload), 100, 4_000])
        pieces = [payload[at : at + size] for at in range(0, len(payload), size)]
        if len(pieces) > 8:
            pieces[7:] = [b"".join(pieces[7:])]
        first = {
            "delivery_id": delivery_id,
            "delivery_tag": b"t",
            "settled": request.is_settled,
            "state": state,
        }
        if ending == "whole" and not request.is_settled:
            self._requests[delivery_id] = request
        if len(pieces) > 1:
            self._history.count("send in several frames")
        handle = request.sender.handle
        for place, piece in enumerate(pieces, 1):
            more = place < len(pieces) or ending != "whole"
            self._connection.post("transfer", handle=handle, payload=piece, more=more, **first)
            first = {}
        if ending == "aborted":
            self._history.count("aborted transfer")
            request.sender.unanswered -= 1
            self._connection.post("transfer", handle=handle, aborted=True)
        elif ending == "never":
            self._latest = {k: v for k, v in self._latest.items() if v is not request.sender}

    def note_verdict(self, request, error):
        request.verdict = error
        request.sender.unanswered -= request.is_settled
        request.sender.is_ended |= request.is_settled and error is not None

    def on_disposition(self, frame):
        last = frame.first if frame.last is None else frame.last
        for delivery_id in range(frame.first, last + 1):
            if (request := self._requests.pop(delivery_id, None)) is None:
                self._require(False, f"is answered for {delivery_id}, which needs no answer")
                continue
            request.state = state = getattr(frame.state, "outcome", frame.state)
            request.sender.unanswered -= 1
            self._require(
                request.verdict is not UNANSWERED, f"is told {state} before the core has answered"
            )
            is_right = (state.kind == "rejected") == (request.verdict is not None)
            self._require(is_right, f"is told {state}, and the core said {request.verdict!r}")
            if state.kind == "rejected":
                self._history.count("send that is rejected")

    def on_flow(self, frame):
        sender = self._links[frame.handle]
        if sender.limit:
            self._history.count("sender's credit renewed")
        sender.limit = frame.delivery_count + frame.link_credit
        self._require(frame.link_credit <= self._connection.full_credit, "gets too much credit")

    def on_detach(self, frame):
        self._require(self._links[frame.handle].is_ended, f"loses a link: {frame}")

    def check_idle(self):
        for request in self._requests.values():
            self._require(request.verdict is UNANSWERED, "is never told what the core has answered")
        for sender in self._links.values():
            may_wait = sender.is_ended or sender.unanswered
            self._require(may_wait or sender.count < sender.limit, "never gets credit to send")

    def _with_credit(self, target):
        """A link that has none is left to wait, and another takes its place."""
        sender = self._latest.get(target)
        if sender is None or sender.is_ended or sender.count >= sender.limit:
            handle = len(self._links) + 1
            sender = self._latest[target] = self._links[handle] = Sender(handle)
            end = make("coordinator") if target is COORDINATOR else make("target", address=target)
            fields = {"source": make("source"), "target": end, "initial_delivery_count": 0}
            self._connection.post("attach", name=f"s{handle}", handle=handle, role=False, **fields)
            self._require(sender.limit, "gets no credit for a new link")
        return sender

    def _require(self, holds, complaint):
        self._history.require(holds, f"{self._program} {complaint}")


def encode(message, random, now_ms):
    """With values of which JMS's mapping would lose the type, and either way to say the same."""
    application = {"number": str(message.number), "colour": message.colour}
    application |= {"symbol": Symbol("s"), "byte": UByte(200)}
    annotations, fields = {}, {}
    if message.repeats:
        annotations = {"x-opt-delivery-period": PERIOD_MS, "x-opt-delivery-repeat": message.repeats}
    if message.delay_ms and random.random() < 0.3:
        application["AMQ_SCHEDULED_DELAY"] = Long(message.delay_ms)
    elif message.delay_ms:
        annotations["x-opt-delivery-time"] = Timestamp(now_ms + message.delay_ms)
    if message.is_retained:
        application["ActiveMQ.Retain"] = True
    if message.expires_ms > now_ms and random.random() < 0.5:
        fields["ttl"] = message.expires_ms - now_ms
    elif message.expires_ms:
        fields["absolute_expiry_time"] = message.expires_ms
    return frames.message(
        message.text,
        application=application,
        annotations=annotations,
        durable=message.is_persistent,
        priority=message.priority,
        to=str(message.address),
        group_id=message.group,
        **fields,
    )
