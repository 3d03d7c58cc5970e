"""Large frames and HTTP bodies on their way in count as the broker's memory, and wait for it.

Together they take half of the limit at most, so that there is room for what they turn into. Beyond
that, or when memory is used up, only the oldest is read. So each gets through in its turn, even one
that is larger than the limit, and memory exceeds the limit by no more than that one.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Final

from mantou.core.broker import Broker
from mantou.core.model.settings import KB
from mantou.core.persistence.memory import MAX_STAGED_BYTES

# Only what is beyond this counts, so that small requests are never held up.
UNCOUNTED_BYTES: Final = 64 * KB
_RETRY_MS: Final = 20


class Arrival:
    """One frame or body. `resume` is called when it is worth asking `may_go_on` again."""

    def __init__(self, resume: Callable[[], None]) -> None:
        self.resume = resume
        self.counted_bytes = 0


class Inflow:
    def __init__(self, broker: Broker) -> None:
        self._memory = broker.memory
        self._clock = broker.clock
        self._limit_bytes = broker.limits.max_memory_bytes
        self._line: OrderedDict[Arrival, None] = OrderedDict()
        self._waiting: dict[Arrival, None] = {}
        self._retry_is_due = False

    def count(self, arrival: Arrival, size: int) -> None:
        """This much of it is here."""
        change = max(0, size - UNCOUNTED_BYTES) - arrival.counted_bytes
        arrival.counted_bytes += change
        self._memory.arriving_bytes += change

    def may_go_on(self, arrival: Arrival) -> bool:
        """The first call gives it its place in the line."""
        self._line[arrival] = None
        if self._has_room() or arrival is self._favoured():
            self._waiting.pop(arrival, None)
            return True
        self._waiting[arrival] = None
        self._retry_soon()
        return False

    def step_aside(self, arrival: Arrival) -> None:
        """It is not being read for another reason, so it must not hold up the line."""
        self._line.pop(arrival, None)
        self._waiting.pop(arrival, None)

    def end(self, arrival: Arrival) -> None:
        self.count(arrival, 0)
        self.step_aside(arrival)
        self._wake()

    def _has_room(self) -> bool:
        limit = self._limit_bytes
        return self._memory.used_bytes < limit and self._memory.arriving_bytes < limit // 2

    def _favoured(self) -> Arrival | None:
        """The oldest, once those before it are stored. Otherwise they would pile up there."""
        memory = self._memory
        if memory.staged_bytes > MAX_STAGED_BYTES and memory.used_bytes > self._limit_bytes:
            return None
        return next(iter(self._line), None)

    def _wake(self) -> None:
        if self._has_room():
            for arrival in list(self._waiting):
                arrival.resume()
        elif (oldest := self._favoured()) is not None and oldest in self._waiting:
            oldest.resume()

    def _retry_soon(self) -> None:
        """Nothing announces that memory has been freed."""
        if self._waiting and not self._retry_is_due:
            self._retry_is_due = True
            self._clock.call_later(_RETRY_MS, self._retry)

    def _retry(self) -> None:
        self._retry_is_due = False
        self._wake()
        self._retry_soon()
