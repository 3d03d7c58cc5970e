"""What the broker owes to whom, kept in the plainest way, to hold the core against.

The model never predicts which consumer gets a message, or when. It judges each delivery as it
happens, and once the broker is at rest it looks for a message that should have come.
"""

from dataclasses import dataclass, field
from enum import Enum, auto

from mantou.core.address import Address


@dataclass(eq=False)
class Sent:
    number: int
    address: Address
    colour: str
    priority: int  # 4 where the destination ignores priorities
    persistent: bool
    expires_ms: int
    producer: object = None
    turn: int = 0  # in the order of sends and commits
    confirmed: bool = False

    def goes_before(self, other):
        if self.priority != other.priority:
            return self.confirmed and self.priority > other.priority
        return self.producer is other.producer and self.turn < other.turn

    def has_expired(self, now_ms):
        return 0 < self.expires_ms <= now_ms


class State(Enum):
    WAITING = auto()
    IN_FLIGHT = auto()
    ANSWERED = auto()  # acknowledged or rejected, but a crash may yet undo that


@dataclass(eq=False)
class Debt:
    """One message, owed to one queue or subscriber. It is deleted once an answer is committed."""

    message: Sent
    certain: bool = True  # False: after a race or a crash, it may come and need not
    state: State = State.WAITING
    was_delivered: bool = False
    may_look_redelivered: bool = False
    count: int = 0  # of redeliveries, as last stated
    held_until_ms: int | None = None  # Once it has been held, it has no place in the order.


@dataclass(eq=False)
class Inbox:
    """A queue, a durable subscription or a plain subscriber."""

    address: Address
    colour: str | None = None
    keeps_priorities: bool = True
    debts: dict = field(default_factory=dict)  # by message number
    finished: set = field(default_factory=set)  # whose answer was confirmed

    def offer(self, message, *, certain=True):
        if self.address.matches(message.address) and self.colour in (None, message.colour):
            self.debts[message.number] = Debt(message, certain)

    def due(self, colour, now_ms):
        """What a consumer with this selector has to be given."""
        return [
            debt.message
            for debt in self.debts.values()
            if debt.certain
            and debt.state is State.WAITING
            and debt.held_until_ms is None
            and colour in (None, debt.message.colour)
            and not debt.message.has_expired(now_ms)
        ]

    def deliver(self, number, redeliveries, colour, now_ms):
        debt = self.debts.get(number)
        assert debt, f"{number} is not owed: never sent here, refused, or acknowledged for good"
        message = debt.message
        assert debt.state is State.WAITING, f"{number} came again while {debt.state}"
        assert colour in (None, message.colour), f"{number} does not match the selector"
        assert not message.has_expired(now_ms), f"{number} had expired"
        overtaken = [
            other.number
            for other in self.due(colour, now_ms)
            if other.goes_before(message)
            and (self.keeps_priorities or other.priority == message.priority)
        ]
        assert now_ms >= (debt.held_until_ms or 0), f"{number} came before its delay was over"
        assert not overtaken or debt.held_until_ms is not None, f"{number} overtook {overtaken}"
        if debt.was_delivered:
            assert redeliveries, f"{number} came again, and does not say so"
        elif not debt.may_look_redelivered:
            assert not redeliveries, f"{number} is new, and says that it is redelivered"
        debt.state, debt.certain, debt.was_delivered = State.IN_FLIGHT, True, True
        debt.count = redeliveries
        return debt

    def restart(self, *, crash):
        for number, debt in list(self.debts.items()):
            answered = debt.state is State.ANSWERED
            # What returns to a subscriber is stored, even if it is not persistent.
            may_last = debt.message.persistent or debt.held_until_ms is not None
            if not may_last or (answered and not crash):
                del self.debts[number]
            elif answered or not (debt.message.confirmed and debt.message.persistent):
                debt.certain = False
            debt.state = State.WAITING
            debt.may_look_redelivered |= crash
            debt.held_until_ms = debt.held_until_ms and 0  # The hold may not have been stored.
