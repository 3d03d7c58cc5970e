"""One consumer's window: what it has in flight, and how much more it may be sent.

Each delivery has a *tag*, the `seq` of the message that the sink was given, and is acknowledged
by it. Invariant: while anything is `waiting`, the consumer has no credit.
"""

from collections import Counter, OrderedDict, deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final, Protocol

from mantou.core.delivery.byte_window import ByteWindow
from mantou.core.delivery.isolation import Isolation
from mantou.core.destinations.slow_consumer import SlowConsumer
from mantou.core.model.address import Address, connection_of
from mantou.core.model.clock import Timer
from mantou.core.model.content import Content
from mantou.core.model.errors import RolledBack
from mantou.core.model.message import Exposure
from mantou.core.persistence.group_commit import Source
from mantou.core.persistence.log import MESSAGE_OVERHEAD_BYTES, Message, MessageRef
from mantou.core.persistence.reader import Filter
from mantou.core.selector import Selector

if TYPE_CHECKING:
    from mantou.core.delivery.members import Member
    from mantou.core.destinations.browser import Browser
    from mantou.core.destinations.subscription import Subscription
    from mantou.core.destinations.topic import Topic
    from mantou.core.sessions.client import Client
    from mantou.core.sessions.transaction import Transaction

# For `close`: the client cannot say what its program saw.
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
    prefetch_bytes: int = 0  # that its program has not taken. 0: no limit
    selector: str | None = None
    subscription_name: str | None = None
    no_local: bool = False
    browser: bool = False
    exclusive: bool = False
    retroactive: bool = False
    priority: int = 0
    creates: bool = True  # a destination that is missing
    replaces: bool = True  # a durable subscription that was defined otherwise


def _sender(content: Content) -> str:
    """The connection that sent it. A dead letter has a new producer, but shows its first ID."""
    shown_id = content.shown_id
    return connection_of(shown_id.rpartition(":")[0] if shown_id else content.producer_id)


