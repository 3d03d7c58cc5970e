"""What queues and topics have in common: a name, a policy, logs and counters."""

from typing import TYPE_CHECKING, Final

from mantou.core.model.address import Address
from mantou.core.model.message import Exposure
from mantou.core.persistence.group_commit import Saveable
from mantou.core.persistence.log import Log, Message, MessageRef
from mantou.core.persistence.storage import Batch, DestinationRecord

if TYPE_CHECKING:
    from mantou.core.broker import Broker
    from mantou.core.delivery.consumer import Consumer
    from mantou.core.destinations.subscription import Subscription
    from mantou.core.sessions.client import Client

DEFAULT_PRIORITY: Final = 4


class Destination:
    def __init__(self, broker: "Broker", destination_id: int, address: Address) -> None:
        self.broker = broker
        self.id = destination_id
        self.address = address
        self.policy = broker.policy_for(address)
        self.creator: Client | None = None  # of a temporary destination
        self.paused = False
        self.deleted = False
        self.recorded = False
        self.logs: dict[tuple[bool, int], Log] = {}  # by (durable, priority)
        self.consumers: dict[Consumer, None] = {}
        self.subscriptions: dict[Subscription, None] = {}  # of a topic
        self.producer_count = 0
        self.no_room_at_ms: int | None = None  # when a send last found none, by the monotonic clock
        # Since the broker started.
        self.enqueued = 0
        self.dispatched = 0
        self.dequeued = 0
        self.expired = 0
        self._enqueued_when_asked = 0
        self._can_persist = not address.is_temporary

    @property
    def count(self) -> int:
        """The messages that are stored for it, with those in flight."""
        return sum(log.count for log in self.logs.values())

    @property
    def volume(self) -> int:
        return sum(log.volume for log in self.logs.values())

    @property
    def is_used(self) -> bool:
        if self.producer_count or any(log.count or log.staged for log in self.logs.values()):
            return True
        return any(self.address in consumer.spec.address.parts() for consumer in self.consumers)

    def take_activity(self) -> bool:
        """Whether a message has come since this was last asked."""
        seen, self._enqueued_when_asked = self._enqueued_when_asked, self.enqueued
        return seen != self.enqueued

    def active_consumers(self) -> list["Consumer"]:
        return list(self.consumers)

    def redeliveries(self, ref: MessageRef) -> int:
        return 0

    def log_for(self, message: Message) -> Log:
        """The log that a new message belongs in."""
        raise NotImplementedError

    def append(self, message: Message) -> None:
        """Show a message that has its place, and is stored if it has to be."""
        raise NotImplementedError

    def attach(self, consumer: "Consumer") -> None:
        raise NotImplementedError

    def detach(self, consumer: "Consumer") -> None:
        raise NotImplementedError

    def settle(self, refs: list[MessageRef]) -> None:
        self.count_dequeued(len(refs))

    def count_dequeued(self, count: int) -> None:
        self.dequeued += count
        self.broker.counters.dequeued += count

    def count_expired(self, count: int) -> None:
        self.expired += count
        self.broker.counters.expired += count

    def leave(self, ref: MessageRef) -> list[Saveable]:
        return []

    def release(
        self, refs: list[MessageRef], exposure: Exposure, survived_ms: int | None = None
    ) -> None:
        pass

    def count_seen(self, refs: list[MessageRef]) -> None:
        pass

    def reclaim(self, ref: MessageRef) -> MessageRef | None:
        return ref

    def add_log(self, log_id: int, durable: bool, priority: int) -> Log:
        log = Log(self.broker.commits, log_id, self, priority, durable=durable)
        self.logs[durable, priority] = log
        return log

    def record(self) -> None:
        """Make the destination outlive a restart."""
        if self._can_persist:
            self.recorded = True
            self.broker.commits.save_next(self)

    def drop(self) -> None:
        self.deleted = True
        for consumer in list(self.consumers):
            self.detach(consumer)
        for log in self.logs.values():
            log.drop()
        if self.recorded:
            self.broker.commits.save_next(self)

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
            log = self.add_log(self.broker.commits.next_id(), *key)
            if durable:
                self.broker.commits.save_next(log)
                if not self.recorded:
                    self.record()
        return log
