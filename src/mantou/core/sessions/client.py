"""A connection, as the core sees it. Every protocol drives the broker through this.

A method without a `done` raises BrokerError when it refuses. One with a `done` reports there,
perhaps before it returns, and raises nothing, unless its docstring says so.
"""

import logging
from collections import OrderedDict, deque
from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Final, Protocol

from mantou.core.delivery import blame
from mantou.core.delivery.consumer import UNKNOWN, Consumer, ConsumerSpec, Sink
from mantou.core.delivery.isolation import Isolation
from mantou.core.destinations.as_published import AsPublished
from mantou.core.destinations.browser import Browser
from mantou.core.destinations.destination import Destination
from mantou.core.model.access import Right, User
from mantou.core.model.address import Address
from mantou.core.model.errors import (
    AccessDenied,
    BrokerError,
    Done,
    IllegalState,
    InvalidDestination,
    LimitExceeded,
    StoreError,
    UnknownTransaction,
)
from mantou.core.persistence.log import Message
from mantou.core.publishing import retroactive
from mantou.core.selector import Selector
from mantou.core.sessions.sender import Sender
from mantou.core.sessions.transaction import Transaction

if TYPE_CHECKING:
    from mantou.core.broker import Broker
    from mantou.core.sessions.xa import Branch

logger = logging.getLogger("mantou")

_MAX_MEMBERS: Final = 1_000
# The Java client's other default for a durable subscriber, under AUTO_ACKNOWLEDGE.
_AUTO_ACK_DURABLE_PREFETCH: Final = 1_000


class Peer(Protocol):
    """The far end of a client."""

    @property
    def name(self) -> str:
        """Its address, for people."""

    def drop(self, error: BrokerError) -> None:
        """Tell the peer why, if that is possible, and disconnect it. The client is then closed."""

    def throttle(self, throttled: bool) -> None:
        """Stop or resume reading from the peer."""

    async def wait_if_gone(self) -> None:
        """If the peer has already hung up, return once its last words have been handled."""


class _Flush:
    """One that waits for the burials up to a number. Later ones must not keep it waiting."""

    def __init__(self, last_burial: int, done: Done) -> None:
        self.last_burial = last_burial
        self.done = done
        self.error: BrokerError | None = None


