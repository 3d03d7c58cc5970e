"""What each frame of a logged-in STOMP client asks of the core.

A handler either raises BrokerError or calls `done` exactly once, and does so only when whatever
the frame changed is as durable as it will be.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count

from mantou.core.broker import Broker
from mantou.core.model.address import Address, Kind
from mantou.core.model.errors import BrokerError, Done, IllegalState, MalformedMessage
from mantou.core.sessions.client import Client
from mantou.core.sessions.transaction import Transaction
from mantou.protocols.link import Link
from mantou.protocols.stomp.ended import EndedSubscriptions
from mantou.protocols.stomp.subscription import DURABLE_NAME, StompSubscription, read_spec
from mantou.wire.stomp.codec import Frame
from mantou.wire.stomp.destinations import Destinations
from mantou.wire.stomp.headers import required
from mantou.wire.stomp.sends import SendReader

Pause = Callable[[], Callable[[], None]]
"""Handle no further frame until the function that this returns is called."""


@dataclass(slots=True)
class _Answers:
    """The ACKs and NACKs of an open transaction."""

    acknowledged: list[tuple[StompSubscription, list[int]]] = field(default_factory=list)
    rejected: list[tuple[StompSubscription, int]] = field(default_factory=list)


class StompConversation:
    def __init__(
        self, broker: Broker, client: Client, link: Link, version: str, pause: Pause
    ) -> None:
        self._client = client
        self._broker = broker
        self._link = link
        self._version = version
        self._pause = pause
        self._destinations = Destinations(self._create_temporary)
        producer_id = f"{client.connection_id}:-1:1"
        self._sends = SendReader(self._broker.format, self._destinations, producer_id)
        self._numbers = count(1)
        self._by_number: dict[str, StompSubscription] = {}
        self._by_id: dict[str, StompSubscription] = {}
        self._ended = EndedSubscriptions()
        self._answers: dict[str, _Answers] = {}
        self.expects_plain_acks = False

    def spoil_transaction(self, frame: Frame, error: BrokerError) -> None:
        """A part of it was refused, and the client may not have looked, so it must not commit."""
        transaction = self._client.transactions.get(frame.headers.get("transaction"))
        if transaction is not None and frame.command in ("SEND", "ACK", "NACK"):
            transaction.doom(error)

    def send(self, frame: Frame, done: Done) -> None:
        broker = self._broker
        transaction = self._transaction_of(frame)
        message = self._sends.read(frame, broker.limits, broker.clock.now_ms())
        try:
            self._client.send(message, done, transaction)
        finally:
            message.decoded = None

    def subscribe(self, frame: Frame, done: Done) -> None:
        client = self._client
        if self._version != "1.0":
            required(frame, "id")
        if (taken := frame.headers.get("id")) in self._by_id:
            raise IllegalState(f"The subscription id {taken!r} is in use. Choose another.")
        address = self._destinations.parse(required(frame, "destination"))
        number = next(self._numbers)
        spec = read_spec(frame, f"{client.connection_id}:-1:{number}", address)
        if spec.subscription_name is not None:
            if address.is_queue:
                raise MalformedMessage(
                    f"{DURABLE_NAME} needs a topic. A queue keeps its messages without it."
                )
            self._require_client_id()
        own_names = self._destinations.own_names
        subscription = StompSubscription(
            frame, address, number, self._link, self._version, own_names
        )

        def opened(error: BrokerError | None) -> None:
            if error is not None:
                self._drop(subscription)
            done(error)

        subscription.consumer = client.subscribe(spec, subscription, opened)
        if not subscription.consumer.closed:
            if not subscription.consumer.prefetch:  # by a policy, but STOMP cannot pull
                subscription.consumer.set_prefetch(1)
            self._by_number[str(number)] = subscription
            self.expects_plain_acks |= subscription.takes_plain_acks
            if subscription.id is not None:
                self._by_id[subscription.id] = subscription

    def unsubscribe(self, frame: Frame, done: Done) -> None:
        if (name := frame.headers.get(DURABLE_NAME)) is not None:
            self._require_client_id()
            self._client.unsubscribe(name, done)
            return
        subscription = self._subscription_to_end(frame)

        def close() -> None:
            self._drop(subscription)
            subscription.withhold_rejections()
            subscription.consumer.close(reclaimable=True)
            self._ended.add(subscription)
            self._confirm(frame, done)

        self._after_writing([subscription], close)

    def acknowledge(self, frame: Frame, done: Done) -> None:
        transaction = self._transaction_of(frame)
        subscription, tag = self._delivery(frame, transaction)
        is_new = transaction is None or not subscription.consumer.has_claimed(transaction, tag)
        tags = subscription.acknowledge(tag, transaction)
        if transaction is None:
            subscription.forget(tags)
            self._confirm(frame, done)
            return
        if is_new and transaction.doomed is None:
            self._answers[frame.headers["transaction"]].acknowledged.append((subscription, tags))
        done(None)

    def acknowledge_run(self, number: str, tags: list[int]) -> bool:
        """Several ACKs outside a transaction, with no receipt. False: take them one by one."""
        subscription = self._by_number.get(number)
        return subscription is not None and subscription.acknowledge_run(tags)

    def reject(self, frame: Frame, done: Done) -> None:
        if self._version == "1.0":
            raise IllegalState("NACK is not part of STOMP 1.0. Connect with accept-version:1.2.")
        transaction = self._transaction_of(frame)
        subscription, tag = self._delivery(frame, None)
        if subscription.consumer.spec.browser:
            raise IllegalState("A browser cannot NACK: it takes nothing from the queue.")
        if transaction is None:
            subscription.reject(tag)
            self._confirm(frame, done)
        else:
            subscription.begin_rejecting(tag)
            self._answers[frame.headers["transaction"]].rejected.append((subscription, tag))
            done(None)

    def begin(self, frame: Frame, done: Done) -> None:
        name = required(frame, "transaction")
        self._client.begin(name)
        self._answers[name] = _Answers()
        done(None)

    def commit(self, frame: Frame, done: Done) -> None:
        name = required(frame, "transaction")
        self._client.transaction(name)
        answers = self._answers.pop(name)

        def finished(error: BrokerError | None) -> None:
            for subscription, tag in answers.rejected:
                subscription.end_rejecting(tag, committed=error is None)
            for subscription, tags in answers.acknowledged if error is None else ():
                subscription.forget(tags)
            if error is None and answers.rejected:
                self._confirm(frame, done)
            else:
                done(error)

        self._client.commit(name, finished, is_awaited="receipt" in frame.headers)

    def abort(self, frame: Frame, done: Done) -> None:
        name = required(frame, "transaction")
        self._client.rollback(name)
        self._abandon(name)
        done(None)

    def disconnect(self, frame: Frame, done: Done) -> None:
        def close() -> None:
            self.leave()
            self._client.close(done=done)

        self._after_writing(list(self._by_number.values()), close)

    def leave(self) -> None:
        """The client is about to close. Of its NACKs, those that are being committed still hold."""
        for name in list(self._answers):
            self._abandon(name)
        for subscription in self._by_number.values():
            subscription.withhold_rejections()

    def _abandon(self, transaction_name: str) -> None:
        for subscription, tag in self._answers.pop(transaction_name).rejected:
            subscription.end_rejecting(tag, committed=False)

    def _confirm(self, frame: Frame, done: Done) -> None:
        """Only a frame that asks for a receipt is worth a sync of its own."""
        if "receipt" not in frame.headers:
            done(None)
        else:
            self._client.flush_acks(done)

    def _after_writing(
        self, subscriptions: list[StompSubscription], then: Callable[[], None]
    ) -> None:
        """Stop delivering, and let what ack:auto has under way reach the socket.

        Otherwise the client would read those messages, and the next consumer would too.
        """
        for subscription in subscriptions:
            subscription.consumer.stop()
        if not any(subscription.unwritten for subscription in subscriptions):
            then()
            return
        resume = self._pause()

        def written() -> None:
            for subscription in subscriptions:
                subscription.settle_written()
            then()
            resume()

        self._link.after_write(written)

    def _subscription_to_end(self, frame: Frame) -> StompSubscription:
        if self._version != "1.0" or "id" in frame.headers:
            wanted = required(frame, "id")
            found = self._by_id.get(wanted)
        else:
            wanted = required(frame, "destination")
            address = self._destinations.parse(wanted)
            matches = (s for s in self._by_number.values() if s.address == address)
            found = next(matches, None)
        if found is None:
            raise IllegalState(f"This connection has no subscription {wanted[:200]!r}.")
        return found

    def _delivery(
        self, frame: Frame, transaction: Transaction | None
    ) -> tuple[StompSubscription, int]:
        """The delivery that an ACK or a NACK names."""
        if self._version == "1.2":
            wanted = required(frame, "id")
            number, _, digits = wanted.partition("-")
            named = self._by_number.get(number) or self._ended.get(number)
            tag = int(digits) if digits.isdecimal() and len(digits) < 20 else -1
            if named is not None and named.awaits_answer(tag, transaction):
                return named, tag
        else:
            wanted = required(frame, "message-id")
            # One that this transaction already covers counts only if no other is left.
            for covering in (None, transaction):
                for subscription in self._candidates(frame):
                    for tag in subscription.tags_of(wanted):
                        if subscription.awaits_answer(tag, covering):
                            return subscription, tag
        header = "ack" if self._version == "1.2" else "message-id"
        raise IllegalState(
            f"Unexpected {frame.command} for {wanted[:200]!r}. Give the {header} header of a "
            "message that this connection received with ack:client or ack:client-individual, "
            "and has not answered yet."
        )

    def _candidates(self, frame: Frame) -> Iterator[StompSubscription]:
        """The subscriptions that an ACK or a NACK before 1.2 may mean, the open ones first."""
        if self._version == "1.0" and "subscription" not in frame.headers:
            yield from self._by_number.values()
            yield from self._ended
            return
        wanted = required(frame, "subscription")
        if wanted in self._by_id:
            yield self._by_id[wanted]
        yield from (ended for ended in self._ended if ended.id == wanted)

    def _transaction_of(self, frame: Frame) -> Transaction | None:
        name = frame.headers.get("transaction")
        return None if name is None else self._client.transaction(name)

    def _require_client_id(self) -> None:
        if self._client.client_id is None:
            raise IllegalState(
                "A durable subscription belongs to a client ID. Give CONNECT a client-id header."
            )

    def _drop(self, subscription: StompSubscription) -> None:
        self._by_number.pop(str(subscription.number), None)
        if subscription.id is not None and self._by_id.get(subscription.id) is subscription:
            del self._by_id[subscription.id]

    def _create_temporary(self, kind: Kind) -> Address:
        address = Address(kind, f"{self._client.connection_id}:{next(self._numbers)}")
        self._client.create_destination(address)
        return address
