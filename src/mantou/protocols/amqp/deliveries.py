"""What a link has sent or is about to: its deliveries, and the messages that it holds for them."""

from heapq import heappop, heappush
from typing import Final

from mantou.core.broker import Broker
from mantou.core.persistence.log import MESSAGE_OVERHEAD_BYTES, Message
from mantou.wire.amqp.reader import ABSENT

_HELD_SHARE: Final = 4  # One link holds up to this part of the memory limit.


class Delivery:
    __slots__ = ("due_ms", "handle", "id", "is_enlisted", "redeliveries", "tag")

    def __init__(self, handle: int, message: Message, redeliveries: int) -> None:
        self.handle = handle  # of its link
        self.tag = message.seq
        self.due_ms = message.due_ms
        self.redeliveries = redeliveries
        self.id = ABSENT  # until its first frame leaves, and once it is settled
        self.is_enlisted = False  # A transaction has its outcome.


class Held:
    """Messages that a link keeps in memory, and those of them that are to be sent again."""

    def __init__(self, broker: Broker) -> None:
        self.messages: dict[Delivery, Message] = {}
        self.returned: list[tuple[int, Delivery]] = []  # a heap, by tag
        self._broker = broker
        self._bytes = 0

    @property
    def is_full(self) -> bool:
        broker, size = self._broker, self._bytes
        is_large = size * _HELD_SHARE > broker.limits.max_memory_bytes
        return size > 0 and (is_large or broker.memory.is_exhausted)

    def add(self, delivery: Delivery, message: Message) -> None:
        if delivery not in self.messages:
            self.messages[delivery] = message
            self._count(message, 1)

    def discard(self, delivery: Delivery) -> None:
        if (message := self.messages.pop(delivery, None)) is not None:
            self._count(message, -1)

    def clear(self) -> None:
        self.returned.clear()
        for delivery in list(self.messages):
            self.discard(delivery)

    def take_back(self, delivery: Delivery) -> None:
        heappush(self.returned, (delivery.tag, delivery))

    def next_returned(self) -> Delivery:
        return heappop(self.returned)[1]

    def _count(self, message: Message, change: int) -> None:
        size = len(message.payload) + MESSAGE_OVERHEAD_BYTES
        self._bytes += change * size
        self._broker.memory.count_waiting(message, size, change)