def make_filter(selector: Selector | None, local_connection_id: str | None) -> Filter | None:
    if local_connection_id is None:
        return None if selector is None else lambda message: selector.matches(message.content)
    return lambda message: (
        _sender(message.content) != local_connection_id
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
        self.local_connection_id = client.connection_id if spec.no_local else None
        self.filter = make_filter(selector, self.local_connection_id)
        self.prefetch = 0
        self.extends_prefetch = True
        self.credit = 0
        self.started = False
        self.awaits_past = False  # a retroactive subscriber, until `put_first`
        self.closed = False
        self.dispatched = 0
        self.dequeued = 0
        self.rejected = 0
        self.dropped = 0
        # By tag: the message, and its position in the order of delivery.
        self.in_flight: OrderedDict[int, tuple[MessageRef, int]] = OrderedDict()
        self.returned: dict[int, MessageRef] = {}  # by a close that was `reclaimable`
        self.waiting: deque[tuple[Message, int]] = deque()
        self.waiting_bytes = 0
        self.lag: SlowConsumer | None = None
        self.members: deque[Member] = deque()
        self.topics: dict[Topic, None] = {}
        self.subscription: Subscription | None = None
        self.browser: Browser | None = None
        self.claimants: dict[Transaction, None] = {}  # those that have acknowledged for it
        self.kept: list[
            MessageRef
        ] = []  # rejected dead letters, which return when the consumer goes
        self._seen = 0  # in flight, but past the client's prefetch buffer
        self._seen_through = 0  # the position of the last of those
        self._bytes = ByteWindow(spec.prefetch_bytes) if spec.prefetch_bytes else None
        self._answered_tag = 0  # the last that was acknowledged or rejected
        self._answered_through = 0  # and the furthest position
        self._unanswered_since_ms: int | None = None  # kept only while there are redeliveries
        self._pulled_through = 0
        self._pull_timer: Timer | None = None
        self._refill_is_due = False
        self._in_flight_by_owner: Counter[object] = Counter()
        self._counted_at = 0, 0, 0

    @property
    def window(self) -> int:
        """How many more messages the client has asked for."""
        if not self.prefetch:
            return self._pulled_through - self.dispatched
        if self.extends_prefetch:
            return self.prefetch + self._seen - len(self.in_flight)
        claimed = sum(len(transaction.claims[self]) for transaction in self.claimants)
        return self.prefetch - claimed - len(self.in_flight)

    @property
    def takes_messages(self) -> bool:
        """Whether what it does not acknowledge is delivered again."""
        return self.subscription is not None or len(self.members) > 0

    def in_flight_from(self, topic: "Topic") -> int:
        if self.spec.address == topic.address:
            return len(self.in_flight)
        # A listing asks for each topic under a wildcard, so they are all counted at once.
        state = self.dispatched, len(self.in_flight), self._answered_tag
        if state != self._counted_at:
            self._in_flight_by_owner = Counter(p.log.owner for p, _ in self.in_flight.values())
            self._counted_at = state
        return self._in_flight_by_owner[topic]

    def siblings(self) -> list["Consumer"]:
        """Its connection's consumers that take messages from the same destination, and itself."""
        address = self.spec.address
        return [c for c in self.client.consumers if c.spec.address == address and c.takes_messages]

    def deliver(self, message: Message, redeliveries: int) -> None:
        self.credit -= 1
        self.dispatched += 1
        if not message.log.is_private:
            message.log.owner.dispatched += 1
        if self.subscription is not None:
            self.subscription.dispatched += 1
        self.in_flight[message.seq] = message.ref, self.dispatched
        if self._bytes is not None:
            self._bytes.add(message.seq, message.ref.size)
            if self._bytes.is_full and self.prefetch:
                self.credit = 0
        if redeliveries and self._unanswered_since_ms is None:
            self._unanswered_since_ms = self.client.broker.clock.monotonic_ms()
        try:
            self.sink.deliver(message, redeliveries)
        except Exception as error:
            self._set_aside(message.seq, error)

    def deliver_or_hold(self, message: Message, redeliveries: int) -> None:
        if self.credit > 0:
            self.deliver(message, redeliveries)
        else:
            self.hold(message, redeliveries)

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

    def next_waiting(self) -> tuple[Message, int]:
        entry = self.waiting.popleft()
        self._count_waiting(entry[0], -1)
        return entry

    def offer(self, topic: "Topic", message: Message) -> None:
        """Take a new message, as a non-durable subscriber."""
        if self.filter is not None and not self.filter(message):
            return
        if self.credit > 0:
            self.deliver(message, 0)
        else:
            self.lag = self.lag or SlowConsumer(self)
            self.lag.add(topic, message)

    def start(self) -> None:
        self.started = True
        self.refresh()

    def stop(self) -> None:
        self.started = False
        self.credit = 0

    def set_prefetch(self, prefetch: int) -> None:
        self.prefetch = prefetch
        self.refresh()

    def pull(self, timeout_ms: int | None) -> None:
        """Ask for one message. `Sink.end` is called if none has come by the timeout."""
        self._cancel_pull()
        self._pulled_through = self.dispatched + 1
        self.refresh()
        if timeout_ms is not None and self.browser is None:
            self._end_pull_after(timeout_ms)

    def withdraw_pull(self) -> None:
        """The sink hears no more of it."""
        self._cancel_pull()
        self._pulled_through = self.dispatched

    def refresh(self) -> None:
        """Work out the credit, and use it."""
        had_credit = self.credit > 0
        if self.closed:
            self._give_back(0, len(self.in_flight), None)  # what was reclaimed, and not finished
        elif not self.started or self.client.congested or self.awaits_past:
            self.credit = 0
        elif (isolation := self._isolation()) is not None:
            self.credit = 0
            self.client.broker.defer(isolation.end_if_clear)
        elif self._bytes is not None and self._bytes.is_full and self.prefetch:
            self.credit = 0
        else:
            self.credit = self.window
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
        if count and (claimed := self._claimed_from(first)):
            return tags if len(tags) <= count - claimed else ends
        if tags[0] != first:  # an earlier connection delivered it
            tags = [first, *(tag for tag in tags if tag > first)]
        return ends if count is not None and len(tags) > count else tags

    def _claimed_from(self, first: int) -> int:
        """Java's range begins at what it acknowledged in an XA branch that has yet to commit."""
        if not self._is_claimed(first):
            return 0
        claimed = [tag for each in self.claimants for tag in each.claims[self]]
        return len(claimed) - claimed.index(first)

    def _is_claimed(self, tag: int) -> bool:
        return any(each.has_claimed(self, tag) for each in self.claimants)

    def acknowledge(self, tags: list[int], transaction: "Transaction | None" = None) -> None:
        """Finish these deliveries. A tag that is not in flight is ignored, or dooms the commit."""
        if transaction is None:
            self._finish(tags)
        else:
            known = [tag for tag in dict.fromkeys(tags) if tag in self.in_flight]
            if not all(map(self._is_claimed, set(tags).difference(known))):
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
        if tag not in self.in_flight:
            return
        if self._bytes is not None and self._bytes.remove_through(tag):
            unseen = self._bytes.count
        else:
            unseen = next(i for i, other in enumerate(reversed(self.in_flight)) if other == tag)
        self._see(len(self.in_flight) - unseen)
        self._seen_through = max(self._seen_through, self.in_flight[tag][1])
        self.refresh()

    def release(self, tag: int, exposure: Exposure) -> None:
        """Put one message back in its place. A non-durable subscriber's is dropped."""
        entry = self.in_flight.pop(tag, None)
        if entry is None:
            return
        ref, position = entry
        if self._bytes is not None:
            self._bytes.remove(tag)
        if self._seen and position <= self._seen_through:
            self._seen -= 1
        if not self.in_flight:
            self._unanswered_since_ms = None
        # Releases come in runs, and the source is to be read again only once for each.
        self.credit = 0
        self.client.broker.defer(self.refresh)
        for source, run in self.by_source([ref]):
            source.release(run, exposure)

    def set_down(self, tag: int) -> list[tuple[Source, list[MessageRef]]]:
        """Give up one message, for the caller to finish. One that nothing stores is released."""
        if (entry := self.in_flight.get(tag)) is None:
            return []
        address = entry[0].log.owner.address
        if self.subscription is None and (address.is_temporary or not address.is_queue):
            self.release(tag, Exposure.SEEN)
            return []
        refs = self._take([tag])
        self.dequeued += 1
        self.refresh()
        return self.by_source(refs)

    def disown(self, ref: MessageRef) -> bool:
        """If it has this deleted message, it may still answer, as for one below the log's floor."""
        if (entry := self.in_flight.get(ref.seq)) is not None:
            self.in_flight[ref.seq] = MessageRef(ref.log, 0, 0, 0), entry[1]
        return entry is not None

    def reject(self, tags: list[int], cause: str, *, duplicate: bool = False) -> None:
        """Move these messages to their dead-letter queue, or to the queue of duplicates."""
        self.client.broker.dead_letters.reject(self, self._take(tags), cause, duplicate=duplicate)
        self.refresh()

    def expire(self, tags: list[int]) -> None:
        """The client found that these had expired."""
        self.client.broker.dead_letters.reject(self, self._take(tags), None)
        self.refresh()

    def restore(self, claimed: dict[int, MessageRef]) -> None:
        """Take back what a transaction acknowledged before it was rolled back."""
        if self.closed:
            for source, run in self.by_source(list(claimed.values())):
                source.release(run, Exposure.UNSEEN)  # The close has counted them.
            return
        # The client still has these, and redelivers them by itself.
        for tag, ref in reversed(claimed.items()):
            self.in_flight[tag] = ref, 0
            self.in_flight.move_to_end(tag, last=False)
        self._see(self._seen + len(claimed))
        self.refresh()

    def has_had(self, tag: int) -> bool:
        """Whether this could be the last message that its program saw."""
        return tag in self.in_flight or tag == self._answered_tag

    def close(
        self, last_delivered: int = UNKNOWN, *, is_own: bool = True, reclaimable: bool = False
    ) -> None:
        """Return what is unacknowledged. `last_delivered` is the last tag that the program saw.

        Unless it `is_own`, it is only the highest such tag of several consumers.
        """
        seen = doubtful = 0
        if last_delivered == UNKNOWN:
            doubtful = len(self.in_flight)
        elif last_delivered > 0:
            for count, (tag, (_, position)) in enumerate(self.in_flight.items(), 1):
                if is_own and tag == last_delivered:
                    seen = doubtful = count
                    break
                # A client that sorts by priority may have passed over what it did not answer.
                if position < self._answered_through if is_own else tag <= last_delivered:
                    doubtful = count
            # A durable subscriber's one message, if older than that, is counted as in ActiveMQ.
            if not is_own and self.subscription is not None and len(self.in_flight) == 1:
                seen = int(next(iter(self.in_flight)) < last_delivered)
        if reclaimable and not self.closed:
            self.returned = {tag: ref for tag, (ref, _) in self.in_flight.items()}
        self._close(seen, doubtful, None)

    def die(self, *, is_blamed: bool) -> None:
        """Its connection ended without a word. `is_blamed`: on the one message that it had."""
        self._seen = 0  # That its program had begun on a message does not make that the cause.
        since_ms, now_ms = self._unanswered_since_ms, self.client.broker.clock.monotonic_ms()
        survived_ms = 0 if since_ms is None else now_ms - since_ms
        self._close(int(is_blamed), len(self.in_flight), survived_ms)

    def reclaim(self, tags: list[int]) -> list[int]:
        """Take those of the `returned` that nobody else has got, to answer them after all."""
        reclaimed = []
        for tag in tags:
            if (ref := self.returned.pop(tag, None)) is None:
                continue
            runs = self.by_source([ref])
            if (found := runs[0][0].reclaim(ref) if runs else ref) is not None:
                self.in_flight[tag] = found, 0
                reclaimed.append(tag)
        return reclaimed

    def by_source(self, refs: list[MessageRef]) -> list[tuple[Source, list[MessageRef]]]:
        if self.subscription is not None:
            return [(self.subscription, refs)]
        runs: list[tuple[Source, list[MessageRef]]] = []
        if self.browser is None:
            start = 0
            for index, ref in enumerate(refs, 1):
                if index == len(refs) or refs[index].log.owner is not ref.log.owner:
                    runs.append((ref.log.owner, refs[start:index]))
                    start = index
        return runs

    def _close(self, seen: int, doubtful: int, survived_ms: int | None) -> None:
        if self.closed:
            return
        self.closed = True
        self.stop()
        self._cancel_pull()
        if self.lag is not None:
            self.lag.close()
        # Now, since the mark that would cover them in a crash goes with the last consumer.
        for transaction in self.claimants:
            for source, run in self.by_source(list(transaction.claims[self].values())):
                source.count_seen(run)
        self.client.broker.holds.count_unstored(self)
        self._give_back(max(seen, self._seen), doubtful, survived_ms)
        isolation = self._isolation()
        self.client.forget(self)
        if isolation is not None:
            self.client.broker.defer(isolation.end_if_clear)

    def _give_back(self, seen: int, doubtful: int, survived_ms: int | None) -> None:
        """The program saw the first `seen` in flight, and may have seen the first `doubtful`."""
        refs = [ref for ref, _ in self.in_flight.values()]
        self.in_flight.clear()
        while self.waiting:
            refs.append(self.next_waiting()[0].ref)
        kept, self.kept = self.kept, []
        for some, exposure, survived in (
            (kept, Exposure.SEEN, None),
            (refs[:seen], Exposure.SEEN, survived_ms),
            (refs[seen:doubtful], Exposure.DOUBTFUL, survived_ms),
            (refs[max(seen, doubtful) :], Exposure.UNSEEN, None),
        ):
            for source, run in self.by_source(some) if some else ():
                source.release(run, exposure, survived)

    def _isolation(self) -> Isolation | None:
        isolations = self.client.isolations
        return isolations.get(self.spec.address) if isolations and self.takes_messages else None

    def _set_aside(self, tag: int, error: Exception) -> None:
        broker = self.client.broker
        broker.faults.report("Writing a message for a consumer", error)
        cause = f"java.lang.Throwable: The broker could not deliver it: {error!r}"
        broker.defer(lambda: self.reject([tag], cause))

    def _finish(self, tags: list[int]) -> None:
        refs = self._take(tags)
        self.dequeued += len(refs)
        if self.subscription is not None:
            self.subscription.settle(refs)
        else:
            for source, run in self.by_source(refs):
                source.settle(run)

    def _refill(self) -> None:
        self._refill_is_due = False
        self.refresh()

    def _take(self, tags: list[int]) -> list[MessageRef]:
        refs: list[MessageRef] = []
        for tag in tags:
            if (entry := self.in_flight.pop(tag, None)) is not None:
                refs.append(entry[0])
                self._answered_tag = tag
                self._answered_through = max(self._answered_through, entry[1])
        if self._bytes is not None:
            for tag in tags:
                self._bytes.remove(tag)
        if self._seen:
            self._seen = max(0, self._seen - len(refs))
        if self._unanswered_since_ms is not None and refs:
            clock = self.client.broker.clock
            self._unanswered_since_ms = clock.monotonic_ms() if self.in_flight else None
        return refs

    def _see(self, count: int) -> None:
        limit = self.client.broker.limits.max_transaction_messages
        self._seen = min(max(self._seen, count), limit)

    def _use_credit(self) -> None:
        while self.waiting and self.credit > 0:
            self._deliver_unless_expired(*self.next_waiting())
        while self.lag is not None and self.lag.count and self.credit > 0:
            if (message := self.lag.take()) is None:
                self.credit = 0  # so that nothing new overtakes what is being read
            else:
                self._deliver_unless_expired(message, 0)
        if self.subscription is not None:
            self.subscription.dispatch()
        elif self.browser is not None:
            self.browser.resume()
        elif self.members:
            self.members.rotate(-1)  # so that no queue under a wildcard starves the others
            for member in tuple(self.members):
                member.queue.wake(member)

    def _deliver_unless_expired(self, message: Message, redeliveries: int) -> None:
        broker = self.client.broker
        if not message.due_ms or message.due_ms > broker.clock.now_ms():
            self.deliver(message, redeliveries)
        else:
            broker.dead_letters.expire(message.log.owner, [message])

    def _count_waiting(self, message: Message, change: int) -> None:
        memory, size = self.client.broker.memory, len(message.payload) + MESSAGE_OVERHEAD_BYTES
        memory.slow_consumers -= self.waiting_bytes > 0
        self.waiting_bytes += change * size
        memory.slow_consumers += self.waiting_bytes > 0
        memory.count_waiting(message, size, change)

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
        if self.awaits_past or (self.lag is not None and self.lag.count):
            return True
        return any(member.is_busy for member in self.members)

    def _cancel_pull(self) -> None:
        if self._pull_timer is not None:
            self._pull_timer.cancel()
            self._pull_timer = None
