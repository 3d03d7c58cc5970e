"""What a link has sent or is about to: its deliveries, and the messages that it keeps for them."""

from heapq import heappop, heappush
from typing import Final

from mantou.core.model.sizes import LARGE_BYTES
from mantou.core.persistence.log import MESSAGE_OVERHEAD_BYTES, Message
from mantou.protocols.amqp.container import Container
from mantou.protocols.link import Kept
from mantou.wire.amqp.message import HEADER_BYTES
from mantou.wire.amqp.reader import ABSENT

_LINK_SHARE: Final = 4  # One link keeps up to this part of the memory limit,
_ASSURED_SHARE: Final = 256  # and this part even while slow subscribers have used theirs.


class Delivery:
    __slots__ = ("due_ms", "handle", "id", "is_enlisted", "redeliveries", "tag")

    def __init__(self, handle: int, message: Message, redeliveries: int) -> None:
        self.handle = handle  # of its link
        self.tag = message.seq
        self.due_ms = message.due_ms
        self.redeliveries = redeliveries
        self.id = ABSENT  # until its first frame leaves, and once it is settled
        self.is_enlisted = False  # A transaction has its outcome.


class Payload:
    """A rendered message that cannot be let go of at once. It counts as the broker's memory.

    A large one is with the connection, which moves it to disk if others need the memory.
    """

    __slots__ = ("_data", "_memory", "_message", "_users", "end", "header", "large", "start")

    def __init__(self, container: Container, message: Message, data: bytes, at: int) -> None:
        self.start, self.end = at + HEADER_BYTES, len(data)  # of what follows the header
        self.header = data[at : self.start]
        self.large: Kept | None = None
        self._memory = container.broker.memory
        self._message: Message | None = None
        self._data = b""
        self._users = 1
        if self.end >= LARGE_BYTES:
            self.large = container.link.keep(message.seq, data)
        else:
            self._message, self._data = message, data
            self._count(message, 1)

    def read(self, start: int, stop: int) -> bytes:
        """Raises BrokerError."""
        return self._data[start:stop] if self.large is None else self.large.read(start, stop)

    def share(self) -> "Payload":
        """It now takes one more `release`."""
        self._users += 1
        return self

    def release(self) -> None:
        self._users -= 1
        if self._users:
            return
        if self.large is not None:
            self.large.release()
        elif self._message is not None:
            self._count(self._message, -1)
        self.large, self._message, self._data = None, None, b""

    def _count(self, message: Message, change: int) -> None:
        self._memory.count_waiting(message, len(message.payload) + MESSAGE_OVERHEAD_BYTES, change)


class Unsettled:
    """What a non-durable subscriber has not settled, and what of that is to be sent again.

    The core keeps nothing for it, and yet it may release a message or roll it back.
    """

    def __init__(self, container: Container) -> None:
        self.payloads: dict[Delivery, Payload] = {}
        self.returned: list[tuple[int, Delivery]] = []  # a heap, by tag
        self._broker = container.broker
        self._bytes = 0

    @property
    def is_full(self) -> bool:
        broker, size = self._broker, self._bytes
        limit, memory = broker.limits.max_memory_bytes, broker.memory
        if size * _ASSURED_SHARE <= limit:
            return size > 0 and memory.is_exhausted
        return size * _LINK_SHARE > limit or memory.slow_share_is_used

    def add(self, delivery: Delivery, payload: Payload) -> None:
        self.payloads[delivery] = payload
        self._bytes += payload.end + MESSAGE_OVERHEAD_BYTES

    def discard(self, delivery: Delivery) -> None:
        if (payload := self.payloads.pop(delivery, None)) is not None:
            self._bytes -= payload.end + MESSAGE_OVERHEAD_BYTES
            payload.release()

    def clear(self) -> None:
        for payload in self.payloads.values():
            payload.release()
        self.payloads, self.returned, self._bytes = {}, [], 0

    def take_back(self, delivery: Delivery) -> None:
        heappush(self.returned, (delivery.tag, delivery))

    def next_returned(self) -> Delivery:
        return heappop(self.returned)[1]
