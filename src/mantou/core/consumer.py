"""One consumer's window: what it has in flight, and how much more it may be sent.

Each delivery has a *tag*, the `seq` of the message that the sink was given, and is acknowledged
by it. Invariant: while anything is `waiting`, the consumer has no credit.
"""

import logging
from collections import OrderedDict, deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final, Protocol

from mantou.core.address import Address
from mantou.core.clock import Timer
from mantou.core.errors import LimitExceeded, RolledBack
from mantou.core.journal import Source
from mantou.core.log import MESSAGE_OVERHEAD_BYTES
from mantou.core.message import PERSISTENT, Message, Place
from mantou.core.reader import Filter
from mantou.core.selector import Selector

if TYPE_CHECKING:
    from mantou.core.browser import Browser
    from mantou.core.client import Client
    from mantou.core.queue import Seat
    from mantou.core.subscription import Subscription
    from mantou.core.topic import Topic
    from mantou.core.transaction import Transaction

logger = logging.getLogger("mantou.delivery")

# For `close`: the client cannot say what its program saw, so everything counts as delivered.
UNKNOWN: Final = -2
_PULL_POLL_MS: Final = 2
_REFILL_MS: Final = 2
_LARGE_PREFETCH: Final = 32


class Sink(Protocol):
    """The protocol's end of a consumer. Neither method may raise or call back into the core."""

    def deliver(self, message: Message, redeliveries: int) -> None:
        """`redeliveries` is to be added to the content's own count."""

    def end(self) -> None:
        """A browser has seen everything, or a pull found nothing."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ConsumerSpec:
    id: str  # "connection:session:number"
    address: Address
    prefetch: int | None = None  # None: the default for this kind; 0: only on `pull`
    selector: str | None = None
    subscription_name: str | None = None
    no_local: bool = False
    browser: bool = False
    exclusive: bool = False
    retroactive: bool = False
    priority: int = 0


def make_filter(selector: Selector | None, local_connection_id: str | None) -> Filter | None:
    if local_connection_id is None:
        return None if selector is None else lambda message: selector.matches(message.content)
    prefix = local_connection_id + ":"
    return lambda message: (
        not message.content.producer_id.startswith(prefix)
        and (selector is None or selector.matches(message.content))
    )


class Consumer:
    def __init__(
        self,
        client: "Client",
        spec: ConsumerSpec,
        sink: Sink,
        selector: Selector | None,
    ) -> None:
        self.client = client
        self.spec = spec
        self.sink = sink
        self.selector = selector
        self.filter = make_filter(selector, client.connection_id if spec.no_local else None)
        self.prefetch = 0
        self.credit = 0
        self.started = False
        self.awaits_past = False  # a retroactive subscriber, until `put_first`
        self.closed = False
        self.dispatched = 0
        self.dequeued = 0
        self.dropped = 0
        self.in_flight: OrderedDict[int, Place] = OrderedDict()
        self.waiting: deque[tuple[Message, int]] = deque()
        self.waiting_bytes = 0
        self.seats: deque[Seat] = deque()
        self.topics: dict[Topic, None] = {}
        self.subscription: Subscription | None = None
        self.browser: Browser | None = None
        self.kept: list[Place] = []  # rejected dead letters, which return when the consumer goes
        self._seen = 0  # in flight, but past the client's prefetch buffer
        self._pulled_through = 0
        self._pull_timer: Timer | None = None
        self._refill_is_due = False

    def deliver(self, message: Message, redeliveries: int) -> None:
        self.credit -= 1
        self.dispatched += 1
        self.in_flight[message.seq] = message.place
        self.sink.deliver(message, redeliveries)

    def hold(self, message: Message, redeliveries: int) -> None:
        """Keep a message that is meant for this consumer alone until it has credit."""
        self.waiting.append((message, redeliveries))
        self._count_waiting(message, 1)

    def put_first(self, past: list[Message]) -> None:
        """Deliver these, and then what has come in the meantime."""
        for message in past:
            self.hold(message, 0)
        self.waiting.rotate(len(past))
        self.awaits_past = False
        self.refresh()

    def offer(self, message: Message, pending_limit: int | None) -> None:
        """Take a plain topic's message, and deal with a subscriber that has fallen too far back."""
        if self.filter is not None and not self.filter(message):
            return
        if self.credit > 0:
            self.deliver(message, 0)
            return
        self.hold(message, 0)
        broker = self.client.broker
        max_bytes = broker.limits.max_slow_subscriber_bytes
        while self.waiting:
            too_many = pending_limit is not None and len(self.waiting) > pending_limit
            too_large = len(self.waiting) > 1 and (
                self.waiting_bytes > max_bytes or broker.memory.is_hogging(self.waiting_bytes)
            )
            if not (too_many or too_large):
                return
            oldest = self.waiting[0][0]
            if (oldest.flags & PERSISTENT and not too_many) or self._is_from_queue(oldest):
                self._give_up(max_bytes)
                return
            self._next_waiting()
            broker.counters.slow_dropped += 1
            self.dropped += 1
            if self.dropped.bit_count() == 1:
                logger.warning(
                    "Subscriber %r of %r is too slow: %d of its messages were dropped so far.",
                    self.spec.id,
                    str(self.spec.address),
                    self.dropped,
                )

    def start(self) -> None:
        self.started = True
        self.refresh()

    def set_prefetch(self, prefetch: int) -> None:
        self.prefetch = max(0, min(prefetch, self.client.broker.limits.max_transaction_messages))
        self.refresh()

    def pull(self, timeout_ms: int | None) -> None:
        """Ask for one message. `Sink.end` is called if none has come by the timeout."""
        self._cancel_pull()
        self._pulled_through = self.dispatched + 1
        self.refresh()
        if timeout_ms is not None and self.browser is None:
            self._end_pull_after(timeout_ms)

    def refresh(self) -> None:
        """Work out the credit, and use it."""
        had_credit = self.credit > 0
        if not self.started or self.client.congested or self.awaits_past:
            self.credit = 0
        elif self.prefetch:
            self.credit = self.prefetch + self._seen - len(self.in_flight)
        else:
            self.credit = self._pulled_through - self.dispatched
        if self.credit > 0 and not had_credit:
            self._use_credit()

    def tags_through(self, first: int | None, last: int, count: int | None = None) -> list[int]:
        """The tags from `first` (or the oldest) to `last`, in the order of delivery.

        If that is more than the `count` that the client meant, it has reordered its messages, and
        only the two ends are certain.
        """
        in_flight = self.in_flight
        ends = [tag for tag in dict.fromkeys((first, last)) if tag is not None]
        if last not in in_flight or first == last:
            return ends
        tags: list[int] = []
        for tag in in_flight:
            if tag == first:
                tags.clear()
            tags.append(tag)
            if tag == last:
                break
        if first is None:
            return tags
        if tags[0] != first:  # an earlier connection delivered it
            tags = [first, *(tag for tag in tags if tag > first)]
        return ends if count is not None and len(tags) > count else tags

    def acknowledge(self, tags: list[int], transaction: "Transaction | None" = None) -> None:
        """Finish these deliveries. A tag that is not in flight is ignored, or dooms the commit."""
        if transaction is None:
            self._finish(tags)
        else:
            known = [tag for tag in dict.fromkeys(tags) if tag in self.in_flight]
            if any(not transaction.has_claimed(self, tag) for tag in set(tags).difference(known)):
                transaction.doom(
                    RolledBack(
                        "The transaction acknowledged a message that is no longer with this "
                        "consumer, as happens after a reconnect. It will be delivered again."
                    )
                )
            if transaction.has_room_for(len(known)):
                transaction.claim(self, dict(zip(known, self._take(known), strict=True)))
        self.refresh()

    def acknowledge_in_stream(self, tags: list[int]) -> None:
        """For a client that acknowledges each message as it goes.

        A full window is refilled once half of it is free, or in a moment. That makes one write of
        many, while the client still has enough to do.
        """
        self._finish(tags)
        if self.credit > 0 or not _LARGE_PREFETCH <= self.prefetch < 2 * len(self.in_flight):
            self.refresh()
        elif not self._refill_is_due:
            self._refill_is_due = True
            self.client.broker.clock.call_later(_REFILL_MS, self._refill)

    def mark_seen(self, tag: int) -> None:
        """The program has everything up to here, unacknowledged, so the window moves on."""
        if tag in self.in_flight:
            unseen = next(i for i, other in enumerate(reversed(self.in_flight)) if other == tag)
            self._see(len(self.in_flight) - unseen)
            self.refresh()

    def reject(self, tags: list[int], cause: str, *, duplicate: bool = False) -> None:
        """Move these messages to their dead-letter queue, or to the queue of duplicates."""
        self.client.broker.dead_letters.reject(self, self._take(tags), cause, duplicate=duplicate)
        self.refresh()

    def expire(self, tags: list[int]) -> None:
        """The client found that these had expired."""
        self.client.broker.dead_letters.reject(self, self._take(tags), None)
        self.refresh()

    def restore(self, claimed: dict[int, Place]) -> None:
        """Take back what a transaction acknowledged before it was rolled back."""
        if self.closed:
            for source, run in self.by_source(list(claimed.values())):
                source.release(run, len(run))
            return
        # The client still has these, and redelivers them by itself.
        for tag, place in reversed(claimed.items()):
            self.in_flight[tag] = place
            self.in_flight.move_to_end(tag, last=False)
        self._see(self._seen + len(claimed))
        self.refresh()

    def close(self, last_delivered: int = UNKNOWN) -> None:
        """Return what is unacknowledged. The program saw messages up to the tag given, if any."""
        if self.closed:
            return
        self.closed = True
        self.started = False
        self.credit = 0
        self._cancel_pull()
        tags = list(self.in_flight)
        if last_delivered == UNKNOWN:
            delivered = len(tags)
        elif last_delivered in self.in_flight:
            delivered = max(self._seen, tags.index(last_delivered) + 1)
        else:
            delivered = max(self._seen, sum(tag <= last_delivered for tag in tags))
        delivered += len(self.kept)
        places = [*self.kept, *self.in_flight.values(), *(m.place for m, _ in self.waiting)]
        self.in_flight.clear()
        while self.waiting:
            self._next_waiting()
        repeat = not self.client.broker.stopping
        for source, run in self.by_source(places):
            source.release(run, min(len(run), max(0, delivered)), repeat=repeat)
            delivered -= len(run)
        self.client.forget(self)

    def by_source(self, places: list[Place]) -> list[tuple[Source, list[Place]]]:
        if self.subscription is not None:
            return [(self.subscription, places)]
        runs: list[tuple[Source, list[Place]]] = []
        if self.browser is None:
            start = 0
            for index, place in enumerate(places, 1):
                if index == len(places) or places[index].log.owner is not place.log.owner:
                    runs.append((place.log.owner, places[start:index]))
                    start = index
        return runs

    def _finish(self, tags: list[int]) -> None:
        places = self._take(tags)
        self.dequeued += len(places)
        if self.subscription is not None:
            self.subscription.settle(places)
        else:
            for source, run in self.by_source(places):
                source.settle(run)

    def _refill(self) -> None:
        self._refill_is_due = False
        self.refresh()

    def _take(self, tags: list[int]) -> list[Place]:
        pop = self.in_flight.pop
        places = [place for tag in tags if (place := pop(tag, None)) is not None]
        if self._seen:
            self._seen = max(0, self._seen - len(places))
        return places

    def _see(self, count: int) -> None:
        limit = self.client.broker.limits.max_transaction_messages
        self._seen = min(max(self._seen, count), limit)

    def _use_credit(self) -> None:
        broker = self.client.broker
        while self.waiting and self.credit > 0:
            message, redeliveries = self._next_waiting()
            if not message.due_ms or message.due_ms > broker.clock.now_ms():
                self.deliver(message, redeliveries)
            elif self._is_from_queue(message):
                broker.dead_letters.expire(message.log.owner, [message])
        if self.subscription is not None:
            self.subscription.dispatch()
        elif self.browser is not None:
            self.browser.resume()
        elif self.seats:
            self.seats.rotate(-1)  # so that no queue under a wildcard starves the others
            for seat in tuple(self.seats):
                seat.queue.wake(seat)

    def _next_waiting(self) -> tuple[Message, int]:
        entry = self.waiting.popleft()
        self._count_waiting(entry[0], -1)
        return entry

    def _count_waiting(self, message: Message, change: int) -> None:
        memory, size = self.client.broker.memory, len(message.payload) + MESSAGE_OVERHEAD_BYTES
        memory.slow_consumers -= self.waiting_bytes > 0
        self.waiting_bytes += change * size
        memory.slow_consumers += self.waiting_bytes > 0
        memory.count_waiting(message, size, change)

    def _is_from_queue(self, message: Message) -> bool:
        return message.log.owner.address.is_queue

    def _give_up(self, max_bytes: int) -> None:
        self.client.broker.counters.slow_disconnected += self.client.drop_soon(
            LimitExceeded(
                f"The subscriber of {self.spec.address} fell too far behind: persistent messages "
                f"that wait for it may fill {max_bytes:,} bytes. Use a durable subscription, "
                "which waits on disk, or raise max_slow_subscriber_bytes."
            )
        )

    def _end_pull_after(self, delay_ms: int) -> None:
        self._pull_timer = None
        if self._pulled_through <= self.dispatched:
            return
        if delay_ms <= 0 and self._expects_more():
            delay_ms = _PULL_POLL_MS
        if delay_ms > 0:
            clock = self.client.broker.clock
            self._pull_timer = clock.call_later(delay_ms, lambda: self._end_pull_after(0))
        else:
            self._pulled_through = self.dispatched
            self.credit = 0
            self.sink.end()

    def _expects_more(self) -> bool:
        """Whether a message may be only a read or a commit away."""
        if not self.client.broker.store.healthy:
            return False
        if self.subscription is not None:
            return self.subscription.is_busy
        return self.awaits_past or any(seat.is_busy for seat in self.seats)

    def _cancel_pull(self) -> None:
        if self._pull_timer is not None:
            self._pull_timer.cancel()
            self._pull_timer = None
