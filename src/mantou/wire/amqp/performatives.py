"""The bodies of frames, as far as a broker reads them. Each is made from its fields."""

from typing import Final

from mantou.wire.amqp import types
from mantou.wire.amqp.conditions import undecodable
from mantou.wire.amqp.frames import MASK
from mantou.wire.amqp.reader import ABSENT, Reader

# How the sender settles, and how the receiver does.
SENDS_SETTLED: Final = 1
SENDS_MIXED: Final = 2
SETTLES_FIRST: Final = 0
SETTLES_SECOND: Final = 1


class Open:
    def __init__(self, fields: Reader) -> None:
        self.container_id = fields.text()
        fields.ignore()
        self.max_frame_bytes = fields.uint(MASK)
        fields.ignore()
        self.idle_timeout_ms = fields.uint(0)
        fields.ignore(4)
        self.properties = fields.named()


class Begin:
    def __init__(self, fields: Reader) -> None:
        self.is_answer = fields.uint() != ABSENT
        self.next_outgoing_id = fields.required_uint("next-outgoing-id")
        self.incoming_window = fields.required_uint("incoming-window")


class Outcome:
    """A delivery's state. One within a transaction has the code of the outcome that it holds."""

    __slots__ = ("cause", "code", "has_failed", "is_undeliverable_here", "transaction_id")

    def __init__(self, fields: Reader | None) -> None:
        self.transaction_id: bytes | None = None
        if fields is not None and fields.code == types.TRANSACTIONAL_STATE:
            self.transaction_id = fields.binary() or b""
            fields = fields.composite()
        self.code = ABSENT  # for a state that is no outcome, too
        self.has_failed = self.is_undeliverable_here = False
        self.cause = ""
        if fields is not None and types.ACCEPTED <= fields.code <= types.MODIFIED:
            self.code = fields.code
            if self.code == types.MODIFIED:
                self.has_failed = fields.boolean()
                self.is_undeliverable_here = fields.boolean()
            elif self.code == types.REJECTED:
                self.cause = read_error(fields)


class Terminus:
    """A source, a target, or a transaction coordinator."""

    def __init__(self, encoded: bytes) -> None:
        given = Reader(encoded, 0, len(encoded)).composite()
        self.code = ABSENT if given is None else given.code
        is_node = self.code in (types.SOURCE, types.TARGET)
        fields = given if given is not None and is_node else Reader(b"\x45", 0, 1).fields(ABSENT)
        self.address = fields.text() or ""
        self.durability = fields.uint(0)
        self.expiry_policy = fields.text()
        fields.ignore()
        self.is_dynamic = fields.boolean()
        fields.ignore()
        is_source = self.code == types.SOURCE
        self.distribution_mode = fields.text() if is_source else None
        self.filters = fields.named() if is_source else {}
        self.default_outcome = Outcome(fields.composite() if is_source else None)
        self.outcomes = fields.symbols() if is_source else []
        self.capabilities = fields.symbols()


class Attach:
    def __init__(self, fields: Reader) -> None:
        self.name = fields.text() or ""
        self.handle = fields.required_uint("handle")
        self.is_receiver = fields.boolean()
        self.sender_mode = fields.uint(SENDS_MIXED)
        self.receiver_mode = fields.uint(SETTLES_FIRST)
        if self.handle > MASK or self.sender_mode > SENDS_MIXED or self.receiver_mode > 1:
            raise undecodable("An attach has a handle or a settle mode that is out of range.")
        source, target = fields.encoded(), fields.encoded()
        # The broker's end, and the client's, which is only given back.
        self.terminus = Terminus(source if self.is_receiver else target)
        self.own_terminus = target if self.is_receiver else source
        fields.ignore(2)
        self.initial_delivery_count = fields.uint(0) & MASK
        self.max_message_bytes = fields.uint(0)
        fields.ignore()
        self.desired_capabilities = fields.symbols()


class Flow:
    def __init__(self, fields: Reader) -> None:
        self.next_incoming_id = fields.uint(0)
        self.incoming_window = fields.required_uint("incoming-window")
        fields.ignore(2)
        self.handle = fields.uint()
        self.delivery_count = fields.uint(0)
        self.credit = fields.uint()
        fields.ignore()
        self.drains = fields.boolean()
        self.wants_echo = fields.boolean()
        self.properties = fields.named()


class Transfer:
    def __init__(self, fields: Reader) -> None:
        self.handle = fields.required_uint("handle")
        self.delivery_id = fields.uint()
        fields.ignore()
        self.message_format = fields.uint(0)
        self.is_settled = fields.boolean()
        self.has_more = fields.boolean()
        self.receiver_mode = fields.uint()
        state = fields.composite()
        self.transaction_id = None if state is None else Outcome(state).transaction_id
        self.resumes = fields.boolean()
        self.is_aborted = fields.boolean()


class Disposition:
    def __init__(self, fields: Reader) -> None:
        self.is_receiver = fields.boolean()
        self.first = fields.required_uint("first") & MASK
        self.last = fields.uint(self.first) & MASK
        self.is_settled = fields.boolean()
        self.outcome = Outcome(fields.composite())


class Detach:
    def __init__(self, fields: Reader) -> None:
        self.handle = fields.required_uint("handle")
        self.closes = fields.boolean()
        self.error = read_error(fields)


def read_error(fields: Reader) -> str:
    """The next field's condition and description, or nothing."""
    if (error := fields.composite()) is None:
        return ""
    return ": ".join([text for text in (error.text(), error.text()) if text])
