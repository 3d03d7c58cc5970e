"""One connection's local transactions, and the deliveries whose outcomes they hold."""

from collections.abc import Callable
from typing import Final

from mantou.core.model.errors import BrokerError, Done, UnknownTransaction
from mantou.core.sessions.transaction import Transaction
from mantou.protocols.amqp.container import Container
from mantou.protocols.amqp.deliveries import Delivery
from mantou.protocols.amqp.outgoing import Outgoing
from mantou.wire.amqp import types
from mantou.wire.amqp.performatives import Outcome
from mantou.wire.amqp.reader import ABSENT

_ID_BYTES: Final = 8

Enlisted = list[tuple[Outgoing, Delivery, Outcome]]


class Transactions:
    def __init__(self, container: Container) -> None:
        self.unfinished: dict[object, bytes] = {}  # by link, whose message is on its way
        self._container = container
        self._client = container.client
        self._open: dict[bytes, tuple[dict[bytes, None], Enlisted]] = {}

    def declare(self, declared: dict[bytes, None]) -> bytes:
        """`declared` has the IDs that a coordinator has open, and is kept up to date."""
        transaction_id = self._container.next_number().to_bytes(_ID_BYTES, "big")
        self._client.begin(transaction_id)
        self._open[transaction_id], declared[transaction_id] = (declared, []), None
        return transaction_id

    def spoil(self, transaction_id: bytes | None, cause: str) -> None:
        """A part of it is dropped, and the client may not know yet, so it must not commit."""
        if transaction_id in self._open and not self._client.closed:
            self._client.transaction(transaction_id).doom(BrokerError(cause))

    def get(self, transaction_id: bytes) -> Transaction:
        if transaction_id not in self._open:
            raise UnknownTransaction(
                f"The transaction {transaction_id[:32].hex()!r} was not declared on this "
                "connection, or has been discharged."
            )
        return self._client.transaction(transaction_id)

    def enlist(
        self, transaction_id: bytes, link: Outgoing, delivery: Delivery, outcome: Outcome
    ) -> None:
        """Raises UnknownTransaction."""
        transaction = self.get(transaction_id)
        delivery.is_enlisted = True
        enlisted = self._open[transaction_id][1]
        if outcome.code != types.ACCEPTED and not transaction.has_room_for(1):
            delivery.is_enlisted = False
            _rolled_back(link, delivery, outcome)
            return
        enlisted.append((link, delivery, outcome))
        if outcome.code == types.ACCEPTED:
            link.consumer.acknowledge([delivery.tag], transaction)
            link.finish([])

    def commit(self, transaction_id: bytes, done: Done) -> None:
        """Raises UnknownTransaction."""
        transaction = self.get(transaction_id)
        if transaction_id in self.unfinished.values():
            self.spoil(transaction_id, "One of its messages lacks its last frame.")
        enlisted = self._close(transaction_id)
        rejecting = [link for link, _, outcome in enlisted if outcome.code == types.REJECTED]
        has_others = any(outcome.code != types.ACCEPTED for _, _, outcome in enlisted)
        lost = BrokerError("The link of a message that the transaction rejected has ended.")
        if any(link.is_ended for link in rejecting):
            transaction.doom(lost)
        # Those links must outlast the commit. Sends that wait for room may need its frames, though.
        pauses = len(rejecting) > 0 and not self._client.sender.is_blocked
        resume = self._container.pause() if pauses else None

        def finished(error: BrokerError | None) -> None:
            _conclude(enlisted, _committed if error is None else _rolled_back)
            if resume is not None:
                resume()
            if error is not None or not has_others:
                done(error)
            elif any(link.is_ended for link in rejecting):
                flushed(lost)
            else:  # What was rejected follows in a write of its own.
                self._client.flush_acks(flushed)

        def flushed(error: BrokerError | None) -> None:
            if error is None:
                done(None)
            else:  # Neither answer would be true.
                self._client.drop_soon(error)

        self._client.commit(transaction_id, finished)

    def roll_back(self, transaction_id: bytes) -> None:
        """Raises UnknownTransaction."""
        self.get(transaction_id)
        self._client.rollback(transaction_id)
        _conclude(self._close(transaction_id), _rolled_back)

    def _close(self, transaction_id: bytes) -> Enlisted:
        declared, enlisted = self._open.pop(transaction_id)
        del declared[transaction_id]
        return enlisted


def _conclude(enlisted: Enlisted, step: Callable[[Outgoing, Delivery, Outcome], None]) -> None:
    for link, delivery, outcome in enlisted:
        delivery.is_enlisted = False
        if not link.is_ended:
            step(link, delivery, outcome)


def _committed(link: Outgoing, delivery: Delivery, outcome: Outcome) -> None:
    if delivery.id != ABSENT:
        link.channel.settle(delivery.id, outcome)
        link.transmitter.forget(delivery)
    if outcome.code == types.ACCEPTED:
        link.finish([delivery])
    else:
        link.retire(delivery, outcome)


def _rolled_back(link: Outgoing, delivery: Delivery, outcome: Outcome) -> None:
    """One that the client has not settled is still its own."""
    if delivery.id == ABSENT:
        link.give_back(delivery, True)
