"""A connection, as the core sees it. Every protocol drives the broker through this.

A method without a `done` raises BrokerError when it refuses. One with a `done` reports there,
perhaps before it returns, and raises nothing, unless its docstring says so.
"""

import logging
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Final

from mantou.core.background.advisories import Producers
from mantou.core.delivery import blame
from mantou.core.delivery.connection import Login, Peer
from mantou.core.delivery.consumer import UNKNOWN, Consumer, ConsumerHost, Sink
from mantou.core.delivery.spec import ConsumerSpec
from mantou.core.destinations.as_published import AsPublished
from mantou.core.destinations.browser import Browser
from mantou.core.destinations.destination import Destination
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.access import Right
from mantou.core.model.address import Address
from mantou.core.model.errors import (
    BrokerError,
    Done,
    IllegalState,
    InvalidDestination,
    LimitExceeded,
    StoreError,
    UnknownTransaction,
)
from mantou.core.model.settings import Limits
from mantou.core.model.subscription_key import Namespace, SubscriptionKey
from mantou.core.persistence.log import Message, MessageRef
from mantou.core.selector import Selector
from mantou.core.sessions import shared_queues
from mantou.core.sessions.context import SessionContext
from mantou.core.sessions.prefetch import prefetch_for
from mantou.core.sessions.sender import Sender
from mantou.core.sessions.transaction import Transaction

logger = logging.getLogger("mantou")

_MAX_MEMBERS: Final = 1_000


