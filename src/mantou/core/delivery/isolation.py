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

from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from mantou.core.delivery.consumer import Consumer

_MIN_PATIENCE_MS: Final = 1_000
_MAX_PATIENCE_MS: Final = 600_000
_GROWTH: Final = 4
# How long a consumer that is known to acknowledge may take to finish what it already has.
_DRAIN_MS: Final = 30_000
_TICK_MS: Final = 100


class Suspects:
    """Those of one log that have yet to be delivered again."""

    def __init__(self) -> None:
        self.seqs: set[int] = set()
        self._oldest = 0
        self._patience_ms = _MIN_PATIENCE_MS
        self._deadline_ms: int | None = None
        self.only_repeat = 0  # the seq that was its connection's only repeat at the last death
        self.led_at = 0
        self._leader: Suspects | None = None
        self._lead_seq = 0
        self._lead_until_ms: int | None = None  # from when the first follower has to wait

    def add(self, seq: int, survived_ms: int) -> None:
        """Its consumer died that long after it had last answered anything."""
        if self._deadline_ms is not None or not self.seqs:
            longest_ms = _GROWTH * self._patience_ms if seq == self._oldest else 0
            wanted_ms = min(survived_ms * 5 // 4, longest_ms, _MAX_PATIENCE_MS)
            self._patience_ms = max(wanted_ms, _MIN_PATIENCE_MS)
            self._oldest, self._deadline_ms = seq, None
        self.seqs.add(seq)
        if seq == self._lead_seq:
            self._lead_until_ms = None

    def forget(self, seq: int) -> None:
        self.seqs.discard(seq)
        if seq == self._lead_seq:
            self._lead_seq = 0

    def follow(self, leader: "Suspects") -> None:
        self._leader = leader

    def lead(self, seq: int, death_number: int) -> None:
        self._leader, self._lead_seq, self.led_at = None, seq, death_number

    def leads(self, now_ms: int) -> bool:
        if self._lead_until_ms is None:
            self._lead_until_ms = now_ms + self._patience_ms
        return self._lead_seq != 0 and now_ms < self._lead_until_ms

    def may_go_to(self, consumer: "Consumer", seq: int) -> bool:
        """For a consumer with credit. If so, deliver at once; if not, it has no credit now."""
        now_ms = consumer.client.broker.clock.monotonic_ms()
        if self._deadline_ms is not None and self._deadline_ms <= now_ms:
            self.seqs.clear()
        if seq not in self.seqs:
            return True
        if self._leader is not None and self._leader.leads(now_ms):
            Isolation(consumer, now_ms + _TICK_MS, is_pause=True)
            return False
        self._leader = None
        if any(sibling.in_flight for sibling in consumer.siblings()):
            drain_ms = _DRAIN_MS if consumer.dequeued else self._patience_ms
            Isolation(consumer, now_ms + drain_ms, awaited=self.seqs)
            return False
        self.seqs.remove(seq)
        if self._deadline_ms is None:
            self._deadline_ms = now_ms + self._patience_ms
        Isolation(consumer, self._deadline_ms)
        consumer.credit = 1
        return True


class Isolation:
    """A connection's consumers of one destination get nothing until they have nothing."""

    def __init__(
        self,
        consumer: "Consumer",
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
        self._clock = consumer.client.broker.clock
        self._timer = self._clock.call_later(self._next_tick_ms(), self._tick)
        consumer.client.isolations[consumer.spec.address] = self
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
        if isolations.get(address) is self:
            del isolations[address]
            self._timer.cancel()
            for sibling in self._consumer.siblings():
                sibling.refresh()
