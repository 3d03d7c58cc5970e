"""Look through stored messages without consuming them."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from heapq import heapify, heappop, heapreplace

from mantou.core.destinations.destination import Destination
from mantou.core.destinations.subscription import Subscription
from mantou.core.persistence.log import Log, Message, MessageRef
from mantou.core.persistence.pages import Pages

Holder = Destination | Subscription


async def scan(
    holders: Iterable[Holder], after_seq: int = 0, *, by_priority: bool = False
) -> AsyncIterator[Message]:
    """Yield what was unacknowledged when the scan began, in flight or not, by sequence.

    A topic yields all that it stores. A subscription yields what its selector rejects too, so that
    a caller can count the rows that it examines.
    """
    lanes = [lane for holder in holders for lane in _lanes(holder, after_seq)]
    shares = max(1, len(lanes) // 8)
    heap = [
        (-lane.log.priority * by_priority, lane.after_seq, index)
        for index, lane in enumerate(lanes)
    ]
    heapify(heap)
    while heap:
        rank, bound, index = heap[0]
        lane = lanes[index]
        if lane.ready and lane.ready[0].seq == bound:
            yield lane.ready.popleft()
        elif lane.ready:
            heapreplace(heap, (rank, lane.ready[0].seq, index))
            if heap[0][2] != index:
                lane.put_back_if_large()
        elif not await lane.refill(max(1, lane.pages.sizes.page_rows // shares)):
            heappop(heap)


async def find(holder: Holder, seq: int) -> Message | None:
    """Return one unacknowledged message. It is exact until the caller next awaits."""
    for lane in _lanes(holder, seq - 1):
        log = lane.log
        found = await lane.pages.fetch(log, [MessageRef(log, seq, 0, 0)])
        if found and not log.is_gone(seq) and lane.is_pending(seq):
            return found[0]
    return None


async def oldest_stored_ms(holder: Holder) -> int | None:
    """When the oldest unacknowledged message arrived. It costs a short read of each log."""
    times = []
    for lane in _lanes(holder, 0):
        rows = 1
        while not lane.ready and await lane.refill(rows):
            rows = lane.pages.sizes.page_rows
        times += [message.stored_ms for message in lane.ready][:1]
    return min(times, default=None)


def redeliveries(holder: Holder, message: Message) -> int:
    """How often the message has been delivered before."""
    earlier = message.content.redeliveries
    if isinstance(holder, Subscription):
        return earlier + holder.acks(message.log).redeliveries(message.ref)
    return earlier + holder.redeliveries(message.ref)


class _Lane:
    def __init__(
        self,
        pages: Pages,
        log: Log,
        after_seq: int,
        is_pending: Callable[[int], bool],
        start: MessageRef | None = None,
    ) -> None:
        self.pages = pages
        self.log = log
        self.after_seq = after_seq
        self.after_ordinal = start.ordinal if start and start.seq == after_seq else None
        self.is_pending = is_pending
        self.ready: deque[Message] = deque()
        self._end_seq = log.tail.seq

    def put_back_if_large(self) -> None:
        """Every lane may have one, and a long wait for its turn."""
        first = self.ready[0].ref
        if first.size >= self.pages.large.from_bytes:
            self.after_seq, self.after_ordinal = first.seq - 1, first.ordinal - 1
            self.ready.clear()

    async def refill(self, rows: int) -> bool:
        if self.after_seq >= self._end_seq or self.log.dropped:
            return False
        messages, reached = await self.pages.read(
            self.log, self.after_seq, self.after_ordinal, rows
        )
        self.after_seq, self.after_ordinal = reached.seq, reached.ordinal
        for message in messages:
            seq = message.seq
            if seq <= self._end_seq and not self.log.is_gone(seq) and self.is_pending(seq):
                self.ready.append(message)
        return True


def _lanes(holder: Holder, after_seq: int) -> list[_Lane]:
    pages = holder.context.delivery.pages
    if isinstance(holder, Subscription):
        return [
            _Lane(pages, log, max(after_seq, floor.seq), holder.acks(log).is_pending, floor)
            for log in holder.logs()
            if (floor := holder.floor(log)).ordinal < log.tail.ordinal
        ]
    return [
        _Lane(pages, log, after_seq, lambda seq: True) for log in holder.logs.values() if log.count
    ]
