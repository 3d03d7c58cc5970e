"""One consumer: its credit, and what it does with the messages that it is given.

Credit is how many messages it may be sent now. A protocol gives it by a prefetch or by `grant`,
and can `withdraw` or `drain` it. Invariant: while anything is `waiting`, it has no credit.
"""

from collections import Counter, OrderedDict, deque
from typing import Final, Protocol

from mantou.core.delivery.connection import Connection, Login, Peer
from mantou.core.delivery.context import DeliveryContext
from mantou.core.delivery.source import Source, SourceOwner
from mantou.core.delivery.spec import ConsumerSpec, make_filter
from mantou.core.delivery.window import Window
from mantou.core.model.address import Address
from mantou.core.model.clock import Timer
from mantou.core.model.errors import BrokerError, RolledBack
from mantou.core.model.message import Exposure
from mantou.core.model.topic_filters import TopicFilters
from mantou.core.persistence.log import MESSAGE_OVERHEAD_BYTES, LogOwner, Message, MessageRef
from mantou.core.persistence.states import State
from mantou.core.selector import Selector

# For `close`: the client cannot say what its program saw.
UNKNOWN: Final = -2
_DRAIN_POLL_MS: Final = 2
_REFILL_MS: Final = 2
_LARGE_PREFETCH: Final = 32

Run = tuple[Source, list[MessageRef]]


class Sink(Protocol):
    """The protocol's end of a consumer. Neither method may raise or call back into the core."""

    def deliver(self, message: Message, redeliveries: int) -> None:
        """`redeliveries` is to be added to the content's own count."""

    def end(self) -> None:
        """A browser has seen everything, or a drain has left credit unused."""


class Feed:
    """What has messages for one consumer."""

    @property
    def is_busy(self) -> bool:
        """Whether a message may be only a read or a commit away."""
        return False

    def wake(self) -> None:
        """The consumer has credit."""
        raise NotImplementedError

    def decline(self, ref: MessageRef, has_failed: bool) -> bool:
        """Keep a message from this consumer, if others may have it."""
        return False

    def close(self) -> None:
        """The consumer has closed."""


class Attachment(Protocol):
    """A destination or a durable subscription."""

    def detach(self, consumer: "Consumer") -> None: ...


class Claimant(Protocol):
    """A transaction."""

    def __hash__(self) -> int: ...

    def doom(self, error: BrokerError) -> None: ...

    def enlist(self, consumer: "Consumer", operations: int) -> bool:
        """False if it has no room for that many more."""


class ConsumerHost(Connection):
    """A connection with consumers, which does for them what takes the layers above."""

    def __init__(self, context: DeliveryContext, peer: Peer, login: Login) -> None:
        super().__init__(context, peer, login)
        self.consumers: dict[Consumer, None] = {}

    def consumes(self, address: Address) -> bool:
        names = (part for consumer in self.consumers for part in consumer.names)
        return any(name.overlaps(address) for name in names)

    def dead_letter(
        self, consumer: "Consumer", refs: list[MessageRef], cause: str | None, duplicate: bool
    ) -> None:
        """With no cause, they expired."""
        raise NotImplementedError

    def hold(self, consumer: "Consumer", tag: int, delay_ms: int, redeliveries: int) -> None:
        """Deliver a message again after a delay, with that count. Raises IllegalState."""
        raise NotImplementedError

    def closing(self, consumer: "Consumer") -> None:
        """It is about to give its messages back."""
        raise NotImplementedError

    def forget(self, consumer: "Consumer") -> None:
        """It has left its destinations."""
        raise NotImplementedError


