"""Keep the messages that the broker holds in memory within bounds."""

from collections.abc import Callable
from typing import Final, Protocol

from mantou.core.model.errors import LimitExceeded
from mantou.core.model.live_settings import LiveSettings
from mantou.core.model.message import EncodedMessage
from mantou.core.model.settings import MB
from mantou.core.model.sizes import Sizes

MAX_STAGED_BYTES: Final = 16 * MB
_FEW_COPIES: Final = 4  # which even a message larger than the limit may have
_REFERENCE_BYTES: Final = 64


class Cache(Protocol):
    """Non-persistent messages in memory."""

    cache_bytes: int

    def spill(self, down_to_bytes: int) -> None: ...


class Memory:
    def __init__(self, settings: LiveSettings, sizes: Sizes) -> None:
        self._settings = settings
        self._sizes = sizes
        self._limit_bytes = self._budget_bytes = 0
        self._read_limit()
        settings.on_swap.append(self._read_limit)
        self.cached_bytes = 0  # non-persistent backlogs
        self.staged_bytes = 0  # on their way to the store
        self.reserved_bytes = 0  # open transactions, blocked sends, slow subscribers
        self.arriving_bytes = 0  # large frames and bodies, which wait their turn and refuse nobody
        self.outgoing_bytes = 0  # the same for large messages in windows and in unsent output
        self.unsent_file_bytes = 0  # output for slow clients, which has moved to disk
        self.spill_is_refused = False  # until the disk next takes some
        self.open_readers = 0
        self.slow_consumers = 0
        self._slow_bytes = 0
        self._slow_messages: dict[EncodedMessage, int] = {}  # and for how many consumers each waits
        self._caching: dict[Cache, None] = {}
        self._relieving = False
        self._throttled: dict[Callable[[], None], None] = {}

    @property
    def used_bytes(self) -> int:
        in_transit = self.arriving_bytes + self.staged_bytes + self.outgoing_bytes
        return self.cached_bytes + self.reserved_bytes + in_transit

    @property
    def is_exhausted(self) -> bool:
        return self.reserved_bytes + self.cached_bytes > self._limit_bytes

    @property
    def spill_is_behind(self) -> bool:
        return self.cached_bytes > 2 * self._budget_bytes

    @property
    def store_is_behind(self) -> bool:
        return self.staged_bytes > MAX_STAGED_BYTES or self.cached_bytes > 2 * self._budget_bytes

    @property
    def sends_too_much(self) -> bool:
        return self.outgoing_bytes > 2 * self._outgoing_room_bytes()

    def window_bytes(self, shares: int = 1) -> int:
        """How much a reader may hold of a log, if it holds as much of `shares` logs."""
        fair = self._budget_bytes // max(1, self.open_readers * shares)
        return max(
            self._sizes.min_window_bytes // shares, min(self._sizes.max_window_bytes, fair), 1
        )

    @property
    def outgoing_fits_the_limit(self) -> bool:
        """The whole of it, and not only the share in which large messages take turns."""
        return self.outgoing_bytes < self._limit_bytes

    def has_room_to_send(self, excepted_bytes: int) -> bool:
        """For one more large message, of any size."""
        return self.outgoing_bytes - excepted_bytes < self._outgoing_room_bytes()

    def reserve(self, size: int, purpose: str) -> None:
        """As in ActiveMQ, a message of any size passes while there is some room."""
        if self.reserved_bytes + self.cached_bytes >= self._limit_bytes:
            raise LimitExceeded(
                f"The broker has no memory left for {purpose}: messages already fill its limit "
                f"of {self._limit_bytes:,} bytes. Try again later, or raise max_memory_bytes."
            )
        self.reserved_bytes += size

    def check_copies(self, size: int, copies: int) -> None:
        if copies > _FEW_COPIES and size * copies > self._limit_bytes:
            raise LimitExceeded(
                f"This send would make {copies:,} copies of {size:,} bytes, and memory is limited "
                f"to {self._limit_bytes:,}. Use a topic, which stores a message once, or raise "
                "max_memory_bytes."
            )

    def count_waiting(self, message: EncodedMessage, size: int, change: int) -> None:
        """A consumer begins (1) or ends (-1) waiting for a message, which they all share."""
        before = self._slow_messages.pop(message, 0)
        if after := before + change:
            self._slow_messages[message] = after
        cost = change * (_REFERENCE_BYTES + (0 if before and after else size))
        self._slow_bytes += cost
        self.reserved_bytes += cost

    @property
    def slow_share_is_used(self) -> bool:
        return self._slow_bytes > self._limit_bytes // 4 or self.is_exhausted

    def is_hogging(self, waiting_bytes: int) -> bool:
        """Slow consumers share a quarter of the memory. Those furthest behind give way first."""
        room = self._limit_bytes // 4
        over_its_share = self._slow_bytes > room and waiting_bytes * self.slow_consumers > room
        return over_its_share or self.is_exhausted

    def cached(self, cache: Cache, size: int) -> None:
        self.cached_bytes += size
        self._caching[cache] = None
        if self.cached_bytes > self._budget_bytes and not self._relieving:
            self._relieve()

    def uncached(self, cache: Cache, size: int) -> None:
        self.cached_bytes -= size
        if self.cached_bytes < self._budget_bytes // 2:
            self.spill_is_refused = False  # Nothing else may try the disk again.
        if not cache.cache_bytes:
            self._caching.pop(cache, None)

    def throttle(self, resume: Callable[[], None]) -> None:
        """Call `resume` once the store has caught up."""
        self._throttled[resume] = None

    def after_batch(self, committed: bool) -> None:
        if self._relieving:
            self._relieving = False
            if self.cached_bytes > self._budget_bytes and committed:
                self._relieve()
        # After a failure producers must hear of it, and their connections may carry acks.
        if self._throttled and not (committed and self.store_is_behind):
            throttled, self._throttled = self._throttled, {}
            for resume in throttled:
                resume()

    def _outgoing_room_bytes(self) -> int:
        """Up to half of the limit, and never nothing, since consumers are what frees the rest."""
        left = self._limit_bytes - (self.used_bytes - self.outgoing_bytes)
        room = max(min(left, self._limit_bytes // 2), self._budget_bytes, 1)
        return min(room, self._sizes.max_outgoing_bytes)

    def _read_limit(self) -> None:
        self._limit_bytes = self._settings.now.limits.max_memory_bytes
        self._budget_bytes = min(48 * MB, self._limit_bytes // 4)

    def _relieve(self) -> None:
        """Spill the largest backlogs, which are the least likely to be wanted soon."""
        self._relieving = True
        excess = self.cached_bytes - self._budget_bytes * 3 // 4
        for cache in sorted(self._caching, key=lambda cache: -cache.cache_bytes):
            cache.spill(max(0, cache.cache_bytes - excess))
            excess -= cache.cache_bytes
            if excess <= 0:
                break
