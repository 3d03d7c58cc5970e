"""Look through stored messages without consuming them."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from heapq import heapify, heappop, heapreplace

from mantou.core.destinations.destination import Destination
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.settings import MB
from mantou.core.persistence.log import Log, Message, MessageRef
from mantou.core.persistence.reader import fetch, read_page

_PAGE_ROWS = 256
_PAGE_BYTES = 1 * MB

Holder = Destination | Subscription


async def page(log: Log, after_seq: int, max_rows: int = _PAGE_ROWS) -> tuple[list[Message], int]:
    """Return some of the messages after a sequence, and the sequence to go on from.

    The page is exact until the caller next awaits. It may be empty before the end of the log.
    """
    messages, reached = await _page(log, after_seq, max_rows, None)
    return messages, reached.seq


async def scan(
    holders: Iterable[Holder], after_seq: int = 0, *, by_priority: bool = False
) -> AsyncIterator[Message]:
    """Yield what was unacknowledged when the scan began, in flight or not, by sequence.

    A topic yields all that it stores. A subscription yields what its selector rejects too, so that
    a caller can count the rows that it examines.
    """
    lanes = [lane for holder in holders for lane in _lanes(holder, after_seq)]
    rows = max(1, _PAGE_ROWS // max(1, len(lanes) // 8))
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
        elif not await lane.refill(rows):
            heappop(heap)


async def find(holder: Holder, seq: int) -> Message | None:
    """Return one unacknowledged message. It is exact until the caller next awaits."""
    for lane in _lanes(holder, seq - 1):
        log = lane.log
        found = await log.commits.call(partial(fetch, log, [MessageRef(log, seq, 0, 0)]))
        if found and not log.held.get(seq) and lane.is_pending(seq):
            return found[0]
    return None


async def oldest_stored_ms(holder: Holder) -> int | None:
    """When the oldest unacknowledged message arrived. It costs a short read of each log."""
    times = []
    for lane in _lanes(holder, 0):
        rows = 1
        while not lane.ready and await lane.refill(rows):
            rows = _PAGE_ROWS
        times += [message.stored_ms for message in lane.ready][:1]
    return min(times, default=None)


async def locate(log: Log, is_past: Callable[[Message], bool]) -> MessageRef:
    """Return the position before the first message that `is_past`, by bisection.

    The log must not be a queue's, and all that follow that message must be past.
    """
    found = log.tail
    low, high = log.floor_seq, found.seq
    middle = low  # the answer is most often at the very start
    while low < high:
        messages = await _next_row(log, middle)
        if messages and not is_past(messages[0]):
            low = messages[0].seq
        else:
            high = middle
            if messages and messages[0].seq <= found.seq:
                found = messages[0].ref.before()
        middle = (low + high) // 2
    return found


def redeliveries(holder: Holder, message: Message) -> int:
    """How often the message has been delivered before."""
    earlier = message.content.redeliveries
    if isinstance(holder, Subscription):
        return earlier + holder.progress(message.log).redeliveries(message.ref)
    return earlier + holder.redeliveries(message.ref)


async def _page(
    log: Log, after_seq: int, max_rows: int, after_ordinal: int | None
) -> tuple[list[Message], MessageRef]:
    read = partial(read_page, log, after_seq, max_rows, _PAGE_BYTES, after_ordinal)
    messages, reached = await log.commits.call(read)
    return [message for message in messages if not log.held.get(message.seq)], reached


async def _next_row(log: Log, after_seq: int) -> list[Message]:
    """The first row after a sequence, even a hidden one. None means that the log ends there."""
    messages: list[Message] = []
    while not messages and after_seq < log.tail.seq:
        messages, reached = await log.commits.call(partial(read_page, log, after_seq, 1, 1))
        after_seq = reached.seq
    return messages


class _Lane:
    def __init__(
        self,
        log: Log,
        after_seq: int,
        is_pending: Callable[[int], bool],
        start: MessageRef | None = None,
    ) -> None:
        self.log = log
        self.after_seq = after_seq
        self.after_ordinal = start.ordinal if start and start.seq == after_seq else None
        self.is_pending = is_pending
        self.ready: deque[Message] = deque()
        self._end_seq = log.tail.seq

    async def refill(self, rows: int) -> bool:
        if self.after_seq >= self._end_seq or self.log.dropped:
            return False
        messages, reached = await _page(self.log, self.after_seq, rows, self.after_ordinal)
        self.after_seq, self.after_ordinal = reached.seq, reached.ordinal
        self.ready.extend(m for m in messages if m.seq <= self._end_seq and self.is_pending(m.seq))
        return True


def _lanes(holder: Holder, after_seq: int) -> list[_Lane]:
    if isinstance(holder, Subscription):
        return [
            _Lane(log, max(after_seq, floor.seq), holder.progress(log).is_pending, floor)
            for log in holder.logs()
            if (floor := holder.floor(log)).ordinal < log.tail.ordinal
        ]
    return [_Lane(log, after_seq, lambda seq: True) for log in holder.logs.values() if log.count]