class Client:
    def __init__(
        self,
        broker: "Broker",
        peer: Peer,
        *,
        protocol: str,
        connection_id: str,
        client_id: str | None,
        user: User | None,
        fault_tolerant: bool,
        reconnected: bool,
        claimed_name: str | None = None,
    ) -> None:
        self.broker = broker
        self.peer = peer
        self.protocol = protocol
        self.connection_id = connection_id
        self.id_prefix = connection_id + ":"
        self.client_id = client_id
        self.user = user
        self.user_name = (
            user.name if user is not None else claimed_name
        )  # unchecked, with no logins
        self.fault_tolerant = fault_tolerant
        self.reconnected = reconnected
        self.serial = broker.commits.next_id()
        self.connected_ms = broker.clock.now_ms()
        # Its connector's own limits, in place of the broker's.
        self.max_consumers: int | None = None
        self.max_producers: int | None = None
        self.congested = False
        self.closed = False
        self.quiet_until_ms = 0
        self.consumers: dict[Consumer, None] = {}
        self.isolations: dict[Address, Isolation] = {}
        self.producers: dict[str, tuple[Address | None, list[Destination]]] = {}
        self.temporaries: dict[Destination, None] = {}
        self.transactions: dict[Hashable, Transaction] = {}
        self.branches: dict[Branch, None] = {}
        self.sender = Sender(self)
        self.put_off_burials = 0  # that the store has refused, and that are tried again later
        self._dropping = False
        self._last_burial = 0
        self._burials: OrderedDict[int, None] = OrderedDict()  # those that have not ended
        self._flushes: deque[_Flush] = deque()

    def __str__(self) -> str:
        user = "anonymous" if self.user is None else repr(self.user.name)
        client_id = f" with client ID {self.client_id!r}" if self.client_id else ""
        return f"user {user} at {self.peer.name}{client_id}"

    def consumes(self, address: Address) -> bool:
        names = (part for consumer in self.consumers for part in consumer.spec.address.parts())
        return any(name.overlaps(address) for name in names)

    def require(self, right: Right, address: Address) -> None:
        if not self.broker.access.allows(self.user, right, address):
            verb = {Right.READ: "read from", Right.WRITE: "write to"}.get(right, "create or delete")
            who = repr(self.user.name) if self.user else "anonymous"
            raise AccessDenied(
                f"User {who} is not authorized to {verb} {str(address)!r}. That takes a group "
                f"with the {right.value} right."
            )

    def send(self, message: Message, done: Done, transaction: Transaction | None = None) -> None:
        """`done` is called once a persistent message is synced, or has joined the transaction."""
        self.sender.send(message, done, transaction)

    def prefetch_for(self, spec: ConsumerSpec) -> int:
        """What `subscribe` will grant."""
        return _prefetch(self.broker, spec, spec.prefetch) if spec.address.parts() else 0

    def subscribe(self, spec: ConsumerSpec, sink: Sink, done: Done) -> Consumer:
        """Open a consumer, or raise. It delivers after `done`, and is closed if that fails."""
        broker = self.broker
        consumer = self._make_consumer(spec, sink)

        def finished(error: BrokerError | None) -> None:
            if error is not None:
                consumer.close()
            done(error)
            if not consumer.closed:
                consumer.start()
                broker.advisories.replay(consumer)

        if spec.subscription_name is not None:
            broker.subscriptions.open(
                self.client_id or "",
                spec.subscription_name,
                spec.address,
                consumer.selector,
                no_local=spec.no_local,
                retroactive=spec.retroactive,
                replace=spec.replaces,
                client=self,
            ).attach(consumer)
        else:
            self._attach(consumer)
        self.consumers[consumer] = None
        broker.advisories.consumer(consumer, opened=True)
        if spec.subscription_name is not None:
            broker.commits.flush(finished)
        else:
            finished(None)
        return consumer

    def set_prefetch(self, consumer: Consumer, prefetch: int | None) -> None:
        """A policy's prefetch replaces the client's, if that is only the default."""
        consumer.set_prefetch(_prefetch(self.broker, consumer.spec, prefetch))

    def unsubscribe(self, name: str, done: Done) -> None:
        """Delete one of this client's durable subscriptions."""
        try:
            gone = self.broker.subscriptions.delete(self.client_id or "", name, self)
        except BrokerError as error:
            done(error)
            return
        self.broker.advisories.unsubscribed(self, name, gone.address)
        self.broker.commits.flush(done)

    def add_producer(self, producer_id: str, address: Address | None) -> None:
        """Announce a producer. Sending does not need it, but counts and advisories do."""
        if producer_id in self.producers:
            return
        _check_count(len(self.producers), self.broker.limits, "producers", self.max_producers)
        targets = []
        if address is not None and (
            not address.is_temporary or self.broker.destinations.get(address)
        ):
            named = address.parts()
            reached = dict.fromkeys(destination for destination, _, _ in self.sender.route(address))
            targets = [destination for destination in reached if destination.address in named]
        self.producers[producer_id] = address, targets
        for destination in targets:
            destination.producer_count += 1
            self.broker.advisories.producer(producer_id, destination, opened=True)

    def remove_producer(self, producer_id: str) -> None:
        for destination in self.producers.pop(producer_id, (None, ()))[1]:
            destination.producer_count -= 1
            self.broker.advisories.producer(producer_id, destination, opened=False)

    def create_destination(self, address: Address) -> None:
        """A temporary one lasts until this client closes. Flush to make another durable."""
        if address.is_temporary and not address.name.startswith(self.id_prefix):
            raise IllegalState(
                f"The name of {str(address)[:200]!r} must begin with this connection's ID."
            )
        destination = self.broker.destinations.get(address)
        if destination is None:
            destination = self.broker.destinations.create(address, self)
            if address.is_temporary:
                destination.creator = self
                self.temporaries[destination] = None
        destination.record()

    def delete_destination(self, address: Address) -> None:
        for part in address.parts():
            self.require(Right.ADMIN, part)
            destinations = self.broker.destinations
            for destination in destinations.read_through(part):
                if part.matches(destination.address):
                    self._check_mine(destination, "delete")
                    self.broker.subscriptions.check_may_drop(destination, self.user)
                    count = destination.count
                    destinations.delete(destination)
                    if not part.is_temporary:
                        name = str(destination.address)
                        logger.info("Deleted %r and its %d message(s), for %s.", name, count, self)

    def begin(self, key: Hashable) -> Transaction:
        if key in self.transactions:
            raise IllegalState(f"Transaction {str(key)!r} has already been started.")
        self.check_room_for_transaction()
        transaction = self.transactions[key] = Transaction(self.broker)
        return transaction

    def transaction(self, key: Hashable) -> Transaction:
        transaction = self.transactions.get(key)
        if transaction is None:
            raise UnknownTransaction(
                f"Transaction {str(key)!r} has not been started, or has ended."
            )
        return transaction

    def commit(self, key: Hashable, done: Done, *, is_awaited: bool = True) -> None:
        """Raises if the transaction is unknown."""
        transaction = self.transaction(key)
        del self.transactions[key]

        def not_reached(error: BrokerError | None) -> None:
            transaction.rollback()
            done(error)

        commit = partial(transaction.commit, self, done, is_awaited=is_awaited)
        self.sender.after_sends_of(transaction, commit, not_reached)

    def rollback(self, key: Hashable) -> None:
        """Acknowledged messages are in flight again, with the consumers that had them."""
        transaction = self.transaction(key)
        del self.transactions[key]
        transaction.doom(UnknownTransaction(f"Transaction {str(key)!r} was rolled back."))
        transaction.rollback()

    def check_room_for_transaction(self) -> None:
        open_count = len(self.transactions) + len(self.branches)
        _check_count(open_count, self.broker.limits, "transactions")

    def flush(self, done: Done) -> None:
        """Call `done` once this client's sends, acks and rejections so far are all stored."""
        self.sender.after_sends(lambda: self.flush_acks(done), done)

    def flush_acks(self, done: Done) -> None:
        """The same, but without waiting for blocked sends, for which these may make room."""
        if self._burials:
            self._flushes.append(_Flush(self._last_burial, done))
        else:
            self.broker.commits.flush(done)

    def begin_burial(self) -> Done:
        """A flush now waits for a move of rejected messages, which reports to what this returns."""
        self._last_burial += 1
        self._burials[self._last_burial] = None
        return partial(self._end_burial, self._last_burial)

    def set_congested(self, congested: bool) -> None:
        """Deliver nothing while the peer is not reading. A sink may call this with True."""
        self.congested = congested
        for consumer in list(self.consumers):
            consumer.refresh()

    def drop_soon(self, error: BrokerError) -> bool:
        """Disconnect, once the present change is complete. False if that is already under way."""
        if self._dropping:
            return False
        self._dropping = True
        self.broker.defer(lambda: self.peer.drop(error))
        return True

    def expel(self, error: BrokerError) -> None:
        """Disconnect now, for a reason that is no fault of the messages in flight."""
        self._dropping = True
        self.close()
        self.peer.drop(error)

    def close_consumers(self, consumers: list[Consumer], last_delivered: int) -> None:
        """Close these together. The tag is the highest of the last ones that each has seen."""
        for consumer in consumers:
            consumer.stop()
        candidates = [each for each in consumers if not each.spec.address.is_advisory]
        if len(candidates) > 1:
            candidates = [each for each in candidates if each.has_had(last_delivered)]
        for consumer in consumers:
            consumer.close(last_delivered, is_own=candidates == [consumer])

    def close(self, last_delivered: int = UNKNOWN, done: Done | None = None) -> None:
        """Roll back, return what is in flight and free the client ID.

        Give a `done` for a clean close: it is called once everything earlier is stored.
        """
        if done is not None and self.sender.is_blocked:
            # What its consumers hold may be what keeps the destination full.
            self._end_work(last_delivered, died=False)
            self.sender.after_sends(lambda: self._close(last_delivered, done), done)
        else:
            self._close(last_delivered, done)

    def forget(self, consumer: Consumer) -> None:
        """The rest of `Consumer.close`."""
        del self.consumers[consumer]
        self.broker.destinations.unwatch(consumer)
        for destination in [*(member.queue for member in consumer.members), *consumer.topics]:
            destination.detach(consumer)
        if consumer.subscription is not None:
            consumer.subscription.detach()
        if consumer.browser is not None:
            consumer.browser.stop()
        self.broker.advisories.consumer(consumer, opened=False)

    def _end_burial(self, number: int, error: BrokerError | None) -> None:
        del self._burials[number]
        flushes = self._flushes
        if error is not None:
            for flush in flushes:
                if flush.last_burial >= number:
                    flush.error = error
        oldest = next(iter(self._burials), self._last_burial + 1)
        while flushes and flushes[0].last_burial < oldest:
            flush = flushes.popleft()
            if flush.error is None:
                self.broker.commits.flush(flush.done)
            else:
                flush.done(flush.error)

    def _close(self, last_delivered: int, done: Done | None) -> None:
        if not self.closed:
            self.closed = True
            self.set_congested(True)
            self.sender.abandon(IllegalState("The connection closed while the send was waiting."))
            is_orderly = done is not None or self._dropping or self.broker.stopping
            self._end_work(last_delivered, died=last_delivered == UNKNOWN and not is_orderly)
            for producer_id in list(self.producers):
                self.remove_producer(producer_id)
            for destination in list(self.temporaries):
                self.broker.destinations.delete(destination, force=True)
            self.broker.clients.remove(self)
        if done is not None:
            self.flush(partial(self._confirm_close, done))

    def _confirm_close(self, done: Done, error: BrokerError | None) -> None:
        if error is None and self.put_off_burials:
            error = StoreError(
                "The connection is closed, but the store has yet to take a message that it "
                "rejected. The broker keeps trying. If it stops first, that message comes again."
            )
        done(error)

    def _end_work(self, last_delivered: int, *, died: bool) -> None:
        self.set_congested(True)
        for key in list(self.transactions):
            self.rollback(key)
        for branch in list(self.branches):
            if not self.sender.has_waiting(branch):
                self.broker.branches.abandon(branch)
        if died:
            takers = [consumer for consumer in self.consumers if consumer.takes_messages]
            blame.lose(takers, self.broker.commits.next_id())
        self.close_consumers(list(self.consumers), last_delivered)

    def _make_consumer(self, spec: ConsumerSpec, sink: Sink) -> Consumer:
        broker = self.broker
        _check_count(len(self.consumers), broker.limits, "consumers", self.max_consumers)
        parts = spec.address.parts()
        if not 0 < len(parts) <= _MAX_MEMBERS:
            raise InvalidDestination(f"A consumer can name 1 to {_MAX_MEMBERS:,} destinations.")
        for part in parts:
            broker.destinations.check_name(part)
            self.require(Right.READ, part)
            if part.is_temporary and part.is_pattern:
                raise InvalidDestination("A wildcard cannot name temporary destinations.")
            if spec.browser and not part.is_queue:
                raise InvalidDestination(f"Only a queue can be browsed, not {str(part)!r}.")
        text = (spec.selector or "").strip()
        selector = Selector(text, broker.limits) if text else None
        if spec.address.is_queue and any(v.shows_topic for v in broker.settings.virtual_topics):
            sink = AsPublished(broker, sink)
        consumer = Consumer(self, spec, sink, selector)
        consumer.extends_prefetch = broker.policy_for(spec.address).prefetch_extension
        self.set_prefetch(consumer, spec.prefetch)
        return consumer

    def _attach(self, consumer: Consumer) -> None:
        destinations = self.broker.destinations
        parts = consumer.spec.address.parts()
        named = [
            destinations.open(part, self)
            for part in parts
            if not part.is_pattern and (consumer.spec.creates or part.is_temporary)
        ]
        for destination in named:
            self._check_mine(destination, "consume from")
        for part in parts:
            if part.is_pattern and not consumer.spec.browser:
                destinations.keep_for_absence(part)
        sources = [each for part in parts for each in destinations.read_through(part)]
        if consumer.spec.browser:
            consumer.browser = Browser(consumer, sources)
            return
        for source in sources:
            if source.address.is_queue and not source.consumers:
                self.broker.retained.replay_virtual(source.address, consumer)
            source.attach(consumer)
        for part in parts:
            if part.is_pattern:
                destinations.watch(consumer, part)
        retroactive.recall(consumer)

    def _check_mine(self, destination: Destination, verb: str) -> None:
        if destination.creator not in (None, self):
            raise InvalidDestination(
                f"Only the connection that created {str(destination.address)!r} can {verb} it."
            )