class Client(ConsumerHost):
    def __init__(
        self,
        sessions: SessionContext,
        peer: Peer,
        login: Login,
        on_close: Callable[["Client"], None],
    ) -> None:
        super().__init__(sessions.delivery, peer, login)
        self.id_prefix = login.connection_id + ":"
        # Its connector's own limits, in place of the broker's.
        self.max_consumers: int | None = None
        self.max_producers: int | None = None
        self.producers: Producers = {}
        self.transactions: dict[Hashable, Transaction] = {}
        # Its XA branches that are not prepared, and how to abandon each.
        self.branches: dict[Transaction, Callable[[], None]] = {}
        self.sender = Sender(sessions, self)
        self.before_close: Callable[[], None] | None = None
        self._sessions = sessions
        self._on_close = on_close

    def send(self, message: Message, done: Done, transaction: Transaction | None = None) -> None:
        """`done` is called once a persistent message is synced, or has joined the transaction."""
        self.sender.send(message, done, transaction)

    def prefetch_for(self, spec: ConsumerSpec) -> int:
        """What `subscribe` grants."""
        spec = self._resolve(spec)[0]
        now = self.context.settings.now
        return prefetch_for(now, spec, spec.prefetch) if spec.address.parts() else 0

    def subscribe(self, spec: ConsumerSpec, sink: Sink, done: Done) -> Consumer:
        """Open a consumer, or raise. It delivers after `done`, and is closed if that fails."""
        spec, browsed = self._resolve(spec)
        consumer = self._make_consumer(spec, sink)
        subscription = None

        def finished(error: BrokerError | None) -> None:
            if error is not None:
                consumer.close()
            done(error)
            if not consumer.closed:
                consumer.start()
                self._sessions.advisories.replay(consumer)

        if spec.subscription_name is not None and not spec.browser:
            subscription = self._sessions.subscriptions.open(
                self._key(spec.subscription_name, spec.namespace),
                spec.address,
                consumer.selector,
                no_local=spec.no_local,
                retroactive=spec.retroactive,
                replace=spec.replaces,
                client=self,
            )
            subscription.attach(consumer)
        elif browsed is not None:
            consumer.browser = Browser(consumer, [browsed])
        else:
            self._attach(consumer)
        self.consumers[consumer] = None
        self._sessions.advisories.consumer(consumer, opened=True)
        if subscription is not None:
            self._sessions.retroactive.flush(subscription, finished)
        else:
            finished(None)
        return consumer

    def set_prefetch(self, consumer: Consumer, prefetch: int | None) -> None:
        """A policy's prefetch replaces the client's, if that is only the default."""
        consumer.set_prefetch(prefetch_for(self.context.settings.now, consumer.spec, prefetch))

    def unsubscribe(self, name: str, done: Done, namespace: Namespace = Namespace.UNSHARED) -> None:
        """Delete one of this client's durable subscriptions, or a shared one."""
        try:
            self._unsubscribe(self._key(name, namespace))
        except BrokerError as error:
            done(error)
            return
        self.context.commits.flush(done)

    def add_producer(self, producer_id: str, address: Address | None) -> None:
        """Announce a producer. Sending does not need it, but counts and advisories do."""
        if producer_id in self.producers:
            return
        _check_count(
            len(self.producers), self.context.settings.now.limits, "producers", self.max_producers
        )
        targets = []
        if address is not None and (
            not address.is_temporary or self._sessions.directory.get(address)
        ):
            named = address.parts()
            reached = dict.fromkeys(destination for destination, _, _ in self.sender.route(address))
            targets = [destination for destination in reached if destination.address in named]
        self.producers[producer_id] = address, targets
        for destination in targets:
            destination.producer_count += 1
            self._sessions.advisories.producer(producer_id, destination, opened=True)

    def remove_producer(self, producer_id: str) -> None:
        for destination in self.producers.pop(producer_id, (None, ()))[1]:
            destination.producer_count -= 1
            self._sessions.advisories.producer(producer_id, destination, opened=False)

    def create_destination(self, address: Address) -> None:
        """A temporary one lasts until this client closes. Flush to make another durable."""
        if address.is_temporary and not address.name.startswith(self.id_prefix):
            raise IllegalState(
                f"The name of {str(address)[:200]!r} must begin with this connection's ID."
            )
        destination = self._sessions.directory.get(address)
        if destination is None:
            destination = self._sessions.directory.create(address, self)
            if address.is_temporary:
                destination.creator = self
                self.temporaries[address] = None
        destination.declare()

    def delete_destination(self, address: Address) -> None:
        if (found := self._sessions.directory.shared_by(address)) is not None:
            self.require(Right.ADMIN, found[0].queue)
            if self._sessions.subscriptions.shared_on(*found) is not None:
                self._unsubscribe(found[0])
            return
        for part in address.parts():
            self.require(Right.ADMIN, part)
            destinations = self._sessions.directory
            for destination in destinations.read_through(part):
                if part.matches(destination.address):
                    self._check_mine(destination, "delete")
                    self._sessions.subscriptions.rights.check_may_drop(destination, self.user)
                    count = destination.count
                    destinations.delete(destination)
                    if not part.is_temporary:
                        name = str(destination.address)
                        logger.info("Deleted %r and its %d message(s), for %s.", name, count, self)

    def begin(self, key: Hashable) -> Transaction:
        if key in self.transactions:
            raise IllegalState(f"Transaction {str(key)!r} has already been started.")
        self.check_room_for_transaction()
        transaction = self.transactions[key] = Transaction(self.context, self._sessions.publisher)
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

        commit = partial(transaction.commit, self.sender, done, is_awaited=is_awaited)
        self.sender.after_sends_of(transaction, commit, not_reached)

    def rollback(self, key: Hashable) -> None:
        """Acknowledged messages are in flight again, with the consumers that had them."""
        transaction = self.transaction(key)
        del self.transactions[key]
        transaction.doom(UnknownTransaction(f"Transaction {str(key)!r} was rolled back."))
        transaction.rollback()

    def check_room_for_transaction(self) -> None:
        open_count = len(self.transactions) + len(self.branches)
        _check_count(open_count, self.context.settings.now.limits, "transactions")

    def flush(self, done: Done) -> None:
        """Call `done` once this client's sends, acks and rejections so far are all stored."""
        self.sender.after_sends(lambda: self.flush_acks(done), done)

    def flush_acks(self, done: Done) -> None:
        """The same, but without waiting for blocked sends, for which these may make room."""
        self.moves.flush(done)

    def set_congested(self, congested: bool) -> None:
        """Deliver nothing while the peer is not reading. A sink may call this with True."""
        self.congested = congested
        for consumer in list(self.consumers):
            consumer.refresh()

    def expel(self, error: BrokerError) -> None:
        """Disconnect now, for a reason that is no fault of the messages in flight."""
        self.is_dropping = True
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

    def hold(self, consumer: Consumer, tag: int, delay_ms: int, redeliveries: int) -> None:
        self._sessions.holds.hold(consumer, tag, delay_ms, redeliveries)

    def dead_letter(
        self, consumer: Consumer, refs: list[MessageRef], cause: str | None, duplicate: bool
    ) -> None:
        self._sessions.dead_letters.reject(consumer, refs, cause, duplicate)

    def closing(self, consumer: Consumer) -> None:
        self._sessions.directory.unwatch(consumer)
        self._sessions.holds.count_unstored(consumer)

    def forget(self, consumer: Consumer) -> None:
        del self.consumers[consumer]
        if consumer.subscription is not None:
            subscription = consumer.subscription.owner
            assert isinstance(subscription, Subscription)
            self._sessions.subscriptions.end_if_deserted(subscription)
        self._sessions.advisories.consumer(consumer, opened=False)

    def _close(self, last_delivered: int, done: Done | None) -> None:
        if not self.closed:
            self.closed = True
            self.set_congested(True)
            self.sender.abandon(IllegalState("The connection closed while the send was waiting."))
            if self.before_close is not None:
                self.before_close()
            is_orderly = done is not None or self.is_dropping or self.context.runtime.stopping
            self._end_work(last_delivered, died=last_delivered == UNKNOWN and not is_orderly)
            for producer_id in list(self.producers):
                self.remove_producer(producer_id)
            directory = self._sessions.directory
            for address in list(self.temporaries):
                directory.delete(directory.open(address), force=True)
            self._on_close(self)
        if done is not None:
            self.flush(partial(self._confirm_close, done))

    def _confirm_close(self, done: Done, error: BrokerError | None) -> None:
        if error is None and self.moves.put_off:
            error = StoreError(
                "The connection is closed, but the store has yet to take a message that it "
                "rejected. The broker keeps trying. If it stops first, that message comes again."
            )
        done(error)

    def _end_work(self, last_delivered: int, *, died: bool) -> None:
        self.set_congested(True)
        for key in list(self.transactions):
            self.rollback(key)
        for branch, abandon in list(self.branches.items()):
            if not self.sender.has_waiting(branch):
                abandon()
        if died:
            takers = [consumer for consumer in self.consumers if consumer.takes_messages]
            blame.lose(takers, self.context.commits.next_id())
        self.close_consumers(list(self.consumers), last_delivered)

    def _key(self, name: str, namespace: Namespace) -> SubscriptionKey:
        client_id = self.client_id if namespace is Namespace.UNSHARED else None
        return SubscriptionKey(client_id or "", name, namespace)

    def _unsubscribe(self, key: SubscriptionKey) -> None:
        if key.is_shared:  # First, so that a refusal does not tell whether the name is in use.
            self.require(Right.ADMIN, key.queue)
        gone = self._sessions.subscriptions.delete(key, self)
        self._sessions.advisories.unsubscribed(self, key.name, gone.address)

    def _resolve(self, spec: ConsumerSpec) -> tuple[ConsumerSpec, Subscription | None]:
        """What it stands for, and the shared subscription if it is to browse one."""
        spec = shared_queues.resolve(spec, self._sessions.directory)
        key = self._key(spec.subscription_name or "", spec.namespace)
        if not (spec.browser and key.is_shared):
            return spec, None
        self.require(Right.READ, key.queue)
        if (found := self._sessions.subscriptions.shared_on(key, spec.address)) is None:
            on = f" on {str(spec.address)[:200]!r}" if spec.address.name else ""
            raise InvalidDestination(f"There is no {key}{on} to browse. A consumer creates it.")
        self._sessions.subscriptions.rights.check_may_read_topics(found, self.user)
        return replace(spec, address=found.address), found

    def _make_consumer(self, spec: ConsumerSpec, sink: Sink) -> Consumer:
        now = self.context.settings.now
        _check_count(len(self.consumers), now.limits, "consumers", self.max_consumers)
        parts = spec.address.parts()
        if not 0 < len(parts) <= _MAX_MEMBERS:
            raise InvalidDestination(f"A consumer can name 1 to {_MAX_MEMBERS:,} destinations.")
        for part in parts:
            self._sessions.directory.check_name(part)
            self.require(Right.READ, part)
            if part.is_temporary and part.is_pattern:
                raise InvalidDestination("A wildcard cannot name temporary destinations.")
            if spec.browser and not part.is_queue and spec.namespace is Namespace.UNSHARED:
                raise InvalidDestination(f"Only a queue can be browsed, not {str(part)!r}.")
        text = (spec.selector or "").strip()
        selector = Selector(text, now.limits) if text else None
        if spec.address.is_queue and any(v.shows_topic for v in now.settings.virtual_topics):
            sink = AsPublished(self.context, sink)
        consumer = Consumer(self, spec, sink, selector)
        consumer.extends_prefetch = now.policy_for(spec.address).prefetch_extension
        self.set_prefetch(consumer, spec.prefetch)
        return consumer

    def _attach(self, consumer: Consumer) -> None:
        destinations = self._sessions.directory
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
                destinations.open_wildcard_queue(part)
        sources = [each for part in parts for each in destinations.read_through(part)]
        if consumer.spec.browser:
            consumer.browser = Browser(consumer, sources)
            return
        for source in sources:
            if source.address.is_queue and not source.consumers:
                self._sessions.retroactive.replay_virtual(source.address, consumer)
            source.attach(consumer)
        destinations.watch(consumer)
        self._sessions.retroactive.recall(consumer)

    def _check_mine(self, destination: Destination, verb: str) -> None:
        if destination.creator not in (None, self):
            raise InvalidDestination(
                f"Only the connection that created {str(destination.address)!r} can {verb} it."
            )


def limit_on(things: str, limits: Limits, own_limit: int | None) -> tuple[int, str]:
    """How many one connection may have, and the setting that says so."""
    if own_limit:
        return own_limit, f"this connector's maximum{things.title()}AllowedPerConnection"
    setting = f"max_{things}_per_connection"
    return getattr(limits, setting), setting


def _check_count(count: int, limits: Limits, things: str, own_limit: int | None = None) -> None:
    limit, setting = limit_on(things, limits, own_limit)
    if count >= limit:
        raise LimitExceeded(
            f"This connection has its limit of {count:,} open {things}. "
            f"End some, or raise {setting}."
        )