class Consumer(Window):
    def __init__(
        self, client: ConsumerHost, spec: ConsumerSpec, sink: Sink, selector: Selector | None
    ) -> None:
        super().__init__(spec.prefetch_bytes)
        self.client = client
        self.context = client.context
        self.clock = client.context.clock
        self.spec = spec
        self.sink = sink
        self.selector = selector
        self.local_connection_id = client.connection_id if spec.no_local else None
        self.filter = make_filter(selector, self.local_connection_id)
        self.credit = 0
        self.started = False
        self._is_held_back = False
        self.topic_filters: TopicFilters | None = None  # MQTT's, in place of its address
        self.closed = False
        self.dequeued = 0
        self.rejected = 0
        self.dropped = 0
        self.returned: dict[int, MessageRef] = {}  # by a close that was `reclaimable`
        self.kept: list[MessageRef] = []  # rejected dead letters, which return when it closes
        self.past: Feed | None = None  # which comes first. Nothing else sees credit meanwhile.
        self.waiting: deque[Message] = deque()  # from topics, for it alone
        self.waiting_bytes = 0
        self.overflow: Feed | None = None  # what comes after those
        self.browser: Feed | None = None
        self.memberships: dict[Source, Feed] = {}  # in consumer groups
        self.attachments: dict[Attachment, None] = {}
        self.subscription: Source | None = None  # its group, if it is a durable subscriber
        self._starved: OrderedDict[Feed, None] = OrderedDict()
        self._unanswered_since_ms: int | None = None  # kept only while there are redeliveries
        self._drain_timer: Timer | None = None
        self._refill_is_due = False
        self._in_flight_by_owner: Counter[LogOwner] = Counter()
        self._counted_at = 0, 0, 0

    @property
    def takes_messages(self) -> bool:
        """Whether what it does not acknowledge is delivered again."""
        return len(self.memberships) > 0

    @property
    def names(self) -> list[Address]:
        """The destinations and patterns that it reads."""
        return self.spec.address.parts() if self.topic_filters is None else list(self.topic_filters)

    def has_named(self, address: Address) -> bool:
        if self.topic_filters is None:
            return address in self.spec.address.parts()
        return address in self.topic_filters

    def hears(self, topic: Address) -> bool:
        """Given that one of its `names` matches."""
        return self.topic_filters is None or self.topic_filters.hears(topic)

    def in_flight_from(self, topic: LogOwner) -> int:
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
        message.log.owner.dispatched += 1
        self.in_flight[message.seq] = message.ref, self.dispatched
        if self._bytes is not None:
            self._bytes.add(message.seq, message.ref.size)
            if self.has_enough_bytes:
                self.credit = 0
        if redeliveries and self._unanswered_since_ms is None:
            self._unanswered_since_ms = self.clock.monotonic_ms()
        try:
            self.sink.deliver(message, redeliveries)
        except Exception as error:
            self._set_aside(message.seq, error)

    def deliver_unless_expired(self, message: Message) -> None:
        """For a topic's message that has waited, on which it has no claim."""
        if not message.due_ms or message.due_ms > self.clock.now_ms():
            self.deliver(message, 0)
        else:
            message.log.owner.count_expired(1)

    def hold(self, message: Message) -> None:
        """Keep a topic's message that is meant for this consumer alone until it has credit."""
        self.waiting.append(message)
        self.count_waiting(message, 1)

    def next_waiting(self) -> Message:
        message = self.waiting.popleft()
        self.count_waiting(message, -1)
        return message

    def count_waiting(self, message: Message, change: int) -> None:
        memory, size = self.context.memory, len(message.payload) + MESSAGE_OVERHEAD_BYTES
        memory.slow_consumers -= self.waiting_bytes > 0
        self.waiting_bytes += change * size
        memory.slow_consumers += self.waiting_bytes > 0
        memory.count_waiting(message, size, change)

    def starve(self, feed: Feed) -> None:
        """Wake a feed at the next credit. No other is woken, so idle ones cost nothing."""
        self._starved[feed] = None

    def leave(self, group: Source) -> None:
        self._starved.pop(self.memberships.pop(group), None)

    def start(self) -> None:
        self.started = True
        self.refresh()

    def stop(self) -> None:
        self.started = False
        self.credit = 0

    def hold_back(self, is_held_back: bool) -> None:
        """Give it nothing for now, though it is started."""
        self._is_held_back = is_held_back
        self.refresh()

    def set_prefetch(self, prefetch: int) -> None:
        self.prefetch = prefetch
        self.refresh()

    def grant(self, count: int) -> None:
        """Let a consumer with no prefetch be sent this many more, in place of any earlier grant."""
        self._cancel_drain()
        self._granted_through = self.dispatched + count
        self.largest_grant = max(self.largest_grant, count)
        self.refresh()

    def withdraw(self) -> None:
        """Take back what was granted. The sink hears no more of it."""
        self._cancel_drain()
        self._granted_through = self.dispatched
        if not self.prefetch:
            self.credit = 0

    def drain(self, after_ms: int = 0) -> None:
        """Call `Sink.end` and withdraw the grant, if by then nothing is left that could use it."""
        self._cancel_drain()
        if self._granted_through <= self.dispatched or self.browser is not None:
            return
        if after_ms <= 0 and self._expects_more():
            after_ms = _DRAIN_POLL_MS
        if after_ms > 0:
            self._drain_timer = self.clock.call_later(after_ms, self.drain)
        else:
            self.withdraw()
            self.sink.end()

    def refresh(self) -> None:
        """Work out the credit, and use it."""
        had_credit = self.credit > 0
        if self.closed:
            self._give_back(0, len(self.in_flight), None)  # what was reclaimed, and not finished
        elif not self.started or self._is_held_back or self.client.congested:
            self.credit = 0
        elif self._is_isolated():
            self.credit = 0
            self._end_isolation_if_clear()
        else:
            self.credit = 0 if self.has_enough_bytes else self.wanted
        if self.past is not None:
            self.past.wake()
            self.credit = 0
        elif self.credit > 0 and not had_credit:
            self._use_credit()

    def acknowledge(self, tags: list[int], transaction: Claimant | None = None) -> None:
        """Finish these deliveries. A tag that is not in flight is ignored, or dooms the commit."""
        if transaction is None:
            self._finish(tags)
        else:
            self._claim(tags, transaction)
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
            self.clock.call_later(_REFILL_MS, self._refill)

    def mark_seen(self, tag: int) -> None:
        """The program has everything up to here, unacknowledged, so the window moves on."""
        if tag in self.in_flight:
            self._see_through(tag, self.context.settings.now.limits.max_transaction_messages)
            self.refresh()

    def release(self, tag: int, exposure: Exposure) -> None:
        """Put one message back in its place. A non-durable subscriber's is dropped."""
        if (ref := self._pull_out(tag)) is None:
            return
        if not self.in_flight:
            self._unanswered_since_ms = None
        # Releases come in runs, and the source is to be read again only once for each.
        self.credit = 0
        self.context.runtime.defer(self.refresh)
        for source, run in self.by_source([ref]):
            source.release(run, exposure)

    def decline(self, tag: int, has_failed: bool) -> bool:
        """Put one message back for other consumers only. If that is refused, it stays in flight."""
        entry = self.in_flight.get(tag)
        for source, [ref] in () if entry is None else self.by_source([entry[0]]):
            member = self.memberships.get(source)
            if member is not None and member.decline(ref, has_failed):
                self.release(tag, Exposure.SEEN if has_failed else Exposure.UNSEEN)
                return True
        return False

    def take_to_move(self, tag: int) -> list[Run]:
        """Give up one message, for the caller to move. One that nothing stores is released."""
        if (entry := self.in_flight.get(tag)) is None:
            return []
        address = entry[0].log.owner.address
        if self.subscription is None and (address.is_temporary or not address.is_queue):
            self.release(tag, Exposure.SEEN)
            return []
        runs = self._pass_on(self._take([tag]), State.MOVING)
        self.dequeued += 1
        self.refresh()
        return runs

    def disown(self, ref: MessageRef) -> bool:
        """If it has this deleted message, it may still answer, as for one below the log's floor."""
        if (entry := self.in_flight.get(ref.seq)) is not None:
            self.in_flight[ref.seq] = MessageRef(ref.log, 0, 0, 0), entry[1]
        return entry is not None

    def reject(self, tags: list[int], cause: str, *, duplicate: bool = False) -> None:
        """Move these messages to their dead-letter queue, or to the queue of duplicates."""
        self.client.dead_letter(self, self._take(tags), cause, duplicate)
        self.refresh()

    def expire(self, tags: list[int]) -> None:
        """The client found that these had expired."""
        self.client.dead_letter(self, self._take(tags), None, False)
        self.refresh()

    def has_claimed(self, transaction: Claimant, tag: int) -> bool:
        return tag in self.claims.get(transaction, ())

    def claimed_by(self, transaction: Claimant) -> list[Run]:
        return self.by_source(list(self.claims[transaction].values()))

    def commit(self, transaction: Claimant) -> None:
        """What the transaction acknowledged is finished."""
        self.dequeued += len(self.claims.pop(transaction))
        if not self.extends_prefetch:
            self.context.runtime.defer(self.refresh)

    def roll_back(self, transaction: Claimant) -> None:
        """Take back what the transaction acknowledged."""
        claimed = self.claims.pop(transaction)
        if self.closed:
            for source, run in self.by_source(list(claimed.values())):
                source.release(run, Exposure.UNSEEN)  # The close has counted them.
        else:
            self._pass_on(list(claimed.values()), State.IN_FLIGHT)
            self._put_back(claimed, self.context.settings.now.limits.max_transaction_messages)
            self.refresh()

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
            seen, doubtful = self._reach_of(last_delivered, is_own)
            # A durable subscriber's one message, if older than that, is counted as in ActiveMQ.
            is_alone = self.subscription is not None and not self.subscription.owner.is_shared
            if not is_own and is_alone and len(self.in_flight) == 1:
                seen = int(next(iter(self.in_flight)) < last_delivered)
        if reclaimable and not self.closed:
            self.returned = {tag: ref for tag, (ref, _) in self.in_flight.items()}
        self._close(seen, doubtful, None)

    def die(self, *, is_blamed: bool) -> None:
        """Its connection ended without a word. `is_blamed`: on the one message that it had."""
        self._seen = 0  # That its program had begun on a message does not make that the cause.
        since_ms, now_ms = self._unanswered_since_ms, self.clock.monotonic_ms()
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

    def by_source(self, refs: list[MessageRef]) -> list[Run]:
        if self.subscription is not None:
            return [(self.subscription, refs)]
        runs: list[Run] = []
        if self.browser is None:
            start = 0
            for index, ref in enumerate(refs, 1):
                owner = ref.log.owner
                if index == len(refs) or refs[index].log.owner is not owner:
                    assert isinstance(owner, SourceOwner)
                    runs.append((owner.source, refs[start:index]))
                    start = index
        return runs

    def _close(self, seen: int, doubtful: int, survived_ms: int | None) -> None:
        if self.closed:
            return
        self.closed = True
        self.stop()
        self._cancel_drain()
        for feed in (self.past, self.overflow, self.browser):
            if feed is not None:
                feed.close()
        while self.waiting:
            self.next_waiting()
        # Now, since the mark that would cover them in a crash goes with the last consumer.
        for claimed in self.claims.values():
            for source, run in self.by_source(list(claimed.values())):
                source.count_seen(run)
        self.client.closing(self)
        self._give_back(max(seen, self._seen), doubtful, survived_ms)
        if self._is_isolated():
            self._end_isolation_if_clear()
        for attachment in list(self.attachments):
            attachment.detach(self)
        self.client.forget(self)

    def _give_back(self, seen: int, doubtful: int, survived_ms: int | None) -> None:
        """The program saw the first `seen` in flight, and may have seen the first `doubtful`."""
        refs = [ref for ref, _ in self.in_flight.values()]
        self.in_flight.clear()
        kept, self.kept = self.kept, []
        for some, exposure, survived in (
            (kept, Exposure.SEEN, None),
            (refs[:seen], Exposure.SEEN, survived_ms),
            (refs[seen:doubtful], Exposure.DOUBTFUL, survived_ms),
            (refs[max(seen, doubtful) :], Exposure.UNSEEN, None),
        ):
            for source, run in self.by_source(some) if some else ():
                source.release(run, exposure, survived)

    def _is_isolated(self) -> bool:
        isolations = self.client.isolations
        return len(isolations) > 0 and self.takes_messages and self.spec.address in isolations

    def _end_isolation_if_clear(self) -> None:
        self.context.runtime.defer(self.client.isolations[self.spec.address])

    def _set_aside(self, tag: int, error: Exception) -> None:
        runtime = self.context.runtime
        runtime.faults.report("Writing a message for a consumer", error)
        cause = f"java.lang.Throwable: The broker could not deliver it: {error!r}"
        runtime.defer(lambda: self.reject([tag], cause))

    def _finish(self, tags: list[int]) -> None:
        refs = self._take(tags)
        self.dequeued += len(refs)
        if self.subscription is not None:
            self.subscription.settle(refs)
        else:
            for source, run in self.by_source(refs):
                source.settle(run)

    def _claim(self, tags: list[int], transaction: Claimant) -> None:
        known = [tag for tag in dict.fromkeys(tags) if tag in self.in_flight]
        if not all(map(self._is_claimed, set(tags).difference(known))):
            transaction.doom(
                RolledBack(
                    "The transaction acknowledged a message that is no longer with this "
                    "consumer, as happens after a reconnect. It will be delivered again."
                )
            )
        if known and transaction.enlist(self, len(known)):
            refs = self._take(known)
            self.claims.setdefault(transaction, {}).update(zip(known, refs, strict=True))
            self._pass_on(refs, State.CLAIMED)

    def _pass_on(self, refs: list[MessageRef], state: State) -> list[Run]:
        runs = self.by_source(refs)
        for source, run in runs:
            source.change(run, state)
        return runs

    def _refill(self) -> None:
        self._refill_is_due = False
        self.refresh()

    def _take(self, tags: list[int]) -> list[MessageRef]:
        refs = self._answer(tags)
        if self._unanswered_since_ms is not None and refs:
            self._unanswered_since_ms = self.clock.monotonic_ms() if self.in_flight else None
        return refs

    def _use_credit(self) -> None:
        while self.waiting and self.credit > 0:
            self.deliver_unless_expired(self.next_waiting())
        if self.overflow is not None:
            self.overflow.wake()
        # One that uses it all up goes to the back, so no queue under a wildcard starves the others.
        while self._starved and self.credit > 0:
            self._starved.popitem(last=False)[0].wake()

    def _expects_more(self) -> bool:
        if not self.context.commits.store.healthy:
            return False
        if self.past is not None or (self.overflow is not None and self.overflow.is_busy):
            return True
        return any(member.is_busy for member in self.memberships.values())

    def _cancel_drain(self) -> None:
        if self._drain_timer is not None:
            self._drain_timer.cancel()
            self._drain_timer = None
