"""What a non-durable subscriber has fallen behind by, and the limits on that.

The oldest of it waits with the consumer, in memory. The rest waits in each topic's overflow log,
which such subscribers share and which spills to disk. So one that pauses, or meets a burst, loses
nothing and holds up no producer.
"""

import logging
from typing import TYPE_CHECKING, Final

from mantou.core.model.errors import LimitExceeded
from mantou.core.model.message import PERSISTENT
from mantou.core.model.settings import MB
from mantou.core.persistence.log import MESSAGE_OVERHEAD_BYTES, Message
from mantou.core.persistence.reader import Reader

if TYPE_CHECKING:
    from mantou.core.delivery.consumer import Consumer
    from mantou.core.destinations.topic import Topic

logger = logging.getLogger("mantou.delivery")

_IN_MEMORY_BYTES: Final = 16 * MB


class SlowConsumer:
    def __init__(self, consumer: "Consumer") -> None:
        self._consumer = consumer
        self._broker = consumer.client.broker
        self._reader: Reader | None = None
        self._pending_limit: int | None = None
        # In the overflow logs.
        self.count = 0
        self._bytes = 0

    def add(self, topic: "Topic", message: Message) -> None:
        consumer = self._consumer
        self._pending_limit = topic.policy.pending_limit_for(consumer.prefetch)
        if self.count or (self._fills_memory() and self._broker.can_spill):
            self._overflow(topic, message)
        else:
            consumer.hold(message, 0)
        self._shed()

    def take(self) -> Message | None:
        """The oldest of the overflow. If it has to be read first, the consumer is refreshed."""
        cursor = None if self._reader is None else self._reader.peek()
        if cursor is None:
            return None
        message = cursor.ready.popitem(last=False)[1]
        self._broker.commits.untrimmed[cursor.log] = None
        self.count -= 1
        self._bytes -= message.ref.size + MESSAGE_OVERHEAD_BYTES
        if not self.count or self._is_at_end():
            self.close()
        return message

    def close(self) -> None:
        if self._reader is not None:
            for log in self._reader.cursors:
                self._broker.commits.untrimmed[log] = None
            self._reader.close()
        self._reader, self.count, self._bytes = None, 0, 0

    def _overflow(self, topic: "Topic", message: Message) -> None:
        copy = topic.overflow_copy(message)
        if self._reader is None:
            self._reader = Reader(self._broker.commits, self._consumer.filter, self._on_read)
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
        return size > _IN_MEMORY_BYTES or (size > 0 and self._broker.memory.is_hogging(size))

    def _shed(self) -> None:
        """Drop the oldest messages beyond a limit, or disconnect where that would leave a gap."""
        consumer, broker = self._consumer, self._broker
        max_bytes = broker.limits.max_slow_subscriber_bytes
        while True:
            waiting, limit = len(consumer.waiting) + self.count, self._pending_limit
            # What its prefetch has room for waits only for the socket, and is not pending.
            too_many = limit is not None and waiting - max(consumer.window, 0) > limit
            too_large = waiting > 1 and (
                consumer.waiting_bytes + self._bytes > max_bytes
                or (not broker.can_spill and (self.count > 0 or self._fills_memory()))
            )
            if not (too_many or too_large):
                return
            if not consumer.waiting:
                if (message := self.take()) is None:
                    return
                consumer.hold(message, 0)
            oldest = consumer.waiting[0][0]
            if oldest.log.owner.address.is_queue or (oldest.flags & PERSISTENT and not too_many):
                self._give_up(max_bytes)
                return
            consumer.next_waiting()
            self._count_drop(oldest)

    def _count_drop(self, message: Message) -> None:
        consumer = self._consumer
        message.log.owner.settle([message.ref])  # As in ActiveMQ, it counts as dequeued.
        self._broker.counters.slow_dropped += 1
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
        self._broker.counters.slow_disconnected += consumer.client.drop_soon(
            LimitExceeded(
                f"The subscriber of {consumer.spec.address} fell too far behind: persistent "
                f"messages that wait for it may fill {max_bytes:,} bytes, if the disk has room. "
                "Use a durable subscription, or raise max_slow_subscriber_bytes."
            )
        )
