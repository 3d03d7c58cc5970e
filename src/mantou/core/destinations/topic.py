"""Give each of a topic's messages to every subscriber.

A message is logged once, and only if a durable subscription or a retention setting needs it.
Publishing touches connected subscribers alone: one that is offline is just a position in the log.
"""

from collections.abc import Collection
from typing import Final

from mantou.core.delivery.consumer import Consumer
from mantou.core.delivery.consumer_group import ConsumerGroup
from mantou.core.delivery.context import DeliveryContext
from mantou.core.delivery.slow_consumer import Overflow, SlowConsumer
from mantou.core.destinations.context import DestinationContext
from mantou.core.destinations.destination import DEFAULT_PRIORITY, Destination
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.address import Address
from mantou.core.model.message import PERSISTENT
from mantou.core.persistence.log import Follower, Log, LogOwner, Message, MessageRef
from mantou.core.persistence.storage import Batch, NoteRecord
from mantou.core.selector import Selector
from mantou.core.selector.index import SelectorIndex

# Of a note. A topic that has none is kept, as are all of an older store.
IMPLICIT_PREFIX: Final = "implicit:"


class Topic(Destination):
    def __init__(self, context: DestinationContext, destination_id: int, address: Address) -> None:
        super().__init__(context, destination_id, address)
        self.subscriptions: dict[Subscription, None] = {}
        self.selective: dict[Subscription, None] = {}  # those that have a filter
        self.passing = Log(
            context.delivery.logs, 0, self, DEFAULT_PRIORITY, durable=False, kept=False
        )
        self.overflow: Overflow | None = None  # for non-durable subscribers that are far behind
        self.is_declared = False  # Somebody needs it to stay, so it is never forgotten.
        self._non_durable: SelectorIndex[Consumer] = SelectorIndex()
        self._connected: SelectorIndex[ConsumerGroup] = SelectorIndex()
        self._holders: dict[Log, Subscription] = {}

    @property
    def retains(self) -> bool:
        """Whether it keeps acknowledged messages."""
        policy = self.policy
        return self._can_persist and (
            policy.retention_ms is not None or policy.retention_bytes is not None
        )

    @property
    def is_used(self) -> bool:
        if self.subscriptions or self._holds_something() or super().is_used:
            return True
        return self.address in self.context.retained

    @property
    def is_idle(self) -> bool:
        """Whether only its counters would be missed. Wildcards find it again when it is made."""
        if self.is_declared or super().is_used or self._holds_something():
            return False
        return not any(each.has_named(self.address) for each in self.subscriptions)

    def declare(self) -> None:
        self.is_declared = True
        super().declare()

    def save(self, batch: Batch) -> None:
        super().save(batch)
        note = NoteRecord(self.id, f"{IMPLICIT_PREFIX}{self.id}", b"")
        batch.records[NoteRecord, self.id] = None if self.deleted or self.is_declared else note

    def active_consumers(self) -> list[Consumer]:
        return [*self.consumers, *(each for group in self._connected for each in group.consumers)]

    def looks_back(self, retroactive: bool) -> bool:
        """Whether a new subscriber is given what the topic has kept."""
        return retroactive or self.policy.always_retroactive

    def log_for(self, message: Message) -> Log:
        persistent = message.flags & PERSISTENT != 0
        if self.subscriptions or (persistent and self.retains):
            return self._log(persistent, message.priority)
        return self.passing

    def add_log(self, log_id: int, durable: bool, priority: int) -> Log:
        log = super().add_log(log_id, durable, priority)
        for group in self._connected:
            assert isinstance(group.owner, Subscription)
            group.owner.acks(log)
        return log

    def append(self, message: Message) -> None:
        log = message.log
        self.enqueued += 1
        self.totals.enqueued += 1
        if self.consumers:
            self._give_to_non_durable(message)
        if not log.kept:
            return
        log.tail = message.ref
        log.note_progress()
        if message.due_ms:
            self.context.backlog_expiry.watch(log, message.due_ms)
        if not log.durable:
            log.remember(message)
        for group in self._connected.candidates(message):
            group.offer(message)

    def cursors_for(self, message: Message) -> list[Follower]:
        if self.is_overflow(message.log):
            return super().cursors_for(message)
        groups = self._connected.candidates(message)
        return [cursor for group in groups for cursor in group.cursors_for(message)]

    def attach(self, consumer: Consumer) -> None:
        if consumer not in self.consumers and consumer.hears(self.address):
            super().attach(consumer)
            self._non_durable.add(consumer, consumer.selector)

    def detach(self, consumer: Consumer) -> None:
        super().detach(consumer)
        self._non_durable.remove(consumer)
        if self.overflow is not None and isinstance(consumer.overflow, SlowConsumer):
            consumer.overflow.leave(self.overflow.log)

    def add_subscription(self, subscription: Subscription) -> None:
        if subscription not in self.subscriptions and subscription.hears(self.address):
            self.subscriptions[subscription] = None
            if subscription.is_selective:
                self.selective[subscription] = None
            subscription.add_topic(self)

    def remove_subscription(self, subscription: Subscription) -> None:
        del self.subscriptions[subscription]
        self.selective.pop(subscription, None)
        subscription.remove_topic(self)

    def feed(self, group: ConsumerGroup, selector: Selector | None) -> None:
        self._connected.add(group, selector)

    def stop_feeding(self, group: ConsumerGroup) -> None:
        self._connected.remove(group)

    def replay(self, message: Message, consumer: Consumer) -> None:
        """Give one new subscriber a message from before it came."""
        if consumer.filter is None or consumer.filter(message):
            pass_through(self.context.delivery, self.passing, message)
            if consumer.credit > 0:
                consumer.deliver(message, 0)
            else:
                consumer.hold(message)

    def needed_from(self, log: Log) -> MessageRef:
        """The position up to which no subscriber needs the log."""
        if self.is_overflow(log):
            positions = (cursor.next_position() for cursor in log.cursors)
            return min(positions, key=lambda ref: ref.seq, default=log.tail)
        holder = self.holder_of(log)
        return log.tail if holder is None else holder.floor(log)

    def is_overflow(self, log: Log) -> bool:
        return self.overflow is not None and log is self.overflow.log

    def holder_of(self, log: Log) -> Subscription | None:
        """The subscription that needs the oldest of the log's messages."""
        holder = self._holders.get(log)
        # The last holder usually still holds it, which spares a look at all the others.
        if holder not in self.subscriptions or holder.floor(log).ordinal > log.floor().ordinal:
            if not self.subscriptions:
                return None
            holder = self._holders[log] = min(self.subscriptions, key=lambda s: s.floor(log).seq)
        return holder

    def furthest_behind(self) -> Subscription | None:
        """The subscription that keeps the most of this topic on disk."""
        return max(self.subscriptions, key=lambda s: s.pinned_bytes(self), default=None)

    def drop(self) -> None:
        super().drop()
        self.passing.dropped = True
        for subscription in list(self.subscriptions):
            self.remove_subscription(subscription)
        self._break_cycles()

    def _break_cycles(self) -> None:
        """Leave no reference cycle. Topics may go by the million, and a collection stalls all."""
        nowhere = self.context.delivery.nowhere
        for log in (self.passing, *self.logs.values()):
            tail = log.tail
            log.tail = MessageRef(nowhere, tail.seq, tail.ordinal, tail.volume)
            log.spill_edge = nowhere.tail
        self.source, self.passing = self.context.delivery.nobody.source, nowhere
        self.logs, self._holders = {}, {}

    def _holds_something(self) -> bool:
        return self.passing.staged > 0 or (
            self.overflow is not None and self.overflow.log.count > 0
        )

    def _give_to_non_durable(self, message: Message) -> None:
        if message.due_ms and message.due_ms <= self.commits.clock.now_ms():
            self.count_expired(1)
            return
        for consumer in self._non_durable.candidates(message):
            if consumer.filter is not None and not consumer.filter(message):
                continue
            if consumer.credit > 0:
                consumer.deliver(message, 0)
            else:
                self.overflow = self.overflow or Overflow(self.context.delivery, self)
                SlowConsumer.of(consumer).add(self.overflow, message)
        if self.overflow is not None:
            self.overflow.end_message()


def pass_through(context: DeliveryContext, log: Log, message: Message) -> Message:
    """Number a message that is for one consumer alone, and that no log keeps."""
    message.stamp(context.commits.next_id(), context.clock.now_ms())
    message.log = log
    message.ref = MessageRef(log, message.seq, 0, 0, len(message.payload))
    return message


def subscribers_of(log: Log) -> list[Subscription]:
    owner = log.owner
    if isinstance(owner, Subscription):
        return [owner]
    return list(subscriptions_of(owner))


def subscriptions_of(destination: LogOwner) -> Collection[Subscription]:
    return destination.subscriptions if isinstance(destination, Topic) else ()
