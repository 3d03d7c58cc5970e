"""One connection's local transactions, and the deliveries whose outcomes they hold."""

from collections.abc import Callable
from typing import Final

from mantou.core.model.errors import BrokerError, Done, UnknownTransaction
from mantou.core.sessions.transaction import Transaction
from mantou.protocols.amqp.deliveries import Delivery
from mantou.protocols.amqp.outgoing import Outgoing
from mantou.protocols.amqp.peer import Peer
from mantou.wire.amqp import types
from mantou.wire.amqp.performatives import Outcome
from mantou.wire.amqp.reader import ABSENT

_ID_BYTES: Final = 8

Enlisted = list[tuple[Outgoing, Delivery, Outcome]]


class Transactions:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._client = peer.client
        self._open: dict[bytes, tuple[object, Enlisted]] = {}

    def declare(self, coordinator: object) -> bytes:
        transaction_id = self._peer.next_number().to_bytes(_ID_BYTES, "big")
        self._client.begin(transaction_id)
        self._open[transaction_id] = coordinator, []
        return transaction_id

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
        self._open[transaction_id][1].append((link, delivery, outcome))
        if outcome.code == types.ACCEPTED:
            link.consumer.acknowledge([delivery.tag], transaction)
            link.finish([])

    def commit(self, transaction_id: bytes, done: Done) -> None:
        """Raises UnknownTransaction."""
        self.get(transaction_id)
        enlisted = self._open.pop(transaction_id)[1]
        others = any(outcome.code != types.ACCEPTED for _, _, outcome in enlisted)

        def finished(error: BrokerError | None) -> None:
            _conclude(enlisted, _committed if error is None else _rolled_back)
            if error is None and others:  # What was rejected is on its way to the store.
                self._client.flush_acks(lambda _: done(None))
            else:
                done(error)

        self._client.commit(transaction_id, finished)

    def roll_back(self, transaction_id: bytes) -> None:
        """Raises UnknownTransaction."""
        self.get(transaction_id)
        self._client.rollback(transaction_id)
        _conclude(self._open.pop(transaction_id)[1], _rolled_back)

    def roll_back_all_of(self, coordinator: object) -> None:
        for transaction_id in [key for key, (own, _) in self._open.items() if own is coordinator]:
            self.roll_back(transaction_id)


def _conclude(enlisted: Enlisted, step: Callable[[Outgoing, Delivery, Outcome], None]) -> None:
    for link, delivery, outcome in enlisted:
        delivery.is_enlisted = False
        if not link.is_ended:
            step(link, delivery, outcome)


def _committed(link: Outgoing, delivery: Delivery, outcome: Outcome) -> None:
    if delivery.id != ABSENT:
        link.channel.settle(delivery.id, outcome)
        link.forget(delivery)
    if outcome.code == types.ACCEPTED:
        link.finish([delivery])
    else:
        link.retire(delivery, outcome)


def _rolled_back(link: Outgoing, delivery: Delivery, outcome: Outcome) -> None:
    """One that the client has not settled is still its own."""
    if delivery.id == ABSENT:
        link.give_back(delivery, True)