def default_prefetch(spec: ConsumerSpec) -> int:
    """ActiveMQ's default for this kind of consumer."""
    if spec.address.is_queue:
        return 500 if spec.browser else 1_000
    return 32_767 if spec.subscription_name is None else 100


def _prefetch(broker: "Broker", spec: ConsumerSpec, asked: int | None) -> int:
    default, limit = default_prefetch(spec), broker.limits.max_transaction_messages
    if asked == _AUTO_ACK_DURABLE_PREFETCH and spec.subscription_name is not None:
        default = _AUTO_ACK_DURABLE_PREFETCH
    if asked is not None and asked != default:
        return max(0, min(asked, limit))
    address = spec.address.parts()[0]
    policy = broker.policy_for(address)
    if address.is_queue:
        configured = policy.browser_prefetch if spec.browser else policy.queue_prefetch
    elif spec.subscription_name is None:
        configured = policy.topic_prefetch
    else:
        configured = policy.durable_prefetch
    return min(default if configured is None else configured, limit)


def _check_count(count: int, limits: object, things: str, own_limit: int | None = None) -> None:
    setting = f"max_{things}_per_connection"
    if count >= (own_limit or getattr(limits, setting)):
        if own_limit:
            setting = f"this connector's maximum{things.title()}AllowedPerConnection"
        raise LimitExceeded(
            f"This connection has its limit of {count:,} open {things}. "
            f"End some, or raise {setting}."
        )
