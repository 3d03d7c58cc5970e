"""One attempt to have the program deal with a message. A retry is a new one."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Protocol

from mantou.client.errors import MantouError
from mantou.client.link import Link
from mantou.client.runtime import Duration
from mantou.client.session import ReconnectingSession
from mantou.core.model.address import Address
from mantou.core.model.subscription_key import SubscriptionKey
from mantou.wire.openwire import commands
from mantou.wire.openwire.ids import TransactionId


class Verdict(Enum):
    ACK = "acknowledged"
    NACK = "given back"
    REJECT = "rejected"


class Origin(Protocol):
    """The consumer that a delivery came by, as the program and its transactions see it."""

    session: ReconnectingSession
    info: commands.ConsumerInfo
    subscription: SubscriptionKey | None
    failure: MantouError | None
    is_kept: bool

    def settle(
        self,
        delivery: "Delivery",
        verdict: Verdict,
        reason: str = "",
        delay: Duration | None = None,
    ) -> None: ...

    def put_back(self, delivery: "Delivery") -> None: ...

    def drop(self, delivery: "Delivery") -> None: ...

    def stay_open_for(self, transaction: object) -> None: ...

    def leave(self, transaction: object) -> None: ...

    def acknowledge_in(self, delivery: "Delivery", transaction_id: TransactionId) -> None: ...

    def roll_back(self, delivery: "Delivery", reason: str) -> None: ...

    async def reclaim(self, stale: Iterable["Delivery"]) -> None: ...


@dataclass(slots=True, eq=False)
class Delivery:
    consumer: Origin
    message: commands.Message
    destination: Address
    link: Link | None  # the one it came by
    order: int  # of arrival, which a retry keeps
    redeliveries: int
    unanswered: int = 0  # those of them that the broker has counted since it last held it
    retry_at: float | None = None
    pauses_served: int = 0  # since it arrived
    lane: Hashable = None  # while it is this one's turn among its message group
    is_out: bool = False  # with the program, which can still settle it
    is_from_loop: bool = False
    end_span: Callable[[], None] | None = None  # of the loop's turn
    verdict: Verdict | None = None
    is_claimed: bool = False  # by a transaction that has not ended
    rollback: str | None = None  # why the last one that claimed it failed
    retry: "Delivery | None" = None  # made after that, as the program turned to the next
    no_requester: Exception | None = None  # what `reply` raised

    @property
    def is_stale(self) -> bool:
        return self.link is not self.consumer.session.link

    @property
    def has_gone_back(self) -> bool:
        return self.consumer.failure is not None or (self.is_stale and self.consumer.is_kept)

    @property
    def is_unsettled(self) -> bool:
        return self.is_out and (self.verdict is None or self.is_claimed)

    @property
    def next_count(self) -> int:
        """Its retry's, without the mark that any break can put on it anew after each hold."""
        return self.redeliveries + (not 0 < self.unanswered < self.redeliveries)

    @property
    def key(self) -> tuple[str, Address]:
        return str(self.message.message_id), self.destination
