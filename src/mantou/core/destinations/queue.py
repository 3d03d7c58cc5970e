"""A queue: logs, and the one consumer group that empties them."""

from operator import attrgetter

from mantou.core.delivery.consumer import Consumer
from mantou.core.delivery.consumer_group import ConsumerGroup
from mantou.core.delivery.spec import make_filter
from mantou.core.destinations.context import DestinationContext
from mantou.core.destinations.destination import Destination
from mantou.core.model.address import Address
from mantou.core.model.message import PERSISTENT
from mantou.core.persistence.log import Follower, Log, Message, MessageRef
from mantou.core.persistence.queue_acks import QueueAckState
from mantou.core.persistence.reader import Filter
from mantou.core.persistence.states import HELD_BY_OTHERS, State


class Queue(Destination):
    def __init__(self, context: DestinationContext, destination_id: int, address: Address) -> None:
        super().__init__(context, destination_id, address)
        self.group = ConsumerGroup(context.delivery, self, context.queue_expiry)
        self.source = self.group

    @property
    def paused(self) -> bool:
        return self.group.paused

    @property
    def in_flight(self) -> int:
        return sum(s in HELD_BY_OTHERS for log in self.logs.values() for s in log.held.values())

    def acks(self, log: Log) -> QueueAckState:
        acks = self.group.acks[log]
        assert isinstance(acks, QueueAckState)
        return acks

    def is_in_flight(self, ref: MessageRef) -> bool:
        return self.group.state(ref) in HELD_BY_OTHERS

    def was_purged_while_held(self, ref: MessageRef) -> bool:
        return not self.deleted and ref.seq in self.acks(ref.log).purged

    def log_for(self, message: Message) -> Log:
        return self._log(self._can_persist and message.flags & PERSISTENT != 0, message.priority)

    def add_log(self, log_id: int, durable: bool, priority: int) -> Log:
        log = super().add_log(log_id, durable, priority)
        self.group.add_log(QueueAckState(self, log, self.context.delivery.pages.sizes))
        return log

    def append(self, message: Message) -> None:
        log = message.log
        log.tail = message.ref
        self.enqueued += 1
        self.totals.enqueued += 1
        if not log.durable:
            log.remember(message)
        if message.due_ms:
            self.group.sweep.watch(log, message.due_ms)
        self.group.offer(message)

    def dispatch(self) -> None:
        self.group.dispatch()

    def cursors_for(self, message: Message) -> list[Follower]:
        return self.group.cursors_for(message)

    def expire(self, messages: list[Message]) -> None:
        self.context.dead_letter(self, messages)

    def attach(self, consumer: Consumer) -> None:
        if consumer not in self.consumers:
            super().attach(consumer)
            self.group.add_member(consumer, self._filter(consumer))

    def detach(self, consumer: Consumer) -> None:
        super().detach(consumer)
        self.group.remove_member(consumer)

    async def take_due(self, log: Log, refs: list[MessageRef]) -> list[Message]:
        """Take those of these that are READY or RESERVED, the earliest due first."""
        free = [ref for ref in refs if ref.seq not in log.held]
        messages = await self.context.delivery.pages.fetch(log, free) if free else []
        messages = [m for m in messages if m.seq not in log.held and m.seq > log.floor_seq]
        for message in messages:
            self.group.take(message, State.MOVING)
        return sorted(messages + self.group.take_reserved(refs), key=attrgetter("due_ms", "seq"))

    def purge(self, floors: list[MessageRef] | None = None) -> tuple[int, int]:
        """Delete every message, or those up to these positions. Those in flight go too.

        Return how many there were, and how many of them were in flight.
        """
        if self.deleted:
            return 0, 0
        count, in_flight = self.count, 0
        self.group.recall_reserved()
        for floor in [log.tail for log in self.logs.values()] if floors is None else floors:
            in_flight += self.acks(floor.log).purge(floor)
        count -= self.count
        self.count_dequeued(count)
        if self.count:
            self.group.open_to_all()
        self.context.delivery.runtime.defer(self.dispatch)
        return count, in_flight

    def purge_above_floor(self, refs: list[MessageRef]) -> tuple[int, list[MessageRef]]:
        """Delete these too, right after a `purge`.

        Return how many were in flight, and those of them that are not with a consumer.
        """
        elsewhere, in_flight = [], 0
        for ref in () if self.deleted else refs:
            if ref.seq not in ref.log.held:
                self.group.take_unread(ref, State.MOVING)
            else:
                in_flight += 1
                if not any(consumer.disown(ref) for consumer in self.consumers):
                    elsewhere.append(ref)
        self.group.settle(refs)
        for ref in elsewhere:
            self.acks(ref.log).purged.add(ref.seq)
        return in_flight, elsewhere

    def set_paused(self, paused: bool) -> None:
        """A paused queue accepts messages and delivers none."""
        self.group.paused = paused
        self.group.open_to_all()
        self.record()
        self.dispatch()

    def drop(self) -> None:
        self.group.paused = True
        self.group.recall_reserved()
        super().drop()
        for log in self.logs.values():
            self.group.drop_log(log)

    def _filter(self, consumer: Consumer) -> Filter | None:
        selector = consumer.selector
        if selector is None or not selector.counts_deliveries:
            return consumer.filter
        is_foreign = make_filter(None, consumer.local_connection_id)
        return lambda message: (
            (is_foreign is None or is_foreign(message))
            and selector.matches(
                message.content, message.content.redeliveries + self.redeliveries(message.ref)
            )
        )
