"""When each backlog's oldest message arrived: the one figure that no counter holds.

It is read from the store once for each position, and subscribers at the same position share it.
"""

import asyncio
import math
from collections import OrderedDict

from mantou.core.destinations import backlog
from mantou.core.destinations.queue import Queue
from mantou.core.destinations.subscription import Subscription
from mantou.core.model.errors import StoreError

_REMEMBERED = 50_000
# A store that takes this long over one read is left alone for a while, so that pages still come.
_PATIENCE_S = 2.0
_REST_MS = 10_000

_Position = tuple[tuple[int, int], ...]


class Ages:
    def __init__(self) -> None:
        self._known: OrderedDict[_Position, int] = OrderedDict()
        self._rest_until_ms = 0

    def clear(self) -> None:
        self._known.clear()

    async def oldest_ms(
        self, holder: Queue | Subscription, read_until_ms: float = math.inf
    ) -> int | None:
        """None if nothing waits, or if the store cannot say in time: the other figures matter."""
        position = _position(holder)
        if not position:
            return None
        if position in self._known:
            self._known.move_to_end(position)
            return self._known[position]
        commits = holder.commits
        now_ms = commits.clock.monotonic_ms()
        if not commits.store.healthy or not self._rest_until_ms <= now_ms < read_until_ms:
            return None
        try:
            async with asyncio.timeout(_PATIENCE_S):
                oldest_ms = await backlog.oldest_stored_ms(holder)
        except TimeoutError:
            self._rest_until_ms = commits.clock.monotonic_ms() + _REST_MS
            return None
        except StoreError:
            return None
        if oldest_ms is not None and position == _position(holder):
            self._known[position] = oldest_ms
            if len(self._known) > _REMEMBERED:
                self._known.popitem(last=False)
        return oldest_ms


def _position(holder: Queue | Subscription) -> _Position:
    """Changes whenever the oldest message may have."""
    if isinstance(holder, Queue):
        return tuple((log.id, log.removed_count) for log in holder.logs.values() if log.count)
    floors = ((log, holder.floor(log).ordinal) for log in holder.logs())
    return tuple((log.id, floor) for log, floor in floors if floor < log.tail.ordinal)
