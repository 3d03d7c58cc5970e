"""What queues and topics have in common: a name, a policy, logs and counters."""

from typing import Final

from mantou.core.delivery.connection import Connection
from mantou.core.delivery.consumer import Consumer
from mantou.core.delivery.consumer_group import ConsumerGroup
from mantou.core.delivery.source import SourceOwner
from mantou.core.destinations.context import DestinationContext
from mantou.core.model.address import Address
from mantou.core.persistence.log import Log, Message, MessageRef
from mantou.core.persistence.storage import Batch, DestinationRecord
from mantou.core.selector import Selector

DEFAULT_PRIORITY: Final = 4


class Destination(SourceOwner):
    def __init__(self, context: DestinationContext, destination_id: int, address: Address) -> None:
        delivery = context.delivery
        policy = delivery.settings.now.policy_for(address)
        super().__init__(destination_id, address, policy, delivery.counters)
        self.context = context
        self.commits = delivery.commits
        self.creator: Connection | None = None  # of a temporary destination
        self.deleted = False
        self.recorded = False
        self.logs: dict[tuple[bool, int], Log] = {}  # by (durable, priority)
        self.consumers: dict[Consumer, None] = {}
        self.producer_count = 0
        self.no_room_at_ms: int | None = None  # when a send last found none, by the monotonic clock
        self.enqueued = 0  # since the broker started
        self._enqueued_when_asked = 0
        self._can_persist = not address.is_temporary

    @property
    def paused(self) -> bool:
        return False

    @property
    def count(self) -> int:
        """The messages that are stored for it, with those in flight."""
        return sum(log.count for log in self.logs.values())

    @property
    def volume(self) -> int:
        return sum(log.volume for log in self.logs.values())

    @property
    def taken_bytes(self) -> int:
        """With what is on its way to the store."""
        return sum(log.volume + log.staged_bytes for log in self.logs.values())

    @property
    def is_used(self) -> bool:
        if self.producer_count or any(log.count or log.staged for log in self.logs.values()):
            return True
        return any(consumer.has_named(self.address) for consumer in self.consumers)

    def is_full_for(self, message: Message) -> bool:
        if (max_bytes := self.policy.max_bytes) is None:
            return False
        taken = self.taken_bytes
        # An empty one takes any message, since waiting could never make more room.
        return taken > 0 and taken + len(message.payload) > max_bytes

    def take_activity(self) -> bool:
        """Whether a message has come since this was last asked."""
        seen, self._enqueued_when_asked = self._enqueued_when_asked, self.enqueued
        return seen != self.enqueued

    def active_consumers(self) -> list[Consumer]:
        return list(self.consumers)

    def redeliveries(self, ref: MessageRef) -> int:
        acks = self.source.acks_of(ref.log)
        return 0 if acks is None else acks.redeliveries(ref)

    def log_for(self, message: Message) -> Log:
        """The log that a new message belongs in."""
        raise NotImplementedError

    def attach(self, consumer: Consumer) -> None:
        self.consumers[consumer] = None
        consumer.attachments[self] = None

    def detach(self, consumer: Consumer) -> None:
        del self.consumers[consumer]
        del consumer.attachments[self]

    def feed(self, group: ConsumerGroup, selector: Selector | None) -> None:
        """Offer each new message to a durable subscription's group, which has a member now."""
        raise NotImplementedError

    def stop_feeding(self, group: ConsumerGroup) -> None:
        raise NotImplementedError

    def add_log(self, log_id: int, durable: bool, priority: int) -> Log:
        log = Log(self.context.delivery.logs, log_id, self, priority, durable=durable)
        self.logs[durable, priority] = log
        return log

    def declare(self) -> None:
        """Somebody has asked for it by name."""
        self.record()

    def record(self) -> None:
        """Make the destination outlive a restart."""
        if self._can_persist:
            self.recorded = True
            self.commits.save_next(self)

    def drop(self) -> None:
        self.deleted = True
        for consumer in list(self.consumers):
            self.detach(consumer)
        for log in self.logs.values():
            log.drop()
        if self.recorded:
            self.commits.save_next(self)

    def save(self, batch: Batch) -> None:
        record = DestinationRecord(self.id, int(self.address.kind), self.address.name, +self.paused)
        batch.records[DestinationRecord, self.id] = None if self.deleted else record

    def saved(self, committed: bool) -> None:
        pass

    def log_key(self, durable: bool, priority: int) -> tuple[bool, int]:
        return durable, priority if self.policy.prioritized else DEFAULT_PRIORITY

    def _log(self, durable: bool, priority: int) -> Log:
        key = self.log_key(durable, priority)
        log = self.logs.get(key)
        if log is None:
            log = self.add_log(self.commits.next_id(), *key)
            if durable:
                self.commits.save_next(log)
                if not self.recorded:
                    self.record()
        return log
