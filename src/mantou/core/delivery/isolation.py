"""Find the message that kills its consumer, without blaming those that were prefetched with it.

A consumer that dies cannot say what its program saw. A message that had been delivered before, and
was with it again, becomes a *suspect*. It is delivered only when a connection has nothing else from
that destination, and nothing follows until it is answered. A death then has one possible cause.

A program that acknowledges in batches would wait for ever for its second message. So all suspects
are cleared once a *patience* has passed since the first went out. That grows only while the same
message is the oldest at one death after another, and never far past the time that those took.

The connection's other destinations go on, since the handler may need them. Only where suspects of
several have died together do the others' wait, for one patience of the one that `blame` has lead.
"""

from typing import Final

from mantou.core.delivery.consumer import Consumer
from mantou.core.persistence.suspects import Suspects

# How long a consumer that is known to acknowledge may take to finish what it already has.
_DRAIN_MS: Final = 30_000
_TICK_MS: Final = 100


def may_go_to(consumer: Consumer, suspects: Suspects, seq: int) -> bool:
    """For a consumer with credit. If so, deliver at once; if not, it has no credit now."""
    now_ms = consumer.clock.monotonic_ms()
    if not suspects.includes(seq, now_ms):
        return True
    if suspects.waits_for_leader(now_ms):
        Isolation(consumer, now_ms + _TICK_MS, is_pause=True)
        return False
    if any(sibling.in_flight for sibling in consumer.siblings()):
        drain_ms = _DRAIN_MS if consumer.dequeued else suspects.patience_ms
        Isolation(consumer, now_ms + drain_ms, awaited=suspects.seqs)
        return False
    Isolation(consumer, suspects.try_alone(seq, now_ms))
    consumer.credit = 1
    return True


class Isolation:
    """A connection's consumers of one destination get nothing until they have nothing."""

    def __init__(
        self,
        consumer: Consumer,
        until_ms: int,
        awaited: set[int] | None = None,
        *,
        is_pause: bool = False,
    ) -> None:
        """`awaited` are the suspects that it makes way for. A pause ends only by its time."""
        self._is_pause = is_pause
        self._consumer = consumer
        self._until_ms = until_ms
        self._awaited = awaited
        self._clock = consumer.clock
        self._timer = self._clock.call_later(self._next_tick_ms(), self._tick)
        consumer.client.isolations[consumer.spec.address] = self.end_if_clear
        for sibling in consumer.siblings():
            sibling.credit = 0

    def end_if_clear(self) -> None:
        if not (self._is_pause or any(sibling.in_flight for sibling in self._consumer.siblings())):
            self._end()

    def _tick(self) -> None:
        if self._awaited is not None and not self._next_tick_ms():
            self._awaited.clear()
        if self._next_tick_ms() and (self._awaited is None or self._awaited):
            self._timer = self._clock.call_later(self._next_tick_ms(), self._tick)
        else:
            self._end()

    def _next_tick_ms(self) -> int:
        return min(max(self._until_ms - self._clock.monotonic_ms(), 0), _TICK_MS)

    def _end(self) -> None:
        isolations, address = self._consumer.client.isolations, self._consumer.spec.address
        if isolations.get(address) == self.end_if_clear:
            del isolations[address]
            self._timer.cancel()
            for sibling in self._consumer.siblings():
                sibling.refresh()
