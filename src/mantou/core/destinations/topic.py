"""Give each of a topic's messages to every subscriber.

A message is logged once, and only if a durable subscription or a retention setting needs it.
Publishing touches connected subscribers alone: one that is away is just a position in the log.
"""

from typing import TYPE_CHECKING

from mantou.core.delivery.consumer import Consumer
from mantou.core.destinations.destination import DEFAULT_PRIORITY, Destination
from mantou.core.model.address import Address
from mantou.core.model.message import PERSISTENT, RETAINED
from mantou.core.persistence.log import Log, Message, MessageRef

if TYPE_CHECKING:
    from mantou.core.broker import Broker
    from mantou.core.destinations.subscription import Subscription


class Topic(Destination):
    def __init__(self, broker: "Broker", destination_id: int, address: Address) -> None:
        super().__init__(broker, destination_id, address)
        self.selective: dict[Subscription, None] = {}  # those that have a filter
        self.connected: dict[Subscription, None] = {}  # those that have an open reader
        self.retains = self._can_persist and (
            self.policy.retention_ms is not None or self.policy.retention_bytes is not None
        )
        self.passing = Log(broker.commits, 0, self, DEFAULT_PRIORITY, durable=False, kept=False)
        self.overflow: Log | None = None  # for non-durable subscribers that are far behind
        self._overflowed: Message | None = None
        self._holders: dict[Log, Subscription] = {}

    @property
    def is_used(self) -> bool:
        if self.subscriptions or self.passing.staged or (self.overflow and self.overflow.count):
            return True
        return self.address in self.broker.retained or super().is_used

    def active_consumers(self) -> list[Consumer]:
        return [*self.consumers, *(s.consumer for s in self.connected if s.consumer is not None)]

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
        for subscription in self.connected:
            subscription.follow(log)
        return log

    def append(self, message: Message) -> None:
        log = message.log
        self.enqueued += 1
        self.broker.counters.enqueued += 1
        if message.flags & RETAINED:
            self.broker.retained.note(self, message)
        if self.consumers:
            self._give_to_plain_subscribers(message)
        if not log.kept:
            return
        log.tail = message.ref
        log.commits.untrimmed[log] = None
        if message.due_ms:
            self.broker.backlog_expiry.sweep.watch(log, message.due_ms)
        if not log.durable:
            log.remember(message)
        for subscription in self.connected:
            subscription.offer(message)

    def attach(self, consumer: Consumer) -> None:
        if consumer not in self.consumers:
            self.consumers[consumer] = None
            consumer.topics[self] = None
            if self.looks_back(consumer.spec.retroactive):
                self.broker.retained.replay(self, consumer)

    def detach(self, consumer: Consumer) -> None:
        del self.consumers[consumer]
        del consumer.topics[self]

    def replay(self, message: Message, consumer: Consumer) -> None:
        """Give one new subscriber a message from before it came."""
        if consumer.filter is None or consumer.filter(message):
            message.stamp(self.broker.commits.next_id(), self.broker.clock.now_ms())
            message.log = self.passing
            message.ref = MessageRef(self.passing, message.seq, 0, 0, len(message.payload))
            consumer.deliver_or_hold(message, 0)

    def overflow_copy(self, message: Message) -> Message:
        """Log the message that is being published, once for all who cannot take it yet."""
        if self._overflowed is None:
            commits = self.broker.commits
            if self.overflow is None:
                self.overflow = Log(
                    commits, commits.next_id(), self, DEFAULT_PRIORITY, durable=False
                )
            self._overflowed = commits.copy_to(self.overflow, message)
        return self._overflowed

    def needed_from(self, log: Log) -> MessageRef:
        """The position up to which no subscription needs the log."""
        if log is self.overflow:
            positions = (cursor.next_position() for cursor in log.cursors)
            return min(positions, key=lambda ref: ref.seq, default=log.tail)
        holder = self.holder_of(log)
        return log.tail if holder is None else holder.floor(log)

    def holder_of(self, log: Log) -> "Subscription | None":
        """The subscription that needs the oldest of the log's messages."""
        holder = self._holders.get(log)
        # The last holder usually still holds it, which spares a look at all the others.
        if holder not in self.subscriptions or holder.floor(log).ordinal > log.floor().ordinal:
            if not self.subscriptions:
                return None
            holder = self._holders[log] = min(self.subscriptions, key=lambda s: s.floor(log).seq)
        return holder

    def furthest_behind(self) -> "Subscription | None":
        """The subscription that keeps the most of this topic on disk."""
        return max(self.subscriptions, key=lambda s: s.pinned_bytes(self), default=None)

    def drop(self) -> None:
        super().drop()
        self.passing.dropped = True
        for subscription in list(self.subscriptions):
            subscription.remove_topic(self)

    def _give_to_plain_subscribers(self, message: Message) -> None:
        if message.due_ms and message.due_ms <= self.broker.clock.now_ms():
            self.count_expired(1)
            return
        for consumer in self.consumers:
            if consumer.filter is None and consumer.credit > 0:
                consumer.deliver(message, 0)
            else:
                consumer.offer(self, message)
        self._overflowed = None
