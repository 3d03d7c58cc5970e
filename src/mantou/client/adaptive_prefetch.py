"""A prefetch that follows the program's speed: about what it takes in a tenth of a second.

What one consumer fetches ahead, another that is idle cannot have. Yet one with too little waits for
the broker. It then takes a whole prefetch in each round trip, which is enough to make that grow.
"""

from time import monotonic

from mantou.client.link import Link
from mantou.client.subscribing import QUEUE_PREFETCH

_PERIOD_S = 0.1
_LONGEST_ROUND_TRIP_S = 1
# A program that would wait for the broker more of its time than this has a message ahead.
_WAITING_SHARE = 0.1
# Sizes are powers of two up to these, and then the usual prefetch. ActiveMQ does not tell of its
# policy, and applies it to that number alone. So there we keep to few of our own choosing.
_LARGEST_STEP = 512
_LARGEST_BLIND_STEP = 32


class AdaptivePrefetch:
    """For one link, since the next may lead to another broker."""

    def __init__(self, link: Link) -> None:
        self._round_trip_s = min(link.round_trip_s, _LONGEST_ROUND_TRIP_S)
        self._period_s = _PERIOD_S + 2 * self._round_trip_s
        self._largest_step = _LARGEST_STEP if link.has_sharing else _LARGEST_BLIND_STEP
        self._size = 1
        self._since = monotonic()
        self._taken = 0  # since then
        self._batch = 0  # room for a program that settles its messages in batches

    @property
    def review_in_s(self) -> float:
        """When the `size` can change although no message is taken."""
        return self._since + self._period_s - monotonic()

    def size(self, concurrency: int, taken: int = 0, waits_with: int = 0) -> int:
        """The program has `taken` so many more, or `waits_with` so many unsettled for another."""
        self._taken += taken
        now = monotonic()
        if (elapsed_s := now - self._since) >= self._period_s:
            self._batch = min(self._batch, 2 * self._taken)
            if not self._taken and waits_with >= concurrency:
                self._batch = 2 * waits_with  # With usePrefetchExtension off, they fill it.
            rate = self._taken / elapsed_s
            least = 2 if rate * self._round_trip_s > _WAITING_SHARE else 1
            self._size = self._step(max(int(rate * self._period_s), self._batch, least))
            self._since, self._taken = now, 0
        # That each idle handler takes one says nothing of their speed.
        elif self._size < self._largest_step and self._taken >= 2 * max(self._size, concurrency):
            self._size = self._step(min(self._taken, self._largest_step))
        return self._size if self._size >= concurrency else min(concurrency, QUEUE_PREFETCH)

    def note_short_batch(self, count: int) -> None:
        """The program has so many unsettled, and would not wait for another.

        If each batch takes it long whatever its size, then its rate alone would keep them small.
        """
        self._batch = max(self._batch, 2 * count)
        self._size = max(self._size, self._step(self._batch))

    def _step(self, count: int) -> int:
        step = 1 << (max(count, 1).bit_length() - 1)
        return step if step <= self._largest_step else QUEUE_PREFETCH
