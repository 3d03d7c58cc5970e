"""What a non-durable subscriber has fallen behind by, and the limits on that.

The oldest of it waits with the consumer, in memory. The rest waits in each topic's overflow log,
which such subscribers share and which spills to disk. So one that pauses, or meets a burst, loses
nothing and holds up no producer.
"""

import logging
from typing import Final

from mantou.core.delivery.consumer import Consumer, Feed
from mantou.core.delivery.context import DeliveryContext
from mantou.core.delivery.source import SourceOwner
from mantou.core.model.errors import LimitExceeded
from mantou.core.model.message import PERSISTENT
from mantou.core.model.settings import MB
from mantou.core.persistence.log import MESSAGE_OVERHEAD_BYTES, Log, Message, MessageRef
from mantou.core.persistence.reader import Reader

logger = logging.getLogger("mantou.delivery")

_IN_MEMORY_BYTES: Final = 16 * MB


class Overflow:
    """A topic's log of what some of its subscribers cannot take yet."""

    def __init__(self, context: DeliveryContext, topic: SourceOwner) -> None:
        self.log = Log(context.logs, context.commits.next_id(), topic, 0, durable=False)
        self._context = context
        self._copy: Message | None = None

    def copy_of(self, message: Message) -> Message:
        """Log the message that is being published under a new number, once for all of them."""
        if self._copy is None:
            log = self.log
            [copy] = self._context.format.restore(log, [log.row(message)])
            copy.stamp(self._context.commits.next_id(), message.stored_ms)
            tail, size = log.tail, len(copy.payload)
            log.tail = copy.ref = MessageRef(
                log, copy.seq, tail.ordinal + 1, tail.volume + size, size
            )
            log.remember(copy)
            self._copy = copy
        return self._copy

    def end_message(self) -> None:
        self._copy = None


class SlowConsumer(Feed):
    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._context = consumer.context
        self._reader: Reader | None = None
        self._pending_limit: int | None = None
        # In the overflow logs.
        self.count = 0
        self._bytes = 0

    @staticmethod
    def of(consumer: Consumer) -> "SlowConsumer":
        if isinstance(consumer.overflow, SlowConsumer):
            return consumer.overflow
        slow = consumer.overflow = SlowConsumer(consumer)
        return slow

    @property
    def is_busy(self) -> bool:
        return self.count > 0

    def wake(self) -> None:
        consumer = self._consumer
        while self.count and consumer.credit > 0:
            if (message := self._take()) is None:
                consumer.credit = 0  # so that nothing new overtakes what is being read
            else:
                consumer.deliver_unless_expired(message)

    def add(self, overflow: Overflow, message: Message) -> None:
        consumer = self._consumer
        prefetch = consumer.prefetch or consumer.largest_grant
        self._pending_limit = overflow.log.owner.policy.pending_limit_for(prefetch)
        if self.count or (self._fills_memory() and self._context.can_spill):
            self._follow(overflow.copy_of(message))
        else:
            consumer.hold(message)
        self._shed()

    def leave(self, log: Log) -> None:
        """The consumer no longer reads this log's topic, and is not owed what waits there."""
        if self._reader is None or (cursor := self._reader.cursors.get(log)) is None:
            return
        position = cursor.next_position()
        count = log.tail.ordinal - position.ordinal
        self.count -= count
        self._bytes -= log.tail.volume - position.volume + count * MESSAGE_OVERHEAD_BYTES
        self._reader.unfollow(log)
        log.note_progress()
        if self.count <= 0:
            self.close()
        self._context.runtime.defer(self._consumer.refresh)

    def _take(self) -> Message | None:
        """The oldest of the overflow. If it has to be read first, the consumer is refreshed."""
        cursor = None if self._reader is None else self._reader.peek()
        if cursor is None:
            return None
        message = next(iter(cursor.ready.values()))
        cursor.remove(message.seq)
        cursor.log.note_progress()
        self.count -= 1
        self._bytes -= message.ref.size + MESSAGE_OVERHEAD_BYTES
        if not self.count or self._is_at_end():
            self.close()
        return message

    def close(self) -> None:
        if self._reader is not None:
            for log in self._reader.cursors:
                log.note_progress()
            self._reader.close()
        self._reader, self.count, self._bytes = None, 0, 0

    def _follow(self, copy: Message) -> None:
        if self._reader is None:
            self._reader = Reader(self._context.pages, self._consumer.filter, self._on_read)
        cursor = self._reader.cursors.get(copy.log)
        if cursor is None:
            self._reader.follow(copy.ref.before())
        elif cursor.live:
            cursor.offer(copy)
        self.count += 1
        self._bytes += copy.ref.size + MESSAGE_OVERHEAD_BYTES

    def _on_read(self) -> None:
        if self._is_at_end():
            self.close()
        self._shed()
        self._consumer.refresh()

    def _is_at_end(self) -> bool:
        """If so, what is left of the count was damaged on the disk."""
        return self._reader is not None and self._reader.peek() is None and not self._reader.heap

    def _fills_memory(self) -> bool:
        size = self._consumer.waiting_bytes
        return size > _IN_MEMORY_BYTES or (size > 0 and self._context.memory.is_hogging(size))

    def _shed(self) -> None:
        """Drop the oldest messages beyond a limit, or disconnect where that would leave a gap."""
        consumer, context = self._consumer, self._context
        max_bytes = context.settings.now.limits.max_slow_subscriber_bytes
        while True:
            waiting, limit = len(consumer.waiting) + self.count, self._pending_limit
            # What its prefetch has room for waits only for the socket, and is not pending.
            too_many = limit is not None and waiting - max(consumer.wanted, 0) > limit
            too_large = waiting > 1 and (
                consumer.waiting_bytes + self._bytes > max_bytes
                or (not context.can_spill and (self.count > 0 or self._fills_memory()))
            )
            if not (too_many or too_large):
                return
            if not consumer.waiting:
                if (message := self._take()) is None:
                    return
                consumer.hold(message)
            oldest = consumer.waiting[0]
            if oldest.flags & PERSISTENT and not too_many:
                self._give_up(max_bytes)
                return
            consumer.next_waiting()
            self._count_drop(oldest)

    def _count_drop(self, message: Message) -> None:
        consumer = self._consumer
        message.log.owner.count_dequeued(1)  # As in ActiveMQ, it counts as dequeued.
        self._context.counters.slow_dropped += 1
        consumer.dropped += 1
        if consumer.dropped.bit_count() == 1:
            logger.warning(
                "Subscriber %r of %r is too slow: %d of its messages were dropped so far.",
                consumer.spec.id,
                str(consumer.spec.address),
                consumer.dropped,
            )

    def _give_up(self, max_bytes: int) -> None:
        consumer = self._consumer
        self._context.counters.slow_disconnected += consumer.client.drop_soon(
            LimitExceeded(
                f"The subscriber of {consumer.spec.address} fell too far behind: persistent "
                f"messages that wait for it may fill {max_bytes:,} bytes, if the disk has room. "
                "Use a durable subscription, or raise max_slow_subscriber_bytes."
            )
        )
