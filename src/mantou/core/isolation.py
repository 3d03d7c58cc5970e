"""Find the message that kills its consumer, without blaming those that were prefetched with it.

A consumer that dies cannot say what its program saw. A message that had been delivered before, and
was with it again, becomes a *suspect*. Whoever gets a suspect gets one message at a time, and its
connection's other consumers of that destination get none. A death then has one possible cause.

A program that acknowledges in batches would wait for ever for its second message. So an isolation
ends after a *patience*: a little longer than the last consumer lived after it last acknowledged.
"""

from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from mantou.core.consumer import Consumer

_MIN_PATIENCE_MS: Final = 1_000
_MAX_PATIENCE_MS: Final = 600_000
# How long a consumer that is known to acknowledge may take to finish what it already has.
_DRAIN_MS: Final = 30_000


def patience_after(survived_ms: int) -> int:
    return min(max(survived_ms * 5 // 4, _MIN_PATIENCE_MS), _MAX_PATIENCE_MS)


class Isolation:
    def __init__(self, consumer: "Consumer", suspects: dict[int, int], patience_ms: int) -> None:
        self.consumer = consumer
        self._suspects = suspects
        self._patience_ms = patience_ms
        self._is_draining = True
        client = consumer.client
        drain_ms = _DRAIN_MS if consumer.dequeued else patience_ms
        self._timer = client.broker.clock.call_later(drain_ms, self._give_up)
        client.isolations[consumer.spec.address] = self
        self._refresh()

    def limit(self, consumer: "Consumer", credit: int) -> int:
        """How much of its credit a consumer of the same destination may use."""
        broker = consumer.client.broker
        if not self._suspects:
            broker.defer(self.end)
            return 0
        if consumer is not self.consumer:
            broker.defer(self.consumer.refresh)  # It may have waited for this one to finish.
            return 0
        if any(other.in_flight for other in consumer.siblings()):
            return 0
        if self._is_draining:
            self._is_draining = False
            self._timer.cancel()
            self._timer = broker.clock.call_later(self._patience_ms, self._give_up)
        return min(credit, 1)

    def end(self) -> None:
        isolations, address = self.consumer.client.isolations, self.consumer.spec.address
        if isolations.get(address) is self:
            del isolations[address]
            self._timer.cancel()
            self._refresh()

    def _give_up(self) -> None:
        self._suspects.clear()
        self.end()

    def _refresh(self) -> None:
        for consumer in self.consumer.siblings():
            consumer.refresh()
